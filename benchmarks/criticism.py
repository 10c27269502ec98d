"""Time `loo` against ArviZ, and the sums over discrete unknowns at two sizes.

Run: OMP_NUM_THREADS=1 python benchmarks/criticism.py
"""

import time
import tracemalloc

import arviz
import numpy as np
from arviz_stats.base import array_stats

import posteriori as po


def cpu_seconds(call):
    """The best of three runs, and the result."""
    times = []
    for _ in range(3):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


def megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def loo_against_arviz(rows):
    """The peers are handed the log likelihoods in their own layout; ours computes them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    y = rng.normal(1 + x)
    post = po.fit("y ~ x", {"x": x, "y": y}, seed=1)
    a, b, sigma = (post[name].draws for name in ("Intercept", "x", "sigma"))
    logs = po.Normal(a + b * x[:, None, None], sigma).log_density(y[:, None, None])
    tree = arviz.from_dict({"b": b}, log_likelihood={"y": np.moveaxis(logs, 0, -1)})
    ours, score = cpu_seconds(post.loo)
    new, (elpd, _, _) = cpu_seconds(lambda: array_stats.loo(logs))
    old, result = cpu_seconds(lambda: arviz.loo(tree, reff=1.0))
    np.testing.assert_allclose(score.pointwise, elpd, atol=1e-8)
    np.testing.assert_allclose(score.elpd, result.elpd_loo, atol=1e-3 * rows)
    memory = f"{megabytes(post.loo):>9.0f}{logs.nbytes / 1e6:>15.0f}"
    print(f"{rows:>7}{ours:>8.2f}{new:>13.2f}{old:>8.2f}{min(new, old) / ours:>7.1f}{memory}")


def change_point(m, y):
    m.at = po.Categorical(np.full(len(y), 1 / len(y)))
    m.mu, m.sigma = po.Normal(0, 3).per(2), po.HalfNormal(2)
    m.observe(y, po.Normal(np.where(np.arange(len(y)) < m.at, m.mu[0], m.mu[1]), m.sigma))


def mixture(m, y):
    m.w, m.mu, m.sigma = po.Dirichlet([2, 2]), po.Ordered(po.Normal(0, 3), 2), po.HalfNormal(2)
    m.z = po.Categorical(m.w).per(len(y))
    m.observe(y, po.Normal(m.mu[m.z], m.sigma))


def hidden_markov(m, y):
    m.moves = po.Dirichlet([1, 1]).per(2)
    m.mu, m.sigma = po.Ordered(po.Normal(0, 3), 2), po.HalfNormal(2)
    m.z = po.MarkovChain(m.moves, len(y))
    m.observe(y, po.Normal(m.mu[m.z], m.sigma))


def summed_out(model, rows):
    """Seconds to fit, and to draw the discrete unknown back 4,000 times."""
    rng = np.random.default_rng(0)
    switches = np.arange(rows) == 0.4 * rows if model is change_point else rng.random(rows) < 0.1
    data = {"y": rng.normal(3 * (np.cumsum(switches) % 2) - 1.5)}
    return cpu_seconds(lambda: po.fit(model, data, seed=1).solution.draws())[0]


def main():
    print("loo of a regression with 4,000 draws; CPU seconds")
    print("   rows    ours  arviz-stats   arviz  ratio  our MB  their table MB")
    for rows in (1000, 10_000):
        loo_against_arviz(rows)
    print(f"\n{'fit and all draws; CPU seconds':<32}{'1,000 rows':>12}{'10,000 rows':>13}")
    for model in (change_point, mixture, hidden_markov):
        small, large = (summed_out(model, rows) for rows in (1000, 10_000))
        print(f"{model.__name__:<32}{small:>12.2f}{large:>13.2f}")


if __name__ == "__main__":
    main()

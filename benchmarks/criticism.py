"""Time the sums over discrete unknowns at two sizes.

Run: OMP_NUM_THREADS=1 python benchmarks/criticism.py
"""

import time

import numpy as np

import posteriori as po


def cpu_seconds(call):
    """The best of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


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
    return cpu_seconds(lambda: po.fit(model, data, seed=1).solution.draws())


def main():
    print(f"{'fit and all draws; CPU seconds':<32}{'1,000 rows':>12}{'10,000 rows':>13}")
    for model in (change_point, mixture, hidden_markov):
        small, large = (summed_out(model, rows) for rows in (1000, 10_000))
        print(f"{model.__name__:<32}{small:>12.2f}{large:>13.2f}")


if __name__ == "__main__":
    main()

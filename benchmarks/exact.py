"""Time exact fits and small grids beside stanli, and an update at two sizes.

Run: .venv/bin/python benchmarks/exact.py, once benchmarks/run has made .venv-peers.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

PEER_PYTHON = Path(__file__).parent.parent / ".venv-peers/bin/python"
ROWS, RUNS = 1000, 9

DATA = "data { int N; vector[N] x; vector[N] y; array[N] int k; array[N] int d; }"
# The peer gets the fused form of each likelihood.
LINE = "y ~ normal_id_glm(to_matrix(x), a, [b]', {});"
STAN = {
    "proportion": (
        "parameters { real<lower=0, upper=1> p; } model { p ~ beta(1, 1); d ~ bernoulli(p); }"
    ),
    "rate": "parameters { real<lower=0> r; } model { r ~ gamma(2, 1); k ~ poisson(r); }",
    "line": "parameters { real a; real b; } model { a ~ normal(0, 10); b ~ normal(0, 10); LINE }",
    "line_and_variance": (
        "parameters { real a; real b; real<lower=0> v; } model { v ~ inv_gamma(2, 1); "
        "a ~ normal(0, 10 * sqrt(v)); b ~ normal(0, 10 * sqrt(v)); LINE }"
    ),
    "line_and_sd": (
        "parameters { real a; real b; real<lower=0> s; } model { s ~ normal(0, 3); "
        "a ~ normal(0, 10); b ~ normal(0, 10); LINE }"
    ),
}
NOISE = {"line": "1", "line_and_variance": "sqrt(v)", "line_and_sd": "s"}


def simulated(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    y = 1 + 2 * x + rng.normal(size=rows)
    return {"x": x, "y": y, "k": rng.poisson(3, rows), "d": rng.binomial(1, 0.3, rows)}


def best_time(run):
    """The least time of several runs, in ms, and the last result."""
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times), result


def peer(name):
    """The quicker of the fused and the plain program, from its text to the means."""
    import stanli

    noise, data = NOISE.get(name), simulated(ROWS) | {"N": ROWS}

    def run(likelihood):
        code = f"{DATA} {STAN[name].replace('LINE', likelihood)}"
        found = stanli.Model(stan_code=code, data=data, fast_math=True).sample(seed=1, refresh=0)
        return {each: float(np.mean(found.draws(each))) for each in found.variables}

    forms = [LINE.format(noise), f"y ~ normal(a + b * x, {noise});"][: 2 if noise else 1]
    return min((best_time(lambda form=form: run(form)) for form in forms), key=lambda x: x[0])


def models():
    import posteriori as po

    def proportion(m, d):
        m.p = po.Beta(1, 1)
        m.observe(d, po.Bernoulli(m.p))

    def rate(m, k):
        m.r = po.Gamma(2, rate=1)
        m.observe(k, po.Poisson(m.r))

    def line(m, x, y):
        m.a, m.b = po.Normal(0, 10), po.Normal(0, 10)
        m.observe(y, po.Normal(m.a + m.b * x, 1))

    def line_and_variance(m, x, y):
        m.v = po.InverseGamma(2, scale=1)
        sd = np.sqrt(m.v)
        m.a, m.b = po.Normal(0, 10 * sd), po.Normal(0, 10 * sd)
        m.observe(y, po.Normal(m.a + m.b * x, sd))

    def line_and_sd(m, x, y):
        m.a, m.b, m.s = po.Normal(0, 10), po.Normal(0, 10), po.HalfNormal(3)
        m.observe(y, po.Normal(m.a + m.b * x, m.s))

    return {f.__name__: f for f in (proportion, rate, line, line_and_variance, line_and_sd)}


def main():
    import posteriori as po

    def run(model, data):
        post = po.fit(model, data, seed=1)
        return post, {name: post[name].mean for name in post}

    data = simulated(ROWS)
    print(f"{'model':20}{'method':8}{'ms':>7}{'stanli':>9}{'ratio':>7}")
    for name, model in models().items():
        ours, (post, means) = best_time(lambda model=model: run(model, data))
        reply = subprocess.run([PEER_PYTHON, __file__, name], capture_output=True, check=True)
        theirs, expected = json.loads(reply.stdout.splitlines()[-1])
        assert all(abs(means[x] - expected[x]) < 0.15 * post[x].sd for x in means)
        print(f"{name:20}{post.method:8}{ours:7.2f}{theirs:9.1f}{theirs / ours:7.1f}")
    print("Numba imported:", "numba" in sys.modules)
    for rows in (10_000, 1_000_000):
        post = po.fit(models()["line_and_variance"], simulated(rows)).update(simulated(10))
        cost, _ = best_time(lambda post=post: post.update(simulated(10)))
        print(f"An update by 10 rows after {rows:,}: {cost:.2f} ms")


if __name__ == "__main__":
    print(json.dumps(peer(sys.argv[1]))) if sys.argv[1:] else main()

"""Time series and smooth curves of several shapes, on simulated data.

Run: OMP_NUM_THREADS=1 .venv/bin/python benchmarks/series.py
Each row is the better of two runs, in CPU seconds: the fit, and then the draws of every unknown.
"""

import time

import numpy as np

import posteriori as po
from posteriori.diagnostics import diagnose


def structural(level, season, counts=False):
    def model(m, t, y):
        m.sd, m.change = po.HalfNormal(1), po.HalfNormal(0.1)
        m.level, m.season = level(m).over(t), season(m.change).over(t)
        mean = m.level[t] + m.season[t]
        if counts:
            m.observe(y, po.Poisson(np.exp(mean)))
        else:
            m.sigma = po.HalfNormal(1)
            m.observe(y, po.Normal(mean, m.sigma))

    return model


def walk(m):
    return po.RandomWalk(m.sd)


def trend(m):
    m.slope_sd = po.HalfNormal(0.1)
    return po.LocalTrend(m.sd, m.slope_sd)


def lagged(m):
    m.phi = po.Uniform(-1, 1)
    return po.AR(m.phi, m.sd, mean=po.Normal(0, 5))


def months(sd):
    return po.Seasonal(12, sd)


def waves(sd):
    return po.Seasonal(52.18, sd, harmonics=7)


def panel(m, t, g, y):
    m.sd, m.sigma = po.HalfNormal(1), po.HalfNormal(1)
    m.level = po.RandomWalk(m.sd).over(t).per(g)
    m.observe(y, po.Normal(m.level[t, g], m.sigma))


def cases():
    rng = np.random.default_rng(0)

    def series(count, period=12, counts=False):
        t = np.arange(count)
        size, level = rng.normal(0, [[0.02], [0.05]], (2, count)).cumsum(1)
        mean = 2 + level + (0.5 + size) * np.sin(2 * np.pi * t / period)
        return {"t": t, "y": rng.poisson(np.exp(mean)) if counts else rng.normal(mean, 0.1)}

    levels = rng.normal(0, 0.2, (50, 100)).cumsum(1).ravel()
    groups = dict(zip("gt", np.divmod(np.arange(5000), 100), strict=True))
    x, z = rng.uniform(0, 10, (2, 330))
    curves = {"x": x, "z": z, "y": rng.normal(np.sin(x) + 0.1 * z**1.5, 0.4)}
    return {
        "level, changing months, 144 steps": (structural(walk, months), series(144)),
        "trend, changing months, 144 steps": (structural(trend, months), series(144)),
        "trend, changing months, 1,440 steps": (structural(trend, months), series(1440)),
        "level, 7 changing harmonics, 520 steps": (structural(walk, waves), series(520, 52.18)),
        "AR, changing months, 144 steps": (structural(lagged, months), series(144)),
        "counts, level, changing months, 144 steps": (
            structural(walk, months, counts=True),
            series(144, counts=True),
        ),
        "a level per group, 50 × 100 steps": (panel, groups | {"y": rng.normal(levels, 0.5)}),
    } | {
        f"y ~ {terms}": (f"y ~ {terms}", curves)
        for terms in ("s(x)", "s(x) + s(z)", "gp(x)", "gp(x, nu=1.5)", "gp(x) + gp(z)")
    }


def timed(model, data):
    start = time.process_time()
    post = po.fit(model, data, seed=1, progress=False)
    fitted = time.process_time()
    draws = [post[name].draws for name in post]
    end = time.process_time()
    found = diagnose(np.stack([each for each in draws if each.ndim == 2], -1))
    return fitted - start, end - fitted, post.method, found.ess_bulk.min(), post.ok


if __name__ == "__main__":
    print("| model | fit | draws | method | least bulk ESS |\n" + "|---" * 5 + "|")
    for name, case in cases().items():
        fit, rest, method, ess, ok = min(timed(*case) for _ in range(2))
        print(
            f"| {name} | {fit:.2f} | {rest:.2f} | {method}{' (failed)' * (not ok)} | {ess:,.0f} |"
        )

"""Gaussian effects under counts and heavy tails, on simulated data: maps, series and smooths."""

from functools import partial

import numpy as np
from scipy import fft, sparse

import posteriori as po
from posteriori.distributions.structured import Structure

from .case import Case, Stan, program


def square_map(side, with_peer=True):
    """Counts in the cells of a square, whose risk is 70% spatial."""
    rng, cells = np.random.default_rng(0), side * side
    line = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    neighbours = sparse.csr_array(sparse.kronsum(line, line))
    # Cosines diagonalise the precision of a square.
    along = 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    precisions = along[:, None] + along
    precisions[0, 0] = np.inf
    field = fft.idctn(rng.normal(size=(side, side)) / np.sqrt(precisions), norm="ortho").ravel()
    x, expected = rng.normal(size=cells), rng.gamma(4, 2, cells)
    risk = np.sqrt(0.7) * field / field.std() + np.sqrt(0.3) * rng.normal(size=cells)
    data = {"x": x, "expected": expected, "y": rng.poisson(expected * np.exp(0.2 * x + 0.5 * risk))}

    def bym2(m, area, x, expected, y):
        m.a, m.b = po.Normal(0, 2), po.Normal(0, 1)
        m.sigma, m.rho = po.HalfNormal(1), po.Beta(0.5, 0.5)
        m.u = po.ICAR(neighbours, m.sigma * np.sqrt(m.rho), scaled=True).per(area)
        m.v = po.Normal(0, m.sigma * np.sqrt(1 - m.rho)).per(area)
        m.observe(y, po.Poisson(expected * np.exp(m.a + m.b * x + m.u[area] + m.v[area])))

    case = Case(bym2, data | {"area": np.arange(cells)}, {}, ("a", "b", "sigma", "rho"))
    if not with_peer:
        return case
    one, other = sparse.triu(neighbours).nonzero()
    scaling = np.exp(np.log(Structure.from_graph(neighbours).variances).mean())
    links = {"pairs": len(one), "one": one + 1, "other": other + 1, "scaling": scaling}
    stan = Stan(program("bym2"), data | links | {"N": cells}, case.scored)
    return case._replace(stan=lambda _: stan)


def changing_season(steps=1000, period=24):
    """Counts with a wandering level and a season that swells and fades."""
    rng, t = np.random.default_rng(0), np.arange(steps)
    level = 2 + np.cumsum(0.02 * rng.normal(size=steps))
    y = rng.poisson(np.exp(level + np.sin(2 * np.pi * t / period) * (0.5 + 0.3 * np.sin(t / 200))))

    def model(m, t, y):
        m.level_sd, m.season_sd = po.HalfNormal(0.1), po.HalfNormal(0.1)
        m.level = po.RandomWalk(m.level_sd, po.Normal(0, 3)).over(t)
        m.season = po.Seasonal(period, m.season_sd, start=po.Normal(0, 1)).over(t)
        m.observe(y, po.Poisson(np.exp(m.level[t] + m.season[t])))

    return Case(model, {"t": t, "y": y}, {}, ("level_sd", "season_sd"))


def count_series(steps):
    """Counts whose level is a walk, reflected so that it stays in range."""
    rng = np.random.default_rng(0)
    walk = np.cumsum(0.03 * rng.normal(size=steps))
    y = rng.poisson(np.exp(1 + np.abs((walk + 2) % 4 - 2)))

    def model(m, t, y):
        m.level_sd = po.HalfNormal(0.1)
        m.level = po.RandomWalk(m.level_sd, po.Normal(0, 3)).over(t)
        m.observe(y, po.Poisson(np.exp(m.level[t])))

    return Case(model, {"t": np.arange(steps), "y": y}, {}, ("level_sd",))


def robust_smooths(rows=5700):
    """Four smooths, one of them level, under Student t noise."""
    rng = np.random.default_rng(0)
    a, b, c, d = rng.uniform(size=(4, rows))
    y = 2 * np.sin(np.pi * a) + np.exp(2 * b) + np.sin(6 * c) + rng.standard_t(4, rows)
    names = (*(f"sd(s({column}))" for column in "abcd"), "sigma", "df")
    data = {"a": a, "b": b, "c": c, "d": d, "y": y}
    return Case("y ~ s(a) + s(b) + s(c) + s(d)", data, {"family": "student_t"}, names)


CASES = {
    "small_map": partial(square_map, 10),
    "map": partial(square_map, 50),
    "season": changing_season,
    "smooths": robust_smooths,
    "series": partial(count_series, 10_000),
    "long_series": partial(count_series, 100_000),
    "large_map": partial(square_map, 158, with_peer=False),
}

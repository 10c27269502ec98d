"""Gaussian models that one sparse factor serves, on simulated data. These have no peer."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import posteriori as po

from .case import Case


def square_map(side, rng):
    path = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
    graph = sparse.kronsum(path, path)
    y = po.ICAR(graph, 1).draw(rng) + rng.normal(0, 0.7, side**2)
    rows = pd.DataFrame({"area": range(side**2), "y": y})
    return 'y ~ car(W, gr=area, type="icar")', rows, {"W": graph}


def pedigree(size, rng, generations=10, sires=100):
    """Each generation has random dams and a few sires from the one before."""
    born = size // generations
    child = np.arange(born, size)
    before = child // born * born - born
    sire = before + rng.integers(sires, size=len(child))
    dam = before + rng.integers(born // 2, born, len(child))
    halves = (np.full(2 * len(child), 0.5), (np.r_[child, child], np.r_[sire, dam]))
    mendelian = sparse.eye_array(size) - sparse.csr_array(halves, shape=(size, size))
    precision = mendelian.T @ sparse.diags_array(1 + (np.arange(size) >= born) * 1.0) @ mendelian
    y = po.MultivariateNormal(0, precision=precision).draw(rng) + rng.normal(size=size)
    rows = pd.DataFrame({"id": range(size), "y": y})
    return "y ~ (1 | gr(id, prec=Q))", rows, {"Q": precision}


def three_factors(count, rng):
    x = rng.normal(size=count)
    rows = pd.DataFrame({"x": x, "y": x + rng.normal(size=count)})
    for name, levels in {"a": 400, "b": 100, "c": 40}.items():
        rows[name] = rng.integers(levels, size=count)
        rows["y"] += rng.normal(0, 0.6, levels)[rows[name]]
    return "y ~ x + (1 | a) + (1 | b) + (1 | c)", rows, None


def simulated(make, size):
    formula, rows, matrices = make(size, np.random.default_rng(0))
    return Case(formula, rows, {"matrices": matrices}, scales)


def scales(post):
    return [name for name in post if name.startswith("sd(") or name == "sigma"]


CASES = {
    "three_factors": partial(simulated, three_factors, 8000),
    "map": partial(simulated, square_map, 50),
    "large_map": partial(simulated, square_map, 158),
    "pedigree": partial(simulated, pedigree, 5000),
    "large_pedigree": partial(simulated, pedigree, 50_000),
}

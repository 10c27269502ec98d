"""Regressions so wide that their factorisations go through Gram matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import read_table
from posteriori.graph import evaluate
from posteriori.methods.threads import Workers
from posteriori.model import FunctionRecipe
from posteriori.reductions.gaussian.collapse import collapse_gaussians

COLUMNS = 600
SDS = np.linspace(0.5, 2, COLUMNS)


def known_sds(m, X, y):
    m.sigma, m.b = po.HalfNormal(1), po.Normal(0, SDS)
    m.observe(y, po.Normal(X @ m.b, m.sigma))


def one_sd(m, X, y):
    m.sigma = po.HalfNormal(1)
    m.b = po.Normal(0, 2 * m.sigma).per(COLUMNS)
    m.observe(y, po.Normal(X @ m.b, m.sigma))


@pytest.mark.parametrize("is_collinear", [False, True])
@pytest.mark.parametrize(("function", "sds"), [(known_sds, SDS), (one_sd, np.full(COLUMNS, 1.4))])
def test_the_integral_and_the_draws_are_those_of_dense_algebra(function, sds, is_collinear):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, COLUMNS))
    X[:, 0] = X[:, 1] if is_collinear else 1
    y = X @ rng.normal(size=COLUMNS) + rng.normal(size=800)
    reduction = collapse_gaussians(FunctionRecipe(function).build(read_table({"X": X, "y": y})))
    sigma = reduction.model.unknowns[0].symbol
    factor = np.linalg.cholesky(X.T @ X / 0.49 + np.diag(sds**-2.0))
    mean = np.linalg.solve(factor @ factor.T, X.T @ y / 0.49)
    squares = np.sum((y - X @ mean) ** 2) / 0.49 + np.sum((mean / sds) ** 2)
    log_scales = np.log(factor.diagonal() * sds).sum() + 400 * np.log(2 * np.pi * 0.49)
    (found,) = evaluate(reduction.model.factors, {sigma: 0.7})
    assert_allclose(found, -squares / 2 - log_scales, rtol=1e-10)
    with Workers(1) as workers:
        (b,) = reduction.restore({sigma: np.full(1000, 0.7)}, 1000, rng, workers).values()
    z = (b - mean) @ factor
    assert abs(z.mean(0)).max() < 5 / 1000**0.5  # the largest of 600
    assert abs(z.var() - 1) < 4.5 * (2 / z.size) ** 0.5

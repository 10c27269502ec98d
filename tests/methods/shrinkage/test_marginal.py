"""The algebra of the collapsed sampler, against dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from posteriori.methods.shrinkage.marginal import least_squares

SHAPES = [(30, 8), (9, 8), (8, 8), (6, 15)]


def regression(rows, columns):
    rng = np.random.default_rng(rows)
    design = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    sds = rng.lognormal(0, 1.5, columns)
    sds[2] = 1e-15  # as a sparse prior has them
    return design, rng.normal(size=rows), sds


def covariance(design, sds, noise):
    return noise**2 * np.eye(len(design)) + design * sds**2 @ design.T


@pytest.mark.parametrize("shape", SHAPES)
def test_the_likelihood_is_that_of_the_multivariate_normal(shape):
    design, y, sds = regression(*shape)
    problem = least_squares(design, y, len(y))
    for noise in (0.3, 2.0):
        exact = stats.multivariate_normal(cov=covariance(design, sds, noise)).logpdf(y)
        ours = problem.marginal(sds, noise).log_likelihood() - len(y) / 2 * np.log(2 * np.pi)
        assert_allclose(ours, exact, rtol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_products_are_right_also_for_a_tiny_sd(shape):
    design, y, sds = regression(*shape)
    marginal = least_squares(design, y, len(y)).marginal(sds, 0.7)
    exact = design.T @ np.linalg.solve(covariance(design, sds, 0.7), np.column_stack([design, y]))
    ours = marginal.products(slice(0, len(sds)))[:-1]
    assert_allclose(np.triu(ours), np.triu(exact), rtol=1e-7, atol=1e-9)


def test_a_changed_block_is_a_fresh_start():
    design, y, sds = regression(6, 15)
    problem, changed = least_squares(design, y, len(y)), np.r_[1.0, 2.0, 3.0, sds[3:]]
    marginal = problem.marginal(sds, 0.7)
    assert marginal.change_sds(slice(0, 3), changed[:3])
    assert_allclose(marginal.log_likelihood(), problem.marginal(changed, 0.7).log_likelihood())


@pytest.mark.parametrize("shape", [(30, 8), (6, 15)])
def test_coefficients_are_drawn_from_their_posterior(shape):
    design, y, sds = regression(*shape)
    marginal, rng = least_squares(design, y, len(y)).marginal(sds, 0.7), np.random.default_rng(1)
    draws = np.array([marginal.draw_coefficients(rng) for _ in range(2000)]) / sds
    precision = np.eye(len(sds)) + (design * sds).T @ (design * sds) / 0.7**2
    mean = np.linalg.solve(precision, sds * (y @ design) / 0.7**2)
    whitened = (draws - mean) @ np.linalg.cholesky(precision)
    assert stats.kstest(whitened.ravel(), "norm").pvalue > 1e-4
    assert np.abs(whitened.mean(0)).max() < 4.5 / np.sqrt(len(draws))


def test_scales_beyond_the_precision_of_floats_are_declined():
    design, y, sds = regression(6, 15)
    sds[0] = 1e9
    assert least_squares(design, y, len(y)).marginal(sds, 1.0) is None

"""Polynomials from values and gradients, and the variables that they are fitted in."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori.methods.proposals.polynomial import Observed, fitted_polynomial, terms_up_to
from posteriori.methods.proposals.variables import variables_for


def quartic(t):
    return 3 - t[:, 0] ** 2 / 2 + 0.3 * t[:, 1] ** 3 + 0.1 * t[:, 0] ** 2 * t[:, 2] * t[:, 3]


def gradients_of(function, points):
    steps = 1e-5 * np.eye(points.shape[1])
    return np.column_stack([function(points + h) - function(points - h) for h in steps]) / 2e-5


@pytest.mark.parametrize(("count", "with_gradients"), [(60, True), (300, False)])
def test_a_sparse_polynomial_is_found(count, with_gradients):
    rng = np.random.default_rng(0)
    points, fresh = rng.normal(size=(count, 4)), rng.normal(size=(50, 4))
    gradients = gradients_of(quartic, points) * (1 if with_gradients else np.nan)
    observed = Observed(points, quartic(points), gradients, rng.uniform(0.5, 1, count))
    polynomial = fitted_polynomial(observed, terms_up_to(2, 4), 1e-4, 200, rng)
    assert_allclose(polynomial.values_and_variances(fresh)[0], quartic(fresh), atol=1e-4)


def test_the_doubt_of_a_fit_grows_beyond_its_points():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 2))
    observed = Observed(points, np.logaddexp(0, points.sum(1)), points * np.nan, np.ones(200))
    polynomial = fitted_polynomial(observed, terms_up_to(2, 2), 0.003, 100, rng)
    near, far = polynomial.values_and_variances(np.array([[0.5, 0.5], [9, 9]]))[1]
    assert near < 1e-4 and far > 1


def test_variables_are_standard_and_carry_gradients_over():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4))
    variables = variables_for(points, np.full(500, 1 / 500), np.array([False, True, False, True]))
    standard = variables.at(points)
    assert_allclose(standard.T @ standard / 500, np.eye(4), atol=1e-9)
    in_points = gradients_of(lambda x: quartic(variables.at(x)), points)
    assert_allclose(
        variables.gradients(points, in_points), gradients_of(quartic, standard), atol=1e-3
    )

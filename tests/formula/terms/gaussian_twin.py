"""A formula's prior covariance by dense algebra, for terms whose scales are all fixed."""

import numpy as np

from posteriori.data import read_table
from posteriori.distributions import MultivariateNormal, Normal
from posteriori.distributions.paths import Path
from posteriori.formula import formula_recipe
from posteriori.graph import as_node, evaluate_draws


def model_of(formula, rows, **options):
    return formula_recipe(formula, **options).build(read_table(rows))


def covariance(formula, rows, priors, new=None, **options):
    """Of the linear predictor in the fitted rows, or in `new` ones. The intercept is 0."""
    model = model_of(formula, rows, priors={"Intercept": 0, "sigma": 1, **priors}, **options)
    if new is not None:
        model = model.recipe.build_for_prediction(read_table(new))
    location, total = as_node(model.observations[0].distribution.mean), 0
    for unknown in model.unknowns:
        size, shape = unknown.symbol.size, unknown.symbol.shape
        values = {x.symbol: np.zeros((size, *x.symbol.shape)) for x in model.unknowns}
        values[unknown.symbol] = np.eye(size).reshape(size, *shape)
        (slopes,) = evaluate_draws([location], values)
        total = total + slopes.T @ _covariance_of(unknown.prior, size) @ slopes
    return total


def _covariance_of(prior, size):
    if type(prior) is Normal:
        return np.eye(size) * prior.sd**2
    if type(prior) is MultivariateNormal:
        return np.kron(np.eye(size // len(prior.cov)), prior.cov)
    if type(prior) is Path:
        lags = sum(lag * np.eye(size, k=-back) for back, lag in enumerate(prior.lags, 1))
        root = np.linalg.inv(np.eye(size) - lags) * prior.scale
        return root @ root.T
    return prior.cov

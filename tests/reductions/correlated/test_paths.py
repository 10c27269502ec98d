"""Latent correlated residuals as a path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.graph import as_node, evaluate_draws
from posteriori.methods.threads import Workers
from posteriori.model.coordinates import add_up
from posteriori.reductions.correlated.paths import residuals_as_paths


def log_density(model, values):
    terms = [unknown.log_prior() for unknown in model.unknowns]
    return evaluate_draws(
        [as_node(add_up([*terms, model.observations[0].log_likelihood()]))], values
    )


@pytest.mark.parametrize("term", ["ar(t, g)", "ar(t, g, p=2)", "cosy(t, g)", "ma(t, g)"])
def test_the_path_has_the_density_of_the_residuals(term):
    rng = np.random.default_rng(0)
    places = rng.permutation(30)[:24]
    table = read_table({"g": places // 6, "t": places % 6, "y": rng.poisson(2, 24)})
    model = formula_recipe(f"y ~ {term}", family="poisson").build(table)
    reduction = residuals_as_paths(model)
    shapes = {unknown.symbol: (3, *unknown.symbol.shape) for unknown in reduction.model.unknowns}
    values = {symbol: rng.uniform(0.1, 0.8, shape) for symbol, shape in shapes.items()}
    with Workers(1) as workers:
        restored = values | reduction.restore(values, 3, rng, workers)
    assert_allclose(log_density(reduction.model, values), log_density(model, restored))

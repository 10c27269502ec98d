"""Effects integrated out of correlated rows, against the model as it was stated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.graph import as_node, evaluate_draws, topological
from posteriori.inference.plan.reductions import REDUCTIONS
from posteriori.methods.threads import Workers
from posteriori.model.coordinates import add_up
from posteriori.model.model import drawn_in_turn
from posteriori.reductions.analysis.latent import latent_gaussian
from posteriori.reductions.correlated.collapse import collapse_correlated

FORMULAS = [
    "y ~ x + ar(t, g)",
    "y ~ x * f + unstr(t, g); sigma ~ C(t)",
    "y ~ x + offset(z) + (1 | g) + ar(t, g, p=2)",
    "y ~ t + (t | g) + ar(t, g); sigma ~ f",
    "y ~ x + (0 + t | g) + cosy(t, g); sigma ~ z",
    "y ~ x + (z | g) + cosy(t, g); sigma ~ f",
    "y ~ x + z + cosy(gr=f)",
    "y ~ x + (1 | f) + (1 | t) + arma(t, g)",
    "y ~ s(z, k=5) + (1 | f) + ar(gr=f)",
    "y | se(z) ~ x + (1 | g) + ar(t, g)",
    "y ~ x + ar(t + z / 2, g)",
]


def panel(groups, visits=4, missing=0.1):
    rng, place = np.random.default_rng(0), np.arange(groups * visits)
    rows = pd.DataFrame({"g": place // visits, "t": place % visits})
    rows["f"] = np.array(list("abc"))[rows["g"] % 3]
    rows["x"], rows["z"] = rng.normal(size=groups)[rows["g"]], rng.uniform(0.2, 1, len(place))
    rows["y"] = np.where(rng.random(len(place)) < missing, np.nan, rng.lognormal(size=len(place)))
    return read_table(rows.sample(frac=1, random_state=0))


def log_density(model, values):
    terms = [unknown.log_prior() for unknown in model.unknowns]
    terms += [*(observed.log_likelihood() for observed in model.observations), *model.factors]
    return evaluate_draws([as_node(add_up(terms))], values)[0]


def assert_integrates_out(model):
    """The stated log density is a quadratic in the effects, whose integral is known."""
    reduction, rng, count = collapse_correlated(model), np.random.default_rng(1), 1000
    kept = {unknown.symbol for unknown in reduction.model.unknowns}
    removed = [unknown.symbol for unknown in model.unknowns if unknown.symbol not in kept]
    drawn, sizes = drawn_in_turn(model.unknowns, 1, rng), [effect.size for effect in removed]
    point = {
        unknown.symbol: np.asarray(support.transform(0.1 * support.unconstrain(x))[0])
        for unknown, x in zip(model.unknowns, drawn.values(), strict=True)
        if (support := unknown.prior.support) and unknown.symbol in kept
    }

    def stated(effects):
        parts = np.split(effects, np.cumsum(sizes)[:-1], axis=1)
        values = {x: part.reshape(-1, *x.shape) for x, part in zip(removed, parts, strict=True)}
        return log_density(model, point | values)

    unit, (at_zero,) = np.eye(sum(sizes)), stated(np.zeros((1, sum(sizes))))
    above, pairs = stated(unit), stated((unit[:, None] + unit).reshape(-1, len(unit)))
    precision = above[:, None] + above - at_zero - pairs.reshape(unit.shape)
    gradient = (above - stated(-unit)) / 2
    mean, factor = np.linalg.solve(precision, gradient), np.linalg.cholesky(precision)
    integral = at_zero + gradient @ mean / 2 - np.log(factor.diagonal() / np.sqrt(2 * np.pi)).sum()
    assert_allclose(log_density(reduction.model, point), integral, rtol=1e-8)

    repeated = {key: np.repeat(x, count, axis=0) for key, x in point.items()}
    with Workers(1) as workers:
        restored = reduction.restore(repeated, count, rng, workers)
    white = (np.hstack([restored[x].reshape(count, -1) for x in removed]) - mean) @ factor
    assert np.abs(white.mean(0)).max() < 4.5 / np.sqrt(count)
    assert np.abs(white.var(0) - 1).max() < 4.5 * np.sqrt(2 / count)
    return removed


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_factor_is_the_integral_and_effects_are_drawn_from_their_posterior(formula):
    model = formula_recipe(formula).build(panel(24))
    left = {unknown.name for unknown in model.unknowns} - {
        x.value for x in assert_integrates_out(model)
    }
    assert not {"1|g", "1|f", "1|t", "_coefficients"} & left


def test_a_lognormal_outcome_keeps_its_jacobian():
    assert_integrates_out(formula_recipe("y ~ x + ar(t, g)", family="lognormal").build(panel(12)))


@pytest.mark.parametrize("formula", [*FORMULAS[:2], "y ~ x + (t | g) + ar(t, g)"])
def test_the_work_does_not_grow_with_the_groups(formula):
    def work(groups):
        reduced = collapse_correlated(formula_recipe(formula).build(panel(groups, missing=0))).model
        return sum(node.size for node in topological(reduced.factors))

    assert work(600) == work(60)


def test_an_all_but_singular_correlation_makes_no_false_peak():
    model = formula_recipe("y ~ x + (1 | g) + cosy(t, g)").build(panel(24, missing=0))
    reduced = collapse_correlated(model).model
    sigma = 10.0 ** -np.linspace(0, 9, 200)
    points = {"sd(1|g)": np.full(200, 2.0), "sigma": sigma, "cosy": np.full(200, 1e-15 - 1 / 3)}
    heights = log_density(reduced, {x.symbol: points[x.name] for x in reduced.unknowns})
    assert not np.any(heights > 0)


def test_no_other_reduction_takes_correlated_rows_for_independent_ones():
    model = formula_recipe("y ~ x + (1 | g) + (1 | t) + ar(t, g)").build(panel(60))
    others = {name: rule for name, rule in REDUCTIONS.items() if name != "correlated"}
    assert [name for name, rule in others.items() if rule(model) is not None] == []
    assert latent_gaussian(model) is None

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import posteriori as po
from posteriori.graph import evaluate_draws
from posteriori.methods.threads import Workers
from posteriori.reductions.quadrature import binary, layout, quadrature
from posteriori.reductions.quadrature import integrals as integrals_module
from posteriori.reductions.quadrature.accuracy import errors_at
from posteriori.reductions.quadrature.collapse import integrate_groups
from posteriori.reductions.quadrature.effects import as_arguments
from posteriori.reductions.quadrature.integrals import GroupIntegrals
from posteriori.reductions.quadrature.nesting import nesting_of
from posteriori.reductions.quadrature.quadrature import Quadrature
from tests.reductions.hierarchies import build
from tests.reductions.quadrature.cases import (
    DATA,
    MODELS,
    formula,
    integrated_by_brute_force,
    simulated,
    some_values,
)


def prepared(model, order=None, count=8):
    """The integrals with rules of this order, draws of the other unknowns, and their arguments."""
    reduction = integrate_groups(model, only_if_it_pays=False)
    integrals, values = reduction.integrals, some_values(reduction.model, count)
    groups, orders = integrals.quadrature.groups, integrals.quadrature.orders
    if order is not None:
        integrals = GroupIntegrals(Quadrature(groups, np.full_like(orders, order)))
    return integrals, values, as_arguments(groups.rows.nesting.term.shared, values, count)


def errors_of(integrals, points):
    with Workers(1) as workers:
        return errors_at(integrals.quadrature, points, workers)


def first(values):
    return {symbol: draws[:1] for symbol, draws in values.items()}


def assert_gradient_matches_differences(integrals, points):
    values, gradients = integrals.values_and_gradients(points)
    assert_array_equal(values, integrals.values(points))
    with np.errstate(invalid="ignore"):  # cutpoints are padded with infinities
        direction = np.nan_to_num(points[1] - points[0])
    above, below = integrals.values(points[0] + 1e-4 * np.array([direction, -direction]))
    assert_allclose(gradients[0] @ direction, (above - below) / 2e-4, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_integrals_match_brute_force_and_gradients_match_differences(name):
    model = MODELS[name]()
    integrals, values, points = prepared(model, order=40)
    (effect,) = (unknown for unknown in model.unknowns if unknown.symbol not in values)
    expected = integrated_by_brute_force(model, first(values), effect, points=241)
    assert_allclose(integrals.values(points)[0], expected, atol=1e-5)
    assert_gradient_matches_differences(integrals, points)


@pytest.mark.parametrize(
    "slope", [DATA["x"], DATA["g"] % 2 + (DATA["f"] // 2)], ids=["own", "shared"]
)
def test_correlated_slopes_match_brute_force(slope):
    model = formula("yes ~ x + (s | g)", DATA | {"s": slope * 1.0}, family="bernoulli")
    integrals, values, points = prepared(model, order=20)
    expected = integrated_by_brute_force(model, first(values), model.unknowns[-1])
    assert_allclose(integrals.values(points)[0], expected, atol=1e-5)
    assert_gradient_matches_differences(integrals, points)


def nested_normals(m, g, h, x, y):
    m.sds, m.b = po.HalfNormal(np.ones(3)), po.Normal(0, 1)
    m.outer, m.slope = po.Normal(0, m.sds[0]).per(h), po.Normal(0, m.sds[1]).per(g)
    m.inner = po.Normal(0, m.sds[2]).per(g)
    m.observe(y, po.Normal(m.outer[h] + m.inner[g] + (m.b + m.slope[g]) * x, 0.7))


def test_nested_normal_effects_give_the_closed_form():
    integrals, values, points = prepared(build(nested_normals, DATA))
    assert integrals.quadrature.groups.rows.nesting.dimensions == (1, 2)
    sds, b = (draws[0] for draws in values.values())
    in_g, in_h = (np.equal.outer(DATA[name], DATA[name]) for name in "gh")
    parts = [in_h, in_g * np.outer(DATA["x"], DATA["x"]), in_g]
    covariance = np.tensordot(sds**2, parts, 1) + 0.7**2 * np.eye(len(in_g))
    expected = stats.multivariate_normal(b * DATA["x"], covariance).logpdf(DATA["y"])
    assert_allclose(integrals.values(points)[0], expected, atol=1e-9)
    assert_gradient_matches_differences(integrals, points)


def nested_counts(m, g, h, k):
    m.sds = po.HalfNormal(np.ones(2))
    m.outer, m.inner = po.Normal(0, m.sds[0]).per(h), po.Normal(0, m.sds[1]).per(g)
    m.observe(k, po.Poisson(np.exp(m.outer[h] + m.inner[g])))


def test_nested_counts_match_brute_force():
    integrals, values, points = prepared(build(nested_counts, DATA), order=20)
    ((outer_sd, inner_sd),) = first(values).popitem()[1]
    axis, step = np.linspace(-6, 6, 121, retstep=True)
    rows = stats.poisson.logpmf(DATA["k"], np.exp(np.add.outer(axis, axis))[..., None])
    prior = stats.norm(0, inner_sd).logpdf(axis)[:, None] + np.log(step)
    inner = logsumexp(rows @ np.eye(12)[DATA["g"]] + prior, axis=1)
    prior = stats.norm(0, outer_sd).logpdf(axis)[:, None] + np.log(step)
    expected = logsumexp(inner.reshape(-1, 6, 2).sum(2) + prior, axis=0).sum()
    assert_allclose(integrals.values(points)[0], expected, atol=1e-6)
    assert_gradient_matches_differences(integrals, points)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | h) + (1 | g)"])
def test_groups_with_equal_rows_share_one_integral(terms):
    data = simulated(groups=100, rows=2)
    model = formula(f"yes ~ {terms}", data, family="bernoulli")
    shared, _, points = prepared(model, order=10)
    assert len(shared.quadrature.groups.layout.data) <= 24  # 0, 1 or 2 events in a group
    data["tiny"] = 1e-13 * data["x"]
    apart, _, _ = prepared(formula(f"yes ~ offset(tiny) + {terms}", data, family="bernoulli"), 10)
    assert len(apart.quadrature.groups.layout.data) == 400
    for ours, theirs in zip(
        *(x.values_and_gradients(points) for x in (shared, apart)), strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-7)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | h) + (1 | g)", "(1 | h) + (1 | g) + (1 | row)"])
def test_a_shared_lattice_matches_each_groups_own_nodes(terms, monkeypatch):
    model = formula(f"yes ~ x + {terms}", DATA | {"row": np.arange(48)}, family="bernoulli")
    quick, _, points = prepared(model, order=24)
    monkeypatch.setattr(binary, "_MOST_ROWS", 0)
    slow, _, _ = prepared(model, order=12)
    assert quick.quadrature.groups.on_a_lattice and not slow.quadrature.groups.on_a_lattice
    for ours, theirs in zip(*(x.values_and_gradients(points) for x in (quick, slow)), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


def test_binomial_rows_of_few_trials_go_on_a_lattice(monkeypatch):
    model = formula("yes | trials(n) ~ x + (1 | g)", DATA | {"n": DATA["f"] + 1}, family="binomial")
    quick, _, points = prepared(model, order=30)
    monkeypatch.setattr(binary, "_MOST_TRIALS", 0)
    slow, _, _ = prepared(model, order=14)
    assert quick.quadrature.groups.on_a_lattice and not slow.quadrature.groups.on_a_lattice
    for ours, theirs in zip(*(x.values_and_gradients(points) for x in (quick, slow)), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


def exact_for_binary_rows(data, sd, intercept):
    z, step = np.linspace(-9, 9, 3601, retstep=True)
    signs = np.where(data["yes"], -1, 1)
    rows = -np.logaddexp(0, signs * (intercept + sd * z[:, None]))
    by_group = rows @ np.eye(data["g"].max() + 1)[data["g"]]
    return logsumexp(by_group + stats.norm.logpdf(z)[:, None] + np.log(step), axis=0).sum()


def test_an_sd_too_large_for_the_lattice_gets_a_finer_one():
    data = simulated(rows=1)
    integrals, _, _ = prepared(formula("yes ~ 1 + (1 | g)", data, family="bernoulli"))
    found = integrals.values(np.array([[sd, 0.5] for sd in (1.0, 6.0, 18.0, 500.0)]))
    assert_allclose(
        found[:3], [exact_for_binary_rows(data, sd, 0.5) for sd in (1, 6, 18)], atol=0.03
    )
    assert np.isnan(found[3])


def test_a_product_of_likelihoods_that_overflows_is_taken_row_by_row(monkeypatch):
    monkeypatch.setattr(binary, "_MOST_ROWS", 0)
    data = simulated(rows=60)
    integrals, _, _ = prepared(formula("yes ~ 1 + (1 | g)", data, family="bernoulli"))
    found = integrals.values(np.array([[0.05, intercept] for intercept in (60.0, 0.5, -60.0)]))
    assert_allclose(
        found, [exact_for_binary_rows(data, 0.05, x) for x in (60, 0.5, -60)], rtol=1e-9
    )


def test_threads_share_the_groups_without_changing_a_value(monkeypatch):
    model = formula("k ~ x + (1 | g)", simulated(groups=100), family="poisson")
    whole, _, points = prepared(model)
    monkeypatch.setattr(quadrature, "_INSTRUCTIONS_PER_PART", 1000)
    in_parts, _, _ = prepared(model)
    assert whole.on_threads(2) is None
    expected, alone, shared = (
        np.column_stack(x.values_and_gradients(np.tile(points, (20, 1))))
        for x in (whole, in_parts, in_parts.on_threads(2))
    )
    assert_array_equal(shared, alone)
    assert_allclose(shared, expected, rtol=1e-11)


def test_a_sample_of_very_many_groups_stands_for_them_all(monkeypatch):
    model = formula("k ~ x + (1 | g)", simulated(groups=1000), family="poisson")
    integrals, _, points = prepared(model)
    assert integrals.rough() is None
    monkeypatch.setattr(integrals_module, "_ROUGH_ROWS", 1000)
    rough = integrals.rough()
    assert rough.cost < integrals.cost / 4
    # The mean of 325 groups' log likelihoods has a standard error of about 6%.
    assert_allclose(rough.values(points), integrals.values(points), rtol=0.25)


@pytest.mark.parametrize("terms", ["(1 | g); shape ~ x", "(1 | h) + (1 | g)"])
def test_rows_may_be_taken_in_any_batches(terms, monkeypatch):
    model = formula(f"k ~ x + {terms}", family="negative_binomial")
    together, _, points = prepared(model)
    monkeypatch.setattr(layout, "_ROWS_PER_BATCH", 7)
    apart, _, _ = prepared(model)
    assert len(apart.quadrature.groups.layout.batches) > 5
    for ours, theirs in zip(
        *(x.values_and_gradients(points) for x in (apart, together)), strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-11)
    assert_gradient_matches_differences(prepared(model, order=20)[0], points)


def test_a_value_does_not_depend_on_the_other_points():
    integrals, _, points = prepared(build(nested_counts, DATA), count=19)
    points[3], points[4, 0], points[5] = np.nan, np.exp(90), np.exp(-90)
    together = integrals.values(points)
    assert_array_equal(together, [integrals.values(point[None])[0] for point in points])
    assert np.isnan(together[3]) and integrals.values(points[:0]).shape == (0,)


def test_a_scale_of_zero_leaves_the_plain_likelihood():
    model = MODELS["bernoulli"]()
    integrals, values, _ = prepared(model)
    _, sd, effect = (unknown.symbol for unknown in model.unknowns)
    values[sd] = np.full(8, 1e-30)
    points = as_arguments(integrals.quadrature.groups.rows.nesting.term.shared, values, 8)
    plain = model.observations[0].log_likelihood()
    (expected,) = evaluate_draws([plain], values | {effect: np.zeros((8, 12))})
    assert_allclose(integrals.values(points), expected, rtol=1e-12)


def test_groups_of_all_zeros_get_more_nodes_under_a_large_sd():
    data = simulated(groups=10, rows=12)
    data["yes"] *= data["g"] >= 10
    integrals, _, points = prepared(formula("yes ~ x + (1 | g)", data, family="poisson"))
    points[:] = [[sd, -1, 0.5] for sd in np.linspace(3, 7, 8)]
    assert np.ptp(errors_of(integrals, points).of_nodes) > 0.05
    integrals.tune(points)
    errors = errors_of(integrals, points)
    assert np.ptp(errors.of_nodes) < 0.03 and errors.of_modes.max() < 0.01
    (orders,) = integrals.quadrature.orders
    assert orders[:10].min() > 2 * np.median(orders[10:])


def test_huge_counts_in_large_groups_need_few_nodes():
    data = simulated(rows=300)
    data["k"] = np.random.default_rng(1).poisson(np.exp(4 + data["g"] / 2))
    integrals, _, points = prepared(formula("k ~ 1 + (1 | g)", data, family="poisson"))
    assert np.abs(errors_of(integrals, points).of_nodes).max() < 1e-5
    assert_gradient_matches_differences(integrals, points)


def outlying_groups(m, g, y):
    m.tau = po.HalfNormal(1)
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(y, po.StudentT(2, m.a[g], 0.1))


def test_a_second_mode_is_found_although_doubling_misses_it():
    data = {"g": np.arange(8), "y": np.r_[np.zeros(7), 4.5]}
    integrals, _, points = prepared(build(outlying_groups, data), order=7)
    points[:] = 1.0
    assert errors_of(integrals, points).of_modes.max() > 0.1


def neighbours(m, g, k):
    m.tau = po.HalfNormal(1)
    m.a = po.Normal(np.zeros(13), m.tau)
    m.observe(k, po.Poisson(np.exp(m.a[g] + m.a[g + 1])))


def centred_on_their_mean(m, g, k):
    m.tau = po.HalfNormal(1)
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(k, po.Poisson(np.exp(m.a[g] - m.a.mean())))


def heavy_tailed(m, g, k):
    m.tau = po.HalfNormal(1)
    m.a = po.StudentT(3, 0, m.tau).per(g)
    m.observe(k, po.Poisson(np.exp(m.a[g])))


def in_a_factor_too(m, g, k):
    m.tau = po.HalfNormal(1)
    m.a = po.Normal(0, m.tau).per(g)
    m.factor(-(m.a.sum() ** 2))
    m.observe(k, po.Poisson(np.exp(m.a[g])))


@pytest.mark.parametrize(
    "model", [neighbours, centred_on_their_mean, heavy_tailed, in_a_factor_too]
)
def test_effects_that_are_tied_together_or_not_normal_are_left_alone(model):
    assert nesting_of(build(model, DATA)) is None

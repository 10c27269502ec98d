import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from scipy.special import softmax

import posteriori as po
from posteriori.graph import evaluate_draws
from posteriori.posterior.files.effects import of_effects, with_effects
from posteriori.reductions import deferred
from posteriori.reductions.quadrature import binary
from posteriori.reductions.quadrature.collapse import integrate_groups
from tests.monte_carlo import FALSE_FAILURE, assert_standard_normal
from tests.reductions.hierarchies import build
from tests.reductions.quadrature.cases import DATA, MODELS, formula, on_a_grid, some_values
from tests.reductions.quadrature.test_integrals import nested_counts, nested_normals

COUNT = 20_000


def drawn_at_one_point(model, changes=()):
    """One draw of the other unknowns, and many of the effects given that."""
    reduction = integrate_groups(model, only_if_it_pays=False)
    values = some_values(reduction.model, 1) | dict(changes)
    repeated = {symbol: np.repeat(draw, COUNT, 0) for symbol, draw in values.items()}
    return values, reduction.defer(repeated, COUNT, np.random.default_rng(0), 1).arrays()


@pytest.mark.parametrize(
    "name", ["bernoulli", "probit", "zeros", "around_a_mean", "lognormal_frailties"]
)
def test_draws_follow_each_groups_conditional(name):
    model = MODELS[name]()
    values, arrays = drawn_at_one_point(model)
    (effect,) = (unknown for unknown in model.unknowns if unknown.symbol in arrays)
    cells, log_masses = on_a_grid(model, values, effect, points=1201)
    masses = softmax(log_masses, axis=0)
    for draws, levels in zip(
        np.asarray(arrays[effect.symbol]).T, (masses.cumsum(0) - masses / 2).T, strict=True
    ):
        uniform = np.interp(draws, cells[:, 0], levels)
        assert stats.kstest(uniform, "uniform").pvalue > FALSE_FAILURE / 12


def all_zeros(m, g, k):
    m.tau = po.HalfNormal(1)
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(0 * k, po.Poisson(np.exp(m.a[g])))


def test_the_long_tail_of_a_group_of_zeros_is_drawn_in_full():
    model = build(all_zeros, DATA)
    tau, effect = (unknown.symbol for unknown in model.unknowns)
    draws = np.ravel(drawn_at_one_point(model, {tau: np.array([8.0])})[1][effect])
    axis = np.linspace(-60, 5, 65_001)
    levels = softmax(-4 * np.exp(axis) - axis**2 / 128).cumsum()
    edges = np.interp([1e-4, 1e-3, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999], levels, axis)
    counts = np.bincount(edges.searchsorted(draws))
    expected = len(draws) * np.diff(np.interp(edges, axis, levels), prepend=0, append=1)
    assert stats.chisquare(counts, expected).pvalue > FALSE_FAILURE


def heavy_tailed_rows(m, g, y):
    m.tau = po.HalfNormal(1)
    m.a = po.Normal(0, m.tau).per(g)
    m.observe(y, po.StudentT(2, m.a[g], 0.3))


def test_heavy_tailed_rows_are_drawn_rightly_under_changing_sds():
    y = np.r_[np.linspace(-2.5, 2.5, 7), 4.0]
    model = build(heavy_tailed_rows, {"g": np.arange(8), "y": y})
    reduction, sds = integrate_groups(model, only_if_it_pays=False), np.linspace(0.7, 1.4, 20)
    values = {model.unknowns[0].symbol: np.tile(sds, COUNT // 20)}
    (draws,) = reduction.defer(values, COUNT, np.random.default_rng(0), 1).arrays().values()
    axis = np.linspace(-7, 7, 2801)
    for own, outcome in zip(np.asarray(draws).T, y, strict=True):
        log_masses = stats.t.logpdf(outcome, 2, axis, 0.3) - (axis / sds[:, None]) ** 2 / 2
        masses = softmax(log_masses, axis=1).mean(0)
        uniform = np.interp(own, axis, masses.cumsum() - masses / 2)
        assert stats.kstest(uniform, "uniform").pvalue > FALSE_FAILURE / 8


def test_nested_normal_effects_have_their_joint_conditional():
    values, arrays = drawn_at_one_point(build(nested_normals, DATA))
    sds, b = (draw[0] for draw in values.values())
    in_g = np.eye(12)[DATA["g"]]
    design = np.hstack([np.eye(6)[DATA["h"]], in_g * DATA["x"][:, None], in_g]) / 0.7
    precision = design.T @ design + np.diag(np.repeat(sds, [6, 12, 12]) ** -2)
    mean = np.linalg.solve(precision, design.T @ (DATA["y"] - b * DATA["x"]) / 0.7)
    draws = np.hstack([np.asarray(array) for array in arrays.values()])
    assert_standard_normal(np.linalg.cholesky(precision).T @ (draws - mean).T)


def test_nested_binary_rows_are_drawn_alike_on_a_lattice_and_by_rejection(monkeypatch):
    model = formula("yes ~ x + (1 | h) + (1 | g)", family="bernoulli")
    quick = np.hstack([np.asarray(x) for x in drawn_at_one_point(model)[1].values()])
    monkeypatch.setattr(binary, "_MOST_ROWS", 0)
    slow = np.hstack([np.asarray(x) for x in drawn_at_one_point(model)[1].values()])
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(slow.T)))
    white = whitening @ (quick - slow.mean(0)).T
    assert_standard_normal(white[:, : COUNT // 8])  # so that the error of the other is negligible


def test_counts_that_differ_by_many_factors_of_e_are_drawn_at_any_intercept():
    logs = np.arange(-1.0, 30, 4)
    counts = np.round(np.exp(logs))
    model = formula("k ~ (1 | g)", {"g": np.arange(8), "k": counts}, family="poisson")
    reduction, rng = integrate_groups(model, only_if_it_pays=False), np.random.default_rng(0)
    values = some_values(reduction.model, 2000)
    intercepts, sds = values.values()
    intercepts[:], sds[:] = rng.normal(0, 10, intercepts.shape), rng.uniform(4, 40, sds.shape)
    (effects,) = reduction.defer(values, 2000, rng, 1).arrays().values()
    (shift,) = evaluate_draws(
        [reduction.integrals.quadrature.groups.rows.nesting.term.shared[-1]], values
    )
    levels = (effects + shift.reshape(-1, 1))[:, 3:7]
    assert_standard_normal(((levels - np.log(counts[3:7])) * np.sqrt(counts[3:7])).T)


def test_a_label_without_rows_keeps_its_prior():
    def with_spare_labels(m, g, k):
        m.tau = po.HalfNormal(1)
        m.a = po.Normal(np.ones(14), m.tau)
        m.observe(k, po.Poisson(np.exp(m.a[g + 1])))

    values, arrays = drawn_at_one_point(build(with_spare_labels, DATA))
    (tau,), (draws,) = values.values(), arrays.values()
    assert_standard_normal((draws[:, [0, 13]] - 1).T / tau)


@pytest.mark.parametrize(
    "model",
    [
        build(nested_counts, DATA),
        formula("yes ~ x + (x | g)", family="bernoulli"),
        build(nested_normals, DATA),
    ],
    ids=["nested", "slopes", "nested slopes"],
)
def test_any_part_has_the_values_that_it_has_in_the_whole(model, monkeypatch):
    monkeypatch.setattr(deferred, "MOST_HELD", 100)
    reduction = integrate_groups(model, only_if_it_pays=False)
    values = some_values(reduction.model, 50)

    def last_array():
        return reduction.defer(values, 50, np.random.default_rng(0), 2).arrays().popitem()[1]

    whole = np.asarray(last_array())
    keys = [7, -1, slice(3, 40, 9), [49, 0], (slice(None), [11, 2, 2]), (slice(5, 9), 3), (2, 3)]
    for key in keys:
        assert_array_equal(last_array()[key], whole[key])
    assert_array_equal(last_array().reshape(50, -1)[:, 5], whole.reshape(50, -1)[:, 5])
    np.testing.assert_allclose(last_array().mean(0), whole.mean(0))
    assert_array_equal(2 * last_array(), 2 * whole)


# The effects of two groups, as the first version that wrote such records drew them
@pytest.mark.parametrize(
    ("text", "family", "orders", "expected"),
    [
        ("k ~ x + (1 | h) + (1 | g)", "poisson", [[5] * 6, [7] * 6], [-0.5238218461, 0.4298714723]),
        ("yes ~ x + (1 | g)", "bernoulli", [[17] * 12], [0.1242761071, 1.5774013717]),
        ("yes | trials(n) ~ x + (1 | g)", "binomial", [[7] * 12], [-0.0084202875, 0.0462411129]),
    ],
)
def test_a_saved_record_keeps_giving_the_same_draws(text, family, orders, expected):
    model = formula(text, DATA | {"n": DATA["yes"] + 1}, family=family)
    names = [unknown.name for unknown in model.unknowns if unknown.name.startswith("1|")]
    others = {
        unknown.name: np.linspace(0.5, 1.5, 16 * unknown.symbol.size).reshape(
            16, *unknown.symbol.shape
        )
        for unknown in model.unknowns
        if unknown.name not in names
    }
    record = {"names": names, "seed": 7, "merged": False, "orders": np.array(orders)}
    draws = with_effects(record, model, others, 16, threads=1)["1|g"]
    np.testing.assert_allclose(draws[[0, 15], [3, 8]], expected, atol=1e-9)


def test_a_record_says_that_binomial_rows_were_taken_by_trial(monkeypatch):
    monkeypatch.setattr(deferred, "MOST_HELD", 100)
    model = formula("yes | trials(n) ~ x + (1 | g)", DATA | {"n": DATA["f"] + 1}, family="binomial")
    reduction = integrate_groups(model, only_if_it_pays=False)
    values = some_values(reduction.model, 16)
    effects = reduction.defer(values, 16, np.random.default_rng(0), 1)
    draws = deferred.DeferredDraws(model, values, effects)
    record = of_effects(model, draws)
    assert record["by_trial"]
    others = {unknown.name: values[unknown.symbol] for unknown in reduction.model.unknowns}
    assert_array_equal(with_effects(record, model, others, 16, threads=1)["1|g"], draws["1|g"])

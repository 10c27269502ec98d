"""The mixed system against the dense algebra of the model as it was stated."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import posteriori as po
from posteriori import graph
from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.inference.plan.choice import choose_plan, with_chains
from posteriori.inference.plan.reductions import reduce
from posteriori.inference.repairs.changes import afresh
from posteriori.inference.settings import Settings
from posteriori.methods.threads import Workers
from posteriori.reductions.analysis.linear import linear_gaussian
from posteriori.reductions.gaussian.mixed import collapse
from posteriori.reductions.gaussian.mixed.collapse import collapse_mixed
from posteriori.reductions.gaussian.mixed.levels import levels_of
from tests.monte_carlo import assert_same_posterior
from tests.plans import changes_of
from tests.reductions.gaussian.sparse.test_system import dense_posterior, some_values
from tests.reductions.gaussian.test_collapse import assert_dense_integral
from tests.reductions.hierarchies import build, scales, simulate


def pupils(seed, balanced=False):
    data = simulate(seed, rows=160, groups=40)
    if balanced:
        data["g"] = np.arange(160) // 4
    return data | {"school": data["g"] * 7 % 19, "town": data["g"] * 7 % 19 // 2}


def intercepts(m, g, school, x, y, w):
    scales(m, "s", "t", "sigma")
    m.b = po.Normal(0, 3).per(2)
    m.u, m.v = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.observe(y, po.Normal(m.b[0] + m.b[1] * x + m.u[g] + m.v[school], m.sigma), weights=w - 1)


def centred(m, g, school, y):
    scales(m, "s", "t", "sigma")
    m.mu = po.Flat()
    m.v = po.Normal(m.mu, m.t).per(school)
    m.u = po.Normal(m.v[school], m.s).per(g)
    m.observe(y, po.Normal(m.u[g], m.sigma))


def slopes(m, g, school, x, y):
    scales(m, "sigma")
    m.s, m.t = po.Gamma(8, rate=10).per(2), po.Gamma(8, rate=10).per(2)
    m.r, m.b = po.LKJ(2, 3), po.Normal(0, 3).per(2)
    m.u = po.MultivariateNormal(m.b, sd=m.s, corr=m.r).per(g)
    m.v = po.MultivariateNormal(np.zeros(2), sd=m.t, corr=m.r).per(school)
    own = m.u[g] + m.v[school]
    m.observe(y, po.Normal(own[:, 0] + own[:, 1] * x, m.sigma))


def rows_outside_the_groups(m, g, h, school, x, y):
    scales(m, "s", "t")
    m.u, m.v = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.observe(y, po.Normal(m.u[g] * (h > 0) + m.v[school] * x * (h != 1), 0.9))


def three_levels(m, g, school, town, x, y):
    scales(m, "s", "t", "sigma")
    m.u, m.v = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.w, m.z = po.Normal(0, m.s).per(town), po.Normal(0, m.t).per(town)
    m.observe(y, po.Normal(m.u[g] + m.v[school] * (x > -1) + m.w[town] + m.z[town] * x, m.sigma))


def beside_other_effects(m, g, h, school, x, y):
    scales(m, "s", "t", "sigma")
    m.b, m.c = po.StudentT(9, 0, 2), po.Normal(0, m.s).per(h)
    m.u, m.z = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.v, m.curve = po.Normal(0, 1).per(school), po.Normal(0, m.t ** np.arange(3)).per(3)
    m.mu, m.pair = po.Normal(1, 2), po.MultivariateNormal([0, 1], sd=[m.s, m.t], corr=np.eye(2))
    curve = sum(m.curve[k] * np.sin(x + k) for k in range(3)) + m.pair[0] * x**2 + m.pair[1] * x**3
    mean = m.mu + m.b * x + m.c[h] + m.u[g] + m.z[school] + m.s * m.v[school] * x + curve
    m.observe(y, po.Normal(mean, m.sigma))


def crossed_slopes(m, g, h, x, y):
    scales(m, "s", "t")
    m.r, m.b = po.LKJ(3, 3), po.Flat()
    m.z = po.Normal(0, 1).per(g)
    m.v = po.MultivariateNormal(np.zeros(3), sd=[m.s, m.t, 0.5], corr=m.r).per(h)
    m.w = po.Normal(m.b, m.t).per(5)
    raters = m.w[np.arange(len(y)) % 5]
    mean = m.s * m.z[g] + m.v[h, 0] + m.v[h, 1] * x + m.v[h, 2] * x**2 + raters
    m.observe(y, po.Normal(mean, m.t * np.exp(x / 4)))


def two_outcomes(m, g, school, x, y):
    scales(m, "s", "t", "sigma")
    m.u, m.v = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.w, m.mu = po.Normal(0, m.t).per(school), po.Normal(0, 1)
    m.observe(y, po.Normal(m.u[g] + m.v[school], m.sigma))
    m.observe(x, po.Normal(m.mu + m.w[school], m.s))


MODELS = [
    two_outcomes,
    intercepts,
    centred,
    slopes,
    rows_outside_the_groups,
    three_levels,
    beside_other_effects,
    crossed_slopes,
]


def integral(model, value):
    smaller = collapse_mixed(model).model
    return graph.evaluate(smaller.factors, {x.symbol: value(x.name) for x in smaller.unknowns})


@pytest.mark.parametrize("function", MODELS)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), balanced=st.booleans())
def test_the_integral_matches_dense_algebra(function, seed, balanced):
    model = build(function, pupils(seed, balanced))
    assert_dense_integral(model, collapse_mixed(model).model, seed)


@pytest.mark.parametrize("function", MODELS)
def test_draws_are_the_same_standard_normals_under_each_conditional_posterior(function):
    model = build(function, pupils(1))
    reduction, repeats = collapse_mixed(model), 500
    points, distances = some_values(reduction.model, 2), []
    for k in range(2):
        values = {node: np.repeat(x[k : k + 1], repeats, axis=0) for node, x in points.items()}
        with Workers(1) as workers:
            drawn = reduction.restore(values, repeats, np.random.default_rng(2), workers)
        _, coordinates, mean, precision = dense_posterior(model, {x: points[x][k] for x in points})
        free = np.empty((repeats, len(mean)))
        for unknown in coordinates.model.unknowns:
            free[:, coordinates.places[unknown.symbol]] = drawn[unknown.symbol]
        z = (free - mean) @ np.linalg.cholesky(precision)
        distances.append(np.square(z).sum(1))
    assert_allclose(*distances, rtol=1e-10)
    assert stats.kstest(distances[0], stats.chi2(len(mean)).cdf).pvalue > 1e-4
    assert abs(np.cov(z.T) - np.eye(len(mean))).max() < 4.5 * (2 / repeats) ** 0.5


@pytest.mark.parametrize("function", [intercepts, slopes])
def test_the_posterior_matches_plain_nuts(function):
    post, plain = (po.fit(function, pupils(1), seed=1, method=x) for x in ("auto", "nuts"))
    assert changes_of(post) == ["mixed"]
    assert_same_posterior(post, plain)


@pytest.mark.parametrize("function", [slopes, beside_other_effects, crossed_slopes])
def test_effects_are_the_same_however_they_are_asked_for(function, monkeypatch):
    monkeypatch.setattr(collapse, "_MOST_DRAWN_AT_ONCE", 0)
    reduction = collapse_mixed(build(function, pupils(1)))
    values = some_values(reduction.model, 21)
    with Workers(2) as workers:
        whole = reduction.restore(values, 21, np.random.default_rng(0), workers)
    arrays = reduction.defer(values, 21, np.random.default_rng(0), 1).arrays()
    assert arrays.keys() == whole.keys()
    for symbol, array in arrays.items():
        assert_allclose(np.asarray(array), whole[symbol], rtol=1e-12)
        if symbol.ndim and len(symbol) > 5:
            picked = slice(1, None, 4), [5, 2, 5]
            assert_allclose(array[picked], whole[symbol][picked], rtol=1e-12)


def test_one_pupil_who_changed_school_makes_the_factors_crossed():
    data = pupils(2, balanced=True)
    assert len(levels_of(linear_gaussian(build(three_levels, data))).nested) == 3
    data["school"][0] += 1
    model = build(slopes, data)
    assert len(levels_of(linear_gaussian(model)).crossed) == 1
    assert_dense_integral(model, collapse_mixed(model).model, 2)


def test_a_huge_mean_loses_no_digits():
    data = pupils(3)
    near, far = (build(centred, data | {"y": data["y"] + level}) for level in (0, 1e8))
    assert_allclose(integral(far, lambda _: 0.9), integral(near, lambda _: 0.9), atol=1e-5)


def test_sds_of_zero_give_the_limit():
    model = build(intercepts, pupils(3))
    tiny, zero = (integral(model, lambda name, x=x: 1 if name == "sigma" else x) for x in (1e-9, 0))
    assert_allclose(zero, tiny, rtol=1e-12)


def test_a_residual_that_subtraction_would_lose_is_left_to_others():
    data = pupils(4)
    assert collapse_mixed(build(centred, data | {"y": data["y"] + 100 * data["school"]}))
    assert not collapse_mixed(build(centred, data | {"y": data["y"] + 1e5 * data["school"]}))


def test_nested_groups_with_sds_of_their_own_go_to_the_sparse_system():
    def own_sds(m, g, school, y):
        scales(m, "s", "sigma")
        m.u = po.Normal(0, m.s * np.linspace(1, 2, 400)).per(400)
        m.v = po.Normal(0, m.s).per(100)
        m.observe(y, po.Normal(m.u[g] + m.v[school], m.sigma))

    g = np.arange(800) // 2
    assert list(reduce(build(own_sds, {"g": g, "school": g // 4, "y": np.sin(g)}))) == [
        "many effects"
    ]


@pytest.mark.parametrize(("slopes", "method"), [("x", "surrogate"), ("x + z", "gibbs")])
def test_large_crossed_factors_with_many_scales_go_to_gibbs(slopes, method):
    rng = np.random.default_rng(0)
    rows = dict(zip("xyz", rng.normal(size=(3, 1800)), strict=True))
    rows["s"], rows["i"] = np.divmod(np.arange(1800), 40)
    recipe = formula_recipe(f"y ~ ({slopes} | s) + ({slopes} | i)")
    plan = choose_plan(recipe.build(read_table(rows)), Settings("auto", 1, 4, 1000, 1))
    assert plan.method == method


def test_chains_get_a_factor_with_a_gradient():
    plan = choose_plan(build(slopes, pupils(1)), Settings("auto", 1, 4, 1000, 1))
    assert list(plan.reductions) == ["mixed"]
    assert list(with_chains(plan).reductions) == ["gaussian"]
    within_a_mode = afresh(plan).density
    assert not within_a_mode.external_cost and within_a_mode.names() == plan.density.names()


def test_a_pickled_factor_has_the_same_values():
    smaller = collapse_mixed(build(slopes, pupils(1))).model
    values = {node: x[0] for node, x in some_values(smaller, 1).items()}
    factors = graph.substitute(smaller.factors, values)
    copies = pickle.loads(pickle.dumps(factors))
    assert_array_equal(graph.evaluate(copies, {}), graph.evaluate(factors, {}))

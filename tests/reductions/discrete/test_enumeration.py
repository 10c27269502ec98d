"""Each way of summing out discrete unknowns, against listing every joint value."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import posteriori as po
from posteriori.codegen.kernel import Kernel
from posteriori.data import read_table
from posteriori.graph import evaluate, evaluate_draws, topological
from posteriori.model import FunctionRecipe, coordinates_of
from posteriori.reductions.discrete.enumeration import sum_out_discrete
from tests.monte_carlo import assert_same_posterior, z_limit

Y = np.array([-1.2, 0.3, 2.1, 1.7, -0.4, 0.9])
GROUP = np.array(list("bacabc"))
T = np.array([3.0, 0.0, 7.0, 7.0, 11.0, 4.5])
X = np.random.default_rng(0).normal(size=(6, 4))


def built(function, **data):
    return FunctionRecipe(function).build(read_table(data or {"y": Y, "g": GROUP, "t": T}))


def per_row(m, y):
    m.w = po.Dirichlet([1, 2, 3])
    m.mu = po.Normal(0, 2).per(3)
    m.z = po.Categorical(m.w).per(len(y))
    m.observe(y, po.Normal(m.mu[m.z], 1), weights=np.array([1, 2, 0, 1, 1, 3]))


def per_group(m, y, g):
    m.p = po.Beta(2, 2)
    m.z = po.Bernoulli(m.p).per(g)
    m.a = po.Normal(2 * m.z, 1).per(g)
    m.observe(y, po.Normal(m.a[g], np.where(m.z[g], 1, 2)))


def many_labels(m, y):
    m.b = po.Normal(0, 1)
    m.z = po.Binomial(np.array([9, 4]), 0.3).per(2)
    m.observe(y, po.Normal(np.concatenate([m.b * m.z, np.zeros(4) + m.b]), 1))


def two_labels_and_a_switch(m, y):
    m.b = po.Normal(0, 1)
    m.on = po.Bernoulli(0.4)
    m.u = po.Bernoulli(0.3).per(3)
    m.v = po.Bernoulli(np.where(m.u, 0.8, 0.1))
    m.observe(y[:3], po.Normal(m.b * m.u + m.on * m.v, 1))
    m.factor(-0.2 * m.v * m.b**2)


def change(m, y, t):
    m.a, m.b = po.Normal(0, 2), po.Normal(0, 2)
    m.z = po.Binomial(12, po.expit(m.a))
    m.observe(y, po.Normal(np.where(t < m.z, m.a, m.b), 1 + (2 * m.z - 2 * t <= 0)))


def impossible_on_one_side(m, y, t):
    m.a = po.Normal(0, 2)
    m.z = po.Categorical(np.full(12, 1 / 12))
    m.observe(y, po.Uniform(-2 - m.a**2, np.where(t >= 11 - m.z, 3, 1)))


def bend(m, y, t):
    m.b = po.Normal(0, 1)
    m.z = po.Categorical(np.full(12, 1 / 12))
    m.observe(y, po.Normal(m.b * np.maximum(t - m.z, 0), 1))


def window(m, y, t):
    m.b = po.Normal(0, 1)
    m.z = po.Categorical(np.full(12, 1 / 12))
    m.observe(y, po.Normal(m.b * ((t >= m.z) & (t < m.z + 4)), 1))


def two_changes(m, y, t):
    m.mu = po.Normal(0, 2).per(3)
    m.first, m.second = po.Binomial(6, 0.5), po.Binomial(11, 0.7)
    m.observe(y, po.Normal(m.mu[(t > m.first) + (t > m.second)], 1))


def selection(m, y):
    m.b = po.Normal(0, 1).per(4)
    m.z = po.Bernoulli(0.4).per(4)
    m.observe(y, po.Normal(X @ (m.z * m.b), 1))


def hidden(m, y):
    m.moves = po.Dirichlet([2, 1, 1]).per(3)
    m.mu = po.Normal(0, 2).per(3)
    m.z = po.MarkovChain(m.moves, len(y), start=[0.2, 0.3, 0.5])
    m.observe(y, po.Normal(m.mu[m.z], 1))


def restarted(m, y):
    m.moves = po.Dirichlet([2, 1]).per(2)
    m.z = po.MarkovChain(m.moves, 6, start=[0.9, 0.1], restart=np.arange(6) == 4)
    m.outlier = po.Bernoulli(0.2).per(6)
    m.observe(y, po.Normal(m.z, 1 + 2 * m.outlier))


def one_way(m, y):
    m.p = po.Beta(2, 2)
    moves = [[m.p, 1 - m.p, 0], [0, m.p, 1 - m.p], [0, 0, 1]]
    m.z = po.MarkovChain(moves, 3, start=[1, 0, 0]).per(2)
    m.observe(y.reshape(2, 3), po.Normal(m.z, 1))


def lost_by_underflow(m, y):
    m.p = po.Beta(2, 2)
    m.z = po.MarkovChain([[m.p, 1 - m.p], [0, 1]], 4)
    m.observe(np.array([1.0, 0, 0, 1]), po.Normal(m.z, 0.02))


CASES = {
    per_row: "each of the 6 elements",
    per_group: "each of the 3 elements",
    many_labels: "10 values of each",
    two_labels_and_a_switch: "2 cases of on",
    change: "running sums",
    impossible_on_one_side: "running sums",
    bend: "12 cases",
    window: "12 cases",
    two_changes: "84 cases",
    selection: "16 cases",
    hidden: "forward recursion",
    restarted: "forward recursion",
    one_way: "forward recursion",
    lost_by_underflow: "forward recursion",
}


def log_joint(model, values):
    terms = [each.log_prior() for each in model.unknowns]
    terms += [each.log_likelihood() for each in model.observations]
    return sum(evaluate_draws([*terms, *model.factors], values))


def every_case(model, point):
    """Each joint value of the discrete unknowns, and the model's log density there."""
    discrete = [each for each in model.unknowns if each.prior.support.discrete]
    supports = [getattr(each.prior.support, "elements", each.prior.support) for each in discrete]
    lists = [
        np.array(list(product(x.values, repeat=each.symbol.size))).reshape(-1, *each.symbol.shape)
        for each, x in zip(discrete, supports, strict=True)
    ]
    picks = np.indices([len(each) for each in lists]).reshape(len(lists), -1)
    cases = {u.symbol: x[at] for u, x, at in zip(discrete, lists, picks, strict=True)}
    others = {node: np.repeat(x, picks.shape[1], 0) for node, x in point.items()}
    return cases, log_joint(model, cases | others)


def test_a_move_that_rounds_to_zero_at_usual_values_is_still_possible():
    def yearly_steps(m, y):
        m.daily_rate = po.LogNormal(-7, 1)
        leaves = 1 - np.exp(-365 * m.daily_rate)
        m.z = po.MarkovChain([[1 - leaves, leaves], [0, 1]], 6, start=[0.5, 0.5])
        m.observe(y, po.Normal(m.z, 1))

    model = built(yearly_steps)
    point = {model.unknowns[0].symbol: np.array([1e-3])}
    expected = special.logsumexp(every_case(model, point)[1])
    assert log_joint(sum_out_discrete(model).model, point) == approx(expected, rel=1e-11)


def test_the_density_is_undefined_where_a_move_that_was_left_out_opens():
    def opens_late(m, y):
        m.a = po.Normal(5, 1)
        p = np.where(m.a > 4, 0.3, 0)
        m.z = po.MarkovChain([[1 - p, p], [0.2, 0.8]], 6, start=[0.5, 0.5])
        m.observe(y, po.Normal(m.z, 1))

    model = sum_out_discrete(built(opens_late)).model
    closed, opened = log_joint(model, {model.unknowns[0].symbol: np.array([3.0, 5.0])})
    assert np.isfinite(closed) and np.isnan(opened)


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_sum_gradient_and_draws_match_every_case_listed(function):
    model, rng = built(function), np.random.default_rng(1)
    reduction = sum_out_discrete(model)
    assert CASES[function] in reduction.step
    coordinates = coordinates_of(reduction.model)
    x = rng.normal(size=coordinates.x.size)
    point = coordinates.constrain(x[None])
    cases, scores = every_case(model, point)
    assert log_joint(reduction.model, point) == approx(special.logsumexp(scores), rel=1e-11)

    def density(at):
        return evaluate([coordinates.log_density], {coordinates.x: at})[0]

    value, gradient = Kernel(coordinates.log_density, coordinates.x)(x)
    slopes = [(density(x + h) - density(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    assert value == approx(density(x), rel=1e-10)
    assert gradient == approx(slopes, abs=1e-5)

    count, chances = 8000, special.softmax(scores)
    repeated = {node: np.repeat(each, count, 0) for node, each in point.items()}
    drawn = reduction.restore(repeated, count, rng, None)
    # The log density of the draws shows whether they are right jointly.
    finite = np.where(chances > 0, scores, 0)
    pairs = [(drawn[node], each) for node, each in cases.items()]
    for draws, listed in [*pairs, (log_joint(model, drawn | repeated), finite)]:
        mean = np.tensordot(chances, listed, 1)
        error = np.sqrt(np.tensordot(chances, (listed - mean) ** 2, 1) / count)
        assert np.all(np.abs(draws.mean(0) - mean) < z_limit(error.size) * error + 1e-3)


@settings(max_examples=25)
@given(
    st.lists(st.integers(-2, 24), min_size=1, max_size=12),
    st.sampled_from([np.less, np.less_equal, np.greater, np.greater_equal]),
    st.sampled_from([0.1, 1.0, -0.3]),
)
def test_change_point_keeps_ties_and_any_order_of_rows(times, comparison, unit):
    def function(m, y, t):
        m.b = po.Normal(0, 1)
        m.z = po.Binomial(20, 0.5)
        m.observe(y, po.Normal(m.b * comparison(t, m.z * unit), 1))

    model = built(function, t=np.array(times) * unit, y=np.sin(np.arange(len(times)) + 1))
    reduction, point = sum_out_discrete(model), {model.unknowns[0].symbol: np.array([0.7])}
    assert "running sums" in reduction.step
    expected = special.logsumexp(every_case(model, point)[1])
    assert log_joint(reduction.model, point) == approx(expected)


def disasters(m, y):
    m.at = po.Categorical(np.full(len(y), 1 / len(y)))
    m.before, m.after = po.Gamma(2, rate=0.5), po.Gamma(2, rate=0.5)
    m.observe(y, po.Poisson(np.where(np.arange(len(y)) < m.at, m.before, m.after)))


def mixture(m, y):
    m.w = po.Dirichlet([2, 2])
    m.mu = po.Ordered(po.Normal(0, 3), 2)
    m.z = po.Categorical(m.w).per(len(y))
    m.observe(y, po.Normal(m.mu[m.z], 1))


@pytest.mark.parametrize("function", [disasters, mixture, hidden])
def test_work_grows_as_the_rows_do(function):
    def numbers(rows):
        smaller = sum_out_discrete(built(function, y=np.arange(rows) % 3)).model
        return sum(node.size for node in topological(smaller.factors))

    assert numbers(20_000) < 10.5 * numbers(2000)


def test_change_point_among_thousands_matches_the_closed_form():
    size = 2000
    y = np.random.default_rng(0).poisson(np.where(np.arange(size) < 1300, 3.0, 2.4))
    seen, rows = np.cumsum(y) - y, np.arange(size)

    def log_chance(total, count):
        return special.gammaln(2 + total) - (2 + total) * np.log(0.5 + count) + 2 * np.log(0.5)

    scores = log_chance(seen, rows) + log_chance(y.sum() - seen, size - rows)
    post = po.fit(disasters, {"y": y}, seed=1)
    evidence = special.logsumexp(scores) - np.log(size) - special.gammaln(y + 1).sum()
    assert post.log_evidence == approx(evidence, abs=0.01)
    places = np.arange(1200, 1400, 10)
    exact = np.cumsum(special.softmax(scores))[places]
    assert post["at"].cdf(places) == approx(exact, abs=z_limit(len(places)) * 0.5 / np.sqrt(4000))


@pytest.mark.parametrize("size", [3000, 200_000])
def test_change_point_between_known_rates_is_exact_at_any_size(size):
    def function(m, y, t):
        m.at = po.Categorical(np.full(size, 1 / size))
        m.observe(y, po.Poisson(np.where(t < m.at, 3.0, 2.4)))
        m.factor(np.where(m.at <= 2 * size // 3, -1.0, 0.0))

    t = np.random.default_rng(0).permutation(size)
    y = np.random.default_rng(1).poisson(np.where(t < 2 * size // 3, 3.0, 2.4))
    early, late = (stats.poisson(rate).logpmf(y[np.argsort(t)]) for rate in (3.0, 2.4))
    scores = late.sum() + np.r_[0, np.cumsum(early - late)[:-1]] - np.log(size)
    scores[: 2 * size // 3 + 1] -= 1
    post, places = po.fit(function, {"y": y, "t": t}, seed=1), 2 * size // 3 + np.arange(-50, 50, 5)
    assert post.log_evidence == approx(special.logsumexp(scores), abs=1e-6)
    exact = np.cumsum(special.softmax(scores))[places]
    assert post["at"].cdf(places) == approx(exact, abs=1e-9 if size < 5000 else 0.035)


def test_labels_give_the_posterior_of_the_mixture():
    def without_labels(m, y):
        m.w = po.Dirichlet([2, 2])
        m.mu = po.Ordered(po.Normal(0, 3), 2)
        m.observe(y, po.Mixture(m.w, po.Normal(m.mu, 1)))

    rng = np.random.default_rng(0)
    y = rng.normal(np.where(rng.random(200) < 0.3, -1.5, 1.5))
    post = po.fit(mixture, {"y": y}, seed=1)
    assert_same_posterior(po.fit(without_labels, {"y": y}, seed=2), post)
    joint = post["w"].draws[..., None, :] * stats.norm.pdf(y[:, None], post["mu"].draws[:, :, None])
    expected = (joint[..., 1] / joint.sum(-1)).mean((0, 1))
    assert post["z"].mean == approx(expected, abs=z_limit(len(y)) * 0.5 / np.sqrt(4000))


def unbounded(m, y):
    m.n = po.Poisson(5)
    m.observe(y, po.Normal(m.n, 1))


def neighbours(m, y):
    m.z = po.Bernoulli(0.5).per(len(y))
    m.observe(y, po.Normal(m.z + np.roll(m.z, 1), 1))


def lagged_state(m, y):
    m.z = po.MarkovChain([[0.9, 0.1], [0.2, 0.8]], len(y))
    m.observe(y[1:], po.Normal(m.z[1:] - m.z[:-1], 1))


def three_changes(m, y):
    t, anywhere = np.arange(len(y)), po.Categorical(np.full(len(y), 1 / len(y)))
    m.a, m.b, m.c = anywhere, anywhere, anywhere
    m.observe(y, po.Normal((t > m.a) + (t > m.b) + (t > m.c), 1))


def moving_bound(m, y):
    m.z = po.Bernoulli(0.5)
    m.mu = po.Uniform(0, 1 + m.z)
    m.observe(y, po.Normal(m.mu, 1))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unbounded, "'n' is discrete.*po.Truncated"),
        (neighbours, "'z'.*'y' in row 0 .*several.*po.MarkovChain"),
        (lagged_state, "'z'.*several.*make the states pairs"),
        (three_changes, "'a', 'b' and 'c'.*po.MarkovChain that only moves on"),
        (moving_bound, "bounds of 'mu'.*fixed bounds"),
    ],
)
def test_near_misses_are_refused_with_a_remedy(function, message):
    with pytest.raises(po.ModelError, match=message):
        po.fit(function, {"y": np.sin(np.arange(300))}, seed=1)

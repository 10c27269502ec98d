"""The verbs that every belief shares, against SciPy and against Bayes' rule itself."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from posteriori import conjugate as co
from posteriori.errors import DataError, ModelError
from tests.monte_carlo import z_limit


class Case(NamedTuple):
    make: Any  # the prior, from an array of ones with the batch shape
    data: tuple
    log_prior: Any
    log_likelihood: Any


RNG = np.random.default_rng(0)
N = 12
Y, X = RNG.normal(3, 2, N), RNG.normal(1, 1, (N, 3))
COUNTS, TIMES = RNG.integers(0, 6, N), RNG.exponential(2, N)
SCALE = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
ROOT, CENTRE = np.array([[1, 0.3, 0], [0.2, 2, 0], [0, -1, 0.5]]), np.array([1, 0, -1])
COV = np.linalg.inv(ROOT.T @ ROOT)
normal, joint_normal = stats.norm.logpdf, stats.multivariate_normal.logpdf

CASES = {
    co.BetaBinomial: Case(
        lambda ones: co.BetaBinomial(2 * ones, 3),
        (COUNTS, COUNTS + np.arange(N) % 4),
        stats.beta(2, 3).logpdf,
        lambda p, k, n: stats.binom.logpmf(k, n, p),
    ),
    co.DirichletCategorical: Case(
        lambda ones: co.DirichletCategorical(ones[..., None] * [1, 2, 3]),
        (COUNTS % 3,),
        stats.dirichlet([1, 2, 3]).logpdf,
        lambda p, k: np.log(p[k]),
    ),
    co.GammaPoisson: Case(
        lambda ones: co.GammaPoisson(2, rate=3 * ones),
        (COUNTS, TIMES),
        stats.gamma(2, scale=1 / 3).logpdf,
        lambda rate, k, exposure: stats.poisson.logpmf(k, rate * exposure),
    ),
    co.GammaExponential: Case(
        lambda ones: co.GammaExponential(2 * ones, scale=3),
        (TIMES,),
        stats.gamma(2, scale=3).logpdf,
        lambda rate, t: stats.expon.logpdf(t, scale=1 / rate),
    ),
    co.NormalMean: Case(
        lambda ones: co.NormalMean(1, 3, noise_sd=2 * ones),
        (Y,),
        stats.norm(1, 3).logpdf,
        lambda mean, y: normal(y, mean, 2),
    ),
    co.NormalVariance: Case(
        lambda ones: co.NormalVariance(2, scale=3, mean=ones),
        (Y,),
        stats.invgamma(2, scale=3).logpdf,
        lambda variance, y: normal(y, 1, variance**0.5),
    ),
    co.NormalInverseGamma: Case(
        lambda ones: co.NormalInverseGamma(ones, 0.5, 2, 3),
        (Y,),
        lambda u: stats.normal_inverse_gamma(1, 0.5, 2, 3).logpdf(u["mean"], u["variance"]),
        lambda u, y: normal(y, u["mean"], u["variance"] ** 0.5),
    ),
    co.NormalInverseWishart: Case(
        lambda ones: co.NormalInverseWishart(CENTRE, 0.5 * ones, 6, SCALE),
        (X,),
        lambda u: (
            stats.invwishart(6, SCALE).logpdf(u["cov"])
            + joint_normal(u["mean"], CENTRE, u["cov"] / 0.5)
        ),
        lambda u, y: joint_normal(y, u["mean"], u["cov"]),
    ),
    co.KnownNoiseRegression: Case(
        lambda ones: co.KnownNoiseRegression(CENTRE, root=ROOT, noise_sd=2 * ones),
        (X, Y),
        lambda b: joint_normal(b, CENTRE, COV),
        lambda b, x, y: normal(y, x @ b, 2),
    ),
    co.UnknownNoiseRegression: Case(
        lambda ones: co.UnknownNoiseRegression(
            ones[..., None] * CENTRE, root=ROOT, shape=2, scale=3
        ),
        (X, Y),
        lambda u: (
            stats.invgamma(2, scale=3).logpdf(u["variance"])
            + joint_normal(u["coefficients"], CENTRE, u["variance"] * COV)
        ),
        lambda u, x, y: normal(y, x @ u["coefficients"], u["variance"] ** 0.5),
    ),
}
cases = pytest.mark.parametrize("case", CASES.values(), ids=[each.__name__ for each in CASES])
ONE = np.ones(())


def rows(case, chosen):
    return [column[chosen] for column in case.data]


def figures(belief):
    marginals = [belief.marginal(name) for name in belief.unknowns]
    return [
        belief.log_evidence,
        belief.count,
        *[x for d in marginals for x in (d.mode, d.variance)],
    ]


def assert_same(found, expected):
    for ours, theirs in zip(figures(found), figures(expected), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def log_posterior(belief, point):
    if len(belief.unknowns) == 1:
        return getattr(belief, "joint", belief.marginal()).log_density(point)
    first, second = belief.unknowns
    given_second = belief.conditional(**{second: point[second]}).log_density(point[first])
    one_way = belief.marginal(second).log_density(point[second]) + given_second
    given_first = belief.conditional(**{first: point[first]}).log_density(point[second])
    whole = getattr(belief, "joint", belief.marginal())
    assert_allclose(whole.log_density(point[first]) + given_first, one_way, rtol=1e-10)
    return one_way


def split(belief, row):
    """What a prediction for that row is given, and what it predicts."""
    return (row[:1], row[1]) if hasattr(belief, "triangle") else (row[1:], row[0])


def test_every_family_has_a_case():
    assert {each.__name__ for each in CASES} == set(co.__all__) - {"Belief", "Hypotheses", "load"}


@cases
@pytest.mark.parametrize("weights", [np.ones(N), np.linspace(0, 2.5, N)])
def test_posterior_times_evidence_is_prior_times_likelihood(case, weights):
    belief = case.make(ONE).update(*case.data, weights=weights)
    for point in (belief.draw(1), belief.draw(2), belief.map):
        joint = case.log_prior(point) + weights @ case.log_likelihood(point, *case.data)
        assert_allclose(log_posterior(belief, point) + belief.log_evidence, joint, rtol=1e-10)


@cases
def test_predictives_multiply_to_the_evidence(case):
    belief, total = case.make(ONE), 0.0
    for i in range(N):
        inputs, outcome = split(belief, rows(case, i))
        total += belief.predictive(*inputs).log_density(outcome)
        belief = belief.update(*rows(case, i))
    assert_allclose(belief.log_evidence, total, rtol=1e-10)
    plug_in = belief.plug_in(*inputs).log_density(outcome)
    assert_allclose(plug_in, case.log_likelihood(belief.map, *rows(case, -1)), rtol=1e-10)
    assert np.all(
        belief.predictive(*inputs).sd >= belief.plug_in(*inputs, estimate="mean").sd * (1 - 1e-12)
    )


@cases
@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.permutations(range(N)), st.lists(st.integers(0, N), max_size=4), st.booleans())
def test_any_order_split_or_merge_gives_the_batch_result(case, order, cuts, singly):
    prior = streamed = case.make(ONE)
    shards = []
    for part in np.split(np.array(order), sorted(cuts)):
        shards.append(case.make(ONE).update(*rows(case, part)))
        for chosen in part if singly else [part]:
            streamed = streamed.update(*rows(case, chosen))
    assert_same(streamed, prior.update(*case.data))
    assert_same(shards[0].merge(*shards[1:]), prior.update(*case.data))


@cases
def test_forgetting_lowers_the_weight_of_data_and_keeps_the_prior(case):
    prior = belief = case.make(ONE)
    for i in range(N):
        belief = belief.forget(0.9).update(*rows(case, i))
    assert_same(belief, prior.update(*case.data, weights=0.9 ** np.arange(N)[::-1]))
    assert_same(belief.forget(0), prior)
    assert_same(belief.prior, prior)


@cases
def test_an_array_of_beliefs_equals_its_members(case):
    many, one = case.make(np.ones(4)), case.make(ONE)
    owners, factors = np.arange(N) % 3, np.array([1, 0.5, 0.2, 1])
    named = many.update(*case.data, at=owners).forget(factors)
    table = many.update(*[column.reshape(3, 4, *column.shape[1:]) for column in case.data])
    inputs, outcome = split(one, rows(case, 0))
    for i in range(4):
        own = one.update(*rows(case, owners == i)).forget(factors[i])
        assert_same(named[i], own)
        assert_same(table[i], one.update(*rows(case, np.arange(N) % 4 == i)))
        assert_same(many.update(*rows(case, slice(4)))[..., i], one.update(*rows(case, i)))
        for whole, part in zip(figures(named), figures(own), strict=True):
            assert_allclose(whole[i], part, atol=1e-12)
        assert_allclose(named.prior_worth[i], own.prior_worth)
        found, expected = (each.predictive(*inputs).log_density(outcome) for each in (named, own))
        assert_allclose(found[i], expected)


@cases
@pytest.mark.parametrize("shape", [(), (2,)])
def test_draws_follow_the_marginals(case, shape):
    belief = case.make(np.ones(shape)).update(*case.data, at=np.arange(N) % 2 if shape else None)
    draws = belief.draw(np.random.default_rng(1), 20_000)
    for name in belief.unknowns:
        x, d = draws[name] if isinstance(draws, dict) else draws, belief.marginal(name)
        assert (abs(x.mean(0) - d.mean) < z_limit(x[0].size) * x.std(0) / len(x) ** 0.5).all()
        if not d.event_shape:
            assert (stats.kstest(d.cdf(x), "uniform").pvalue > 1e-4).all()


@cases
def test_the_probability_of_exceeding_matches_draws(case):
    a, b = (case.make(ONE).update(*rows(case, part)) for part in (slice(3), slice(3, None)))
    x, y = (
        each.marginal().draw(np.random.default_rng(i), (40_000, *np.shape(a.mean)))
        for i, each in enumerate((a, b))
    )
    assert_allclose(a.prob_greater(b), (x > y).mean(0), atol=4.5 * 0.5 / 200)
    assert_allclose(a.prob_greater(b) + b.prob_greater(a), 1)
    assert_allclose(a.prob_greater(a), 0.5, atol=1e-9)
    assert_allclose(a.prob_greater(a.marginal().quantile(0.9)), 0.1)


@cases
def test_a_belief_survives_a_file_and_never_changes(case, tmp_path):
    belief = case.make(ONE).update(*rows(case, slice(5))).update(*rows(case, 5))
    for again in (pickle.loads(pickle.dumps(belief)), type(belief).from_state(belief.state)):
        assert_same(again, belief)
    belief.save(tmp_path / "belief.po")
    loaded = co.load(tmp_path / "belief.po")
    for array in [*belief.state.values(), belief.mean, belief.sd]:
        np.asarray(array)[...] = 0
    assert repr(loaded) == repr(belief)
    assert_same(loaded.update(*rows(case, slice(6, None))), belief.prior.update(*case.data))
    with pytest.raises(AttributeError, match="cannot be changed"):
        belief.batch_shape = (2,)


@cases
def test_bad_data_are_refused(case):
    prior, first = case.make(ONE), case.data[0].astype(float)
    first[7] = np.nan
    with pytest.raises(DataError, match=r"nan.* in row 7"):
        prior.update(first, *case.data[1:])
    with pytest.raises(DataError, match="nan"):
        prior.update(first[7], *rows(case, 7)[1:])
    with pytest.raises(DataError, match="shape"):
        prior.update(case.data[0][:, None], *case.data[1:])
    with pytest.raises(DataError, match="'weights' is -1"):
        prior.update(*case.data, weights=-1)
    with pytest.raises(DataError, match="'at' is 2"):
        case.make(np.ones(2)).update(*case.data, at=2)
    with pytest.raises(ModelError, match="same prior"):
        prior.merge(case.make(2 * ONE))


@pytest.mark.parametrize("size", [2, 20])
@given(st.lists(st.sampled_from(["row", "row", "read", 0.0, 0.9, 1.0]), max_size=40))
def test_a_regression_fed_singly_equals_weighted_least_squares(size, steps):
    rng = np.random.default_rng(0)
    belief = co.KnownNoiseRegression(np.zeros(size), 1, noise_sd=1)
    rows, weights = np.empty((0, size + 1)), np.empty(0)
    for step in [*steps * 3, "read"]:
        if step == "row":
            rows, weights = np.vstack([rows, rng.normal(size=size + 1)]), np.append(weights, 1)
            belief = belief.update(rows[-1, :-1], rows[-1, -1])
        elif step == "read":
            gram = (rows.T * weights @ rows)[:-1]
            expected = np.linalg.solve(gram[:, :-1] + np.eye(size), gram[:, -1])
            assert_allclose(belief.mean, expected, atol=1e-10)
        else:
            belief, weights = belief.forget(step), weights * step
    assert belief.count == pytest.approx(weights.sum())
    at_once = belief.prior.update(rows[:, :-1], rows[:, -1], weights=weights)
    assert belief.log_evidence == pytest.approx(at_once.log_evidence)

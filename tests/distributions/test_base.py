"""Messages, guards, and families that users write."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import posteriori.distributions as po
from posteriori.distributions.ranges import value_range
from posteriori.errors import DataError, ModelError
from posteriori.graph import evaluate, symbol, topological
from posteriori.graph.special import expit, softmax, softplus


def operations(node):
    return [each.op for each in topological([node])]


def test_the_message_for_impossible_data():
    visits = np.ones(400)
    visits[[17, 30, 31]] = 2.5, -1, np.nan
    with pytest.raises(DataError) as error:
        po.Poisson(symbol("rate")).check_values("visits", visits)
    assert str(error.value) == (
        "'visits' is 2.5 in row 17 (counting from 0), but Poisson needs whole numbers from 0 up; "
        "3 of 400 rows break this. Correct them, or use Gamma for positive amounts."
    )


@pytest.mark.parametrize(
    ("d", "values", "message"),
    [
        (po.Binomial([20, 10], 0.5), [12, 12], "is 12 in row 7 .* from 0 to 10"),
        (po.Binomial(10, 0.5), 12, "is 12, but Binomial"),
        (po.LogNormal(0, 1), [1, 0], "is 0 in row 7 .* above 0"),
        (po.Truncated(po.LogNormal(0, 1), high=3), [1, 0], "is 0 in row 7"),
        (po.Normal(0, 1), [1, np.inf], "is inf in row 7 .* finite"),
        (po.Categorical([0.5, 0.5]), [1, 2], "is 2 in row 7 .* subtract 1"),
        (po.Multinomial([3, 4], [0.5, 0.5]), [[1, 2], [1, 2]], r"\[1, 2\] in row 7 .* sum to 4"),
        (po.Mixture([0.5, 0.5], po.Uniform([0, 2], [1, 3])), [0, 1.5], "0 to 1 or .* 2 to 3"),
        (po.Censored(po.Weibull(2, scale=1), right=[1, 0]), [0, 0], "is 0 in row 7"),
    ],
)
def test_impossible_data_are_named(d, values, message):
    with pytest.raises(DataError, match=message):
        d.check_values("y", values, row_numbers=[3, 7])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: po.Normal(0, [1, -2]), "'sd' is -2 at position 1 .* above 0"),
        (lambda: po.Normal(np.nan, 1), "'mean' is nan"),
        (lambda: po.Normal(None, 1), "'mean' cannot be None"),
        (lambda: po.Normal("a", 1), "'mean' cannot be 'a'"),
        (lambda: po.Normal(po.Normal(0, 1), 1), "Declare the unknown first"),
        (lambda: po.Normal([1, 2], [1, 2, 3]), r"\(2,\) and \(3,\)"),
        (lambda: po.Gamma(2, 1), "rate= or scale="),
        (lambda: po.NegativeBinomial(2, 1), "by name"),
        (lambda: po.Uniform(2, 1), "'high' is 1"),
        (lambda: po.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: po.Truncated(po.HalfNormal(1), high=-1), "'high' is -1"),
        (lambda: po.Truncated(po.Normal(0, 1).per(3), 0), "comes after"),
        (lambda: po.Mixture([0.5, 0.5], [po.Normal(0, 1)]), "one weight per component"),
        (lambda: po.Mixture([0.5, 0.5], [po.Normal(0, 1), po.Poisson(1)]), "all discrete"),
        (lambda: po.Ordered(po.Normal(0, 1)), "Give a size"),
        (lambda: po.MultivariateNormal([0, 0], cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: po.MultivariateNormal([0, 0], cov=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: po.MultivariateNormal([0, 0, 0], cov=np.eye(2)), "Give 2 values"),
        (lambda: po.Normal(0, 1).quantile(95), "from 0 to 1"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ModelError, match=message):
        make()


def test_parameters_are_plain_floats_or_nodes():
    d = po.Binomial(np.array([200, 250], dtype=np.uint8), symbol("p"))
    assert d.n.dtype == float
    assert repr(d) == "Binomial([200, 250], p)"
    assert repr(po.Truncated(po.Normal(np.zeros(99), 2 * d.p), low=0)) == (
        "Truncated(Normal(..., ...), low=0)"
    )
    assert d.per("county") == (d, "county", None)


def test_guards_add_nothing_where_they_are_idle():
    u, k = symbol("u", (4,)), np.array([0, 1, 1, 0])
    w = expit(u[0])
    mixture = po.Mixture([w, 1 - w], po.Normal(u[:2], np.exp(u[2:]))).log_density(k)
    assert operations(mixture).count("logaddexp") == 1
    assert "log" not in operations(mixture)
    cutpoints, _ = po.Ordered(po.Normal(0, 1), 4).support.constrain(u)
    for density in [
        mixture,
        po.Poisson(np.exp(u)[k] * (k + 1.0)).log_density(k),
        po.Bernoulli(0.25 + 0.75 * expit(u)).log_density(k),
        po.Gamma(2, rate=softplus(u)).log_density(k + 1),
        po.Categorical(softmax(u.reshape(2, 2))[k]).log_density(k),
        po.OrderedLogistic(u, cutpoints).log_density(k),
    ]:
        constants = [n.value for n in topological([density]) if n.op == "constant"]
        assert not any(np.isnan(value).any() for value in constants)


def test_bounds_may_be_unknowns():
    a, u = symbol("a"), symbol("u")
    d = po.Uniform(0, a)
    b, log_jacobian = d.support.constrain(u)
    assert d.support.condition(b) is None
    found = evaluate([b, log_jacobian, d.log_density([1, 4]), d.log_density(u)], {a: 3, u: 0})
    assert_allclose(np.hstack(found), [1.5, np.log(3 / 4), -np.log(3), -np.inf, -np.log(3)])
    assert d.support.contains([-1, 99]).tolist() == [False, True]


def test_bounds_may_be_infinite_in_places():
    low, high = np.array([0, -np.inf, 1, -np.inf]), np.array([np.inf, 2, 3, np.inf])
    d, u = po.Truncated(po.Normal(0, 1), low, high), np.array([0.3, -0.2, 0.5, 1])
    x, _ = d.support.constrain(u)
    assert_allclose(d.support.unconstrain(x), u)
    assert_allclose(d.log_density(x), stats.truncnorm.logpdf(x, low, high))
    assert_allclose(d.mean, stats.truncnorm.mean(low, high), atol=1e-15)


def test_ordered_keeps_its_lower_bound_and_says_when_it_is_not_normalised():
    d = po.Ordered(po.Truncated(po.Normal([3, 10], 1), low=0))
    assert_allclose(d.support.constrain(np.zeros(2))[0], [1, 2])
    assert (d.log_density([[-1, 2], [2, 1]]) == -np.inf).all()
    assert not d.normalised
    assert po.Ordered(po.Normal([1, 1], 1)).normalised
    # For N(1, 1) below N(0, 1), the gap is N(-1, √2) on condition that it is positive.
    gaps = np.diff(po.Ordered(po.Normal([1, 0], 1)).draw(np.random.default_rng(0), (3000,)))[:, 0]
    assert stats.kstest(gaps, stats.truncnorm(0.5**0.5, np.inf, -1, 2**0.5).cdf).pvalue > 1e-4


def test_censored_rows_use_their_tail():
    d = po.Censored(po.Poisson(2), right=[1, 0, 0], left=[0, 1, 0])
    expected = [stats.poisson.sf(2, 2), stats.poisson.cdf(3, 2), stats.poisson.pmf(3, 2)]
    assert_allclose(np.exp(d.log_density(3)), expected)


def test_a_slow_tail_is_computed_for_flagged_rows_only():
    mean, sd, y = symbol("mean", (4,)), symbol("sd"), np.array([1.0, 2, 3, 4])
    flags = {"right": [1, 0, 0, 1], "left": [0, 1, 0, 0]}
    density = po.Censored(po.LogNormal(mean, sd), **flags).log_density(y)
    assert sum(node.size for node in topological([density]) if node.op == "log_ndtr") == 3
    (found,) = evaluate([density], {mean: y / 3, sd: 2})
    assert_allclose(found, po.Censored(po.LogNormal(y / 3, 2), **flags).log_density(y))


STEPS = [np.exp, expit, softplus, abs, np.negative, lambda x: x * x, lambda x: 1 - x]
STEPS += [lambda x: x / 3, lambda x: -2 * x + 0.5, lambda x: 1 / (1 + np.exp(x)), np.sum]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(STEPS), max_size=5), st.floats(-3, 3))
def test_proved_ranges_hold(steps, at):
    node = u = symbol("u", (2,))
    for step in steps:
        node = step(node)
    (values,), (low, high) = evaluate([node], {u: [at, -at]}), value_range(node)
    assert ((low - 1e-12 <= values) & (values <= high + 1e-12)).all()


class Rayleigh(po.Distribution):
    support = po.POSITIVE
    domains = {"scale": po.POSITIVE}  # noqa: RUF012

    def log_density(self, x):
        return np.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2


class FullRayleigh(Rayleigh):
    def log_cdf(self, x):
        return np.log(-np.expm1(-0.5 * (x / self.scale) ** 2))


def test_a_users_family_needs_only_a_support_and_a_density():
    d, reference = FullRayleigh(2), stats.rayleigh(scale=2)
    assert_allclose(Rayleigh(2).log_density([-1, 3]), [-np.inf, reference.logpdf(3)])
    found = [d.mean, d.sd, d.mode, d.quantile(0.9)]
    assert_allclose(found, [reference.mean(), reference.std(), 2, reference.ppf(0.9)], rtol=1e-6)
    with pytest.raises(ModelError, match="'scale' is -1"):
        Rayleigh(scale=-1)
    with pytest.raises(ModelError, match="does not define `log_cdf`"):
        Rayleigh(2).draw(np.random.default_rng(0))


def test_importing_loads_only_numpy():
    code = "import sys, posteriori.distributions; print({'scipy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

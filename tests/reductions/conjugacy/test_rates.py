import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import posteriori as po
from posteriori import graph
from posteriori.inference.plan.reductions import reduce
from posteriori.reductions.conjugacy.rates import collapse_rates
from tests.monte_carlo import assert_same_posterior
from tests.plans import changes_of
from tests.reductions.hierarchies import build


def simulate(seed, rows=18):
    rng = np.random.default_rng(seed)
    n, g = rng.integers(0, 30, rows), rng.permutation(np.arange(rows) % 6)
    k = rng.binomial(n, rng.beta(3, 5, 6)[g])
    return {"n": n, "k": k, "won": k % 2, "g": g, "x": rng.normal(size=rows)}


def hyperparameters(m):
    m.a, m.b = po.Gamma(6, rate=2), po.Gamma(6, rate=2)


def trials(m, n, k, won, g):
    hyperparameters(m)
    m.p = po.Beta(m.a, m.b).per(g, levels=range(7))
    m.observe(k, po.Binomial(n, m.p[g]))
    m.observe(won, po.Bernoulli(m.p[g]))


def counts(m, n, k, g, x):
    hyperparameters(m)
    m.slope = po.Normal(0, 1)
    m.rate = po.Gamma(m.a, scale=1 / m.b).per(g, levels=range(7))
    m.observe(k, po.Poisson(n * m.rate[g] * np.exp(m.slope * x)))


def own_means(m, n, k, x):
    m.slope = po.Normal(0, 1)
    m.p = po.Beta(3 * np.exp(m.slope * x), 5)
    m.observe(k, po.Binomial(n, m.p))


def shares(m, n, k, g):
    hyperparameters(m)
    m.p = po.Dirichlet(np.stack([m.a, m.b, 2.0])).per(g, levels=range(7))
    m.observe(np.column_stack([n - k, k // 2, k - k // 2]), po.Multinomial(n, m.p[g]))
    m.observe(k % 3, po.Categorical(m.p[g][:, ::-1]))


def integral_at(function, data, values):
    smaller = collapse_rates(build(function, data)).model
    assert not smaller.observations
    given = {each.symbol: values[each.name] for each in smaller.unknowns}
    return sum(graph.evaluate(smaller.factors, given))


def by_quadrature(prior, likelihood, g):
    def group(j):
        def density(u):
            return prior.pdf(u) * likelihood(u)[g == j].prod()

        return integrate.fixed_quad(np.vectorize(density), 0, prior.isf(1e-14), n=400)[0]

    return sum(np.log(group(j)) for j in range(7))


@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_the_integrals_match_quadrature(seed):
    data, values = simulate(seed), {"a": 3.0, "b": 4.0, "slope": 0.2}
    n, k, won, g, x = data.values()

    def successes(p):
        return stats.binom.pmf(k, n, p) * stats.bernoulli.pmf(won, p)

    def events(rate):
        return stats.poisson.pmf(k, n * rate * np.exp(0.2 * x))

    expected = by_quadrature(stats.beta(3, 4), successes, g)
    assert_allclose(integral_at(trials, data, values), expected, rtol=1e-8)
    expected = by_quadrature(stats.gamma(3, scale=1 / 4), events, g)
    assert_allclose(integral_at(counts, data, values), expected, rtol=1e-8)


def test_the_integral_of_shares_is_the_joint_over_the_posterior():
    data, prior, p = simulate(4), np.array([3.0, 4.0, 2.0]), np.array([0.5, 0.2, 0.3])
    n, k, _, g, _ = data.values()
    table = np.column_stack([n - k, k // 2, k - k // 2])
    expected = stats.multinomial.logpmf(table, n, p).sum() + np.log(p[2 - k % 3]).sum()
    for j in range(6):
        seen = (table + np.eye(3)[2 - k % 3])[g == j].sum(0)
        expected += stats.dirichlet.logpdf(p, prior) - stats.dirichlet.logpdf(p, prior + seen)
    assert_allclose(integral_at(shares, data, {"a": 3.0, "b": 4.0}), expected, rtol=1e-10)


@pytest.mark.parametrize("function", [trials, counts, own_means, shares])
def test_the_posterior_matches_plain_nuts(function):
    data = simulate(1)
    automatic = po.fit(function, data, seed=1, draws=2000)
    assert automatic.method == "grid" and "rates" in changes_of(automatic)
    assert_same_posterior(automatic, po.fit(function, data, seed=1, draws=2000, method="nuts"))


def test_a_product_of_two_rates_loses_only_one():
    def model(m, k, g, won):
        hyperparameters(m)
        m.u, m.v = po.Gamma(m.a, rate=m.b).per(g), po.Gamma(8, rate=2).per(won)
        m.observe(k, po.Poisson(m.u[g] * m.v[won]))

    data = simulate(2)
    assert [x.name for x in collapse_rates(build(model, data)).model.unknowns] == ["a", "b", "v"]
    plain = po.fit(model, data, seed=1, draws=2000, method="nuts")
    assert_same_posterior(po.fit(model, data, seed=1, draws=2000), plain)


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (po.Beta(2, 3), lambda n, u: po.Binomial(n, u / 2)),
        (po.Beta(2, 3), lambda n, u: po.Binomial(n, 0.1 + 0.8 * u)),
        (po.Beta(2, 3), lambda n, u: po.Binomial(n, u * u)),
        (po.Beta(2, 3), lambda n, u: po.Poisson(u)),
        (po.Gamma(2, rate=9), lambda n, u: po.Binomial(n, u)),
        (po.Gamma(2, rate=3), lambda n, u: po.Poisson(u + 1)),
        (po.Gamma(2, rate=3), lambda n, u: po.Poisson(u + u[::-1])),
        (po.Gamma(2, rate=3), lambda n, u: po.NegativeBinomial(mean=u, shape=3)),
    ],
)
def test_near_misses_are_left_alone(prior, likelihood):
    def model(m, n, k, g):
        m.u = prior.per(g)
        m.observe(k, likelihood(n, m.u[g]))

    assert collapse_rates(build(model, simulate(3))) is None


def test_rows_of_weight_zero_may_have_any_rate():
    def model(m, k, g, x):
        hyperparameters(m)
        m.slope = po.Normal(0, 1)
        m.rate = po.Gamma(m.a, rate=m.b).per(g, levels=range(7))
        m.observe(k, po.Poisson(m.rate[g] * x * np.sqrt(x * m.a)), weights=x > 0)

    data, values = simulate(5), {"a": 3.0, "b": 4.0, "slope": 0.0}
    counted = {name: column[data["x"] > 0] for name, column in data.items()}
    assert_allclose(integral_at(model, data, values), integral_at(model, counted, values))


def test_equal_rows_are_merged_first():
    data = simulate(6, rows=3000)
    data |= {"n": np.ones(3000), "x": data["won"], "k": data["k"] % 3}
    model = build(counts, data)
    smaller = [*reduce(model).values()][-1].model
    assert max(x.size for x in graph.topological(smaller.factors)) <= 6 * 2 * 3
    given = {each.symbol: 0.7 for each in smaller.unknowns}
    unmerged = collapse_rates(model).model
    assert_allclose(*(sum(graph.evaluate(x.factors, given)) for x in (smaller, unmerged)))


def test_huge_counts_act_as_observed_probabilities():
    p = np.linspace(0.1, 0.8, 8)

    def counted(m, k):
        hyperparameters(m)
        m._p = po.Beta(m.a, m.b).per(len(k))
        m.observe(k, po.Binomial(1e13, m._p))

    def observed(m, p):
        hyperparameters(m)
        m.observe(p, po.Beta(m.a, m.b))

    automatic = po.fit(counted, {"k": np.round(1e13 * p)}, seed=1)
    assert_same_posterior(automatic, po.fit(observed, {"p": p}, seed=1))

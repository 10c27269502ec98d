"""Closed forms against the model's own density, which knows nothing of conjugacy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import read_table
from posteriori.diagnostics import diagnose
from posteriori.graph import evaluate
from posteriori.inference.rows import absorbing
from posteriori.model import FunctionRecipe
from posteriori.reductions.conjugacy import closed_form
from tests.monte_carlo import z_limit

MODELS = {}
COV = np.array([[2.0, 0.6], [0.6, 1.0]])


def case(function):
    MODELS[function.__name__] = function
    return function


def rows(seed, n=30):
    rng = np.random.default_rng(seed)
    return {
        "x": rng.normal(size=n),
        "y": rng.normal(2, 1, n),
        "t": rng.gamma(3, 1, n),
        "w": rng.uniform(0.5, 2, n),
        "k": rng.integers(0, 3, n),
        "d": rng.integers(0, 2, n),
        "g": rng.choice(["a", "b", "c"], n),
        "v": rng.normal(size=(n, 2)),
        "counts": rng.multinomial(7, [0.2, 0.3, 0.5], n),
    }


@case
def complement_and_two_observations(m, k, d, w):
    m.p = po.Uniform(0, 1)
    m.percent = 100 * (1 - m.p)
    m.observe(k, po.Binomial(4, 1 - m.p), weights=w)
    m.observe(d, po.Bernoulli(m.p / 2 + 0.5 * m.p))


@case
def two_arms(m, k, d):
    m.a, m.b = po.Beta(2, 3), po.Beta(1, 1)
    m.observe(k, po.Binomial(2, np.where(d, m.a, m.b)))


@case
def independent_blocks_per_label(m, k, d, g, w):
    m.p = po.Beta(2, 2).per(g)
    m.rate = po.Gamma(2, scale=3).per(g)
    m.wait = 1 / m.rate
    m.observe(d, po.Bernoulli(m.p[g]))
    m.observe(k, po.Poisson(np.exp(np.log(m.rate[g]) + np.log(w))))


@case
def counts_and_waits(m, k, t, w, d):
    m.rate = po.Exponential(rate=2)
    m.observe(k, po.Poisson(w * m.rate / 3))
    m.observe(t, po.Censored(po.Exponential(scale=w / m.rate), right=d))
    m.observe(w, po.Gamma(2.5, rate=2 * m.rate), weights=t)


@case
def mean_wait(m, t):
    m.scale = po.InverseGamma(3, scale=2)
    m.observe(t, po.Exponential(scale=m.scale))


@case
def shares(m, k, g, counts):
    m.p = po.Dirichlet([1, 2, 3]).per(g)
    m.observe(k, po.Categorical(m.p[g]))
    m.observe(counts, po.Multinomial(7, m.p[g]))


@case
def rearranged_line(m, x, y, w, t):
    m.a = po.Normal(1, 3)
    m.b = po.Normal(2 * m.a - 1, 2)
    m.growth = np.exp(m.b)
    m.observe(y, po.Normal((x * (m.b - 3) - m.a) / 2 + w, w), weights=t)
    m.observe(t, po.LogNormal(m.a, 0.7))


@case
def hierarchy(m, x, y, g):
    m.mu = po.Flat()
    m.a = po.Normal(m.mu + 2 * np.where(g == "a", 1, 0), 0.5).per(g)
    m.observe(y, po.Normal(m.a[g] * (1 + 0.1 * x), 1))


@case
def line_per_label(m, x, y, g):
    m.a, m.b = po.Normal(0, 2).per(g), po.Normal(1, 1).per(g)
    m.gap = m.a["a"] - m.b["b"]
    m.observe(y, po.Normal(m.a[g] + m.b[g] * x, 1.5))


@case
def precision(m, v, y, w):
    m.tau = po.Gamma(3, rate=2)
    m.sigma = m.tau**-0.5
    m.b = po.MultivariateNormal([1, 0], cov=COV / m.tau)
    m.observe(y, po.Normal(v @ m.b, 1 / np.sqrt(w * m.tau)))


@case
def flat_sd(m, x, y):
    m.sigma = po.HalfFlat()
    m.a, m.b = po.Flat(), po.Normal(0, 3 * m.sigma)
    m.observe(y, po.Normal(m.a + m.b * x, m.sigma))


@case
def standard_effects(m, y, g):
    m.v = po.InverseGamma(3, scale=2)
    m._z = po.Normal(0, 2).per(g)
    m.a = 1 + np.sqrt(m.v) * m._z
    m.observe(y, po.Normal(m.a[g], (4 * m.v) ** 0.5))


@case
def variance_per_label(m, y, g):
    m.v = po.InverseGamma(3, scale=2).per(g)
    m.mu = po.Normal(1, np.sqrt(m.v / 0.1)).per(g)
    m.observe(y, po.Normal(m.mu[g], np.sqrt(m.v[g])))


@case
def known_mean(m, x, y):
    m.v = po.LogFlat()
    m.observe(y, po.Normal(2 + x, m.v**1.5))


@case
def known_covariance(m, v, w):
    m.mu = po.Normal(0, 2).per(2)
    m.observe(v, po.MultivariateNormal(m.mu * w[:, None], cov=COV), weights=w)


@case
def unknown_covariance(m, v):
    m.cov = po.InverseWishart(5, scale=COV)
    m.mu = po.MultivariateNormal([0, 1], cov=m.cov / 0.5)
    m.observe(v, po.MultivariateNormal(m.mu, cov=m.cov))


def log_joint(model, values):
    terms = [u.log_prior() for u in model.unknowns]
    terms += [each.log_likelihood() for each in model.observations]
    return sum(evaluate(terms, {u.symbol: values[u.name] for u in model.unknowns}))


def assert_moments(marginal, draws, errors=None):
    for power, expected in ((1, marginal.mean), (2, marginal.mean**2 + marginal.sd**2)):
        x = draws**power
        error = diagnose(x).mcse_mean if errors else x.std((0, 1)) / np.sqrt(x.shape[1] * 4)
        limit = z_limit(np.size(error))
        assert (np.abs(x.mean((0, 1)) - expected) <= limit * error + 1e-12).all()


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_nuts(name):
    post = po.fit(MODELS[name], rows(0), seed=1)
    sampled = po.fit(MODELS[name], rows(0), seed=1, method="nuts")
    assert post.method == "exact"
    for each in post:
        assert post[each].exact is not None or each == "cov"
        if post[each].exact is not None:
            assert_moments(post[each], sampled[each].draws, errors=True)
            assert_moments(post[each], post[each].draws)
            assert_allclose(post[each].cdf(post[each].quantile(0.3)), 0.3)


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_predictions_match_their_draws(name, noise):
    post = po.fit(MODELS[name], rows(0), seed=2)
    new = rows(1, 4) | {"g": np.array(["c", "new", "a", "new"])}
    for observed in post.model.observations:
        predicted = post.predict(new, noise=noise, var=observed.name)
        if predicted.exact is not None and np.isfinite(predicted.sd).all():
            assert_allclose(
                predicted.draws.mean((0, 1)), predicted.mean, atol=0.08 * predicted.sd.max()
            )
            below = (predicted.draws <= predicted.quantile(0.8)).mean((0, 1))
            assert_allclose(below, predicted.cdf(predicted.quantile(0.8)), atol=0.03)


@pytest.mark.parametrize("name", MODELS)
def test_mode_is_the_highest_point(name):
    post = po.fit(MODELS[name], rows(0), seed=1)
    mode, draws = post.solution.closed_form.mode(), post.solution.draws()
    top = log_joint(post.model, mode)
    for k in range(10):
        for step in (-1e-4, 1e-4):
            nearby = {key: x + step * (draws[key][k] - x) for key, x in mode.items()}
            assert log_joint(post.model, nearby) < top


@pytest.mark.parametrize("name", MODELS)
def test_evidence_is_the_product_of_one_step_predictions(name):
    """p(new | old) is the posterior mean of the new rows' likelihood."""
    old, new = rows(0), rows(1, 1)
    post = po.fit(MODELS[name], old, seed=1, draws=5000)
    if not all(each.proper for each in post.priors.values()):
        with pytest.raises(po.ModelError, match="improper"):
            _ = post.log_evidence
        return
    model = post.model.recipe.build(read_table(new))
    values = {u.symbol: post.solution.draws()[u.name] for u in model.unknowns}
    terms = po.graph.evaluate_draws([each.log_likelihood() for each in model.observations], values)
    chances = np.exp(sum(terms))
    expected = np.exp(post.update(new).log_evidence - post.log_evidence)
    assert abs(chances.mean() - expected) < 4.5 * chances.std() / np.sqrt(len(chances))


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), cuts=st.sets(st.integers(41, 59), max_size=3))
def test_any_order_and_split_gives_the_batch(name, seed, cuts):
    data = rows(seed, 60)
    data["g"][50:55] = "A"  # a new label, which sorts first
    order = np.random.default_rng(seed).permutation(60)
    batch = po.fit(MODELS[name], {key: x[order] for key, x in data.items()})
    parts = np.split(np.arange(60), [40, *sorted(cuts)])
    post = po.fit(MODELS[name], {key: x[parts[0]] for key, x in data.items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(absorbing, "MOST_ROWS_KEPT", 10)
        for part in parts[1:]:
            post = post.update({key: x[part] for key, x in data.items()})
    assert post.rows == 60 and post.table.rows <= 6
    for each in (each for each in batch if batch[each].exact is not None):
        assert post[each].labels == batch[each].labels
        assert_allclose([post[each].mean, post[each].sd], [batch[each].mean, batch[each].sd], 1e-9)
    if batch.solution.log_evidence is not None:
        assert post.log_evidence == pytest.approx(batch.log_evidence, rel=1e-9)


PRIORS = [
    lambda: po.Beta(2, 3),
    lambda: po.Uniform(0, 1),
    lambda: po.Uniform(0, 0.9),
    lambda: po.Gamma(3, rate=4),
    lambda: po.InverseGamma(4, scale=2),
    lambda: po.Normal(1, 0.2),
]
STEPS = [
    lambda x, w: x * w,
    lambda x, w: x / 2,
    lambda x, w: x + 0.1,
    lambda x, w: 1 - x,
    lambda x, w: 1 / x,
    lambda x, w: x * x,
    lambda x, w: np.sqrt(x),
    lambda x, w: x**-0.5,
    lambda x, w: abs(x),
    lambda x, w: np.exp(-x),
    lambda x, w: np.exp(np.log(x) + w),
    lambda x, w: np.where(w > 0.8, x, 0.5),
    lambda x, w: np.where(x > 0.5, x, 2 * x),
    lambda x, w: np.minimum(x, 0.8),
]
LIKELIHOODS = [
    lambda x, z: ([1, 0, 1], po.Bernoulli(x)),
    lambda x, z: ([1, 0, 3], po.Poisson(x)),
    lambda x, z: ([1, 0.2, 3], po.Exponential(scale=x)),
    lambda x, z: ([1, 0.2, 3], po.Gamma(2, rate=x)),
    lambda x, z: ([1, 0.2, 3], po.Gamma(z, rate=x)),
    lambda x, z: ([1, 0.2, 3], po.Normal(x, 2)),
    lambda x, z: ([1, 0.2, 3], po.Normal(1, x)),
    lambda x, z: ([1, 0.2, 3], po.Normal(z, x)),
    lambda x, z: ([1, 0.2, 3], po.LogNormal(0, np.sqrt(x))),
]


@settings(max_examples=1500, deadline=None, derandomize=True)
@given(
    st.sampled_from(PRIORS),
    st.lists(st.sampled_from(STEPS), max_size=3),
    st.sampled_from(LIKELIHOODS),
)
def test_whatever_is_recognised_obeys_bayes_rule(prior, steps, likelihood):
    def model(m):
        m.x = prior()
        x = m.x
        for step in steps:
            x = step(x, np.array([0.5, 1.0, 0.9]))
        m.observe(*likelihood(x, m.x))

    built = FunctionRecipe(model).build(read_table(None))
    if (exact := closed_form(built)) is not None:
        posterior = exact.marginal(built, built.recorded["x"])
        for x in posterior.quantile([1e-9, 0.3, 0.999999]):
            expected = log_joint(built, {"x": x}) - exact.log_evidence
            assert posterior.log_density(x) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "parts",
    [
        lambda v, a, b: (0, 1, a, np.sqrt(v)),  # a prior that the noise does not scale
        lambda v, a, b: (0, v, a, np.sqrt(v)),
        lambda v, a, b: (v, np.sqrt(v), a, np.sqrt(v)),
        lambda v, a, b: (0, np.sqrt(v), a * b, np.sqrt(v)),
        lambda v, a, b: (0, np.sqrt(v), a * np.sqrt(v), np.sqrt(v)),
        lambda v, a, b: (0, np.sqrt(v), a + np.sqrt(v), np.sqrt(v)),
        lambda v, a, b: (0, np.sqrt(v), a, np.sqrt(v + 1)),
        lambda v, a, b: (0, np.sqrt(v), a, 1),
        lambda v, a, b: (0, v, a, v),  # an inverse gamma on the sd
    ],
)
def test_near_misses_are_not_recognised(parts):
    def model(m):
        m.v = po.InverseGamma(3, scale=2)
        m.b = po.Normal(0, np.sqrt(m.v))
        m.a = po.Normal(*parts(m.v, 0.0, 0.0)[:2])
        m.observe([1.0, 2.0], po.Normal(*parts(m.v, m.a, m.b)[2:]))

    assert closed_form(FunctionRecipe(model).build(read_table(None))) is None

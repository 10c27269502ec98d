"""Which models go to the sparse system, and whole fits against their dense forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats

import posteriori as po
from posteriori.data import read_table
from posteriori.graph import evaluate
from posteriori.inference.plan.choice import choose_plan, with_chains
from posteriori.inference.plan.reductions import reduce
from posteriori.inference.settings import Settings
from posteriori.model import FunctionRecipe
from tests.monte_carlo import assert_moments

RNG = np.random.default_rng(0)
# Sixty families of two, and a covariance without a sparse inverse
KINSHIP = np.kron(np.eye(60), [[1, 0.5], [0.5, 1]])
DENSE = 0.7 * KINSHIP + 0.3 * linalg.toeplitz(1 / np.arange(1, 121))
Y = 3 + np.linalg.cholesky(KINSHIP) @ RNG.normal(size=120) + 0.5 * RNG.normal(size=120)


def animal(covariance):
    def model(m, y):
        m.mu, m.sa, m.se = po.Normal(0, 10), po.HalfNormal(2), po.HalfNormal(2)
        m.u = po.MultivariateNormal(0, cov=m.sa**2 * covariance)
        m.observe(y, po.Normal(m.mu + m.u, m.se))

    return model


def reductions_of(function, **data):
    return reduce(FunctionRecipe(function).build(read_table(data)))


@pytest.mark.parametrize(
    ("covariance", "names"), [(KINSHIP, ["structured"]), (DENSE, ["known covariance", "gaussian"])]
)
def test_the_natural_animal_model_leaves_its_two_scales(covariance, names):
    found = reductions_of(animal(covariance), y=Y)
    assert list(found) == names
    smaller = found[names[-1]].model
    values = {unknown.symbol: x for unknown, x in zip(smaller.unknowns, (0.8, 0.6), strict=True)}
    expected = stats.multivariate_normal(cov=100 + 0.64 * covariance + 0.36 * np.eye(120))
    assert_allclose(sum(evaluate(smaller.factors, values)), expected.logpdf(Y), rtol=1e-10)


@pytest.mark.parametrize("covariance", [KINSHIP, DENSE], ids=["sparse", "dense"])
def test_an_animal_model_has_the_posterior_of_a_fine_grid(covariance):
    post = po.fit(animal(covariance), {"y": Y}, seed=1)
    eigenvalues, vectors = np.linalg.eigh(covariance)
    sa, se = np.meshgrid(*[np.arange(0.005, 2.5, 0.01)] * 2)
    variances = sa[..., None] ** 2 * eigenvalues + se[..., None] ** 2
    ones, y = vectors.sum(0), Y @ vectors
    precision, product = (ones**2 / variances).sum(-1) + 0.01, (ones * y / variances).sum(-1)
    squares = (y**2 / variances).sum(-1) - product**2 / precision + (sa**2 + se**2) / 4
    weights = np.exp(-(squares + np.log(variances).sum(-1) + np.log(precision)) / 2)
    mu = product / precision
    first = (vectors[0] * eigenvalues * (y - mu[..., None] * ones) / variances).sum(-1) * sa**2
    for name, values, spread in (("sa", sa, 0), ("se", se, 0), ("mu", mu, 1 / precision)):
        mean = np.average(values, weights=weights)
        sd = np.average((values - mean) ** 2 + spread, weights=weights) ** 0.5
        assert_moments(post[name].draws, mean, sd)
    assert abs(post["u"].mean[0] - np.average(first, weights=weights)) < post["u"].sd[0] / 15
    score = post.loo()
    assert score.ok and "exact Gaussian form" in str(score)


def crossed(m, a, b, c, y):
    m.mu, m.sd, m.sigma = po.Flat(), po.HalfNormal(1).per(3), po.HalfNormal(1)
    m.u, m.v = po.Normal(0, m.sd[0]).per(a), po.Normal(0, m.sd[1]).per(b)
    m.w = po.Normal(0, m.sd[2]).per(c)
    m.observe(y, po.Normal(m.mu + m.u[a] + m.v[b] + m.w[c], m.sigma))


@pytest.mark.parametrize("is_nested", [True, False])
def test_factors_that_would_fill_in_are_left_to_gibbs(is_nested):
    a, b, c = RNG.integers(0, [[2400], [600], [120]], (3, 8000))
    b, c = (a % 600, a % 120) if is_nested else (b, c)
    found = reductions_of(crossed, a=a, b=b, c=c, y=RNG.normal(size=8000))
    assert list(found) == ["mixed"] * is_nested


@pytest.mark.parametrize("scales", [2, 220])
def test_a_wide_regression_is_taken_unless_it_leaves_many_scales(scales):
    def wide(m, X, y):
        m.sds, m.sigma = po.HalfNormal(1).per(scales), po.HalfNormal(1)
        m.b = po.Normal(0, m.sds[np.arange(220) % scales]).per(220)
        m.observe(y, po.Normal(X @ m.b, m.sigma))

    found = reductions_of(wide, X=RNG.normal(size=(500, 220)), y=RNG.normal(size=500))
    assert ("many effects" in found) == (scales == 2)


def test_structured_effects_under_counts_are_left_alone():
    def counts(m, y):
        m.sd = po.HalfNormal(1)
        m.u = po.MultivariateNormal(0, precision=sparse.csr_array(KINSHIP) / m.sd**2)
        m.observe(y, po.Poisson(np.exp(m.u)))

    assert "structured" not in reductions_of(counts, y=np.arange(120) % 5)


def test_gibbs_takes_crossed_factors_back_if_chains_are_needed():
    a, b, c = RNG.integers(0, [[150], [90], [40]], (3, 1000))
    model = FunctionRecipe(crossed).build(read_table({"a": a, "b": b, "c": c, "y": np.sin(a + b)}))
    plan = choose_plan(model, Settings("auto", 1, 4, 1000, 1))
    assert list(plan.reductions) == ["mixed"]
    by_chains = with_chains(plan)
    assert by_chains.method == "gibbs" and not by_chains.reductions

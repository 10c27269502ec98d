import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori import graph
from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.reductions.analysis.latent import latent_gaussian
from posteriori.reductions.analysis.row_kernel import RowKernel
from tests.reductions.hierarchies import build, simulate

DATA = simulate()
DATA |= {"time": np.exp(DATA["y"]), "grade": np.digitize(DATA["y"], [0, 1]), "n": DATA["k"] + 2}


def formula(text, **options):
    return formula_recipe(text, **options).build(read_table(DATA))


def non_centred(m, g, x, k, w):
    m.tau, m.b = po.HalfNormal(1), po.StudentT(4, 0, 1)
    m.z = po.Normal(0, 1).per(g)
    m.observe(k, po.Poisson(w * np.exp(m.tau * m.z[g] + m.b * x)))


def indexed_rates(m, g, k):
    m.mu, m.tau = po.Normal(0, 1), po.HalfNormal(1)
    m.a = po.Normal(m.mu, m.tau).per(g)
    m.observe(k, po.Poisson(np.exp(m.a)[g]))


def discriminations(m, g, h, yes):
    m.ability, m.difficulty = po.Normal(0, 1).per(g), po.Normal(0, 2).per(h)
    m.slope = po.LogNormal(0, 1).per(h)
    m.observe(yes, po.Bernoulli(po.expit(m.slope[h] * (m.ability[g] - m.difficulty[h]))))


def table_of_answers(m, yes):
    m.ability, m.difficulty = po.Normal(np.zeros(18), 1), po.Normal(np.zeros(5), 2)
    m.observe(yes.reshape(18, 5), po.Bernoulli(po.expit(m.ability[:, None] - m.difficulty)))


# Each model, with the numbers of its Gaussian effects and of the unknowns left in its likelihood
CASES = {
    "crossed": (lambda: formula("k ~ x + (x | g) + (1 | h)", family="poisson"), 24, 0),
    "trials": (lambda: formula("k | trials(n) ~ (1 | g)", family="binomial", link="probit"), 10, 0),
    "weights": (lambda: formula("y ~ x + (1 | g)", family="student_t", weights="w - 1"), 11, 2),
    "censored": (lambda: formula("time ~ x + (1 | g)", family="weibull", censored="yes"), 11, 1),
    "ordinal": (lambda: formula("grade ~ x + (1 | g)", family="ordinal"), 10, 2),
    "zeros": (lambda: formula("k ~ (1 | g); p_zero ~ x", family="zero_inflated_poisson"), 10, 2),
    "categorical": (lambda: formula("grade ~ x", family="categorical"), 2, 2),
    "non-centred": (lambda: build(non_centred, DATA), 9, 0),
    "indexed rates": (lambda: build(indexed_rates, DATA), 10, 0),
    "discriminations": (lambda: build(discriminations, DATA), 13, 4),
    "table": (lambda: build(table_of_answers, DATA), 23, 0),
}


def some_values(model, latent, rng):
    """Values of the unknowns, with those of the effects' deviations."""
    values = {}
    for unknown in model.unknowns:
        support = unknown.prior.support
        free = rng.normal(0, 0.5, support.free_shape(unknown.symbol.shape))
        values[unknown.symbol] = support.constrain(free)[0]
    for regressor in latent.effects:
        values[regressor.node] = rng.normal(0, 0.5, regressor.node.shape)
    effects = graph.evaluate(list(latent.values.values()), values)
    return values | dict(zip(latent.values, effects, strict=True))


@pytest.mark.parametrize("case", CASES)
def test_the_reading_has_the_models_likelihood_and_its_derivatives(case):
    make, effects, remaining = CASES[case]
    model, rng = make(), np.random.default_rng(0)
    latent = latent_gaussian(model)
    likelihood = latent.likelihood
    assert sum(regressor.node.size for regressor in latent.effects) == effects
    assert sum(unknown.size for unknown in likelihood.remaining) == remaining

    values = some_values(model, latent, rng)
    regressors = [*latent.effects, *latent.others]
    coefficients = graph.evaluate([regressor.value.ravel() for regressor in regressors], values)
    eta = latent.offset + latent.design(regressors) @ np.concatenate(coefficients)
    rows, values_left = RowKernel(likelihood, 3), [values[x] for x in likelihood.remaining]
    terms, slopes, curvatures = np.array(rows(eta, values_left))
    (expected,) = graph.evaluate([latent.observation.log_likelihood()], values)
    assert_allclose(terms.sum(), expected, rtol=1e-10)

    above, below = np.array(rows(eta + 1e-5, values_left)), np.array(rows(eta - 1e-5, values_left))
    assert_allclose([slopes, curvatures], (above - below)[:2] / 2e-5, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "rate",
    [
        lambda eta: np.exp(eta) / np.exp(eta).mean(),
        lambda eta: np.exp(eta) + np.exp(eta)[::-1],
        lambda eta: np.cumsum(np.exp(eta)),
    ],
)
def test_rows_that_share_a_predictor_are_not_cut_there(rate):
    def coupled(m, g, k):
        m.a = po.Normal(0, 1).per(g)
        m.observe(k, po.Poisson(rate(m.a[g])))

    assert latent_gaussian(build(coupled, DATA)) is None

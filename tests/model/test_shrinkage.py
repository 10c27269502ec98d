"""The shrinkage priors have the distributions of their papers, in formulas and in functions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posteriori as po
from posteriori.formula.priors.text import read_prior, write_prior

ROWS, COLUMNS = 40, 6
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    RNG.normal(size=(ROWS, COLUMNS)) * 10.0 ** np.arange(COLUMNS), columns=[*"abcdef"]
)
TABLE["y"] = RNG.normal(50, 7, ROWS)
SDS = TABLE.std(ddof=0)


def draws_of(prior, rows=TABLE, **options):
    priors = {"coefficients": prior} | options.pop("priors", {})
    found = po.prior("y ~ .", rows, priors=priors, seed=1, **options)
    return {name: np.ravel(found[name].draws) for name in found}


def assert_alike(ours, theirs):
    assert stats.kstest(ours, theirs).pvalue > 1e-4


def by_definition(tau_scale, slab):
    rng, count = np.random.default_rng(2), 20_000
    unbounded = tau_scale * np.abs(rng.standard_cauchy((2, count))).prod(0)
    c2 = stats.invgamma(2, scale=2 * slab**2).rvs(count, rng)
    return rng.normal(0, np.sqrt(c2 * unbounded**2 / (c2 + unbounded**2)))


def test_a_horseshoe_is_on_standardised_columns():
    draws = draws_of(po.Horseshoe(expected=2))
    assert [name for name in draws if name not in TABLE] == ["sigma", "global_scale", "Intercept"]
    tau_0 = 2 / (COLUMNS - 2) / np.sqrt(ROWS)
    assert_alike(draws["global_scale"] / draws["sigma"], stats.halfcauchy(scale=tau_0).cdf)
    draws = draws_of(po.Horseshoe(expected=2), priors={"sigma": 30})
    for name in "af":
        assert_alike(draws[name] * SDS[name], by_definition(30 * tau_0, 2 * SDS["y"]))


def test_a_logistic_regression_has_a_pseudo_sd_of_two():
    rows = TABLE.assign(y=TABLE["y"] > 50)
    draws = draws_of(po.Horseshoe(expected=3), rows, family="bernoulli")
    assert_alike(draws["c"] * SDS["c"], by_definition(2 / np.sqrt(ROWS), 2))


def test_the_horseshoe_of_brms_is_on_the_columns_as_they_are():
    draws = draws_of("horseshoe(1, par_ratio = 0.5, scale_slab = 3)", priors={"sigma": 4})
    assert_alike(draws["f"], by_definition(4 * 0.5 / np.sqrt(ROWS), 3))


@pytest.mark.parametrize("settings", [(0.3, 4, 0.5), (0.8, 10, 0.2)])
def test_r2d2_shares_a_beta_r2_among_the_columns(settings):
    mean, precision, concentration = settings
    draws = draws_of(f"R2D2{settings}")
    r2 = stats.beta(mean * precision, (1 - mean) * precision)
    assert_alike(draws["R2D2_R2"], r2.cdf)
    rng = np.random.default_rng(2)
    shares = rng.dirichlet([concentration] * COLUMNS, 20_000)[:, 0]
    odds = 1 / (1 / r2.rvs(20_000, rng) - 1)
    assert_alike(draws["d"] * SDS["d"] / draws["sigma"], rng.normal(0, np.sqrt(shares * odds)))


def test_a_function_declares_a_vector():
    def model(m, y):
        m.b = po.Horseshoe(scale=0.1).per(3)
        m.observe(y, po.Normal(m.b.sum(), 1))

    found = po.prior(model, {"y": [0.0]}, seed=1)
    assert list(found) == ["global_scale(b)", "b"]
    assert_alike(found["b"].draws[..., 1].ravel(), by_definition(0.1, 2))


@pytest.mark.parametrize("text", ["horseshoe(3)", "Horseshoe(expected=5)", "R2D2(mean_R2=0.8)"])
def test_the_text_of_a_prior_gives_it_back(text):
    prior = read_prior(text)
    assert repr(read_prior(write_prior(prior))) == repr(prior)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (
            {"coefficients": "Horseshoe(expected=6)"},
            "expects 6 large coefficients, but covers only",
        ),
        ({"sigma": "Horseshoe()"}, "a prior for coefficients, and is not supported for 'sigma'"),
        ({"coefficients": "Horseshoe(expected=2, scale=1)"}, "Give only one"),
        ({"coefficients": "R2D2(1.5)"}, "mean_R2"),
    ],
)
def test_mistakes_are_named(priors, message):
    with pytest.raises(po.ModelError, match=message):
        po.prior("y ~ .", TABLE, priors=priors)

"""R² and the ICC against arithmetic on the draws. All data are simulated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import posteriori as po
from posteriori.inference.fit import Fit

RNG = np.random.default_rng(0)
G, H, X = np.arange(200) % 10, np.arange(200) // 25, RNG.normal(size=200)
ETA = X / 2 + RNG.normal(size=10)[G] + RNG.normal(0, 0.5, 8)[H]
DATA = {"g": G, "h": H, "x": X, "y": 1e6 + RNG.normal(ETA), "w": RNG.integers(0, 3, 200)}
DATA |= {"hit": RNG.binomial(1, expit(ETA)), "count": RNG.poisson(np.exp(ETA))}
DATA |= {"rating": np.digitize(RNG.logistic(ETA), [-1, 1]) + 1}


def predictors(post):
    fixed = post["Intercept"].draws[..., None] + post["x"].draws[..., None] * X
    return fixed, fixed + post["1|g"].draws[..., G]


def with_prior_draws(formula, **options):
    """Any draws serve for arithmetic on them, so those of the prior take the place of a fit's."""
    prior = po.prior(formula, DATA, seed=1, draws=50, **options).fit
    model = prior.model.recipe.build(prior.table)
    return po.Posterior(Fit(model, prior.table, prior.solution, prior.settings))


def test_a_weighted_linear_model():
    post = po.fit("y ~ x + (1 | g)", DATA, weights="w", seed=1)
    fixed, whole = (np.repeat(values, DATA["w"], -1) for values in predictors(post))
    noise, between = post["sigma"].draws ** 2, post["sd(1|g)"].draws ** 2
    assert_allclose(post.r2().draws, whole.var(-1) / (whole.var(-1) + noise))
    total = fixed.var(-1) + (whole - fixed).var(-1) + noise
    assert_allclose(post.r2(groups="typical").draws, fixed.var(-1) / total, 1e-6)
    assert_allclose(post.icc().draws, between / (between + noise), 1e-6)


def test_slopes_and_two_groupings():
    post = po.fit("y ~ x + (x | g) + (1 | h)", DATA, seed=1)
    a, b, r, h, sigma = (
        post[name].draws for name in ("sd(1|g)", "sd(x|g)", "cor(1,x|g)", "sd(1|h)", "sigma")
    )
    of_g = a**2 + 2 * r * a * b * X.mean() + b**2 * np.mean(X**2)
    assert_allclose(post.icc("g").draws, of_g / (of_g + h**2 + sigma**2), 1e-6)
    assert_allclose(post.icc().draws, (of_g + h**2) / (of_g + h**2 + sigma**2), 1e-6)


@pytest.mark.parametrize("outcome", ["hit", "count", "rating"])
def test_a_link_puts_the_icc_on_its_own_scale(outcome):
    family = {"hit": "bernoulli", "count": "poisson", "rating": "ordinal"}[outcome]
    post = po.fit(f"{outcome} ~ x + (1 | g)", DATA, family=family, seed=1)
    between, noise = post["sd(1|g)"].draws ** 2, np.pi**2 / 3
    if family != "ordinal":
        mean = (np.exp if family == "poisson" else expit)(predictors(post)[1])
        variance = mean if family == "poisson" else mean * (1 - mean)
        assert_allclose(post.r2().draws, mean.var(-1) / (mean.var(-1) + variance.mean(-1)))
        noise = np.log1p(1 / mean.mean(-1)) if family == "poisson" else noise
    assert_allclose(post.icc().draws, between / (between + noise))
    assert "latent scale" in repr(post.icc()) and 0 < post.r2().mean < 1


def test_a_function_has_both():
    def model(m, g, hit):
        m.mu, m.sd = po.Normal(0, 2), po.HalfNormal(2)
        m.a = po.Normal(m.mu, m.sd).per(g)
        m.observe(hit, po.Bernoulli(po.expit(m.a[g])))

    post = po.fit(model, DATA, seed=1)
    between = post["sd"].draws ** 2
    assert_allclose(post.icc().draws, between / (between + np.pi**2 / 3))
    assert_allclose(post.r2(groups="typical").draws, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("curve", "options", "noise"),
    [
        ("hit ~ a + b * x", {"family": "bernoulli", "link": "probit"}, 1),
        ("hit ~ a + b * x", {"family": "bernoulli", "link": "cloglog"}, np.pi**2 / 6),
        ("hit ~ exp(a) + b * x", {"family": "bernoulli"}, None),
        ("count ~ exp(a) + b * x", {"family": "poisson"}, None),
    ],
)
def test_groups_within_a_curve_have_an_icc_only_if_they_enter_linearly(curve, options, noise):
    formula, priors = f"{curve}; a ~ 1 + (1 | g); b ~ 1", dict.fromkeys("ab", "Normal(0, 1)")
    post = with_prior_draws(formula, nl=True, priors=priors, **options)
    if noise is None:
        with pytest.raises(po.ModelError, match="no one linear predictor"):
            post.icc()
    else:
        between = post["sd(a_1|g)"].draws ** 2
        assert_allclose(post.icc().draws, between / (between + noise))


def test_noise_without_a_variance_leaves_no_share_to_anything_else():
    post = with_prior_draws("y ~ x + (1 | g)", family="student_t", priors={"df": "Uniform(0.1, 4)"})
    df, between = post["df"].draws, post["sd(1|g)"].draws ** 2
    noise = np.where(df > 2, post["sigma"].draws ** 2 * df / (df - 2), np.inf)
    explained = predictors(post)[1].var(-1)
    assert (df < 1).any()
    assert_allclose(post.icc().draws, between / (between + noise))
    assert_allclose(post.r2().draws, explained / (explained + noise), 1e-6)


def test_an_icc_needs_groups():
    with pytest.raises(po.ModelError, match="needs groups"):
        po.fit("y ~ x", DATA, seed=1).icc()

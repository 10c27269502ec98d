"""Quantile regression against R's quantreg, and the coverage of its intervals."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.datasets import engel

import posteriori as po
from tests.formula.test_families import at_a_point

# summary(rq(foodexp ~ income, tau, engel), se = "nid"): the slope and its standard error
RQ = {0.1: (0.4018, 0.0402), 0.5: (0.5602, 0.0283), 0.9: (0.6863, 0.0285)}


@pytest.mark.parametrize("tau", RQ)
def test_engel_curves_agree_with_rq(tau):
    post = po.fit("foodexp ~ income", engel.load_pandas().data, quantile=tau, seed=1)
    slope, error = RQ[tau]
    assert abs(post["income"].mean - slope) < 0.5 * error
    assert post["income"].sd == pytest.approx(error, rel=0.2)
    assert str(post.means().scale) == f"average {tau} quantile of foodexp"


@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_the_posterior_sd_is_the_sandwich_error_under_an_unequal_spread(tau):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 4, 6000)
    post = po.fit("y ~ x", {"x": x, "y": rng.normal(x, 1 + x)}, quantile=tau, seed=1)
    design = np.column_stack([np.ones(len(x)), x])
    bread = np.linalg.inv(design.T * stats.norm.pdf(stats.norm.ppf(tau)) / (1 + x) @ design)
    errors = np.sqrt(np.diag(tau * (1 - tau) * bread @ design.T @ design @ bread))
    assert [post["Intercept"].sd, post["x"].sd] == pytest.approx(errors, rel=0.2)
    assert post.predict({"x": [0.5, 3]}).sd == pytest.approx([1.5, 4], rel=0.12)


def test_the_scale_is_that_of_the_noise_within_groups():
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=600), np.arange(600) % 10
    rows = {"x": x, "g": g, "y": rng.normal(x + rng.normal(0, 10, 10)[g])}
    post = po.fit("y ~ x + (1 | g)", rows, quantile=0.5, seed=1, draws=400)
    assert post["x"].sd == pytest.approx(np.sqrt(np.pi / 2 / 600), rel=0.25)


def test_a_stated_sigma_gives_the_asymmetric_laplace():
    y = np.random.default_rng(1).normal(size=30)
    options = {"family": "asym_laplace", "quantile": 0.2, "priors": {"sigma": po.HalfNormal(1)}}
    found, total = at_a_point("y ~ 1", {"y": y}, **options)
    twin = stats.laplace_asymmetric(0.5, found["Intercept"], found["sigma"] / 0.4)
    assert total == pytest.approx(twin.logpdf(y).sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": 90}, "between 0 and 1"),
        ({"family": "asym_laplace"}, "between 0 and 1"),
        ({"family": "poisson", "quantile": 0.5}, "needs the family quantile"),
        ({"quantile": 0.99}, "needs 201 rows, and there are 30"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((po.ModelError, po.DataError), match=message):
        po.fit("y ~ 1", {"y": np.arange(30.0)}, **options)


def test_fits_of_different_quantiles_are_not_compared():
    rows = engel.load_pandas().data
    upper = po.fit("bf(foodexp ~ 1, quantile = 0.9)", rows, family="asym_laplace", seed=1)
    assert upper["Intercept"].mean == pytest.approx(rows["foodexp"].quantile(0.9), rel=0.05)
    with pytest.raises(po.ModelError, match="different quantiles"):
        po.compare(upper, po.fit("foodexp ~ 1", rows, quantile=0.5, seed=1))

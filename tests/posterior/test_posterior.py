import arviz
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.posterior.marginals.display import format_number
from tests.reductions.hierarchies import counts, simulate


@pytest.fixture(scope="module")
def post():
    return po.fit(counts, simulate(), seed=1)


def test_the_summary_matches_arviz(post):
    theirs = arviz.summary(post.to_arviz(), round_to="none")
    ours = post.summary().loc[theirs.index]
    assert len(ours) == len(post.summary())
    for own, other in (("mean",) * 2, ("sd",) * 2, ("rhat", "r_hat"), ("ess_bulk",) * 2):
        assert_allclose(ours[own], theirs[other], rtol=1e-6)
    assert post.to_arviz().sample_stats["diverging"].shape == (4, 1000)


def test_a_marginals_figures_come_from_its_draws(post):
    a = post["a"]
    low, high = a.interval(0.9)
    assert_allclose(a.cdf(high) - a.cdf(low), 0.9, atol=1e-3)
    assert a.quantile([0.1, 0.5]).shape == (2, 9)
    assert isinstance(post["b"].mean, float)
    shortest = post["tau"].interval(0.9, kind="hdi")
    assert np.ptp(shortest) <= np.ptp(post["tau"].interval(0.9))
    with pytest.raises(po.ModelError, match="between 0 and 1"):
        a.interval(95)


def test_a_posterior_cannot_be_changed(post):
    with pytest.raises(ValueError, match="read-only"):
        post["b"].draws[0] = 0
    with pytest.raises(AttributeError):
        post.model = None


def test_an_unknown_name_gets_the_nearest(post):
    with pytest.raises(KeyError, match="Did you mean 'omega'"):
        post["omga"]
    assert "omega" in post


def test_explain_gives_the_priors_and_the_steps(post):
    assert "a ~ Normal(mu, tau)" in post.explain()
    assert "Ran NUTS in 4 chains" in post.explain()


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [(2e-6, 1e-6, "2.00e-06"), (1234567.8, 0.2, "1234567.800"), (-0.0001, 3, "0.00")],
)
def test_printed_digits_follow_the_sd(value, sd, text):
    assert format_number(value, sd) == text


@pytest.mark.skipif(pd.__version__ < "3", reason="earlier pandas can hold such a label as it is")
def test_a_label_that_is_no_valid_text_is_spelled_out():
    def rates(m, g, k):
        m.rate = po.Gamma(2, rate=1).per(g)
        m.observe(k, po.Poisson(m.rate[g]))

    found = po.fit(rates, {"g": np.array(["a\ud800", "b"], object), "k": [90, 1]})
    assert list(found.summary().index) == [r"rate[a\ud800]", "rate[b]"]
    assert found["rate"].prob_best().idxmax() == r"a\ud800"

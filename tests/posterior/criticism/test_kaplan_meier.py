"""Censored rows are checked by their Kaplan-Meier curve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori.posterior.criticism.kaplan_meier import kaplan_meier


@given(st.lists(st.tuples(st.integers(1, 8), st.booleans(), st.integers(1, 3)), min_size=1))
def test_the_curve_is_scipys_with_ties_and_weights(rows):
    times, is_event, counts = map(np.array, zip(*rows, strict=True))
    data = stats.CensoredData.right_censored(times.repeat(counts), ~is_event.repeat(counts))
    at = np.arange(0, 9, 0.5)
    ours = kaplan_meier(times * 1.0, is_event, counts * 1.0).at(at)
    assert_allclose(ours, stats.ecdf(data).sf.evaluate(at), atol=1e-12)


def followed_up(times, limits, **columns):
    return {"t": np.minimum(times, limits), "out": times > limits, **columns}


def test_a_weibull_fails_on_a_hazard_that_rises_and_falls():
    rng = np.random.default_rng(0)
    data = followed_up(rng.lognormal(1, 1.2, 600), rng.uniform(0, 25, 600))
    found = po.fit("t ~ 1", data, family="weibull", censored="out", seed=1).check()
    assert not found.ok and "another shape" in found.problems[-1]
    assert po.fit("t ~ 1", data, family="lognormal", censored="out", seed=1).check().ok

    curve = stats.ecdf(stats.CensoredData.right_censored(data["t"], data["out"])).sf
    shares = found.to_frame()["observed"].drop("distance of the curve")
    times = [float(name.removeprefix("share above ")) for name in shares.index]
    assert_allclose(shares, curve.evaluate(times), atol=0.005)


def test_censoring_that_depends_on_the_arm_raises_no_false_alarm():
    rng, arm = np.random.default_rng(0), np.arange(3000) % 2
    times = rng.weibull(1.5, 3000) * np.exp(1.5 * arm)
    data = followed_up(times, rng.exponential(np.where(arm, 1.0, 20.0)), arm=arm)
    assert po.fit("t ~ arm", data, family="weibull", censored="out", seed=1).check().ok


@pytest.mark.parametrize("high", [np.inf, 1.0])
def test_limits_on_the_left_or_on_both_sides(high):
    rng = np.random.default_rng(0)
    for true, is_right in (rng.normal(size=800), True), (rng.standard_t(1.5, 800) / 3, False):
        data = {"y": true.clip(-0.8, high), "side": (true > high) * 1 - (true < -0.8)}
        found = po.fit("y ~ 1", data, censored="side", seed=1).check({"least": np.min})
        assert found.ok == is_right
        assert found.names[0].startswith("share below" if high == np.inf else "share above")
        assert found.to_frame().loc["least", "simulated"] == pytest.approx(-0.8, abs=0.01)


def test_counts_that_are_at_least_their_limit():
    counts = np.random.default_rng(0).poisson(3, 1000)
    data = {"k": np.minimum(counts, 4), "capped": counts >= 4}
    found = po.fit("k ~ 1", data, family="poisson", censored="capped", seed=1).check({"top": max})
    assert found.ok and found.to_frame().loc["top", "upper"] == 4

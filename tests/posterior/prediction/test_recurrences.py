"""Forecasts and effects of a function with a recurrence, against arithmetic on the draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po

RNG = np.random.default_rng(0)
SPEND = RNG.gamma(2, 1, 30) * (RNG.random(30) < 0.8)
HALF = np.repeat(["late", "early"], 15)


def flat(marginal):
    return marginal.draws.reshape(-1, *marginal.draws.shape[2:])


def by_hand(keep, gain, spend):
    """The mean of each row, shaped (draw, row)."""
    stock, means = 0.0, []
    for amount in spend:
        stock = keep * stock + amount
        means.append(gain * np.tanh(stock / 8))
    return np.stack(np.broadcast_arrays(*means), -1)


SALES = by_hand(0.6, 3, SPEND) + RNG.normal(0, 0.2, 30)
SALES[[4, 20]] = np.nan
SEEN = ~np.isnan(SALES)
DATA = {"spend": SPEND, "sales": SALES, "half": HALF}


def learned(m, spend, sales):
    m.keep, m.gain = po.Beta(2, 2), po.Normal(0, 5)
    _, stock = po.scan(lambda stock, amount: (m.keep * stock + amount,) * 2, 0.0, spend)
    m.observe(sales, po.Normal(m.gain * np.tanh(stock / 8), 0.2))


def stated(m, spend, sales):
    m.gain = po.Normal(0, 5)
    _, stock = po.scan(lambda stock, amount: (0.6 * stock + amount,) * 2, 0.0, spend)
    m.observe(sales, po.Normal(m.gain * np.tanh(stock / 8), 0.2))


@pytest.fixture(scope="module", params=[learned, stated])
def case(request):
    post = po.fit(request.param, DATA, seed=1)
    keep = flat(post["keep"]) if request.param is learned else 0.6
    return post, lambda spend: by_hand(keep, flat(post["gain"]), spend)


def test_new_rows_continue_the_recurrence(case):
    post, means = case
    found = post.predict({"spend": [0.0, 4, 1]}, noise=False)
    assert_allclose(flat(found), means([*SPEND, 0, 4, 1])[:, -3:])


def test_a_column_is_set_in_the_whole_series(case):
    post, means = case
    low, high = (means(np.full(30, level)) for level in (1, 3))
    effect = post.effect("spend", values=[1, 3])
    assert_allclose(flat(effect), (high - low)[:, SEEN].mean(1))
    assert "in the whole series, carry-over included" in str(effect)
    halves = [high[:, SEEN & (name == HALF)].mean(1) for name in ("early", "late")]
    assert_allclose(flat(post.means("spend", [3], by="half"))[..., 0].T, halves)
    weights = np.arange(30) % 3
    expected = np.average(means(SPEND), 1, weights * SEEN)
    assert_allclose(flat(post.means(weights=weights)), expected)


def test_the_slope_includes_the_carry_over(case):
    post, means = case
    slopes = (means(SPEND + 1e-5) - means(SPEND - 1e-5)) / 2e-5
    assert_allclose(flat(post.effect("spend")), slopes[:, SEEN].mean(1), rtol=1e-6)


def test_given_rows_follow_the_fitted_ones(case):
    post, means = case
    found = post.means("spend", [2], data={"spend": [0.0, 0, 0]})
    assert_allclose(flat(found)[:, 0], means([*SPEND, 2, 2, 2])[:, -3:].mean(1))
    with pytest.raises(po.ModelError, match="needs a series"):
        post.means("spend", balanced=True)


def test_a_transformed_outcome_can_be_forecast():
    def logged(m, spend, sales):
        m.keep, m.gain = po.Beta(2, 2), po.Normal(0, 5)
        _, m.stock = po.scan(lambda s, x: (m.keep * s + x,) * 2, 0.0, spend / spend.max())
        m.observe(np.log(sales), po.Normal(m.gain * np.tanh(m.stock / 8), 0.2))

    post = po.fit(logged, {"spend": SPEND[:4], "sales": np.exp(SALES[:4])}, seed=1)
    spend = np.r_[SPEND[:4], 9, 0] / SPEND[:4].max()
    expected = by_hand(flat(post["keep"]), flat(post["gain"]), spend)[:, -2:]
    assert_allclose(flat(post.predict({"spend": [9.0, 0]}, noise=False)), expected)


def test_an_outcome_that_feeds_back_leaves_the_effect_undefined():
    def feedback(m, spend, sales):
        m.gain = po.Normal(0, 5)
        _, level = po.scan(lambda s, y: (0.5 * s + m.gain * y, s), 0.0, sales)
        m.observe(sales, po.Normal(level + spend, 1))

    post = po.fit(feedback, {"spend": SPEND[:4], "sales": SALES[:4]}, seed=1)
    with pytest.raises(po.ModelError, match="depends on the other rows"):
        post.effect("spend")


@pytest.mark.parametrize(("first", "last"), [(0, 33), (0, 6), (4, 12), (22, 30), (24, 33)], ids=str)
def test_rows_with_fitted_outcomes_stand_where_they_were_fitted(case, first, last):
    post, means = case
    spend, sales = np.r_[SPEND, 0, 4, 1], np.r_[SALES, np.nan, np.nan, 2.5]
    found = post.predict({"spend": spend[first:last], "sales": sales[first:last]}, noise=False)
    assert_allclose(flat(found), means(spend)[:, first:last])


def test_outcomes_that_match_by_chance_follow_the_fitted_rows(case):
    post, means = case
    found = post.predict({"spend": [1.0, 2], "sales": [SALES[7], 0.5]}, noise=False)
    assert_allclose(flat(found), means([*SPEND, 1, 2])[:, -2:])


def test_the_fitted_predictors_alone_may_be_the_past_or_a_plan(case):
    with pytest.raises(po.ModelError, match="unclear whether they are the fitted rows"):
        case[0].predict({"spend": SPEND})


def test_a_forecast_that_feeds_back_does_not_repeat_the_past():
    def lagged(m, y):
        m.phi = po.Normal(0, 1)
        m.observe(y[1:], po.Normal(m.phi * y[:-1], 1))

    post = po.fit(lagged, {"y": SPEND}, seed=1)
    with pytest.raises(po.ModelError, match="Give only the later rows"):
        post.predict({"y": np.r_[SPEND, np.nan]})


def test_an_equation_forced_by_a_column_goes_on():
    def filling(m, day, rain, level):
        m.gain = po.LogNormal(0, 1)
        stored = po.ode(lambda t, _: m.gain * np.interp(t, day, rain), 0.0, day)
        m.observe(level, po.Normal(stored, 0.5))

    day, rain = np.arange(7.0), np.array([1.0, 0, 2, 1, 3, 0, 5])
    fallen = np.r_[0, np.cumsum(rain[1:] + rain[:-1]) / 2]
    post = po.fit(filling, {"day": day[:5], "rain": rain[:5], "level": fallen[:5]}, seed=1)
    found = post.predict({"day": day[5:], "rain": rain[5:]}, noise=False)
    assert_allclose(flat(found), flat(post["gain"])[:, None] * fallen[5:], rtol=1e-5)

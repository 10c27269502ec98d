"""Recurrences that users write themselves go on after the last row, or are refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from tests.monte_carlo import z_limit

Y = np.random.default_rng(0).normal(size=80).cumsum() * 0.3
AHEAD = {"y": np.full(6, np.nan)}


def flat(post, name):
    draws = post[name].draws
    return draws.reshape(-1, *draws.shape[2:])


def assert_standard_normal(shocks):
    count, limit = len(shocks), z_limit(2 * shocks.shape[1])
    assert np.abs(shocks.mean(0)).max() < limit / np.sqrt(count)
    assert np.abs(np.cov(shocks.T) - np.eye(shocks.shape[1])).max() < limit * np.sqrt(2 / count)


def autoregression(sigma):
    def model(m, y):
        m.alpha = po.Normal(0, 10)
        m.beta = po.Normal(0, 10).per(2)
        m.sigma = sigma
        lags = np.column_stack([y[1:-1], y[:-2]])
        m.observe(y[2:], po.Normal(m.alpha + lags @ m.beta, m.sigma), name="y")

    return model


@pytest.mark.parametrize("sigma", [0.3, po.HalfNormal(1)], ids=["exact", "grid"])
@pytest.mark.parametrize("cut", [80, 60])
def test_lags_of_the_outcome_are_fed_their_own_draws(sigma, cut):
    post = po.fit(autoregression(sigma), {"y": Y[:cut]}, seed=1)
    post = post.update({"y": Y[cut:]}) if cut < 80 else post
    y = np.hstack([np.tile(Y[-2:], (4000, 1)), post.predict(AHEAD).draws.reshape(4000, 6)])
    beta = flat(post, "beta")
    mean = flat(post, "alpha")[:, None] + beta[:, :1] * y[:, 1:-1] + beta[:, 1:] * y[:, :-2]
    assert_standard_normal((y[:, 2:] - mean) / flat(post, "sigma")[:, None])
    assert_allclose(post.predict(AHEAD, noise=False).draws.reshape(4000, 6), mean)


def test_outcomes_given_with_the_new_rows_do_not_leak_into_the_forecast():
    post = po.fit(autoregression(0.3), {"y": Y}, seed=1)
    assert_allclose(post.predict({"y": np.full(6, 99.0)}).draws, post.predict(AHEAD).draws)


def test_the_fitted_rows_given_again_are_not_taken_for_later_ones():
    post = po.fit(autoregression(0.3), {"y": Y}, seed=1)
    assert_allclose(post.predict({"y": Y}).mean, post.predict().mean)


def test_a_scan_goes_on_from_its_last_state():
    def garch(m, y):
        m.floor, m.share = po.HalfNormal(1), po.Beta(2, 2)

        def step(variance, value):
            return m.floor + 0.2 * value**2 + 0.8 * m.share * variance, variance

        m.observe(y, po.Normal(0, np.sqrt(po.scan(step, 0.25, y)[1])))

    post = po.fit(garch, {"y": Y}, seed=1)
    y = np.hstack([np.tile(Y, (4000, 1)), post.predict(AHEAD).draws.reshape(4000, 6)])
    variance, shocks = 0.25, []
    for value in y.T:
        shocks.append(value / np.sqrt(variance))
        variance = flat(post, "floor") + 0.2 * value**2 + 0.8 * flat(post, "share") * variance
    assert_standard_normal(np.array(shocks[-6:]).T)


def test_a_scan_over_a_predictor_carries_its_state():
    def adstock(m, x, y):
        m.keep = po.Beta(2, 2)
        _, stock = po.scan(lambda s, x: (m.keep * s + x,) * 2, 0.0, x)
        m.observe(y, po.Normal(stock, 1))

    post = po.fit(adstock, {"x": [1.0, 0, 2, 0], "y": [1.0, 0.5, 2, 1]}, seed=1)
    keep = flat(post, "keep")
    found = post.predict({"x": [0.0, 5.0]}, noise=False).draws.reshape(-1, 2)
    assert_allclose(found[:, 1], keep**5 + 2 * keep**3 + 5)
    with pytest.raises(po.DataError, match="'x' is missing"):
        post.predict({"x": [np.nan, 1.0]})


def test_two_outcomes_feed_each_other():
    def pair(m, a, b):
        m.c = po.Normal(0, 1)
        m.observe(a[1:], po.Normal(m.c * b[:-1], 1), name="a")
        m.observe(b[1:], po.Normal(a[:-1], 1), name="b")

    post = po.fit(pair, {"a": Y[:40], "b": Y[40:]}, seed=1)
    a, b = (post.predict({"a": np.zeros(4)}, var=k).draws.reshape(-1, 4) for k in "ab")
    shocks = [a[:, 1:] - flat(post, "c")[:, None] * b[:, :-1], b[:, 1:] - a[:, :-1]]
    assert_standard_normal(np.hstack(shocks))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda y: (y[:-1], y[1:]), "observed as it is"),
        (lambda y: (np.diff(y), y[:-1]), "observed as it is"),
        (lambda y: (y, np.roll(y, 1)), "would change how the fitted"),
        (lambda y: (y[1:], y[:-1] / len(y)), "would change how the fitted"),
        (lambda y: (y[1:], y[:-1] + y[1:] / 2), "its own outcome"),
        (lambda y: (y[1:], y[:-1] - y.mean()), "summary of the outcome"),
    ],
)
def test_what_cannot_be_continued_is_refused(parts, message):
    def model(m, y):
        m.b = po.Normal(0, 1)
        observed, predictor = parts(y)
        m.observe(observed, po.Normal(m.b * predictor, 1))

    with pytest.raises(po.ModelError, match=message):
        po.fit(model, {"y": Y}, seed=1).predict(AHEAD)


def test_a_sum_along_labels_takes_new_ones_only_at_its_end():
    def model(m, t, y):
        m.z = po.Normal(0, 1).per(t)
        m.observe(y, po.Normal(np.cumsum(m.z)[t], 0.1))

    post = po.fit(model, {"t": 2 * np.arange(30), "y": Y[:30]}, seed=1)
    assert_allclose(post.predict({"t": [60, 62]}).sd, np.sqrt([1.02, 2.02]), rtol=0.05)
    with pytest.raises(po.ModelError, match="must come after"):
        post.predict({"t": [3]})


def stock_by_region(m, region, size, x, y):
    m.keep = po.Beta(2, 2)
    goes_on = np.r_[False, region[1:] == region[:-1]]
    _, m.stock = po.scan(lambda s, row: (m.keep * s * row[0] + row[1],) * 2, 0.0, (goes_on, x))
    m.observe(y, po.Normal(m.stock + size, 1))


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    region, size = np.repeat(["west", "east", "north"], 20), np.repeat([0.1, 0.3, 0.2], 20)
    data = {"region": region, "size": size, "x": rng.random(60), "y": rng.normal(1.5, 1, 60)}
    post = po.fit(stock_by_region, data, seed=1)
    return data, post, post.predict(noise=False).draws.reshape(-1, 60)


def test_new_rows_follow_their_own_series(panel):
    _, post, _ = panel
    keep, stock = flat(post, "keep"), post["stock"].draws.reshape(-1, 60)
    new = {"region": ["east", "west", "south", "east"], "size": [0.0] * 4, "x": [1.0, 2, 3, 4]}
    east = keep * stock[:, 39] + 1
    expected = np.c_[east, keep * stock[:, 19] + 2, np.full_like(keep, 3), keep * east + 4]
    assert_allclose(post.predict(new, noise=False).draws.reshape(-1, 4), expected)
    assert_allclose(post.predict(new, var="stock").draws.reshape(-1, 4), expected)


@pytest.mark.parametrize("rows", [[25], [5, 6], [*range(20, 40)], [30, 31, 10, 11], [*range(59)]])
def test_a_slice_of_history_keeps_its_place(panel, rows):
    data, post, fitted = panel
    found = post.predict({name: values[rows] for name, values in data.items()}, noise=False)
    assert_allclose(found.draws.reshape(-1, len(rows)), fitted[:, rows])


def test_all_of_history_in_turns_is_refused(panel):
    data, post, _ = panel
    rows = np.arange(60).reshape(3, 20).T.ravel()
    with pytest.raises(po.DataError, match="Sort them by series"):
        post.predict({name: values[rows] for name, values in data.items()})


def lagged(m, region, y):
    m.c = po.Normal(0, 1)
    goes_on = np.r_[False, region[1:] == region[:-1]]
    m.observe(y, po.Normal(m.c * goes_on * np.concatenate([[0.0], y[:-1]]), 1))


def lagged_given_the_first(m, region, y):
    m.c = po.Normal(0, 1)
    m.observe(y[1:], po.Normal(m.c * (region[1:] == region[:-1]) * y[:-1], 1))


def lagged_without_starts(m, region, y):
    m.c = po.Normal(0, 1)
    m.observe(y[1:], po.Normal(m.c * y[:-1], 1), weights=region[1:] == region[:-1])


PANELS = [lagged, lagged_given_the_first, lagged_without_starts]
REGIONS = {"region": np.repeat([7, 3], 40), "y": Y[:80] + 5}


@pytest.mark.parametrize("model", PANELS)
def test_outcomes_feed_back_within_their_own_series(model):
    y, post = REGIONS["y"], po.fit(model, REGIONS, seed=1)
    found = post.predict({"region": [7, 3, 7]}).draws.reshape(-1, 3)
    before = np.c_[np.full((len(found), 2), [y[39], y[79]]), found[:, 0]]
    assert_standard_normal(found - flat(post, "c")[:, None] * before)


def test_rows_that_are_held_out_by_their_weights_are_no_other_series():
    def model(m, is_used, y):
        m.c = po.Normal(0, 1)
        m.observe(y[1:], po.Normal(m.c * y[:-1], 1), weights=is_used[1:])

    post = po.fit(model, {"is_used": np.repeat([1, 0], 40), "y": REGIONS["y"]}, seed=1)
    found = post.predict({"is_used": [1]}, noise=False).draws.ravel()
    assert_allclose(found, flat(post, "c") * REGIONS["y"][-1])


def test_a_series_that_runs_through_two_regimes_goes_on_from_its_end():
    def model(m, region, y):
        m.c = po.Normal(0, 1)
        m.observe(y[1:], po.Normal(m.c * y[:-1] + 0.01 * region[1:], 1))

    post = po.fit(model, REGIONS, seed=1)
    found = post.predict({"region": [7]}, noise=False).draws.ravel()
    assert_allclose(found, flat(post, "c") * REGIONS["y"][-1] + 0.07)


@pytest.mark.parametrize("model", PANELS)
def test_an_update_continues_each_series(model):
    is_early = np.arange(80) % 40 < 30
    early, late = ({k: x[rows] for k, x in REGIONS.items()} for rows in (is_early, ~is_early))
    updated, whole = po.fit(model, early, seed=1).update(late), po.fit(model, REGIONS, seed=1)
    assert_allclose(updated["c"].mean, whole["c"].mean)
    means = [post.predict({"region": [7, 3]}, noise=False).mean for post in (updated, whole)]
    assert_allclose(*means)


def test_short_series_that_match_their_past_by_chance_still_follow_it():
    rng = np.random.default_rng(0)
    panel = {"region": np.repeat(np.arange(40), 3), "size": np.zeros(120)}
    old, new = (panel | {"x": rng.random(120), "y": rng.integers(2, size=120)} for _ in range(2))
    post = po.fit(stock_by_region, old, seed=1)
    ahead = post.predict(new | {"y": np.full(120, np.nan)}, noise=False).mean
    assert_allclose(post.predict(new, noise=False).mean, ahead)
    # Given with the whole past, a series whose outcome never changed keeps its place too.
    both = {k: np.c_[old[k].reshape(40, 3), new[k].reshape(40, 3)].ravel() for k in old}
    assert_allclose(post.predict(both, noise=False).mean.reshape(40, 6)[:, 3:].ravel(), ahead)

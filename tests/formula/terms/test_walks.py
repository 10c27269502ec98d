"""rw(), against the covariances of Brownian motion and of its double sum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.errors import DataError, ModelError
from tests.formula.terms.gaussian_twin import covariance, model_of

TIMES = np.array([0, 1, 2, 5, 6, 7, 8, 11.0])
ROWS = pd.DataFrame({"t": TIMES, "y": [3.0, 1, 4, 1, 5, 9, 2, 6]})


def contrasts(matrix, times, order):
    """A covariance without the part that a constant, or a line, takes up."""
    free = np.vander(times, order)
    projection = np.eye(len(times)) - free @ np.linalg.pinv(free)
    return projection @ matrix @ projection


@pytest.mark.parametrize("others", [[], [3.5], [-3, -1, 0.25, 3, 4.5, 12, 20]])
def test_order_one_is_brownian_motion_before_between_and_after_the_times(others):
    times = np.r_[others, TIMES[::-1]]
    found = covariance("y ~ rw(t)", ROWS, {"sd(rw(t))": 2}, new={"t": times})
    expected = 4 * np.minimum.outer(times + 3, times + 3)
    assert_allclose(contrasts(found, times, 1), contrasts(expected, times, 1), atol=1e-9)


@pytest.mark.parametrize("others", [[], [-3, -1, 3, 4, 12, 20]])
def test_order_two_has_independent_second_differences(others):
    times = np.r_[others, TIMES]
    found = covariance("y ~ rw(t, order=2)", ROWS, {"sd": 2}, new={"t": times})
    ramps = np.maximum(times[:, None] - np.arange(-3, 21), 0)
    assert_allclose(contrasts(found, times, 2), contrasts(4 * ramps @ ramps.T, times, 2), atol=1e-7)


def test_order_two_at_uneven_times_is_nearly_integrated_brownian_motion():
    times = np.sort(np.random.default_rng(0).uniform(0, 1, 40))
    found = covariance("y ~ rw(t, 2)", {"t": times, "y": np.sin(times)}, {"sd": 1})
    steps = times / np.diff(times).min()
    low, high = np.minimum.outer(steps, steps), np.maximum.outer(steps, steps)
    expected = contrasts(low**2 * (high / 2 - low / 6), times, 2)
    assert_allclose(contrasts(found, times, 2), expected, atol=1e-3 * expected.max())


def test_months_count_as_even_steps():
    months = (np.datetime64("2023-11") + TIMES.astype(int)).astype("datetime64[D]")
    by_dates = covariance("y ~ rw(t)", ROWS.assign(t=months), {"sd": 1}, new={"t": ["2025-01-01"]})
    assert_allclose(by_dates, covariance("y ~ rw(t)", ROWS, {"sd": 1}, new={"t": [14]}))


@pytest.mark.parametrize("order", [1, 2])
def test_default_priors_do_not_depend_on_the_unit_of_time(order):
    formula = f"y ~ rw(t, order={order})"
    priors = [model_of(formula, ROWS.assign(t=TIMES * unit + 7)).priors for unit in (1, 60)]
    assert repr(priors[0]) == repr(priors[1])


def test_a_long_series_keeps_a_precision_that_can_be_factored():
    model = model_of("y ~ rw(t, order=2)", {"t": np.arange(9000), "y": np.sin(np.arange(9000))})
    assert model.recorded["rw(t)"].shape == (9000,)


def test_an_update_takes_later_times_in_the_first_steps():
    first = po.fit("y ~ rw(t)", ROWS, priors={"sd": 1, "sigma": 1}, seed=1, draws=250)
    later = first.update({"t": [11.5, 12.0], "y": [4.0, 5.0]})
    assert list(later["rw(t)"].labels) == [*TIMES, 11.5, 12]
    assert "A step of rw(t) is 1." in later.model.notes
    with pytest.raises(ModelError, match="has no slope in 't'"):
        later.effect("t")


@pytest.mark.parametrize(
    ("formula", "rows", "message"),
    [
        ("y ~ rw(t, order=3)", ROWS, "from 1 to 2"),
        ("y ~ rw(t, order=2)", ROWS[:3], "needs 4 different times"),
        ("y ~ rw(t)", ROWS.assign(t=list("abcdefgh")), "'t' is 'a'"),
        ("y ~ rw(t):t", ROWS, "cannot be part of an interaction"),
    ],
)
def test_a_mistake_is_named(formula, rows, message):
    with pytest.raises((DataError, ModelError), match=message):
        model_of(formula, rows)


@pytest.mark.parametrize("later", [[5000], range(3650, 3680)], ids=["a stray time", "two bursts"])
def test_a_smooth_walk_follows_times_that_come_in_bursts(later):
    times = np.r_[0:30, later]
    found = covariance(
        "y ~ rw(t, order=2)", {"t": times, "y": np.sin(times)}, {"sd": 1, "slope(rw(t))": 0}
    )
    bends = np.diff(np.eye(len(times))[:30], n=2, axis=0)
    assert_allclose(bends @ found @ bends.T, np.eye(28), atol=1e-3)


def test_bursts_too_far_apart_for_a_smooth_walk_are_refused():
    times = np.r_[0:30, 10**6]
    with pytest.raises(po.DataError, match="Check for a stray time"):
        model_of("y ~ rw(t, order=2)", {"t": times, "y": np.sin(times)})

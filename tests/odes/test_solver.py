"""Solutions against closed forms and SciPy, and their gradients against differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.special import ndtr

import posteriori as po
from posteriori.codegen.kernel import Kernel
from posteriori.graph import as_node, evaluate, symbol, value_and_gradient

TIMES = np.array([3.0, 0.0, 12.5, 0.4, 3.0, 7.0, 20.0, 5.05])  # unsorted, with a repeat
SUBJECT = np.array([0, 1, 1, 0, 1, 0, 0, 1])


def predator_prey(x):
    def derivative(t, state):
        prey, predators = state
        return [(x[0] - x[1] * predators) * prey, (x[2] * prey - x[3]) * predators]

    return derivative, x[4:6], TIMES


def epidemic(x):
    def derivative(t, state):
        infections = x[0] * state[0] * state[1] / 1e6
        return np.array([-infections, infections - x[1] * state[1], x[1] * state[1]])

    return derivative, [1e6 - x[2], x[2], 0], TIMES


def robertson(x):
    def derivative(t, y):
        back, forth, onward = 1e4 * x[1] * y[1] * y[2], x[0] * y[0], 3e7 * x[2] * y[1] ** 2
        return np.stack([back - forth, forth - back - onward, onward])

    return derivative, [1, 0, 0], np.geomspace(1e-4, 4e6, 12)


def van_der_pol(x):
    return lambda t, y: [y[1], 100 * x[0] * (1 - y[0] ** 2) * y[1] - y[0]], [x[1], 0], 10 * TIMES


def saturating(x):
    def derivative(t, y):
        return [1 + np.sin(x[0] * t) - y[0], y[0] ** x[1] / (1 + y[0] ** x[1]) - y[1]]

    return derivative, [0, 0], TIMES


def linear(x):
    return lambda t, y: x[:4].reshape(2, 2) @ y, np.array([1.0, 2.0]), TIMES


SYSTEMS = {
    predator_prey: [0.55, 0.028, 0.024, 0.8, 33, 6],
    epidemic: [1.5, 0.4, 3],
    robertson: [0.04, 1, 1],
    van_der_pol: [1, 2],
    saturating: [0.7, 1.6],
    linear: [-0.3, 0.2, 0.1, -0.4],
}


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.__name__)
def test_solution_matches_scipy(system):
    derivative, start, times = system(np.array(SYSTEMS[system], float))
    distinct, back = np.unique(times, return_inverse=True)
    reference = solve_ivp(
        derivative, (0, times.max()), start, "LSODA", distinct, rtol=1e-11, atol=1e-18
    )
    assert_allclose(po.ode(derivative, start, times), reference.y.T[back], rtol=2e-4, atol=1e-15)


def assert_gradient_matches_differences(solution, point):
    """For a weighted sum of `solution(x, **options)`, compiled and by its slow twin."""
    point, x = np.array(point, float), symbol("x", (len(point),))
    exact = solution(point, tolerance=1e-11, max_steps=10**6)
    weights = np.random.default_rng(0).uniform(1, 2, exact.shape) / np.abs(exact).max(0)
    total = as_node(np.sum(weights * solution(x)))

    def finely(at):
        return np.sum(weights * solution(at, tolerance=1e-11, max_steps=10**6))

    rises = [(finely(point + step) - finely(point - step)) / 2e-5 for step in np.diag(1e-5 * point)]
    value, gradient = Kernel(total, x)(point)
    assert_allclose(value, evaluate([total], {x: point})[0], rtol=1e-9)
    # The sensitivities of van der Pol's oscillator lose three digits in its jump.
    assert_allclose(gradient * point, rises, rtol=3e-3, atol=1e-4)
    assert_allclose(evaluate(value_and_gradient(total, x), {x: point})[1], gradient, rtol=1e-7)


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.__name__)
def test_gradient_matches_differences(system):
    assert_gradient_matches_differences(
        lambda x, **options: po.ode(*system(x), **options), SYSTEMS[system]
    )


def absorbed(dose, ka, ke, t):
    """The amount in the blood of a one-compartment model."""
    t = np.maximum(t, 0)
    return dose * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))


def by_subject(x, **options):
    ka, ke = x[:2][SUBJECT], x[2]

    def derivative(t, state):
        gut, blood = state
        return -ka * gut, ka * gut - ke * blood

    return po.ode(derivative, (4.0 + SUBJECT, 0), TIMES, start_time=x[3], **options)[1]


def test_each_row_has_the_solution_for_its_own_values():
    x, point = symbol("x", (4,)), np.array([1.5, 0.8, 0.1, 0.7])
    expected = absorbed(4.0 + SUBJECT, point[SUBJECT], 0.1, TIMES - 0.7)
    assert_allclose(evaluate([by_subject(x)], {x: point})[0], expected, rtol=1e-5)
    assert_gradient_matches_differences(
        lambda at, **options: (
            evaluate([by_subject(x, **options)], {x: at})[0]
            if isinstance(at, np.ndarray)
            else by_subject(at)
        ),
        point,
    )


def infused(starts, length, rate=0.3):
    """The response of y' = -rate y to doses of 1 that flow in over so long."""
    since = TIMES[:, None] - starts
    ended, begun = np.maximum(since - length, 0), np.maximum(since, 0)
    return (np.exp(-rate * ended) - np.exp(-rate * begun)).sum(1) / rate / length


DOSES = np.array([0, 5, 11.3])
FORCINGS = {
    "step": (lambda t: np.where(t > 5, 1e-3, 0), infused(5, 1000)),
    "brief": (lambda t: 1e4 * ((t >= 5) & (t < 5.0001)), infused(5, 1e-4)),
    "around": (lambda t: 500 * (abs(t - 5.001) < 0.001), infused(5, 0.002)),
    "listed": (lambda t: 10 * np.sum((t > DOSES) & (t <= DOSES + 0.1)), infused(DOSES, 0.1)),
    "repeated": (lambda t: 100 * (t % 2.5 < 0.01), infused(2.5 * np.arange(9), 0.01)),
    "ramps": (
        lambda t: np.interp(t, [0, 9, 9 + 1e-6, 9.1, 9.1 + 1e-6], [0, 0, 10, 10, 0]),
        infused(9, 0.1),
    ),
    "wave": (
        lambda t: 1.5 * (np.sin(np.pi * t) > 0.5),
        infused(1 / 6 + 2 * np.arange(10), 2 / 3),
    ),
}


@pytest.mark.parametrize("name", FORCINGS)
@pytest.mark.parametrize("is_stiff", [False, True])
def test_a_forcing_that_jumps_is_never_passed_over(name, is_stiff):
    forcing, expected = FORCINGS[name]

    def derivative(t, y):
        return forcing(t) - 0.3 * y[0], 1e6 * is_stiff * (y[0] - y[1])

    assert_allclose(po.ode(derivative, (0, 0), TIMES)[0], expected, rtol=3e-5, atol=1e-9)


def test_a_smooth_pulse_is_met():
    solved = po.ode(lambda t, y: np.exp(-50 * (t - 11) ** 2) * 10 / np.sqrt(2 * np.pi), 0, TIMES)
    assert_allclose(solved, ndtr((TIMES - 11) * 10), atol=1e-5)


def test_each_row_may_have_its_own_times_of_doses():
    starts = np.array([[1, 4], [0.2, 9]])[SUBJECT]

    def derivative(t, y):
        return 2 * np.sum((t > starts) & (t < starts + 0.5), axis=1) - 0.3 * y

    assert_allclose(po.ode(derivative, 0, TIMES), infused(starts, 0.5), rtol=1e-5)


def test_the_time_of_a_jump_has_a_gradient():
    def solution(x, **options):
        def derivative(t, y):
            return np.where((t > x[0]) & (t % x[2] < 1.3), x[1], 0) - 0.3 * y

        return po.ode(derivative, 1, TIMES, **options)

    assert_gradient_matches_differences(solution, [0.6, 2, 4.4])


def test_a_state_may_pass_a_threshold():
    def derivative(t, y):
        return np.where(y[0] > 0, -1, 0), np.where(y[0] < 2, 1, 0)

    left, gained = po.ode(derivative, (6, 0), TIMES)
    assert_allclose(left, np.maximum(6 - TIMES, 0), atol=1e-3)
    assert_allclose(gained, np.maximum(TIMES - 4, 0), atol=1e-3)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(-12, 12), st.floats(-6, 6))
def test_accuracy_does_not_depend_on_units(log_rate, log_amount, log_unit):
    amount, unit = 10**log_amount, 10**log_unit
    x = symbol("x", (2,))
    blood = po.ode(lambda y: (-x[0] * y[0], x[0] * y[0] - x[1] * y[1]), (amount, 0), TIMES * unit)[
        1
    ]
    rates = np.array([10**log_rate, 0.123])
    (found,) = evaluate([blood], {x: rates / unit})
    assert_allclose(found, absorbed(amount, *rates, TIMES), rtol=5e-5)


def test_a_row_does_not_depend_on_the_other_times():
    derivative, start, _ = predator_prey(SYSTEMS[predator_prey])
    assert_array_equal(
        po.ode(derivative, start, TIMES)[[2, 6]], po.ode(derivative, start, [12.5, 20, 1])[:2]
    )


def test_a_failure_is_nan_from_there_on():
    assert_allclose(po.ode(lambda y: y**2, 1, [0.5, 1.5, 9]), [2, np.nan, np.nan], rtol=1e-5)
    assert_allclose(po.ode(lambda y: np.sqrt(y), -1, [0, 1]), [-1, np.nan])
    assert np.isnan(po.ode(lambda y: (y[1], -1e12 * y[0]), (1, 0), 1000.0)[0])
    assert np.isnan(po.ode(lambda t, y: t % 1e-9 < 5e-10, 0, 1000.0))
    assert_allclose(po.ode(lambda y: -y, 1, [np.nan, 1, np.inf]), [np.nan, 1 / np.e, np.nan], 1e-5)


@pytest.mark.parametrize(
    "derivative", [lambda t, y: t * y, lambda y, t: t * y, lambda y, time, k=1: k * time * y]
)
def test_names_tell_the_order_of_arguments(derivative):
    assert_allclose(po.ode(derivative, 2, [1, 0.5]), 2 * np.exp([0.5, 0.125]), rtol=1e-5)


def test_the_result_has_the_form_of_the_start():
    one, several = po.ode(lambda y: (-y[0], -y[1]), (1, np.ones((2, 3))), TIMES)
    assert (one.shape, several.shape) == ((8,), (8, 2, 3))
    assert_allclose(several[:, 1, 2], one)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda y: -y, 1, [1900, 1920]), "start_time=1900"),
        ((lambda y: -y, 1, [2, -1]), "row 1 .* before the start"),
        ((lambda y: -y, 1, np.array(["2020-01-01"], "M8[D]")), "dates into days"),
        ((lambda y: -y, 1, symbol("x", (2,))), "must be data"),
        ((lambda y: [y[0]], [1, 2], TIMES), "1 slopes for 2 states"),
        ((lambda y: None, 1, TIMES), "must return"),
        ((lambda t, y, theta: y, 1, TIMES), r"takes \(t, state\)"),
        ((lambda t, y: (t == 5) - y, 1, TIMES), "lasts no time"),
        ((lambda y: -y * np.ones(3), 1, TIMES), "state that is one number"),
        ((lambda y: -y, np.ones(300), TIMES), "may have 1 to 200"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    with pytest.raises((po.ModelError, po.DataError), match=message):
        po.ode(*arguments)


@pytest.mark.parametrize("uptake", [1.5, 1e5])
def test_a_state_that_has_all_but_vanished_keeps_its_logarithm(uptake):
    times = np.arange(20.0, 280, 20)
    _, blood = po.ode(lambda y: (-uptake * y[0], uptake * y[0] - 0.2 * y[1]), (1, 0), times)
    assert_allclose(blood, absorbed(1, uptake, 0.2, times), rtol=0.05)


def test_a_state_that_only_rounding_keeps_from_zero_does_not_stall_the_solver():
    def spring(state):
        place, speed, smoothed = state
        return speed, 0.7 - 2.3 * place - speed, speed - smoothed

    assert_allclose(po.ode(spring, [1, 0, 0], 2000.0), [0.7 / 2.3, 0, 0], atol=1e-6)


def test_looking_up_a_forcing_by_the_day_is_refused_with_a_way_that_works():
    rain = np.array([1.0, 5, 2])
    with pytest.raises(po.ModelError, match=r"np\.interp\(np\.floor\(t\)"):
        po.ode(lambda t, y: rain[np.floor(t).astype(int)], 0.0, [1, 2.5])

    def derivative(t, y):
        return np.interp(np.floor(t), range(3), rain) + ((t > 1) & (t < 2)).astype(int)

    assert_allclose(po.ode(derivative, 0.0, [1, 2.5]), [1, 8], rtol=1e-5)

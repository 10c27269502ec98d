"""The compiled Kalman filter and smoother of a Matérn process in one input.

Time is in units of length/√(2 nu), and the process has variance 1. Its state is the value and up
to two derivatives, with stationary covariance P0. The filter keeps the mean m and D = P0 - P; the
smoother keeps Bryson and Frazier's adjoints, which need no inverse. Vectors and matrices are tuples
of three. The length of the tuple `order` is known when compiling, so unused entries cost nothing.
"""

import math

import numpy as np

from posteriori.methods.compiled import entry_point, helper

Order = tuple[int, ...]
Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]

_ZEROS = (0.0, 0.0, 0.0)


@helper
def _dot(order: Order, a: Vector, b: Vector) -> float:
    total = a[0] * b[0]
    if len(order) > 1:
        total += a[1] * b[1]
    if len(order) > 2:
        total += a[2] * b[2]
    return total


@helper
def _times(order: Order, matrix: Matrix, vector: Vector) -> Vector:
    return (
        _dot(order, matrix[0], vector),
        _dot(order, matrix[1], vector) if len(order) > 1 else 0.0,
        _dot(order, matrix[2], vector) if len(order) > 2 else 0.0,
    )


@helper
def _sandwich(order: Order, a: Matrix, s: Matrix) -> Matrix:
    """A S A' for a symmetric S."""
    first = _times(order, a, _times(order, s, a[0]))
    second = _times(order, a, _times(order, s, a[1])) if len(order) > 1 else _ZEROS
    last = _dot(order, a[2], _times(order, s, a[2])) if len(order) > 2 else 0.0
    return first, (first[1], second[1], second[2]), (first[2], second[2], last)


@helper
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@helper
def _flipped(a: Matrix) -> Matrix:
    return (a[0][0], a[1][0], a[2][0]), (a[0][1], a[1][1], a[2][1]), (a[0][2], a[1][2], a[2][2])


@helper
def _transition(order: Order, gap: float) -> Matrix:
    """A = exp(-u)(I + Nu + N²u²/2), where N - I is the companion matrix of (s + 1)^order."""
    u = min(gap, 100.0)
    e = math.exp(-u)
    a = e * u
    if len(order) < 3:
        return (e + a if len(order) == 2 else e, a, 0.0), (-a, e - a, 0.0), _ZEROS
    b = a * u / 2
    return (
        (e + a + b, a + 2 * b, b),
        (-b, e + a - 2 * b, a - b),
        (b - a, 2 * b - 3 * a, e - 2 * a + b),
    )


@helper
def _with_value(order: Order, explained: Vector) -> Vector:
    """The state's covariance with the value, from the first row of D."""
    return 1.0 - explained[0], -explained[1], -1 / 3 - explained[2] if len(order) > 2 else 0.0


@helper
def _store(order: Order, row: np.ndarray, vector: Vector, matrix: Matrix) -> None:
    row[0], row[1] = vector[0], matrix[0][0]
    if len(order) > 1:
        row[2], row[3], row[4] = vector[1], matrix[0][1], matrix[1][1]
    if len(order) > 2:
        row[5], row[6], row[7], row[8] = vector[2], matrix[0][2], matrix[1][2], matrix[2][2]


@helper
def _load(order: Order, row: np.ndarray) -> tuple[Vector, Matrix]:
    b, ab, bb = (row[2], row[3], row[4]) if len(order) > 1 else _ZEROS
    c, ac, bc, cc = (row[5], row[6], row[7], row[8]) if len(order) > 2 else (0.0, 0.0, 0.0, 0.0)
    return (row[0], b, c), ((row[1], ab, ac), (ab, bb, bc), (ac, bc, cc))


@entry_point
def forward(
    order: Order, t: np.ndarray, y: np.ndarray, rate: float, noise: float, states: np.ndarray
) -> tuple[float, float]:
    """Σ log s and Σ e²/s, over the errors e of one-step forecasts with variances s.

    If `states` has rows, it receives m and D after each observation.
    """
    mean, explained = _ZEROS, (_ZEROS, _ZEROS, _ZEROS)
    logs, product, squares, before = 0.0, 1.0, 0.0, t[0]
    for i in range(len(t)):
        step = _transition(order, rate * (t[i] - before))
        mean, explained, before = _times(order, step, mean), _sandwich(order, step, explained), t[i]
        shared = _with_value(order, explained[0])
        spread, error = shared[0] + noise, y[i] - mean[0]
        inverse = 1 / spread
        mean = _plus(mean, error * inverse, shared)
        explained = (
            _plus(explained[0], shared[0] * inverse, shared),
            _plus(explained[1], shared[1] * inverse, shared),
            _plus(explained[2], shared[2] * inverse, shared),
        )
        squares += error * error * inverse
        product *= spread if spread > 0 else np.nan
        if not 1e-200 < product < 1e200:
            logs, product = logs + math.log(product), 1.0
        if len(states):
            _store(order, states[i], mean, explained)
    return logs + math.log(product), squares


@entry_point
def smooth(
    order: Order,
    t: np.ndarray,
    y: np.ndarray,
    rate: float,
    noise: float,
    states: np.ndarray,
    adjoints: np.ndarray,
) -> None:
    """Fill in what the observations from i on say about the state forecast for t[i].

    With those adjoints v and V, the posterior has mean m + P v and covariance P - P V P.
    """
    vector, matrix = _ZEROS, (_ZEROS, _ZEROS, _ZEROS)
    for i in range(len(t) - 1, -1, -1):
        step = _transition(order, rate * (t[i] - t[max(i - 1, 0)]))
        mean, explained = _load(order, states[i - 1]) if i else (_ZEROS, (_ZEROS, _ZEROS, _ZEROS))
        shared = _with_value(order, _times(order, step, _times(order, explained, step[0])))
        inverse, error = 1 / (shared[0] + noise), y[i] - _dot(order, step[0], mean)
        vector = (vector[0] + inverse * (error - _dot(order, shared, vector)), vector[1], vector[2])
        # V becomes C'VC + H'H/s, where only the first column of C = I - gain · H is not I's.
        kept = (noise * inverse, -shared[1] * inverse, -shared[2] * inverse)
        edge = _times(order, matrix, kept)
        matrix = (
            (_dot(order, kept, edge) + inverse, edge[1], edge[2]),
            (edge[1], matrix[1][1], matrix[1][2]),
            (edge[2], matrix[2][1], matrix[2][2]),
        )
        _store(order, adjoints[i], vector, matrix)
        back = _flipped(step)
        vector, matrix = _times(order, back, vector), _sandwich(order, back, matrix)


@entry_point
def interpolate(
    order: Order,
    t: np.ndarray,
    rate: float,
    states: np.ndarray,
    adjoints: np.ndarray,
    times: np.ndarray,
    following: np.ndarray,
    moments: np.ndarray,
) -> None:
    """The mean and variance at `times`, each of which comes just before t[following]."""
    for k in range(len(times)):
        i, centre, shared = following[k], 0.0, _with_value(order, _ZEROS)
        if i > 0:
            step = _transition(order, rate * (times[k] - t[i - 1]))
            mean, explained = _load(order, states[i - 1])
            centre = _dot(order, step[0], mean)
            shared = _with_value(order, _times(order, step, _times(order, explained, step[0])))
        variance = shared[0]
        if i < len(t):
            shared = _times(order, _transition(order, rate * (t[i] - times[k])), shared)
            vector, matrix = _load(order, adjoints[i])
            centre += _dot(order, shared, vector)
            variance -= _dot(order, shared, _times(order, matrix, shared))
        moments[0, k], moments[1, k] = centre, variance

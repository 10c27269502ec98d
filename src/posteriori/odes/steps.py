"""One step of the explicit method or of the implicit one, with its error.

Only the states decide on errors and iterations, never their sensitivities. So a solution is the
same with its gradient as without.
"""

import math

from posteriori.jit import inner_helper
from posteriori.odes.pointers import Floats, System, after, call
from posteriori.odes.tableaus import (
    BASE,
    DIAGONAL,
    END_SLOPE,
    EXPLICIT_ERROR,
    EXPLICIT_INTERPOLATION,
    IMPLICIT_ERROR,
    IMPLICIT_STAGES,
    IMPLICIT_TIMES,
    NEW,
    PEAKS,
    ROUNDING,
    SCRATCH,
    STATE,
)

# In any unit, a state below this is taken for 0.
_NEGLIGIBLE = 1e-40
# A state that has decayed below the floor still keeps this relative error in a step, down to the
# second share of the highest peak. So it keeps its sign, and its logarithm can be forecast.
_COARSE_TOLERANCE = 1e-3
_DEEPEST = 1e-30
# Of a slope's terms: the most that rounding can plausibly add to the estimate of an error
_ROUNDING_SHARE = 1e-13
# Of the tolerance. The method's weights magnify an error in a stage up to 30 times.
_NEWTON_SHARE = 0.003
_MOST_NEWTON_STEPS = 10


@inner_helper
def row_of(system: System, row: int) -> Floats:
    """A row of the solver's table."""
    return after(system.table, row * system.size)


@inner_helper
def in_tolerances(system: System, error: Floats, new: Floats) -> float:
    """The largest error of any state, as a multiple of what it may be. NaN counts as infinite."""
    state, peaks = row_of(system, STATE), row_of(system, PEAKS)
    rounding, highest = row_of(system, ROUNDING), 0.0
    for i in range(system.states):
        highest = max(highest, peaks[i])
    # A state that has yet to leave 0 has no peak of its own.
    least = system.floor**3 * highest + _NEGLIGIBLE
    largest = 0.0
    for i in range(system.states):
        size = max(abs(state[i]), abs(new[i])) + system.floor * peaks[i] + least
        allowed = system.tolerance * size
        if abs(new[i]) < system.floor * peaks[i]:
            coarse = _COARSE_TOLERANCE * max(abs(state[i]), abs(new[i])) + _DEEPEST * highest
            allowed = min(allowed, coarse + rounding[i])
        share = abs(error[i]) / allowed
        if not (share < math.inf and abs(new[i]) < math.inf):
            return math.inf
        largest = max(largest, share)
    return largest


@inner_helper
def update_rounding(system: System, t: float, h: float) -> None:
    """Keep how much of each state's error in this step may be rounding.

    One state passes its noise on to others, so all get the largest share of any peak.
    """
    rounding, peaks = row_of(system, ROUNDING), row_of(system, PEAKS)
    call(system.term_sizes, t, 0.0, row_of(system, STATE), system.inputs, rounding)
    share = 0.0
    for i in range(system.states):
        if peaks[i] > 0:
            share = max(share, rounding[i] / peaks[i])
    for i in range(system.states):
        rounding[i] = _ROUNDING_SHARE * h * share * peaks[i]


@inner_helper
def explicit_step(system: System, t: float, h: float) -> float:
    """Fill the stages' slopes and the new state. Returns the error in tolerances."""
    table, error = system.table, row_of(system, BASE)
    call(system.explicit_step, t, h, row_of(system, STATE), system.inputs, table)
    for i in range(system.states):
        total = 0.0
        for stage in range(len(EXPLICIT_ERROR)):
            total += EXPLICIT_ERROR[stage] * table[stage * system.size + i]
        error[i] = h * total
    return in_tolerances(system, error, row_of(system, NEW))


@inner_helper
def fastest_rate(system: System) -> float:
    """About the largest eigenvalue of ∂f/∂y, from an explicit step's two stages at its end."""
    last, before = row_of(system, END_SLOPE), row_of(system, END_SLOPE - 1)
    new, other = row_of(system, NEW), row_of(system, SCRATCH)
    rise, run = 0.0, 0.0
    for i in range(system.states):
        rise += abs(last[i] - before[i])
        run += abs(new[i] - other[i])
    return rise / run if run > 0 else 0.0


@inner_helper
def interpolate(system: System, h: float, share: float, result: Floats) -> None:
    """The state after this share of an explicit step."""
    table, state, new = system.table, row_of(system, STATE), row_of(system, NEW)
    rest = 1 - share
    for i in range(system.size):
        quartic = 0.0
        for stage in range(len(EXPLICIT_INTERPOLATION)):
            quartic += EXPLICIT_INTERPOLATION[stage] * table[stage * system.size + i]
        change = new[i] - state[i]
        at_start = h * table[i] - change
        at_end = change - h * table[END_SLOPE * system.size + i] - at_start
        bend = at_start + share * (at_end + rest * h * quartic)
        result[i] = state[i] + share * (change + rest * bend)


@inner_helper
def update_jacobian(system: System, t: float) -> float:
    """Keep ∂f/∂y at the present state. Returns a bound on its eigenvalues."""
    call(system.jacobian, t, 0.0, row_of(system, STATE), system.inputs, system.matrices)
    bound = 0.0
    for i in range(system.states):
        total = 0.0
        for j in range(system.states):
            total += abs(system.matrices[i * system.states + j])
        bound = max(bound, total)
    return bound


@inner_helper
def _invert(system: System, weight: float) -> Floats:
    """The inverse of I - weight ∂f/∂y, by Gauss-Jordan elimination with pivoting."""
    n, jacobian = system.states, system.matrices
    matrix, inverse = after(jacobian, n * n), after(jacobian, 2 * n * n)
    for i in range(n):
        for j in range(n):
            inverse[i * n + j] = 1.0 if i == j else 0.0
            matrix[i * n + j] = inverse[i * n + j] - weight * jacobian[i * n + j]
    for column in range(n):
        pivot = column
        for i in range(column + 1, n):
            if abs(matrix[i * n + column]) > abs(matrix[pivot * n + column]):
                pivot = i
        scale = 1 / matrix[pivot * n + column]
        for j in range(n):
            here, there = column * n + j, pivot * n + j
            matrix[there], matrix[here] = matrix[here], matrix[there] * scale
            inverse[there], inverse[here] = inverse[here], inverse[there] * scale
        for i in range(n):
            multiple = matrix[i * n + column]
            if i != column and multiple != 0:
                for j in range(n):
                    matrix[i * n + j] -= multiple * matrix[column * n + j]
                    inverse[i * n + j] -= multiple * inverse[column * n + j]
    return inverse


@inner_helper
def _multiply(matrix: Floats, n: int, vectors: Floats, size: int, result: Floats) -> None:
    """The matrix times each vector of n numbers, of which there are `size` in all."""
    for first in range(0, size, n):
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += matrix[i * n + j] * vectors[first + j]
            result[first + i] = total


@inner_helper
def implicit_step(system: System, t: float, h: float, new: Floats) -> float:
    """Write the state after the step to `new`. Returns the error in tolerances.

    Each stage solves Y = base + γ h f(Y) by Newton's method, with the Jacobian that was kept. The
    sensitivities obey the same Jacobian, so they converge in the same iteration.
    """
    size, table, weight = system.size, system.table, DIAGONAL * h
    state, base, residual = row_of(system, STATE), row_of(system, BASE), row_of(system, SCRATCH)
    correction, inverse = row_of(system, END_SLOPE), _invert(system, weight)
    for stage in range(len(IMPLICIT_TIMES)):
        for i in range(size):
            total = 0.0
            for earlier in range(stage):
                total += IMPLICIT_STAGES[stage, earlier] * table[(1 + earlier) * size + i]
            base[i] = state[i] + h * total
            new[i] = base[i] + weight * table[stage * size + i]  # with the last slope, as a guess
        for iteration in range(_MOST_NEWTON_STEPS):
            call(system.slopes, t + IMPLICIT_TIMES[stage] * h, 0.0, new, system.inputs, residual)
            for i in range(size):
                residual[i] = base[i] + weight * residual[i] - new[i]
            _multiply(inverse, system.states, residual, size, correction)
            for i in range(size):
                new[i] += correction[i]
            # The sensitivities follow the states, one iteration behind.
            if iteration and in_tolerances(system, correction, new) < _NEWTON_SHARE:
                break
        else:
            return math.inf
        for i in range(size):
            table[(1 + stage) * size + i] = (new[i] - base[i]) / weight
    for i in range(system.states):
        total = 0.0
        for stage in range(len(IMPLICIT_ERROR)):
            total += IMPLICIT_ERROR[stage] * table[(1 + stage) * size + i]
        residual[i] = h * total
    # The method of order 3 does not damp stiff components, so the inverse must.
    _multiply(inverse, system.states, residual, system.states, correction)
    return in_tolerances(system, correction, new)

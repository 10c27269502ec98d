"""The adaptive solver: steps along each trajectory, and reads off the rows that lie on it.

The steps never depend on the times that are asked for. So a row's result follows from its own
inputs, whichever other rows there are.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numba.core import types

from posteriori.jit import c_function, inner_helper
from posteriori.odes.pointers import Floats, Integers, Pointers, System, after, call
from posteriori.odes.steps import (
    explicit_step,
    fastest_rate,
    implicit_step,
    interpolate,
    row_of,
    update_jacobian,
    update_rounding,
)
from posteriori.odes.tableaus import (
    ASIDE,
    BASE,
    END_SLOPE,
    IMPLICIT_TIMES,
    KEPT,
    NEW,
    PEAKS,
    SCRATCH,
    START,
    START_TIME,
    STATE,
    TABLE_ROWS,
    TIME,
)

_FIRST_STEP = 1e-3  # of the span of the fitted times
# A step is a share of the one that would just meet the tolerance, within these factors of the last.
_SAFETY = 0.9
_LEAST_FACTOR = 0.2
_MOST_FACTOR = 10.0
# Of the time. A step cannot usefully be shorter, and switches are passed at this distance.
_RESOLUTION = 1e-13
# Step times eigenvalue. The explicit method is stable up to 3.3, and accurate only far below that.
_STIFF = 2.0
_NOT_STIFF = 0.5
# Steps that must speak for the other method, beyond those that speak against it
_PATIENCE = 15
_MOST_SPANS = 100  # that earn a forecast further steps

# The places in the integers of `Solver.call_for`: the addresses of the `Routines`, the sizes, and
# from `_ARRAYS` on the strides of the rows and of the draws, the unknown inputs and the rows' order
_SLOPES, _EXPLICIT_STEP, _JACOBIAN, _NEXT_SWITCH, _TERM_SIZES = range(5)
_STATES, _UNKNOWNS, _INPUTS, _ROWS, _DRAWS, _ARRAYS = range(5, 11)
# The places in its settings
_TOLERANCE, _FLOOR, _SPAN, _LONGEST_STEP, _MOST_STEPS, _HAS_SWITCHES = range(6)


class _Rows(NamedTuple):
    """The rows of one draw, in the `order` that brings those of a trajectory together."""

    length: int
    order: Integers
    times: Floats
    time_stride: int
    unknowns: int
    unknown_places: Integers
    result: Floats


class _Layout(NamedTuple):
    """How far apart the rows and the draws of each input lie; 0 if it is the same in all."""

    inputs: int
    row_strides: Integers
    draw_strides: Integers


class _Limits(NamedTuple):
    span: float
    longest_step: float  # as a share of the span
    most_steps: float  # within the span
    has_switches: bool


@inner_helper
def _time_of(rows: _Rows, turn: int) -> float:
    return rows.times[rows.order[turn] * rows.time_stride]


@inner_helper
def _write(system: System, rows: _Rows, turn: int, state: Floats) -> None:
    for i in range(system.size):
        rows.result[i * rows.length + rows.order[turn]] = state[i]


@inner_helper
def _begin(system: System, rows: _Rows) -> None:
    state, peaks = row_of(system, STATE), row_of(system, PEAKS)
    for i in range(system.states):
        state[i] = system.inputs[START + i]
        peaks[i] = abs(state[i])
        for k in range(rows.unknowns):
            state[(1 + k) * system.states + i] = 1.0 if rows.unknown_places[k] == START + i else 0.0


@inner_helper
def _set_off(system: System, rows: _Rows, t: float) -> None:
    """Take the first slope. A later start lowers the state by that slope."""
    state, slope = row_of(system, STATE), system.table
    call(system.slopes, t, 0.0, state, system.inputs, slope)
    if rows.unknowns and rows.unknown_places[0] == START_TIME:
        for i in range(system.states):
            state[system.states + i] = -slope[i]
        call(system.slopes, t, 0.0, state, system.inputs, slope)


@inner_helper
def _pass_switch(system: System, rows: _Rows, before: float, beyond: float) -> None:
    """Cross a jump from f⁻ to f⁺ at the time τ. The sensitivities gain (f⁻ - f⁺) dτ/dθ."""
    state, switch = row_of(system, STATE), row_of(system, BASE)
    old, new = system.table, row_of(system, SCRATCH)
    call(system.slopes, beyond, 0.0, state, system.inputs, new)
    for i in range(system.states):
        state[i] += (beyond - before) * (old[i] + new[i]) / 2
        for k in range(rows.unknowns):
            state[(1 + k) * system.states + i] += (old[i] - new[i]) * switch[1 + k]
    call(system.slopes, beyond, 0.0, state, system.inputs, system.table)


@inner_helper
def _accept(system: System, is_stiff: bool) -> None:
    """The end of the step, and its slope, start the next."""
    state, new, peaks = row_of(system, STATE), row_of(system, NEW), row_of(system, PEAKS)
    slope = row_of(system, len(IMPLICIT_TIMES) if is_stiff else END_SLOPE)
    for i in range(system.size):
        state[i], system.table[i] = new[i], slope[i]
    for i in range(system.states):
        peaks[i] = max(peaks[i], abs(new[i]))


@inner_helper
def _follow(system: System, limits: _Limits, rows: _Rows, turn: int, end: int) -> int:
    """Write the rows of one trajectory, from `turn` to `end`. Returns the first not reached."""
    origin = system.inputs[START_TIME]
    state = row_of(system, STATE)
    _begin(system, rows)
    while turn < end and _time_of(rows, turn) <= origin:
        _write(system, rows, turn, state)
        turn += 1
    t = origin + limits.has_switches * _RESOLUTION * max(abs(origin), limits.span)
    _set_off(system, rows, t)
    for i in range(system.states):
        if not abs(state[i]) + abs(system.table[i]) < math.inf:
            return turn
    proposed, steps, is_stiff, votes = _FIRST_STEP * limits.span, 0, False, 0
    while turn < end:
        steps += 1
        reach = max(limits.span, t - origin)
        if not steps <= limits.most_steps * min(reach / limits.span, _MOST_SPANS):
            break
        h = min(proposed, limits.longest_step * reach)
        if limits.has_switches:
            switch, margin = row_of(system, BASE), _RESOLUTION * max(abs(t), limits.span)
            call(system.next_switch, t, 0.0, state, system.inputs, switch)
            if switch[0] <= 2 * margin:
                before, t = t, t + switch[0] + margin
                _pass_switch(system, rows, before, t)
                continue
            h = min(h, switch[0] - margin)

        update_rounding(system, t, h)
        if is_stiff:
            suits_the_other = h * update_jacobian(system, t) < _NOT_STIFF
            error = implicit_step(system, t, h, row_of(system, NEW))
        else:
            error = explicit_step(system, t, h)
            suits_the_other = h * fastest_rate(system) > _STIFF
        factor = _SAFETY * error ** (-1 / 4 if is_stiff else -1 / 5)
        factor = min(max(factor, _LEAST_FACTOR), _MOST_FACTOR)
        # No step is short enough for a state that a jump takes from 0, so the shortest passes.
        is_shortest = h <= _RESOLUTION * abs(t)
        if is_shortest and error == math.inf:
            break
        if error > 1 and not is_shortest:
            proposed = h * factor
            continue

        first = turn
        while turn < end and _time_of(rows, turn) <= t + h:
            turn += 1
        if not _read_off(system, rows, first, turn, t, h, is_stiff):
            return first
        _accept(system, is_stiff)
        t += h
        was_cut_short = h < proposed and factor > 1
        proposed = max(proposed * was_cut_short, h * factor, _RESOLUTION * abs(t) / 2)
        votes = votes + 1 if suits_the_other else max(votes - 1, 0)
        if votes >= _PATIENCE:
            is_stiff, votes = not is_stiff, 0
            call(system.slopes, t, 0.0, state, system.inputs, system.table)
    return turn


@inner_helper
def _read_off(
    system: System, rows: _Rows, first: int, end: int, t: float, h: float, is_stiff: bool
) -> bool:
    """Write the rows within a step. Returns whether that succeeded."""
    aside, latest = row_of(system, ASIDE), -math.inf
    end_slope, kept = row_of(system, len(IMPLICIT_TIMES)), row_of(system, KEPT)
    if is_stiff:  # a shorter implicit step leads to each row, and overwrites the stages
        for i in range(system.size):
            kept[i] = end_slope[i]
    for turn in range(first, end):
        time = _time_of(rows, turn)
        if time > latest:
            latest = time
            if not is_stiff or time <= t:
                interpolate(system, h, max(time - t, 0.0) / h, aside)
            elif implicit_step(system, t, time - t, aside) == math.inf:
                return False
        _write(system, rows, turn, aside)
    if is_stiff:
        for i in range(system.size):
            end_slope[i] = kept[i]
    return True


@inner_helper
def _input(arrays: Pointers, layout: _Layout, place: int, draw: int, row: int) -> float:
    return arrays[place][draw * layout.draw_strides[place] + row * layout.row_strides[place]]


@inner_helper
def _is_on_trajectory(
    system: System, arrays: Pointers, layout: _Layout, draw: int, row: int
) -> bool:
    for place in range(START_TIME, layout.inputs):
        if _input(arrays, layout, place, draw, row) != system.inputs[place]:
            return False
    return True


@inner_helper
def _solve_draw(
    system: System, limits: _Limits, rows: _Rows, arrays: Pointers, layout: _Layout, draw: int
) -> None:
    first = 0
    while first < rows.length:
        for k in range(layout.inputs):
            system.inputs[k] = _input(arrays, layout, k, draw, rows.order[first])
        end = first + 1
        while (
            end < rows.length
            and _time_of(rows, end - 1) <= _time_of(rows, end) < math.inf
            and _is_on_trajectory(system, arrays, layout, draw, rows.order[end])
        ):
            end += 1
        reached = first
        if system.inputs[TIME] < math.inf:
            reached = _follow(system, limits, rows, first, end)
        failed = row_of(system, ASIDE)
        for i in range(system.size):
            failed[i] = math.nan if i < system.states else 0.0
        for turn in range(reached, end):
            _write(system, rows, turn, failed)
        first = end


def _solve(
    counts: Integers, settings: Floats, arrays: Pointers, result: Floats, work: Floats
) -> None:
    """The routine of a `RowFunction`. `Solver.call_for` lays out the counts and the settings."""
    states, unknowns, inputs = counts[_STATES], counts[_UNKNOWNS], counts[_INPUTS]
    count, draws = counts[_ROWS], counts[_DRAWS]
    layout = _Layout(inputs, after(counts, _ARRAYS), after(counts, _ARRAYS + inputs))
    places = after(layout.draw_strides, inputs)
    size = states * (1 + unknowns)
    table = after(work, inputs)
    matrices = after(table, TABLE_ROWS * size)
    system = System(
        slopes=counts[_SLOPES],
        explicit_step=counts[_EXPLICIT_STEP],
        jacobian=counts[_JACOBIAN],
        next_switch=counts[_NEXT_SWITCH],
        term_sizes=counts[_TERM_SIZES],
        states=states,
        size=size,
        tolerance=settings[_TOLERANCE],
        floor=settings[_FLOOR],
        inputs=work,
        table=table,
        matrices=matrices,
    )
    limits = _Limits(
        settings[_SPAN], settings[_LONGEST_STEP], settings[_MOST_STEPS], settings[_HAS_SWITCHES] > 0
    )
    for draw in range(draws):
        times = after(arrays[TIME], draw * layout.draw_strides[TIME])
        own = after(result, draw * size * count)
        order = after(places, unknowns)
        rows = _Rows(count, order, times, layout.row_strides[TIME], unknowns, places, own)
        _solve_draw(system, limits, rows, arrays, layout, draw)


_FLOATS = types.CPointer(types.float64)
SOLVE = c_function(
    _solve,
    types.void(types.CPointer(types.int64), _FLOATS, types.CPointer(_FLOATS), _FLOATS, _FLOATS),
)

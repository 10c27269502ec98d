"""`ode`: the solution of ordinary differential equations, for a model function."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import DataError, ModelError, RowNumber
from posteriori.graph import Node, OperandLike, Shape, as_node, evaluate, symbol, symbols_in
from posteriori.graph.by_row import by_row
from posteriori.graph.labels import with_labels
from posteriori.graph.node import Placeholder
from posteriori.graph.structure import positions_of, reshape, take
from posteriori.model.columns import Memory
from posteriori.model.reuse.opaque import revealed
from posteriori.model.tracing import running_memory
from posteriori.odes.reading import MOST_STATES, read_equations
from posteriori.odes.solver import REFINEMENTS, Solver, by_trajectory

_NAMES_OF_TIME = frozenset({"t", "_t", "time", "_time", "times", "age", "day"})
# Times that begin this many times their own range from 0 are likely to be years or clock times.
_FAR_FROM_ZERO = 3


def ode(
    derivative: Callable[..., object],
    start: OperandLike,
    times: OperandLike,
    *,
    start_time: OperandLike | None = None,
    tolerance: float = 1e-6,
    max_steps: int = 10_000,
) -> Any:
    """The solution of d state / dt = `derivative(t, state)` at each of the `times`.

    `start` is the state at `start_time`, which is 0 unless stated: a number, a vector, or a tuple
    of those. The result has the same form, with a first axis for the times, which may repeat and
    be in any order. A number in the start or in the derivative may have a value for each row, as
    `dose` and `m.rate[subject]` do; each row then has the solution for its own values.

    The solver is adaptive, turns implicit where the system is stiff, and stops wherever the
    derivative jumps in time. `tolerance` is the relative error of a step, and a fit lowers it if
    that matters. A solution that blows up, or needs more than `max_steps`, is NaN from there on.
    """
    if not (0 < tolerance < 1 and max_steps >= 1):
        raise ModelError("po.ode needs a tolerance between 0 and 1, and max_steps of at least 1.")
    memory = running_memory.get() or Memory()
    known_times = _known_times(times)
    origin = as_node(0.0 if start_time is None else start_time)
    if origin.shape not in ((), known_times.shape):
        raise ModelError(f"start_time must be a number or a column, not of shape {origin.shape}.")
    elapsed = _elapsed(known_times, start_time, origin)
    span = memory.recall("ode span", lambda: _span(elapsed, is_start_stated=start_time is not None))

    leaves = start if isinstance(start, tuple) else (start,)
    parts = [_Part.of(leaf, known_times.shape, memory) for leaf in leaves]
    if not 0 < (count := sum(part.size for part in parts)) <= MOST_STATES:
        raise ModelError(
            f"The state of po.ode has {count} numbers, and may have 1 to {MOST_STATES}. For a "
            "system per subject, give each row its own values, as in m.rate[subject]."
        )
    time, states = symbol("t"), [symbol("state", part.shape, part.labels) for part in parts]
    returned = _called(derivative, time, tuple(states) if isinstance(start, tuple) else states[0])
    slopes = _slopes(returned, states, isinstance(start, tuple))
    equations, parameters = read_equations(time, states, slopes, known_times.size)

    starts = [number for part in parts for number in part.numbers]
    inputs = [reshape(as_node(times), (known_times.size,)), origin, *starts, *parameters]
    order, trajectories = by_trajectory(inputs, known_times.size)
    refinements = int(np.max(memory.bases.get(REFINEMENTS, 0)))
    solver = Solver(equations, order, trajectories, span, tolerance, max_steps, refinements)
    solved = by_row(solver, inputs, known_times.size)
    if not symbols_in([solved]):
        solved = as_node(evaluate([solved], {})[0])
    columns = np.split(positions_of(solved.shape).T, np.cumsum([x.size for x in parts[:-1]]), 1)
    results = [
        part.among(solved, places, known_times.shape)
        for part, places in zip(parts, columns, strict=True)
    ]
    plain = [node.value if node.op == "constant" else node for node in results]
    return tuple(plain) if isinstance(start, tuple) else plain[0]


class _Part(NamedTuple):
    """One item of the start: its shape in the state, and its numbers, each perhaps per row."""

    shape: Shape
    numbers: list[Node]
    labels: tuple[object, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def among(self, solved: Node, places: IntArray, rows: Shape) -> Node:
        """Its solution, from these places in that of the whole state."""
        own = take(solved, places.reshape(rows + self.shape))
        return with_labels(own, [None] * len(rows) + list(self.labels)) if self.labels else own

    @classmethod
    def of(cls, leaf: OperandLike, rows: Shape, memory: Memory) -> _Part:
        if isinstance(leaf, list):
            items = [as_node(item) for item in leaf]
            if all(item.shape in ((), rows) for item in items):
                return cls((len(items),), items)
        node = as_node(leaf)
        # Settled once, since as many new rows as there are states would leave it in doubt
        axes = memory.recall("ode start", lambda: node.ndim - _has_rows(node, rows))
        if node.ndim == axes:
            return cls(node.shape, [take(node, place) for place in range(node.size)], node.labels)
        if node.ndim != axes + 1 or node.shape[:1] != rows:
            raise ModelError(f"The start of po.ode has shape {node.shape} for {rows} times.")
        places = positions_of(node.shape).reshape(len(node), -1)
        return cls(node.shape[1:], [take(node, own) for own in places.T])


def _has_rows(start: Node, rows: Shape) -> bool:
    """An unknown as it was declared is a vector of states, whatever its length."""
    is_labelled = bool(start.labels and start.labels[0] is not None)
    return bool(rows) and start.shape[:1] == rows and start.op != "symbol" and not is_labelled


def _known_times(times: OperandLike) -> FloatArray:
    if isinstance(times, Node) and times.op != "constant":
        raise ModelError(
            "The times of po.ode must be data. For an unknown delay write start_time=m.lag, and "
            "for an unknown pace multiply the derivative by it."
        )
    values = np.asarray(times.value if isinstance(times, Node) else revealed(times))
    if values.dtype.kind not in "biuf":
        raise DataError(
            "The times of po.ode must be numbers. Turn dates into days, as in "
            '(date - np.datetime64("2020-03-01")) / np.timedelta64(1, "D").'
        )
    if values.ndim > 1 or not values.size:
        raise ModelError(f"The times of po.ode must be a column, not of shape {values.shape}.")
    return values.astype(float)


def _elapsed(times: FloatArray, start_time: OperandLike | None, origin: Node) -> FloatArray:
    """The finite times since the start. If that is unknown, since the first of them."""
    finite = times[np.isfinite(times)]
    if isinstance(start_time, Placeholder):
        origin = as_node(revealed(start_time))
    if origin.op != "constant":
        return (
            finite - finite.min(initial=np.inf) if np.ptp(finite if finite.size else 0) else finite
        )
    elapsed = np.atleast_1d(times - origin.value)
    if (early := np.flatnonzero(elapsed < 0)).size:
        raise DataError(
            f"The time {times.flat[early[0]]:g} in row ",
            RowNumber(early[0]),
            " (counting from 0) is before the start of po.ode, which solves forwards only. Give "
            "start_time= and the state at that time.",
        )
    return elapsed[np.isfinite(elapsed)]


def _span(elapsed: FloatArray, is_start_stated: bool) -> float:
    """How far the times reach, which sets the scale of the solver's steps."""
    if not elapsed.size:
        return 1.0
    if not is_start_stated and elapsed.min() > _FAR_FROM_ZERO * np.ptp(elapsed) > 0:
        raise ModelError(
            f"The times run from {elapsed.min():g} to {elapsed.max():g}, far from 0, so it is "
            f"unclear when the state is `start`. Write start_time={elapsed.min():g} for the first "
            "of them, or start_time=0."
        )
    return float(np.abs(elapsed).max()) or 1.0


def _called(derivative: Callable[..., object], time: Node, state: object) -> object:
    """The derivative's result, with its arguments in the order that their names tell."""
    parameters = inspect.signature(derivative).parameters.values()
    positional = [x for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    names = [x.name for x in positional if x.default is x.empty or x.name in _NAMES_OF_TIME]
    if len(names) == 1:
        return derivative(state)
    if len(names) != 2:
        raise ModelError(
            f"The derivative of po.ode takes (t, state), not ({', '.join(names)}). It can use "
            "unknowns such as m.rate directly, and unpack the state: `prey, predators = state`."
        )
    is_time_last = names[1] in _NAMES_OF_TIME and names[0] not in _NAMES_OF_TIME
    return derivative(state, time) if is_time_last else derivative(time, state)


def _slopes(returned: object, states: Sequence[Node], is_tuple: bool) -> list[Node]:
    """The slope of each number of the state. It has one axis if it has a value per row."""
    if returned is None:
        raise ModelError("The derivative of po.ode must return the slope of the state.")
    parts = _items(returned, len(states)) if is_tuple else [returned]
    return [
        x for part, state in zip(parts, states, strict=True) for x in _numbers(part, state.shape)
    ]


def _numbers(slope: object, shape: Shape) -> list[Node]:
    if shape:
        return [x for item in _items(slope, shape[0]) for x in _numbers(item, shape[1:])]
    if isinstance(slope, list | tuple):
        (slope,) = _items(slope, 1)
    return [as_node(slope)]


def _items(slopes: object, count: int) -> list[object]:
    """The slopes of so many states, one by one."""
    if not isinstance(slopes, list | tuple):
        node = as_node(slopes)
        rows = positions_of(node.shape) if node.shape else [0]
        is_stacked = (
            node.op == "scatter"
            and len(node.args) == len(rows)
            and all(
                np.array_equal(own.ravel(), np.ravel(row))
                for own, row in zip(node.value, rows, strict=True)
            )
        )
        if is_stacked:
            slopes = [reshape(arg, node.shape[1:]) for arg in node.args]
        else:
            slopes = [take(node, row) for row in rows]
    if len(slopes) != count:
        raise ModelError(
            f"The derivative of po.ode returns {len(slopes)} slopes for {count} states. Return one "
            "for each number of `start`, in its order."
        )
    return list(slopes)

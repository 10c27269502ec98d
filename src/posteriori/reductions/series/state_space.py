"""Paths as a linear Gaussian state-space model, with its matrices written out entry by entry.

    state[e] = T[e] state[e - 1] + scales[e] shocks[e],    row[e] = loadings[e]' state[e] + noise

An entry is a float, a scalar expression, or an expression with one value for each event e.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.paths import Path
from posteriori.graph import Node, Operand, Tensor, as_node, substitute, symbol
from posteriori.graph.loops import recurrence
from posteriori.graph.structure import broadcast_to, scatter
from posteriori.model import Unknown
from posteriori.reductions.analysis.affine import Term
from posteriori.reductions.gaussian.limits import Unsuitable

Vector: TypeAlias = list[Operand]
Matrix: TypeAlias = list[Vector]
# Takes the state before an event to the state after it, and to the outputs at that event.
Step: TypeAlias = Callable[[Vector], tuple[Vector, Vector]]


class Seen(NamedTuple):
    """For each row, the one `element` of a path that it sees, or -1, and that one's `weight`."""

    element: IntArray
    weight: FloatArray


class StateSpace:
    """Paths as one state, their latest values, which changes over `count` events.

    At an event some paths take a step, and then at most one row sees the state. Raises `Unsuitable`
    if a row sees a value of a path that is not the latest, or several.

    For each row, `events` has its event, `times` its position in time, and `is_bare` whether it
    sees no path. For each path, `heads` has the index of its latest value in the state, and `moves`
    the events at which it takes a step. `allowed` is 0 where a path would not be stationary.
    """

    def __init__(self, terms: Mapping[Unknown, Sequence[Term]], rows: int) -> None:
        self.unknowns = list(terms)
        self.paths = [path_prior(unknown) for unknown in terms]
        self.seen = [_seen(own, rows) for own in terms.values()]
        self.allowed = np.prod(np.concatenate([path.allowed for path in self.paths]))

        times_by_path = [
            np.where(seen.element < 0, -1.0, path.positions[seen.element])
            for path, seen in zip(self.paths, self.seen, strict=True)
        ]
        self.times: FloatArray = np.max(times_by_path, 0)
        self.is_bare = self.times < 0
        # Each row is an event, and so is each step at a time that has no row.
        step_times = np.concatenate([path.positions for path in self.paths])
        event_times = np.r_[self.times, np.setdiff1d(step_times, self.times)]
        in_order = np.argsort(event_times, kind="stable")
        self.count = len(event_times)
        self.events = np.argsort(in_order)[:rows]

        self.heads: list[int] = []
        self.moves: list[IntArray] = []
        self.scales: list[Node] = []
        self.loadings: Vector = []
        # The rows of T, each as its entries by column
        self.transition: list[dict[int, Operand]] = []
        for path, seen in zip(self.paths, self.seen, strict=True):
            self._add_path(path, seen, event_times[in_order].searchsorted(path.positions))
        self.size = len(self.transition)

    def _add_path(self, path: Path, seen: Seen, moves: IntArray) -> None:
        latest = moves.searchsorted(self.events, side="right") - 1
        if ((seen.element != latest) & (seen.element >= 0)).any():
            raise Unsuitable
        self.heads.append(len(self.transition))
        self.moves.append(moves)
        self.scales.append(self.at_events(path.scale, moves))
        # Before a path's first step its state is 0, so any loading will do.
        has_unit_loading = (seen.weight[latest >= 0] == 1).all()
        self.loadings.append(1.0 if has_unit_loading else self.by_event(seen.weight))
        self.transition += self._companion_rows(path.lags, moves)

    def _companion_rows(self, lags: Sequence[Tensor], moves: IntArray) -> list[dict[int, Operand]]:
        """The next path's rows of T: its companion matrix where it moves, and else the identity."""
        head = len(self.transition)
        coefficients = [
            self.at_events(lag, moves) if lag.size > 1 else _scalar(lag) for lag in lags
        ]
        rows: list[dict[int, Operand]] = [dict(enumerate(coefficients, head))]
        rows += [{head + k: 1.0} for k in range(len(lags) - 1)]

        is_still = np.isin(np.arange(self.count), moves, invert=True)
        # Before the first step, and after the last step and row, the transition does not matter.
        is_still[: moves[0]] = False
        is_still[max(moves[-1], self.events.max()) + 1 :] = False
        is_random_walk = len(coefficients) == 1 and _equals(coefficients[0], 1)
        if is_random_walk or not is_still.any():
            return rows
        moving, still = ~is_still * 1.0, is_still * 1.0
        rows = [{column: entry * moving for column, entry in row.items()} for row in rows]
        for diagonal, row in enumerate(rows, head):
            row[diagonal] = row.get(diagonal, 0.0) + still
        return rows

    def by_event(self, per_row: Operand) -> Node:
        """A value of each row at its event, and 0 at the others."""
        return self.at_events(per_row, self.events)

    def at_events(self, values: Operand, events: IntArray) -> Node:
        """The values, or one value for all, at these events, and 0 at the others."""
        node = as_node(values)
        if node.size == 1:
            return node.reshape(()) * np.bincount(events, minlength=self.count)
        return scatter([(node, events)], (self.count,))

    def forward(self, v: Vector) -> Vector:
        """T v."""
        return [sparse_dot(row.values(), [v[j] for j in row]) for row in self.transition]

    def backward(self, v: Vector) -> Vector:
        """T' v."""
        columns = ([row.get(j, 0.0) for row in self.transition] for j in range(self.size))
        return [sparse_dot(column, v) for column in columns]

    def observed(self, v: Vector) -> Operand:
        """What a row sees of the state v."""
        return sparse_dot(self.loadings, [v[head] for head in self.heads])

    def run(self, size: int, step: Step, reverse: bool = False) -> list[Node]:
        """The outputs, by event, of a recurrence over `size` numbers that start as zeros."""
        states = [symbol("state", (self.count,)) for _ in range(size)]
        updates, outputs = step(list(states))
        zeros = [as_node(0.0)] * size
        before = recurrence(zeros, states, list(map(as_node, updates)), reverse=reverse)
        solved = substitute(list(map(as_node, outputs)), dict(zip(states, before, strict=True)))
        return [broadcast_to(output, (self.count,)) for output in solved]

    def from_shocks(self, normals: Node) -> Node:
        """A lone path that takes a step at every event, from its standard normal shocks."""

        def step(state: Vector) -> tuple[Vector, Vector]:
            expected, *older = self.forward(state)
            latest = expected + self.scales[0] * normals
            return [latest, *older], [latest]

        return self.run(self.size, step)[0]


def path_prior(unknown: Unknown) -> Path:
    """The prior of an unknown that is a path."""
    assert isinstance(unknown.prior, Path)
    return unknown.prior


def _seen(terms: Sequence[Term], rows: int) -> Seen:
    columns = np.hstack([np.full((rows, 1), -1), *(term.columns for term in terms)])
    weights = np.hstack([np.zeros((rows, 1)), *(term.weights for term in terms)])
    element = np.where(weights != 0, columns, -1).max(1)
    if ((columns != element[:, None]) & (weights != 0)).any():
        raise Unsuitable
    return Seen(element, weights.sum(1))


def _scalar(x: Tensor) -> Operand:
    return x.reshape(()) if isinstance(x, Node) else float(x[0])


def _equals(entry: Operand, number: float) -> bool:
    return type(entry) is float and entry == number


def sparse_dot(coefficients: Iterable[Operand], values: Iterable[Operand]) -> Operand:
    """Σ coefficient value, with no product for a coefficient of 0, 1 or -1."""
    total: Operand = 0.0
    for coefficient, value in zip(coefficients, values, strict=True):
        if _equals(coefficient, -1):
            total = total - value
        elif _equals(coefficient, 0) or _equals(value, 0):
            continue
        elif _equals(coefficient, 1):
            total = total + value
        else:
            total = total + coefficient * value
    return total


def lower_triangle(matrix: Matrix) -> Vector:
    """The entries on and below the diagonal, row by row."""
    return [entry for i, row in enumerate(matrix) for entry in row[: i + 1]]


def symmetric(triangle: Vector, order: int) -> Matrix:
    """The symmetric matrix with this `lower_triangle`. Its two triangles are the same nodes."""

    def entry(i: int, j: int) -> Operand:
        row, column = max(i, j), min(i, j)
        return triangle[row * (row + 1) // 2 + column]

    return [[entry(i, j) for j in range(order)] for i in range(order)]


def on_both_sides(times: Callable[[Vector], Vector], matrix: Matrix) -> Matrix:
    """A M A' for a symmetric M, where `times` multiplies a vector by A."""
    one_side = [times(row) for row in matrix]
    both_sides = [times(list(column)) for column in zip(*one_side, strict=True)]
    return symmetric(lower_triangle(both_sides), len(matrix))

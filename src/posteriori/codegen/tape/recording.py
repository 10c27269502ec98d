"""Writing a graph as calls on a tape. Nothing is lowered, and slices and reshapes are free."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.tape.format import FIELDS, FIRST_ARGUMENT, NUMBER_OF, RESULT
from posteriori.graph import Node, Shape, topological
from posteriori.graph.costs import multiplications_in
from posteriori.graph.loops import Loop
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import positions_of, run_start

_IN_ORDER = 0  # the start of the table 0, 1, 2, ...
_STARTS = list(range(RESULT, FIELDS, 2))  # the fields that hold a first cell
_NO_ARGUMENTS = (-1,) * (FIELDS - FIRST_ARGUMENT)  # they count as constants


class Place(NamedTuple):
    """An array's first cell, and how many cells further on it lies at each step of a scan."""

    start: int
    stride: int = 0

    def element(self, position: int) -> "Place":
        return Place(self.start + position, self.stride)


# An array's place, with its length or the start of its table
Operand = tuple[Place, int]


class Recording(NamedTuple):
    """The `calls`, with a number in place of each routine, and the memory that they need.

    A point is read from the first cells, and the outputs are left in turn from cell `results` on.
    """

    calls: IntArray
    tables: IntArray
    constants: FloatArray
    cells: int
    results: int


def elements_on_a_tape(nodes: Sequence[Node], in_scan: bool = False) -> float:
    """About how many elements the calls for these nodes would compute.

    It is infinite where none can be recorded: for outside code, empty arrays, and scans within
    scans or in reverse.
    """
    total = 0.0
    for node in nodes:
        if node.op in ("external", "by_row") or 0 in node.shape:
            return math.inf
        if node.op == "scan":
            if in_scan or node.value.reverse:
                return math.inf
            body = topological([*node.value.updates, *node.value.outputs])
            total += node.value.steps * (elements_on_a_tape(body, in_scan=True) + len(body))
        elif node.op == "sum":
            total += node.args[0].size
        elif node.op not in ("constant", "reshape", "symbol", "output"):
            total += node.size + multiplications_in(node)
    return total


def record(outputs: Sequence[Node], x: Node) -> Recording:
    """The calls that compute the outputs from the symbol `x`."""
    recorder = _Recorder()
    recorder.places[x] = recorder.reserve(x.size)
    recorder.visit(outputs)
    results = recorder.reserve(sum(output.size for output in outputs))
    position = 0
    for output in outputs:
        recorder.copy(results.element(position), recorder.places[output], output.size)
        position += output.size
    return recorder.finish(results.start)


class _Recorder:
    def __init__(self) -> None:
        self.places: dict[Node, Place] = {}
        self._scan_outputs: dict[Node, list[Place]] = {}
        self._known: dict[object, Place] = {}  # so that equal expressions are computed once
        self._cells = self._constant_cells = self._table_length = 0
        self._constants: list[FloatArray] = []
        self._tables: list[IntArray] = []
        self._longest = 1  # of the calls that use the table `_IN_ORDER`
        self._finished: list[IntArray] = []
        self._calls: list[tuple[str, int, Sequence[Operand]]] = []
        self._steps = 0  # of the scan that is being recorded
        self._zero = self._constant(np.zeros(()))

    def visit(self, outputs: Sequence[Node]) -> None:
        places = self.places
        for node in topological(outputs):
            if node in places:
                continue
            if node.op in PRIMITIVES:
                places[node] = self._elementwise(node)
            elif node.op == "constant":
                places[node] = self._constant(node.value)
            elif node.op == "scan":
                self._scan_outputs[node] = self._scan(node.value, node.args)
            elif node.op == "symbol":
                raise KeyError(f"the tape would read {node}, which nothing sets")
            else:
                places[node] = getattr(self, "_" + node.op)(node)

    def finish(self, results: int) -> Recording:
        self._flush()
        # Tables are laid out downwards from `_IN_ORDER`, as constants are from cell 0.
        tables = np.concatenate([*reversed(self._tables), np.arange(self._longest)])
        constants = np.concatenate([values.ravel() for values in reversed(self._constants)])
        calls = np.concatenate(self._finished)
        return Recording(calls, tables.astype(np.int64), constants, self._cells, results)

    def reserve(self, size: int) -> Place:
        """Room for an array; within a scan, for one at each step."""
        start = self._cells
        self._cells += size * (self._steps or 1)
        return Place(start, size if self._steps else 0)

    def copy(self, target: Place, source: Place, count: int) -> None:
        self._by_table("copy_at", count, (target, _IN_ORDER), (source, _IN_ORDER))

    def _constant(self, values: FloatArray) -> Place:
        key = values.tobytes() if values.size == 1 else object()
        if key not in self._known:
            self._constants.append(values)
            self._constant_cells += values.size
            self._known[key] = Place(-self._constant_cells)
        return self._known[key]

    def _table(self, positions: IntArray, size: int) -> int:
        """The start of a new table of positions in an array of this size."""
        if positions.min() < 0 or positions.max() >= size:  # the routines check no bounds
            raise IndexError(f"a position lies outside an array of {size} elements")
        return self._trusted_table(positions)

    def _trusted_table(self, positions: IntArray) -> int:
        self._tables.append(positions.ravel())
        self._table_length += positions.size
        return -self._table_length

    def _at(self, place: Place, positions: IntArray, size: int) -> Operand:
        first = run_start(positions)
        if first is not None and 0 <= first <= size - positions.size:
            return place.element(first), _IN_ORDER
        return place, self._table(positions, size)

    def _by_table(self, name: str, count: int, *operands: Operand) -> None:
        self._longest = max(self._longest, count)
        self._calls.append((name, count, operands))

    def _applied(self, name: str, count: int, *args: Operand) -> Place:
        key = (name, count, args)
        result = self._known.get(key)
        if result is None:
            result = self._known[key] = self.reserve(count)
            self._calls.append((name, count, ((result, count), *args)))
        return result

    def _zeros(self, size: int) -> Place:
        result = self.reserve(size)
        self._calls.append(("detach", size, ((result, size), (self._zero, 1))))
        return result

    def _gathered(self, source: Operand, count: int) -> Place:
        result = self.reserve(count)
        self._by_table("copy_at", count, (result, _IN_ORDER), source)
        return result

    def _elementwise(self, node: Node) -> Place:
        shape = node.shape
        if not shape:
            return self._applied(node.op, 1, *[(self.places[arg], 1) for arg in node.args])
        return self._applied(node.op, node.size, *[self._spread(arg, shape) for arg in node.args])

    def _spread(self, arg: Node, shape: Shape) -> Operand:
        """The argument, in a form whose recycling gives its broadcast to this shape."""
        own = arg.shape
        while own and own[0] == 1:
            own = own[1:]
        if own == shape[len(shape) - len(own) :]:
            return self.places[arg], arg.size
        if arg.op == "constant":
            values = np.broadcast_to(arg.value, shape)
            return self._constant(values), values.size
        positions = np.broadcast_to(positions_of(arg.shape), shape)
        source = self.places[arg], self._trusted_table(positions)
        return self._gathered(source, positions.size), positions.size

    def _reshape(self, node: Node) -> Place:
        return self.places[node.args[0]]

    def _output(self, node: Node) -> Place:
        return self._scan_outputs[node.args[0]][node.value]

    def _take(self, node: Node) -> Place:
        (x,) = node.args
        place, table = self._at(self.places[x], node.value, x.size)
        return place if table == _IN_ORDER else self._gathered((place, table), node.size)

    def _sum(self, node: Node) -> Place:
        (x,) = node.args
        if x.size == node.size:
            return self.places[x]
        if node.size == 1:
            targets = np.zeros(x.size, int)
        else:
            kept = [1 if axis in node.value else length for axis, length in enumerate(x.shape)]
            targets = np.broadcast_to(positions_of(tuple(kept)), x.shape)
        result = self._zeros(node.size)
        total = result, self._trusted_table(targets)
        self._by_table("add_at", x.size, total, (self.places[x], _IN_ORDER))
        return result

    def _scatter(self, node: Node) -> Place:
        result = self._zeros(node.size)
        for piece, positions in zip(node.args, node.value, strict=True):
            targets = self._at(result, positions, node.size)
            self._by_table("add_at", piece.size, targets, (self.places[piece], _IN_ORDER))
        return result

    def _products(self, name: str, *terms: tuple[Place, IntArray]) -> None:
        """A call for a result and two factors, whose positions broadcast against each other."""
        tables = np.empty((3, *np.broadcast(*[positions for _, positions in terms]).shape), int)
        for table, (_, positions) in zip(tables, terms, strict=True):
            table[...] = positions
        if count := tables[0].size:
            start = self._trusted_table(tables)
            operands = [(place, start + k * count) for k, (place, _) in enumerate(terms)]
            self._by_table(name, count, *operands)

    def _matmul(self, node: Node) -> Place:
        (a, b), (flip_a, flip_b) = node.args, node.value
        left, right = positions_of(a.shape), positions_of(b.shape)
        result = self._zeros(node.size)
        # The inner index runs slowest, so that an addition need not wait for the one before it.
        self._products(
            "add_products",
            (result, positions_of(node.shape)),
            (self.places[a], (left if flip_a else left.T)[:, :, None]),
            (self.places[b], (right.T if flip_b else right)[:, None, :]),
        )
        return result

    def _cholesky(self, node: Node) -> Place:
        """Column by column: L[j:, j] ∝ A[j:, j] - L[j:, :j] L[j, :j]."""
        order, matrix = len(node), self.places[node.args[0]]
        positions, factor = positions_of(node.shape), self._zeros(node.size)
        for j in range(order):
            count, column = order - j, self._trusted_table(positions[j:, j])
            rest = self._gathered((matrix, column), count)
            self._products(
                "subtract_products",
                (rest, positions[0, :count]),
                (factor, positions[j:, :j].T),
                (factor, positions[j, :j, None]),
            )
            pivot = self._applied("sqrt", 1, (rest, 1))
            scaled = self._applied("divide", count, (rest, count), (pivot, 1))
            self._by_table("copy_at", count, (factor, column), (scaled, _IN_ORDER))
        # A failure reaches the last entry, from which its NaN is added to every other.
        last = factor.element(node.size - 1), 1
        zero_or_nan = self._applied("subtract", 1, last, last)
        return self._applied("add", node.size, (factor, node.size), (zero_or_nan, 1))

    def _solve(self, node: Node) -> Place:
        """Row by row: X[i] = (B[i] - Σ L[i, k] X[k]) / L[i, i], over the rows k solved so far."""
        factor, right = (self.places[arg] for arg in node.args)
        (order, columns), is_transposed = node.shape, node.value
        entries, positions = positions_of((order, order)), positions_of(node.shape)
        entries = entries.T if is_transposed else entries
        solution = self.reserve(node.size)
        for i in reversed(range(order)) if is_transposed else range(order):
            solved = slice(i + 1, None) if is_transposed else slice(i)
            rest = self._gathered((right.element(i * columns), _IN_ORDER), columns)
            self._products(
                "subtract_products",
                (rest, positions[0]),
                (factor, entries[i, solved, None]),
                (solution, positions[solved]),
            )
            row, pivot = solution.element(i * columns), factor.element(i * order + i)
            self._calls.append(("divide", columns, ((row, columns), (rest, columns), (pivot, 1))))
        return solution

    def _scan(self, loop: Loop, args: Sequence[Node]) -> list[Place]:
        """One step is recorded, and repeated further on in memory. Returns the stacked outputs."""
        count = len(loop.states)
        given = [self.places[arg] for arg in args]
        outside, self.places = self.places, {}
        for state, first in zip(loop.states, given, strict=False):
            history = self.reserve(state.size * (loop.steps + 1))
            self.copy(history, first, state.size)
            self.places[state] = Place(history.start, state.size)
        for operand, place, stepped in zip(loop.operands, given[count:], loop.stepped, strict=True):
            self.places[operand] = Place(place.start, operand.size if stepped else 0)
        with self._repeated(loop.steps):
            self.visit([*loop.updates, *loop.outputs])
            for state, update in zip(loop.states, loop.updates, strict=True):
                self.copy(self.places[state].element(state.size), self.places[update], state.size)
            stacked = [self._stacked(output) for output in loop.outputs]
        self.places = outside
        return stacked

    def _stacked(self, output: Node) -> Place:
        place = self.places[output]
        if place.stride != output.size:  # its steps do not lie side by side
            place = self._gathered((place, _IN_ORDER), output.size)
        return Place(place.start)

    @contextmanager
    def _repeated(self, steps: int) -> Iterator[None]:
        self._flush()
        known, self._known, self._steps = self._known, {}, steps
        yield
        self._flush()
        self._known, self._steps = known, 0

    def _flush(self) -> None:
        """Turn the pending calls into rows of integers."""
        numbers: list[int] = []
        for name, count, operands in self._calls:
            numbers += NUMBER_OF[name], count
            for place, detail in operands:
                numbers += place.start, detail
            numbers += _NO_ARGUMENTS[2 * len(operands) - 2 :]
        rows = np.array(numbers, np.int64).reshape(-1, FIELDS)
        if self._steps:
            strides = np.zeros_like(rows)
            for row, (_, _, operands) in zip(strides, self._calls, strict=True):
                row[_STARTS[: len(operands)]] = [place.stride for place, _ in operands]
            rows = (rows + np.arange(self._steps)[:, None, None] * strides).reshape(-1, FIELDS)
        self._finished.append(rows)
        self._calls = []

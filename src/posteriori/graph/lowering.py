"""Rewriting a graph so that it holds only scalars and streams.

A stream is a flat array whose length is an argument of the compiled code. An array of shape
(n, 3) becomes three streams of length n, a short array becomes scalars, and any other becomes one
stream. After this, nothing broadcasts but scalars, every sum is over a whole stream, and every scan
has scalar states. Gradients and machine code need to know only that simpler graph.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from posteriori.errors import ModelError
from posteriori.graph.elementwise import CHOSEN_FIRST, apply
from posteriori.graph.loops import Loop, recurrence
from posteriori.graph.node import Node, Shape, constant, symbol
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import broadcast_to, positions_of, reshape, scatter, take, total
from posteriori.graph.traverse import deduplicate, rebuild, substitute, topological

MOST_SCALARS = 4  # a larger array is worth a loop
MOST_STREAMS = 12  # the widest table that is split into columns
FEWEST_ROWS = 16  # a shorter table is one stream
MOST_PRODUCT_TERMS = 48  # a wider matrix product goes to BLAS, and is not fused with its rows
LARGEST_STEP = 10_000  # the most elements of any array inside a scan
# Each number of a step is compiled by itself, in a time that grows with the square of the state.
LARGEST_STATE = 2000  # numbers
MOST_STEP_OPERATIONS = 200_000


class CellTable(NamedTuple):
    """An array as a table: flat element r * len(cells) + c is element r of `cells[c]`.

    A cell may be a scalar that stands for all rows. Inside a scan, `rows` is 1 and a cell that
    varies is a stream over the steps.
    """

    cells: list[Node]
    rows: int


def lower(outputs: Sequence[Node]) -> list[Node]:
    """The outputs, flattened, as expressions in scalars and streams."""
    outputs = deduplicate(outputs)
    lowering = _Lowering(outputs, {}, in_scan=False)
    return deduplicate([lowering.flat(output) for output in outputs])


def in_scalars(outputs: Sequence[Node], cells: Mapping[Node, list[Node]]) -> list[Node]:
    """Single numbers, written in nothing but the scalars that stand for each symbol's elements."""
    given = {node: CellTable(own, 1) for node, own in cells.items()}
    lowering = _Lowering(outputs, given, in_scan=True)
    return [lowering.block(output, 1).cells[0] for output in outputs]


def _sum(terms: Sequence[Node]) -> Node:
    return reduce(Node.__add__, terms) if terms else constant(0.0)


def _stream(cell: Node, rows: int) -> Node:
    return cell if rows == 1 else broadcast_to(cell, (rows,))


def _chooses_a_scalar(cell: Node) -> bool:
    return cell.op == "where" and [bool(arg.shape) for arg in cell.args] == [True, False, False]


def _flatten(block: CellTable) -> Node:
    cells, rows = block
    places = positions_of((rows, len(cells)) if rows > 1 else (len(cells),))
    pieces = [(_stream(cell, rows), places[..., c]) for c, cell in enumerate(cells)]
    return scatter(pieces, (places.size,) if places.size > 1 else ())


def _gather(block: CellTable, positions: np.ndarray) -> CellTable:
    """The table whose elements are those of `block` at the flat `positions` (rows by cells)."""
    width, rows = len(block.cells), len(positions)
    if block.rows == rows == 1:
        return CellTable([block.cells[position] for position in positions[0].tolist()], 1)
    cells, flat = [], None
    for column in positions.T if rows > 1 else positions[0]:
        row, cell = np.divmod(column, width) if width > 1 else (column, np.int_(0))
        if cell.min() == cell.max():
            source = block.cells[cell.flat[0]]
            is_one = row.ndim and row[0] == row[-1] and not np.ptp(row)  # one for all rows
            cells.append(take(source, row[0] if is_one else row) if source.shape else source)
        else:
            flat = _flatten(block) if flat is None else flat
            cells.append(take(flat, column))
    return CellTable(cells, rows)


class _Lowering:
    def __init__(
        self, outputs: Sequence[Node], given: Mapping[Node, CellTable], in_scan: bool
    ) -> None:
        self.in_scan = in_scan
        self.blocks = dict(given)
        self.regrouped: dict[tuple[int, int], CellTable] = {}
        self.scans: dict[Node, list[CellTable]] = {}
        for node in topological(outputs):
            if node.op == "scan":
                self.scans[node] = self._scan(node)
            elif node.op != "constant" and node not in self.blocks:
                rule = self._elementwise if node.op in PRIMITIVES else getattr(self, "_" + node.op)
                self.blocks[node] = rule(node)

    def width(self, shape: Shape) -> int:
        """How many cells an array of this shape is split into."""
        size = math.prod(shape)
        if self.in_scan and size > LARGEST_STEP:
            raise ModelError(
                f"A step of po.scan holds an array of {size} numbers; the limit is {LARGEST_STEP}. "
                "Compute what does not depend on the state outside the step."
            )
        if self.in_scan or size <= MOST_SCALARS:
            return size
        widths = (math.prod(shape[axis:]) for axis in range(1, len(shape)))
        return next((w for w in widths if w <= MOST_STREAMS and size >= w * FEWEST_ROWS), 1)

    def block(self, node: Node, width: int | None = None) -> CellTable:
        """The lowered node, split into `width` cells if that is given."""
        own = self.blocks.get(node)
        if own is not None and width in (None, len(own.cells)):
            return own
        width = width or self.width(node.shape)
        if (id(node), width) not in self.regrouped:
            if own is None:
                table = node.value.reshape(-1, width)
                columns = table.T if len(table) > 1 else table[0]
                own = CellTable([constant(column) for column in columns], len(table))
            else:
                own = _gather(own, positions_of((node.size // width, width)))
            self.regrouped[id(node), width] = own
        return self.regrouped[id(node), width]

    def flat(self, node: Node) -> Node:
        if node.op == "constant":
            return reshape(node, (node.size,) if node.size != 1 else ())
        return _flatten(self.blocks[node])

    def _symbol(self, node: Node) -> CellTable:
        return CellTable([reshape(node, (node.size,) if node.size > 1 else ())], node.size)

    def _reshape(self, node: Node) -> CellTable:
        return self.block(node.args[0])

    def _output(self, node: Node) -> CellTable:
        return self.scans[node.args[0]][node.value]

    def _take(self, node: Node) -> CellTable:
        return _gather(self.block(node.args[0]), node.value.reshape(-1, self.width(node.shape)))

    def _elementwise(self, node: Node) -> CellTable:
        width = self.width(node.shape) if node.shape else 1
        columns = [self._broadcast(arg, node.shape, width) for arg in node.args]
        cells = []
        for args in zip(*columns, strict=True):
            if node.op == "divide" and (args[0].shape or width > 1) and not args[1].shape:
                cells.append(args[0] * (1 / args[1]))
            elif node.op in CHOSEN_FIRST and _chooses_a_scalar(args[0]):
                condition, *choices = args[0].args
                cells.append(apply("where", condition, *(apply(node.op, x) for x in choices)))
            else:
                cells.append(apply(node.op, *args))
        return CellTable(cells, node.size // width)

    def _broadcast(self, arg: Node, shape: Shape, width: int) -> list[Node]:
        if not arg.shape:
            return [arg] * width if arg.op == "constant" else self.block(arg, 1).cells * width
        if arg.size == 1:
            return self.block(arg, 1).cells * width
        if arg.size == math.prod(shape):
            return self.block(arg, width).cells
        positions = np.broadcast_to(positions_of(arg.shape), shape).reshape(-1, width)
        if len(positions) > 1 and (positions == positions[0]).all():
            positions = positions[:1]
        return _gather(self.block(arg), positions).cells

    def _sum(self, node: Node) -> CellTable:
        (x,) = node.args
        block = self.block(x)
        if node.size == 1:
            cell = _sum(block.cells)
            if block.rows > 1:
                cell = total(cell) if cell.shape else cell * block.rows
            return CellTable([cell], 1)
        kept = [1 if axis in node.value else length for axis, length in enumerate(x.shape)]
        return self._place([(block, np.broadcast_to(positions_of(tuple(kept)), x.shape))], node)

    def _scatter(self, node: Node) -> CellTable:
        return self._place(list(zip(map(self.block, node.args), node.value, strict=True)), node)

    def _place(self, pieces: list[tuple[CellTable, np.ndarray]], node: Node) -> CellTable:
        """Add the elements of each block into the flat positions of a new array."""
        columns = [
            (_stream(cell, block.rows), column)
            for block, positions in pieces
            for cell, column in zip(block.cells, positions.reshape(block.rows, -1).T, strict=True)
        ]
        width = self.width(node.shape)
        if any(len(at) > 1 and np.ptp(at % width) for _, at in columns):
            width = 1
        rows = node.size // width
        by_cell = defaultdict(list)
        for cell, at in columns:
            by_cell[int(at[0]) % width].append((cell, at // width))
        cells = []
        for parts in (by_cell[c] for c in range(width)):
            if rows == 1:
                cells.append(_sum([total(x) if len(at) > 1 else x for x, at in parts]))
                continue
            placed = [scatter([(x, at.reshape(x.shape))], (rows,)) for x, at in parts]
            aligned = [x for x, (part, _) in zip(placed, parts, strict=True) if x is part]
            moved = [
                (x, at.reshape(x.shape))
                for (x, at), y in zip(parts, placed, strict=True)
                if x is not y
            ]
            cells.append(_sum(aligned + [scatter(moved, (rows,))] * bool(moved)))
        return CellTable(cells, rows)

    def _matmul(self, node: Node) -> CellTable:
        (a, b), (flip_a, flip_b) = node.args, node.value
        (rows, columns), inner = node.shape, a.shape[not flip_a]
        unrolled = self.width(node.shape) == node.size and self.width(a.shape) >= a.size / 4
        by_rows = a.op == "constant" or len(self.block(a).cells) == inner
        if not (self.in_scan or ((unrolled or by_rows) and b.size <= MOST_PRODUCT_TERMS)):
            return self._dense(node)
        right = np.arange(b.size).reshape(b.shape)
        right = right.T if flip_b else right
        factors = self.block(b, b.size).cells
        count = rows if unrolled else 1
        if flip_a:
            left = positions_of(a.shape).T.reshape(-1, count * inner)
            entries = _gather(self.block(a), left).cells
        else:
            entries = self.block(a, count * inner).cells
        cells = [
            _sum([entries[i * inner + k] * factors[right[k, j]] for k in range(inner)])
            for i in range(count)
            for j in range(columns)
        ]
        return CellTable(cells, rows // count)

    def _dense(self, node: Node) -> CellTable:
        if self.in_scan:
            raise ModelError(
                "Inside po.scan, Cholesky factors and triangular solves that change from step to "
                f"step are limited to 4 × 4 matrices; this one has shape {node.args[0].shape}."
            )
        args = [x if x.op == "constant" else reshape(self.flat(x), x.shape) for x in node.args]
        return self._symbol(rebuild(node, args))

    _cholesky = _solve = _external = _dense

    def _by_row(self, node: Node) -> CellTable:
        if self.in_scan:
            raise ModelError("po.ode cannot stand inside a step of po.scan or another derivative.")
        return self._dense(node)

    def _scan(self, node: Node) -> list[CellTable]:
        loop: Loop = node.value
        count, steps = len(loop.states), loop.steps
        inner = _Lowering([], {}, in_scan=True)
        sizes = [inner.width(part.shape) for part in [*loop.states, *loop.operands]]
        _require_compilable(loop)
        starts = [
            self.block(x, size).cells for x, size in zip(node.args[:count], sizes, strict=False)
        ]
        operands = list(
            zip(loop.operands, node.args[count:], sizes[count:], loop.stepped, strict=True)
        )
        if self.in_scan or steps == 1:
            return self._unrolled(loop, starts, operands)
        given = {own: CellTable(self.block(x, size).cells, 1) for own, x, size, _ in operands}
        states = [[symbol("state", (steps,)) for _ in cells] for cells in starts]
        updates, outputs = _step(loop, states, given)
        flat_states = [cell for cells in states for cell in cells]
        before = flat_states and recurrence(
            [cell for cells in starts for cell in cells],
            flat_states,
            [cell for cells in updates for cell in cells],
            loop.reverse,
        )
        # The outputs are computed again from the stored states, for all steps at once.
        solved = dict(zip(flat_states, before, strict=True))
        return [CellTable(substitute(cells, solved), steps) for cells in outputs]

    def _unrolled(
        self, loop: Loop, states: list[list[Node]], operands: list[tuple[Node, Node, int, bool]]
    ) -> list[CellTable]:
        stacked: list[list[Node]] = [[] for _ in loop.outputs]
        self.width((loop.steps,))
        for step in range(loop.steps):
            given = {}
            for own, x, size, stepped in operands:
                cells = self.block(x, x.size).cells
                given[own] = CellTable(
                    cells[step * size : (step + 1) * size] if stepped else cells, 1
                )
            states, outputs = _step(loop, states, given)
            for target, cells in zip(stacked, outputs, strict=True):
                target.extend(cells)
        return [CellTable(cells, 1) for cells in stacked]


def _operations(loop: Loop) -> int:
    """About how many scalar operations one step takes, with inner scans written out."""
    count = 0
    for node in topological([*loop.updates, *loop.outputs]):
        if node.op == "scan":
            count += node.value.steps * _operations(node.value)
        elif node.op == "matmul":
            count += node.size * node.args[0].shape[not node.value[0]]
        elif node.op in PRIMITIVES:
            count += node.size
    return count


def _require_compilable(loop: Loop) -> None:
    state, operations = sum(part.size for part in loop.states), _operations(loop)
    if state > LARGEST_STATE or operations > MOST_STEP_OPERATIONS:
        raise ModelError(
            f"A step of po.scan carries {state} numbers and takes {operations} operations; the "
            f"limits are {LARGEST_STATE} and {MOST_STEP_OPERATIONS}. Write a few steps on wide "
            "arrays as a Python loop, and keep what does not depend on the state outside the step."
        )


def _step(
    loop: Loop, states: list[list[Node]], operands: dict[Node, CellTable]
) -> tuple[list[list[Node]], list[list[Node]]]:
    """The cells of the next states and of the outputs, from the cells of the present states."""
    given = operands | {
        own: CellTable(cells, 1) for own, cells in zip(loop.states, states, strict=True)
    }
    body = _Lowering([*loop.updates, *loop.outputs], given, in_scan=True)
    updates = [body.block(part, part.size).cells for part in loop.updates]
    return updates, [body.block(part, part.size).cells for part in loop.outputs]

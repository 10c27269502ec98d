"""Expressions that are computed row by row: which data set a row apart, and a subset of rows."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.graph import Node, constant, topological
from posteriori.graph.indexing import at
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import reshape, scatter, take
from posteriori.graph.traverse import rebuild


class RowWise(NamedTuple):
    """`row_args` says, for each node with a row per observation, which of its arguments have too.

    A node without such arguments is a source: a column of data, or an index into a shared table.
    """

    outputs: list[Node]
    row_args: dict[Node, list[int]]

    @property
    def sources(self) -> list[Node]:
        """Rows that agree in the `value` of all these nodes have equal outputs."""
        return [node for node, slots in self.row_args.items() if not slots]

    def select(self, rows: IntArray) -> list[Node]:
        """The outputs for these rows alone."""
        selected: dict[Node, Node] = {}
        for node in topological(self.outputs):
            if (slots := self.row_args.get(node)) is not None:
                args = [selected[arg] if k in slots else arg for k, arg in enumerate(node.args)]
                selected[node] = for_rows(node, args, rows, is_source=not slots)
        return [selected[output] for output in self.outputs]


def row_wise(outputs: list[Node], count: int) -> RowWise | None:
    """The outputs of `count` rows; None if a row also depends on its position, as after a scan."""
    row_args: dict[Node, list[int]] = {}
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if node in row_args:
            continue
        if (slots := _row_args(node, count)) is None:
            return None
        row_args[node] = slots
        pending += [node.args[slot] for slot in slots]
    return RowWise(outputs, row_args)


def _row_args(node: Node, count: int) -> list[int] | None:
    """Which arguments have a row for each of the node's; None if the operation mixes rows."""
    if node.op == "constant":
        return []
    with_rows = [k for k, arg in enumerate(node.args) if arg.shape[:1] == (count,)]
    if node.op in PRIMITIVES:
        return [k for k in with_rows if node.args[k].ndim == node.ndim]
    if node.op == "take":
        return [0] if with_rows and _stays_in_rows(node.value, node.args[0], count) else []
    if node.op == "scatter" and len(with_rows) == len(node.args):
        keeps_rows = all(_stays_in_rows(positions, node, count) for positions in node.value)
        return with_rows if keeps_rows else None
    if node.op == "sum":
        keeps_rows = 0 not in node.value
    elif node.op == "matmul":
        keeps_rows = not node.value[0]  # unless the left factor is transposed
    else:
        keeps_rows = node.op == "reshape"
    return [0] if keeps_rows and 0 in with_rows else None


def _stays_in_rows(positions: IntArray, table: Node, count: int) -> bool:
    """Whether row i of `positions` points into row i of the table, at the same places for all i."""
    width = table.size // count
    within_row = positions.reshape(count, -1) - width * np.arange(count)[:, None]
    return bool(within_row[0].max() < width and (within_row == within_row[0]).all())


def for_rows(node: Node, args: list[Node], rows: IntArray, is_source: bool) -> Node:
    """The node for some rows, from arguments that have been cut down to them."""
    shape = (len(rows), *node.shape[1:])
    if node.op == "constant":
        return constant(at(node.value, rows))
    if node.op == "take":
        return take(args[0], node.value[rows] if is_source else node.value[: len(rows)])
    if node.op == "scatter":
        places = [positions[: len(rows)] for positions in node.value]
        return scatter(list(zip(args, places, strict=True)), shape)
    if node.op == "reshape":
        return reshape(args[0], shape)
    return rebuild(node, args)

"""From the graph of all rows' terms to that of one block of rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, symbol, topological
from posteriori.graph.structure import positions_of, take
from posteriori.reductions.analysis.rowwise import RowWise, for_rows

_BLOCK_ROWS = 4096  # 32 kB for each point, so that a block of all points stays in cache
_MOST_NUMBERS_IN_A_ROW = 64  # that the kernel reads, and that are not those of a product


class Product(NamedTuple):
    """Rows of `matrix` times the `arguments` at these positions, as inputs from `start` on."""

    matrix: FloatArray
    arguments: slice
    start: int


class Lookup(NamedTuple):
    """The arguments at each row's position, as inputs from `start` on."""

    positions: IntArray
    start: int


class Block(NamedTuple):
    """The sum over one block as a graph of a vector `x`, and of the `data` and a mask as symbols.

    `x` starts with the `shared` arguments, and has the products and lookups after them.
    """

    total: Node
    x: Node
    shared: int
    products: list[Product]
    lookups: list[Lookup]
    data: dict[Node, FloatArray]
    mask: Node


class Reader:
    """Cuts a row-wise graph at its data, products and lookups, and rebuilds it for one block."""

    def __init__(self, rows: RowWise, count: int) -> None:
        self.rows, self.count = rows, count
        self.length = math.ceil(count / math.ceil(count / _BLOCK_ROWS))
        self.order = [node for node in topological(rows.outputs) if node in rows.row_args]
        self.cuts = [node for node in self.order if self._is_cut(node)]
        inner = (node for node in self.order if node not in set(self.cuts))
        shared = dict.fromkeys(arg for node in inner for arg in self._shared_args(node))
        self.shared = sum(node.size for node in shared)
        self.arguments = list(shared | dict.fromkeys(node.args[-1] for node in self.cuts))
        ends = np.cumsum([node.size for node in self.arguments]).tolist()
        self.starts = dict(zip(self.arguments, [0, *ends], strict=False))

    def block(self) -> Block | None:
        """None if the rows share something as large as they are, or are too wide."""
        cut = set(self.cuts)
        is_read = {arg for node in self.order if node not in cut for arg in node.args}
        constants = [node for node in self.order if node.op == "constant" and node in is_read]
        widths = sum(node.size // self.count for node in [*self.cuts, *constants])
        sizes = sum(node.size for node in self.arguments)
        if widths > _MOST_NUMBERS_IN_A_ROW or not 0 < sizes < self.count:
            return None
        x = symbol("x", (self.shared + sum(node.size // self.count for node in cut) * self.length,))
        new = {
            node: take(x, start + positions_of(node.shape))
            for node, start in self.starts.items()
            if start < self.shared
        }
        data = {}
        for node in constants:
            flat = symbol("data", (node.size // self.count * self.length,))
            data[flat], new[node] = (
                node.value.reshape(self.count, -1),
                self._by_columns(flat, 0, node),
            )
        parts: list[Product | Lookup] = []
        for node in self.cuts:
            start = self.shared + len(parts) * self.length
            new[node] = self._by_columns(x, start, node)
            parts += self._parts(node, start)
        own_rows = np.arange(self.length)
        for node in self.order:
            if node not in new and node.op != "constant":
                args = [new.get(arg, arg) for arg in node.args]
                new[node] = for_rows(node, args, own_rows, is_source=not self.rows.row_args[node])
        mask, terms = symbol("mask", (self.length,)), new[self.rows.outputs[0]]
        by_row = terms.reshape(self.length, -1).sum(1) if terms.ndim > 1 else terms
        total = as_node(np.sum(np.where(mask > 0, by_row, 0.0)))
        products = [part for part in parts if isinstance(part, Product)]
        lookups = [part for part in parts if isinstance(part, Lookup)]
        return Block(total, x, self.shared, products, lookups, data, mask)

    def _is_cut(self, node: Node) -> bool:
        """Whether it is a product of known rows, or a lookup at positions that differ by row."""
        if node.op == "matmul":
            return node.args[0].op == "constant" and not any(node.value)
        is_lookup = node.op == "take" and not self.rows.row_args[node]
        return is_lookup and bool((node.value != node.value[0]).any())

    def _shared_args(self, node: Node) -> Iterator[Node]:
        for slot, arg in enumerate(node.args):
            if slot not in self.rows.row_args[node] and arg.op != "constant":
                yield arg

    def _parts(self, node: Node, start: int) -> Iterator[Product | Lookup]:
        """One for each column of the node."""
        width, first = node.size // self.count, self.starts[node.args[-1]]
        for column in range(width):
            own_start = start + column * self.length
            if node.op == "matmul":
                arguments = slice(first + column, first + node.args[1].size, width)
                yield Product(node.args[0].value, arguments, own_start)
            else:
                yield Lookup(first + node.value.reshape(self.count, -1)[:, column], own_start)

    def _by_columns(self, flat: Node, start: int, like: Node) -> Node:
        """A block of a node's rows, which `flat` holds column after column."""
        positions = start + positions_of((like.size // self.count, self.length)).T
        return take(flat, positions.reshape(self.length, *like.shape[1:]))

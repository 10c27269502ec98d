"""The log likelihood of one row, as an expression in a few scalars that differ from row to row."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, constant, symbol, symbols_in, topological
from posteriori.graph.elementwise import apply
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import positions_of
from posteriori.graph.traverse import deduplicate, dependents

# Elements. An expression that is no larger is computed once for all rows, outside their loop.
_LARGEST_SHARED = 48
# Terms of a sum, or pieces of an array, that are written out for each row
_MOST_TERMS = 12
# Operations between a row's term and its sources, which bounds the recursion
_DEEPEST = 200
_HUGE = 1e300
_LITERALS = (0.0, 0.5, 1.0, 2.0, math.inf)


class Lookup(NamedTuple):
    """Row i reads the element `positions[i]` of an array."""

    array: Node
    positions: IntArray


class Product(NamedTuple):
    """Row i reads Σₖ matrix[i, k] × array[positions[i, k]], as a linear predictor does."""

    array: Node
    positions: IntArray
    matrix: FloatArray


_Source = TypeVar("_Source", Lookup, Product)


@dataclass(eq=False)
class RowTerm:
    """An `expression` in scalar symbols, and what each of them stands for in each row.

    `effects` read the arrays that are to be integrated out. `lookups` and `products` read
    expressions of the other unknowns.
    """

    expression: Node
    data: dict[Node, FloatArray] = field(default_factory=dict)
    effects: dict[Node, Lookup] = field(default_factory=dict)
    lookups: dict[Node, Lookup] = field(default_factory=dict)
    products: dict[Node, Product] = field(default_factory=dict)

    @property
    def shared(self) -> list[Node]:
        """The arrays that the lookups and the products read."""
        sources: list[Lookup | Product] = [*self.lookups.values(), *self.products.values()]
        return list(dict.fromkeys(source.array for source in sources))

    def of_rows(self, rows: IntArray) -> "RowTerm":
        """The term of these rows, in which one may come several times."""
        return RowTerm(
            self.expression,
            {own: column[rows] for own, column in self.data.items()},
            {own: Lookup(array, at[rows]) for own, (array, at) in self.effects.items()},
            {own: Lookup(array, at[rows]) for own, (array, at) in self.lookups.items()},
            {
                own: Product(x.array, x.positions[rows], x.matrix[rows])
                for own, x in self.products.items()
            },
        )

    def columns(self, symbols: Collection[Node]) -> list[FloatArray | IntArray]:
        """For those of the symbols that are data or lookups, what tells their rows apart."""
        data = [column for own, column in self.data.items() if own in symbols]
        return [*data, *(found.positions for own, found in self.lookups.items() if own in symbols)]

    def uniform(self) -> set[Node]:
        """The data and the lookups that are the same in all rows."""
        symbols = [*self.data, *self.lookups]
        columns = zip(symbols, self.columns(set(symbols)), strict=True)
        return {own for own, column in columns if (column == column[0]).all()}

    def structure(self, expressions: Sequence[Node], marked: Collection[Node] = ()) -> str:
        """A text that settles these expressions, and which of the term's symbols are marked."""
        tables = (self.data, self.lookups, self.products)
        numbers = {own: k for k, own in enumerate(own for table in tables for own in table)}
        words: list[object] = [[[own in marked for own in table] for table in tables]]
        for node in topological(expressions):
            number = node.value.item() if node.op == "constant" else None
            words.append((node.op, number, *(numbers[arg] for arg in node.args)))
            words.append(numbers.setdefault(node, len(numbers)))
        return repr((words, [numbers[node] for node in expressions]))


class NotRowWise(Exception):
    """A row uses many elements of these `symbols` at once."""

    def __init__(self, symbols: set[Node]) -> None:
        self.symbols = symbols


def row_term(terms: Node, effects: Collection[Node]) -> RowTerm:
    """The common form of the elements of `terms`. It may raise `NotRowWise` for some `effects`."""
    reader = _Reader(terms, effects)
    expression = reader.scalar(terms, reader.distinct(np.arange(terms.size)), depth=0)
    (reader.term.expression,) = deduplicate([expression])
    return reader.term


class _Reader:
    """Follows each row's element of an array inwards, through whatever only moves elements."""

    def __init__(self, terms: Node, effects: Collection[Node]) -> None:
        self.term = RowTerm(terms)
        self.effects = set(effects)
        self.varying = dependents(topological([terms]), effects)
        self.largest_shared = min(_LARGEST_SHARED, terms.size - 1)
        self.positions: list[IntArray] = []
        self.finite: dict[Node, Node] = {}
        self.known: dict[tuple[Node, int], Node] = {}

    def distinct(self, positions: IntArray) -> IntArray:
        """The first array that had these values, so that equal positions are one object."""
        for earlier in self.positions:
            if earlier[-1] == positions[-1] and np.array_equal(earlier, positions):
                return earlier
        self.positions.append(positions)
        return positions

    def scalar(self, node: Node, at: IntArray, depth: int) -> Node:
        """The scalar that is the element `at[i]` of the node in row i. `at` is `distinct`."""
        key = (node, id(at))
        if key not in self.known:
            self.known[key] = self._scalar(node, at, depth + 1)
        return self.known[key]

    def _moved(self, node: Node, at: IntArray, depth: int) -> Node:
        return self.scalar(node, self.distinct(at), depth)

    def _scalar(self, node: Node, at: IntArray, depth: int) -> Node:
        if node.op == "constant":
            return self._data(node.value.take(at)) if node.size > 1 else self._number(node, len(at))
        if node.op == "reshape":
            return self.scalar(node.args[0], at, depth)
        if node.op == "take":
            return self._moved(node.args[0], node.value.take(at), depth)
        if node in self.effects:
            return _named(self.term.effects, Lookup(node, at))
        is_shared = node not in self.varying and node.size <= self.largest_shared
        if (
            not is_shared
            and depth < _DEEPEST
            and (inside := self._inside(node, at, depth)) is not None
        ):
            return inside
        if node in self.varying:
            raise NotRowWise(symbols_in([node]) & self.effects)
        if node not in self.finite:
            self.finite[node] = _without_infinities(node)
        return _named(self.term.lookups, Lookup(self.finite[node], at))

    def _inside(self, node: Node, at: IntArray, depth: int) -> Node | None:
        """The scalar in terms of the node's arguments, if a few of their elements give it."""
        if node.op in PRIMITIVES:
            return apply(node.op, *(self._broadcast(arg, node, at, depth) for arg in node.args))
        rules = {"sum": self._sum, "scatter": self._scatter, "matmul": self._matmul}
        return rules[node.op](node, at, depth) if node.op in rules else None

    def _number(self, node: Node, rows: int) -> Node:
        """A number that may come from data stays out of the expression, and so out of the code."""
        number = node.value.item()
        is_of_a_formula = abs(number) in _LITERALS or math.isnan(number)
        return constant(number) if is_of_a_formula else self._data(np.broadcast_to(number, rows))

    def _data(self, column: FloatArray) -> Node:
        for earlier, values in self.term.data.items():
            if values[-1] == column[-1] and np.array_equal(values, column):
                return earlier
        own = symbol("data")
        self.term.data[own] = column
        return own

    def _broadcast(self, arg: Node, node: Node, at: IntArray, depth: int) -> Node:
        if arg.size == node.size or (arg.op == "constant" and arg.size == 1):
            return self.scalar(arg, at, depth)
        if arg.size == 1:
            return self._moved(arg, np.zeros_like(at), depth)
        return self._moved(
            arg, np.broadcast_to(positions_of(arg.shape), node.shape).flat[at], depth
        )

    def _sum(self, node: Node, at: IntArray, depth: int) -> Node | None:
        (array,) = node.args
        if array.size > _MOST_TERMS * node.size:
            return None
        last_axes = range(array.ndim - len(node.value), array.ndim)
        summed = np.moveaxis(positions_of(array.shape), node.value, last_axes)
        columns = summed.reshape(node.size, -1)[at].T
        return _total([self._moved(array, column, depth) for column in columns])

    def _scatter(self, node: Node, at: IntArray, depth: int) -> Node | None:
        has_repeats = any(np.bincount(targets.ravel()).max() > 1 for targets in node.value)
        if has_repeats or len(node.args) > _MOST_TERMS:
            return None
        parts = []
        for piece, targets in zip(node.args, node.value, strict=True):
            origins = np.full(node.size, -1)
            origins[targets.ravel()] = np.arange(piece.size)
            is_inside = origins[at] >= 0
            if is_inside.all():
                parts.append(self._moved(piece, origins[at], depth))
            elif is_inside.any():
                part = self._moved(piece, np.maximum(origins[at], 0), depth)
                parts.append(apply("where", self._data(is_inside * 1.0), part, 0.0))
        return _total(parts)

    def _matmul(self, node: Node, at: IntArray, depth: int) -> Node | None:
        (left, right), (flips_left, flips_right) = node.args, node.value
        rows, columns = np.divmod(at, node.shape[1])
        in_right = positions_of(right.shape) if flips_right else positions_of(right.shape).T
        if left.op == "constant" and node not in self.varying:
            matrix = left.value.T if flips_left else left.value
            is_one_column = node.shape[1] == 1
            positions = in_right if is_one_column else in_right[columns]
            positions = np.broadcast_to(positions, (len(at), matrix.shape[1]))
            return _named(self.term.products, Product(right, positions, matrix[rows]))
        if in_right.shape[1] > _MOST_TERMS:
            return None
        in_left = positions_of(left.shape).T if flips_left else positions_of(left.shape)
        pairs = zip(in_left[rows].T, in_right[columns].T, strict=True)
        return _total(
            [self._moved(left, i, depth) * self._moved(right, j, depth) for i, j in pairs]
        )


def _named(sources: dict[Node, _Source], source: _Source) -> Node:
    """A new symbol that stands for the source."""
    own = symbol("source")
    sources[own] = source
    return own


def _without_infinities(array: Node) -> Node:
    """Cutpoints are padded with ±∞, whose differences from point to point would be NaN."""
    constants = (node.value for node in topological([array]) if node.op == "constant")
    has_infinity = any(np.isinf(values).any() for values in constants)
    return as_node(np.clip(array, -_HUGE, _HUGE)) if has_infinity else array


def _total(parts: Sequence[Node]) -> Node:
    return reduce(Node.__add__, parts, constant(0.0))

"""Reading an expression as a constant plus known multiples of other expressions' elements.

    expression.flat[i] = offset[i] + Σ_terms Σ_k weights[i, k] * (scale * atom).flat[columns[i, k]]

The reader goes up the graph with one rule for each linear operation. A node that no rule covers
becomes an atom, so every expression has such a form.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.graph import Node, Shape, topological
from posteriori.graph.structure import positions_of, take
from posteriori.graph.traverse import dependents

# Past these limits a node becomes an atom, which bounds the reader's time and memory.
_MOST_TERMS = 2000
_MOST_WEIGHTS = 200_000_000  # made by one operation; they take 1.6 GB


class Term(NamedTuple):
    """Element i of the expression gains Σ_k weights[i, k] * (scale * atom).flat[columns[i, k]].

    An atom is a symbol, or a subexpression that is not linear. `scale` is free of the variables.
    """

    atom: Node
    scale: Node | None
    columns: IntArray
    weights: FloatArray

    def applied(self, value: Node) -> Node:
        """What the term adds to each element, given the value of `scale * atom`."""
        return (take(value, self.columns) * self.weights).sum(1)

    def add_to(self, matrix: FloatArray) -> None:
        """Add the term to a dense matrix with a column for each element of the atom."""
        rows_share_columns = self.columns.strides[0] == 0  # as after X @ b
        shared = self.columns[0].tolist() if rows_share_columns else []
        if rows_share_columns and len(set(shared)) == len(shared):
            is_every_column = shared == list(range(matrix.shape[1]))
            matrix[:, slice(None) if is_every_column else shared] += self.weights
            return
        rows = np.arange(len(matrix))
        for columns, weights in zip(self.columns.T, self.weights.T, strict=True):
            matrix[rows, columns] += weights


class Affine(NamedTuple):
    """An expression, flattened, as `offset` plus its terms."""

    offset: FloatArray
    terms: tuple[Term, ...]

    def picked(self, rows: IntArray) -> Affine:
        """The elements at these positions."""
        terms = (
            Term(atom, scale, columns.take(rows, axis=0), weights.take(rows, axis=0))
            for atom, scale, columns, weights in self.terms
        )
        return Affine(self.offset.take(rows), tuple(terms))

    def repeated(self, count: int) -> Affine:
        """The only element `count` times, without a copy."""
        terms = []
        for atom, scale, columns, weights in self.terms:
            shape = (count, columns.shape[1])
            terms.append(
                Term(atom, scale, np.broadcast_to(columns, shape), np.broadcast_to(weights, shape))
            )
        return Affine(np.broadcast_to(self.offset, (count,)), tuple(terms))

    def plus(self, other: Affine) -> Affine:
        """The sum, element by element."""
        return Affine(self.offset + other.offset, self.terms + other.terms)

    def times(self, factors: FloatArray) -> Affine:
        """Each element multiplied by a known number."""
        terms = (term._replace(weights=term.weights * factors[:, None]) for term in self.terms)
        return Affine(self.offset * factors, tuple(terms))

    def negated(self) -> Affine:
        """Minus each element."""
        return self.times(np.array([-1.0]))

    def only(self, chosen: BoolArray) -> Affine:
        """Zero in the other elements, even where they hold NaN."""
        terms = (
            term._replace(weights=np.where(chosen[:, None], term.weights, 0.0))
            for term in self.terms
        )
        return Affine(np.where(chosen, self.offset, 0.0), tuple(terms))

    def combined(self, rows: IntArray, factors: FloatArray) -> Affine:
        """Element i of the result is Σ_k factors[i, k] * self[rows[i, k]]."""
        terms = (
            term._replace(
                columns=term.columns[rows].reshape(len(rows), -1),
                weights=(term.weights[rows] * factors[..., None]).reshape(len(rows), -1),
            )
            for term in self.terms
        )
        return Affine((self.offset[rows] * factors).sum(1), tuple(terms))

    def premultiplied(self, matrix: FloatArray) -> Affine:
        """`matrix @ self`. All rows share their columns, and a plain X @ b copies nothing."""
        terms = []
        for term in self.terms:
            used = np.nonzero(term.weights)
            is_one_per_element = np.array_equal(used[0], np.arange(matrix.shape[1]))
            is_plain = is_one_per_element and (term.weights[used] == 1).all()
            weights = matrix if is_plain else matrix[:, used[0]] * term.weights[used]
            if weights.size:
                columns = np.broadcast_to(term.columns[used], weights.shape)
                terms.append(term._replace(columns=columns, weights=weights))
        offset = matrix @ self.offset if self.offset.any() else np.zeros(len(matrix))
        return Affine(offset, tuple(terms))


def affine(node: Node, shape: Shape, variables: Sequence[Node]) -> Affine:
    """The node, broadcast to `shape`. Scales that multiply `variables` are factored out."""
    order = topological([node])
    reader = AffineReader(dependents(order, variables))
    with np.errstate(all="ignore"):
        for subexpression in order:
            reader.read(subexpression)
    return reader.broadcast(node, shape)


class AffineReader:
    """The affine forms of the nodes read so far. `varying` nodes depend on the variables.

    A node is read after its arguments. One that is never read stays an atom.
    """

    def __init__(self, varying: set[Node]) -> None:
        self.varying = varying
        self._forms: dict[Node, Affine] = {}
        # Equal products of scales must be one node, since terms are grouped by their scale.
        self._scale_products: dict[tuple[int, int], Node] = {}

    def read(self, node: Node) -> bool:
        """Apply the rule for the node's operation; False if the node stays an atom."""
        rule = _RULES.get(node.op)
        form = rule(self, node, *node.args) if rule else None
        if form is None or len(form.terms) > _MOST_TERMS:
            return False
        self._forms[node] = form
        return True

    def form(self, node: Node) -> Affine:
        """The form of a node in its own shape."""
        if node in self._forms:
            return self._forms[node]
        if node.op == "constant":
            return Affine(node.value.ravel(), ())
        itself = Term(node, None, np.arange(node.size)[:, None], np.ones((node.size, 1)))
        return Affine(np.zeros(node.size), (itself,))

    def broadcast(self, node: Node, shape: Shape) -> Affine:
        """The form of a node that is broadcast to `shape`."""
        size = math.prod(shape)
        if node.size == size:
            return self.form(node)
        if node.size == 1:
            return self.form(node).repeated(size)
        return self.form(node).picked(np.broadcast_to(positions_of(node.shape), shape).ravel())

    def _reshape(self, node: Node, x: Node) -> Affine:
        return self.form(x)

    def _take(self, node: Node, x: Node) -> Affine:
        return self.form(x).picked(node.value.ravel())

    def _negative(self, node: Node, x: Node) -> Affine:
        return self.form(x).negated()

    def _add(self, node: Node, a: Node, b: Node) -> Affine:
        return self.broadcast(a, node.shape).plus(self.broadcast(b, node.shape))

    def _subtract(self, node: Node, a: Node, b: Node) -> Affine:
        return self.broadcast(a, node.shape).plus(self.broadcast(b, node.shape).negated())

    def _multiply(self, node: Node, a: Node, b: Node) -> Affine | None:
        for factor, other in ((a, b), (b, a)):
            if factor.op == "constant":
                known = np.broadcast_to(factor.value, node.shape).ravel()
                return self.broadcast(other, node.shape).times(known)
        for factor, other in ((a, b), (b, a)):
            if factor not in self.varying and other in self.varying:
                return self._scaled(node, other, factor)
        return None

    def _divide(self, node: Node, a: Node, b: Node) -> Affine | None:
        return None if b in self.varying else self._multiply(node, a, 1 / b)

    def _scaled(self, node: Node, x: Node, factor: Node) -> Affine | None:
        """`x` times an expression: one number, or one for each element of a bare atom."""
        form = self.broadcast(x, node.shape)
        if factor.size > 1 and not _is_one_bare_atom(form, node.shape):
            return None
        terms = []
        for term in form.terms:
            scale = factor if factor.size > 1 else factor.reshape(())
            if term.scale is not None:
                key = id(term.scale), id(factor)
                scale = self._scale_products.setdefault(key, term.scale * scale)
            terms.append(term._replace(scale=scale))
        scaled = Affine(np.zeros(node.size), tuple(terms))
        if not form.offset.any():
            return scaled
        return scaled.plus(self.broadcast(factor, node.shape).times(form.offset))

    def _where(self, node: Node, condition: Node, a: Node, b: Node) -> Affine | None:
        if condition.op != "constant":
            return None
        is_first = np.broadcast_to(condition.value != 0, node.shape).ravel()
        first = self.broadcast(a, node.shape).only(is_first)
        return first.plus(self.broadcast(b, node.shape).only(~is_first))

    def _sum(self, node: Node, x: Node) -> Affine:
        last_axes = range(node.ndim, x.ndim)
        summands = np.moveaxis(positions_of(x.shape), node.value, last_axes)
        return self.form(x).combined(summands.reshape(node.size, -1), np.ones(1))

    def _scatter(self, node: Node, *pieces: Node) -> Affine | None:
        if len(pieces) > _MOST_TERMS or len(pieces) * node.size > _MOST_WEIGHTS:
            return None
        result = Affine(np.zeros(node.size), ())
        for piece, positions in zip(pieces, node.value, strict=True):
            source = np.full(node.size, -1)
            source[positions.ravel()] = np.arange(piece.size)
            is_filled = source >= 0
            if np.count_nonzero(is_filled) < piece.size:  # several elements share a place
                return None
            result = result.plus(self.form(piece).picked(source).only(is_filled))
        return result

    def _matmul(self, node: Node, a: Node, b: Node) -> Affine | None:
        a_is_transposed, b_is_transposed = node.value
        if a.op == "constant":
            return self._known_product(a, a_is_transposed, b, b_is_transposed)
        if b.op != "constant":
            return None
        # A B = (B' A')'
        transposed = self._known_product(b, not b_is_transposed, a, not a_is_transposed)
        if transposed is None or node.shape[0] == 1:
            return transposed
        return transposed.picked(positions_of(node.shape[::-1]).T.ravel())

    def _known_product(
        self, known: Node, known_is_transposed: bool, x: Node, x_is_transposed: bool
    ) -> Affine | None:
        """A known matrix times a matrix of expressions."""
        matrix = known.value.T if known_is_transposed else known.value
        positions = positions_of(x.shape).T if x_is_transposed else positions_of(x.shape)
        form, column_count = self.form(x), positions.shape[1]
        widest = max((term.columns.shape[1] for term in form.terms), default=1)
        if matrix.size * column_count * widest > _MOST_WEIGHTS:
            return None
        if column_count == 1:
            return form.premultiplied(matrix)
        rows = np.tile(positions.T, (len(matrix), 1))
        return form.combined(rows, np.repeat(matrix, column_count, axis=0))


# A rule takes the reader, the node and its arguments.
_RULES: dict[str, Callable[..., Affine | None]] = {
    "reshape": AffineReader._reshape,
    "take": AffineReader._take,
    "negative": AffineReader._negative,
    "add": AffineReader._add,
    "subtract": AffineReader._subtract,
    "multiply": AffineReader._multiply,
    "divide": AffineReader._divide,
    "where": AffineReader._where,
    "sum": AffineReader._sum,
    "scatter": AffineReader._scatter,
    "matmul": AffineReader._matmul,
}


def _is_one_bare_atom(form: Affine, shape: Shape) -> bool:
    """Whether element i is a multiple of element i of one atom, so that both can share a scale."""
    if len(form.terms) > 1:
        return False
    return all(
        term.atom.shape == shape
        and term.columns.shape[1] == 1
        and (term.columns[:, 0] == np.arange(term.atom.size)).all()
        for term in form.terms
    )

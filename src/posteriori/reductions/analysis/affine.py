"""Reading an expression as a constant plus known multiples of other expressions' elements."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, Shape, topological
from posteriori.graph.structure import positions_of, take
from posteriori.graph.traverse import dependents

# Beyond these, an expression counts as non-linear.
_MOST_TERMS, _MOST_NUMBERS = 2000, 200_000_000


class Term(NamedTuple):
    """Element i of the expression gains Σ_k weights[i, k] * (scale * atom).flat[columns[i, k]].

    An atom is a symbol, or a subexpression that is not linear. `scale` is free of the variables.
    """

    atom: Node
    scale: Node | None
    columns: np.ndarray
    weights: np.ndarray

    def applied(self, value: Node) -> Any:
        """What the term adds to each element, given the value of `scale * atom`."""
        return (take(value, self.columns) * self.weights).sum(1)

    def add_to(self, matrix: np.ndarray) -> None:
        """Add the term to a dense matrix with a column for each element of the atom."""
        if not self.columns.strides[0] and len(set(first := self.columns[0].tolist())) == len(
            first
        ):
            in_order = first == list(range(matrix.shape[1]))
            matrix[:, slice(None) if in_order else first] += self.weights
            return
        rows = np.arange(len(matrix))
        for columns, weights in zip(self.columns.T, self.weights.T, strict=True):
            matrix[rows, columns] += weights


class Affine(NamedTuple):
    """An expression, flattened, as `offset` plus its terms."""

    offset: np.ndarray
    terms: tuple[Term, ...]

    def mapped(self, rows: Callable[[np.ndarray], np.ndarray]) -> "Affine":
        """With the same rearrangement of rows applied to every part."""
        terms = (Term(t.atom, t.scale, rows(t.columns), rows(t.weights)) for t in self.terms)
        return Affine(rows(self.offset[:, None])[:, 0], tuple(terms))

    def times(self, factors: np.ndarray) -> "Affine":
        """Each element multiplied by a known number."""
        terms = (term._replace(weights=term.weights * factors[:, None]) for term in self.terms)
        return Affine(self.offset * factors, tuple(terms))


def affine(node: Node, shape: Shape, variables: Sequence[Node]) -> Affine:
    """The node, broadcast to `shape`. Scales that multiply `variables` are factored out."""
    order = topological([node])
    reader = _Reader(dependents(order, variables))
    with np.errstate(all="ignore"):
        for each in order:
            reader.read(each)
    return reader.broadcast(node, shape)


class _Reader:
    def __init__(self, varying: set[Node]) -> None:
        self.varying = varying
        self.forms: dict[Node, Affine] = {}
        self.products: dict[tuple[int, int], Node] = {}

    def read(self, node: Node) -> None:
        rule = getattr(self, f"_{node.op}", None)
        form = rule(node, *node.args) if rule else None
        if form is not None and len(form.terms) <= _MOST_TERMS:
            self.forms[node] = form

    def form(self, node: Node) -> Affine:
        if node in self.forms:
            return self.forms[node]
        if node.op == "constant":
            return Affine(node.value.ravel(), ())
        itself = Term(node, None, np.arange(node.size)[:, None], np.ones((node.size, 1)))
        return Affine(np.zeros(node.size), (itself,))

    def broadcast(self, node: Node, shape: Shape) -> Affine:
        size = int(np.prod(shape))
        if node.size == size:
            return self.form(node)
        if node.size == 1:
            return self.form(node).mapped(lambda x: np.broadcast_to(x, (size, x.shape[1])))
        rows = np.broadcast_to(positions_of(node.shape), shape).ravel()
        return self.form(node).mapped(lambda x: x[rows])

    def _reshape(self, node: Node, x: Node) -> Affine:
        return self.form(x)

    def _take(self, node: Node, x: Node) -> Affine:
        return self.form(x).mapped(lambda part: part.take(node.value.ravel(), axis=0))

    def _negative(self, node: Node, x: Node) -> Affine:
        return self.form(x).times(np.array([-1.0]))

    def _add(self, node: Node, a: Node, b: Node) -> Affine:
        return _plus(self.broadcast(a, node.shape), self.broadcast(b, node.shape))

    def _subtract(self, node: Node, a: Node, b: Node) -> Affine:
        negated = self.broadcast(b, node.shape).times(np.array([-1.0]))
        return _plus(self.broadcast(a, node.shape), negated)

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
        return self._multiply(node, a, 1 / b) if b not in self.varying else None

    def _scaled(self, node: Node, x: Node, factor: Node) -> Affine | None:
        """`x` times an expression: one number, or one for each element of a bare symbol."""
        form = self.broadcast(x, node.shape)
        if factor.size > 1 and len(form.terms) > 1:
            return None
        terms = []
        for term in form.terms:
            bare = term.atom.shape == node.shape and term.columns.shape[1] == 1
            if factor.size > 1 and not (
                bare and (term.columns[:, 0] == np.arange(node.size)).all()
            ):
                return None
            scale = factor if factor.size > 1 else factor.reshape(())
            if term.scale is not None:
                scale = self.products.setdefault((id(term.scale), id(factor)), term.scale * scale)
            terms.append(term._replace(scale=scale))
        scaled = Affine(np.zeros(node.size), tuple(terms))
        if not form.offset.any():
            return scaled
        return _plus(scaled, self.broadcast(factor, node.shape).times(form.offset))

    def _where(self, node: Node, condition: Node, a: Node, b: Node) -> Affine | None:
        if condition.op != "constant":
            return None
        chosen = np.broadcast_to(condition.value != 0, node.shape).ravel()
        return _plus(
            _only(self.broadcast(a, node.shape), chosen),
            _only(self.broadcast(b, node.shape), ~chosen),
        )

    def _sum(self, node: Node, x: Node) -> Affine:
        last = range(x.ndim - len(node.value), x.ndim)
        rows = np.moveaxis(positions_of(x.shape), node.value, last).reshape(node.size, -1)
        return _combined(self.form(x), rows, np.ones(1))

    def _scatter(self, node: Node, *pieces: Node) -> Affine | None:
        if len(pieces) > _MOST_TERMS or len(pieces) * node.size > _MOST_NUMBERS:
            return None
        result = Affine(np.zeros(node.size), ())
        for piece, positions in zip(pieces, node.value, strict=True):
            source = np.full(node.size, -1)
            source[positions.ravel()] = np.arange(piece.size)
            if np.count_nonzero(source >= 0) < piece.size:
                return None
            placed = self.form(piece).mapped(lambda part, source=source: part[source])  # type: ignore[misc]
            result = _plus(result, _only(placed, source >= 0))
        return result

    def _matmul(self, node: Node, a: Node, b: Node) -> Affine | None:
        known, other = (a, b) if a.op == "constant" else (b, a)
        if known.op != "constant":
            return None
        # Work out (known matrix) @ (positions); a known right factor is the transposed problem.
        flip_known, flip_other = (
            node.value if known is a else (not node.value[1], not node.value[0])
        )
        matrix = known.value.T if flip_known else known.value
        positions = positions_of(other.shape).T if flip_other else positions_of(other.shape)
        form, count = self.form(other), positions.shape[1]
        widest = max((term.columns.shape[1] for term in form.terms), default=1)
        if matrix.size * count * widest > _MOST_NUMBERS:
            return None
        if count == 1:
            return _product(matrix, form)
        rows = np.tile(positions.T, (len(matrix), 1))
        result = _combined(form, rows, np.repeat(matrix, count, axis=0))
        order = positions_of((len(matrix), count)).T.ravel()
        return result if known is a else result.mapped(lambda part: part[order])


def _plus(a: Affine, b: Affine) -> Affine:
    return Affine(a.offset + b.offset, a.terms + b.terms)


def _only(form: Affine, chosen: np.ndarray) -> Affine:
    """Zero in the other rows, whatever they hold."""
    terms = (t._replace(weights=np.where(chosen[:, None], t.weights, 0.0)) for t in form.terms)
    return Affine(np.where(chosen, form.offset, 0.0), tuple(terms))


def _combined(form: Affine, rows: np.ndarray, factors: np.ndarray) -> Affine:
    """Element i is Σ_k factors[i, k] * form[rows[i, k]]."""
    terms = (
        term._replace(
            columns=term.columns[rows].reshape(len(rows), -1),
            weights=(term.weights[rows] * factors[..., None]).reshape(len(rows), -1),
        )
        for term in form.terms
    )
    return Affine((form.offset[rows] * factors).sum(1), tuple(terms))


def _product(matrix: np.ndarray, form: Affine) -> Affine:
    """A matrix times a vector. All rows share their columns, and a plain X @ b copies nothing."""
    terms = []
    for term in form.terms:
        used = np.nonzero(term.weights)
        plain = (
            np.array_equal(used[0], np.arange(matrix.shape[1])) and (term.weights[used] == 1).all()
        )
        weights = matrix if plain else matrix[:, used[0]] * term.weights[used]
        if weights.size:
            columns = np.broadcast_to(term.columns[used], weights.shape)
            terms.append(term._replace(columns=columns, weights=weights))
    offset = matrix @ form.offset if form.offset.any() else np.zeros(len(matrix))
    return Affine(offset, tuple(terms))

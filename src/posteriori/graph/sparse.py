"""SciPy's sparse matrices in expressions. Nothing here loads SciPy until one is met."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeGuard, overload

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError
from posteriori.graph.node import Node, Tensor, as_node
from posteriori.graph.structure import scatter, take

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray


def is_sparse(value: object) -> TypeGuard[sparray]:
    """Whether this is one of SciPy's sparse arrays or matrices."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value)


@overload
def sparse_product(matrix: sparray, x: Node) -> Node: ...
@overload
def sparse_product(matrix: sparray, x: np.ndarray) -> FloatArray: ...
def sparse_product(matrix: sparray, x: Tensor) -> Tensor:
    """The matrix times each vector along the last axis of x."""
    rows, columns = matrix.shape
    if x.shape[-1:] != (columns,):
        raise ModelError(f"A matrix of shape {matrix.shape} cannot multiply shape {x.shape}.")
    shape = (*x.shape[:-1], rows)
    if type(x) is not Node:
        return np.asarray(matrix @ x.reshape(-1, columns).T).T.reshape(shape)
    entries, vectors = matrix.tocoo(), np.arange(x.size // columns)[:, None]
    sources, targets = vectors * columns + entries.col, vectors * rows + entries.row
    products = take(x, sources.ravel()) * np.tile(entries.data, len(vectors))
    return scatter([(products, targets.ravel())], shape)


class SparseSum:
    """Σ weight * matrix, for known sparse matrices and single numbers that may be unknown.

    It is what arithmetic such as `tau * (D - rho * W)` gives, and serves as a precision.
    """

    __array_ufunc__ = None  # NumPy then leaves arithmetic with an array to this class

    def __init__(self, terms: Iterable[tuple[Node, csr_array]]) -> None:
        self.terms = list(terms)
        shapes = {matrix.shape for _, matrix in self.terms}
        if len(shapes) > 1:
            raise ModelError(f"Sparse matrices of the shapes {sorted(shapes)} cannot be added.")

    @classmethod
    def of(cls, value: object) -> SparseSum:
        """The sum that a known matrix, or an expression of multiples of known matrices, is."""
        from scipy.sparse import csr_array

        if isinstance(value, SparseSum):
            return value
        if is_sparse(value):
            return cls([(as_node(1.0), csr_array(value, dtype=float, copy=True))])
        multiples = known_multiples(as_node(value))
        if multiples is None:
            raise ModelError(
                "A sparse matrix can be added only to multiples of known matrices, as in "
                "tau * (D - rho * W). For anything else make it dense, with .toarray()."
            )
        return cls((weight, csr_array(matrix)) for weight, matrix in multiples)

    def __mul__(self, other: object) -> SparseSum:
        factor = _single(other)
        return SparseSum((weight * factor, matrix) for weight, matrix in self.terms)

    def __truediv__(self, other: object) -> SparseSum:
        divisor = _single(other)
        return SparseSum((weight / divisor, matrix) for weight, matrix in self.terms)

    def __add__(self, other: object) -> SparseSum:
        return SparseSum([*self.terms, *SparseSum.of(other).terms])

    __rmul__, __radd__ = __mul__, __add__

    def __neg__(self) -> SparseSum:
        return self * -1.0

    def __sub__(self, other: object) -> SparseSum:
        return self + -SparseSum.of(other)

    def __rsub__(self, other: object) -> SparseSum:
        return -self + other

    def __matmul__(self, x: Node) -> Node:
        if np.ndim(x) != 1:
            raise ModelError("A sparse matrix can multiply only a vector of unknowns.")
        products = (weight * sparse_product(matrix, as_node(x)) for weight, matrix in self.terms)
        return as_node(sum(products))

    def __rmatmul__(self, x: Node) -> Node:
        return SparseSum((weight, matrix.T.tocsr()) for weight, matrix in self.terms) @ x


def with_sparse(operation: str, node: Node, other: object, reflected: bool) -> SparseSum | Node:
    """The result of an operator between a node and a sparse matrix, or a sum of them."""
    matrices = SparseSum.of(other)
    if operation == "multiply":
        return matrices * node
    if operation == "divide" and reflected:
        return matrices / node
    if operation == "add":
        return matrices + node
    if operation == "subtract":
        return matrices - node if reflected else -matrices + node
    if operation == "matmul":
        return matrices @ node if reflected else matrices.__rmatmul__(node)
    raise ModelError(f"A sparse matrix has no {operation!r}. Make it dense, with .toarray().")


def _single(value: object) -> Node:
    if isinstance(value, SparseSum) or is_sparse(value) or as_node(value).size != 1:
        raise ModelError(
            "A sparse matrix can be multiplied or divided only by a single number. For anything "
            "else make it dense, with .toarray()."
        )
    return as_node(value).reshape(())


def known_multiples(matrix: Node, depth: int = 12) -> list[tuple[Node, FloatArray]] | None:
    """A dense matrix as Σ weight * known matrix, if it was written so in at most `depth` steps."""
    if matrix.ndim != 2 or depth < 0:
        return None
    if matrix.op == "constant":
        return [(as_node(1.0), matrix.value)]
    parts = [known_multiples(x, depth - 1) for x in matrix.args if x.shape == matrix.shape]
    terms = [part for part in parts if part is not None]
    if not terms or len(terms) < len(parts):
        return None
    if matrix.op == "negative":
        return [(-weight, known) for weight, known in terms[0]]
    if matrix.op in ("add", "subtract") and len(terms) == 2:
        sign = 1.0 if matrix.op == "add" else -1.0
        return terms[0] + [(sign * weight, known) for weight, known in terms[1]]
    numbers = [x.reshape(()) for x in matrix.args if x.size == 1]
    if matrix.op == "multiply" and len(numbers) == 1:
        return [(weight * numbers[0], known) for weight, known in terms[0]]
    if matrix.op == "divide" and len(numbers) == 1 and matrix.args[1].size == 1:
        return [(weight / numbers[0], known) for weight, known in terms[0]]
    return None

"""Matrix products, Cholesky factors and triangular solves, for nodes and plain arrays alike."""

from typing import Any, overload

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError
from posteriori.graph.indexing import at
from posteriori.graph.labels import labels_of, with_labels
from posteriori.graph.node import (
    Node,
    OperandLike,
    Tensor,
    as_node,
    constant,
    is_symbolic,
    require_small,
)
from posteriori.graph.structure import positions_of, reshape, take, total

# Up to this order a factorisation is written out element by element, which beats a LAPACK call.
SMALL_ORDER = 4

# A lower triangle as rows of entries, each a number, or an array for a stack of matrices
Entries = list[list[Any]]


def product(a: Node, b: Node, flip_a: bool = False, flip_b: bool = False) -> Node:
    """The product of two matrices, each transposed first if its flag is set."""
    if a.op == b.op == "constant":
        return constant((a.value.T if flip_a else a.value) @ (b.value.T if flip_b else b.value))
    shape = (a.shape[flip_a], b.shape[not flip_b])
    require_small(shape, a.shape, b.shape)
    if 0 in a.shape + b.shape:
        return constant(np.zeros(shape))
    return Node("matmul", (a, b), shape, (flip_a, flip_b))


def matmul(a: OperandLike, b: OperandLike) -> Node:
    """`a @ b`, with NumPy's rules for vectors and for stacks of matrices."""
    a, b = as_node(a), as_node(b)
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ModelError(
            f"The matrix product of shapes {a.shape} and {b.shape} is not defined: the last axis "
            "of the first must be as long as the rows of the second."
        )
    if b.ndim == 1 and a.ndim != 2:
        return total(a * b, [a.ndim - 1])
    if b.ndim > 2:
        if a.ndim == 1:
            return total(a[:, None] * b, [b.ndim - 2])
        terms = a[..., None] * b[..., None, :, :]
        return total(terms, [terms.ndim - 2])
    inner = a.shape[-1]
    rows, columns = int(np.prod(a.shape[:-1])), int(np.prod(b.shape[1:]))
    if a.ndim == 1:  # b' a keeps the long axis of b as the rows
        result = product(b, reshape(a, (inner, 1)), flip_a=True)
    else:
        result = product(reshape(a, (rows, inner)), reshape(b, (inner, columns)))
    result = reshape(result, a.shape[:-1] + b.shape[1:])
    return with_labels(result, labels_of(a)[:-1] + labels_of(b)[1:])


@overload
def cholesky(a: Node) -> Node: ...
@overload
def cholesky(a: np.ndarray | float) -> FloatArray: ...
@overload
def cholesky(a: OperandLike) -> Tensor: ...
def cholesky(a: OperandLike) -> Tensor:
    """The lower factor L of a = L L', from the lower triangle; NaN unless positive definite."""
    if not is_symbolic(a):
        return factor_arrays(np.asarray(a, dtype=float))
    a = as_node(a)
    order = _order(a)
    if a.ndim == 2 and order > SMALL_ORDER:
        return lapack_cholesky(as_node(np.where(np.tri(order), a, 0.0)))
    factor = factor_entries(_entries(a))
    zero = np.zeros(a.shape[:-2])
    return np.stack([np.stack(row + [zero] * (order - len(row)), -1) for row in factor], -2)


def factor_entries(a: Entries) -> Entries:
    """The Cholesky factor of a matrix given entry by entry."""
    factor: Entries = [[] for _ in a]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = a[i][j] - sum(row[k] * factor[j][k] for k in range(j))
            row.append(np.sqrt(rest) if i == j else rest / factor[j][j])
    return factor


def solve_entries(factor: Entries, b: list[Any], transposed: bool = False) -> list[Any]:
    """Solve L x = b, or L' x = b, entry by entry."""
    solved: dict[int, Any] = {}
    for i in reversed(range(len(b))) if transposed else range(len(b)):
        known = sum((factor[k][i] if transposed else factor[i][k]) * x for k, x in solved.items())
        solved[i] = (b[i] - known) / factor[i][i]
    return [solved[i] for i in range(len(b))]


def lapack_cholesky(a: Node) -> Node:
    """`cholesky` of one matrix that is zero above its diagonal, as a single operation."""
    return (
        constant(factor_arrays(a.value)) if a.op == "constant" else Node("cholesky", (a,), a.shape)
    )


@overload
def solve_triangular(low: Node, b: OperandLike, *, transposed: bool = False) -> Node: ...
@overload
def solve_triangular(low: np.ndarray, b: np.ndarray, *, transposed: bool = False) -> FloatArray: ...
@overload
def solve_triangular(low: OperandLike, b: OperandLike, *, transposed: bool = False) -> Tensor: ...
def solve_triangular(low: OperandLike, b: OperandLike, *, transposed: bool = False) -> Tensor:
    """Solve L x = b, or L' x = b, for a lower-triangular L and a vector or matrix b."""
    symbolic = is_symbolic(low) or is_symbolic(b)
    factor, b = as_node(low), as_node(b)
    order = _order(factor)
    if not b.shape or b.shape[-min(b.ndim, 2)] != order:
        raise ModelError(f"A matrix of shape {factor.shape} cannot be solved for shape {b.shape}.")
    columns = reshape(b, (order, 1)) if b.ndim == 1 else b
    solution: Tensor
    if not symbolic:
        solution = solve_arrays(factor.value, columns.value, transposed)
    elif factor.ndim == columns.ndim == 2 and order > SMALL_ORDER:
        solution = lapack_solve(factor, columns, transposed)
    else:
        solution = _substitute(factor, columns, transposed)
    return at(solution, 0, -1) if b.ndim == 1 else solution


def lapack_solve(factor: Node, b: Node, transposed: bool) -> Node:
    """`solve_triangular` for two matrices, as a single operation."""
    if factor.op == b.op == "constant":
        return constant(solve_arrays(factor.value, b.value, transposed))
    return Node("solve", (factor, b), b.shape, transposed)


def _substitute(factor: Tensor, b: Tensor, transposed: bool) -> np.ndarray:
    entries = _entries(factor[..., None, :, :] if factor.ndim > 2 else factor)
    return np.stack(
        solve_entries(entries, [at(b, i, -2) for i in range(len(entries))], transposed), -2
    )


def _entries(a: Tensor) -> Entries:
    rows = range(a.shape[-1])
    if type(a) is not Node:
        return [[a[..., i, j] for j in range(i + 1)] for i in rows]
    positions = positions_of(a.shape)
    return [[take(a, positions[..., i, j]) for j in range(i + 1)] for i in rows]


def _order(a: Node) -> int:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ModelError(f"A square matrix is needed here, not an array of shape {a.shape}.")
    return a.shape[-1]


def factor_arrays(a: np.ndarray) -> np.ndarray:
    """Cholesky factors of a stack of plain matrices; NaN for each that has none."""
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.stack([factor_arrays(matrix) for matrix in a]) if a.ndim > 2 else a * np.nan


def solve_arrays(factor: np.ndarray, b: np.ndarray, transposed: bool) -> np.ndarray:
    """Triangular solves for stacks of plain matrices, which broadcast."""
    batch = np.broadcast_shapes(factor.shape[:-2], b.shape[:-2])
    order = factor.shape[-1]
    if np.prod(batch) > order * order or order <= SMALL_ORDER:
        with np.errstate(all="ignore"):
            return _substitute(factor, b, transposed)
    from scipy.linalg.blas import dtrsm

    factor, b = (np.broadcast_to(stack, batch + stack.shape[-2:]) for stack in (factor, b))
    solution = np.empty(b.shape)
    for where in np.ndindex(batch):
        solution[where] = dtrsm(1.0, factor[where], b[where], lower=1, trans_a=transposed)
    return solution

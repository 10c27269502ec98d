"""The BLAS or LAPACK call for each dense operation.

Our matrices are in row order, so Fortran sees each one transposed: a lower triangle is "U".
"""

from typing import TypeAlias

from posteriori.codegen.memory import Place
from posteriori.graph import Node

Argument: TypeAlias = Place | str | float


def dense_call(node: Node, args: list[Place], result: Place) -> tuple[str, list[Argument]]:
    """The routine's name and arguments. "cholesky" and "solve" work in place in `result`."""
    rows, columns = node.shape
    if node.op == "cholesky":
        return "dpotrf", ["U", rows, result, rows]
    if node.op == "solve":
        if columns == 1:
            return "dtrsv", ["U", "NT"[not node.value], "N", rows, args[0], rows, result, 1]
        flags = ["R", "U", "NT"[node.value], "N"]
        return "dtrsm", [*flags, columns, rows, 1.0, args[0], rows, result, columns]
    (a, b), (flip_a, flip_b) = node.args, node.value
    if columns == 1:
        matrix: list[Argument] = [
            "NT"[not flip_a],
            a.shape[1],
            a.shape[0],
            1.0,
            args[0],
            a.shape[1],
        ]
        return "dgemv", [*matrix, args[1], 1, 0.0, result, 1]
    sizes: list[Argument] = ["NT"[flip_b], "NT"[flip_a], columns, rows, a.shape[not flip_a]]
    return "dgemm", [*sizes, 1.0, args[1], b.shape[1], args[0], a.shape[1], 0.0, result, columns]

"""SciPy's BLAS and LAPACK for compiled code, on matrices that lie row by row.

Fortran sees the transpose of each. A matrix is passed as a flat array that begins with it, and
`arguments` is room for the sizes and flags, which Fortran takes by address.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from posteriori.arrays import FloatArray, IntArray
from posteriori.jit import inner_helper

_UPPER, _LEFT, _RIGHT, _PLAIN, _TRANSPOSED = map(ord, "ULRNT")
# The scalars 1, 0 and -1
_SCALARS = np.array([1.0, 0.0, -1.0])
ARGUMENTS = 12  # 32-bit integers in the room for arguments


def _routine(library: str, name: str, addresses: int) -> Any:
    """A routine by the name of a symbol, since code that holds an address cannot be cached."""
    symbol = f"posteriori_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.intp] * addresses))


_dpotrf = _routine("lapack", "dpotrf", 5)
_dtrsm = _routine("blas", "dtrsm", 11)
_dgemm = _routine("blas", "dgemm", 13)


@inner_helper
def _at(array: np.ndarray, position: int = 0) -> int:
    return int(np.int64(array.ctypes.data) + position * array.itemsize)


@inner_helper
def _passed(arguments: IntArray, position: int, value: int) -> int:
    arguments[position] = value
    return _at(arguments, position)


@inner_helper
def cholesky(matrix: FloatArray, order: int, arguments: IntArray) -> bool:
    """The lower factor in place; false unless the matrix is positive definite."""
    size = _passed(arguments, 0, order)
    _dpotrf(_passed(arguments, 1, _UPPER), size, _at(matrix), size, _at(arguments, 2))
    return bool(arguments[2] == 0)


@inner_helper
def divide(
    factor: FloatArray,
    matrix: FloatArray,
    shape: tuple[int, int],
    from_left: bool,
    transposed: bool,
    arguments: IntArray,
) -> None:
    """matrix := L⁻¹ matrix or matrix L⁻¹, with L' for L if `transposed`."""
    rows, columns = _passed(arguments, 0, shape[0]), _passed(arguments, 1, shape[1])
    _dtrsm(
        _passed(arguments, 2, _RIGHT if from_left else _LEFT),
        _passed(arguments, 3, _UPPER),
        _passed(arguments, 4, _TRANSPOSED if transposed else _PLAIN),
        _passed(arguments, 5, _PLAIN),
        columns,
        rows,
        _at(_SCALARS),
        _at(factor),
        rows if from_left else columns,
        _at(matrix),
        columns,
    )


@inner_helper
def product(
    left: FloatArray,
    right: FloatArray,
    out: FloatArray,
    sizes: tuple[int, int, int],
    transposed: tuple[bool, bool],
    subtracts: bool,
    arguments: IntArray,
) -> None:
    """out := left right, or out -= left right. `sizes` are the rows, inner length and columns."""
    rows, inner = _passed(arguments, 0, sizes[0]), _passed(arguments, 1, sizes[1])
    columns = _passed(arguments, 2, sizes[2])
    _dgemm(
        _passed(arguments, 3, _TRANSPOSED if transposed[1] else _PLAIN),
        _passed(arguments, 4, _TRANSPOSED if transposed[0] else _PLAIN),
        columns,
        rows,
        inner,
        _at(_SCALARS, 2 if subtracts else 0),
        _at(right),
        inner if transposed[1] else columns,
        _at(left),
        rows if transposed[0] else inner,
        _at(_SCALARS, 0 if subtracts else 1),
        _at(out),
        columns,
    )

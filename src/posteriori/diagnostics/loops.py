"""Passes over many draws in machine code, which is the same for every model and kept on disk.

On most processors NumPy takes `exp` and `log` one float at a time, at a fifth of this speed.
"""

from collections.abc import Callable
from functools import cache
from math import gcd

import numpy as np

from posteriori.codegen.ir import Function, Loop, Value

FUNCTIONS = ("exp", "expm1", "log", "log1p", "expit", "softplus", "gammaln")
LANES = 16  # several registers, whose chains of dependent steps then overlap
_FEWEST_ELEMENTS = 30_000  # for fewer, NumPy is done before a routine could be loaded
_IN_NUMPY: dict[str, np.ufunc] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
}


def elementwise(name: str, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """One of the `FUNCTIONS` of an array. `out` is spare memory for the result, and may be x."""
    x = np.asarray(x, float, order="C")
    if out is None or (out.shape, out.dtype) != (x.shape, float) or not out.flags.carray:
        out = np.empty(x.shape)
    if x.size < _FEWEST_ELEMENTS and name in _IN_NUMPY:
        with np.errstate(all="ignore"):
            return _IN_NUMPY[name](x, out=out)
    given, results, whole = x.reshape(-1), out.reshape(-1), x.size - x.size % LANES
    if whole < x.size:  # the remainder is padded, so that one routine serves every length
        last = np.ones(LANES)
        last[: x.size - whole] = given[whole:]
        run(_each_element, (name,), last, last, LANES)
        results[whole:] = last[: x.size - whole]
    if whole:
        run(_each_element, (name,), given, results, whole)
    return out


def lanes_for(length: int) -> int:
    """The widest vectors that leave no remainder."""
    return gcd(length, LANES)


def sum_of_lanes(total: Value, within: Loop) -> Value:
    """The sum of a vector that a finished loop, nested in this one, has added up."""
    total = within.block.function.outside(total, within)
    return total.sum_of_lanes() if total.width > 1 else total


def run(
    write: Callable[..., None], options: tuple[int | str, ...], *args: np.ndarray | int
) -> None:
    """Call, without the GIL, the code of `write(function, *options, *parameters)`.

    Arrays are passed as pointers. No bounds are checked.
    """
    kinds = tuple(["ptr" if isinstance(arg, np.ndarray) else "i64" for arg in args])
    _installed(write, options, kinds)(*map(_argument, args))


def _argument(value: np.ndarray | int) -> int:
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous and value.size
        return value.ctypes.data
    return value


@cache
def _installed(
    write: Callable[..., None], options: tuple[int | str, ...], kinds: tuple[str, ...]
) -> Callable[..., None]:
    from posteriori.codegen.routines import as_python_function

    function = Function([(kind, 1) for kind in kinds])
    write(function, *options, *function.parameters)
    return as_python_function(function, kinds)


def _each_element(function: Function, name: str, x: Value, out: Value, size: Value) -> None:
    from posteriori.codegen.instructions import instructions

    with function.loop(size, LANES) as loop:
        found = instructions(name, [x.offset(loop.counter).load(width=LANES)], inline=True)
        loop.block.store(found, out.offset(loop.counter))

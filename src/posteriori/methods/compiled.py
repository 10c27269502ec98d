"""What the loops that run in Numba share: how they are compiled, and how they call a target.

Compiled code may call functions, and read constants, of its own folder and of `methods`. Its cache
on disk is keyed on the sources of both.
"""

import hashlib
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.extending import intrinsic, register_jitable

from posteriori.arrays import FloatArray

_Function = TypeVar("_Function", bound=Callable[..., object])
_Array = TypeVar("_Array")

# A target in compiled code: the address of its function, and that of a workspace's slots
Pointers = tuple[int, int]

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def inner_helper(function: _Function) -> _Function:
    """As `helper`, for a function that neither makes nor returns an array.

    It counts no references, which would cost more than the arithmetic on a few coordinates, and is
    not compiled again for each constant that it is called with.
    """
    return cast(_Function, register_jitable(_nrt=False, **_HELPER_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """Compile a function as part of its only caller.

    LLVM optimises a helper again with each level of callers, so deep nests compile slowly.
    """
    return cast(_Function, numba.njit(inline="always")(function))


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, and keep the result on disk if any folder is writable."""
    # Numba watches only the function's own file, but names its cache after the function.
    folders = Path(__file__).parent, Path(function.__code__.co_filename).parent
    function.__qualname__ += "".join(f"_{_digest_of_sources(folder)}" for folder in folders)
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
        how_often = "once after installing"
    except RuntimeError:
        compiled = numba.njit(**_OPTIONS)(function)
        how_often = "in every process, since no cache folder is writable; set NUMBA_CACHE_DIR"
    event.register("numba:compile", _Announcer(compiled, how_often))
    return compiled


def has_compiled() -> bool:
    """Whether this process has had to compile an entry point."""
    return _Announcer.has_spoken


@cache
def _digest_of_sources(folder: Path) -> str:
    """Of the folder's own modules, and of those below it that have compiled code."""
    sources = {path: path.read_bytes() for path in sorted(folder.rglob("*.py"))}
    watched = (
        source
        for path, source in sources.items()
        if path.parent == folder or __name__.encode() in source
    )
    return hashlib.sha256(b"".join(watched)).hexdigest()[:12]


class _Announcer(event.Listener):
    """Explains the wait when a function is not found in the cache."""

    has_spoken = False

    def __init__(self, function: object, how_often: str) -> None:
        self.function = function
        self.how_often = how_often

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"] is self.function and not _Announcer.has_spoken:
            _Announcer.has_spoken = True
            print(f"posteriori: compiling its inner loops ({self.how_often}) ...", file=sys.stderr)

    def on_end(self, compiling: event.Event) -> None:
        pass


def _call_target(
    context: object,
    target: types.Type,
    points: types.Array,
    point_row: types.Type,
    gradients: types.Array,
    gradient_row: types.Type,
) -> tuple[object, Callable[..., ir.Value]]:
    """The log density at `points[point_row]`. Its gradient goes to `gradients[gradient_row]`.

    Both arrays are C-contiguous matrices. This is an intrinsic: it is given the types of the
    arguments, and returns a signature with the function that writes the call.
    """

    def emit(
        context: Any, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]
    ) -> ir.Value:
        pointer = ir.IntType(8).as_pointer()

        def row_pointer(kind: types.Array, matrix: ir.Value, row: ir.Value) -> ir.Value:
            array = context.make_array(kind)(context, builder, matrix)
            offset = builder.mul(row, builder.extract_value(array.shape, 1))
            return builder.bitcast(builder.gep(array.data, [offset]), pointer)

        prototype = ir.FunctionType(ir.DoubleType(), [pointer] * 3)
        function = builder.inttoptr(builder.extract_value(args[0], 0), prototype.as_pointer())
        slots = builder.inttoptr(builder.extract_value(args[0], 1), pointer)
        point = row_pointer(points, args[1], args[2])
        gradient = row_pointer(gradients, args[3], args[4])
        return builder.call(function, [point, gradient, slots])

    return types.float64(target, points, types.int64, gradients, types.int64), emit


call_target = cast(
    Callable[[Pointers, FloatArray, int, FloatArray, int], float], intrinsic(_call_target)
)


def _borrowed(context: object, array: types.Array) -> tuple[object, Callable[..., ir.Value]]:
    """An intrinsic: the array without its reference count, which the caller must keep alive."""

    def emit(
        context: Any, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]
    ) -> ir.Value:
        view = context.make_array(array)(context, builder, args[0])
        view.meminfo = cgutils.get_null_value(view.meminfo.type)
        return view._getvalue()

    return array(array), emit


borrowed: Callable[[_Array], _Array] = cast(Any, intrinsic(_borrowed))

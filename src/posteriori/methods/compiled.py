"""What the loops that run in Numba share: how they are compiled, and how they call a target.

Compiled code may call functions, and read constants, of its own folder and of `methods`. Its cache
on disk is keyed on the sources of both.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from posteriori import jit
from posteriori.arrays import FloatArray
from posteriori.jit import helper, inlined, inner_helper

__all__ = [
    "Pointers",
    "borrowed",
    "call_target",
    "entry_point",
    "helper",
    "inlined",
    "inner_helper",
]

_Array = TypeVar("_Array")

# A target in compiled code: the address of its function, and that of a workspace's slots
Pointers = tuple[int, int]


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, and keep the result on disk if any folder is writable."""
    return jit.entry_point(function, Path(__file__).parent)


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

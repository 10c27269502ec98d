"""Raw pointers in Numba, since a model's machine code calls the solver, and that calls ours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

_Written = tuple[object, Callable[..., ir.Value | None]]


class Floats(Protocol):
    """A `double *`."""

    def __getitem__(self, place: int) -> float: ...
    def __setitem__(self, place: int, value: float) -> None: ...


class Integers(Protocol):
    """An `int64 *`."""

    def __getitem__(self, place: int) -> int: ...


class Pointers(Protocol):
    """A `double **`."""

    def __getitem__(self, place: int) -> Floats: ...


class System(NamedTuple):
    """What a step needs: the addresses of the `Routines`, the sizes, and the memory to work in."""

    slopes: int
    explicit_step: int
    jacobian: int
    next_switch: int
    term_sizes: int
    states: int
    size: int  # of a state with its sensitivities
    tolerance: float
    floor: float  # the share of a state's peak below which its error is no longer relative
    inputs: Floats
    table: Floats
    matrices: Floats  # the Jacobian, then room for two more of its size


def _after(context: object, pointer: types.CPointer, count: types.Integer) -> _Written:
    """The pointer so many elements further on."""

    def emit(_: object, builder: ir.IRBuilder, __: object, args: Sequence[ir.Value]) -> ir.Value:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), emit


def _call(
    context: object,
    address: types.Type,
    t: types.Type,
    h: types.Type,
    state: types.Type,
    inputs: types.Type,
    result: types.Type,
) -> _Written:
    """Run one of the `Routines`."""

    def emit(_: object, builder: ir.IRBuilder, __: object, args: Sequence[ir.Value]) -> None:
        prototype = ir.FunctionType(ir.VoidType(), [arg.type for arg in args[1:]])
        builder.call(builder.inttoptr(args[0], prototype.as_pointer()), args[1:])

    return types.void(types.int64, types.float64, types.float64, state, inputs, result), emit


after: Any = intrinsic(_after)
call: Any = intrinsic(_call)

"""What the methods that run in Numba share: how they are compiled, and how they call a target."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import event, types
from numba.extending import intrinsic

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, and keep the result on disk if any folder is writable."""
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
        keeping = "once after installing"
    except RuntimeError:
        compiled = numba.njit(**_OPTIONS)(function)
        keeping = "in every process, since no cache folder is writable; set NUMBA_CACHE_DIR"
    event.register("numba:compile", _Announcer(compiled, keeping))
    return compiled


def has_compiled() -> bool:
    """Whether this process has had to compile an entry point."""
    return _Announcer.said


class _Announcer(event.Listener):
    """Explains the wait when a function is not found in the cache."""

    said = False

    def __init__(self, function: Any, keeping: str) -> None:
        self.function, self.keeping = function, keeping

    def on_start(self, compiling: Any) -> None:
        if compiling.data["dispatcher"] is self.function and not _Announcer.said:
            _Announcer.said = True
            print(f"posteriori: compiling its inner loops ({self.keeping}) ...", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        pass


def _call_target(context: Any, address: Any, x: Any, gradient: Any, slots: Any) -> Any:
    """The log density, from a target's `address` and the addresses of its three arguments."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.DoubleType(), [pointer] * 3).as_pointer()
        pointers = [builder.inttoptr(arg, pointer) for arg in args[1:]]
        return builder.call(builder.inttoptr(args[0], kind), pointers)

    return types.float64(types.int64, types.int64, types.int64, types.int64), emit


call_target: Any = intrinsic(_call_target)

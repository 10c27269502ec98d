"""`Target`: a log density on a real vector, as compiled methods call it."""

import ctypes
from collections.abc import Callable
from typing import Protocol

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.memory import SIGNATURE, Workspace


class Target(Protocol):
    """A log density and its gradient behind the pointer `address`.

    It points to `double run(double *x, double *gradient, int64 *slots)`. Each thread passes the
    `slots` of its own `workspace()`. `cost` is about the number of instructions in a call; choices
    rest on it and never on a clock, so that a seed gives the same draws every time.
    """

    size: int
    address: int
    cost: int

    def workspace(self) -> Workspace:
        """One thread's memory, to be kept while the code runs."""

    def __call__(
        self, x: FloatArray, workspace: Workspace | None = None
    ) -> tuple[float, FloatArray]:
        """The log density and its gradient."""


def pointers_to(target: Target, workspace: Workspace) -> tuple[int, int]:
    """The target as compiled code takes it. The caller keeps the workspace alive."""
    return target.address, workspace.slots.ctypes.data


class Callback:
    """A Python function that returns a log density and its gradient, behind a target's pointer.

    An exception cannot pass through compiled code. It makes the density NaN from then on, and
    `reraise` raises it.
    """

    def __init__(
        self, function: Callable[[FloatArray], tuple[float, FloatArray]], size: int, cost: int
    ) -> None:
        self.function = function
        self.size = size
        self.cost = cost
        errors: list[BaseException] = []
        vector = ctypes.c_double * size

        def array_at(address: int) -> FloatArray:
            return np.frombuffer(memoryview(vector.from_address(address)))

        def run(x_address: int, gradient_address: int, slots: int) -> float:
            try:
                if not errors:
                    log_density, gradient = function(array_at(x_address).copy())
                    array_at(gradient_address)[:] = gradient
                    return float(log_density)
            except BaseException as error:
                errors.append(error)
            return np.nan

        self._errors = errors
        self._code = SIGNATURE(run)  # `address` is valid while this lives
        self.address = ctypes.cast(self._code, ctypes.c_void_p).value or 0

    def workspace(self) -> Workspace:
        return Workspace(np.zeros(1, dtype=np.int64), ())

    def __call__(
        self, x: FloatArray, workspace: Workspace | None = None
    ) -> tuple[float, FloatArray]:
        return self.function(x)

    def reraise(self) -> None:
        """Raise what the function raised when compiled code called it, if anything."""
        if self._errors:
            raise self._errors[0]

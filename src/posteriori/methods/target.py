"""`Target`: a log density on a real vector, as compiled methods call it."""

import ctypes
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from posteriori.codegen.memory import SIGNATURE


class Target(Protocol):
    """A log density and its gradient behind the pointer `address`.

    It points to `double run(double *x, double *gradient, int64 *slots)`. Each thread passes the
    `slots` of its own `workspace()`. `cost` is about the number of instructions in a call; choices
    rest on it and never on a clock, so that a seed gives the same draws every time.
    """

    size: int
    address: int
    cost: int

    def workspace(self) -> Any:
        """An object with an integer array `slots`, to be kept while the code runs."""

    def __call__(self, x: np.ndarray, workspace: Any = None) -> tuple[float, np.ndarray]:
        """The log density and its gradient."""


class _NoWorkspace:
    slots = np.zeros(1, dtype=np.int64)


class Callback:
    """A Python function that returns a log density and its gradient, behind a target's pointer.

    An exception cannot pass through compiled code. It makes the density NaN from then on, and
    `reraise` raises it.
    """

    def __init__(
        self, function: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, cost: int
    ) -> None:
        self.function, self.size, self.cost = function, size, cost
        errors: list[BaseException] = []
        vector: Any = ctypes.c_double * size

        def run(x: int, gradient: int, slots: int) -> float:
            try:
                if not errors:
                    value, slope = function(np.frombuffer(vector.from_address(x)).copy())
                    np.frombuffer(vector.from_address(gradient))[:] = slope
                    return float(value)
            except BaseException as error:
                errors.append(error)
            return np.nan

        self._errors, self._code = errors, SIGNATURE(run)
        self.address = ctypes.cast(self._code, ctypes.c_void_p).value or 0

    def workspace(self) -> Any:
        return _NoWorkspace

    def __call__(self, x: np.ndarray, workspace: Any = None) -> tuple[float, np.ndarray]:
        return self.function(x)

    def reraise(self) -> None:
        """Raise what the function raised when compiled code called it, if anything."""
        if self._errors:
            raise self._errors[0]

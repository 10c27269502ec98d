"""`Target`: a log density on a real vector, as compiled methods call it."""

from typing import Any, Protocol

import numpy as np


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

"""Kernels with no length: a constant, a straight line, and noise."""

from typing import Any

import numpy as np

from posteriori.kernels.base import Leaf
from posteriori.kernels.basis import Basis, Region


class Constant(Leaf):
    """One unknown level for all inputs: k = sd²."""

    names = ("sd",)

    def __init__(self, sd: Any = None) -> None:
        super().__init__(None, sd=sd)

    def between(self, x: Any, z: Any) -> Any:
        return self._value("sd") ** 2 * np.ones(len(x) if z is None else (len(x), len(z)))

    def basis(self, region: Region) -> Basis:
        return Basis(lambda x: np.ones((len(x), 1)), self._value("sd") * np.ones(1))


class Linear(Leaf):
    """A plane through 0 at `origin`, whose slopes have the sd `sd`.

    k = sd² (x - origin) · (z - origin)
    """

    names = ("sd",)

    def __init__(self, sd: Any = None, *, origin: Any = 0.0, columns: Any = None) -> None:
        super().__init__(columns, sd=sd)
        self.origin = np.array(origin, dtype=float) if np.ndim(origin) else float(origin)

    def centred(self, x: Any) -> Any:
        """The inputs that the slopes multiply."""
        return self.own(x) - self.origin

    def between(self, x: Any, z: Any) -> Any:
        x = self.centred(x)
        return self._value("sd") ** 2 * (np.sum(x * x, 1) if z is None else x @ self.centred(z).T)

    def basis(self, region: Region) -> Basis:
        return Basis(self.centred, self._value("sd") * np.ones(len(self.own(region.low))))


class White(Leaf):
    """Independent noise in each row: sd² on the diagonal of kernel(x), and 0 in kernel(x, z)."""

    names = ("sd",)

    def __init__(self, sd: Any = None) -> None:
        super().__init__(None, sd=sd)

    def between(self, x: Any, z: Any) -> Any:
        return self._value("sd") ** 2 * np.ones(len(x)) if z is None else np.zeros((len(x), len(z)))

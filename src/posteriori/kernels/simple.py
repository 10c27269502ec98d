"""Kernels with no length: a constant, a straight line, and noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import IntArray
from posteriori.graph import Tensor
from posteriori.kernels.base import Hyperparameter, Leaf
from posteriori.kernels.basis import Basis, Region


class Constant(Leaf):
    """One unknown level for all inputs: k = sd²."""

    names = ("sd",)

    def __init__(self, sd: Hyperparameter = None) -> None:
        super().__init__(None, sd=sd)

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        return self._value("sd") ** 2 * np.ones(len(x) if z is None else (len(x), len(z)))

    def basis(self, region: Region) -> Basis:
        return Basis(lambda x: np.ones((len(x), 1)), self._value("sd") * np.ones(1))


class Linear(Leaf):
    """A plane through 0 at `origin`, whose slopes have the sd `sd`.

    k = sd² (x - origin) · (z - origin)
    """

    names = ("sd",)

    def __init__(
        self,
        sd: Hyperparameter = None,
        *,
        origin: ArrayLike = 0.0,
        columns: int | Sequence[int] | IntArray | None = None,
    ) -> None:
        super().__init__(columns, sd=sd)
        self.origin = (
            np.array(origin, dtype=float) if np.ndim(origin) else float(np.asarray(origin))
        )

    def centred(self, x: Tensor) -> Tensor:
        """The inputs that the slopes multiply."""
        return self.own(x) - self.origin

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        x = self.centred(x)
        return self._value("sd") ** 2 * (np.sum(x * x, 1) if z is None else x @ self.centred(z).T)

    def basis(self, region: Region) -> Basis:
        sds = self._value("sd") * np.ones(len(self.own(region.low)))
        return Basis(lambda x: np.asarray(self.centred(x)), sds)


class White(Leaf):
    """Independent noise in each row: sd² on the diagonal of kernel(x), and 0 in kernel(x, z)."""

    names = ("sd",)

    def __init__(self, sd: Hyperparameter = None) -> None:
        super().__init__(None, sd=sd)

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        return self._value("sd") ** 2 * np.ones(len(x)) if z is None else np.zeros((len(x), len(z)))

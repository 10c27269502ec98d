"""Kernels that depend only on the difference between inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import ModelError
from posteriori.graph import Tensor, as_node, is_symbolic
from posteriori.kernels.base import Hyperparameter, Leaf
from posteriori.kernels.basis import (
    ROOM,
    Basis,
    Limit,
    Region,
    fourier_basis,
    require_size,
    sines,
    slowest_sines,
)
from posteriori.kernels.curves import USUAL_LENGTHS

# For each smoothness, in lengths: the top frequency of a basis, and the margin around its box.
# They keep the error of the covariance below 0.1% of sd² (RBF, 5/2), 0.5% (3/2) and 1% (1/2).
_REACH = {math.inf: (4.5, 2.0), 2.5: (8.0, 2.7), 1.5: (8.0, 2.8), 0.5: (75.0, 3.5)}
# The same for a process in a plane, whose functions are too many for that accuracy.
_REACH_IN_PLANE = {math.inf: (3.5, 1.3), 2.5: (5.0, 1.6), 1.5: (6.0, 1.7), 0.5: (20.0, 2.0)}
# Keeps a square root's slope finite at 0, and the sd of a needless weight above 0.
_TINY = 1e-100
_LEAST_SHARE = 1e-12
# An unknown periodic length has no unit, so one first range serves all data.
_SHORTEST_PERIODIC = 0.2
_LONGEST_PERIODIC = 1e6
# In spans. The basis of several inputs is the product of theirs, so it starts narrower.
_LENGTHS_IN_SEVERAL_INPUTS = (0.1, 0.5)


@cache
def _cdist() -> Callable[..., FloatArray]:
    from scipy.spatial.distance import cdist

    return cdist


def _differences(x: Tensor, z: Tensor) -> Iterator[Tensor]:
    """For each column, the matrix of x - z."""
    return (x[:, k, None] - z[None, :, k] for k in range(x.shape[1]))


class _Radial(Leaf):
    """sd² times a profile of r² = Σ ((x - z)/length)²."""

    names = ("length", "sd")
    nu: float
    length: Any

    def __init__(
        self,
        length: Hyperparameter = None,
        sd: Hyperparameter = None,
        *,
        per_input: bool = False,
        columns: int | Sequence[int] | IntArray | None = None,
    ) -> None:
        super().__init__(columns, length=length, sd=sd)
        self.per_input = per_input

    def _profile(self, squares: Tensor) -> Tensor:
        raise NotImplementedError

    def _fall(self, squares: np.ndarray, profile: np.ndarray) -> np.ndarray:
        """-2 times the slope of the profile in r²."""
        raise NotImplementedError

    def _log_spectrum(self, squares: Tensor, size: int) -> Tensor:
        """The log spectral density for length 1, at |ω|², in `size` dimensions."""
        raise NotImplementedError

    def _length(self, size: int) -> Any:
        length = self._value("length")
        if getattr(length, "shape", ()) not in ((), (size,)):
            raise ModelError(f"{self!r} has {len(length)} lengths, but {size} input(s).")
        return length

    def _squares(self, x: Tensor, z: Tensor) -> Tensor:
        """r², from differences: expanded squares would lose inputs such as timestamps."""
        x, z = self.own(x), self.own(z)
        size = x.shape[1]
        length = self._length(size)
        if size == 1:
            scaled = (x - z.T) * (1 / length)
            return scaled * scaled
        if type(length) is float and type(x) is type(z) is np.ndarray:
            return _cdist()(x, z, "sqeuclidean") * length**-2
        if is_symbolic([x, z, length]):
            if not np.ndim(length):
                return sum(gap * gap for gap in _differences(x, z)) * length**-2
            gaps = enumerate(_differences(x, z))
            return as_node(sum(gap * gap * length[k] ** -2 for k, gap in gaps))
        return _cdist()((x - z[:1]) / length, (z - z[:1]) / length, "sqeuclidean")

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        profile = np.ones(len(x)) if z is None else self._profile(self._squares(x, z))
        return profile * self._value("sd") ** 2

    def slopes(
        self, x: np.ndarray, z: np.ndarray | None, weights: np.ndarray
    ) -> list[FloatArray | float]:
        variance = self._value("sd") ** 2
        if z is None:
            return [0 * self.length, 2 * variance * weights.sum()]
        squares = np.asarray(self._squares(x, z))
        profile = np.asarray(self._profile(squares))
        weighted = weights * self._fall(squares, profile)
        if np.size(self.length) == 1:
            by_length = np.vdot(weighted, squares)
        else:
            weighted[squares == 0] = 0.0
            a, b = (self.own(inputs - z[0]) / self.length for inputs in (x, z))
            by_length = (
                weighted.sum(1) @ a**2 + weighted.sum(0) @ b**2 - 2 * np.sum(a * (weighted @ b), 0)
            )
        return [variance * by_length, 2 * variance * np.vdot(weights, profile)]

    def basis(self, region: Region) -> Basis:
        low, high = self.own(region.low), self.own(region.high)
        size, (top, margin) = len(low), _REACH[self.nu]
        length = self._length(size)
        shortest, longest = region.range_of(self, length, size)
        if size == 1 and self in region.ranges:
            width = np.asarray(high - low).item()
            columns, frequencies = fourier_basis(width, longest[0], top / shortest[0])
        else:
            columns, frequencies = sines((high - low) / 2 + margin * longest, top / shortest)
        limit = Limit(self, length, shortest, longest)
        return self._weighted(columns, frequencies, np.asarray(low + high) / 2, limit)

    def basis_in_plane(
        self, low: FloatArray, high: FloatArray, shortest: float, longest: float
    ) -> Basis:
        """A basis of few functions for one length in a box of two inputs."""
        top, margin = _REACH_IN_PLANE[self.nu]
        columns, frequencies = slowest_sines((high - low) / 2 + margin * longest, top / shortest)
        limit = Limit(self, self._length(2), np.full(2, shortest), np.full(2, longest))
        return self._weighted(columns, frequencies, (low + high) / 2, limit)

    def _weighted(
        self,
        columns: Callable[..., FloatArray],
        frequencies: FloatArray,
        centre: FloatArray,
        limit: Limit,
    ) -> Basis:
        """Sinusoids about a centre, whose variances are the spectral density at each frequency."""
        size = len(centre)
        lengths = limit.length * np.ones(size)
        squares = frequencies**2 @ lengths**2
        density = np.exp((self._log_spectrum(squares, size) + np.sum(np.log(lengths))) / 2)
        floor = _LEAST_SHARE * np.sqrt(np.prod(limit.shortest))
        sds = self._value("sd") * (density + floor)
        return Basis(lambda x: columns(self.own(x) - centre), sds, [limit])

    def usual_lengths(self, region: Region) -> FloatArray:
        spans = self.own(region.high - region.low) / (1 + 2 * ROOM)
        ends = USUAL_LENGTHS if len(spans) == 1 else _LENGTHS_IN_SEVERAL_INPUTS
        has_one_length = not np.ndim(self._length(len(spans)))
        return np.outer([spans.max()] if has_one_length else spans, ends)


class RBF(_Radial):
    """Very smooth functions: k = sd² exp(-r²/2), with r = |x - z|/length.

    `length` may have a value per input; `per_input` asks an estimator to learn one for each.
    """

    nu = math.inf

    def _profile(self, squares: Tensor) -> Tensor:
        # Numbers that are too small for the processor's usual form slow every later step.
        return np.exp(np.maximum(squares * -0.5, -200.0))

    def _fall(self, squares: np.ndarray, profile: np.ndarray) -> np.ndarray:
        return profile

    def _log_spectrum(self, squares: Tensor, size: int) -> Tensor:
        return (size * math.log(2 * math.pi) - squares) / 2


class Matern(_Radial):
    """Rougher functions, with nu - 1/2 derivatives. With u = √(2 nu) |x - z|/length,

    k = sd² exp(-u) times 1 for nu = 0.5, 1 + u for nu = 1.5, and 1 + u + u²/3 for nu = 2.5.
    """

    def __init__(
        self,
        length: Hyperparameter = None,
        sd: Hyperparameter = None,
        *,
        nu: float = 1.5,
        per_input: bool = False,
        columns: int | Sequence[int] | IntArray | None = None,
    ) -> None:
        if nu not in (0.5, 1.5, 2.5):
            raise ModelError(f"Matern's 'nu' is 0.5, 1.5 or 2.5, not {nu!r}; RBF is its limit.")
        super().__init__(length, sd, per_input=per_input, columns=columns)
        self.nu = nu

    def _distance(self, squares: Tensor) -> Tensor:
        return np.sqrt(np.clip(squares * (2 * self.nu), _TINY, 200.0**2))

    def _profile(self, squares: Tensor) -> Tensor:
        u = self._distance(squares)
        if self.nu == 0.5:
            return np.exp(-u)
        return np.exp(-u) * (1 + u if self.nu == 1.5 else 1 + u * (1 + u * (1 / 3)))

    def _fall(self, squares: np.ndarray, profile: np.ndarray) -> np.ndarray:
        u = self._distance(squares)
        if self.nu == 0.5:
            return profile / u
        return 3 * profile / (1 + u) if self.nu == 1.5 else 5 * profile / (3 + u * u / (1 + u))

    def _log_spectrum(self, squares: Tensor, size: int) -> Tensor:
        nu, half = self.nu, size / 2
        scale = half * math.log(2 * math.pi / nu) + math.lgamma(nu + half) - math.lgamma(nu)
        return scale - (nu + half) * np.log1p(squares / (2 * nu))


class Periodic(Leaf):
    """Functions that repeat: k = sd² exp(-2 Σ sin²(π (x - z)/period)/length²).

    `length` has no unit: near 1 it allows a few ups and downs in a period, and less allows more.
    """

    names = ("period", "length", "sd")
    period: Any
    length: Any

    def __init__(
        self,
        period: Hyperparameter,
        length: Hyperparameter = None,
        sd: Hyperparameter = None,
        *,
        columns: int | Sequence[int] | IntArray | None = None,
    ) -> None:
        if period is None:
            raise ModelError("Periodic needs its period, as a number or as a narrow prior.")
        super().__init__(columns, period=period, length=length, sd=sd)

    def _angles(self, x: Tensor, z: Tensor) -> list[Tensor]:
        rate = np.pi / self._value("period")
        return [gap * rate for gap in _differences(self.own(x), self.own(z))]

    def _exponent(self, angles: list[Tensor]) -> Tensor:
        return sum(np.sin(angle) ** 2 for angle in angles) * (-2 / self._value("length") ** 2)

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        profile = np.ones(len(x)) if z is None else np.exp(self._exponent(self._angles(x, z)))
        return profile * self._value("sd") ** 2

    def slopes(
        self, x: np.ndarray, z: np.ndarray | None, weights: np.ndarray
    ) -> list[FloatArray | float]:
        variance = self._value("sd") ** 2
        if z is None:
            return [0.0, 0.0, 2 * variance * weights.sum()]
        angles = self._angles(x, z)
        exponent = self._exponent(angles)
        weighted = weights * np.exp(exponent) * variance
        turning = sum(angle * np.sin(2 * angle) for angle in angles) * (2 / self.length**2)
        return [np.vdot(weighted, turning), -2 * np.vdot(weighted, exponent), 2 * weighted.sum()]

    def basis(self, region: Region) -> Basis:
        """A Fourier series, whose variances are the cosine transform of one period."""
        period, length = self._value("period"), self._value("length")
        if is_symbolic(period) or len(self.own(region.low)) != 1:
            raise ModelError(
                "A periodic prior needs a known period and one input, chosen by columns=. "
                "Otherwise write `po.MultivariateNormal(0, cov=kernel(x))`."
            )
        shortest = _SHORTEST_PERIODIC if is_symbolic(length) else length
        if self in region.ranges:
            shortest = float(np.min(region.ranges[self][0]))
        count = math.ceil(4 / shortest) + 2
        require_size(2 * count + 1)
        orders = np.r_[0 : count + 1, 1 : count + 1]
        phases = np.pi / 2 * (np.arange(len(orders)) > count)
        angles = np.linspace(0, np.pi, 4 * count, endpoint=False)
        transform = np.cos(2 * np.outer(orders, angles)) * (1 + (orders[:, None] > 0)) / len(angles)
        variances = transform @ np.exp(self._exponent([angles])) + _LEAST_SHARE
        return Basis(
            lambda x: np.cos(2 * np.pi * (self.own(x) % period / period) * orders - phases),
            self._value("sd") * np.sqrt(variances),
            [Limit(self, length, shortest, _LONGEST_PERIODIC)] if is_symbolic(length) else [],
        )

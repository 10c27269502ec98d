"""Finite bases that stand for a Gaussian process within a region of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.errors import DataError, ModelError, Outgrown, RowNumber
from posteriori.graph import Operand, Tensor, is_symbolic
from posteriori.graph.node import by_rows

MOST_FUNCTIONS = 4000
# Of a process in two inputs, where the check of bases tells whether the rest were needed
_MOST_IN_PLANE = 600
# The share of the inputs' range that is added on each side for predictions.
ROOM = 0.25
# Graded frequencies lie at most 2π over this apart in their logs, which errs by under 0.1% of sd².
_CROWDING = 11.0
_NEWTON_STEPS = 40


class Limit(NamedTuple):
    """The range of a basic `kernel`'s `length` within which its basis is accurate."""

    kernel: object
    length: Operand
    shortest: Operand
    longest: Operand


class Basis(NamedTuple):
    """f(x) = columns(x) @ weights, with weights ~ Normal(0, sds)."""

    columns: Callable[[np.ndarray], np.ndarray]
    sds: Tensor
    limits: Sequence[Limit] = ()

    def times(self, other: "Basis") -> "Basis":
        """The basis of the product of the two kernels."""

        def columns(x: np.ndarray) -> np.ndarray:
            return (self.columns(x)[:, :, None] * other.columns(x)[:, None]).reshape(len(x), -1)

        sds = np.ravel(np.outer(self.sds, other.sds))
        return Basis(columns, sds, [*self.limits, *other.limits])


class Region(NamedTuple):
    """The box of inputs, and the range of unknown lengths, that a basis must serve.

    A basic kernel that is among the `ranges` has that range instead, even for a known length, and
    in one input the `fourier_basis`.
    """

    low: np.ndarray
    high: np.ndarray
    lengths: tuple[ArrayLike, ArrayLike] | None = None
    ranges: Mapping[object, tuple[ArrayLike, ArrayLike]] = MappingProxyType({})

    @classmethod
    def around(
        cls,
        x: Any,
        over: tuple[ArrayLike, ArrayLike] | None,
        lengths: tuple[ArrayLike, ArrayLike] | None,
    ) -> "Region":
        """The stated box, or else one around x. A model keeps these summaries for new rows."""
        size = by_rows(known_inputs, x).shape[1]
        if over is not None:
            return cls(*ends_of("over", over, size), lengths)
        if not hasattr(x, "origin"):
            raise ModelError(
                "These inputs are no column of the data, or an expression of columns, so their "
                "range would change with new rows. Give the range as over=(low, high)."
            )
        parts = [x] if x.ndim == 1 else [x[:, k] for k in range(size)]
        low, high = np.array([[float(column.min()), float(column.max())] for column in parts]).T
        return cls(low - ROOM * (high - low), high + ROOM * (high - low), lengths)

    @classmethod
    def of_one(
        cls,
        kernel: object,
        over: tuple[float, float],
        lengths: tuple[float, float],
        is_fourier: bool,
    ) -> "Region":
        """The region of one basic kernel in one input."""
        ranges = {kernel: lengths} if is_fourier else {}
        return cls(np.array(over[:1]), np.array(over[1:]), lengths, ranges)

    def inside(self, x: np.ndarray) -> np.ndarray:
        """x, once it is known to lie in the box."""
        for row, column in np.argwhere((x < self.low) | (x > self.high))[:1]:
            raise Outgrown(
                f"The Gaussian process is defined from {self.low[column]:.10g} to "
                f"{self.high[column]:.10g}, but its input is {x[row, column]:.10g} in row ",
                RowNumber(row),
                " (counting from 0). Fit again with a wider range, given as over=(low, high).",
            )
        return x

    def range_of(self, kernel: object, length: Operand, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of a kernel's length, for each of `size` inputs."""
        if kernel in self.ranges:
            low, high = self.ranges[kernel]
            return np.broadcast_to(low, size), np.broadcast_to(high, size)
        if not is_symbolic(length):
            return np.broadcast_to(length, size), np.broadcast_to(length, size)
        shortest, longest = ends_of("lengths", self.lengths, size)
        if shortest.min() <= 0:
            raise ModelError(f"`lengths` must be above 0, unlike {self.lengths!r}.")
        return shortest, longest


def ends_of(name: str, pair: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A setting's lower and higher end, for each of `size` inputs."""
    try:
        low, high = (np.broadcast_to(np.asarray(end, dtype=float), size) for end in pair)
        if np.all(low < high) and np.isfinite(high - low).all():
            return low, high
    except (TypeError, ValueError):
        pass
    raise ModelError(
        f"`{name}` needs a lower and a higher end, each a number or one per input, not {pair!r}."
    )


def known_inputs(x: Any) -> np.ndarray:
    """Finite data as a matrix with a row per point."""
    if is_symbolic(x) or np.ndim(x) not in (1, 2) or np.asarray(x).dtype.kind not in "biuf":
        raise ModelError(
            "A Gaussian process prior needs known numbers as inputs, with a row per point. For "
            "unknown inputs, use `po.MultivariateNormal(0, cov=kernel(x))`."
        )
    x = np.asarray(x, dtype=float).reshape(len(x), -1)
    for row, _ in np.argwhere(~np.isfinite(x))[:1]:
        raise DataError(
            "The input of the Gaussian process is missing or infinite in row ",
            RowNumber(row),
            " (counting from 0). Fill it in, or leave that row out.",
        )
    return x


def require_size(count: float) -> None:
    """Refuse a basis that would be too large, before it is made."""
    if count > MOST_FUNCTIONS:
        raise ModelError(
            f"This Gaussian process needs {count:,.0f} basis functions, and the limit is "
            f"{MOST_FUNCTIONS:,}. Allow a narrower range of lengths, use a smoother kernel or a "
            "sum of kernels on one input each, or write `po.MultivariateNormal(0, cov=kernel(x))`."
        )


def sines(half_widths: np.ndarray, top: np.ndarray) -> tuple[Callable[..., np.ndarray], np.ndarray]:
    """The Hilbert basis of a box about 0 (Solin and Särkkä 2020), up to the `top` frequencies.

    Returns its columns as a function of x, and the frequencies, a row per column.
    φ_j(x) = Π sin(ω_j (x + B))/√B, with ω_j = πj/(2B)
    """
    steps = np.pi / (2 * half_widths)
    require_size(np.prod(np.ceil(top / steps)))
    axes = [step * np.arange(1, n + 1) for step, n in zip(steps, np.ceil(top / steps), strict=True)]
    frequencies = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))

    def columns(x: np.ndarray) -> np.ndarray:
        result = np.full((len(x), len(frequencies)), np.prod(half_widths) ** -0.5)
        for own, omega in zip((x + half_widths).T, frequencies.T, strict=True):
            result *= np.sin(np.outer(own, omega))
        return result

    return columns, frequencies


def slowest_sines(
    half_widths: FloatArray, top: float
) -> tuple[Callable[..., FloatArray], FloatArray]:
    """As `sines` in two inputs, but within a circle of frequencies, and at most the slowest few."""
    steps = np.pi / (2 * half_widths)
    counts = np.clip(np.ceil(top / steps), 1, _MOST_IN_PLANE).astype(int)
    orders = np.indices(counts.tolist()).reshape(2, -1).T
    frequencies = (orders + 1) * steps
    # Rounded, so that ties fall alike on every machine.
    radii = np.round(np.hypot(*frequencies.T) / top, 9)
    kept = np.argsort(radii, kind="stable")[: np.clip(np.sum(radii <= 1), 1, _MOST_IN_PLANE)]

    def columns(x: FloatArray) -> FloatArray:
        first, second = (
            np.sin(np.outer(own, step * np.arange(1, order.max() + 2)))[:, order]
            for own, step, order in zip((x + half_widths).T, steps, orders[kept].T, strict=True)
        )
        return first * second / np.sqrt(np.prod(half_widths))

    return columns, frequencies[kept]


def fourier_basis(
    width: float, longest: float, top: float
) -> tuple[Callable[..., np.ndarray], np.ndarray]:
    """Cosines and sines in one input, whose frequencies crowd towards 0, as `sines` returns them.

    k(r) = ∫ S(ω) cos(ωr) dω/π over ω > 0, by the midpoint rule in the number of turns
    u(ω) = (width ω + c asinh(longest ω))/2π. Only low frequencies need a wide margin around the
    inputs, so the size grows with the log of the longest length.
    """

    def turns(omega: np.ndarray) -> np.ndarray:
        return (width * omega + _CROWDING * np.arcsinh(longest * omega)) / (2 * np.pi)

    def slope(omega: np.ndarray) -> np.ndarray:
        return (width + _CROWDING * longest / np.hypot(1, longest * omega)) / (2 * np.pi)

    count = np.ceil(turns(np.array(top)))
    require_size(2 * count)
    omega = np.zeros(int(count))
    for _ in range(_NEWTON_STEPS):  # from below, where a concave function cannot overshoot
        omega += (np.arange(count) + 0.5 - turns(omega)) / slope(omega)
    frequencies = omega.repeat(2)
    phases, amplitudes = np.resize([0, np.pi / 2], len(frequencies)), np.pi * slope(frequencies)
    return lambda x: np.cos(x * frequencies - phases) / np.sqrt(amplitudes), frequencies[:, None]

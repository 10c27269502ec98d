"""Finite bases that stand for a Gaussian process within a region of its inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori.errors import DataError, ModelError, Outgrown, RowNumber
from posteriori.graph import Operand, Tensor, is_symbolic

MOST_FUNCTIONS = 4000
# The share of the inputs' range that is added on each side for predictions.
ROOM = 0.25


class Basis(NamedTuple):
    """f(x) = columns(x) @ weights, with weights ~ Normal(0, sds).

    `limits` pairs each unknown length with the range within which the basis is accurate.
    """

    columns: Callable[[np.ndarray], np.ndarray]
    sds: Tensor
    limits: Sequence[tuple[Tensor, tuple[Operand, Operand]]] = ()

    def times(self, other: "Basis") -> "Basis":
        """The basis of the product of the two kernels."""

        def columns(x: np.ndarray) -> np.ndarray:
            return (self.columns(x)[:, :, None] * other.columns(x)[:, None]).reshape(len(x), -1)

        sds = np.ravel(np.outer(self.sds, other.sds))
        return Basis(columns, sds, [*self.limits, *other.limits])


class Region(NamedTuple):
    """The box of inputs, and the range of unknown lengths, that a basis must serve."""

    low: np.ndarray
    high: np.ndarray
    lengths: tuple[ArrayLike, ArrayLike] | None = None

    @classmethod
    def around(
        cls,
        x: Any,
        over: tuple[ArrayLike, ArrayLike] | None,
        lengths: tuple[ArrayLike, ArrayLike] | None,
    ) -> "Region":
        """The stated box, or else one around x. A model keeps these summaries for new rows."""
        size = known_inputs(x).shape[1]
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

    def range_of(self, length: Operand, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of a length, for each of `size` inputs."""
        if not is_symbolic(length):
            return np.broadcast_to(length, size), np.broadcast_to(length, size)
        if self.lengths is None:
            raise ModelError(
                "A kernel with an unknown length needs lengths=(shortest, longest) in `prior`. "
                "The length is held within that range, and a wider one takes more time."
            )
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

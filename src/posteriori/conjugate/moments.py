"""What normal data tell: their weight, centre and scatter, kept without raw sums of squares."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray
from posteriori.conjugate.belief import Arrays, Belief, Need, Value, rows_to_pass
from posteriori.conjugate.rows import PerBelief, Rows
from posteriori.distributions import POSITIVE, REAL
from posteriori.distributions.symmetric import LOG_ROOT_2PI

# The relative error of a centre. Scatter below it is rounding, not variation.
ROUNDING = 1e-15


class Moments(NamedTuple):
    """Σw, Σwx/Σw, and Σw(x - centre)², which is a matrix for vectors x."""

    weight: Any
    centre: Any
    scatter: Any

    def pooled(self, other: "Moments", vectors: bool = False) -> "Moments":
        """The moments of both sets together (Chan, Golub and LeVeque 1979)."""
        weight = self.weight + other.weight
        own, share = (part / (weight + (weight == 0)) for part in (self.weight, other.weight))
        between, gap = self.weight * share, other.centre - self.centre
        if vectors:
            own, share = np.expand_dims(own, -1), np.expand_dims(share, -1)
            extra = np.expand_dims(between, (-2, -1)) * (gap[..., None] * gap[..., None, :])
        else:
            extra = between * gap * gap
        # Stepping from the heavier centre keeps its digits, however far away the lighter one is.
        first = own > share
        centre = first * (self.centre + share * gap) + (1 - first) * (other.centre - own * gap)
        return Moments(weight, centre, self.scatter + other.scatter + extra)


def moments_of(rows: Rows, x: Any, precision: PerBelief = 1.0) -> Moments:
    """The moments of each belief's rows, in which a row weighs its weight times its precision."""
    weight = rows.total(precision)
    if rows.single:
        return Moments(weight, x, 0.0)
    vectors = x.ndim > len(rows.shape)
    divisor = weight + (weight == 0)
    divisor = divisor[..., None] if vectors else divisor
    centre = rows.total(precision * x) / divisor
    centre = centre + rows.total(precision * (x - rows.aligned(centre))) / divisor
    gaps = x - rows.aligned(centre)
    scatter = rows.outer_total(gaps) if vectors else rows.total(precision * gaps * gaps)
    return Moments(weight, centre, scatter)


def variance_needs(shape: PerBelief, no_spread: bool | BoolArray, spread: str) -> list[Need]:
    """When an inverse gamma belief, to whose shape each row adds 1/2, is still improper."""
    return [
        Need(shape <= 0, "{} more observation(s)", rows_to_pass(2 * shape)),
        Need(no_spread, spread),
    ]


class NormalRows(Belief[Value]):
    """A belief that learns from normal observations through their moments."""

    def _no_data(self) -> Arrays:
        return dict.fromkeys(("count", "log_base", "weight", "centre", "scatter"), 0.0)

    @property
    def _seen(self) -> Moments:
        return _moments_in(self._data)

    def _combined(self, first: Arrays, second: Arrays) -> Arrays:
        pooled = _moments_in(first).pooled(_moments_in(second), "centre" in self._axes)
        return {name: first[name] + second[name] for name in ("count", "log_base")} | _as_data(
            pooled
        )

    def update_moments(self, seen: Moments) -> Self:
        """The belief after rows of the usual noise, given by their moments."""
        size = seen.centre.shape[-1] if "centre" in self._axes else 1
        log_base = -LOG_ROOT_2PI * size * seen.weight
        return self._adding_many(count=seen.weight, log_base=log_base, **_as_data(seen))

    def _faded(self, name: str, value: PerBelief, factor: PerBelief) -> PerBelief:
        return value if name == "centre" else value * factor


class NormalNumbers(NormalRows[Value]):
    """The same, where each observation is a single number."""

    def update(
        self,
        y: ArrayLike,
        *,
        noise_scale: ArrayLike = 1,
        weights: ArrayLike | None = None,
        at: ArrayLike | None = None,
    ) -> Self:
        """The belief after observing y. A row's noise has `noise_scale` times the usual sd."""
        rows = self._rows(weights, at, y=(y, REAL), noise_scale=(noise_scale, POSITIVE))
        values, scale = rows.columns
        return self._adding(
            count=rows.total(),
            log_base=rows.total(-LOG_ROOT_2PI - np.log(scale)),
            **_as_data(moments_of(rows, values, scale**-2)),
        )


def _as_data(moments: Moments) -> Arrays:
    """The moments under their names in a belief's `state`, and so in saved files."""
    return {"weight": moments.weight, "centre": moments.centre, "scatter": moments.scatter}


def _moments_in(data: Arrays) -> Moments:
    return Moments(data["weight"], data["centre"], data["scatter"])

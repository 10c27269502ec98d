"""Default priors: how wide they are, given the outcome's scale and the columns' spreads."""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import HalfNormal, Normal
from posteriori.errors import ModelError
from posteriori.formula.design.moments import Moments

# A default prior's scale is this many times the largest effect that the data's spread suggests.
WIDTH = 2.5
# Significant digits of a default prior's scale, so that it reads easily
_DIGITS = 3
# A scale and its inverse must stay below this, so that their squares are finite.
_LARGEST_SCALE = 1e150
# An eigenvalue of the columns' correlations below this share of the largest is rounding error.
_NEGLIGIBLE_EIGENVALUE = 1e-14
# A column with more than this share of its square in the null space follows from the others.
_TIED_SHARE = 1e-6
# Later rows are like the first if the outcome's spread about the same centre is within this factor.
_LIKE_THE_FIRST = 1.5


class Scale(NamedTuple):
    """Where a predictor's values lie, on the scale of its link. Default priors follow it."""

    centre: float
    spread: float
    from_data: bool

    def reach(self, has_intercept: bool) -> float:
        """How large effects may be. With no intercept, they must reach the outcome from 0."""
        return self.spread if has_intercept else float(np.hypot(self.centre, self.spread))

    def in_units_of(self, unit: float) -> "Scale":
        """The scale of a number that enters the predictor times `unit`."""
        return Scale(self.centre / unit, self.spread / unit, self.from_data)


class Spreads(TypedDict):
    """Each column's own spread, and the positions of those that have none. The keys are saved."""

    spreads: list[float]
    tied: list[int]


def default_normal(centre: float, spread: float) -> Normal:
    """The default prior of a location."""
    places = _decimal_places(WIDTH * spread)
    mean = round(centre, places) + 0.0  # which turns -0.0 into 0.0
    return Normal(mean, round(WIDTH * spread, places))


def default_half_normal(spread: float) -> HalfNormal:
    """The default prior of a scale."""
    return HalfNormal(round(WIDTH * spread, _decimal_places(WIDTH * spread)))


def bounds_the_coefficients(growth: float, rows: float, first_rows: float) -> bool:
    """Whether defaults from the first rows cannot pull a least-squares fit to more rows.

    The outcome's spread has grown by the factor `growth`, and no column's sum of squares can have
    fallen. So a coefficient is within g √(rows / first rows) of its prior's sds, with g = growth /
    WIDTH, and its error within g / √(first rows). Either the first is small, or their product.
    """
    return growth <= _LIKE_THE_FIRST and rows <= max(5 * first_rows, first_rows**2 / 2)


def own_spreads(columns: Moments, means: FloatArray | float) -> Spreads:
    """The root mean square of the part of each column, less `means`, that the others leave open.

    A least-squares coefficient is at most the outcome's spread over this, however related the
    columns are (as year and year² are).
    """
    products = columns.about(means)
    spreads = np.sqrt(products.diagonal() if products.ndim == 2 else products)
    tied = spreads == 0
    spreads[tied] = 1.0
    can_compare = products.ndim == 2 and len(products) <= columns.count
    if can_compare and np.isfinite(products).all():
        values, vectors = np.linalg.eigh(products / np.outer(spreads, spreads))
        kept = values > _NEGLIGIBLE_EIGENVALUE * values[-1]
        tied |= (vectors[:, ~kept] ** 2).sum(axis=1) > _TIED_SHARE
        variance_inflation = vectors[:, kept] ** 2 @ (1 / values[kept])
        spreads /= np.sqrt(np.maximum(variance_inflation, 1))
    return {"spreads": spreads.tolist(), "tied": np.flatnonzero(tied).tolist()}


def _decimal_places(scale: float) -> int:
    if not 1 / _LARGEST_SCALE < scale < _LARGEST_SCALE:
        raise ModelError(
            "The data are too large or too small for a default prior. Change their units."
        )
    return _DIGITS - 1 - math.floor(math.log10(scale))

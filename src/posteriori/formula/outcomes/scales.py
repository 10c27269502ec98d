"""What the observed outcome says about the scale of the predictor, for the default priors."""

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import NONNEGATIVE
from posteriori.formula.design.moments import Moments
from posteriori.formula.design.rows import Rows
from posteriori.formula.outcomes.families import Family
from posteriori.formula.priors.defaults import Scale

# The least spread of a predictor on the scale of a log or a logit: a factor of e
UNIT_SPREAD = 1.0
# Events that are assumed in all rows together, if none was seen, so that their rate has a log
_EVENTS_IF_NONE = 0.5
# With fewer exact rows than this share, the recorded values say little about the spread.
_LEAST_EXACT_SHARE = 0.02


class OutcomeScale(NamedTuple):
    """The `scale` of the linear predictor, and the size of the `noise` in the outcome's units."""

    scale: Scale
    noise: float


def outcome_scale(
    y: FloatArray, family: Family, link: str, offset: FloatArray | float, rows: Rows
) -> OutcomeScale:
    """Where the predictor lies and how far it varies, after its offset."""
    offsets = np.broadcast_to(offset, y.shape)
    is_positive = family.support.low == 0
    shifted = (_logs(y) if is_positive else y) - offsets
    if family.support is NONNEGATIVE:
        return _of_amounts_above_zero(y > 0, shifted, rows)
    if link == "identity":
        moments = rows.moments("the outcome less its offset", shifted)
        return OutcomeScale(Scale(float(moments.mean), _size(moments), True), _size(moments))
    of_y = rows.moments("the outcome", y)
    of_offset = rows.moments("the offset", offsets, of_exp=link == "log")
    if link != "log":
        centre = -float(of_offset.mean)
        return OutcomeScale(Scale(centre, UNIT_SPREAD, from_data=centre != 0), _size(of_y))
    typical = rows.moments("the outcome's size", np.abs(y)).mean or _EVENTS_IF_NONE / of_y.weight
    centre = float(np.log(typical) - of_offset.log_mean_exp)
    spread = UNIT_SPREAD
    if is_positive:
        spread = max(rows.moments("the outcome less its offset", shifted).spread, UNIT_SPREAD)
    return OutcomeScale(Scale(centre, spread, True), _size(of_y))


def with_censoring(
    found: OutcomeScale, is_censored: BoolArray, link: str, rows: Rows
) -> OutcomeScale:
    """Censored rows hide the spread. Dividing by the share of exact rows about restores it.

    Normal values have 0.58 of their sd left with half of them censored, and 0.14 with 95%. On the
    scale of a log, a mean time is further out than the recorded times by the log of that share.
    """
    moments = rows.moments("the share of censored rows", is_censored * 1.0)
    exact_share = max(1 - float(moments.mean), _LEAST_EXACT_SHARE)
    spread = found.scale.spread
    spread = spread / exact_share if link == "identity" else spread - math.log(exact_share)
    scale = found.scale._replace(spread=spread, from_data=True)
    return OutcomeScale(scale, found.noise / exact_share)


def _logs(y: FloatArray) -> FloatArray:
    """Any value will do for those that the family cannot produce: they are refused later."""
    substitute = y.max() if y.max() > 0 else 1.0
    return np.log(np.where(y > 0, y, substitute))


def _size(moments: Moments) -> float:
    """The spread; for a constant its magnitude, or else 1."""
    return moments.spread or abs(float(moments.mean)) or 1.0


def _of_amounts_above_zero(above: BoolArray, logs: FloatArray, rows: Rows) -> OutcomeScale:
    """The zeros of a hurdle say nothing about the size of the other values."""
    powers = above[:, None] * logs[:, None] ** np.arange(3)
    share, *sums = rows.moments("the outcome above 0", powers).mean
    centre, mean_square = (float(total / (share or 1.0)) for total in sums)
    spread = max(mean_square - centre**2, UNIT_SPREAD**2) ** 0.5
    return OutcomeScale(Scale(centre, spread, True), spread)

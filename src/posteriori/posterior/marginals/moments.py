"""The mean and the sd of draws, where the draws can estimate them, and why a table lacks one."""

import math
from collections.abc import Mapping

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.diagnostics.tails import LENIENT, STRICT, Limits, is_widely_spread, too_heavy
from posteriori.graph import Shape
from posteriori.posterior.marginals.streaming import moments
from posteriori.posterior.marginals.tails import Tails

# Why a row lacks a mean or an sd, from the gravest reason on.
REASONS = (
    "undefined in some or all draws",
    "tails too heavy for a mean",
    "tails too heavy for an sd",
)
# With an sd below this share of its mean, an amount like a log-normal is nearly normal.
_NARROW = 0.25


def estimable_moments(block: FloatArray, tails: Tails, lenient: Limits = LENIENT) -> FloatArray:
    """The mean and the sd of each row of draws, with NaN for one that they cannot estimate."""
    found = moments(block)
    if tails <= Tails.LIGHT:
        return found
    if tails is Tails.LOGNORMAL and (found[1] < _NARROW * found[0]).all():
        return found
    limits = STRICT if tails is Tails.POWER else lenient
    (suspects,) = np.nonzero(is_widely_spread(block, found[1], limits.sd_in_iqrs))
    if suspects.size:
        found[:, suspects] = np.where(
            too_heavy(block[suspects], limits), np.nan, found[:, suspects]
        )
    return found


def infinite_moments(shape: Shape) -> FloatArray:
    """The mean and the sd of each element of a positive quantity that is known to have neither."""
    return np.full((2, math.prod(shape)), np.inf)


def why_missing(columns: Mapping[str, FloatArray]) -> list[str]:
    """For each row of a table, why it lacks a mean or an sd; no list at all if none does."""
    lacks = [np.isnan(columns["median"]), *(~np.isfinite(columns[key]) for key in ("mean", "sd"))]
    return np.select(lacks, REASONS, "").tolist() if np.any(lacks) else []

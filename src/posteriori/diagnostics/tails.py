"""Whether draws have tails so heavy that their mean or sd would change with the seed.

If P(|x| > t) falls as t^(−1/k), the mean exists for k < 1 and the variance for k < 1/2. The shape k
is estimated as in Hill (1975), Annals of Statistics 3(5), from distances to the median. From 4,000
draws that gives 0.16 for a normal, 0.48 for exp(z), 0.65 for exp(1.5 z) and 1.0 for a Cauchy, each
to within about a tenth of itself.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray


class Limits(NamedTuple):
    """How heavy a tail may be."""

    sd_in_iqrs: float  # up to which tails are not looked at; a normal has 0.74, exp(z) has 1.5
    k_for_sd: float
    k_for_mean: float


# For a quantity whose moments may not exist. The limit for the sd lies between the shapes found for
# k = 1/3 and k = 1/2, and that for the mean three standard errors below 1.
STRICT = Limits(sd_in_iqrs=1.7, k_for_sd=0.57, k_for_mean=0.78)
# For a tail like a log-normal's. The sd of exp(1.5 z) changes threefold with the seed, and the mean
# of exp(2.2 z) by a sixth.
LENIENT = Limits(sd_in_iqrs=2.5, k_for_sd=0.66, k_for_mean=0.9)
# For such draws of a variance, whose mean is wanted for its square root, which halves the error.
OF_VARIANCES = LENIENT._replace(k_for_mean=1.2)
# Draws from which the interquartile range is taken, so that the screen costs little.
_SCREENED_DRAWS = 128
# Draws. A shorter tail tells nothing.
_SHORTEST_TAIL = 20
# The far end is this many times shorter than the tail.
_FAR_END = 6
# A sharp peak on light shoulders, as a shrunken coefficient has, gives a large k too. Its tail
# differs from a power in that k falls towards the far end, to less than this share, ...
_LEAST_FAR_K = 0.7
# ... and in that no one draw carries this share of the variance.
_NOTABLE_SHARE = 0.25
# A tail may also grow heavier towards its end, as that of exp(z²) does. exp(z) has 0.35 there.
_FAR_K_FOR_SD = 0.66
# A draw with this share of the variance doubles the sd by itself, as one near a ratio's pole does.
_DOMINANT_SHARE = 0.75
# Such a draw also spoils the mean if it moves that by so many interquartile ranges.
_LARGEST_SHIFT = 0.25


def is_widely_spread(block: FloatArray, sd: FloatArray, sd_in_iqrs: float) -> BoolArray:
    """A cheap screen: which rows of draws have an sd far beyond the width of their bulk."""
    sample = np.sort(block[:, :: max(1, block.shape[1] // _SCREENED_DRAWS)], axis=1)
    quarter = sample.shape[1] // 4
    lower, upper = sample[:, quarter], sample[:, -1 - quarter]
    iqr = upper - lower
    # The quartiles of rare counts coincide, but counts have a width of 1 in any case.
    if (tied := iqr == 0).any():
        ends = sample[tied][:, [0, quarter, -1]]
        iqr[tied] = (ends == np.rint(ends)).all(axis=1)
    return sd > sd_in_iqrs * iqr


def too_heavy(block: FloatArray, limits: Limits) -> tuple[BoolArray, BoolArray]:
    """For each row of draws, whether they cannot estimate its mean, and whether not its sd."""
    count = block.shape[1]
    tail = int(min(count / 20, 3 * sqrt(count)))
    if tail < _SHORTEST_TAIL:
        return np.zeros(len(block), bool), np.zeros(len(block), bool)
    ordered = np.sort(block, axis=1)
    iqr = ordered[:, -1 - count // 4] - ordered[:, count // 4]
    ordered -= ordered[:, [count // 2]]
    ends = np.abs(np.hstack([ordered[:, : tail + 1], ordered[:, -tail - 1 :]]))
    largest = np.sort(ends, axis=1)[:, -tail - 1 :]
    # Where nearly all draws are equal, as for a rare loss, there is no tail to measure.
    has_tail = largest[:, 0] > 0
    logs = np.log(largest)
    k, far_k = _hill(logs), _hill(logs[:, -1 - tail // _FAR_END :])
    ordered /= largest[:, -1:]
    top_share = 1 / np.vecdot(ordered, ordered)
    is_power = (far_k > _LEAST_FAR_K * k) | (top_share > _NOTABLE_SHARE)
    has_outlier = top_share > _DOMINANT_SHARE
    outlier_moves_mean = has_outlier & (largest[:, -1] / count > _LARGEST_SHIFT * iqr)
    no_mean = (is_power & (k > limits.k_for_mean)) | outlier_moves_mean
    no_sd = (is_power & (k > limits.k_for_sd)) | (far_k > _FAR_K_FOR_SD) | has_outlier
    return has_tail & no_mean, has_tail & no_sd


def _hill(logs: FloatArray) -> FloatArray:
    """k from rows of rising log distances: their mean excess over the first."""
    return logs[:, 1:].mean(axis=1) - logs[:, 0]

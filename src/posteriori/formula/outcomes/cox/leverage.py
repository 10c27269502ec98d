"""Cutting pieces of time where the mean predictors of those at risk change much within them.

The events of one piece share a rate, so the differences between their risk sets count as
information about the coefficients. The partial likelihood has none of that. It matters where a
risk set is small, or is ruled by one row with an extreme predictor.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.formula.outcomes.cox.risk_sets import Sample, ratios_of, score_and_information

# In any direction, as a share of the partial likelihood's information. It takes 9% off an sd.
_MOST_EXCESS = 0.2
# Cuts in all strata together. Each adds an unknown.
_MOST_CUTS = 12


class Cuts(NamedTuple):
    """The `times` at which a stratum gains edges, and how far its log hazards may then `reach`."""

    times: FloatArray
    reach: float


def cuts_for_leverage(
    strata: list[Sample], edges: list[FloatArray], coefficients: FloatArray, centre: FloatArray
) -> list[Cuts]:
    """Those of each stratum, given a first estimate and the row that the baseline is for."""
    if not len(coefficients):
        return [Cuts(np.zeros(0), 0.0)] * len(strata)
    means = np.concatenate(
        [
            sets.means(columns - centre, ratios_of(columns @ coefficients + offsets))
            for sets, columns, offsets in strata
        ]
    )
    _, information, sds = score_and_information(strata, coefficients)
    values, vectors = np.linalg.eigh(information)
    whitened = (means / sds) @ vectors / np.sqrt(np.abs(values))
    times = [sets.times for sets, _, _ in strata]
    pieces = [own[1:-1].searchsorted(at) for own, at in zip(edges, times, strict=True)]
    is_last = np.concatenate([np.diff(own, append=-1) != 0 for own in pieces])
    counts = np.concatenate([sets.counts for sets, _, _ in strata])
    is_cut = _with_cuts(is_last, whitened, counts) & ~is_last

    # The typical log ratio of a risk set, plus its standard error
    reach = np.abs(means @ coefficients) + np.linalg.norm(whitened, axis=1)
    ends = np.cumsum([len(own) for own in times])[:-1]
    by_stratum = zip(times, np.split(is_cut, ends), np.split(reach, ends), strict=True)
    return [Cuts(at[cut], float(far.max(initial=0))) for at, cut, far in by_stratum]


def _with_cuts(is_last: BoolArray, means: FloatArray, counts: FloatArray) -> BoolArray:
    """Which times end a piece, after the cuts that take most from the largest excess."""
    is_last = is_last.copy()
    for _ in range(_MOST_CUTS):
        piece: IntArray = np.cumsum(is_last) - is_last
        starts = np.flatnonzero(np.diff(piece, prepend=-1))
        totals = np.add.reduceat(counts, starts)
        of_pieces = np.add.reduceat(means * counts[:, None], starts) / totals[:, None]
        distances = means - of_pieces[piece]
        excess, directions = np.linalg.eigh((distances.T * counts) @ distances)
        if excess[-1] <= _MOST_EXCESS:
            break
        # The sum of squares between the two sides of each cut
        sums = np.cumsum(counts * (distances @ directions[:, -1]))
        after = np.cumsum(totals)[piece] - np.cumsum(counts)
        before = totals[piece] - after
        gains = sums**2 * totals[piece] / np.where(is_last, np.inf, before * after)
        is_last[gains.argmax()] = True
    return is_last

"""The checks that every fit gets, computed together from one sort."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posteriori.diagnostics.autocorrelation import effective_size, split_rhat
from posteriori.diagnostics.chains import halves, per_scalar, standardized
from posteriori.diagnostics.ranks import folded, normal_scores, sort_rows

_TAILS = (0.05, 0.95)


@dataclass(frozen=True)
class Diagnosis:
    """Convergence figures, each shaped like one draw. NaN counts as a failure."""

    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    mcse_mean: np.ndarray


def diagnose(draws: ArrayLike) -> Diagnosis:
    """Rank-normalised split R-hat, bulk and tail ESS, and the Monte Carlo error of the mean.

    `draws` is shaped (chain, draw, ...). A scalar gets NaN throughout if its draws are not
    finite, are constant in every chain, or stand still in one chain while they move freely in
    the others; so do chains of under 10 draws. Test with `rhat < limit`, which NaN fails.
    """
    figures = per_scalar(_diagnose_block, draws, outputs=4)
    return Diagnosis(*(figures[i, ...] for i in range(4)))


def diagnosis_of_independent(rows: np.ndarray, sd: np.ndarray) -> Diagnosis:
    """What `diagnose` would estimate, for rows of draws that are known to be independent."""
    count, spread = rows.shape[1], np.ptp(rows, axis=1)
    one = np.where(np.isfinite(spread) & (spread > 0), 1.0, np.nan)
    return Diagnosis(one, one * count, one * count, one * sd / np.sqrt(count))


def _diagnose_block(block: np.ndarray) -> tuple[np.ndarray, ...]:
    split = halves(block)
    size = split[0].size
    ordered, order = sort_rows(split.reshape(len(split), size))
    low, high = ordered[:, [int((size - 1) * tail) for tail in _TAILS]].T
    scores = normal_scores(ordered, order).reshape(split.shape)
    # Distances from the median show chains that differ in spread. Those of a fair coin are
    # constant, and then say nothing.
    spreads = normal_scores(*folded(ordered, order)).reshape(split.shape)
    rhat = np.fmax(split_rhat(scores), split_rhat(spreads))
    if split.size < block.size:  # the quantiles include the middle draws
        low, high = np.quantile(block, _TAILS, axis=(1, 2))
    standard, sd = standardized(block)
    bulk, of_mean, of_low, of_high = effective_size(
        scores, halves(standard), split <= low[:, None, None], split <= high[:, None, None]
    )
    # A discrete quantity may have no draw above its quantile, and so no tail to explore.
    tail = np.minimum(of_low, of_high)
    if np.isnan(tail).any():
        partial = np.fmin(np.where(np.isnan(of_low), bulk, of_low), size)
        tail = np.where(np.isnan(tail), partial, tail)
    return rhat, bulk, tail, sd / np.sqrt(of_mean)

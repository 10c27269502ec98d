"""Standardised residuals at cells that were not seen, given those that were.

Each depends only on its neighbours, which are the seen cells of its group up to the nearest that
screen off the rest. With K their correlations and k those with the new cell, its mean is k'K⁻¹z
and its variance 1 - k'K⁻¹k.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.correlated.structures import CorrelationStructure
from posteriori.distributions.correlated.whitening import Cells, Whitening, reach_back
from posteriori.graph import evaluate_draws, symbol

# Numbers in the matrices of one block of draws (32 MB)
_BLOCK_NUMBERS = 1 << 22


class _Alike(NamedTuple):
    """New cells whose neighbours correlate alike, as the keys `among` them say.

    A row of `neighbours` serves one of the `cells`, whose keys with them are that row of `between`
    which `kinds` names.
    """

    cells: IntArray
    neighbours: IntArray
    among: FloatArray
    between: FloatArray
    kinds: IntArray


class Kriging:
    """The regressions of distinct `new` cells on `seen` ones, which must all differ from them.

    `needed` lists the seen cells that matter. Residuals and shares are given for just those.
    """

    def __init__(
        self, structure: CorrelationStructure, seen: Cells, new: Cells, has_shares: bool = False
    ) -> None:
        self.structure, self.new = structure, new
        sorting = np.lexsort((seen.time, seen.group))
        starts, stops = _neighbours(seen.at(sorting), new, None if has_shares else structure.order)
        covers = np.bincount(starts, minlength=len(sorting) + 1)
        covers -= np.bincount(stops, minlength=len(sorting) + 1)
        is_needed = np.cumsum(covers)[:-1] > 0
        self.needed = sorting[is_needed]
        self.seen = seen.at(self.needed)
        starts_among_needed = np.append(0, np.cumsum(is_needed))[starts]
        self._sets = self._alike(starts_among_needed, stops - starts, has_shares)

    def _alike(self, starts: IntArray, counts: IntArray, has_shares: bool) -> list[_Alike]:
        keys, times = self.structure.keys, self.seen.time
        by_span = defaultdict(list)
        for cell in np.flatnonzero(counts).tolist():
            by_span[starts[cell], counts[cell]].append(cell)
        by_pattern: defaultdict[object, list[int]] = defaultdict(list)
        for (start, count), members in by_span.items():
            own = times[start : start + count]
            by_pattern[start if has_shares else keys(own[:, None], own).tobytes()] += members
        sets = []
        for cells in map(np.array, by_pattern.values()):
            neighbours = starts[cells, None] + np.arange(counts[cells[0]])
            between = keys(self.new.time[cells, None], times[neighbours])
            between, kinds = np.unique(between, axis=0, return_inverse=True)
            own = times[neighbours[0]]
            sets.append(_Alike(cells, neighbours, keys(own[:, None], own), between, kinds))
        return sets

    def moments(
        self, coefficients: FloatArray, residuals: FloatArray, shares: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """The means and variances of the new cells. All arrays have a row for each draw."""
        shape = (len(coefficients), len(self.new.time))
        means, variances = np.zeros(shape), np.ones(shape)
        if not self._sets:
            return means, variances
        all_keys = [keys.ravel() for alike in self._sets for keys in (alike.among, alike.between)]
        distinct = np.unique(np.concatenate(all_keys))
        unknown = symbol("coefficients", coefficients.shape[1:])
        correlations = self.structure.correlations(unknown, distinct)
        (table,) = evaluate_draws([correlations], {unknown: coefficients})
        for cells, neighbours, among, between, kinds in self._sets:
            at_once = max(1, _BLOCK_NUMBERS // (among.size + neighbours.size))
            for first in range(0, len(table), at_once):
                draws = slice(first, first + at_once)
                matrix = table[draws][:, distinct.searchsorted(among)]
                columns = table[draws][:, distinct.searchsorted(between.T)]
                if shares is not None:
                    own = shares[draws][:, neighbours[0], None]
                    matrix, columns = matrix * own * own.mT, columns * own
                matrix = np.where(np.eye(len(among), dtype=bool), 1.0, matrix)
                weights = np.linalg.solve(matrix, columns)
                means[draws, cells] = np.vecdot(
                    weights.mT[:, kinds], residuals[draws][:, neighbours]
                )
                variances[draws, cells] = 1 - np.vecdot(weights.mT, columns.mT)[:, kinds]
        return means, variances

    def draw(
        self,
        coefficients: FloatArray,
        residuals: FloatArray,
        shares: FloatArray | None,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Joint draws, by Matheron's rule: draw all cells, and krige the error at the seen ones."""
        whitening = Whitening(self.structure, self.seen.followed_by(self.new), has_shares=False)
        at_seen, at_new = np.split(whitening.draw(coefficients, rng), [len(self.needed)], axis=1)
        missed = residuals - with_own_errors(at_seen, shares, rng)
        return at_new + self.moments(coefficients, missed, shares)[0]


def with_own_errors(
    correlated: FloatArray, shares: FloatArray | None, rng: np.random.Generator
) -> FloatArray:
    """Standardised residuals of which these make up `shares`, and the rest is independent."""
    if shares is None:
        return correlated
    rest = np.sqrt(np.maximum(1 - shares**2, 0.0))
    return shares * correlated + rest * rng.standard_normal(correlated.shape)


def _neighbours(seen: Cells, new: Cells, order: int | None) -> tuple[IntArray, IntArray]:
    """For each new cell, where its neighbours start and stop among the sorted seen cells."""
    count = len(seen.time)
    _, places = seen.followed_by(new).distinct()
    following = places[:count].searchsorted(places[count:])
    before, after = np.maximum(following - 1, 0), np.minimum(following, count - 1)
    backwards = Cells(seen.group[::-1], -seen.time[::-1])
    reach_ahead = (count - reach_back(backwards, order))[::-1]
    has_earlier = (following > 0) & (seen.group[before] == new.group)
    has_later = (following < count) & (seen.group[after] == new.group)
    starts = np.where(has_earlier, reach_back(seen, order)[before], following)
    return starts, np.where(has_later, reach_ahead[after], following)

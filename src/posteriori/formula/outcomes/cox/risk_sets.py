"""Breslow's estimate of how the hazard is spread within each piece of time.

A hazard that is far from constant within a piece would bias the coefficients. So the likelihood
reads time there by a clock that jumps at each event, in proportion to that estimate. The posterior
then peaks where Cox's partial likelihood does, whatever the hazard's shape.
"""

from typing import TypeAlias

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.formula.outcomes.cox.pieces import FollowUp, is_rounded
from posteriori.formula.priors.defaults import WIDTH

_MOST_STEPS = 30
# Newton's steps are cut to this change in the predictor's sd, and end below the second.
_LONGEST_STEP = 1.0
_SETTLED_STEP = 1e-4
# A predictor is cut to this size, so that sums of its exp stay finite.
_LARGEST_LOG_RATIO = 200.0


class RiskSets:
    """The rows of one stratum that are at risk at each of its event `times`."""

    def __init__(self, rows: FollowUp) -> None:
        self.rows = rows
        self.times, self.counts = rows.events()
        # A row is at risk from the first of these positions to just before the second.
        self._first = self.times.searchsorted(rows.entry, "right")
        self._stop = self.times.searchsorted(rows.exit, "right")
        self._first[rows.is_event] = np.minimum(self._first, self._stop - 1)[rows.is_event]

    def sums(self, values: FloatArray) -> FloatArray:
        """The weighted sum over each risk set."""
        return self._from(self._stop, values) - self._from(self._first, values)

    def hazards(self, ratios: FloatArray) -> FloatArray:
        """The baseline's jump at each time. As in Efron's rule, tied events count half at risk."""
        of_events = (self.rows.weights * ratios)[self.rows.is_event]
        leaving = np.bincount(self._stop[self.rows.is_event] - 1, of_events, len(self.times))
        at_risk = np.maximum(self.sums(ratios), leaving)
        return self.counts / (at_risk - 0.5 * leaving * is_rounded(self.rows))

    def means(self, columns: FloatArray, ratios: FloatArray) -> FloatArray:
        """The mean row of each risk set, in which rows count by their hazards."""
        sums = np.array([self.sums(ratios * column) for column in columns.T])
        return np.asarray((sums / self._at_risk(ratios)).T)

    def score_and_information(
        self, columns: FloatArray, ratios: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Those of Breslow's partial likelihood."""
        at_risk, means = self._at_risk(ratios), self.means(columns, ratios).T
        baseline = np.append(0.0, np.cumsum(self.counts / at_risk))
        expected = self.rows.weights * ratios * (baseline[self._stop] - baseline[self._first])
        score = (self.rows.weights * self.rows.is_event - expected) @ columns
        return score, (columns.T * expected) @ columns - (means * self.counts) @ means.T

    def _at_risk(self, ratios: FloatArray) -> FloatArray:
        return np.maximum(self.sums(ratios), np.min(ratios * self.rows.weights))

    def _from(self, positions: IntArray, values: FloatArray) -> FloatArray:
        """Summed from the last time back, so that small late sets keep their digits."""
        totals = np.bincount(positions, self.rows.weights * values, len(self.times) + 1)
        return np.asarray(totals[:0:-1].cumsum()[::-1], float)


# A stratum's risk sets, with the columns and the offsets of its rows
Sample: TypeAlias = tuple[RiskSets, FloatArray, FloatArray]


def ratios_of(log_ratios: FloatArray) -> FloatArray:
    """Hazard ratios against the average row."""
    return np.exp(np.clip(log_ratios - log_ratios.mean(), -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))


def score_and_information(
    strata: list[Sample], coefficients: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Those of all strata and a weak prior, for columns that are divided by the sds that follow."""
    all_columns = np.concatenate([columns for _, columns, _ in strata])
    means = all_columns.mean(axis=0)
    sds = np.where(np.ptp(all_columns, axis=0) > 0, all_columns.std(axis=0), 1.0)
    score, information = -coefficients * sds / WIDTH**2, np.eye(len(sds)) / WIDTH**2
    for sets, columns, offsets in strata:
        ratios = ratios_of(columns @ coefficients + offsets)
        own = sets.score_and_information((columns - means) / sds, ratios)
        score, information = score + own[0], information + own[1]
    return score, information, sds


def first_coefficients(strata: list[Sample]) -> FloatArray:
    """Cox's estimate under a weak prior."""
    all_columns = np.concatenate([columns for _, columns, _ in strata])
    coefficients = np.zeros(all_columns.shape[1])
    for _ in range(_MOST_STEPS if len(coefficients) else 0):
        score, information, sds = score_and_information(strata, coefficients)
        step = np.linalg.lstsq(information, score, rcond=None)[0] / sds
        size = float(np.std(all_columns @ step))
        coefficients += step / max(size / _LONGEST_STEP, 1.0)
        if size < _SETTLED_STEP:
            break
    return coefficients


def jumps_within(edges: FloatArray, times: FloatArray, hazards: FloatArray) -> FloatArray:
    """How far the clock moves at each time, so that it keeps pace with real time at the edges."""
    pieces = edges[1:-1].searchsorted(times)
    return np.diff(edges)[pieces] * hazards / np.bincount(pieces, hazards)[pieces]

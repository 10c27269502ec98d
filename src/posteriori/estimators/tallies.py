"""Naive Bayes columns that are summarised by tallies: labels, flags and word counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from posteriori.conjugate import BetaBinomial, DirichletCategorical
from posteriori.estimators import sparse_loops as loops
from posteriori.estimators.numeric import Smoothing
from posteriori.estimators.table import Cells, Unchecked

# Up to this many labels are looked up one by one, which beats finding the distinct ones first.
_FEW_ROWS = 64
# With more words than this for each cell to be scored, a table of all their logs does not pay.
_WORDS_PER_CELL = 16
_NO_URNS = np.empty((0, 0)), 0.0, np.empty(0)


def _concentration(alpha: float, tallies: np.ndarray) -> np.ndarray:
    """Of each class's Dirichlet posterior, from tallies shaped (classes, categories)."""
    if tallies.shape[1] < 2:
        return np.ones_like(tallies)
    prior = DirichletCategorical(np.full(tallies.shape[1], alpha))
    return prior.update_totals(tallies.sum(1), counts=tallies).concentration


def _log_means(concentration: np.ndarray) -> np.ndarray:
    """The log probability of each category, shaped (categories, classes)."""
    return np.ascontiguousarray(np.log(concentration / concentration.sum(1, keepdims=True)).T)


@dataclass(frozen=True, eq=False)
class _Tallied:
    """Columns of one kind, and what has been seen of them."""

    smoothing: Smoothing
    classes: int
    size: int
    seen: Any = None

    def _tally(self, cells: Cells, codes: np.ndarray, weights: np.ndarray, onto: Any = None) -> Any:
        totals = np.zeros((self.classes, self.size)) if onto is None else onto.copy()
        if not loops.tally_cells(*cells, codes, weights, totals):
            raise Unchecked
        return totals

    def _having(self, seen: Any) -> Self:
        return type(self)(self.smoothing, self.classes, self.size, seen)


class Words(_Tallied):
    """All these columns together are one multinomial, with unknown probabilities per class.

    Each class's Dirichlet posterior is an urn that holds `seen` + alpha of every word.
    """

    def after(self, cells: Cells, codes: np.ndarray, weights: np.ndarray) -> Self:
        return self._having(self._tally(cells, codes, weights, self.seen))

    @cached_property
    def _totals(self) -> np.ndarray:
        return loops.urn_totals(self.seen, self.smoothing.alpha)

    @cached_property
    def _logs(self) -> np.ndarray:
        """Of the urns, or for the plug-in of their shares, shaped (columns, classes)."""
        logs, (alpha, _, plug_in) = np.empty((self.size, self.classes)), self.smoothing
        loops.log_table(self.seen, alpha, np.log(self._totals) * plug_in, logs)
        return logs

    def add_scores(self, cells: Cells, scores: np.ndarray) -> None:
        (alpha, _, plug_in), totals = self.smoothing, self._totals
        if len(cells.values) * _WORDS_PER_CELL < self.size:
            sound = loops.add_few_cell_scores(*cells, self.seen, alpha, totals, plug_in, scores)
        else:
            urns = _NO_URNS if plug_in else (self.seen, alpha, totals)
            sound = loops.add_cell_scores(*cells, self._logs, urns, scores)
        if not sound:
            raise Unchecked

    def shares(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The urn's total grows as the text goes on, and each word bears its part of that."""
        columns, values = cells.columns[cells.values > 0], cells.values[cells.values > 0, None]
        urns = self.seen[:, columns].T + self.smoothing.alpha
        if self.smoothing.plug_in or not len(values):
            return columns, values * np.log(urns / self._totals)
        rising = np.vectorize(lambda first, count: loops.log_rising(first, float(count)))
        growth = rising(self._totals, values.sum()) / values.sum()
        return columns, rising(urns, values) - values * growth


class Flags(_Tallied):
    """A probability that the value is above 0, for each class and column."""

    @staticmethod
    def _marks(cells: Cells) -> list[Cells]:
        """The cells that are set, and those that are missing."""
        values = cells.values
        return [cells._replace(values=1.0 * each) for each in (values > 0, values != values)]

    def after(self, cells: Cells, codes: np.ndarray, weights: np.ndarray) -> Self:
        ones, missing = (self._tally(each, codes, weights) for each in self._marks(cells))
        known = np.bincount(codes, weights, self.classes)[:, None] - missing
        found = np.array([ones, np.maximum(known - ones, 0.0)])
        return self._having(found if self.seen is None else self.seen + found)

    @cached_property
    def _logs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log odds and -log P(0), shaped (columns, classes), and log P(all are 0)."""
        (ones, zeros), alpha = self.seen, self.smoothing.alpha
        belief = BetaBinomial(alpha, alpha).update_totals(
            ones + zeros, successes=ones, failures=zeros
        )
        odds = np.ascontiguousarray((belief.a / belief.b).T)
        return np.log(odds), (rest := np.log1p(odds)), -rest.sum(0)

    def add_scores(self, cells: Cells, scores: np.ndarray) -> None:
        for marks, logs in zip(self._marks(cells), self._logs, strict=False):
            loops.add_cell_scores(*marks, logs, _NO_URNS, scores)
        scores += self._logs[2]

    def shares(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        terms = -self._logs[1]
        for marks, logs in zip(self._marks(cells), self._logs, strict=False):
            terms[marks.columns] += marks.values[:, None] * logs[marks.columns]
        return np.arange(self.size), terms


class Labels(_Tallied):
    """Unknown probabilities of each column's labels, per class. An unseen label says nothing.

    `seen` has, for each column, the position of each label and the tallies (classes, labels).
    """

    def after(self, block: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Self:
        import pandas as pd

        seen = []
        before = self.seen or [({}, np.zeros((self.classes, 0)))] * self.size
        for column, (levels, old) in zip(block.T, before, strict=True):
            own, labels = pd.factorize(column)
            known, levels = own >= 0, dict(levels)
            found = np.array(
                [levels.setdefault(each, len(levels)) for each in labels.tolist()], int
            )
            cells = codes[known] * len(levels) + found[own[known]]
            tallies = np.bincount(cells, weights[known], self.classes * len(levels)).astype(float)
            tallies = tallies.reshape(self.classes, len(levels))
            tallies[:, : old.shape[1]] += old
            seen.append((levels, tallies))
        return self._having(seen)

    @cached_property
    def _logs(self) -> list[np.ndarray]:
        """Each table ends with a row of zeros, for missing and unseen labels."""
        logs = (_log_means(_concentration(self.smoothing.alpha, each)) for _, each in self.seen)
        return [np.vstack([each, np.zeros(self.classes)]) for each in logs]

    def _terms(self, block: np.ndarray) -> Any:
        import pandas as pd

        for column, (levels, _), logs in zip(block.T, self.seen, self._logs, strict=True):
            few = len(column) <= _FEW_ROWS
            own, labels = (slice(-1), column) if few else pd.factorize(column)
            yield logs[[*(levels.get(each, -1) for each in labels.tolist()), -1]][own]

    def add_scores(self, block: np.ndarray, scores: np.ndarray) -> None:
        for terms in self._terms(block):
            scores += terms

    def shares(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.size), np.concatenate(list(self._terms(block)))

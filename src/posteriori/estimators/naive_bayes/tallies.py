"""Naive Bayes columns that are summarised by tallies: labels, flags and word counts."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from posteriori.estimators.naive_bayes import sparse_loops as loops
from posteriori.estimators.naive_bayes.numeric import Smoothing
from posteriori.estimators.naive_bayes.table import Cells, Unchecked

# Up to this many labels are looked up one by one, which beats finding the distinct ones first.
_FEW_ROWS = 64
# With more words than this for each cell to be scored, a table of all their logs does not pay.
_WORDS_PER_CELL = 16
_NO_URNS = np.empty((0, 0)), 0.0, np.empty(0)


def _tally(cells: Cells, codes: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    if not loops.tally_cells(*cells, codes, weights, totals):
        raise Unchecked


@dataclass(frozen=True, eq=False)
class _Tallied:
    """Columns of one kind, and what has been seen of them."""

    smoothing: Smoothing
    classes: int
    size: int
    seen: Any = None

    def _copy(self, *leading: int) -> np.ndarray:
        shape = (*leading, self.classes, self.size)
        return np.zeros(shape) if self.seen is None else self.seen.copy()

    def _are_few(self, cells: Cells) -> bool:
        return len(cells.values) * _WORDS_PER_CELL < self.size

    def _having(self, seen: object) -> Self:
        return type(self)(self.smoothing, self.classes, self.size, seen)


class Words(_Tallied):
    """All these columns together are one multinomial, with unknown probabilities per class.

    Each class's Dirichlet posterior is an urn that holds `seen` + alpha of every word.
    """

    def after(self, cells: Cells, codes: np.ndarray, weights: np.ndarray) -> Self:
        _tally(cells, codes, weights, seen := self._copy())
        return self._having(seen)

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
        if self._are_few(cells):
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
    """A probability that the value is above 0, for each class and column.

    `seen` holds the ones and the zeros, to each of which the beta prior adds alpha.
    """

    def after(self, cells: Cells, codes: np.ndarray, weights: np.ndarray) -> Self:
        (starts, columns, values), seen = cells, self._copy(2)
        _tally(Cells(starts, columns, 1.0 * (values > 0)), codes, weights, seen[0])
        seen[1] += np.bincount(codes, weights, self.classes)[:, None]
        _tally(Cells(starts, columns, 1.0 * (values != 0)), codes, -weights, seen[1])
        return self._having(seen)

    def _logs_of(self, columns: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The log odds and -log P(0), shaped (columns, classes)."""
        ones, zeros = np.maximum(self.seen[..., columns], 0.0) + self.smoothing.alpha
        odds = np.ascontiguousarray((ones / zeros).T)
        return np.log(odds), np.log1p(odds)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        return self._logs_of(slice(None))

    @cached_property
    def _log_none(self) -> np.ndarray:
        return loops.log_all_unset(self.seen, self.smoothing.alpha)

    def add_scores(self, cells: Cells, scores: np.ndarray) -> None:
        starts, columns, values = cells
        if self._are_few(cells):
            tables, columns = self._logs_of(columns), np.arange(len(columns), dtype=columns.dtype)
        else:
            tables = self._tables
        for marks, logs in zip((values > 0, values != values), tables, strict=True):
            if marks.any():
                loops.add_cell_scores(starts, columns, 1.0 * marks, logs, _NO_URNS, scores)
        scores += self._log_none

    def shares(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        (_, columns, values), terms = cells, -self._tables[1]
        for marks, logs in zip((values > 0, values != values), self._tables, strict=True):
            terms[columns[marks]] += logs[columns[marks]]
        return np.arange(self.size), terms


class Labels(_Tallied):
    """Unknown probabilities of each column's labels, per class. An unseen label says nothing.

    `seen` has, for each column, the position of each label and the tallies (classes, labels).
    The Dirichlet prior adds alpha to each.
    """

    def after(self, block: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Self:
        seen, row = [], block[0].tolist() if len(block) == 1 else None
        code, weight = codes[0], weights[0]
        before = self.seen or [({}, np.zeros((self.classes, 0)))] * self.size
        for k, (levels, old) in enumerate(before):
            if row and row[k] in levels:
                tallies = old.copy()
                tallies[code, levels[row[k]]] += weight
            else:
                levels, tallies = self._tallied(block[:, k], dict(levels), codes, weights)
                tallies[:, : old.shape[1]] += old
            seen.append((levels, tallies))
        return self._having(seen)

    def _tallied(
        self,
        column: np.ndarray,
        levels: dict[Hashable, int],
        codes: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[dict[Hashable, int], np.ndarray]:
        """The levels, extended by the column's new labels, and its tallies."""
        import pandas as pd

        own, labels = pd.factorize(column)
        known = own >= 0
        found = np.array([levels.setdefault(label, len(levels)) for label in labels.tolist()], int)
        cells = codes[known] * len(levels) + found[own[known]]
        tallies = np.bincount(cells, weights[known], self.classes * len(levels)).astype(float)
        return levels, tallies.reshape(self.classes, len(levels))

    @cached_property
    def _table(self) -> tuple[np.ndarray, list[tuple[dict[Hashable, int], int]]]:
        """Log probabilities shaped (all labels, classes), and each column's levels and start.

        Row 0 holds zeros, for missing and unseen labels.
        """
        levels, tallies = zip(*self.seen, strict=True)
        starts = [*accumulate(map(len, levels), initial=1)]
        logs = loops.log_shares(np.concatenate(tallies, 1), self.smoothing.alpha, np.array(starts))
        return logs, [*zip(levels, starts, strict=False)]

    def _terms(self, block: np.ndarray) -> np.ndarray:
        """The log probability of each cell, shaped (rows, columns, classes)."""
        logs, columns = self._table
        places = [
            [start + own.get(x, -start) for x, (own, start) in zip(row, columns, strict=True)]
            for row in block.tolist()
        ]
        return logs.take(places, axis=0)

    def add_scores(self, block: np.ndarray, scores: np.ndarray) -> None:
        if len(block) <= _FEW_ROWS:
            scores += self._terms(block).sum(1)
            return
        import pandas as pd

        logs, columns = self._table
        for column, (levels, start) in zip(block.T, columns, strict=True):
            own, labels = pd.factorize(column)
            scores += logs[[*(start + levels.get(x, -start) for x in labels.tolist()), 0]][own]

    def shares(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.size), self._terms(block)[0]

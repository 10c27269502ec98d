"""Rows given for prediction that repeat fitted rows of a series, and so do not follow them."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from math import prod

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import ModelError
from posteriori.model.reuse.arguments import are_equal
from posteriori.model.reuse.joining import Joining, SeriesRows
from posteriori.model.tracing import Data

# Outcomes count as the fitted ones if so good a match is less likely than this by chance.
_COINCIDENCE = 1e-3
# Outcomes that match at more places are common values, which show nothing.
_MOST_PLACES = 1_000
# Predictors with fewer distinct values, such as a constant dose, may well go on as they were.
_FEWEST_DISTINCT = 3


def first_repeated_rows(
    joining: Joining, old: Data, new: Data, outcomes: Collection[str], predictors: Collection[str]
) -> list[tuple[SeriesRows, int | None]]:
    """Each series with new rows, and its fitted row from which on they repeat the outcomes.

    They must do so until either ends, at one place only, and not by chance. Predictors may have
    been changed, but those that match as well count against chance.
    """
    all_series = list(joining.by_series(old, new, [*outcomes, *predictors]))
    if _all_begin_with_their_past(all_series, outcomes):
        return [(series, 0) for series in all_series]
    numbers = [k for k in (*outcomes, *predictors) if _is_numbers(old[k]) and _is_numbers(new[k])]
    if not set(outcomes) <= set(numbers):
        return [(x, 0 if _all_begin_with_their_past([x], outcomes) else None) for x in all_series]
    shares = {name: _shares_of_values(old[name], joining.old_series) for name in numbers}
    # Among many short series, some match by chance.
    limit = _COINCIDENCE / max(len(all_series), 1)
    return [(series, _only_match(series, outcomes, shares, limit)) for series in all_series]


def _only_match(
    series: SeriesRows, outcomes: Collection[str], shares: Mapping[str, FloatArray], limit: float
) -> int | None:
    """The place at which the new rows match with a chance below `limit`, if there is just one."""
    old, new = series.old, series.new
    places = reduce(np.intersect1d, (_places_of(new[name], old[name]) for name in outcomes))
    if len(places) > _MOST_PLACES:
        return None

    def chance_at(place: int) -> float:
        rows = series.places[place:]
        chances = (_chance_of_match(new[k], old[k][place:], shares[k][rows]) for k in shares)
        return len(series.places) * prod(chances)

    found = [int(place) for place in places if chance_at(place) < limit]
    return found[0] if len(found) == 1 else None


def _all_begin_with_their_past(all_series: Sequence[SeriesRows], names: Collection[str]) -> bool:
    """Whether these columns begin with all their fitted values in each series, and some vary."""
    pairs = [(series.old[name], series.new[name]) for series in all_series for name in names]
    if not all(now.ndim and are_equal(was, now[: len(was)]) for was, now in pairs):
        return False
    return any((was != was[0]).any() for was, _ in pairs)


def refuse_repeated_outcomes(
    joining: Joining, old: Data, new: Data, outcomes: Collection[str]
) -> None:
    """A forecast that feeds on its outcomes starts after the fitted rows, and cannot hold them."""
    if not outcomes:
        return
    for series, first in first_repeated_rows(joining, old, new, outcomes, ()):
        if first == 0 and _all_begin_with_their_past([series], outcomes):
            raise ModelError(
                "These rows begin with all the fitted ones, and go on. Give only the later rows "
                "for a forecast; predict() without data gives the fitted ones."
            )


def refuse_repeated_predictors(series: SeriesRows, predictors: Collection[str]) -> None:
    """Without outcomes, the fitted predictors may mean the past, or the same plan once more."""
    if _all_begin_with_their_past([series], predictors) and any(
        len(set(series.old[name].flat)) >= _FEWEST_DISTINCT for name in predictors
    ):
        raise ModelError(
            "These rows begin with all the fitted predictors, but not with the fitted outcomes, so "
            "it is unclear whether they are the fitted rows or follow them. Give the fitted rows "
            "with their outcomes, and any later rows after them."
        )


def _places_of(later: np.ndarray, fitted: np.ndarray) -> IntArray:
    """Each fitted row from which on the known `later` values equal the fitted ones."""
    known = np.flatnonzero(np.isfinite(later))
    places = np.arange(len(fitted) - known[0]) if known.size else known
    for row in known:
        is_compared = places + row < len(fitted)
        if not is_compared.any():
            break
        differs = fitted[places[is_compared] + row] != later[row]
        places = np.delete(places, np.flatnonzero(is_compared)[differs])
    return places


def _shares_of_values(fitted: np.ndarray, series: IntArray) -> FloatArray:
    """For each row, how likely another row of its series is to have its value."""
    codes = np.unique(fitted, return_inverse=True)[1]
    cells = np.unique(series * len(fitted) + codes, return_inverse=True)[1]
    counts, lengths = np.bincount(cells)[cells], np.bincount(series)[series]
    # A value seen once is as likely to come again as two rows of a series are to tie. One tie is
    # granted.
    ties, pairs = (counts - 1).sum() / 2, (lengths - 1).sum() / 2
    tie_rate = (ties + 1) / (pairs + 1)
    return np.where(counts > 1, counts / lengths, np.minimum(tie_rate, 1 / lengths))


def _chance_of_match(later: np.ndarray, fitted: np.ndarray, shares: FloatArray) -> float:
    """How likely the known `later` values would begin as the `fitted` do; 1 if they do not."""
    known = np.flatnonzero(np.isfinite(later[: len(fitted)]))
    if not np.array_equal(fitted[known], later[known]):
        return 1.0
    # Each value counts once, since a run of equal values is no surprise in a series.
    firsts = np.unique(fitted[known], return_index=True)[1]
    return float(shares[known[firsts]].prod())


def _is_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and values.ndim == 1

"""Rows given for prediction that repeat fitted rows of a series, and so do not follow them."""

from collections.abc import Collection
from functools import reduce
from math import prod

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import ModelError
from posteriori.model.tracing import Data

# Outcomes count as the fitted ones if so good a match is less likely than this by chance.
_COINCIDENCE = 1e-3
# Outcomes that match at more places are common values, which show nothing.
_MOST_PLACES = 1_000
# Predictors with fewer distinct values, such as a constant dose, may well go on as they were.
_FEWEST_DISTINCT = 3


def first_repeated_row(
    old: Data, new: Data, outcomes: Collection[str], predictors: Collection[str]
) -> int | None:
    """The fitted row from which on the `new` outcomes repeat the `old`, until either ends.

    They must do so at one place only, and not by chance. Predictors may have been changed, but
    those that match as well count against chance.
    """
    if _begins_with_all(old, new, outcomes):
        return 0
    numbers = [k for k in (*outcomes, *predictors) if _is_numbers(old[k]) and _is_numbers(new[k])]
    if not set(outcomes) <= set(numbers):
        return None
    places = reduce(np.intersect1d, (_places_of(new[name], old[name]) for name in outcomes))
    if len(places) > _MOST_PLACES:
        return None
    count = len(old[min(outcomes)])
    shares = {name: _shares_of_values(old[name]) for name in numbers}

    def chance_at(place: int) -> float:
        chances = (_chance_of_match(new[k], old[k][place:], shares[k][place:]) for k in numbers)
        return count * prod(chances)

    found = [int(place) for place in places if chance_at(place) < _COINCIDENCE]
    return found[0] if len(found) == 1 else None


def _begins_with_all(old: Data, new: Data, names: Collection[str]) -> bool:
    """Whether these columns begin with all their fitted values, of which some vary."""

    def repeats(name: str) -> bool:
        was, now = old[name], new[name]
        has_gaps = was.dtype.kind == now.dtype.kind == "f"
        return bool(was.ndim and now.ndim) and np.array_equal(was, now[: len(was)], has_gaps)

    return all(map(repeats, names)) and any((old[name] != old[name][0]).any() for name in names)


def refuse_repeated_outcomes(old: Data, new: Data, outcomes: Collection[str]) -> None:
    """A forecast that feeds on its outcomes starts after the fitted rows, and cannot hold them."""
    if _begins_with_all(old, new, outcomes):
        raise ModelError(
            "These rows begin with all the fitted ones, and go on. Give only the later rows for a "
            "forecast; predict() without data gives the fitted ones."
        )


def refuse_repeated_predictors(old: Data, new: Data, predictors: Collection[str]) -> None:
    """Without outcomes, the fitted predictors may mean the past, or the same plan once more."""
    if _begins_with_all(old, new, predictors) and any(
        len(set(old[name].flat)) >= _FEWEST_DISTINCT for name in predictors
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


def _shares_of_values(fitted: np.ndarray) -> FloatArray:
    """For each row, how likely another row is to have its value."""
    _, inverse, counts = np.unique(fitted, return_inverse=True, return_counts=True)
    # A value seen once is as likely to come again as two rows are to tie. One tie is granted.
    pairs = len(fitted) * (len(fitted) - 1) / 2
    tie_rate = ((counts * (counts - 1) / 2).sum() + 1) / (pairs + 1)
    return np.where(counts > 1, counts / len(fitted), min(tie_rate, 1 / len(fitted)))[inverse]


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

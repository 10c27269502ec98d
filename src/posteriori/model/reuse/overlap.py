"""Rows given for prediction that repeat fitted rows of a series, and so do not follow them."""

from collections.abc import Collection

import numpy as np

from posteriori.errors import ModelError
from posteriori.model.tracing import Data

# Outcomes count as the fitted ones if so good a match is less likely than this by chance.
_COINCIDENCE = 1e-3
# Predictors with fewer distinct values, such as a constant dose, may well go on as they were.
_FEWEST_DISTINCT = 3


def first_repeated_row(old: Data, new: Data, outcomes: Collection[str]) -> int | None:
    """The fitted row from which on the `new` outcomes repeat the `old`, until either ends."""
    if _begins_with_all(old, new, outcomes):
        return 0
    found = {_place_of(new[name], old[name]) for name in outcomes}
    return found.pop() if len(found) == 1 else None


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


def _place_of(later: np.ndarray, fitted: np.ndarray) -> int | None:
    """Where `later` lines up with `fitted`, if at one place only and not by chance."""
    are_numbers = later.dtype.kind in "biuf" and fitted.dtype.kind in "biuf"
    if not (are_numbers and later.ndim == fitted.ndim == 1):
        return None
    known = np.flatnonzero(np.isfinite(later))
    if not known.size:
        return None
    starts = np.flatnonzero(fitted == later[known[0]]) - known[0]
    starts = starts[starts >= 0]
    distinct, counts = np.unique(fitted, return_counts=True)
    shares = dict(zip(distinct.tolist(), (counts / len(fitted)).tolist(), strict=True))
    # Each value counts once, since a run of equal values is no surprise in a series.
    chance, met, places = float(len(fitted)), set(), starts
    for row in known:
        places = places[places + row < len(fitted)]
        places = places[fitted[places + row] == later[row]]
        if not places.size:
            return None
        if later[row] not in met:
            met.add(later[row])
            chance *= shares[later[row]]
        if places.size == 1 and chance < _COINCIDENCE:
            shared = known[known + places[0] < len(fitted)]
            is_same = np.array_equal(fitted[shared + places[0]], later[shared])
            return int(places[0]) if is_same else None
    return None

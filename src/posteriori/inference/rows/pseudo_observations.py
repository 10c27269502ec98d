"""A few rows that stand in for the many that a closed form has summed up."""

from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.graph import evaluate
from posteriori.inference.rows.joining import Rows
from posteriori.inference.solution import by_symbol
from posteriori.model import Model, Observation
from posteriori.model.model import rows_of
from posteriori.reductions.conjugacy import Exact

_PROBE_ROWS = 24


def shapes_of(model: Model) -> list[Any]:
    """Each unknown's name and shape."""
    return [(each.name, each.symbol.shape) for each in model.unknowns]


def reduced(rows: Rows, model: Model) -> Rows:
    """A row for each label, with their model."""
    kept = rows.one_per_label(model)
    return replace(kept, model=replace(kept.build(), notes=model.notes))


def without(earlier: Model, model: Model) -> Model:
    """The model with no weight on its first rows, which are those of the earlier one."""

    def later(old: Observation, new: Observation) -> Observation:
        weights = np.ones(new.batch_shape) if new.weights is None else new.weights.copy()
        weights[: len(old.values)] = 0
        return replace(new, weights=weights)

    pairs = zip(earlier.observations, model.observations, strict=True)
    return replace(model, observations=tuple(later(*pair) for pair in pairs))


def stand_ins_for(rows: Rows, exact: Exact) -> Rows | None:
    """A few rows that give the model all its unknowns, if rows can be taken a batch at a time.

    They cannot if a row's distribution or a prior depends on the other rows or on their number.
    A trial shows that: a few rows, out of their order, must be described as they were before.
    """
    model, count = rows.model, rows.table.rows
    if count is None or model.factors:
        return None
    usable = rows.usable()
    if not all(each.batch_shape and len(each.values) >= len(usable) for each in model.observations):
        return None
    try:
        kept = reduced(rows, model)
        if shapes_of(kept.model) != shapes_of(model):
            return None
        trial = usable[np.linspace(1, len(usable) - 1, _PROBE_ROWS, dtype=int)][::-1]
        few = kept.followed_by(rows.take(trial).table).build()
        if exact.updated(without(kept.model, few)) is None:
            return None
    except (ValueError, IndexError):
        return None
    return kept if _same_rows(model, few, rows, trial) else None


def _same_rows(whole: Model, few: Model, rows: Rows, trial: np.ndarray) -> bool:
    """Whether the last rows of one model are described as the `trial` rows of the other are."""
    rng = np.random.default_rng(0)
    point = {each.name: rng.uniform(0.2, 0.8, each.symbol.shape) for each in whole.unknowns}
    count, usable = rows.table.rows, rows.usable()
    for old, new in zip(whole.observations, few.observations, strict=True):
        if len(old.values) not in (count, len(usable)) or len(new.values) <= len(trial):
            return False
        places = trial if len(old.values) == count else usable.searchsorted(trial)
        last = np.arange(len(new.values))[-len(trial) :]
        ours = _described(old, places, by_symbol(whole, point))
        theirs = _described(new, last, by_symbol(few, point))
        for a, b in zip(ours, theirs, strict=True):
            if a.shape != b.shape or not np.allclose(a, b, 1e-10, 0, equal_nan=True):
                return False
    return True


def _described(observed: Observation, rows: np.ndarray, point: Any) -> list[np.ndarray]:
    """Some rows' values, weights and parameters."""
    given = rows_of(observed.distribution, rows, len(observed.batch_shape), len(observed.values))
    weights = [] if observed.weights is None else [observed.weights[rows]]
    return [observed.values[rows], *weights, *evaluate(given.leaves(), point)]

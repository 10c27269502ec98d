"""The posterior as the next prior: what a fit would give on the old rows followed by new ones.

A closed form with many rows lets them go, and keeps its beliefs and one row per label. Draws
are reweighted, or else moved, or else start the chains of a new fit.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.data import Table, read_table
from posteriori.errors import DataError, ModelError
from posteriori.graph import evaluate
from posteriori.inference.exact import exact_solution
from posteriori.inference.joining import Rows
from posteriori.inference.routes import solve, solve_from
from posteriori.inference.solution import by_symbol
from posteriori.inference.spaces import is_black_box
from posteriori.model import Model, Observation
from posteriori.model.model import rows_of
from posteriori.reductions.conjugacy import Exact

if TYPE_CHECKING:
    from posteriori.inference.posterior import Posterior

# Up to this many rows a fit costs no more than an update, and keeps the rows for other uses.
MOST_ROWS_KEPT = 2000
_PROBE_ROWS = 24


def update(post: Posterior, more: Any) -> Posterior:
    """What `fit` gives on the old rows followed by `more`, with the first data's summaries.

    Priors count once, and new labels gain unknowns. For a closed form the cost does not grow
    with the rows seen: past 2,000 they are summed up, and not kept. Draws are reweighted
    where the checks allow it, which is much quicker than a fit; `explain()` says what was done.
    """
    from posteriori.inference.fitting import checked  # which makes posteriors

    return checked(updated(post, read_table(more)))


def updated(posterior: Posterior, more: Table) -> Posterior:
    """The posterior after more rows."""
    if is_black_box(posterior.model):
        assert posterior.model.recipe is not None
        posterior.model.recipe.build_for_prediction(more)
    rows, exact = Rows.of(posterior.model, posterior.table), posterior.solution.closed_form
    total = posterior.rows
    if not isinstance(exact, Exact):
        if posterior.solution.absorbed_rows:
            posterior.require_rows("update()")
        return _from_draws(posterior, rows.followed_by(more), rows.table.rows)
    if not posterior.solution.absorbed_rows:
        if total <= MOST_ROWS_KEPT or (kept := _stand_ins(rows, exact)) is None:
            return _refitted(posterior, rows.followed_by(more))
        rows = kept
    joined = rows.followed_by(more)
    model = _built(joined, rows.table.rows or 0)
    if (after := exact.updated(_without(rows.model, model))) is None:
        if not posterior.solution.absorbed_rows:
            return _refitted(posterior, Rows.of(posterior.model, posterior.table).followed_by(more))
        raise ModelError(
            "With these rows the model has other priors, too many groups or no closed form, and "
            "the earlier rows were not kept. Fit all the rows together."
        )
    total += model.rows - rows.model.rows
    if _shapes(model) != _shapes(rows.model):
        rows = _reduced(joined, model)
    solution = exact_solution(after, model, posterior.settings)
    step = f"Updated from the earlier posterior; {total} rows are summed up in it, and not kept."
    solution = replace(
        solution, steps=(*solution.steps, step), absorbed_rows=total - rows.model.rows
    )
    return replace(posterior, model=rows.model, table=rows.whole(), solution=solution)


def _refitted(posterior: Posterior, rows: Rows) -> Posterior:
    model = rows.build()
    solution = solve(model, posterior.settings)
    return replace(posterior, model=model, table=rows.whole(), solution=solution)


def _from_draws(posterior: Posterior, rows: Rows, earlier: int | None) -> Posterior:
    before, settings = posterior.solution, posterior.settings
    if before.effective is None or before.problems:
        return _refitted(posterior, rows)
    from posteriori.inference.reweighting import can_reweight, reweighted  # loads Numba

    model, solution = _built(rows, earlier or 0), None
    if earlier and can_reweight(posterior.model, before):
        try:
            added = rows.take(slice(earlier, None)).build()
            solution = reweighted(posterior.model, before, model, added, settings)
        except (ValueError, IndexError):  # the new rows make no model by themselves
            pass
    if solution is None:
        solution = solve_from(model, settings, before.draws())
        step = "Updated by a new fit to all the rows, since reweighting would not do."
        solution = replace(solution, steps=(step, *solution.steps))
    return replace(posterior, model=model, table=rows.whole(), solution=solution)


def _built(rows: Rows, kept: int) -> Model:
    """The model. An error counts rows from the first new one, and not from those that were kept."""
    try:
        return rows.build()
    except DataError:
        try:
            rows.take(slice(kept, None)).build()
        except DataError as error:
            if "counting from 0" in str(error):
                raise error from None
        raise


def _shapes(model: Model) -> list[Any]:
    return [(each.name, each.symbol.shape) for each in model.unknowns]


def _reduced(rows: Rows, model: Model) -> Rows:
    kept = rows.one_per_label(model)
    return replace(kept, model=replace(kept.build(), notes=model.notes))


def _without(earlier: Model, model: Model) -> Model:
    """The model with no weight on its first rows, which are those of the earlier one."""

    def later(old: Observation, new: Observation) -> Observation:
        weights = np.ones(new.batch_shape) if new.weights is None else new.weights.copy()
        weights[: len(old.values)] = 0
        return replace(new, weights=weights)

    pairs = zip(earlier.observations, model.observations, strict=True)
    return replace(model, observations=tuple(later(*pair) for pair in pairs))


def _stand_ins(rows: Rows, exact: Exact) -> Rows | None:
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
        kept = _reduced(rows, model)
        if _shapes(kept.model) != _shapes(model):
            return None
        trial = usable[np.linspace(1, len(usable) - 1, _PROBE_ROWS, dtype=int)][::-1]
        few = kept.followed_by(rows.take(trial).table).build()
        if exact.updated(_without(kept.model, few)) is None:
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

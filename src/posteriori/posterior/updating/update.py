"""The posterior as the next prior: what a fit would give on the old rows followed by new ones.

A closed form with many rows lets them go, and keeps its beliefs and one row per label. Draws
are reweighted, or else moved, or else start the chains of a new fit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from posteriori.data import Table
from posteriori.errors import DataError, ModelError
from posteriori.inference.density.unconstrained import is_black_box
from posteriori.inference.fit import MOST_ROWS_KEPT, Fit, MissingRows
from posteriori.inference.pipeline import solve, solve_from
from posteriori.inference.routes.exact import exact_solution
from posteriori.inference.rows.joining import Rows
from posteriori.inference.rows.pseudo_observations import reduced, shapes_of, stand_ins_for, without
from posteriori.inference.solution import Solution
from posteriori.model import FunctionRecipe, Model
from posteriori.reductions.conjugacy import Exact

_PLACE = re.compile(r"(?<= )\d+(?=(, | \()counting from 0)")


def updated(posterior: Fit, more: Table) -> Fit:
    """The posterior after more rows."""
    if posterior.is_prior:
        return _first_rows(posterior, more)
    if not posterior.can_update:
        posterior.require_rows("update()")
    if is_black_box(posterior.model):
        assert posterior.model.recipe is not None
        posterior.model.recipe.build_for_prediction(more)
    rows, exact = Rows.of(posterior.model, posterior.table), posterior.solution.closed_form
    total = posterior.rows
    if not isinstance(exact, Exact):
        if posterior.missing_rows is MissingRows.READ_IN_BATCHES:
            raise ModelError(
                "A fit from batches keeps no rows, so only a closed form can be updated. Fit the "
                "old and the new rows together."
            )
        if posterior.solution.absorbed_rows:
            posterior.require_rows("update()")
        return _with_all_rows(posterior, rows, more)
    if not posterior.solution.absorbed_rows:
        if total <= MOST_ROWS_KEPT or (kept := stand_ins_for(rows, exact)) is None:
            return _with_all_rows(posterior, rows, more)
        rows = kept
    joined = rows.followed_by(more)
    with _counting_new_rows(joined, rows.table.rows or 0):
        model = joined.build()
    if (after := exact.updated(without(rows.model, model))) is None:
        if not posterior.solution.absorbed_rows:
            return _with_all_rows(posterior, Rows.of(posterior.model, posterior.table), more)
        raise ModelError(
            "With these rows the model has other priors, too many groups or no closed form, and "
            "the earlier rows were not kept. Fit all the rows together."
        )
    total += model.rows - rows.model.rows
    if shapes_of(model) != shapes_of(rows.model):
        rows = reduced(joined, model)
    solution = exact_solution(after, model, posterior.settings)
    step = f"Updated from the earlier posterior; {total} rows are summed up in it, and not kept."
    solution = replace(
        solution, steps=(*solution.steps, step), absorbed_rows=total - rows.model.rows
    )
    in_batches = posterior.missing_rows is MissingRows.READ_IN_BATCHES
    missing = MissingRows.READ_IN_BATCHES if in_batches else MissingRows.ABSORBED
    return Fit(rows.model, rows.whole(), solution, posterior.settings, missing)


def _first_rows(prior: Fit, table: Table) -> Fit:
    """The posterior after these rows alone, under the priors and summaries of `po.prior`."""
    recipe = prior.model.recipe
    assert recipe is not None
    if isinstance(recipe, FunctionRecipe) and not prior.table.rows:
        recipe = FunctionRecipe(recipe.function)  # no rows have settled anything yet
    model = recipe.build(table)
    return Fit(model, table, solve(model, prior.settings), prior.settings)


def _with_all_rows(posterior: Fit, old: Rows, more: Table) -> Fit:
    rows, before = old.followed_by(more), posterior.solution
    with _counting_new_rows(rows, old.table.rows or 0):
        model = rows.build()
        if before.effective is None or before.problems or isinstance(before.closed_form, Exact):
            solution = solve(model, posterior.settings)
        else:
            solution = _from_draws(posterior, model, rows, old.table.rows)
    return Fit(model, rows.whole(), solution, posterior.settings)


def _from_draws(posterior: Fit, model: Model, rows: Rows, earlier: int | None) -> Solution:
    from posteriori.posterior.updating.reweighting import can_reweight, reweighted  # loads Numba

    before, settings = posterior.solution, posterior.settings
    if earlier and can_reweight(posterior.model, before):
        with suppress(ValueError, IndexError):  # the new rows make no model by themselves
            added = rows.take(slice(earlier, None)).build()
            if solution := reweighted(posterior.model, before, model, added, settings):
                return solution
    solution = solve_from(model, settings, before.draws())
    step = "Updated by a new fit to all the rows, since reweighting would not do."
    return replace(solution, steps=(step, *solution.steps))


@contextmanager
def _counting_new_rows(rows: Rows, earlier: int) -> Iterator[None]:
    """An error counts rows from the first new one, and not from the `earlier` ones before it."""
    try:
        yield
    except (DataError, ModelError) as error:
        if (place := _PLACE.search(str(error))) is None:
            raise
        try:  # by themselves, the new rows also get the right count of faults
            rows.take(slice(earlier, None)).build()
        except (ValueError, IndexError) as own:
            if _PLACE.search(str(own)):
                raise own from None
        if int(place[0]) < earlier:
            raise
        text = _PLACE.sub(str(int(place[0]) - earlier), str(error), count=1)
        raise type(error)(text) from None

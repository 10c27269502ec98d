"""The posterior as the next prior: what a fit would give on the old rows followed by new ones.

A closed form with many rows lets them go, and keeps its beliefs and one row per label. Draws
are reweighted, or else moved, or else start the chains of a new fit.
"""

from contextlib import suppress
from dataclasses import replace

from posteriori.arrays import IntArray
from posteriori.data import Table
from posteriori.errors import ModelError, Outgrown
from posteriori.inference.fit import Fit, MissingRows
from posteriori.inference.pipeline import fit_model
from posteriori.inference.rows.absorbing import absorbed, counting_new_rows
from posteriori.inference.rows.joining import Rows
from posteriori.inference.rows.outgrowing import built_and_settled_again, built_as_settled
from posteriori.inference.solution import Solution
from posteriori.model import FunctionRecipe, Model
from posteriori.model.log_density import LogDensity
from posteriori.progress import progress_bar
from posteriori.reductions.deferred import is_too_large_to_hold


def updated(fit: Fit, more: Table) -> Fit:
    """The fit after more rows."""
    earlier_files = () if fit.is_prior else fit.files or (None,)
    files = tuple(dict.fromkeys([*earlier_files, more.file]))
    with progress_bar("Updating", fit.settings.progress):
        return replace(_after(fit, more), files=files)


def _after(fit: Fit, more: Table) -> Fit:
    if fit.is_prior:
        return _first_rows(fit, more)
    if not fit.can_update:
        fit.require_rows("update()")
    if isinstance(fit.model.recipe, LogDensity):
        fit.model.recipe.refuse_rows()
    if (summed_up := absorbed(fit, more)) is not None:
        return summed_up
    if fit.missing_rows is MissingRows.READ_IN_BATCHES:
        raise ModelError(
            "A fit from batches keeps no rows, so only a closed form can be updated. Fit the "
            "old and the new rows together."
        )
    if fit.solution.absorbed_rows:
        fit.require_rows("update()")
    return _with_all_rows(fit, more)


def _first_rows(prior: Fit, table: Table) -> Fit:
    """The posterior after these rows alone, under the priors and summaries of `po.prior`."""
    if isinstance(prior.model.recipe, FunctionRecipe) and not prior.table.rows:
        model = built_and_settled_again(prior.model, table)  # no rows have settled anything yet
    else:
        try:
            model = built_as_settled(prior.model, table)
        except Outgrown:
            model = built_and_settled_again(prior.model, table)
    return fit_model(model, table, prior.settings)


def _with_all_rows(fit: Fit, more: Table) -> Fit:
    old = Rows.of(fit.model, fit.table)
    rows, earlier = old.followed_by(more), old.table.rows or 0
    # Closed forms and grids are cheaper to make again, and failed draws are no place to start.
    has_useful_draws = fit.solution.effective is not None and fit.ok
    with counting_new_rows(rows, earlier):
        try:
            model, is_outgrown = built_as_settled(fit.model, rows.whole()), False
        except Outgrown:
            model, is_outgrown = built_and_settled_again(fit.model, rows.whole()), True
        if (order := _order_by_series(fit.model, model)) is not None:
            table = rows.take(order).whole()
            build = built_and_settled_again if is_outgrown else built_as_settled
            step = "Each new row was put after the earlier rows of its series, and all were fitted."
            return _with_first_step(fit_model(build(fit.model, table), table, fit.settings), step)
        if is_outgrown:
            step = "The new rows outgrew what the first had settled, so all rows settled it again."
            return _with_first_step(fit_model(model, rows.whole(), fit.settings), step)
        if not has_useful_draws or is_too_large_to_hold(fit.solution.draws()):
            return fit_model(model, rows.whole(), fit.settings)
        if (solution := _by_reweighting(fit, model, rows, earlier)) is not None:
            return Fit(model, rows.whole(), solution, fit.settings)
        refit = fit_model(model, rows.whole(), fit.settings, earlier=fit.solution.draws())
    step = "Updated by a new fit to all the rows, since reweighting would not do."
    return _with_first_step(refit, step)


def _order_by_series(fitted: Model, longer: Model) -> IntArray | None:
    """At the end of a table of several series, new rows would start their recurrences afresh."""
    if isinstance(fitted.recipe, FunctionRecipe) and isinstance(longer.recipe, FunctionRecipe):
        return fitted.recipe.fitted.order_by_series(longer.recipe.fitted)
    return None


def _with_first_step(fit: Fit, step: str) -> Fit:
    return replace(fit, solution=replace(fit.solution, steps=(step, *fit.solution.steps)))


def _by_reweighting(fit: Fit, model: Model, rows: Rows, earlier: int) -> Solution | None:
    """The solution of `model`, whose `rows` begin with the fit's `earlier` ones."""
    from posteriori.posterior.updating.reweighting import can_reweight, reweighted  # loads Numba

    if earlier and can_reweight(fit.model):
        with suppress(ValueError, IndexError):  # the new rows make no model by themselves
            return reweighted(fit, model, rows.take(slice(earlier, None)).build())
    return None

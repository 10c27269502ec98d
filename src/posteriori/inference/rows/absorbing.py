"""A closed form that takes in more rows, and lets them go."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from posteriori.data import Table
from posteriori.errors import InputError, ModelError, Outgrown
from posteriori.inference.fit import MOST_ROWS_KEPT, Fit, MissingRows
from posteriori.inference.pipeline import solve_plan
from posteriori.inference.plan.choice import closed_form_plan
from posteriori.inference.rows.joining import Rows
from posteriori.inference.rows.outgrowing import built_as_settled
from posteriori.inference.rows.pseudo_observations import (
    one_per_label,
    pseudo_observations,
    shapes_of,
    why_rows_are_needed,
    without_first_rows,
)
from posteriori.inference.tally import tally_of
from posteriori.inference.widening import Widening
from posteriori.model import FunctionRecipe, Model
from posteriori.reductions.conjugacy import Exact

_ROWS_ARE_GONE = "The earlier rows were not kept, so fit all the rows together."


def absorbed(fit: Fit, more: Table) -> Fit | None:
    """The fit after more rows, keeping one row for each label; None if it must keep them all."""
    exact = fit.solution.closed_form
    has_let_rows_go = fit.solution.absorbed_rows > 0
    if not isinstance(exact, Exact) or not (has_let_rows_go or fit.rows > MOST_ROWS_KEPT):
        return None
    held = Rows.of(fit.model, fit.table)
    rows = held if has_let_rows_go else pseudo_observations(held)
    if rows is None:
        return None
    joined = rows.followed_by(more)
    try:
        with counting_new_rows(joined, rows.table.rows or 0):
            model = built_as_settled(rows.model, joined.whole())
    except Outgrown as error:
        if has_let_rows_go:
            raise error.followed_by(f" {_ROWS_ARE_GONE}") from None
        return None
    if why_rows_are_needed(model) is not None:
        if not has_let_rows_go:
            return None
        _require_same_meaning(rows.model, model, more)
    after = exact.updated(without_first_rows(model, rows.model))
    if after is None and not has_let_rows_go:
        return None
    if after is None:
        raise ModelError(
            "With these rows the model has other priors, too many groups or no closed form. "
            + _ROWS_ARE_GONE
        )
    total = fit.rows + model.rows - rows.model.rows
    tally = fit.tally + tally_of(model, joined.table) - tally_of(rows.model, rows.table)
    if shapes_of(model) != shapes_of(rows.model):
        rows = one_per_label(joined, model)
    plan = closed_form_plan(model, after, fit.settings)
    solution = solve_plan(replace(plan, widening=Widening()))
    if solution.problems and not has_let_rows_go:
        return None  # a fit to all the rows can widen default priors
    step = f"Updated from the earlier posterior; {total} rows are summed up in it, and not kept."
    steps, absorbed_rows = (*solution.steps, step), total - rows.model.rows
    # The plan would hold on to the new rows.
    solution = replace(solution, steps=steps, absorbed_rows=absorbed_rows, plan=None)
    in_batches = fit.missing_rows is MissingRows.READ_IN_BATCHES
    missing = MissingRows.READ_IN_BATCHES if in_batches else MissingRows.ABSORBED
    return Fit(rows.model, rows.whole(), solution, fit.settings, missing, known_tally=tally)


def _require_same_meaning(kept: Model, longer: Model, more: Table) -> None:
    """For a file of an earlier release, which let rows go without a proof that it could."""
    if isinstance(kept.recipe, FunctionRecipe) and isinstance(longer.recipe, FunctionRecipe):
        longer.recipe.fitted.require_independent_rows()
        kept.recipe.build_for_prediction(more)  # which refuses to change the kept rows


@contextmanager
def counting_new_rows(rows: Rows, earlier: int) -> Iterator[None]:
    """An error counts rows from the first new one, and not from the `earlier` ones before it."""
    try:
        yield
    except InputError as error:
        if error.row is None or error.row < earlier:
            raise
        shifted = error.with_rows_shifted(-earlier)
        try:  # by themselves, the new rows also get the right tally of faults
            rows.take(slice(earlier, None)).build()
        except (ValueError, IndexError) as own:
            if isinstance(own, InputError) and own.row == shifted.row:
                raise own from None
        raise shifted from None

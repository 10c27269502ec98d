"""A model function on batches: its closed form absorbs one batch after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from posteriori.data import Table, concatenate
from posteriori.data.batches import Batches, in_batch
from posteriori.errors import DataError, ModelError
from posteriori.inference.batched.refusals import unbatchable
from posteriori.inference.fit import MOST_ROWS_KEPT, Fit, MissingRows
from posteriori.inference.pipeline import solve_plan
from posteriori.inference.plan.choice import closed_form_plan
from posteriori.inference.rows.absorbing import absorbed
from posteriori.inference.rows.pseudo_observations import why_rows_are_kept
from posteriori.inference.settings import Settings
from posteriori.model import FunctionRecipe
from posteriori.model.tracing import arguments_of
from posteriori.reductions.conjugacy import closed_form


def fit_function(recipe: FunctionRecipe, batches: Batches, settings: Settings) -> Fit:
    """One pass, in this process."""
    tables = batches.tables(list(arguments_of(recipe.function, batches.header)))
    first = Table({})
    for table in tables:
        with _counting_from(first.rows or 0):
            for name in table.names:
                table.numbered_from(first.rows or 0).column(name)
        if ((first := concatenate(first, table)).rows or 0) > MOST_ROWS_KEPT:
            break
    fit, seen = _of_first_rows(recipe, first, settings), first.rows or 0
    for table in tables:
        with _counting_from(seen):
            after = absorbed(fit, table.numbered_from(seen))
        if after is None:
            reason = why_rows_are_kept(fit.model) or "its closed form cannot take more rows"
            raise unbatchable(reason, "Work on the columns row by row, with NumPy")
        fit = after
        seen += table.rows or 0
    if not fit.solution.absorbed_rows:
        return fit
    step = f"Read {seen} rows in one pass, updating with each batch. The rows are not kept."
    steps = (step, *fit.solution.steps[:-1])
    solution = replace(fit.solution, steps=steps)
    return replace(fit, solution=solution, missing_rows=MissingRows.READ_IN_BATCHES)


def _of_first_rows(recipe: FunctionRecipe, table: Table, settings: Settings) -> Fit:
    if not table.rows:
        raise DataError("The data have no rows.")
    with _counting_from(0):
        model = recipe.build(table)
    assert isinstance(model.recipe, FunctionRecipe) and model.recipe.first is not None
    for summary in model.recipe.first.memory.summaries.values():
        raise unbatchable(
            f"{summary.text} would come from the first batch alone",
            "Write it as a number, use a formula",
        )
    if settings.method not in ("auto", "exact") or (exact := closed_form(model)) is None:
        raise unbatchable("a model function needs a closed form for that", "Write it as a formula")
    return Fit(model, table, solve_plan(closed_form_plan(model, exact, settings)), settings)


@contextmanager
def _counting_from(first: int) -> Iterator[None]:
    """A function sees plain arrays, so its errors can count rows only within the batch."""
    try:
        yield
    except DataError as error:
        raise in_batch(error.with_rows_shifted(first)) from None
    except ModelError as error:
        raise error.with_rows_shifted(first) from None

"""Saving a fit: which rows, draws and descriptions its file needs."""

import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori import storage
from posteriori.data import Table
from posteriori.inference.checks.priors.conflicts import remarks_on
from posteriori.inference.fit import MOST_ROWS_KEPT, Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.inference.rows.pseudo_observations import pseudo_observations, without_first_rows
from posteriori.inference.solution import Draws
from posteriori.model import FunctionRecipe, Model
from posteriori.model.row_labels import is_of_rows
from posteriori.notes import topic_of
from posteriori.posterior.files import records
from posteriori.posterior.files.contents import (
    FILE_KIND,
    Contents,
    FunctionRecord,
    RowsHeld,
    packed,
)
from posteriori.posterior.files.effects import of_effects
from posteriori.posterior.files.fingerprint import fingerprint
from posteriori.posterior.files.made_up_rows import made_up_rows
from posteriori.posterior.files.outline import (
    add_derived_quantities,
    hide_arrays_of_priors,
    outline_of,
    wants_draws,
)
from posteriori.posterior.files.row_traces import (
    names_from_rows,
    priors_may_hold_rows,
    without_names,
)
from posteriori.reductions.conjugacy import Exact


class _KeptRows(NamedTuple):
    """The rows that a file holds, their model, and whether they allow an update."""

    holds: RowsHeld
    model: Model
    table: Table | None
    can_update: bool


def save(fit: Fit, path: str | os.PathLike[str], *, rows: bool | None = None) -> RowsHeld:
    """Write the fit to a file that `load` reads, and tell which rows that holds.

    An earlier file is replaced only when the new one is whole.
    The file holds the model's columns of the data where `update` needs them. `rows=False` leaves
    them out, and `rows=True` keeps them in any case.
    """
    fit.require_outcomes()
    if rows:
        fit.require_rows("save(rows=True)")
    if fit.file is None:
        contents = _contents(fit, rows)
        storage.save(path, FILE_KIND, *packed(contents))
        return contents["holds"]
    # A fit that was loaded in part knows less than its file, which is therefore copied.
    if rows is False and fit.file.metadata["holds"] in ("rows", "some rows"):
        fit.require_rows("save(rows=False)")
    storage.save(path, FILE_KIND, fit.file.metadata, fit.file.arrays)
    return fit.file.metadata["holds"]


def _contents(fit: Fit, rows: bool | None) -> Contents:
    fit = _without_values_of_rows(fit) if rows is False else fit
    solution, formula = fit.solution, formula_of(fit.model)
    exact = solution.closed_form if isinstance(solution.closed_form, Exact) else None
    points = _two_points(fit, exact)
    kept = _rows_to_keep(fit, rows, exact, points)
    left_out = frozenset() if kept.holds == "rows" else names_from_rows(fit.model)
    contents: Contents = {
        "holds": kept.holds,
        "updates": kept.can_update,
        "rows": fit.rows,
        "tally": (fit.tally.rows, fit.tally.count),
        "files": fit.files,
        "notes": fit.model.notes,
        "note_topics": tuple(topic_of(note).value for note in fit.model.notes),
        "priors_from_data": fit.model.priors_from_data,
        "formula": None if formula is None else formula.to_json(),
        "settings": records.of_settings(fit.settings),
        "solution": records.of_solution(replace(solution, remarks=tuple(remarks_on(fit)))),
    }
    if kept.table is not None:
        contents["fingerprint"] = fingerprint(kept.model, points)
        contents["table"] = kept.table
        contents["points"] = points
        contents["exact"] = None if exact is None else records.of_exact(exact)
        if isinstance(fit.model.recipe, FunctionRecipe):
            contents["function"] = _function_record(fit.model.recipe, kept.holds, left_out)
    # A closed form makes the same draws again, unless more have been added to them.
    was_extended = solution.shape != (fit.settings.chains, fit.settings.draws)
    with_draws = exact is None or kept.table is None or was_extended
    needs_no_code = formula is not None and not formula.statement.main.family.is_own
    can_always_be_rebuilt = needs_no_code and kept.table is not None
    if not can_always_be_rebuilt:
        if kept.holds != "rows":
            fit = replace(fit, model=without_names(fit.model, left_out))
        contents["outline"] = outline = outline_of(fit)
        if kept.holds == "nothing" and priors_may_hold_rows(fit.model):
            hide_arrays_of_priors(outline, fit.model)
        with_draws = with_draws or wants_draws(outline, fit)
        if with_draws:
            add_derived_quantities(outline, fit, points)
    contents["draws"] = None
    if with_draws:
        draws = solution.draws()
        can_draw_again = can_always_be_rebuilt and kept.holds == "rows"
        if effects := of_effects(fit.model, draws) if can_draw_again else None:
            contents["effects"] = effects
        written = (name for name in draws if not effects or name not in effects["names"])
        contents["draws"] = {name: np.asarray(draws[name]) for name in written}
    return contents


def _without_values_of_rows(fit: Fit) -> Fit:
    """The true values behind a predictor's gaps or errors would tell of their rows."""
    hidden = {unknown.name for unknown in fit.model.unknowns if is_of_rows(unknown)}
    if not hidden:
        return fit
    unknowns = tuple(unknown for unknown in fit.model.unknowns if unknown.name not in hidden)
    draws = {name: x for name, x in fit.solution.draws().items() if name not in hidden}
    model = replace(without_names(fit.model, hidden), unknowns=unknowns)
    return replace(fit, model=model, solution=replace(fit.solution, draws=lambda: draws))


def _two_points(fit: Fit, exact: Exact | None) -> Draws:
    """Values of the unknowns at which the fingerprint is taken."""
    if exact is not None:
        return exact.draw(np.random.default_rng(0), 2)
    return {name: values[[0, -1]] for name, values in fit.solution.draws().items()}


def _rows_to_keep(fit: Fit, rows: bool | None, exact: Exact | None, points: Draws) -> _KeptRows:
    model = fit.model
    no_rows = _KeptRows("nothing", model, None, can_update=False)
    if isinstance(model.recipe, FunctionRecipe):
        table = fit.table.select(model.recipe.data or ())
    elif (formula := formula_of(model)) is not None:
        table = fit.table.select(formula.columns)
    else:
        return no_rows
    all_rows = _KeptRows("rows", model, table, can_update=True)

    has_all_rows = not fit.solution.absorbed_rows
    is_long_closed_form = exact is not None and fit.rows > MOST_ROWS_KEPT
    if has_all_rows and (rows or (rows is None and not is_long_closed_form)):
        return all_rows
    state_suffices = exact is not None and (not has_all_rows or _updates_without_rows(fit, exact))
    if has_all_rows and rows is None and not state_suffices:
        return all_rows

    made_up = made_up_rows(model, table, points)
    if made_up is not None:
        # With as many made-up rows as real ones, an update would take them for the real ones.
        are_fewer = made_up.model.rows < fit.rows
        if are_fewer or rows is False:
            can_update = are_fewer and state_suffices
            return _KeptRows("made-up rows", made_up.model, made_up.whole(), can_update)
    if rows is False:
        return no_rows
    return all_rows if has_all_rows else _KeptRows("some rows", model, table, state_suffices)


def _updates_without_rows(fit: Fit, exact: Exact) -> bool:
    """Whether the closed form's sufficient statistics alone can take more rows."""
    try:
        kept = pseudo_observations(Rows.of(fit.model, fit.table)) if fit.rows > 2 else None
        if kept is None:
            return False
        return exact.updated(without_first_rows(kept.model, kept.model)) is not None
    except ValueError:
        return False


def _function_record(
    recipe: FunctionRecipe, holds: RowsHeld, left_out: frozenset[str]
) -> FunctionRecord:
    assert recipe.settled is not None and recipe.first is not None and recipe.latest is not None
    memory, observations = recipe.latest.memory, recipe.first.builder.observations
    is_one_row = not any(observation.batch_shape for observation in observations)
    return {
        "entries": memory.entries,
        "summaries": [origin.text for origin in memory.summaries.values()],
        "data": recipe.data if holds == "rows" and is_one_row else None,
        "row_columns": None if holds == "rows" else sorted(recipe.settled.row_arguments),
        "bases": dict(recipe.bases),
        "freezes_in_libraries": memory.freezes_in_libraries,
        "left_out": sorted(left_out),
    }

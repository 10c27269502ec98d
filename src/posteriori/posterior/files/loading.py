"""Loading: from a file's contents back to a fit.

A model is built again from its formula or function and the saved rows, as `fit` builds it, so its
positions never come from the file. Draws and closed forms are then checked against that model.
"""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import cache

import numpy as np

from posteriori import conjugate, storage
from posteriori.data import Table
from posteriori.errors import DataError, ModelError
from posteriori.inference.fit import Fit, MissingRows
from posteriori.inference.settings import Settings
from posteriori.inference.solution import ClosedForm, Draws, Solution, by_symbol
from posteriori.inference.tally import Tally
from posteriori.model import FunctionRecipe, Model, Recipe
from posteriori.model.columns import Memory, values_or_labels
from posteriori.model.model import given_draws
from posteriori.notes import Note, Topic
from posteriori.posterior.files import records
from posteriori.posterior.files.contents import FILE_KIND, Contents, FunctionRecord, unpacked
from posteriori.posterior.files.effects import with_effects
from posteriori.posterior.files.fingerprint import fingerprint, first_difference
from posteriori.posterior.files.migration import migrated
from posteriori.posterior.files.outline import NEEDS_FUNCTION, model_from
from posteriori.posterior.files.row_traces import without_names
from posteriori.posterior.marginals.streaming import require_room
from posteriori.reductions.conjugacy import Exact
from posteriori.reductions.conjugacy.block import Mismatch

# What building a fit raises on contents that are laid out wrongly
_MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    Mismatch,
    RecursionError,
    TypeError,
    ValueError,
)


class OtherModel(ModelError):
    """The model that was passed is not the saved one."""


def loaded(
    path: str | os.PathLike[str], given_model: object
) -> Fit | conjugate.Belief | conjugate.Hypotheses:
    """The fit or the belief in a file. `given_model` is what the user passed as `model=`."""
    saved = storage.load(path)
    if saved.kind == conjugate.belief.FILE_KIND:
        return conjugate.load(path)
    if saved.kind != FILE_KIND:
        raise DataError(f"'{path}' holds a {saved.kind!r}, which po.load does not read.")
    try:
        return _fit_from(migrated(saved), given_model)
    except OtherModel as error:
        raise ModelError(
            f"model= is not the model that '{path}' was fitted with: {error}"
        ) from None
    except _MALFORMED as error:
        raise DataError(
            f"'{path}' is not laid out as a posterior: {error!s:.300}. Save the fit again."
        ) from error


def _fit_from(saved: storage.Saved, given_model: object) -> Fit:
    contents = unpacked(saved)
    fit = _fit_of_contents(contents, saved, given_model)
    tally = None if contents["tally"] is None else Tally(*contents["tally"])
    return replace(fit, files=tuple(contents["files"]), known_tally=tally)


def _fit_of_contents(contents: Contents, saved: storage.Saved, given_model: object) -> Fit:
    settings, table = records.settings_from(contents["settings"]), contents["table"]
    formula = _saved_formula(contents, given_model)
    notes = tuple(map(Note, contents["notes"], map(Topic, contents["note_topics"])))

    lacks_function = formula is None and given_model is None
    if table is None or lacks_function:
        model, draws, marginals = model_from(contents["outline"], contents["draws"])
        from_data = contents["priors_from_data"]
        model = replace(model, notes=notes, priors_from_data=from_data, recipe=formula)
        solution = _solution(contents, model, draws, marginals, settings)
        missing = MissingRows.NOT_SAVED if table is None else MissingRows.NO_FUNCTION
        return Fit(model, Table({}), solution, settings, missing, saved, can_update=False)

    model = replace(_rebuilt_model(contents, table, formula, given_model), notes=notes)
    exact = None if contents["exact"] is None else records.exact_from(contents["exact"], model)
    solution = _solution(contents, model, contents["draws"], exact, settings)
    if contents["holds"] == "rows":
        return Fit(model, table, solution, settings)
    return Fit(model, table, solution, settings, MissingRows.NOT_SAVED, saved, contents["updates"])


def _saved_formula(contents: Contents, given_model: object) -> Recipe | None:
    if contents["formula"] is None:
        return None
    from posteriori.formula import recipe_from_json
    from posteriori.formula.outcomes.choice import class_of_family

    saved = contents["formula"]
    options = saved["options"]
    assert isinstance(options, dict)
    if (name := class_of_family(str(options.get("family")))) is not None:
        if given_model is None:
            return None  # its figures open, as those of a model function do
        if not isinstance(given_model, type) or given_model.__name__ != name:
            raise OtherModel(f"that is a formula whose family is the class {name}. Pass that.")
        return recipe_from_json({**saved, "options": {**options, "family": given_model}})
    formula = recipe_from_json(saved)
    if given_model is not None and given_model != formula.text:
        raise OtherModel(f"that is the formula {formula.text!r}. Leave model= out.")
    return formula


def _rebuilt_model(
    contents: Contents, table: Table, formula: Recipe | None, function: object
) -> Model:
    """The model of the saved rows, if it has the saved fingerprint."""
    if formula is None:
        model = _model_of_function(function, contents["function"], table)
    else:
        model = formula.build(table)
    part = first_difference(contents["fingerprint"], fingerprint(model, contents["points"]))
    if part is None:
        left_out = contents["function"]["left_out"] if formula is None else ()
        return without_names(model, left_out)
    if callable(function):
        code = "function" if formula is None else "class"
        raise OtherModel(f"{part} differs. Pass the {code} as it was, or fit again.")
    raise ValueError(f"{part} is not what its formula now gives")


def _model_of_function(function: object, record: FunctionRecord, table: Table) -> Model:
    """The function's model of the saved rows, with the summaries that its first data froze."""
    if not callable(function):
        raise OtherModel(f"that is a function, not a {type(function).__name__}.")
    memory = Memory()
    memory.entries = record["entries"]
    memory.freezes_in_libraries = record["freezes_in_libraries"]
    data = record["data"] or {name: values_or_labels(table, name) for name in table.names}
    shortened = [name for name in record["row_columns"] or () if data[name].ndim]
    if shortened:
        # Columns are told from other arguments by their length, so no other may have it.
        length = 1 + max(len(values) for values in data.values() if values.ndim)
        data |= {name: np.resize(data[name], (length, *data[name].shape[1:])) for name in shortened}
    try:
        first = Memory(memory, zones=table.zones(), bases=record["bases"])
        model = FunctionRecipe.traced(function, data, first).build(table)
    except Exception as error:
        raise OtherModel(f"it fails on the saved columns {list(data)}. {error}") from error
    used = [origin.text for origin in first.summaries.values()]
    if used != record["summaries"]:
        raise OtherModel(f"that used the summaries {record['summaries']}, and this uses {used}.")
    return model


def _solution(
    contents: Contents,
    model: Model,
    draws: Draws | None,
    closed_form: ClosedForm | None,
    settings: Settings,
) -> Solution:
    record = contents["solution"]
    chains, length = record["shape"]
    for statistic in record["statistics"].values():
        if np.ndim(statistic) > 1 and np.shape(statistic)[:2] != (chains, length):
            raise ValueError("the sampler's statistics do not match its draws")
    if draws is not None:
        effects = contents["effects"]
        _check_draws(model, draws, chains * length, effects["names"] if effects else ())
        if effects:
            draws = with_effects(effects, model, draws, chains * length, settings.threads)

    @cache
    def make_draws() -> Draws:
        if draws is not None:
            return draws
        if not isinstance(closed_form, Exact):
            raise ModelError(f"Drawing from this closed form {NEEDS_FUNCTION}")
        require_room(chains * length, sum(unknown.symbol.size for unknown in model.unknowns))
        return closed_form.draw(settings.generator("draws"), chains * length)

    absorbed_rows = int(contents["rows"]) - model.rows
    return records.solution_from(record, make_draws, closed_form, absorbed_rows)


def _check_draws(model: Model, draws: Draws, count: int, unwritten: Collection[str]) -> None:
    """Compiled code trusts each shape, and may use a discrete unknown as a position."""
    for unknown in model.unknowns:
        if unknown.name in unwritten:
            continue
        values = draws[unknown.name]
        if values.shape != (count, *unknown.symbol.shape) or values.dtype.kind not in "biuf":
            raise ValueError(f"the draws of {unknown.name!r} do not have its shape")
    for unknown in model.unknowns:
        if not unknown.prior.support.discrete:
            continue
        batch_axes = unknown.symbol.ndim - len(unknown.prior.event_shape)
        prior = given_draws(unknown.prior, by_symbol(model, draws), batch_axes)
        if not np.all(prior.log_density(draws[unknown.name]) > -np.inf):
            raise ValueError(f"the draws of {unknown.name!r} have values that it cannot take")

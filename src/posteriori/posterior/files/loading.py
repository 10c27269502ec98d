"""`load`: from a file's contents back to a posterior.

A model is built again from its formula or function and the saved rows, as `fit` builds it, so its
positions never come from the file. Draws and beliefs are then checked against that model.
"""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

import numpy as np

from posteriori import storage
from posteriori.data import Table
from posteriori.distributions import Distribution
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, symbol
from posteriori.inference.fit import Fit, MissingRows
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution, by_symbol
from posteriori.model import FunctionRecipe, Model, Unknown
from posteriori.model.columns import Memory, values_or_labels
from posteriori.model.model import given_draws
from posteriori.posterior.files import records
from posteriori.posterior.files.loaded import (
    NEEDS_FUNCTION,
    Described,
    SavedMarginals,
)
from posteriori.posterior.files.migration import migrated
from posteriori.posterior.files.packing import unpack
from posteriori.posterior.files.saving import FILE_KIND
from posteriori.posterior.files.skeleton import difference, fingerprint
from posteriori.posterior.files.terms import sum_of
from posteriori.posterior.prediction.predictive import require_room
from posteriori.reductions.conjugacy import Exact
from posteriori.reductions.conjugacy.block import Mismatch

_PACKED = ("settings", "solution", "table", "points", "exact", "function", "outline", "draws")
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, Mismatch, TypeError)


class OtherModel(ModelError):
    """The model that was passed is not the saved one."""


def loaded(path: str | os.PathLike[str], function: Any) -> Any:
    """The posterior or the belief in a file."""
    saved = storage.load(path)
    if saved.kind != FILE_KIND:
        from posteriori import conjugate

        if saved.kind == conjugate.belief.FILE_KIND:
            return conjugate.load(path)
        raise DataError(f"'{path}' holds a {saved.kind!r}, which po.load does not read.")
    try:
        return _posterior(migrated(saved), function)
    except OtherModel as error:
        raise ModelError(
            f"model= is not the model that '{path}' was fitted with: {error}"
        ) from None
    except (*_MALFORMED, RecursionError, ValueError) as error:
        raise DataError(
            f"'{path}' is not laid out as a posterior: {error!s:.300}. Save the fit again."
        ) from error


def _posterior(saved: storage.Saved, function: Any) -> Fit:
    parts = saved.metadata | {key: unpack(saved.metadata.get(key), saved.arrays) for key in _PACKED}
    settings, table, recipe = records.settings_from(parts["settings"]), parts["table"], None
    if parts["formula"] is not None:
        from posteriori.formula import recipe_from_json

        recipe = recipe_from_json(parts["formula"])
        if function is not None and function != recipe.text:
            raise OtherModel(f"that is the formula {recipe.text!r}. Leave model= out.")
    if table is None or (recipe is None and function is None):
        model, draws, closed = _outlined(parts, recipe)
        missing = MissingRows.NOT_SAVED if table is None else MissingRows.NO_FUNCTION
        solution = _solution(parts, model, draws, closed, settings)
        return Fit(model, Table({}), solution, settings, missing, saved, can_update=False)
    model = _of_function(function, parts) if recipe is None else recipe.build(table)
    if part := difference(parts["fingerprint"], fingerprint(model, parts["points"])):
        if recipe is None:
            raise OtherModel(f"{part} differs. Pass the function as it was, or fit again.")
        raise ValueError(f"{part} is not what its formula now gives")
    model = replace(model, notes=tuple(parts["notes"]))
    exact = parts["exact"] and records.exact_from(parts["exact"], model)
    solution = _solution(parts, model, parts["draws"], exact, settings)
    if parts["holds"] == "rows":
        return Fit(model, table, solution, settings)
    return Fit(model, table, solution, settings, MissingRows.NOT_SAVED, saved, parts["updates"])


def _solution(
    parts: dict[str, Any], model: Model, draws: Draws | None, closed: Any, settings: Settings
) -> Solution:
    stated = parts["solution"]
    chains, length = stated["shape"]
    if any(
        np.shape(x)[:2] != (chains, length) for x in stated["statistics"].values() if np.ndim(x) > 1
    ):
        raise ValueError("the sampler's statistics do not match its draws")

    @cache
    def make_draws() -> Draws:
        if draws is not None:
            return draws
        if not isinstance(closed, Exact):
            _no_draws()
        require_room(chains * length, sum(each.symbol.size for each in model.unknowns))
        return closed.draw(settings.generator("draws"), chains * length)

    if draws is not None:
        _check_draws(model, draws, chains * length)
    return records.solution_from(stated, make_draws, closed, int(parts["rows"]) - model.rows)


def _no_draws() -> NoReturn:
    raise ModelError(f"Drawing from this closed form {NEEDS_FUNCTION}")


def _check_draws(model: Model, draws: Draws, count: int) -> None:
    """Compiled code trusts each shape, and may use a discrete unknown as a position."""
    for each in model.unknowns:
        values = draws[each.name]
        if values.shape != (count, *each.symbol.shape) or values.dtype.kind not in "biuf":
            raise ValueError(f"the draws of {each.name!r} do not have its shape")
    for each in (each for each in model.unknowns if each.prior.support.discrete):
        axes = each.symbol.ndim - len(each.prior.event_shape)
        prior = given_draws(each.prior, by_symbol(model, draws), axes)
        if not np.all(prior.log_density(draws[each.name]) > -np.inf):
            raise ValueError(f"the draws of {each.name!r} have values that it cannot take")


def _of_function(function: Any, parts: dict[str, Any]) -> Model:
    """The function's model of the saved rows, with the summaries that its first data froze."""
    if not callable(function):
        raise OtherModel(f"that is a function, not a {type(function).__name__}.")
    table, first, memory = parts["table"], parts["function"], Memory()
    memory.entries = first["entries"]
    data = first["data"] or {name: values_or_labels(table, name) for name in table.names}
    if stand_ins := [name for name in first["row_columns"] or () if data[name].ndim]:
        # Columns are told from other arguments by their length, so no other may have it.
        count = 1 + max(len(each) for each in data.values() if each.ndim)
        data |= {name: np.resize(data[name], (count, *data[name].shape[1:])) for name in stand_ins}
    try:
        trace = FunctionRecipe(function)._trace(data, Memory(memory), predicting=False)
        recipe = FunctionRecipe(function, data, trace)
        if stand_ins:  # too few to show it, but the real rows did before they were let go
            vars(recipe)["_rows_are_independent"] = True
        model = recipe.build(table)
    except Exception as error:
        raise OtherModel(f"it fails on the saved columns {list(data)}. {error}") from error
    if (used := [each.text for each in trace.memory.summaries.values()]) != first["summaries"]:
        raise OtherModel(f"that used the summaries {first['summaries']}, and this uses {used}.")
    return model


def _outlined(parts: dict[str, Any], recipe: Any) -> tuple[Model, Draws | None, Any]:
    """A model with no rows, in which each reported name is an unknown of its own."""
    outline, draws = parts["outline"], parts["draws"]

    def prior_of(saved: Any) -> Distribution:
        return saved if isinstance(saved, Distribution) else Described.unchecked(**saved)

    def labelled(name: str, shape: Any, labels: Any) -> Node:
        if labels and [x and len(x) for x in labels] != [
            x and n for x, n in zip(labels, shape, strict=True)
        ]:
            raise ValueError(f"the labels of {name!r} do not have its shape")
        return symbol(name, shape, labels)

    unknowns = {
        name: Unknown(name, labelled(name, shape, labels), prior_of(prior))
        for name, (shape, labels, prior) in outline["unknowns"].items()
    }
    recorded, known = {}, {}
    for name, each in outline["recorded"].items():
        key = name
        if "terms" in each:
            node = labelled(name, each["shape"], each["labels"])
            recorded[name] = sum_of(each["terms"], unknowns, node)
        elif "draws" in each or name not in unknowns:
            key, unstated = f"the recorded {name}", {"proper": True, "normalised": True}
            node = labelled(key, each["shape"], each["labels"])
            unknowns[key] = Unknown(key, node, prior_of({"text": f"of {name}", **unstated}))
            draws = draws and draws | {key: each["draws"]}
        if name not in recorded:
            recorded[name] = unknowns[key].symbol
        if each["exact"] is not None:
            known[recorded[name]] = each["exact"]
    model = Model(
        tuple(unknowns.values()),
        (),
        recorded=recorded,
        priors={name: prior_of(each) for name, each in outline["priors"].items()},
        notes=tuple(parts["notes"]),
        priors_from_data=parts["priors_from_data"],
        recipe=recipe,
    )
    return model, draws, SavedMarginals(known) if known else None

"""From a recipe and any data to a `Fit`: with the rows in memory, or read in batches."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from posteriori.data import read_table
from posteriori.data.batches import Batches, batches_of
from posteriori.data.formats.streamed import Irregular
from posteriori.data.sources import file_name
from posteriori.inference.batched.refusals import Unbatchable, unbatchable
from posteriori.inference.cluster import Cluster, columns_read, require_client
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import fit_model
from posteriori.inference.settings import Settings
from posteriori.model import FunctionRecipe, Recipe
from posteriori.progress import progress_bar

if TYPE_CHECKING:
    from distributed import Client


def fitted(
    recipe: Recipe,
    data: object,
    settings: Settings,
    batch_rows: int | None = None,
    client: Client | None = None,
) -> Fit:
    """The fit, with any problems. A large file is read whole only if batches will not do."""
    require_client(client)
    with progress_bar("Fitting", settings.progress):
        fit = _in_memory_or_batches(recipe, data, settings, batch_rows, client)
    return replace(fit, files=(file_name(data),))


def _in_memory_or_batches(
    recipe: Recipe, data: object, settings: Settings, batch_rows: int | None, client: Client | None
) -> Fit:
    batches = batches_of(data, batch_rows, client)
    if batches is None:
        return _in_memory(recipe, data, settings, client)
    batches = replace(batches, progress=settings.progress)
    if not batches.optional:
        return _in_batches(recipe, batches, settings)
    try:
        fit = _in_batches(recipe, batches, settings)
    except (Unbatchable, Irregular):
        return _in_memory(recipe, data, settings, client)
    if fit.ok:
        return fit
    fit = _in_memory(recipe, data, settings, client)
    step = "A fit in batches failed its checks, so all rows were read into memory."
    return replace(fit, solution=replace(fit.solution, steps=(step, *fit.solution.steps)))


def _in_memory(recipe: Recipe, data: object, settings: Settings, client: Client | None) -> Fit:
    table = read_table(data)
    model = recipe.build(table)
    if client is not None and isinstance(model.recipe, FunctionRecipe):
        recipe = model.recipe.as_fitted()  # each worker must draw the same random numbers
    cluster = None if client is None else Cluster(client, recipe, columns_read(model, table))
    return fit_model(model, table, settings, cluster=cluster)


def _in_batches(recipe: Recipe, batches: Batches, settings: Settings) -> Fit:
    from posteriori.formula import FormulaRecipe
    from posteriori.inference.batched.formulas import fit_formula
    from posteriori.inference.batched.functions import fit_function

    if isinstance(recipe, FunctionRecipe):
        return fit_function(recipe, batches, settings)
    if isinstance(recipe, FormulaRecipe):
        if recipe.why_unbatchable is not None:
            raise unbatchable(recipe.why_unbatchable)
        return fit_formula(recipe, batches, settings)
    raise unbatchable("only a formula or a model function reads rows")

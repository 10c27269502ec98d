"""`post.save`: what a file of a posterior holds. docs/storage.md has the layout."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from posteriori.data import Table
from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.graph import is_symbolic
from posteriori.inference.fit import MOST_ROWS_KEPT, Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.inference.rows.pseudo_observations import stand_ins_for
from posteriori.inference.solution import Draws
from posteriori.model import FunctionRecipe, Model
from posteriori.posterior.files import records
from posteriori.posterior.files.terms import terms_of
from posteriori.posterior.prediction.parameters import parameter
from posteriori.reductions.conjugacy import Exact

FILE_KIND = "posterior"
# Where the closed forms say everything, draws are saved only if they are this few numbers.
_FEW_NUMBERS = 100_000


def save(post: Fit, path: str | os.PathLike[str], *, rows: bool | None = None) -> None:
    """Write the posterior to a file that `load` reads. An earlier file is replaced only when whole.

    The file holds the model's columns of the data where `update` needs them. `rows=False` leaves
    them out, and `rows=True` keeps them in any case.
    """
    from posteriori import storage
    from posteriori.posterior.files.packing import pack

    post.require_outcomes()
    if rows:
        post.require_rows("save(rows=True)")
    if (source := post.file) is not None:
        if rows is False and source.metadata["holds"] in ("rows", "some rows"):
            post.require_rows("save(rows=False)")
        storage.save(path, FILE_KIND, source.metadata, source.arrays)
        return
    arrays: dict[str, np.ndarray] = {}
    plain, packed = _contents(post, rows)
    storage.save(path, FILE_KIND, plain | {k: pack(x, arrays) for k, x in packed.items()}, arrays)


def _contents(post: Fit, rows: bool | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parts that are JSON as they stand, and those that need packing."""
    from posteriori.posterior.files.skeleton import fingerprint

    solution, recipe = post.solution, post.model.recipe
    exact = solution.closed_form if isinstance(solution.closed_form, Exact) else None
    points = _points(post, exact)
    holds, model, table, updates = _rows_to_keep(post, rows, exact, points)
    plain: dict[str, Any] = {"holds": holds, "updates": updates, "rows": post.rows}
    plain |= {"notes": post.model.notes, "priors_from_data": post.model.priors_from_data}
    formula = formula_of(post.model)
    plain["formula"] = None if formula is None else formula.to_json()
    packed: dict[str, Any] = {
        "settings": records.of_settings(post.settings),
        "solution": records.of_solution(solution),
    }
    if table is not None:
        plain["fingerprint"] = fingerprint(model, points)
        packed |= {"table": table, "points": points, "exact": exact and records.of_exact(exact)}
        if isinstance(recipe, FunctionRecipe):
            packed["function"] = _first_run(recipe, holds)
    # A closed form makes the same draws again, unless more have been added to them.
    extended = solution.shape != (post.settings.chains, post.settings.draws)
    with_draws = exact is None or table is None or extended
    if table is None or plain["formula"] is None:
        packed["outline"] = outline = _outline(post)
        size = sum(node.size for node in post.model.recorded.values()) * math.prod(solution.shape)
        all_exact = all(each["exact"] is not None for each in outline["recorded"].values())
        with_draws |= not all_exact or size <= _FEW_NUMBERS
        unknowns = {each.symbol: each.name for each in post.model.unknowns}
        for name, node in post.model.recorded.items():
            if not with_draws or unknowns.get(node) == name:
                continue
            is_large = node.size > 1 and node.size * math.prod(solution.shape) > _FEW_NUMBERS
            if is_large and (terms := terms_of(node, post.model, points)):
                outline["recorded"][name]["terms"] = terms
            else:
                outline["recorded"][name]["draws"] = parameter(post, name).draws.reshape(
                    -1, *node.shape
                )
    packed["draws"] = dict(solution.draws()) if with_draws else None
    return plain, packed


def _points(post: Fit, exact: Exact | None) -> Draws:
    """Values of the unknowns at which models are compared."""
    if exact is not None:
        return exact.draw(np.random.default_rng(0), 2)
    return {name: values[[0, -1]] for name, values in post.solution.draws().items()}


def _rows_to_keep(
    post: Fit, rows: bool | None, exact: Exact | None, points: Draws
) -> tuple[str, Model, Table | None, bool]:
    """Which rows the file holds, their model and table, and whether they allow an update."""
    from posteriori.posterior.files.skeleton import skeleton_of

    model, recipe, absorbed = post.model, post.model.recipe, post.solution.absorbed_rows
    if isinstance(recipe, FunctionRecipe):
        table = post.table.select(recipe.data or ())
    elif (formula := formula_of(model)) is not None:
        table = post.table.select(formula.columns)
    else:
        return "nothing", model, None, False
    is_long = post.rows > MOST_ROWS_KEPT
    if not absorbed and (rows or (rows is None and not (exact and is_long))):
        return "rows", model, table, True
    summed_up = exact is not None and (bool(absorbed) or _is_summed_up(post, exact))
    if rows is None and not absorbed and not summed_up:
        return "rows", model, table, True
    skeleton = skeleton_of(model, table, points)
    if skeleton is not None and skeleton.model.rows < post.rows:
        return "made-up rows", skeleton.model, skeleton.whole(), summed_up
    if skeleton is not None and rows is False:  # as many as the real ones, so none is summed up
        return "made-up rows", skeleton.model, skeleton.whole(), False
    if rows is False:
        return "nothing", model, None, False
    return "some rows" if absorbed else "rows", model, table, summed_up or not absorbed


def _is_summed_up(post: Fit, exact: Exact) -> bool:
    """Whether the beliefs alone can take more rows."""
    try:
        return post.rows > 2 and stand_ins_for(Rows.of(post.model, post.table), exact) is not None
    except ValueError:
        return False


def _first_run(recipe: FunctionRecipe, holds: str) -> dict[str, Any]:
    """What a function's first data settled. Data of one row also settle the shape of a row."""
    assert recipe.first is not None and recipe.data is not None
    memory, observed = recipe.first.memory, recipe.first.builder.observations
    is_one_row = holds == "rows" and not any(each.batch_shape for each in observed)
    return {
        "entries": memory.entries,
        "summaries": [each.text for each in memory.summaries.values()],
        "data": recipe.data if is_one_row else None,
        "row_columns": None if holds == "rows" else sorted(recipe._row_columns),
    }


def _outline(post: Fit) -> dict[str, Any]:
    """Enough of the model to show the results without it."""
    model = post.model
    return {
        "unknowns": {
            each.name: [each.symbol.shape, each.symbol.labels, _prior(each.prior)]
            for each in model.unknowns
        },
        "recorded": {
            name: {
                "shape": node.shape,
                "labels": node.labels,
                "exact": _known(parameter(post, name).exact),
            }
            for name, node in model.recorded.items()
        },
        "priors": {name: _prior(prior) for name, prior in model.priors.items()},
    }


def _known(distribution: Distribution | None) -> Distribution | None:
    """The distribution, if it is made of the library's families and plain numbers."""
    from posteriori.posterior.files.packing import pack

    try:
        pack(distribution, {})
    except ModelError:
        return None
    return distribution


def _prior(prior: Distribution) -> Any:
    if not is_symbolic(prior.leaves()) and _known(prior) is not None:
        return prior
    return {"text": repr(prior), "proper": prior.proper, "normalised": prior.normalised}

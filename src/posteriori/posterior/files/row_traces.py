"""What a model function has computed from its rows, which a file without them must not hold."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from posteriori.errors import ModelError
from posteriori.model import FunctionRecipe, Model
from posteriori.model.columns import Origin
from posteriori.model.reuse.proof import RowProof


def names_from_rows(model: Model) -> frozenset[str]:
    """The recorded names that may have been computed from rows, as residuals are."""
    proof = _proof(model)
    return frozenset() if proof is None else proof.from_rows


def without_names(model: Model, names: Collection[str]) -> Model:
    """The model that does not record these names."""
    return replace(model, recorded={k: x for k, x in model.recorded.items() if k not in names})


def priors_may_hold_rows(model: Model) -> bool:
    """Whether a prior may have been given a column, as in `m.true = po.Normal(measured, 1)`."""
    proof = _proof(model)
    return proof is not None and proof.priors_read_rows


def can_do_without_rows(model: Model) -> bool:
    """Whether made-up rows give the model's predictions, and give away no real outcome."""
    recipe, proof = model.recipe, _proof(model)
    if not isinstance(recipe, FunctionRecipe) or proof is None:
        return True
    assert recipe.settled is not None and recipe.latest is not None
    memory, outcomes = recipe.settled.first.memory, recipe.settled.outcomes

    def lists_rows(values: np.ndarray, origin: Origin) -> bool:
        """Whether np.unique gave outcomes or most rows' amounts, and not a few classes or doses."""
        most_rows = len(values) > model.rows / 2
        return values.dtype.kind == "f" and (most_rows or bool(origin.columns & outcomes))

    has_listed_rows = any(
        memory.entries[turn][0] == "unique" and lists_rows(memory.entries[turn][1], origin)
        for turn, origin in memory.summaries.items()
    )
    has_single_values = not recipe.settled.columns(recipe.latest)
    return (proof.holds or has_single_values) and not has_listed_rows


def _proof(model: Model) -> RowProof | None:
    """A fit can be saved although its function has changed. Loading checks the function anew."""
    if not isinstance(model.recipe, FunctionRecipe):
        return None
    assert model.recipe.first is not None
    try:
        return model.recipe.row_proof()
    except ModelError as error:
        return RowProof.failed(str(error), model.recipe.first)

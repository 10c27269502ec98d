"""Pseudo-observations: a row for each label, kept in place of those that a closed form sums up.

Their model has all the unknowns and priors of the model of all rows. They count for nothing.
"""

from dataclasses import replace

import numpy as np

from posteriori.formula import FormulaRecipe
from posteriori.graph import Shape
from posteriori.inference.recipes import has_sampling_weights
from posteriori.inference.rows.joining import Rows
from posteriori.model import FunctionRecipe, Model, Observation


def why_rows_are_needed(model: Model) -> str | None:
    """Why the model of old and new rows may be more than the product of their likelihoods."""
    if model.factors:
        return "it has a factor, which may depend on all rows"
    if has_sampling_weights(model):
        return "the scale of its sampling weights follows from all rows"
    for term in model.recipe.called_terms if isinstance(model.recipe, FormulaRecipe) else ():
        if not term.is_row_wise:
            return f"{term.text} ties its rows together"
    if not isinstance(model.recipe, FunctionRecipe):
        return None  # a formula's other terms work row by row, given what its first rows settled
    proof = model.recipe.row_proof()
    if not proof.holds:
        return f"its rows may depend on each other or on their number, through {proof.obstacle}"
    for observed in model.observations:
        if not (observed.batch_shape and observed.columns):
            return f"the observed {observed.name!r} has no value per row"
    return None


def why_rows_are_kept(model: Model) -> str | None:
    """Why a closed form of this model cannot let its rows go."""
    reason = why_rows_are_needed(model)
    if reason is not None or not isinstance(model.recipe, FunctionRecipe):
        return reason
    proof = model.recipe.row_proof()
    if proof.mixes_labels:
        return "a new group or time could change how the earlier rows are described"
    for name in sorted(proof.from_rows & model.recorded.keys()):
        return f"it records {name!r}, which is computed from the rows"
    return None


def pseudo_observations(rows: Rows) -> Rows | None:
    """The few rows to keep, with their model; None if all the rows are needed."""
    if rows.table.rows is None or why_rows_are_kept(rows.model) is not None:
        return None
    try:
        kept = one_per_label(rows, rows.model)
    except (ValueError, IndexError):  # too few rows for some term
        return None
    return kept if shapes_of(kept.model) == shapes_of(rows.model) else None


def one_per_label(rows: Rows, model: Model) -> Rows:
    """A row for each label of `model`, which is that of all the `rows`, with their own model."""
    kept = replace(rows.one_per_label(model), model=model)
    return replace(kept, model=replace(kept.build(), notes=model.notes))


def shapes_of(model: Model) -> list[tuple[str, Shape]]:
    """Each unknown's name and shape."""
    return [(unknown.name, unknown.symbol.shape) for unknown in model.unknowns]


def without_first_rows(model: Model, earlier: Model) -> Model:
    """The model with no weight on its first rows, which are those of the earlier one."""

    def later(old: Observation, new: Observation) -> Observation:
        weights = np.ones(new.batch_shape) if new.weights is None else new.weights.copy()
        weights[: len(old.values)] = 0
        return replace(new, weights=weights)

    pairs = zip(earlier.observations, model.observations, strict=True)
    return replace(model, observations=tuple(later(*pair) for pair in pairs))

"""Whom an answer is about by default: the population of groups, but for those that it names."""

from __future__ import annotations

from collections.abc import Collection

from posteriori.graph import symbols_in
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.model import Model
from posteriori.model.labels import Members
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.answers.rows import WeightedRows
from posteriori.posterior.prediction.populations import Kinds
from posteriori.reductions.analysis.noncentred import noncentred_effects


def default_kinds(
    fitted: Model, rows: WeightedRows, named: Collection[str], keeps_labels: bool
) -> Kinds:
    """Each sample of groups is averaged over, unless the question is about its labels.

    It is if the `named` columns make the grouping, or if each subgroup lies within one of its
    labels. With `keeps_labels` the rows are cells of a population, as in poststratification.
    """
    kinds = {}
    for grouping in sampled_groupings(fitted):
        columns = columns_of_grouping(fitted, grouping)
        are_named = [column in named for column in columns]
        is_named = any(are_named) if _has_members(fitted, grouping) else all(are_named)
        has_labels = all(column in rows.table for column in columns)
        is_given = has_labels and (keeps_labels or _holds_subgroups(rows, columns))
        if not is_named and not is_given:
            kinds[grouping] = "average"
    return kinds


def sampled_groupings(fitted: Model) -> list[str]:
    """The groupings whose labels are a sample. In a function, their priors are then estimated."""
    groupings = populations.groupings(fitted)
    if not groupings or formula_of(fitted) is not None:
        return list(groupings)
    scaled = {effect.standard for effect in noncentred_effects(fitted)}
    return [
        name
        for name, effects in groupings.items()
        if all(effect in scaled or symbols_in(effect.prior.leaves()) for effect in effects)
    ]


def _has_members(fitted: Model, grouping: str) -> bool:
    """Whether each of the grouping's columns holds a label by itself, as in mm(a, b)."""
    effect, *_ = populations.groupings(fitted)[grouping]
    return isinstance(populations.first_labels(effect.symbol), Members)


def _holds_subgroups(rows: WeightedRows, columns: list[str]) -> bool:
    """Whether these columns vary, but never within a subgroup, as schools do by class."""
    if rows.subgroups is None:
        return False
    cells = rows.distinct(columns)
    return cells.count == len(rows.subgroups) and cells.together().distinct(columns).count > 1

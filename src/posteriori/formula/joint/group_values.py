"""Refusing mi() and me() of a column that describes groups.

Each row gets a true value of its own. For a group's one value, those would average out within the
group, which pulls the coefficient towards 0, or they would take up the outcome's noise.
"""

from collections.abc import Sequence

import numpy as np

from posteriori.errors import ModelError
from posteriori.formula.design.factors import grouping_name, groups
from posteriori.formula.design.rows import Rows
from posteriori.formula.joint.selection import Selection
from posteriori.formula.notation.calls import Term

# Values describe groups if chance alone would so seldom give each group a single one.
_CHANCE = 1e-6


def refuse_values_of_groups(selections: Sequence[Selection]) -> None:
    """The groups are those of the formula that uses the predictor."""
    for outcome in selections:
        sides = outcome.plan.sides.values()
        groupings = [group.grouping for side in sides for group in side.groups]
        groupings += [term for side in sides for called in side.calls for term in called.labels]
        for predictor in (x for x in outcome.predictors if x.latent.any()):
            for grouping in (x for x in groupings if _describes(predictor, x, outcome)):
                name, group = predictor.member.name, grouping_name(grouping)
                raise ModelError(
                    f"{name!r} has one value for each {group!r}, but mi() and me() give each row "
                    f"its own true value, which would bias the fit. Fit one row for each group, "
                    f"use plain {name!r}, or write a model function with .per({group})."
                )


def _describes(predictor: Selection, grouping: Term, outcome: Selection) -> bool:
    known = outcome.observed & predictor.has_value
    if not known.any():
        return False
    rows = Rows(outcome.plan.used.take(known), int(known.sum()), dict(outcome.plan.memory))
    codes, values = groups(grouping, rows)[1], predictor.values[known]
    firsts = np.unique(codes, return_index=True)[1]
    if (values != values[firsts][codes]).any():
        return False
    shares = np.unique(values, return_counts=True)[1] / len(values)
    repeats = len(values) - len(firsts)
    return bool(np.sum(shares**2) ** repeats < _CHANCE)

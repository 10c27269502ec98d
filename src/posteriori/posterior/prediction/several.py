"""Predictions of a formula with several outcomes: side by side, and with correlated errors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from posteriori.data import read_table
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, as_node
from posteriori.graph.labels import with_labels
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import joint_formula_of
from posteriori.model import Labels
from posteriori.posterior.marginals.algebra import traced
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.prediction import imputations, populations, predictive
from posteriori.posterior.prediction.one_outcome import about

# Draws × rows × outcomes up to which one outcome is picked from the joint draws of all (800 MB)
_MOST_JOINT_NUMBERS = 100_000_000


def predict(
    fit: Fit,
    new: object = None,
    *,
    noise: bool = True,
    var: str | None = None,
    groups: str | Mapping[str, str] = "known",
    seed: int | np.integer | np.random.Generator | None = None,
) -> Marginal:
    """The posterior predictive of any fit; `Posterior.predict` has the options."""
    predicted = partial(predictive.predict, noise=noise, groups=groups, seed=seed)
    formula = joint_formula_of(fit.model)
    if formula is None or formula.about is not None:
        return predicted(fit, new, var=var)
    names, share_noise = formula.outcomes, formula.is_correlated and noise

    def alone(name: str | None, rows: object) -> Marginal:
        own, own_var = about(fit, name)
        kinds = groups if isinstance(groups, str) else _kinds_of(own, fit, groups)
        return predicted(own, rows, var=own_var, groups=kinds)

    if var is None and len(names) > 1:
        rows = imputations.fitted_table(fit) if new is None else read_table(new)
        parts = [predicted(fit, rows)] if share_noise else [alone(name, rows) for name in names]
        return _side_by_side(parts, names)
    if share_noise and var in names:
        # Then the predictions of two outcomes can be combined. That needs both in these rows.
        rows = imputations.fitted_table(about(fit, var)[0]) if new is None else read_table(new)
        if math.prod(fit.solution.shape) * (rows.rows or 1) * len(names) <= _MOST_JOINT_NUMBERS:
            with suppress(DataError):
                column = names.index(var)
                return traced(Marginal, var, lambda x: x[:, column], [predicted(fit, rows)])
    if new is None and imputations.has_written_out_rows(about(fit, var)[0]):
        new = imputations.fitted_table(about(fit, var)[0])
    return alone(var, new)


def _kinds_of(own: Fit, whole: Fit, groups: Mapping[str, str]) -> Mapping[str, str]:
    """`groups=` without the groupings that only other outcomes have."""
    others = populations.groupings(whole.model).keys() - populations.groupings(own.model).keys()
    return {name: kind for name, kind in groups.items() if name not in others}


def _side_by_side(parts: list[Marginal], names: list[str]) -> Marginal:
    """A column for each outcome, from a prediction of each or from one of them all."""
    for name, part in zip(names, parts, strict=False):
        if len(parts) > 1 and len(part.shape) > 1:
            raise ModelError(
                f"{name!r} has a column for each category. Predict one outcome, as in var={name!r}."
            )

    def labelled(*columns: Node) -> Node:
        table = columns[0] if len(columns) == 1 else as_node(np.stack(columns, -1))
        return with_labels(table, [None, Labels("outcome", np.array(names, object))])

    return traced(Marginal, ", ".join(names), labelled, parts)

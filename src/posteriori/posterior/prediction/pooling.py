"""Group estimates beside their unpooled and pooled ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import IntArray
from posteriori.data import encode
from posteriori.distributions.structured import StructuredNormal
from posteriori.errors import ModelError, suggest
from posteriori.graph import symbols_in
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.model import Labels, Model, Unknown
from posteriori.posterior.marginals.display import as_index
from posteriori.posterior.marginals.thinned import STRIDE
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.group_effects import GroupEffects
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.prediction.predictive import marginal_of
from posteriori.reductions.deferred import some_draws

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from posteriori.plots.chart import Chart

# Rows × draws that the weights are computed from, which bounds the time that they take.
_NUMBERS = 20_000_000
# Draws. More would not change the digits that are shown.
_MOST_DRAWS = 4000
# Draws. With fewer, the groups' sds would be too rough to scale the steps by.
_FEWEST_DRAWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage:
    """A `table` with a row per group.

    `estimate`, `lower` and `upper` are the posterior's mean and interval. `no_pooling` is what the
    group's rows alone say, and is missing where they settle nothing. `complete_pooling` is the one
    value that fits all groups best, and `population` the centre to which estimates are drawn.
    `weight` is the share of the estimate that rests on the group's own rows.
    """

    name: str
    table: pd.DataFrame

    def plot(self) -> Figure:
        """A figure of how far each group has moved from its own rows towards the others."""
        from posteriori.plots.figure import as_figure

        return as_figure(self.chart())

    def chart(self) -> Chart:
        """What `plot` draws."""
        from posteriori.plots.shrinkage import shrinkage

        columns = {key: self.table[key].to_numpy() for key in self.table}
        return shrinkage(self.name, list(self.table.index), columns)

    def __repr__(self) -> str:
        return f"{self.name}\n{self.table.to_string(float_format='{:.4g}'.format, max_rows=60)}"


def shrinkage(fit: Fit, name: str | None = None, level: float = 0.95) -> Shrinkage:
    """Each group's estimate beside its no-pooling and complete-pooling ones, with its weight."""
    fit.require_outcomes()
    return shrinkage_of(fit, name, level, _NUMBERS)


def shrinkage_of(
    fit: Fit, name: str | None, level: float, numbers: int, blur: float = np.inf
) -> Shrinkage:
    """The same, with weights from about so many rows × draws.

    In a formula, the coefficient that the effects vary around is added to them, unless its sd is
    over `blur` times their size.
    """
    import pandas as pd

    fit.require_rows("shrinkage()")
    model = fit.model
    name, labels = _chosen(model, name)
    reported, marginal = model.recorded[name], parameter(fit, name)
    if coefficient := _coefficient_of(model, name):
        effect_size = np.hypot(marginal.mean, marginal.sd).mean()
        would_blur = parameter(fit, coefficient).sd > blur * effect_size
        if not would_blur:
            reported = reported + model.recorded[coefficient]
            total = marginal + parameter(fit, coefficient)
            # A sum of marginals would make every draw of the effects.
            marginal = marginal_of(fit, total.name, model, reported) if marginal.thinned else total
    effects = GroupEffects(model, _effects_like(model, name, labels), reported)
    draws = fit.solution.draws()
    of_means = slice(None, None, STRIDE if marginal.thinned else 1)
    means = {
        unknown.symbol: some_draws(draws, unknown.name, of_means).mean(0, keepdims=True)
        for unknown in model.unknowns
    }
    wanted = int(np.clip(numbers // max(model.rows, len(labels)), _FEWEST_DRAWS, _MOST_DRAWS))
    stride = math.ceil(math.prod(fit.solution.shape) / wanted)
    few = slice(None, None, stride)
    thinned = {unknown.symbol: some_draws(draws, unknown.name, few) for unknown in model.unknowns}
    with np.errstate(all="ignore"):
        pooling = effects.pooling(thinned, means)
    lower, upper = marginal.interval(level)
    table = {
        **_row_counts(fit, labels),
        "no_pooling": pooling.no_pooling,
        "estimate": marginal.mean,
        "lower": lower,
        "upper": upper,
        "complete_pooling": pooling.complete_pooling,
        "population": pooling.population,
        "weight": pooling.weight,
    }
    return Shrinkage(marginal.name, pd.DataFrame(table, as_index(list(labels), labels.name)))


def _chosen(model: Model, name: str | None) -> tuple[str, Labels]:
    """The parameter that `name` stands for, and its labels. A grouping stands for its first."""
    groupings = populations.groupings(model)
    choices = {}
    for candidate, node in model.recorded.items():
        labels = populations.first_labels(node)
        if node.ndim != 1 or labels is None:
            continue
        effects = {effect.symbol for effect in groupings.get(labels.name, ())}
        if effects & symbols_in([node]):  # unlike a trend over times that are also a grouping
            choices[candidate] = labels
    if not choices:
        raise ModelError("Shrinkage needs groups: a term such as (1 | g), or .per(column).")
    if any(unknown.prior.support.discrete for unknown in model.unknowns):
        raise ModelError("Shrinkage is not defined for a model with discrete unknowns.")
    if isinstance(name, str) and name in choices:
        return name, choices[name]
    for candidate, labels in choices.items():
        if name in (None, labels.name):
            return candidate, labels
    raise ModelError(f"{name!r} has not one value per group. {suggest(name, choices)}")


def _effects_like(model: Model, name: str, labels: Labels) -> list[Unknown]:
    """The grouping's effects that are related as this parameter's are, or like it not at all."""
    effects, used = populations.groupings(model)[labels.name], symbols_in([model.recorded[name]])
    structures = [
        effect.prior.structure if isinstance(effect.prior, StructuredNormal) else None
        for effect in effects
    ]
    pairs = list(zip(effects, structures, strict=True))
    own = [structure for effect, structure in pairs if effect.symbol in used]
    return [effect for effect, structure in pairs if structure in own]


def _coefficient_of(model: Model, name: str) -> str | None:
    """In a formula, `x` for `x|g`, and `sigma_Intercept` for `sigma_1|g`."""
    if (formula := formula_of(model)) is None:
        return None
    effects = formula.outline.parameters[name]
    if effects.grouping is None:  # as those of areas
        return None
    fixed = effects._replace(kind="coefficient" if effects.pieces else "intercept", grouping=None)
    return fixed.name if fixed.name in model.recorded else None


def _row_counts(fit: Fit, labels: Labels) -> dict[str, IntArray]:
    """The column of each group's number of rows, if the grouping is a column of the data."""
    formula = formula_of(fit.model)
    table = fit.table if formula is None or formula.fitted is None else formula.fitted
    if labels.name not in table:
        return {}
    codes = encode(table.labels(labels.name).ravel(), labels.levels)[1]
    return {"rows": np.bincount(codes[codes >= 0], minlength=len(labels))}

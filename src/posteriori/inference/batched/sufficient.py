"""A Gaussian regression's rows as `QRStatistics`, and as a small model with the same posterior."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions import Normal
from posteriori.graph import Node, as_node, substitute, symbols_in
from posteriori.graph.structure import take
from posteriori.inference.batched.refusals import unbatchable
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.linear import linear_gaussian
from posteriori.reductions.gaussian.factors import GroupingFactor
from posteriori.reductions.gaussian.layout import EffectLayout
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, as_rows, merged

MOST_SHARED = 2000


class Sufficient(NamedTuple):
    """The log likelihood is `constant` - `weight` log(noise) - the `squares` / (2 noise²).

    `order` names the columns of the squares: the groups' own, and the shared ones.
    """

    squares: QRStatistics
    weight: float
    constant: float
    order: tuple[tuple[str, ...], ...]

    def merged(self, other: Sufficient) -> Sufficient:
        """The statistics of both sets of rows."""
        _require_same(self.order, other.order)
        squares = merged(self.squares, other.squares)
        return Sufficient(
            squares, self.weight + other.weight, self.constant + other.constant, self.order
        )


def layout_of(model: Model) -> EffectLayout | None:
    """The model as a regression that has sufficient statistics, if it is one."""
    linear = linear_gaussian(model)
    if linear is None or any(each.node.op != "symbol" for each in linear.others):
        return None
    layout = EffectLayout(linear)
    if len(layout.factors) > 1:
        raise unbatchable(
            "with two grouping factors of many labels each, it has no small sufficient statistics",
            "Keep one of them",
        )
    if layout.width > MOST_SHARED:
        raise unbatchable(f"it has over {MOST_SHARED:,} coefficients", "Fit a factor as a group")
    return layout


def sufficient(model: Model) -> Sufficient:
    """The statistics of the model's rows."""
    layout = layout_of(model)
    assert layout is not None
    try:
        squares = layout.projected(_factor(layout), of_batch=True).statistics
    except Unsuitable:
        raise unbatchable("its numbers, or its groups times its columns, are too large") from None
    return Sufficient(squares, layout.linear.count, layout.linear.constant, _order(layout))


def condensed(model: Model, provisional: Model, found: Sufficient) -> tuple[Model, float]:
    """The model with the rows of the squares for its own, and what its log evidence then lacks.

    The squares were taken of the `provisional` model, whose columns are not centred.
    """
    layout = layout_of(provisional)
    assert layout is not None
    _require_same(_order(layout), found.order)
    linear, factor = layout.linear, _factor(layout)
    groups, own, shared = as_rows(found.squares)
    # Each row counts as so many, which keeps the power of the noise in the likelihood.
    weight = found.weight / len(shared)
    own, shared = own / np.sqrt(weight), shared / np.sqrt(weight)
    mean: Any = np.zeros(len(shared))
    start = 0
    for each in [*layout.shared, *linear.others]:
        mean = mean + shared[:, start : (start := start + each.node.size)] @ each.value.reshape(-1)
    columns = iter(own.T)
    for each in factor.regressors if factor else []:
        q = each.node.size // len(each.node)
        mean = mean + sum(take(each.value, groups * q + a) * next(columns) for a in range(q))
    effects = [each.effect for each in linear.effects if each.effect is not None]
    deviations = {each.deviation: each.unknown.symbol - each.location for each in effects}
    parts = substitute(
        substitute([as_node(mean), linear.noise], deviations), _same(provisional, model)
    )
    weights = np.full(len(shared), weight)
    observed = Observation(linear.observation.name, shared[:, -1], Normal(*parts), weights)
    lacking = found.constant + found.weight / 2 * np.log(2 * np.pi)
    return replace(model, observations=(observed,), recipe=None), float(lacking)


def _same(provisional: Model, model: Model) -> dict[Node, Any]:
    """Each provisional unknown in the model's terms. Reported coefficients are not centred."""
    symbols = {each.name: each.symbol for each in model.unknowns}
    found: dict[Node, Any] = {}
    is_centred = any(each.name not in symbols for each in provisional.unknowns)
    for each in provisional.unknowns:
        labels = each.symbol.labels[0] if each.symbol.labels else None
        if each.name in symbols:  # centring a group's effects hides their sds, which no row sees
            found[each.symbol] = symbols[each.name]
        if labels is not None and labels.name == "coefficients" and "|" not in each.name:
            reported: list[Any] = [model.recorded[name] for name in labels]
            found[each.symbol] = np.stack(reported)
        elif each.symbol.ndim == 2 and labels is not None and is_centred:
            own = [k for k, x in provisional.recorded.items() if each.symbol in symbols_in([x])]
            reported = [model.recorded[name] for name in own]
            found[each.symbol] = np.stack(reported, 1)
    return found


def _factor(layout: EffectLayout) -> GroupingFactor | None:
    return layout.factors[0] if layout.factors else None


def _order(layout: EffectLayout) -> tuple[tuple[str, ...], ...]:
    factor = _factor(layout)
    kinds = (factor.regressors if factor else [], layout.shared, layout.linear.others)
    return tuple(tuple(f"{each.node.value}{each.node.shape}" for each in kind) for kind in kinds)


def _require_same(first: Any, second: Any) -> None:
    if first != second:
        raise unbatchable("its terms coincide in some batches of rows, and not in others")

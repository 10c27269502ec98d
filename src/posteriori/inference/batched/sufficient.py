"""A Gaussian regression's rows as `QRStatistics`, and as a small model with the same posterior."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions import Normal
from posteriori.graph import Node, Tensor, as_node, substitute, symbols_in
from posteriori.graph.structure import take
from posteriori.inference.batched.refusals import unbatchable
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.linear import linear_gaussian
from posteriori.reductions.gaussian.factors import GroupingFactor
from posteriori.reductions.gaussian.layout import EffectLayout
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, as_rows, merged

# Coefficients that all groups share. Merging two batches takes the cube of their number in time.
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
    if linear is None or any(regressor.node.op != "symbol" for regressor in linear.others):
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
    mean: Tensor = np.zeros(len(shared))
    start = 0
    for regressor in [*layout.shared, *linear.others]:
        stop = start + regressor.node.size
        mean = mean + shared[:, start:stop] @ regressor.value.reshape(-1)
        start = stop
    columns = iter(own.T)
    for regressor in factor.regressors if factor else []:
        per_group = regressor.node.size // len(regressor.node)
        picked = (take(regressor.value, groups * per_group + k) for k in range(per_group))
        mean = mean + sum(values * next(columns) for values in picked)
    effects = [regressor.effect for regressor in linear.effects if regressor.effect is not None]
    deviations = {effect.deviation: effect.unknown.symbol - effect.location for effect in effects}
    parts = substitute(
        substitute([as_node(mean), linear.noise], deviations), _same(provisional, model)
    )
    weights = np.full(len(shared), weight)
    observed = Observation(linear.observation.name, shared[:, -1], Normal(*parts), weights)
    lacking = found.constant + found.weight / 2 * np.log(2 * np.pi)
    return replace(model, observations=(observed,), recipe=None), float(lacking)


def _same(provisional: Model, model: Model) -> dict[Node, Tensor]:
    """Each provisional unknown in the model's terms. Reported coefficients are not centred."""
    symbols = {unknown.name: unknown.symbol for unknown in model.unknowns}
    found: dict[Node, Tensor] = {}
    is_centred = any(unknown.name not in symbols for unknown in provisional.unknowns)
    for unknown in provisional.unknowns:
        labels = unknown.symbol.labels[0] if unknown.symbol.labels else None
        if unknown.name in symbols:  # centring a group's effects hides their sds, which no row sees
            found[unknown.symbol] = symbols[unknown.name]
        if labels is not None and labels.name == "coefficients" and "|" not in unknown.name:
            reported: list[Any] = [model.recorded[name] for name in labels]
            found[unknown.symbol] = np.stack(reported)
        elif unknown.symbol.ndim == 2 and labels is not None and is_centred:
            own = [k for k, x in provisional.recorded.items() if unknown.symbol in symbols_in([x])]
            reported = [model.recorded[name] for name in own]
            found[unknown.symbol] = np.stack(reported, 1)
    return found


def _factor(layout: EffectLayout) -> GroupingFactor | None:
    return layout.factors[0] if layout.factors else None


def _order(layout: EffectLayout) -> tuple[tuple[str, ...], ...]:
    factor = _factor(layout)
    kinds = (factor.regressors if factor else [], layout.shared, layout.linear.others)
    return tuple(
        tuple(f"{regressor.node.value}{regressor.node.shape}" for regressor in kind)
        for kind in kinds
    )


def _require_same(first: object, second: object) -> None:
    if first != second:
        raise unbatchable("its terms coincide in some batches of rows, and not in others")

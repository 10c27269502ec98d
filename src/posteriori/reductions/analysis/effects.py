"""Unknowns whose prior is a location plus a scaled standard variable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from posteriori.distributions import (
    Cauchy,
    Distribution,
    Flat,
    Laplace,
    Logistic,
    LogNormal,
    MultivariateNormal,
    Normal,
    StudentT,
)
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in
from posteriori.model import Model, Unknown

GAUSSIAN = (Normal, MultivariateNormal, Flat)
_STANDARD_NORMAL = Normal(0, 1)


@dataclass(frozen=True, eq=False)
class Effect:
    """An unknown as `location + deviation`, with deviation = scale * v and v from `standard`.

    `scale` is a scale that broadcasts, or if `correlated` one lower matrix that acts along the last
    axis. A flat prior has no scale and no standard.
    """

    unknown: Unknown
    location: Any
    scale: Node | None
    standard: Distribution | None
    deviation: Node
    correlated: bool = False

    @property
    def size(self) -> int:
        return self.deviation.size

    @property
    def is_fixed(self) -> bool:
        """Whether the spread of the prior is known."""
        return self.scale is None or self.scale.op == "constant"

    def from_standard(self, v: Any) -> Any:
        """The deviation for a standard value."""
        if self.scale is None:
            return v
        return v @ self.scale.T if self.correlated else v * self.scale


def effect_of(unknown: Unknown) -> Effect | None:
    """The unknown as an effect, if its prior allows."""
    prior: Any = unknown.prior
    kind, deviation = type(prior), symbol(unknown.name, unknown.symbol.shape)
    if kind is Flat:
        return Effect(unknown, 0.0, None, None, deviation)
    if kind is MultivariateNormal and np.ndim(prior.chol) == 2:
        return Effect(unknown, prior.mean, as_node(prior.chol), _STANDARD_NORMAL, deviation, True)
    if kind is LogNormal:
        return Effect(unknown, prior.meanlog, as_node(prior.sdlog), _STANDARD_NORMAL, deviation)
    if kind in (Normal, StudentT, Cauchy, Laplace, Logistic):
        standard = StudentT(prior.df, 0, 1) if kind is StudentT else kind(0, 1)
        return Effect(unknown, prior.loc, as_node(prior.scale), standard, deviation)
    return None


def by_effect(effects: Iterable[Effect], values: Any) -> dict[Effect, Any]:
    """A vector that has the effects' elements one after another, cut up in their shapes."""
    found, start = {}, 0
    for each in effects:
        found[each] = values[start : (start := start + each.size)].reshape(each.deviation.shape)
    return found


def in_deviations(effects: Iterable[Effect]) -> dict[Node, Node]:
    """Each effect's symbol in terms of deviations. Effects come in the model's order."""
    values: dict[Node, Node] = {}
    for each in effects:
        value = substitute([as_node(each.location)], values)[0] + each.deviation
        is_positive = type(each.unknown.prior) is LogNormal
        values[each.unknown.symbol] = as_node(np.exp(value)) if is_positive else value
    return values


def unblocked(model: Model, effects: list[Effect], blocked: set[Node]) -> list[Effect]:
    """The effects that are not blocked, nor part of the prior of an unknown that stays."""
    symbols = {each.unknown.symbol for each in effects}
    for unknown in reversed(model.unknowns):
        if unknown.symbol in blocked or unknown.symbol not in symbols:
            blocked = blocked | symbols_in(unknown.prior.leaves())
    return [each for each in effects if each.unknown.symbol not in blocked]

"""Unknowns whose prior is a location plus a scaled standard variable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from posteriori.arrays import FloatArray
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
from posteriori.distributions.paths import Path
from posteriori.distributions.structured import ICAR, PrecisionSumNormal, StructuredNormal
from posteriori.graph import Node, Operand, as_node, substitute, symbol, symbols_in
from posteriori.model import Model, Unknown

GAUSSIAN = (Normal, MultivariateNormal, Flat)
# Gaussian priors that link the elements of one vector
STRUCTURED = (StructuredNormal, ICAR, PrecisionSumNormal, Path)
_STANDARD_NORMAL = Normal(0, 1)

_Vector = TypeVar("_Vector", Node, FloatArray)


@dataclass(frozen=True, eq=False)
class Effect:
    """An unknown as `location + deviation`, with deviation = scale * v and v from `standard`.

    `scale` broadcasts. If `correlated`, it is a lower Cholesky factor that acts along the last
    axis. A flat prior has no scale and no standard. Of a lognormal, all this describes the log.
    One that `is_structured` has no standard form: its `scale` only lists what sets its precision.
    """

    unknown: Unknown
    location: Operand
    scale: Node | None
    standard: Distribution | None
    deviation: Node
    correlated: bool = False
    is_structured: bool = False

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.deviation.size

    @property
    def is_fixed(self) -> bool:
        """Whether the spread of the prior is known."""
        return self.scale is None or self.scale.op == "constant"

    def from_standard(self, standard: Operand) -> Node:
        """The deviation for a standard value."""
        value = as_node(standard)
        if self.scale is None:
            return value
        return value @ self.scale.T if self.correlated else value * self.scale

    def value(self, standard: Operand) -> Node:
        """The unknown for a standard value."""
        value = self.location + self.from_standard(standard)
        return as_node(np.exp(value) if type(self.unknown.prior) is LogNormal else value)


def effect_of(unknown: Unknown) -> Effect | None:
    """The unknown as an effect, if its prior allows."""
    prior = unknown.prior
    family = type(prior)  # a subclass may have another density
    deviation = symbol(unknown.name, unknown.symbol.shape)
    if family is Flat:
        return Effect(unknown, 0.0, None, None, deviation)
    if family is MultivariateNormal and np.ndim(prior.chol) == 2:
        location, cholesky = prior.mean, as_node(prior.chol)
        return Effect(unknown, location, cholesky, _STANDARD_NORMAL, deviation, correlated=True)
    if family is LogNormal:
        return Effect(unknown, prior.meanlog, as_node(prior.sdlog), _STANDARD_NORMAL, deviation)
    if family in (Normal, StudentT, Cauchy, Laplace, Logistic):
        standard = StudentT(prior.df, 0, 1) if family is StudentT else type(prior)(0, 1)
        return Effect(unknown, prior.loc, as_node(prior.scale), standard, deviation)
    return None


def structured_effect_of(unknown: Unknown) -> Effect | None:
    """The unknown as an effect, if it is one vector with a `STRUCTURED` prior."""
    prior = unknown.prior
    if type(prior) not in STRUCTURED or unknown.symbol.ndim != 1:
        return None
    location = prior.parameters.get("loc", np.zeros(1))
    scales = [as_node(leaf).reshape(-1) for leaf in prior.leaves() if leaf is not location]
    is_centred = type(location) is not Node and not location.any()
    deviation, scale = symbol(unknown.name, unknown.symbol.shape), as_node(np.concatenate(scales))
    centre = 0.0 if is_centred else location
    return Effect(unknown, centre, scale, None, deviation, is_structured=True)


def by_effect(effects: Iterable[Effect], values: _Vector) -> dict[Effect, _Vector]:
    """A vector that has the effects' elements one after another, cut up in their shapes."""
    pieces, start = {}, 0
    for effect in effects:
        pieces[effect] = values[start : start + effect.size].reshape(effect.deviation.shape)
        start += effect.size
    return pieces


def in_deviations(effects: Iterable[Effect]) -> dict[Node, Node]:
    """Each effect's symbol in terms of deviations. Effects come in the model's order."""
    values: dict[Node, Node] = {}
    for effect in effects:
        (location,) = substitute([as_node(effect.location)], values)
        value = location + effect.deviation
        is_lognormal = type(effect.unknown.prior) is LogNormal
        values[effect.unknown.symbol] = as_node(np.exp(value)) if is_lognormal else value
    return values


def unblocked(model: Model, effects: list[Effect], blocked: set[Node]) -> list[Effect]:
    """The effects that are not blocked, nor part of the prior of an unknown that stays."""
    candidates = {effect.unknown.symbol for effect in effects}
    for unknown in reversed(model.unknowns):  # a prior uses only earlier unknowns
        stays = unknown.symbol in blocked or unknown.symbol not in candidates
        if stays:
            blocked = blocked | symbols_in(unknown.prior.leaves())
    return [effect for effect in effects if effect.unknown.symbol not in blocked]

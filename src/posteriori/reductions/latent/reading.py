"""Dividing a model's unknowns into Gaussian effects and a few hyperparameters."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from posteriori.distributions import Flat
from posteriori.graph import Node, as_node, substitute, symbols_in
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.dependence import hyperparameters
from posteriori.reductions.analysis.effects import GAUSSIAN, effect_of
from posteriori.reductions.analysis.flattened import is_zero
from posteriori.reductions.analysis.latent import STRUCTURED, LatentGaussian, latent_gaussian
from posteriori.reductions.analysis.linear import Regressor
from posteriori.reductions.latent.precisions import Precision, precision_of
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer

# They move without a gradient, which takes more steps the more they are.
MOST_HYPERPARAMETERS = 20
_STEP = "Whitened the Gaussian effects by an approximation that follows their scales."


class Member(NamedTuple):
    """A regressor that is whitened. `symbol` stands for it in the sampler's model."""

    symbol: Node
    regressor: Regressor
    precision: Precision

    @property
    def is_fixed(self) -> bool:
        """Whether its prior and its scale in the predictor are known."""
        return not symbols_in([self.regressor.scale, *self.precision.factors])


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The model of the `reduction` has the `members`, whose priors have the mean 0.

    Its other unknowns are the hyperparameters. They alone enter the `other_regressors`. If the
    model `is_plain`, they only set the effects' priors, which are all exactly Gaussian.
    """

    reduction: Reduction
    latent: LatentGaussian
    members: list[Member]
    other_regressors: list[Regressor]
    is_plain: bool


def hierarchy_of(model: Model) -> Hierarchy | None:
    """The model as effects with sparse precisions, if few other unknowns are left."""
    if (latent := latent_gaussian(model)) is None:
        return None
    found = _whitened_regressors(model, latent)
    if not found or _coordinates_besides(model, set(found)) > MOST_HYPERPARAMETERS:
        return None

    members, freed, shifted = [], [], {}
    for unknown, (regressor, precision) in found.items():
        is_shifted = regressor.effect is not None and not is_zero(regressor.effect.location)
        members.append(
            Member(regressor.node if is_shifted else unknown.symbol, regressor, precision)
        )
        if is_shifted:
            shifted[unknown.symbol] = latent.values[unknown.symbol]
        if is_shifted or precision.constraints is not None:
            freed.append((unknown, members[-1].symbol))
    # A location may hold effects that keep their own symbols.
    own_symbols = {member.regressor.node: member.symbol for member in members}
    shifted = dict(zip(shifted, substitute(list(shifted.values()), own_symbols), strict=True))

    whitened = {id(member.regressor) for member in members}
    others = [regressor for regressor in latent.others if id(regressor) not in whitened]
    reduction = Reduction(_with_free_coordinates(model, freed, shifted), _STEP)
    if shifted:
        reduction = replace(reduction, restore=restorer(shifted))
    likelihood = latent.likelihood
    has_further_terms = len(model.observations) > 1 or bool(symbols_in(model.factors))
    is_plain = (
        not (others or likelihood.remaining or has_further_terms)
        and all(x.regressor.scale is None for x in members)
        and all(isinstance(unknown.prior, GAUSSIAN + STRUCTURED) for unknown in found)
    )
    return Hierarchy(reduction, latent, members, others, is_plain)


def _whitened_regressors(
    model: Model, latent: LatentGaussian
) -> dict[Unknown, tuple[Regressor, Precision]]:
    """The effects, and other unknowns with sparse precisions that only the predictor holds."""
    found = {}
    for regressor in latent.effects:
        assert regressor.effect is not None
        if (precision := precision_of(regressor.effect.unknown)) is None:
            return {}
        found[regressor.effect.unknown] = regressor, precision

    regressors = [*latent.effects, *latent.others]
    inside = [regressor.node for regressor in regressors if regressor.node.op != "symbol"]
    inside += [regressor.scale for regressor in regressors if regressor.scale is not None]
    elsewhere = symbols_in([*inside, *model.factors, *latent.likelihood.remaining])
    for observed in model.observations:
        if observed is not latent.observation:
            elsewhere |= symbols_in(observed.distribution.leaves())
    elsewhere |= hyperparameters(model)
    uses = Counter(regressor.node for regressor in latent.others)
    unknowns = {unknown.symbol: unknown for unknown in model.unknowns}
    for regressor in latent.others:
        unknown = unknowns.get(regressor.node)
        if unknown is None or regressor.node in elsewhere or uses[regressor.node] > 1:
            continue
        if _has_mean_zero(unknown) and (precision := precision_of(unknown)) is not None:
            found[unknown] = regressor, precision
    return found


def _has_mean_zero(unknown: Unknown) -> bool:
    if (effect := effect_of(unknown)) is not None:
        return is_zero(effect.location)
    return isinstance(unknown.prior, STRUCTURED) and is_zero(unknown.prior.mean)


def _coordinates_besides(model: Model, whitened: set[Unknown]) -> int:
    return sum(
        math.prod(unknown.prior.support.free_shape(unknown.symbol.shape))
        for unknown in model.unknowns
        if unknown not in whitened
    )


def _with_free_coordinates(
    model: Model, freed: list[tuple[Unknown, Node]], shifted: dict[Node, Node]
) -> Model:
    """The model in which these unknowns are flat in the given symbols, with factors for priors."""
    stated = {unknown for unknown, _ in freed}
    flat = (Unknown(unknown.name, symbol, Flat()) for unknown, symbol in freed)
    kept = (unknown for unknown in model.unknowns if unknown not in stated)
    priors = (as_node(unknown.log_prior()) for unknown, _ in freed)
    factors = (*model.factors, *priors)
    return replace(model, unknowns=(*flat, *kept), factors=factors, recorded={}).substituted(
        shifted
    )

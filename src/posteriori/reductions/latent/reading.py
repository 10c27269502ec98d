"""Dividing a model's unknowns into Gaussian effects and a few hyperparameters."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from posteriori.distributions import Flat
from posteriori.graph import Node, as_node, substitute, symbols_in
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.dependence import hyperparameters
from posteriori.reductions.analysis.effects import GAUSSIAN, STRUCTURED, effect_of
from posteriori.reductions.analysis.flattened import is_zero
from posteriori.reductions.analysis.latent import LatentGaussian, latent_gaussian
from posteriori.reductions.analysis.linear import Regressor
from posteriori.reductions.latent.precisions import Precision, precision_of
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer

# They move without a gradient, which takes more steps the more they are.
MOST_HYPERPARAMETERS = 20
_MOST_PREDICTORS = 3  # their cross derivatives are left out, which is worse the more they are
_STEP = "Whitened the Gaussian effects by an approximation that follows their scales."


class Member(NamedTuple):
    """An unknown that is whitened. `symbol` stands for its deviation in the sampler's model."""

    unknown: Unknown
    symbol: Node
    regressor: Regressor
    precision: Precision

    @property
    def is_fixed(self) -> bool:
        """Whether its prior and its scale in the predictor are known."""
        return not symbols_in([self.regressor.scale, self.precision.weights])

    @property
    def has_many_scales(self) -> bool:
        """Whether its prior or its scale in the predictor has several unknown numbers."""
        scales = [self.regressor.scale, self.precision.weights]
        return any(x is not None and x.size > 1 and x.op != "constant" for x in scales)


class Predictor(NamedTuple):
    """A `reading` of the model, with its `members`. Only hyperparameters enter the `others`."""

    reading: LatentGaussian
    members: list[Member]
    others: list[Regressor]


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The model of the `reduction` has the `members`, whose priors have the mean 0.

    `shifted` gives the stated unknowns with another mean in terms of those. The other unknowns are
    the hyperparameters. If the model `is_plain`, they only set the effects' priors, which are all
    exactly Gaussian.
    """

    reduction: Reduction
    predictors: list[Predictor]
    shifted: dict[Node, Node]
    is_plain: bool

    @property
    def members(self) -> list[Member]:
        """Those of all predictors in turn."""
        return [member for predictor in self.predictors for member in predictor.members]


def hierarchy_of(model: Model) -> Hierarchy | None:
    """The model as effects with sparse precisions, if few and simple unknowns are left.

    A further predictor, as of a scale, is taken in only if its unknowns would be too much for that.
    """
    # Without a structured prior, NUTS does as well with several predictors.
    is_structured = any(isinstance(unknown.prior, STRUCTURED) for unknown in model.unknowns)
    most_predictors = _MOST_PREDICTORS if is_structured else 1
    predictors: list[Predictor] = []
    left = list(model.unknowns)
    while not predictors or not _suit_metropolis_steps(left):
        if len(predictors) == most_predictors:
            return None
        if (reading := latent_gaussian(model, {unknown.symbol for unknown in left})) is None:
            return None
        predictors.append(_predictor(model, reading))
        taken = {member.unknown for member in predictors[-1].members}
        if not taken or not taken <= set(left):
            return None
        left = [unknown for unknown in left if unknown not in taken]

    members = [member for predictor in predictors for member in predictor.members]
    # A location may hold effects that keep their own symbols.
    own_symbols = {member.regressor.node: member.symbol for member in members}
    shifted = {
        member.unknown.symbol: substitute([reading.values[member.unknown.symbol]], own_symbols)[0]
        for reading, own_members, _ in predictors
        for member in own_members
        if member.symbol is not member.unknown.symbol
    }
    reduction = Reduction(_with_free_coordinates(model, members, shifted), _STEP)
    if shifted:
        reduction = replace(reduction, restore=restorer(shifted))
    return Hierarchy(reduction, predictors, shifted, _is_plain(model, predictors[0]))


def _suit_metropolis_steps(unknowns: list[Unknown]) -> bool:
    """Whether they are few, and hold no group of effects, whose scale would make a funnel."""
    sizes = [x.coordinate_count for x in unknowns]
    has_funnel = any(x.symbol.size > 1 and symbols_in(x.prior.leaves()) for x in unknowns)
    return sum(sizes) <= MOST_HYPERPARAMETERS and not has_funnel


def _is_plain(model: Model, predictor: Predictor) -> bool:
    reading, members, others = predictor
    has_further_terms = len(model.observations) > 1 or bool(symbols_in(model.factors))
    if others or reading.likelihood.remaining or has_further_terms:
        return False
    return all(
        member.regressor.scale is None and isinstance(member.unknown.prior, GAUSSIAN + STRUCTURED)
        for member in members
    )


def _predictor(model: Model, reading: LatentGaussian) -> Predictor:
    members = []
    for unknown, (regressor, precision) in _whitened_regressors(model, reading).items():
        is_shifted = regressor.effect is not None and not is_zero(regressor.effect.location)
        symbol = regressor.node if is_shifted else unknown.symbol
        members.append(Member(unknown, symbol, regressor, precision))
    whitened = {member.regressor for member in members}
    return Predictor(reading, members, [other for other in reading.others if other not in whitened])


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


def _with_free_coordinates(model: Model, members: list[Member], shifted: dict[Node, Node]) -> Model:
    """The model with shifted and constrained members flat, and factors for their priors."""
    freed = {
        member.unknown: member.symbol
        for member in members
        if member.unknown.symbol in shifted or member.precision.constraints is not None
    }
    flat = (Unknown(unknown.name, symbol, Flat()) for unknown, symbol in freed.items())
    kept = (unknown for unknown in model.unknowns if unknown not in freed)
    priors = (as_node(unknown.log_prior()) for unknown in freed)
    factors = (*model.factors, *priors)
    return replace(model, unknowns=(*flat, *kept), factors=factors, recorded={}).substituted(
        shifted
    )

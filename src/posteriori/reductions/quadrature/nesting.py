"""Which effects can be integrated out, and how their groups lie within one another."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.distributions import Normal
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in, topological
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.effects import Effect, effect_of, unblocked
from posteriori.reductions.quadrature.row_term import NotRowWise, RowTerm, row_term

# With fewer groups, their effects are no burden to any method.
FEWEST_GROUPS = 5
# Effects of a row's groups together. The nodes multiply with each.
MOST_DIMENSIONS = 3


class Factor(NamedTuple):
    """The group of each row, from 0 up, and the row term's symbols for the effects of a group."""

    codes: IntArray
    coordinates: tuple[Node, ...]

    @property
    def groups(self) -> int:
        """How many groups have rows."""
        return int(self.codes.max()) + 1

    def lies_within(self, other: "Factor") -> bool:
        """Whether all rows of a group are in one group of the other factor."""
        parents = np.empty(self.groups, int)
        parents[self.codes] = other.codes
        return np.array_equal(parents[self.codes], other.codes)


@dataclass(frozen=True, eq=False)
class Nesting:
    """An observation's `term`, in standard normal effects of `factors` from the outermost in.

    `standard` has the symbol of those for each effect, and `values` the stated unknowns in them.
    The log likelihood is the sum of the term over the rows, plus `log_constant`.
    """

    observation: Observation
    term: RowTerm
    factors: tuple[Factor, ...]
    standard: dict[Effect, Node]
    values: dict[Node, Node]
    log_constant: float = 0.0
    is_by_trial: bool = False  # whether binomial rows have become binary ones

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The number of effects in a group of each factor."""
        return tuple(len(factor.coordinates) for factor in self.factors)

    @property
    def effects(self) -> list[Node]:
        """The term's symbols for a row's effects, from the outermost in."""
        return [own for factor in self.factors for own in factor.coordinates]


def nesting_of(model: Model, among: Collection[str] | None = None) -> Nesting | None:
    """The factor with most groups in the largest observation, and those that it is nested in.

    `among` names the only unknowns to consider.
    """
    if not model.observations:
        return None
    observation = max(model.observations, key=lambda observed: observed.values.size)
    effects = _candidates(model, observation)
    effects = [effect for effect in effects if among is None or effect.unknown.name in among]
    while effects:
        standard = {effect: symbol("z", effect.deviation.shape) for effect in effects}
        values = _in_standard_effects(standard)
        (terms,) = substitute([as_node(observation.weighted_terms())], values)
        try:
            term = row_term(terms, standard.values())
        except NotRowWise as failure:
            left_alone = failure.symbols
        else:
            factors = _nested_factors(term)
            chosen = {term.effects[own].array for factor in factors for own in factor.coordinates}
            left_alone = set(standard.values()) - chosen
            if not left_alone:
                return Nesting(observation, term, factors, standard, values)
        blocked = {effect.unknown.symbol for effect, z in standard.items() if z in left_alone}
        effects = unblocked(model, effects, blocked)
    return None


def _candidates(model: Model, observation: Observation) -> list[Effect]:
    """Arrays with Gaussian priors that only this observation uses, and not as coefficients."""
    arrays = (unknown for unknown in model.unknowns if unknown.symbol.size >= FEWEST_GROUPS)
    effects = [
        effect
        for effect in map(effect_of, arrays)
        if effect is not None and type(effect.standard) is Normal
    ]
    others = (other for other in model.observations if other is not observation)
    elsewhere = [
        *model.factors,
        *(leaf for other in others for leaf in other.distribution.leaves()),
    ]
    own = [leaf for leaf in observation.distribution.leaves() if type(leaf) is Node]
    coefficients = [
        node.args[1]
        for node in topological(own)
        if node.op == "matmul" and node.args[0].op == "constant"
    ]
    return unblocked(model, effects, symbols_in([*elsewhere, *coefficients]))


def _in_standard_effects(standard: dict[Effect, Node]) -> dict[Node, Node]:
    """Each unknown as location + scale × z. Effects come in the model's order."""
    values: dict[Node, Node] = {}
    for effect, z in standard.items():
        (values[effect.unknown.symbol],) = substitute([effect.value(z)], values)
    return values


def _nested_factors(term: RowTerm) -> tuple[Factor, ...]:
    """The factor with most groups, and those round it, from the outermost in."""
    chain: list[Factor] = []
    for factor in sorted(_factors(term), key=lambda factor: -factor.groups):
        dimensions = sum(len(link.coordinates) for link in [*chain, factor])
        if dimensions <= MOST_DIMENSIONS and (not chain or chain[0].lies_within(factor)):
            chain.insert(0, factor)
        elif not chain:
            break
    return tuple(chain)


def _factors(term: RowTerm) -> list[Factor]:
    """The groupings of the rows, each with the effects of all the arrays that it indexes."""
    factors: list[Factor] = []
    for array in dict.fromkeys(lookup.array for lookup in term.effects.values()):
        coordinates = [own for own, lookup in term.effects.items() if lookup.array is array]
        factor = _factor_of(coordinates, [term.effects[own].positions for own in coordinates])
        if factor is None or factor.groups < FEWEST_GROUPS:
            continue
        for place, earlier in enumerate(factors):
            if earlier.groups == factor.groups and factor.lies_within(earlier):
                joined = (*earlier.coordinates, *factor.coordinates)
                factors[place] = earlier._replace(coordinates=joined)
                break
        else:
            factors.append(factor)
    return factors


def codes_from_zero(numbers: IntArray) -> IntArray:
    """Each number's rank among the distinct ones, which must be small and not negative."""
    return (np.cumsum(np.bincount(numbers) > 0) - 1)[numbers]


def _factor_of(coordinates: Sequence[Node], positions: Sequence[IntArray]) -> Factor | None:
    """The groups of rows that read the same elements; None if two groups share an element."""
    factor = Factor(codes_from_zero(positions[0]), tuple(coordinates))
    is_one_grouping = all(factor.lies_within(Factor(other, ())) for other in positions[1:])
    elements = np.count_nonzero(np.bincount(np.concatenate(positions)))
    return factor if is_one_grouping and elements == factor.groups * len(positions) else None

"""`Exact`: a model split into independent blocks, each with a closed form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from posteriori import distributions as families
from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, Operand, substitute, symbols_in
from posteriori.model import Model, Observation, Unknown
from posteriori.model.model import with_values
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.conjugacy.block import ConjugateBlock, Mismatch, require
from posteriori.reductions.conjugacy.coefficients import noise_power
from posteriori.reductions.conjugacy.derived import Listed
from posteriori.reductions.conjugacy.elements import Proportions, Rates, Scales, Shares
from posteriori.reductions.conjugacy.finite import Cases
from posteriori.reductions.conjugacy.gaussian import Regression, Regressions
from posteriori.reductions.conjugacy.partition import (
    FEW_COEFFICIENTS,
    Submodel,
    independent_sets,
    is_grouped,
    submodels_of,
)
from posteriori.reductions.conjugacy.relabelling import aligned
from posteriori.reductions.conjugacy.vectors import MeanAndCovariance
from posteriori.reductions.reduction import Values

_MakeBlock = Callable[[Sequence[Unknown]], ConjugateBlock]

# The blocks to try for each family of prior. Regressions are tried after them, for all of these.
_BLOCKS_BY_PRIOR: dict[type[Distribution], tuple[_MakeBlock, ...]] = {
    **dict.fromkeys(GAUSSIAN, ()),
    families.Beta: (Proportions,),
    families.Uniform: (Proportions,),
    families.Gamma: (Rates,),
    families.Exponential: (Rates,),
    families.HalfFlat: (Rates, Scales),
    families.LogFlat: (Rates, Scales),
    families.InverseGamma: (Scales,),
    families.Dirichlet: (Shares,),
    families.InverseWishart: (MeanAndCovariance,),
}
_GAUSSIAN_LIKELIHOODS = {families.Normal, families.LogNormal, families.MultivariateNormal}
# A wide regression is left to the sparse methods once its dense QR takes more operations than this.
_MOST_OPERATIONS = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Exact:
    """The posterior. `constant` is the log density of the terms that no unknown enters."""

    blocks: tuple[ConjugateBlock, ...]
    constant: float

    @property
    def steps(self) -> tuple[str, ...]:
        """A sentence for each kind of block."""
        names_by_title: dict[str, list[str]] = {}
        for block in self.blocks:
            names = names_by_title.setdefault(block.title, [])
            names += [unknown.name for unknown in block.unknowns]
        return tuple(
            f"Solved {listed(names)} in closed form ({title})."
            for title, names in names_by_title.items()
        )

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        return self.constant + sum(block.log_evidence for block in self.blocks)

    def require_proper(self) -> None:
        """Refuse a posterior that is still improper, saying what it lacks."""
        for block in self.blocks:
            if lacks := block.lacks:
                improper = (unknown for unknown in block.unknowns if not unknown.prior.proper)
                names = listed(repr(name) for unknown in improper for name in _shown_names(unknown))
                raise ModelError(
                    f"The prior of {names} is improper, and with these data so "
                    f"is the posterior: it lacks {lacks}. Add data, or use a proper prior."
                )

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, FloatArray]:
        """Joint draws of every unknown, by name."""
        return self._by_name(lambda block: block.draw(rng, count))

    def mode(self) -> dict[str, FloatArray]:
        """The joint mode of the unknowns as declared; NaN where the density is unbounded."""
        return self._by_name(lambda block: block.mode())

    def marginal(self, model: Model, expression: Node) -> Distribution | None:
        """The distribution of each element of an expression, if that has a closed form."""
        with suppress(Mismatch):
            if expression.op == "constant":
                require(np.isfinite(expression.value))
                return Listed(expression.value[..., None], np.ones(1))
            block, values = self._block_of(model, [expression])
            return block.marginal(substitute([expression], values)[0] if values else expression)
        return None

    def predictive(self, model: Model, observed: Observation, noise: bool) -> Distribution | None:
        """The posterior predictive of each row, or without `noise` that of its expected value."""
        with suppress(Mismatch):
            block, values = self._block_of(model, observed.distribution.leaves())
            likelihood = with_values(observed.distribution, values)
            return block.predictive(replace(observed, distribution=likelihood), noise)
        return None

    def updated(self, model: Model) -> Exact | None:
        """The posterior after the rows of another model too; None if that has another form."""
        with suppress(Mismatch):
            blocks = [block.on(model) for block in self.blocks]
            submodels, constant = submodels_of(model, [block.unknowns for block in blocks])
            require(sum(len(block.unknowns) for block in blocks) == len(model.unknowns))
            return Exact(tuple(map(_conditioned, blocks, submodels)), self.constant + constant)
        return None

    def _by_name(self, values_of: Callable[[ConjugateBlock], Values]) -> dict[str, FloatArray]:
        named = {}
        for block in self.blocks:
            with np.errstate(all="ignore"):
                values = values_of(block)
            named.update({unknown.name: values[unknown.symbol] for unknown in block.unknowns})
        return named

    def _block_of(
        self, model: Model, leaves: Sequence[Operand]
    ) -> tuple[ConjugateBlock, dict[Node, Node]]:
        """The one block that the leaves use, and the model's symbols in its terms."""
        used = symbols_in(leaves)
        names = {unknown.name for unknown in model.unknowns if unknown.symbol in used}
        for block in self.blocks:
            if names and names <= {unknown.name for unknown in block.unknowns}:
                return aligned(block, model)
        raise Mismatch


def closed_form(model: Model) -> Exact | None:
    """The model's posterior, if every part of it has a closed form."""
    priors = (unknown.prior for unknown in model.unknowns)
    if not all(type(prior) in _BLOCKS_BY_PRIOR or prior.support.discrete for prior in priors):
        return None
    with suppress(Mismatch):
        submodels, constant = submodels_of(model, independent_sets(model))
        return Exact(tuple(map(_solved, submodels)), constant)
    return None


def _solved(submodel: Submodel) -> ConjugateBlock:
    """The first kind of block that takes the submodel's priors and all its terms."""
    for make_block in _candidates(submodel):
        with suppress(Mismatch):
            return _conditioned(make_block(submodel.unknowns), submodel)
    raise Mismatch


def _conditioned(block: ConjugateBlock, submodel: Submodel) -> ConjugateBlock:
    for observed in submodel.observations:
        if observed.values.size:
            block = block.observe(observed)
    for factor in submodel.factors:
        block = block.with_factor(factor)
    return block


def _candidates(submodel: Submodel) -> Iterator[_MakeBlock]:
    priors = [type(unknown.prior) for unknown in submodel.unknowns]
    if not all(prior in _BLOCKS_BY_PRIOR for prior in priors):
        yield Cases
        return
    yield from dict.fromkeys(block for prior in priors for block in _BLOCKS_BY_PRIOR[prior])
    yield from _regressions(submodel)


def _regressions(submodel: Submodel) -> list[_MakeBlock]:
    """One joint regression and one per label, the likelier first."""
    unknowns, observations = submodel.unknowns, submodel.observations
    likelihoods = {type(observed.distribution) for observed in observations if observed.values.size}
    if not likelihoods <= _GAUSSIAN_LIKELIHOODS:
        return []
    power = noise_power(unknowns, observations)
    joint, per_label = partial(Regression, power=power), partial(Regressions, power=power)
    size = sum(unknown.symbol.size for unknown in unknowns)
    rows = sum(observed.values.size for observed in observations)
    is_narrow = size <= FEW_COEFFICIENTS
    if is_narrow and not all(map(is_grouped, unknowns)):
        return [joint, per_label]
    is_affordable = is_narrow or (rows + size) * size**2 <= _MOST_OPERATIONS
    return [per_label, joint] if is_affordable else [per_label]


def _shown_names(unknown: Unknown) -> list[str]:
    """A hidden vector of coefficients is known to the user by its labels."""
    labels = unknown.symbol.labels[0] if unknown.symbol.labels else None
    return list(labels) if labels and unknown.name.startswith("_") else [unknown.name]

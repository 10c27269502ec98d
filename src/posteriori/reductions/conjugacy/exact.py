"""`Exact`: a model split into independent blocks, each with a closed form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from posteriori import distributions as families
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, evaluate, substitute, symbols_in
from posteriori.model import Model, Observation, Unknown
from posteriori.model.model import with_values
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.conjugacy.block import Block, Mismatch, require
from posteriori.reductions.conjugacy.derived import Listed
from posteriori.reductions.conjugacy.elements import Proportions, Rates, Scales, Shares
from posteriori.reductions.conjugacy.finite import Cases
from posteriori.reductions.conjugacy.gaussian import Regression, Regressions, noise_power
from posteriori.reductions.conjugacy.relabelling import aligned
from posteriori.reductions.conjugacy.vectors import MeanAndCovariance

_BLOCKS: dict[type, tuple[type[Block], ...]] = {
    **dict.fromkeys(GAUSSIAN, ()),
    **dict.fromkeys((families.Beta, families.Uniform), (Proportions,)),
    **dict.fromkeys((families.Gamma, families.Exponential), (Rates,)),
    **dict.fromkeys((families.HalfFlat, families.LogFlat), (Rates, Scales)),
    families.InverseGamma: (Scales,),
    families.Dirichlet: (Shares,),
    families.InverseWishart: (MeanAndCovariance,),
}
_NORMAL_ROWS = {families.Normal, families.LogNormal, families.MultivariateNormal}
# A regression is solved whole if it is this narrow, or takes no more operations than this.
_NARROW, _MOST_OPERATIONS = 60, 2_000_000_000


@dataclass(frozen=True, eq=False)
class Exact:
    """The posterior. `constant` is the log density of the terms that no unknown enters."""

    blocks: tuple[Block, ...]
    constant: float

    @property
    def steps(self) -> tuple[str, ...]:
        """A sentence for each kind of block."""
        kinds: dict[str, list[str]] = {}
        for block in self.blocks:
            kinds.setdefault(block.title, []).extend(each.name for each in block.unknowns)
        return tuple(f"Solved {listed(x)} in closed form ({title})." for title, x in kinds.items())

    @property
    def log_evidence(self) -> float:
        return self.constant + sum(block.log_evidence for block in self.blocks)

    def require_proper(self) -> None:
        """Refuse a posterior that is still improper, saying what it lacks."""
        for block in self.blocks:
            if lacks := block.lacks:
                vague = [name for u in block.unknowns if not u.prior.proper for name in _names(u)]
                raise ModelError(
                    f"The prior of {listed(map(repr, vague))} is improper, and with these data so "
                    f"is the posterior: it lacks {lacks}. Add data, or use a proper prior."
                )

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Joint draws of every unknown, by name."""
        return self._by_name(lambda block: block.draw(rng, count))

    def mode(self) -> dict[str, np.ndarray]:
        """The joint mode of the unknowns as declared; NaN where the density is unbounded."""
        return self._by_name(lambda block: block.mode())

    def _by_name(self, find: Callable[[Block], dict[Node, np.ndarray]]) -> dict[str, np.ndarray]:
        values: dict[str, np.ndarray] = {}
        for block in self.blocks:
            with np.errstate(all="ignore"):
                found = find(block)
            values |= {each.name: found[each.symbol] for each in block.unknowns}
        return values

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
            given = with_values(observed.distribution, values)
            return block.predictive(replace(observed, distribution=given), noise)
        return None

    def _block_of(self, model: Model, leaves: Sequence[Any]) -> tuple[Block, dict[Node, Node]]:
        symbols = symbols_in(leaves)
        names = {each.name for each in model.unknowns if each.symbol in symbols}
        for block in self.blocks:
            if names and names <= {each.name for each in block.unknowns}:
                return aligned(block, model)
        raise Mismatch

    def updated(self, model: Model) -> Exact | None:
        """The posterior after the rows of another model too; None if that has another form."""
        with suppress(Mismatch):
            blocks = [block.on(model) for block in self.blocks]
            parts, constant = _sorted_terms(model, [block.unknowns for block in blocks])
            require(sum(len(block.unknowns) for block in blocks) == len(model.unknowns))
            return Exact(tuple(map(_Part.shown_to, parts, blocks)), self.constant + constant)
        return None


@dataclass
class _Part:
    """Unknowns, and all the terms that they enter."""

    unknowns: Sequence[Unknown]
    observations: list[Observation] = field(default_factory=list)
    factors: list[Node] = field(default_factory=list)

    def shown_to(self, block: Block) -> Block:
        for observed in self.observations:
            block = block.observe(observed) if observed.values.size else block
        for term in self.factors:
            block = block.with_factor(term)
        return block

    def solved(self) -> Block:
        for start in self._candidates():
            with suppress(Mismatch):
                return self.shown_to(start(self.unknowns))
        raise Mismatch

    def _candidates(self) -> Iterator[Callable[..., Block]]:
        kinds = [type(each.prior) for each in self.unknowns]
        if not all(kind in _BLOCKS for kind in kinds):
            yield Cases
            return
        yield from dict.fromkeys(block for kind in kinds for block in _BLOCKS[kind])
        require({type(x.distribution) for x in self.observations if x.values.size} <= _NORMAL_ROWS)
        power = noise_power(self.unknowns, self.observations)
        size = sum(each.symbol.size for each in self.unknowns)
        rows = sum(each.values.size for each in self.observations)
        whole = partial(Regression, power=power)
        if first := size <= _NARROW and not all(map(_is_grouped, self.unknowns)):
            yield whole
        yield partial(Regressions, power=power)
        if not first and (size <= _NARROW or (rows + size) * size**2 <= _MOST_OPERATIONS):
            yield whole


def closed_form(model: Model) -> Exact | None:
    """The model's posterior, if every part of it has a closed form."""
    if not all(type(u.prior) in _BLOCKS or u.prior.support.discrete for u in model.unknowns):
        return None
    with suppress(Mismatch):
        parts, constant = _sorted_terms(model, _independent_sets(model))
        return Exact(tuple(part.solved() for part in parts), constant)
    return None


def _independent_sets(model: Model) -> list[list[Unknown]]:
    """The unknowns, in sets that share no term."""
    sets = {each.symbol: {each.symbol} for each in model.unknowns}

    def join(symbols: set[Node]) -> None:
        largest = max((sets[each] for each in symbols), key=len, default=set())
        for each in symbols:
            if (other := sets[each]) is not largest:
                largest |= other
                sets.update(dict.fromkeys(other, largest))

    for unknown in model.unknowns:
        join(symbols_in([unknown.symbol, *unknown.prior.leaves()]))
    for leaves in [*(o.distribution.leaves() for o in model.observations), *zip(model.factors)]:
        join(symbols_in(leaves))
    # A few plain Gaussians are solved as one, which makes their differences exact too.
    plain = {u.symbol for u in model.unknowns if type(u.prior) in GAUSSIAN and not _is_grouped(u)}
    plain = {each for each in plain if sets[each] <= plain}
    if sum(each.size for each in plain) <= _NARROW:
        join(plain)
    found: dict[int, list[Unknown]] = {}
    for unknown in model.unknowns:
        found.setdefault(id(sets[unknown.symbol]), []).append(unknown)
    return list(found.values())


def _sorted_terms(model: Model, sets: Sequence[Sequence[Unknown]]) -> tuple[list[_Part], float]:
    """Each set with its terms, and the sum of the terms that belong to none."""
    parts = [_Part(unknowns) for unknowns in sets]
    homes = {each.symbol: part for part in parts for each in part.unknowns}
    rest = _Part(())

    def home(leaves: Sequence[Any]) -> _Part:
        found = [homes.get(each, rest) for each in symbols_in(leaves)]
        require(all(each is found[0] and each is not rest for each in found))
        return found[0] if found else rest

    for observed in model.observations:
        home(observed.distribution.leaves()).observations.append(observed)
    for term in model.factors:
        home([term]).factors.append(term)
    terms = [*rest.factors, *(each.log_likelihood() for each in rest.observations)]
    constant = float(sum(evaluate(terms, {}))) if terms else 0.0
    require(np.isfinite(constant))
    return parts, constant


def _is_grouped(unknown: Unknown) -> bool:
    """Whether it has one value per label of a column; a hidden one has labels as mere names."""
    return bool(unknown.symbol.labels) and not unknown.name.startswith("_")


def _names(unknown: Unknown) -> list[str]:
    labels = unknown.symbol.labels
    return list(labels[0]) if labels and labels[0] and unknown.name[0] == "_" else [unknown.name]

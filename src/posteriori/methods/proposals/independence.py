"""Draws from a fitted proposal, by rejection and Metropolis steps: exact, and with no warm-up.

No proposal depends on the chain, so all are evaluated in a few blocks, and the chain is run over
their weights afterwards. Those weights also show whether the proposal covers the posterior.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray, zero_where_undefined
from posteriori.methods.approximate.importance import smoothed
from posteriori.methods.proposals.split import SplitDensity
from posteriori.methods.proposals.transport import Proposals, TransportMap

# The share of proposals with very long tails: around a mode's Gaussian, and around a fitted map
_STUDENT_SHARE_AT_FIRST = 0.25
STUDENT_SHARE = 0.04
_POINTS_TO_ADAPT = 1000  # and so many more for each coordinate:
_POINTS_PER_COORDINATE = 50
_MOST_ROUNDS = 5
# Efficiency is the effective share of the proposals. From this much, another round gains little.
_AMPLE_EFFICIENCY = 0.45
_LEAST_PROGRESS = 1.2  # the factor by which a round must raise it, for another to follow
_FEWEST_EFFECTIVE = 0.05  # as a share, to fit a map to; more uneven weights are tempered
_UNEVEN = 10  # times the mean weight; a chain stays at such a proposal for about as many draws
_MOST_PATCHINGS = 3
_HOPELESS_EFFICIENCY = 0.002  # a few proposals hold all the weight
# A share of the weight: 5 draws in 4,000. Below it, the shape of their tail is of no account.
HARMLESS_WEIGHT = 0.00125
_FEWEST_PROPOSALS = 3000  # for a steady estimate of Pareto k
_EFFECTIVE_PER_DRAW = 1.1  # proposals, at least
_LONGEST_STAY = 3  # draws, that a chain is expected to stay at the heaviest proposal
_LEAST_EFFICIENCY = 0.08  # below it, trajectories are cheaper than more proposals
# Draws count as independent if repeats add at most this share to the variance of a mean.
_MOST_EXCESS_VARIANCE = 0.02
_MASS_ABOVE_THE_BOUND = _MOST_EXCESS_VARIANCE / 8  # which is repeated, and counts several times
_MARGIN = 1.03  # on the proposals that this seems to take
# For each draw, about what R-hat and ESS would cost instead: in the fit, and for a summary's scalar
_INSTRUCTIONS_FOR_INDEPENDENCE = 3000
_INSTRUCTIONS_TO_DIAGNOSE = 80
_MOST_DIAGNOSED = 2000  # scalars that are counted, since a summary may never be asked for
_INSTRUCTIONS_PER_COORDINATE = 150  # of a proposal
_NUMBERS_PER_BLOCK = 32_000  # so that the arithmetic stays in cache
_FEWEST_POINTS_PER_BLOCK = 1000  # for products with a large matrix
_TEMPERING = 0.7  # the power of the weights, in each round


class Demand(NamedTuple):
    """How many `draws` are wanted in all, and how many `scalars` will be reported from each."""

    draws: int
    scalars: int


@dataclass(frozen=True, eq=False)
class Weighted:
    """Proposals, and the log of the density over theirs. It is NaN where the density is.

    `variances` are those of a surrogate's errors.
    """

    proposals: Proposals
    log_ratios: FloatArray
    variances: FloatArray

    @cached_property
    def weights(self) -> FloatArray:
        """The importance weights, which sum to 1."""
        logs = zero_where_undefined(self.log_ratios)
        weights = np.exp(logs - logs.max())
        return weights / weights.sum()

    @property
    def efficiency(self) -> float:
        """The effective share of the proposals; 0 if none has any weight."""
        squares = float(self.weights @ self.weights)
        return 1 / (len(self.weights) * squares) if squares > 0 else 0.0

    @property
    def is_even(self) -> bool:
        """Whether no weight is large, nor suggests larger ones that were not drawn."""
        heaviest = self.weights.max()
        if heaviest < HARMLESS_WEIGHT:
            return True
        return (
            heaviest < 2 * HARMLESS_WEIGHT
            and smoothed(zero_where_undefined(self.log_ratios)).reliable
        )

    def followed_by(self, later: "Weighted") -> "Weighted":
        """These proposals and then the later ones."""
        log_ratios = np.concatenate([self.log_ratios, later.log_ratios])
        variances = np.concatenate([self.variances, later.variances])
        return Weighted(_joined([self.proposals, later.proposals]), log_ratios, variances)


def _joined(parts: list[Proposals]) -> Proposals:
    return (
        parts[0] if len(parts) == 1 else Proposals(*map(np.concatenate, zip(*parts, strict=True)))
    )


@np.errstate(all="ignore")
def weighted(
    density: SplitDensity,
    proposal: TransportMap,
    count: int,
    rng: np.random.Generator,
    student_share: float = STUDENT_SHARE,
) -> Weighted:
    """So many fresh proposals, with their weights."""
    blocks = math.ceil(count / max(_NUMBERS_PER_BLOCK // density.size, _FEWEST_POINTS_PER_BLOCK))
    ends = [block * count // blocks for block in range(blocks + 1)]
    drawn = [proposal.draw(end - start, student_share, rng) for start, end in pairwise(ends)]
    proposals = _joined(drawn)
    values, variances = density.values_and_variances(proposals.points)
    return Weighted(proposals, values - proposals.log_density, variances)


@np.errstate(all="ignore")
def adapted(
    density: SplitDensity, proposal: TransportMap, order: IntArray, rng: np.random.Generator
) -> tuple[TransportMap, Weighted]:
    """The proposal refitted to its own weighted points in rounds, and the last of those points."""
    count = _POINTS_TO_ADAPT + _POINTS_PER_COORDINATE * density.size
    before = 0.0
    for _ in range(_MOST_ROUNDS):
        share = _STUDENT_SHARE_AT_FIRST if proposal.quantiles is None else 2 * STUDENT_SHARE
        pool = weighted(density, proposal, count, rng, share)
        if not (efficiency := pool.efficiency):
            break
        proposal = proposal.refitted(pool.proposals.points, _tempered(pool.weights), order)
        if efficiency > _AMPLE_EFFICIENCY or efficiency < _LEAST_PROGRESS * before:
            break
        before = efficiency
    return proposal, pool


def enough(
    density: SplitDensity,
    proposal: TransportMap,
    demand: Demand,
    rng: np.random.Generator,
    further_cost: float = 0.0,
) -> tuple[TransportMap, Weighted]:
    """Proposals for the draws. Where some weigh too much, it patches and makes them anew.

    Each will cost `further_cost` instructions later.
    """
    draws = demand.draws
    first = max(math.ceil(_EFFECTIVE_PER_DRAW * draws), _FEWEST_PROPOSALS)
    cost = density.function.cost + _INSTRUCTIONS_PER_COORDINATE * density.size + further_cost
    for patchings_left in range(_MOST_PATCHINGS, -1, -1):
        pool = weighted(density, proposal, first, rng)
        if pool.efficiency < _HOPELESS_EFFICIENCY:
            break
        is_even = pool.weights.max() * first < _UNEVEN
        if (is_even or not patchings_left) and pool.efficiency > _LEAST_EFFICIENCY:
            missing = math.ceil(draws * _proposals_per_draw(pool, cost, demand)) - first
            if missing > 0:
                pool = pool.followed_by(weighted(density, proposal, missing, rng))
            if pool.is_even:
                break
        if patchings_left:
            proposal = proposal.patched(pool.proposals.standard, pool.weights)
    return proposal, pool


def _proposals_per_draw(pool: Weighted, cost: float, demand: Demand) -> float:
    """Enough for independent draws if that is cheap, and else for draws worth about half."""
    greatest = min(len(pool.log_ratios) * pool.weights.max(), _UNEVEN)
    for_half = max(_EFFECTIVE_PER_DRAW / pool.efficiency, greatest / _LONGEST_STAY)
    for_all = _MARGIN * _bound_on_weights(pool, _MASS_ABOVE_THE_BOUND)
    diagnosing = _INSTRUCTIONS_TO_DIAGNOSE * min(demand.scalars, _MOST_DIAGNOSED)
    is_worth_it = (for_all - for_half) * cost <= _INSTRUCTIONS_FOR_INDEPENDENCE + diagnosing
    return for_all if is_worth_it else for_half


def are_independent(chosen: IntArray) -> bool:
    """Whether repeats are negligible. One made k times counts k² times in a mean's variance."""
    squares = np.square(np.bincount(chosen.ravel())).sum()
    return bool(squares <= (1 + _MOST_EXCESS_VARIANCE) * chosen.size)


def _tempered(weights: FloatArray) -> FloatArray:
    """Roots of the weights, until they are even enough to fit moments to."""
    for _ in range(_MOST_ROUNDS):
        if _FEWEST_EFFECTIVE * len(weights) * (weights @ weights) < 1:
            break
        weights = weights**_TEMPERING
        weights /= weights.sum()
    return weights


def _bound_on_weights(pool: Weighted, excess: float) -> float:
    """The least bound on the weights, in units of their mean, with this much mass above it."""
    weights = -np.sort(-pool.weights)
    mass_above = np.cumsum(weights) - weights * np.arange(1, len(weights) + 1)
    return float(len(weights) * weights[max(int(mass_above.searchsorted(excess)) - 1, 0)])


def chosen_draws(
    log_ratios: FloatArray, shape: tuple[int, int], rng: np.random.Generator
) -> IntArray:
    """Which proposal each draw is, shaped (chain, draw). Proposals must outnumber draws.

    Rejection sampling keeps one proposal for each draw, under whatever bound does that. Those kept
    are exact but for weights above the bound, which Metropolis steps make up for (Tierney 1994).
    Each chain starts from an importance-resampled proposal, and so needs no burn-in.
    """
    chains, draws = shape
    logs = zero_where_undefined(log_ratios)
    # A proposal passes a bound if its log ratio less log(uniform) does.
    bids = logs + rng.standard_exponential(len(logs))
    rejected = len(logs) - chains * draws
    ranked = np.argpartition(bids, rejected - 1)
    kept, bound = np.sort(ranked[rejected:]), bids[ranked[rejected - 1]]

    levels = np.maximum(logs, bound)
    weights = np.cumsum(np.exp(logs - logs.max()))
    starts = weights.searchsorted(weights[-1] * rng.random(chains))
    bids = levels[kept] + rng.standard_exponential(len(kept))
    visited, is_accepted = kept.reshape(shape), np.ones(shape, bool)
    # Every bid passes the bound. So a chain can only stay at its start, or above the bound.
    for chain, start in enumerate(starts.tolist()):
        own_levels, own_bids = levels[visited[chain]], bids.reshape(shape)[chain].tolist()
        step = 0
        for place in [-1, *np.flatnonzero(own_levels > bound).tolist()]:
            if place >= step or place < 0:  # the chain has not passed it by
                level, step = levels[start] if place < 0 else own_levels[place], place + 1
                while step < draws and not own_bids[step] > level:
                    is_accepted[chain, step] = False
                    step += 1
    latest = np.maximum.accumulate(np.where(is_accepted, np.arange(1, draws + 1), 0), axis=1)
    return np.take_along_axis(np.column_stack([starts, visited]), latest, axis=1)

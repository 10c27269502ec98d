"""Weighing proposals by a surrogate, refined until a comparison with the exact density accepts it.

Each round evaluates the density at points that spread somewhat beyond the posterior, refits the
surrogate, and adapts the proposal to it. Once the fit looks good, all proposals are made. Those
about which the surrogate is most in doubt get their exact density, and its error on the others is
measured at a fresh sample, with far ones over-represented. If no round passes, every proposal
gets its exact density.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray, zero_where_undefined
from posteriori.methods.approximate.importance import log_mean
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.proposals.ascent import Laplace, ascend
from posteriori.methods.proposals.independence import (
    STUDENT_SHARE,
    Demand,
    Weighted,
    adapted,
    enough,
)
from posteriori.methods.proposals.split import SplitDensity
from posteriori.methods.proposals.surrogate import (
    Anchor,
    CheapTerms,
    Evaluations,
    Surrogate,
    gaussian_anchor,
    without_caution,
)
from posteriori.methods.proposals.transport import TransportMap
from posteriori.methods.proposals.variables import scales_first, variables_for

_MOST_ROUNDS = 7  # with which the points grow 64-fold
_ROUND_COST = 50_000_000  # instructions for the algebra of the first round; each doubles it
_COST_OF_SPARE_POINTS = 16_000_000  # instructions for more points than needed, to save a round
_PROPOSALS_PER_DRAW = 2  # about, with those that fit the proposal
_VALUES_IF_UNMATCHED = 4  # for each draw; a shape that no surrogate matches also fits proposals ill
_CHANCE_OF_A_ROUND = 0.4  # that it passes after one has failed, about
# With more coordinates, a polynomial corrects the Gaussian at the mode instead of the prior.
_MOST_FOR_A_FULL_QUADRATIC = 24
_MOST_WITH_RARE_ROWS = 60  # since the Gaussian is poor in their directions
_LEAST_PROGRESS = 0.8  # the factor on the proposals in doubt, for a round to be followed by another
_STEPS_TO_RECENTRE = 4  # of BFGS, on a density that is nearly quadratic
_POOL = 1200  # proposals, from which the first points are chosen
# A point's chance to be chosen falls with this power of its rank by distance, so the outer tenth of
# the proposals gives a third of the points.
_POWER_OF_RANK = 0.5
_LEAST_CHANCE = 0.3  # of a proposal without weight, beside 1 more for one of average weight
_EQUATIONS_PER_TERM = 7  # of the first polynomial; each later round doubles them
_MOST_SPARE_EQUATIONS = 800  # beyond which the fit costs more than the round that it may save
_MOST_TERMS = 450  # beyond the first polynomial's
_COST_PER_CUBED_TERM = 40  # so that fitting takes a tenth of what exact values would
_FEWEST_FRESH_POINTS = 24  # measure a root mean square within a fifth
_MOST_FRESH_POINTS = 200  # and these within a twentieth
# Shares of the tolerance. Cross-validation flatters a fit that has chosen its terms.
_AIM_OF_A_FIT = 0.35
_DOUBT_LEFT = 0.6
_SLIGHT_DOUBT = 0.02  # as from an sd of 0.13 nats in a proposal of average weight
_PLAUSIBLE_SDS = 2.0  # by which a log density may exceed its prediction
_GREATEST_PLAUSIBLE_WEIGHT = 3.0  # nats above the mean
_CLEARLY = 3  # half as many points hardly ever measure an error this many times too low
_TAIL = 0.002  # of the mass
_MASSES_PER_TAIL = 3  # for so many of which the proposal there stands
_OUTERMOST = 0.1  # the share of the proposals that nearly always holds it
_FURTHER = 0.5  # as a share of the distance to there
_FURTHEST_WALL = 5.0  # sds; beyond, overflow is the likelier cause, and the mass is negligible


def tolerance_for(draws: int) -> float:
    """The error that a surrogate may have, in nats, for so many draws in all.

    It bounds the shift of any mean, in sds, by the Monte Carlo error of a sixth as many independent
    draws. What least squares leaves hardly moves a mean or an sd, so the shifts are far smaller.
    """
    return 2.5 / math.sqrt(max(draws, 1000))


class Comparison(NamedTuple):
    """How the weights differ from the exact ones, as measured at so many fresh `points`.

    `error` is √8 times the Hellinger distance. While small, that is the sd of the difference in
    log density, and no posterior mean can move by more sds than this. It also counts mass that the
    surrogate lacks. `corrected` proposals have their exact weights.
    """

    error: float
    points: int
    corrected: int


class Approximation(NamedTuple):
    """Proposals, weighted within the tolerance, and the exact `values` that this took.

    A gradient counts as the values that it costs.
    """

    pool: Weighted
    comparison: Comparison
    values: int


@np.errstate(all="ignore")
def approximated(
    exact: SplitDensity,
    mode: Laplace,
    cheap_terms: Callable[[], CheapTerms],
    is_scale: BoolArray,
    demand: Demand,
    rng: np.random.Generator,
    report: Callable[[float], None] = lambda share: None,
    budget: float = math.inf,
) -> Approximation | None:
    """Enough weighted proposals for the draws.

    None once going on would take more than `budget`, the instructions of some other method.
    """
    first, draws = TransportMap(mode.gaussian), demand.draws
    refinement = _Refinement(exact, gaussian_anchor(mode), first, is_scale, demand, rng)
    if exact.rough is not None and (found := refinement.at_a_glance()) is not None:
        return found
    cheap = cheap_terms()
    if exact.size <= (_MOST_WITH_RARE_ROWS if cheap.has_rows else _MOST_FOR_A_FULL_QUADRATIC):
        refinement.surrogate = Surrogate(Anchor(cheap.density, is_close=False))
    expected = math.inf
    for done in range(_MOST_ROUNDS):
        refinement.refit()
        refinement.adapt()
        report(1 - 0.6 ** (done + 1))
        if refinement.is_cut_off:
            break
        # All in exact values: the next round's cost, and what would mend the present surrogate.
        fixed_cost = 2**done * _ROUND_COST + 2 * exact.overhead
        next_round = refinement.values + fixed_cost // exact.function.cost
        before, expected = expected, refinement.expected_corrections()
        has_stalled = done > 1 and expected > _LEAST_PROGRESS * before
        is_last = has_stalled or done == _MOST_ROUNDS - 1 or next_round > draws / 2
        if expected < next_round or (is_last and expected < draws / 2):
            found = refinement.weighed(most_corrected=draws if is_last else 2 * next_round)
            if found is not None and found.pool.is_even:
                return found
        elif is_last:
            break
        if next_round * exact.function.cost > _CHANCE_OF_A_ROUND * budget:
            break
    if _VALUES_IF_UNMATCHED * draws * exact.function.cost > budget:
        return None
    return refinement.exactly()


class _Refinement:
    """The evaluations so far, the surrogate of them, and a pool of proposals for that."""

    def __init__(
        self,
        exact: SplitDensity,
        anchor: Anchor,
        proposal: TransportMap,
        is_scale: BoolArray,
        demand: Demand,
        rng: np.random.Generator,
    ) -> None:
        self.exact, self.is_scale, self.rng = exact, is_scale, rng
        self.demand, self.draws = demand, demand.draws
        self.tolerance = tolerance_for(demand.draws)
        self.surrogate, self.proposal = Surrogate(anchor), proposal
        self.evaluations: list[Evaluations] = []
        self.values = self.equations = self.comparisons = 0
        self.is_cut_off = False  # whether the density has a wall or NaN, which no polynomial has
        first = proposal.draw(_POOL + 10 * exact.size, 2 * STUDENT_SHARE, rng)
        log_ratios = proposal.gaussian.log_density(first.points) - first.log_density
        self.pool = Weighted(first, log_ratios, np.zeros(len(log_ratios)))

    def refit(self) -> None:
        """Evaluate more points, and fit to all."""
        exact, points = self.exact, self.pool.proposals.points
        if (variables := variables_for(points, self.pool.weights, self.is_scale)) is None:
            return
        uses_gradients = exact.gradient_cost < (exact.size + 1) * exact.function.cost
        is_first_shift = self.surrogate.anchor.is_close and self.surrogate.correction is None
        beyond = points[:0] if is_first_shift else self._beyond_the_tails()
        count = max(self._points_to_add(uses_gradients) - len(beyond), len(beyond) // 2)
        chosen, _ = self._chosen(count, np.arange(len(points)))
        self._evaluate(np.vstack([points[chosen], beyond]), uses_gradients)
        all_exact = _PROPOSALS_PER_DRAW * self.draws * exact.function.cost
        terms = min(int((all_exact / _COST_PER_CUBED_TERM) ** (1 / 3)), _MOST_TERMS)
        aim = _AIM_OF_A_FIT * self.tolerance
        self.surrogate = self.surrogate.refitted(self.evaluations, variables, aim, terms, self.rng)

    def adapt(self) -> None:
        """Fit the proposal to the surrogate."""
        density, order = self.surrogate.density, scales_first(self.is_scale)
        if self.surrogate.anchor.is_close and self.proposal.quantiles is None:
            # In many coordinates, weights could not follow the shift from the mode to the mean.
            gaussian = self.proposal.gaussian
            (centre,), _ = ascend(
                density, gaussian.mean[None], gaussian.scale_matrix, _STEPS_TO_RECENTRE
            )
            self.proposal = TransportMap(Gaussian(centre, gaussian.scale))
        self.proposal, self.pool = adapted(density, self.proposal, order, self.rng)

    def expected_corrections(self) -> float:
        """About how many of all the proposals would need their exact density."""
        # Those that adapt the proposal are further out, and twice as often in doubt.
        return self._by_doubt()[1] * self.draws / len(self.pool.log_ratios) / 2

    def at_a_glance(self) -> Approximation | None:
        """All the proposals, if the Gaussian alone will do. A few points may show that."""
        _, self.pool = enough(self.surrogate.density, self.proposal, self.demand, self.rng)
        everything = np.arange(len(self.pool.log_ratios))
        takes_its_time = _FEWEST_FRESH_POINTS * self.exact.function.cost > self.exact.overhead
        if takes_its_time:
            comparison = self._compared(everything, _FEWEST_FRESH_POINTS // 2)
            if comparison.error < self.tolerance / _CLEARLY:
                return Approximation(self.pool, comparison, self.values)
            if comparison.error > self.tolerance:
                return None
        comparison = self._compared(everything, self._fresh_points())
        is_within = comparison.error <= self.tolerance
        return Approximation(self.pool, comparison, self.values) if is_within else None

    def exactly(self) -> Approximation:
        """All the proposals, each with its exact density."""
        proposal, pool = adapted(self.exact, self.proposal, scales_first(self.is_scale), self.rng)
        values = self.values + len(pool.log_ratios)
        _, pool = enough(self.exact, proposal, self.demand, self.rng)
        count = len(pool.log_ratios)
        return Approximation(pool, Comparison(0.0, 0, count), values + count)

    def weighed(self, most_corrected: float) -> Approximation | None:
        """All the proposals; None unless so many exact values bring them within the tolerance."""
        share_in_doubt = self.expected_corrections() / self.draws
        self.proposal, self.pool = enough(
            self.surrogate.density,
            self.proposal,
            self.demand,
            self.rng,
            share_in_doubt * self.exact.function.cost,
        )
        points, log_proposal, _ = self.pool.proposals
        by_doubt, count = self._by_doubt()
        corrected = 0
        while count <= most_corrected and not self.is_cut_off:
            if len(chosen := by_doubt[corrected:count]):
                self._reweigh(chosen, self._evaluate(points[chosen]) - log_proposal[chosen])
            corrected = min(count, len(points))
            comparison = self._compared(by_doubt[corrected:], self._fresh_points())
            if comparison.error <= self.tolerance:
                return Approximation(self.pool, comparison, self.values)
            count = 3 * count + 2 * comparison.points
        return None

    def _reweigh(self, chosen: IntArray, log_ratios: FloatArray) -> None:
        changed = self.pool.log_ratios.copy()
        changed[chosen] = log_ratios
        self.pool = replace(self.pool, log_ratios=changed)

    def _by_doubt(self) -> tuple[IntArray, int]:
        """The proposals by the error that each may add, and how many to correct for a pass."""
        logs = zero_where_undefined(self.pool.log_ratios)
        mean = log_mean(logs)
        variance = self.pool.variances
        highest = without_caution(logs, variance) + _PLAUSIBLE_SDS * np.sqrt(variance)
        highest = np.minimum(highest, np.maximum(logs + 1, mean + _GREATEST_PLAUSIBLE_WEIGHT))
        doubts = np.square(np.exp((highest - mean) / 2) - np.exp((logs - mean) / 2))
        # The wider the doubt, the less likely is a value among the few that would matter.
        doubts /= 1 + variance / _PLAUSIBLE_SDS**2
        ranked = np.argsort(-doubts)
        errors_left = 2 * np.sqrt(np.cumsum(doubts[ranked[::-1]]) / len(doubts))
        count = np.count_nonzero(errors_left > _DOUBT_LEFT * self.tolerance)
        # A sample measures slight errors of many proposals well, so those need not be mended.
        too_many = np.count_nonzero(errors_left > _PLAUSIBLE_SDS * self.tolerance)
        return ranked, int(min(count, max(np.count_nonzero(doubts > _SLIGHT_DOUBT), too_many)))

    def _fresh_points(self) -> int:
        """Each try takes more, so that trying again does not end in a lucky pass."""
        self.comparisons += 1
        affordable = _COST_OF_SPARE_POINTS // (4 * self.exact.function.cost)
        return max(min(affordable, _MOST_FRESH_POINTS), self.comparisons * _FEWEST_FRESH_POINTS)

    def _compared(self, uncorrected: IntArray, count: int) -> Comparison:
        """The error of these proposals' weights, which are then shifted by its mean."""
        (points, log_proposal, _), log_ratios = self.pool.proposals, self.pool.log_ratios
        corrected = len(points) - len(uncorrected)
        if not len(uncorrected):
            return Comparison(0.0, 0, corrected)
        chosen, chances = self._chosen(count, uncorrected)
        in_tails = chosen[:0]
        if not self.surrogate.is_gaussian:
            in_tails = np.unique(self._in_tails())
            in_tails = in_tails[np.isin(in_tails, uncorrected, kind="table")]
        both = np.concatenate([chosen, in_tails])
        log_exact, at_tails = np.split(
            self._evaluate(points[both]) - log_proposal[both], [len(chosen)]
        )
        # Each point stands for 1 / chance proposals (Horvitz and Thompson).
        ours = zero_where_undefined(log_ratios[chosen]) - np.log(chances)
        theirs = zero_where_undefined(log_exact) - np.log(chances)
        shift = log_mean(theirs) - log_mean(ours)
        ours, theirs = ours - log_mean(ours), theirs - log_mean(theirs)
        error = 2 * math.sqrt(np.mean(np.square(np.exp(ours / 2) - np.exp(theirs / 2))))
        if not np.isfinite(error + shift) or self.is_cut_off:
            return Comparison(math.inf, len(chosen), corrected)
        self._reweigh(uncorrected, log_ratios[uncorrected] + shift)
        share = self.pool.weights[uncorrected].sum()
        # A sample may miss any one tail, so a point in each stands for the mass around it.
        gaps = np.expm1((zero_where_undefined(at_tails) - self.pool.log_ratios[in_tails]) / 2)
        error = max(
            error * math.sqrt(share), 2 * math.sqrt(_MASSES_PER_TAIL * _TAIL * np.nansum(gaps**2))
        )
        return Comparison(error, len(both), corrected)

    def _in_tails(self) -> IntArray:
        """A proposal far out at each end of each coordinate."""
        weights, columns = self.pool.weights, self.pool.proposals.points.T
        return np.array([_lowest_with_mass(side * x, weights) for x in columns for side in (1, -1)])

    def _beyond_the_tails(self) -> FloatArray:
        """Points further out than those, so that the fit need not extrapolate within the draws."""
        points, gaussian = self.pool.proposals.points, self.proposal.gaussian
        moved = np.repeat(np.arange(self.exact.size), 2)
        in_tails = points[self._in_tails()]
        distances = (in_tails - gaussian.mean)[np.arange(len(moved)), moved]
        # The other coordinates follow as their correlations suggest.
        covariance = gaussian.scale_matrix @ gaussian.scale_matrix.T
        directions = (covariance / np.diag(covariance)).T[moved]
        return in_tails + _FURTHER * distances[:, None] * directions

    def _points_to_add(self, uses_gradients: bool) -> int:
        exact, size = self.exact, self.exact.size
        per_point = size + 1 if uses_gradients else 1
        cost = exact.gradient_cost if uses_gradients else exact.function.cost
        terms = 2 * (size + 1) if self.surrogate.anchor.is_close else math.comb(size + 3, 2)
        spare = min(per_point * _COST_OF_SPARE_POINTS // cost, _MOST_SPARE_EQUATIONS)
        equations = max(_EQUATIONS_PER_TERM * terms, spare, self.equations)
        count = min(math.ceil(equations / per_point), len(self.pool.log_ratios) // 2)
        count += -count % exact.function.lanes
        self.equations += count * per_point
        return count

    def _chosen(self, count: int, among: IntArray) -> tuple[IntArray, FloatArray]:
        """A systematic sample of these proposals by distance, and the chances of its members."""
        distances = np.abs(self.pool.proposals.standard.T, order="C").max(0)[among]
        by_distance = among[np.argsort(-distances)]
        weights = self.pool.weights[by_distance] * len(self.pool.log_ratios)
        # Points that the surrogate rules out stay in the running: it may be wrong about them.
        shares = np.arange(1, len(among) + 1) ** -_POWER_OF_RANK * (
            _LEAST_CHANCE + np.sqrt(weights)
        )
        chances = np.minimum(count * shares / shares.sum(), 1)
        totals = np.cumsum(chances)
        picked = totals.searchsorted(np.arange(self.rng.random(), totals[-1], 1.0))
        return by_distance[picked], chances[picked]

    def _evaluate(self, points: FloatArray, with_gradients: bool = False) -> FloatArray:
        """The exact log density at the points, which later fits will use."""
        exact, anchor = self.exact, self.surrogate.anchor.density
        if with_gradients:
            sd = self.proposal.gaussian.sd
            values, per_sd = exact.gradients(points, np.diag(sd))
            gradients = per_sd / sd
            self.values += len(points) * exact.gradient_cost // exact.function.cost
        else:
            values = exact.values(points)
            gradients = np.full(points.shape, np.nan)
            self.values += len(points)
        if len(lost := points[~np.isfinite(values)]):
            is_near = np.abs(self.proposal.gaussian.to_standard(lost)).max(1) < _FURTHEST_WALL
            self.is_cut_off |= bool((is_near & np.isfinite(anchor.values(lost))).any())
        self.evaluations.append(Evaluations(points, values, gradients))
        return values


def _lowest_with_mass(values: FloatArray, weights: FloatArray) -> int:
    """The position of the weighted `_TAIL` quantile. Mostly only a few values need sorting."""
    count = int(_OUTERMOST * len(values))
    lowest = np.argpartition(values, count)[:count]
    if not weights[lowest].sum() > 2 * _TAIL:
        lowest = np.arange(len(values))
    ranked = lowest[np.argsort(values[lowest])]
    return int(ranked[np.cumsum(weights[ranked]).searchsorted(_TAIL)])

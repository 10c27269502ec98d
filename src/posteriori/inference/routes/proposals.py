"""The route of independent proposals, for a smooth density of few unknowns or its surrogate."""

import math
from functools import partial

import numpy as np

from posteriori.arrays import FloatArray, IntArray, zero_where_undefined
from posteriori.blas import one_blas_thread
from posteriori.inference.convergence import convergence
from posteriori.inference.density.sample import Sample
from posteriori.inference.density.splitting import cheap_terms, first_guess, split_of
from posteriori.inference.measurements import ProposalRun
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.solution import Solution
from posteriori.methods.approximate.importance import log_mean, smoothed
from posteriori.methods.proposals.ascent import Laplace, laplace
from posteriori.methods.proposals.independence import (
    Demand,
    Weighted,
    adapted,
    are_independent,
    chosen_draws,
    enough,
)
from posteriori.methods.proposals.refinement import Approximation, approximated
from posteriori.methods.proposals.split import SplitDensity
from posteriori.methods.proposals.transport import TransportMap
from posteriori.methods.proposals.variables import scales_first
from posteriori.methods.threads import Workers
from posteriori.progress import progress_bar
from posteriori.reductions.quadrature.collapse import ByQuadrature

_VALUES_PER_DRAW = 2  # about, with those that fit the proposal
_POINTS_TO_TUNE = 300
_BESIDE_THE_DRAWS = 4.0  # sds, in every coordinate of a proposal


@one_blas_thread()
@np.errstate(all="ignore")
def run_proposals(plan: Plan) -> Solution:
    """Find the mode, fit a proposal and any surrogate, and choose the draws by their weights."""
    density, settings = plan.density, plan.settings
    assert density is not None
    rng, draws = settings.generator("chains"), settings.total_draws
    with progress_bar("Weighing proposals", settings.progress) as show:
        exact = split_of(density, _VALUES_PER_DRAW * draws, settings.threads)
        mode = laplace(exact, first_guess(density, exact, settings.generator("search")))
        if not mode.converged:
            return _unfinished(plan, exact, mode)
        if density.external_cost:
            exact.function.tune(exact.parts(mode.gaussian.draw(_POINTS_TO_TUNE, rng)).arguments)
        quadrature = _replaceable_quadrature(plan)
        if quadrature is not None and quadrature.has_stopped_paying():
            return _unfinished(plan, exact, mode, chains_cost_less=True)
        demand = Demand(draws, sum(unknown.symbol.size for unknown in plan.model.unknowns))
        is_scale = density.is_log_of_a_scale()
        if plan.method is Method.SURROGATE:
            cheap = partial(cheap_terms, density, mode.gaussian, rng)
            budget = math.inf if quadrature is None else quadrature.cost_of_chains
            found = approximated(exact, mode, cheap, is_scale, demand, rng, show, budget)
            if found is None:
                return _unfinished(plan, exact, mode, chains_cost_less=True)
            return _solution(plan, exact, found.pool, found)
        proposal, _ = adapted(exact, TransportMap(mode.gaussian), scales_first(is_scale), rng)
        return _solution(plan, exact, enough(exact, proposal, demand, rng)[1], None)


def _replaceable_quadrature(plan: Plan) -> ByQuadrature | None:
    """Any quadrature that chains may take over from. Only a run shows what it will cost."""
    reduction = plan.reductions.get("quadrature")
    return reduction if isinstance(reduction, ByQuadrature) and plan.may_change_course else None


def _solution(
    plan: Plan, exact: SplitDensity, pool: Weighted, found: Approximation | None
) -> Solution:
    density, settings = plan.density, plan.settings
    assert density is not None
    shape = (settings.chains, settings.draws)
    chosen = chosen_draws(pool.log_ratios, shape, settings.generator("draws"))
    run = _measured(plan, exact, pool, chosen, found)
    proposed = len(pool.log_ratios)
    variance = (1 / max(pool.efficiency, 1e-9) - 1) / proposed
    if found is not None and found.comparison.points:
        variance += found.comparison.error**2 / found.comparison.points
    measured = run.convergence
    draws = density.draws(run.draws)
    return Solution(
        plan.method.value,
        shape,
        lambda: draws,
        _sentences(run, proposed),
        independent=measured is None,
        effective=settings.total_draws if measured is None else float(measured.ess.min()),
        log_evidence=float(log_mean(zero_where_undefined(pool.log_ratios))),
        log_evidence_error=math.sqrt(max(variance, 0)),
        sample=Sample(density, run.draws, cost=run.exact_values * exact.function.cost),
        measurements=run,
    )


def _measured(
    plan: Plan, exact: SplitDensity, pool: Weighted, chosen: IntArray, found: Approximation | None
) -> ProposalRun:
    points: FloatArray = pool.proposals.points[chosen]
    measured = None
    if not are_independent(chosen):
        with Workers(plan.settings.threads) as workers:
            measured = convergence(points, plan.settings.total_draws, workers)
    is_beside = np.abs(pool.proposals.standard[np.isnan(pool.log_ratios)]) < _BESIDE_THE_DRAWS
    return ProposalRun(
        points,
        exact,
        convergence=measured,
        weights=smoothed(zero_where_undefined(pool.log_ratios)),
        undefined_share=np.count_nonzero(is_beside.all(1)) / len(pool.log_ratios),
        comparison=None if found is None else found.comparison,
        exact_values=len(pool.log_ratios) if found is None else found.values,
    )


def _sentences(run: ProposalRun, proposed: int) -> tuple[str, ...]:
    assert run.weights is not None
    how = (
        "independent draws by rejection" if run.convergence is None else "draws by Metropolis steps"
    )
    made = (
        f"Made {run.draws[..., 0].size} {how} from {proposed} proposals, worth "
        f"{run.weights.effective:.0f}; Pareto k is {run.weights.k:.2f}."
    )
    if run.comparison is None:
        return (made,)
    if not run.comparison.points:
        return "No surrogate matched the log density, so every proposal got its exact value.", made
    fitted = f"Fitted a surrogate of the log density, for {run.exact_values} exact values."
    if run.comparison.corrected:
        fitted += f" It left {run.comparison.corrected} proposals in doubt, which got theirs."
    return fitted, made


def _unfinished(
    plan: Plan, exact: SplitDensity, guess: Laplace, chains_cost_less: bool = False
) -> Solution:
    """A run that the checks will send back, with the draws of the last guess."""
    density, settings = plan.density, plan.settings
    assert density is not None
    shape = (settings.chains, settings.draws)
    points = guess.gaussian.draw(settings.total_draws, settings.generator("draws"))
    run = ProposalRun(points.reshape(*shape, -1), exact, chains_cost_less=chains_cost_less)
    return Solution(plan.method.value, shape, lambda: density.draws(points), measurements=run)

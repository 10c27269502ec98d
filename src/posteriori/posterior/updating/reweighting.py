"""Updating draws with a few more rows: by their likelihood as weights, and then by moving them."""

from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray, zero_where_undefined
from posteriori.blas import one_blas_thread
from posteriori.codegen.batches import Batch
from posteriori.distributions.correlated.rows import Correlated
from posteriori.graph import Node, Shape, evaluate_draws, substitute, symbol, symbols_in
from posteriori.graph.structure import positions_of, take
from posteriori.inference.checks import check
from posteriori.inference.convergence import convergence, enough_ess
from posteriori.inference.density.sample import Sample
from posteriori.inference.fit import Fit
from posteriori.inference.measurements import Reweighting
from posteriori.inference.plan.choice import with_density
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.rows.pseudo_observations import shapes_of, why_rows_are_kept
from posteriori.inference.solution import Solution, by_symbol
from posteriori.inference.widening import Widening
from posteriori.methods.approximate.importance import resample, smoothed
from posteriori.methods.approximate.smc import Particles
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.model.coordinates import add_up
from posteriori.model.model import Draws
from posteriori.posterior.prediction.carrying import carried_over
from posteriori.reductions.analysis.mixtures import mixture_sizes

# Shares of the draws that the weights leave effective: enough to use them as they are, and enough
# to outline the new posterior, so that a few moves can part the copies.
_LEAST_SHARE_TO_KEEP = 0.5
_LEAST_SHARE_TO_MOVE = 0.03
# With more coordinates or sweeps, new chains are quicker than moves without a gradient.
_MOST_COORDINATES_TO_MOVE = 30
_MOST_SWEEPS = 4
_GREATEST_AUTOCORRELATION = 0.25  # between a moved draw and where it began


def can_reweight(model: Model) -> bool:
    """Weights cannot reach discrete values, or components of a mixture, that the draws lack."""
    has_discrete = any(unknown.prior.support.discrete for unknown in model.unknowns)
    # Nor can latent residuals be drawn for new rows one by one, as the effects of new groups are.
    has_residuals = any(isinstance(unknown.prior, Correlated) for unknown in model.unknowns)
    return not (has_discrete or has_residuals or mixture_sizes(model))


@one_blas_thread()
def reweighted(fit: Fit, new: Model, added: Model) -> Solution | None:
    """The solution of `new`, which has the fit's rows and those of `added`; None means refit."""
    settings, shape = fit.settings, fit.solution.shape
    rng, count = settings.generator("update", new.rows), shape[0] * shape[1]
    weighted = _with_added_rows(fit, new, added, rng)
    if weighted is None:
        return None
    weights = smoothed(zero_where_undefined(weighted.log_weights))
    share = weights.effective / count
    if not (weights.reliable and share > _LEAST_SHARE_TO_MOVE):
        return None

    chosen = resample(weights.normalised, count, rng)
    draws = {name: values[chosen] for name, values in weighted.draws.items()}
    effective = weighted.effective * share
    reason = f"Updated with {new.rows - fit.model.rows} more rows."
    plan = with_density(Plan(new, settings, Method(fit.solution.method), reason))
    plan = replace(plan, widening=Widening())  # defaults that the new rows reject call for a refit
    step = (
        f"Reweighted the draws (Pareto k {weights.k:.2f}, about {effective:.0f} effective draws)."
    )
    solution = Solution(
        fit.solution.method,
        shape,
        lambda: draws,
        (step,),
        effective=effective,
        plan=plan,
        measurements=weighted,
    )
    if share <= _LEAST_SHARE_TO_KEEP or effective < enough_ess(settings.total_draws):
        if (moved := _moved(plan, solution, rng)) is None:
            return None
        solution = moved
    checked = check(_with_sample(plan, solution))
    if checked.problems:
        return None
    steps = (*weighted.first_steps, reason, *solution.steps)
    return replace(checked, steps=steps, sample=None)


def _with_added_rows(
    fit: Fit, new: Model, added: Model, rng: np.random.Generator
) -> Reweighting | None:
    """The weighted draws of the new model's unknowns; None if weights cannot give them."""
    old, solution = fit.model, fit.solution
    count = solution.shape[0] * solution.shape[1]
    before = solution.measurements
    if not isinstance(before, Reweighting):
        assert solution.effective is not None
        before = Reweighting(solution.draws(), np.zeros(count), solution.effective, solution.steps)
    if _event_shapes(old) != _event_shapes(new):
        return None
    all_unknowns = {unknown.symbol for unknown in new.unknowns}
    values = carried_over(old, new, before.draws, all_unknowns, rng)
    draws = {unknown.name: values[unknown.symbol] for unknown in new.unknowns}
    log_likelihood = add_up([observed.log_likelihood() for observed in added.observations])
    needed = carried_over(new, added, draws, symbols_in([log_likelihood]), rng)
    gains = _for_each_draw(log_likelihood, needed, count)
    if np.isnan(gains).any():
        return None
    is_proved = why_rows_are_kept(new) is None and shapes_of(old) == shapes_of(new)
    if not (is_proved or _accounts_for_the_change(old, before.draws, new, draws, gains)):
        return None
    return replace(before, draws=draws, log_weights=before.log_weights + gains)


def _with_sample(plan: Plan, solution: Solution) -> Solution:
    """Weights cannot see a mode that the new rows have raised from nothing; a search can."""
    density = plan.density
    assert density is not None
    if density.is_log_concave:
        return solution
    count = solution.shape[0] * solution.shape[1]
    points = density.points(solution.draws(), count).reshape(*solution.shape, -1)
    return replace(solution, sample=Sample(density, points, cost=count * density.target.cost))


def _event_shapes(model: Model) -> list[tuple[str, Shape]]:
    return [(unknown.name, unknown.prior.event_shape) for unknown in model.unknowns]


def _for_each_draw(expression: Node, values: dict[Node, FloatArray], count: int) -> FloatArray:
    """A scalar expression at each draw, compiled if that pays."""
    starts = np.cumsum([0, *(node.size for node in values)])
    x = symbol("x", (int(starts[-1]),))
    inputs = {
        node: take(x, start + positions_of(node.shape))
        for node, start in zip(values, starts, strict=False)
    }
    columns = [draws.reshape(count, -1) for draws in values.values()]
    table = np.hstack([np.empty((count, 0)), *columns])
    return Batch(substitute([expression], inputs), x, count)(table)[0]


def _accounts_for_the_change(
    old: Model, old_draws: Draws, new: Model, new_draws: Draws, gains: FloatArray
) -> bool:
    """Whether, at a few draws, the new density is the old one times the added rows' likelihood.

    This covers all the rows, and serves where no proof does: for a factor, for rows that may depend
    on each other, and for new groups. Those groups' priors are left out, as they were drawn from.
    """
    pairs = zip(old.unknowns, new.unknowns, strict=True)
    unchanged = {
        before.name for before, after in pairs if before.symbol.shape == after.symbol.shape
    }
    tried = [0, len(gains) // 3, -1]

    def log_density(model: Model, draws: Draws) -> FloatArray:
        terms = [observed.log_likelihood() for observed in model.observations]
        terms += model.factors
        terms += [unknown.log_prior() for unknown in model.unknowns if unknown.name in unchanged]
        values = by_symbol(model, {name: x[tried] for name, x in draws.items()})
        return evaluate_draws([add_up(terms)], values)[0]

    expected = log_density(old, old_draws) + gains[tried]
    return bool(np.allclose(expected, log_density(new, new_draws), rtol=1e-11, atol=1e-7))


def _moved(plan: Plan, resampled: Solution, rng: np.random.Generator) -> Solution | None:
    """A few sweeps of SMC's moves on all the rows, if those suffice to part the copies."""
    density, settings = plan.density, plan.settings
    assert density is not None
    # In a hierarchy, new chains in better coordinates are quicker.
    is_hierarchy = any(symbols_in(unknown.prior.leaves()) for unknown in density.model.unknowns)
    if is_hierarchy or density.size > _MOST_COORDINATES_TO_MOVE:
        return None
    count = resampled.shape[0] * resampled.shape[1]

    def untempered(points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return np.zeros(len(points)), density.log_densities(points, settings.threads)

    with np.errstate(all="ignore"), Workers(settings.threads) as workers:
        particles = Particles(untempered, density.points(resampled.draws(), count), rng)
        autocorrelation = particles.move(1.0, _GREATEST_AUTOCORRELATION, _MOST_SWEEPS)
        points = particles.points.reshape(*resampled.shape, -1)
        measured = convergence(points, settings.total_draws, workers)
    if not (autocorrelation.max() < _GREATEST_AUTOCORRELATION and measured.passes):
        return None
    draws = density.draws(points)
    weighted = resampled.measurements
    assert isinstance(weighted, Reweighting)
    effective = float(measured.ess.min())
    return replace(
        resampled,
        draws=lambda: draws,
        steps=("Resampled the draws by their weights, and moved them on all the rows.",),
        effective=effective,
        measurements=Reweighting(draws, np.zeros(count), effective, weighted.first_steps),
    )

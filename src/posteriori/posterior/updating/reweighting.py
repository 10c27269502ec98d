"""Updating draws with a few more rows: by their likelihood as weights, and then by moving them."""

from dataclasses import dataclass, replace

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.codegen.batches import Batch
from posteriori.graph import Node, evaluate_draws, substitute, symbol, symbols_in
from posteriori.graph.structure import positions_of, take
from posteriori.inference.checks import convergence as checks
from posteriori.inference.checks.modes import searched
from posteriori.inference.density.unconstrained import Sampled, Space, space_of
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution, by_symbol
from posteriori.methods.approximate.importance import Weights, resample, smoothed
from posteriori.methods.approximate.smc import Particles
from posteriori.methods.rows import zero_where_undefined
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.model.coordinates import add_up
from posteriori.posterior.prediction.carrying import carried_over
from posteriori.reductions.analysis.mixtures import mixture_sizes

_LEAST_SHARE = 0.5  # of the draws, that the weights must leave effective
_LEAST_TO_MOVE, _MOST_MOVED = 0.03, 30  # that share, and the coordinates
_MEMORY, _MOST_SWEEPS = 0.25, 4
_UPDATE = "Updated with "


@dataclass(frozen=True, eq=False)
class Weighted:
    """The `state` after reweighting: the draws as they were made, so that errors do not pile up."""

    draws: Draws
    log_weights: np.ndarray
    effective: float


def can_reweight(model: Model, solution: Solution) -> bool:
    """Whether the draws are sound, and dearer to make again than to weigh."""
    return (
        solution.effective is not None
        and not solution.problems
        and not any(each.prior.support.discrete for each in model.unknowns)
        and not mixture_sizes(model)
    )


@one_blas_thread()
def reweighted(
    old: Model, solution: Solution, new: Model, added: Model, settings: Settings
) -> Solution | None:
    """The solution of `new`, which has the rows of `old` and `added`; None calls for a refit."""
    assert solution.effective is not None
    count, rng = solution.shape[0] * solution.shape[1], settings.generator("update", new.rows)
    base = solution.state
    if not isinstance(base, Weighted):
        base = Weighted(solution.draws(), np.zeros(count), solution.effective)
    if _events(old) != _events(new):
        return None
    values = carried_over(old, new, base.draws, {each.symbol for each in new.unknowns}, rng)
    draws = {each.name: values[each.symbol] for each in new.unknowns}
    gain = add_up([each.log_likelihood() for each in added.observations])
    gains = _for_each_draw(gain, carried_over(new, added, draws, symbols_in([gain]), rng), count)
    earlier, base = base.draws, Weighted(draws, base.log_weights + gains, base.effective)
    if np.isnan(base.log_weights).any():
        return None
    weights = smoothed(zero_where_undefined(base.log_weights))
    share = weights.effective / count
    if not (weights.reliable and share > _LEAST_TO_MOVE):
        return None
    if not _accounts_for_the_change(old, earlier, new, draws, gains):
        return None
    space, chosen = space_of(new), resample(weights.normalised, count, rng)
    picked = {name: x[chosen] for name, x in draws.items()}
    effective, rows = base.effective * share, f"{_UPDATE}{new.rows - old.rows} more rows"
    steps = tuple(each for each in solution.steps if not each.startswith(_UPDATE))
    found = Solution(solution.method, solution.shape, lambda: picked, steps, state=base)
    if share > _LEAST_SHARE and effective >= checks.enough_ess(settings.chains * settings.draws):
        step = f"{rows} by reweighting the draws{_figures(weights, effective)}."
        found = replace(found, steps=(*steps, step), effective=effective)
    elif (moved := _moved(space, found, settings, rng)) is not None:
        step = f"{rows} by resampling the draws, and moving them on all the rows."
        found = replace(moved, steps=(*steps, step))
    else:
        return None
    if space.has_one_mode:
        return found
    # Weights cannot see a mode that the new rows have raised from nothing.
    points = space.points(found.draws(), count).reshape(*solution.shape, -1)
    state = Sampled(space, points, count * space.target.cost)
    return None if searched(replace(found, state=state), settings).problems else found


def _figures(weights: Weights, effective: float) -> str:
    return f" (Pareto k {weights.k:.2f}, about {effective:.0f} effective draws)"


def _events(model: Model) -> list[object]:
    return [(each.name, each.prior.event_shape) for each in model.unknowns]


def _for_each_draw(expression: Node, values: dict[Node, np.ndarray], count: int) -> np.ndarray:
    starts = np.cumsum([0, *(each.size for each in values)])
    x = symbol("x", (int(starts[-1]),))
    inputs = {
        each: take(x, start + positions_of(each.shape))
        for each, start in zip(values, starts, strict=False)
    }
    table = np.hstack([np.empty((count, 0)), *(v.reshape(count, -1) for v in values.values())])
    return Batch(substitute([expression], inputs), x, count)(table)[0]


def _accounts_for_the_change(
    old: Model, old_draws: Draws, new: Model, new_draws: Draws, gains: np.ndarray
) -> bool:
    """Whether, at a few draws, the new density is the old one times the added rows' likelihood.

    It is not if rows depend on each other, or a prior on the rows. New groups' priors are left
    out, since those were drawn from.
    """
    pairs = zip(old.unknowns, new.unknowns, strict=True)
    same = {a.name for a, b in pairs if a.symbol.shape == b.symbol.shape}
    trial, totals = [0, len(gains) // 3, -1], []
    for model, draws in ((old, old_draws), (new, new_draws)):
        terms = [each.log_likelihood() for each in model.observations] + list(model.factors)
        terms += [each.log_prior() for each in model.unknowns if each.name in same]
        few = by_symbol(model, {name: x[trial] for name, x in draws.items()})
        totals += evaluate_draws([add_up(terms)], few)
    return bool(np.allclose(totals[0] + gains[trial], totals[1], 1e-11, 1e-7))


def _moved(
    space: Space, resampled: Solution, settings: Settings, rng: np.random.Generator
) -> Solution | None:
    """A few sweeps part the copies. In a hierarchy, chains in better coordinates are quicker."""
    if space.size > _MOST_MOVED or any(symbols_in(x.prior.leaves()) for x in space.model.unknowns):
        return None
    count = resampled.shape[0] * resampled.shape[1]

    def parts(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(points)), space.heights(points, settings.threads)

    with np.errstate(all="ignore"), Workers(settings.threads) as workers:
        particles = Particles(parts, space.points(resampled.draws(), count), rng)
        memory = particles.move(1.0, _MEMORY, _MOST_SWEEPS)
        points = particles.points.reshape(*resampled.shape, -1)
        verdict = checks.convergence(points, settings.chains * settings.draws, workers)
    if not (memory.max() < _MEMORY and verdict.shortfall <= 1):
        return None
    draws = space.draws(points)
    return replace(
        resampled, draws=lambda: draws, state=Sampled(space, points), effective=verdict.ess.min()
    )

"""The route of sequential Monte Carlo, in which each chain is an island of particles."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.errors import ModelError
from posteriori.inference.convergence import convergence
from posteriori.inference.density.sample import Sample
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.measurements import ParticleRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.routes.labels import with_label_order
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.approximate.smc import Parts, temper
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.laplace import mode_near
from posteriori.methods.threads import Workers
from posteriori.progress import progress_bar

_FEWEST_ISLANDS = 4  # for R-hat, and for the standard error of the evidence
_FEWEST_PARTICLES = 500  # on an island, for a steady covariance of the proposals
_MOST_COORDINATES = 200  # beyond which moves without a gradient hardly move
_USUAL_SWEEPS = 40  # over all particles in a run; it decides whether compiling pays
# Without a prior to start from, a Gaussian at the mode is widened by this factor in up to four
# coordinates, and by the same volume in more.
_WIDENING = 10.0


class _Reference(NamedTuple):
    """Where tempering starts: draws, and the log reference density beside the rest."""

    draws: FloatArray
    parts: Parts
    description: str


@one_blas_thread()
def run_smc(plan: Plan) -> Solution:
    """Temper particles from the prior, or a stand-in for it, to the posterior."""
    density, settings = plan.density, plan.settings
    assert density is not None
    if density.size > _MOST_COORDINATES:
        raise ModelError(
            f"SMC takes up to {_MOST_COORDINATES} unknowns, but the model has {density.size}. "
            "Leave method= out; every fit gives the evidence."
        )
    islands = max(settings.chains, _FEWEST_ISLANDS)
    per_island = max(settings.draws, _FEWEST_PARTICLES)
    count = islands * per_island
    rng = settings.generator("chains")
    reference = _reference(density, count, settings)
    starts = reference.draws.reshape(islands, per_island, -1)
    with progress_bar("Tempering", settings.progress) as report, density.tolerating_errors():
        tempered = temper(reference.parts, starts, rng, report)
    if tempered is None:
        density.starts(settings)  # which raises the more exact error, if it fails too
        raise ModelError(
            f"SMC found no draw from {reference.description} at which the data are possible. "
            "Leave method= out."
        )
    with Workers(settings.threads) as workers:
        measured = convergence(tempered.draws, count, workers)
    undefined = _undefined_nearby(density, reference.parts, tempered.draws, rng)

    stride = per_island // settings.draws
    points = tempered.draws[: settings.chains, ::stride][:, : settings.draws]
    draws = density.draws(points)
    step = (
        f"Tempered {count} particles on {islands} islands from {reference.description} to the "
        f"posterior, in {tempered.stages} stages."
    )
    solution = Solution(
        plan.method.value,
        (settings.chains, settings.draws),
        lambda: draws,
        (step,),
        effective=measured.ess.min() * settings.total_draws / count,
        log_evidence=tempered.log_integral.value,
        log_evidence_error=tempered.log_integral.error,
        sample=Sample(density, points, cost=count * tempered.stages * density.value_target.cost),
        measurements=ParticleRun(
            tempered.draws,
            density.names,
            measured,
            reached_posterior=tempered.inverse_temperature >= 1,
            autocorrelation=tempered.autocorrelation,
            undefined=undefined,
        ),
    )
    return with_label_order(solution, plan)


def _reference(density: UnconstrainedDensity, count: int, settings: Settings) -> _Reference:
    """The prior if it can be drawn from, and otherwise a wide Gaussian around a mode."""
    rng = settings.generator("draws")
    from_prior = density.prior_points(count, rng)
    if np.isfinite(from_prior).all(1).mean() > 0.5:
        parts = density.prior_and_likelihood(_USUAL_SWEEPS * count)
        return _Reference(from_prior, parts, "the prior")
    start = density.starts(settings)[0]
    with density.tolerating_errors():
        at_mode = mode_near(density.target, start, cautious=True).gaussian
    wide = Gaussian(at_mode.mean, at_mode.scale * _WIDENING ** min(1, 4 / density.size))

    def wide_and_rest(points: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_wide = wide.log_density(points)
        return log_wide, density.log_densities(points, settings.threads) - log_wide

    return _Reference(wide.draw(count, rng), wide_and_rest, "a wide Gaussian")


def _undefined_nearby(
    density: UnconstrainedDensity, parts: Parts, particles: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Step a little beyond each particle, and give the points at which the likelihood is NaN."""
    points = particles.reshape(-1, density.size)
    beyond = points + (points - rng.permutation(points)) / np.sqrt(density.size)
    with density.tolerating_errors():
        log_prior, log_likelihood = parts(beyond)
    return beyond[np.isnan(log_likelihood) & (log_prior > -np.inf)]

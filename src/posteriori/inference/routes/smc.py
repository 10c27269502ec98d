"""Sequential Monte Carlo on a model: where the particles begin, and the verdict on them."""

import numpy as np

from posteriori.errors import ModelError
from posteriori.inference.checks import convergence as checks
from posteriori.inference.density.unconstrained import Sampled, Space
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.approximate.smc import Parts, Tempered, temper
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.laplace import mode_near
from posteriori.methods.threads import Workers
from posteriori.progress import progress_bar

_FEWEST_ISLANDS, _FEWEST_PARTICLES = 4, 500
_MOST_COORDINATES = 200
_USUAL_SWEEPS = 40
_WIDENING = 10.0
_MOST_MEMORY = 0.5
_MANY_NAN = 0.005


def by_smc(space: Space, settings: Settings) -> Solution:
    """Each chain is an island of particles."""
    if space.size > _MOST_COORDINATES:
        raise ModelError(
            f"SMC takes up to {_MOST_COORDINATES} unknowns, but the model has {space.size}. Leave "
            "method= out; every fit gives the evidence."
        )
    shape = max(settings.chains, _FEWEST_ISLANDS), max(settings.draws, _FEWEST_PARTICLES)
    rng, count = settings.generator("chains"), shape[0] * shape[1]
    starts, parts, source = _reference(space, count, settings)
    with progress_bar("Tempering", settings.progress) as report, space.exploring():
        found = temper(parts, starts.reshape(*shape, -1), rng, report)
    if found is None:
        space.starts(settings)
        raise ModelError(
            f"SMC found no draw from {source} at which the data are possible. Leave method= out."
        )
    with Workers(settings.threads) as workers:
        verdict = checks.convergence(found.draws, count, workers)
    problems = _problems(space, found, verdict) + _undefined(space, parts, found, rng)
    points = found.draws[: settings.chains, :: shape[1] // settings.draws][:, : settings.draws]
    draws = space.draws(points)
    step = (
        f"Tempered {count} particles on {shape[0]} islands from {source} to the posterior, in "
        f"{found.stages} stages; R-hat between the islands is at most {verdict.rhat.max():.3f}."
    )
    return Solution(
        "smc",
        points.shape[:2],
        lambda: draws,
        (step,),
        tuple(problems),
        log_evidence=found.log_integral.value,
        log_evidence_error=found.log_integral.error,
        effective=verdict.ess.min() * points[..., 0].size / count,
        state=Sampled(space, points, count * found.stages * space.value_target.cost),
    )


def _reference(space: Space, count: int, settings: Settings) -> tuple[np.ndarray, Parts, str]:
    """The prior if it can be drawn from, and otherwise a wide Gaussian around a mode."""
    rng = settings.generator("draws")
    starts, expected = space.prior_points(count, rng), _USUAL_SWEEPS * count
    if np.isfinite(starts).all(1).mean() > 0.5:
        return starts, space.parts(expected), "the prior"
    start = space.starts(settings)[0]
    with space.exploring():
        fit = mode_near(space.target, start, cautious=True).gaussian
    wide = Gaussian(fit.mean, fit.scale * _WIDENING ** min(1, 4 / space.size))

    def parts(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reference = wide.log_density(points)
        return reference, space.heights(points, settings.threads) - reference

    return wide.draw(count, rng), parts, "a wide Gaussian"


def _problems(space: Space, found: Tempered, verdict: checks.Convergence) -> list[str]:
    if found.inverse_temperature < 1 or found.autocorrelation.max() > _MOST_MEMORY:
        return [
            f"The particles hardly move in {space.names()[found.autocorrelation.argmax()]!r}, so "
            "they are mostly copies. The posterior may be improper or far from Gaussian. "
            "Leave method= out."
        ]
    return checks.describe(verdict, found.draws, space.names())


def _undefined(space: Space, parts: Parts, found: Tempered, rng: np.random.Generator) -> list[str]:
    """NaN matters if it lies next to the particles, so look a little beyond them."""
    points = found.draws.reshape(-1, space.size)
    beyond = points + (points - rng.permutation(points)) / np.sqrt(space.size)
    with space.exploring():
        prior, likelihood = parts(beyond)
    troubled = np.isnan(likelihood) & (prior > -np.inf)
    if troubled.mean() <= _MANY_NAN:
        return []
    return [
        checks.undefined(checks.most_extreme(found.draws, beyond[troubled][:20], space.names()))
    ]

"""Whether the measurements show x to be rougher than a `Smooth` prior allows.

Such a prior rules out the fine detail that A cannot see, so its intervals are too narrow while the
fit looks good. Leaving measurements out hardly shows this; the evidence does.

The prior's variance along a cosine of eigenvalue λ is 1/λ. This is the score test of δ = 0 in
λ^(δ - 1), with the scales as nuisance parameters. In whitened measurements, for the map M from y to
the posterior mean, u = y - BMy, and H = log λ:

    score = (u'BHMy - tr BHM)/2,    information = v'(I - BM)v/2 for v = BHMy.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori import linalg
from posteriori.arrays import FloatArray
from posteriori.inference.settings import Settings
from posteriori.inverse.iterative import mean_map
from posteriori.inverse.priors import Smooth
from posteriori.inverse.problem import Problem
from posteriori.inverse.reconstruction import Found

_FEWEST_MEASUREMENTS = 30  # below which the test is far from normal, and has little power
_MOST_PROBLEMS = 8  # whose scores are pooled
_PROBES = 8  # of a trace; they add at most an eighth to the score's variance
_SIGNIFICANT = 4.0  # standard errors; the score's upper tail is longer than a normal one
# Standard errors by which order 1 must be too rough, and within which order 2 must then suit, for
# an order that was left open to be 2. Intervals err on the wide side under order 1.
_SMOOTHER = 3.0
_HINT = 1.0
# How far the order that suits the data may lie below the prior's. Photographs lie between 1 and 2.
_TOLERATED_GAP = {1: 0.5, 2: 0.25, 3: 0.25}

LinearMap = Callable[[FloatArray], FloatArray]


class Score(NamedTuple):
    """For δ. It is above 0 where x is rougher than the prior."""

    value: float
    information: float

    @property
    def standardised(self) -> float:
        """In standard errors, or 0 if the measurements say nothing of δ."""
        variance = self.information * (1 + 1 / _PROBES)
        return self.value / variance**0.5 if variance > 0 else 0.0


def roughness_scores(problem: Problem, found: Found, settings: Settings) -> list[Score]:
    """Of some problems, for a `Smooth` prior whose sd was learned. A stated one is trusted."""
    prior = problem.prior
    if not isinstance(prior, Smooth) or not problem.sd.spread:
        return []
    usable = np.flatnonzero(problem.measured >= _FEWEST_MEASUREMENTS)
    if not len(usable) or problem.size < _FEWEST_MEASUREMENTS:
        return []
    chosen = usable[:: -(-len(usable) // _MOST_PROBLEMS)]
    return [_score(problem, prior, which, found, settings) for which in chosen]


def roughness_problems(order: int, scores: list[Score]) -> list[str]:
    """What is wrong, if the scores together show x to be rougher than this order allows."""
    pooled = Score(*np.sum(scores, 0)) if scores else Score(0.0, 0.0)
    if pooled.standardised <= _SIGNIFICANT:
        return []
    if order * pooled.value / pooled.information <= _TOLERATED_GAP[order]:
        return []
    rougher = f"order={order - 1}" if order > 1 else "Gaussian or Sparse"
    return [
        f"The measurements show x to be rougher than Smooth(order={order}) allows, so its "
        f"intervals would be too narrow. Use {rougher}, or state the prior's sd to skip this check."
    ]


def are_all_smoother(scores: list[Score], count: int) -> bool:
    """Whether each of `count` problems is clearly smoother than the prior."""
    return len(scores) == count and all(score.standardised < -_SMOOTHER for score in scores)


def none_is_rougher(scores: list[Score]) -> bool:
    """Whether no problem gives even a hint of being rougher than the prior."""
    return all(score.standardised < _HINT for score in scores)


def _score(problem: Problem, prior: Smooth, which: int, found: Found, settings: Settings) -> Score:
    """For δ, less what the learned scales could account for."""
    rng = settings.generator("search", int(which), 1)
    noise, sd = (
        np.median(found.draws(name)[..., which]) if name in problem.learned else 1.0
        for name in ("noise_sd", "prior_sd")
    )
    weights = problem.weights_of(which) / noise
    if found.method == "cg":
        solve = mean_map(problem, which, np.log([noise, sd]), rng)
    else:
        solve = _dense_mean_map(weights[:, None] * problem.matrix, problem.root.toarray() / sd)
    by_log_eigenvalue = _log_spectrum_filter(prior, problem.size)

    def variates(y: FloatArray) -> FloatArray:
        """The change in y for a unit of δ, of the prior's log variance, and of the noise's."""
        x = solve(y)
        fitted = weights * (problem.A @ x)
        return np.array([weights * (problem.A @ by_log_eigenvalue(x)), fitted, y - fitted])

    changes = variates(weights * problem.y[which])
    probes = rng.choice([-1.0, 1.0], (_PROBES, len(weights))) * (weights > 0)
    scores = (changes @ changes[2] - np.mean([variates(z) @ z for z in probes], 0)) / 2
    residuals = np.array([variates(change)[2] for change in changes])
    information = changes @ residuals.T
    information = (information + information.T) / 4
    nuisance = slice(1, 3 if problem.noise.spread else 2)
    slopes = np.linalg.lstsq(information[nuisance, nuisance], information[nuisance, 0])[0]
    return Score(
        scores[0] - slopes @ scores[nuisance], information[0, 0] - slopes @ information[nuisance, 0]
    )


def _dense_mean_map(design: FloatArray, root: FloatArray) -> LinearMap:
    basis, triangle = np.linalg.qr(np.vstack([design, root]))
    return lambda y: linalg.solve_upper(triangle, y @ basis[: len(design)])


def _log_spectrum_filter(prior: Smooth, size: int) -> LinearMap:
    """H, which first takes out the directions that the prior leaves free."""
    from scipy.fft import dctn, idctn

    spectrum = prior.spectrum(size)
    logs = np.log(np.maximum(spectrum, spectrum[spectrum > 0].min()))
    flat = np.linalg.qr(prior.flat_directions(size))[0]

    def filtered(x: FloatArray) -> FloatArray:
        held = (x - flat @ (x @ flat)).reshape(spectrum.shape)
        return idctn(logs * dctn(held, norm="ortho"), norm="ortho").ravel()

    return filtered

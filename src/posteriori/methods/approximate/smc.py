"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), in NumPy.

Particles pass from a reference to the posterior through reference × ratio^t. They live on islands
that are resampled apart, so the islands check each other as chains do. Each half of the particles
moves by a mixture that was fitted to the other half, since a fit to themselves would bias the
evidence.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray, zero_where_undefined
from posteriori.blas import one_blas_thread
from posteriori.methods.approximate.bridge import Estimate
from posteriori.methods.approximate.importance import log_mean, resample
from posteriori.methods.gaussians import GaussianMixture, mixture_of
from posteriori.methods.sampler import Report

# For rows of points: the log density of the reference, and the log ratio of the posterior to it
Parts = Callable[[FloatArray], tuple[FloatArray, FloatArray]]

_KEPT_SHARE = 0.5  # of the effective particles, at each stage
_MOST_STAGES = 200
_STAGE_AUTOCORRELATION = 0.4  # with the start of a stage, that may remain after its moves
_FINAL_AUTOCORRELATION = 0.1
_MOST_STAGE_SWEEPS = 30
_MOST_FINAL_SWEEPS = 150
_SWEEPS_PER_FIT = 10  # of the mixtures
_EVOLUTION_CYCLE = 3  # one sweep in so many is by differential evolution
_EVOLUTION_ACCEPTANCE = 0.25  # the rates that the two moves are tuned to
_CRANK_NICOLSON_ACCEPTANCE = 0.3


class Tempered(NamedTuple):
    """Particles shaped (island, particle, coordinate), and the last moves' `autocorrelation`."""

    draws: FloatArray
    log_integral: Estimate
    stages: int
    inverse_temperature: float
    autocorrelation: FloatArray


class Particles:
    """Points with their two log densities, and the moves that leave a tempered density as it is."""

    def __init__(self, parts: Parts, points: FloatArray, rng: np.random.Generator) -> None:
        self._parts = parts
        self._rng = rng
        self.points = points.copy()
        self._log_densities = self._evaluated(points)
        self._innovation_sd = 1.0  # of a Crank-Nicolson step; at 1 it forgets its start
        self._evolution_step = 1.7 / math.sqrt(points.shape[1])  # 2.38 / √(2 size)

    @property
    def log_ratios(self) -> FloatArray:
        """Of the posterior to the reference."""
        return self._log_densities[:, 1]

    def keep(self, chosen: IntArray) -> None:
        self.points = self.points[chosen]
        self._log_densities = self._log_densities[chosen]

    def move(self, inverse_temperature: float, correlation: float, most_sweeps: int) -> FloatArray:
        """Sweep until no more than this `correlation` with the start is left.

        Returns what is left in each coordinate.
        """
        middle = len(self.points) // 2
        first, second = slice(None, middle), slice(middle, None)
        start = self._scores()
        for sweep in range(most_sweeps):
            if sweep % _SWEEPS_PER_FIT == 0:
                of_first, of_second = (
                    mixture_of(self.points[first]),
                    mixture_of(self.points[second]),
                )
            by_evolution = sweep % _EVOLUTION_CYCLE == _EVOLUTION_CYCLE - 1
            acceptance = 0.0
            for half, other, mixture in (first, second, of_second), (second, first, of_first):
                if by_evolution:
                    proposed = self._differential_evolution(self.points[half], self.points[other])
                else:
                    proposed = self._crank_nicolson(self.points[half], mixture)
                acceptance += self._accept(half, *proposed, inverse_temperature) / 2
            if by_evolution:
                self._evolution_step *= math.exp(2 * (acceptance - _EVOLUTION_ACCEPTANCE))
            else:
                factor = math.exp(2 * (acceptance - _CRANK_NICOLSON_ACCEPTANCE))
                self._innovation_sd = min(1.0, self._innovation_sd * factor)
            remaining = (start * self._scores()).mean(0)
            if remaining.max() < correlation:
                break
        return remaining[:-1]

    def _evaluated(self, points: FloatArray) -> FloatArray:
        """Two columns: the log density of the reference, and the log ratio."""
        found = zero_where_undefined(np.stack(self._parts(points), axis=1))
        is_outside = (found[:, 0] == -np.inf) | ~np.isfinite(points).all(1)
        found[is_outside] = -np.inf
        return found

    def _scores(self) -> FloatArray:
        """Each coordinate and the log ratio, standardised, with far tails held in."""
        x = np.column_stack([self.points, self.log_ratios])
        low, median, high = np.quantile(x[::8], [0.1, 0.5, 0.9], axis=0)
        x = np.tanh((x - median) / (high - low + 1e-9 * np.abs(median) + 1e-12))
        x -= x.mean(0)
        return x / (x.std(0) + 1e-3)

    def _crank_nicolson(
        self, points: FloatArray, mixture: GaussianMixture
    ) -> tuple[FloatArray, FloatArray]:
        """Steps from a point's own component to any, and their log Hastings ratios."""
        rng, sd = self._rng, self._innovation_sd
        joint = mixture.joint_log_densities(points)
        z = sd * rng.standard_normal(points.shape)
        if sd < 1:
            own = (joint + rng.gumbel(size=joint.shape)).argmax(0)
            for k, component in enumerate(mixture.components):
                z[own == k] += math.sqrt(1 - sd**2) * component.to_standard(points[own == k])
        destinations = rng.choice(len(mixture.components), len(points), p=mixture.weights)
        proposals = np.empty_like(z)
        for k, component in enumerate(mixture.components):
            proposals[destinations == k] = component.from_standard(z[destinations == k])
        return proposals, np.logaddexp.reduce(joint) - mixture.log_density(proposals)

    def _differential_evolution(
        self, points: FloatArray, others: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Steps along the gap between two others (ter Braak 2006), which reach long tails."""
        a, b = others[self._rng.integers(len(others), size=(2, len(points)))]
        lengths = self._evolution_step * np.exp(self._rng.standard_normal((len(points), 1)))
        return points + lengths * (a - b), np.zeros(len(points))

    def _accept(
        self, half: slice, proposals: FloatArray, log_hastings: FloatArray, power: float
    ) -> float:
        """The Metropolis-Hastings decisions at this inverse temperature; the share accepted."""
        log_densities = self._evaluated(proposals)
        log_ratio = (log_densities - self._log_densities[half]) @ [1, power] + log_hastings
        accepted = log_ratio > -self._rng.standard_exponential(len(proposals))
        self.points[half][accepted] = proposals[accepted]
        self._log_densities[half][accepted] = log_densities[accepted]
        return float(accepted.mean())


@one_blas_thread()
@np.errstate(all="ignore")
def temper(
    parts: Parts, starts: FloatArray, rng: np.random.Generator, report: Report
) -> Tempered | None:
    """From draws of the reference shaped (island, particle, coordinate).

    None if all particles of an island are impossible.
    """
    islands, count, size = starts.shape
    particles = Particles(parts, starts.reshape(-1, size), rng)
    beta = 0.0  # the inverse temperature
    stages = 0
    log_integrals = np.zeros(islands)
    ideal_variance = 0.0  # of the log integral, if the moves mixed perfectly
    while beta < 1 and stages < _MOST_STAGES:
        log_ratios = particles.log_ratios.reshape(islands, count)
        if not np.isfinite(log_ratios).any(1).all():
            return None
        increment = _next_increment(log_ratios[np.isfinite(log_ratios)], 1 - beta)
        beta = 1.0 if increment == 1 - beta else beta + increment
        stages += 1

        log_mean_weights = log_mean(increment * log_ratios)
        weights = np.exp(increment * log_ratios - log_mean_weights[:, None])
        log_integrals += log_mean_weights
        ideal_variance += weights.var() / weights.size
        chosen = [k * count + resample(weights[k], count, rng) for k in range(islands)]
        particles.keep(np.concatenate(chosen))

        if beta == 1:
            autocorrelation = particles.move(beta, _FINAL_AUTOCORRELATION, _MOST_FINAL_SWEEPS)
        else:
            autocorrelation = particles.move(beta, _STAGE_AUTOCORRELATION, _MOST_STAGE_SWEEPS)
        report(beta)
    error = math.sqrt(max(ideal_variance, log_integrals.var(ddof=1) / islands))
    estimate = Estimate(float(log_mean(log_integrals)), error)
    return Tempered(particles.points.reshape(starts.shape), estimate, stages, beta, autocorrelation)


def _next_increment(log_ratios: FloatArray, greatest: float) -> float:
    """The rise of the inverse temperature that keeps the wanted share of effective particles."""
    log_ratios = log_ratios - log_ratios.max()

    def keeps_enough(increment: float) -> bool:
        weights = np.exp(increment * log_ratios)
        return bool(weights.sum() ** 2 >= _KEPT_SHARE * len(weights) * (weights @ weights))

    if keeps_enough(greatest):
        return greatest
    low, high = -700.0, math.log(greatest)  # bisect the log, from near the least float
    for _ in range(15):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps_enough(math.exp(middle)) else (low, middle)
    return math.exp(low)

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

from posteriori.blas import one_blas_thread
from posteriori.methods.approximate.bridge import Estimate
from posteriori.methods.approximate.importance import log_mean, resample
from posteriori.methods.gaussians import GaussianMixture, mixture_of
from posteriori.methods.rows import zero_where_undefined
from posteriori.methods.sampler import Report

# For rows of points: the log density of the reference, and the log ratio of the posterior to it
Parts = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_KEPT_SHARE = 0.5  # of the effective particles, at each stage
_MOST_STAGES = 200
# On the way, and at the end: the correlation with a stage's start that may remain, and the sweeps
_MEMORY, _MOST_SWEEPS = (0.4, 0.1), (30, 150)


class Tempered(NamedTuple):
    """Particles shaped (island, particle, coordinate). `memory` is as `Particles.move` gives it."""

    draws: np.ndarray
    log_integral: Estimate
    stages: int
    inverse_temperature: float
    autocorrelation: np.ndarray


class Particles:
    """Points with their two log densities, and the moves that leave a tempered density as it is."""

    def __init__(self, parts: Parts, points: np.ndarray, rng: np.random.Generator) -> None:
        self.parts, self.rng = parts, rng
        self.points, self.densities = points.copy(), self._densities(points)
        self.boldness, self.stride = 1.0, 1.7 / math.sqrt(points.shape[1])

    def _densities(self, points: np.ndarray) -> np.ndarray:
        found = zero_where_undefined(np.stack(self.parts(points), axis=1))
        found[(found[:, 0] == -np.inf) | ~np.isfinite(points).all(1)] = -np.inf
        return found

    def keep(self, chosen: np.ndarray) -> None:
        self.points, self.densities = self.points[chosen], self.densities[chosen]

    def move(self, power: float, memory: float, most_sweeps: int) -> np.ndarray:
        """Sweep until the particles forget their start; returns each coordinate's correlation."""
        middle = len(self.points) // 2
        halves = slice(None, middle), slice(middle, None)
        start = self._scores()
        for sweep in range(most_sweeps):
            if sweep % 10 == 0:
                fits = [mixture_of(self.points[half]) for half in reversed(halves)]
            local = sweep % 3 == 2
            rate = 0.0
            for half, other, fit in zip(halves, reversed(halves), fits, strict=True):
                x = self.points[half]
                new, odds = self._stride(x, self.points[other]) if local else self._turn(x, fit)
                rate += self._accept(half, new, odds, power) / 2
            if local:
                self.stride *= math.exp(2 * (rate - 0.25))
            else:
                self.boldness = min(1.0, self.boldness * math.exp(2 * (rate - 0.3)))
            remaining = (start * self._scores()).mean(0)
            if remaining.max() < memory:
                break
        return remaining[:-1]

    def _scores(self) -> np.ndarray:
        """Each coordinate and the log ratio, standardised, with far tails held in."""
        x = np.column_stack([self.points, self.densities[:, 1]])
        low, middle, high = np.quantile(x[::8], [0.1, 0.5, 0.9], axis=0)
        x = np.tanh((x - middle) / (high - low + 1e-9 * np.abs(middle) + 1e-12))
        x -= x.mean(0)
        return x / (x.std(0) + 1e-3)

    def _turn(self, x: np.ndarray, fit: GaussianMixture) -> tuple[np.ndarray, np.ndarray]:
        """A Crank-Nicolson step from a point's own part to any part, which keeps the mixture."""
        rng, claims = self.rng, fit.claims(x)
        z = self.boldness * rng.standard_normal(x.shape)
        if self.boldness < 1:
            own = (claims + rng.gumbel(size=claims.shape)).argmax(0)
            for k, part in enumerate(fit.parts):
                z[own == k] += math.sqrt(1 - self.boldness**2) * part.to_standard(x[own == k])
        goal = rng.choice(len(fit.parts), len(x), p=fit.weights)
        for k, part in enumerate(fit.parts):
            z[goal == k] = part.from_standard(z[goal == k])
        return z, np.logaddexp.reduce(claims) - fit.log_density(z)

    def _stride(self, x: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A step along the gap between two others (ter Braak 2006), which reaches long tails."""
        a, b = others[self.rng.integers(len(others), size=(2, len(x)))]
        lengths = self.stride * np.exp(self.rng.standard_normal((len(x), 1)))
        return x + lengths * (a - b), np.zeros(len(x))

    def _accept(self, half: slice, new: np.ndarray, odds: np.ndarray, power: float) -> float:
        densities = self._densities(new)
        gain = (densities - self.densities[half]) @ [1, power] + odds
        accepted = gain > -self.rng.standard_exponential(len(new))
        self.points[half][accepted] = new[accepted]
        self.densities[half][accepted] = densities[accepted]
        return float(accepted.mean())


@one_blas_thread()
@np.errstate(all="ignore")
def temper(
    parts: Parts, starts: np.ndarray, rng: np.random.Generator, report: Report
) -> Tempered | None:
    """From draws of the reference shaped (island, particle, coordinate); None if none can live."""
    islands, count, size = starts.shape
    particles = Particles(parts, starts.reshape(-1, size), rng)
    power, stages, integrals, variance = 0.0, 0, np.zeros(islands), 0.0
    while power < 1 and stages < _MOST_STAGES:
        ratios = particles.densities[:, 1].reshape(islands, count)
        if not np.isfinite(ratios).any(1).all():
            return None
        rise = _rise(ratios[np.isfinite(ratios)], 1 - power)
        power, stages = 1.0 if rise == 1 - power else power + rise, stages + 1
        means = log_mean(rise * ratios)
        weights = np.exp(rise * ratios - means[:, None])
        integrals, variance = integrals + means, variance + weights.var() / weights.size
        chosen = [k * count + resample(each, count, rng) for k, each in enumerate(weights)]
        particles.keep(np.concatenate(chosen))
        memory = particles.move(power, _MEMORY[power == 1], _MOST_SWEEPS[power == 1])
        report(power)
    # The first figure would be exact if the moves mixed perfectly.
    error = math.sqrt(max(variance, integrals.var(ddof=1) / islands))
    estimate = Estimate(float(log_mean(integrals)), error)
    return Tempered(particles.points.reshape(starts.shape), estimate, stages, power, memory)


def _rise(ratios: np.ndarray, most: float) -> float:
    """The rise of the power that keeps the wanted share of effective particles."""
    ratios = ratios - ratios.max()

    def kept(rise: float) -> bool:
        weights = np.exp(rise * ratios)
        return weights.sum() ** 2 >= _KEPT_SHARE * len(weights) * (weights @ weights)

    if kept(most):
        return most
    low, high = -700.0, math.log(most)
    for _ in range(15):
        middle = (low + high) / 2
        low, high = (middle, high) if kept(math.exp(middle)) else (low, middle)
    return math.exp(low)

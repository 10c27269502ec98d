"""Learning a Gaussian process's hyperparameters: the peak of the evidence, or the posterior."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.distributions import MultivariateNormal
from posteriori.errors import ModelError, UnreliableWarning
from posteriori.estimators.gaussian_process.exact import Exact, Singular
from posteriori.estimators.gaussian_process.hyperparameters import Hyperparameters
from posteriori.estimators.gaussian_process.kalman import Kalman
from posteriori.estimators.gaussian_process.solver import Solver

if TYPE_CHECKING:
    from posteriori.posterior.posterior import Posterior

MOST_SAMPLED_ROWS = 1000  # each evaluation of the posterior takes cubic time
_PILOT_ROWS = {"exact": 300, "kalman": 10_000}
_LENGTHS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.001)
_NOISES = (0.5, 0.1)
# A search ends once a step gains less log evidence than this.
_TOLERANCE = 1e-3
_ROUGH_TOLERANCE = 0.05  # the same, where the evidence is itself approximate
_MOST_STEPS = 300
_PILOT_TOLERANCE = 0.01
_PILOT_STARTS = 3
_NEAR_A_PEAK = 0.7  # in the log of every hyperparameter: a factor of 2

Density = Callable[[np.ndarray], tuple[float, np.ndarray]]


def _log_prior(space: Hyperparameters, logs: np.ndarray) -> float:
    """Of the logs whose prior was stated."""
    pairs = zip(space.open, space.values(logs), strict=True)
    return sum(
        np.sum(s.stated.log_density(x) + np.log(x)) for s, x in pairs if s.stated is not None
    )


def log_evidence(
    space: Hyperparameters, solver: type[Solver], x: np.ndarray, y: np.ndarray, logs: np.ndarray
) -> float:
    """log p(y) at these logs, or -inf where it cannot be computed."""
    try:
        return solver(*space.at(logs), x, y).log_evidence
    except Singular:
        return -np.inf


def log_density(
    space: Hyperparameters, solver: type[Solver], x: np.ndarray, y: np.ndarray
) -> Density:
    """The log evidence plus the log of the stated priors, with its gradient."""
    stated = any(slot.stated is not None for slot in space.open)

    def density(logs: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, slope = solver.evidence_and_gradient(*space.at(logs), x, y)
        except Singular:
            return -np.inf, np.zeros_like(logs)
        slope = slope[space.is_open]
        if stated:
            value += _log_prior(space, logs)
            for k, step in enumerate(1e-9 * np.eye(len(logs))):
                rise = _log_prior(space, logs + step) - _log_prior(space, logs - step)
                slope[k] += rise / 2e-9 if np.isfinite(rise) else 0.0
        return value, slope

    return density


class Peak(NamedTuple):
    """Where a search ended, and the log density there."""

    value: float
    logs: FloatArray

    def attracts(self, logs: FloatArray, value: float, gradient: FloatArray) -> bool:
        """Whether a point is near, and the density can be concave from there up to this peak."""
        towards = self.logs - logs
        is_near = float(np.abs(towards).max()) < _NEAR_A_PEAK
        return is_near and 0 <= self.value - value <= float(np.vdot(gradient, towards))


class _AlreadyFound(Exception):
    """Ends a search that is bound for a known peak."""


def highest_peak(
    density: Density, starts: Iterable[FloatArray], ranges: FloatArray, tolerance: float
) -> Peak:
    """Search from each start in turn, until it settles or nears a peak that another has found."""
    peaks: list[Peak] = []

    def unexplored(logs: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = density(logs)
        if any(peak.attracts(logs, value, gradient) for peak in peaks):
            raise _AlreadyFound
        return value, gradient

    for start in starts:
        with suppress(_AlreadyFound):
            peaks.append(maximise(unexplored, start, ranges, tolerance))
    return max(peaks, key=lambda peak: peak.value)


def maximise(density: Density, start: np.ndarray, ranges: np.ndarray, tolerance: float) -> Peak:
    """The peak above a start. Gains are measured from there, in units of its gradient."""
    start = np.clip(start, *ranges.T)
    base, first = density(start)
    if not np.isfinite(base):
        return Peak(-np.inf, start)
    # The first step then changes no hyperparameter by more than a third.
    unit = max(3 * np.abs(first).max(), 1.0)
    gains = [0.0]

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = (base, first) if np.array_equal(logs, start) else density(logs)
        return ((base - value) / unit if np.isfinite(value) else 1.0), -slope / unit

    def check(intermediate_result: OptimizeResult) -> None:
        gains.append(-intermediate_result.fun * unit)
        if len(gains) > 2 and gains[-1] - gains[-3] < tolerance:
            raise StopIteration

    options = {"ftol": 0.0, "gtol": tolerance / unit, "maxiter": _MOST_STEPS, "maxls": 8}
    found = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=ranges, callback=check, options=options
    )
    if found.nit >= _MOST_STEPS:
        message = "The search for hyperparameters did not settle. Fix some, or give them priors."
        warnings.warn(message, UnreliableWarning, stacklevel=2)
    return Peak(base - found.fun * unit, found.x)


def some_rows(x: np.ndarray, count: int) -> np.ndarray:
    """Half from all over and half from one neighbourhood, to show both long and short lengths."""
    if len(x) <= count:
        return np.arange(len(x))
    spread = np.random.default_rng(0).choice(len(x), count // 2, replace=False)
    gaps = (x - x[spread[0]]) / np.maximum(x[spread].std(0), 1e-300)
    return np.union1d(spread, np.argpartition(np.vecdot(gaps, gaps), count // 2)[: count // 2])


def pilot_sees_all(solver: type[Solver], rows: int) -> bool:
    """Whether `pilot` finds the final peak, so that nothing is left to refine."""
    return solver in (Exact, Kalman) and rows <= _PILOT_ROWS[solver.name]


def pilot(space: Hyperparameters, solver: type[Solver], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The best peak that several starts reach on some of the rows."""
    tolerance = _TOLERANCE if pilot_sees_all(solver, len(x)) else _PILOT_TOLERANCE
    solver = Kalman if solver is Kalman else Exact
    rows = some_rows(x, _PILOT_ROWS[solver.name])
    x, y = x[rows], y[rows]

    @cache
    def evidence(start: tuple[float, ...]) -> float:
        return log_evidence(space, solver, x, y, np.array(start))

    with one_blas_thread():
        options = ([tuple(space.start(length, noise)) for noise in _NOISES] for length in _LENGTHS)
        starts = sorted({max(pair, key=evidence) for pair in options})
        best = sorted(starts, key=evidence, reverse=True)[:_PILOT_STARTS]
        density = log_density(space, solver, x, y)
        peak = highest_peak(density, map(np.array, best), space.log_ranges, tolerance)
    if not np.isfinite(peak.value):
        raise Singular
    return peak.logs


def refined(
    space: Hyperparameters,
    solver: type[Solver],
    x: np.ndarray,
    y: np.ndarray,
    logs: np.ndarray,
    roughly: bool = False,
) -> np.ndarray:
    """The peak for all rows, from that of a pilot."""
    density = log_density(space, solver, x, y)
    tolerance = _ROUGH_TOLERANCE if roughly or solver.name == "inducing" else _TOLERANCE
    for _ in range(12):
        value, logs = maximise(density, logs, space.log_ranges, tolerance)
        if np.isfinite(value) or space.open[-1].name != "noise_sd":
            break
        logs[-1] += 1.0  # more rows need more noise to keep the matrix positive definite
    return logs


def posterior(
    space: Hyperparameters, x: np.ndarray, y: np.ndarray, seed: int | np.random.Generator
) -> "Posterior":
    """The engine's posterior of the open hyperparameters, with the function integrated out."""
    from posteriori.posterior.fitting import fit

    if len(x) > MOST_SAMPLED_ROWS:
        raise ModelError(
            f"hyperparameters='posterior' takes at most {MOST_SAMPLED_ROWS:,} rows, not "
            f"{len(x):,}. So many settle them well: use hyperparameters='evidence'."
        )

    def process(m: Any) -> None:
        for slot in space.open:
            prior = slot.prior
            wide = prior.batch_shape != np.shape(slot.size)
            setattr(m, slot.title, prior.per(len(slot.size)) if wide else prior)
        kernel, noise_sd = space.filled([getattr(m, slot.title) for slot in space.open])
        cov = kernel(x) + noise_sd**2 * np.eye(len(x))
        m.observe(y, MultivariateNormal(np.zeros(len(x)), cov=cov), name="y")

    return fit(process, {}, seed=seed, draws=500)

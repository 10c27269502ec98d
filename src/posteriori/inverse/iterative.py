"""Large problems with Gaussian priors, from products with A and its transpose alone.

With B = weights·A / noise and S = R / sd, the posterior precision is Q = B'B + S'S. The mean, a
draw and a probe of the variances each take one solve of Q x = b, by conjugate gradients.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from posteriori.distributions import LogNormal, Normal
from posteriori.errors import UnreliableError
from posteriori.inference.settings import Settings
from posteriori.inverse.inputs import require_transpose
from posteriori.inverse.priors import Smooth
from posteriori.inverse.problem import Problem
from posteriori.inverse.reconstruction import Found
from posteriori.progress import progress_bar

# Errors of a solve in the norm of Q, which bounds each element's error in its own sds.
_FINE = 1e-5  # for the mean, which is reported as exact
_COARSE = 0.03  # for draws and for estimates of sds, which have larger errors of their own
_MOST_ITERATIONS = 20_000
_SD_ERROR = 0.1
_PROBES = 8  # of a trace
_MOST_SCALE_STEPS = 60
_WIDEST_SCALE = 0.2  # the sd of a log scale up to which its uncertainty hardly reaches x


@dataclass(frozen=True, eq=False)
class _System:
    """Q for one problem. `power` is the diagonal of A'WA, in the basis of the preconditioner."""

    problem: Problem
    weights: np.ndarray
    power: np.ndarray
    log_scales: np.ndarray

    @cached_property
    def _factors(self) -> tuple[np.ndarray, float]:
        noise, sd = np.exp(self.log_scales)
        return self.weights / noise, 1 / sd

    @cached_property
    def _diagonal(self) -> np.ndarray:
        prior, (noise, sd) = self.problem.prior, np.exp(self.log_scales)
        if isinstance(prior, Smooth):
            return self.power / noise**2 + prior.spectrum(self.problem.size) / sd**2
        return self.power / noise**2 + (self.problem.root.diagonal() / sd) ** 2

    def whitened(self, y: np.ndarray) -> np.ndarray:
        return self._factors[0] * y

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """B x and S x."""
        return self.whitened(self.problem.A @ x), self._factors[1] * (self.problem.root @ x)

    def back(self, u: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
        """B'u + S'v."""
        map_transposed, root_transposed = self.problem.transposes
        total = np.array(map_transposed @ self.whitened(u), float)
        return total if v is None else total + self._factors[1] * (root_transposed @ v)

    def _precondition(self, r: np.ndarray) -> np.ndarray:
        if not isinstance(self.problem.prior, Smooth):
            return r / self._diagonal
        from scipy.fft import dctn, idctn

        in_cosines = dctn(r.reshape(self._diagonal.shape), norm="ortho") / self._diagonal
        return idctn(in_cosines, norm="ortho", overwrite_x=True).ravel()

    def solve(self, b: np.ndarray, tolerance: float) -> np.ndarray:
        """Q⁻¹b. SciPy's version stops on the residual, which hides errors where sds are wide."""
        x, r = np.zeros_like(b), b.copy()
        step = z = self._precondition(r)
        squares = r @ z
        least = max(tolerance**2, 1e-28 * squares)
        # Each step lowers the squared error by a known gain, so the latest gains estimate it.
        gains: deque[float] = deque()
        for iteration in range(_MOST_ITERATIONS):
            if squares == 0 or (iteration and max(squares, sum(gains)) < least):
                return x
            image = self.back(*self.forward(step))
            length = squares / (step @ image)
            if not length > 0:
                break
            x += length * step
            r -= length * image
            gains.append(length * squares)
            if len(gains) > 1 + iteration // 5:
                gains.popleft()
            z = self._precondition(r)
            squares, before = r @ z, squares
            step = z + squares / before * step
        raise UnreliableError(
            "Conjugate gradients did not converge, so the posterior is far wider in some "
            "directions than in others. Give the prior a smaller sd or a lower order."
        )

    def deviation(self, rng: np.random.Generator) -> np.ndarray:
        """A draw about the mean: the right side has the covariance Q, so the solution has Q⁻¹."""
        u, v = (
            rng.standard_normal(matrix.shape[0]) for matrix in (self.problem.A, self.problem.root)
        )
        return self.solve(self.back(u, v), _COARSE)

    def mean(self, y: np.ndarray, tolerance: float = _FINE) -> np.ndarray:
        return self.solve(self.back(self.whitened(y)), tolerance)


def _system(problem: Problem, which: int, rng: np.random.Generator) -> _System:
    """Blurring and differencing are both nearly diagonal in the cosine basis."""
    from scipy.fft import dctn
    from scipy.ndimage import uniform_filter

    weights, layout = problem.weights_of(which), problem.prior.layout(problem.size)
    smooth, power = isinstance(problem.prior, Smooth), np.zeros(layout)
    for _ in range(32):
        back = (problem.transposes[0] @ (weights * _signs(rng, len(weights)))).reshape(layout)
        power += (dctn(back, norm="ortho") if smooth else back) ** 2 / 32
    if smooth:
        power = np.maximum(uniform_filter(power, 3), power / 3 ** len(layout))
    elif problem.measured[which] < problem.size / 2:
        power[:] = 0  # most eigenvalues are the prior's, and then stay in one cluster
    else:  # differences that may be chance would only spread the eigenvalues
        usual = np.median(power)
        power = np.where((usual / 4 < power) & (power < 4 * usual), usual, power)
    centres = np.array([problem.noise.centre[which], problem.sd.centre[which]])
    return _System(problem, weights, power, centres)


def mean_map(
    problem: Problem, which: int, log_scales: np.ndarray, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """The map from whitened measurements to the posterior mean, at these scales."""
    system = replace(_system(problem, which, rng), log_scales=log_scales)
    return lambda y: system.solve(system.back(y), 1e-3)


def _signs(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    return 2.0 * rng.integers(2, size=shape) - 1


def _learn_scales(
    system: _System, which: int, rng: np.random.Generator
) -> tuple[_System, np.ndarray]:
    """The system at the mode of the log scales, and their covariance (inf if none was found).

    Newton's method on the evidence, with the average information of Gilmour, Thompson and Cullis
    (1995) as its curvature. The trace that counts the well-measured directions is probed.
    """
    problem, y, centres = system.problem, system.problem.y[which], system.log_scales
    spreads = np.array([problem.noise.spread, problem.sd.spread])
    free, covariance = spreads > 0, np.zeros((2, 2))
    probes = _signs(rng, (_PROBES, len(y)))
    reach, last = 1.0, np.zeros(2)
    for _ in range(_MOST_SCALE_STEPS):
        fitted, rough = system.forward(system.mean(y, 1e-3))
        left = system.whitened(y) - fitted
        *traces, absorbed = (b @ system.solve(b, 1e-2) for b in map(system.back, (*probes, left)))
        settled, misfit, penalty = np.mean(traces), left @ left, rough @ rough
        slope = np.array(
            [misfit - problem.measured[which] + settled, penalty - settled + problem.flat_count]
        )
        slope = slope[free] - (system.log_scales - centres)[free] / spreads[free] ** 2
        curvature = 2 * np.array([[misfit - absorbed, absorbed], [absorbed, penalty - absorbed]])
        curvature = curvature[np.ix_(free, free)] + np.diag(spreads[free] ** -2.0)
        step = np.zeros(2)
        step[free] = np.linalg.solve(curvature, slope)
        reach /= 1.5 if step @ last < 0 else 1
        last = step * min(1, reach / max(np.abs(step).max(), 1e-300))
        system = replace(system, log_scales=system.log_scales + last)
        if step[free] @ slope < 0.01:
            # The probes' own error adds at most 1/_PROBES of the variance.
            covariance[np.ix_(free, free)] = np.linalg.inv(curvature) * (1 + 1 / _PROBES)
            return system, covariance
    return system, np.diag(np.where(free, np.inf, 0))


def _sds(
    system: _System, rng: np.random.Generator, report: Callable[[float], None]
) -> tuple[np.ndarray, str]:
    """Each element's sd within `_SD_ERROR`, and how it was found.

    One solve probes all elements of a sparse lattice at once, and errs only by their correlations.
    The lattice is widened until two agree. If correlations reach too far for that, draws serve,
    whose error is known whatever the posterior.
    """
    size = system.problem.size
    layout = system.problem.prior.layout(size)

    def from_draws(count: int) -> np.ndarray:
        total = np.zeros(size)
        for k in range(count):
            total += system.deviation(rng) ** 2
            report(k / count)
        return np.sqrt(total / count)

    # An sd from N draws errs by 1/√(2N), and the worst of them all by this many times that.
    enough = math.ceil((math.sqrt(2 * math.log(size)) + 1) ** 2 / (2 * _SD_ERROR**2))
    rough, before, spacing = from_draws(8), None, 4
    for wanted in itertools.count(4):
        spacing = max(round(2 ** (wanted / len(layout))), spacing) + 1
        spacings = np.minimum(spacing, layout)
        if (solves := int(spacings.prod())) > enough / 2:
            break
        remainders = [index % gap for index, gap in zip(np.indices(layout), spacings, strict=True)]
        lattices = np.ravel_multi_index(remainders, tuple(spacings)).ravel()
        probe, variances = _signs(rng, size) / rough, np.empty(size)
        for k in range(solves):
            own = lattices == k
            variances[own] = system.solve(probe * own, _COARSE)[own] / probe[own]
            report(k / solves)
        sds = np.sqrt(np.maximum(variances, 0))
        if before is not None and (np.abs(sds - before) < _SD_ERROR * sds).all():
            change = np.abs(before / sds - 1).max()
            return sds, (
                f"Probed the sds with {solves} solves; none is more than {change:.1%} from what a "
                "coarser probing gave."
            )
        before = sds
    return from_draws(enough), f"Took the sds from {enough} draws, each within {_SD_ERROR:.0%}."


def by_conjugate_gradients(problem: Problem, settings: Settings) -> Found:
    """Means and sds at once, and joint draws when they are first asked for."""
    require_transpose(problem.A)
    shape, centre = (settings.chains, settings.draws), problem.prior.centre(problem.size)
    means, sds = np.empty((2, problem.count, problem.size))
    log_scales, widths = np.empty((*shape, problem.count, 2)), np.empty((problem.count, 2))
    systems: list[_System] = []
    problems, how = [], ""
    with progress_bar("Probing", settings.progress) as report:
        for which in range(problem.count):
            rng, covariance = settings.generator("search", which), np.zeros((2, 2))
            same = which > 0 and len(problem.weights) == 1 and not problem.learned
            system = systems[0] if same else _system(problem, which, rng)
            if problem.learned:
                system, covariance = _learn_scales(system, which, rng)
            covariance = np.minimum(covariance, 100)
            widths[which] = np.sqrt(np.diag(covariance))
            log_scales[:, :, which] = rng.multivariate_normal(system.log_scales, covariance, shape)
            problems += [
                f"{problem.name_of(which)}The measurements do not settle {name!r} to within "
                f"{_WIDEST_SCALE:.0%}, as a problem of this size needs. State it, or give it a "
                "tighter prior."
                for name, width in zip(("noise_sd", "prior_sd"), widths[which], strict=True)
                if width > _WIDEST_SCALE
            ]
            means[which] = centre + system.mean(problem.y[which])
            sds[which], how = (sds[0], how) if same else _sds(system, rng, report)
            systems.append(system)

    @cache
    def draws(name: str) -> np.ndarray:
        if name != "x":
            return np.exp(log_scales[..., int(name == "prior_sd")])
        x, rng = np.empty((*shape, problem.count, problem.size)), settings.generator("draws")
        for index in np.ndindex(x.shape[:3]):
            system, mean = systems[index[2]], means[index[2]]
            if problem.learned:
                system = replace(system, log_scales=log_scales[index])
                mean = centre + system.mean(problem.y[index[2]], _COARSE)
            x[index] = mean + system.deviation(rng)
        return x

    modes = np.array([at_mode.log_scales for at_mode in systems])
    exact: dict = {"x": (Normal, means, sds)}
    steps = ["Found the mean by conjugate gradients.", how]
    for k, name in enumerate(("noise_sd", "prior_sd")):
        if name in problem.learned:
            exact[name] = LogNormal, modes[:, k], widths[:, k]
            steps.insert(0, f"Set {name} to its mode, known to {widths[:, k].max():.1%}.")
    return Found("cg", draws, steps, problems[:3], exact)

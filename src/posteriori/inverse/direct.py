"""Gaussian priors by one factorisation, which serves all problems and all values of the scales.

The generalised SVD gives a basis x = V z in which A'A and R'R are both diagonal. Each z is then
one normal mean, measured once, and the unknown scales are a model of one or two numbers.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from posteriori import linalg
from posteriori.blas import one_blas_thread
from posteriori.conjugate import NormalMean
from posteriori.distributions import Normal
from posteriori.errors import UnreliableError
from posteriori.inference.settings import Settings
from posteriori.inverse.problem import Problem
from posteriori.inverse.reconstruction import Found
from posteriori.posterior.fitting import fit
from posteriori.posterior.posterior import Posterior
from posteriori.progress import progress_bar

_ROUNDING = 1e-15


class _Diagonal(NamedTuple):
    """For the problems `which`: target = seen·z + noise, and held·z has the prior's sd."""

    which: np.ndarray
    basis: np.ndarray
    seen: np.ndarray
    held: np.ndarray
    target: np.ndarray
    rest: np.ndarray

    def belief(
        self, target: np.ndarray, noise: float | np.ndarray, sd: float | np.ndarray
    ) -> NormalMean:
        """The posterior of z. The scales broadcast with `target`."""
        with np.errstate(divide="ignore"):
            prior = NormalMean(np.zeros_like(target), sd / self.held, noise_sd=noise)
        estimates = target / np.where(self.seen > 0, self.seen, 1.0)
        return prior.update(estimates, weights=np.broadcast_to(self.seen**2, target.shape))


def by_factorising(problem: Problem, settings: Settings) -> Found:
    """Exact with known scales; otherwise exact given each draw of them."""
    shape, centre = (settings.chains, settings.draws), problem.prior.centre(problem.size)
    scales = {name: np.empty((*shape, problem.count)) for name in problem.learned}
    means, sds = np.empty((2, problem.count, problem.size))
    method, steps, problems = "exact", ["Factorised A and the prior together."], []
    with progress_bar("Solving", settings.progress) as report:
        done = 0
        for part in _diagonalised(problem):
            if not scales:
                z = part.belief(part.target, 1.0, 1.0)
                means[part.which] = centre + z.mean @ part.basis.T
                sds[part.which] = np.linalg.norm(part.basis * z.sd[0], axis=1)
                continue
            for row, which in enumerate(part.which):
                post = _learn_scales(problem, part, row, settings)
                for name, values in scales.items():
                    # A run that was extended is thinned to the length of the others.
                    kept = np.linspace(0, post[name].draws.shape[1] - 1, shape[1]).astype(int)
                    values[..., which] = post[name].draws[:, kept]
                method = "nuts" if "nuts" in (method, post.method) else post.method
                problems += [problem.name_of(which) + message for message in post.problems]
                report((done := done + 1) / problem.count)
    if scales:
        steps.append(f"Integrated x out, and drew {' and '.join(scales)} by the {method} method.")
    steps.append(f"The posterior of x is normal{' given each such draw' * bool(scales)}.")

    @cache
    def draws(name: str) -> np.ndarray:
        if name in scales:
            return scales[name]
        x, rng = np.empty((*shape, problem.count, problem.size)), settings.generator("draws")
        with one_blas_thread():
            for part in _diagonalised(problem):
                for which, target in zip(part.which, part.target, strict=True):
                    noise, sd = (
                        scales[scale][..., which, None] if scale in scales else 1.0
                        for scale in ("noise_sd", "prior_sd")
                    )
                    z = part.belief(target + 0 * noise * sd, noise, sd).marginal()
                    x[:, :, which] = centre + z.draw(rng, (*shape, problem.size)) @ part.basis.T
        return x

    return Found(method, draws, steps, problems[:3], {} if scales else {"x": (Normal, means, sds)})


def _diagonalised(problem: Problem) -> Iterator[_Diagonal]:
    """One part for each set of problems that have the same weights."""
    size = problem.size
    root = linalg.add_rows(np.zeros((size, size)), problem.root.toarray())
    groups: dict[bytes, list[int]] = {}
    for which in range(problem.count):
        groups.setdefault(problem.weights_of(which).tobytes(), []).append(which)
    for members in map(np.array, groups.values()):
        weights = problem.weights_of(members[0])
        # Rounding errors are smallest where the ratio of the scales is near this guess.
        balance = np.exp(np.median((problem.noise.centre - problem.sd.centre)[members]))
        stacked, triangle = np.linalg.qr(
            np.vstack([weights[:, None] * problem.matrix, balance * root])
        )
        upper, lower = stacked[:-size], stacked[-size:]
        left, values, right = np.linalg.svd(upper, full_matrices=len(upper) < size)
        held = np.linalg.norm(lower @ right.T, axis=0) / balance
        held[np.argsort(held)[: problem.flat_count]] = 0
        y = problem.y[members] * weights
        left = left[:, values > _ROUNDING]
        seen, target = np.zeros(size), np.zeros((len(members), size))
        rank = left.shape[1]
        seen[:rank], target[:, :rank] = values[:rank], y @ left
        rest = np.sum((y - target[:, :rank] @ left.T) ** 2 + (_ROUNDING * y) ** 2, axis=1)
        yield _Diagonal(members, linalg.solve_upper(triangle, right).T, seen, held, target, rest)


def _learn_scales(problem: Problem, part: _Diagonal, row: int, settings: Settings) -> Posterior:
    which = part.which[row]
    used = (part.seen > 0) & (part.held > 0)
    gain, target = (part.seen[used] / part.held[used]) ** 2, part.target[row, used]
    unexplained = problem.measured[which] - np.count_nonzero(part.seen)

    def scales(m: Any) -> None:
        for name, scale in problem.learned.items():
            setattr(m, name, scale.prior(which))
        noise = m.noise_sd if problem.noise.spread else 1.0
        sd = m.prior_sd if problem.sd.spread else 1.0
        if used.any():
            m.factor(Normal(0, np.sqrt(noise**2 + sd**2 * gain)).log_density(target))
        if problem.noise.spread:
            m.factor(-unexplained * np.log(noise) - part.rest[row] / (2 * noise**2))

    seed = settings.generator("search", int(which))
    try:
        return fit(scales, seed=seed, chains=settings.chains, draws=settings.draws, progress=False)
    except UnreliableError as error:
        return error.posterior

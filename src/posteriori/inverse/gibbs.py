"""Gibbs sampling of many bounded or sparse problems, each run for as long as it needs."""

import math
from functools import partial

import numpy as np

from posteriori import linalg
from posteriori.inference.convergence import Convergence, convergence, describe
from posteriori.inference.settings import Settings
from posteriori.inverse import moves
from posteriori.inverse.priors import Sparse, SumToOne
from posteriori.inverse.problem import Problem
from posteriori.inverse.reconstruction import Found
from posteriori.methods.threads import Workers
from posteriori.model.names import scalar_names
from posteriori.progress import progress_bar

_WARM_UP = (3, 3, 4, 6, 10, 16)  # draws between one choice of directions and the next
_DIRICHLET_WARM_UP = 50  # draws
_COOLING = 0.85  # the factor on the noise at each step
_MOST_COOLING = 100  # steps
_THINNING = (1, 3, 10, 30, 100, 300)  # sweeps per draw, in each attempt
_MOST_WORK = 4e11  # multiplications for one problem, in an attempt after the first
_BLOCK_NUMBERS = 2_000_000
_RIVALS = 6
_RARE = 0.01  # the share of draws below which an element of a sparse x counts as 0


class _Block:
    """The chains of some problems."""

    def __init__(
        self, problem: Problem, which: np.ndarray, generators: list[np.random.Generator]
    ) -> None:
        self.problem, self.generators = problem, generators
        prior, size, count = problem.prior, problem.size, len(which)
        design, target, rest = problem.reduced(which)
        root = linalg.triangular(problem.root.toarray())
        self.ends = (size, size + target.shape[1], size + target.shape[1] + len(root))
        # The change in [x, residual, R x] for a unit of each element.
        self.units = np.empty((count, size, self.ends[2]))
        for part, values in zip(self._parts, (np.eye(size), -design.mT, root.T), strict=True):
            self.units[..., part] = values

        squares = rest + np.vecdot(target, target)
        self.length_y = np.sqrt(squares)
        rank = 0 if isinstance(prior, Sparse) else size - problem.flat_count
        self.scale_terms = np.zeros((count, 2, 4))
        for k, scale in enumerate((problem.noise, problem.sd)):
            self.scale_terms[:, k, moves.CENTRE] = scale.centre[which]
            self.scale_terms[:, k, moves.SPREAD] = scale.spread
        self.scale_terms[:, 0, moves.COUNT] = problem.measured[which]
        self.scale_terms[:, 1, moves.COUNT] = rank
        # Rounding errors count as noise, which keeps an exact fit from driving it to 0.
        self.scale_terms[:, 0, moves.REST] = rest + 1e-24 * np.where(squares > 0, squares, 1.0)

        x = np.array([rng.standard_exponential((count, size)) for rng in generators])
        if isinstance(prior, SumToOne):
            x /= x.sum(-1, keepdims=True)
        else:
            x *= 0 if isinstance(prior, Sparse) else problem.typical_x[which, None] / size**0.5
        self.states = np.ascontiguousarray(np.vecmat(x, self.units))
        self.states[..., self._parts[1]] += target
        self.scales = np.tile(np.exp(self.scale_terms[..., moves.CENTRE]), (len(x), 1, 1))
        self.directions = self.units
        self.dirichlet: list[moves.Dirichlet | None] = [None] * len(x)
        if isinstance(prior, SumToOne) and (powers := prior.concentrations(size)).min() < 1:
            self.dirichlet = [(powers.copy(), np.empty((size + 1, self.ends[2]))) for _ in x]
        self.sparsity: list[moves.Sparsity | None] = [None] * len(x)
        if isinstance(prior, Sparse):
            shared = prior.log_odds(size), _rivals(design if design.ndim == 2 else design[0])
            self.sparsity = [(*shared, moves.sparse_workspace(self.ends[2])) for _ in x]

    @property
    def _parts(self) -> list[slice]:
        return [slice(*pair) for pair in zip((0, *self.ends), self.ends, strict=False)]

    def warm_up(self, thin: int, workers: Workers) -> None:
        if isinstance(self.problem.prior, Sparse):
            return self._search(thin, workers)
        if self.dirichlet[0] is not None:  # its moves find their own directions
            self.run(_DIRICHLET_WARM_UP, thin, workers)
            return None
        usual = self.states[..., : self.ends[0]].mean(0)
        for draws in _WARM_UP:
            self._aim(usual)
            usual = self.run(draws, thin, workers)[:, : self.ends[0]].mean((2, 3))
        self._aim(usual)

    def _search(self, thin: int, workers: Workers) -> None:
        """Find the main modes of a sparse x.

        The noise is cooled from a level at which nothing is on, so that the strongest elements
        enter first. Where chains then explain y differently, their average holds each explanation
        with no barrier between them, and every chain settles from it on its own.
        """
        heat = self.length_y
        for _ in range(_MOST_COOLING):
            self.run(4, thin, workers, heat)
            if (heat < self.scales[..., 0].min(0)).all():
                break
            heat = heat * _COOLING
        for _ in range(2):
            self.run(20, thin, workers)
            self.states[:] = self.states.mean(0)
        self.run(40, thin, workers)

    def _aim(self, usual: np.ndarray) -> None:
        """Choose directions along which the posterior is nearly independent.

        They whiten a normal in which each bound acts as a precision of 1/x². They are triangular,
        with the most confined element first, so that its bound blocks only its own direction.
        """
        size, weights = self.ends[0], np.mean(self.scales, axis=0) ** -1.0
        images = self.units.copy()
        images[..., self._parts[0]] /= np.maximum(usual, 1e-14 * usual.max(1)[:, None])[:, None]
        images[..., self._parts[1]] *= weights[:, :1, None]
        images[..., self._parts[2]] *= weights[:, 1:, None]
        freedom = usual * np.linalg.norm(images, axis=2)
        order = np.argsort(-freedom, axis=1)[..., None]
        units, images = (np.take_along_axis(rows, order, 1) for rows in (self.units, images))
        if isinstance(self.problem.prior, SumToOne):  # the freest share makes up the sum
            units, images = (rows[:, 1:] - rows[:, :1] for rows in (units, images))
        directions = np.linalg.inv(np.linalg.qr(images.mT, mode="r")).mT @ units
        if isinstance(self.problem.prior, SumToOne):
            rounding = directions[..., :size].sum(-1, keepdims=True)
            directions -= rounding * np.take_along_axis(self.units, order[:, :1], 1)
        self.directions = directions

    def run(
        self, draws: int, thin: int, workers: Workers, heat: float | np.ndarray = 0.0
    ) -> np.ndarray:
        """More draws, shaped (problem, scalar, chain, draw), with noise of at least `heat`."""
        chains, count = self.states.shape[:2]
        out = np.empty((count, self.ends[0] + len(self.problem.learned), chains, draws))
        stop = np.zeros(1, np.int64)
        shared = self.directions, self.ends, self.scale_terms, heat * np.ones(count)
        jobs = [
            partial(
                moves.run_chain,
                *(self.generators[k], self.states[k], self.scales[k], *shared),
                *(bool(self.problem.prior.nonnegative), self.sparsity[k], self.dirichlet[k]),
                *(thin, out, k, stop),
            )
            for k in range(chains)
        ]
        work = 3 * chains * draws * thin * self.directions.size
        workers.run(jobs, work, stop=lambda: stop.fill(1))
        return out


def _rivals(design: np.ndarray) -> np.ndarray:
    """For each element, those whose columns are most like its own."""
    columns = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    likeness = np.abs(columns.T @ columns)
    np.fill_diagonal(likeness, -1)
    return np.ascontiguousarray(np.argsort(-likeness, axis=1)[:, :_RIVALS])


def short_run(
    problem: Problem, which: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Unchecked draws of x from one chain of some problems, shaped (problem, element, draw)."""
    block = _Block(problem, which, [rng])
    with Workers(1) as workers:
        block.warm_up(1, workers)
        return block.run(draws, 1, workers)[:, : problem.size, 0]


def by_gibbs(problem: Problem, settings: Settings) -> Found:
    """Problems that fail the checks are run afresh, with more sweeps between their draws."""
    size, shape = problem.size, (settings.chains, settings.draws)
    out = np.empty((problem.count, size + len(problem.learned), *shape))
    per_block = max(_BLOCK_NUMBERS // (out[0].size + size * (3 * size + problem.A.shape[0])), 1)
    rhat, ess = np.empty((2, problem.count))
    pending = np.arange(problem.count)
    steps = [f"Ran Gibbs sampling in {shape[0]} chains of {shape[1]} draws."]
    with (
        Workers(settings.threads) as workers,
        progress_bar("Sampling", settings.progress) as report,
    ):
        for attempt, thin in enumerate(_THINNING):
            if attempt:
                if not len(pending) or thin * math.prod(shape) * 9 * size**2 > _MOST_WORK:
                    break
                steps.append(
                    f"The chains mixed slowly{_among(pending, problem)}, and were run again with "
                    f"{thin} sweeps a draw."
                )
            failed: list[int] = []
            problems: list[str] = []
            for first in range(0, len(pending), per_block):
                which = pending[first : first + per_block]
                streams = [settings.generator("chains", attempt, first, k) for k in range(shape[0])]
                block = _Block(problem, which, streams)
                block.warm_up(thin, workers)
                out[which] = draws = block.run(shape[1], thin, workers)
                scalars = draws.reshape(-1, *shape).transpose(1, 2, 0)
                found = _convergence(scalars, workers)
                rhat[which] = found.rhat.reshape(len(which), -1).max(1)
                ess[which] = found.ess.reshape(len(which), -1).min(1)
                failed.extend(which[np.unique(found.failing // out.shape[1])])
                if len(found.failing) and not problems:
                    problems = describe(found, scalars, _names(problem, which))
                report((first + len(which)) / len(pending))
            pending = np.array(failed)
    if not problems:
        steps.append(
            f"Checked {out[..., 0, 0].size:,} unknowns: R-hat at most {rhat.max():.3f}, and at "
            f"least {ess.min():.0f} effective draws."
        )
    elif problem.batch:
        problems.append(f"The checks failed{_among(pending, problem)}.")
    if problems and isinstance(problem.prior, Sparse):
        problems.append(
            "Probably several sparse x explain y, with no path between them. Merge columns of "
            "A that look alike, add measurements, or use NonNegative or Gaussian."
        )
    arranged = out.transpose(2, 3, 0, 1)
    columns = {name: arranged[..., size + k] for k, name in enumerate(problem.learned)}
    return Found("gibbs", {"x": arranged[..., :size], **columns}.__getitem__, steps, problems)


def _convergence(draws: np.ndarray, workers: Workers) -> Convergence:
    """An element of a sparse x that is 0 in nearly every draw passes: its interval is 0 to 0."""
    total = draws[..., 0].size
    judged = np.flatnonzero(np.count_nonzero(draws, axis=(0, 1)) > _RARE * total)
    if len(judged) == draws.shape[2]:
        return convergence(draws, total, workers)
    rhat, ess = np.ones(draws.shape[2]), np.full(draws.shape[2], float(total))
    if not len(judged):
        return Convergence(rhat, ess, judged, 0.0)
    found = convergence(draws[..., judged], total, workers)
    rhat[judged], ess[judged] = found.rhat, found.ess
    return Convergence(rhat, ess, judged[found.failing], found.shortfall)


def _among(which: np.ndarray, problem: Problem) -> str:
    return f" in {len(which):,} of {problem.count:,} problems" if problem.batch else ""


def _names(problem: Problem, which: np.ndarray) -> list[str]:
    """The names that the result gives to the scalars of some problems."""
    layout, names = problem.prior.layout(problem.size), []
    for number in which:
        own = [[int(k)] for k in np.unravel_index(number, problem.batch)]
        names += scalar_names("x", (1,) * len(own) + layout, (*own, *[None] * len(layout)))
        for name in problem.learned:
            names += scalar_names(name, (1,) * len(own), tuple(own))
    return names

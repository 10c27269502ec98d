"""Laplace's method with its importance check, where each look at the likelihood is a pass."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.codegen.kernel import Kernel
from posteriori.data import Table
from posteriori.data.batches import Batches
from posteriori.inference.batched.chunks import Chunks
from posteriori.inference.batched.refusals import unbatchable
from posteriori.inference.density.unconstrained import Space
from posteriori.inference.routes.approximations import corrected
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.modes.laplace import mode_in_few_passes, mode_near
from posteriori.methods.rows import at_rows
from posteriori.model import Model, coordinates_of

MOST_COORDINATES = 500


@dataclass(frozen=True, eq=False, kw_only=True)
class _Passes(Space):
    """The density of all rows. `made` has the number of points of each pass so far."""

    batches: Batches
    chunks: Chunks
    made: list[int] = field(default_factory=list)

    def heights(self, points: np.ndarray, threads: int | None = 1) -> np.ndarray:
        return self.at(points, False, threads)[:, 0]

    def at(self, points: np.ndarray, slopes: bool, threads: int | None) -> np.ndarray:
        """For each point the log density and, with `slopes`, its gradient after it."""
        self.made.append(len(points))
        task = partial(
            _likelihood, self.chunks, points, slopes, 1 if self.batches.spread else threads
        )
        total = self.batches.fold(self.chunks.stand_ins.names, task, operator.add)
        prior = Kernel(self.coordinates.log_prior, self.coordinates.x)
        return total + _evaluated(prior, points, slopes, 1)


def _likelihood(
    chunks: Chunks, points: np.ndarray, slopes: bool, threads: int | None, batch: Table
) -> np.ndarray:
    def of(chunk: Table) -> np.ndarray:
        coordinates = coordinates_of(chunks.model(chunk))
        return _evaluated(
            Kernel(coordinates.log_likelihood, coordinates.x), points, slopes, threads
        )

    return np.sum([of(each) for each in chunks.of(batch)], axis=0)


def _evaluated(kernel: Kernel, points: np.ndarray, slopes: bool, threads: int | None) -> np.ndarray:
    gradients = np.zeros((len(points), kernel.size * slopes))
    return np.column_stack(
        [at_rows(kernel, points, gradients if slopes else None, threads), gradients]
    )


def require_few_unknowns(model: Model) -> None:
    """Refuse a model whose curvature would take too long to measure."""
    if (size := coordinates_of(model).x.size) > MOST_COORDINATES:
        raise unbatchable(
            f"it has no sufficient statistics, and {size:,} unknowns are more than the "
            f"{MOST_COORDINATES} that Laplace's method takes here",
            "Use fewer groups",
        )


@one_blas_thread()
def by_passes(
    model: Model, sample: Model, batches: Batches, chunks: Chunks, settings: Settings
) -> Solution:
    """Newton's method on all rows, from the mode of a `sample` of them."""
    small = Space(coordinates_of(sample))
    start = mode_near(small.target, small.starts(settings)[0]).gaussian
    space = _Passes(coordinates_of(model), batches=batches, chunks=chunks)

    def one_pass(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = space.at(points, True, settings.threads)
        return found[:, 0], found[:, 1:]

    mode = mode_in_few_passes(one_pass, start)
    step = (
        "Fitted a Gaussian to the curvature at the mode, in unconstrained coordinates, which took "
        f"{len(space.made)} more pass{'es' * (len(space.made) > 1)}."
    )
    solution = corrected("laplace", space, mode.gaussian, step, settings, mode.converged)
    remedy = "Fit the rows in memory, as posteriori.data.read_table(data), where chains can run."
    problems = tuple(each.replace("Leave method= out.", remedy) for each in solution.problems)
    return replace(solution, problems=problems, state=None)

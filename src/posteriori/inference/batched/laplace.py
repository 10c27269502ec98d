"""Laplace's method on batches, where each look at the likelihood is a pass over all rows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.kernel import Kernel
from posteriori.data import Table
from posteriori.data.batches import Batches
from posteriori.formula import FormulaRecipe
from posteriori.inference.batched.chunks import Chunks
from posteriori.inference.batched.refusals import unbatchable
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.pipeline import solve_recipe
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.modes.laplace import Mode, mode_in_few_passes, mode_near
from posteriori.methods.rows import at_rows
from posteriori.model import Model, Recipe, coordinates_of

# A pass for the curvature takes two gradients for each coordinate.
MOST_COORDINATES = 500


@dataclass(frozen=True, eq=False, kw_only=True)
class _BatchedDensity(UnconstrainedDensity):
    """The density of all rows. `subsample` is the model of some, which fits in memory."""

    batches: Batches
    chunks: Chunks
    subsample: Model
    points_by_pass: list[int]

    reads_batches: ClassVar[bool] = True

    def log_densities(self, points: FloatArray, threads: int | None = 1) -> FloatArray:
        return self._one_pass(points, False, threads)[:, 0]

    def heaviest_mode(self, settings: Settings, cautious: bool) -> Mode:
        """Newton's method on all rows, from the mode of the subsample."""

        def with_gradients(points: FloatArray) -> tuple[FloatArray, FloatArray]:
            table = self._one_pass(points, True, settings.threads)
            return table[:, 0], table[:, 1:]

        small = UnconstrainedDensity(coordinates_of(self.subsample))
        start = mode_near(small.target, small.starts(settings)[0]).gaussian
        return mode_in_few_passes(with_gradients, start)

    def _one_pass(self, points: FloatArray, gradients: bool, threads: int | None) -> FloatArray:
        """For each point the log density and, with `gradients`, its gradient after it."""
        self.points_by_pass.append(len(points))
        threads = 1 if self.batches.spread else threads  # Dask's workers fill the processors
        task = partial(_log_likelihood, self.chunks, points, gradients, threads)
        log_likelihood = self.batches.fold(
            self.chunks.pseudo_observations.names, task, operator.add
        )
        log_prior = Kernel(self.coordinates.log_prior, self.coordinates.x)
        return log_likelihood + _evaluated(log_prior, points, gradients, 1)


def _log_likelihood(
    chunks: Chunks, points: FloatArray, gradients: bool, threads: int | None, batch: Table
) -> FloatArray:
    def of_chunk(chunk: Table) -> FloatArray:
        coordinates = coordinates_of(chunks.model(chunk))
        kernel = Kernel(coordinates.log_likelihood, coordinates.x)
        return _evaluated(kernel, points, gradients, threads)

    return np.sum([of_chunk(chunk) for chunk in chunks.of(batch)], axis=0)


def _evaluated(
    kernel: Kernel, points: FloatArray, gradients: bool, threads: int | None
) -> FloatArray:
    if not gradients:
        return at_rows(kernel, points, None, threads)[:, None]
    table = np.zeros(points.shape)
    return np.column_stack([at_rows(kernel, points, table, threads), table])


def require_few_unknowns(model: Model) -> None:
    """Refuse a model whose curvature would take too long to measure."""
    if (size := coordinates_of(model).x.size) > MOST_COORDINATES:
        raise unbatchable(
            f"it has no sufficient statistics, and {size:,} unknowns are more than the "
            f"{MOST_COORDINATES} that Laplace's method takes here",
            "Use fewer groups",
        )


def by_passes(
    model_of: Callable[[Recipe], Model],
    recipe: Recipe,
    sample: Table,
    batches: Batches,
    chunks: Chunks,
    settings: Settings,
) -> Solution:
    """The Gaussian at the mode of all rows, with its importance check on all rows."""
    reason = "Chose Laplace's method, since chains would need a pass over the rows for each step."
    points_by_pass: list[int] = []

    def plan_of(stated: Recipe) -> Plan:
        model = model_of(stated)
        assert isinstance(model.recipe, FormulaRecipe)
        settled = replace(chunks, recipe=replace(model.recipe, fitted=None))
        density = _BatchedDensity(
            coordinates_of(model),
            batches=batches,
            chunks=settled,
            subsample=settled.model(sample),
            points_by_pass=points_by_pass,
        )
        return Plan(model, settings, Method.LAPLACE, reason, density=density)

    solution = solve_recipe(plan_of, recipe)
    assert solution.plan is not None
    step = f"That took {len(points_by_pass)} more passes."
    # The density would hold on to the subsample, and to the file or the Dask frame.
    plan = replace(solution.plan, density=None)
    return replace(solution, steps=(*solution.steps, step), plan=plan)

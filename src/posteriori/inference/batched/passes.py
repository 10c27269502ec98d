"""A surrogate on batches, where each look at the likelihood is a pass over all rows.

A sample of the rows gives the start. One pass gives a step of Newton's method, and one compares the
surrogate with the exact density, each at all of its points together.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.codegen.batches import Batch
from posteriori.data import Table
from posteriori.data.batches import Batches
from posteriori.formula import FormulaRecipe
from posteriori.graph import Node, constant, substitute
from posteriori.graph.external import ExternalFunction, external
from posteriori.inference.batched.chunks import Chunks
from posteriori.inference.batched.refusals import unbatchable
from posteriori.inference.density.rare_rows import of_rare_rows
from posteriori.inference.density.row_blocks import Programs
from posteriori.inference.density.splitting import split_with_gradient
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.pipeline import solve_recipe
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.proposals.split import SplitDensity
from posteriori.methods.threads import Workers
from posteriori.model import Model, Recipe, coordinates_of
from posteriori.model.coordinates import add_up

# A pass for the curvature takes a gradient for each coordinate.
MOST_COORDINATES = 500
_INSTRUCTIONS_TO_READ_A_ROW = 1500  # with building its part of the model
_MOST_CHUNKS_WITH_RARE_ROWS = 100  # the polynomial stands for those of any further ones
_UNIT_OF_DIFFERENCES = 0.01  # times a coordinate's size; only the transforms are differenced

# For some chunks, the log likelihood of their rare rows and the symbol that it is an expression of
_RareRows = list[tuple[Node, Node]]


@dataclass(frozen=True, eq=False)
class _BatchedDensity(UnconstrainedDensity):
    """Its log likelihood is an external node that makes passes."""

    passes: _Passes

    reads_batches: ClassVar[bool] = True

    def of_rare_rows(self, probes: FloatArray) -> Node:
        return self.passes.of_rare_rows(probes, self.coordinates.x)

    def without_gradient(
        self, expected: int, workers: Workers
    ) -> Callable[[FloatArray], FloatArray]:
        """All the points go in one pass."""
        batch = Batch([self.coordinates.log_density], self.coordinates.x, expected)
        return lambda points: batch(points)[0]


class _Wanted(Enum):
    """What a pass finds at its points."""

    VALUES = auto()
    GRADIENTS = auto()
    CURVATURE = auto()  # gradients, as `ExternalFunction.for_curvature` allows


class _OfRows(ExternalFunction):
    """A log likelihood. `find` gives a table of each point's value, and any gradient after it."""

    has_gradient = True
    values_per_gradient = 2

    def __init__(
        self, find: Callable[[_Wanted, FloatArray], FloatArray], cost: int, overhead: int
    ) -> None:
        self._find, self.cost, self.overhead = find, cost, overhead
        self._for_gradients = _Wanted.GRADIENTS

    def values(self, points: FloatArray) -> FloatArray:
        return self._find(_Wanted.VALUES, points)[:, 0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        table = self._find(self._for_gradients, points)
        return table[:, 0], table[:, 1:]

    def for_curvature(self) -> ExternalFunction:
        expanded = copy(self)
        expanded._for_gradients = _Wanted.CURVATURE
        return expanded

    def on_threads(self, threads: int | None) -> ExternalFunction:
        return self


class _Passes(_OfRows):
    """The log likelihood of all `rows` in the batches. Each call adds to the count of `passes`."""

    def __init__(
        self, batches: Batches, chunks: Chunks, sample: Table, rows: int, threads: int | None
    ) -> None:
        self._batches, self._chunks, self.passes = batches, chunks, 0
        self._threads = 1 if batches.spread else threads  # Dask's workers fill the processors
        self._programs = Programs()
        multiple = rows / (sample.rows or 1)
        split = _likelihood_of(chunks.model(sample), threads, self._programs)
        self._of_sample = _OfRows(
            lambda wanted, points: multiple * _found(split, wanted, points),
            split.function.cost,
            split.overhead,
        )
        cost = int(multiple * split.function.cost)
        super().__init__(self._one_pass, cost, _INSTRUCTIONS_TO_READ_A_ROW * rows)

    def rough(self) -> ExternalFunction:
        return self._of_sample

    def of_rare_rows(self, probes: FloatArray, x: Node) -> Node:
        """Their log likelihood as an expression of `x`, found in one pass."""
        self.passes += 1
        task = partial(_rare_in_batch, self._chunks, probes)
        found = self._batches.fold(self._chunks.pseudo_observations.names, task, _first_chunks)
        return add_up([substitute([rows], {own_x: x})[0] for rows, own_x in found])

    def _one_pass(self, wanted: _Wanted, points: FloatArray) -> FloatArray:
        self.passes += 1
        task = partial(_of_batch, self._chunks, self._threads, self._programs, wanted, points)
        return self._batches.fold(self._chunks.pseudo_observations.names, task, operator.add)


def _likelihood_of(model: Model, threads: int | None, programs: Programs) -> SplitDensity:
    """That of a model in memory, as a function of its coordinates."""
    coordinates = replace(coordinates_of(model), log_prior=constant(0.0))
    return split_with_gradient(UnconstrainedDensity(coordinates), threads, programs)


def _found(likelihood: SplitDensity, wanted: _Wanted, points: FloatArray) -> FloatArray:
    if wanted is _Wanted.VALUES:
        return likelihood.values(points)[:, None]
    if wanted is _Wanted.CURVATURE:
        likelihood = likelihood.for_curvature()
    units = _UNIT_OF_DIFFERENCES * np.fmax(np.fmin.reduce(np.abs(points)), 1)
    values, gradients = likelihood.gradients(points, np.diag(units))
    return np.column_stack([values, gradients / units])


@one_blas_thread()
@np.errstate(all="ignore")
def _of_batch(
    chunks: Chunks,
    threads: int | None,
    programs: Programs,
    wanted: _Wanted,
    points: FloatArray,
    batch: Table,
) -> FloatArray:
    likelihoods = (_likelihood_of(chunks.model(x), threads, programs) for x in chunks.of(batch))
    return np.sum([_found(likelihood, wanted, points) for likelihood in likelihoods], axis=0)


@one_blas_thread()
def _rare_in_batch(chunks: Chunks, probes: FloatArray, batch: Table) -> _RareRows:
    found = []
    for chunk in chunks.of(batch):
        coordinates = coordinates_of(chunks.model(chunk))
        rows = of_rare_rows(coordinates.log_likelihood, coordinates.x, probes)
        if rows.op != "constant":
            found.append((rows, coordinates.x))
    return found


def _first_chunks(earlier: _RareRows, later: _RareRows) -> _RareRows:
    return (earlier + later)[:_MOST_CHUNKS_WITH_RARE_ROWS]


def require_few_unknowns(model: Model) -> None:
    """Refuse a model whose curvature would take too long to measure."""
    if (size := coordinates_of(model).x.size) > MOST_COORDINATES:
        raise unbatchable(
            f"it has no sufficient statistics, and {size:,} unknowns are more than the "
            f"{MOST_COORDINATES} that a surrogate takes here",
            "Use fewer groups",
        )


def by_passes(
    model_of: Callable[[Recipe], Model],
    recipe: Recipe,
    sample: Table,
    rows: int,
    batches: Batches,
    chunks: Chunks,
    settings: Settings,
) -> Solution:
    """The posterior of all the `rows`, of which a `sample` is at hand."""
    reason = "Chose a surrogate, since chains would need a pass over the rows for each step."
    functions: list[_Passes] = []

    def plan_of(stated: Recipe) -> Plan:
        model = model_of(stated)
        assert isinstance(model.recipe, FormulaRecipe)
        settled = replace(chunks, recipe=replace(model.recipe, fitted=None))
        functions.append(_Passes(batches, settled, sample, rows, settings.threads))
        coordinates = coordinates_of(model)
        log_likelihood = external(functions[-1], [coordinates.x])
        density = _BatchedDensity(
            replace(coordinates, log_likelihood=log_likelihood), functions[-1]
        )
        return Plan(model, settings, Method.SURROGATE, reason, density=density)

    solution = solve_recipe(plan_of, recipe)
    assert solution.plan is not None
    step = f"That took {sum(function.passes for function in functions)} more passes."
    # These would hold on to the sample, and to the file or the Dask frame.
    plan = replace(solution.plan, density=None)
    return replace(
        solution, steps=(*solution.steps, step), plan=plan, sample=None, measurements=None
    )

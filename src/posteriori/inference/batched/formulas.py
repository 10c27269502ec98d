"""A formula on batches: a survey, a pass for the priors' scales and the squares, then the fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from posteriori.blas import one_blas_thread
from posteriori.data import Table
from posteriori.data.batches import Batches, in_batch
from posteriori.errors import DataError
from posteriori.formula import FormulaRecipe
from posteriori.formula.design.gaps import complete_rows
from posteriori.formula.design.moments import Moments, Recording, merged_tallies, replaying
from posteriori.formula.outcomes.weights import WEIGHTS_KEY
from posteriori.inference.batched.chunks import Chunks
from posteriori.inference.batched.passes import by_passes, require_few_unknowns
from posteriori.inference.batched.refusals import unbatchable
from posteriori.inference.batched.sufficient import Sufficient, condensed, layout_of, sufficient
from posteriori.inference.batched.survey import Surveyor
from posteriori.inference.fit import Fit, MissingRows
from posteriori.inference.pipeline import solve_recipe
from posteriori.inference.plan.choice import choose_plan
from posteriori.inference.plan.plan import Plan
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.inference.tally import Tally
from posteriori.model import Model, Recipe

# Rows that are kept of a model without sufficient statistics, to find where its search starts
_SAMPLE_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class _Sums:
    """What the second pass finds: `statistics` of a Gaussian model, or a `sample` for another."""

    tallies: dict[str, Moments]
    statistics: Sufficient | None
    sample: Table | None

    def merged(self, other: _Sums) -> _Sums:
        ours, theirs = self.statistics, other.statistics
        samples = [sample for sample in (self.sample, other.sample) if sample is not None]
        return _Sums(
            merged_tallies(self.tallies, other.tallies),
            ours.merged(theirs) if ours and theirs else ours or theirs,
            reduce(Table.followed_by, samples) if samples else None,
        )


@dataclass(frozen=True, eq=False)
class _SecondPass:
    """With a `stride`, one row in so many is kept for the sample."""

    chunks: Chunks
    has_gaps: bool
    stride: int | None
    copied: Callable[[Table], Table]

    @one_blas_thread()
    def __call__(self, batch: Table) -> _Sums:
        return reduce(_Sums.merged, map(self._of_chunk, self.chunks.of(batch)))

    def _of_chunk(self, chunk: Table) -> _Sums:
        pool = Recording(self.chunks.first)
        if self.has_gaps and complete_rows(chunk, chunk.rows or 0)[1].dropped == chunk.rows:
            return _Sums({}, None, None)
        model = self.chunks.model(chunk, pool)
        if self.stride is None:
            return _Sums(pool.tallies, sufficient(model), None)
        return _Sums(pool.tallies, None, self.copied(chunk.take(slice(0, None, self.stride))))


def fit_formula(recipe: FormulaRecipe, batches: Batches, settings: Settings) -> Fit:
    """The solution for all rows, with the model of a few pseudo-observations."""
    surveyor = Surveyor(recipe, batches.header)
    survey = batches.fold(surveyor.names, surveyor.survey, surveyor.merge)
    dropped, pseudo_observations = survey.gaps.notes(), survey.pseudo_observations
    assert pseudo_observations is not None
    recipe, used = surveyor.settled(survey), survey.gaps.total - survey.gaps.dropped
    try:
        provisional = recipe.build(pseudo_observations, Recording())
    except DataError as error:
        raise in_batch(error.with_total(used)) from None
    stride = None
    if (layout := layout_of(provisional)) is None:
        if settings.method not in ("auto", "laplace"):
            reason = f"it has no sufficient statistics, and {settings.method!r} needs every row"
            raise unbatchable(f"{reason} at each step", "Leave method= out")
        require_few_unknowns(provisional)
        stride = math.ceil(survey.gaps.total / _SAMPLE_ROWS)
    width = layout.width if layout else sum(unknown.symbol.size for unknown in provisional.unknowns)
    chunks = Chunks(recipe, pseudo_observations, width + 1)
    task = _SecondPass(chunks, bool(dropped), stride, partial(surveyor.copied, kinds=survey.kinds))
    sums = batches.fold(surveyor.names, task, _Sums.merged)

    def model_of(stated: Recipe) -> Model:
        assert isinstance(stated, FormulaRecipe)
        model = stated.build(pseudo_observations, replaying(sums.tallies))
        return replace(model, notes=(*dropped, *model.notes, *survey.notes))

    if sums.statistics is not None:
        solution = _from_statistics(model_of, recipe, provisional, sums.statistics, settings)
    else:
        assert sums.sample is not None
        solution = by_passes(
            model_of, recipe, sums.sample, survey.gaps.total, batches, chunks, settings
        )
    assert solution.plan is not None and solution.plan.model.recipe is not None
    model = model_of(solution.plan.model.recipe)  # with any default priors that were widened
    purpose = "for the default priors"
    if sums.statistics is not None:
        purpose = f"to sum them up in {solution.plan.model.rows} rows of a least-squares problem"
    step = (
        f"Read {used} rows in {survey.batches} batch{'es' * (survey.batches > 1)}"
        f"{' on Dask' * batches.spread}, once for the labels and summaries and once {purpose}. "
        "The rows are not kept."
    )
    steps = (step, *solution.steps)
    solution = replace(solution, steps=steps, absorbed_rows=used - model.rows)
    missing = MissingRows.READ_IN_BATCHES if solution.absorbed_rows else None
    weights = sums.tallies.get(WEIGHTS_KEY)
    tally = Tally(used, used if weights is None else float(weights.mean * weights.count))
    return Fit(model, pseudo_observations, solution, settings, missing, known_tally=tally)


def _from_statistics(
    model_of: Callable[[Recipe], Model],
    recipe: Recipe,
    provisional: Model,
    statistics: Sufficient,
    settings: Settings,
) -> Solution:
    """The solution of a few rows with the likelihood of all."""
    evidence_lacking = 0.0

    def plan_of(stated: Recipe) -> Plan:
        nonlocal evidence_lacking
        model = model_of(stated)
        small, evidence_lacking = condensed(model, provisional, statistics)
        return choose_plan(replace(small, recipe=model.recipe), settings)

    solution = solve_recipe(plan_of, recipe)
    if solution.log_evidence is None:
        return solution
    return replace(solution, log_evidence=solution.log_evidence + evidence_lacking)

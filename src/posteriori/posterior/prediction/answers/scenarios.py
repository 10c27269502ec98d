"""`Scenarios`: the rows of a question with one column set, and their average expected outcome."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table, with_columns
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, as_node, evaluate, evaluate_draws, substitute, symbols_in
from posteriori.graph.by_row import row_functions_in
from posteriori.graph.evaluation import ARBITRARY_RANGE
from posteriori.graph.slicing import elements
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.model import FunctionRecipe, Model
from posteriori.posterior.marginals import rounding
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.meaning import About
from posteriori.posterior.marginals.moments import infinite_moments
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.marginals.tails import Tails
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.answers import columns, groups, scales, sums
from posteriori.posterior.prediction.answers.question import Question, RowChoice
from posteriori.posterior.prediction.answers.quick_means import Largest, QuickMeans, Ratings
from posteriori.posterior.prediction.answers.rows import WeightedRows
from posteriori.posterior.prediction.identity import fit_of
from posteriori.posterior.prediction.predictive import (
    draws_for,
    has_infinite_mean,
    marginal_of,
    tails_of_target,
)
from posteriori.posterior.prediction.targets import Target, leaves_of, outcome, shape_of

# An average in each subgroup and class: an expression in the fitted unknowns, or its draws, last.
Average: TypeAlias = Node | FloatArray

# Rows, and draws, in which the size of an sd is looked up. A wider one only loses a few digits.
_PROBES = 200


class Scenario(NamedTuple):
    """The rows with the column set, their model, and the variable that is asked about."""

    table: Table
    model: Model
    target: Target


class Scenarios:
    """The distinct `rows` that a question averages over, and the `kinds` of their groups.

    `first` is a value that the question's column is set to, or None if the rows keep their own.
    """

    def __init__(self, fit: Fit, question: Question, first: object = None) -> None:
        columns.require_model(fit)
        self.fit, self.question = fit, question
        self._require_rows_apart()
        if question.column in question.by_columns and first is not None:
            raise ModelError(
                f"{question.column!r} is set in every row, so it cannot also form subgroups. For "
                f"the rows as they are, write means(by={question.column!r})."
            )
        choice = RowChoice(fit, question, first)
        weighted, counted_by = choice.weighted()
        self.kinds = choice.kinds(weighted)
        self._count, self._counted_by = weighted.count, counted_by
        self.rows = self._merged(choice, weighted)
        self.first = self.at(first)
        self.scale = scales.scale_of(fit, self.first.target, question.var)
        if question.groups is None and not self._has_average():
            self.kinds = {}
            self.rows = self._merged(choice, weighted)
            self.first = self.at(first)

    def _require_rows_apart(self) -> None:
        if isinstance(self.fit.model.recipe, FunctionRecipe):
            self.fit.model.recipe.fitted.require_independent_rows()

    def _merged(self, choice: RowChoice, weighted: WeightedRows) -> WeightedRows:
        return choice.distinct(weighted, self.kinds)

    @property
    def table(self) -> Table:
        """The rows in which the column is set."""
        return self.rows.table

    def of_rows(self, values: FloatArray) -> FloatArray:
        """From a value for each row of the `table`, one for each of the `rows`."""
        return values

    def steps_for_slopes(self, steps: FloatArray) -> FloatArray:
        """How far to move each row of the `table`, given the `steps` that suit it alone."""
        return steps

    @property
    def about(self) -> About:
        """Whom the averages are about."""
        question = self.question
        source: Literal["fitted", "given", "balanced"] = "fitted"
        if question.balanced or question.data is not None:
            source = "balanced" if question.balanced else "given"
        sampled = [*groups.sampled_groupings(self.fit.model), *self.kinds]
        return About(
            rows=self._count,
            source=source,
            weights=() if question.balanced else self._counted_by,
            groups={name: self.kinds.get(name, "known") for name in sampled},
            column=question.column,
            by=question.by_columns,
        )

    def at(self, value: object) -> Scenario:
        """The scenario with the column at one value in all rows; for None, as the rows have it."""
        if value is None:
            return self.of_table(self.table)
        try:
            count = self.table.rows or self.rows.count
            return self.with_column(np.repeat(columns.as_column([value]), count, 0))
        except DataError as error:
            setting = f"{self.question.column!r} set to {value!r}"
            raise DataError(f"With {setting} in every row: {error}") from None

    def with_column(self, values: np.ndarray) -> Scenario:
        """The scenario with a value of the column for each row."""
        changed = {str(self.question.column): values}
        return self.of_table(with_columns(self.table, changed))

    def of_table(self, table: Table) -> Scenario:
        """The scenario of any rows."""
        model = populations.model_of_rows(self.fit.model, self.fit.table, table, self.kinds)
        target = outcome(model, self.question.var)
        if shape_of(target)[:1] != (table.rows or 1,):
            raise ModelError(
                f"An average needs a value per row, but {self.question.var!r} has none."
            )
        return Scenario(table, model, target)

    def expected(self, scenario: Scenario, largest: Largest | None = None) -> Target:
        """What is averaged over the rows: the target, for the kinds of groups that were asked.

        Scenarios that share the `largest` sd of their groups share their points of quadrature.
        """
        target = scales.per_trial(scenario.target)
        quick = self.quick_means(scenario._replace(target=target), largest)
        if quick and (probability := quick.probability()):
            return probability
        return populations.without_group_effects(target, scenario.model, self.kinds)

    def quick_means(self, scenario: Scenario, largest: Largest | None = None) -> QuickMeans | None:
        """The quick ways to average an observed variable, if it is averaged over any groups."""
        effects = populations.of_kind(scenario.model, self.kinds, "average")
        if not effects or "typical" in self.kinds.values() or isinstance(scenario.target, Node):
            return None
        return QuickMeans(scenario.target, effects, largest or partial(self.largest_in, scenario))

    def largest_in(self, scenario: Scenario, node: Node) -> float:
        """The largest value of an expression, among some rows and some draws."""
        values = self.values_for(scenario.model, node)
        few = {symbol: draws[:: len(draws) // _PROBES + 1] for symbol, draws in values.items()}
        places = np.linspace(0, node.size - 1, min(node.size, _PROBES), dtype=int)
        return float(evaluate_draws([elements(node, places)], few)[0].max())

    def values_for(self, model: Model, target: Target) -> dict[Node, FloatArray]:
        """The draws of the unknowns that a target needs."""
        redrawn = populations.of_kind(model, self.kinds, "new")
        return draws_for(self.fit, model, leaves_of(target), self.fit.settings, redrawn)

    def average(
        self, scenario: Scenario, weights: FloatArray | None = None, largest: Largest | None = None
    ) -> Average:
        """Each subgroup's mean of the expected outcome, or its sum with other `weights`."""
        if (rating := self._mean_rating(scenario, weights, largest)) is not None:
            return rating
        return self.summed(scenario.model, self.expected(scenario, largest), weights)

    def summed(self, model: Model, target: Target, weights: FloatArray | None = None) -> Average:
        """The same for a target whose groups have been dealt with."""
        subgroup = self.rows.subgroup
        weights = self.rows.shares() if weights is None else weights
        size = (int(subgroup[-1]) + 1) * math.prod(shape_of(target)[1:])
        require_room(math.prod(self.fit.solution.shape), size)
        expected = _as_expression(target)
        summed = None if expected is None else sums.linear_sums(expected, weights, subgroup)
        if summed is None:
            values = self.values_for(model, target)
            return sums.streamed_sums(self.fit, target, values, weights, subgroup)
        summed = summed.reshape(-1, 1)
        in_fitted = self._in_fitted_unknowns(summed, model)
        return self.draws_of(summed, model) if in_fitted is None else in_fitted

    def draws_of(self, average: Average, model: Model | None = None) -> FloatArray:
        """An average as draws, shaped (subgroup, class, draw)."""
        if not isinstance(average, Node):
            return average
        values = self.values_for(model or self.fit.model, average)
        draws = np.moveaxis(evaluate_draws([average], values)[0], 0, -1)
        return np.broadcast_to(draws, (*average.shape, math.prod(self.fit.solution.shape)))

    def stacked(self, averages: Sequence[Average], is_bounded: bool = False) -> Marginal:
        """The averages of several scenarios, shaped (subgroup, scenario, class).

        They have the tails of the expected outcome, unless they are bounded, as probabilities are.
        """
        fit, name = self.fit, self.scale.outcome
        model, target = self.first.model, self.first.target
        lacks_mean = not is_bounded and has_infinite_mean(fit.solution.closed_form, model, target)
        if all(isinstance(average, Node) for average in averages) and not lacks_mean:
            return marginal_of(fit, name, fit.model, as_node(np.stack(averages, 1)))
        by_draw = np.moveaxis(np.stack(list(map(self.draws_of, averages)), 1), -1, 0)
        shape = by_draw.shape[1:]
        draws = by_draw.reshape(fit.solution.shape + shape)
        return Marginal(
            name,
            shape,
            draws.view,
            fits=fit_of(fit),
            tails=Tails.BOUNDED if is_bounded else tails_of_target(model, target),
            make_moments=partial(infinite_moments, shape) if lacks_mean else None,
            make_unrounded=lambda: rounding.of_averages(by_draw, fit.model, fit.solution.draws),
        )

    def require_column_reaches_outcome(self, other: Scenario) -> None:
        """A known group keeps its effect, so a predictor of the effect would seem to do nothing."""
        name, before = self.question.column, self.first.model
        if formula_of(self.fit.model) is not None:
            return  # its groups' priors read no column
        for grouping in populations.groupings(before).keys() - self.kinds.keys() - {name}:
            old, new = (_prior_values(model, grouping) for model in (before, other.model))
            pairs = zip(old, new, strict=True)
            if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
                raise ModelError(
                    f"{name!r} predicts the effects of {grouping!r}, which known groups keep. Ask "
                    'for its effect in the population, with groups="average" or groups="typical".'
                )

    def _mean_rating(
        self, scenario: Scenario, weights: FloatArray | None, largest: Largest | None
    ) -> FloatArray | None:
        """The average of an ordinal outcome over groups, from that above each cutpoint."""
        if (ratings := self._ratings(scenario, largest)) is None:
            return None
        weights = self.rows.shares() if weights is None else weights
        parts = [self.summed(scenario.model, part, weights) for part in ratings.above_cuts]
        above_cuts = np.concatenate(list(map(self.draws_of, parts)), 1)
        lowest = np.outer(np.bincount(self.rows.subgroup, weights), ratings.lowest)
        require_room(above_cuts.shape[-1], lowest.size)
        return lowest[..., None] + ratings.steps @ above_cuts

    def _ratings(self, scenario: Scenario, largest: Largest | None) -> Ratings | None:
        of_each_category = self.scale.measure == "class probability"
        if of_each_category and isinstance(scenario.target, Node):
            scenario = scenario._replace(target=scenario.model.observations[0])
        quick = self.quick_means(scenario, largest)
        return None if quick is None else quick.ratings(of_each_category)

    def _has_average(self) -> bool:
        """Some functions' groups have no average, as when a row depends on two of them.

        Nor is one taken unasked if each of its points must solve differential equations anew.
        """
        try:
            if self._ratings(self.first, lambda sd: 0.0) is not None:
                return True
            averaged = self.expected(self.first, lambda sd: 0.0)
        except ModelError:
            return False
        return _solutions_in(averaged) <= _solutions_in(self.first.target)

    def _in_fitted_unknowns(self, node: Node, model: Model) -> Node | None:
        """The node in the fitted model's symbols, in which a closed form keeps it exact."""
        if self.fit.solution.closed_form is None or "new" in self.kinds.values():
            return None
        fitted = {unknown.name: unknown.symbol for unknown in self.fit.model.unknowns}
        used = symbols_in([node])
        twins = {}
        for unknown in (unknown for unknown in model.unknowns if unknown.symbol in used):
            own, twin = unknown.symbol, fitted.get(unknown.name)
            if twin is None or twin.shape != own.shape or twin.labels != own.labels:
                return None
            twins[own] = twin
        return substitute([node], twins)[0] if twins else None


def _solutions_in(target: Target) -> int:
    """How many differential equations it solves."""
    return len(row_functions_in([as_node(leaf) for leaf in leaves_of(target)]))


def _as_expression(target: Target) -> Node | None:
    """The expected value as an expression, if the family has a formula for it."""
    try:
        return populations.expected(target)
    except ModelError:
        return None


def _prior_values(model: Model, grouping: str) -> list[FloatArray]:
    """The parameters of a grouping's priors, at a point that follows from the unknowns' names."""
    effects = populations.groupings(model)[grouping]
    leaves = [as_node(leaf) for effect in effects for leaf in effect.prior.leaves()]
    point = {}
    for symbol in symbols_in(leaves):
        rng = np.random.default_rng(list(symbol.value.encode()))
        point[symbol] = rng.uniform(*ARBITRARY_RANGE, symbol.shape)
    return evaluate(leaves, point)

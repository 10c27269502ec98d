"""Scenarios for a function with a recurrence, in which a row also feels the rows before it.

A column is set in the whole series, so its effect includes what is carried over.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, read_table
from posteriori.errors import ModelError
from posteriori.graph import Node
from posteriori.graph.indexing import at
from posteriori.inference.fit import Fit
from posteriori.model import FunctionRecipe
from posteriori.posterior.marginals.meaning import About
from posteriori.posterior.prediction.answers import columns, rows
from posteriori.posterior.prediction.answers.question import Question, RowChoice
from posteriori.posterior.prediction.answers.scenarios import Scenario, Scenarios
from posteriori.posterior.prediction.targets import Target


def scenarios_for(fit: Fit, question: Question, first: object) -> Scenarios:
    """The scenarios of a question: of its rows one by one, or else of their whole series."""
    columns.require_model(fit)
    recipe = fit.model.recipe
    is_series = isinstance(recipe, FunctionRecipe) and recipe.fitted.is_driven_recurrence
    return (SeriesScenarios if is_series else Scenarios)(fit, question, first)


class SeriesScenarios(Scenarios):
    """The `series` is the fitted one, or the given rows, which follow it as they do in `predict`.

    All its rows drive the recurrence, also those that have no outcome or no weight.
    """

    def __init__(self, fit: Fit, question: Question, first: object = None) -> None:
        if question.balanced:
            raise ModelError(
                "balanced=True makes up single rows, but a recurrence needs a series. Give one as "
                "data=, or leave both out for the fitted one."
            )
        is_fitted = question.data is None
        self.series = (
            rows.fitted_rows(fit, question.var)[0] if is_fitted else read_table(question.data)
        )
        super().__init__(fit, question, first)

    def _require_rows_apart(self) -> None:
        """The rows stay together."""

    def _merged(self, choice: RowChoice, weighted: rows.WeightedRows) -> rows.WeightedRows:
        return weighted.by_subgroup()

    @property
    def about(self) -> About:
        return replace(super().about, carries_over=True)

    @property
    def table(self) -> Table:
        return self.series

    def steps_for_slopes(self, steps: FloatArray) -> FloatArray:
        """All rows must move alike, since each feels the moves of the others."""
        return np.full(steps.shape, steps.min())

    def of_rows(self, values: FloatArray) -> FloatArray:
        return values[self._positions()]

    def of_table(self, table: Table) -> Scenario:
        if table.rows != self.series.rows:
            raise ModelError("A recurrence is defined only for its whole series.")
        _, model, target = super().of_table(table)
        chosen = self._positions()
        return Scenario(
            table.take(chosen) if table.rows else table, model, _rows_of(target, chosen)
        )

    def _positions(self) -> IntArray:
        """Where each of the rows that are averaged stands in the series."""
        if self.series.rows is None:
            return np.zeros(1, int)
        numbers = self.series.row_numbers
        order = np.argsort(numbers)
        return order[numbers.searchsorted(self.rows.table.row_numbers, sorter=order)]


def _rows_of(target: Target, chosen: IntArray) -> Target:
    return at(target, chosen) if isinstance(target, Node) else target.take(chosen)

"""The rows that a model was fitted to, and how more are added to them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from posteriori.arrays import IntArray
from posteriori.data import Table, concatenate, encode, read_table
from posteriori.data.columns import Column, Copy
from posteriori.errors import DataError
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.model import FunctionRecipe, Model, Observation
from posteriori.model.columns import values_or_labels


@dataclass(frozen=True, eq=False)
class Rows:
    """The columns that grow with the rows, and a function's `fixed` arguments, which do not."""

    model: Model
    table: Table
    fixed: Table

    @classmethod
    def of(cls, model: Model, table: Table) -> Rows:
        recipe = model.recipe
        if not isinstance(recipe, FunctionRecipe):
            formula = formula_of(model)
            return cls(model, table.select(() if formula is None else formula.columns), Table({}))
        assert recipe.data is not None and recipe.first is not None
        first, outcomes = recipe.data, model.outcome_columns
        if not outcomes:
            raise DataError(
                "The model observes no column of its data, so it cannot take more. Pass the "
                "outcome to m.observe without np.asarray or pandas, which lose its name."
            )
        is_one_row = _is_one_row(recipe.first.builder.observations, first)
        lengths = set() if is_one_row else {first[name].shape[:1] for name in outcomes}
        growing = [
            name
            for name, values in first.items()
            if name in outcomes or not values.ndim or values.shape[:1] in lengths
        ]
        fixed = [name for name in first if name not in growing]
        return cls(model, table.select(growing), table.select(fixed))

    def followed_by(self, more: Table) -> Rows:
        """These rows and then the new ones. A single observed value or vector is one row."""
        if not isinstance(self.model.recipe, FunctionRecipe):
            return replace(self, table=concatenate(self.table, more))
        for name in self.fixed.names:
            if name in more and not np.array_equal(more.column(name), self.fixed.column(name)):
                raise DataError(
                    f"{name!r} differs from the first data, but has no value per row, so it cannot "
                    "be extended. Leave it out, or give it as a column with one value per row."
                )
        # Single numbers are asked for again, since trials and exposures usually differ.
        old, new, same = self.table.columns, more.select(self.table.names).columns, {}
        outcomes = self.model.outcome_columns
        data = {name: self.table.column(name) for name in outcomes}
        is_one_row = _is_one_row(self.model.observations, data)
        for name in self.table.names:
            axes = values_or_labels(self.table, name).ndim
            if is_one_row and axes:
                old[name], axes = _as_row(name, data[name]), axes + 1
            if axes > 1 and more.column(name).ndim == axes - 1:
                new[name] = _as_row(name, more.column(name))
            if name not in outcomes and _are_one_value(old[name], new[name]):
                same[name] = old.pop(name)
        joined = concatenate(Table(old, self.table.notes), Table(new, more.notes))
        return replace(self, table=Table(joined.columns | same, joined.notes))

    def take(self, rows: IntArray | slice) -> Rows:
        """Some of the rows, numbered afresh."""
        return replace(self, table=Table(self.table.take(rows).columns))

    def whole(self) -> Table:
        """Everything that the model reads."""
        return Table(self.table.columns | self.fixed.columns, self.table.notes)

    def build(self) -> Model:
        """The model of these rows, with the summaries that the first data froze."""
        assert self.model.recipe is not None
        return self.model.recipe.build(self.whole())

    def usable(self) -> np.ndarray:
        """The positions of the rows without a missing value."""
        count, formula = self.table.rows or 0, formula_of(self.model)
        table = self.table
        if formula is not None:
            table = formula.statement.main.with_open_ends(table)
            table = formula.with_harmless_gaps_filled(table, formula.called_terms)
        missing = [np.broadcast_to(table.missing(name), count) for name in table.names]
        return np.flatnonzero(~np.any(missing, axis=0))

    def one_per_label(self, model: Model) -> Rows:
        """A copy of a few rows, among which every label of the model's grouping columns occurs."""
        table, count, usable = self.table, self.table.rows or 0, self.usable()
        # A function gives a group its unknown even if the outcome is missing; a formula does not.
        among = np.arange(count) if isinstance(model.recipe, FunctionRecipe) else usable
        chosen = [usable[:2]]
        axes = (axis for unknown in model.unknowns for axis in unknown.symbol.labels or ())
        for title in {axis.name for axis in axes if axis is not None}:
            names = columns_of_grouping(model, title)
            if all(name in table for name in names):
                codes = np.zeros(len(among), int)
                for name in names:
                    levels, own = encode(np.broadcast_to(table.labels(name), count)[among])
                    codes = codes * len(levels) + own
                chosen.append(among[np.unique(codes, return_index=True)[1]])
        few = table.take(np.unique(np.concatenate(chosen))).columns
        return replace(self, table=Table({name: Copy(column) for name, column in few.items()}))


def _are_one_value(old: Column, new: Column) -> bool:
    return old.length is new.length is None and bool(old.get("labels") == new.get("labels"))


def _as_row(name: str, values: np.ndarray) -> Column:
    return read_table({name: values[None]}).columns[name]


def _is_one_row(observations: Iterable[Observation], data: dict[str, np.ndarray]) -> bool:
    """Whether the data are single values or vectors, observed as they are."""
    return all(
        not observed.batch_shape and data[name].ndim == observed.values.ndim
        for observed in observations
        for name in observed.columns
    )

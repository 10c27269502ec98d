"""The rows that a model was fitted to, and how more are added to them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posteriori.data import Table, concatenate, encode, read_table
from posteriori.data.columns import Column, Copy
from posteriori.errors import DataError
from posteriori.inference.recipes import columns_of_grouping
from posteriori.model import FunctionRecipe, Model
from posteriori.model.columns import values_or_labels


@dataclass(frozen=True, eq=False)
class Rows:
    """The columns that grow with the rows, and a function's `fixed` arguments, which do not."""

    model: Model
    table: Table
    fixed: Table

    @classmethod
    def of(cls, model: Model, table: Table) -> Rows:
        recipe: Any = model.recipe
        if not isinstance(recipe, FunctionRecipe):
            return cls(model, table.select(recipe.columns), Table({}))
        assert recipe.data is not None and recipe.first is not None
        first, outcomes = recipe.data, _outcomes(model)
        if not outcomes:
            raise DataError("The model observes no column of its data, so it cannot take more.")
        lengths = {first[name].shape[:1] for name in outcomes}
        if _is_one_row(recipe.first.builder.observations, first):
            lengths = set()
        rows = [
            k for k, x in first.items() if k in outcomes or not x.ndim or x.shape[:1] in lengths
        ]
        return cls(model, table.select(rows), table.select(k for k in first if k not in rows))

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
        outcomes = _outcomes(self.model)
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

    def take(self, rows: Any) -> Rows:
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
        count = self.table.rows or 0
        missing = [np.broadcast_to(self.table.missing(name), count) for name in self.table.names]
        return np.flatnonzero(~np.any(missing, axis=0))

    def one_per_label(self, model: Model) -> Rows:
        """A copy of a few rows, among which every label of the model's grouping columns occurs."""
        table, count, usable = self.table, self.table.rows or 0, self.usable()
        # A function gives a group its unknown even if the outcome is missing; a formula does not.
        among = np.arange(count) if isinstance(model.recipe, FunctionRecipe) else usable
        chosen = [usable[:2]]
        titles = {x.name for u in model.unknowns for x in u.symbol.labels or () if x is not None}
        for title in titles:
            names = columns_of_grouping(model, title)
            if all(name in table for name in names):
                codes = np.zeros(len(among), int)
                for name in names:
                    levels, own = encode(np.broadcast_to(table.labels(name), count)[among])
                    codes = codes * len(levels) + own
                chosen.append(among[np.unique(codes, return_index=True)[1]])
        few = table.take(np.unique(np.concatenate(chosen))).columns
        return replace(self, table=Table({name: Copy(each) for name, each in few.items()}))


def _are_one_value(old: Column, new: Column) -> bool:
    return old.length is new.length is None and bool(old.get("labels") == new.get("labels"))


def _as_row(name: str, values: np.ndarray) -> Column:
    return read_table({name: values[None]}).columns[name]


def _outcomes(model: Model) -> frozenset[str]:
    return frozenset().union(*(each.columns for each in model.observations))


def _is_one_row(observations: Any, data: dict[str, np.ndarray]) -> bool:
    """Whether the data are single values or vectors, observed as they are."""
    return all(
        not each.batch_shape and data[name].ndim == each.values.ndim
        for each in observations
        for name in each.columns
    )

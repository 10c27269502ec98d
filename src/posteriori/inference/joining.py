"""The rows that a model was fitted to, and how more are added to them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posteriori.data import Table, concatenate, encode, read_table
from posteriori.errors import DataError
from posteriori.model import FunctionRecipe, Model


@dataclass(frozen=True, eq=False)
class Rows:
    """The columns that grow with the rows, and the `fixed` arguments of a function, which do not.

    `single` says that the data are one observed value or vector, with its arguments.
    """

    model: Model
    table: Table
    fixed: dict[str, Any]
    single: bool = False

    @classmethod
    def of(cls, model: Model, table: Table) -> Rows:
        recipe: Any = model.recipe
        if not isinstance(recipe, FunctionRecipe):
            return cls(model, table.select(recipe.columns), {})
        data = {name: table.column(name) for name in recipe.data or ()}
        outcomes = _outcomes(model)
        if not outcomes:
            raise DataError("The model observes no column of its data, so it cannot take more.")
        # A table of single values, or of one observed vector, is one row.
        single = not any(each.batch_shape for each in model.observations) and all(
            data[name].ndim == each.values.ndim
            for each in model.observations
            for name in each.columns
        )
        lengths = {data[name].shape[:1] for name in outcomes}
        fixed = {
            name: x
            for name, x in data.items()
            if name not in outcomes and x.ndim and (single or x.shape[:1] not in lengths)
        }
        return cls(model, table.select(name for name in data if name not in fixed), fixed, single)

    def followed_by(self, more: Table) -> Rows:
        """These rows and then the new ones."""
        if not isinstance(self.model.recipe, FunctionRecipe):
            return replace(self, table=concatenate(self.table, more))
        for name, old in self.fixed.items():
            if name in more and not np.array_equal(more.column(name), old):
                raise DataError(
                    f"{name!r} differs from the first data, but has no value per row, so it cannot "
                    "be extended. Leave it out, or give it as a column with one value per row."
                )
        outcomes, old, new, same = _outcomes(self.model), {}, {}, {}
        for name in self.table.names:
            first = self.table.column(name)
            is_setting = not first.ndim and name not in outcomes
            # Trials and exposures are never reused unasked, since they usually differ.
            if is_setting and name in more and np.array_equal(more.column(name), first):
                same[name] = first
                continue
            second = more.column(name)
            old[name] = first[None] if self.single else first
            is_one_row = name in outcomes and second.ndim < old[name].ndim
            new[name] = second[None] if is_one_row else second
        joined = concatenate(read_table(old), read_table(new))
        table = read_table({name: joined.column(name) for name in joined.names} | same)
        return replace(self, table=table, single=False)

    def take(self, rows: Any) -> Rows:
        """Some of the rows."""
        return replace(self, table=self.table.take(rows))

    def whole(self) -> Table:
        """Everything that the model reads."""
        if not self.fixed:
            return self.table
        return read_table({name: self.table.column(name) for name in self.table.names} | self.fixed)

    def build(self) -> Model:
        """The model of these rows, with the summaries that the first data froze."""
        assert self.model.recipe is not None
        return self.model.recipe.build(self.whole())

    def usable(self) -> np.ndarray:
        """The positions of the rows without a missing value."""
        count = self.table.rows or 0
        missing = [np.broadcast_to(self.table.missing(name), count) for name in self.table.names]
        return np.flatnonzero(~np.any(missing, axis=0))

    def one_per_label(self, model: Model) -> np.ndarray:
        """The positions of a few rows among which every label of a grouping column occurs."""
        usable = self.usable()
        # A function gives a group its unknown even if the outcome is missing; a formula does not.
        among = (
            np.arange(self.table.rows or 0) if isinstance(model.recipe, FunctionRecipe) else usable
        )
        chosen = [usable[:2]]
        titles = {x.name for u in model.unknowns for x in u.symbol.labels or () if x is not None}
        for title in titles:
            names = [title] if title in self.table else title.split(":")
            if all(name in self.table for name in names):
                columns = (
                    np.broadcast_to(self.table.labels(x), self.table.rows or 0) for x in names
                )
                codes = np.zeros(len(among), int)
                for column in columns:
                    levels, own = encode(column[among])
                    codes = codes * len(levels) + own
                chosen.append(among[np.unique(codes, return_index=True)[1]])
        return np.unique(np.concatenate(chosen))

    def compact(self) -> Rows:
        """The same rows, holding no reference to the tables that they came from."""
        read = self.table.column if isinstance(self.model.recipe, FunctionRecipe) else self._typed
        return replace(
            self, table=read_table({name: np.array(read(name)) for name in self.table.names})
        )

    def _typed(self, name: str) -> np.ndarray:
        """The column's values, but as text where labels such as 001 and 1 must stay apart."""
        values = self.table.column(name)
        return self.table.labels(name) if values.dtype.kind in "iu" else values


def _outcomes(model: Model) -> frozenset[str]:
    return frozenset().union(*(each.columns for each in model.observations))

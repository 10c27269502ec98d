"""`CorrelationTerm`: what ar(), cosy() and their like share."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.distributions import Interval, Uniform
from posteriori.distributions.correlated.structures import (
    CorrelationStructure,
)
from posteriori.distributions.correlated.whitening import Cells
from posteriori.errors import DataError, ModelError, RowNumber
from posteriori.formula.design.factors import groups
from posteriori.formula.design.rows import Rows
from posteriori.formula.design.steps import (
    positions_within,
)
from posteriori.formula.notation.calls import Term
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.priors.text import Prior
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.graph import Node, Operand


class Correlation(NamedTuple):
    """A structure with its declared coefficients."""

    structure: CorrelationStructure
    coefficients: Node


class CorrelationTerm(CalledTerm):
    """Gives each row a cell: a group and a time. Without a time, the table's order counts."""

    signature = "time? gr?"
    value_arguments: ClassVar[tuple[str, ...]] = ()
    label_arguments: ClassVar[tuple[str, ...]] = ("time", "gr")
    needs_main_formula = True
    is_needed_to_predict = False
    is_row_wise = False
    # The names by which `priors=` may reach its coefficients
    symbols_with_priors: ClassVar[tuple[str, ...]] = ()

    def listed(self, name: str) -> list[Tree]:
        return [tree for tree in super().listed(name) if tree.text != "NA"]  # brms's default

    @property
    def time(self) -> Tree | None:
        """The variable that holds the times."""
        return next(iter(self.listed("time")), None)

    @property
    def group(self) -> Term:
        """The variables whose labels make a group; none if all rows are one."""
        return self.labels[-1] if self.listed("gr") else ()

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(name for tree in self.variables for name in tree.columns))

    def check(self) -> None:
        if len(self.listed("time")) > 1:
            raise ModelError(f"In {self.text}, the time is one column.")
        if self.time is not None and self.time.bare.kind == "|":
            raise ModelError(f"In {self.text}, part the time and the group by a comma, not a bar.")
        if self.listed("gr") and self.given["gr"].bare.kind in ("/", "+", "*", "|", "list"):
            raise ModelError(f"In {self.text}, gr is one grouping, such as g or a:b.")

    def correlation(self, context: Context, cells: Cells) -> Correlation:
        """Declare the coefficients, for rows with these cells."""
        raise NotImplementedError

    def times_of(self, lots: Sequence[Rows], group: IntArray) -> FloatArray:
        """The times of some lots of rows, as the structure takes them, if the term has a time."""
        raise NotImplementedError

    def cells(self, fitted: Rows, new: Rows | None = None) -> Cells:
        """Those of the fitted rows, and then those of any new ones."""
        if self.time is not None:
            lots = [fitted] if new is None else [fitted, new]
            group = self.groups_of(lots)
            return Cells(group, self.times_of(lots, group))
        # A row that was dropped for a missing value still takes up its step.
        planned = self.planned(fitted)
        group = self.groups_of([planned] if new is None else [planned, new])
        is_kept = np.ones(len(group), bool)
        is_kept[: planned.count] = np.isin(planned.row_numbers, fitted.row_numbers)
        return Cells(group, positions_within(group)).at(is_kept)

    def can_place(self, rows: Rows) -> bool:
        """Whether the times that the first rows settled give each of these rows a cell."""
        try:
            self.cells(rows)
        except DataError:
            return False
        return True

    def distinct_cells(self, rows: Rows) -> Cells:
        """The cells of rows to fit, of which no two may be the same."""
        cells = self.cells(rows)
        distinct, places = cells.distinct()
        if len(distinct.time) < rows.count:
            first, second = np.flatnonzero(places == np.argmax(np.bincount(places) > 1))[:2]
            assert self.time is not None
            within = "".join(f"{x.text} = {rows.labels(x)[first]}, " for x in self.group)
            remedy = "name a finer grouping as gr=a:b" if self.group else "name the groups as gr="
            raise DataError(
                f"{self.text} needs one row for each time of a group, but row ",
                RowNumber(rows.row_numbers[second]),
                f" (counting from 0) repeats {within}{self.time.text} = "
                f"{rows.labels(self.time)[first]} of an earlier row. Average such rows, or "
                f"{remedy}.",
            )
        return cells

    def planned(self, rows: Rows) -> Rows:
        """The rows with a known group and time, whether or not they are complete."""
        table = rows.with_gaps
        if table.rows is None:
            return rows
        is_known = np.ones(table.rows, bool)
        for name in self.columns:
            is_known &= ~table.missing(name)
        return Rows(table.take(is_known), int(is_known.sum()), rows.memory)

    def groups_of(self, lots: Sequence[Rows]) -> IntArray:
        """A number for the group of each row in these lots."""
        return codes_of(self.group, lots)

    def require_pairs(self, has_pairs: bool) -> None:
        """Refuse first rows in which no group has two."""
        if not has_pairs:
            raise DataError(
                f"No group of {self.text} has two complete rows at different times, so there is no "
                "correlation to estimate. Check that the time comes first, and then the group."
            )


def codes_of(variables: Term, lots: Sequence[Rows]) -> IntArray:
    """A number for each row's labels, in one or two lots. The first's are as if it were alone."""
    if not variables:
        return np.zeros(sum(rows.count for rows in lots), int)
    (known, codes), *later = (groups(variables, rows) for rows in lots)
    for labels, own in later:
        places = encode(labels.levels, known.levels)[1]
        places = np.where(places < 0, len(known) + np.arange(len(places)), places)
        codes = np.append(codes, places[own])
    return codes


def declare_correlation(
    context: Context, name: str, stated: Prior | None, lowest: float
) -> Operand:
    """A correlation from `lowest` up, which by default is uniform."""
    prior = Uniform(lowest, 1.0) if stated is None else stated
    return context.priors.declare(name, prior, Interval(lowest, 1.0, strict=True))

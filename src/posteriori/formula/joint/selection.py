"""Which rows each outcome of a joint model observes, and in which its true value is unknown."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.formula.design.gaps import Gaps, missing_rows
from posteriori.formula.design.rows import Rows
from posteriori.formula.joint.members import Member, needed_by
from posteriori.formula.notation.functions import UNCERTAIN
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.recipe import Plan

# Dropped rows that a note names
_LISTED = 10


@dataclass(eq=False)
class Selection:
    """A member on the `count` rows of the whole table.

    It is `observed` in some of them, and in the `latent` ones another formula needs a true value
    that is unknown. `errors` are those of the member, unless these rows are taken as exact.
    Of fitted rows, `was_latent` tells which have an unknown in the fit.
    """

    member: Member
    plan: Plan
    count: int
    errors: Tree | None
    predictors: list["Selection"]
    predicting: bool
    was_latent: BoolArray | None = None

    def __post_init__(self) -> None:
        self.observed = np.zeros(self.count, bool)
        self.latent = np.zeros(self.count, bool)

    @property
    def evaluated(self) -> BoolArray:
        """The rows in which its distribution is needed."""
        return self.observed | self.latent

    @cached_property
    def gaps(self) -> dict[str, BoolArray]:
        """For each column that has missing values, which rows."""
        return missing_rows(self.plan.used, self.count)

    @cached_property
    def measured_columns(self) -> list[str]:
        """The columns of its value and of that one's error."""
        of_errors = () if self.errors is None else self.errors.columns
        return [*self.member.statement.left.columns, *of_errors]

    @cached_property
    def plain_columns(self) -> list[str]:
        """The columns without which a row has no distribution."""
        sides = self.plan.sides.values()
        read = [side.predictors if self.predicting else side.variables for side in sides]
        trees = [*self.plan.options.values(), *(tree for variables in read for tree in variables)]
        trials = self.member.recipe.trial_columns if self.predicting else ()
        return [*trials, *(name for tree in trees for name in _outside_uncertain(tree))]

    @cached_property
    def has_value(self) -> BoolArray:
        """The rows that have its measured value."""
        return ~self._lacking(self.measured_columns)

    @cached_property
    def values(self) -> FloatArray:
        """The measured values, with 0 in the gaps."""
        return self._numbers(self.member.statement.left)

    @cached_property
    def standard_errors(self) -> FloatArray:
        """0 for an exact value, and in the gaps."""
        return np.zeros(self.count) if self.errors is None else self._numbers(self.errors, True)

    @cached_property
    def is_exact(self) -> BoolArray:
        """The rows in which the true value is known."""
        if self.was_latent is not None:
            return ~self.was_latent
        return self.has_value & (self.standard_errors == 0)

    @cached_property
    def is_defined(self) -> BoolArray:
        """The rows in which all its predictors are known, or have a distribution themselves."""
        if self.was_latent is not None:
            return np.ones(self.count, bool)
        defined = ~self._lacking(self.plain_columns)
        for predictor in self.predictors:
            defined &= predictor.is_exact | predictor.is_defined
        return defined

    def causes(self, rows: BoolArray) -> dict[str, BoolArray]:
        """The gaps that leave any of these rows without a distribution."""
        rows = rows & ~self.is_defined
        found = {name: self.gaps[name] & rows for name in self.plain_columns if name in self.gaps}
        for predictor in self.predictors:
            found |= predictor.causes(rows & ~predictor.is_exact)
        return {name: gaps for name, gaps in found.items() if gaps.any()}

    def dropped(self) -> Gaps:
        """The account of the rows that it does not observe."""
        own = {name: self.gaps[name] for name in self.measured_columns if name in self.gaps}
        gaps = own | self.causes(~self.observed)
        causes = Counter({name: int(rows.sum()) for name, rows in gaps.items()})
        numbers = self.plan.used.row_numbers[~self.observed]
        return Gaps(self.count, len(numbers), numbers[:_LISTED].tolist(), causes)

    def _lacking(self, columns: Iterable[str]) -> BoolArray:
        gaps = [self.gaps[name] for name in columns if name in self.gaps]
        return np.any([np.zeros(self.count, bool), *gaps], axis=0)

    def _numbers(self, tree: Tree, are_errors: bool = False) -> FloatArray:
        values, present, used = np.zeros(self.count), self.has_value, self.plan.used
        if present.any():
            table = used if present.all() else used.take(present)
            rows = Rows(table, int(present.sum()), self.plan.memory)
            values[present] = numbers = rows.numbers(tree)
            if are_errors:
                rows.require(tree.text, numbers, numbers >= 0, "standard errors from 0 up")
        return values


def linked(selections: Sequence[Selection]) -> Sequence[Selection]:
    """The selections, each of which now knows those of its uncertain predictors."""
    members = [selection.member for selection in selections]
    by_name = {selection.member.name: selection for selection in selections}
    for selection in (x for x in selections if x.was_latent is None):
        selection.predictors = [by_name[x.name] for x in needed_by(members, selection.member)]
    return selections


def mark_latent_rows(selections: Sequence[Selection]) -> None:
    """Follow the observed rows back through the predictors that they need."""
    for selection in reversed(selections):
        for predictor in selection.predictors:
            predictor.latent |= selection.evaluated & ~predictor.is_exact


def _outside_uncertain(tree: Tree) -> Iterator[str]:
    if tree.kind == "column":
        yield tree.name
    elif not tree.is_call(*UNCERTAIN):
        for argument in tree.args:
            yield from _outside_uncertain(argument)

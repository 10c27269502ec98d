"""`FormulaRecipe`: a formula with what its first data settled, for any rows and as JSON."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from posteriori.data import Table, encode
from posteriori.distributions import NONNEGATIVE
from posteriori.errors import DataError, ModelError
from posteriori.formula.assembly import Assembly
from posteriori.formula.design.gaps import complete_rows, missing_rows
from posteriori.formula.design.moments import Pool, own_rows
from posteriori.formula.design.rows import AS_FIRST_RELEASED, Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.families import FAMILIES
from posteriori.formula.outcomes.reading import censoring, log_jacobian
from posteriori.formula.priors.matching import Priors
from posteriori.formula.priors.text import write_prior
from posteriori.formula.statement import Statement, statement_of
from posteriori.model import Builder, Model

_VERSION = 2
_DOT, _COLUMNS = "the columns of the dot", "the columns read"


def formula_recipe(text: str, **options: Any) -> FormulaRecipe:
    """The recipe of a formula, with `family`, `link`, `priors`, `weights`, `censored` and `se`."""
    return FormulaRecipe(statement_of(text, options))


def recipe_from_json(value: Any) -> FormulaRecipe:
    """The recipe that `to_json` described. Nothing in it is run as code."""
    parts = {"formula": str, "options": dict, "memory": dict, "version": int}
    if not isinstance(value, dict) or any(type(value.get(k)) is not v for k, v in parts.items()):
        raise DataError("This is not a saved formula. Save the fit again.")
    if value["version"] not in (1, _VERSION):
        raise DataError(
            "The formula was saved by a newer version of posteriori. Upgrade to load it."
        )
    memory = copy.deepcopy(value["memory"])
    if value["version"] == 1:
        memory[AS_FIRST_RELEASED] = True
    statement = statement_of(value["formula"], value["options"], AS_FIRST_RELEASED in memory)
    return FormulaRecipe(statement, memory)


class Plan(NamedTuple):
    """The terms of each formula and the options, with the columns that they read."""

    memory: dict[str, Any]
    sides: dict[str, RightSide]
    options: dict[str, Tree]
    used: Table


@dataclass(frozen=True, eq=False)
class FormulaRecipe:
    """A formula. After its first data, `memory` has their summaries, levels, knots and scales.

    `fitted` has the rows that the model holding this recipe observes.
    """

    statement: Statement
    memory: Mapping[str, Any] = field(default_factory=dict)
    fitted: Table | None = None

    @property
    def text(self) -> str:
        """The formula as written."""
        return self.statement.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that a fit reads; those of a dot are known after the first."""
        if _COLUMNS in self.memory:
            return tuple(self.memory[_COLUMNS])
        statement = self.statement
        trees = [statement.left, *statement.rights.values(), *statement.options().values()]
        return tuple(dict.fromkeys(name for tree in trees for name in tree.columns))

    def plan(self, table: Table) -> Plan:
        """What the formula reads of a table, found from the names of its columns alone."""
        memory, options = dict(self.memory), self.statement.options(table)
        if _COLUMNS not in memory and "pi" in table.names:
            self.statement.refuse_bare_pi(options)
        if self.statement.has_dot and _DOT not in memory:
            memory[_DOT] = self.statement.dot(table, options)
        sides = self.statement.sides(memory.get(_DOT, ()), options)
        used = self._select(table, sides, options, predicting=False)
        memory[_COLUMNS] = list(used.names)
        return Plan(memory, sides, options, used)

    def build(self, table: Table, pool: Pool = own_rows) -> Model:
        """The model of the complete rows of these data. Summaries come through `pool`."""
        memory, sides, options, used = self.plan(table)
        complete, gaps = complete_rows(used, _count(used))
        dropped = gaps.notes()
        rows = Rows(complete, _count(complete), memory, pool)
        builder = Builder()
        builder.notes += dropped
        with np.errstate(over="ignore"):  # data too large for a default prior are refused
            priors = self._assemble(builder, sides, options, rows)
        builder.notes += [*_notes(rows), *used.notes]
        return _finish(priors, FormulaRecipe(self.statement, memory, complete))

    def plan_for_prediction(self, table: Table) -> Plan:
        """What new rows need: the predictors, groups, offsets and trials, and any known errors."""
        if not self.memory:
            raise ModelError("A formula can predict only after it has been fitted.")
        options = self.statement.options(table)
        sides = self.statement.sides(self.memory.get(_DOT, ()), options)
        known = "se" in options and all(name in table for name in options["se"].columns)
        options = {"se": options["se"]} if known else {}
        used = self._select(table, sides, options, predicting=True)
        return Plan(dict(self.memory), sides, options, used)

    def build_for_prediction(self, table: Table) -> Model:
        """The model of new rows."""
        memory, sides, options, used = self.plan_for_prediction(table)
        count = _count(used if used.rows is not None or table.rows is None else table)
        for name, missing in missing_rows(used, count).items():
            row = used.row_numbers[missing.argmax()] if used.rows else 0
            raise DataError(
                f"{name!r} is missing in row {row} (counting from 0), and in {missing.sum()} of "
                f"the {count} new rows in all. Fill them in, or leave those rows out."
            )
        builder = Builder(predicting=True)
        return _finish(self._assemble(builder, sides, options, Rows(used, count, memory)))

    def log_jacobian(self, model: Model) -> np.ndarray | None:
        """What to add to each row's log likelihood to make it that of the outcome's own column.

        For `log(y) ~ x` that is -log y. It is None if the outcome is a plain column or a count.
        """
        recipe, left, (observed,) = model.recipe, self.statement.left, model.observations
        assert isinstance(recipe, FormulaRecipe) and recipe.fitted is not None
        of_numbers = FAMILIES[self.statement.family].outcome == "numbers"
        if left.kind == "column" or not of_numbers or observed.distribution.support.discrete:
            return None
        rows = Rows(recipe.fitted, len(observed.values), dict(recipe.memory))
        terms = log_jacobian(left, rows)
        if FAMILIES[self.statement.family].support is NONNEGATIVE:  # a hurdle's 0 has a probability
            terms = terms * (observed.values != 0)
        flags = self.statement.options(recipe.fitted).get("censored")
        # A censored row has a probability, which is the same on every scale.
        return terms if flags is None else np.where(censoring(flags, rows) == 0, terms, 0.0)

    def categories(self) -> np.ndarray | None:
        """A number for each fitted row's category, alike for all families; None for amounts."""
        left = self.statement.left
        if FAMILIES[self.statement.family].outcome == "numbers" or left.is_call("cbind"):
            return None
        assert self.fitted is not None
        labels = Rows(self.fitted, _count(self.fitted), dict(self.memory)).labels(left)
        return (encode(labels)[1] if labels.dtype == object else labels).astype(float)

    def to_json(self) -> dict[str, Any]:
        """The whole recipe as plain values, from which `recipe_from_json` makes it again."""
        statement = self.statement
        priors = {name: write_prior(prior) for name, prior in statement.priors.items()}
        options = {"family": statement.family, "link": statement.link, "priors": priors}
        return {
            "version": _VERSION,
            "formula": statement.text,
            "options": options | dict(statement.given),
            "memory": copy.deepcopy(dict(self.memory)),
        }

    def _select(
        self, table: Table, sides: dict[str, RightSide], options: dict[str, Tree], predicting: bool
    ) -> Table:
        names = self.statement.columns(sides, predicting)
        return table.select([*names, *(name for tree in options.values() for name in tree.columns)])

    def _assemble(
        self, builder: Builder, sides: dict[str, RightSide], options: dict[str, Tree], rows: Rows
    ) -> Priors:
        priors = Priors(self.statement.priors, builder)
        Assembly(self.statement, sides, options, rows, priors).observe()
        priors.require_all_used()
        if not builder.unknowns:
            raise ModelError(f"Nothing in {self.text!r} is unknown. Add a term, or fix less.")
        return priors


def _finish(priors: Priors, recipe: FormulaRecipe | None = None) -> Model:
    """Single numbers are reported first. A column's name may well begin with an underscore."""
    builder = priors.builder
    model = builder.finish(recipe=recipe, priors=priors.shown, priors_from_data=priors.from_data)
    named = sorted(builder.named.items(), key=lambda item: item[1].ndim)
    return replace(model, recorded={k: node for k, node in named if k not in priors.hidden})


def _count(table: Table) -> int:
    """The number of rows. Single values alone make one."""
    if table.rows == 0:
        raise DataError("The data have no rows.")
    if table.rows is None:
        shapes = {name: table.missing(name).shape for name in table.names}
        if lengths := [f"{name!r} has {shape[0]}" for name, shape in shapes.items() if shape]:
            raise DataError(f"The columns need one length, but {', '.join(lengths)}.")
    return table.rows or 1


def _notes(rows: Rows) -> list[str]:
    notes = [f"The reference level of {k} is {level!r}." for k, level in rows.references.items()]
    if rows.frozen:
        notes.append(f"These keep their values for new rows: {', '.join(rows.frozen.values())}.")
    return notes

"""`FormulaRecipe`: a formula with what its first data settled, for any rows and as JSON."""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.data import Table, encode
from posteriori.errors import ModelError
from posteriori.formula.assembly import finished, likelihood_with_curve, notes_on, refuse_gaps
from posteriori.formula.design.columns import DesignColumn
from posteriori.formula.design.gaps import complete_rows, missing_rows
from posteriori.formula.design.matrix import Design, design
from posteriori.formula.design.memory import (
    COLUMNS_KEY,
    DOT_KEY,
    NAMED_INTERCEPT_KEY,
    WIDENED_KEY,
    ZONES_KEY,
    is_factor_key,
    settle_zones,
    settled_levels,
    settled_names,
    settled_widening,
    settled_zones,
)
from posteriori.formula.design.moments import Pool, own_rows
from posteriori.formula.design.rows import Rows, row_count
from posteriori.formula.migration import NOTATION, VERSION
from posteriori.formula.notation.algebra import INTERCEPT, RightSide
from posteriori.formula.notation.functions import Label
from posteriori.formula.notation.syntax import Tree, column
from posteriori.formula.outcomes.censoring import EXACT, read_recorded, refuse_missing_limits
from posteriori.formula.outcomes.families import OF_ALL_ROWS
from posteriori.formula.outcomes.jacobians import has_probability, log_jacobian
from posteriori.formula.outcomes.likelihood import observe
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.outcomes.reading import event_of, trials_of
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.outline import Outline
from posteriori.formula.parameters import Response
from posteriori.formula.priors.declaring import Priors
from posteriori.formula.priors.matching import StatedPriors
from posteriori.formula.statement import Statement
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.coefficients import coefficient_parameters
from posteriori.model import Builder, Model


class Plan(NamedTuple):
    """The terms of each formula and the options, with the columns that they read."""

    memory: dict[str, object]
    sides: dict[str, RightSide]
    options: dict[str, Tree]
    used: Table


@dataclass(frozen=True, eq=False)
class FormulaRecipe:
    """A formula. After its first data, `memory` has their summaries, levels, knots and scales.

    `fitted` has the rows that the model holding this recipe observes. `notation` is the one that
    the text is in, and serves only to save it.
    """

    statement: Statement
    memory: Mapping[str, object] = field(default_factory=dict)
    fitted: Table | None = None
    notation: int = NOTATION

    @property
    def text(self) -> str:
        """The formula as written."""
        return self.statement.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that a fit reads; those of a dot are known after the first."""
        if COLUMNS_KEY in self.memory:
            return tuple(settled_names(self.memory, COLUMNS_KEY))
        statement = self.statement
        trees = [statement.left, *statement.all_rights, *statement.options().values()]
        names = dict.fromkeys(name for tree in trees for name in tree.columns)
        of_curve = statement.curve.parameters if statement.curve else ()
        return tuple(name for name in names if name not in of_curve)

    @property
    def classes(self) -> list[Label]:
        """The levels of an outcome of labels, in the order of predictions; none for amounts."""
        return settled_levels(self.memory, self.statement.left)

    @cached_property
    def event(self) -> str | None:
        """What a binary or binomial outcome counts, such as "weight = 'Normal'"; else None."""
        if self.statement.main.family.outcome != "events":
            return None
        return event_of(self.statement.left, self.memory, self.fitted)

    @property
    def trial_columns(self) -> tuple[str, ...]:
        """The columns that give a binomial outcome its number of trials."""
        trials = trials_of(self.statement.left)
        return () if trials is None else trials.columns

    @cached_property
    def outline(self) -> Outline:
        """The parameters, factors and groupings of the fitted formula."""
        return Outline(self.statement, self.memory)

    @cached_property
    def called_terms(self) -> list[CalledTerm]:
        """The terms of the fitted formula that are written as calls, such as s(x)."""
        sides = self.statement.settled_sides(self.memory)
        return [term for side in sides.values() for term in side.called(CalledTerm)]

    @property
    def why_unbatchable(self) -> str | None:
        """Why its rows cannot be read in batches, if the kind of model rules that out."""
        return None if self.statement.curve is None else "a curve is first fitted to all of them"

    def columns_read(self, table: Table) -> tuple[Table, set[str]]:
        """The columns that a fit reads of a table, and those of them that it reads as labels."""
        _, sides, options, used = self.plan(table)
        keys = self.statement.labelled(sides, options)
        return used, {name for key in keys for tree in key for name in tree.columns}

    def gaps_for_prediction(self, table: Table) -> dict[str, BoolArray]:
        """For each column whose gaps leave new rows without a prediction, which rows."""
        return missing_rows(self.plan_for_prediction(table).used, table.rows or 1)

    def plan(self, table: Table) -> Plan:
        """What the formula reads of a table, found from the names of its columns alone."""
        memory, options = dict(self.memory), self.statement.options(table)
        if COLUMNS_KEY not in memory and "pi" in table.names:
            self.statement.refuse_bare_pi(options)
        if self.statement.has_dot and DOT_KEY not in memory:
            memory[DOT_KEY] = self.statement.dot(table, options)
        if COLUMNS_KEY not in memory and INTERCEPT.name in set(self.columns) - set(table.names):
            memory[NAMED_INTERCEPT_KEY] = True
        sides = self.statement.sides(memory, options)
        if COLUMNS_KEY not in memory:
            self.statement.refuse_time_as_predictor(sides, options)
        used = self._select(table, sides, options, predicting=False)
        memory[COLUMNS_KEY] = list(used.names)
        return Plan(memory, sides, options, used)

    def build(self, table: Table, pool: Pool = own_rows) -> Model:
        """The model of the complete rows of these data. Summaries come through `pool`."""
        plan = self.plan(table)
        if ZONES_KEY not in plan.memory:
            settle_zones(plan.memory, plan.used.zones())
        complete, gaps = complete_rows(plan.used, row_count(plan.used))
        builder = Builder()
        builder.notes += gaps.notes()
        rows = Rows(complete, row_count(complete), plan.memory, pool)
        with np.errstate(over="ignore"):  # data too large for a default prior are refused
            model = self._assemble(builder, plan, rows)
        if not self.memory:
            refuse_missing_limits(self.statement.left, plan.options, rows)
        notes = (*model.notes, *notes_on(rows), *plan.used.notes)
        return replace(
            model, notes=notes, recipe=replace(self, memory=plan.memory, fitted=complete)
        )

    def plan_for_prediction(self, table: Table) -> Plan:
        """What new rows need: the predictors, groups, offsets and trials, and any known errors."""
        if not self.memory:
            raise ModelError("A formula can predict only after it has been fitted.")
        options = self.statement.main.options_for_prediction(table)
        sides = self.statement.settled_sides(self.memory)
        used = self._select(table, sides, options, predicting=True)
        return Plan(dict(self.memory), sides, options, used)

    def build_for_prediction(self, table: Table) -> Model:
        """The model of new rows."""
        plan = self.plan_for_prediction(table)
        used = plan.used
        only_others_have_rows = used.rows is None and table.rows is not None
        count = row_count(table if only_others_have_rows else used)
        refuse_gaps(missing_rows(used, count), used)
        rows = Rows(used, count, plan.memory)
        return self._assemble(Builder(predicting=True), plan, rows)

    def log_jacobian(self, model: Model) -> FloatArray | None:
        """What to add to each row's log likelihood to make it that of the outcome's own column.

        For `log(y) ~ x` that is -log y. It is None if the outcome is a plain column or a count.
        """
        recipe, (observed,) = model.recipe, model.observations
        assert isinstance(recipe, FormulaRecipe) and recipe.fitted is not None
        left, family = self.statement.left, self.statement.main.family
        is_continuous = family.outcome == "numbers" and not observed.distribution.support.discrete
        if left.kind == "column" or not is_continuous:
            return None
        rows = Rows(recipe.fitted, len(observed.values), dict(recipe.memory))
        # An inflated bound and a censored row have a probability, the same on every scale.
        has_density = ~has_probability(observed)
        if (recorded := read_recorded(self.statement.options(recipe.fitted), rows)) is not None:
            has_density &= recorded.flags == EXACT
        return log_jacobian(left, rows, has_density)

    def categories(self) -> FloatArray | None:
        """A number for each fitted row's category, alike for all families; None for amounts."""
        left = self.statement.left
        if self.statement.main.family.outcome == "numbers" or left.is_call("cbind"):
            return None
        assert self.fitted is not None
        labels = Rows(self.fitted, row_count(self.fitted), dict(self.memory)).labels(left)
        return (encode(labels)[1] if labels.dtype == object else labels).astype(float)

    def counts_of(self, table: Table) -> dict[str, FloatArray]:
        """The weights and the trials of some rows, by their text, if the rows have the columns."""
        options = self.statement.options(table)
        weights = options.get("weights", options.get("sampling_weights"))
        trees = [weights, trials_of(self.statement.left)]
        present = [x for x in trees if x is not None and all(name in table for name in x.columns)]
        return {x.text: Rows(table, row_count(table), dict(self.memory)).counts(x) for x in present}

    def has_stated_prior(self, columns: Sequence[DesignColumn]) -> list[bool]:
        """Whether `priors=` reaches the coefficient of each column of the main formula."""
        stated = StatedPriors(self.statement.priors)
        coefficients = coefficient_parameters(columns, Response(outcome=self.statement.main.label))
        return [bool(stated.keys_covering(coefficient)) for coefficient in coefficients]

    def design_of(self, table: Table) -> Design:
        """The population-level columns of the main formula, for some complete rows."""
        plan = self.plan_for_prediction(table)
        return design(plan.sides[LOCATION].terms, Rows(plan.used, row_count(table), plan.memory))

    def outgrown_curves(self, table: Table) -> dict[Tree, str]:
        """Each call such as s(x) whose basis does not serve these rows, with the reason."""
        found = self.outgrown_by_any_row()
        if not self.called_terms:
            return found
        plan = self.plan(table)
        complete, gaps = complete_rows(plan.used, row_count(plan.used))
        if gaps.dropped == gaps.total:
            return found
        rows = Rows(complete, row_count(complete), plan.memory)
        return found | {
            x.call: reason for x in self.called_terms if (reason := x.why_outgrown(rows))
        }

    def outgrown_by_any_row(self) -> dict[Tree, str]:
        """In the same form, what a family has settled that must follow all the rows."""
        if not self.statement.main.family.needs_all_rows:
            return {}
        return {
            Tree("text", text=OF_ALL_ROWS): f"The {self.statement.family} family needs all rows"
        }

    def without_bases(self, calls: Collection[Tree]) -> FormulaRecipe:
        """The recipe that leaves all that was settled for these curves to the next rows."""
        # No letter may stand before the call, or s(x) would be found in cos(x).
        mentions = [re.compile(f"(?<![A-Za-z]){re.escape(call.text)}") for call in calls]
        kept = (key for key in self.memory if not any(call.search(key) for call in mentions))
        return replace(self, memory={key: self.memory[key] for key in kept})

    def without_kind_of(self, name: str) -> FormulaRecipe:
        """The recipe that leaves it to later rows whether a column holds numbers or labels."""
        key = is_factor_key(column(name))
        return replace(self, memory={k: value for k, value in self.memory.items() if k != key})

    def with_bases(self, grown: Mapping[str, object]) -> FormulaRecipe:
        """The recipe whose curves have these larger bases."""
        return replace(self, memory={**self.memory, **grown})

    def widened(self, decades: Mapping[str, int]) -> FormulaRecipe:
        """The recipe with the default priors of these parameters wider by so many powers of ten."""
        total = Counter(settled_widening(self.memory))
        total.update(decades)
        return replace(self, memory={**self.memory, WIDENED_KEY: dict(+total)})

    def to_json(self) -> dict[str, object]:
        """The whole recipe as plain values, from which `recipe_from_json` makes it again.

        Matrices, and the bases of surfaces, are arrays among them.
        """
        statement = self.statement
        return {
            "version": VERSION,
            "notation": self.notation,
            "formula": statement.text,
            "options": statement.main.to_json() | statement.shared_options(),
            "memory": copy.deepcopy(dict(self.memory)),
        }

    def _select(
        self, table: Table, sides: dict[str, RightSide], options: dict[str, Tree], predicting: bool
    ) -> Table:
        names = self.statement.columns(sides, predicting)
        used = table.select([*names, *(name for tree in options.values() for name in tree.columns)])
        used = used if predicting else self.statement.main.with_open_ends(used)
        terms = [term for side in sides.values() for term in side.called(CalledTerm)]
        return self.with_harmless_gaps_filled(used, terms).in_zones(settled_zones(self.memory))

    def with_harmless_gaps_filled(self, table: Table, terms: Sequence[CalledTerm]) -> Table:
        """The table without the gaps that mean nothing to these terms, so that their rows stay."""
        if not terms or self.statement.has_dot:
            return table
        roots = (self.statement.left, *self.statement.all_rights)
        uses = Counter(x.name for root in roots for x in root.walk() if x.kind == "column")
        read_once = {name for name, count in uses.items() if count == 1}
        for term in terms:
            table = term.with_harmless_gaps_filled(table, read_once)
        return table

    def _assemble(self, builder: Builder, plan: Plan, rows: Rows) -> Model:
        rows.matrices, rows.with_gaps = self.statement.matrices, plan.used
        priors = Priors(self.statement.priors, builder, settled_widening(rows.memory))
        parts = OutcomeParts(self.statement.main, plan.sides, plan.options, rows, priors)
        observe(parts, likelihood_with_curve(parts))
        return finished(priors, [(self.statement, rows.memory)])

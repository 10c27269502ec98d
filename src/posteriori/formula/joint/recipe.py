"""`JointRecipe`: the recipe of several outcomes, which answers as that of one of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from posteriori.arrays import BoolArray
from posteriori.data import Table
from posteriori.errors import ModelError, suggest
from posteriori.formula.design.matrix import Design, design
from posteriori.formula.design.moments import Pool, own_rows
from posteriori.formula.design.rows import Rows
from posteriori.formula.joint import building
from posteriori.formula.joint.group_values import refuse_values_of_groups
from posteriori.formula.joint.members import Member, needed_by
from posteriori.formula.joint.residuals import CorrelatedErrors, residual_correlations
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.outline import Outline
from posteriori.formula.recipe import FormulaRecipe
from posteriori.formula.terms.called import CalledTerm
from posteriori.graph import symbols_in
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.dependence import with_ancestors


@dataclass(frozen=True, eq=False)
class JointRecipe(FormulaRecipe):
    """The `members`, and whether the errors of those that are no predictors are correlated.

    Its own statement, memory and rows are those of the outcome that it is `about`, or else of the
    first. A recipe that is about one outcome predicts only that. `errors` has the correlated
    errors of the model that holds this recipe.
    """

    members: tuple[Member, ...] = ()
    is_correlated: bool = False
    about: str | None = None
    errors: CorrelatedErrors | None = None

    @classmethod
    def of(
        cls, members: Sequence[Member], is_correlated: bool, about: str | None = None
    ) -> JointRecipe:
        """The recipe of these members."""
        own = next(x for x in members if (x.name == about if about else not x.is_predictor)).recipe
        return cls(
            own.statement,
            own.memory,
            own.fitted,
            own.notation,
            tuple(members),
            is_correlated,
            about,
        )

    @property
    def names(self) -> list[str]:
        """The names of all members."""
        return [member.name for member in self.members]

    @property
    def outcomes(self) -> list[str]:
        """The names of the outcomes that it predicts: by default, all that are no predictors."""
        if self.about is not None:
            return [self.about]
        return [member.name for member in self.members if not member.is_predictor]

    @property
    def predictors(self) -> list[Member]:
        """The members that mi() and me() stand for in the formulas of its outcomes."""
        own = [member for member in self.members if member.name in self.outcomes]
        needed = {x.name for member in own for x in needed_by(self.members, member)}
        return [member for member in self.members if member.name in needed]

    @property
    def columns(self) -> tuple[str, ...]:
        of_errors = [x.errors.columns for x in self.members if x.errors is not None]
        read = [*(member.recipe.columns for member in self.members), *of_errors]
        return tuple(dict.fromkeys(name for names in read for name in names))

    @cached_property
    def outline(self) -> Outline:
        others = [x.recipe.outline for x in self.members if x.statement is not self.statement]
        shared = [residual_correlations(self.members)] if self.is_correlated else []
        return Outline(self.statement, self.memory, others, shared)

    @cached_property
    def called_terms(self) -> list[CalledTerm]:
        return [term for member in self.members for term in member.recipe.called_terms]

    @property
    def why_unbatchable(self) -> str | None:
        return "several outcomes, mi() and me() need all rows at once"

    def columns_read(self, table: Table) -> tuple[Table, set[str]]:
        labelled = (member.recipe.columns_read(table)[1] for member in self.members)
        plans = (x.plan for x in building.fitted_selections(self.members, table))
        used = table.select(name for plan in plans for name in plan.used.names)
        return used, set().union(*labelled)

    def build(self, table: Table, pool: Pool = own_rows) -> Model:
        if not self.members[0].recipe.memory and any(x.is_predictor for x in self.members):
            refuse_values_of_groups(building.fitted_selections(self.members, table))
        model, members, errors = building.of_fitted_rows(self.members, table, self.is_correlated)
        recipe = replace(JointRecipe.of(members, self.is_correlated), errors=errors)
        observations = model.observations if errors is None else _with(model, errors.in_turn())
        # Answers about "the" outcome take the first observation.
        first = sorted(observations, key=lambda observed: observed.name not in recipe.outcomes)
        of_predictors = [x.recipe.outline.parameters for x in members if x.is_predictor]

        def rank(name: str) -> tuple[int, bool]:
            return model.recorded[name].ndim, any(name in names for names in of_predictors)

        recorded = {name: model.recorded[name] for name in sorted(model.recorded, key=rank)}
        return replace(model, observations=tuple(first), recorded=recorded, recipe=recipe)

    def build_for_prediction(self, table: Table) -> Model:
        if not self.memory:
            raise ModelError("A formula can predict only after it has been fitted.")
        is_correlated = self.is_correlated and self.about is None
        model, _, errors = building.of_new_rows(self.members, self.outcomes, table, is_correlated)
        if errors is not None:
            return replace(model, observations=(errors.together(),))
        own = f"{self.about}_probabilities"
        recorded = {"probabilities" if k == own else k: x for k, x in model.recorded.items()}
        return replace(model, recorded=recorded)

    def gaps_for_prediction(self, table: Table) -> dict[str, BoolArray]:
        selections = building.new_selections(self.members, self.outcomes, table)
        found: dict[str, BoolArray] = {}
        for selection in (x for x in selections if x.member.name in self.outcomes):
            for name, gaps in selection.causes(selection.observed).items():
                found[name] = found.get(name, gaps) | gaps
        return found

    def design_of(self, table: Table) -> Design:
        *_, own = building.new_selections(self.members, self.outcomes[:1], table)
        rows = Rows(own.plan.used, own.count, own.plan.memory)
        building.bind_predictors(rows, own, {})
        return design(own.plan.sides[LOCATION].terms, rows)

    def outgrown_curves(self, table: Table) -> dict[Tree, str]:
        found: dict[Tree, str] = {}
        for member in self.members:
            found |= member.recipe.outgrown_by_any_row()
        for selection in (
            building.fitted_selections(self.members, table) if self.called_terms else ()
        ):
            chosen = selection.evaluated
            rows = Rows(selection.plan.used.take(chosen), int(chosen.sum()), selection.plan.memory)
            for term in selection.member.recipe.called_terms if chosen.any() else ():
                if reason := term.why_outgrown(rows):
                    found[term.call] = reason
        return found

    def without_bases(self, calls: Collection[Tree]) -> JointRecipe:
        return self._changed(lambda recipe: recipe.without_bases(calls))

    def without_kind_of(self, name: str) -> JointRecipe:
        return self._changed(lambda recipe: recipe.without_kind_of(name))

    def with_bases(self, grown: Mapping[str, object]) -> JointRecipe:
        return self._changed(lambda recipe: recipe.with_bases(grown))

    def widened(self, decades: Mapping[str, int]) -> JointRecipe:
        return self._changed(lambda recipe: recipe.widened(decades))

    def to_json(self) -> dict[str, object]:
        """As for one outcome, with the options and the memory of each member under its name."""
        saved = FormulaRecipe(self.statement).to_json()
        shared = self.statement.shared_options() | {"rescor": self.is_correlated}
        outcomes = {x.name: x.statement.main.to_json() for x in self.members}
        shared["nl"] = any(member.statement.curve is not None for member in self.members)
        memories = {x.name: x.recipe.to_json()["memory"] for x in self.members}
        return saved | {"options": shared | {"outcomes": outcomes}, "memory": memories}

    def model_about(self, model: Model, name: str) -> Model:
        """The part of its fitted model that is about one member, as if there were no other."""
        if name not in self.names:
            raise ModelError(f"The model has no outcome {name!r}. {suggest(name, self.names)}")
        recipe = JointRecipe.of(self.members, self.is_correlated, name)
        own = next(member for member in self.members if member.name == name).recipe
        recorded = {k: x for k, x in model.recorded.items() if k in own.outline.parameters}
        observations = tuple(x for x in self.marginals(model) if x.name == name)
        leaves = [leaf for observed in observations for leaf in observed.distribution.leaves()]
        # New rows may have gaps where the fitted ones had none.
        predictors = [member.name for member in self.members if member.is_predictor]
        for observed in (x for x in model.observations if x.name in predictors):
            leaves += observed.distribution.leaves()
        needed = with_ancestors(model, symbols_in([*leaves, *recorded.values()]))
        # The outline of a model that a file without rows gives has no graph to tell by.
        unknowns = tuple(x for x in model.unknowns if x.symbol in needed or not observations)
        return replace(
            model, unknowns=unknowns, observations=observations, recorded=recorded, recipe=recipe
        )

    def marginals(self, model: Model) -> tuple[Observation, ...]:
        """Its model's observations, each by its own distribution and not given the others."""
        return model.observations if self.errors is None else _with(model, self.errors.marginals)

    def beginning_with(self, model: Model, name: str) -> tuple[Observation, ...]:
        """Its model's observations with the same total, of which one is not given the others."""
        return (
            model.observations if self.errors is None else _with(model, self.errors.in_turn(name))
        )

    def rows_used(self, table: Table) -> BoolArray:
        """Which rows of the fitted table any of its outcomes observes."""
        fitted = [x.recipe.fitted for x in self.members if x.name in self.outcomes]
        numbers = [own.row_numbers for own in fitted if own is not None]
        return np.isin(table.row_numbers, np.concatenate(numbers))

    def _changed(self, change: Callable[[FormulaRecipe], FormulaRecipe]) -> JointRecipe:
        members = [member._replace(recipe=change(member.recipe)) for member in self.members]
        return JointRecipe.of(members, self.is_correlated, self.about)


def _with(model: Model, others: Sequence[Observation]) -> tuple[Observation, ...]:
    """The model's observations, with the distributions of these others of the same names."""
    distributions = {other.name: other.distribution for other in others}
    return tuple(
        replace(x, distribution=distributions[x.name]) if x.name in distributions else x
        for x in model.observations
    )

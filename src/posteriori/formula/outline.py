"""`Outline`: the variables and parameters of a fitted formula, as data and without its rows."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property

from posteriori.formula.design.factors import grouping_name
from posteriori.formula.design.memory import (
    Variable,
    settled_levels,
    settled_variable,
)
from posteriori.formula.notation.functions import (
    FACTORS,
    MONOTONIC,
    TESTS,
    UNCERTAIN,
    Label,
    inside_factor,
)
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.likelihood import outcome_parameters
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.matching import StatedPriors
from posteriori.formula.priors.ties import Correlations, ties_among
from posteriori.formula.statement import Statement
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.coefficients import tied_columns
from posteriori.formula.terms.predictor import Parameters
from posteriori.formula.terms.shrunk import shrinkage_parameters


class Outline:
    """What other packages ask about a formula, in place of reading the names of its parameters."""

    def __init__(
        self,
        statement: Statement,
        memory: Mapping[str, object],
        others: Sequence["Outline"] = (),
        shared: Sequence[Correlations] = (),
    ) -> None:
        """Parameters and groupings include those of `others` outcomes, and the `shared` ones."""
        self._others, self._shared = others, shared
        self._statement = statement
        self._memory = memory
        self._sides = statement.settled_sides(memory)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Each parameter, by its name."""
        with_priors, derived = self._parameters
        return {parameter.name: parameter for parameter in (*derived, *with_priors)}

    @property
    def parameters_with_priors(self) -> list[Parameter]:
        """Those that `priors=` can reach."""
        return self._parameters.with_priors

    @cached_property
    def groupings(self) -> dict[str, list[str]]:
        """The columns whose labels make each grouping, by its name: "a:C(b)" has a and b.

        A grouping by a computed value, such as floor(x), is not among them.
        """
        found = {name: own for other in self._others for name, own in other.groupings.items()}
        for group in (group for side in self._sides.values() for group in side.groups):
            inner = [inside_factor(variable) for variable in group.grouping]
            if all(tree.kind == "column" for tree in inner):
                found[grouping_name(group.grouping)] = [tree.name for tree in inner]
        for called in (called for side in self._sides.values() for called in side.calls):
            inner = [inside_factor(variable) for term in called.labels for variable in term]
            if called.grouping and all(tree.kind == "column" for tree in inner):
                found[called.grouping] = [tree.name for tree in inner]
        return found

    @cached_property
    def predictors(self) -> list[str]:
        """The columns that the right sides read."""
        trees = [variable for side in self._sides.values() for variable in side.predictors]
        return list(dict.fromkeys(name for tree in trees for name in _beside_errors(tree)))

    @property
    def surfaces(self) -> list[tuple[str, ...]]:
        """The two columns of each smooth in the main formula that runs along two."""
        smooths = (x for x in self._sides[LOCATION].called(CalledTerm) if x.is_smooth)
        pairs = (tuple(name for x in smooth.values for name in x.columns) for smooth in smooths)
        return [pair for pair in dict.fromkeys(pairs) if len(pair) == len(set(pair)) == 2]

    @property
    def has_tied_columns(self) -> bool:
        """Whether, in the first rows, a column of the main formula followed from the others."""
        return bool(tied_columns(self._memory, Response(outcome=self._statement.main.label)))

    def columns_beside(self, groupings: Container[str]) -> set[str]:
        """The columns that the right sides read for more than the labels of these groupings."""
        trees = [variable.tree for variable in self._variables]
        for side in self._sides.values():
            others = (x.grouping for x in side.groups if grouping_name(x.grouping) not in groupings)
            calls = (x for x in side.calls if x.grouping is None or x.grouping not in groupings)
            trees += [*side.offsets, *(tree for called in calls for tree in called.variables)]
            trees += [tree for term in others for tree in term]
        return {name for tree in trees for name in tree.columns}

    def rough_in(self, column: str) -> list[str]:
        """The terms of the main formula that have no slope in a column, such as a random walk."""
        rough = (term for term in self._sides[LOCATION].called(CalledTerm) if term.is_rough)
        return [term.text for term in rough if any(column in x.columns for x in term.values)]

    def steps_in(self, column: str) -> list[str]:
        """The variables that test, round or label a column, and so may jump as it changes."""

        def is_step(tree: Tree) -> bool:
            is_of_steps = tree.kind in TESTS or tree.is_call(
                "floor", "ceil", "ifelse", "step", MONOTONIC, *FACTORS
            )
            return is_of_steps and column in tree.columns

        trees = [variable for side in self._sides.values() for variable in side.variables]
        trees += [self._statement.curve.expression] if self._statement.curve else []
        return list(dict.fromkeys(tree.text for tree in trees if any(map(is_step, tree.walk()))))

    def levels(self, column: str) -> list[Label] | None:
        """The levels of a column that a term takes as a factor or in mo(), the reference first."""
        for variable in self._variables:
            if variable.kind == "factor" and variable.column == column:
                return list(variable.levels)
            if variable.tree.is_call(MONOTONIC):
                inner = inside_factor(variable.tree.args[0])
                if inner.kind == "column" and inner.name == column:
                    return settled_levels(self._memory, variable.tree)
        return None

    def is_whole_effect(self, parameter: Parameter) -> bool:
        """Whether a coefficient is all that a unit of a column, or one level of it, does.

        It is not if the column is transformed, or enters another term than its own group slopes.
        """
        if parameter.kind != "coefficient" or len(parameter.pieces) != 1:
            return False
        ((variable, level, is_contrast),) = parameter.pieces
        if variable.column is None or (level is not None and not is_contrast):
            return False
        for name, side in self._sides.items():
            terms = [*side.terms, *(term for group in side.groups for term in group.terms)]
            terms += [term for called in side.calls for term in called.effects]
            if name == parameter.response.formula:
                terms = [term for term in terms if term != (variable.tree,)]
            terms += [side.offsets, *((*x.values, *x.times) for x in side.calls)]
            terms += [term for called in side.calls for term in called.labels]
            terms += [group.grouping for group in side.groups]
            if any(variable.column in tree.columns for term in terms for tree in term):
                return False
        return True

    @cached_property
    def _variables(self) -> list[Variable]:
        terms = []
        for side in self._sides.values():
            terms += [*side.terms, *(term for group in side.groups for term in group.terms)]
            terms += [term for called in side.calls for term in called.effects]
        trees = dict.fromkeys(tree for term in terms for tree in term)
        return [settled_variable(self._memory, tree) for tree in trees]

    @cached_property
    def _parameters(self) -> Parameters:
        own = [x._own_parameters for x in (self, *self._others)]
        with_priors = [parameter for found in own for parameter in found.with_priors]
        derived = [parameter for found in own for parameter in found.derived]
        for matrix, pairs in (*self._shared, *(tie.correlations for tie in ties_among(derived))):
            with_priors += [matrix] if pairs else []
            derived += pairs.values()
        return Parameters(with_priors, derived)

    @cached_property
    def _own_parameters(self) -> Parameters:
        with_priors, derived = outcome_parameters(self._statement.main, self._sides, self._memory)
        of_priors = shrinkage_parameters(with_priors, StatedPriors(self._statement.priors))
        return Parameters(with_priors, [*derived, *of_priors])


def _beside_errors(tree: Tree) -> list[str]:
    """The columns of an expression, but for the se of me(x, se)."""
    if tree.kind == "column":
        return [tree.name]
    inner = tree.args[:1] if tree.is_call(*UNCERTAIN) else tree.args
    return [name for argument in inner for name in _beside_errors(argument)]

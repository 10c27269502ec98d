"""`Statement`: a formula and its options, parsed and checked before any data are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from posteriori.data import Table
from posteriori.errors import ModelError, suggest
from posteriori.formula.design.known_matrices import KnownMatrix, read_matrices
from posteriori.formula.design.memory import COLUMNS_KEY, DOT_KEY, settled_names
from posteriori.formula.notation.algebra import BARS, RightSide, Term, right_side
from posteriori.formula.notation.functions import check_calls, labelled_parts
from posteriori.formula.notation.resolving import resolved
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.families import FAMILY_OPTIONS
from posteriori.formula.outcomes.stated import (
    COLUMN_OPTIONS,
    LOCATION,
    StatedOutcome,
    stated_outcome,
)
from posteriori.formula.priors.matching import checked_priors
from posteriori.formula.priors.text import Prior
from posteriori.formula.terms.kinds import TERMS

_OPTIONS = (*FAMILY_OPTIONS, "priors", *COLUMN_OPTIONS, "matrices")
_OPTIONS_OF_FIT = ("method", "seed", "chains", "draws", "threads")


@dataclass(frozen=True, eq=False)
class Statement:
    """What the user wrote: the `outcomes`, each with its formulas, and what holds for them all.

    `matrices` are those that terms may name.
    """

    text: str
    outcomes: tuple[StatedOutcome, ...]
    priors: Mapping[str, Prior]
    matrices: Mapping[str, KnownMatrix] = field(default_factory=dict)

    @property
    def main(self) -> StatedOutcome:
        """The outcome that answers are about."""
        return self.outcomes[0]

    @property
    def family(self) -> str:
        """The name of the main outcome's family."""
        return self.main.family.name

    @property
    def link(self) -> str:
        """The link of the main outcome."""
        return self.main.family.link

    @property
    def left(self) -> Tree:
        """The main outcome as an expression."""
        return self.main.left

    @property
    def rights(self) -> Mapping[str, Tree]:
        """The right sides of the main outcome."""
        return self.main.rights

    @property
    def given(self) -> Mapping[str, str]:
        """The text of the main outcome's options that name a column."""
        return self.main.given

    @property
    def has_dot(self) -> bool:
        """Whether a dot stands for the other columns."""
        return any(tree.kind == "." for right in self.rights.values() for tree in right.walk())

    def options(self, table: Table | None = None) -> dict[str, Tree]:
        """The main outcome's options as expressions."""
        return self.main.options(table)

    def taken(self, options: Mapping[str, Tree]) -> list[str]:
        """The columns that a dot leaves out: the outcome, the options, groups and offsets."""
        trees = [self.left, *options.values()]
        for tree in (tree for right in self.rights.values() for tree in right.walk()):
            is_group_term = tree.kind == "()" and tree.args[0].kind in BARS
            if is_group_term or tree.is_call("offset"):
                trees.append(tree.bare.args[-1])
            elif tree.is_call(*TERMS) and (called := TERMS[tree.name](tree)).grouping:
                trees += called.variables
        return [name for tree in trees for name in tree.columns]

    def dot(self, table: Table, options: Mapping[str, Tree]) -> list[str]:
        """The columns that a dot stands for, each spelled as in the formula if it is named."""
        taken = table.select(self.taken(options)).columns.values()
        named = table.select(name for right in self.rights.values() for name in right.columns)
        spelled = {column: name for name, column in named.columns.items()}
        return [spelled.get(x, name) for name, x in table.columns.items() if x not in taken]

    def refuse_bare_pi(self, options: Mapping[str, Tree]) -> None:
        """R would take a column of that name, and not the number."""
        roots = (self.left, *self.rights.values(), *options.values())
        if any(x.kind == "number" and x.text == "pi" for root in roots for x in root.walk()):
            raise ModelError("The data have a column pi. Write `pi` for it, or np.pi for 3.14159.")

    def sides(self, dot: Sequence[str], options: Mapping[str, Tree]) -> dict[str, RightSide]:
        """The terms of each formula."""
        taken = self.taken(options) if dot else ()
        sides = {name: right_side(right, dot, taken, TERMS) for name, right in self.rights.items()}
        if any(self.left in side.variables for side in sides.values()):
            raise ModelError(f"The outcome {self.left.text!r} cannot be its own predictor.")
        for name, side in sides.items():
            for called in side.calls:
                if called.needs_main_formula and name != LOCATION:
                    raise ModelError(f"{called.text} belongs in the main formula, not in {name}'s.")
        return sides

    def settled_sides(self, memory: Mapping[str, object]) -> dict[str, RightSide]:
        """The terms of each formula, once a first table has been read."""
        dot = settled_names(memory, DOT_KEY)
        taken = {*self.taken({}), *settled_names(memory, COLUMNS_KEY)} if dot else ()
        return {name: right_side(right, dot, taken, TERMS) for name, right in self.rights.items()}

    def labelled(self, sides: Mapping[str, RightSide], options: Mapping[str, Tree]) -> list[Term]:
        """The variables, or combinations of them, that are labels even if they hold numbers."""
        variables = (variable for side in sides.values() for variable in side.variables)
        roots = [self.left, *options.values(), *variables]
        found = [group.grouping for side in sides.values() for group in side.groups]
        found += [x for side in sides.values() for called in side.calls for x in called.labels]
        found += [(x,) for root in roots for tree in root.walk() for x in labelled_parts(tree)]
        if self.main.holds_labels:
            found.append((self.left,))
        return list(dict.fromkeys(found))

    def columns(self, sides: Mapping[str, RightSide], predicting: bool) -> list[str]:
        """The columns that the formulas read."""
        read = (side.predictors if predicting else side.variables for side in sides.values())
        variables = [variable for of_side in read for variable in of_side]
        return [
            *self.main.columns(predicting),
            *(name for tree in variables for name in tree.columns),
        ]


def statement_of(text: str, formulas: Sequence[Tree], options: Mapping[str, object]) -> Statement:
    """Check the parsed `formulas` of a text: the main one, and any after it such as `sigma ~ x`."""
    for name in options:
        if name not in _OPTIONS:
            known = suggest(name, (*_OPTIONS, *_OPTIONS_OF_FIT))
            raise ModelError(f"A formula takes no option {name}=. {known}")
    for formula in formulas:
        _require_two_sides(formula)
    first, *further = ((x.args[0], resolved(x.args[1], TERMS)) for x in formulas)
    outcome = stated_outcome(first[0], first[1], options)
    for target, right in further:
        outcome = _with_formula(outcome, target, right)
    priors = checked_priors(options.get("priors"))
    statement = Statement(text, (outcome,), priors, read_matrices(options.get("matrices")))
    if not statement.has_dot:
        statement.sides((), {})  # mistakes in the terms show before any data are read
    return statement


def _require_two_sides(formula: Tree) -> None:
    tildes = sum(tree.kind == "~" for tree in formula.walk())
    has_two_sides = formula.kind == "~" and len(formula.args) == 2 and tildes == 1
    if not has_two_sides or not formula.args[0].columns:
        raise ModelError(
            f'A formula has an outcome, one ~ and the predictors, as in "y ~ x", unlike '
            f"{formula.text!r}."
        )
    check_calls(formula.args[1], TERMS)


def _with_formula(outcome: StatedOutcome, target: Tree, right: Tree) -> StatedOutcome:
    """The outcome with a formula for one of its family's further parameters."""
    family = outcome.family
    parameter = family.parameter_named(target.text)
    if parameter is None or parameter.name in outcome.rights:
        known = suggest(target.text, [parameter.name for parameter in family.parameters])
        raise ModelError(
            f"Each further formula is for another parameter of the {family.name} family, unlike "
            f"that of {target.text!r}. {known}"
        )
    return replace(outcome, rights={**outcome.rights, parameter.name: right})

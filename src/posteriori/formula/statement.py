"""`Statement`: a formula and its options, parsed and checked before any data are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from posteriori.data import Table
from posteriori.errors import ModelError, suggest
from posteriori.formula.design.memory import COLUMNS_KEY, DOT_KEY, settled_names
from posteriori.formula.notation.algebra import BARS, RightSide, Term, right_side
from posteriori.formula.notation.dialects import outcome_and_options
from posteriori.formula.notation.functions import arguments, check_calls, labelled_parts
from posteriori.formula.notation.syntax import Tree, column, parse
from posteriori.formula.outcomes.families import FAMILIES, family_and_link
from posteriori.formula.outcomes.reading import trials_of
from posteriori.formula.priors.matching import checked_priors
from posteriori.formula.priors.text import Prior

COLUMN_OPTIONS = ("weights", "sampling_weights", "censored", "se")
_OPTIONS = ("family", "link", "priors", *COLUMN_OPTIONS)
_OPTIONS_OF_FIT = ("method", "seed", "chains", "draws", "threads")
# The key of the main formula among those of the family's further parameters
LOCATION = ""


@dataclass(frozen=True, eq=False)
class Statement:
    """What the user wrote.

    `given` has the text of the options that name a column, and `expressions` what each means if
    the data have no column of that very name.
    """

    text: str
    family: str
    link: str
    priors: Mapping[str, Prior]
    given: Mapping[str, str]
    expressions: Mapping[str, Tree]
    left: Tree
    rights: Mapping[str, Tree]

    @property
    def has_dot(self) -> bool:
        """Whether a dot stands for the other columns."""
        return any(tree.kind == "." for right in self.rights.values() for tree in right.walk())

    def options(self, table: Table | None = None) -> dict[str, Tree]:
        """The options as expressions. A column's own name needs no backticks."""
        found = {}
        for option, text in self.given.items():
            is_column = table is not None and text in table
            found[option] = column(text) if is_column else self.expressions[option]
            check_calls(found[option])
        return found

    def taken(self, options: Mapping[str, Tree]) -> list[str]:
        """The columns that a dot leaves out: the outcome, the options, groups and offsets."""
        trees = [self.left, *options.values()]
        for tree in (tree for right in self.rights.values() for tree in right.walk()):
            is_group_term = tree.kind == "()" and tree.args[0].kind in BARS
            if is_group_term or tree.is_call("offset"):
                trees.append(tree.bare.args[-1])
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
        sides = {name: right_side(right, dot, taken) for name, right in self.rights.items()}
        if any(self.left in side.variables for side in sides.values()):
            raise ModelError(f"The outcome {self.left.text!r} cannot be its own predictor.")
        return sides

    def settled_sides(self, memory: Mapping[str, object]) -> dict[str, RightSide]:
        """The terms of each formula, once a first table has been read."""
        dot = settled_names(memory, DOT_KEY)
        taken = {*self.taken({}), *settled_names(memory, COLUMNS_KEY)} if dot else ()
        return {name: right_side(right, dot, taken) for name, right in self.rights.items()}

    def labelled(self, sides: Mapping[str, RightSide], options: Mapping[str, Tree]) -> list[Term]:
        """The variables, or combinations of them, that are labels even if they hold numbers."""
        variables = (variable for side in sides.values() for variable in side.variables)
        roots = [self.left, *options.values(), *variables]
        found = [group.grouping for side in sides.values() for group in side.groups]
        found += [(x,) for root in roots for tree in root.walk() for x in labelled_parts(tree)]
        if FAMILIES[self.family].outcome in ("ordered", "classes"):
            found.append((self.left,))
        return list(dict.fromkeys(found))

    def columns(self, sides: Mapping[str, RightSide], predicting: bool) -> list[str]:
        """The columns that the formulas read."""
        of_outcome = trials_of(self.left) if predicting else self.left
        variables = [variable for side in sides.values() for variable in side.variables]
        return [name for tree in (of_outcome, *variables) if tree for name in tree.columns]


def statement_of(text: str, formulas: Sequence[Tree], options: Mapping[str, object]) -> Statement:
    """Check the parsed `formulas` of a text: the main one, and any after it such as `sigma ~ x`."""
    for name in options:
        if name not in _OPTIONS:
            known = suggest(name, (*_OPTIONS, *_OPTIONS_OF_FIT))
            raise ModelError(f"A formula takes no option {name}=. {known}")
    family = options.get("family")
    if family is None and _is_of_lifetimes(formulas[0]):
        family = "weibull"
    family, link = family_and_link(family, options.get("link"))
    left, rights = _left_and_rights(formulas, family)
    left, given = outcome_and_options(left, family, _column_options(options))
    if "weights" in given and "sampling_weights" in given:
        raise ModelError(
            "Give weights=, which count rows, or sampling_weights=, which weigh those of a survey; "
            "not both."
        )
    check_calls(left)
    _require_one_outcome(left)
    _require_suitable_family(family, left.bare, given)
    priors = checked_priors(options.get("priors"))
    expressions = {option: _expression_or_name(text) for option, text in given.items()}
    statement = Statement(text, family, link, priors, given, expressions, left.bare, rights)
    if not statement.has_dot:
        statement.sides((), {})  # mistakes in the terms show before any data are read
    return statement


def _is_of_lifetimes(formula: Tree) -> bool:
    """Whether the outcome is Surv(time, event), of times that are not already logarithms."""
    calls = (
        [tree for tree in formula.args[0].walk() if tree.is_call("Surv")] if formula.args else []
    )
    times = (tree for call in calls for tree in arguments(call)["time"].walk())
    return bool(calls) and not any(tree.is_call("log", "log2", "log10") for tree in times)


def _left_and_rights(formulas: Sequence[Tree], family: str) -> tuple[Tree, dict[str, Tree]]:
    for formula in formulas:
        tildes = sum(tree.kind == "~" for tree in formula.walk())
        has_two_sides = formula.kind == "~" and len(formula.args) == 2 and tildes == 1
        if not has_two_sides or not formula.args[0].columns:
            raise ModelError(
                f'A formula has an outcome, one ~ and the predictors, as in "y ~ x", unlike '
                f"{formula.text!r}."
            )
        check_calls(formula.args[1])
    left, right = formulas[0].args
    rights = {LOCATION: right}
    known = [parameter.name for parameter in FAMILIES[family].parameters]
    for target, right in (formula.args for formula in formulas[1:]):
        if target.text not in known or target.text in rights:
            raise ModelError(
                f"Each further formula is for another parameter of the {family} family, unlike "
                f"that of {target.text!r}. {suggest(target.text, known)}"
            )
        rights[target.text] = right
    return left, rights


def _column_options(options: Mapping[str, object]) -> dict[str, str]:
    given = {}
    for name in COLUMN_OPTIONS:
        value = options.get(name)
        if isinstance(value, str):
            given[name] = value
        elif value is not None:
            raise ModelError(f"{name}= needs the name of a column, not a {type(value).__name__}.")
    return given


def _require_one_outcome(left: Tree) -> None:
    is_plain_sum = left.kind == "+" and not any(summand.kind == "-" for summand in left.args)
    if left.kind == "||" or is_plain_sum:
        raise ModelError(f"A formula has one outcome, not {left.text!r}. For a sum write I(a + b).")


def _require_suitable_family(family: str, left: Tree, given: Mapping[str, str]) -> None:
    if left.is_call("cbind") and family != "binomial":
        raise ModelError(f"{left.text} counts successes and failures: choose the family binomial.")
    if "se" in given and family not in ("gaussian", "student_t"):
        raise ModelError(f"Standard errors need the family gaussian or student_t, not {family}.")
    if "censored" in given and FAMILIES[family].outcome != "numbers":
        raise ModelError(f"An outcome of the {family} family cannot be censored.")


def _expression_or_name(text: str) -> Tree:
    try:
        tree, *others = parse(text)
    except ModelError:
        return column(text)  # the table then offers its nearest name
    return column(text) if others else tree

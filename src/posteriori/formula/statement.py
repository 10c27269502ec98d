"""`Statement`: a formula and its options, parsed and checked before any data are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from posteriori.data import Table
from posteriori.errors import ModelError, suggest
from posteriori.formula.notation.algebra import RightSide, Term, right_side
from posteriori.formula.notation.dialects import outcome_and_options
from posteriori.formula.notation.functions import FACTORS, check_calls
from posteriori.formula.notation.syntax import Tree, column, parse
from posteriori.formula.outcomes.families import FAMILIES, family_and_link
from posteriori.formula.outcomes.reading import trials_of
from posteriori.formula.priors.matching import checked_priors
from posteriori.formula.priors.text import Prior

COLUMN_OPTIONS = ("weights", "censored", "se")
_OPTIONS = ("family", "link", "priors", *COLUMN_OPTIONS)
# The key of the main formula among those of the family's further parameters.
LOCATION = ""


@dataclass(frozen=True, eq=False)
class Statement:
    """What the user wrote. `given` has the text of the options that name a column.

    One that 0.1.0 saved is read `as_released`, without the habits of other libraries.
    """

    text: str
    family: str
    link: str
    priors: Mapping[str, Prior]
    given: Mapping[str, str]
    left: Tree
    rights: Mapping[str, Tree]
    as_released: bool = False

    @property
    def has_dot(self) -> bool:
        return any(each.kind == "." for tree in self.rights.values() for each in tree.walk())

    def options(self, table: Table | None = None) -> dict[str, Tree]:
        """The options as expressions. A column's own name needs no backticks."""
        return {option: _column_or_expression(text, table) for option, text in self.given.items()}

    def taken(self, options: Mapping[str, Tree]) -> list[str]:
        """The columns that a dot leaves out: the outcome, the options, groups and offsets."""
        trees = [self.left, *options.values()]
        for each in (each for tree in self.rights.values() for each in tree.walk()):
            if each.is_call("offset") or (each.kind == "()" and each.args[0].kind in ("|", "||")):
                trees.append(each.bare.args[-1])
        return [name for tree in trees for name in tree.columns]

    def dot(self, table: Table, options: Mapping[str, Tree]) -> list[str]:
        """The columns that a dot stands for, each spelled as in the formula if it is named."""
        taken = table.select(self.taken(options)).columns.values()
        named = table.select(name for tree in self.rights.values() for name in tree.columns)
        spelled = {column: name for name, column in named.columns.items()}
        return [spelled.get(x, name) for name, x in table.columns.items() if x not in taken]

    def refuse_bare_pi(self, options: Mapping[str, Tree]) -> None:
        """R would take a column of that name, and not the number."""
        trees = (self.left, *self.rights.values(), *options.values())
        if any(x.kind == "number" and x.text == "pi" for tree in trees for x in tree.walk()):
            raise ModelError("The data have a column pi. Write `pi` for it, or np.pi for 3.14159.")

    def sides(self, dot: Sequence[str], options: Mapping[str, Tree]) -> dict[str, RightSide]:
        """The terms of each formula."""
        taken = self.taken(options) if dot else ()
        sides = {
            name: right_side(x, dot, taken, self.as_released) for name, x in self.rights.items()
        }
        if any(self.left in side.variables for side in sides.values()):
            raise ModelError(f"The outcome {self.left.text!r} cannot be its own predictor.")
        return sides

    def labelled(self, sides: Mapping[str, RightSide], options: Mapping[str, Tree]) -> list[Term]:
        """The variables, or combinations of them, that are labels even if they hold numbers."""
        roots = [self.left, *options.values(), *(x for s in sides.values() for x in s.variables)]
        found = [each.grouping for side in sides.values() for each in side.groups]
        found += [(x,) for root in roots for tree in root.walk() for x in labelled_parts(tree)]
        if FAMILIES[self.family].outcome in ("ordered", "classes"):
            found.append((self.left,))
        return list(dict.fromkeys(found))

    def columns(self, sides: Mapping[str, RightSide], predicting: bool) -> list[str]:
        """The columns that the formulas read."""
        first = trials_of(self.left) if predicting else self.left
        trees = [each for side in sides.values() for each in side.variables]
        return [name for tree in (first, *trees) if tree for name in tree.columns]


def labelled_parts(tree: Tree) -> list[Tree]:
    """What a piece takes as labels: itself if it is a factor, or what it compares with text."""
    if tree.kind in ("==", "!=") and any(each.kind == "text" for each in tree.args):
        return [each for each in tree.args if each.kind != "text"]
    return [tree] if tree.is_call(*FACTORS) else []


def statement_of(text: str, options: Mapping[str, Any], as_released: bool = False) -> Statement:
    """Parse a formula, and any after it such as `sigma ~ x`."""
    for name in options:
        if name not in _OPTIONS:
            known = suggest(name, (*_OPTIONS, "method", "seed", "chains", "draws", "threads"))
            raise ModelError(f"A formula takes no option {name}=. {known}")
    family, link = family_and_link(options.get("family"), options.get("link"))
    left, rights = _formulas(text, family)
    given = {name: options[name] for name in COLUMN_OPTIONS if options.get(name) is not None}
    for name, value in given.items():
        if not isinstance(value, str):
            raise ModelError(f"{name}= needs the name of a column, not a {type(value).__name__}.")
    if not as_released:
        left, given = outcome_and_options(left, family, given)
    check_calls(left)
    if left.kind == "||" or (left.kind == "+" and not any(a.kind == "-" for a in left.args)):
        raise ModelError(f"A formula has one outcome, not {left.text!r}. For a sum write I(a + b).")
    left = left.bare
    if left.is_call("cbind") and family != "binomial":
        raise ModelError(f"{left.text} counts successes and failures: choose the family binomial.")
    if "se" in given and family not in ("gaussian", "student_t"):
        raise ModelError(f"Standard errors need the family gaussian or student_t, not {family}.")
    if "censored" in given and FAMILIES[family].outcome != "numbers":
        raise ModelError(f"An outcome of the {family} family cannot be censored.")
    priors = checked_priors(options.get("priors"))
    statement = Statement(text, family, link, priors, given, left, rights, as_released)
    if not statement.has_dot:
        statement.sides((), {})
    return statement


def _formulas(text: str, family: str) -> tuple[Tree, dict[str, Tree]]:
    formulas = parse(text)
    for each in formulas:
        tildes = sum(part.kind == "~" for part in each.walk())
        if each.kind != "~" or len(each.args) != 2 or tildes > 1 or not each.args[0].columns:
            raise ModelError(
                f'A formula has an outcome, one ~ and the predictors, as in "y ~ x", unlike '
                f"{each.text!r}."
            )
        check_calls(each.args[1])
    left, right = formulas[0].args
    rights = {LOCATION: right}
    known = [each.name for each in FAMILIES[family].parameters]
    for target, right in (each.args for each in formulas[1:]):
        if target.text not in known or target.text in rights:
            raise ModelError(
                f"Each further formula is for another parameter of the {family} family, unlike "
                f"that of {target.text!r}. {suggest(target.text, known)}"
            )
        rights[target.text] = right
    return left, rights


def _column_or_expression(text: str, table: Table | None) -> Tree:
    if table is not None and text in table:
        return column(text)
    try:
        tree, *others = parse(text)
    except ModelError:
        return column(text)  # the table then offers its nearest name
    check_calls(tree)
    return column(text) if others else tree

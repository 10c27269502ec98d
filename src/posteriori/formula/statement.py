"""`Statement`: a formula and its options, parsed and checked before any data are read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from posteriori.data import Table
from posteriori.data.matrices.known import KnownMatrix, read_matrices
from posteriori.errors import ModelError, suggest
from posteriori.formula.design.memory import (
    COLUMNS_KEY,
    DOT_KEY,
    NAMED_INTERCEPT_KEY,
    settled_names,
)
from posteriori.formula.nonlinear.stating import StatedCurve, curve_and_terms
from posteriori.formula.notation.algebra import BARS, RightSide, Term, right_side
from posteriori.formula.notation.dialects import Surv, with_offset_of_rate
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
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.matching import checked_priors
from posteriori.formula.priors.text import Prior, write_prior
from posteriori.formula.terms.curves import Curve
from posteriori.formula.terms.kinds import TERMS

_OPTIONS = (*FAMILY_OPTIONS, "priors", *COLUMN_OPTIONS, "matrices", "nl")
_OPTIONS_OF_FIT = ("method", "seed", "chains", "draws", "threads")


@dataclass(frozen=True, eq=False)
class Statement:
    """What the user wrote for one outcome: its formulas, in `main`, and the model's options.

    `matrices` are those that terms may name. With `nl=True`, the main formula has a `curve`.
    """

    text: str
    main: StatedOutcome
    priors: Mapping[str, Prior]
    matrices: Mapping[str, KnownMatrix] = field(default_factory=dict)
    curve: StatedCurve | None = None

    @property
    def family(self) -> str:
        """The name of the outcome's family."""
        return self.main.family.name

    @property
    def link(self) -> str:
        """The link of the outcome."""
        return self.main.family.link

    @property
    def left(self) -> Tree:
        """The outcome as an expression."""
        return self.main.left

    @property
    def rights(self) -> Mapping[str, Tree]:
        """The right sides of the outcome."""
        return self.main.rights

    @property
    def all_rights(self) -> list[Tree]:
        """The right sides, and any curve."""
        return [*self.rights.values(), *(self.curve[:1] if self.curve else ())]

    @property
    def given(self) -> Mapping[str, str]:
        """The text of the outcome's options that name a column."""
        return self.main.given

    @property
    def has_dot(self) -> bool:
        """Whether a dot stands for the other columns."""
        return any(tree.kind == "." for right in self.rights.values() for tree in right.walk())

    def options(self, table: Table | None = None) -> dict[str, Tree]:
        """The outcome's options as expressions."""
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
        in_formula = (name for right in self.rights.values() for name in right.columns)
        named = table.select(name for name in in_formula if name in table)
        spelled = {column: name for name, column in named.columns.items()}
        return [spelled.get(x, name) for name, x in table.columns.items() if x not in taken]

    def refuse_bare_pi(self, options: Mapping[str, Tree]) -> None:
        """R would take a column of that name, and not the number."""
        roots = (self.left, *self.all_rights, *options.values())
        if any(x.kind == "number" and x.text == "pi" for root in roots for x in root.walk()):
            raise ModelError("The data have a column pi. Write `pi` for it, or np.pi for 3.14159.")

    def refuse_time_as_predictor(
        self, sides: Mapping[str, RightSide], options: Mapping[str, Tree]
    ) -> None:
        """x:log(time) is meant as an effect that changes, but tells each row when it ends."""
        censored = options.get("censored")
        is_surv = censored is not None and censored.is_call("Surv")
        if not is_surv and self.family != "cox":
            return
        if censored is not None and is_surv and Surv.of(censored).type == "counting":
            return
        for tree in (tree for side in sides.values() for tree in side.variables):
            if set(self.left.columns) <= set(tree.columns):
                raise ModelError(
                    f"{tree.text} is made from the outcome, so it cannot predict it. For an effect "
                    "that changes with time, split each subject's follow-up into rows, write "
                    "Surv(start, stop, event), and use start."
                )

    def sides(
        self, memory: Mapping[str, object], options: Mapping[str, Tree]
    ) -> dict[str, RightSide]:
        """The terms of each formula, for a table whose names the `memory` has settled."""
        taken = self.taken(options) if settled_names(memory, DOT_KEY) else ()
        sides = self._sides(memory, taken)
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
        return self._sides(memory, taken)

    def _sides(self, memory: Mapping[str, object], taken: Collection[str]) -> dict[str, RightSide]:
        dot = settled_names(memory, DOT_KEY)
        sides = {name: right_side(right, dot, taken, TERMS) for name, right in self.rights.items()}
        if NAMED_INTERCEPT_KEY in memory:
            sides = {name: side.with_named_intercept() for name, side in sides.items()}
        if self.curve is not None:
            expression, parameters = self.curve
            curve = Curve(expression, sides={name: sides[name] for name in parameters})
            sides[LOCATION] = sides[LOCATION]._replace(calls=(curve, *sides[LOCATION].calls))
        return sides

    def shared_options(self) -> dict[str, object]:
        """The options that are about the whole model, as a file holds them."""
        priors = {name: write_prior(prior) for name, prior in self.priors.items()}
        options: dict[str, object] = {"priors": priors}
        if self.matrices:
            options["matrices"] = {name: matrix.record() for name, matrix in self.matrices.items()}
        return options | ({"nl": True} if self.curve else {})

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


def statement_of(
    text: str, formulas: Sequence[Tree], options: Mapping[str, object], label: str | None = None
) -> Statement:
    """Check the parsed `formulas` of one outcome: the main one, and any such as `sigma ~ x`.

    Among several outcomes, its `label` begins the names of its parameters.
    """
    for name in options:
        if name not in _OPTIONS:
            known = suggest(name, (*_OPTIONS, *_OPTIONS_OF_FIT))
            raise ModelError(f"A formula takes no option {name}=. {known}")
    (left, right), *others = (two_sided(formula).args for formula in formulas)
    outcome = replace(stated_outcome(left, right, options), label=label)
    right = with_offset_of_rate(left, right)
    further = [(target, _checked(own)) for targets, own in others for target in _names(targets)]
    priors, curve = checked_priors(options.get("priors")), None
    if options.get("nl"):
        of_curve = [x for x in further if x[0].kind == "column" and x[0].name in right.columns]
        further = [formula for formula in further if formula not in of_curve]
        has_cutpoints = outcome.family.outcome == "ordered"
        curve, right = curve_and_terms(right, _curve_names(of_curve, outcome), has_cutpoints)
        outcome = replace(outcome, rights={target.name: own for target, own in of_curve})
        priors = _with_intercepts_named(priors, curve, label)
    outcome = replace(outcome, rights={**outcome.rights, LOCATION: _checked(right)})
    for target, own in further:
        outcome = _with_formula(outcome, target, own)
    statement = Statement(text, outcome, priors, read_matrices(options.get("matrices")), curve)
    if not statement.has_dot:
        statement.sides({}, {})  # mistakes in the terms show before any data are read
    return statement


def two_sided(formula: Tree) -> Tree:
    """The formula, if it is one."""
    tildes = sum(tree.kind == "~" for tree in formula.walk())
    has_two_sides = formula.kind == "~" and len(formula.args) == 2 and tildes == 1
    if not has_two_sides or not formula.args[0].columns:
        raise ModelError(
            f'A formula has an outcome, one ~ and the predictors, as in "y ~ x", unlike '
            f"{formula.text!r}."
        )
    return formula


def _checked(right: Tree) -> Tree:
    check_calls(right, TERMS)
    return resolved(right, TERMS)


def _names(targets: Tree) -> tuple[Tree, ...]:
    """`a + b ~ 1` is a formula for a, and the same for b."""
    return targets.args if targets.kind == "+" else (targets,)


def _curve_names(formulas: Sequence[tuple[Tree, Tree]], outcome: StatedOutcome) -> list[str]:
    names = [target.name for target, _ in formulas]
    for name in names:
        if names.count(name) > 1:
            raise ModelError(f"The parameter {name!r} has two formulas. Leave one out.")
        if name in (parameter.name for parameter in outcome.family.parameters):
            raise ModelError(
                f"{name!r} is a parameter of the {outcome.family.name} family, so the curve's "
                "needs another name."
            )
    return names


def _with_intercepts_named(
    priors: Mapping[str, Prior], curve: StatedCurve, label: str | None
) -> dict[str, Prior]:
    """A prior for the curve's parameter `top` is that of `top_Intercept`."""
    responses = [Response(name, outcome=label) for name in curve.parameters]
    in_full = {Parameter("family", x).name: Parameter("intercept", x).name for x in responses}
    for short in (short for short, name in in_full.items() if short in priors and name in priors):
        raise ModelError(f"{short!r} and {in_full[short]!r} are one parameter. Give it one prior.")
    return {in_full.get(key, key): prior for key, prior in priors.items()}


def _with_formula(outcome: StatedOutcome, target: Tree, right: Tree) -> StatedOutcome:
    """The outcome with a formula for one of its family's further parameters."""
    family = outcome.family
    parameter = family.parameter_named(target.text)
    if parameter is None or parameter.name in outcome.rights:
        known = suggest(target.text, [parameter.name for parameter in family.parameters])
        raise ModelError(
            f"Each further formula is for another parameter of the {family.name} family, unlike "
            f"that of {target.text!r}. {known} For the parameters of a curve, give nl=True. For "
            f"an outcome of that name, write bf({target.text} ~ ...)."
        )
    return replace(outcome, rights={**outcome.rights, parameter.name: right})

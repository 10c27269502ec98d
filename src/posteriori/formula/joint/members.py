"""`Member`: one outcome of a joint model, and how a text and its options give them all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError, listed, suggest
from posteriori.formula.joint.splitting import Written
from posteriori.formula.notation.algebra import ONE, Term
from posteriori.formula.notation.functions import UNCERTAIN, arguments, check_calls, inside_factor
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.families import FAMILY_OPTIONS
from posteriori.formula.outcomes.stated import COLUMN_OPTIONS, WEIGHT_OPTIONS
from posteriori.formula.parameters import Response
from posteriori.formula.recipe import FormulaRecipe
from posteriori.formula.statement import Statement, statement_of
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.kinds import TERMS

# Each pair of outcomes may have a correlation, and each triple a term in the density.
MOST_OUTCOMES = 30


class Member(NamedTuple):
    """An outcome with its own recipe. It `is_predictor` if mi() or me() stands for its true value.

    `errors` gives the known standard errors with which that value was measured. Once it
    is fitted, `latent` has the numbers of the rows in which that value is an unknown.
    """

    recipe: FormulaRecipe
    name: str
    is_predictor: bool
    errors: Tree | None
    latent: FloatArray | None = None

    @property
    def statement(self) -> Statement:
        """Its formulas."""
        return self.recipe.statement

    @property
    def prefix(self) -> str:
        """What the names of its parameters begin with."""
        return Response(outcome=self.statement.main.label).prefix

    @property
    def unknown_name(self) -> str:
        """What its unknown true values are reported as."""
        return f"missing({self.name})" if self.errors is None else f"true({self.name})"

    @property
    def terms(self) -> list[CalledTerm]:
        """Its terms that are written as calls, such as s(x), before any data are read."""
        trees = (tree for right in self.statement.rights.values() for tree in right.walk())
        return [TERMS[tree.name](tree) for tree in trees if tree.is_call(*TERMS)]

    @property
    def calls(self) -> list[Tree]:
        """The calls of mi() and me() in its formulas."""
        return uncertain_calls(self.statement.all_rights)


def uncertain_calls(rights: Sequence[Tree]) -> list[Tree]:
    """The calls of mi() and me() within some expressions."""
    calls = (tree for right in rights for tree in right.walk() if tree.is_call(*UNCERTAIN))
    return list(dict.fromkeys(calls))


def measured_by(call: Tree) -> Tree:
    """The x of mi(x) or me(x, se)."""
    return arguments(call)["x"].bare


def is_joint(written: Sequence[Written]) -> bool:
    """Whether there are several outcomes, or any that is or has an uncertain value."""
    return len(written) > 1 or bool(uncertain_calls(written[0].formulas))


def members_of(
    text: str, written: Sequence[Written], options: Mapping[str, object]
) -> tuple[Member, ...]:
    """The outcomes, each after the predictors that it needs.

    A saved model has `options["outcomes"]`, with each one's own options by name.
    """
    calls = uncertain_calls([formula.args[1] for x in written for formula in x.formulas])
    errors = _errors_of(written, calls)
    predictors = list(dict.fromkeys(map(measured_by, calls)))
    outcomes = [x for x in written if x.outcome not in predictors]
    _require_distinct(written)
    if not outcomes:
        raise _circular(predictors)
    unmodelled = [x for x in predictors if x not in (own.outcome for own in written)]
    names = [*map(_name_of, written), *(x.text for x in unmodelled)]
    choices = _Choices(options, names, list(map(_name_of, outcomes)))

    def member(own: Written, inherited: Mapping[str, object]) -> Member:
        name, is_predictor = _name_of(own), own.outcome in predictors
        formulas = own.with_left(_without_mi(own.left)).formulas
        label = None if len(outcomes) == 1 and not is_predictor else name
        statement = statement_of(text, formulas, choices.of(own, inherited), label)
        return Member(FormulaRecipe(statement), name, is_predictor, errors.get(own.outcome))

    members = [member(own, {}) for own in outcomes]
    if options.get("nl") and not any(x.statement.curve for x in members):
        raise ModelError("With nl=True, give each parameter of the curve a formula, such as a ~ 1.")
    weights = _shared_weights(members) if predictors else {}
    members += [member(own, weights) for own in written if own.outcome in predictors]
    for place, predictor in enumerate(unmodelled):
        implied = _implied_model(predictor, members, unmodelled[place:], written)
        members.append(member(implied, weights))
    for checked in members:
        _require_suitable(checked)
    return _in_order(members)


class _Choices:
    """Shares out the options of a fit among the outcomes."""

    def __init__(self, options: Mapping[str, object], names: list[str], main: list[str]) -> None:
        self.options, self.names, self.main = options, names, main

    def of(self, written: Written, inherited: Mapping[str, object]) -> dict[str, object]:
        name, options = _name_of(written), self.options
        shared = {key: x for key, x in options.items() if key not in ("rescor", "outcomes")}
        own = {
            key: self._for(name, key) for key in shared if key in (*FAMILY_OPTIONS, *COLUMN_OPTIONS)
        }
        found = shared | own | dict(inherited) | written.options
        saved = options.get("outcomes")
        if isinstance(saved, Mapping):
            found |= saved[name]
        # Beside a curve, the formula of another outcome may well be linear.
        curve = written.formulas[0].args[1]
        targets = (name for formula in written.formulas[1:] for name in formula.args[0].columns)
        found["nl"] = bool(found.get("nl")) and any(name in curve.columns for name in targets)
        return {key: value for key, value in found.items() if value is not None}

    def _for(self, name: str, option: str) -> object:
        """One value is for all outcomes but the predictors. A list or mapping has one each."""
        value = self.options[option]
        if isinstance(value, list | tuple):
            takers = self.main if len(value) == len(self.main) else self.names
            if len(value) != len(takers):
                raise ModelError(
                    f"{option}= has {len(value)} values, but the outcomes are {listed(takers)}."
                )
            return dict(zip(takers, value, strict=True)).get(name)
        if isinstance(value, Mapping):
            for key in value.keys() - {*self.names, name}:
                raise ModelError(
                    f"{option}= names no outcome in {key!r}. {suggest(key, self.names)}"
                )
            return value.get(name)
        is_about_one = option in COLUMN_OPTIONS and option not in WEIGHT_OPTIONS
        if value is not None and is_about_one and len(self.main) > 1:
            raise ModelError(
                f"Say which outcome this is for, as in {option}={{{self.main[0]!r}: {value!r}}}."
            )
        return value if name in self.main else None


def _name_of(written: Written) -> str:
    """The name that the outcome is observed under: that of the last time in Surv()."""
    outcome = inside_factor(written.outcome)
    if outcome.is_call("Surv") and [x.kind != "keyword" for x in outcome.args] == [True] * 3:
        return outcome.args[1].text
    is_wrapped = outcome.is_call("cbind", "Surv", "censored", "p", "prop", "proportion")
    return outcome.columns[0] if is_wrapped else outcome.text


def _additions(left: Tree) -> list[Tree]:
    if left.kind != "|":
        return []
    after = left.args[1]
    return list(after.args) if after.kind == "+" else [after]


def _without_mi(left: Tree) -> Tree:
    """Gaps in an outcome need no `| mi()`, and `Member.errors` has those of `| mi(se)`."""
    additions = _additions(left)
    kept = tuple(addition for addition in additions if not addition.is_call("mi"))
    if len(kept) == len(additions):
        return left
    return replace(left, args=(left.args[0], Tree("+", None, kept))) if kept else left.args[0]


def _errors_of(written: Sequence[Written], calls: Sequence[Tree]) -> dict[Tree, Tree]:
    """The standard errors of each value that has any, from `x | mi(se)` or me(x, se)."""
    stated = [(measured_by(call), arguments(call)["sdx"]) for call in calls if call.name == "me"]
    for own in written:
        for addition in (x for x in _additions(own.left) if x.is_call("mi") and x.args):
            given, *others = addition.args
            if others or (given.kind == "keyword" and given.name != "sdy"):
                raise ModelError(f"Cannot read {addition.text}. Write it as mi(), or mi(se).")
            stated.append((own.outcome, given.args[0] if given.kind == "keyword" else given))
    errors: dict[Tree, Tree] = {}
    for measured, tree in stated:
        check_calls(tree)
        if errors.setdefault(measured, tree) != tree:
            raise ModelError(
                f"{measured.text!r} has the errors {errors[measured].text} and {tree.text}. Give "
                "it the same ones throughout."
            )
    return errors


def _shared_weights(members: Sequence[Member]) -> dict[str, object]:
    """A row that counts twice for an outcome counts twice for its predictors."""
    options = (member.statement.given.items() for member in members)
    given = [{key: text for key, text in own if key in WEIGHT_OPTIONS} for own in options]
    if any(own != given[0] for own in given):
        raise ModelError("With mi() or me(), all outcomes need the same weights. Give weights=.")
    if "sampling_weights" in given[0]:
        raise ModelError(
            "mi() and me() cannot be combined with sampling weights, which would make a row's "
            "unknown value seem better known than it is. Add the survey's strata as predictors."
        )
    return dict(given[0])


def _implied_model(
    predictor: Tree, members: Sequence[Member], pending: Sequence[Tree], written: Sequence[Written]
) -> Written:
    """A predictor without a formula is regressed on the terms that stand beside it.

    Left independent of those, its true values would bias their coefficients and its own.
    """
    stated = [own.outcome for own in written]
    terms: dict[Term, None] = {}
    for statement in (x.statement for x in members if predictor in map(measured_by, x.calls)):
        if statement.has_dot:
            raise ModelError(
                f"Beside a dot, give {predictor.text} a formula: {predictor.text} ~ z."
            )
        for side in statement.sides({}, {}).values():
            for term in side.terms:
                needed = map(measured_by, uncertain_calls(term))
                may_be_circular = any(x in pending or x in stated for x in needed)
                reads_it = any(set(tree.columns) & set(predictor.columns) for tree in term)
                if term and not may_be_circular and not reads_it:
                    terms[term] = None
    products = [reduce(lambda a, b: Tree(":", None, (a, b)), map(_bracketed, x)) for x in terms]
    text = " + ".join(":".join(tree.text for tree in term) for term in terms) or "1"
    right = Tree("+", None, (ONE, *products), text)
    return Written([Tree("~", None, (predictor, right), f"{predictor.text} ~ {text}")])


def _bracketed(tree: Tree) -> Tree:
    return Tree("()", None, (tree,), tree.text)


def _require_distinct(written: Sequence[Written]) -> None:
    if len(written) > MOST_OUTCOMES:
        raise ModelError(
            f"The model has {len(written)} outcomes, and the limit is {MOST_OUTCOMES}. Stack them "
            "in one column, and fit a group of their names."
        )
    names = list(map(_name_of, written))
    for name in (name for name in names if names.count(name) > 1):
        raise ModelError(f"The outcome {name!r} has two formulas. Leave one out.")


def _require_suitable(member: Member) -> None:
    statement, name = member.statement, member.name
    if statement.main.family.is_own:
        raise ModelError(
            "A class can be the family only of a single outcome, without mi() or me(). Write a "
            "model function for this."
        )
    if member.errors is not None and statement.family != "gaussian":
        raise ModelError(f"{name!r} is measured with errors, so it needs the family gaussian.")
    if not member.is_predictor and member.errors is None:
        return
    is_one_number = statement.main.family.outcome in ("numbers", "events")
    if not is_one_number or statement.left.is_call("cbind"):
        raise ModelError(
            f"mi() stands for a number, which {name!r} is not in the {statement.family} family. "
            "For two labels, use a column of 0 and 1 with the family bernoulli."
        )
    ties_rows = any(not term.is_row_wise for term in member.terms)
    if (
        ties_rows
        or statement.given.keys() & {"censored", "se"}
        or statement.main.family.needs_all_rows
    ):
        raise ModelError(
            f"The formula of {name!r}, which mi() or me() stands for, cannot have censoring, se() "
            f"or correlated errors. For known errors write {name} | mi(se)."
        )


def _in_order(members: Sequence[Member]) -> tuple[Member, ...]:
    """The predictors, each after those that it needs, and then the other outcomes as written."""
    predictors = {x.statement.left: x for x in members if x.is_predictor}
    needs = {left: list(map(measured_by, x.calls)) for left, x in predictors.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise _circular(list(dict.fromkeys(error.args[1]))) from None
    return (*(predictors[left] for left in order), *(x for x in members if not x.is_predictor))


def _circular(predictors: Sequence[Tree]) -> ModelError:
    return ModelError(
        f"The formulas of {listed(x.text for x in predictors)} predict each other in a circle, "
        "which is no joint distribution. Put them in an order, and let each use only earlier ones."
    )


def needed_by(members: Sequence[Member], member: Member) -> Iterator[Member]:
    """The predictors that mi() and me() stand for in a member's formulas."""
    measured = list(map(measured_by, member.calls))
    return (x for x in members if x.is_predictor and x.statement.left in measured)

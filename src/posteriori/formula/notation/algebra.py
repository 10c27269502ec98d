"""The algebra of a formula's right side: from `a * b + (1 | g)` to its terms."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar

from posteriori.errors import ModelError
from posteriori.formula.notation.calls import Term as Term
from posteriori.formula.notation.calls import TermCall
from posteriori.formula.notation.functions import TESTS
from posteriori.formula.notation.syntax import Tree, column

MOST_TERMS = 5_000
MOST_IN_INTERACTION = 8
BARS = ("|", "||")

ZERO = Tree("number", 0)
ONE = Tree("number", 1)
_ABOUT_THE_INTERCEPT = (ZERO, ONE, Tree("-", None, (ONE,)))

# brms's name for the intercept, in `0 + Intercept + x`
INTERCEPT = column("Intercept")

_Kind = TypeVar("_Kind", bound=TermCall)
# The kinds of term that are written as calls, by name
Kinds: TypeAlias = Mapping[str, type[TermCall]]
# Terms as first written, by their variables in any order
TermSet: TypeAlias = dict[frozenset[Tree], Term]


class GroupTerm(NamedTuple):
    """`(terms | grouping)`: each label of the grouping has its own coefficients.

    Terms with the same `tie`, the p of `(terms | p | grouping)`, have correlated effects.
    """

    terms: tuple[Term, ...]
    grouping: Term
    correlated: bool
    tie: str | None = None


class RightSide(NamedTuple):
    """What a predictor adds up. `calls` are such as s(x), whose line is among the `terms`."""

    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    calls: tuple[TermCall, ...]
    offsets: tuple[Tree, ...]

    @property
    def has_intercept(self) -> bool:
        """Whether the intercept is among the terms."""
        return () in self.terms

    @property
    def variables(self) -> list[Tree]:
        """Every expression that is read from the rows, as often as it is used."""
        in_groups = [term for group in self.groups for term in (*group.terms, group.grouping)]
        terms = (*self.terms, *in_groups, self.called_variables)
        return [*(variable for term in terms for variable in term), *self.offsets]

    @property
    def predictors(self) -> list[Tree]:
        """The variables that new rows need."""
        needed = tuple(call for call in self.calls if call.is_needed_to_predict)
        return self._replace(calls=needed).variables

    @property
    def called_variables(self) -> tuple[Tree, ...]:
        """What the calls read from the rows."""
        return tuple(variable for call in self.calls for variable in call.variables)

    def with_named_intercept(self) -> "RightSide":
        """The same, where `0 + Intercept` is the intercept and not a column of the data."""
        groups = (group._replace(terms=_intercept_named(group.terms)) for group in self.groups)
        return self._replace(terms=_intercept_named(self.terms), groups=tuple(groups))

    def called(self, kind: type[_Kind]) -> list[_Kind]:
        """The calls of one kind."""
        return [call for call in self.calls if isinstance(call, kind)]


def right_side(
    tree: Tree, dot: Sequence[str] = (), taken: Collection[str] = (), kinds: Kinds | None = None
) -> RightSide:
    """The terms of a tree, in which a dot stands for the columns `dot` but not those `taken`."""
    if tree.kind in BARS:
        raise ModelError(
            f"A group term needs parentheses, as in x + (1 | g), unlike {tree.text!r}."
        )
    algebra = Algebra(dot, taken, kinds)
    terms: list[Term] = []
    groups, calls, offsets = [], [], []
    for term in algebra.with_intercept(tree):
        if not any(map(algebra.is_special, term)):
            terms.append(term)
        elif len(term) == 1 and term[0].is_call("offset"):
            offsets.append(term[0])
        elif len(term) == 1 and term[0].kind in BARS and term[0].args[1].is_call(*algebra.kinds):
            calls.append(algebra.call_after_bar(term[0]))
        elif len(term) == 1 and term[0].kind in BARS:
            groups += algebra.group_terms(term[0])
        else:
            calls.append(algebra.term_call(term))
            terms += calls[-1].plain_terms()
    marked = tuple(_marked_if_repeated(call, groups, calls) for call in calls)
    return RightSide(_by_order(terms), tuple(groups), marked, tuple(offsets))


def _marked_if_repeated(
    call: TermCall, groups: Sequence[GroupTerm], calls: Sequence[TermCall]
) -> TermCall:
    if not call.effects:
        return call
    others = [group.terms for group in groups if [group.grouping] == call.labels]
    others += [
        other.effects for other in calls if other is not call and other.labels == call.labels
    ]
    is_repeated = any(term in call.effects for effects in others for term in effects)
    return replace(call, repeats_effects=True) if is_repeated else call


class Algebra:
    """Expands the operators +, -, *, :, / and ^ between terms, by R's rules."""

    def __init__(
        self, dot: Sequence[str], taken: Collection[str] = (), kinds: Kinds | None = None
    ) -> None:
        self.dot = dot
        self.taken = taken
        self.kinds = kinds or {}

    def is_special(self, variable: Tree) -> bool:
        """Whether this is more than some columns of the design matrix."""
        return variable.kind in BARS or variable.is_call("offset", *self.kinds)

    def refuse_special(self, variables: Iterable[Tree], place: str) -> None:
        """Refuse a group term, an offset or a call such as s(x) in a place that has none."""
        for special in filter(self.is_special, variables):
            remedy = "Add it as a term of its own."
            if special.is_call("strata"):
                remedy += " For a slope in each stratum, write x:C(g) + strata(g)."
            raise ModelError(f"{special.text!r} cannot be part of {place}. {remedy}")

    def term_call(self, term: Term) -> TermCall:
        """The call in a term, with the variables that multiply it."""
        call = next(filter(self.is_special, term))
        times = tuple(variable for variable in term if variable is not call)
        may_interact = call.is_call(*self.kinds) and self.kinds[call.name].may_interact
        if times:
            self.refuse_special(times if may_interact else term, "an interaction")
        if self.kinds[call.name].stands_after_bar:
            raise ModelError(f"{call.text} belongs after a bar, as in (1 | {call.text}).")
        return _checked(self.kinds[call.name](call, times))

    def call_after_bar(self, bar: Tree) -> TermCall:
        """The call of `(terms | call)`, with those terms."""
        before, call = bar.args
        if not self.kinds[call.name].stands_after_bar:
            self.refuse_special([call], "a group term")
        if before.kind == "|":
            raise ModelError(f"The effects of {call.text} cannot be tied to those of other terms.")
        effects = self.with_intercept(before)
        self.refuse_special((variable for term in effects for variable in term), "a group term")
        if not effects:
            raise ModelError(f"({bar.text}) needs terms before the bar, as in (1 | {call.text}).")
        return _checked(self.kinds[call.name](call, (), effects, bar.kind == "|"))

    def with_intercept(self, tree: Tree) -> tuple[Term, ...]:
        """The terms of a whole right side, which has an intercept unless it removes it."""
        # Parentheses around a test show that it is meant to take in a sum.
        whole = tree if tree.bare.kind in TESTS else tree.bare
        return _by_order(self.total(whole, is_whole=True))

    def group_terms(self, bar: Tree) -> list[GroupTerm]:
        """One for each grouping after the bar: `(1 | a/b)` has two."""
        effects, tie = bar.args[0], None
        if effects.kind == "|":
            effects, tie = effects.args[0], effects.args[1].text
        terms = self.with_intercept(effects)
        groupings = self.expand(bar.args[1])
        variables = (variable for term in (*terms, *groupings) for variable in term)
        self.refuse_special(variables, "a group term")
        if not terms or not groupings or () in groupings:
            raise ModelError(
                f"({bar.text}) needs terms before the bar and a column after it, as in (1 | g)."
            )
        return [GroupTerm(terms, grouping, bar.kind == "|", tie) for grouping in groupings]

    def expand(self, tree: Tree) -> list[Term]:
        """The terms of a part of a right side."""
        self.refuse_test_of_sum(tree)
        tree = tree.bare
        match tree.kind:
            case "+" | "-":
                return self.total(tree, is_whole=False)
            case ".":
                return [(column(name),) for name in self.dot]
            case "number" if tree.value == 1:
                return [()]
            case "^":
                return self.power(tree)
            case ":":
                left, right = map(self.expand, tree.args)
                return _products(left, right)
            case "*":
                left, right = map(self.expand, tree.args)
                return left + right + _products(left, right)
            case "/":
                left, right = map(self.expand, tree.args)
                all_on_the_left = sum(left, ())
                return left + _products([all_on_the_left], right)
        if not tree.columns and not tree.is_call(*self.kinds):
            raise ModelError(
                f"{tree.text} is no term. Write arithmetic inside I(), as in I(2 * x), and put "
                "an unusual name in `backticks`."
            )
        return [(tree,)]

    def total(self, tree: Tree, is_whole: bool) -> list[Term]:
        """The terms of a sum. A whole right side starts with the intercept."""
        terms = _unique([()] if is_whole else [])
        for summand in self.summands(tree):
            adds, part = _without_signs(summand)
            if is_whole and part == ZERO:  # + 0 is - 1
                adds, part = not adds, ONE
            found = _unique(self.expand(part))
            if adds:
                terms.update({key: term for key, term in found.items() if key not in terms})
                continue
            self.check_removal(part, found, terms, None if is_whole else tree)
            for key in found:
                terms.pop(key, None)
        return list(terms.values())

    def summands(self, tree: Tree) -> Iterator[Tree]:
        """The parts of a sum. As in R, the 0 or -1 of `(x - 1) + z` is that of the whole sum."""
        for part in tree.args if tree.kind == "+" else (tree,):
            inner = list(self.summands(part.bare)) if part.kind == "()" else []
            lifted = [summand for summand in inner if summand in _ABOUT_THE_INTERCEPT]
            if lifted:
                others = tuple(summand for summand in inner if summand not in lifted)
                yield Tree("+", None, others, part.text)
                yield from lifted
            else:
                yield part

    def check_removal(
        self, part: Tree, removed: TermSet, terms: TermSet, inner_sum: Tree | None
    ) -> None:
        """Refuse a minus that removes nothing, or the intercept from within an `inner_sum`."""
        if frozenset() in removed:
            if inner_sum is not None:
                raise ModelError(f"Put the - 1 of {inner_sum.text!r} at the end of the formula.")
            return
        is_left_out_of_dot = part.kind == "column" and part.name in self.taken
        if not any(key in terms for key in removed) and not is_left_out_of_dot:
            raise ModelError(
                f"A minus removes terms, but {part.text!r} is not among those before it. For a "
                "difference write I(a - b); put a name with a hyphen in `backticks`."
            )

    def refuse_test_of_sum(self, tree: Tree) -> None:
        """A test binds more loosely than + does, so without parentheses it takes in other terms."""
        if tree.kind in TESTS and _tests_a_sum(tree):
            raise ModelError(
                f"{tree.text!r} would be a single test of a sum. Put a test among other terms in "
                "parentheses, as in a + (b > 0), or write I(a + b > 0)."
            )

    def power(self, tree: Tree) -> list[Term]:
        """`(a + b + c)^2`: all interactions up to an order."""
        base = self.expand(tree.args[0])
        order = tree.args[1].value
        if len(base) < 2 or type(order) is not int or order < 1:
            raise ModelError(
                f"In a formula, ^ forms interactions, as in (a + b)^2. For a power write "
                f"I({tree.text})."
            )
        terms = base
        for _ in range(min(order, len(base)) - 1):
            terms = _products(terms, base)
        return terms


def _intercept_named(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    if () in terms:
        return terms
    return _by_order(() if term == (INTERCEPT,) else term for term in terms)


def _checked(called: TermCall) -> TermCall:
    for variable in called.variables:
        if not variable.columns:
            raise ModelError(f"In {called.text}, {variable.text} needs to be a column.")
    called.check()
    return called


def _without_signs(summand: Tree) -> tuple[bool, Tree]:
    """Whether a summand is added, and what stands after its signs."""
    adds = True
    while summand.kind in ("+", "-") and len(summand.args) == 1:
        if summand.kind == "-":
            adds = not adds
        summand = summand.args[0]
    return adds, summand


def _tests_a_sum(test: Tree) -> bool:
    for side in test.args:
        if side.kind in TESTS and _tests_a_sum(side):
            return True
        if side.kind == "+" and sum(summand.kind != "-" for summand in side.args) > 1:
            return True
    return False


def _unique(terms: Iterable[Term]) -> TermSet:
    found: TermSet = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        if len(found) > MOST_TERMS or len(term) > MOST_IN_INTERACTION:
            raise ModelError(
                f"A formula may expand to {MOST_TERMS:,} terms of at most {MOST_IN_INTERACTION} "
                "variables each. Use fewer interactions, as in (a + b + c)^2."
            )
    return found


def _by_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The intercept, main effects, pairs and so on, each as first written."""
    return tuple(sorted(_unique(terms).values(), key=len))


def _products(left: Iterable[Term], right: Collection[Term]) -> list[Term]:
    return list(_unique(tuple(dict.fromkeys(a + b)) for a in left for b in right).values())

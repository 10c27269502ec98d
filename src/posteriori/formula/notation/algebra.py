"""The algebra of a formula's right side: from `a * b + (1 | g)` to its terms."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from posteriori.errors import ModelError
from posteriori.formula.notation.functions import TESTS, arguments
from posteriori.formula.notation.syntax import Tree, column

MOST_TERMS = 5_000
MOST_IN_INTERACTION = 8
_OF_INTERCEPT = (Tree("number", 0), Tree("number", 1), Tree("-", None, (Tree("number", 1),)))

# The variables that are multiplied. The intercept has none.
Term = tuple[Tree, ...]
_Terms = dict[frozenset[Tree], Term]


class GroupTerm(NamedTuple):
    """`(terms | grouping)`: each label of the grouping has its own coefficients."""

    terms: tuple[Term, ...]
    grouping: Term
    correlated: bool


class RightSide(NamedTuple):
    """What a predictor adds up. `smooths` are the calls of gp() and s(); `terms` has s()'s line."""

    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    smooths: tuple[Tree, ...]
    offsets: tuple[Tree, ...]

    @property
    def variables(self) -> list[Tree]:
        in_groups = [term for each in self.groups for term in (*each.terms, each.grouping)]
        terms = (*self.terms, *in_groups, *(each.args[:1] for each in self.smooths))
        return [*(each for term in terms for each in term), *self.offsets]


def right_side(
    tree: Tree, dot: Sequence[str] = (), taken: Collection[str] = (), as_released: bool = False
) -> RightSide:
    """The terms of a tree, in which a dot stands for the columns `dot` but not those `taken`.

    `as_released` in 0.1.0, a -1 stays within its parentheses, and a test may swallow a sum.
    """
    if tree.kind in ("|", "||"):
        raise ModelError(
            f"A group term needs parentheses, as in x + (1 | g), unlike {tree.text!r}."
        )
    algebra = _Algebra(dot, taken, as_released)
    terms: list[Term] = []
    groups, smooths, offsets = [], [], []
    for term in algebra.with_intercept(tree):
        if not any(map(_stands_alone, term)):
            terms.append(term)
        elif len(term) > 1:
            _refuse_special(term, "an interaction")
        elif term[0].is_call("offset"):
            offsets.append(term[0])
        elif term[0].is_call("gp"):
            smooths.append(term[0])
        elif term[0].is_call("s"):
            smooths.append(term[0])
            terms += _lines(term[0])
        else:
            groups += algebra.group_terms(term[0])
    return RightSide(_in_order(terms), tuple(groups), tuple(smooths), tuple(offsets))


def _lines(curve: Tree) -> list[Term]:
    """The straight part of s(x): a slope, or with by= a level and a slope for each label."""
    x, by = curve.args[0], arguments(curve).get("by")
    return [(x,)] if by is None else [(by.bare,), (by.bare, x)]


def _stands_alone(variable: Tree) -> bool:
    return variable.kind in ("|", "||") or variable.is_call("offset", "s", "gp")


def _summands(tree: Tree) -> Iterator[Tree]:
    """The parts of a sum. As in R, the 0 or -1 of `(x - 1) + z` is that of the whole sum."""
    for part in tree.args if tree.kind == "+" else (tree,):
        inner = list(_summands(part.bare)) if part.kind == "()" else []
        if outer := [each for each in inner if each in _OF_INTERCEPT]:
            others = tuple(each for each in inner if each not in _OF_INTERCEPT)
            yield from (Tree("+", None, others, part.text), *outer)
        else:
            yield part


def _tests_a_sum(test: Tree) -> bool:
    """Whether a test has swallowed its neighbours, as it binds more loosely than + does."""
    return any(
        _tests_a_sum(each)
        if each.kind in TESTS
        else each.kind == "+" and sum(x.kind != "-" for x in each.args) > 1
        for each in test.args
    )


def _refuse_special(variables: Iterable[Tree], place: str) -> None:
    for each in filter(_stands_alone, variables):
        raise ModelError(f"{each.text!r} cannot be part of {place}. Add it as a term of its own.")


def _unique(terms: Iterable[Term]) -> _Terms:
    found: _Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        if len(found) > MOST_TERMS or len(term) > MOST_IN_INTERACTION:
            raise ModelError(
                f"A formula may expand to {MOST_TERMS:,} terms of at most {MOST_IN_INTERACTION} "
                "variables each. Use fewer interactions, as in (a + b + c)^2."
            )
    return found


def _in_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(_unique(terms).values(), key=len))


def _products(left: Iterable[Term], right: Collection[Term]) -> list[Term]:
    return list(_unique(tuple(dict.fromkeys(a + b)) for a in left for b in right).values())


class _Algebra(NamedTuple):
    dot: Sequence[str]
    taken: Collection[str]
    as_released: bool

    def with_intercept(self, tree: Tree) -> tuple[Term, ...]:
        return _in_order(self.total(tree if tree.bare.kind in TESTS else tree.bare, [()]))

    def group_terms(self, bar: Tree) -> list[GroupTerm]:
        terms, groupings = self.with_intercept(bar.args[0]), self.expand(bar.args[1])
        _refuse_special((v for term in (*terms, *groupings) for v in term), "a group term")
        if not terms or not groupings or () in groupings:
            raise ModelError(
                f"({bar.text}) needs terms before the bar and a column after it, as in (1 | g)."
            )
        return [GroupTerm(terms, grouping, bar.kind == "|") for grouping in groupings]

    def total(self, tree: Tree, start: list[Term]) -> list[Term]:
        terms = _unique(start)
        written = tree.args if tree.kind == "+" else (tree,)
        for part in written if self.as_released else _summands(tree):
            adds = True
            while part.kind in ("+", "-") and len(part.args) == 1:
                adds, part = adds == (part.kind == "+"), part.args[0]
            if start and part.kind == "number" and part.value == 0:
                adds, part = not adds, Tree("number", 1)
            found = _unique(self.expand(part))
            if adds:
                terms.update({key: term for key, term in found.items() if key not in terms})
            elif frozenset() in found and not start and not self.as_released:
                raise ModelError(f"Put the - 1 of {tree.text!r} at the end of the formula.")
            elif [terms.pop(key) for key in found if key in terms] or frozenset() in found:
                continue
            elif not (part.kind == "column" and part.value in self.taken):
                raise ModelError(
                    f"A minus removes terms, but {part.text!r} is not among those before it. For a "
                    "difference write I(a - b); put a name with a hyphen in `backticks`."
                )
        return list(terms.values())

    def expand(self, tree: Tree) -> list[Term]:
        if tree.kind in TESTS and not self.as_released and _tests_a_sum(tree):
            raise ModelError(
                f"{tree.text!r} would be a single test of a sum. Put a test among other terms in "
                "parentheses, as in a + (b > 0), or write I(a + b > 0)."
            )
        tree = tree.bare
        match tree.kind:
            case "+" | "-":
                return self.total(tree, [])
            case ".":
                return [(column(name),) for name in self.dot]
            case "number" if tree.value == 1:
                return [()]
            case "^":
                return self.power(tree)
            case "*" | ":" | "/":
                left, right = map(self.expand, tree.args)
                if tree.kind == "/":
                    return left + _products([sum(left, ())], right)
                return (left + right if tree.kind == "*" else []) + _products(left, right)
        if not tree.columns:
            raise ModelError(
                f"{tree.text} is no term. Write arithmetic inside I(), as in I(2 * x), and put "
                "an unusual name in `backticks`."
            )
        return [(tree,)]

    def power(self, tree: Tree) -> list[Term]:
        base, order = self.expand(tree.args[0]), tree.args[1].value
        if len(base) < 2 or type(order) is not int or order < 1:
            raise ModelError(
                f"In a formula, ^ forms interactions, as in (a + b)^2. For a power write "
                f"I({tree.text})."
            )
        terms = base
        for _ in range(min(order, len(base)) - 1):
            terms = _products(terms, base)
        return terms

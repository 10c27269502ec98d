"""A row's log likelihood as Σ coefficient × function, where only the functions hold effects.

An exponential of a linear predictor is factored, exp(a + b z) = exp(a) exp(b z), so that the first
factor joins the coefficient and many rows can share the second.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import NamedTuple, TypeAlias

from posteriori.graph import Node, constant, topological
from posteriori.graph.elementwise import apply, equals

# Of Σ |b|. Up to this, exp(b z) is finite for any z that has mass; beyond it the term is NaN.
STEEPEST_EXPONENT = 60.0
# Log odds. A greater offset gives the same probability, and its exponential could overflow.
_GREATEST_LOG_ODDS = 400.0

ONE = constant(1.0)
_ZERO = constant(0.0)
_NAN = constant(math.nan)
# The coefficient of each function. That of `ONE` is the part without effects.
Sum: TypeAlias = dict[Node, Node]


class Expansion(NamedTuple):
    """Σ coefficient × function over the `terms`, plus Σ coefficient × log(1 + x) over the `logs`.

    Each x is at least 0. `exponents` are the sums b z whose exponentials were factored out.
    """

    terms: Sum
    logs: dict[Node, Node]
    exponents: set[Node]


def expanded(
    expression: Node, effects: Collection[Node], zeros: Collection[Node], flags: Mapping[Node, bool]
) -> Expansion:
    """The expansion for rows in which some data are `zeros`, and some conditions have `flags`."""
    effects = dict.fromkeys(effects)
    algebra = _Algebra(effects)
    sums: dict[Node, Sum] = {}
    for node in topological([expression]):
        if node.op == "where" and node.args[0] in flags:
            sums[node] = sums[node.args[1 if flags[node.args[0]] else 2]]
        elif node.args:
            sums[node] = algebra.applied(node.op, [sums[arg] for arg in node.args])
        elif node in effects:
            sums[node] = {node: ONE}
        else:
            sums[node] = {} if node in zeros else _without_zeros({ONE: algebra.interned(node)})
    return algebra.with_logs_apart(sums[expression])


class _Algebra:
    """Operations on sums. Equal expressions are one node, so that like terms meet."""

    def __init__(self, effects: Collection[Node]) -> None:
        self._effects = effects
        self._nodes: dict[object, Node] = {repr(x.value.item()): x for x in (ONE, _ZERO, _NAN)}
        self._exponents: dict[tuple[Node | None, ...], Node] = {}
        # The argument of each exponential, and of each softplus, that is linear in the effects
        self._exponentials: dict[Node, Sum] = {}
        self._softpluses: dict[Node, Sum] = {}
        self._logs_of_squares: dict[Node, Sum] = {}

    def interned(self, node: Node) -> Node:
        if node.op == "symbol":
            return node
        key = (node.op, *node.args) if node.args else repr(node.value.item())
        return self._nodes.setdefault(key, node)

    def _node(self, op: str, *args: Node | float) -> Node:
        operands = (x if isinstance(x, Node) else self.interned(constant(x)) for x in args)
        return self.interned(apply(op, *operands))

    def _as_node(self, terms: Sum) -> Node:
        products = (self._node("multiply", factor, function) for function, factor in terms.items())
        return reduce(lambda total, term: self._node("add", total, term), products, _ZERO)

    def applied(self, op: str, args: list[Sum]) -> Sum:
        """The primitive of these arguments."""
        has_effects = not all(map(_is_fixed, args))
        if op == "where" and not args[0]:
            return args[2]
        if has_effects and (found := self._by_rule(op, *args)) is not None:
            return found
        node = self._node(op, *map(self._as_node, args))
        if op == "softplus" and self._is_linear(args[0]):
            self._softpluses[node] = args[0]
        if op == "log1p" and len(args[0]) == 1 and _is_square(*args[0]):
            self._logs_of_squares[node] = args[0]
        is_fixed = not has_effects or node.op == "constant"
        return _without_zeros({ONE: node}) if is_fixed else {node: ONE}

    def _by_rule(self, op: str, first: Sum, *others: Sum) -> Sum | None:
        """None where the result is a function of its own."""
        match op, others:
            case "negative", ():
                return self._negated(first)
            case "add", (second,):
                return self._added(first, second)
            case "subtract", (second,):
                return self._added(first, self._negated(second))
            case "multiply", (second,) if _is_fixed(first):
                return self._scaled(second, self._as_node(first))
            case "multiply", (second,) if _is_fixed(second):
                return self._scaled(first, self._as_node(second))
            case "divide", (second,) if _is_fixed(second):
                return self._scaled(first, self._reciprocal(self._as_node(second)))
            case "divide", (second,) if _is_fixed(first) and self._is_exponential(second):
                ((function, factor),) = second.items()
                inverse = self._exponential(self._negated(self._exponentials[function]))
                return self._scaled({inverse: self._reciprocal(factor)}, self._as_node(first))
            case "exp", () if self._is_linear(first):
                return {self._exponential(first): self._node("exp", first.get(ONE, _ZERO))}
            case "log", () if self._is_exponential(first):
                ((function, factor),) = first.items()
                return self._added({ONE: self._node("log", factor)}, self._exponentials[function])
            case "less", (second,) if not first and self._is_exponential(second):
                return {ONE: self._node("less", 0.0, *second.values())}
            case "expit", () if self._is_linear(first):
                return {self._expit(first): ONE}
            case "where", (yes, no) if _is_fixed(no) and no.get(ONE) is _NAN:
                return self._with_guard_apart(first, yes)
        return None

    def _is_linear(self, terms: Sum) -> bool:
        return not _is_fixed(terms) and all(x is ONE or x in self._effects for x in terms)

    def _is_exponential(self, terms: Sum) -> bool:
        return len(terms) == 1 and terms.keys() <= self._exponentials.keys()

    def _negated(self, terms: Sum) -> Sum:
        return {function: self._node("negative", factor) for function, factor in terms.items()}

    def _scaled(self, terms: Sum, scale: Node) -> Sum:
        if scale is _ZERO:
            return {}
        return {function: self._node("multiply", old, scale) for function, old in terms.items()}

    def _added(self, first: Sum, second: Sum) -> Sum:
        total = dict(first)
        for function, factor in second.items():
            old = total.get(function, _ZERO)
            cancels = old is not _ZERO and self._node("negative", old) is factor
            total[function] = _ZERO if cancels else self._node("add", old, factor)
        return _without_zeros(total)

    def _reciprocal(self, node: Node) -> Node:
        """1 / node, in which an exponential factor stays one, so that a log undoes it."""
        if node.op == "exp":
            return self._node("exp", self._node("negative", node.args[0]))
        if node.op == "multiply" and any(arg.op == "exp" for arg in node.args):
            return self._node("multiply", *map(self._reciprocal, node.args))
        return self._node("divide", 1.0, node)

    def _exponential(self, linear: Sum) -> Node:
        """exp(b z) for a + b z. Both signs of b z are expressed in one exponent."""
        slopes = {effect: linear[effect] for effect in self._effects if effect in linear}
        own_key, opposite_key = (
            tuple(map(terms.get, self._effects)) for terms in (slopes, self._negated(slopes))
        )
        if opposite_key in self._exponents:
            exponent = self._node("negative", self._exponents[opposite_key])
        else:
            exponent = self._exponents.setdefault(own_key, self._unless_too_steep(slopes))
        function = self._node("exp", exponent)
        self._exponentials[function] = slopes
        return function

    def _unless_too_steep(self, slopes: Sum) -> Node:
        sizes = (self._node("absolute", slope) for slope in slopes.values())
        steepness = reduce(lambda total, size: self._node("add", total, size), sizes)
        is_safe = self._node("less", steepness, STEEPEST_EXPONENT)
        effect, slope = next(iter(slopes.items()))
        return self._as_node(slopes | {effect: self._node("where", is_safe, slope, math.nan)})

    def _expit(self, linear: Sum) -> Node:
        against = self._negated(linear)
        offset = against.get(ONE, _ZERO)
        is_huge = self._node("less", _GREATEST_LOG_ODDS, offset)
        at_zero = self._node("exp", self._node("where", is_huge, _GREATEST_LOG_ODDS, offset))
        odds = self._node("multiply", at_zero, self._exponential(against))
        return self._node("divide", 1.0, self._node("add", odds, 1.0))

    def _with_guard_apart(self, condition: Sum, terms: Sum) -> Sum:
        """where(c, x, NaN) = x + where(c, 0, NaN)."""
        guard = self._node("where", self._as_node(condition), 0.0, math.nan)
        return self._added(terms, {ONE: guard} if _is_fixed(condition) else {guard: ONE})

    def with_logs_apart(self, terms: Sum) -> Expansion:
        """The finished expansion. A function that another one reads stays as it is."""
        read = set(topological(arg for function in terms for arg in function.args))
        logs: dict[Node, Node] = {}
        terms = self._with_one_orientation(terms)
        for function in [function for function in terms if function not in read]:
            if function in self._softpluses:
                odds = self._as_node(self.applied("exp", [self._softpluses[function]]))
                logs[odds] = self._node("add", logs.get(odds, _ZERO), terms.pop(function))
            elif function in self._logs_of_squares:
                ((square, scale),) = self._logs_of_squares[function].items()
                scale = self._node("where", self._node("less", scale, 0.0), math.nan, scale)
                logs[self._node("multiply", scale, square)] = terms.pop(function)
        in_use = set(topological([*terms, *logs]))
        return Expansion(terms, logs, in_use.intersection(self._exponents.values()))

    def _with_one_orientation(self, terms: Sum) -> Sum:
        """softplus(x) = x + softplus(-x), so successes and failures need one logarithm."""
        terms = dict(terms)
        for function, opposite in self._opposite_softpluses():
            if function in terms and opposite in terms:
                same = self._softpluses[function] | {opposite: ONE}
                factor = terms.pop(function)
                terms = self._added(terms, self._scaled(same, factor))
        return terms

    def _opposite_softpluses(self) -> Iterator[tuple[Node, Node]]:
        by_argument = {frozenset(x.items()): function for function, x in self._softpluses.items()}
        for function, argument in self._softpluses.items():
            if (found := by_argument.get(frozenset(self._negated(argument).items()))) is not None:
                yield function, found


def _is_fixed(terms: Sum) -> bool:
    return all(function is ONE for function in terms)


def _is_square(function: Node) -> bool:
    return function.op == "multiply" and function.args[0] is function.args[1]


def _without_zeros(terms: Sum) -> Sum:
    return {function: factor for function, factor in terms.items() if not equals(factor, 0)}

"""Reading an expression of positive unknowns as shift + factor * x^power, element by element.

Each rule says what an operation makes of that form, and raises `Mismatch` if the result has none.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.graph import Node, Operand, Shape, as_node, topological
from posteriori.graph.primitives import PRIMITIVES, TESTS
from posteriori.graph.structure import positions_of
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.conjugacy.block import Mismatch, require

_ROUNDING = 1e-14  # relative; that of a few dozen operations
_ZERO = np.zeros(())
_ONE = np.ones(())
_NO_PLACE = np.array(-1)


class Power(NamedTuple):
    """x is the element at `place`, or -1 for none. The power 0 stands for log x.

    The four arrays broadcast against each other.
    """

    shift: FloatArray
    factor: FloatArray
    place: IntArray
    power: FloatArray

    def flat(self, shape: Shape) -> Power:
        """Broadcast to that shape, and flattened."""
        return Power._make(np.broadcast_to(part, shape).reshape(-1) for part in self)

    @property
    def is_known(self) -> BoolArray:
        """Where it does not depend on x."""
        return self.factor == 0

    @property
    def is_monomial(self) -> BoolArray:
        """Where it is factor * x^power, with no shift and no logarithm."""
        return (self.shift == 0) & (self.power != 0)

    def is_multiple(self, power: float) -> BoolArray:
        """Where it is a multiple of that power of an element, with a factor from 0 up."""
        has_power = close(self.power, power) | self.is_known
        has_valid_factor = (self.factor >= 0) & (self.factor < np.inf)
        return (self.shift == 0) & (self.place >= 0) & has_valid_factor & has_power


def close(a: FloatArray | float, b: FloatArray | float) -> BoolArray:
    """Equal but for rounding."""
    return np.abs(a - b) <= _ROUNDING * np.abs(b)


def read_power(expression: Operand, starts: Mapping[Node, int], shape: Shape) -> Power:
    """The expression, flattened from `shape`. `starts` gives the place of each symbol."""
    with np.errstate(all="ignore"):
        return _read(as_node(expression), starts).flat(shape)


def _read(expression: Node, starts: Mapping[Node, int]) -> Power:
    forms: dict[Node, Power] = {}
    for node in topological([expression]):
        forms[node] = _form_of(node, [forms[arg] for arg in node.args], starts)
    return forms[expression]


def _form_of(node: Node, args: list[Power], starts: Mapping[Node, int]) -> Power:
    """The form of a node, given those of its arguments."""
    if node.op == "constant":
        return _known(node.value)
    if node.op == "symbol":
        require(node in starts)
        return Power(_ZERO, _ONE, starts[node] + positions_of(node.shape), _ONE)
    if node.op in ("take", "reshape"):
        positions = node.value if node.op == "take" else positions_of(node.shape)
        return _taken(args[0], node.args[0].shape, positions)
    if node.op in ("sum", "matmul", "scatter"):
        return _linear(node, starts)
    if node.op in PRIMITIVES and not any(np.any(arg.factor) for arg in args):
        value = PRIMITIVES[node.op].meaning(*[arg.shift for arg in args])
        # The place is kept, so that a row with an exposure of 0 still belongs to its rate.
        return _known(value)._replace(place=np.maximum(args[0].place, args[-1].place))
    if node.op in TESTS:
        return _compared(node.op, *args)
    if node.op in _RULES:
        return _RULES[node.op](*args)
    raise Mismatch


def _known(value: FloatArray) -> Power:
    return Power(value, _ZERO, _NO_PLACE, _ONE)


def _taken(form: Power, shape: Shape, positions: IntArray) -> Power:
    return Power._make(
        np.broadcast_to(part, shape).take(positions) if np.ndim(part) else part for part in form
    )


def _linear(node: Node, starts: Mapping[Node, int]) -> Power:
    """A weighted sum, such as dummy variables times the rates."""
    offset, terms = affine(node, node.shape, [])
    total = _known(offset)
    for term in terms:
        require(term.atom is not node)
        atom = _read(term.atom, starts)
        for columns, weights in zip(term.columns.T, term.weights.T, strict=True):
            summand = _multiply(_known(weights), _taken(atom, term.atom.shape, columns))
            total = _add(total, summand)
    return _taken(total, (node.size,), positions_of(node.shape))


def _chosen(condition: BoolArray, a: Power, b: Power) -> Power:
    if not np.ndim(condition):
        return a if condition else b
    return Power._make(np.where(condition, of_a, of_b) for of_a, of_b in zip(a, b, strict=True))


def _varying(a: Power, b: Power) -> Power:
    """Whichever depends on an unknown."""
    return _chosen((b.factor != 0) | (a.place < 0), b, a)


def _add(a: Power, b: Power) -> Power:
    are_like_terms = (a.place == b.place) & (a.power == b.power)
    require(a.is_known | b.is_known | are_like_terms)
    return _varying(a, b)._replace(shift=a.shift + b.shift, factor=a.factor + b.factor)


def _negative(a: Power) -> Power:
    return a._replace(shift=-a.shift, factor=-a.factor)


def _subtract(a: Power, b: Power) -> Power:
    return _add(a, _negative(b))


def _multiply(a: Power, b: Power) -> Power:
    """Either one side is known and scales the other, or the powers of one element add up."""
    one_is_known = a.is_known | b.is_known
    require(one_is_known | (a.is_monomial & b.is_monomial & (a.place == b.place)))
    # `where` keeps a factor of 0 from meeting an infinite shift.
    from_a = np.where(a.is_known, 0, a.factor * b.shift)
    from_b = np.where(b.is_known, 0, b.factor * a.shift)
    scaled = _varying(a, b)._replace(shift=a.shift * b.shift, factor=from_a + from_b)
    product = Power(_ZERO, a.factor * b.factor, a.place, a.power + b.power)
    product = _chosen(product.power == 0, _known(product.factor), product)  # x^0 is no logarithm
    return _chosen(one_is_known, scaled, product)


def _divide(a: Power, b: Power) -> Power:
    return _multiply(a, _raised(b, -1.0))


def _raised(a: Power, exponent: float) -> Power:
    require(a.is_known | (a.is_monomial & (a.factor > 0)))
    varying = Power(_ZERO, np.power(a.factor, exponent), a.place, a.power * exponent)
    return _chosen(a.is_known, a._replace(shift=np.power(a.shift, exponent)), varying)


def _log(a: Power) -> Power:
    """log(c x^p) = log c + p log x."""
    require(a.is_known | (a.is_monomial & (a.factor > 0)))
    varying = Power(np.log(a.factor), a.power, a.place, _ZERO)
    return _chosen(a.is_known, a._replace(shift=np.log(a.shift)), varying)


def _exp(a: Power) -> Power:
    """exp(s + c log x) = exp(s) x^c."""
    require(a.is_known | (a.power == 0))
    varying = Power(_ZERO, np.exp(a.shift), a.place, a.factor)
    return _chosen(a.is_known, a._replace(shift=np.exp(a.shift)), varying)


def _absolute(a: Power) -> Power:
    require(a.is_known | a.is_monomial)
    return a._replace(shift=np.abs(a.shift), factor=np.abs(a.factor))


def _compared(op: str, a: Power, b: Power) -> Power:
    """A comparison whose result follows from the unknown's being positive."""
    gap = _subtract(a, b)
    require(gap.is_known | gap.is_monomial)
    return _known(PRIMITIVES[op].meaning(gap.shift + gap.factor, 0.0))


def _where(condition: Power, a: Power, b: Power) -> Power:
    require(condition.is_known)
    return _chosen(condition.shift != 0, a, b)


_RULES: dict[str, Callable[..., Power]] = {
    "add": _add,
    "subtract": _subtract,
    "negative": _negative,
    "multiply": _multiply,
    "divide": _divide,
    "sqrt": lambda a: _raised(a, 0.5),
    "log": _log,
    "exp": _exp,
    "absolute": _absolute,
    "where": _where,
}

"""Reading an expression of positive unknowns as shift + factor * x^power, element by element."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, Shape, as_node, topological
from posteriori.graph.primitives import PRIMITIVES, TESTS
from posteriori.graph.structure import positions_of
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.conjugacy.block import Mismatch, require


class Power(NamedTuple):
    """x is the element at `place`, or -1 for none. The power 0 stands for log x."""

    shift: Any
    factor: Any
    place: Any
    power: Any

    def mapped(self, function: Callable[[Any], Any]) -> "Power":
        return Power(*map(function, self))

    def flat(self, shape: Shape) -> "Power":
        return self.mapped(lambda part: np.broadcast_to(part, shape).reshape(-1))

    def is_multiple(self, power: float) -> np.ndarray:
        """Where it is a multiple of that power of an element, with a factor from 0 up."""
        matches = close(self.power, power) | (self.factor == 0)
        finite = (self.factor >= 0) & (self.factor < np.inf)
        return (self.shift == 0) & (self.place >= 0) & finite & matches


def close(a: Any, b: Any) -> Any:
    """Equal but for the rounding of a few operations."""
    return np.abs(a - b) <= 1e-14 * np.abs(b)


def read_power(expression: Any, starts: Mapping[Node, int], shape: Shape) -> Power:
    """The expression, flattened from `shape`. `starts` gives the place of each symbol."""
    with np.errstate(all="ignore"):
        return _read(as_node(expression), starts).flat(shape)


def _read(root: Node, starts: Mapping[Node, int]) -> Power:
    forms: dict[Node, Power] = {}
    for node in topological([root]):
        args = [forms[arg] for arg in node.args]
        if node.op == "constant":
            form = _known(node.value)
        elif node.op == "symbol":
            require(node in starts)
            form = Power(0.0, 1.0, starts[node] + positions_of(node.shape), 1.0)
        elif node.op in ("take", "reshape"):
            picks = node.value if node.op == "take" else positions_of(node.shape)
            form = _taken(args[0], node.args[0].shape, picks)
        elif node.op in ("sum", "matmul", "scatter"):
            form = _linear(node, starts)
        elif node.op in PRIMITIVES and not any(np.any(each.factor) for each in args):
            form = _known(PRIMITIVES[node.op].meaning(*[each.shift for each in args]))
            form = form._replace(place=np.maximum(args[0].place, args[-1].place))
        elif node.op in TESTS:
            form = _compared(node.op, *args)
        elif node.op in _RULES:
            form = _RULES[node.op](*args)
        else:
            raise Mismatch
        forms[node] = form
    return forms[root]


def _known(value: Any) -> Power:
    return Power(value, np.float64(0), np.int64(-1), np.float64(1))


def _taken(form: Power, shape: Shape, picks: Any) -> Power:
    return form.mapped(lambda x: np.broadcast_to(x, shape).take(picks) if np.ndim(x) else x)


def _linear(node: Node, starts: Mapping[Node, int]) -> Power:
    offset, terms = affine(node, node.shape, [])
    form = _known(offset)
    for term in terms:
        require(term.atom is not node)
        atom = _read(term.atom, starts)
        for columns, weights in zip(term.columns.T, term.weights.T, strict=True):
            form = _add(form, _multiply(_known(weights), _taken(atom, term.atom.shape, columns)))
    return _taken(form, (node.size,), positions_of(node.shape))


def _chosen(condition: Any, a: Power, b: Power) -> Power:
    if not np.ndim(condition):
        return a if condition else b
    return Power(*(np.where(condition, x, y) for x, y in zip(a, b, strict=True)))


def _leading(a: Power, b: Power) -> Power:
    """Whichever depends on an unknown."""
    return _chosen((b.factor != 0) | (a.place < 0), b, a)


def _add(a: Power, b: Power) -> Power:
    require((a.factor == 0) | (b.factor == 0) | ((a.place == b.place) & (a.power == b.power)))
    return _leading(a, b)._replace(shift=a.shift + b.shift, factor=a.factor + b.factor)


def _negative(a: Power) -> Power:
    return a._replace(shift=-a.shift, factor=-a.factor)


def _is_bare(a: Power) -> Any:
    return (a.shift == 0) & (a.power != 0)


def _multiply(a: Power, b: Power) -> Power:
    scaled = (a.factor == 0) | (b.factor == 0)
    require(scaled | (_is_bare(a) & _is_bare(b) & (a.place == b.place)))
    factor = np.where(a.factor == 0, 0, a.factor * b.shift)
    factor = factor + np.where(b.factor == 0, 0, b.factor * a.shift)
    product = Power(0.0, a.factor * b.factor, a.place, a.power + b.power)
    product = _chosen(product.power == 0, _known(product.factor), product)
    return _chosen(scaled, _leading(a, b)._replace(shift=a.shift * b.shift, factor=factor), product)


def _raised(a: Power, k: float) -> Power:
    require((a.factor == 0) | (_is_bare(a) & (a.factor > 0)))
    varying = Power(0.0, np.power(a.factor, k), a.place, a.power * k)
    return _chosen(a.factor == 0, a._replace(shift=np.power(a.shift, k)), varying)


def _log(a: Power) -> Power:
    require((a.factor == 0) | (_is_bare(a) & (a.factor > 0)))
    varying = Power(np.log(a.factor), a.power, a.place, 0.0)
    return _chosen(a.factor == 0, a._replace(shift=np.log(a.shift)), varying)


def _exp(a: Power) -> Power:
    require((a.factor == 0) | (a.power == 0))
    varying = Power(0.0, np.exp(a.shift), a.place, a.factor)
    return _chosen(a.factor == 0, a._replace(shift=np.exp(a.shift)), varying)


def _absolute(a: Power) -> Power:
    require((a.factor == 0) | _is_bare(a))
    return a._replace(shift=np.abs(a.shift), factor=np.abs(a.factor))


def _compared(op: str, a: Power, b: Power) -> Power:
    """A comparison whose result follows from the unknown's being positive."""
    gap = _add(a, _negative(b))
    require((gap.factor == 0) | _is_bare(gap))
    return _known(PRIMITIVES[op].meaning(gap.shift + gap.factor, 0.0))


def _where(condition: Power, a: Power, b: Power) -> Power:
    require(condition.factor == 0)
    return _chosen(condition.shift != 0, a, b)


_RULES: dict[str, Callable[..., Power]] = {
    "add": _add,
    "subtract": lambda a, b: _add(a, _negative(b)),
    "negative": _negative,
    "multiply": _multiply,
    "divide": lambda a, b: _multiply(a, _raised(b, -1.0)),
    "sqrt": lambda a: _raised(a, 0.5),
    "log": _log,
    "exp": _exp,
    "absolute": _absolute,
    "where": _where,
}

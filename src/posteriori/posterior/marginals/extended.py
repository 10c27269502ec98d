"""`Extended`: numbers that lie nearer to 0, to 1 or to infinity than floats can tell.

Half the draws of a Gamma(0.001) are below 1e-300. As floats they are all equal, which would bias
every comparison, ratio and logarithm of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray, FloatArray
from posteriori.errors import ModelError
from posteriori.graph import Node, evaluate_draws, symbol, topological

# Floats below this have lost digits, or all of them.
SMALLEST = 1e-300
# A part this much smaller than the whole is kept apart from it, and its square is neglected.
_LOG_NEGLIGIBLE = math.log(1e-10)
# Floats hold sizes from the negligible up to this, so that their products cannot overflow.
_LOG_HUGE = math.log(1e100)
# Numbers. A larger matrix product is left to floats, since all its terms are held at once.
_MOST_PRODUCTS = 1 << 22

_SignedLog = tuple[FloatArray, FloatArray]


class LostDigits(ModelError):
    """An answer depends on the size of draws that have underflowed, which is not known."""


@dataclass(frozen=True, eq=False)
class Extended:
    """plain + sign · exp(log), where the second part is negligible unless `plain` is 0.

    So 1e-2000 and 1 − 1e-2000 both keep their digits. A `log` of NaN stands for an unknown size
    below `SMALLEST`. The first axis runs over draws.
    """

    plain: FloatArray
    sign: FloatArray
    log: FloatArray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: ArrayLike) -> Extended:
        """The same numbers."""
        values = np.asarray(values, dtype=float)
        return _settled(values, np.zeros(values.shape), np.full(values.shape, -np.inf))

    @np.errstate(all="ignore")
    def floats(self) -> FloatArray:
        """The nearest floats."""
        return self.plain + np.where(np.isnan(self.log), 0.0, self.sign * np.exp(self.log))

    def map(self, function: Callable[[FloatArray], FloatArray]) -> Extended:
        """The numbers, rearranged as a function rearranges an array."""
        return Extended(function(self.plain), function(self.sign), function(self.log))

    def where(self, holds: BoolArray, other: Extended) -> Extended:
        """These numbers where a condition holds, and elsewhere the others."""
        return Extended(
            np.where(holds, self.plain, other.plain),
            np.where(holds, self.sign, other.sign),
            np.where(holds, self.log, other.log),
        )

    def __neg__(self) -> Extended:
        return Extended(-self.plain, -self.sign, self.log)

    @np.errstate(all="ignore")
    def __add__(self, other: Extended) -> Extended:
        rest = _add_logs((self.sign, self.log), (other.sign, other.log))
        return _settled(self.plain + other.plain, *rest)

    def __sub__(self, other: Extended) -> Extended:
        return self + -other

    @np.errstate(all="ignore")
    def __mul__(self, other: Extended) -> Extended:
        """(p + t)(q + u) = pq + pu + t(q + u)."""
        pu = _multiply_logs(_as_logs(self.plain), (other.sign, other.log))
        rest = _add_logs(pu, _multiply_logs((self.sign, self.log), other._whole_in_logs()))
        return _settled(self.plain * other.plain, *rest)

    def signs(self) -> FloatArray:
        """-1, 0 or 1."""
        signs = np.where(self.plain == 0, self.sign, np.sign(self.plain))
        if (np.isnan(signs) & ~np.isnan(self.plain)).any():
            raise LostDigits
        return signs

    def _whole_in_logs(self) -> _SignedLog:
        sign, log = _as_logs(self.plain)
        is_zero = self.plain == 0
        return np.where(is_zero, self.sign, sign), np.where(is_zero, self.log, log)


def _as_logs(values: FloatArray) -> _SignedLog:
    return np.sign(values), np.log(np.abs(values))


def _multiply_logs(a: _SignedLog, b: _SignedLog) -> _SignedLog:
    sign = a[0] * b[0]
    return sign, np.where(sign == 0, -np.inf, a[1] + b[1])


def _add_logs(a: _SignedLog, b: _SignedLog) -> _SignedLog:
    (a_sign, a_log), (b_sign, b_log) = a, b
    gap, agreement = np.abs(a_log - b_log), a_sign * b_sign
    log = np.maximum(a_log, b_log) + np.log1p(agreement * np.exp(-gap))
    # Of two unknown or infinite sizes with opposite signs, it is unknown which is the larger.
    sign = np.where(
        np.isnan(gap) & ~(agreement > 0), np.nan, np.where(a_log > b_log, a_sign, b_sign)
    )
    only_a = (b_sign == 0) | (np.isnan(b_log) & (a_log > math.log(SMALLEST)))
    only_b = (a_sign == 0) | (np.isnan(a_log) & (b_log > math.log(SMALLEST)))
    sign = np.where(only_a, a_sign, np.where(only_b, b_sign, sign))
    log = np.where(only_a, a_log, np.where(only_b, b_log, log))
    return np.where(log == -np.inf, 0.0, sign), log


def _settled(plain: FloatArray, sign: FloatArray, log: FloatArray) -> Extended:
    """The sum of the two parts, with each size in the part that can hold it."""
    plain, sign, log = np.broadcast_arrays(plain, sign, log)
    sign, log = np.where(log == -np.inf, 0.0, sign), np.where(sign == 0, -np.inf, log)
    least = _LOG_NEGLIGIBLE + np.where(plain == 0, 0.0, np.log(np.abs(plain)))
    joins = (log > least) & (log < _LOG_HUGE)
    plain = np.where(joins, plain + sign * np.exp(log), plain)
    sign, log = np.where(joins, 0.0, sign), np.where(joins, -np.inf, log)
    plain_sign, plain_log = _as_logs(plain)
    is_extreme = (plain_log < _LOG_NEGLIGIBLE) | (np.maximum(plain_log, log) >= _LOG_HUGE)
    sign, log = _add_logs((np.where(is_extreme, plain_sign, 0.0), plain_log), (sign, log))
    return Extended(np.where(is_extreme, 0.0, plain), sign, log)


def _known_logs(x: Extended) -> _SignedLog:
    if ((x.plain == 0) & np.isnan(x.log)).any():
        raise LostDigits
    return x._whole_in_logs()


def _reciprocal(x: Extended) -> Extended:
    """1/(p + t) = 1/p − t/p²."""
    sign, log = _known_logs(x)
    of_plain = _settled(1 / x.plain, -x.sign, x.log - 2 * log)
    of_rest = _settled(np.zeros(log.shape), np.where(sign == 0, 1.0, sign), -log)
    return of_rest.where(x.plain == 0, of_plain)


def _log(x: Extended) -> Extended:
    """log(p + t) = log p + t/p."""
    sign, log = _known_logs(x)
    return _settled(np.where(sign < 0, np.nan, log), x.sign * (x.plain != 0), x.log - log)


def _exp(x: Extended) -> Extended:
    """exp(p + t) = exp(p) + t exp(p), and an extreme result is held by its logarithm."""
    value = x.floats()
    is_extreme = (value < _LOG_NEGLIGIBLE) | (value > _LOG_HUGE)
    extreme = _settled(np.zeros(value.shape), np.ones(value.shape), value)
    return extreme.where(is_extreme, _settled(np.exp(x.plain), x.sign, x.log + x.plain))


def _test(holds: np.ufunc) -> Callable[[Extended, Extended], Extended]:
    def test(a: Extended, b: Extended) -> Extended:
        order = 0 * a.plain if a is b else (a - b).signs()
        return Extended.of(holds(order, 0))

    return test


_ONE, _HALF = Extended.of(1.0), Extended.of(0.5)
_UNKNOWN = Extended(np.zeros(1), np.full(1, np.nan), np.full(1, np.nan))
# Other operations see the nearest floats.
_RULES: dict[str, Callable[..., Extended]] = {
    "add": Extended.__add__,
    "subtract": Extended.__sub__,
    "multiply": Extended.__mul__,
    "negative": Extended.__neg__,
    "divide": lambda a, b: a * _reciprocal(b),
    "absolute": lambda x: x.where(x.signs() >= 0, -x),
    "where": lambda condition, a, b: a.where(condition.signs() != 0, b),
    "less": _test(np.less),
    "less_equal": _test(np.less_equal),
    "equal": _test(np.equal),
    "not_equal": _test(np.not_equal),
    "exp": _exp,
    "log": _log,
    "sqrt": lambda x: _exp(_HALF * _log(x)),
    "expm1": lambda x: _exp(x) - _ONE,
    "log1p": lambda x: _log(_ONE + x),
    "softplus": lambda x: _log(_ONE + _exp(x)),
    "expit": lambda x: _reciprocal(_ONE + _exp(-x)),
}


@np.errstate(all="ignore")
def evaluate_extended(output: Node, given: Mapping[Node, Extended]) -> Extended:
    """What `evaluate_draws` gives for one output, without underflow or overflow."""
    values = dict(given)
    for node in topological([output]):
        if node.op == "constant":
            values[node] = Extended.of(node.value[None])
        elif node.op != "symbol":
            values[node] = _result(node, values)
    shape = (max(len(draws.plain) for draws in values.values()), *output.shape)
    return values[output].map(lambda part: np.broadcast_to(part, shape))


def _result(node: Node, values: Mapping[Node, Extended]) -> Extended:
    args = [values[arg] for arg in node.args]
    if node.op in _RULES:
        aligned = {arg: _with_axes(values[arg], node.ndim) for arg in node.args}
        return _RULES[node.op](*(aligned[arg] for arg in node.args))
    if node.op == "sum":
        return total(args[0], tuple(axis + 1 for axis in node.value))
    if node.op == "matmul" and max(arg.plain.size for arg in args) * node.size <= _MOST_PRODUCTS:
        return _matrix_product(args[0], args[1], *node.value)
    if _rearranges(node):
        parts = zip(*((arg.plain, arg.sign, arg.log) for arg in args), strict=True)
        plain, sign, log = (_on_floats(node, part) for part in parts)
        return Extended(plain, sign, np.where(sign == 0, -np.inf, log))
    result = _on_floats(node, tuple(arg.floats() for arg in args))
    # A 0 may stand for anything tiny if an argument has underflowed, as in a large product.
    is_lost = (result == 0) & (node.op != "floor") & any(map(_has_underflowed, args))
    return _UNKNOWN.where(is_lost, Extended.of(result))


def _matrix_product(a: Extended, b: Extended, flips_a: bool, flips_b: bool) -> Extended:
    rows = a.map(lambda part: (part.mT if flips_a else part)[..., None])
    columns = b.map(lambda part: (part.mT if flips_b else part)[:, None])
    return total(rows * columns, (2,))


def _has_underflowed(x: Extended) -> bool:
    return bool(((x.sign != 0) & (x.floats() == 0)).any())


def can_extend(output: Node) -> bool:
    """Whether `evaluate_extended` takes the graph. A scan's several results are no one array."""
    return all(node.op != "scan" for node in topological([output]))


def only_picks(output: Node) -> bool:
    """Whether a graph only picks and joins elements of its symbols."""
    return all(node.op == "symbol" or _rearranges(node) for node in topological([output]))


def _rearranges(node: Node) -> bool:
    """Whether an operation only moves its arguments' elements."""
    if node.op == "scatter":
        places = np.concatenate([positions.ravel() for positions in node.value])
        return len(np.unique(places)) == len(places)
    return node.op in ("take", "reshape")


@np.errstate(all="ignore")
def total(x: Extended, axes: tuple[int, ...]) -> Extended:
    """The sum along some axes."""
    peak = np.fmax.reduce(x.log, axes, keepdims=True)
    terms = np.where(x.log == peak, x.sign, x.sign * np.exp(x.log - peak))
    is_dwarfed = np.isnan(x.log) & (peak > math.log(SMALLEST))
    sign, log = _as_logs(np.where(is_dwarfed | (x.sign == 0), 0.0, terms).sum(axes))
    return _settled(x.plain.sum(axes), sign, log + peak.squeeze(axes))


def is_highest(x: Extended) -> BoolArray:
    """Of numbers shaped (draw, element), those that no other in their draw exceeds."""
    highest = x.map(lambda part: part[:, :1])
    owner = np.zeros((len(x.plain), 1), int)
    for position in range(1, x.plain.shape[1]):
        element = x.map(lambda part: part[:, position, None])  # noqa: B023
        is_higher = (element - highest).signs() > 0
        highest, owner = element.where(is_higher, highest), np.where(is_higher, position, owner)
    is_tied = (x.plain == highest.plain) & (x.sign == highest.sign) & (x.log == highest.log)
    return is_tied | (owner == np.arange(x.plain.shape[1]))


def _with_axes(x: Extended, ndim: int) -> Extended:
    padding = (1,) * (ndim + 1 - x.plain.ndim)
    return x.map(lambda part: part.reshape(len(part), *padding, *part.shape[1:]))


def _on_floats(node: Node, args: tuple[FloatArray, ...]) -> FloatArray:
    """The node's own operation, on other arguments."""
    symbols = tuple(symbol("argument", arg.shape) for arg in node.args)
    count = max(map(len, args))
    draws = [np.broadcast_to(arg, (count, *arg.shape[1:])) for arg in args]
    operation = Node(node.op, symbols, node.shape, node.value)
    return evaluate_draws([operation], dict(zip(symbols, draws, strict=True)))[0]

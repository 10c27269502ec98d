"""The table of elementwise primitives: each one's NumPy meaning and its derivative."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray

if TYPE_CHECKING:
    from posteriori.graph.node import Node, Operand, Tensor

# A rule takes the adjoint g of the result, the result y and the arguments, and returns the adjoint
# of one argument. None marks an argument through which no gradient flows.
Rule = Callable[..., Any] | None


class Primitive(NamedTuple):
    """What an operation computes, and one derivative rule per argument."""

    meaning: Callable[..., Any]
    rules: tuple[Rule, ...]


def _scipy(name: str) -> Callable[..., FloatArray]:
    def meaning(*args: FloatArray) -> FloatArray:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return meaning


def _test(comparison: np.ufunc) -> Primitive:
    return Primitive(lambda a, b: comparison(a, b) * 1.0, (None, None))


def _on(op: str, *args: Operand) -> Node:
    from posteriori.graph.elementwise import apply

    return apply(op, *args)


def _by_difference(op: str, position: int, relative: bool = True) -> Rule:
    """A central difference, for arguments whose derivative has no closed form.

    The step is about 1e-5 of the scale on which the function varies, which leaves an error near
    1e-10. Samplers stay exact, because they accept or reject on the value.
    """

    def rule(g: Node, y: Node, *args: Node) -> Node:
        x = args[position]
        step = 1e-5 * (np.minimum(x, np.sqrt(x)) if relative else np.minimum(abs(x), 1e3))
        before, after = args[:position], args[position + 1 :]
        change = _on(op, *before, x + step, *after) - _on(op, *before, x - step, *after)
        return g * change / (2 * step)

    return rule


def _softplus(x: FloatArray) -> FloatArray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _expit(x: FloatArray) -> FloatArray:
    small = np.exp(-np.abs(x))
    return np.where(x > 0, 1.0, small) / (1 + small)


def _log_phi(x: Node) -> Node:
    return -0.5 * x * x - 0.5 * math.log(2 * math.pi)


def _gamma_density(a: Node, x: Node) -> Tensor:
    return np.where(x > 0, np.exp((a - 1) * np.log(x) - x - _on("gammaln", a)), 0.0)


def _beta_density(a: Node, b: Node, x: Node) -> Tensor:
    log_beta = _on("gammaln", a) + _on("gammaln", b) - _on("gammaln", a + b)
    density = np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - log_beta)
    return np.where((x > 0) & (x < 1), density, 0.0)


_ERF_FACTOR = 2 / math.sqrt(math.pi)

PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(np.add, (lambda g, y, a, b: g, lambda g, y, a, b: g)),
    "subtract": Primitive(np.subtract, (lambda g, y, a, b: g, lambda g, y, a, b: -g)),
    "multiply": Primitive(np.multiply, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)),
    "divide": Primitive(
        np.divide, (lambda g, y, a, b: g * (1 / b), lambda g, y, a, b: -(g * (1 / b) * y))
    ),
    "negative": Primitive(np.negative, (lambda g, y, x: -g,)),
    "absolute": Primitive(np.abs, (lambda g, y, x: np.where(x < 0, -g, g),)),
    # The derivative at 0 is taken as 0: distances such as sqrt(d² / l²) are 0 whatever l is.
    "sqrt": Primitive(np.sqrt, (lambda g, y, x: np.where(y == 0, 0.0, g * (0.5 / y)),)),
    "floor": Primitive(np.floor, (None,)),
    "detach": Primitive(np.positive, (None,)),
    "less": _test(np.less),
    "less_equal": _test(np.less_equal),
    "equal": _test(np.equal),
    "not_equal": _test(np.not_equal),
    # `gradient` routes the adjoint of `where` itself, so that an unused branch cannot add NaN.
    "where": Primitive(np.where, (None, lambda g, y, c, a, b: g, lambda g, y, c, a, b: g)),
    "exp": Primitive(np.exp, (lambda g, y, x: g * y,)),
    "expm1": Primitive(np.expm1, (lambda g, y, x: g * np.exp(x),)),
    "log": Primitive(np.log, (lambda g, y, x: g * (1 / x),)),
    "log1p": Primitive(np.log1p, (lambda g, y, x: g * (1 / (1 + x)),)),
    "softplus": Primitive(_softplus, (lambda g, y, x: g * _on("expit", x),)),
    "expit": Primitive(_expit, (lambda g, y, x: g * (y * _on("expit", -x)),)),
    "logaddexp": Primitive(
        np.logaddexp,
        (
            lambda g, y, a, b: g * _on("expit", np.where(a == b, 0.0, a - b)),
            lambda g, y, a, b: g * _on("expit", -np.where(a == b, 0.0, a - b)),
        ),
    ),
    "tanh": Primitive(np.tanh, (lambda g, y, x: g * (1 - y * y),)),
    "sin": Primitive(np.sin, (lambda g, y, x: g * np.cos(x),)),
    "cos": Primitive(np.cos, (lambda g, y, x: -(g * np.sin(x)),)),
    "arcsin": Primitive(np.arcsin, (lambda g, y, x: g / np.sqrt(1 - x * x),)),
    "arctan2": Primitive(
        np.arctan2,
        (
            lambda g, y, a, b: g * b / (a * a + b * b),
            lambda g, y, a, b: -(g * a / (a * a + b * b)),
        ),
    ),
    "arcsinh": Primitive(np.arcsinh, (lambda g, y, x: g / np.sqrt(1 + x * x),)),
    "erf": Primitive(_scipy("erf"), (lambda g, y, x: g * _ERF_FACTOR * np.exp(-x * x),)),
    "ndtr": Primitive(_scipy("ndtr"), (lambda g, y, x: g * np.exp(_log_phi(x)),)),
    "ndtri": Primitive(_scipy("ndtri"), (lambda g, y, x: g * np.exp(-_log_phi(y)),)),
    # φ(x)/Φ(x) tends to -x - 1/x in the left tail, where the difference of logs loses its digits.
    "log_ndtr": Primitive(
        _scipy("log_ndtr"),
        (lambda g, y, x: g * np.where(x < -1e3, -x - 1 / x, np.exp(_log_phi(x) - y)),),
    ),
    "gammaln": Primitive(_scipy("gammaln"), (lambda g, y, x: g * _on("digamma", x),)),
    "digamma": Primitive(_scipy("digamma"), (_by_difference("digamma", 0, relative=False),)),
    "gammainc": Primitive(
        _scipy("gammainc"),
        (_by_difference("gammainc", 0), lambda g, y, a, x: g * _gamma_density(a, x)),
    ),
    "gammaincc": Primitive(
        _scipy("gammaincc"),
        (_by_difference("gammaincc", 0), lambda g, y, a, x: -(g * _gamma_density(a, x))),
    ),
    "betainc": Primitive(
        _scipy("betainc"),
        (
            _by_difference("betainc", 0),
            _by_difference("betainc", 1),
            lambda g, y, a, b, x: g * _beta_density(a, b, x),
        ),
    ),
}

TESTS = frozenset({"less", "less_equal", "equal", "not_equal"})

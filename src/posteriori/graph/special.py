"""Special functions that take plain arrays and nodes alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from posteriori.graph.elementwise import apply
from posteriori.graph.node import as_node, is_symbolic
from posteriori.graph.primitives import PRIMITIVES


def primitive(op: str) -> Callable[..., Any]:
    """The primitive `op` as a function that gives a node for nodes and an array for arrays."""

    def function(*args: Any) -> Any:
        if is_symbolic(args):
            return apply(op, *args)
        return PRIMITIVES[op].meaning(*[np.asarray(arg, dtype=float) for arg in args])

    return function


softplus, expit = primitive("softplus"), primitive("expit")
gammaln, digamma = primitive("gammaln"), primitive("digamma")
erf, ndtr, ndtri, log_ndtr = map(primitive, ("erf", "ndtr", "ndtri", "log_ndtr"))
gammainc, gammaincc, betainc = map(primitive, ("gammainc", "gammaincc", "betainc"))
detach = primitive("detach")


def as_operand(x: Any) -> Any:
    """A node if `x` holds any, else a plain array of floats."""
    return as_node(x) if is_symbolic(x) else np.asarray(x, dtype=float)


def logit(p: Any) -> Any:
    """log(p / (1 - p))."""
    return np.log(p) - np.log1p(-p)


def betaln(a: Any, b: Any) -> Any:
    """log B(a, b)."""
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def xlogy(x: Any, y: Any) -> Any:
    """x log y, and 0 where x is 0."""
    return _times(x, np.log, y)


def xlog1py(x: Any, y: Any) -> Any:
    """x log(1 + y), and 0 where x is 0."""
    return _times(x, np.log1p, y)


def _times(x: Any, function: np.ufunc, y: Any) -> Any:
    x, y = as_operand(x), as_operand(y)
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithm = function(y)
        # Testing the logarithm too keeps the slope in x right at x = 0.
        vanishes = (x == 0) & (logarithm == -np.inf) if is_symbolic(x) else x == 0
        return np.where(vanishes, 0.0, x * logarithm)


def logsumexp(x: Any, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))) along an axis, by default over all, without overflow."""
    x = as_operand(x)
    if is_symbolic(x) and isinstance(axis, int) and x.shape[axis] == 2 and not keepdims:
        return np.logaddexp(np.take(x, 0, axis), np.take(x, 1, axis))
    peak = detach(np.max(x, axis=axis, keepdims=True))
    peak = np.where(np.abs(peak) < np.inf, peak, 0.0)
    with np.errstate(divide="ignore"):
        result = np.log(np.sum(np.exp(x - peak), axis=axis, keepdims=True)) + peak
    return result if keepdims else np.squeeze(result, axis)


def softmax(x: Any, axis: int = -1) -> Any:
    """exp(x), scaled to sum to 1 along an axis. Its logarithm does not underflow."""
    x = as_operand(x)
    return np.exp(x - logsumexp(x, axis, keepdims=True))

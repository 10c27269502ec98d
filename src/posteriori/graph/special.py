"""Special functions that take plain arrays and nodes alike."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol, Self, TypeAlias, TypeVar, overload

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph.elementwise import apply
from posteriori.graph.node import Node, OperandLike, Tensor, as_node, is_symbolic
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.traverse import topological

# From here Stirling's series, cut after 1/(12a), is as exact as a difference of log-gammas: 1e-12.
_STIRLING_FROM = 1500.0
# Lost beside the largest term of a sum, which is 1. If all terms are 0, it keeps gradients finite.
_NOT_ZERO = 1e-30

Axes: TypeAlias = int | tuple[int, ...] | None

_KEEP_FINITE = {"symbol", "add", "subtract", "multiply", "negative", "exp", "expit", "softplus"}
_KEEP_FINITE |= {"take", "reshape", "scatter", "sum", "matmul"}


class Transformable(Protocol):
    """A quantity, such as a marginal, that applies a function to its own values."""

    def through(self, name: str, function: Callable[..., Any], /, *args: Any) -> Self: ...


Quantity = TypeVar("Quantity", bound=Transformable)


class Elementwise(Protocol):
    """A function that gives a node for nodes, an array for numbers, a marginal for a marginal."""

    @overload
    def __call__(self, x: Node, /, *others: OperandLike) -> Node: ...
    @overload
    def __call__(self, x: Quantity, /) -> Quantity: ...
    @overload
    def __call__(self, *args: np.ndarray | float) -> FloatArray: ...
    @overload
    def __call__(self, *args: OperandLike) -> Tensor: ...


def primitive(op: str) -> Elementwise:
    """The primitive `op` as a function that gives a node for nodes and an array for arrays."""

    def function(*args: Any) -> Any:
        if hasattr(args[0], "through"):  # a marginal
            return args[0].through(op, function, *args[1:])
        if is_symbolic(args):
            return apply(op, *args)
        return PRIMITIVES[op].meaning(*[np.asarray(arg, dtype=float) for arg in args])

    return function


softplus, expit = primitive("softplus"), primitive("expit")
gammaln, digamma = primitive("gammaln"), primitive("digamma")
erf, ndtr, ndtri, log_ndtr = map(primitive, ("erf", "ndtr", "ndtri", "log_ndtr"))
gammainc, gammaincc, betainc = map(primitive, ("gammainc", "gammaincc", "betainc"))
detach = primitive("detach")


@overload
def as_operand(x: Node) -> Node: ...
@overload
def as_operand(x: np.ndarray | float) -> FloatArray: ...
@overload
def as_operand(x: OperandLike) -> Tensor: ...
def as_operand(x: Any) -> Tensor:
    """A node if `x` holds any, else a plain array of floats."""
    if hasattr(x, "through"):  # a marginal
        return x
    return as_node(x) if is_symbolic(x) else np.asarray(x, dtype=float)


@overload
def logit(p: Quantity) -> Quantity: ...
@overload
def logit(p: Node) -> Node: ...
@overload
def logit(p: np.ndarray | float) -> FloatArray: ...
@overload
def logit(p: OperandLike) -> Tensor: ...
def logit(p: Any) -> object:
    """log(p / (1 - p))."""
    return np.log(p) - np.log1p(-p)


@overload
def log_rising(a: np.ndarray | float, k: np.ndarray | float) -> FloatArray: ...
@overload
def log_rising(a: OperandLike, k: OperandLike) -> Tensor: ...
def log_rising(a: OperandLike, k: OperandLike) -> Tensor:
    """log Γ(a + k) - log Γ(a) for k ≥ 0, which keeps its digits however large a is."""
    a, k = as_operand(a), as_operand(k)
    large = a > _STIRLING_FROM
    if type(large) is not Node and not large.any():
        return gammaln(a + k) - gammaln(a)
    if type(a) is Node and not a.shape and type(k) is not Node and _are_repeated_counts(k):
        return np.take(log_rising(a, np.arange(k.max() + 1)), k.astype(int))
    total = a + k
    with np.errstate(all="ignore"):
        stirling = (total - 0.5) * np.log1p(k / a) + k * (np.log(a) - 1 - 1 / (12 * a * total))
        return np.where(large, stirling, gammaln(total) - gammaln(a))


def _are_repeated_counts(k: FloatArray) -> bool:
    """Whether a table over 0, 1, ..., max(k) is much shorter than the known array k."""
    if k.size < 64:
        return False
    return bool(k.min() >= 0 and k.max() < k.size / 4 and (k == np.floor(k)).all())


def betaln(a: OperandLike, b: OperandLike) -> Tensor:
    """log B(a, b)."""
    a, b = as_operand(a), as_operand(b)
    ascending = a < b
    small, large = np.where(ascending, a, b), np.where(ascending, b, a)
    return gammaln(small) - log_rising(large, small)


def xlogy(x: OperandLike, y: OperandLike) -> Tensor:
    """x log y, and 0 where x is 0."""
    return _times(x, np.log, y)


def xlog1py(x: OperandLike, y: OperandLike) -> Tensor:
    """x log(1 + y), and 0 where x is 0."""
    return _times(x, np.log1p, y)


def _times(x: OperandLike, function: np.ufunc, y: OperandLike) -> Tensor:
    x, y = as_operand(x), as_operand(y)
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithm: Tensor = function(y)
        if type(logarithm) is Node and _is_finite(logarithm):
            return x * logarithm
        # Testing the logarithm too keeps the derivative in x right at x = 0.
        vanishes = (x == 0) & (logarithm == -np.inf) if is_symbolic(x) else x == 0
        return np.where(vanishes, 0.0, x * logarithm)


def _is_finite(node: Node) -> bool:
    """Whether the node is finite wherever its symbols are, short of overflow."""
    return all(
        np.isfinite(step.value).all() if step.op == "constant" else step.op in _KEEP_FINITE
        for step in topological([node])
    )


@overload
def logsumexp(x: Node, axis: Axes = None, keepdims: bool = False) -> Node: ...
@overload
def logsumexp(x: np.ndarray | float, axis: Axes = None, keepdims: bool = False) -> FloatArray: ...
@overload
def logsumexp(x: OperandLike, axis: Axes = None, keepdims: bool = False) -> Tensor: ...
def logsumexp(x: OperandLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) along an axis, by default over all, without overflow."""
    x = as_operand(x)
    if is_symbolic(x) and isinstance(axis, int) and x.shape[axis:][:1] == (2,) and not keepdims:
        return np.logaddexp(np.take(x, 0, axis), np.take(x, 1, axis))
    peak = detach(np.max(x, axis=axis, keepdims=True))
    shift = np.where(np.abs(peak) < np.inf, peak, 0.0)
    total = np.sum(np.exp(x - shift), axis=axis, keepdims=True)
    if keepdims:  # as a normaliser, in the form by which `is_softmax` knows it
        with np.errstate(divide="ignore"):
            return np.log(total) + shift
    return np.squeeze(np.log(total + _NOT_ZERO) + peak, axis)


def log_total(terms: Sequence[Tensor]) -> Tensor:
    """`logsumexp` over a list. Compiled, its exponentials need not wait for each other."""
    if len(terms) < 3 or not is_symbolic(list(terms)):
        return reduce(np.logaddexp, terms)
    peak = detach(reduce(lambda a, b: np.where(a < b, b, a), terms))
    shift = np.where(np.abs(peak) < np.inf, peak, 0.0)
    return np.log(sum(np.exp(term - shift) for term in terms) + _NOT_ZERO) + peak


@overload
def softmax(x: Node, axis: int = -1) -> Node: ...
@overload
def softmax(x: np.ndarray | float, axis: int = -1) -> FloatArray: ...
@overload
def softmax(x: OperandLike, axis: int = -1) -> Tensor: ...
def softmax(x: OperandLike, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis. Its logarithm does not underflow."""
    x = as_operand(x)
    return np.exp(x - logsumexp(x, axis, keepdims=True))

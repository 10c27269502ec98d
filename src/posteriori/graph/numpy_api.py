"""The NumPy and SciPy functions that accept nodes, each in terms of the graph's operations."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from posteriori.errors import DataError, ModelError
from posteriori.graph import matrices, special
from posteriori.graph.elementwise import apply
from posteriori.graph.indexing import at
from posteriori.graph.labels import labels_of, with_labels
from posteriori.graph.loops import scan
from posteriori.graph.node import Node, Operand, OperandLike, Tensor, as_node, require_small
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import join, positions_of, rearrange, scatter, total


def _power(base: OperandLike, exponent: OperandLike) -> Tensor:
    base, exponent = as_node(base), as_node(exponent)
    if exponent.op == "constant" and not exponent.shape:
        number = float(exponent.value)
        if number in (-0.5, -1, -2, -3, -4):
            return 1 / _power(base, -number)
        if number == 0.5:
            return np.sqrt(base)
        if number in (1, 2, 3, 4):
            return as_node(math.prod([base] * int(number)))
    size = abs(base)
    result = np.exp(exponent * np.log(size))
    if size is not base:
        sign = np.where(exponent % 1 == 0, 1 - 2 * (special.detach(exponent) % 2), np.nan)
        result = result * np.where(base < 0, sign, 1.0)
    at_zero = np.where(exponent > 0, 0.0, np.where(exponent == 0, 1.0, np.inf))
    return np.where(base == 0, at_zero, result)


def _maximum(a: OperandLike, b: OperandLike) -> Tensor:
    a, b = as_node(a), as_node(b)
    return np.where((a >= b) | (a != a), a, b)


def _minimum(a: OperandLike, b: OperandLike) -> Tensor:
    a, b = as_node(a), as_node(b)
    return np.where((a <= b) | (a != a), a, b)


UFUNCS: dict[str, Callable[..., Any]] = {op: partial(apply, op) for op in PRIMITIVES} | {
    "positive": as_node,
    "fabs": abs,
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "logical_and": lambda a, b: apply("where", a, as_node(b) != 0, 0.0),
    "logical_or": lambda a, b: apply("where", a, 1.0, as_node(b) != 0),
    "logical_not": lambda x: x == 0,
    "bitwise_and": lambda a, b: as_node(a) & b,
    "bitwise_or": lambda a, b: as_node(a) | b,
    "invert": lambda x: x == 0,
    "isnan": lambda x: x != x,
    "isfinite": lambda x: abs(x) < np.inf,
    "isinf": lambda x: abs(x) == np.inf,
    "maximum": _maximum,
    "minimum": _minimum,
    "sign": lambda x: (x > 0) - (x < 0),
    "ceil": lambda x: -np.floor(-x),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "power": _power,
    "float_power": _power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda x: np.exp(x * math.log(2)),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan": lambda x: np.arctan2(x, 1.0),
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "matmul": matrices.matmul,
    # scipy.special
    "psi": special.digamma,
    "logit": special.logit,
    "log_expit": lambda x: -special.softplus(-x),
    "erfc": lambda x: 2 * special.ndtr(-math.sqrt(2) * x),
    "gamma": lambda x: np.exp(special.gammaln(x)) * np.where((x < 0) & (x % 2 > 1), -1.0, 1.0),
    "betaln": special.betaln,
    "xlogy": special.xlogy,
    "xlog1py": special.xlog1py,
}


def _reduction(over_axes: Callable[[Node, tuple[int, ...]], Node]) -> Callable[..., Tensor]:
    def function(
        a: Tensor, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False
    ) -> Tensor:
        a = as_node(a)
        axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
        result = over_axes(a, axes)
        return np.expand_dims(result, axes) if keepdims else result

    return function


def _pairwise(combine: Callable[..., Any]) -> Callable[..., Tensor]:
    """Reduce by combining halves, in as many operations as the length has binary digits."""

    def over_axes(a: Node, axes: tuple[int, ...]) -> Node:
        for axis in sorted(axes, reverse=True):
            odd_ones = []
            while (length := a.shape[axis]) > 1:
                if length % 2:
                    odd_ones.append(at(a, -1, axis))
                half = length // 2
                a = combine(at(a, slice(half), axis), at(a, slice(half, 2 * half), axis))
            a = at(a, 0, axis)
            for odd_one in odd_ones:
                a = combine(a, odd_one)
        return a

    return _reduction(over_axes)


def _var(
    a: Tensor, axis: int | tuple[int, ...] | None = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    a = as_node(a)
    away = a - np.mean(a, axis, keepdims=True)
    squares = (away**2).sum(axis, keepdims=keepdims)
    return squares / (a.size // squares.size - ddof)


def _cumulative(combine: np.ufunc, start: float) -> Callable[..., Tensor]:
    def function(a: Any, axis: int | None = None) -> Tensor:
        a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
        steps = np.moveaxis(a, axis, 0)
        if not a.size:
            return np.zeros(a.shape)
        if len(steps) <= max(8, a.size // len(steps)):
            running = list(steps)
            for position in range(1, len(running)):
                running[position] = combine(running[position - 1], running[position])
            result = np.stack(running, axis)
        else:
            first = np.full(steps.shape[1:], start)
            _, stacked = scan(lambda state, x: (combine(state, x),) * 2, first, steps)
            result = np.moveaxis(stacked, 0, axis)
        return with_labels(as_node(result), labels_of(a))

    return function


def _diff(a: Node, n: int = 1, axis: int = -1) -> Node:
    for _ in range(n):
        a = at(a, slice(1, None), axis) - at(a, slice(-1), axis)
    return a


def _clip(a: Tensor, a_min: Operand | None = None, a_max: Operand | None = None) -> Tensor:
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


def _interp(x: OperandLike, xp: OperandLike, fp: OperandLike) -> Tensor:
    """The first value, plus each interval's rise times the share of it that lies below x."""
    knots, values = as_node(xp), as_node(fp)
    if knots.ndim != 1 or knots.shape != values.shape:
        raise ValueError("it needs one value for each knot")
    beyond = as_node(x)[..., None] - at(knots, slice(-1))
    shares = _clip(beyond / _diff(knots), 0, 1)
    return at(values, 0) + np.sum(shares * _diff(values), -1)


def _with_zeros(function: Callable[..., np.ndarray]) -> Callable[..., Node]:
    """For NumPy functions that select elements and fill the other places with zeros."""

    def placed(a: Node, *args: object, **kwargs: object) -> Node:
        require_small(a.shape * 2 if a.ndim == 1 else ())
        sources = function(positions_of(a.shape) + 1, *args, **kwargs)
        filled = np.flatnonzero(sources)
        values = rearrange(lambda own: own.ravel()[sources.ravel()[filled] - 1], a)
        return scatter([(values, filled)], sources.shape)

    return placed


def _bincount(x: ArrayLike, weights: Node, minlength: int = 0) -> Node:
    shape = np.bincount(x, np.zeros(weights.shape), minlength).shape  # checks both arguments
    return scatter([(weights, np.asarray(x, dtype=int))], shape)


def _polyval(p: Iterable[Operand], x: Operand) -> Operand:
    result: Operand = 0.0
    for coefficient in p:
        result = result * x + coefficient
    return result


def _moving(function: Callable[..., np.ndarray]) -> Callable[..., Node]:
    return lambda a, *args, **kwargs: rearrange(lambda own: function(own, *args, **kwargs), a)


def _joining(function: Callable[..., np.ndarray]) -> Callable[..., Node]:
    return lambda parts, *args, **kwargs: join(lambda own: function(own, *args, **kwargs), parts)


_MOVING = """atleast_1d atleast_2d broadcast_to delete diagonal expand_dims flip matrix_transpose
    moveaxis ravel repeat reshape roll squeeze swapaxes take take_along_axis tile transpose"""
_JOINING = "column_stack concatenate dstack hstack stack vstack"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _moving(getattr(np, name)) for name in _MOVING.split()},
    **{name: _joining(getattr(np, name)) for name in _JOINING.split()},
    **{name: _with_zeros(getattr(np, name)) for name in ("diag", "tril", "triu")},
    "append": lambda a, b, axis=None: join(lambda own: np.append(own[0], own[1], axis), [a, b]),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a: a.size,
    "copy": lambda a: a,
    "zeros_like": lambda a: np.zeros(a.shape),
    "ones_like": lambda a: np.ones(a.shape),
    "where": partial(apply, "where"),
    "clip": _clip,
    "interp": _interp,
    "sum": _reduction(total),
    "mean": _reduction(lambda a, axes: total(a, axes) / math.prod(a.shape[i] for i in axes)),
    "var": _var,
    "std": lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    "prod": _pairwise(np.multiply),
    "max": _pairwise(np.maximum),
    "min": _pairwise(np.minimum),
    "all": _reduction(lambda a, axes: total(a == 0, axes) == 0),
    "any": _reduction(lambda a, axes: total(a != 0, axes) > 0),
    "norm": lambda x, *, axis=None: np.sqrt(np.sum(x * x, axis)),
    "cumsum": _cumulative(np.add, 0.0),
    "cumprod": _cumulative(np.multiply, 1.0),
    "diff": _diff,
    "bincount": _bincount,
    "polyval": _polyval,
    "dot": lambda a, b: matrices.matmul(a, b) if np.ndim(a) and np.ndim(b) else a * b,
    "outer": lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    "trace": lambda a: np.sum(np.diagonal(a)),
    "cholesky": matrices.cholesky,
}
FUNCTIONS["amax"], FUNCTIONS["amin"] = FUNCTIONS["max"], FUNCTIONS["min"]

_REDUCE: dict[str, Callable[..., Any]] = {
    "add": np.sum,
    "multiply": np.prod,
    "maximum": np.max,
    "minimum": np.min,
    "logaddexp": special.logsumexp,
}

_CHOLESKY_INSTEAD = "Factor the matrix with np.linalg.cholesky and use po.solve_triangular."
_INSTEAD = {
    **dict.fromkeys(("inv", "solve", "det", "slogdet"), _CHOLESKY_INSTEAD),
    "sort": "To keep unknowns in order, declare them with po.Ordered.",
    "einsum": "Write it with @, or multiply with broadcasting and sum.",
    "argmax": "Record the values, and take the argmax of their draws after the fit.",
}


def call_ufunc(name: str, method: str, args: Sequence[object], kwargs: dict[str, object]) -> Node:
    """What `np.<name>.<method>(*args, **kwargs)` means when an argument is a node."""
    if "out" in kwargs:
        raise ModelError("An array cannot hold unknowns: write `a = a + b` in place of `a += b`.")
    if method == "reduce" and name in _REDUCE:
        return _REDUCE[name](*args, **{"axis": 0, **kwargs})
    if name not in UFUNCS or kwargs or method not in ("__call__", "outer"):
        raise _unsupported(name if method == "__call__" else f"{name}.{method}")
    if method == "outer":
        a, b = map(as_node, args)
        args = (a.reshape(a.shape + (1,) * b.ndim), b)
    return UFUNCS[name](*args)


def call_function(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """What `np.<name>(*args, **kwargs)` means when an argument is a node."""
    if name not in FUNCTIONS:
        raise _unsupported(name)
    try:
        return FUNCTIONS[name](*args, **kwargs)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        if isinstance(error, ModelError | DataError):
            raise
        shapes = [arg.shape for arg in args if isinstance(arg, Node | np.ndarray)]
        given = f" to arrays of shapes {shapes}" if shapes else " here"
        raise ModelError(f"The function `{name}` cannot be applied{given}: {error}.") from None


def _unsupported(name: str) -> ModelError:
    instead = _INSTEAD.get(
        name,
        "Write it with arithmetic, indexing, np.where, np.exp, np.log, np.sum, @ or po.scan.",
    )
    return ModelError(f"The function `{name}` cannot be applied to unknowns. {instead}")

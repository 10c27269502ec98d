"""`Node`: an array expression that behaves like a NumPy array but records what is done to it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from posteriori.arrays import BoolArray, FloatArray
from posteriori.errors import ModelError

Shape = tuple[int, ...]

LARGEST_UNKNOWN = 50_000_000  # numbers in one unknown: 400 MB for each copy
LARGEST_ARRAY = 250_000_000  # numbers in an array that is made from smaller ones: 2 GB
MOST_OPERATIONS = 500_000  # of a model function; each is compiled by itself

_made: ContextVar[Iterator[int] | None] = ContextVar("made", default=None)


@contextmanager
def counting_operations() -> Iterator[None]:
    """Refuse to make more than `MOST_OPERATIONS` nodes within this block."""
    token = _made.set(itertools.count(1))
    try:
        yield
    finally:
        _made.reset(token)


def _operator(name: str, reflected: bool = False) -> Callable[[Node, object], Node]:
    def method(self: Node, other: object) -> Node:
        if type(other) is not Node and (type(other) is sparse.SparseSum or sparse.is_sparse(other)):
            return sparse.with_sparse(name, self, other, reflected)  # type: ignore[return-value]
        function = numpy_api.UFUNCS[name]
        return function(other, self) if reflected else function(self, other)

    return method


def _method(function: Callable[..., Any]) -> Callable[..., Node]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


@final
class Node:
    """One step of an expression: the operation `op` applied to the nodes `args`.

    `value` holds what the operation needs besides its arguments (a constant's array, the positions
    of a `take`). `labels` has one entry per axis, or is None if all axes are positional.
    Nodes never change, and hash by identity.
    """

    __slots__ = ("args", "labels", "op", "shape", "size", "value")
    # pandas and Polars then leave arithmetic with a node to the node.
    __pandas_priority__ = 5000

    def __init__(
        self,
        op: str,
        args: tuple[Node, ...],
        shape: Shape,
        value: Any = None,
        labels: tuple[Any, ...] | None = None,
    ) -> None:
        if (made := _made.get()) is not None and next(made) > MOST_OPERATIONS:
            raise ModelError(
                f"The model takes over {MOST_OPERATIONS:,} separate operations. Work on whole "
                "columns in place of a Python loop over rows, and write a recurrence with po.scan."
            )
        self.op = op
        self.args = args
        self.shape = shape
        self.size = math.prod(shape)
        self.value = value
        self.labels = labels

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Node:
        return numpy_api.FUNCTIONS["transpose"](self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    min, max, clip = _method(np.min), _method(np.max), _method(np.clip)
    var, std, cumsum = _method(np.var), _method(np.std), _method(np.cumsum)
    dot, diagonal, repeat = _method(np.dot), _method(np.diagonal), _method(np.repeat)
    ravel, flatten, squeeze = _method(np.ravel), _method(np.ravel), _method(np.squeeze)
    # NumPy calls these on the elements of `np.array([a, b])`, which holds nodes as objects.
    exp, log, sqrt = _method(np.exp), _method(np.log), _method(np.sqrt)

    def __neg__(self) -> Node:
        return numpy_api.UFUNCS["negative"](self)

    def __pos__(self) -> Node:
        return self

    def __abs__(self) -> Node:
        return numpy_api.UFUNCS["absolute"](self)

    def __invert__(self) -> Node:
        return self == 0

    def reshape(self, *shape: int | Sequence[int]) -> Node:
        return numpy_api.FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def astype(self, dtype: DTypeLike) -> Node:
        """Every value is a float, so only tests can stand for whole numbers."""
        kind = np.dtype(dtype).kind
        if kind == "b":
            return self != 0
        if kind == "f" or _is_test(self):
            return self
        raise ModelError(
            "An unknown, or the time in po.ode, cannot become an integer that picks from an array. "
            "Round with np.floor(t), and for u[t] write np.interp(np.floor(t), range(len(u)), u)."
        )

    def __getitem__(self, key: object) -> Node:
        if (hidden := placeholder_in(key)) is not None:
            return hidden.look_up(self, key)
        return indexing.index(self, key)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (indexing.at(self, position) for position in range(len(self)))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> Node:
        return numpy_api.call_ufunc(ufunc.__name__, method, args, kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        return numpy_api.call_function(function.__name__, args, kwargs)

    if TYPE_CHECKING:  # NumPy's stubs ask this of whatever its functions take

        def __array__(self) -> FloatArray: ...

    def __bool__(self) -> NoReturn:
        raise ModelError(
            "An unknown has no single value, so `if`, `while`, `and`, `or`, `min` and `max` cannot "
            "test it. Write np.where(condition, a, b), np.minimum(a, b) or np.maximum(a, b), and "
            "join conditions with & and |."
        )

    def __float__(self) -> NoReturn:
        raise ModelError(
            "An unknown cannot be turned into a plain number or stored in a NumPy array. Use "
            "NumPy's functions (np.exp, not math.exp), build arrays with np.stack or "
            "np.concatenate, and write a recurrence with po.scan."
        )

    __int__ = __float__

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise ModelError(
            "An expression cannot be changed in place. Build a new one with np.where, np.stack or "
            "np.concatenate, or write a recurrence with po.scan."
        )

    def __repr__(self) -> str:
        return f"<{self.value if self.op == 'symbol' else self.op} of shape {self.shape}>"


def _is_test(node: Node) -> bool:
    """Whether all values are 0 or 1, as those of comparisons joined by & and | are."""
    if node.op == "where":
        return all(map(_is_test, node.args[1:]))
    if node.op == "constant":
        return bool(np.isin(node.value, (0, 1)).all())
    return node.op in ("less", "less_equal", "equal", "not_equal")


# What the mathematics is written for: a graph expression, or the numbers that it stands for.
Operand: TypeAlias = Node | FloatArray | float
# An operand that has a shape and can be indexed. NumPy's own single numbers count as arrays.
Tensor: TypeAlias = Node | FloatArray
# What a caller may give for an operand: also a column, or nested lists of numbers and nodes.
OperandLike: TypeAlias = Node | ArrayLike | Sequence["OperandLike"]
# The result of comparing operands.
Condition: TypeAlias = Node | BoolArray


class Placeholder:
    """Data whose values are hidden. In an expression, a symbol stands for them."""

    def as_node(self) -> Node:
        """A symbol of the data's shape."""
        raise NotImplementedError

    def look_up(self, table: Node | np.ndarray, key: object) -> Any:
        """`table[key]`, where the key is or holds these data."""
        raise NotImplementedError

    def by_rows(self, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        """The result of a function that the caller knows to treat each row by itself."""
        raise NotImplementedError


def placeholder_in(key: object) -> Placeholder | None:
    """The first part of an index that is a placeholder."""
    parts = key if type(key) is tuple else (key,)
    return next((part for part in parts if isinstance(part, Placeholder)), None)


def by_rows(function: Callable[[np.ndarray], np.ndarray], data: Any) -> np.ndarray:
    """A function that treats each row by itself, applied to data that may be hidden."""
    return data.by_rows(function) if isinstance(data, Placeholder) else function(data)


def symbol(name: str, shape: Shape = (), labels: tuple[object, ...] | None = None) -> Node:
    """A placeholder whose value is given at evaluation."""
    if math.prod(shape) > LARGEST_UNKNOWN:
        raise ModelError(
            f"{name!r} would have shape {shape}; the limit is {LARGEST_UNKNOWN:,} numbers. For one "
            "unknown per label, give .per the column itself, not its largest value."
        )
    return Node("symbol", (), shape, name, labels)


def require_small(shape: Shape, *sources: Shape) -> None:
    """Refuse, before anything is allocated, a huge array that is larger than its sources."""
    size = math.prod(shape)
    if size > LARGEST_ARRAY and size > sum(map(math.prod, sources)):
        raise ModelError(
            f"An array of shape {shape} is past the limit of {LARGEST_ARRAY:,} numbers. If a "
            "column of shape (n, 1) met a vector by mistake, flatten it with .ravel(). For a "
            "Gaussian process of many rows, use kernel.prior(m, x), which needs no such matrix."
        )


def constant(value: object) -> Node:
    """A node with a known value, held as 64-bit floats."""
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"Arithmetic needs numbers ({error}). To give each label a number of its own, declare "
            "`m.a = po.Normal(0, 1).per(column)` and write `m.a[column]`."
        ) from None
    return Node("constant", (), array.shape, array)


def as_node(value: object) -> Node:
    """A node for a number, an array, a node, or nested lists of those."""
    if type(value) is Node:
        return value
    if not is_symbolic(value):
        return constant(value)
    if isinstance(value, Placeholder):
        return value.as_node()
    if isinstance(value, np.ndarray):
        return as_node(value.tolist())
    return numpy_api.FUNCTIONS["stack"](value)


def is_symbolic(value: object) -> bool:
    """Whether `value` is a node or a list or array that holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    if isinstance(value, np.ndarray):
        return value.dtype == object and Node in map(type, value.flat)
    return type(value) is Node or isinstance(value, Placeholder)


# The operators above and the functions that they call need each other.
from posteriori.graph import indexing, numpy_api, sparse  # noqa: E402

"""`OpaqueColumn`: data that a model function can compute with, but cannot look at.

It is no array, so its values and its length can leave it only through the methods here. Each of
those either works row by row, gives a frozen summary, or is noted as mixing the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from posteriori.graph import Node, Shape, is_symbolic, symbol
from posteriori.graph.node import Placeholder, constant
from posteriori.model.columns import SUMMARIES, Column, Memory, Origin

# Functions and methods that keep rows apart, provided that their result has one axis of rows
_BY_ROW = SUMMARIES | frozenset(
    [
        "all",
        "any",
        "around",
        "astype",
        "atleast_1d",
        "atleast_2d",
        "choose",
        "clip",
        "column_stack",
        "concatenate",
        "copy",
        "dot",
        "dstack",
        "expand_dims",
        "full_like",
        "hstack",
        "isclose",
        "moveaxis",
        "nan_to_num",
        "ones_like",
        "outer",
        "round",
        "select",
        "sinc",
        "squeeze",
        "stack",
        "swapaxes",
        "transpose",
        "vander",
        "vstack",
        "where",
        "zeros_like",
    ]
)
# These do so only for the argument at this position. The others are tables that all rows share.
_BY_ROW_IN_ARGUMENT = {
    "digitize": 0,
    "interp": 0,
    "isin": 0,
    "polyval": 1,
    "searchsorted": 1,
    "take": 1,
}
# These do so if the axis of rows comes first, both before and after.
_RESHAPING = frozenset(["flatten", "ravel", "reshape"])


class Escape(Exception):
    """The function asked for the values of a column, or for their number."""


class Ledger:
    """What one run did with opaque columns of so many `rows`. No other axis has that length.

    `data` has the values of each symbol that stands for data, and `mixed` the line at which such
    a symbol's rows were mixed. `lookups` are zeros that mark what was picked by a row's label.
    `operands` are the other values that the data met. `escape` is the line of the first `Escape`.
    """

    def __init__(self, rows: int, memory: Memory, current_line: Callable[[], str]) -> None:
        self.rows, self.memory, self.current_line = rows, memory, current_line
        self.data: dict[Node, np.ndarray] = {}
        self.mixed: dict[Node, str] = {}
        self.lookups: set[Node] = set()
        self.operands: list[object] = []
        self.escape = ""

    def refuse(self) -> NoReturn:
        """Stop the run. It is noted here too, since the function or a library may catch errors."""
        self.escape = self.escape or self.current_line()
        raise Escape

    def axis_of_rows(self, shape: Shape) -> int | None:
        """Which axis runs over the rows, if exactly one does."""
        return shape.index(self.rows) if shape.count(self.rows) == 1 else None

    def symbol_for(self, values: np.ndarray, mixed: str) -> Node:
        """A new symbol that stands for these data."""
        node = symbol("data", values.shape)
        self.data[node] = values
        if mixed:
            self.mixed[node] = mixed
        return node


class RowCount:
    """The number of rows in a shape. It can be passed about, and compared with itself."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowCount) or self._ledger.refuse()

    def __index__(self) -> NoReturn:
        self._ledger.refuse()

    __bool__ = __hash__ = __index__


class OpaqueColumn(NDArrayOperatorsMixin, Placeholder):
    """An array that was computed from rows. `mixed` is the line that mixed them, if one did."""

    def __init__(self, array: np.ndarray, ledger: Ledger, mixed: str = "") -> None:
        self.array, self.ledger, self.mixed = array, ledger, mixed

    @property
    def origin(self) -> Origin | None:
        return self.array.origin if isinstance(self.array, Column) else None

    @property
    def shape(self) -> tuple[int | RowCount, ...]:
        if self.mixed:
            self.ledger.refuse()
        count = RowCount(self.ledger)
        return tuple(count if length == self.ledger.rows else length for length in self.array.shape)

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.array.dtype

    @property
    def T(self) -> object:
        return self.transpose()

    def as_node(self) -> Node:
        return self.ledger.symbol_for(constant(self.array).value, self.mixed)

    def by_rows(self, function: Callable[[np.ndarray], np.ndarray]) -> object:
        return self.computed(function, [self], {}, is_by_row=self._axis == 0)

    def look_up(self, table: Node | np.ndarray, key: object) -> object:
        is_shared = self.ledger.rows not in table.shape
        if isinstance(table, np.ndarray):
            return self.computed(type(table).__getitem__, [table, key], {}, is_shared)
        picked = table[revealed(key)]
        is_by_row = is_shared and self.ledger.axis_of_rows(picked.shape) is not None
        mark = self.ledger.symbol_for(np.zeros(picked.shape), self._mixed([key], is_by_row))
        self.ledger.lookups.add(mark)
        return picked + mark

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        if any(type(arg) is Node for arg in args):
            return NotImplemented
        # `x -= 1` then rebinds x.
        if not all(isinstance(x, OpaqueColumn) for x in flattened([kwargs.pop("out", ())])):
            self.ledger.refuse()
        self.ledger.operands.append(ufunc.__name__)
        is_by_row = method in ("__call__", "outer", "reduce")
        return self.computed(getattr(ufunc, method), args, kwargs, is_by_row)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if Node in types:
            return NotImplemented
        if function is np.ndim or function is np.shape:
            return getattr(self, function.__name__)
        return self._call(function.__name__, function, *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if not callable(method := getattr(type(self.array), name)):  # such as size and flat
            self.ledger.refuse()
        return partial(self._call, name, method, self)

    def __getitem__(self, key: object) -> object:
        parts = key if isinstance(key, tuple) else (key,)
        if any(type(part) is Node for part in parts):
            return self.as_node()[key]
        is_by_row = not is_symbolic(parts) and _keeps_axis(parts, self._axis, self.ndim)
        return self.computed(type(self.array).__getitem__, [self, key], {}, is_by_row)

    def _escape(self, *args: object, **kwargs: object) -> NoReturn:
        self.ledger.refuse()

    __array__ = __len__ = __iter__ = __contains__ = __setitem__ = _escape
    __bool__ = __float__ = __int__ = __index__ = _escape

    def __repr__(self) -> str:
        return "<a column of the data>"

    @property
    def _axis(self) -> int | None:
        return self.ledger.axis_of_rows(self.array.shape)

    def _call(
        self, name: str, function: Callable[..., object], /, *args: object, **kwargs: object
    ) -> object:
        self.ledger.operands.append(name)
        if name in _BY_ROW_IN_ARGUMENT:
            own = _BY_ROW_IN_ARGUMENT[name]
            is_by_row = not is_symbolic([*args[:own], *args[own + 1 :], *kwargs.values()])
        elif name == "where":
            is_by_row = len(args) == 3  # with one argument it gives positions
        else:
            is_by_row = name in _BY_ROW or (name in _RESHAPING and self._axis == 0)
        result = self.computed(function, args, kwargs, is_by_row and "out" not in kwargs)
        if name in _RESHAPING and isinstance(result, OpaqueColumn) and result._axis != 0:
            result.mixed = result.mixed or self.ledger.current_line()
        return result

    def computed(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        is_by_row: bool,
    ) -> object:
        """The function's result on the values, made opaque unless it is a frozen summary."""
        ledger, given = self.ledger, [*args, *kwargs.values()]
        others = [value for value in flattened(given) if not isinstance(value, OpaqueColumn)]
        ledger.operands += others
        turn = len(ledger.memory.entries)
        result = function(*map(revealed, args), **{k: revealed(x) for k, x in kwargs.items()})
        if turn in ledger.memory.summaries:
            return result
        # An array of this length that is not opaque was made from the number of rows.
        if any(isinstance(value, np.ndarray) and ledger.rows in value.shape for value in others):
            is_by_row = False

        def opaque(values: object) -> OpaqueColumn:
            if not isinstance(values, np.ndarray | np.generic):
                ledger.refuse()
            has_rows = ledger.axis_of_rows(values.shape) is not None
            mixed = self._mixed(given, is_by_row and has_rows)
            return OpaqueColumn(np.asanyarray(values), ledger, mixed)

        if isinstance(result, tuple):
            is_by_row = False
            return tuple(map(opaque, result))
        return opaque(result)

    def _mixed(self, operands: Sequence[object], is_by_row: bool) -> str:
        """The first line that mixed the rows of a result."""
        earlier = (x.mixed for x in flattened(operands) if isinstance(x, OpaqueColumn) and x.mixed)
        return next(earlier, "") or ("" if is_by_row else self.ledger.current_line())


def revealed(value: object) -> object:
    """The value with arrays in place of opaque columns, also inside lists and tuples."""
    if isinstance(value, OpaqueColumn):
        return value.array
    if type(value) is list or type(value) is tuple:
        return type(value)(map(revealed, value))
    return value


def flattened(values: Iterable[object]) -> Iterator[object]:
    """The values, with the items of lists and tuples in their place."""
    for value in values:
        if type(value) is list or type(value) is tuple:
            yield from flattened(value)
        else:
            yield value


def _keeps_axis(key: Sequence[object], axis: int | None, ndim: int) -> bool:
    """Whether an index takes all of this axis, in its order."""
    parts = [part for part in key if part is not None]
    whole = [slice(None)] * (ndim - sum(part is not Ellipsis for part in parts))
    gap = next((k for k, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[gap : gap + 1] = whole
    return axis is not None and isinstance(parts[axis], slice) and parts[axis] == slice(None)

"""The arrays that a model function receives: plain data that remember where they came from.

That lets messages name a column, and lets a summary such as `x.mean()` keep its first value when
the function later runs on other rows.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from posteriori.data import Table, encode
from posteriori.data.zones import NO_ZONE, Zone
from posteriori.errors import DataError, ModelError, Outgrown
from posteriori.graph import Node, constant, is_symbolic
from posteriori.graph.node import Placeholder, placeholder_in
from posteriori.model.comparisons import as_instants, as_labels_of, counts_days
from posteriori.model.labels import Labels

_Choice = TypeVar("_Choice")
Bases: TypeAlias = Mapping[str, float | list[float]]

SUMMARIES = frozenset(
    [
        "amax",
        "amin",
        "average",
        "max",
        "mean",
        "median",
        "min",
        "nanmax",
        "nanmean",
        "nanmedian",
        "nanmin",
        "nanpercentile",
        "nanquantile",
        "nanstd",
        "nansum",
        "nanvar",
        "norm",
        "percentile",
        "prod",
        "ptp",
        "quantile",
        "std",
        "sum",
        "unique",
        "var",
    ]
)
# Summaries that grow with the number of rows
TOTALS = frozenset({"add.reduce", "nansum", "norm", "prod", "sum"})
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "equal": "=="}
_CAN_OVERFLOW = frozenset({"multiply", "power", "square", "matmul"})
_LARGEST_SAFE_INTEGER = 2.0**62  # half of what 64 bits hold, since a float only comes near it
_LONGEST_TEXT = 80  # characters of an expression that a message spells out
# Ways of finding a row's label among those of np.unique
_LOOKUPS = frozenset({"equal", "not_equal", "searchsorted"})
# Functions that set a column's values against others: for sameness, and for order or distance
_MATCHING = frozenset({"equal", "not_equal", "isin"})
_MEASURING = frozenset(
    {"clip", "greater", "greater_equal", "less", "less_equal", "maximum", "minimum", "subtract"}
)
# Libraries that take summaries for their own ends, such as `missing.any()` before a branch
_LIBRARIES = frozenset(
    {"formulaic", "pandas", "patsy", "polars", "scipy", "sklearn", "statsmodels"}
)


def values_or_labels(table: Table, name: str) -> np.ndarray:
    """A column that a model has accepted. One such as 9, 10, "other" can be read only as labels."""
    try:
        return table.column(name)
    except DataError:
        return table.labels(name)


class Origin(NamedTuple):
    """How an array was written, and the columns and summaries (by their turn) it depends on."""

    text: str
    columns: frozenset[str] = frozenset()
    summaries: frozenset[int] = frozenset()


class Memory:
    """The choices that the first data settled, in the order that the function made them.

    Given an `earlier` memory, they are replayed, except for the turns in `fresh`. `zones` are those
    of the columns of dates, and `bases` those of Gaussian processes that have grown. `outgrown` has
    a label of these rows for each np.unique that lacks one.
    """

    def __init__(
        self,
        earlier: Memory | None = None,
        fresh: frozenset[int] = frozenset(),
        zones: Mapping[str, Zone] | None = None,
        bases: Bases | None = None,
    ) -> None:
        # Its entries alone, since a memory for each update would otherwise form a chain.
        self.earlier = None if earlier is None else earlier.entries
        self.fresh = fresh
        self.entries: list[tuple[str, Any]] = []
        self.summaries: dict[int, Origin] = {}
        self.groups: dict[str, Labels] = {}
        self.lengths: set[int] = set()
        self.zones: Mapping[str, Zone] = zones or (earlier.zones if earlier else {})
        self.bases: Bases = bases or (earlier.bases if earlier else {})
        self.changed_units: Mapping[str, str] = {}  # of dates that are finer than the first were
        self.outgrown: dict[int, object] = {}
        # Files of formats 1 and 2 also hold the summaries that other libraries took.
        self.freezes_in_libraries: bool = earlier is not None and earlier.freezes_in_libraries

    def require_all_labels(self, turns: Iterable[int]) -> None:
        """Refuse rows with a label that the summary at one of these turns lacks."""
        for turn in self.outgrown.keys() & set(turns):
            raise Outgrown(
                f"{self.outgrown[turn]!r} is not among the fitted values of "
                f"{self.summaries[turn].text}. To allow for new labels, declare the unknown with "
                ".per(column), and index it by that column."
            )

    def zone_of(self, values: object) -> Zone:
        """The time zone of the columns that an array was made from, if they have one in common."""
        if not isinstance(values, Column) or counts_days(values.dtype):  # days are local
            return NO_ZONE
        columns = values.origin.columns
        zones = {self.zones[name] for name in columns if name in self.zones}
        return zones.pop() if len(zones) == 1 else NO_ZONE

    def recall(self, kind: str, first_time: Callable[[], _Choice]) -> _Choice:
        """What `first_time` gave at this point of the first run."""
        turn = len(self.entries)
        if self.earlier is None or turn in self.fresh:
            value = first_time()
        elif [was for was, _ in self.earlier[turn : turn + 1]] == [kind]:
            value = self.earlier[turn][1]
        else:
            raise ModelError(
                "The model function takes other steps on these data than on the first, so its "
                "summaries cannot be matched. Keep `if` and `for` independent of the data."
            )
        self.entries.append((kind, value))
        return value

    def revise(self, value: object) -> None:
        """Replace what was last recalled, for the runs that replay this one."""
        self.entries[-1] = (self.entries[-1][0], value)


class Column(np.ndarray):
    """A data array inside a model function."""

    origin: Origin
    memory: Memory

    @classmethod
    def of(cls, values: np.ndarray | np.generic, origin: Origin, memory: Memory) -> Column:
        column = np.asarray(values).view(cls)
        column.origin, column.memory = origin, memory
        return column

    def __array_finalize__(self, source: object) -> None:
        if isinstance(source, Column):
            self.origin, self.memory = source.origin, source.memory

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(type(arg) is Node or isinstance(arg, Placeholder) for arg in args):
            return NotImplemented
        plain, name = [_unwrapped(arg) for arg in args], ufunc.__name__
        if method == "__call__":
            plain = _comparable(name, args, plain)
        if "out" in kwargs:
            # `x -= 1` then rebinds x, and the user's data stay as they were.
            writable = all(target.flags.writeable for target in kwargs["out"])
            kwargs["out"] = _unwrapped(kwargs["out"]) if writable else None
        if method == "reduce":
            compute = partial(getattr(ufunc, method), *plain, **kwargs)
            return self._summary(f"{name}.reduce", args, compute)
        result = getattr(ufunc, method)(*plain, **kwargs)
        if name in _CAN_OVERFLOW and getattr(result, "dtype", None) == np.int64:
            wide = getattr(ufunc, method)(*[np.asarray(arg, dtype=float) for arg in plain])
            result = wide if np.any(np.abs(wide) >= _LARGEST_SAFE_INTEGER) else result
        return self._derived(result, name, args)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: Iterable[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if any(issubclass(kind, Node | Placeholder) for kind in types):
            return NotImplemented

        def compute() -> object:
            plain = _comparable(function.__name__, list(args), list(map(_unwrapped, args)))
            return function(*plain, **{k: _unwrapped(v) for k, v in kwargs.items()})

        name, extras = function.__name__, any(key.startswith("return_") for key in kwargs)
        if name in SUMMARIES and not extras:
            return self._summary(name, list(args), compute)
        return self._derived(compute(), name, args)

    def __getitem__(self, key: Any) -> Any:
        if (hidden := placeholder_in(key)) is not None:
            return hidden.look_up(self, key)
        return constant(self)[key] if is_symbolic(key) else super().__getitem__(key)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        """As NumPy's, but times with a zone fall on the days of their local calendar."""
        if self.dtype.kind == "M" and counts_days(np.dtype(dtype)):
            local = self.memory.zone_of(self).local(self.view(np.ndarray))
            return self._traced(local.astype(dtype, *args, **kwargs), self.origin)
        if self.dtype.kind in "Mm" and np.dtype(dtype).kind in "iuf":
            self._require_fitted_unit()
        return super().astype(dtype, *args, **kwargs)

    def _require_fitted_unit(self) -> None:
        for name, unit in self.memory.changed_units.items():
            if name in self.origin.columns and unit == np.datetime_data(self.dtype)[0]:
                raise DataError(
                    f"{name!r} has finer times than in the fit, so .astype() would count them in "
                    f"another unit. Divide by one instead: ({name} - {name}.min()) / "
                    'np.timedelta64(1, "D").'
                )

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item())  # a summary stands in for a number, also as a key

    def __round__(self, digits: int | None = None) -> float:
        return round(self.item(), digits)

    def labels_for(self, length: int) -> Labels | None:
        """The labels of this column, if it has been given to `.per` and has `length` of them."""
        labels = self.memory.groups.get(self.origin.text)
        if labels is None or (len(labels) != length and self.dtype.kind in "iu"):
            return None
        if len(labels) != length:
            raise ModelError(f"An axis of length {length} cannot be indexed by {labels}.")
        return labels

    def _derived(self, result: object, name: str, args: Iterable[object]) -> object:
        origin = _origin(name, args)
        if name in _LOOKUPS:
            self.memory.require_all_labels(origin.summaries)
        return self._traced(result, origin)

    def _traced(self, result: object, origin: Origin) -> object:
        is_array = isinstance(result, np.ndarray | np.generic)
        return Column.of(np.asarray(result), origin, self.memory) if is_array else result

    def _summary(self, name: str, args: Sequence[object], compute: Callable[[], object]) -> object:
        """Reduce; a result that has lost the axis of rows is frozen."""
        memory, origin = self.memory, _origin(name, args[:1])
        if not memory.freezes_in_libraries and _calling_package() in _LIBRARIES:
            return self._traced(compute(), origin)
        computed: list[object] = []

        def frozen_value() -> object:
            computed.append(result := compute())
            # Another argument may be as long as a matrix is wide.
            rows = max((length for length in self.shape if length in memory.lengths), default=None)
            has_rows = name != "unique" and rows in np.asarray(result).shape
            return None if has_rows or not self.ndim else result

        turn = len(memory.entries)
        value = memory.recall(name, frozen_value)
        if value is None:
            return self._traced(computed[0] if computed else compute(), origin)
        memory.summaries[turn] = origin
        if name == "unique" and not computed and self.ndim == 1 and self.dtype.kind != "f":
            labels = self.view(np.ndarray)
            for label in labels[encode(labels, np.asarray(value))[1] < 0][:1].tolist():
                memory.outgrown[turn] = label
        return self._traced(value, origin._replace(summaries=origin.summaries | {turn}))


def _calling_package() -> str:
    """The package of the code that called NumPy, or a method of a column."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module != __name__ and (package := module.partition(".")[0]) != "numpy":
            return package
        frame = frame.f_back
    return ""


def _as_method(function: Callable[..., object]) -> Callable[..., object]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


for _name in ("mean", "std", "var", "min", "max", "sum", "prod", "searchsorted"):
    setattr(Column, _name, _as_method(getattr(np, _name)))


def _as_operator(name: str, ufunc: np.ufunc) -> Callable[[Column, object], object]:
    """NumPy would leave the operation to a pandas Timestamp, which knows nothing of our zone."""
    usual = getattr(np.ndarray, name)

    def operator(self: Column, other: object) -> object:
        needs_zone = isinstance(other, datetime) and self.memory.zone_of(self) != NO_ZONE
        return (ufunc if needs_zone else usual)(self, other)

    return operator


for _name, _ufunc in {
    "__eq__": np.equal,
    "__ne__": np.not_equal,
    "__lt__": np.less,
    "__le__": np.less_equal,
    "__gt__": np.greater,
    "__ge__": np.greater_equal,
    "__sub__": np.subtract,
}.items():
    setattr(Column, _name, _as_operator(_name, _ufunc))


def _comparable(function: str, args: Sequence[object], plain: list[object]) -> list[object]:
    """The `plain` arguments of a comparison, with dates and labels in the terms of its column."""
    if function not in _MATCHING and function not in _MEASURING:
        return plain
    columns = [arg for arg in args if isinstance(arg, Column)]
    if not any(function in _MATCHING or column.dtype.kind == "M" for column in columns):
        return plain
    # Times with a zone set the terms, also for the days that were made from them.
    column = min(columns, key=lambda candidate: counts_days(candidate.dtype))
    values, name, memory = column.view(np.ndarray), column.origin.text, column.memory

    def in_its_terms(arg: object, value: object) -> object:
        is_data = isinstance(arg, Column) and not counts_days(arg.dtype)
        if arg is column or is_data:
            return value
        if column.dtype.kind == "M":
            return as_instants(value, values, name, memory.zone_of(column))
        if function in _MATCHING:
            return as_labels_of(value, values, name, memory.earlier is None)
        return value

    return [in_its_terms(arg, value) for arg, value in zip(args, plain, strict=True)]


def _unwrapped(value: object) -> object:
    if isinstance(value, Column):
        return value.view(np.ndarray)
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_unwrapped, value))
    return value


def _origin(name: str, args: Iterable[object]) -> Origin:
    operands = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
    origins = [operand.origin for operand in operands if isinstance(operand, Column)]
    words = [_text(operand) for operand in operands[:4]]
    if name in _SIGNS and len(words) == 2:
        text = f" {_SIGNS[name]} ".join(f"({w})" if " " in w else w for w in words)
    else:
        text = f"{name}({', '.join(words)})"
    return Origin(
        text if len(text) < _LONGEST_TEXT else f"{name}(...)",
        frozenset().union(*(origin.columns for origin in origins)),
        frozenset().union(*(origin.summaries for origin in origins)),
    )


def _text(value: object) -> str:
    if isinstance(value, Column):
        return value.origin.text
    return repr(value) if isinstance(value, int | float | str) else "..."

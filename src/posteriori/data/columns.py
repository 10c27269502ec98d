"""Columns that convert when first used: read from a source, cut from one, or joined."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, reduce
from typing import Literal

import numpy as np

from posteriori.data.labels import encode
from posteriori.data.reading import (
    Fault,
    Reading,
    label_array,
    labels_of,
    missing_of,
    numbers_of,
)
from posteriori.data.zones import NO_ZONE, UTC, Zone
from posteriori.errors import DataError
from posteriori.notes import Note, topic_of

Form = Literal["values", "numbers", "labels", "missing"]


class Column:
    """One column in each of its forms, each made once and read-only.

    Its type is what the arrays cannot say: the `levels`, whether they are `ordered`, the `zone`.
    """

    def __init__(self, name: str, length: int | None) -> None:
        self.name = name
        self.length = length  # None for a single value
        self._forms: dict[Form, np.ndarray] = {}

    def get(self, form: Form) -> np.ndarray:
        if form not in self._forms:
            array = self._make(form)
            array.flags.writeable = False
            self._forms[form] = array
        return self._forms[form]

    def numbered_from(self, first_row: int) -> "Column":
        """The column as part of a longer one, whose rows its messages name."""
        return self

    def lines(self) -> np.ndarray | None:
        """Each row's line in its file, where that is known."""
        return None

    def levels(self) -> np.ndarray | None:
        """The labels that a categorical column declares."""
        raise NotImplementedError

    def ordered(self) -> bool:
        """Whether the levels are known to run from lowest to highest."""
        raise NotImplementedError

    def zone(self) -> Zone | None:
        """The zone of a column of dates, which may be `NO_ZONE`; None for other columns."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        raise NotImplementedError

    def _make(self, form: Form) -> np.ndarray:
        raise NotImplementedError


class Source(Column):
    """A column as its source gives it. `lines` holds each row's line in a file."""

    def __init__(
        self,
        name: str,
        length: int | None,
        read: Callable[[], Reading],
        lines: np.ndarray | None = None,
    ) -> None:
        super().__init__(name, length)
        self._state: Callable[[], Reading] | Reading | str = read
        self._lines, self._first_row = lines, 0

    def numbered_from(self, first_row: int) -> Column:
        other = object.__new__(Source)
        other.__dict__.update(self.__dict__, _first_row=first_row)
        return other

    def lines(self) -> np.ndarray | None:
        return None if self._lines is None else np.asarray(self._lines)

    def __getstate__(self) -> dict[str, object]:
        # An open file cannot travel to another process, so the column is read first.
        reading = self._settle()
        if isinstance(reading, Reading) and callable(reading.labels):
            reading.labels = reading.labels()
        return self.__dict__

    def levels(self) -> np.ndarray | None:
        levels = self._reading().levels
        return None if levels is None else levels.copy()

    def ordered(self) -> bool:
        return self._reading().ordered

    def zone(self) -> Zone | None:
        reading = self._settle()
        if isinstance(reading, str) or isinstance(reading.values, Fault):
            return None
        return (reading.zone or NO_ZONE) if reading.values.dtype.kind == "M" else None

    def notes(self) -> list[str]:
        notes = self._state.notes if isinstance(self._state, Reading) else []
        return [Note(f"In {self.name!r}, {note}", topic_of(note)) for note in notes]

    def _settle(self) -> Reading | str:
        state = self._state
        if callable(state):
            try:
                state = state()
            except DataError as error:
                state = f"{self.name!r} {error}"
            self._state = state
            if isinstance(state, Reading) and state.advice:
                warnings.warn(f"{self.notes()[-1]} {state.advice}", stacklevel=1)
        return state

    def _reading(self) -> Reading:
        reading = self._settle()
        if isinstance(reading, str):
            raise DataError(reading)
        return reading

    def _make(self, form: Form) -> np.ndarray:
        result = getattr(self._reading(), form)
        if result is None and form == "labels":
            result = _labels_from_values(self)
        elif result is None:
            result = (numbers_of if form == "numbers" else missing_of)(self.get("values"))
        elif form == "labels":
            result = labels_of(result() if callable(result) else result)
        if isinstance(result, Fault):
            cell = str(result.cell)
            shown = cell if len(cell) <= 60 else cell[:57] + "..."
            raise DataError(
                f"{self.name!r} is {shown!r}{self._place(result.row)}, {result.reason}",
                has_tally=result.has_tally,
            )
        return result

    def _place(self, row: int) -> str:
        if self.length is None:
            return ""
        line = "" if self._lines is None else f"; line {self._lines[row]} of the file"
        return f" in row {self._first_row + row} (counting from 0{line})"


class Subset(Column):
    """Some rows of a column, which is still read as a whole so that all subsets agree."""

    def __init__(self, whole: Column, rows: np.ndarray) -> None:
        super().__init__(whole.name, len(rows))
        self._whole: Column = whole._whole if isinstance(whole, Subset) else whole
        self._rows: np.ndarray = whole._rows[rows] if isinstance(whole, Subset) else rows

    def levels(self) -> np.ndarray | None:
        return self._whole.levels()

    def ordered(self) -> bool:
        return self._whole.ordered()

    def zone(self) -> Zone | None:
        return self._whole.zone()

    def notes(self) -> list[str]:
        return self._whole.notes()

    def _make(self, form: Form) -> np.ndarray:
        array = np.atleast_1d(self._whole.get(form))[self._rows]
        return labels_of(array) if form == "labels" else array


class Copy(Column):
    """A column that reads as another did, and holds no reference to its source.

    Without `as_typed` its labels follow from its values, which spares making all of the source's.
    """

    def __init__(self, column: Column, as_typed: bool = True) -> None:
        super().__init__(column.name, column.length)
        self._levels, self._ordered, self._zone = column.levels(), column.ordered(), column.zone()
        self._refusals: dict[Form, str] = {}
        forms: tuple[Form, ...] = ("values", "numbers", "missing", "labels")
        for form in forms if as_typed else forms[:-1]:
            try:
                self._forms[form] = column.get(form)
            except DataError as error:
                self._refusals[form] = str(error)

    def levels(self) -> np.ndarray | None:
        return self._levels

    def ordered(self) -> bool:
        return self._ordered

    def zone(self) -> Zone | None:
        return self._zone

    def notes(self) -> list[str]:
        return []

    def _make(self, form: Form) -> np.ndarray:
        if form in self._refusals:
            raise DataError(self._refusals[form])
        return _labels_from_values(self)


class InZone(Column):
    """A column of dates as one of another zone: times without a zone are local to that one."""

    def __init__(self, column: Column, zone: Zone) -> None:
        super().__init__(column.name, column.length)
        self._column, self._zone = column, zone

    def levels(self) -> np.ndarray | None:
        return None

    def ordered(self) -> bool:
        return False

    def zone(self) -> Zone | None:
        return self._zone

    def notes(self) -> list[str]:
        return self._column.notes()

    def _make(self, form: Form) -> np.ndarray:
        is_local = self._column.zone() == NO_ZONE
        if form == "values" and is_local:
            return self._instants()
        if form == "labels" and not is_local:
            return _labels_from_values(self)
        return self._column.get(form)

    def _instants(self) -> np.ndarray:
        local = self._column.get("values")
        instants = self._zone.instants(local)
        if (unclear := np.flatnonzero(np.isnat(instants) & ~np.isnat(local))).size:
            row = int(unclear[0])
            place = "" if self.length is None else f" in row {row} (counting from 0)"
            reason = "a time that the clocks skip or repeat"
            if self._zone.is_partly_known:
                reason = "but the offsets of the fitted rows do not tell that of this time"
            raise DataError(
                f"{self.name!r} is {self._column.get('labels').flat[row]!r}{place}, {reason}. "
                "Write the times with their offsets from UTC, as in 2024-11-03 01:30-06:00."
            )
        return instants


def in_zone(column: Column, zone: Zone) -> Column:
    """The column as more rows of one with that zone. All but dates stay as they are."""
    own = column.zone()
    if own is None or own == zone:
        return column
    if zone == NO_ZONE and own != UTC:
        raise DataError(
            f"{column.name!r} has a time zone here, but had none in the fitted rows. Write these "
            "times as the fitted ones were written, or fit times that have a zone."
        )
    return InZone(column, zone.extended(own))


def _labels_from_values(column: Column) -> np.ndarray:
    values, zone = column.get("values"), column.zone()
    return labels_of(values) if zone is None else zone.labels(values)


class Joined(Column):
    """The rows of several columns in turn. A single value counts as one row."""

    def __init__(self, old: Column, new: Column) -> None:
        # A flat list, so that thousands of updates need no deep recursion.
        self._parts: list[Column] = [*old._parts, new] if isinstance(old, Joined) else [old, new]
        super().__init__(old.name, sum(1 if c.length is None else c.length for c in (old, new)))

    def levels(self) -> np.ndarray | None:
        first = self._parts[0].levels()
        if first is None:
            return None
        known = dict.fromkeys(first.tolist())
        later = dict.fromkeys(self.get("labels").tolist())
        return label_array([*known, *(x for x in later if x not in known and x is not None)])

    def ordered(self) -> bool:
        """A label that only later rows have has no known place in the order."""
        first, whole = self._parts[0].levels(), self.levels()
        is_complete = first is not None and whole is not None and len(whole) == len(first)
        return is_complete and self._parts[0].ordered()

    def zone(self) -> Zone | None:
        return self._zone

    @cached_property
    def _zone(self) -> Zone | None:
        # A first part with nothing but gaps shows no type of its own.
        typed = next((part for part in self._parts if not part.get("missing").all()), None)
        zone = (typed or self._parts[0]).zone()
        if zone is None or not zone.periods:
            return zone
        return reduce(Zone.extended, (part.zone() for part in self._parts), zone)

    def notes(self) -> list[str]:
        return [note for part in self._parts for note in part.notes()]

    def _make(self, form: Form) -> np.ndarray:
        zone = self._zone
        parts = self._parts if zone is None else [in_zone(part, zone) for part in self._parts]
        arrays = [np.atleast_1d(part.get(form)) for part in parts]
        if len({array.shape[1:] for array in arrays}) > 1:
            raise DataError(
                f"Each row of {self.name!r} has the shape {arrays[0].shape[1:]} in the old data "
                f"but {arrays[-1].shape[1:]} in the new. Give both the same shape."
            )
        if form == "labels":
            return _join_labels(arrays)
        if form == "values":
            return self._join_values(arrays)
        return np.concatenate(arrays)

    def _join_values(self, arrays: list[np.ndarray]) -> np.ndarray:
        # A part with nothing but gaps shows no type of its own.
        typed = [array for array in arrays if not missing_of(array).all()] or arrays[:1]
        kind = typed[0].dtype.kind
        if kind == "O":
            labels = self.get("labels")
            texts = [None if label is None else str(label) for label in labels.ravel().tolist()]
            return np.array(texts, object).reshape(labels.shape)
        if kind in "mM":
            if any(array.dtype.kind != kind for array in typed):
                raise DataError(f"{self.name!r} holds times in the old rows but not in the new.")
            gap = np.array("NaT", typed[0].dtype)
            arrays = [a if a.dtype.kind == kind else np.full(a.shape, gap) for a in arrays]
        elif any(array.dtype.kind not in "bif" for array in arrays):
            return self.get("numbers")  # names the word that is no number
        return np.concatenate([array for array in arrays if len(array)] or arrays[:1])


def named_columns(
    names: list[str], rows: int, read: Callable[[int], Reading], lines: np.ndarray | None = None
) -> dict[str, Column]:
    """A source's columns, leaving out nameless ones. A repeated name fails when it is used."""

    def repeated() -> Reading:
        raise DataError("is the name of more than one column. Rename all but one.")

    columns: dict[str, Column] = {}
    for i, name in enumerate(names):
        if name:
            reader = repeated if name in columns else partial(read, i)
            columns[name] = Source(name, rows, reader, lines)
    return columns


def _join_labels(arrays: list[np.ndarray]) -> np.ndarray:
    if len({array.dtype for array in arrays}) == 1 and arrays[0].dtype != object:
        return np.concatenate(arrays)
    joined = np.concatenate([array.astype(object) for array in arrays])
    items = joined.ravel().tolist()
    kinds = set(map(type, items)) - {type(None)}
    if str in kinds:  # the store 1 of one file is the store "1", or "1.0", of another
        first, later = (
            dict.fromkeys(x) for x in (items[: arrays[0].size], items[arrays[0].size :])
        )
        name = _respelled(_texts(later), _texts(first))
        texts = _texts(first | dict.fromkeys(name.values()))
        name |= _respelled([x for x in first | later if not isinstance(x, str | None)], texts)
        items = list(map(name.get, items, items))
    elif kinds == {int, float}:
        items = [None if item is None else float(item) for item in items]
    return label_array(items).reshape(joined.shape)


def _texts(labels: Iterable[object]) -> list[str]:
    return [label for label in labels if isinstance(label, str)]


def _respelled(labels: Sequence[object], known: list[str]) -> dict[object, str]:
    """Each label as the known text that it finds, or else as text of its own."""
    codes = encode(label_array(labels), label_array(known))[1].tolist()
    return {x: known[i] if i >= 0 else str(x) for x, i in zip(labels, codes, strict=True)}

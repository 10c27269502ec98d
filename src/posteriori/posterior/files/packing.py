"""Arrays, labels, distributions and tables as JSON and plain arrays, and back. No code is kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final, TypedDict

import numpy as np

from posteriori.data import Table
from posteriori.data.columns import Column, Source
from posteriori.data.labels import factorize
from posteriori.data.reading import Reading, missing_of
from posteriori.data.zones import Zone
from posteriori.distributions import Distribution
from posteriori.errors import DataError, ModelError
from posteriori.model import Labels
from posteriori.model.clocks import Clock
from posteriori.notes import Note, Topic
from posteriori.posterior.files.tags import DISTRIBUTION_TAGS, DISTRIBUTIONS

_PER_ROW: Final = ("labels", "numbers", "missing")
_SEQUENCES = {"list": list, "tuple": tuple}
_PLAIN = {type(None), bool, int, float, str}


class ColumnRecord(TypedDict, total=False):
    """A column's type and values. A form that follows from the values is left out."""

    levels: np.ndarray | None
    ordered: bool
    zone: Zone | None
    values: np.ndarray
    labels: np.ndarray
    numbers: np.ndarray
    missing: np.ndarray


class Unpackable(ModelError):
    """A value has no form but code."""


def pack(value: object, arrays: dict[str, np.ndarray]) -> object:
    """JSON for a value, whose arrays are added to `arrays`. All but plain values get a tag."""
    if type(value) in _PLAIN:
        return value
    inner = partial(pack, arrays=arrays)
    if isinstance(value, np.generic):
        return {"element": inner(np.asarray(value))}
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": inner(_coded(value))}
        arrays[name := str(len(arrays))] = np.asarray(value)
        return {"array": name}
    if type(value) is Note:
        return {"note": inner([str(value), value.topic.value])}
    if type(value) is Clock:
        counting = [value.origin, value.step, value.day, value.daily]
        return {"clock": inner([*counting, value.whole_months, value.lead, value.zone])}
    if type(value) is Zone:
        return {"zone": inner([value.name, value.periods])}
    if type(value) is list or type(value) is tuple:
        is_plain = set(map(type, value)) <= _PLAIN
        tag = "list" if type(value) is list else "tuple"
        return {tag: [*(value if is_plain else map(inner, value))]}
    if isinstance(value, Mapping):
        return {"mapping": {key: inner(item) for key, item in value.items()}}
    if type(value) is Labels:
        return {"labels": inner([value.name, value.levels, value.zone])}
    if isinstance(value, Distribution) and type(value) in DISTRIBUTION_TAGS:
        return {"distribution": inner([DISTRIBUTION_TAGS[type(value)], value.parameters])}
    if type(value) is Table:
        columns = {name: _forms(column) for name, column in value.columns.items()}
        return {"table": inner([columns, value.notes, value._row_numbers])}
    raise Unpackable(
        f"The fit holds {value!r:.60}, a {type(value).__name__}, which cannot be saved without "
        "code. Use text, numbers or dates as labels."
    )


def can_pack(value: object) -> bool:
    """Whether the value is made of the library's own kinds and plain numbers."""
    try:
        pack(value, {})
    except ModelError:
        return False
    return True


def unpack(value: object, arrays: Mapping[str, np.ndarray]) -> Any:
    """The value that `pack` described."""
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays[content]
    if tag in _SEQUENCES:
        is_plain = dict not in map(type, content)
        return _SEQUENCES[tag](content if is_plain else (unpack(x, arrays) for x in content))
    if tag == "mapping":
        return {key: unpack(item, arrays) for key, item in content.items()}
    parts = unpack(content, arrays)
    return parts[()] if tag == "element" else _MAKERS[tag](*parts)


def _coded(objects: np.ndarray) -> tuple[list[object], np.ndarray]:
    """The distinct objects, and each element's position among them. 1, 1.0 and True differ."""
    items = objects.ravel().tolist()
    is_mixed = len(set(map(type, items))) > 1
    keys = list(zip(map(type, items), items, strict=True)) if is_mixed else items
    distinct, codes = factorize(keys)
    codes = codes.astype(np.min_scalar_type(len(distinct))).reshape(objects.shape)
    return [key[1] for key in distinct] if is_mixed else distinct, codes


def _objects(distinct: list[object], codes: np.ndarray) -> np.ndarray:
    return np.fromiter(distinct, object, len(distinct))[codes.ravel()].reshape(codes.shape)


def _forms(column: Column) -> ColumnRecord:
    """A column's type and values, and each other reading that does not quickly follow from them."""
    forms: ColumnRecord = {
        "levels": column.levels(),
        "ordered": column.ordered(),
        "zone": column.zone(),
    }
    try:
        values = forms["values"] = column.get("values")
    except DataError:  # labels such as 1, 2 and 3b are no numbers, but serve as groups
        values = forms["values"] = column.get("labels")
    # How each amount was typed is kept only if it was used as a label.
    if values.dtype.kind != "f" or "labels" in column._forms:
        labels = column.get("labels")
        if labels is not values and (
            labels.dtype != values.dtype or not np.array_equal(labels, values)
        ):
            forms["labels"] = labels
    if values.dtype.kind == "O" and "numbers" in column._forms:
        forms["numbers"] = column.get("numbers")
    missing = column.get("missing")
    if values.dtype.kind == "O" or not np.array_equal(missing, missing_of(values)):
        forms["missing"] = missing
    return forms


def _table(
    columns: dict[str, ColumnRecord],
    notes: tuple[str, ...],
    row_numbers: np.ndarray | None,
) -> Table:
    restored = {name: _column(name, forms) for name, forms in columns.items()}
    return Table(restored, notes, row_numbers)


def _column(name: str, forms: ColumnRecord) -> Column:
    """The inverse of `_forms`."""
    shape = forms["values"].shape
    if any(forms[form].shape != shape for form in _PER_ROW if form in forms):
        raise ValueError(f"the forms of {name!r} differ in shape")
    read = partial(
        Reading,
        values=forms["values"],
        missing=forms.get("missing"),
        numbers=forms.get("numbers"),
        labels=forms.get("labels"),
        levels=forms["levels"],
        ordered=forms["ordered"],
        zone=forms["zone"],
    )
    return Source(name, shape[0] if shape else None, read)


# For each tag, what makes the value from its unpacked parts
_MAKERS: dict[str, Callable[..., object]] = {
    "objects": _objects,
    "labels": Labels,
    "note": lambda text, topic: Note(text, Topic(topic)),
    "clock": Clock,
    "zone": Zone.from_json,
    "distribution": lambda name, parameters: DISTRIBUTIONS[name].unchecked(**parameters),
    "table": _table,
}

"""Making the two sides of a comparison in a model function mean the same kind of thing.

NumPy finds that the label "20" is not the number 20, and knows nothing of time zones.
"""

from collections.abc import Mapping
from datetime import date, datetime

import numpy as np

from posteriori.data import encode, read_table
from posteriori.data.labels import has_numbers
from posteriori.data.zones import NO_ZONE, Zone
from posteriori.errors import DataError, ModelError, listed

_CALENDAR_UNITS = ("Y", "M", "W", "D")
_MOST_NAMED = 6  # labels in a message


def counts_days(dtype: np.dtype[np.generic]) -> bool:
    """Whether these are dates without a time of day."""
    return dtype.kind == "M" and np.datetime_data(dtype.str)[0] in _CALENDAR_UNITS


def as_instants(value: object, column: np.ndarray, name: str, zone: Zone) -> object:
    """A date that meets a column of times, in UTC as that is. Any other value stays as it is.

    Text, Python's dates and NumPy's in a coarser unit are local. One in the column's own unit may
    have been taken from it, as t[0] is, and so is in UTC already.
    """
    is_from_pandas = isinstance(value, datetime) and type(value) is not datetime
    if is_from_pandas and zone.is_shifted and getattr(value, "tzinfo", None) is None:
        raise ModelError(
            f"{name!r} has a time zone, but the Timestamp {value} has none. Give it one, or write "
            f'a local time as text, as in {name} >= "{value}".'
        )
    given = np.asarray(value)
    to_be_read = str if zone == NO_ZONE else (str, date)
    if given.dtype.kind == "M":
        is_coarser = not np.can_cast(column.dtype, given.dtype)
        if not (is_coarser and zone.is_shifted):
            return value
    elif not (given.size and all(isinstance(item, to_be_read) for item in given.flat)):
        return value
    table = read_table({name: given.ravel() if given.dtype.kind == "M" else list(given.flat)})
    if table.column(name).dtype.kind != "M":
        raise ModelError(f"{name!r} holds dates such as 2024-01-31, unlike {value!r}.")
    return table.in_zones({name: zone}).column(name).reshape(given.shape)


def as_labels_of(value: object, column: np.ndarray, name: str, are_first_rows: bool) -> object:
    """Numbers that meet a column of text, spelled as its labels are, or the reverse."""
    given = np.asarray(value)
    is_text = column.dtype.kind in "OU"
    if given.dtype.kind not in ("biuf" if is_text else "U") or (given != given).all():
        return value
    levels = encode(column)[0]
    places = encode(given, levels)[1]
    if is_text and are_first_rows and len(levels) and not has_numbers(levels):
        raise DataError(
            f"{name!r} holds labels ({listed(map(repr, levels[:_MOST_NAMED].tolist()))}), so it "
            f"is never {value!r}. Compare it with a label in quotes."
        )
    # NaN equals nothing, not even a missing value.
    return np.append(levels.astype(object), np.nan)[places]


def changed_units(data: Mapping[str, object], fitted: Mapping[str, np.ndarray]) -> dict[str, str]:
    """The unit of each column of dates or durations that has another than in the fit."""
    return {
        name: np.datetime_data(values.dtype)[0]
        for name, values in data.items()
        if isinstance(values, np.ndarray) and values.dtype.kind in "Mm"
        if name in fitted and values.dtype != fitted[name].dtype
    }


def typed_like(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """New values in the type of the fitted ones, where that loses nothing.

    `~wet` needs truth values, and `t.astype(int)` counts in the unit of its dates.
    """
    kinds = fitted.dtype.kind + values.dtype.kind
    if values.dtype == fitted.dtype or kinds not in ("bi", "bf", "MM", "mm"):
        return values
    with np.errstate(invalid="ignore"):
        converted = values.astype(fitted.dtype)
    is_kept = converted.astype(values.dtype) == values
    if values.dtype.kind in "Mm":
        is_kept |= np.isnat(values)
    return converted if is_kept.all() else values

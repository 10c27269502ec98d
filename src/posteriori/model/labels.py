"""`Labels`: the names of the groups along one axis of an unknown."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from posteriori.data import encode, read_table
from posteriori.data.zones import NO_ZONE, Zone
from posteriori.errors import DataError, RowNumber, suggest


class Labels:
    """The `levels` of the grouping called `name`, in the order of the axis.

    Levels that are times in a `zone` are held in UTC, and shown and looked up as local times.
    """

    def __init__(self, name: str, levels: object, zone: Zone = NO_ZONE) -> None:
        self.name = name
        self.levels = np.asarray(levels)
        self.zone = zone if self.levels.dtype.kind == "M" else NO_ZONE

    def __len__(self) -> int:
        return len(self.levels)

    def __iter__(self) -> Iterator[object]:
        if self.zone.is_shifted:
            return iter(self.zone.datetimes(self.levels))
        dates = self.levels.dtype.kind == "M"
        return iter(self.levels if dates else self.levels.tolist())

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Labels) and list(other) == list(self))

    def __repr__(self) -> str:
        return repr(self.name)

    def positions(self, key: object) -> Any:
        """Where the label, or each label of an array, stands on the axis."""
        wanted, kind = np.asarray(key), self.levels.dtype.kind
        if kind + wanted.dtype.kind in ("MO", "MU", "MM", "fm"):
            wanted = as_times(self.name, wanted, self.zone)
            found = np.minimum(self.levels.searchsorted(wanted), len(self) - 1)
            if (self.levels[found] == wanted).all():
                return found if wanted.ndim else int(found)
        codes = encode(wanted.ravel(), self.levels)[1]
        if codes.size and codes.min() < 0:
            row = int(codes.argmin())
            label = wanted.ravel()[row : row + 1].tolist()[0]
            where = (" (row ", RowNumber(row), ", counting from 0)") if wanted.ndim == 1 else ()
            raise DataError(
                repr(label),
                *where,
                f" is not a label of {self.name!r}. {suggest(label, self)} A "
                "labelled axis is indexed by label, also where the labels are integers.",
            )
        return codes.reshape(wanted.shape) if wanted.ndim else int(codes[0])


class Members(Labels):
    """Labels of which a row has several, all different. Each lookup by row is of one member."""


def as_times(title: str, values: object, zone: Zone = NO_ZONE) -> np.ndarray:
    """Numbers or dates, none of them missing. A duration counts in days.

    Text and Python's dates are local to the `zone`. NumPy's are in UTC, as a model receives them.
    """
    times = np.asarray(values)
    if zone.is_shifted and times.dtype.kind in "OUS":
        given = read_table({title: times})
        if given.zone(title) is None:  # such as the month 2024-03
            given = read_table({title: as_times(title, times)})
        times = given.in_zones({title: zone}).column(title)
    if times.dtype.kind in "OUS":
        words = [None if time is None else str(time) for time in times.ravel().tolist()]
        try:
            if any(word and word[4:5] != "-" and word != "NaT" for word in words):
                raise ValueError
            times = np.array(words, dtype="datetime64").reshape(times.shape)
        except ValueError:
            raise DataError(
                f"{title!r} holds values such as {words[0]!r}, but times must be numbers or dates. "
                "Write dates as 2024-03-31 or 2024-03."
            ) from None
    if times.dtype.kind == "m":
        times = times / np.timedelta64(1, "D")
    if times.dtype.kind == "M":
        coarser = (times.astype(f"datetime64[{unit}]") for unit in "Ds")
        times = next((rounded for rounded in coarser if (rounded == times).all()), times)
    if (missing := np.flatnonzero(~np.isfinite(times))).size:
        raise DataError(
            f"{title!r} has no time in row ",
            RowNumber(missing[0]),
            f" (counting from 0); {missing.size} of {times.size} rows lack one. Fill them in, or "
            "leave those rows out.",
            has_tally=True,
        )
    return times.astype(np.int64) if times.dtype.kind in "bu" else times

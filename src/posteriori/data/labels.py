"""Group labels to integer codes."""

import re
import warnings
from collections.abc import Hashable, Sequence
from datetime import timedelta
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from posteriori.data.precision import widened
from posteriori.errors import DataError

Item = TypeVar("Item")

# No leading zero: 007 is a code, not the number 7.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?")
# Within a label, which may be a pair such as a:1.0, the zeros that another program may drop.
_POINT_ZERO = re.compile(r"(?<![^:])(-?[0-9]+)\.0+(?![^:])")
_ANY_ZEROS = re.compile(r"(?<![^:])0*([0-9]+?)(?:\.0*|(\.[0-9]*?[1-9])0*)?(?![^:])")
_TRUTH = {"true": True, "false": False}


def encode(
    labels: ArrayLike | Sequence[object], levels: ArrayLike | Sequence[object] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The levels, and for each label its position among them.

    Without `levels` they are the sorted distinct labels. A missing label, or one that is not
    among the given levels, gets the code -1. Where nothing matches exactly, a number and its
    spellings (1, 1.0, "1" and "1.0") find the same level. Other zeros count, as in "007" and
    "1.10", with a warning if only they keep a label from a level.
    """
    array = _as_labels(labels)
    distinct, codes = _sorted_distinct(array.ravel())
    if levels is not None:
        known = _as_labels(levels)
        distinct, codes = known, np.append(_positions(distinct, known), -1)[codes]
    return distinct, codes.reshape(array.shape)


def factorize(items: Sequence[Item]) -> tuple[list[Item], np.ndarray]:
    """The distinct items in order of appearance, and each item's position among them."""
    position = dict.fromkeys(items, 0)
    distinct = list(position)
    position.update(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(position.__getitem__, items), np.int64, len(items))


def has_numbers(levels: np.ndarray) -> bool:
    """Whether any of these levels is a number or a truth value, or spells one."""
    return any(not isinstance(_value_of(str(level)), str) for level in levels.tolist())


def date_labels(dates: np.ndarray) -> np.ndarray:
    """Each date in its shortest ISO spelling, which does not depend on the array's unit."""
    distinct, codes = np.unique(dates.ravel(), return_inverse=True)
    texts = np.datetime_as_string(distinct, unit="auto").astype(object)
    texts[np.isnat(distinct)] = None
    return texts[codes].reshape(dates.shape)


def duration_labels(durations: np.ndarray) -> np.ndarray:
    """Each duration as text such as "7 days" or "0 days 01:30:00", whatever the array's unit."""
    days = durations.astype("timedelta64[D]")
    clocks = np.datetime_as_string(np.datetime64(0, "ns") + (durations - days))
    texts = [
        f"{day} days {clock[11:].rstrip('0').rstrip('.')}".removesuffix(" 00:00:00")
        for day, clock in zip(days.astype(np.int64).tolist(), clocks.tolist(), strict=True)
    ]
    return np.array(texts, object)


def _as_labels(labels: ArrayLike | Sequence[object]) -> np.ndarray:
    array = np.asarray(labels)
    # NumPy would turn the 1 of [1, "a"] into text.
    if array.dtype.kind == "U":
        return np.asarray(labels, dtype=object)
    return widened(array) if array.dtype.kind == "f" else array


def _sorted_distinct(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kind = labels.dtype.kind
    if kind in "iu" and labels.size:
        low, high = int(labels.min()), int(labels.max())
        if high - low < 4 * labels.size and high < 2**63:  # counting beats sorting
            offsets = labels.astype(np.int64, copy=False) - low
            used = np.zeros(high - low + 1, bool)
            used[offsets] = True
            return np.flatnonzero(used) + low, (np.cumsum(used) - 1)[offsets]
    if kind in "biufmM":
        distinct, codes = np.unique(labels, return_inverse=True)
        if kind in "fmM" and distinct.size and np.isnan(distinct[-1]):
            distinct = distinct[:-1]
            codes[codes == distinct.size] = -1
        return distinct, codes
    items, codes = factorize(labels.tolist())
    order = [i for i, item in enumerate(items) if item is not None and item == item]
    try:
        order.sort(key=items.__getitem__)
    except TypeError:
        order.sort(key=lambda i: str(items[i]))
    rank = np.full(len(items), -1)
    rank[order] = np.arange(len(order))
    return np.fromiter((items[i] for i in order), object, len(order)), rank[codes]


def _positions(distinct: np.ndarray, levels: np.ndarray) -> np.ndarray:
    if distinct.dtype.kind == "m":
        distinct = duration_labels(distinct)
        # A list of durations holds integers or timedeltas, by their unit.
        if all(isinstance(level, int | timedelta) for level in levels.tolist()):
            levels = duration_labels(np.array(levels.tolist(), "timedelta64[ns]"))
    labels, known = (
        (date_labels(array) if array.dtype.kind == "M" else array).tolist()
        for array in (distinct, levels)
    )
    exact = {level: i for i, level in enumerate(known)}
    if len(exact) < len(known):
        twice = next(level for i, level in enumerate(known) if exact[level] != i)
        raise DataError(f"The level {twice!r} is given twice. List each level once.")
    found = [exact.get(label, -1) for label in labels]
    if -1 in found:
        spelled: dict[Hashable, int] = {}
        for i, level in enumerate(known):
            if isinstance(level, str):
                for key in {_value_of(level), _POINT_ZERO.sub(r"\1", level)}:
                    spelled[key] = -1 if key in spelled else i  # "1.1" and "1.10": neither
        for i, label in enumerate(labels):
            if found[i] < 0 and isinstance(label, str):
                respelled = spelled.get(_POINT_ZERO.sub(r"\1", label), -1)
                found[i] = exact.get(_value_of(label), respelled)
            elif found[i] < 0:
                found[i] = spelled.get(label, -1)
        _warn_of_zeros(labels, known, found)
    return np.array(found, np.int64)


def _warn_of_zeros(labels: Sequence[object], known: Sequence[object], found: list[int]) -> None:
    """A spreadsheet or pandas makes 7 of the id 007, which would pass for a new group."""
    bare = {_without_zeros(x): x for x, i in zip(labels, found, strict=True) if i < 0}
    taken = set(found)  # labels that hold both spellings tell them apart
    for i, level in enumerate(known if bare else ()):
        if i not in taken and (key := _without_zeros(level)) in bare and str(bare[key]) != level:
            warnings.warn(
                f"{bare[key]!r} is not taken for the label {level!r}, although only zeros differ. "
                "If they mean the same, read both tables in the same way, with labels as text.",
                stacklevel=1,
            )
            return


def _without_zeros(label: object) -> str:
    text = str(label)
    return _ANY_ZEROS.sub(r"\1\2", text) if "0" in text else text


def _value_of(text: str) -> Hashable:
    if match := _NUMBER.fullmatch(text):
        return float(text) if match[2] else int(text)
    return _TRUTH.get(text.lower(), text)

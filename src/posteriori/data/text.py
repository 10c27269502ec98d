"""Deciding whether a column of text holds numbers, truth values, dates or labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from posteriori.data import numerals
from posteriori.data.cells import Cells, Dialect
from posteriori.data.dates import (
    MIXED_ZONES,
    date_readings,
    durations_of,
    looks_like_date,
    looks_like_duration,
)
from posteriori.data.reading import Fault, Reading, labels_of, read_typed
from posteriori.notes import Note, Topic

_AS_GROUPS = "If these are labels, use the column as a group, or as C(...) in a formula."
# So few distinct cells, if they repeat, are taken for the levels of a treatment or a scale.
_FEW_LEVELS = 12


def read_cells(cells: Cells, dialect: Dialect) -> Reading:
    """Read a column by examining each of its distinct cells."""
    if cells.blank.all():
        return Reading(np.full(cells.codes.size, np.nan))
    if cells.are_numbers():
        if not (dialect.declared and _meant_as_labels(cells)):
            return _read_numbers(cells, dialect)
        reading = _read_labels(cells, dialect)
        reading.notes.append("the numbers are stored as text, so they count as labels.")
        return reading
    words = cells.pick(cells.present)
    if words and not dialect.declared and all(word.lower() in ("true", "false") for word in words):
        truth = cells.where(lambda text: text.lower() == "true")
        return read_typed(truth[cells.codes], ~cells.present[cells.codes])
    if cells.mostly(cells.where(looks_like_date)):
        return _read_dates(cells, dialect)
    if words and all(map(looks_like_duration, words)):
        return Reading(durations_of(cells.plain)[cells.codes])
    return _read_labels(cells, dialect)


def _meant_as_labels(cells: Cells) -> bool:
    """Text that any reader would have taken as numbers, unless it looks like measurements."""
    texts = cells.pick(~cells.blank)
    repeated = 2 * len(texts) <= cells.codes.size
    if words := cells.pick(cells.present & ~cells.numeric):  # such as 0, 1, 2 and 3+
        are_ranges = all(any(map(str.isdigit, word)) for word in words)
        are_whole = all(map(numerals.WHOLE.fullmatch, cells.pick(cells.numeric)))
        return are_whole and len(texts) <= _FEW_LEVELS and (repeated or are_ranges)
    return all(map(numerals.WHOLE.fullmatch, texts)) or (
        repeated and all("," not in text and numerals.fits(text, ".") for text in texts)
    )


def _read_numbers(cells: Cells, dialect: Dialect) -> Reading:
    absent = ~cells.present
    notes = [gap_note(cells.pick(cells.marker))] if cells.marker.any() else []
    numbers = _parse_numbers(cells, absent, dialect, notes)
    missing, labels = absent[cells.codes], cells.as_typed(absent)
    if isinstance(numbers, Fault):
        return Reading(numbers, missing, numbers, labels, notes=notes)
    present = cells.pick(cells.present)
    if all(map(numerals.WHOLE.fullmatch, present)) and max(map(len, present)) < 19:
        whole = np.zeros(absent.size, np.int64)
        whole[cells.present] = list(map(int, present))  # exact also beyond 2^53
        reading = read_typed(whole[cells.codes], missing)
        distinct = np.unique(whole[cells.present])
    else:
        reading = Reading(numbers[cells.codes], missing)
        distinct = labels_of(np.unique(numbers[cells.present]))
    # Only whole numbers with one spelling each lose nothing as integers.
    plain = distinct.dtype.kind == "i" and all(map(numerals.PLAIN_WHOLE.fullmatch, present))
    if not plain or distinct.size < len(present):
        reading.labels = labels
    reading.notes = notes
    return reading


def _parse_numbers(
    cells: Cells, absent: np.ndarray, dialect: Dialect, notes: list[str]
) -> np.ndarray | Fault:
    """One float per distinct cell."""
    if (stray := ~absent & ~cells.numeric).any():
        remedy = f"Correct it, or leave the cell empty if the value is unknown. {_AS_GROUPS}"
        return cells.fault(stray, "which is not a number", remedy)
    texts = cells.pick(~absent)
    shown = numerals.marks_shown(texts)
    if len(shown) == 2:
        rarer = min(map(cells.misfits, ".,"), key=lambda wrong: cells.counts[wrong].sum())
        return cells.fault(rarer, "but other rows have another decimal mark", "Use one mark.")
    mark = shown.pop() if shown else None
    if mark is None and (doubtful := cells.where(numerals.TWO_WAYS.fullmatch)).any():
        mark = dialect.decimal_mark()
        points_only = not any("," in text for text in texts)
        settled = mark == "." or (mark == "," and (dialect.doubt_points or not points_only))
        by_default = mark is None and points_only and not dialect.doubt_points
        if not (settled or by_default):
            problem = "where the mark may set off decimals or thousands"
            remedy = "Save the numbers without thousands marks, or with a fourth decimal."
            return cells.fault(doubtful, problem, remedy)
    if mark == ",":
        notes.append("a comma is the decimal mark, and a point sets off thousands.")
    elif any("," in text for text in texts):
        notes.append("a comma sets off thousands.")
    numbers = np.full(absent.size, np.nan)
    numbers[~absent] = [float(numerals.pythonic(text, mark or ".")) for text in texts]
    return numbers


def _read_dates(cells: Cells, dialect: Dialect) -> Reading:
    absent = ~cells.present
    readings = date_readings(cells.plain)
    wrong = cells.present & (
        np.isnat(readings[0].times) if readings else cells.where(looks_like_date)
    )
    remedy = f"Write dates as 2024-01-31. {_AS_GROUPS}"
    if wrong.any():
        fault = cells.fault(wrong, "which is not a date like the others", remedy)
    elif (differ := cells.present & (readings[0].times != readings[-1].times)).any():
        fault = cells.fault(differ, "where the day or the month may come first", remedy)
    elif (odd := readings[0].odd_ones()).any():
        fault = cells.fault(odd, *MIXED_ZONES)
    else:
        times, _, zone = readings[0]
        reading = Reading(times[cells.codes], zone=zone)
        if not all(text[4] == "-" for text in cells.pick(cells.present)):
            first = int(cells.present.argmax())
            reading.labels = cells.as_typed(absent)
            reading.notes.append(f"{cells.texts[first]!r} is the date {times[first]}.")
        return reading
    numbers = _parse_numbers(cells, absent, dialect, [])
    return Reading(fault, absent[cells.codes], numbers, cells.as_typed(absent))


def _read_labels(cells: Cells, dialect: Dialect) -> Reading:
    absent, notes = cells.blank.copy(), []
    for i in np.flatnonzero(cells.marker):
        word = cells.texts[i]
        if dialect.means_missing(word):
            absent[i] = True
            notes.append(f"{word!r} means a missing value, as the rest of the file shows.")
        elif not dialect.declared:
            notes.append(f"{word!r} is a label, since no column of numbers has it for a gap.")
    advice = ""
    if twins := _near_twins([cells.texts[i] for i in np.flatnonzero(~absent)]):
        note = f"{_listed(twins)} count as different labels, although they look alike."
        notes.append(Note(note, Topic.SIMILAR_LABELS))
        # The genotypes AA and Aa are both common; a slip of the hand is rare.
        rare, common = sorted(cells.counts[cells.texts.index(twin)] for twin in twins)
        if not dialect.declared and (rare == 1 or 4 * rare <= common):
            advice = "If they mean the same, retype one."
    labels = cells.as_typed(absent)
    numbers = _parse_numbers(cells, absent, dialect, [])
    if not isinstance(numbers, Fault):
        numbers = numbers[cells.codes]
    values = _amounts_with_units(cells) or labels
    return Reading(values, absent[cells.codes], numbers, labels, notes=notes, advice=advice)


def _amounts_with_units(cells: Cells) -> Fault | None:
    """Measurements such as "12.5 kg" must not become a factor; a few repeated doses may."""
    distinct = cells.present.sum()
    if distinct < 5 or (distinct <= _FEW_LEVELS and 2 * distinct <= cells.codes.size):
        return None
    head = cells.pick(cells.present)[:100]
    unit = Counter(map(numerals.unit_of, head)).most_common(1)[0][0]
    if unit is None:
        return None
    amounts = cells.where(lambda text: numerals.unit_of(text) == unit) & ~cells.numeric
    if not cells.mostly(amounts):
        return None
    remedy = f"Write bare numbers, with any unit in the column's name. {_AS_GROUPS}"
    return cells.fault(amounts, "which is not a bare number", remedy)


def _near_twins(labels: list[str]) -> list[str]:
    """The first two labels that differ only by case, width, spacing or a final full stop."""
    seen: dict[str, str] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", label).casefold()
        first = seen.setdefault("".join(folded.rstrip(".").split()), label)
        if first != label:
            return [first, label]
    return []


def gap_note(words: list[str]) -> str:
    """What to say of the words that stood for missing numbers."""
    return f"a missing value is written {_listed(words)}."


def _listed(words: Iterable[str]) -> str:
    return " and ".join(map(repr, words))

"""Deciding whether a column of text holds numbers, truth values, dates or labels."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from posteriori.data import numerals
from posteriori.data.dates import date_readings, looks_like_date
from posteriori.data.labels import factorize
from posteriori.data.reading import Fault, Reading, labels_of, read_typed, with_gaps

_AS_GROUPS = "If these are labels, use the column as a group, or as C(...) in a formula."


@dataclass(frozen=True)
class Habits:
    """What the rest of the source says about a cell that could be read in two ways."""

    # Whether a word such as NA stands for a missing value in some column of numbers.
    means_missing: Callable[[str], bool] = lambda word: False
    # The decimal mark, where the source shows it.
    decimal_mark: Callable[[], str | None] = lambda: None
    # Files separated by semicolons come from places where 1.234 may be above a thousand.
    doubt_points: bool = False
    # In a frame or an array, somebody chose to store "1" as text.
    declared: bool = False


DECLARED = Habits(declared=True)


class Cells:
    """A column of text as its distinct trimmed cells, so that each is examined once."""

    def __init__(self, cells: list[str]) -> None:
        typed, codes = factorize(cells)
        self.texts, merged = factorize([unicodedata.normalize("NFC", t.strip()) for t in typed])
        self.codes = merged[codes]
        self.counts = np.bincount(self.codes, minlength=len(self.texts))
        self.plain = list(map(numerals.plain, self.texts))
        self.blank = self.where(lambda text: not text)
        self.marker = self.where(lambda text: text.lower() in numerals.MISSING_WORDS)
        self.present = ~(self.blank | self.marker)
        self.numeric = self.where(numerals.is_number)

    def where(self, test: Callable[[str], object]) -> np.ndarray:
        return np.fromiter(map(bool, map(test, self.plain)), bool, len(self.plain))

    def pick(self, chosen: np.ndarray) -> list[str]:
        return [self.plain[i] for i in np.flatnonzero(chosen).tolist()]

    def mostly(self, chosen: np.ndarray) -> bool:
        return 2 * self.counts[chosen].sum() >= max(self.counts[self.present].sum(), 1)

    def are_codes(self) -> bool:
        numbers = self.pick(self.numeric)
        return any(map(numerals.CODE.fullmatch, numbers)) and all(
            map(numerals.WHOLE.fullmatch, numbers)
        )

    def are_numbers(self) -> bool:
        return self.mostly(self.numeric) and not self.are_codes()

    def fault(self, wrong: np.ndarray, problem: str, remedy: str) -> Fault:
        row = int(wrong[self.codes].argmax())
        count = self.counts[wrong].sum()
        tally = f"; {count} of {self.codes.size} rows are like this" if count > 1 else ""
        return Fault(row, self.texts[self.codes[row]], f"{problem}{tally}. {remedy}")

    def as_typed(self, absent: np.ndarray) -> np.ndarray:
        return with_gaps(np.array(self.texts, object), absent)[self.codes]


def read_text(column: list[str], habits: Habits) -> Reading:
    """Read a column of text, in which an empty cell is missing."""
    cells = Cells(column)
    if cells.blank.all():
        return Reading(np.full(len(column), np.nan))
    if cells.are_numbers() and not (habits.declared and _meant_as_labels(cells)):
        return _read_numbers(cells, habits)
    if cells.present.any() and {t.lower() for t in cells.pick(cells.present)} <= {"true", "false"}:
        truth = cells.where(lambda text: text.lower() == "true")
        if not habits.declared:
            return read_typed(truth[cells.codes], ~cells.present[cells.codes])
    if cells.mostly(cells.where(looks_like_date)):
        return _read_dates(cells, habits)
    return _read_labels(cells, habits)


def _meant_as_labels(cells: Cells) -> bool:
    """Text that any reader would have taken as numbers, unless it looks like measurements."""
    texts = cells.pick(~cells.blank)
    repeated = 2 * len(texts) <= cells.codes.size
    return all(map(numerals.WHOLE.fullmatch, texts)) or (
        repeated and all("," not in text and numerals.fits(text, ".") for text in texts)
    )


def _read_numbers(cells: Cells, habits: Habits) -> Reading:
    absent = ~cells.present
    notes = [f"{_listed(cells.pick(cells.marker))} means a missing value."] * bool(
        cells.marker.any()
    )
    numbers = _parse_numbers(cells, absent, habits, notes)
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
    if distinct.dtype.kind != "i" or distinct.size < len(present):
        reading.labels = labels
    reading.notes = notes
    return reading


def _parse_numbers(
    cells: Cells, absent: np.ndarray, habits: Habits, notes: list[str]
) -> np.ndarray | Fault:
    """One float per distinct cell."""
    if (stray := ~absent & ~cells.numeric).any():
        remedy = f"Correct it, or leave the cell empty if the value is unknown. {_AS_GROUPS}"
        return cells.fault(stray, "which is not a number", remedy)
    texts = cells.pick(~absent)
    shown = numerals.marks_shown(texts)
    if len(shown) == 2:
        misfits = [~absent & ~cells.where(lambda t, m=m: numerals.fits(t, m)) for m in ".,"]
        rarer = min(misfits, key=lambda wrong: cells.counts[wrong].sum())
        return cells.fault(rarer, "but other rows have another decimal mark", "Use one mark.")
    mark = shown.pop() if shown else None
    if mark is None and (doubtful := cells.where(numerals.TWO_WAYS.fullmatch)).any():
        mark = habits.decimal_mark()
        if mark is None and (habits.doubt_points or any("," in text for text in texts)):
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


def _read_dates(cells: Cells, habits: Habits) -> Reading:
    absent = ~cells.present
    readings = date_readings(cells.plain)
    wrong = cells.present & (np.isnat(readings[0]) if readings else cells.where(looks_like_date))
    remedy = f"Write dates as 2024-01-31. {_AS_GROUPS}"
    if wrong.any():
        fault = cells.fault(wrong, "which is not a date like the others", remedy)
    elif (differ := cells.present & (readings[0] != readings[-1])).any():
        fault = cells.fault(differ, "where the day or the month may come first", remedy)
    else:
        reading = Reading(readings[0][cells.codes])
        if not all(text[4] == "-" for text in cells.pick(cells.present)):
            first = int(cells.present.argmax())
            reading.labels = cells.as_typed(absent)
            reading.notes.append(f"{cells.texts[first]!r} is the date {readings[0][first]}.")
        return reading
    numbers = _parse_numbers(cells, absent, habits, [])
    return Reading(fault, absent[cells.codes], numbers, cells.as_typed(absent))


def _read_labels(cells: Cells, habits: Habits) -> Reading:
    absent, notes = cells.blank.copy(), []
    for i in np.flatnonzero(cells.marker):
        word = cells.texts[i]
        if habits.means_missing(word):
            absent[i] = True
            notes.append(f"{word!r} means a missing value, as in the file's columns of numbers.")
        elif not habits.declared:
            notes.append(f"{word!r} is a label, since no column of numbers has it for a gap.")
    if twins := _near_twins(cells.pick(~absent)):
        notes.append(f"{_listed(twins)} count as different labels, although they look alike.")
    labels = cells.as_typed(absent)
    numbers = _parse_numbers(cells, absent, habits, [])
    if not isinstance(numbers, Fault):
        numbers = numbers[cells.codes]
    values = _amounts_with_units(cells) or labels
    return Reading(values, absent[cells.codes], numbers, labels, notes=notes)


def _amounts_with_units(cells: Cells) -> Fault | None:
    """Measurements such as "12.5 kg" must not become a factor; a few repeated doses may."""
    distinct = cells.present.sum()
    if distinct < 5 or (distinct <= 12 and 2 * distinct <= cells.codes.size):
        return None
    units = list(map(numerals.unit_of, cells.plain))
    unit = Counter(units).most_common(1)[0][0]
    amounts = np.array([each == unit for each in units]) & ~cells.numeric
    if unit is None or not cells.mostly(amounts):
        return None
    remedy = f"Write bare numbers, with any unit in the column's name. {_AS_GROUPS}"
    return cells.fault(amounts, "which is not a bare number", remedy)


def _near_twins(labels: list[str]) -> list[str]:
    """The first two labels that differ only by case, spacing or a final full stop."""
    seen: dict[str, str] = {}
    for label in labels:
        first = seen.setdefault("".join(label.casefold().rstrip(".").split()), label)
        if first != label:
            return [first, label]
    return []


def _listed(words: Iterable[str]) -> str:
    return " and ".join(map(repr, words))

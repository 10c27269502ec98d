"""A column of text as its distinct cells, and the dialect of the source it came from."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from posteriori.data import numerals
from posteriori.data.labels import factorize
from posteriori.data.reading import Fault, with_gaps


@dataclass(frozen=True)
class Dialect:
    """What the rest of the source says about a cell that could be read in two ways."""

    # Whether a word such as NA stands for a missing value in some column of numbers.
    means_missing: Callable[[str], bool] = lambda word: False
    # The decimal mark, where the source shows it.
    decimal_mark: Callable[[], str | None] = lambda: None
    # Files separated by semicolons come from places where 1.234 may be above a thousand.
    doubt_points: bool = False
    # In a frame or an array, somebody chose to store "1" as text.
    declared: bool = False


DECLARED = Dialect(declared=True)


class Cells:
    """A column of text as its distinct trimmed cells, so that each is examined once."""

    def __init__(self, typed: list[str], codes: np.ndarray) -> None:
        self.texts = list(map(str.strip, typed))
        is_ascii = all(map(str.isascii, typed))
        if not is_ascii:  # differences that nobody can see
            self.texts = [unicodedata.normalize("NFC", t.replace("\xa0", " ")) for t in self.texts]
        if self.texts != typed:
            self.texts, merged = factorize(self.texts)
            codes = merged[codes]
        self.codes = codes
        self.counts = np.bincount(self.codes, minlength=len(self.texts))
        self.plain = self.texts if is_ascii else list(map(numerals.plain, self.texts))
        self.blank = ~self.where(bool)
        self.marker = self.where(lambda text: text.lower() in numerals.MISSING_WORDS)
        self.present = ~(self.blank | self.marker)
        self.numeric = self.where(numerals.is_number)

    def where(self, test: Callable[[str], object]) -> np.ndarray:
        return np.fromiter(map(bool, map(test, self.plain)), bool, len(self.plain))

    def pick(self, chosen: np.ndarray) -> list[str]:
        return [self.plain[i] for i in np.flatnonzero(chosen).tolist()]

    def misfits(self, mark: str) -> np.ndarray:
        return self.numeric & ~self.where(lambda text: numerals.fits(text, mark))

    def mostly(self, chosen: np.ndarray) -> bool:
        return 2 * self.counts[chosen].sum() >= max(self.counts[self.present].sum(), 1)

    def are_codes(self) -> bool:
        numbers = self.pick(self.numeric)
        return any(map(numerals.CODE.fullmatch, numbers)) and all(
            map(numerals.WHOLE.fullmatch, numbers)
        )

    def are_numbers(self) -> bool:
        finite = self.numeric & ~self.where(str.isalpha)  # INF may be a label
        words = self.present & ~self.numeric
        by_rows = self.counts[finite].sum() >= max(self.counts[words].sum(), 1)
        # Such as measurements of which most are "below limit".
        by_variety = finite.sum() >= max(2 * words.sum(), 5)
        return (by_rows or by_variety) and not self.are_codes()

    def fault(self, wrong: np.ndarray, problem: str, remedy: str) -> Fault:
        row = int(wrong[self.codes].argmax())
        count = self.counts[wrong].sum()
        tally = f"; {count} of {self.codes.size} rows are like this" if count > 1 else ""
        return Fault(row, self.texts[self.codes[row]], f"{problem}{tally}. {remedy}", bool(tally))

    def as_typed(self, absent: np.ndarray) -> np.ndarray:
        return with_gaps(np.array(self.texts, object), absent)[self.codes]

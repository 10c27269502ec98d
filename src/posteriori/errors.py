"""The errors and the warning that users meet."""

from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from collections.abc import Iterable

# Characters. A shorter text is part of too many names to point to one.
_SHORTEST_PART = 3


class RowNumber(int):
    """In a message, a position among the rows that a model was built from."""


class RowTotal(int):
    """In a message, the number of rows that a model was built from."""


class InputError(ValueError):
    """An error whose message is joined from `parts`, so that its rows can be counted otherwise.

    A model may be built from a batch, or from old rows followed by new ones. Whoever put those
    rows together knows how the user counts them. `has_tally` says that faulty rows were counted.
    """

    def __init__(self, *parts: object, has_tally: bool = False) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts, self.has_tally = parts, has_tally

    @property
    def row(self) -> int | None:
        """The last row that the message names."""
        return max((part for part in self.parts if isinstance(part, RowNumber)), default=None)

    def with_rows_shifted(self, by: int) -> Self:
        """The error with `by` added to each row number."""
        shifted = (RowNumber(x + by) if isinstance(x, RowNumber) else x for x in self.parts)
        return type(self)(*shifted, has_tally=self.has_tally)

    def with_total(self, total: int) -> Self:
        """The error as one about so many rows."""
        parts = (RowTotal(total) if isinstance(x, RowTotal) else x for x in self.parts)
        return type(self)(*parts, has_tally=self.has_tally)

    def followed_by(self, text: str) -> Self:
        """The error with more text at its end."""
        return type(self)(*self.parts, text, has_tally=self.has_tally)


class DataError(InputError):
    """The data cannot be used. The message names the column, the row and a remedy."""


class ModelError(InputError):
    """The model or a setting cannot be used. The message names the part and a remedy."""


class ForeignFile(DataError):
    """A file that should hold a saved fit or belief was not written by posteriori."""


class Outgrown(DataError):
    """Rows lie outside a range or a set of labels that the first rows settled."""


class UnreliableError(RuntimeError):
    """The answer failed its checks and could not be repaired.

    `posterior` holds it, as the failed call would have returned it: from `fit`, a `Posterior`.
    """

    def __init__(self, message: str, posterior: Any = None) -> None:
        super().__init__(message)
        self.posterior = posterior


class UnreliableWarning(UserWarning):
    """A result was returned although it failed a check."""


def suggest(name: object, known: "Iterable[object]", most: int = 12) -> str:
    """A sentence that offers the known name nearest to a mistyped one, and lists the rest."""
    names = [str(option) for option in known]
    by_lower_case = {option.lower(): option for option in names}
    typed = str(name).lower()
    nearest = get_close_matches(typed, by_lower_case, n=1)
    if not nearest and len(typed) >= _SHORTEST_PART:
        nearest = [option for option in by_lower_case if typed in option]
    shown = ", ".join(map(repr, names[:most])) or "none"
    if len(names) > most:
        shown += f" and {len(names) - most} more"
    guess = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Known: {shown}."


def listed(names: "Iterable[str]", most: int = 8) -> str:
    """Names for a sentence, as "a, b and c", without the underscore that hides one from results."""
    *others, last = [name.lstrip("_") for name in names]
    if len(others) > most:
        others, last = others[:most], f"{len(others) + 1 - most} more"
    return f"{', '.join(others)} and {last}" if others else last


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a label cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)

"""The controls that a page can declare. Each holds one value of the tab's state, by name."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar, NamedTuple

from posteriori.errors import DataError
from posteriori.explorer.store import Store

State = SimpleNamespace

_ROUND_NUMBERS = (1, 1.2, 1.5, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
# Files. At their largest they take 400 MB.
_MOST_UPLOADS = 8

UPLOADS = Store[bytes](_MOST_UPLOADS)


@dataclass(frozen=True)
class Control:
    """A labelled input, whose `kind` picks its HTML."""

    kind: ClassVar[str]
    name: str
    label: str
    value: object

    def read(self, sent: object) -> object:
        """The value of what the browser sent, from the input or from a saved state."""
        return sent


@dataclass(frozen=True)
class Slider(Control):
    """One of the `stops`. `role` names the colour: prior, likelihood or posterior."""

    kind = "slider"
    stops: Sequence[float | str]
    role: str = "posterior"

    def read(self, sent: object) -> float | str:
        if sent not in self.stops:
            raise DataError(f"{self.label} has no setting {sent!r:.40}.")
        return self.stops[self.stops.index(sent)]


@dataclass(frozen=True)
class Choice(Slider):
    """One of the `stops`, from a list."""

    kind = "choice"


@dataclass(frozen=True)
class Switch(Control):
    """On or off."""

    kind = "switch"

    def read(self, sent: object) -> bool:
        return bool(sent)


@dataclass(frozen=True)
class Text(Control):
    """What the user types, in a box of so many `rows`. In a single row, Enter submits."""

    kind = "text"
    rows: int = 1
    example: str = ""
    longest: ClassVar[int] = 100_000

    def read(self, sent: object) -> str:
        if not isinstance(sent, str) or len(sent) > self.longest:
            raise DataError(f"{self.label}: type at most {self.longest:,} characters.")
        return sent


@dataclass(frozen=True)
class Count(Text):
    """The text of a whole number, in a small box."""

    kind = "count"


@dataclass(frozen=True)
class Pick(Text):
    """One of the `options` that the view lists, or "", which is shown as the `example`."""

    kind = "pick"


class File(NamedTuple):
    """An uploaded file, whose content is in `UPLOADS`. One that was refused has no `key`."""

    name: str
    key: str


@dataclass(frozen=True)
class Upload(Control):
    """A `File`, or None."""

    kind = "upload"
    megabytes: ClassVar[int] = 50

    def read(self, sent: object) -> File:
        match sent:
            case [str(name), str(key)]:
                pass
            case {"name": str(name), "content": str(encoded)}:
                content = base64.b64decode(encoded)
                key = UPLOADS.add(content) if len(content) <= self.megabytes * 2**20 else ""
            case {"name": str(name)}:  # the browser does not send what is too large
                key = ""
            case _:
                raise DataError(f"{self.label}: choose a file.")
        return File(re.split(r"[/\\]", name)[-1], key)


@dataclass(frozen=True)
class Button:
    """`press` changes the state. The `main` button also answers to Enter in a text box."""

    kind: ClassVar[str] = "button"
    label: str
    press: Callable[[State], None]
    main: bool = False


def setter(**values: object) -> Callable[[State], None]:
    """The action that gives the state these values."""
    return lambda state: vars(state).update(values)


def even(low: float, high: float, step: float) -> list[float]:
    """Stops at equal distances."""
    return [round(low + k * step, 6) for k in range(round((high - low) / step) + 1)]


def growing(low: float, high: float) -> list[float]:
    """Round stops at roughly equal ratios."""
    stops = (round(digits * 10**power, 6) for power in range(-3, 5) for digits in _ROUND_NUMBERS)
    return [stop for stop in stops if low <= stop <= high]


def counts(high: int) -> list[int]:
    """Whole stops from 0, which thin out as they grow."""
    return [0, *(int(stop) for stop in growing(1, high) if stop == int(stop))]

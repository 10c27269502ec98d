"""The controls that a page can declare. Each holds one value of the tab's state, by name."""

import base64
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from posteriori.errors import DataError

State = SimpleNamespace

MOST_POINTS, LARGEST_NUMBER = 200, 1000
_ROUND_NUMBERS = (1, 1.2, 1.5, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8)


@dataclass(frozen=True)
class Control:
    """A labelled input, whose `kind` picks its HTML."""

    kind: ClassVar[str]
    name: str
    label: str
    value: Any

    def read(self, sent: Any) -> Any:
        """The value of what the browser sent."""
        return sent


@dataclass(frozen=True)
class Slider(Control):
    """One of the `stops`. `role` names the colour: prior, likelihood or posterior."""

    kind = "slider"
    stops: Sequence[float]
    role: str = "posterior"

    def read(self, sent: Any) -> Any:
        if sent not in self.stops:
            raise DataError(f"{self.label} has no setting {sent!r:.40}.")
        return self.stops[self.stops.index(sent)]


@dataclass(frozen=True)
class Choice(Slider):
    """One of the `stops`, from a list."""

    kind = "choice"
    stops: Sequence[Any]


@dataclass(frozen=True)
class Switch(Control):
    """On or off."""

    kind = "switch"

    def read(self, sent: Any) -> bool:
        return bool(sent)


@dataclass(frozen=True)
class Text(Control):
    """What the user types, in a box of so many `rows`."""

    kind = "text"
    rows: int = 1
    example: str = ""
    longest: ClassVar[int] = 100_000

    def read(self, sent: Any) -> str:
        if not isinstance(sent, str) or len(sent) > self.longest:
            raise DataError(f"{self.label}: type at most {self.longest:,} characters.")
        return sent


class File(NamedTuple):
    """An uploaded file."""

    name: str
    content: bytes


@dataclass(frozen=True)
class Upload(Control):
    """A `File`, or None."""

    kind = "upload"
    megabytes: ClassVar[int] = 50

    def read(self, sent: Any) -> File:
        name = re.split(r"[/\\]", sent["name"])[-1]
        if sent["content"] is None:  # the browser does not send what is too large
            raise DataError(
                f"'{name}' is unreadable or larger than {self.megabytes} MB. The command "
                "`posteriori fit` takes files of any size."
            )
        return File(name, base64.b64decode(sent["content"]))


@dataclass(frozen=True)
class Button:
    """`press` changes the state. The `main` button also answers to Enter in a text box."""

    kind: ClassVar[str] = "button"
    label: str
    press: Callable[[State], None]
    main: bool = False


def setter(**values: Any) -> Callable[[State], None]:
    """The action that gives the state these values."""
    return lambda state: vars(state).update(values)


def even(low: float, high: float, step: float) -> list[float]:
    """Stops at equal distances."""
    return [round(low + k * step, 6) for k in range(round((high - low) / step) + 1)]


def growing(low: float, high: float) -> list[float]:
    """Round stops at roughly equal ratios."""
    stops = (round(each * 10**power, 6) for power in range(-3, 5) for each in _ROUND_NUMBERS)
    return [each for each in stops if low <= each <= high]


def counts(high: int) -> list[int]:
    """Whole stops from 0, which thin out as they grow."""
    return [0, *(int(each) for each in growing(1, high) if each == int(each))]


def number_in(word: str, where: str) -> float:
    """A typed number."""
    try:
        if math.isfinite(number := float(word.replace("−", "-"))):
            return number
    except ValueError:
        pass
    raise DataError(f"{where}: {word[:40]!r} is not a number. Write numbers as in -1.5.")


def points_in(text: str, width: int = 1) -> np.ndarray:
    """Typed data, shaped (point, `width`)."""
    words = [word for word in re.split(r"[\s,;()\[\]]+", text) if word]
    if len(words) > MOST_POINTS * width:
        raise DataError(f"This page takes up to {MOST_POINTS} points. Remove some, or reset.")
    numbers = np.array([number_in(word, "The data") for word in words])
    if len(words) % width:
        raise DataError(f"Each point needs {width} numbers, but the last has too few.")
    if (np.abs(numbers) > LARGEST_NUMBER).any():
        raise DataError(f"This page takes numbers from -{LARGEST_NUMBER} to {LARGEST_NUMBER}.")
    return numbers.reshape(-1, width)


def text_of(points: np.ndarray) -> str:
    """What `points_in` reads as these points."""
    rows = [", ".join(f"{each + 0:.12g}" for each in point) for point in points]
    return (", " if points.shape[1] == 1 else "\n").join(rows)


def after_click(text: str, place: Sequence[float], remove: bool, spans: Sequence[float]) -> str:
    """The data with a point added at `place`, or without the nearest, by the axes' `spans`."""
    points = points_in(text, len(place))
    if not remove:
        return text_of(np.vstack([points, np.round(place, 2)]))
    if not len(points):
        return text
    nearest = np.linalg.norm((points - place) / spans, axis=1).argmin()
    return text_of(np.delete(points, nearest, axis=0))

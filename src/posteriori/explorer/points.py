"""Data that the user types or clicks in."""

import math
import re
from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import DataError
from posteriori.explorer.controls import Switch

# Points. More could not be told apart in a chart.
MOST_POINTS = 200
# The priors' sliders are made for numbers far below this.
LARGEST_NUMBER = 1000
# One number in some countries and a list in others: 1,5 or 1,000.5 or 1.000,5
_AMBIGUOUS = re.compile(r"[-−+]?(\d+,\d+|\d{1,3}(,\d{3})+(\.\d*)?|\d{1,3}(\.\d{3})+,\d+)")
# What is left of 1 000 or 1,05 once it is split
_LEADING_ZERO = re.compile(r"0\d")
_HOW_TO_WRITE = "Write numbers as in -1.5 or 1000, with a space after a comma between two."

# A touch screen has no shift-click.
REMOVING = Switch("removing", "Clicks and taps remove", False)


def number_in(word: str, where: str) -> float:
    """A typed number."""
    try:
        if math.isfinite(number := float(word.replace("−", "-"))):
            return number
    except ValueError:
        pass
    raise DataError(f"{where}: {word[:40]!r} is not a number. Write numbers as in -1.5.")


def points_in(text: str, width: int = 1) -> FloatArray:
    """Typed data, shaped (point, `width`). Points of several numbers take a line each."""
    points = _all_points_in(text, width)
    if len(points) > MOST_POINTS:
        raise DataError(
            f"This page takes up to {MOST_POINTS} points, and these are {len(points):,}. "
            "Remove some."
        )
    return points


def _all_points_in(text: str, width: int) -> FloatArray:
    lines = enumerate(text.splitlines(), 1)
    numbers = [x for place, line in lines for x in _numbers_on(line, f"Line {place}", width)]
    return np.reshape(np.array(numbers, float), (-1, width))


def _numbers_on(line: str, where: str, width: int) -> list[float]:
    pieces = [piece.strip(",") for piece in re.findall(r"[^\s;()\[\]]+", line)]
    words = [word for piece in pieces for word in piece.split(",") if word]
    is_one_point = width > 1 and len(words) == width  # so its comma can only separate
    for piece in pieces:
        if _AMBIGUOUS.fullmatch(piece) and not is_one_point:
            raise DataError(f"{where}: {piece[:40]!r} may be one number or more. {_HOW_TO_WRITE}")
    numbers = [number_in(word, where) for word in words]
    for word, number in zip(words, numbers, strict=True):
        if _LEADING_ZERO.match(word):
            raise DataError(f"{where}: {word[:40]!r} looks like part of a number. {_HOW_TO_WRITE}")
        if abs(number) > LARGEST_NUMBER:
            raise DataError(
                f"{where} has {word[:40]}, but this page takes numbers from -{LARGEST_NUMBER} to "
                f"{LARGEST_NUMBER}."
            )
    if width > 1 and len(numbers) not in (0, width):
        raise DataError(
            f"{where} needs {width} numbers, but has {len(numbers)}. Give each point a line."
        )
    return numbers


def text_of(points: FloatArray) -> str:
    """What `points_in` reads as these points."""
    rows = [", ".join(f"{number + 0:.12g}" for number in point) for point in points]
    return (", " if points.shape[1] == 1 else "\n").join(rows)


def after_click(text: str, place: Sequence[float], remove: bool, spans: Sequence[float]) -> str:
    """The data with a point added at `place`, or without the nearest, by the axes' `spans`."""
    points = _all_points_in(text, len(place))
    if remove:
        distances = np.linalg.norm((points - place) / spans, axis=1)
        return text_of(np.delete(points, distances.argmin(), axis=0)) if len(points) else text
    if len(points) >= MOST_POINTS:
        raise DataError(f"This page takes up to {MOST_POINTS} points, so that one was not added.")
    inside = np.clip(np.round(place, 2), -LARGEST_NUMBER, LARGEST_NUMBER)
    return text_of(np.vstack([points, inside]))

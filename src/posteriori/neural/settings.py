"""Checks of the settings that the methods share."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from posteriori.errors import ModelError, suggest


def check_choice(name: str, value: object, known: Collection[str]) -> None:
    """Refuse a value that is not among the known ones."""
    if not isinstance(value, str) or value not in known:
        raise ModelError(f"Unknown {name} {value!r}. {suggest(value, known)}")


def check_counts(least: int, **settings: object) -> None:
    """Refuse settings that are not whole numbers from `least` up."""
    for name, value in settings.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise ModelError(f"{name} is {value!r}, but must be a whole number from {least} up.")


def check_positive(**settings: object) -> None:
    """Refuse settings that are neither None nor positive and finite."""
    for name, value in settings.items():
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ModelError(f"{name} is {value!r}, but must be a positive number.")

"""Pickling a value that a closure makes on demand, as draws are made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from posteriori.errors import ModelError

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class _Made(Generic[Value]):
    value: Value

    def __call__(self) -> Value:
        return self.value


@dataclass(frozen=True)
class _Refused:
    reason: str

    def __call__(self) -> NoReturn:
        raise ModelError(self.reason)


def materialised(make: Callable[[], Value]) -> Callable[[], Value]:
    """A function that can be pickled, and gives what `make` gives now or repeats its refusal."""
    try:
        return _Made(make())
    except ModelError as refusal:
        return _Refused(str(refusal))

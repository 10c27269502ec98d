"""The options of one fit, checked once."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from posteriori.errors import ModelError

_PURPOSES = (
    "chains",
    "restore",
    "predict",
    "search",
    "draws",
    "modes",
    "extend",
    "update",
    "evidence",
)


@dataclass(frozen=True)
class Settings:
    """What `fit` was asked for. `seed` is never None, so every fit can be repeated."""

    method: str
    seed: int
    chains: int
    draws: int
    threads: int | None = None
    progress: bool | None = None
    step: float | None = None
    covariance: str | None = None

    def __post_init__(self) -> None:
        for name, least in (("seed", 0), ("chains", 1), ("draws", 10), ("threads", 1)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or int(value) < least):
                raise ModelError(f"{name}= needs a whole number from {least} up, not {value!r}.")
        for name, method in (("step", "metropolis"), ("covariance", "vi")):
            if getattr(self, name) is not None and self.method != method:
                raise ModelError(f'{name}= is an option of method="{method}" alone.')
        if self.step is not None and not (isinstance(self.step, Real) and 0 < self.step < np.inf):
            raise ModelError(f"step= needs a positive number, not {self.step!r}.")
        if self.covariance not in (None, "full", "diagonal"):
            raise ModelError(f'covariance= needs "full" or "diagonal", not {self.covariance!r}.')

    def generator(self, purpose: str, *index: int) -> np.random.Generator:
        """A stream of its own for each purpose and index, whatever else is drawn."""
        key = (_PURPOSES.index(purpose), *index)
        return np.random.default_rng(np.random.SeedSequence(int(self.seed), spawn_key=key))

    def reseeded(self, purpose: str, *index: int) -> "Settings":
        """The settings for a further run, which shares no stream with this one."""
        return replace(self, seed=as_seed(self.generator(purpose, *index)))


def as_seed(seed: Any) -> Any:
    """A number for `seed=`: a fresh one for None, or the next from a generator."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**63))
    return seed

"""The options of one fit, checked once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from posteriori.errors import ModelError, suggest

METHOD_OPTIONS = ("auto", "exact", "grid", "nuts", "metropolis", "smc", "laplace", "vi")

# A purpose's position picks its stream of random numbers, so new ones go at the end.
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
_LEAST_VALUES = {"seed": 0, "chains": 1, "draws": 10, "threads": 1}
_METHOD_OF_OPTION = {"step": "metropolis", "covariance": "vi"}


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
        if self.method not in METHOD_OPTIONS:
            hint = suggest(self.method, METHOD_OPTIONS)
            raise ModelError(f"There is no method {self.method!r}. {hint}")
        for name, least in _LEAST_VALUES.items():
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or int(value) < least):
                raise ModelError(f"{name}= needs a whole number from {least} up, not {value!r}.")
        for name, method in _METHOD_OF_OPTION.items():
            if getattr(self, name) is not None and self.method != method:
                raise ModelError(f'{name}= is an option of method="{method}" alone.')
        if self.step is not None and not (isinstance(self.step, Real) and 0 < self.step < np.inf):
            raise ModelError(f"step= needs a positive number, not {self.step!r}.")
        if self.covariance not in (None, "full", "diagonal"):
            raise ModelError(f'covariance= needs "full" or "diagonal", not {self.covariance!r}.')

    @property
    def is_automatic(self) -> bool:
        """Whether the user left the choice of method to the library."""
        return self.method == "auto"

    @property
    def total_draws(self) -> int:
        """The number of draws that were asked for, over all chains."""
        return self.chains * self.draws

    def generator(self, purpose: str, *index: int) -> np.random.Generator:
        """A stream of its own for each purpose and index, whatever else is drawn."""
        key = (_PURPOSES.index(purpose), *index)
        return np.random.default_rng(np.random.SeedSequence(int(self.seed), spawn_key=key))

    def chain_generators(self, purpose: str) -> list[np.random.Generator]:
        """A stream for each chain."""
        return [self.generator(purpose, chain) for chain in range(self.chains)]

    def reseeded(self, purpose: str, *index: int) -> Settings:
        """The settings for a further run, which shares no stream with this one."""
        return replace(self, seed=as_seed(self.generator(purpose, *index)))


def as_seed(seed: int | np.integer | np.random.Generator | None) -> int:
    """A number for `seed=`: a fresh one for None, or the next from a generator."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**63))
    return int(seed) if isinstance(seed, np.integer) else seed

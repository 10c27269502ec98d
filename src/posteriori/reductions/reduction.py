"""`Reduction`: a smaller or easier model with the same posterior, and the way back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.reductions.deferred import Deferred

# Draws by symbol, each with one leading axis.
Values = dict[Node, FloatArray]
# Takes the reduced model's draws, their number, a generator and threads; gives those it removed.
Restore = Callable[[Values, int, np.random.Generator, Workers], Values]


# As `Restore`, but with the number of threads for later use
Defer = Callable[[Values, int, np.random.Generator, int | None], Deferred]


def _restore_nothing(
    values: Values, count: int, rng: np.random.Generator, workers: Workers
) -> Values:
    return {}


@dataclass(frozen=True, eq=False)
class Reduction:
    """`model` has the same evidence as the original, and `step` says in a sentence what was done.

    Unknowns that it keeps have the same symbols, and `restore` draws the others given those. It
    records no derived quantities: the original model does. `defer` gives the draws of `restore`
    without making them yet, where they can be made in parts.
    """

    model: Model
    step: str
    restore: Restore = _restore_nothing
    defer: Defer | None = None

    @property
    def removes_unknowns(self) -> bool:
        """Whether the way back has anything to draw."""
        return self.restore is not _restore_nothing


def chained(first: Reduction, second: Reduction) -> Reduction:
    """One reduction from two, of which the second applies to the model that the first left."""
    restore = in_reverse([first.restore, second.restore])
    return Reduction(second.model, f"{first.step} {second.step}", restore)


def in_reverse(restores: list[Restore]) -> Restore:
    """The way back through successive reductions: what was removed last is drawn first."""

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        drawn: Values = {}
        for step_back in reversed(restores):
            drawn |= step_back(values | drawn, count, rng, workers)
        return drawn

    return restore

"""`Reduction`: a smaller or easier model with the same posterior, and the way back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from posteriori.graph import Node
from posteriori.methods.threads import Workers
from posteriori.model import Model

# Draws by symbol, each with one leading axis.
Values = dict[Node, np.ndarray]
# Takes the reduced model's draws, their number, a generator and threads; gives those it removed.
Restore = Callable[[Values, int, np.random.Generator, Workers], Values]


@dataclass(frozen=True, eq=False)
class Reduction:
    """`model` has the same evidence as the original, and `step` says in a sentence what was done.

    Unknowns that it keeps have the same symbols. It records nothing: the original model does.
    """

    model: Model
    step: str
    restore: Restore = lambda values, count, rng, workers: {}


def chained(first: Reduction, second: Reduction) -> Reduction:
    """One reduction from two, of which the second applies to the model that the first left."""

    def restore(values: Values, *args: Any) -> Values:
        inner = second.restore(values, *args)
        return inner | first.restore(values | inner, *args)

    return Reduction(second.model, f"{first.step} {second.step}", restore)

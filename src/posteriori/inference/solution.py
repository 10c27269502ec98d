"""`Solution`: what a method found, before it is dressed as a `Posterior`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from posteriori.distributions import Distribution
from posteriori.graph import Node
from posteriori.model import Model, Observation

# Each unknown's values by name, with one leading axis that runs through the chains in turn.
Draws = Mapping[str, np.ndarray]


class ClosedForm(Protocol):
    """Exact figures, where they exist. `model` may describe other rows than the fitted ones."""

    def marginal(self, model: Model, expression: Node) -> Distribution | None:
        """The distribution of each element of an expression."""

    def predictive(
        self, model: Model, observation: Observation, noise: bool
    ) -> Distribution | None:
        """The posterior predictive of each row, or without `noise` that of its expected value."""

    def mode(self) -> Draws:
        """Each unknown's value at the joint mode; NaN where the density is unbounded."""


@dataclass(frozen=True, eq=False)
class Solution:
    """Draws of the unknowns, how they were made, and what is wrong with them.

    `draws` makes them when first needed, and gives the same ones every time. `statistics` are the
    sampler's, shaped (chain, draw). `independent` draws need no convergence check.
    `absorbed_rows` counts rows that the solution has seen, but that its model no longer holds.
    `effective` is the smallest effective number of draws, where it is known. The draws cover one of
    so many `copies` of the posterior, which differ in the order of a mixture's components.
    """

    method: str
    shape: tuple[int, int]
    draws: Callable[[], Draws]
    steps: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    independent: bool = False
    closed_form: ClosedForm | None = None
    log_evidence: float | None = None
    state: Any = None
    absorbed_rows: int = 0
    log_evidence_error: float = 0.0
    effective: float | None = None
    copies: int = 1


def by_symbol(model: Model, draws: Draws) -> dict[Node, np.ndarray]:
    """The draws as values for the model's graphs."""
    return {each.symbol: draws[each.name] for each in model.unknowns if each.name in draws}

"""`ConjugateBlock`: unknowns independent of all others, whose posterior has a closed form.

A block is tried by making it and showing it the data. `Mismatch` says that it does not apply.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.conjugate import Belief
from posteriori.distributions import Distribution
from posteriori.graph import Node, Operand, Shape
from posteriori.model import Model, Observation, Unknown
from posteriori.reductions.reduction import Values

BeliefT = TypeVar("BeliefT", bound=Belief)


class Mismatch(Exception):
    """The model does not have the form that was tried."""


def require(holds: bool | np.bool_ | BoolArray) -> None:
    """Give up on a form unless a condition holds everywhere."""
    if not (holds.all() if isinstance(holds, np.ndarray) else holds):
        raise Mismatch


def known(value: Operand, shape: Shape) -> FloatArray:
    """A parameter that depends on no unknown, broadcast to that shape and flattened."""
    if isinstance(value, Node):
        require(value.op == "constant")
        return np.broadcast_to(value.value, shape).ravel()
    return np.broadcast_to(value, shape).ravel()


def weights_of(observed: Observation) -> FloatArray | None:
    """How often each row counts, flattened; None if each counts once."""
    return None if observed.weights is None else observed.weights.ravel()


def weighted_sum(terms: FloatArray, weights: FloatArray | None) -> float:
    """The sum of one term per row. A row of no weight adds nothing, whatever it holds."""
    return float(np.sum(terms if weights is None else np.where(weights > 0, terms * weights, 0)))


class BlockState(NamedTuple):
    """What a block has learnt from its data. With the priors, that makes the block again.

    `power` is that to which a regression's unknown scale enters; other blocks have none.
    """

    arrays: Mapping[str, np.ndarray]
    constant: float
    title: str
    power: float | None = None


class ConjugateBlock(ABC):
    """A posterior that never changes. Its methods raise `Mismatch` where they have no answer.

    It is made from the priors. Given an `earlier` block, whose unknowns may have had fewer labels,
    it also starts with all that block's data.
    """

    title: str  # names the closed form in `explain()`
    # The part of the log evidence that the block's statistics do not hold
    constant = 0.0

    def __init__(self, unknowns: Sequence[Unknown], earlier: Self | None = None) -> None:
        self.unknowns = tuple(unknowns)

    def changed(self, **attributes: object) -> Self:
        """A copy with some attributes replaced."""
        new = object.__new__(type(self))
        new.__dict__.update(self.__dict__, **attributes)
        return new

    def on(self, model: Model) -> Self:
        """The same posterior for the model of other rows, in which labels may be new."""
        return type(self)(self.counterparts(model), self)

    def counterparts(self, model: Model) -> list[Unknown]:
        """The model's unknowns that have the names of this block's."""
        by_name = {unknown.name: unknown for unknown in model.unknowns}
        require(all(unknown.name in by_name for unknown in self.unknowns))
        return [by_name[unknown.name] for unknown in self.unknowns]

    @abstractmethod
    def observe(self, observed: Observation) -> Self:
        """The posterior after these rows too."""

    def with_factor(self, term: Node) -> Self:
        """The posterior with a term added to its log density."""
        raise Mismatch

    @property
    def lacks(self) -> str | None:
        """The data that an improper posterior still needs."""
        return None

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The log marginal likelihood of the data so far."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Values:
        """Joint draws of each unknown."""

    @abstractmethod
    def mode(self) -> Values:
        """The joint mode of the unknowns as declared; NaN where the density is unbounded."""

    @abstractmethod
    def marginal(self, expression: Node) -> Distribution:
        """The distribution of each element of an expression."""

    @abstractmethod
    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        """The distribution of each row, or without `noise` that of its expected value."""

    def saved(self) -> BlockState:
        """What a file must hold of this block."""
        return BlockState(self._state_arrays(), self.constant, self.title)

    @classmethod
    def restored(cls, unknowns: Sequence[Unknown], state: BlockState) -> Self:
        """The block of these unknowns that `saved` described."""
        prior = cls._before_data(unknowns, state)
        shapes = {key: array.shape for key, array in prior._state_arrays().items()}
        if shapes != {key: array.shape for key, array in state.arrays.items()}:
            names = [unknown.name for unknown in unknowns]
            raise ValueError(f"the belief about {names} does not have their shape")
        block = prior._with_state_arrays(state.arrays)
        return block.changed(constant=state.constant, title=state.title)

    @classmethod
    def _before_data(cls, unknowns: Sequence[Unknown], state: BlockState) -> Self:
        return cls(unknowns)

    @abstractmethod
    def _state_arrays(self) -> Mapping[str, np.ndarray]:
        """The arrays that the data change. Their keys are part of the file format."""

    @abstractmethod
    def _with_state_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """The block with those arrays."""


class BeliefBlock(ConjugateBlock, Generic[BeliefT]):
    """A block that leaves the updating to a `belief` from `posteriori.conjugate`."""

    belief: BeliefT

    @property
    def lacks(self) -> str | None:
        is_single = self.belief.batch_shape == (1,)
        return (self.belief[0] if is_single else self.belief).lacks

    @property
    def log_evidence(self) -> float:
        return float(np.sum(self.belief.log_evidence)) + self.constant

    def _state_arrays(self) -> Mapping[str, np.ndarray]:
        return self.belief.state

    def _with_state_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return self.changed(belief=self.belief.from_state(arrays))

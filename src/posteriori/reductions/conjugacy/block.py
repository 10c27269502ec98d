"""`Block`: unknowns that are independent of all others, and whose posterior has a closed form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from posteriori.conjugate import Belief
from posteriori.data import encode
from posteriori.distributions import Distribution
from posteriori.graph import Node, Shape
from posteriori.model import Model, Observation, Unknown


class Mismatch(Exception):
    """The model does not have the form that was tried."""


def require(holds: Any) -> None:
    """Give up on a form unless a condition holds everywhere."""
    if not (holds.all() if isinstance(holds, np.ndarray) else holds):
        raise Mismatch


def known(value: Any, shape: Shape) -> np.ndarray:
    """A parameter that depends on no unknown, flattened from that shape."""
    if type(value) is Node:
        require(value.op == "constant")
        value = value.value
    return np.broadcast_to(value, shape).ravel()


def weights_of(observed: Observation) -> np.ndarray | None:
    """How often each row counts, flattened; None if each counts once."""
    return None if observed.weights is None else observed.weights.ravel()


def total(terms: np.ndarray, weights: np.ndarray | None) -> float:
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


class Block:
    """A posterior that never changes. Its methods raise `Mismatch` where they have no answer.

    It is made from the priors. Given an `earlier` block, whose unknowns may have had fewer labels,
    it also starts with all that block's data.
    """

    title: str
    belief: Any
    # The part of the log evidence that the belief does not hold
    constant = 0.0

    def __init__(self, unknowns: Sequence[Unknown], earlier: Any = None) -> None:
        self.unknowns = tuple(unknowns)

    def changed(self, **attributes: Any) -> Self:
        new = object.__new__(type(self))
        new.__dict__.update(self.__dict__, **attributes)
        return new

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

    def _state_arrays(self) -> Mapping[str, np.ndarray]:
        """The arrays that the data change. Their keys are part of the file format."""
        return self.belief.state

    def _with_state_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return self.changed(belief=self.belief.from_state(arrays))

    def on(self, model: Model) -> Self:
        """The same posterior for the model of other rows, in which labels may be new."""
        by_name = {each.name: each for each in model.unknowns}
        require(all(each.name in by_name for each in self.unknowns))
        unknowns = [by_name[each.name] for each in self.unknowns]
        return type(self)(unknowns, self)

    def observe(self, observed: Observation) -> Self:
        """The posterior after these rows too."""
        raise NotImplementedError

    def with_factor(self, term: Node) -> Self:
        """The posterior with a term added to its log density."""
        raise Mismatch

    @property
    def lacks(self) -> str | None:
        """The data that an improper posterior still needs."""
        return (self.belief[0] if self.belief.batch_shape == (1,) else self.belief).lacks

    @property
    def log_evidence(self) -> float:
        return float(np.sum(self.belief.log_evidence)) + self.constant

    def draw(self, rng: np.random.Generator, count: int) -> dict[Node, np.ndarray]:
        """Joint draws of each unknown."""
        raise NotImplementedError

    def mode(self) -> dict[Node, np.ndarray]:
        """The joint mode of the unknowns as declared; NaN where the density is unbounded."""
        raise NotImplementedError

    def marginal(self, expression: Node) -> Distribution:
        """The distribution of each element of an expression."""
        raise NotImplementedError

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        """The distribution of each row, or without `noise` that of its expected value."""
        raise Mismatch


class Layout(NamedTuple):
    """Where each symbol's elements begin, when all are laid end to end."""

    starts: dict[Node, int]
    size: int

    @classmethod
    def of(cls, unknowns: Sequence[Unknown]) -> Layout:
        starts, size = {}, 0
        for each in unknowns:
            starts[each.symbol], size = size, size + each.symbol.size
        return cls(starts, size)

    def split(self, values: np.ndarray) -> dict[Node, np.ndarray]:
        """Each symbol's part of the last axis."""
        return {
            node: values[..., start : start + node.size].reshape(values.shape[:-1] + node.shape)
            for node, start in self.starts.items()
        }


def moved(old: Node, new: Node) -> np.ndarray:
    """Where each element of an unknown stands once it has more labels."""
    if not (old.labels and old.labels[0] and new.labels and new.labels[0]):
        require(old.shape == new.shape)
        return np.arange(old.size)
    if old.labels[0].levels is new.labels[0].levels:
        rows = np.arange(len(old))
    else:
        rows = encode(old.labels[0].levels, new.labels[0].levels)[1]
    require(rows.min() >= 0 and old.shape[1:] == new.shape[1:])
    width = old.size // len(old)
    return (rows[:, None] * width + np.arange(width)).ravel()


def carry(new: np.ndarray, places: np.ndarray, old: np.ndarray) -> None:
    """Put the old labels' priors in their places. The new rows state the same, or nothing."""
    stated = new[places]
    require(np.isnan(stated) | (np.abs(stated - old) <= 1e-9 * np.abs(old)))
    new[places] = old


def with_data_of(earlier: Belief, places: np.ndarray, prior: Belief) -> Any:
    """A vector of beliefs, of which those at some places have seen the earlier ones' data."""
    state = prior.state
    for key, value in earlier.state.items():
        if key.startswith("data."):
            state[key][places] = value
    return prior.from_state(state)

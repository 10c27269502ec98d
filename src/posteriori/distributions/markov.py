"""`MarkovChain`: a sequence of states, each of which depends on the one before."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.array_supports import SIMPLEX, Vectors
from posteriori.distributions.base import Distribution
from posteriori.distributions.categories import pick
from posteriori.distributions.guards import guarded
from posteriori.distributions.supports import Integers, Support
from posteriori.errors import ModelError
from posteriori.graph import Operand, OperandLike, Shape, Tensor, is_symbolic
from posteriori.graph.indexing import at
from posteriori.graph.special import softmax


class _Paths(Vectors):
    """Sequences of states."""

    discrete = True


class MarkovChain(Distribution):
    """`steps` states from 0, 1, ...; `transition[i, j]` is the chance that j follows i.

    `start` has the chances of the first state, by default equal. `restart` flags the steps at
    which another, independent sequence begins.
    """

    domains: ClassVar[dict[str, Support]] = {"transition": SIMPLEX, "start": SIMPLEX}
    settings = ("steps", "restart")
    self_guarding = ("transition", "start")
    instead = "subtract 1 if the states count from 1"

    transition: Tensor
    start: Tensor
    steps: int

    def __init__(
        self,
        transition: OperandLike,
        steps: int,
        start: OperandLike | None = None,
        restart: OperandLike | None = None,
    ) -> None:
        transition = self._as_numbers("transition", transition)
        if transition.ndim < 2 or transition.shape[-1] != transition.shape[-2]:
            raise ModelError(
                f"MarkovChain's 'transition' has shape {transition.shape}, but it needs a square "
                "matrix with a row per state, such as po.Dirichlet([1, 1]).per(2)."
            )
        states = transition.shape[-1]
        if is_symbolic(steps) or np.ndim(steps) or not steps >= 1 or steps % 1:
            raise ModelError(
                "MarkovChain's 'steps' needs a whole number from 1 up, such as len(y)."
            )
        start = np.full(states, 1 / states) if start is None else self._as_numbers("start", start)
        if start.shape[-1:] != (states,):
            raise ModelError(
                f"MarkovChain has {states} states, but its 'start' has shape {start.shape}. Give "
                "one probability per state."
            )
        if restart is not None:
            restart = None if is_symbolic(restart) else np.asarray(restart)
            if restart is None or restart.shape != (steps,) or not np.isin(restart, (0, 1)).all():
                raise ModelError(
                    f"MarkovChain's 'restart' needs a known true or false for each of the {steps} "
                    "steps, such as `subject != np.roll(subject, 1)`."
                )
        super().__init__(transition=transition, steps=int(steps), start=start, restart=restart)

    def _event_ndim(self, name: str) -> int:
        return 2 if name == "transition" else 1

    @property
    def states(self) -> int:
        return self.transition.shape[-1]

    @property
    def event_shape(self) -> Shape:
        return (self.steps,)

    @cached_property
    def support(self) -> Support:
        return _Paths(Integers(0, self.states - 1))

    @cached_property
    def begins(self) -> np.ndarray:
        """For each step, whether a sequence begins there."""
        first = np.arange(self.steps) == 0
        return first if self.restart is None else first | (self.restart != 0)

    def penalty(self) -> Operand:
        """NaN if unknowns have made the rows something other than probabilities, else 0."""
        conditions = (SIMPLEX.condition(x) for x in (self.transition, self.start) if is_symbolic(x))
        return sum(np.sum(np.where(x, 0.0, np.nan)) for x in conditions if x is not None)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        moves = self.transition.reshape(*self.transition.shape[:-2], 1, -1)
        later = pick(moves, np.roll(x, 1, axis=-1) * self.states + x)
        first = pick(np.expand_dims(self.start, -2), x)
        return np.sum(np.log(np.where(self.begins, first, later)), axis=-1) + self.penalty()

    def given_others(self, path: np.ndarray, steps: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The chances of each state at some rising `steps`, given the path at all other steps.

        `scores` are log likelihoods of the states, of which a step's own do not count for it. They
        and the result are shaped (draw, len(steps), state), and `path` is shaped (draw, step).
        """
        draws, size = np.arange(len(path)), self.states
        moves = np.broadcast_to(self.transition, (len(path), size, size))
        ends, into, onward = np.roll(self.begins, -1), np.ones(scores.shape), np.ones(scores.shape)

        def informed(chances: np.ndarray, place: int) -> np.ndarray:
            with np.errstate(divide="ignore"):
                return softmax(np.log(chances[:, place]) + scores[:, place])

        for place, step in enumerate(steps):
            if self.begins[step]:
                into[:, place] = self.start
            elif place and steps[place - 1] == step - 1:
                into[:, place] = np.einsum("di,dij->dj", informed(into, place - 1), moves)
            else:
                into[:, place] = moves[draws, path[:, step - 1].astype(int)]
        for place in np.flatnonzero(~ends[steps])[::-1]:
            if steps[place] + 1 in steps[place + 1 : place + 2]:
                onward[:, place] = np.einsum("dj,dij->di", informed(onward, place + 1), moves)
            else:
                onward[:, place] = moves[draws, :, path[:, steps[place] + 1].astype(int)]
        return into * onward / np.sum(into * onward, axis=-1, keepdims=True)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        size = self.states
        # The start serves as the row of one more state, which comes before each sequence.
        rows = [
            np.broadcast_to(self.transition, (*shape, size, size)),
            np.broadcast_to(self.start[..., None, :], (*shape, 1, size)),
        ]
        passed = np.concatenate(rows, -2).cumsum(-1)[..., :-1].reshape(-1, size + 1, size - 1)
        members, path = np.arange(len(passed)), np.zeros((self.steps, len(passed)), int)
        for step, begins in enumerate(self.begins):
            row = passed[members, size if begins else path[step - 1]]
            path[step] = (row <= rng.random((len(row), 1))).sum(1)
        return path.T.reshape(*shape, self.steps) * 1.0

    @cached_property
    def _chances(self) -> np.ndarray:
        """The probability of each state at each step."""
        found = np.empty((*self.batch_shape, self.steps, self.states))
        for step, begins in enumerate(self.begins):
            before = found[..., step - 1, None, :]
            found[..., step, :] = self.start if begins else at(before @ self.transition, 0, -2)
        return found

    @property
    def mean(self) -> Tensor:
        return self._chances @ np.arange(self.states)

    @property
    def variance(self) -> Tensor:
        return self._chances @ np.arange(self.states) ** 2 - self.mean**2

    @property
    def mode(self) -> Tensor:
        raise ModelError("The mode of MarkovChain has no formula. Use its mean or draws.")

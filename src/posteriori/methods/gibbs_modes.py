"""The modes of a collapsed Gibbs sampler, which differ in what covers a gap from a prior.

That may be the coefficient, the noise, or any factor, whose effects then move off centre together.
A block's target shows the modes that its own factor can make, once the others are centred.

With the other factors held at a draw from one mode, a block's target understates the marginal
density of another mode, in expectation (Jensen's inequality). So a mode that is heavier as seen
from each of its rivals is the heaviest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.gibbs import GibbsBlock
from posteriori.methods.modes.conditional import ConditionalTarget
from posteriori.methods.modes.optimise import maximise

_SHIFTS = (-8.0, -3.0, 3.0, 8.0)  # of one log scale, from which its target is optimised
_SETTLING_SWEEPS = 3
# Scales are in another mode if they differ by so many sds of the draws, and by this much besides.
_APART_IN_SDS = 6.0
_APART = 0.3
_MOST_MODES = 8
# Nats by which a mode must lead: 6 make its rivals negligible, and 6 allow for unlike volumes.
_LEAD = 12.0


class GibbsModes(NamedTuple):
    """A state in each mode, the chains' own first. `heaviest` is None if none clearly leads."""

    states: list[FloatArray]
    heaviest: int | None
    chains_agree: bool


def gibbs_modes(
    blocks: Sequence[GibbsBlock], draws: FloatArray, rng: np.random.Generator
) -> GibbsModes:
    """Search from the last of the `draws`, shaped (chain, draw, state), and from each new mode."""
    search = _Search(blocks, draws, rng)
    for state in draws[:, -1]:
        search.add(state)
    chains_agree = len(search.states) == 1
    for state in search.states:  # the list grows
        search.explore(state)
    states = search.states
    for position, state in enumerate(states):
        rivals = (rival for rival in states if rival is not state)
        if all(search.least_lead(state, rival) > _LEAD for rival in rivals):
            return GibbsModes(states, position, chains_agree)
    return GibbsModes(states, None, chains_agree)


class _Search:
    def __init__(
        self, blocks: Sequence[GibbsBlock], draws: FloatArray, rng: np.random.Generator
    ) -> None:
        self.blocks, self.rng = blocks, rng
        self.scales = slice(blocks[0].target.size)
        self.sd = np.median(draws[..., self.scales].std(1), axis=0)
        self.states: list[FloatArray] = []

    def add(self, state: FloatArray) -> None:
        """Keep the state if it lies in a new mode."""
        if len(self.states) < _MOST_MODES and self._is_new(state[self.scales]):
            self.states.append(state)

    def explore(self, state: FloatArray) -> None:
        """Let each block in turn cover the gap by itself, or fail to."""
        centred = self._with_means(state, np.zeros(len(state)))
        size = self.scales.stop
        starts = state[self.scales] + np.kron(np.array(_SHIFTS)[:, None], np.eye(size))
        for first, block in enumerate(self.blocks):
            target = ConditionalTarget(block.target, _summary(block, centred))
            ends: list[FloatArray] = []
            for start in starts:
                end = _optimised(target, start)
                if self._is_new(end) and all(self._are_apart(end, other) for other in ends):
                    ends.append(end)
            for end in ends:
                self.add(self._settled(centred, end, first))

    def least_lead(self, state: FloatArray, rival: FloatArray) -> float:
        """A lower bound, in nats, for how much higher the state's marginal density is."""
        moved = self._with_means(rival, state)
        moved[self.scales] = state[self.scales]
        return max(self._height(block, moved) - self._height(block, rival) for block in self.blocks)

    def _height(self, block: GibbsBlock, state: FloatArray) -> float:
        return ConditionalTarget(block.target, _summary(block, state))(state[self.scales])[0]

    def _is_new(self, scales: FloatArray) -> bool:
        is_finite = bool(np.isfinite(scales).all())
        return is_finite and all(self._are_apart(scales, old[self.scales]) for old in self.states)

    def _are_apart(self, first: FloatArray, second: FloatArray) -> bool:
        return bool((np.abs(first - second) > _APART_IN_SDS * self.sd + _APART).any())

    def _with_means(self, state: FloatArray, like: FloatArray) -> FloatArray:
        """The state with each column of each factor's effects shifted to the mean in `like`."""
        shifted = state.copy()
        for block in self.blocks:
            for column in block.columns:
                shifted[column] += like[column].mean() - state[column].mean()
        return shifted

    def _settled(self, state: FloatArray, scales: FloatArray, first: int) -> FloatArray:
        """The state after a few sweeps from these scales, which begin with the `first` block."""
        state = state.copy()
        state[self.scales] = scales
        for block in [*self.blocks[first:], *self.blocks[:first]] * _SETTLING_SWEEPS:
            summary = _summary(block, state)
            scales = _optimised(ConditionalTarget(block.target, summary), state[self.scales])
            workspace, effects = block.draw.workspace(), np.empty(len(block.places))
            for_summary, normals = block.draw.inputs(workspace)
            for_summary[:] = summary
            self.rng.standard_normal(out=normals)
            block.draw.bound(scales, effects, workspace)()
            state[self.scales], state[block.places] = scales, effects
        return state


def _summary(block: GibbsBlock, state: FloatArray) -> FloatArray:
    summary = block.target.inputs(block.target.workspace())[0].copy()
    state, workspace = np.ascontiguousarray(state), block.summarise.workspace()
    block.summarise.bound(state, summary, workspace)()
    return summary


def _optimised(target: ConditionalTarget, start: FloatArray) -> FloatArray:
    return maximise(target, start, tolerance=1e-3, most_steps=200).point

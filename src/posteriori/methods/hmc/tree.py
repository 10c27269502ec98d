"""The NUTS trajectory (Hoffman and Gelman 2014), with multinomial sampling (Betancourt 2017).

The tree is built leaf by leaf and without recursion. Checkpoints keep the ends of the subtrees that
the U-turn criterion still needs.
"""

import math

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.compiled import inlined, inner_helper
from posteriori.methods.hmc.leapfrog import DIVERGENT_ENERGY_ERROR, is_reversible, leapfrog, refine
from posteriori.methods.hmc.phase_space import (
    ACCELERATION,
    CHECKPOINT_ROWS,
    CURRENT,
    DIVERGENCE_POSITION,
    GRADIENT,
    JUNCTION,
    MOMENTUM,
    MOVING,
    OTHER_END,
    POSITION,
    PROPOSAL,
    SPARE,
    STATE_ROWS,
    SUBTREE_ENDS,
    SUBTREE_STARTS,
    System,
    copy_point,
    copy_row,
    multiply,
)
from posteriori.methods.sampler import DIVERGENT, UNDEFINED

_GREATEST_LOG_WEIGHT = 600.0  # keeps a sum of weights finite


@inlined
def nuts_trajectory(
    system: System, step_size: float, max_depth: int, rng: np.random.Generator, info: np.void
) -> None:
    """Move `CURRENT` to a point of the trajectory that leaves it with the momentum of `MOVING`."""
    rows, scalars = system.rows, system.scalars
    front, back, spare = MOVING, OTHER_END, SPARE  # the trajectory grows at its front
    copy_point(rows, scalars, CURRENT, front)
    multiply(system.inverse_mass, system.rank, rows, front + GRADIENT, front + ACCELERATION)
    for row in range(STATE_ROWS):
        copy_row(rows, front + row, back + row)
    initial_energy = scalars[CURRENT]["energy"]
    scalars[back]["energy"] = initial_energy

    step = step_size  # negative while the front moves back in time
    weight = 1.0  # Σ exp(initial energy - energy) over the trajectory
    steps = 0
    for depth in range(max_depth):
        if rng.random() < 0.5:
            front, back, step = back, front, -step
        _save_checkpoint(rows, front, JUNCTION)
        is_valid, new_weight, new_steps, front, spare = _build_subtree(
            system, front, spare, step, depth, initial_energy, rng, info
        )
        steps += new_steps
        if not is_valid:
            break
        info["depth"] += 1
        # Progressive sampling, biased towards the new half
        if rng.random() * weight < new_weight:
            copy_point(rows, scalars, PROPOSAL, CURRENT)
        weight += new_weight
        if _is_u_turn(rows, back, front, step):
            break
        if depth and _is_u_turn_across(rows, back, JUNCTION, SUBTREE_STARTS, front, step):
            break
    info["acceptance"] /= steps


@inlined
def _build_subtree(
    system: System,
    front: int,
    spare: int,
    step: float,
    depth: int,
    initial_energy: float,
    rng: np.random.Generator,
    info: np.void,
) -> tuple[bool, float, int, int, int]:
    """Take 2^depth steps from `front`, and leave one of their points in `PROPOSAL`.

    Returns whether the subtree may be used, its weight, the number of steps that were tried, and
    the states that now are the front and spare.
    """
    rows, scalars = system.rows, system.scalars
    total_weight = 0.0
    open_subtrees = 0
    for leaf in range(1 << depth):
        energy = leapfrog(system, front, spare, step, 1)
        weight = math.exp(min(initial_energy - energy, _GREATEST_LOG_WEIGHT))
        info["gradients"] += 1
        # The step size is adapted to the error before refining, by a statistic that is symmetric
        # in its sign.
        info["acceptance"] += 2 * min(1.0, weight) / (1 + weight)

        substeps = refine(system, front, spare, step, info)
        if substeps > 1:
            energy = scalars[spare]["energy"]
            weight = math.exp(min(initial_energy - energy, _GREATEST_LOG_WEIGHT))
        if energy - initial_energy > DIVERGENT_ENERGY_ERROR:
            _record_divergence(rows, front, scalars[spare]["log_density"], info)
            break
        if system.signals["stop"] or not is_reversible(system, spare, step, substeps, info):
            break
        front, spare = spare, front

        total_weight += weight
        if leaf == 0 or rng.random() * total_weight < weight:
            copy_point(rows, scalars, front, PROPOSAL)
        has_turned, open_subtrees = _close_subtrees(rows, leaf, front, open_subtrees, step)
        if has_turned:
            break
    else:
        return True, total_weight, 1 << depth, front, spare
    return False, total_weight, leaf + 1, front, spare


@inlined
def _close_subtrees(
    rows: FloatArray, leaf: int, state: int, open_subtrees: int, step: float
) -> tuple[bool, int]:
    """Whether a subtree that ends at this leaf makes a U-turn, and how many starts are then kept.

    An even leaf begins subtrees. An odd one ends a subtree for each of its trailing 1 bits, from
    the smallest to the largest. The kept starts are a stack, as high as the leaf has 1 bits.
    """
    closed = 0
    while (leaf >> closed) & 1:
        start = SUBTREE_STARTS + CHECKPOINT_ROWS * (open_subtrees - closed - 1)
        if _is_u_turn(rows, start, state, step):
            return True, open_subtrees
        first_half_end = SUBTREE_ENDS + CHECKPOINT_ROWS * closed
        second_half_start = start + CHECKPOINT_ROWS
        if closed and _is_u_turn_across(
            rows, start, first_half_end, second_half_start, state, step
        ):
            return True, open_subtrees
        closed += 1
    if closed:
        _save_checkpoint(rows, state, SUBTREE_ENDS + CHECKPOINT_ROWS * closed)
    else:
        _save_checkpoint(rows, state, SUBTREE_STARTS + CHECKPOINT_ROWS * open_subtrees)
    return False, open_subtrees + 1 - closed


@inner_helper
def _is_u_turn(rows: FloatArray, earlier: int, later: int, step: float) -> bool:
    """Whether going on from either of two states or checkpoints would bring them closer."""
    at_earlier = at_later = 0.0
    for i in range(rows.shape[1]):
        gap = rows[later + POSITION, i] - rows[earlier + POSITION, i]
        at_earlier += gap * rows[earlier + MOMENTUM, i]
        at_later += gap * rows[later + MOMENTUM, i]
    return at_earlier * step < 0 or at_later * step < 0


@inlined
def _is_u_turn_across(
    rows: FloatArray, start: int, first_half_end: int, second_half_start: int, end: int, step: float
) -> bool:
    """Stan's two further checks: each half of a tree, with the nearest point of the other."""
    if _is_u_turn(rows, start, second_half_start, step):
        return True
    return _is_u_turn(rows, first_half_end, end, step)


@inner_helper
def _save_checkpoint(rows: FloatArray, state: int, checkpoint: int) -> None:
    copy_row(rows, state + POSITION, checkpoint + POSITION)
    copy_row(rows, state + MOMENTUM, checkpoint + MOMENTUM)


@inner_helper
def _record_divergence(rows: FloatArray, start: int, log_density: float, info: np.void) -> None:
    """Note where a step began that exploded. One that met a wall of the support does not count."""
    if log_density != -np.inf:
        info["divergence"] = UNDEFINED if math.isnan(log_density) else DIVERGENT
        copy_row(rows, start + POSITION, DIVERGENCE_POSITION)

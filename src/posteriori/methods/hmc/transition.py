"""One chain in compiled code: which move makes each draw.

By default every draw is a NUTS trajectory. Where the warm-up finds the target near a Gaussian, most
are made by independence Metropolis steps or by split HMC, and the trajectories between them look
after the tails. Each move leaves the target invariant, and their order is fixed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray
from posteriori.methods.compiled import Pointers, borrowed, call_target, entry_point, inlined
from posteriori.methods.hmc.independence import propose_independently
from posteriori.methods.hmc.phase_space import (
    CURRENT,
    DEVIATION,
    GRADIENT,
    MOVING,
    POSITION,
    RESTORING_FORCE,
    Approximation,
    System,
    copy_point,
    multiply,
    refresh_momentum,
)
from posteriori.methods.hmc.split_hmc import propose_by_split_hmc
from posteriori.methods.hmc.step_size import adapt_step_size, jittered
from posteriori.methods.hmc.tree import nuts_trajectory
from posteriori.methods.sampler import chain_record

# One draw in so many is a trajectory, where the others are made by the cheaper move.
INDEPENDENCE_CYCLE = 10
SPLIT_HMC_CYCLE = 5

TUNING = chain_record(
    step_size=float,
    target_acceptance=float,
    adaptations=float,  # of the step size so far; the more, the smaller the next
    independence_steps=np.int64,  # that make one draw; 0 for none
    uses_split_hmc=np.bool_,
    split_moves_before=np.int64,
    split_step_size=float,
    split_time=float,  # the mean integration time; the Gaussian's period is 2π
)

# What is recorded of each draw. Users see these names in `solution.statistics`.
INFO = np.dtype(
    [
        ("log_density", float),
        ("energy", float),
        ("acceptance", float),
        ("step", float),
        ("gradients", float),
        ("depth", float),  # 0 for a draw that no trajectory made
        ("divergence", float),
    ],
    align=True,
)


@entry_point
def run_chain(
    target: Pointers,
    inverse_mass: FloatArray,
    momentum_scale: FloatArray,
    mass: FloatArray,
    rank: int,
    mean: FloatArray,
    rows: FloatArray,
    scalars: NDArray[np.void],
    tuning: np.void,
    max_depth: int,
    rng: np.random.Generator,
    position: FloatArray,
    draws: FloatArray,
    gradients: FloatArray,
    infos: NDArray[np.void],
    signals: np.void,
) -> None:
    """Fill `draws` and the zeroed `infos`, moving `position`.

    If `gradients` has rows, fill it too and adapt the step size.
    """
    # The moves read these fields at every step, and should not count references each time.
    system = System(
        target, borrowed(inverse_mass), rank, borrowed(rows), borrowed(scalars), signals
    )
    approximation = Approximation(borrowed(mean), borrowed(mass), borrowed(momentum_scale))
    size = len(position)
    for i in range(size):
        rows[CURRENT + POSITION, i] = position[i]
    scalars[CURRENT]["log_density"] = call_target(
        target, rows, CURRENT + POSITION, rows, CURRENT + GRADIENT
    )
    for draw in range(len(draws)):
        _transition(system, approximation, tuning, max_depth, draw, rng, infos[draw])
        if signals["stop"]:
            return
        for i in range(size):
            draws[draw, i] = position[i] = rows[CURRENT + POSITION, i]
        if len(gradients):
            for i in range(size):
                gradients[draw, i] = rows[CURRENT + GRADIENT, i]
            adapt_step_size(tuning, infos[draw]["acceptance"])
        signals["done"] += 1


@inlined
def _transition(
    system: System,
    approximation: Approximation,
    tuning: np.void,
    max_depth: int,
    draw: int,
    rng: np.random.Generator,
    info: np.void,
) -> None:
    """Move `CURRENT` to the draw of this number, and describe the move in `info`."""
    if tuning["independence_steps"] and draw % INDEPENDENCE_CYCLE:
        metropolis_steps = tuning["independence_steps"]
    elif tuning["uses_split_hmc"] and draw % SPLIT_HMC_CYCLE:
        metropolis_steps = 1
    else:
        metropolis_steps = 0

    kinetic = 0.0
    for _ in range(metropolis_steps + tuning["split_moves_before"]):
        kinetic = refresh_momentum(system, approximation.momentum_scale, rng)
        acceptance = _metropolis_step(system, approximation, tuning, kinetic, rng, info)
        if metropolis_steps:
            info["acceptance"] += acceptance / metropolis_steps
    if not metropolis_steps:
        kinetic = refresh_momentum(system, approximation.momentum_scale, rng)
    current = system.scalars[CURRENT]
    current["energy"] = kinetic - current["log_density"]
    step_size = jittered(tuning["step_size"], rng)
    if not metropolis_steps:
        nuts_trajectory(system, step_size, max_depth, rng, info)

    info["log_density"] = current["log_density"]
    info["energy"] = current["energy"]
    info["step"] = tuning["step_size"]


@inlined
def _metropolis_step(
    system: System,
    approximation: Approximation,
    tuning: np.void,
    kinetic: float,
    rng: np.random.Generator,
    info: np.void,
) -> float:
    """Accept or reject a proposal by the cheaper move, and return the acceptance probability."""
    rows, mean = system.rows, approximation.mean
    for i in range(len(mean)):
        rows[DEVIATION, i] = rows[CURRENT + POSITION, i] - mean[i]
    multiply(approximation.mass, system.rank, rows, DEVIATION, RESTORING_FORCE)

    if tuning["independence_steps"]:
        log_ratio = propose_independently(system, mean, kinetic)
        info["gradients"] += 1
    else:
        time = tuning["split_time"] * (0.5 + rng.random())
        steps = 1 + int(time / tuning["split_step_size"] - 0.5)
        step_size = jittered(tuning["split_step_size"], rng)
        log_ratio = propose_by_split_hmc(system, mean, step_size, steps, kinetic)
        info["gradients"] += steps

    probability = 0.0 if math.isnan(log_ratio) else math.exp(min(log_ratio, 0.0))
    if rng.random() < probability:
        copy_point(rows, system.scalars, MOVING, CURRENT)
    return probability

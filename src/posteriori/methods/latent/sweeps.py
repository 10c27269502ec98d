"""One chain in compiled code: split HMC on z, and elliptical slice steps on the hyperparameters.

Split HMC (Shahbaba, Lan, Johnson and Neal 2014) follows the motion under the standard normal
density exactly, and needs no new factor on its way. A slice step (Murray, Adams and MacKay 2010)
needs a factor for each trial, but no gradient of it.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori import methods, sparse
from posteriori.arrays import FloatArray
from posteriori.jit import entry_point, inner_helper
from posteriori.methods.hmc.step_size import adapt_step_size
from posteriori.methods.latent.copula import Copula, partner, transform
from posteriori.methods.latent.whitening import (
    Layout,
    Quadratic,
    Room,
    condition,
    evaluate,
    residual_force,
)
from posteriori.methods.sampler import DIVERGENT, UNDEFINED, chain_record

TUNING = chain_record(
    step_size=float,
    target_acceptance=float,
    adaptations=float,  # of the step size so far; 0 or less leaves it as it is
    # Averages, whose fractions are carried over
    sweeps=float,  # for each draw; at least 1
    sweeps_owed=float,
    slice_steps=float,  # in a sweep
    slice_steps_owed=float,
)

# What is recorded of each draw. Users see these names in `solution.statistics`.
INFO = np.dtype(
    [
        ("log_density", float),
        ("acceptance", float),
        ("step", float),
        ("gradients", float),
        ("factorisations", float),
        ("divergence", float),
    ],
    align=True,
)

_TIME = math.pi / 2  # of a trajectory: a quarter turn, which under a Gaussian forgets the start
_MOST_STEPS = 64
_DIVERGENT_ERROR = 1000.0  # nats, as in Stan
# One trajectory in so many takes smaller steps, to leave places that are too stiff for the others.
_CAUTIOUS_SHARE = 0.05
_CAUTIOUS_STEP = 0.4
_MOST_TRIALS = 60  # of a slice step, whose range has by then shrunk to rounding


def _calling_sparse(function: Callable[..., float]) -> Callable[..., float]:
    """An entry point whose cache also follows the other folders of compiled code that it calls."""
    folders = (Path(package.__path__[0]) for package in (methods, sparse))
    return entry_point(function, *folders)


class State(NamedTuple):
    """A chain's position, with room for a move from it."""

    z: FloatArray  # 0 for the constraints
    u: FloatArray  # the hyperparameters' normal values in the copula
    earlier_z: FloatArray
    momentum: FloatArray
    ellipse: FloatArray  # two rows, which span it
    divergence_position: FloatArray


@_calling_sparse
def run_chain(
    layout: Layout,
    quadratic: Quadratic,
    copula: Copula,
    room: Room,
    state: State,
    tuning: np.void,
    rng: np.random.Generator,
    draws: FloatArray,
    infos: NDArray[np.void],
    signals: np.void,
) -> float:
    """Fill `draws` and the zeroed `infos`, from the state's z and the room's hyperparameters.

    Gives the log density of the last z and hyperparameters, whose point stays in the room.
    """
    log_jacobian = condition(layout, quadratic, room)
    log_density = evaluate(layout, room, state.z)
    for draw in range(len(draws)):
        info, sweeps = infos[draw], 0
        tuning["sweeps_owed"] += tuning["sweeps"]
        while tuning["sweeps_owed"] >= 1:
            tuning["sweeps_owed"] -= 1
            sweeps += 1
            tuning["slice_steps_owed"] += tuning["slice_steps"]
            log_density = _trajectory(layout, room, state, tuning, log_density, rng, info)
            while tuning["slice_steps_owed"] >= 1:
                tuning["slice_steps_owed"] -= 1
                log_jacobian, log_density = _slice_step(
                    layout, quadratic, copula, room, state, log_jacobian + log_density, rng, info
                )
            if signals["stop"]:
                return math.nan
        for i in range(draws.shape[1]):
            draws[draw, i] = room.point[0, i]
        info["log_density"] = log_jacobian + log_density
        info["acceptance"] /= sweeps
        info["step"] = tuning["step_size"]
        if tuning["adaptations"] > 0:
            adapt_step_size(tuning, info["acceptance"])
        signals["done"] += 1
    return log_jacobian + log_density


@inner_helper
def _trajectory(
    layout: Layout,
    room: Room,
    state: State,
    tuning: np.void,
    log_density: float,
    rng: np.random.Generator,
    info: np.void,
) -> float:
    """Move z, which was the last to be evaluated, and give its log density."""
    z, momentum, force = state.z, state.momentum, room.vector
    longest = tuning["step_size"] * (_CAUTIOUS_STEP if rng.random() < _CAUTIOUS_SHARE else 1.0)
    steps = max(1, min(int(_TIME / longest + rng.random()), _MOST_STEPS))
    step = min(_TIME / steps, 2 * longest) * (0.9 + 0.2 * rng.random())
    cos, sin = math.cos(step), math.sin(step)
    # Kicks add up a force of frequency w too weakly, by a share (w step)² / 12. Where the density
    # is skewed w is 1 or 3, and this much more makes the least error. Any strength is exact.
    strength = step * (1 + min(step, 1.0) ** 2 / 4)

    residual_force(layout, room, z)
    error = log_density
    for i in range(len(z)):
        state.earlier_z[i] = z[i]
        momentum[i] = rng.standard_normal() if layout.signs[i] > 0 else 0.0
        error -= momentum[i] * momentum[i] / 2
    reached = log_density
    for taken in range(steps):
        kick = strength if taken else strength / 2
        for i in range(len(z)):
            kicked = momentum[i] + kick * force[i]
            z[i], momentum[i] = z[i] * cos + kicked * sin, kicked * cos - z[i] * sin
        reached = evaluate(layout, room, z)
        info["gradients"] += 1
        if not math.isfinite(reached):
            break
        residual_force(layout, room, z)
    for i in range(len(z)):
        error += (momentum[i] + strength / 2 * force[i]) ** 2 / 2
    error -= reached

    probability = 0.0 if math.isnan(error) else math.exp(min(-error, 0.0))
    info["acceptance"] += probability
    if rng.random() < probability:
        return reached
    for i in range(len(z)):
        z[i] = state.earlier_z[i]
    diverges = not error < _DIVERGENT_ERROR
    if diverges or tuning["slice_steps_owed"] < 1:  # else a slice step will evaluate it anyway
        evaluate(layout, room, z)
        info["gradients"] += 1
    if diverges:
        info["divergence"] = UNDEFINED if math.isnan(reached) else DIVERGENT
        for i in range(len(state.divergence_position)):
            state.divergence_position[i] = room.point[0, i]
    return log_density


@inner_helper
def _slice_step(
    layout: Layout,
    quadratic: Quadratic,
    copula: Copula,
    room: Room,
    state: State,
    present: float,
    rng: np.random.Generator,
    info: np.void,
) -> tuple[float, float]:
    """Move the hyperparameters at fixed z. Gives the new log Jacobian and the log density."""
    u, ellipse, point = state.u, state.ellipse, room.hyperparameters[0]
    level = present + transform(copula, u, point, layout.hyperparameters)
    level += math.log(1 - rng.random())
    for k in range(len(u)):
        ellipse[0, k], ellipse[1, k] = u[k], partner(u[k], rng)
    angle = 2 * math.pi * rng.random()
    lowest, highest = angle - 2 * math.pi, angle
    log_jacobian = log_density = math.nan
    for trial in range(_MOST_TRIALS + 1):
        if trial == _MOST_TRIALS:
            angle = 0.0
        for k in range(len(u)):
            u[k] = ellipse[0, k] * math.cos(angle) + ellipse[1, k] * math.sin(angle)
        weight = transform(copula, u, point, layout.hyperparameters)
        log_jacobian = condition(layout, quadratic, room)
        log_density = evaluate(layout, room, state.z)
        info["factorisations"] += 1
        info["gradients"] += 1
        if level < log_jacobian + log_density + weight < math.inf:
            break
        if math.isnan(log_density) and math.isfinite(log_jacobian):
            info["divergence"] = UNDEFINED
            for i in range(len(state.divergence_position)):
                state.divergence_position[i] = room.point[0, i]
        if angle < 0:
            lowest = angle
        else:
            highest = angle
        angle = lowest + (highest - lowest) * rng.random()
    return log_jacobian, log_density

"""One chain in compiled code: split HMC on z, and Metropolis steps on the hyperparameters.

Split HMC (Shahbaba, Lan, Johnson and Neal 2014) follows the motion under the standard normal
density exactly, and needs no new factor on its way. A short trajectory hands some momentum on to
the next (Horowitz 1991). A Metropolis step needs one factor, but no gradient of it. It may be
merged into a step of a trajectory, and then shares that step's gradient and the trajectory's fate.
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
from posteriori.methods.hmc.step_size import adapt_step_size, jittered
from posteriori.methods.latent.copula import Copula, propose, transform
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
    adaptations=float,  # so far; at 0 the step size and the angle stay as they are
    angle=float,  # of a Metropolis step; a quarter turn gives an independent proposal
    merges=float,  # 1 if a trajectory takes a Metropolis step in, and else 0
    caution=float,  # the relative size of this sweep's steps
    # Averages, whose fractions are carried over
    sweeps=float,  # for each draw; at least 1
    sweeps_owed=float,
    duration=float,  # of a sweep's trajectory, up to a quarter turn; it has at least one step
    metropolis_steps=float,  # in a sweep
    metropolis_steps_owed=float,
)

# The slot of the chain's map in its room, and the terms of its log density
STANDING = chain_record(slot=np.int64, log_density=float, log_jacobian=float, log_copula=float)

# What is recorded of each draw. Users see these names in `solution.statistics`.
INFO = np.dtype(
    [
        ("log_density", float),
        ("acceptance", float),  # of its trajectories
        ("step", float),
        ("gradients", float),
        ("factorisations", float),  # one for each proposal of the hyperparameters
        ("accepted_proposals", float),
        ("divergence", float),
    ],
    align=True,
)

QUARTER_TURN = math.pi / 2  # after which the motion under a Gaussian has forgotten its start
WIDEST_ANGLE = 1.7  # a little more, so that accepted proposals make up for rejected ones
_MOST_STEPS = 64  # of a trajectory
_DIVERGENT_ERROR = 1000.0  # nats, as in Stan
# This share of the trajectories takes steps of this relative size, to leave stiff places.
# They take in no Metropolis step, which in such a place would fail too.
_CAUTIOUS_SHARE = 0.08
_CAUTIOUS_STEP = 0.4
# Where fewer Metropolis steps than this are accepted, shorter ones go further.
LEAST_METROPOLIS_ACCEPTANCE = 0.28
_ANGLE_GAIN = 1.5  # of its first adaptation; the n-th has this over √n


def _calling_sparse(function: Callable[..., float]) -> Callable[..., float]:
    """An entry point whose cache also follows the other folders of compiled code that it calls."""
    folders = (Path(package.__path__[0]) for package in (methods, sparse))
    return entry_point(function, *folders)


class State(NamedTuple):
    """A chain's position, with room for a move from it."""

    z: FloatArray  # 0 for the constraints
    u: FloatArray  # the hyperparameters' independent values in the copula
    momentum: FloatArray
    force: FloatArray
    point: FloatArray  # of the target
    proposed_z: FloatArray
    proposed_u: FloatArray
    proposed_momentum: FloatArray
    divergence_position: FloatArray
    standing: np.void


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
    """Fill `draws` and the zeroed `infos`, from the state's z, u and point.

    Gives the log density of the last z and hyperparameters, whose point stays in the state.
    """
    standing = state.standing
    standing["slot"] = 0
    standing["log_copula"] = transform(copula, state.u, room.hyperparameters)
    for k in range(len(state.u)):
        room.hyperparameters[k] = state.point[layout.hyperparameters[k]]
    standing["log_jacobian"] = condition(layout, quadratic, room, 0)
    standing["log_density"] = evaluate(layout, room, 0, state.z)
    _copy(room.point[0], state.point)
    if len(draws):
        residual_force(layout, room, 0, state.z)
        _copy(room.vector, state.force)
    for draw in range(len(draws)):
        info, sweeps = infos[draw], 0
        tuning["sweeps_owed"] += tuning["sweeps"]
        while tuning["sweeps_owed"] >= 1:
            tuning["sweeps_owed"] -= 1
            sweeps += 1
            tuning["metropolis_steps_owed"] += tuning["metropolis_steps"]
            is_cautious = rng.random() < _CAUTIOUS_SHARE
            tuning["caution"] = _CAUTIOUS_STEP if is_cautious else 1.0
            merges, moves_z = tuning["merges"] > 0 and not is_cautious, True
            while moves_z or tuning["metropolis_steps_owed"] >= 1:
                moves_u = tuning["metropolis_steps_owed"] >= 1
                moves_u &= merges or not moves_z
                tuning["metropolis_steps_owed"] -= moves_u
                _move(layout, quadratic, copula, room, state, tuning, rng, info, moves_z, moves_u)
                moves_z = False
            if signals["stop"]:
                return math.nan
        _copy(state.point, draws[draw])
        info["log_density"] = standing["log_jacobian"] + standing["log_density"]
        info["acceptance"] /= sweeps
        info["step"] = tuning["step_size"]
        if tuning["adaptations"] > 0:
            adapt_step_size(tuning, info["acceptance"])
            _adapt_angle(tuning, info)
        signals["done"] += 1
    return float(standing["log_jacobian"] + standing["log_density"])


@inner_helper
def _move(
    layout: Layout,
    quadratic: Quadratic,
    copula: Copula,
    room: Room,
    state: State,
    tuning: np.void,
    rng: np.random.Generator,
    info: np.void,
    moves_z: bool,
    moves_u: bool,
) -> None:
    """Propose a trajectory of z, new hyperparameters, or both; and accept or reject all of it."""
    standing, z, momentum = state.standing, state.proposed_z, state.proposed_momentum
    slot, log_density = standing["slot"], standing["log_density"]
    log_jacobian, log_copula = standing["log_jacobian"], standing["log_copula"]
    log_ratio = -(log_density + log_jacobian - log_copula)
    _copy(state.z, z)
    _copy(state.point, room.point[0])
    steps, step, is_far = 1, 0.0, False
    if moves_z:
        steps, step = _steps_of_trajectory(tuning, rng)
        log_ratio += _refresh(state.momentum, layout.signs, tuning["duration"], rng)
        _copy(state.momentum, momentum)
        _copy(state.force, room.vector)
    # Kicks add up a force of frequency w too weakly, by a share (w step)² / 12. Where the density
    # is skewed w is 1 or 3, and this much more makes the least error. Any strength is exact.
    strength = step * (1 + min(step, 1.0) ** 2 / 4)
    # Any step is as likely as its mirror image, which keeps the move reversible.
    step_with_proposal = int(steps * rng.random()) if moves_u else -1

    for taken in range(steps):
        if moves_z:
            _kick_and_turn(z, momentum, room.vector, strength if taken else strength / 2, step)
        if taken == step_with_proposal:
            slot = 1 - slot
            is_far = propose(state.u, tuning["angle"], rng, state.proposed_u)
            log_copula = transform(copula, state.proposed_u, room.hyperparameters)
            log_jacobian = condition(layout, quadratic, room, slot)
            info["factorisations"] += 1
        log_density = evaluate(layout, room, slot, z)
        info["gradients"] += 1
        if not math.isfinite(log_density):
            break
        if moves_z:
            residual_force(layout, room, slot, z)
    if moves_z:
        log_ratio -= _kick_and_turn(z, momentum, room.vector, strength / 2, 0.0)
    log_ratio += log_density + log_jacobian - log_copula

    probability = math.exp(min(log_ratio, 0.0)) if math.isfinite(log_ratio) else 0.0
    info["acceptance"] += probability * moves_z
    if rng.random() < probability:
        standing["slot"], standing["log_density"] = slot, log_density
        standing["log_jacobian"], standing["log_copula"] = log_jacobian, log_copula
        if moves_u:
            info["accepted_proposals"] += 1
            _copy(state.proposed_u, state.u)
        if moves_z:
            _copy(z, state.z)
            _copy(momentum, state.momentum)
        else:
            residual_force(layout, room, slot, z)
        _copy(room.vector, state.force)
        _copy(room.point[0], state.point)
        return

    if moves_z:  # momentum that is kept must turn back after a rejection
        for i in range(len(z)):
            state.momentum[i] = -state.momentum[i]
    is_undefined = math.isnan(log_density) and math.isfinite(log_jacobian)
    diverges = moves_z and not is_far and not log_ratio > -_DIVERGENT_ERROR
    if is_undefined or diverges:
        info["divergence"] = UNDEFINED if is_undefined else DIVERGENT
        _copy(state.point if moves_z else room.point[0], state.divergence_position)


@inner_helper
def _steps_of_trajectory(tuning: np.void, rng: np.random.Generator) -> tuple[int, float]:
    """Their number, and their size."""
    longest = min(tuning["step_size"], QUARTER_TURN) * tuning["caution"]
    steps = max(1, min(int(tuning["duration"] / longest + rng.random()), _MOST_STEPS))
    return steps, jittered(longest, rng)


@inner_helper
def _refresh(
    momentum: FloatArray, signs: FloatArray, duration: float, rng: np.random.Generator
) -> float:
    """Renew as much of the momentum as a trajectory renews of z. Gives the kinetic energy."""
    kept, renewed = math.cos(duration), math.sin(duration)
    squares = 0.0
    for i in range(len(momentum)):
        if signs[i] > 0:
            momentum[i] = kept * momentum[i] + renewed * rng.standard_normal()
            squares += momentum[i] * momentum[i]
    return squares / 2


@inner_helper
def _kick_and_turn(
    z: FloatArray, momentum: FloatArray, force: FloatArray, kick: float, turn: float
) -> float:
    """Gives the kinetic energy between the two."""
    cos, sin = math.cos(turn), math.sin(turn)
    squares = 0.0
    for i in range(len(z)):
        kicked = momentum[i] + kick * force[i]
        squares += kicked * kicked
        z[i], momentum[i] = z[i] * cos + kicked * sin, kicked * cos - z[i] * sin
    return squares / 2


@inner_helper
def _adapt_angle(tuning: np.void, info: np.void) -> None:
    """One Robbins-Monro update of its logarithm."""
    surplus = info["accepted_proposals"] - LEAST_METROPOLIS_ACCEPTANCE * info["factorisations"]
    factor = math.exp(_ANGLE_GAIN / math.sqrt(tuning["adaptations"]) * surplus)
    tuning["angle"] = min(tuning["angle"] * factor, WIDEST_ANGLE)


@inner_helper
def _copy(source: FloatArray, target: FloatArray) -> None:
    """As far as both reach; a room's point is longer by its spare coordinate."""
    for i in range(min(len(source), len(target))):
        target[i] = source[i]

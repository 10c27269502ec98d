"""The map from standard normal values to effects, under the likelihood's quadratic at a pilot.

Effects that are whitened together form one `GaussianSystem`. Its Hessian has a small block for each
group of one factor, bordered by a few shared effects, and is measured by finite differences.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node
from posteriori.graph.labels import with_labels
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.gaussian.blocks import EffectBlock
from posteriori.reductions.gaussian.limits import MAX_EFFECTS_PER_GROUP, Unsuitable
from posteriori.reductions.gaussian.ridge import RidgeSystem, ridge_block
from posteriori.reductions.gaussian.sufficient_statistics import statistics_of_curvature
from posteriori.reductions.gaussian.system import GaussianSystem
from posteriori.reductions.reparameterisation.pilot import Pilot

# The scale of a factor with so few groups is so uncertain that its overlap with the intercept and
# with other factors changes from draw to draw. Such factors are whitened jointly.
_FEW_GROUPS = 18
# Elements that are whitened jointly, which takes a dense Cholesky factor at every gradient.
MOST_SHARED = 64
# The same for a multivariate normal vector, whose prior takes such a factor anyway.
_MOST_CORRELATED = 300
_JOINT_COST = 2.5  # instructions per n³, to whiten n elements jointly
_STEP_COST = 5000  # instructions of a leapfrog step beside its gradient
# Groups count as separate if their blocks change by this share at most when others move too.
_SEPARATE = 0.2
# Blocks of groups that interact are of use if their sd over probes is this share at most.
_STEADY = 0.4
_PROBES = 4


class Whitening(NamedTuple):
    """Each effect's standard value, as an expression of the sampler's coordinates."""

    standard_values: dict[Effect, Node]
    log_jacobians: list[Node]

    def deviations(self) -> dict[Node, Node]:
        """The expression for each effect's deviation."""
        return {
            effect.deviation: effect.from_standard(value)
            for effect, value in self.standard_values.items()
        }


class _Factor(NamedTuple):
    """Effects of the same groups, and their blocks of the curvature: (group, effect, effect)."""

    effects: list[Effect]
    curvature: FloatArray


_NO_FACTOR = _Factor([], np.zeros((0, 0, 0)))


def whitening(systems: Sequence[GaussianSystem], normals: dict[Effect, Node]) -> Whitening:
    """The map that the systems give. An effect that is in none of them is non-centred."""
    standard_values = {effect: with_labels(z, [None] * z.ndim) for effect, z in normals.items()}
    log_jacobians = []
    for system in systems:
        values, log_jacobian = system.standard_values(normals)
        standard_values |= {effect: as_node(value) for effect, value in values.items()}
        log_jacobians.append(as_node(log_jacobian))
    return Whitening(standard_values, log_jacobians)


def gaussian_systems(pilot: Pilot, effects: Sequence[Effect]) -> list[GaussianSystem]:
    """One system for the shared effects with the largest factor, and one for each other factor."""
    shared = [effect for effect in effects if effect.is_fixed]
    pending, ungrouped = _by_grouping([effect for effect in effects if not effect.is_fixed])
    pending.sort(key=_size, reverse=True)
    # Whitening jointly may take about as long as the rest of a leapfrog step, and no longer.
    affordable = int(min(np.cbrt((pilot.kernel.cost + _STEP_COST) / _JOINT_COST), MOST_SHARED))
    separate: list[_Factor] = []
    interacting: list[_Factor] = []
    while pending:
        members = pending.pop(0)
        curvature, groups_are_separate = _group_curvature(pilot, members)
        fits_in_shared = _size(shared) + _size(members) <= affordable
        if curvature is not None and groups_are_separate:
            is_minor = bool(separate) and len(members[0].deviation) <= _FEW_GROUPS
            if is_minor and fits_in_shared:
                shared += members
            else:
                separate.append(_Factor(members, curvature))
        elif curvature is not None and not fits_in_shared:
            interacting.append(_Factor(members, curvature))
        elif len(members) > 1:  # as when one team's attack meets another's defence
            pending += [[effect] for effect in members]
        else:
            ungrouped += members
    for effect in sorted(ungrouped, key=lambda effect: effect.size):
        is_correlated_vector = effect.correlated and effect.deviation.ndim == 1
        limit = _MOST_CORRELATED if is_correlated_vector else MOST_SHARED
        if _size(shared) + effect.size <= limit:
            shared.append(effect)

    largest, *smaller = separate or [_NO_FACTOR]
    try:
        main_system = _system(pilot, largest, shared)
    except Unsuitable:
        main_system = _system(pilot, largest, [])
    return [main_system, *(_system(pilot, factor, []) for factor in smaller + interacting)]


def _size(effects: Sequence[Effect]) -> int:
    return sum(effect.size for effect in effects)


def _by_grouping(effects: Sequence[Effect]) -> tuple[list[list[Effect]], list[Effect]]:
    """Lists of effects that may belong to the same groups, and the effects without groups."""
    factors: list[list[Effect]] = []
    ungrouped = []
    for effect in effects:
        node = effect.unknown.symbol
        # The last axis of a correlated effect is not one of groups.
        has_group_axis = node.ndim == 2 or (node.ndim == 1 and not effect.correlated)
        if not has_group_axis or node.size > MAX_EFFECTS_PER_GROUP * len(node):
            ungrouped.append(effect)
            continue
        for members in factors:
            has_room = _size(members) + effect.size <= MAX_EFFECTS_PER_GROUP * len(node)
            if has_room and _grouping(members[0]) == _grouping(effect):
                members.append(effect)
                break
        else:
            factors.append([effect])
    return factors, ungrouped


def _grouping(effect: Effect) -> tuple[int, str | None]:
    """The number of groups, and the column that labels them."""
    node = effect.unknown.symbol
    labels = node.labels[0] if node.labels else None
    return len(node), labels.name if labels else None


def _group_places(pilot: Pilot, members: Sequence[Effect]) -> IntArray:
    """Positions in the pilot's point, shaped (group, effect)."""
    places: Mapping[Node, IntArray] = pilot.coordinates.places
    tables = [places[effect.deviation].reshape(len(effect.deviation), -1) for effect in members]
    return np.hstack(tables) if tables else np.zeros((0, 0), dtype=int)


def _group_curvature(pilot: Pilot, members: Sequence[Effect]) -> tuple[FloatArray | None, bool]:
    """Each group's block of the curvature, and whether the groups are separate.

    All groups are moved at once. If they interact, other directions give other blocks. Where each
    meets many others, as players do, the average over random signs (Hutchinson's estimate) still
    serves. Where it is too noisy, None stands for the blocks.
    """
    places, rng = _group_places(pilot, members), np.random.default_rng(0)

    def probe(signs: FloatArray) -> FloatArray:
        columns = [pilot.curvature(column, signs)[places] for column in places.T]
        return np.stack(columns, -1) * signs[:, None, None]

    def random_probe() -> FloatArray:
        return probe(np.where(rng.permutation(len(places)) % 2, 1.0, -1.0))

    in_step, first = probe(np.ones(len(places))), random_probe()
    if np.linalg.norm(in_step - first) <= _SEPARATE * np.linalg.norm(in_step):
        return in_step, True
    probes = np.array([first, *(random_probe() for _ in range(_PROBES - 1))])
    mean = probes.mean(0)
    is_steady = np.linalg.norm(probes.std(0)) <= _STEADY * np.linalg.norm(mean)
    return (mean if is_steady else None), False


def _system(pilot: Pilot, factor: _Factor, shared: Sequence[Effect]) -> GaussianSystem:
    """The system of a factor and shared effects; each shared element costs one more probe."""
    group_places = _group_places(pilot, factor.effects)
    shared_places = pilot.places(effect.deviation for effect in shared)
    shared_size = len(shared_places)
    cross_curvature = np.empty((*group_places.shape, shared_size))
    shared_curvature = np.empty((shared_size, shared_size))
    for k in range(shared_size):
        column = pilot.curvature(shared_places[k : k + 1])
        cross_curvature[..., k] = column[group_places]
        shared_curvature[k] = column[shared_places]
    gradient = np.nan_to_num(pilot.gradient(pilot.point), posinf=0.0, neginf=0.0)
    statistics = statistics_of_curvature(
        factor.curvature,
        cross_curvature,
        shared_curvature,
        (pilot.point[group_places], pilot.point[shared_places]),
        (gradient[group_places], gradient[shared_places]),
    )
    shared_blocks = [EffectBlock(effect) for effect in shared]
    if not factor.effects and (ridge := ridge_block(shared_blocks, shared_size, shared_size)):
        return RidgeSystem(statistics, ridge, shared_blocks)
    group_blocks = [EffectBlock(effect) for effect in factor.effects]
    return GaussianSystem(statistics, group_blocks, shared_blocks)

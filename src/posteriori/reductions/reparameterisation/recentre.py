"""Choosing each group's centring from its data, where effects cannot be integrated out.

The likelihood is replaced by its quadratic at a pilot fit. Under that stand-in the effects are
Gaussian given their scales, and a map takes standard normal values to them. A chain then moves in
those values. The map is exact whatever the pilot found: a group without data comes out non-centred,
and one with many rows centred.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.distributions import Flat
from posteriori.errors import listed
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in
from posteriori.graph.labels import with_labels
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.effects import Effect, effect_of, in_deviations
from posteriori.reductions.analysis.mixtures import component_parameters
from posteriori.reductions.analysis.noncentred import centred, scaled_effects
from posteriori.reductions.gaussian.blocks import EffectBlock
from posteriori.reductions.gaussian.limits import MAX_EFFECTS_PER_GROUP, Unsuitable
from posteriori.reductions.gaussian.ridge import RidgeSystem, ridge_block
from posteriori.reductions.gaussian.sufficient_statistics import statistics_of_curvature
from posteriori.reductions.gaussian.system import GaussianSystem
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.reparameterisation.pilot import Pilot
from posteriori.reductions.restoring import restorer

# The scale of a factor with few groups is so uncertain that its overlap with the intercept and
# with other factors changes from draw to draw. Such factors are whitened jointly.
_FEW_GROUPS = 18
_MOST_SHARED, _MOST_CORRELATED = 64, 300
_JOINT_COST, _STEP_COST = 2.5, 5000  # instructions: per n³, and of a step beside its gradient
_PILOT_ROUNDS, _SMALL = 4, 12_000


def recentre(model: Model) -> Reduction | None:
    """The model in standardised effects, if an unknown spread of a prior may make a funnel."""
    components = component_parameters(model := replace(model, recorded={}))
    if scaled := [x for x in scaled_effects(model) if x.standard.symbol not in components]:
        model = centred(model, scaled)
    effects, scales = _effects_and_scales(model, components)
    if all(each.is_fixed for each in effects):
        return None
    values = in_deviations(effects)
    rest = model.substituted(values)
    others = tuple(each for each in rest.unknowns if each.symbol not in {s.symbol for s in scales})
    pilot = Pilot(rest, effects, scales)
    normals = {
        each: symbol("z", each.deviation.shape, each.unknown.symbol.labels) for each in effects
    }
    try:
        standard, terms = _fitted_map(pilot, normals)
    except (Unsuitable, np.linalg.LinAlgError):
        standard, terms = _map([], normals)
    # In so small a model the metric undoes the correlations for less than the map would cost.
    if not scaled and pilot.kernel.cost < _SMALL and pilot.has_no_funnel():
        return None
    deviations = {each.deviation: each.from_standard(v) for each, v in standard.items()}
    terms += [
        np.sum(e.standard.log_density(v)) for e, v in standard.items() if e.standard is not None
    ]
    free = tuple(Unknown(each.unknown.name, z, Flat()) for each, z in normals.items())
    eased = Model(
        (*free, *scales, *others), rest.observations, (*rest.factors, *map(as_node, terms))
    )
    names = listed(each.unknown.name for each in effects if not each.is_fixed)
    restored = dict(zip(values, substitute(list(values.values()), deviations), strict=True))
    by_symbol = {each.unknown.symbol: as_node(v) for each, v in standard.items()}
    for each in scaled:
        del restored[each.product.symbol]
        restored[each.standard.symbol] = by_symbol[each.product.symbol]
    return Reduction(
        eased.substituted(deviations),
        f"Centred {names} as far as the data of each group call for.",
        restorer(restored),
    )


def _effects_and_scales(model: Model, components: set[Node]) -> tuple[list[Effect], list[Unknown]]:
    """The effects to standardise, and the unknowns on which their spread depends."""
    candidates = [each for each in map(effect_of, model.unknowns) if each is not None]
    needed = symbols_in(each.scale for each in candidates if each.unknown.symbol not in components)
    for unknown in reversed(model.unknowns):
        if unknown.symbol in needed:
            needed |= symbols_in(unknown.prior.leaves())
    # What shapes a standard distribution, as a Student's df does, stays as it is too.
    shapes = (x for each in candidates if each.standard is not None for x in each.standard.leaves())
    kept, effects, fixed = needed | components | symbols_in(shapes), [], 0
    for each in (each for each in candidates if each.unknown.symbol not in kept):
        if not each.is_fixed or fixed + each.size <= _MOST_SHARED // 2:
            effects.append(each)
            fixed += each.size * each.is_fixed
    return effects, [each for each in model.unknowns if each.symbol in needed]


@one_blas_thread()
@np.errstate(all="ignore")  # the pilot may stray, and the map is exact whatever it finds
def _fitted_map(pilot: Pilot, normals: dict[Effect, Node]) -> tuple[dict[Effect, Any], list[Any]]:
    """Fit the effects and their scales in turn, until the scales stay put."""
    systems = _systems(pilot)
    for turn in range(_PILOT_ROUNDS):
        standard, _ = _map(systems, normals)
        deviations = [as_node(each.from_standard(v)) for each, v in standard.items()]
        pilot.spread(deviations, list(normals.values()))
        pilot.fit_effects()
        systems = _systems(pilot)
        if pilot.fit_scales(as_node(sum(each.log_marginal for each in systems))) < 1 and turn:
            break
    return _map(systems, normals)


def _map(
    systems: Sequence[GaussianSystem], normals: dict[Effect, Node]
) -> tuple[dict[Effect, Any], list[Any]]:
    """Each effect's standard value, and the log Jacobians."""
    standard: dict[Effect, Any] = {e: with_labels(z, [None] * z.ndim) for e, z in normals.items()}
    log_jacobians = []
    for system in systems:
        found, log_jacobian = system.standard_values(normals)
        standard |= found
        log_jacobians.append(log_jacobian)
    return standard, log_jacobians


def _systems(pilot: Pilot) -> list[GaussianSystem]:
    """One system for the shared effects with the largest factor, and one for each other factor.

    Effects that fit in neither stay non-centred.
    """
    shared = [each for each in pilot.effects if each.is_fixed]
    factors, loose = _factors([each for each in pilot.effects if not each.is_fixed])
    joint: list[tuple[list[Effect], np.ndarray]] = []
    alone: list[tuple[list[Effect], np.ndarray]] = []
    # Whitening n effects jointly may take about as long as the rest of a step, and no longer.
    affordable = int(min(np.cbrt((pilot.kernel.cost + _STEP_COST) / _JOINT_COST), _MOST_SHARED))
    factors.sort(key=lambda each: -sum(effect.size for effect in each))
    for factor in factors:
        own, is_exact = _own_curvature(pilot, factor)
        is_small = _fits(shared, factor, affordable)
        if is_exact and joint and len(own) <= _FEW_GROUPS and is_small:
            shared += factor
        elif is_exact or (len(own) and not is_small):
            (joint if is_exact else alone).append((factor, own))
        elif len(factor) > 1:  # as when one team's attack meets another's defence
            factors += [[each] for each in factor]
        else:
            loose += factor
    for each in sorted(loose, key=lambda each: each.size):
        is_one_matrix = each.correlated and each.deviation.ndim == 1
        if _fits(shared, [each], _MOST_CORRELATED if is_one_matrix else _MOST_SHARED):
            shared.append(each)
    first, own = joint[0] if joint else ([], np.zeros((0, 0, 0)))
    try:
        systems = [_system(pilot, first, own, shared)]
    except Unsuitable:
        systems = [_system(pilot, first, own, [])]
    return systems + [_system(pilot, *each, []) for each in joint[1:] + alone]


def _fits(shared: Sequence[Effect], more: Sequence[Effect], most: int) -> bool:
    return sum(each.size for each in [*shared, *more]) <= most


def _factors(effects: Sequence[Effect]) -> tuple[list[list[Effect]], list[Effect]]:
    """Effects that may belong to the same groups, and those that have no groups."""
    factors: list[list[Effect]] = []
    loose = []
    for each in effects:
        node = each.unknown.symbol
        if not each.correlated < node.ndim <= 2 or node.size > MAX_EFFECTS_PER_GROUP * len(node):
            loose.append(each)
            continue
        for factor in factors:
            room = sum(effect.size for effect in factor) + each.size <= MAX_EFFECTS_PER_GROUP * len(
                node
            )
            if room and _first_axis(factor[0].unknown.symbol) == _first_axis(node):
                factor.append(each)
                break
        else:
            factors.append([each])
    return factors, loose


def _first_axis(node: Node) -> Any:
    return len(node), node.labels and node.labels[0] and node.labels[0].name


def _group_places(pilot: Pilot, factor: Sequence[Effect]) -> np.ndarray:
    """Positions shaped (group, effect)."""
    tables = [pilot.places(each).reshape(len(each.deviation), -1) for each in factor]
    return np.hstack(tables) if tables else np.zeros((0, 0), dtype=int)


def _own_curvature(pilot: Pilot, factor: Sequence[Effect]) -> tuple[np.ndarray, bool]:
    """Each group's block of the curvature, found by moving all groups at once, and if that is all.

    Groups that interact give other blocks when they are moved in other directions. Where each meets
    many others, as players do, these are averaged. Where the blocks tell little, there are none.
    """
    places, rng = _group_places(pilot, factor), np.random.default_rng(0)

    def probed(signs: np.ndarray) -> np.ndarray:
        columns = [pilot.curvature(column, signs)[places] for column in places.T]
        return np.stack(columns, -1) * signs[:, None, None]

    def mixed() -> np.ndarray:
        return probed(np.where(rng.permutation(len(places)) % 2, 1.0, -1.0))

    plain, first = probed(np.ones(len(places))), mixed()
    if np.linalg.norm(plain - first) <= 0.2 * np.linalg.norm(plain):
        return plain, True
    probes = np.array([first, mixed(), mixed(), mixed()])
    mean = probes.mean(0)
    is_steady = np.linalg.norm(probes.std(0)) <= 0.4 * np.linalg.norm(mean)
    return mean[: len(mean) * int(is_steady)], False


def _system(
    pilot: Pilot, factor: Sequence[Effect], own: np.ndarray, shared: Sequence[Effect]
) -> GaussianSystem:
    places = _group_places(pilot, factor)
    common = np.concatenate([np.zeros(0, int), *(pilot.places(each).ravel() for each in shared)])
    crossed, among = np.empty((*places.shape, len(common))), np.empty((len(common),) * 2)
    for k in range(len(common)):
        column = pilot.curvature(common[k : k + 1])
        crossed[..., k], among[k] = column[places], column[common]
    point, slope = pilot.point, np.nan_to_num(pilot.slope(pilot.point), posinf=0.0, neginf=0.0)
    at = (point[places], point[common]), (slope[places], slope[common])
    squares = statistics_of_curvature(own, crossed, among, *at)
    blocks = list(map(EffectBlock, shared))
    if not factor and (ridge := ridge_block(blocks, len(common), len(common))):
        return RidgeSystem(squares, ridge, blocks)
    return GaussianSystem(squares, list(map(EffectBlock, factor)), blocks)

"""Choosing each group's centring from its data, where effects cannot be integrated out.

The log likelihood is approximated by its quadratic at a pilot fit. The effects are then Gaussian
given their scales, and a map takes standard normal values to them. A chain moves in those values.
The map is exact whatever the pilot found: a group without data comes out non-centred, and one with
many rows centred.
"""

from dataclasses import replace

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.distributions import Flat
from posteriori.errors import listed
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.dependence import folded_unknowns, with_ancestors
from posteriori.reductions.analysis.effects import Effect, effect_of, in_deviations
from posteriori.reductions.analysis.mixtures import component_parameters
from posteriori.reductions.analysis.noncentred import centred, noncentred_effects
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.reparameterisation.hierarchy_pilot import HierarchyPilot
from posteriori.reductions.reparameterisation.whitening import MOST_SHARED, Whitening, whitening
from posteriori.reductions.restoring import restorer

# Coefficients with a known prior that join the map. The other half of the room is for factors.
_MOST_COEFFICIENTS = MOST_SHARED // 2


def recentre(model: Model) -> Reduction | None:
    """The model in standardised effects, if an unknown spread of a prior may make a funnel."""
    model = replace(model, recorded={})
    # A map of the components of a mixture would hold them to the order that the pilot found.
    excluded = component_parameters(model)
    noncentred = [
        effect for effect in noncentred_effects(model) if effect.standard.symbol not in excluded
    ]
    if noncentred:
        model = centred(model, noncentred)
    effects, scales = _effects_and_scales(model, excluded)
    if all(effect.is_fixed for effect in effects):
        return None

    values = in_deviations(effects)
    rest = model.substituted(values)
    normals = {
        effect: symbol("z", effect.deviation.shape, effect.unknown.symbol.labels)
        for effect in effects
    }
    pilot = HierarchyPilot(rest, normals, scales)
    fitted = _fitted_whitening(pilot)
    deviations = fitted.deviations()

    restored = dict(zip(values, substitute(list(values.values()), deviations), strict=True))
    standard_values = {
        effect.unknown.symbol: value for effect, value in fitted.standard_values.items()
    }
    for stated, product, _ in noncentred:  # the user's z is the product's standard value
        del restored[product.symbol]
        restored[stated.symbol] = standard_values[product.symbol]

    names = listed(effect.unknown.name for effect in effects if not effect.is_fixed)
    return Reduction(
        _in_normals(rest, normals, scales, fitted).substituted(deviations),
        f"Centred {names} as far as the data of each group call for (partial non-centring).",
        restorer(restored),
    )


def _effects_and_scales(model: Model, excluded: set[Node]) -> tuple[list[Effect], list[Unknown]]:
    """The effects to standardise, and the unknowns on which their spread depends."""
    candidates = [effect for effect in map(effect_of, model.unknowns) if effect is not None]
    spreads = (effect.scale for effect in candidates if effect.unknown.symbol not in excluded)
    scales = with_ancestors(model, symbols_in(spreads))
    # What shapes a standard distribution, as a Student's df does, stays as it is too.
    standards = (effect.standard for effect in candidates if effect.standard is not None)
    shapes = symbols_in(leaf for standard in standards for leaf in standard.leaves())
    # The map is that of one mode. Another can be found only along an axis that the map leaves.
    fixed = {effect.unknown.symbol for effect in candidates if effect.is_fixed}
    kept = scales | shapes | excluded | folded_unknowns(model, fixed)

    effects, coefficient_count = [], 0
    for effect in candidates:
        if effect.unknown.symbol in kept:
            continue
        if effect.is_fixed:
            if coefficient_count + effect.size > _MOST_COEFFICIENTS:
                continue
            coefficient_count += effect.size
        effects.append(effect)
    return effects, [unknown for unknown in model.unknowns if unknown.symbol in scales]


@one_blas_thread()
@np.errstate(all="ignore")  # the pilot may stray, and the map is exact whatever it finds
def _fitted_whitening(pilot: HierarchyPilot) -> Whitening:
    """The map at the pilot's fit; if that fails, the non-centred one."""
    try:
        pilot.fit()
        return whitening(pilot.systems, pilot.normals)
    except (Unsuitable, np.linalg.LinAlgError):
        return whitening([], pilot.normals)


def _in_normals(
    rest: Model, normals: dict[Effect, Node], scales: list[Unknown], fitted: Whitening
) -> Model:
    """The model with flat priors on the `normals`, and the effects' priors as factors."""
    log_priors = [
        as_node(np.sum(effect.standard.log_density(value)))
        for effect, value in fitted.standard_values.items()
        if effect.standard is not None
    ]
    free = (Unknown(effect.unknown.name, z, Flat()) for effect, z in normals.items())
    scale_symbols = {scale.symbol for scale in scales}
    others = (unknown for unknown in rest.unknowns if unknown.symbol not in scale_symbols)
    factors = (*rest.factors, *fitted.log_jacobians, *log_priors)
    return Model((*free, *scales, *others), rest.observations, factors)

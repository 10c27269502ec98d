"""Finding the part of a model that is a linear regression with Gaussian noise and priors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import LogNormal, Normal
from posteriori.graph import Node, Shape, as_node, constant, substitute, symbols_in
from posteriori.graph.traverse import deduplicate
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.affine import Term, affine
from posteriori.reductions.analysis.effects import (
    GAUSSIAN,
    Effect,
    effect_of,
    in_deviations,
    structured_effect_of,
    unblocked,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Regressor:
    """`scale * node` enters the mean through these terms. `effect` is set if node is Gaussian."""

    node: Node
    scale: Node | None
    terms: Sequence[Term]
    effect: Effect | None

    @property
    def value(self) -> Node:
        """`scale * node`. Elements that no row uses are 0 here, since they may be NaN."""
        if self.scale is None and self.node.op == "symbol":
            return self.node
        is_used = np.zeros(self.node.size)
        for term in self.terms:
            is_used[term.columns[term.weights != 0]] = 1
        scaled = self.node if self.scale is None else self.scale * self.node
        return as_node(np.where(is_used.reshape(self.node.shape), scaled, 0.0))

    def design(self, rows: int) -> FloatArray:
        """The dense design matrix, with a column per element."""
        matrix = np.zeros((rows, self.node.size), order="F")
        for term in self.terms:
            term.add_to(matrix)
        return matrix


def size_of(regressors: Sequence[Regressor]) -> int:
    """The number of their elements."""
    return sum(regressor.node.size for regressor in regressors)


def sparse_design(regressors: Sequence[Regressor], row_scale: FloatArray) -> csr_array:
    """The design with the regressors' elements one after another, and each row times its scale."""
    from scipy.sparse import csr_array, hstack

    count = len(row_scale)
    blocks = [csr_array((count, 0))]
    for regressor in regressors:
        block = csr_array((count, regressor.node.size))
        for term in regressor.terms:
            starts = np.arange(count + 1) * term.columns.shape[1]
            entries = (term.weights * row_scale[:, None]).flatten(), term.columns.flatten(), starts
            block = block + csr_array(entries, shape=block.shape)
        blocks.append(block)
    return hstack(blocks, format="csr")


@dataclass(frozen=True, eq=False)
class LinearGaussian:
    """`response` = Σ design @ regressor + `noise` * standard normal / `row_scale`.

    log likelihood = constant - count log(noise) - Σ (row_scale * residual)² / (2 noise²)

    Nothing else in the model uses the `effects`, so they can be integrated out. `others` are the
    remaining regressors. `values` gives the unknowns in terms of the effects' deviations.
    """

    observation: Observation
    response: FloatArray
    row_scale: FloatArray
    noise: Node
    count: float
    constant: float
    effects: Sequence[Regressor]
    others: Sequence[Regressor]
    values: dict[Node, Node]


def linear_gaussian(model: Model, structured: bool = False) -> LinearGaussian | None:
    """The model's largest Gaussian observation as a regression, if its noise has one scale.

    With `structured`, unknowns with such priors count among the effects.
    """
    observed = _largest_gaussian_observation(model)
    if observed is None:
        return None
    mean, sd = map(as_node, observed.distribution.leaves())
    if (factored := _factored_sd(sd, observed.values.shape)) is None:
        return None
    noise, known_sd = factored
    offset, regressors, values = linear_predictor(model, observed, mean, noise, structured)

    y = observed.values.ravel()
    weights = np.ones(1) if observed.weights is None else observed.weights.ravel()
    weights = np.broadcast_to(weights, y.shape)
    log_jacobian = 0.0
    if type(observed.distribution) is LogNormal:
        y = np.log(y)
        log_jacobian = -float(weights @ y)
    count = float(weights.sum())
    return LinearGaussian(
        observation=observed,
        response=y - offset,
        row_scale=np.sqrt(weights) / known_sd,
        noise=noise,
        count=count,
        constant=log_jacobian - float(weights @ np.log(known_sd)) - count / 2 * np.log(2 * np.pi),
        effects=[regressor for regressor in regressors if regressor.effect is not None],
        others=[regressor for regressor in regressors if regressor.effect is None],
        values=values,
    )


def _largest_gaussian_observation(model: Model) -> Observation | None:
    gaussian = [
        observed
        for observed in model.observations
        if type(observed.distribution) in (Normal, LogNormal) and observed.values.size
    ]
    return max(gaussian, key=lambda observed: observed.values.size, default=None)


def _factored_sd(sd: Node, shape: Shape) -> tuple[Node, FloatArray] | None:
    """The sd as one expression times a known positive number per row."""
    if sd.op == "constant":
        return constant(1.0), np.broadcast_to(sd.value, shape).ravel()
    if sd.size == 1:
        return sd.reshape(()), np.ones(math.prod(shape))
    form = affine(sd, shape, [])
    if len(form.terms) != 1 or form.offset.any():
        return None
    (term,) = form.terms
    is_one_number = term.atom.size <= 1 and term.weights.shape[1] <= 1
    if not is_one_number or not (term.weights > 0).all():
        return None
    return term.atom.reshape(()), term.weights[:, 0]


def linear_predictor(
    model: Model, observed: Observation, mean: Node, noise: Node, structured: bool = False
) -> tuple[FloatArray, list[Regressor], dict[Node, Node]]:
    """The mean's offset and regressors, and the effects' symbols in terms of their deviations.

    An effect that turns out to enter non-linearly is dropped, and the mean is read again.
    """
    candidates = (
        effect_of(unknown) if type(unknown.prior) in GAUSSIAN else structured_effect_of(unknown)
        for unknown in model.unknowns
        if structured or type(unknown.prior) in GAUSSIAN
    )
    effects = [effect for effect in candidates if effect is not None]
    used_elsewhere: list[object] = [noise, *model.factors, *(effect.scale for effect in effects)]
    for other in model.observations:
        if other is not observed:
            used_elsewhere += other.distribution.leaves()
    blocked = symbols_in(used_elsewhere)
    while True:
        effects = unblocked(model, effects, blocked)
        values = in_deviations(effects)
        (predictor,) = deduplicate(substitute([mean], values))
        form = affine(predictor, observed.values.shape, [effect.deviation for effect in effects])
        regressors = _regressors(form.terms, effects)
        inside_others = symbols_in(
            regressor.node for regressor in regressors if regressor.effect is None
        )
        non_linear = [effect for effect in effects if effect.deviation in inside_others]
        if not non_linear:
            return form.offset, regressors, values
        blocked |= {effect.unknown.symbol for effect in non_linear}


def _regressors(terms: Sequence[Term], effects: list[Effect]) -> list[Regressor]:
    """The terms, grouped by atom and scale. An effect that no row uses has no terms."""
    effect_by_deviation = {effect.deviation: effect for effect in effects}
    grouped: dict[Node, dict[Node | None, list[Term]]] = {atom: {} for atom in effect_by_deviation}
    for term in terms:
        grouped.setdefault(term.atom, {}).setdefault(term.scale, []).append(term)
    regressors = []
    for atom, terms_by_scale in grouped.items():
        for scale, own_terms in (terms_by_scale or {None: []}).items():
            effect = effect_by_deviation.get(atom)
            is_gaussian = effect and len(terms_by_scale) <= 1 and _absorbs(effect, scale)
            regressors.append(Regressor(atom, scale, own_terms, effect if is_gaussian else None))
    return regressors


def _absorbs(effect: Effect, scale: Node | None) -> bool:
    """Whether a scale in the predictor can be moved into the effect's prior sd."""
    if effect.is_structured:
        return scale is None or scale.size == 1
    return scale is None or (effect.scale is not None and not effect.correlated)

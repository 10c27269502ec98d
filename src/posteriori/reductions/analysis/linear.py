"""Finding the part of a model that is a linear regression with Gaussian noise and priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posteriori.distributions import LogNormal, Normal
from posteriori.graph import Node, as_node, constant, substitute, symbols_in
from posteriori.graph.traverse import deduplicate
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.affine import Term, affine
from posteriori.reductions.analysis.effects import (
    GAUSSIAN,
    Effect,
    effect_of,
    in_deviations,
    unblocked,
)


@dataclass(frozen=True, eq=False)
class Regressor:
    """`scale * node` enters the mean through these terms. `effect` is set if node is Gaussian."""

    node: Node
    scale: Node | None
    terms: Sequence[Term]
    effect: Effect | None

    @property
    def value(self) -> Node:
        """Elements that no row uses are 0 here, since they may be NaN."""
        if self.scale is None and self.node.op == "symbol":
            return self.node
        used = np.zeros(self.node.size)
        for term in self.terms:
            used[term.columns[term.weights != 0]] = 1
        whole: Any = self.node if self.scale is None else self.scale * self.node
        return as_node(np.where(used.reshape(self.node.shape), whole, 0.0))

    def design(self, rows: int) -> np.ndarray:
        """The dense matrix, with a column per element."""
        matrix = np.zeros((rows, self.node.size), order="F")
        for term in self.terms:
            term.add_to(matrix)
        return matrix


@dataclass(frozen=True, eq=False)
class LinearGaussian:
    """`response` = Σ design @ regressor + `noise` * standard normal / `row_scale`.

    Nothing else in the model uses the `effects`, so they can be integrated out. `others` are the
    remaining regressors. The log likelihood is `constant` - `count` log(noise) - the sum of squares
    of the scaled residuals / (2 noise²). `values` gives the unknowns in terms of deviations.
    """

    observation: Observation
    response: np.ndarray
    row_scale: np.ndarray
    noise: Node
    count: float
    constant: float
    effects: Sequence[Regressor]
    others: Sequence[Regressor]
    values: dict[Node, Node]


def linear_gaussian(model: Model) -> LinearGaussian | None:
    """The model's largest Gaussian observation as a regression, if its noise has one scale."""
    gaussian = [
        each for each in model.observations if type(each.distribution) in (Normal, LogNormal)
    ]
    observed = max(gaussian, key=lambda each: each.values.size, default=None)
    if observed is None or not observed.values.size:
        return None
    mean, sd = map(as_node, observed.distribution.leaves())
    if (split := _one_scale(sd, observed.values.shape)) is None:
        return None
    noise, known_sd = split

    candidates = (effect_of(each) for each in model.unknowns if type(each.prior) in GAUSSIAN)
    effects = [each for each in candidates if each is not None]
    elsewhere: list[Any] = [noise, *model.factors, *(each.scale for each in effects)]
    elsewhere += [
        x for o in model.observations if o is not observed for x in o.distribution.leaves()
    ]
    blocked = symbols_in(elsewhere)
    while True:
        effects = unblocked(model, effects, blocked)
        values = in_deviations(effects)
        (predictor,) = deduplicate(substitute([mean], values))
        form = affine(predictor, observed.values.shape, [each.deviation for each in effects])
        regressors = _regressors(form.terms, effects)
        non_linear = symbols_in(each.node for each in regressors if each.effect is None)
        if not (found := _carriers(effects, non_linear)):
            break
        blocked |= found

    y, counts = observed.values.ravel(), np.ones(1)
    if observed.weights is not None:
        counts = observed.weights.ravel()
    counts, jacobian = np.broadcast_to(counts, y.shape), 0.0
    if type(observed.distribution) is LogNormal:
        y = np.log(y)
        jacobian = -float(counts @ y)
    count = float(counts.sum())
    return LinearGaussian(
        observed,
        y - form.offset,
        np.sqrt(counts) / known_sd,
        noise,
        count,
        jacobian - float(counts @ np.log(known_sd)) - count / 2 * np.log(2 * np.pi),
        [each for each in regressors if each.effect is not None],
        [each for each in regressors if each.effect is None],
        values,
    )


def _one_scale(sd: Node, shape: tuple[int, ...]) -> tuple[Node, np.ndarray] | None:
    """The sd as one expression times a known positive number per row."""
    if sd.op == "constant":
        return constant(1.0), np.broadcast_to(sd.value, shape).ravel()
    if sd.size == 1:
        return sd.reshape(()), np.ones(int(np.prod(shape)))
    form = affine(sd, shape, [])
    if len(form.terms) != 1 or form.offset.any():
        return None
    (term,) = form.terms
    if term.atom.size > 1 or term.weights.shape[1] > 1 or not (term.weights > 0).all():
        return None
    return term.atom.reshape(()), term.weights[:, 0]


def _carriers(effects: list[Effect], deviations: set[Node]) -> set[Node]:
    return {each.unknown.symbol for each in effects if each.deviation in deviations}


def _regressors(terms: Sequence[Term], effects: list[Effect]) -> list[Regressor]:
    """The terms by atom and scale. An effect counts as one only if it has a single scale."""
    grouped: dict[Node, dict[Node | None, list[Term]]] = {each.deviation: {} for each in effects}
    for term in terms:
        grouped.setdefault(term.atom, {}).setdefault(term.scale, []).append(term)
    by_deviation = {each.deviation: each for each in effects}
    regressors = []
    for atom, by_scale in grouped.items():
        for scale, own in (by_scale or {None: []}).items():
            effect = by_deviation.get(atom) if len(by_scale) <= 1 else None
            if effect and scale is not None and (effect.scale is None or effect.correlated):
                effect = None
            regressors.append(Regressor(atom, scale, own, effect))
    return regressors

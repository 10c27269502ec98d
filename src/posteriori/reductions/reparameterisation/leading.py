"""The few directions of a wide effect that the data see best, as an effect of their own.

The weights w = mean + sd * z of a Gaussian process are too many to be recentred together, and too
alike to be recentred one by one. So a few combinations are declared first, with their prior:

    u = B (sds * z) + jitter * e,    u ~ Normal(0, B diag(sds²) B' + jitter² I)

Then z is a prior draw, corrected to agree with u (Matheron's rule). That is exact for any B. The
data say much about the few values of u, and little about the rest.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import MultivariateNormal, Normal
from posteriori.errors import ModelError, listed
from posteriori.graph import (
    Node,
    as_node,
    cholesky,
    evaluate_draws,
    solve_triangular,
    substitute,
    symbol,
    symbols_in,
    topological,
)
from posteriori.graph.matrices import product
from posteriori.model import Model, Unknown
from posteriori.model.model import drawn_in_turn
from posteriori.reductions.analysis.affine import Term, affine
from posteriori.reductions.analysis.dependence import (
    hyperparameters,
    likelihood_inputs,
    with_ancestors,
)
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer

_FEWEST_ELEMENTS = 65  # a narrower effect is recentred whole
_MOST_ELEMENTS = 1000  # finding the directions costs the cube of this
_MOST_DIRECTIONS = 18  # each gradient factors a matrix of this order
# Unknown numbers in the sds. With one for each element, as in a horseshoe, no direction leads.
_MOST_SCALES = 12
_PRIOR_DRAWS = 50  # from which the typical sds are found
_FADED = 0.1  # the variance of the last leading direction at most, as a share of the first's
_JITTER = 1e-5  # as a share of the size of u; it keeps the covariance of u clear of rounding


class _Directions(NamedTuple):
    """B, with a row for each direction, and the sds of what it multiplies."""

    matrix: FloatArray
    sds: Node


def split_leading(model: Model) -> Reduction | None:
    """The model with each wide effect in terms of its leading directions and standard values."""
    wide = [unknown for unknown in model.unknowns if _is_wide_normal(unknown)]
    in_priors = hyperparameters(model) if wide else set()
    added: list[Unknown] = []
    values: dict[Node, Node] = {}
    for effect in wide:
        if effect.symbol not in in_priors and (directions := _leading_directions(model, effect)):
            values[effect.symbol], unknowns = _conditioned(effect, directions)
            added += unknowns
    if not values:
        return None
    rest = replace(model, recorded={}).substituted(values)
    names = listed(node.value for node in values)
    return Reduction(
        replace(rest, unknowns=(*rest.unknowns, *added)),
        f"Reparameterised {names} by the leading directions, which the data inform most.",
        restorer(values),
    )


def _is_wide_normal(unknown: Unknown) -> bool:
    is_normal_vector = type(unknown.prior) is Normal and unknown.symbol.ndim == 1
    return is_normal_vector and _FEWEST_ELEMENTS <= unknown.symbol.size <= _MOST_ELEMENTS


def _conditioned(effect: Unknown, directions: _Directions) -> tuple[Node, list[Unknown]]:
    """The effect as an expression of two new unknowns: u, and the standard values z and e."""
    matrix, sds = directions
    count, size = matrix.shape
    leading = symbol(effect.name, (count,))
    standard = symbol(effect.name, (size + count,))
    z, e = standard[:size], standard[size:]

    variances = sds * sds
    jitter = _JITTER * np.sqrt(np.sum(np.sum(matrix * matrix, 0) * variances))
    covariance = product(as_node(matrix * variances), as_node(matrix.T)) + jitter**2 * np.eye(count)
    factor = cholesky(covariance)
    residual = leading - matrix @ (sds * z) - jitter * e
    solved = solve_triangular(factor, solve_triangular(factor, residual), transposed=True)

    mean, sd = effect.prior.leaves()
    return mean + sd * (z + sds * (solved @ matrix)), [
        Unknown(effect.name, leading, MultivariateNormal(np.zeros(count), chol=factor)),
        Unknown(f"the rest of {effect.name.lstrip('_')}", standard, Normal(0, 1)),
    ]


def _leading_directions(model: Model, effect: Unknown) -> _Directions | None:
    """The leading eigenvectors of S X'X S, for the design X and typical sds S, if few lead."""
    terms = _design_terms(effect.symbol, likelihood_inputs(model))
    if not terms:
        return None
    prior_sd, scale = effect.prior.leaves()[1], terms[0].scale
    sds = as_node(prior_sd if scale is None else prior_sd * scale)
    if sds.size == 1 or (drawn := _prior_draws(model, sds)) is None:
        return None

    size = effect.symbol.size
    gram = np.zeros((size, size))  # X'X S
    with np.errstate(all="ignore"):
        variance_shares = drawn**2 / np.sum(drawn**2, 1, keepdims=True)
        typical_sds = np.sqrt(np.nan_to_num(variance_shares).mean(0))
        for term in terms:
            design = np.zeros((len(term.weights), size))
            term.add_to(design)
            gram += np.nan_to_num(design.T @ design, posinf=0.0, neginf=0.0) * typical_sds
    variances, axes = np.linalg.eigh(typical_sds[:, None] * gram)  # in rising order
    if not variances[-_MOST_DIRECTIONS] < _FADED * variances[-1]:
        return None
    above_jitter = np.flatnonzero(variances > _JITTER**2 * variances[-1])
    kept = above_jitter[::-1][:_MOST_DIRECTIONS]
    return _Directions((gram @ axes[:, kept] / np.sqrt(variances[kept])).T, sds)


def _design_terms(effect: Node, outputs: list[Node]) -> list[Term]:
    """How known matrices multiply the effect, if it is used in no other way, and with one scale."""
    products = [
        node
        for node in topological(outputs)
        if node.op == "matmul" and node.args[0].op == "constant"
        if node.args[1].size == effect.size
    ]
    terms = [term for node in products for term in affine(node, node.shape, [effect]).terms]
    own_terms = [term for term in terms if term.atom is effect]
    if len({term.scale for term in own_terms}) != 1:
        return []
    elsewhere = substitute(outputs, {node: np.zeros(node.shape) for node in products})
    elsewhere += [term.atom for term in terms if term.atom is not effect]
    return [] if effect in symbols_in(elsewhere) else own_terms


def _prior_draws(model: Model, expression: Node) -> FloatArray | None:
    """Draws of an expression of a few unknowns, if their priors can be drawn from."""
    needed = with_ancestors(model, symbols_in([expression]))
    if not 0 < sum(node.size for node in needed) <= _MOST_SCALES:
        return None
    unknowns = (unknown for unknown in model.unknowns if unknown.symbol in needed)
    try:
        values = drawn_in_turn(unknowns, _PRIOR_DRAWS, np.random.default_rng(0))
        return evaluate_draws([expression], values)[0]
    except ModelError:
        return None

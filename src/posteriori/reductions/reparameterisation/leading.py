"""The few directions of a wide effect that the data see best, as an effect of their own.

The weights of a Gaussian process are too many to be recentred together, and too alike to be
recentred one by one. So u = B (sds * z) + blur * e is declared first, with its Gaussian prior, and
z is a prior draw that is corrected to agree with u. That is exact for any B. The data say much
about the few values of u, and little about the rest.
"""

from dataclasses import replace
from typing import Any

import numpy as np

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
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer

_FEWEST, _MOST = 65, 1000  # elements of an effect
_LEADING, _MOST_SCALES, _TRIES = 18, 12, 50
_FADED = 0.1  # the variance of the last leading direction at most, as a share of the first's
_BLUR = 1e-5  # of the size of u; it keeps the covariance of u clear of rounding


def split_leading(model: Model) -> Reduction | None:
    """The model with each wide effect in terms of its leading directions and standard values."""
    leaves = (x for each in model.observations for x in each.distribution.leaves())
    roots = [x for x in (*leaves, *model.factors) if type(x) is Node]
    in_priors = symbols_in(x for each in model.unknowns for x in each.prior.leaves())
    added: list[Unknown] = []
    values: dict[Node, Node] = {}
    for each in model.unknowns:
        w, name = each.symbol, each.name
        is_wide = type(each.prior) is Normal and w.ndim == 1 and _FEWEST <= w.size <= _MOST
        if not is_wide or w in in_priors or (found := _directions(model, each, roots)) is None:
            continue
        (b, sds), (mean, sd) = found, each.prior.leaves()
        u, free = symbol(name, (len(b),)), symbol(name, (w.size + len(b),))
        z, e, variances = free[: w.size], free[w.size :], sds * sds
        blur = _BLUR * np.sqrt(np.sum(np.sum(b * b, 0) * variances))
        low = cholesky(product(as_node(b * variances), as_node(b.T)) + blur**2 * np.eye(len(b)))
        miss = u - b @ (sds * z) - blur * e
        solved = solve_triangular(low, solve_triangular(low, miss), transposed=True)
        values[w] = mean + sd * (z + sds * (solved @ b))
        added.append(Unknown(name, u, MultivariateNormal(np.zeros(len(b)), chol=low)))
        added.append(Unknown(f"the rest of {name.lstrip('_')}", free, Normal(0, 1)))
    if not values:
        return None
    smaller = replace(model, recorded={}).substituted(values)
    step = f"Set apart the leading directions of {listed(each.value for each in values)}."
    return Reduction(replace(smaller, unknowns=(*smaller.unknowns, *added)), step, restorer(values))


def _terms(w: Node, roots: list[Node]) -> list[Term]:
    """How known matrices multiply w, if it is used in no other way, and with one scale."""
    forms = {
        x: affine(x, x.shape, [w])
        for x in topological(roots)
        if x.op == "matmul" and x.args[0].op == "constant" and x.args[1].size == w.size
    }
    terms = [term for form in forms.values() for term in form.terms]
    rest = substitute(roots, {x: np.zeros(x.shape) for x in forms})
    rest += [each.atom for each in terms if each.atom is not w]
    terms = [each for each in terms if each.atom is w]
    return terms if len({each.scale for each in terms}) == 1 and w not in symbols_in(rest) else []


def _directions(model: Model, effect: Unknown, roots: list[Node]) -> tuple[Any, Any] | None:
    """B and the sds of what it multiplies, if few unknowns set those, and few directions lead."""
    size, terms = effect.symbol.size, _terms(effect.symbol, roots)
    if not terms:
        return None
    sds = as_node(effect.prior.leaves()[1] * (1.0 if terms[0].scale is None else terms[0].scale))
    if sds.size == 1 or (tried := _from_prior(model, sds)) is None:
        return None
    gram = np.zeros((size, size))
    with np.errstate(all="ignore"):
        typical = np.sqrt(np.nan_to_num(tried**2 / np.sum(tried**2, 1, keepdims=True)).mean(0))
        for term in terms:
            term.add_to(design := np.zeros((len(term.weights), size)))
            gram += np.nan_to_num(design.T @ design, posinf=0.0, neginf=0.0) * typical
    sizes, axes = np.linalg.eigh(typical[:, None] * gram)
    kept = np.flatnonzero(sizes > _BLUR**2 * sizes[-1])[::-1][:_LEADING]
    if not sizes[-_LEADING] < _FADED * sizes[-1]:
        return None
    return (gram @ axes[:, kept] / np.sqrt(sizes[kept])).T, sds


def _from_prior(model: Model, node: Node) -> np.ndarray | None:
    """Draws of an expression of a few unknowns, if their priors can be drawn from."""
    needed = symbols_in([node])
    for each in reversed(model.unknowns):
        needed |= symbols_in(each.prior.leaves()) if each.symbol in needed else set()
    if not 0 < sum(each.size for each in needed) <= _MOST_SCALES:
        return None
    unknowns = (each for each in model.unknowns if each.symbol in needed)
    try:
        return evaluate_draws([node], drawn_in_turn(unknowns, _TRIES, np.random.default_rng(0)))[0]
    except ModelError:
        return None

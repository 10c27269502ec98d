"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood.

What remains has no rows: its cost does not depend on the number of data.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.graph import as_node, substitute, symbol
from posteriori.model import Model
from posteriori.reductions.gaussian import MOST_PER_GROUP, Block, GaussianSystem, Unsuitable
from posteriori.reductions.linear import LinearGaussian, Regressor, linear_gaussian
from posteriori.reductions.reduction import Reduction, Restore, listed
from posteriori.reductions.restoring import restorer
from posteriori.reductions.squares import Squares, squares_of_rows

# The widest system that is factorised at every point, and the widest that is factorised once
_MOST_VARYING, _MOST_FIXED = 80, 2000
_MOST_DESIGN_NUMBERS = 150_000_000
_FEWEST_GROUPS_IF_FIXED = 30


class _Factor(NamedTuple):
    """Effects with one row of values per group. `groups` is -1 in rows that use none of them."""

    regressors: list[Regressor]
    groups: np.ndarray

    @property
    def levels(self) -> int:
        return len(self.regressors[0].node)

    @property
    def size(self) -> int:
        return sum(each.node.size for each in self.regressors)


def collapse_gaussians(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, with the integral as a factor."""
    linear = linear_gaussian(model)
    if linear is None:
        return None
    rows = len(linear.response)
    factor = _largest_factor(linear.effects, rows)
    grouped = factor.regressors if factor else []
    shared = [each for each in linear.effects if each not in grouped]
    shared.sort(key=lambda each: not _block(each).is_fixed)
    given = sum(each.node.size for each in linear.others)
    width = given + sum(each.node.size for each in shared)
    varies = factor is not None or not all(_block(each).is_fixed for each in shared)
    too_wide = width > (_MOST_VARYING if varies else _MOST_FIXED)
    if too_wide or rows * width > _MOST_DESIGN_NUMBERS or 4 * given > max(rows, 20):
        return None
    if not linear.effects and rows < 20 * (given + 1):
        return None

    squares = _squares(linear, factor, [*shared, *linear.others])
    if not all(np.isfinite(each).all() for each in squares):
        return None
    noise = linear.noise.value if linear.noise.op == "constant" else linear.noise
    try:
        system = GaussianSystem(
            squares,
            [_block(each) for each in grouped],
            [_block(each) for each in shared],
            [each.value for each in linear.others],
            noise,
            float(noise) if linear.noise.op == "constant" else _noise_guess(squares, rows),
        )
    except Unsuitable:
        return None
    integral = system.log_marginal + (linear.constant - linear.count * np.log(noise))
    smaller = replace(
        model,
        unknowns=tuple(each for each in model.unknowns if each.symbol not in linear.values),
        observations=tuple(each for each in model.observations if each is not linear.observation),
        factors=(*model.factors, as_node(integral)),
        recorded={},
    )
    step = f"Replaced the {rows} rows of {linear.observation.name!r} by sufficient statistics"
    if not linear.effects:
        return Reduction(smaller, f"{step}.")
    names = listed(each.node.value for each in linear.effects)
    step += f", and integrated out {names}; these were drawn back exactly."
    return Reduction(smaller, step, lambda *args: _way_back(linear, system)(*args))


def _block(regressor: Regressor) -> Block:
    assert regressor.effect is not None
    return Block(regressor.effect, regressor.scale)


def _way_back(linear: LinearGaussian, system: GaussianSystem) -> Restore:
    effects = [_block(each).effect for each in linear.effects]
    normals = {each: symbol("z", each.deviation.shape) for each in effects}
    standard, _ = system.standard_values(normals)
    deviations = {each.deviation: each.from_standard(standard[each]) for each in effects}
    values = substitute(list(linear.values.values()), deviations)
    return restorer(dict(zip(linear.values, values, strict=True)), list(normals.values()))


def _largest_factor(effects: Sequence[Regressor], rows: int) -> _Factor | None:
    factors: list[_Factor] = []
    for each in effects:
        if (groups := _groups(each, rows)) is None:
            continue
        for k, factor in enumerate(factors):
            room = factor.size + each.node.size <= MOST_PER_GROUP * factor.levels
            if room and factor.levels == len(each.node) and _agree(factor.groups, groups):
                factors[k] = _Factor([*factor.regressors, each], np.maximum(factor.groups, groups))
                break
        else:
            factors.append(_Factor([each], groups))
    return max(factors, key=lambda factor: factor.size, default=None)


def _groups(regressor: Regressor, rows: int) -> np.ndarray | None:
    """The one group that each row uses, if the regressor is a set of group effects."""
    node, block = regressor.node, _block(regressor)
    if block.effect.root is None or node.ndim <= block.effect.correlated:
        return None
    q = node.size // len(node)
    too_few = len(node) < (_FEWEST_GROUPS_IF_FIXED if block.is_fixed else 2)
    if too_few or q > MOST_PER_GROUP or node.ndim > 2:
        return None
    groups = np.full(rows, -1)
    for term in regressor.terms:
        for columns, weights in zip(term.columns.T, term.weights.T, strict=True):
            used = np.where(weights != 0, columns // q if q > 1 else columns, -1)
            if not _agree(groups, used):
                return None
            groups = np.maximum(groups, used)
    return groups


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(((a == b) | (np.minimum(a, b) < 0)).all())


def _squares(linear: LinearGaussian, factor: _Factor | None, shared: list[Regressor]) -> Squares:
    rows = len(linear.response)
    table = np.zeros((rows, 1 + sum(each.node.size for each in shared)), order="F")
    start = 0
    for each in shared:
        span = slice(start, start := start + each.node.size)
        for term in each.terms:
            term.add_to(table[:, span])
    table[:, -1] = linear.response
    table *= linear.row_scale[:, None]
    if factor is None:
        return squares_of_rows(np.zeros(0, int), 0, [], table)
    own = []
    for each in factor.regressors:
        q = each.node.size // factor.levels
        for a in range(q):
            parts = (t.weights * (t.columns % q == a) if q > 1 else t.weights for t in each.terms)
            own.append(sum((part.sum(1) for part in parts), np.zeros(rows)) * linear.row_scale)
    return squares_of_rows(np.maximum(factor.groups, 0), factor.levels, own, table)


def _noise_guess(squares: Squares, rows: int) -> float:
    """The size of the residual, or failing that of the response."""
    residual = abs(squares.shared[-1, -1])
    size = np.hypot(np.linalg.norm(squares.shared[:, -1]), np.linalg.norm(squares.crossed[..., -1]))
    return float((residual if residual > 1e-13 * size else size or 1.0) / np.sqrt(rows))

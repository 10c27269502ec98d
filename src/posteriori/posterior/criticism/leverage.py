"""A row's density given the other rows, with all Gaussian effects integrated out.

With e the residual, v the variance of the fit and s the sd of the noise, h = v / s² and
p(y | other rows, scales) = Normal(e / (1 - h); 0, s / √(1 - h)).
"""

from typing import Any

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.distributions import LogNormal
from posteriori.distributions.paths import Path
from posteriori.graph import OperandLike, evaluate_draws, symbols_in
from posteriori.posterior.criticism.pointwise import Points, thinned
from posteriori.reductions.analysis.linear import Regressor, linear_gaussian
from posteriori.reductions.reduction import Values

# Each draw costs a dense factorisation, so wide systems use fewer draws.
_MOST_COLUMNS, _MOST_NUMBERS, _MOST_WORK, _FEWEST_DRAWS = 500, 50_000_000, 5e9, 500
_BLOCK_NUMBERS = 1 << 20


@one_blas_thread()
def given_other_rows(points: Points, rows: np.ndarray, values: Values) -> np.ndarray | None:
    """Log densities shaped (draw, row); None unless the rows are those of a Gaussian regression."""
    if any(x.prior.support.discrete or isinstance(x.prior, Path) for x in points.model.unknowns):
        return None  # the trouble lies with those, which would stay as they are
    linear = linear_gaussian(points.model)
    if linear is None or linear.observation is not points.observation or not linear.effects:
        return None
    count, size = len(linear.response), sum(each.node.size for each in linear.effects)
    width = size + sum(each.node.size for each in linear.others)
    if width > _MOST_COLUMNS or count * width > _MOST_NUMBERS or np.any(points.weights[rows] < 1):
        return None
    regressors = [*linear.effects, *linear.others]
    table = np.column_stack([*(each.design(count) for each in regressors), linear.response])
    scaled = table * linear.row_scale[:, None]
    products, chosen = scaled.T @ scaled, table[rows]
    known_sd = np.sqrt(points.weights[rows]) / linear.row_scale[rows]
    is_proper = [np.full(x.node.size, x.effect.scale is not None) for x in linear.effects]  # type: ignore[union-attr]
    prior_precision = np.diag(np.concatenate(is_proper) * 1.0)

    roots = [_root(each) for each in linear.effects]
    others = np.concatenate([*(-each.value.ravel() for each in linear.others), np.ones(1)])
    outputs: list[OperandLike] = [linear.noise, others, *roots]
    draws = max(_FEWEST_DRAWS, int(_MOST_WORK / size**2 / (size + len(rows))))
    values = thinned(values, draws)
    found = evaluate_draws(outputs, {each: values[each] for each in symbols_in(outputs)})

    def densities(noise: np.ndarray, others: np.ndarray, *roots: np.ndarray) -> np.ndarray:
        def standard(x: np.ndarray) -> np.ndarray:
            return _times_roots(
                np.broadcast_to(x, (len(noise), *x.shape[-2:])), linear.effects, roots
            )

        variance, design = noise[:, None, None] ** 2, standard(chosen[:, :size])
        precision = standard(standard(products[:size, :size]).mT) / variance + prior_precision
        pull = standard((others @ products[size:, :size])[:, None]) / variance
        solved = np.linalg.solve(precision, design.mT).mT
        residual = others @ chosen[:, size:].T - np.vecdot(solved, pull)
        own = variance[:, 0] * known_sd**2
        left = 1 - np.vecdot(solved, design) / own
        left = np.where(left > 1e-10, left, np.nan)  # else rounding is all that remains
        return -0.5 * (residual**2 / (own * left) + np.log(2 * np.pi * own / left))

    block = max(1, _BLOCK_NUMBERS // (size * (size + len(rows))))
    firsts = range(0, len(found[0]), block)
    logs = np.concatenate([densities(*(x[k : k + block] for x in found)) for k in firsts])
    is_log = type(points.observation.distribution) is LogNormal
    return logs - np.log(points.observation.values.ravel()[rows]) if is_log else logs


def _root(regressor: Regressor) -> Any:
    """What turns standard normals into the regressor: a matrix, or a scale for each element."""
    effect = regressor.effect
    assert effect is not None
    if effect.correlated:
        return effect.scale
    root: Any = 1.0 if effect.scale is None else effect.scale
    root = root if regressor.scale is None else root * regressor.scale
    return np.broadcast_to(root, regressor.node.shape).ravel()


def _times_roots(x: np.ndarray, effects: Any, roots: tuple[np.ndarray, ...]) -> np.ndarray:
    parts = np.split(x, np.cumsum([each.node.size for each in effects[:-1]]), axis=-1)
    return np.concatenate(
        [
            (part.reshape(len(x), -1, root.shape[-1]) @ root).reshape(part.shape)
            if root.ndim == 3
            else part * root[:, None]
            for part, root in zip(parts, roots, strict=True)
        ],
        axis=-1,
    )

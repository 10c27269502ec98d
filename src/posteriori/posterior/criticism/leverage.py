"""A row's density given the other rows, with all Gaussian effects integrated out.

With e the residual, v the variance of the fit and s the sd of the noise, h = v / s² and
p(y | other rows, scales) = Normal(e / (1 - h); 0, s / √(1 - h)).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.distributions import LogNormal
from posteriori.distributions.paths import Path
from posteriori.graph import OperandLike, evaluate_draws, symbols_in
from posteriori.posterior.criticism.pointwise import Points, thinned
from posteriori.reductions.analysis.linear import Regressor, linear_gaussian
from posteriori.reductions.reduction import Values

# Coefficients of the widest system, since each draw costs a dense factorisation
_MOST_COLUMNS = 500
# Rows × columns of the largest design matrix (400 MB)
_MOST_NUMBERS = 50_000_000
# Wide systems use fewer draws, to stay within this many operations ...
_MOST_OPERATIONS = 5e9
# ... but enough to judge a Pareto tail.
_FEWEST_DRAWS = 500
# Numbers in the matrices of one block of draws (8 MB)
_BLOCK_NUMBERS = 1 << 20
# Where 1 - leverage is smaller than this, rounding is all that remains of it.
_ROUNDING = 1e-10


@one_blas_thread()
def given_other_rows(points: Points, rows: np.ndarray, values: Values) -> np.ndarray | None:
    """Log densities shaped (draw, row); None unless the rows are those of a Gaussian regression."""
    if any(x.prior.support.discrete or isinstance(x.prior, Path) for x in points.model.unknowns):
        return None  # the weights fail because of those, which would stay as they are
    linear = linear_gaussian(points.model)
    if linear is None or linear.observation is not points.observation or not linear.effects:
        return None
    count, size = len(linear.response), sum(regressor.node.size for regressor in linear.effects)
    width = size + sum(regressor.node.size for regressor in linear.others)
    is_too_large = width > _MOST_COLUMNS or count * width > _MOST_NUMBERS
    if is_too_large or np.any(points.unit_weights[rows] != 1):
        return None
    regressors = [*linear.effects, *linear.others]
    table = np.column_stack(
        [*(regressor.design(count) for regressor in regressors), linear.response]
    )
    scaled = table * linear.row_scale[:, None]
    gram, chosen = scaled.T @ scaled, table[rows]
    known_sd = np.sqrt(points.weights[rows]) / linear.row_scale[rows]
    is_proper = [np.full(x.node.size, x.effect.scale is not None) for x in linear.effects]  # type: ignore[union-attr]
    prior_precision = np.diag(np.concatenate(is_proper) * 1.0)

    factors = [_prior_factor(regressor) for regressor in linear.effects]
    others = np.concatenate(
        [*(-regressor.value.ravel() for regressor in linear.others), np.ones(1)]
    )
    outputs: list[OperandLike] = [linear.noise, others, *factors]
    draws = max(_FEWEST_DRAWS, int(_MOST_OPERATIONS / size**2 / (size + len(rows))))
    values = thinned(values, draws)
    found = evaluate_draws(
        outputs, {regressor: values[regressor] for regressor in symbols_in(outputs)}
    )

    def log_densities(noise: np.ndarray, others: np.ndarray, *factors: np.ndarray) -> np.ndarray:
        def standardised(x: np.ndarray) -> np.ndarray:
            return _times_factors(
                np.broadcast_to(x, (len(noise), *x.shape[-2:])), linear.effects, factors
            )

        variance, design = noise[:, None, None] ** 2, standardised(chosen[:, :size])
        precision = standardised(standardised(gram[:size, :size]).mT) / variance + prior_precision
        gradient = standardised((others @ gram[size:, :size])[:, None]) / variance
        solved = np.linalg.solve(precision, design.mT).mT
        residual = others @ chosen[:, size:].T - np.vecdot(solved, gradient)
        noise_variance = variance[:, 0] * known_sd**2
        unexplained = 1 - np.vecdot(solved, design) / noise_variance
        unexplained = np.where(unexplained > _ROUNDING, unexplained, np.nan)
        return -0.5 * (
            residual**2 / (noise_variance * unexplained)
            + np.log(2 * np.pi * noise_variance / unexplained)
        )

    block = max(1, _BLOCK_NUMBERS // (size * (size + len(rows))))
    firsts = range(0, len(found[0]), block)
    logs = np.concatenate([log_densities(*(x[k : k + block] for x in found)) for k in firsts])
    is_log = type(points.observation.distribution) is LogNormal
    return logs - np.log(points.observation.values.ravel()[rows]) if is_log else logs


def _prior_factor(regressor: Regressor) -> OperandLike:
    """What turns standard normals into the regressor: a Cholesky factor, or each one's scale."""
    effect = regressor.effect
    assert effect is not None
    if effect.correlated:
        assert effect.scale is not None
        return effect.scale
    factor: Any = 1.0 if effect.scale is None else effect.scale
    factor = factor if regressor.scale is None else factor * regressor.scale
    return np.broadcast_to(factor, regressor.node.shape).ravel()


def _times_factors(
    x: np.ndarray, effects: Sequence[Regressor], factors: tuple[np.ndarray, ...]
) -> np.ndarray:
    parts = np.split(x, np.cumsum([regressor.node.size for regressor in effects[:-1]]), axis=-1)
    return np.concatenate(
        [
            (part.reshape(len(x), -1, factor.shape[-1]) @ factor).reshape(part.shape)
            if factor.ndim == 3
            else part * factor[:, None]
            for part, factor in zip(parts, factors, strict=True)
        ],
        axis=-1,
    )

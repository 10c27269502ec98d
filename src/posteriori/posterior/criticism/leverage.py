"""A row's density given the other rows, with all Gaussian effects integrated out.

With e the residual, v the variance of the fit and s the sd of the noise, h = v / s² and
p(y | other rows, scales) = Normal(e / (1 - h); 0, s / √(1 - h)).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.blas import one_blas_thread
from posteriori.distributions import LogNormal
from posteriori.graph import Operand, OperandLike, evaluate_draws, symbols_in
from posteriori.posterior.criticism.pointwise import Points, count_of, thinned
from posteriori.reductions.analysis.effects import STRUCTURED
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, linear_gaussian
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
# Log densities that are handed on at a time (64 MB)
_RESULT_NUMBERS = 1 << 23
# Where 1 - leverage is smaller than this, rounding is all that remains of it.
_ROUNDING = 1e-10


def blocks_given_other_rows(
    points: Points, rows: IntArray, values: Values
) -> Iterator[tuple[IntArray, FloatArray]]:
    """Blocks of the rows, each with its log densities; none unless the regression is Gaussian."""
    rows = rows[points.unit_weights[rows] == 1]
    step = max(1, _RESULT_NUMBERS // count_of(values))
    for first in range(0, len(rows), step):
        log_densities = given_other_rows(points, rows[first : first + step], values)
        if log_densities is None:
            yield from _by_sparse_system(points, rows, values)
            return
        yield rows[first : first + step], log_densities


def _by_sparse_system(
    points: Points, rows: IntArray, values: Values
) -> Iterator[tuple[IntArray, FloatArray]]:
    """For structured effects, and for those that are too many for a dense system."""
    if any(unknown.prior.support.discrete for unknown in points.model.unknowns):
        return
    linear = linear_gaussian(points.model, structured=True)
    if linear is None or linear.observation is not points.observation or not linear.effects:
        return
    from posteriori.reductions.gaussian.sparse.left_out import left_out_densities

    log_densities = left_out_densities(linear, rows, points.weights[rows], values)
    if log_densities is None:
        return
    if type(points.observation.distribution) is LogNormal:  # the regression is of log y
        log_densities -= np.log(points.observation.values.ravel()[rows])
    step = _RESULT_NUMBERS // len(log_densities)
    for first in range(0, len(rows), step):
        yield rows[first : first + step], log_densities[:, first : first + step]


@one_blas_thread()
def given_other_rows(points: Points, rows: IntArray, values: Values) -> FloatArray | None:
    """Log densities shaped (draw, row); None unless the rows are those of a Gaussian regression."""
    linear = _affordable_regression(points)
    if linear is None or np.any(points.unit_weights[rows] != 1):
        return None
    system = _System(linear, rows, points.weights[rows])

    # The coefficients that turn the other columns and the response into the partial residual
    others = [-regressor.value.ravel() for regressor in linear.others]
    factors = [_prior_factor(regressor) for regressor in linear.effects]
    outputs: list[OperandLike] = [linear.noise, np.concatenate([*others, np.ones(1)]), *factors]

    numbers_per_draw = system.size * (system.size + len(rows))
    affordable_draws = int(_MOST_OPERATIONS / (system.size * numbers_per_draw))
    values = thinned(values, max(_FEWEST_DRAWS, affordable_draws))
    drawn = evaluate_draws(outputs, {symbol: values[symbol] for symbol in symbols_in(outputs)})

    draws_at_once = max(1, _BLOCK_NUMBERS // numbers_per_draw)
    blocks = []
    for first in range(0, len(drawn[0]), draws_at_once):
        blocks.append(system.log_densities(*(x[first : first + draws_at_once] for x in drawn)))
    log_densities = np.concatenate(blocks)
    if type(points.observation.distribution) is LogNormal:  # the regression is of log y
        return log_densities - np.log(points.observation.values.ravel()[rows])
    return log_densities


def _affordable_regression(points: Points) -> LinearGaussian | None:
    """The points' model as a regression with Gaussian effects, if it is a narrow one."""
    priors = [unknown.prior for unknown in points.model.unknowns]
    if any(prior.support.discrete or isinstance(prior, STRUCTURED) for prior in priors):
        return None  # the weights fail because of those, which would stay as they are
    linear = linear_gaussian(points.model)
    if linear is None or linear.observation is not points.observation or not linear.effects:
        return None
    columns = sum(regressor.node.size for regressor in [*linear.effects, *linear.others])
    is_too_wide = columns > _MOST_COLUMNS or len(linear.response) * columns > _MOST_NUMBERS
    return None if is_too_wide else linear


class _System:
    """The normal equations of the effects, whose `size` columns come first, and some rows."""

    def __init__(self, linear: LinearGaussian, rows: IntArray, weights: FloatArray) -> None:
        self._effects = linear.effects
        self.size = sum(regressor.node.size for regressor in linear.effects)
        regressors, count = [*linear.effects, *linear.others], len(linear.response)
        designs = [regressor.design(count) for regressor in regressors]
        table = np.column_stack([*designs, linear.response])
        scaled = table * linear.row_scale[:, None]
        self._gram = scaled.T @ scaled
        self._rows = table[rows]
        self._known_sd = np.sqrt(weights) / linear.row_scale[rows]
        # A standardised effect has the precision 1, or with a flat prior 0.
        precisions = [np.full(x.node.size, float(_is_proper(x))) for x in linear.effects]
        self._prior_precision = np.diag(np.concatenate(precisions))

    def log_densities(
        self, noise: FloatArray, others: FloatArray, *factors: FloatArray
    ) -> FloatArray:
        """The rows' log densities, given the other rows and each draw of these arguments."""

        def standardised(x: FloatArray) -> FloatArray:
            for_each_draw = np.broadcast_to(x, (len(noise), *x.shape[-2:]))
            return _times_factors(for_each_draw, self._effects, factors)

        size, variance = self.size, noise[:, None, None] ** 2
        design = standardised(self._rows[:, :size])
        gram = standardised(standardised(self._gram[:size, :size]).mT)
        precision = gram / variance + self._prior_precision
        gradient = standardised((others @ self._gram[size:, :size])[:, None]) / variance
        solved = np.linalg.solve(precision, design.mT).mT

        residual = others @ self._rows[:, size:].T - np.vecdot(solved, gradient)
        noise_variance = variance[:, 0] * self._known_sd**2
        leverage = np.vecdot(solved, design) / noise_variance
        unexplained = np.where(1 - leverage > _ROUNDING, 1 - leverage, np.nan)
        squared_z = residual**2 / (noise_variance * unexplained)
        return -0.5 * (squared_z + np.log(2 * np.pi * noise_variance / unexplained))


def _is_proper(regressor: Regressor) -> bool:
    return regressor.effect is not None and regressor.effect.scale is not None


def _prior_factor(regressor: Regressor) -> OperandLike:
    """What turns standard normals into the regressor: a Cholesky factor, or each one's scale."""
    effect = regressor.effect
    assert effect is not None
    if effect.correlated:
        assert effect.scale is not None
        return effect.scale
    factor: Operand = 1.0 if effect.scale is None else effect.scale
    factor = factor if regressor.scale is None else factor * regressor.scale
    return np.broadcast_to(factor, regressor.node.shape).ravel()


def _times_factors(
    x: FloatArray, effects: Sequence[Regressor], factors: Sequence[FloatArray]
) -> FloatArray:
    """Each effect's columns of x, which is shaped (draw, row, column), times its prior's factor."""
    ends = np.cumsum([regressor.node.size for regressor in effects[:-1]])
    products = []
    for columns, factor in zip(np.split(x, ends, axis=-1), factors, strict=True):
        if factor.ndim == 3:  # a Cholesky factor, for the columns of each group in turn
            by_group = columns.reshape(len(x), -1, factor.shape[-1])
            products.append((by_group @ factor).reshape(columns.shape))
        else:
            products.append(columns * factor[:, None])
    return np.concatenate(products, axis=-1)

"""A change of the shared columns after which their Gram matrix loses no digits that matter.

A least-squares fit is subtracted from the response, so that a large mean cannot swamp the residual.
The columns with a flat or known prior are whitened, so that collinear ones do no harm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.linalg import wide_triangular
from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.gaussian.blocks import EffectBlock, column_spans
from posteriori.reductions.gaussian.limits import UNIDENTIFIED, Unsuitable
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics

# In columns. Up to this width a factorisation costs nothing that matters.
_NARROW = 200
# As a share of the response's length. A smaller residual is mere rounding.
_ROUNDED_RESIDUAL = 1e-13


class Conditioned(NamedTuple):
    """The `statistics` of the old columns times `change`, and the fixed blocks' `prior_rows`.

    The given values are now measured from their least-squares `given_fit`. The standard values of
    the fixed blocks are `whitening` @ their new values + `regression` @ the new given values.
    `log_jacobian` is that of the whitening. `log_constant` adds the constants of the flat priors.
    """

    statistics: QRStatistics
    prior_rows: FloatArray
    change: FloatArray
    given_fit: FloatArray
    whitening: FloatArray
    regression: FloatArray
    log_jacobian: float
    log_constant: float


def conditioned(
    statistics: QRStatistics, shared: Sequence[EffectBlock], noise_guess: float, diagonalise: bool
) -> Conditioned:
    """Condition statistics whose first columns are those of the `shared` blocks, the fixed first.

    With `diagonalise`, the fixed columns are also rotated until their Gram matrix is diagonal.
    Raises `Unsuitable` if the data leave a direction with a flat prior free.
    """
    own, crossed, rest = statistics
    fixed_blocks = [block for block in shared if block.is_fixed]
    fixed = sum(block.size for block in fixed_blocks)
    effects = sum(block.size for block in shared)
    width = rest.shape[1]

    standardising, is_proper = _known_cholesky(fixed_blocks, width)
    prior_rows = np.eye(width)[is_proper]
    data_rows = _times(np.concatenate([rest, crossed.reshape(-1, width)]), standardising)

    # The fit leaves out the effects with unknown sds. Rows of zeros keep the triangle square.
    padding = np.zeros((max(width - len(data_rows), 0), width))
    all_rows = np.concatenate([data_rows / noise_guess, prior_rows, padding])
    triangle = wide_triangular(all_rows[:, np.r_[:fixed, effects:width]])
    pivots = np.abs(np.diagonal(triangle))[:fixed]
    lengths = np.linalg.norm(triangle[:, :fixed], axis=0)
    if not (pivots > UNIDENTIFIED * lengths * ~is_proper[:fixed]).all():
        raise Unsuitable

    given_fit = np.zeros(width - effects)
    if len(given_fit) > 1:
        of_given = triangle[fixed:, fixed:]
        given_fit[:-1] = np.linalg.lstsq(of_given[:, :-1], of_given[:, -1])[0]

    whitening = np.linalg.inv(triangle[:fixed, :fixed])
    step = np.eye(width)
    step[effects:-1, -1] = -given_fit[:-1]
    step[:fixed, effects:] = -whitening @ triangle[:fixed, fixed:] @ step[effects:, effects:]
    if diagonalise and fixed:
        whitening = whitening @ _principal_axes(data_rows[:, :fixed] @ whitening)
    step[:fixed, :fixed] = whitening

    change = _times(step.T, standardising.T).T
    log_jacobian = -np.log(pivots).sum()
    flat_count = fixed - len(prior_rows)
    return Conditioned(
        statistics=QRStatistics(own, crossed @ change, rest @ change),
        prior_rows=step[is_proper],
        change=change,
        given_fit=given_fit,
        whitening=whitening,
        regression=step[:fixed, effects:],
        log_jacobian=log_jacobian,
        log_constant=log_jacobian + flat_count / 2 * np.log(2 * np.pi),
    )


def noise_guess(linear: LinearGaussian, statistics: QRStatistics) -> float:
    """A known noise; else the root mean square of the residual, or without any of the response."""
    if linear.noise.op == "constant":
        return float(linear.noise.value)
    _, crossed, shared = statistics
    response_norm = np.hypot(np.linalg.norm(shared[:, -1]), np.linalg.norm(crossed[..., -1]))
    has_residual = statistics.residual_norm > _ROUNDED_RESIDUAL * response_norm
    norm = statistics.residual_norm if has_residual else response_norm or 1.0
    return float(norm / np.sqrt(linear.count or 1.0))


def _times(matrix: FloatArray, factor: FloatArray) -> FloatArray:
    """A product with a square factor that is most often diagonal."""
    is_diagonal = np.count_nonzero(factor) == np.count_nonzero(factor.diagonal())
    return matrix * factor.diagonal() if is_diagonal else matrix @ factor


def _principal_axes(whitened: FloatArray) -> FloatArray:
    """The right singular vectors. Those of many columns come faster from their Gram matrix."""
    if whitened.shape[1] <= _NARROW:
        return np.linalg.svd(whitened)[2].T
    return np.linalg.eigh(whitened.T @ whitened)[1]


def _known_cholesky(blocks: Sequence[EffectBlock], width: int) -> tuple[FloatArray, BoolArray]:
    """The identity with the first blocks' Λ set into it, and which columns have such a prior."""
    cholesky, is_proper = np.eye(width), np.zeros(width, bool)
    for block, span in zip(blocks, column_spans(blocks), strict=True):
        if not block.is_flat:
            cholesky[span, span] = block.cholesky().value
            is_proper[span] = True
    return cholesky, is_proper

"""The likelihood of evenly observed levels, trends and seasons, as one sum over frequencies.

On a `circle` of time the Fourier basis diagonalises every such path, whatever its sd. The rows'
transform at frequency ω then has the variance

    S(ω) = noise² + Σ sd² spectrum(ω),    summed over the components.

The coefficients of the series' starts take in the cyclic state c at time 0. That changes nothing
under a flat prior. Under a proper one, the prior's rows now see c too, and are conditioned on the
data as pseudo-observations. The result is exact, and equals the filter's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Operand, Tensor, as_node, cholesky, solve_triangular
from posteriori.graph.matrices import product
from posteriori.graph.structure import positions_of, scatter
from posteriori.linalg import triangular
from posteriori.reductions.gaussian.entries import add_up, sum_elements
from posteriori.reductions.series.circle import Circle, circle_of
from posteriori.reductions.series.even_rows import FilledTable, even_rows
from posteriori.reductions.series.interpolation import interpolated_sums
from posteriori.reductions.series.products import (
    Products,
    Rows,
    products_about_fit,
    without_first_columns,
)
from posteriori.reductions.series.state_space import StateSpace
from posteriori.reductions.series.stationary import Autoregression

# In complex numbers, which is 320 MB.
_MAX_TRANSFORM_SIZE = 20_000_000
# The filter's cost, in the units in which this costs the square of its columns: for each number
# that the filter carries from one step to the next, and beside those.
_FILTER_COST_PER_NUMBER = 20
_FILTER_FIXED_COST = 400
# The squares before the joint is mended, in units of those after. More leaves too few digits.
_MAX_CANCELLING = 1e11
# The spread of the rows, in sds of a start's prior. A tighter prior leaves too few digits.
_MAX_TIGHTNESS = 1e4
# A singular value of the prior precision along unit vectors. Below it, the prior is flat there.
_FLAT_PRIOR = 1e-11
# As a share of a diagonal. It outweighs the rounding of the covariance that is subtracted from it.
_ROUNDING_MARGIN = 1e-14


class _PseudoObservations(NamedTuple):
    """Standard normal values that are linear in the coefficients and in the cyclic paths.

    They have the `slopes` in the first, and the `covariance` from the second. Their covariance with
    the rows is `mixing` times the last columns of the transform.
    """

    slopes: Tensor
    mixing: Tensor
    covariance: Tensor


class _HalfTransform(NamedTuple):
    """Transformed `columns` at frequencies `omega` up to π, with the `copies` that mirror them."""

    omega: FloatArray
    copies: FloatArray
    columns: NDArray[np.complexfloating]


def cyclic_products(
    space: StateSpace, rows: Rows, prior: FloatArray, fixed: int
) -> tuple[Products, FloatArray] | None:
    """Products and a prior precision that give the filter's integral over the coefficients.

    They are not those of the same coefficients, since the first `fixed` have taken c in. None if
    the rows fit no circle, or if the filter is cheaper or more accurate.
    """
    if (even := even_rows(space, rows)) is None:
        return None
    if (circle := circle_of(space, even, fixed)) is None:
        return None
    axes = _axes_that_see_the_state(circle, prior)
    if not _is_cheaper_than_filter(space, circle, has_pseudo_observations=bool(axes.size)):
        return None

    table = circle.even.table(0, circle.length)
    rotation, tightness, _ = np.linalg.svd(_state_loadings(circle, axes), full_matrices=False)
    if tightness.max(initial=0.0) * table.by_time[:, -1].std() > _MAX_TIGHTNESS:
        return None
    axes = axes @ rotation  # so that the rounding of a narrow prior stays in its own row

    half_turn = np.exp(-1j * circle.frequencies[0] * np.arange(circle.length))
    transformed = np.fft.fft(table.by_time * half_turn[:, None], axis=0)
    if _loses_digits(circle, table, transformed):
        return None
    return _products(circle, table, transformed, axes, rows.variance), prior - axes @ axes.T


def _axes_that_see_the_state(circle: Circle, prior: FloatArray) -> FloatArray:
    """Orthonormal directions of the coefficients in which their proper prior feels c."""
    # A few rows may see nothing of some states, whose columns are then zero.
    lengths = np.linalg.norm(circle.absorbing, axis=0) + 1e-300
    felt = prior @ (circle.absorbing / lengths)
    axes, singular_values, _ = np.linalg.svd(felt, full_matrices=False)
    return axes[:, singular_values > _FLAT_PRIOR]


def _state_loadings(circle: Circle, axes: FloatArray) -> FloatArray:
    """What the prior's rows along these axes see of c, in the units of the weighted rows."""
    return axes.T @ circle.absorbing / np.sqrt(circle.even.weight)


def _is_cheaper_than_filter(
    space: StateSpace, circle: Circle, has_pseudo_observations: bool
) -> bool:
    width = circle.even.design.shape[1] + 1
    columns = circle.gaps + width + (space.size if has_pseudo_observations else 0)
    carried = space.size * (space.size / 2 + width)
    filter_cost = _FILTER_COST_PER_NUMBER * carried + _FILTER_FIXED_COST
    return columns**2 <= filter_cost and circle.length * columns <= _MAX_TRANSFORM_SIZE


def _loses_digits(
    circle: Circle, table: FilledTable, transformed: NDArray[np.complexfloating]
) -> bool:
    """Whether the squares would cancel if one component alone had all the variance."""
    known, autoregression = circle.components
    for component in known:
        if _cancels(transformed / np.sqrt(component.spectrum(circle.frequencies))[:, None]):
            return True
    if autoregression is None:
        return False
    order = len(autoregression.lags)
    lagged = [table.by_time[k : circle.length - order + k, -1] for k in range(order)]
    return _cancels(np.column_stack([*lagged, table.by_time[order:, circle.gaps :]]))


def _cancels(columns: NDArray[np.inexact]) -> bool:
    """Whether the last column is so nearly a sum of the others that its squares lose too much."""
    rows = np.vstack([columns.real, columns.imag])
    residual_squares = triangular(rows)[-1, -1] ** 2
    return bool(len(columns) * np.sum(rows[:, -1] ** 2) > _MAX_CANCELLING * residual_squares)


def _products(
    circle: Circle,
    table: FilledTable,
    transformed: NDArray[np.complexfloating],
    axes: FloatArray,
    variance: Operand,
) -> Products:
    """The Gram matrix of all columns, from which all but the design's are then removed.

    The columns are the gaps, an autoregression's responses, the design, the residual, and last the
    cross spectra for the pseudo-observations.
    """
    known, autoregression = circle.components
    order = len(autoregression.lags) if autoregression else 0
    pseudo_observations = []
    if axes.size:
        spectra = [component.spectra(circle.frequencies) for component in known]
        transformed = np.hstack([transformed, *(part.cross for part in spectra)])
        covariances = [part.covariance for part in spectra]
        pseudo_observations.append(_prior_rows(circle, axes, table.fit, covariances, order))

    half = _first_half(circle, transformed)
    if autoregression is None:
        sums = interpolated_sums(half.omega, _panels(circle, half.omega), half.columns, half.copies)
        spectrum = _known_spectrum(circle, sums.nodes, variance)
        gram: Tensor = sums.gram(1 / spectrum)
        log_determinant = sums.total(np.log(spectrum))
    else:
        gram, log_determinant, first_shocks = _with_autoregression(
            circle, autoregression, half, variance
        )
        pseudo_observations.append(first_shocks)

    gram, of_gaps = without_first_columns(gram, circle.gaps)
    gram, white_rows, of_pseudo = _conditioned_on_rows(gram, pseudo_observations)
    of_noise = len(circle.even.timed) * np.log(variance)
    log_determinant = log_determinant + (of_gaps + of_pseudo - of_noise)
    if order:
        gram, of_responses = without_first_columns(gram + white_rows.T @ white_rows, order)
        white_rows, log_determinant = np.zeros(0), log_determinant + of_responses
    white_bare = table.bare / np.sqrt(variance)
    return products_about_fit(table.fit, gram, [white_bare, white_rows], log_determinant)


def _first_half(circle: Circle, transformed: NDArray[np.complexfloating]) -> _HalfTransform:
    half = (circle.length + 1) // 2
    is_own_mirror = 2 * np.arange(half) + 1 == circle.length
    columns = transformed[:half] / np.sqrt(circle.length)
    return _HalfTransform(circle.frequencies[:half], np.where(is_own_mirror, 1.0, 2.0), columns)


def _shock_variances(circle: Circle) -> list[Node]:
    """That of each known component, in the units of the weighted rows."""
    return [component.sd**2 * circle.even.weight for component in circle.components.known]


def _known_spectrum(circle: Circle, omega: FloatArray, noise_variance: Operand) -> Operand:
    """S(ω), without the autoregression."""
    pairs = zip(_shock_variances(circle), circle.components.known, strict=True)
    return noise_variance + add_up(variance * part.spectrum(omega) for variance, part in pairs)


def _panels(circle: Circle, omega: FloatArray) -> FloatArray:
    """A number for each frequency. A panel is no wider than its distance from the nearest pole."""
    poles = np.unique(np.round(np.abs(np.angle(circle.components.poles())), 6))
    nearest = ((poles[1:] + poles[:-1]) / 2).searchsorted(omega)
    distance = omega - poles[nearest]
    octave = np.floor(np.log2(np.abs(distance) + 1e-9))
    # The number differs wherever the pole, the side of it or the octave does.
    return 1000 * nearest + np.sign(distance) * (100 + octave)


def _prior_rows(
    circle: Circle,
    axes: FloatArray,
    fit: FloatArray,
    state_covariances: Sequence[FloatArray],
    order: int,
) -> _PseudoObservations:
    """The prior of the coefficients along these axes, once they have taken c in."""
    loadings = _state_loadings(circle, axes)
    pairs = zip(_shock_variances(circle), state_covariances, strict=True)
    by_state = np.concatenate([variance * np.ones(len(states)) for variance, states in pairs])
    mixing = loadings * by_state
    slopes = axes.T @ np.column_stack([np.zeros((len(fit), order)), -np.eye(len(fit)), fit])
    covariance = mixing @ (_block_diagonal(state_covariances).value @ loadings.T)
    return _PseudoObservations(slopes, mixing, covariance)


def _with_autoregression(
    circle: Circle, autoregression: Autoregression, half: _HalfTransform, variance: Operand
) -> tuple[Node, Operand, _PseudoObservations]:
    """The Gram matrix, the log determinant, and the autoregression's first shocks.

    Its poles are unknown, so no few nodes can stand for the frequencies, and all are summed.
    """
    wrapped = autoregression.wrapped(half.omega, half.copies, circle.even.weight)
    known = np.hstack([half.columns.T.real, half.columns.T.imag]) * np.tile(np.sqrt(half.copies), 2)
    gaps, others = known[: circle.gaps], known[circle.gaps :]
    columns = np.concatenate([gaps, wrapped.responses, others, wrapped.cross_spectra])
    spectrum = wrapped.spectrum + _known_spectrum(circle, np.tile(half.omega, 2), variance)
    white = as_node(columns * (1 / np.sqrt(spectrum)))
    of_rows = sum_elements(np.tile(half.copies, 2) * np.log(spectrum)) / 2

    order, width = len(autoregression.lags), circle.even.design.shape[1] + 1
    slopes = np.concatenate([-wrapped.slopes, np.zeros((order, width))], 1)
    first_shocks = _PseudoObservations(slopes, np.eye(order), wrapped.covariance)
    return product(white, white, flip_b=True), wrapped.log_determinant + of_rows, first_shocks


def _conditioned_on_rows(
    gram: Tensor, pseudo_observations: Sequence[_PseudoObservations]
) -> tuple[Tensor, Tensor, Operand]:
    """The Gram matrix without the cross spectra, the white pseudo-observations, and their log|K|.

    Given the rows, they have a mean that is linear in the rows' residuals, and a covariance K.
    """
    if not pseudo_observations:
        return gram, np.zeros(0), 0.0
    slopes, mixings, covariances = zip(*pseudo_observations, strict=True)
    mixing = _block_diagonal(mixings)
    kept, cross = slice(-mixing.shape[1]), slice(-mixing.shape[1], None)
    identity = np.eye(len(mixing))
    before = _block_diagonal(covariances) * (1 + _ROUNDING_MARGIN * identity)
    factor = cholesky(before - mixing @ gram[cross, cross] @ mixing.T + identity)
    means = np.concatenate(slopes) + mixing @ gram[cross, kept]
    log_determinant = 2 * np.sum(np.log(np.diagonal(factor)))
    return gram[kept, kept], solve_triangular(factor, means), log_determinant


def _block_diagonal(blocks: Sequence[Tensor]) -> Node:
    shape = sum(block.shape[0] for block in blocks), sum(block.shape[1] for block in blocks)
    positions, pieces = positions_of(shape), []
    top = left = 0
    for block in blocks:
        bottom, right = top + block.shape[0], left + block.shape[1]
        pieces.append((as_node(block), positions[top:bottom, left:right]))
        top, left = bottom, right
    return scatter(pieces, shape)

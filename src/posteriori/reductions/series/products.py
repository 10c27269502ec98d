"""What a regression needs to know of the series beside it: products in the inverse covariance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Operand, Tensor, cholesky, solve_triangular
from posteriori.reductions.gaussian.entries import add_up, sum_elements

# As a share of the Gram matrix's diagonal. Rounding would leave collinear columns without a factor.
RIDGE = 1e-14


class Rows(NamedTuple):
    """response = paths + design @ coefficients + noise of variance `variance` / `weights`."""

    design: FloatArray
    response: Tensor
    weights: Tensor
    variance: Operand


class Products(NamedTuple):
    """For a design X and a response y whose rows have the covariance K, of the paths and the noise.

    `gram` is X'K⁻¹X, and `with_response` is X'K⁻¹y. `squares` takes coefficients b to r'K⁻¹r, for
    r = y - X b. `log_determinant` is log|K| less that of the noise alone.
    """

    gram: Tensor
    with_response: Tensor
    squares: Callable[[Tensor], Operand]
    log_determinant: Operand


def products_without_design(squares: Operand, log_determinant: Operand) -> Products:
    """The products where X has no columns."""
    return Products(np.zeros((0, 0)), np.zeros(0), lambda _: squares, log_determinant)


def products_about_fit(
    fit: FloatArray, gram: Tensor, white_rows: Sequence[Tensor], log_determinant: Operand
) -> Products:
    """From the Gram matrix of the columns (X, y - X fit), and more rows of them that are white."""
    white_rows = [rows for rows in white_rows if rows.size]

    def squares_along(vector: Tensor) -> Operand:
        of_white_rows = add_up(sum_elements((rows @ vector) ** 2) for rows in white_rows)
        return sum_elements(vector * (gram @ vector)) + of_white_rows

    if not fit.size:
        return products_without_design(squares_along(np.ones(1)), log_determinant)
    whole = gram + add_up(rows.T @ rows for rows in white_rows)
    of_design, with_residual = whole[:-1, :-1], whole[:-1, -1]
    return Products(
        of_design,
        with_residual + of_design @ fit,
        lambda coefficients: squares_along(np.concatenate([fit - coefficients, [1.0]])),
        log_determinant,
    )


def without_first_columns(gram: Tensor, count: int) -> tuple[Tensor, Operand]:
    """Integrate out flat coefficients of the first columns of a Gram matrix.

    Returns the Schur complement, and what is added to the log determinant.
    """
    if not count:
        return gram, 0.0
    factor = cholesky(gram[:count, :count])
    white = solve_triangular(factor, gram[:count, count:])
    return gram[count:, count:] - white.T @ white, 2 * sum_elements(np.log(np.diagonal(factor)))

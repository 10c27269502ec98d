"""The likelihood of an evenly observed random walk, at a cost that hardly grows with its length.

A sine basis diagonalises the covariance of a walk of n steps from 0, whatever its sd. With
θ_k = (2k + 1) π / (2n + 1), the eigenvectors are sin(θ_k t) and the eigenvalues are

    λ_k = 1 / (4 sin²(θ_k / 2)),    k = 0, ..., n - 1.

Component k of the rows has the variance sd² λ_k + noise², which is smooth in log λ. So the sums
over k follow from about a hundred values. Unlike `cyclic`, this needs no start among the columns.
"""

import numpy as np

from posteriori.graph import Node
from posteriori.reductions.series.even_rows import even_rows, step_sd
from posteriori.reductions.series.interpolation import interpolated_sums
from posteriori.reductions.series.products import (
    Products,
    Rows,
    products_about_fit,
    without_first_columns,
)
from posteriori.reductions.series.state_space import StateSpace

# In log λ. The poles of 1 / (sd² λ + noise²) lie π from the real axis, well clear of such a panel.
_PANEL_WIDTH = 2.0
# Each gap adds a column to a matrix that is factorised at every point. With more, or in a shorter
# series, the filter costs less.
_MAX_GAPS = 32
_MIN_STEPS_PER_GAP = 30


def walk_products(space: StateSpace, rows: Rows) -> Products | None:
    """The filter's products, if one walk is seen at nearly every step, and equally well."""
    path = space.paths[0]
    has_unit_loading = type(space.loadings[0]) is not Node
    if not (space.size == 1 and path.is_walk and has_unit_loading):
        return None
    if (sd := step_sd(path)) is None or (even := even_rows(space, rows)) is None:
        return None
    n = int(even.times[-1])
    gaps = n - len(even.timed)
    if gaps > min(_MAX_GAPS, n // _MIN_STEPS_PER_GAP):
        return None

    table = even.table(1, n + 1)
    # The θ_k are the odd frequencies of a transform of length 4n + 2.
    from_time_zero = np.pad(table.by_time, [(1, 0), (0, 0)])
    transformed = np.fft.rfft(from_time_zero, 4 * n + 2, axis=0)[1:-1:2].imag
    transformed *= 2 / np.sqrt(2 * n + 1)
    log_eigenvalues = np.log(0.25 / np.sin((np.arange(n) + 0.5) * np.pi / (2 * n + 1)) ** 2)
    panels = (log_eigenvalues - log_eigenvalues.min()) // _PANEL_WIDTH
    sums = interpolated_sums(log_eigenvalues, panels, transformed)

    variances = sd**2 * (even.weight * np.exp(sums.nodes)) + rows.variance
    gram, of_gaps = without_first_columns(sums.gram(1 / variances), gaps)
    of_rows = sums.total(np.log(variances)) - len(even.timed) * np.log(rows.variance)
    white_bare = table.bare / np.sqrt(rows.variance)
    return products_about_fit(table.fit, gram, [white_bare], of_gaps + of_rows)

"""Rows' densities given the other rows, from a sparse system's selected inverse.

With e the residual, s the sd of the noise and h = a'P⁻¹a / s² for the row a,
p(y | other rows, point) = Normal(e / (1 - h); 0, s / √(1 - h)).
"""

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray, IntArray, places_in_runs
from posteriori.blas import one_blas_thread
from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.gaussian.collapse import arguments_at
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sparse.marginal import SparseMarginal
from posteriori.reductions.gaussian.sparse.system import SparseSystem
from posteriori.reductions.reduction import Values
from posteriori.sparse.factor import MOST_ENTRIES

# Each draw costs a factorisation. With the effects integrated out, the weights vary little.
_FEWEST_DRAWS = 250
_MOST_DRAWS = 1000
_USUAL_NANOSECONDS = 2_000_000_000
_MOST_NANOSECONDS = 300_000_000_000
# Pairs of columns within the rows, which take 24 bytes each
_MOST_PAIRS = 20_000_000
# Where 1 - leverage is smaller than this, rounding is all that remains of it.
_ROUNDING = 1e-10


@one_blas_thread()
def left_out_densities(
    linear: LinearGaussian, rows: IntArray, counts: FloatArray, values: Values
) -> FloatArray | None:
    """Log densities shaped (draw, row), for some of the draws; None if that costs too much."""
    try:
        system = SparseSystem(linear, MOST_ENTRIES)
        left_out = LeftOutRows(system, rows, counts, np.sqrt(counts) / linear.row_scale[rows])
    except Unsuitable:
        return None
    cost = SparseMarginal.values_per_gradient * system.factor_cost
    if cost * _FEWEST_DRAWS > _MOST_NANOSECONDS:
        return None
    count = len(next(iter(values.values())))
    wanted = np.clip(_USUAL_NANOSECONDS // cost, _FEWEST_DRAWS, _MOST_DRAWS)
    arguments = arguments_at(system.arguments, values, count)[:: max(1, count // wanted)]
    with np.errstate(all="ignore"):
        return np.array([left_out.log_densities(point) for point in arguments])


class LeftOutRows:
    """Some rows of a system, of which one count each is left out. Raises `Unsuitable`.

    `counts` are their weights, and `known_sds` what multiplies the noise in each.
    """

    def __init__(
        self, system: SparseSystem, rows: IntArray, counts: FloatArray, known_sds: FloatArray
    ) -> None:
        design, pattern = system.design, system.pattern
        self.system, self.log_sds = system, np.log(known_sds)
        once = 1 / np.sqrt(counts)[:, None]
        self.given = design.given[rows] * once
        self.dense = design.dense[rows] * once
        self.narrow = narrow = sparse.csr_array(design.sparse[rows] * once)
        lengths = np.diff(narrow.indptr)
        if lengths @ lengths > _MOST_PAIRS:
            raise Unsuitable
        # Each entry of a row meets each other one.
        row = np.repeat(np.arange(len(rows)), lengths)
        first = np.repeat(np.arange(narrow.nnz), lengths[row])
        second = narrow.indptr[row[first]] + places_in_runs(lengths[row])
        positions = pattern.positions_of(narrow.indices[first], narrow.indices[second])
        products = narrow.data[first] * narrow.data[second]
        shape = (len(rows), len(pattern.rows))
        self.pairs = sparse.csr_array((products, (row[first], positions)), shape)
        # Where the dense columns' covariances lie: with the others that are used, and among them
        used, wide = np.unique(narrow.indices), narrow.shape[1] + np.arange(self.dense.shape[1])
        self.used = narrow[:, used]
        self.crossed = pattern.positions_of(*np.broadcast_arrays(used[:, None], wide))
        self.among = pattern.positions_of(*np.broadcast_arrays(wide[:, None], wide))

    def log_densities(self, arguments: FloatArray) -> FloatArray:
        """At one point."""
        system, point = self.system, self.system.point(arguments)
        factor, noise_precision = system.factor(point.weights), point.weights[0]
        x = factor.solve(system.products(noise_precision, point.given))
        count = self.narrow.shape[1]
        residuals = self.given @ point.given - self.narrow @ x[:count] - self.dense @ x[count:]
        covariances = factor.selected_inverse()
        with_dense = 2 * (self.used @ covariances[self.crossed])
        with_dense += self.dense @ covariances[self.among]
        variances = self.pairs @ covariances + np.vecdot(with_dense, self.dense)
        unexplained = 1 - noise_precision * variances
        unexplained = np.where(unexplained > _ROUNDING, unexplained, np.nan)
        squares = noise_precision * residuals**2 / unexplained
        return (np.log(noise_precision * unexplained / (2 * np.pi)) - squares) / 2 - self.log_sds

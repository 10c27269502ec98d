"""A regression's weighted rows, in columns whose Gram matrix loses no digits that matter.

The coefficients with a flat or known prior are whitened, so that collinear ones do no harm. Their
least-squares fit is subtracted from the response, so that a large mean cannot swamp the residual.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray
from posteriori.linalg import solve_upper, triangular
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, size_of, sparse_design
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.limits import UNIDENTIFIED, Unsuitable

# In columns. More with known priors are not whitened, but stay sparse, if a row uses few of them.
_MOST_WHITENED = 60
# A block whose rows use more than this share of its columns is held dense.
_DENSE_SHARE = 0.25
# In numbers, which is 800 MB.
_MOST_DENSE_NUMBERS = 100_000_000


class Design:
    """The residuals are `given @ γ - sparse @ x[:k] - dense @ x[k:]`, with γ = (-others, 1).

    The elements of x are those of the `varying` regressors and then u, which stands for the `fixed`
    ones: their values are `whitening @ u + fit @ γ`. Their prior adds the residuals
    `prior_given @ γ - prior_rows @ u`, and `log_constant` to the log density.
    """

    def __init__(self, linear: LinearGaussian) -> None:
        self._linear = linear
        self.fixed = [regressor for regressor in linear.effects if _is_coefficients(regressor)]
        rest = [regressor for regressor in linear.effects if regressor not in self.fixed]
        wide = [regressor for regressor in rest if _is_dense(regressor)]
        narrow = [regressor for regressor in rest if regressor not in wide]
        self.varying = [*narrow, *wide]
        dense_columns = size_of([*wide, *self.fixed, *linear.others])
        if len(linear.response) * dense_columns > _MOST_DENSE_NUMBERS:
            raise Unsuitable

        self.sparse = sparse_design(narrow, linear.row_scale)
        response = linear.response * linear.row_scale
        self.given = np.column_stack([self._dense_columns(linear.others), response])
        self.dense = np.hstack([self._dense_columns(wide), self._whitened()])
        if not all(np.isfinite(x).all() for x in (self.sparse.data, self.dense, self.given)):
            raise Unsuitable
        self.size = self.sparse.shape[1] + self.dense.shape[1]
        self.coefficients = slice(self.size - len(self.whitening), self.size)

    def _dense_columns(self, regressors: Sequence[Regressor]) -> FloatArray:
        scale = self._linear.row_scale
        blocks = (regressor.design(len(scale)) for regressor in regressors)
        return np.hstack([np.zeros((len(scale), 0)), *blocks]) * scale[:, None]

    def _whitened(self) -> FloatArray:
        """The columns of u. Also takes their fit out of `given`."""
        columns, roots = self._dense_columns(self.fixed), _inverse_roots(self.fixed)
        count = columns.shape[1]
        if not np.isfinite(columns).all():
            raise Unsuitable
        spread = float(self.given[:, -1].std()) or 1.0  # stands for the noise; any value is exact
        table = np.zeros((len(columns) + len(roots) + count, count + self.given.shape[1]))
        table[: len(columns)] = np.hstack([columns, self.given]) / spread
        table[len(columns) : len(columns) + len(roots), :count] = roots
        triangle = triangular(table)[:count]
        pivots = abs(triangle.diagonal())
        if not (pivots > UNIDENTIFIED * np.linalg.norm(triangle[:, :count], axis=0)).all():
            raise Unsuitable
        self.whitening = solve_upper(triangle[:, :count], np.eye(count)).T
        self.fit = self.whitening @ triangle[:, count:]
        self.given = self.given - columns @ self.fit
        self.prior_rows, self.prior_given = roots @ self.whitening, -roots @ self.fit
        log_roots = np.log(abs(roots[:, roots.any(axis=0)].diagonal())).sum()
        log_normaliser = log_roots - len(roots) / 2 * np.log(2 * np.pi)
        self.log_constant = float(log_normaliser - np.log(pivots).sum())
        return columns @ self.whitening

    def gram(self) -> sparse.coo_array:
        """The lower triangle of the columns' products. It keeps entries whose terms cancel."""
        narrow, wide = self.sparse, self.dense
        count, width = narrow.shape[1], wide.shape[1]
        # An imaginary part that cannot cancel stops SciPy from dropping an entry as a zero.
        own = narrow.T @ narrow
        if narrow.data.min(initial=0) < 0:
            own = own + 1j * (abs(narrow).T @ abs(narrow))
        own = sparse.tril(own, format="coo")
        used = np.unique(narrow.indices)
        lower = np.tril_indices(width)
        rows = np.r_[own.row, np.tile(count + np.arange(width), len(used)), count + lower[0]]
        columns = np.r_[own.col, np.repeat(used, width), count + lower[1]]
        values = np.r_[own.data.real, (narrow.T @ wide)[used].ravel(), (wide.T @ wide)[lower]]
        return sparse.coo_array((values, (rows, columns)), shape=(self.size, self.size))

    def times(self, x: FloatArray) -> FloatArray:
        """The rows' fitted values."""
        count = self.sparse.shape[1]
        return self.sparse @ x[:count] + self.dense @ x[count:]

    def transposed_times(self, residuals: FloatArray) -> FloatArray:
        """The columns' products with some others."""
        return np.concatenate([self.sparse.T @ residuals, self.dense.T @ residuals])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_linear"}


def _is_dense(regressor: Regressor) -> bool:
    used = (np.count_nonzero(term.weights) / len(term.weights) for term in regressor.terms)
    return bool(sum(used) > _DENSE_SHARE * regressor.node.size)


def _is_coefficients(regressor: Regressor) -> bool:
    block = block_of(regressor)
    is_narrow = block.size <= _MOST_WHITENED
    return block.is_fixed and not block.effect.is_structured and (is_narrow or _is_dense(regressor))


def _inverse_roots(regressors: Sequence[Regressor]) -> FloatArray:
    """Rows R, so that R'R is the known precision of the regressors. A flat prior has none."""
    roots, start = [np.zeros((0, size_of(regressors)))], 0
    for block in map(block_of, regressors):
        if not block.is_flat:
            roots.append(np.zeros((block.size, size_of(regressors))))
            inverse = solve_upper(block.cholesky().value.T, np.eye(block.size))
            roots[-1][:, start : start + block.size] = inverse
        start += block.size
    return np.vstack(roots)

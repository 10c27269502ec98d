"""An order of elimination that keeps a Cholesky factor sparse."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from posteriori.arrays import IntArray

# A row with more entries than this times the root of the order goes last, as in AMD. It would
# fill in anyway, and makes the search for a minimum degree quadratic.
_DENSE_ROW = 10


def fill_reducing_order(pattern: sparse.csc_array) -> IntArray:
    """The rows of a symmetric pattern by multiple minimum degree (Liu 1985), first to last."""
    degrees = np.diff(pattern.indptr)
    is_dense = degrees > _DENSE_ROW * np.sqrt(len(degrees))
    dense, rest = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    if dense.size:
        pattern = pattern[rest][:, rest]
    if rest.size > 2:
        rest = rest[_minimum_degree(pattern)]
    return np.concatenate([rest, dense[np.argsort(degrees[dense], kind="stable")]])


def _minimum_degree(pattern: sparse.csc_array) -> IntArray:
    """SciPy gives SuperLU's ordering only with a factor, so this asks for one that is empty."""
    size = pattern.shape[0]
    links = sparse.csc_array((np.ones(pattern.nnz), pattern.indices, pattern.indptr), pattern.shape)
    dominant = sparse.csc_array(links + 4.0 * size * sparse.eye_array(size))
    dominant.indices = dominant.indices.astype(np.int32)
    dominant.indptr = dominant.indptr.astype(np.int32)
    incomplete = spilu(
        dominant,
        drop_tol=1.0,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"},
    )
    return np.argsort(incomplete.perm_c)

"""Cholesky factors of sparse precision matrices. Importing this loads SciPy and Numba."""

from posteriori.sparse.factor import Factor, Pattern
from posteriori.sparse.supernodes import TooDense

__all__ = ["Factor", "Pattern", "TooDense"]

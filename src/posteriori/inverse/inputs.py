"""Checking the arrays and operators that users give."""

from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from posteriori.distributions import REAL, LogNormal, Support
from posteriori.distributions.base import Distribution
from posteriori.errors import DataError, ModelError

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix
    from scipy.sparse.linalg import LinearOperator

    MatrixLike: TypeAlias = ArrayLike | sparray | spmatrix | LinearOperator
    ForwardMap: TypeAlias = np.ndarray | csr_array | LinearOperator

ScaleLike: TypeAlias = ArrayLike | LogNormal | None  # known, learned under a prior, or by default


def numbers(name: str, value: object, error: type[ValueError] = DataError) -> np.ndarray:
    """A copy as floats, with NaN for masked entries."""
    try:
        if np.iscomplexobj(cast(ArrayLike, value)):
            raise TypeError("stack the real and imaginary parts as separate measurements")
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(float), np.nan)
        return np.array(value, dtype=float)
    except (TypeError, ValueError) as cause:
        raise error(f"{name} must be an array of real numbers: {cause}.") from None


def require(
    name: str, values: np.ndarray, fine: ArrayLike, needs: str, error: type[ValueError] = DataError
) -> None:
    """Refuse the first value that is not `fine`."""
    if not np.all(fine):
        position = np.argwhere(~np.asarray(fine))[0].tolist()
        where = f" at {position} (counting from 0)" if position else ""
        raise error(f"{name} is {values[tuple(position)]:g}{where}, but must be {needs}.")


def setting(name: str, value: object, support: Support = REAL) -> np.ndarray:
    """A setting as floats within its support."""
    values = numbers(name, value, ModelError)
    require(name, values, support.contains(values), support.description, ModelError)
    return values


def spread_over(name: str, values: np.ndarray, shape: tuple[int, ...], of: str) -> np.ndarray:
    """The values with that shape."""
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ModelError(
            f"{name} has the shape {values.shape}, which does not broadcast to {shape}, the shape "
            f"of {of}. Give one number, or one for each element."
        ) from None


def is_learned(name: str, value: object) -> bool:
    """Whether a scale is to be learned, under the default prior or a stated one."""
    if isinstance(value, Distribution) and (type(value) is not LogNormal or value.batch_shape):
        raise ModelError(
            f"{name} takes known values, None, or one po.LogNormal as its prior, not {value!r}. "
            "For another prior, write the model as a function for po.fit."
        )
    return value is None or isinstance(value, LogNormal)


def forward_map(A: Any) -> "ForwardMap":
    """A as a dense array, a sparse array in rows, or a real `LinearOperator`."""
    from scipy import sparse
    from scipy.sparse.linalg import aslinearoperator

    if hasattr(A, "matvec"):
        A = aslinearoperator(A)
        numbers("A", np.zeros(0, A.dtype))
    elif sparse.issparse(A):
        numbers("A", np.zeros(0, A.dtype))
        A = sparse.csr_array(A, dtype=float, copy=True)
    elif callable(A):
        raise ModelError(
            "A is a function. If it is linear, wrap it in scipy.sparse.linalg.LinearOperator; if "
            "not, write the model as a function for po.fit."
        )
    else:
        A = numbers("A", A)
        require("A", A, np.isfinite(A), "finite. For an unknown entry, give a guess and A_sd=")
    if len(A.shape) != 2 or not min(A.shape):
        raise DataError(
            f"A needs a row per measurement and a column per unknown, but has the shape {A.shape}."
        )
    response = A @ np.ones(A.shape[1])
    require("A @ ones", response, np.isfinite(response), "finite. Correct that row of A")
    return A


def require_transpose(A: "ForwardMap") -> None:
    """Check u·(A v) = (A'u)·v. With a wrong transpose, conjugate gradients give a wrong answer."""
    rng = np.random.default_rng(0)
    u, v = rng.standard_normal(A.shape[0]), rng.standard_normal(A.shape[1])
    try:
        back, forth = A.T @ u, A @ v
    except (NotImplementedError, TypeError):
        raise ModelError("An operator of this size needs its transpose. Give rmatvec=.") from None
    if not abs(u @ forth - back @ v) <= 1e-5 * np.linalg.norm(forth):
        raise ModelError(
            f"The operator's rmatvec is not the transpose of its matvec: for random u and v, "
            f"u·(A v) is {u @ forth:.6g} but (A'u)·v is {back @ v:.6g}. Check how each treats the "
            "edges, and flip a kernel that is not symmetric."
        )


def require_same_order(A: Any, y: Any) -> None:
    """Measurements are matched by position, so frames must not name them in different orders."""
    if hasattr(A, "columns") and hasattr(A, "index") and hasattr(y, "axes"):
        rows, given = list(A.index), list(y.axes[-1])
        if rows != given and set(rows) == set(given):
            raise DataError(
                "y names the same measurements as the rows of A, but in another order. "
                "Pass y[A.index]."
            )

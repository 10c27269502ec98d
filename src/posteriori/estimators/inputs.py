"""Checking settings and data. Plain arrays skip scikit-learn's checks, which cost 50 µs a call."""

import math
import sys
from collections.abc import Collection
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from posteriori.errors import DataError, ModelError, suggest

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix  # or a frame, as users give X
Matrix: TypeAlias = np.ndarray | sparse.csr_array  # X once it is checked
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Values = TypeVar("Values")

FLOAT = np.dtype(float)
_LARGEST_LEARNT = 1e150  # learning sums squares, which overflow from 1e154


def number(name: str, value: object, needs: str = "above 0", high: float = math.inf) -> float:
    """A finite setting that is "above 0", "from 0 up" or "of any size", and at most `high`."""
    if type(value) is float or isinstance(value, Real):
        value = float(value)
        allowed = {"above 0": value > 0, "from 0 up": value >= 0, "of any size": True}[needs]
        if allowed and math.isfinite(value) and value <= high:
            return value
    most = f" and at most {high:g}" if high < math.inf else ""
    raise ModelError(f"{name!r} must be a number {needs}{most}, not {value!r}.")


def choice(name: str, value: object, known: Collection[str]) -> str:
    """A setting that is one of some words."""
    if not isinstance(value, str) or value not in known:
        raise ModelError(f"{name!r} cannot be {value!r}. {suggest(value, known)}")
    return value


def fitted(estimator: BaseEstimator) -> Any:
    """What the estimator has learnt."""
    if "_learnt" not in estimator.__dict__:
        check_is_fitted(estimator)
    return estimator._learnt


def is_plain(estimator: BaseEstimator, X: object, reset: bool) -> bool:
    """Whether X is a matrix of floats, as wide as the estimator expects."""
    own = estimator.__dict__
    if type(X) is not np.ndarray or X.dtype is not FLOAT or X.ndim != 2 or not X.size:
        return False
    if reset:
        own["n_features_in_"] = X.shape[1]
    return "feature_names_in_" not in own and X.shape[1] == own["n_features_in_"]


def is_frame(value: object) -> "TypeGuard[pd.DataFrame]":
    """Without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def all_finite(values: np.ndarray) -> bool:
    """Whether no value is NaN or infinite."""
    if values.size <= 48 and math.isfinite(sum(values.ravel().tolist())):
        return True
    return bool(np.isfinite(values).all())


def _is_moderate(values: np.ndarray) -> bool:
    """A quick test that, if it passes, shows all values to be finite and fit to learn from."""
    flat = values.ravel("K")
    if flat.size <= 48:
        return math.hypot(*flat.tolist()) < _LARGEST_LEARNT
    with np.errstate(all="ignore"):
        return bool(np.einsum("i,i", flat, flat) < _LARGEST_LEARNT**2)


def require_moderate(
    estimator: BaseEstimator, x: np.ndarray, positions: np.ndarray | None = None
) -> None:
    """Refuse to learn from values whose squares overflow. `positions` are x's columns in X."""
    if not _is_moderate(x):
        for row, k in np.argwhere(np.abs(x) > _LARGEST_LEARNT)[:1]:
            column = column_name(estimator, k if positions is None else positions[k])
            raise _too_large(f"X is {x[row, k]:g} in row {row} of {column}")


def _too_large(found: str) -> DataError:
    return DataError(
        f"{found} (counting from 0), but only sizes up to {_LARGEST_LEARNT:g} can be learnt from. "
        "Rescale the column, or correct that value if it is a code for a missing one."
    )


def column_name(estimator: BaseEstimator, position: int) -> str:
    """A column as the user knows it."""
    names = getattr(estimator, "feature_names_in_", None)
    return f"column {position if names is None else repr(names[position])}"


def unmasked(values: Values) -> Values | np.ndarray:
    """A masked array with NaN for its masked cells, which scikit-learn would read as they are."""
    if not isinstance(values, np.ma.MaskedArray) or not values.mask.any():
        return values
    return np.ma.filled(values.astype(float if values.dtype.kind in "iuf" else object), np.nan)


def features(
    estimator: BaseEstimator, X: Table, reset: bool = False, learning: bool = False
) -> np.ndarray:
    """X as a matrix of finite floats."""
    x = cast(np.ndarray, X)
    if not is_plain(estimator, x, reset):
        X = unmasked(X)
        x = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    if _is_moderate(x):
        return x
    if not all_finite(x):
        row, column = np.argwhere(~np.isfinite(x))[0]
        raise DataError(
            f"X is {x[row, column]} in row {row} of {column_name(estimator, column)} (counting "
            f"from 0), but {type(estimator).__name__} takes no NaN or inf. Fill it in, as with "
            "SimpleImputer, or leave that row out."
        )
    if learning:
        require_moderate(estimator, x)
    return x


def dense_or_sparse(
    estimator: BaseEstimator, X: Table, reset: bool = False, learning: bool = False
) -> Matrix:
    """As `features`, but a sparse X stays sparse."""
    if type(X) is np.ndarray or not sparse.issparse(X):
        return features(estimator, X, reset, learning)
    options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}
    matrix = sparse.csr_array(validate_data(estimator, X, reset=reset, **options))
    largest = _LARGEST_LEARNT if learning else np.finfo(float).max
    for cell in np.flatnonzero(~(np.abs(matrix.data) <= largest))[:1]:
        row = np.searchsorted(matrix.indptr, cell, "right") - 1
        raise DataError(
            f"X is {matrix.data[cell]:g} in row {row} of column {matrix.indices[cell]} (counting "
            f"from 0), but must be no NaN or inf, and at most {largest:g} in size. Correct it."
        )
    return matrix


def dense(x: Matrix) -> np.ndarray:
    """With its zeros."""
    return x if isinstance(x, np.ndarray) else x.toarray()


def require_targets(estimator: BaseEstimator, y: ArrayLike) -> None:
    """Refuse a missing y, in the words that scikit-learn's tools expect."""
    if y is None:
        name = type(estimator).__name__
        raise DataError(f"{name} requires y to be passed, but the target y is None.")


def require_length(name: str, values: np.ndarray, rows: int) -> None:
    """Refuse values that do not pair up with the rows of X."""
    if len(values) != rows:
        raise DataError(f"X has {rows} rows, but {name} has {len(values)}.")


def targets(estimator: BaseEstimator, y: ArrayLike, rows: int) -> np.ndarray:
    """y as finite floats: a vector, or a column per target."""
    require_targets(estimator, y)
    if type(y) is not np.ndarray or y.dtype is not FLOAT or y.ndim not in (1, 2) or not y.size:
        y = unmasked(y)
        y = np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False))
    require_length("y", y, rows)
    if _is_moderate(y):
        return y
    if not all_finite(y):
        row = np.argwhere(~np.isfinite(y))[0, 0]
        raise DataError(f"y is NaN or inf in row {row} (counting from 0). Leave that row out.")
    for place in np.argwhere(np.abs(y) > _LARGEST_LEARNT)[:1]:
        raise _too_large(f"y is {y[tuple(place)]:g} in row {place[0]}")
    return y


def row_weights(sample_weight: ArrayLike | None, rows: int, first: bool) -> np.ndarray | None:
    """How often each row counts, or None for once."""
    if sample_weight is None:
        return None
    weights = np.array(np.asarray(unmasked(sample_weight)), dtype=float)
    weights = weights if weights.ndim else np.full(rows, weights)
    if weights.shape != (rows,):
        raise DataError(f"X has {rows} rows, but sample_weight has shape {weights.shape}.")
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise DataError(
            f"sample_weight is {weights[row]} in row {row} (counting from 0). Weights say how "
            "often a row counts, so they must be finite and at least 0."
        )
    if first and not weights.any():
        raise DataError("Every sample weight is zero, so there is nothing to learn from.")
    return weights

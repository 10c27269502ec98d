"""Splitting a classifier's X into one checked block per kind of column."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from posteriori.errors import DataError, ModelError, suggest
from posteriori.estimators import inputs
from posteriori.estimators.naive_bayes import one_hot, sparse_loops

if TYPE_CHECKING:
    import pandas as pd

    Checked: TypeAlias = np.ndarray | sparse.csr_array | pd.DataFrame

KINDS = ("numeric", "categorical", "binary", "count", "words")
_MOST_DENSE_CELLS = 500_000_000


class Cells(NamedTuple):
    """The cells that are not 0, row by row, as in a CSR matrix."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Unchecked(Exception):
    """A loop met word counts that must first be refused or mended."""


Kinds = str | Sequence[str] | Mapping[Any, str] | None  # the keys are names or positions
Block = Cells | np.ndarray
Result = TypeVar("Result")
# A block is Cells for "binary" and "words", objects for "categorical", and floats otherwise.
Blocks = dict[str, Any]


def copied(block: Block) -> Block:
    """A block that no longer shares memory with the caller's data."""
    return Cells(*[part.copy() for part in block]) if isinstance(block, Cells) else block.copy()


def stacked(rows: Sequence[Block]) -> Block:
    """One block from blocks of a single row."""
    if type(rows[0]) is not Cells:
        return np.concatenate(rows)
    _, columns, values = zip(*rows, strict=True)
    starts = np.cumsum([0, *map(len, values)], dtype=columns[0].dtype)
    return Cells(starts, np.concatenate(columns), np.concatenate(values))


def as_table(estimator: BaseEstimator, X: Any, reset: bool) -> "Checked":
    """X as an array, a CSR matrix or a pandas frame, with the columns that the estimator knows."""
    if inputs.is_plain(estimator, X, reset):
        return X
    own = estimator.__dict__
    if type(X) is np.ndarray:
        usual = X.dtype.kind in "biuUO"
    else:
        usual = type(X) in (sparse.csr_matrix, sparse.csr_array) and X.data.dtype.kind in "if"
    if usual and X.ndim == 2 and all(X.shape) and "feature_names_in_" not in own:
        if reset:
            own["n_features_in_"] = X.shape[1]
        if X.shape[1] == own["n_features_in_"]:
            return X
    table = X = inputs.unmasked(X)
    if isinstance(X, list | tuple) and (table := np.asarray(X)).dtype.kind in "US":
        table = np.array(X, dtype=object)  # or the numbers beside a label would become text
    if not inputs.is_frame(X) or X.empty:
        dtype = np.float64 if sparse.issparse(X) else None
        table = check_array(table, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return table


def _natural_kind(column: "Checked | pd.Series") -> str:
    dtype = column.dtype
    if dtype.name.startswith("Sparse"):
        return "words"
    if dtype.name == "category" or dtype.kind in "US":
        return "categorical"
    if dtype.kind == "O":
        types = set(map(type, column))
        if any(issubclass(cell_type, str | bytes) for cell_type in types):
            return "categorical"
        return "binary" if types & {bool, np.bool_} else "numeric"
    return "binary" if dtype.kind == "b" else "numeric"


def _encoded_kinds(estimator: BaseEstimator, table: "Checked") -> dict[str, np.ndarray]:
    """The columns whose type misleads, since one-hot encoding has made all of them numbers."""
    if estimator.plug_in:  # which promises scikit-learn's results
        return {}
    if sparse.issparse(table):
        return one_hot.sparse_kinds(table)
    dtypes = set(table.dtypes) if inputs.is_frame(table) else {table.dtype}
    plain = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)
    return one_hot.dense_kinds(np.asarray(table)) if plain else {}


def kinds_of(estimator: BaseEstimator, table: "Checked", stated: Kinds) -> np.ndarray:
    """The position in KINDS of each column's kind: as stated, or else by its type."""
    size = table.shape[1]

    def code(kind: object) -> int:
        return KINDS.index(inputs.choice("kinds", kind, KINDS))

    if isinstance(stated, str):
        return np.full(size, code(stated))
    if stated is not None and not isinstance(stated, Mapping):
        if np.shape(stated) != (size,):
            raise ModelError(f"'kinds' must be one word, a mapping, or a list of {size} words.")
        return np.array([code(kind) for kind in stated])
    if inputs.is_frame(table):
        kinds = np.array([code(_natural_kind(column)) for _, column in table.items()])
    elif table.dtype == object:
        kinds = np.array([code(_natural_kind(column)) for column in table.T])
    else:
        kinds = np.full(size, code("words" if sparse.issparse(table) else _natural_kind(table)))
    for kind, columns in _encoded_kinds(estimator, table).items():
        kinds[columns] = code(kind)
    names = list(getattr(estimator, "feature_names_in_", ()))
    for column, kind in (stated or {}).items():
        position = names.index(column) if column in names else column
        if not isinstance(position, int | np.integer) or not -size <= position < size:
            known = suggest(column, names) if names else f"Positions run from 0 to {size - 1}."
            raise ModelError(f"'kinds' names {column!r}, which is no column of X. {known}")
        kinds[position] = code(kind)
    return kinds


class Layout:
    """Which columns are of each kind."""

    def __init__(self, kinds: np.ndarray) -> None:
        self.kinds = kinds
        found = {kind: np.flatnonzero(kinds == k) for k, kind in enumerate(KINDS)}
        self.positions = {kind: own for kind, own in found.items() if len(own)}

    def using(
        self, work: Callable[[Blocks], Result], estimator: BaseEstimator, table: "Checked"
    ) -> Result:
        """The result of some work on the blocks, whose loops check word counts as they go."""
        try:
            return work(self.split(estimator, table, trusting=True))
        except Unchecked:
            return work(self.split(estimator, table))

    def split(self, estimator: BaseEstimator, table: "Checked", trusting: bool = False) -> Blocks:
        """The blocks of a table."""
        blocks = {}
        for kind, positions in self.positions.items():
            part = table
            if len(self.positions) > 1:
                part = table.iloc[:, positions] if inputs.is_frame(table) else table[:, positions]
            plain = kind == "numeric" and type(part) is np.ndarray and part.dtype is inputs.FLOAT
            if not (plain and part.flags.c_contiguous and inputs.all_finite(part)):
                part = _Reader(estimator, kind, positions, trusting).read(part)
            blocks[kind] = part
        return blocks


class _Reader(NamedTuple):
    """Turns the columns of one kind into a block."""

    estimator: BaseEstimator
    kind: str
    positions: np.ndarray
    trusting: bool

    def read(self, part: "Checked") -> Block:
        if inputs.is_frame(part) and all(dtype.name.startswith("Sparse") for dtype in part.dtypes):
            part = part.sparse.to_coo().tocsr()
        if self.kind in ("binary", "words"):
            return self._cells(
                part if sparse.issparse(part) else sparse.csr_array(self._floats(part))
            )
        if sparse.issparse(part):
            if part.shape[0] * part.shape[1] > _MOST_DENSE_CELLS:
                raise DataError(
                    f"{part.shape} sparse cells are too many for the kind {self.kind!r}, which "
                    "stores its zeros. Use 'words' or 'binary', or partial_fit on fewer rows."
                )
            part = sparse.csr_array(part).toarray()
        if self.kind == "categorical":
            return np.asarray(part, dtype=object if inputs.is_frame(part) else None)
        x = self._floats(part)
        bad = np.isinf(x) if self.kind == "numeric" else np.isinf(x) | (x < 0) | (x > np.floor(x))
        if bad.any():
            row, column = np.argwhere(bad)[0]
            self._refuse(x[row, column], row, column)
        return x

    def _floats(self, part: "Checked") -> np.ndarray:
        dtypes = list(part.dtypes) if inputs.is_frame(part) else [part.dtype]
        for column in (k for k, dtype in enumerate(dtypes) if dtype.kind in "cmM"):
            self._refuse(np.asarray(part)[0, column], 0, column)
        if any(dtype.kind not in "biuf" for dtype in dtypes):
            import pandas as pd

            part = np.asarray(part, dtype=object)
            part = np.where(pd.isna(part), np.nan, part)
        elif inputs.is_frame(part):
            part = part.to_numpy(dtype=float, na_value=np.nan)
        try:
            return np.ascontiguousarray(part, dtype=float)
        except ValueError:
            for (row, column), value in np.ndenumerate(part):
                try:
                    float(value)
                except ValueError:
                    self._refuse(repr(value), row, column)
            raise

    def _cells(self, matrix: sparse.csr_array) -> Cells:
        starts, count = matrix.indptr, matrix.indptr[-1]
        cells = Cells(starts, matrix.indices[:count], matrix.data[:count])
        if cells.values.dtype.char not in "dlq":
            cells = cells._replace(values=cells.values.astype(float))
        if self.trusting and self.kind == "words":
            return cells
        bad, repeats = sparse_loops.inspect_cells(*cells, len(self.positions))
        if bad >= 0:
            matrix.check_format()
            row = np.searchsorted(starts, bad, "right") - 1
            self._refuse(cells.values[bad], row, cells.columns[bad])
        if repeats:
            return self._cells(matrix.tocoo().tocsr())
        return cells

    def _refuse(self, value: object, row: int, column: int) -> NoReturn:
        needs = {"numeric": "finite numbers", "count": "whole numbers from 0 up"}
        name = inputs.column_name(self.estimator, self.positions[column])
        raise DataError(
            f"X is {value} in row {row} of {name} (counting from 0), but the kind {self.kind!r} "
            f"needs {needs.get(self.kind, 'finite numbers from 0 up')}, or NaN for a missing "
            "value. Correct it, or give the column another kind with kinds=."
        )

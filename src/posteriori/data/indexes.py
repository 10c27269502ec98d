"""Rows are paired by position. A pandas index that would pair them otherwise is refused.

Either pairing may be meant: a sorted Series keeps its rows' labels, while one that was made from an
array beside a shuffled frame has labels that say nothing.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from posteriori.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def index_of(value: object) -> pd.Index | None:
    """The index of a pandas Series or frame, found without importing pandas."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(value, pandas.Series | pandas.DataFrame):
        return None
    index: pd.Index = value.index
    return index


def require_same_order(what: str, index: pd.Index, other: str, other_index: pd.Index) -> None:
    """Indexes with different labels pass, as those of a column and of its lag have."""
    if len(index) != len(other_index) or index.nlevels != other_index.nlevels:
        return
    if index.equals(other_index):
        return
    if index.isin(other_index).all() and other_index.isin(index).all():
        raise DataError(
            f"The index of {what} has the rows of {other} in another order. To pair rows by label, "
            "put both in one order with .reindex(); to pair them by position, pass .to_numpy()."
        )

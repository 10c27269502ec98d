"""Which areas a table of neighbours stands for, beside those of the data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from posteriori.data.labels import encode
from posteriori.data.matrices.known import KnownMatrix
from posteriori.data.reading import label_array
from posteriori.errors import DataError, suggest

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def areas_of_pairs(name: str, pairs: KnownMatrix, column: str, stated: np.ndarray) -> np.ndarray:
    """The areas of a table of neighbours, and as islands the `stated` ones that it lacks.

    An area without rows may be a slip. It is taken for one if it is listed once only, or if the
    data have an area that it could stand for.
    """
    assert pairs.labels is not None
    codes = encode(pairs.labels, stated)[1]
    unlisted = np.delete(stated, codes[codes >= 0]).tolist()
    is_declared = pairs.values.diagonal() > 0
    is_unknown = (codes < 0) & ~is_declared
    if not unlisted:
        is_unknown &= (pairs.values > 0).sum(axis=1) < 2
    for area in pairs.labels[is_unknown].tolist():
        also = f", or pair each island, such as {unlisted[0]!r}, with itself" if unlisted else ""
        raise DataError(
            f"The neighbours {name!r} name the area {area!r}, which {column!r} never is. "
            f"{suggest(area, unlisted or stated.tolist())} If it is an area without rows, add the "
            f"pair ({area!r}, {area!r}){also}."
        )
    return encode(label_array([*stated.tolist(), *pairs.labels[codes < 0].tolist()]))[0]


def weights_between(graph: KnownMatrix, areas: np.ndarray) -> csr_array:
    """The graph in the order of the areas. A pair has the weight 1, however often it is listed."""
    from scipy.sparse import coo_array, csr_array

    assert graph.labels is not None
    places, links = encode(graph.labels, areas)[1], coo_array(graph.values)
    weights = np.ones(links.nnz) if graph.is_of_pairs else links.data
    ends = places[links.row], places[links.col]
    return csr_array((weights, ends), shape=(len(areas), len(areas)))

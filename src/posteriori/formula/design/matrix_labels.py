"""Which label each row of a known matrix has, and where the rows of the data stand in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.data.matrices.known import KnownMatrix, require_clear_order
from posteriori.data.matrices.neighbours import areas_of_pairs, weights_between
from posteriori.data.reading import label_array
from posteriori.errors import DataError, ModelError, RowNumber, suggest
from posteriori.formula.design.factors import groups
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.calls import Term
from posteriori.formula.notation.functions import inside_factor
from posteriori.model import Labels

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Matched(NamedTuple):
    """A matrix with a row for each of the `labels`, and each row of the data's place among them."""

    values: FloatArray | csr_array
    labels: Labels
    codes: IntArray


def named_matrix(name: str, rows: Rows) -> KnownMatrix:
    """The matrix that a term names."""
    if name not in rows.matrices:
        known = suggest(name, rows.matrices) if rows.matrices else ""
        raise ModelError(
            f"The formula names the matrix {name!r}. Pass it as matrices={{{name!r}: ...}}, or to "
            f"the command as --matrix {name}=FILE. {known}".strip()
        )
    return rows.matrices[name]


def matched(name: str, grouping: Term, rows: Rows) -> Matched:
    """The named matrix by the labels of a grouping. Labels that have no rows stay in it."""
    matrix, (present, places) = named_matrix(name, rows), groups(grouping, rows)

    def first_labels() -> list[object]:
        stated = _with_gaps(grouping, present, rows)
        if matrix.is_of_pairs:
            return list(areas_of_pairs(name, matrix, stated.name, stated.levels).tolist())
        _require_sorted(name, grouping, rows)
        return _in_sorted_order(name, matrix, present, stated)

    if matrix.labels is None or matrix.is_of_pairs:
        levels = label_array(rows.recall(f"the labels of {name} by {present.name}", first_labels))
    else:
        levels = matrix.labels
    codes = encode(present.levels, levels)[1][places]
    if codes.min() < 0:
        row = int(codes.argmin())
        label = present.levels.tolist()[places[row]]
        raise DataError(
            f"{present.name!r} is {label!r} in row ",
            RowNumber(rows.row_numbers[row]),
            f" (counting from 0), but the matrix {name!r} has no such label. "
            f"{suggest(label, levels.tolist())} Fit with a matrix that has every label, also those "
            "without rows.",
        )
    values = weights_between(matrix, levels) if matrix.is_of_pairs else matrix.values
    return Matched(values, Labels(present.name, levels), codes)


def _with_gaps(grouping: Term, present: Labels, rows: Rows) -> Labels:
    """The labels of all rows, also those that were dropped, and any that the column declares."""
    column, table = inside_factor(grouping[0]), rows.with_gaps
    if len(grouping) > 1 or column.kind != "column":
        return present
    declared = table.levels(column.name)
    found = encode(table.labels(column.name) if declared is None else declared)[0]
    return Labels(present.name, label_array(found.tolist()))


def _require_sorted(name: str, grouping: Term, rows: Rows) -> None:
    """R would take a matrix without labels to be in the order of a factor's levels."""
    column = inside_factor(grouping[0])
    declared = rows.table.levels(column.name) if column.kind == "column" else None
    if declared is not None and (np.diff(encode(declared)[1]) < 0).any():
        raise DataError(
            f"The matrix {name!r} has no labels, and the categories of {column.text!r} are not "
            "in sorted order, so the order of its rows is unclear. Give it as a labelled frame."
        )


def _in_sorted_order(
    name: str, matrix: KnownMatrix, present: Labels, stated: Labels
) -> list[object]:
    for labels in (present, stated):
        if len(labels) == matrix.size:
            require_clear_order(name, labels.name, labels.levels)
            return list(labels.levels.tolist())
    raise DataError(
        f"The matrix {name!r} has {matrix.size:,} rows without labels, but {stated.name!r} has "
        f"{len(stated):,} labels. Give it as a frame with labels, or give each of its labels a row "
        "of data, whose outcome may be missing."
    )

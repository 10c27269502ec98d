"""The design matrix of some terms, on the rows of one table."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.formula.design.columns import CodedVariable, DesignColumn, layout_of
from posteriori.formula.design.rows import Rows
from posteriori.formula.design.variables import read_variable
from posteriori.formula.notation.algebra import Term


class Design(NamedTuple):
    """A matrix, what each of its columns is, and the `baseline` of those that add up to 1."""

    columns: list[DesignColumn]
    matrix: FloatArray
    baseline: range


def design(terms: Sequence[Term], rows: Rows) -> Design:
    """The design matrix of the terms, with treatment contrasts."""
    blocks, columns, baseline = layout_of(terms, lambda tree: read_variable(tree, rows)[0])
    if blocks:
        rows.require_room(len(columns), max(blocks, key=lambda block: block.width).title)
    matrix = np.zeros((rows.count, len(columns)), order="F")
    start = 0
    for parts, width in blocks:
        _fill(matrix[:, start : start + width], parts, rows)
        start += width
        for variable, coding in parts:
            if coding == "contrasts":
                rows.references[variable.name] = variable.levels[0]
    return Design(columns, matrix, baseline)


def _fill(block: FloatArray, parts: list[CodedVariable], rows: Rows) -> None:
    """Write the products of the parts' columns into zeros, the first part changing fastest."""
    # Each product of numbers, and its column where every factor is at its first coded level
    products: list[tuple[int, FloatArray | float]] = [(0, 1.0)]
    # How many columns further each row's levels put it, and whether none is a reference level
    shifts: IntArray | None = None
    off_reference = []
    stride = 1
    for part in parts:
        if part.coding == "numbers":
            columns = list(enumerate(read_variable(part.variable.tree, rows)[1].T))
            products = [
                (at + stride * k, more if isinstance(x, float) else x * more)  # 1.0, or a column
                for at, x in products
                for k, more in columns
            ]
            stride *= len(columns)
            continue
        codes, count = _codes(part, rows), len(part.variable.levels)
        if part.coding == "contrasts":
            off_reference.append(codes > 0)
            codes, count = codes - 1, count - 1
        shifts = stride * codes if shifts is None else shifts + stride * codes
        stride *= count
    if shifts is None:
        for at, values in products:
            block[:, at] = values
        return
    coded = np.flatnonzero(reduce(np.logical_and, off_reference, np.ones(rows.count, bool)))
    # The block is stored column by column, and one flat index is quicker than two.
    flat, places = block.T.reshape(-1), shifts[coded] * rows.count + coded
    for at, values in products:
        in_rows = values[coded] if isinstance(values, np.ndarray) else values
        flat[at * rows.count :][places] = in_rows


def _codes(part: CodedVariable, rows: Rows) -> IntArray:
    variable, values = read_variable(part.variable.tree, rows)
    if variable.kind == "factor":
        return values
    truths = values[:, 0]
    rows.require(variable.name, truths, (truths == 0) | (truths == 1), "true or false")
    return truths.astype(np.int64)

"""The values of a term's variables: a factor's codes, or columns of numbers."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table
from posteriori.errors import DataError
from posteriori.formula.design import bases
from posteriori.formula.design.factors import factor_of, is_factor
from posteriori.formula.design.memory import (
    Variable,
    degree_of,
    is_logical_key,
    settled_variable,
    width_key,
)
from posteriori.formula.design.ordered import ranks_of
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import MONOTONIC, TESTS, arguments
from posteriori.formula.notation.syntax import TRUTH_VALUES, Tree, as_typed

_Basis = TypeVar("_Basis")


def read_variable(tree: Tree, rows: Rows) -> tuple[Variable, np.ndarray]:
    """A variable with a code per row if it is a factor, and otherwise numbers as (row, column)."""
    if tree not in rows.variables:
        values = _values(tree, rows)
        rows.variables[tree] = settled_variable(rows.memory, tree), values
    return rows.variables[tree]


def settle_if_logical(tree: Tree, rows: Rows) -> None:
    """Have the memory say whether a variable is true or false, unless it does already."""
    rows.recall(is_logical_key(tree), lambda: _is_logical(tree, rows))


def holds_truths(table: Table, name: str) -> bool:
    """Whether a column of complete rows is true or false, and not merely 1 or 0."""
    values = table.column(name)
    if values.dtype.kind != "f":
        return values.dtype == bool and values.ndim < 2
    # A gap in any row of the source made floats of the values, but left the labels as they were.
    first_then_all = values[:1], values  # nearly every other column shows itself at once
    is_binary = values.ndim < 2 and all(((x == 0) | (x == 1)).all() for x in first_then_all)
    return is_binary and table.labels(name).dtype == bool


def settled_basis(
    call: Tree, rows: Rows, size: int, least_distinct: int, fit: Callable[[FloatArray, int], _Basis]
) -> tuple[FloatArray, _Basis]:
    """The variable of a curve such as poly(x, 2), and the basis that `fit` gave the first table."""
    rows.require_room(size, call.text)
    x = rows.numbers(call.args[0])

    def first_basis() -> _Basis:
        if (distinct := len(np.unique(x))) < least_distinct:
            raise DataError(
                f"{call.text} needs {least_distinct} different values of {call.args[0].text!r}, "
                f"but there are {distinct}. Use a simpler term."
            )
        return fit(x, size)

    rows.frozen[call.text] = f"the basis of {call.text}"
    return x, rows.recall(call.text, first_basis)


def _values(tree: Tree, rows: Rows) -> np.ndarray:
    if is_factor(tree, rows):
        factor = factor_of(tree, rows)
        if len(factor.levels) < 2:
            rows.refuse_single_level(factor.name, factor.levels[0])
        return factor.codes
    if tree.is_call(MONOTONIC):
        return ranks_of(tree, rows)[:, None].astype(float)
    if tree.is_call("poly"):
        degree = degree_of(tree)
        x, basis = settled_basis(tree, rows, degree, degree + 1, bases.fit_polynomials)
        return bases.polynomials(x, basis)
    if tree.kind == "column":
        _refuse_dates(tree, rows)
        if (matrix := _matrix(tree, rows)) is not None:
            return matrix
    numbers = rows.numbers(tree)
    settle_if_logical(tree, rows)
    return numbers[:, None]


def _is_logical(tree: Tree, rows: Rows) -> bool:
    """Whether R would hold the values as TRUE and FALSE."""
    if tree.kind == "()" or tree.is_call("I"):
        return _is_logical(tree.args[0], rows)
    if tree.is_call("ifelse"):
        return all(_is_logical(arguments(tree)[branch], rows) for branch in ("yes", "no"))
    if tree.kind == "column":
        return holds_truths(rows.table, tree.name)
    return tree.kind in TESTS or tree.text in TRUTH_VALUES


def _refuse_dates(column: Tree, rows: Rows) -> None:
    if rows.table.column(column.name).dtype.kind == "M":
        typed = as_typed(column)
        raise DataError(
            f"{column.text!r} holds dates. Write days({typed}) for a trend, or "
            f"C({typed}) for an effect of each date."
        )


def _matrix(column: Tree, rows: Rows) -> FloatArray | None:
    """The values of a column that has several in each row; None for any other."""
    values = rows.table.numbers(column.name)
    if values.ndim != 2 or values.shape[1] <= 1:
        if width_key(column) in rows.memory:
            raise DataError(f"{column.text!r} needs to be a matrix, as in the fit.")
        return None
    sums = values.sum(axis=1)
    rows.require(column.text, sums, np.isfinite(sums), "finite numbers")
    width = rows.recall(width_key(column), lambda: values.shape[1])
    if values.shape[1] != width:
        raise DataError(f"{column.text!r} needs {width} values in each row, as in the fit.")
    return values

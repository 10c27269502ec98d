"""The rows of a question, where mi() or me() leaves some of their predictors unknown.

Fitted rows are marked with their numbers, by which a prediction finds the fit's own draws of their
true values. So an effect of another column holds those values equal, as it does measured ones.
"""

from __future__ import annotations

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table, with_columns
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import joint_formula_of


def fitted_table(fit: Fit) -> Table:
    """The rows that a joint formula's outcomes were fitted to."""
    fit.require_rows("predict() without data")
    formula = joint_formula_of(fit.model)
    assert formula is not None
    table = fit.table.select(formula.columns)
    return as_fitted(fit, table).take(formula.rows_used(table))


def as_fitted(fit: Fit, table: Table) -> Table:
    """The fit's own table, marked as such.

    Its gaps get posterior means, which place a row on an axis and say where its slope is taken.
    """
    formula = joint_formula_of(fit.model)
    if formula is None or not formula.predictors:
        return table
    from posteriori.formula.joint.building import FITTED_ROW  # importing formulas takes time

    columns: dict[str, FloatArray] = {FITTED_ROW: table.row_numbers * 1.0}
    for member in formula.predictors:
        left = member.statement.left
        columns |= {name: _with_median_in_gaps(table, name) for name in left.columns}
        if left.kind == "column" and member.latent is not None and member.latent.size:
            means = fit.solution.draws()[member.unknown_name].mean(0)
            is_estimated = table.missing(left.name) & np.isin(table.row_numbers, member.latent)
            places = np.searchsorted(member.latent, table.row_numbers[is_estimated])
            columns[left.name][is_estimated] = means[places]
    return with_columns(table, columns)


def for_question(fit: Fit, table: Table, column: str | None, balanced: bool) -> Table:
    """The rows in which the question's column, or with `balanced` each, holds true values."""
    formula = joint_formula_of(fit.model)
    if formula is None:
        return table
    from posteriori.formula.joint.building import exact_key, given_key

    is_given = column is not None and column in table and not table.missing(column).any()
    if column is not None and is_given and formula.predictors:
        table = table.updated(Table({given_key(column): table.select([column]).columns[column]}))
    columns: dict[str, FloatArray] = {}
    for member in formula.predictors:
        own = member.statement.left.columns
        if balanced or column in own:
            columns[exact_key(member.name)] = np.ones(table.rows or 1)
            columns |= {name: _with_median_in_gaps(table, name) for name in own if name in table}
    return with_columns(table, columns)


def has_unknown_predictors(fit: Fit) -> bool:
    """Whether two rows with equal predictors may yet differ in their true values."""
    formula = joint_formula_of(fit.model)
    return formula is not None and bool(formula.predictors)


def has_written_out_rows(fit: Fit) -> bool:
    """Whether the model repeats rows of the data that count several times."""
    formula = joint_formula_of(fit.model)
    numbers = None if formula is None or formula.fitted is None else formula.fitted.row_numbers
    return numbers is not None and len(np.unique(numbers)) < len(numbers)


def _with_median_in_gaps(table: Table, name: str) -> FloatArray:
    values, gaps = np.atleast_1d(table.numbers(name)), np.atleast_1d(table.missing(name))
    return np.where(gaps, np.nan if gaps.all() else np.median(values[~gaps]), values)

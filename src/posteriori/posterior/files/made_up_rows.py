"""Made-up rows that give a model its unknowns and priors, so that a file needs no real ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from posteriori.data import Table, encode, read_table
from posteriori.data.columns import Column
from posteriori.distributions import Flat
from posteriori.inference.recipes import columns_of_grouping, formula_of, joint_formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.inference.solution import Draws
from posteriori.model import FunctionRecipe, Model, Unknown
from posteriori.model.columns import values_or_labels
from posteriori.posterior.files.fingerprint import fingerprint, first_difference
from posteriori.posterior.files.row_traces import (
    can_do_without_rows,
    names_from_rows,
    without_names,
)


def made_up_rows(model: Model, table: Table, points: Draws) -> Rows | None:
    """A row per label, with typical values in the other columns; None if that is another model.

    A column that a prior reads is a value per label, and stays.
    """
    if not can_do_without_rows(model):
        return None
    left_out = names_from_rows(model)
    model = without_names(model, left_out)
    # A series has its times as labels only where it is recorded.
    recorded = [Unknown(name, node, Flat()) for name, node in model.recorded.items()]
    labelled = (*model.unknowns, *recorded)
    try:
        rows = Rows.of(model, table)
        per_label = rows.one_per_label(replace(model, unknowns=labelled))
        real_rows = rows.table.take(rows.usable())
    except (ValueError, IndexError):
        return None
    wanted = fingerprint(model, points, with_likelihood=False)

    def if_same_model(columns: Mapping[str, Column]) -> Rows | None:
        trial = replace(per_label, table=Table(dict(columns)))
        try:
            built = trial.build()
            given = fingerprint(without_names(built, left_out), points, with_likelihood=False)
            differs = first_difference(wanted, given)
        except (ValueError, IndexError, KeyError):
            return None
        return None if differs else replace(trial, model=replace(built, notes=model.notes))

    real = dict(per_label.table.columns)
    made_up = _made_up_columns(model, per_label.table, real_rows, labelled)
    found = if_same_model(real | made_up)
    if found is not None or not isinstance(model.recipe, FunctionRecipe):
        return found
    outcomes = {name for observation in model.observations for name in observation.columns}
    return _column_by_column(real, made_up, outcomes, if_same_model)


def _made_up_columns(
    model: Model, per_label: Table, real_rows: Table, labelled: Sequence[Unknown]
) -> dict[str, Column]:
    axes = [axis for unknown in labelled for axis in unknown.symbol.labels or ()]
    groupings = [columns_of_grouping(model, axis.name) for axis in axes if axis is not None]
    grouping_columns = {name for columns in groupings for name in columns}
    row_columns = [name for name, column in per_label.columns.items() if column.length is not None]
    upper_ends = _upper_ends(model)
    made_up = {
        name: _typical_values(real_rows, name, per_label.rows or 0)
        for name in row_columns
        if name not in grouping_columns and name not in upper_ends
    }
    for name, lower in upper_ends.items():  # an interval must end after it begins
        made_up |= read_table({name: Table(made_up).numbers(lower) + 1}).columns
    # Without errors, made-up rows have no unknown true values.
    joint = joint_formula_of(model)
    errors = [] if joint is None else [x.errors for x in joint.members if x.errors is not None]
    zeros = np.zeros(per_label.rows or 0)
    made_up |= (
        read_table({name: zeros for tree in errors for name in tree.columns}).columns
        if errors
        else {}
    )
    # Which label of one grouping goes with which of another is a fact about a row, too.
    crossed = [name for name in row_columns if name in grouping_columns]
    has_interaction = any(len(columns) > 1 for columns in groupings)
    if len(crossed) > 1 and not has_interaction:
        made_up |= {name: _labels_in_order(per_label, name) for name in crossed}
    return made_up


def _upper_ends(model: Model) -> dict[str, str]:
    """The column of the upper ends of censoring intervals, with that of their lower ends."""
    if (formula := formula_of(model)) is None:
        return {}
    ends = formula.statement.main.open_ends
    return {name: formula.statement.left.columns[0] for name, end in ends.items() if end > 0}


def _column_by_column(
    real: dict[str, Column],
    made_up: dict[str, Column],
    outcomes: set[str],
    if_same_model: Callable[[Mapping[str, Column]], Rows | None],
) -> Rows | None:
    """Make up each column that leaves the model the same. Every outcome must be among them."""
    found, columns = None, dict(real)
    outcomes_first = sorted(made_up, key=lambda name: name not in outcomes)
    for name in outcomes_first:
        trial = if_same_model(columns | {name: made_up[name]})
        if trial is not None:
            found, columns[name] = trial, made_up[name]
        elif name in outcomes or if_same_model(columns) is None:
            return None
    return found


def _labels_in_order(table: Table, name: str) -> Column:
    _, codes = encode(table.labels(name))
    _, first_rows = np.unique(codes, return_index=True)
    return table.take(np.resize(first_rows, len(codes))).columns[name]


def _typical_values(table: Table, name: str, count: int) -> Column:
    """A low and a high value in turn. Order is kept across columns, so that k ≤ n still holds."""
    if (gaps := table.missing(name)).any() and not gaps.all():  # such as open ends of intervals
        table = table.take(~gaps)
    values = values_or_labels(table, name)
    low_or_high = np.arange(count) % 2
    if values.ndim == 1 or values.dtype.kind in "iu":
        codes = values.reshape(len(values), -1)[:, 0] if values.ndim > 1 else encode(values)[1]
        is_continuous = values.dtype.kind == "f" and (values % 1).any()
        # Counts, categories and values that recur take their tertiles, which are allowed values.
        if not is_continuous or np.bincount(codes).min() > 1:
            order = np.argsort(codes, kind="stable")
            return table.take(order[(1 + low_or_high) * len(order) // 3]).columns[name]
    # Measurements take the means of the lower and the upper two thirds, which no row has.
    ordered = np.sort(values, axis=0)
    low = ordered[: len(ordered) * 2 // 3 + 1].mean(0)
    high = ordered[(len(ordered) - 1) // 3 :].mean(0)
    return read_table({name: np.array([low, high])[low_or_high]}).columns[name]

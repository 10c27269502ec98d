"""What the columns are to a model: which are predictors, and which values each may be set to."""

from __future__ import annotations

import numpy as np

from posteriori.data import encode, read_table
from posteriori.errors import ModelError, suggest
from posteriori.inference.fit import Fit, MissingRows
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.posterior.prediction import populations


def require_model(fit: Fit) -> None:
    """Refuse a fit whose model cannot describe rows, as one loaded without its function."""
    if fit.missing_rows is MissingRows.NO_FUNCTION or fit.model.recipe is None:
        fit.require_rows("An average over rows")
    if not fit.model.observations:
        raise ModelError(
            "An average over rows needs an observed variable, and this model has none."
        )


def predictors_of(fit: Fit) -> list[str]:
    """The columns that a row's expected outcome may depend on."""
    if formula := formula_of(fit.model):
        return formula.outline.predictors
    observations = fit.model.observations
    outcomes = fit.model.outcome_columns
    # An outcome of two columns holds the number of trials, which a row's expectation needs.
    holds_trials = len(outcomes) > len(observations)
    used = Rows.of(fit.model, fit.table).table.names
    return [name for name in used if holds_trials or name not in outcomes]


def require_predictor(fit: Fit, name: str) -> None:
    """Refuse a column that the model's expected outcome does not read."""
    require_model(fit)
    predictors = predictors_of(fit)
    if name not in predictors:
        raise ModelError(f"The model has no predictor {name!r}. {suggest(name, predictors)}")


def levels_of(fit: Fit, name: str, data: object) -> list[object] | None:
    """The labels of a factor, a grouping or a column with two values; None for other columns.

    A fit without its rows has only a few made-up values of a column, so those of `data` count too.
    """
    formula = formula_of(fit.model)
    if formula is not None and (of_factor := formula.outline.levels(name)):
        return list(of_factor)
    for grouping, effects in populations.groupings(fit.model).items():
        if columns_of_grouping(fit.model, grouping) == [name]:
            return list(populations.first_labels(effects[0].symbol) or ())
    column = fit.table.column(name)
    if not is_plain(column):
        return None
    if fit.missing_rows is not None:
        given = None if data is None else read_table(data)
        if given is None or name not in given:
            fit.require_rows(f"An average without values= of {name!r}")
        else:
            column = np.hstack([column, given.column(name)])
    if column.dtype.kind in "Ob":
        return list(encode(column)[0].tolist())
    present = column[~np.isnan(column)]
    low, high = present.min(), present.max()
    has_two_values = low < high and ((present == low) | (present == high)).all()
    return list(encode(column)[0].tolist()) if has_two_values else None


def is_plain(column: np.ndarray) -> bool:
    """Whether a column holds one label or number for each row."""
    return column.ndim <= 1 and column.dtype.kind not in "Mm"


def require_plain(fit: Fit, name: str) -> None:
    """Refuse a column that has no obvious values to compare."""
    if not is_plain(fit.table.column(name)):
        raise ModelError(f"{name!r} holds dates or a matrix, so say what to compare with values=.")


def as_column(values: list[object]) -> np.ndarray:
    """Labels, numbers or dates as an array."""
    return np.array(values, object if any(isinstance(value, str) for value in values) else None)

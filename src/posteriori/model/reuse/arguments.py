"""The arguments of a run: typed as they were in the fit, and checked for stray words and gaps."""

from collections.abc import Container, Iterable

import numpy as np

from posteriori.data import Table
from posteriori.errors import DataError, RowNumber
from posteriori.graph import Tensor, evaluate, topological
from posteriori.model.comparisons import typed_like
from posteriori.model.model import Model
from posteriori.model.reuse.comparing import arbitrary_point
from posteriori.model.tracing import Data


def typed_as_fitted(data: Data, first: Data) -> Data:
    """Each argument with the type that it had in the `first` data."""
    return {name: typed_like(x, first[name]) if name in first else x for name, x in data.items()}


def require_plain_values(table: Table, names: Iterable[str], groups: Container[str]) -> None:
    """Numbers with a stray word are an error, unless the function takes them as groups."""
    for name in names:
        if name not in groups:
            table.column(name)


def are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arguments have the same values, and the same gaps."""
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")


def row_parameters(model: Model) -> list[Tensor]:
    """The parameters of the distributions of all observations."""
    return [leaf for observed in model.observations for leaf in observed.distribution.leaves()]


def refuse_missing_predictors(model: Model, data: Data) -> None:
    """A missing or infinite value is an error only if it reaches a distribution."""
    gaps = {name: ~np.isfinite(x) for name, x in data.items() if x.dtype.kind == "f"}
    gaps = {name: gap for name, gap in gaps.items() if gap.any()}
    if not gaps:
        return
    point = arbitrary_point(model.unknowns)
    are_finite = all(np.isfinite(values).all() for values in evaluate(row_parameters(model), point))
    constants = (n.value for n in topological(model.factors) if n.op == "constant" and n.shape)
    if are_finite and not any(np.isnan(values).any() for values in constants):
        return
    outcomes = model.outcome_columns
    name = min(gaps, key=lambda column: column in outcomes)
    if gaps[name].all() and name in outcomes:
        raise DataError(f"The model needs {name!r} to describe the new rows; add that column.")
    raise DataError(
        f"{name!r} is missing or infinite in row ",
        RowNumber(np.argwhere(np.atleast_1d(gaps[name]))[0, 0]),
        f" (counting from 0), and in {gaps[name].sum()} of its {gaps[name].size} values in all. "
        "Fill them in, leave those rows out, or model them with np.where(np.isnan(x), ..., x).",
    )

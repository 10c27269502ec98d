"""Unknowns that belong to single rows, such as the true value behind a gap in a predictor."""

from posteriori.model.labels import Labels
from posteriori.model.model import Unknown


class RowLabels(Labels):
    """The numbers of the rows that each have an element. They are no grouping."""


def is_of_rows(unknown: Unknown) -> bool:
    """Whether the unknown has an element for each of some rows."""
    return any(isinstance(axis, RowLabels) for axis in unknown.symbol.labels or ())

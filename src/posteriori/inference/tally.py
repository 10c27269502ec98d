"""`Tally`: how many rows a model observes, and how many they stand for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from posteriori.data import Table
from posteriori.model import Model, Observation
from posteriori.model.row_labels import is_of_rows


@dataclass(frozen=True)
class Tally:
    """A number of `rows`, and the `count` that they stand for, which is the sum of any weights."""

    rows: int
    count: float

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.rows + other.rows, self.count + other.count)

    def __sub__(self, other: Tally) -> Tally:
        return Tally(self.rows - other.rows, self.count - other.count)


def tally_of(model: Model, table: Table) -> Tally:
    """The rows of all observations. Outcomes in the same row of the table count once."""
    tallies = [_of_observation(observation) for observation in model.observations]
    total = sum(tallies, Tally(0, 0.0))
    share_rows = len(tallies) > 1 and table.rows is not None and total.rows > table.rows
    if not share_rows:
        return total
    longest = max(tallies, key=lambda tally: (tally.rows, tally.count))
    with_outcome = _rows_with_an_outcome(model, table)
    if with_outcome < longest.rows and any(map(is_of_rows, model.unknowns)):
        return Tally(with_outcome, longest.count)  # counted rows were written out
    rows = max(longest.rows, with_outcome)
    # A row that the longest outcome lacks counts once.
    return Tally(rows, longest.count + rows - longest.rows)


def _of_observation(observation: Observation) -> Tally:
    rows = (observation.batch_shape or (1,))[0]
    weights = observation.weights
    if weights is None or not weights.size:
        return Tally(rows, rows)
    values_per_row = weights.size // rows or 1
    return Tally(rows, float(weights.sum()) / values_per_row)


def _rows_with_an_outcome(model: Model, table: Table) -> int:
    columns = {name for observation in model.observations for name in observation.columns}
    has_outcome = np.zeros(table.rows or 0, bool)
    for name in columns:
        if name in table:
            has_outcome |= ~table.missing(name)
    return int(has_outcome.sum())

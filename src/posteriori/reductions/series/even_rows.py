"""Rows at whole steps of time with equal precision, which a Fourier basis needs."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.paths import Path
from posteriori.graph import Node, as_node
from posteriori.graph.structure import take
from posteriori.reductions.series.products import Rows
from posteriori.reductions.series.state_space import StateSpace


class FilledTable(NamedTuple):
    """The weighted design and the residual of a least-squares `fit`: at each time, and `bare` rows.

    A time without a row is filled in, and has an indicator column of its own before the others. A
    flat coefficient for that column cancels whatever was filled in.
    """

    fit: FloatArray
    by_time: FloatArray
    bare: FloatArray


class EvenRows(NamedTuple):
    """The indices of the rows that are `timed`, at rising whole `times`, and of `bare` ones.

    Bare rows see no path. The last three fields are those of all rows.
    """

    timed: IntArray
    times: IntArray
    bare: IntArray
    design: FloatArray
    response: FloatArray
    weights: FloatArray

    @property
    def weight(self) -> float:
        """That of every row with a time."""
        return float(self.weights[self.timed[0]])

    def table(self, start: int, stop: int) -> FilledTable:
        """The table for that range of times.

        Without the fit taken out, the squares would lose their digits to a large mean.
        """
        design, response, row_scale = self.design, self.response, np.sqrt(self.weights)
        fit = np.linalg.lstsq(design * row_scale[:, None], response * row_scale)[0]
        table = np.column_stack([design, response - design @ fit]) * row_scale[:, None]
        times = np.arange(start, stop)
        filled = [np.interp(times, self.times, column) for column in table[self.timed].T]
        gaps = times[:, None] == np.setdiff1d(times, self.times)
        return FilledTable(fit, np.column_stack([gaps, *filled]), table[self.bare])


def even_rows(space: StateSpace, rows: Rows) -> EvenRows | None:
    """The rows, if they are known, and see the paths equally well at distinct whole steps."""
    design, response, weights, _ = rows
    if isinstance(response, Node) or isinstance(weights, Node):
        return None
    timed = np.flatnonzero(~space.is_bare & (weights > 0))
    if not len(timed) or np.ptp(weights[timed]):
        return None
    timed = timed[np.argsort(space.times[timed])]
    times = space.times[timed]
    if (times % 1).any() or not np.diff(times).all():
        return None
    bare = np.flatnonzero(space.is_bare & (weights > 0))
    return EvenRows(timed, times.astype(int), bare, design, response, weights)


def step_sd(path: Path) -> Node | None:
    """The sd of one step, if the path has the same known lags and the same sd at every step."""
    if path.groups:
        return None
    first_sd = take(as_node(path.scale), 0)
    if path.is_walk:
        return first_sd / np.sqrt(path.positions[0])
    has_known_lags = all(type(lag) is not Node and lag.size == 1 for lag in path.lags)
    follows_its_start = path.positions[0] == len(path.lags)
    return first_sd if has_known_lags and follows_its_start and path.scale.size == 1 else None

"""Reading a continuous family as values that lie about a centre, with some spread."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.distributions import (
    Beta,
    Censored,
    Distribution,
    Gamma,
    InverseGamma,
    LogNormal,
    Truncated,
    Weibull,
    ZeroInflated,
)
from posteriori.distributions.correlated.rows import Correlated
from posteriori.distributions.regression.followed import Followed
from posteriori.distributions.regression.skewed import LogLogistic, SkewNormal
from posteriori.distributions.symmetric import Symmetric
from posteriori.graph import Node, Operand, as_node, topological

_LEAST_SIZE = 1e-40  # stands in for that of values that are all 0


class Location(NamedTuple):
    """The `values`, or their logs, of the rows that are `measured`: not censored, and no hurdle.

    `centre` and `spread` are on the same scale, and broadcast to all rows. The rounding of
    the values is in proportion to `size`.
    """

    values: FloatArray
    centre: Node
    spread: Node
    measured: BoolArray
    size: float
    is_symmetric: bool  # about the centre, and with no row censored or cut off

    def at_rows(self, draws: FloatArray, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Draws of the centre or the spread, with a column for each of these of the `values`."""
        padding = (1,) * (1 + self.measured.ndim - draws.ndim)
        aligned = draws.reshape(len(draws), *padding, *draws.shape[1:])
        table = np.broadcast_to(aligned, (len(draws), *self.measured.shape))
        return table.reshape(len(draws), -1)[:, np.flatnonzero(self.measured)[rows]]


def unwrapped(distribution: Distribution) -> Distribution:
    """The family within any censoring, truncation or hurdle."""
    while isinstance(distribution, Censored | Truncated | ZeroInflated):
        distribution = distribution.distribution
    return distribution


def location_of(distribution: Distribution, values: FloatArray) -> Location | None:
    """None for a family without a centre and a spread of its own."""
    if isinstance(distribution, Correlated):
        distribution = distribution.distribution
    measured = np.ones(values.shape, bool)
    is_symmetric = isinstance(distribution, Symmetric | LogNormal)
    while isinstance(distribution, Censored | Truncated | ZeroInflated):
        if isinstance(distribution, Censored):
            flags = distribution.right + distribution.left
            flags = flags + (distribution.within if isinstance(distribution, Followed) else 0.0)
            measured &= True if isinstance(flags, Node) else flags == 0
        if isinstance(distribution, ZeroInflated):
            measured &= values != 0
        distribution = distribution.distribution
    if (found := _centre_and_spread(distribution)) is None or not measured.any():
        return None
    centre, spread = map(as_node, found)
    if np.broadcast_shapes(centre.shape, spread.shape, values.shape) != values.shape:
        return None
    if any(node.op == "scan" for node in topological([spread])):
        return None  # a spread that follows the rows, as in GARCH, is no one noise
    own = values[measured].astype(float)
    if isinstance(distribution, LogNormal | Weibull | LogLogistic | Gamma | InverseGamma):
        logs = np.log(own)
        return Location(logs, centre, spread, measured, max(np.abs(logs).max(), 1.0), is_symmetric)
    return Location(
        own, centre, spread, measured, max(np.abs(own).max(), _LEAST_SIZE), is_symmetric
    )


def _centre_and_spread(family: Distribution) -> tuple[Operand, Operand] | None:
    """For positive amounts, those of the log. They need to be right only for a small spread."""
    if isinstance(family, Symmetric):
        return family.loc, family.scale
    if isinstance(family, LogNormal):
        return family.meanlog, family.sdlog
    if isinstance(family, SkewNormal):
        return family.mean, family.sd
    if isinstance(family, Weibull | LogLogistic):
        return np.log(family.scale), 1 / family.shape
    if isinstance(family, Gamma):
        return np.log(family.shape * family.scale), family.shape**-0.5
    if isinstance(family, InverseGamma):
        return np.log(family.scale / family.shape), family.shape**-0.5
    if isinstance(family, Beta):
        precision = family.a + family.b
        return family.a / precision, 0.5 * precision**-0.5
    return None

"""Closed forms that survive picking elements, a change of units, or an exponential."""

from functools import cached_property

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution, Interval, LogNormal, Normal, StudentT
from posteriori.graph import Node, Operand, Tensor
from posteriori.reductions.conjugacy.derived import Exponentiated, has_heavy_tail


def mapped(known: Distribution, x: Node, result: Node) -> Distribution | None:
    """The distribution of `result`, a graph in `x` whose elements follow `known`; or None."""
    if result is x:
        return known
    varying = [arg for arg in result.args if arg.op != "constant"]
    if known.event_shape or len(varying) != 1:
        return None
    (operand,) = varying
    base = mapped(known, x, operand)
    if base is None:
        return None
    if result.op in ("take", "reshape"):
        return _rearranged(base, operand, result)
    if result.op == "exp" and type(base) is Normal:
        return LogNormal(base.mean, base.sd)
    if result.op == "exp" and has_heavy_tail(base):
        return Exponentiated(base)
    if result.op == "log" and type(base) is Exponentiated:
        return base.base
    if result.op == "log" and type(base) is LogNormal:
        return Normal(base.meanlog, base.sdlog)
    if (line := _shift_and_factor(result, operand)) is None:
        return None
    shift, factor = line
    if type(base) is Normal:
        return Normal(shift + factor * base.mean, np.abs(factor) * base.sd)
    if type(base) is StudentT:
        return StudentT(base.df, shift + factor * base.loc, np.abs(factor) * base.scale)
    # The cdf of a variable with atoms would turn on rounding, so those are left to the draws.
    return None if has_atoms(base) else Rescaled(base, shift, factor)


def has_atoms(known: Distribution) -> bool:
    """Whether single values have a probability."""
    return known.support.discrete or "values" in known.parameters


def _rearranged(base: Distribution, operand: Node, result: Node) -> Distribution:
    """The distribution with its parameters picked or reshaped, as `result` does to `operand`."""

    def moved(leaf: Tensor, event_axes: int) -> FloatArray:
        event = np.shape(leaf)[np.ndim(leaf) - event_axes :]
        flat = np.broadcast_to(leaf, operand.shape + event).reshape(-1, *event)
        return flat[result.value] if result.op == "take" else flat.reshape(result.shape + event)

    return base.map_rows(moved)


def _shift_and_factor(node: Node, x: Node) -> tuple[FloatArray | float, FloatArray | float] | None:
    """The shift and the factor, if the node is shift + factor · x and can be inverted."""
    if node.op == "negative":
        return 0.0, -1.0
    if node.op not in ("add", "subtract", "multiply", "divide"):
        return None
    x_is_first = node.args[0] is x
    constant = np.asarray(node.args[1 if x_is_first else 0].value, dtype=float)
    shift: FloatArray | float = 0.0
    factor: FloatArray | float = 1.0
    if node.op == "add":
        shift = constant
    elif node.op == "subtract":
        shift, factor = (-constant, 1.0) if x_is_first else (constant, -1.0)
    elif node.op == "multiply":
        factor = constant
    elif x_is_first:
        with np.errstate(divide="ignore"):
            factor = 1 / constant
    else:
        return None
    is_invertible = np.all(np.isfinite(shift + factor) & (factor != 0))
    return (shift, factor) if is_invertible else None


class Rescaled(Distribution):
    """shift + factor · x, for a continuous x."""

    def __init__(
        self, base: Distribution, shift: FloatArray | float, factor: FloatArray | float
    ) -> None:
        super().__init__(base=base, shift=shift, factor=factor)

    @cached_property
    def support(self) -> Interval:
        return Interval(*self._between(self.base.support.low, self.base.support.high))

    @property
    def mean(self) -> FloatArray:
        return self.shift + self.factor * self.base.mean

    @property
    def variance(self) -> Tensor:
        return self.spread(self.factor**2 * self.base.variance)

    def log_density(self, y: Tensor) -> Tensor:
        return self.base.log_density((y - self.shift) / self.factor) - np.log(np.abs(self.factor))

    def log_cdf(self, y: Tensor) -> Tensor:
        x = (y - self.shift) / self.factor
        return np.where(self.factor > 0, self.base.log_cdf(x), self.base.log_sf(x))

    def quantile(self, q: FloatArray) -> FloatArray:
        return self.shift + self.factor * self.base.quantile(np.where(self.factor > 0, q, 1 - q))

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[FloatArray, FloatArray]:
        return self._between(*self.base.interval(level, kind))

    def _between(self, low: Operand, high: Operand) -> tuple[FloatArray, FloatArray]:
        """The image of an interval of x, whose ends a negative factor swaps."""
        ends = self.shift + self.factor * low, self.shift + self.factor * high
        return np.minimum(*ends), np.maximum(*ends)

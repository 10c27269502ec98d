"""Closed forms that survive picking elements, a change of units, or the exp of a normal."""

from functools import cached_property
from typing import Any

import numpy as np

from posteriori.distributions import Distribution, Interval, LogNormal, Normal
from posteriori.graph import Node


def mapped(known: Distribution, x: Node, result: Node) -> Distribution | None:
    """The distribution of `result`, a graph in `x` whose elements follow `known`; or None."""
    if result is x:
        return known
    inner = [each for each in result.args if each.op != "constant"]
    if known.event_shape or len(inner) != 1 or (base := mapped(known, x, inner[0])) is None:
        return None
    if result.op in ("take", "reshape"):

        def moved(leaf: Any, event_axes: int) -> Any:
            event = np.shape(leaf)[np.ndim(leaf) - event_axes :]
            flat = np.broadcast_to(leaf, inner[0].shape + event).reshape(-1, *event)
            return flat[result.value] if result.op == "take" else flat.reshape(result.shape + event)

        return base.map_rows(moved)
    if result.op == "exp" and type(base) is Normal:
        return LogNormal(base.mean, base.sd)
    if result.op == "log" and type(base) is LogNormal:
        return Normal(base.meanlog, base.sdlog)
    if (line := _line(result, inner[0])) is None:
        return None
    shift, factor = line
    if type(base) is Normal:
        return Normal(shift + factor * base.mean, np.abs(factor) * base.sd)
    # The cdf of a discrete variable would turn on rounding, so those are left to the draws.
    is_smooth = not base.support.discrete and not hasattr(base, "values")
    return Rescaled(base, shift, factor) if is_smooth else None


def _line(node: Node, x: Node) -> tuple[Any, Any] | None:
    """The shift and the factor, if the node is shift + factor · x."""
    is_first = node.args[0] is x
    other = np.asarray(node.args[is_first].value if len(node.args) == 2 else 0.0, dtype=float)
    with np.errstate(divide="ignore"):
        lines = {
            "negative": (0.0, -1.0),
            "add": (other, 1.0),
            "subtract": (-other, 1.0) if is_first else (other, -1.0),
            "multiply": (0.0, other),
            "divide": (0.0, 1 / other) if is_first else None,
        }
    line: Any = lines.get(node.op)
    return line if line and np.all(np.isfinite(line[0] + line[1]) & (line[1] != 0)) else None


class Rescaled(Distribution):
    """shift + factor · x, for a continuous x."""

    def __init__(self, base: Distribution, shift: Any, factor: Any) -> None:
        super().__init__(base=base, shift=shift, factor=factor)

    @cached_property
    def support(self) -> Interval:
        ends = [
            self.shift + self.factor * x for x in (self.base.support.low, self.base.support.high)
        ]
        return Interval(np.minimum(*ends), np.maximum(*ends))

    mean = property(lambda self: self.shift + self.factor * self.base.mean)
    variance = property(lambda self: self.spread(self.factor**2 * self.base.variance))

    def log_density(self, y: Any) -> Any:
        return self.base.log_density((y - self.shift) / self.factor) - np.log(np.abs(self.factor))

    def log_cdf(self, y: Any) -> Any:
        x = (y - self.shift) / self.factor
        return np.where(self.factor > 0, self.base.log_cdf(x), self.base.log_sf(x))

    def quantile(self, q: Any) -> Any:
        return self.shift + self.factor * self.base.quantile(np.where(self.factor > 0, q, 1 - q))

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[Any, Any]:
        ends = [self.shift + self.factor * x for x in self.base.interval(level, kind)]
        return np.minimum(*ends), np.maximum(*ends)

"""`gp(x)`: a Gaussian process in one variable, as sines with normal weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions import POSITIVE, Distribution, Interval, LogNormal
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import arguments, literal
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.priors.matching import Priors
from posteriori.formula.priors.text import Prior
from posteriori.kernels import RBF, Matern
from posteriori.kernels.basis import ROOM, Region, ends_of

# In spans of the first rows: the least, the median and the greatest length by default.
_LENGTHS = (1 / 25, 1 / 6, 1.0)
# The share of a stated prior that each end of its range leaves out.
_TAIL = 0.005
_POINTS = 500


class Process(NamedTuple):
    """One call of gp(), its settings, and the range of its variable in the first rows."""

    call: Tree
    rows: Rows
    settings: dict[str, Any]
    low: float
    high: float

    @classmethod
    def of(cls, call: Tree, rows: Rows) -> "Process":
        """The process that a call states."""
        settings = {name: literal(each) for name, each in arguments(call).items() if name != "x"}

        def first_range() -> list[float]:
            found = rows.moments(f"the values of {call.args[0].text}", rows.numbers(call.args[0]))
            if found.low == found.high:
                raise DataError(f"{call.text} needs different values of {call.args[0].text!r}.")
            return [float(found.low), float(found.high)]

        rows.frozen[call.text] = f"the basis of {call.text}"
        return cls(call, rows, settings, *rows.recall(f"range of {call.text}", first_range))

    def length(self, priors: Priors, name: str, prior: Prior | None) -> tuple[Any, Any]:
        """Declare the length. Its prior is cut to a range, which is returned too."""
        if prior is not None and not isinstance(prior, Distribution):
            return priors.declare(name, prior, POSITIVE), None
        shortest, median, longest = (share * (self.high - self.low) for share in _LENGTHS)
        if "lengths" in self.settings:
            shortest, longest = (
                end.item() for end in ends_of("lengths", self.settings["lengths"], 1)
            )
            median = math.sqrt(abs(shortest * longest))
        elif prior is not None:
            positive: Any = priors.settle(name, prior, POSITIVE)
            shortest, longest = map(float, positive.quantile([_TAIL, 1 - _TAIL]))
        if shortest <= 0:
            raise ModelError(f"In {self.call.text}, the lengths must be above 0.")
        if prior is None:
            priors.from_data |= "lengths" not in self.settings
            prior = LogNormal(round(math.log(median), 2), 1)
        return priors.declare(name, prior, Interval(shortest, longest)), (shortest, longest)

    def basis(self, length: Any, lengths: Any, centred: bool) -> tuple[np.ndarray, Any]:
        """The columns, and their weights' sds for a process whose sd is 1.

        Centring them over the first rows' range leaves the level to the intercept.
        """
        call, rows, room = self.call, self.rows, ROOM * (self.high - self.low)
        low, high = ends_of(
            "over", self.settings.get("over", [self.low - room, self.high + room]), 1
        )
        x = rows.numbers(call.args[0])
        needs = f"values from {low[0]:.10g} to {high[0]:.10g}, or a wider over=[low, high] in gp()"
        rows.require(call.args[0].text, x, (low <= x) & (x <= high), needs)
        kernel = Matern(length, nu=self.settings["nu"]) if "nu" in self.settings else RBF(length)
        basis = kernel.basis(Region(low, high, lengths))
        rows.require_room(len(basis.sds), call.text)
        columns = basis.columns(x[:, None])
        if centred:
            columns -= basis.columns(np.linspace(self.low, self.high, _POINTS)[:, None]).mean(0)
        return columns, basis.sds

"""`Followed`: values that are known to lie in an interval, or that are seen only after an entry."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from posteriori.distributions.base import Distribution
from posteriori.distributions.guards import guarded
from posteriori.distributions.limited import Censored
from posteriori.distributions.numerics.fallbacks import log1mexp
from posteriori.distributions.supports import BINARY, Support
from posteriori.graph import Operand, Tensor


class Followed(Censored):
    """`Censored`, with two more ways in which follow-up limits what is seen.

    Where `within` is set, the true value lies from the recorded one to `up_to`. A row with an
    `entry` is in the data only because its value exceeds that, so its likelihood is divided by
    S(entry), and if it is censored on the left, its value lies from the entry on. Draws and
    moments are still those of the true values, whatever the entry.
    """

    domains: ClassVar[dict[str, Support]] = {**Censored.domains, "within": BINARY}

    within: Operand = 0.0
    up_to: Tensor | None = None
    entry: Tensor | None = None

    def __init__(self, distribution: Distribution, **limits: Operand | None) -> None:
        given = {name: value for name, value in limits.items() if value is not None}
        Distribution.__init__(self, distribution=distribution, **given)

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        """An interval may begin where the support does, as follow-up may end there."""
        at_least = self.right + self.within
        Censored.unchecked(distribution=self.distribution, right=at_least).check_values(
            name, values, row_numbers
        )

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        value = super().log_density(x)
        if self.up_to is not None:
            below = x - 1 if self.support.discrete else x
            value = self._between(value, self.within, below, self.up_to)
        if self.entry is None:
            return value
        if "left" in self.parameters:
            value = self._between(value, self.left, self.entry, x)
        return value - self.distribution.log_sf(self.entry)

    def _between(self, value: Tensor, flags: Operand, low: Tensor, high: Tensor) -> Tensor:
        """The value, with log P(low < X ≤ high) in its place where flags are set."""
        from_low = self._replace(np.zeros(()), flags, "log_sf", low)
        from_high = self._replace(np.zeros(()), flags, "log_sf", high)
        return np.where(flags != 0, from_low + log1mexp(from_high - from_low), value)


def true_values(distribution: Distribution) -> Distribution:
    """The distribution within any censoring."""
    return distribution.distribution if isinstance(distribution, Censored) else distribution

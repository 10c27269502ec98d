"""`AtBounds`: proportions that may be exactly 0 or 1."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.guards import guarded
from posteriori.distributions.supports import UNIT, Support
from posteriori.graph import Operand, Shape, Tensor


class AtBounds(Distribution):
    """At a bound with probability p, and otherwise a value between 0 and 1 from the distribution.

    That bound is 1 with probability `p_one`. Without `p_one` it is always 0.
    """

    support = UNIT
    domains: ClassVar[dict[str, Support]] = {"p": UNIT, "p_one": UNIT}
    instead = "divide percentages by 100"

    distribution: Distribution
    p: Tensor
    p_one: Operand = 0.0

    def __init__(self, distribution: Distribution, p: Operand, p_one: Operand | None = None):
        of_ones = {} if p_one is None else {"p_one": p_one}
        super().__init__(distribution=distribution, p=p, **of_ones)

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        UNIT.check_values(name, values, row_numbers, "a proportion", self.instead)
        if "p_one" not in self.parameters:
            family, instead = "a zero-inflated beta above 0", "choose zero_one_inflated_beta"
            above_zero = np.where(np.equal(values, 0), 0.5, values)
            self.distribution.support.check_values(name, above_zero, row_numbers, family, instead)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        is_bound = (x == 0) | (x == 1)
        between = np.log1p(-self.p) + self.distribution.log_density(np.where(is_bound, 0.5, x))
        which = np.where(x == 1, np.log(self.p_one), np.log1p(-self.p_one))
        return np.where(is_bound, np.log(self.p) + which, between)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        u = rng.random(shape)
        return np.where(u < self.p, u < self.p * self.p_one, self.distribution.draw(rng, shape))

    @property
    def mean(self) -> Tensor:
        return self.p * self.p_one + (1 - self.p) * self.distribution.mean

    @property
    def variance(self) -> Tensor:
        square = self.distribution.variance + self.distribution.mean**2
        return self.p * self.p_one + (1 - self.p) * square - self.mean**2

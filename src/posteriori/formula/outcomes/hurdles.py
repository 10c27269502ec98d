"""`Hurdle`: outcomes whose zeros have a probability of their own."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import (
    COUNTS,
    NONNEGATIVE,
    Distribution,
    Poisson,
    Support,
    Truncated,
    ZeroInflated,
)
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.graph import Operand, Shape, Tensor


class Hurdle(ZeroInflated):
    """0 with probability p, and otherwise a value above 0 from the distribution."""

    def __init__(self, distribution: Distribution, p: Operand) -> None:
        above = Truncated(distribution, 1) if distribution.support.discrete else distribution
        Distribution.__init__(self, distribution=above, p=p)

    @property
    def support(self) -> Support:
        return COUNTS if self.distribution.support.discrete else NONNEGATIVE

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        above = np.log1p(-self.p) + self.distribution.log_density(np.where(x == 0, 1.0, x))
        return np.where(x == 0, np.log(self.p), above)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> FloatArray:
        share = np.maximum(q - self.p, 0) / (1 - self.p)
        return self.distribution.quantile(share) * (q > self.p)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        """A count above 0 is a first event, and those in the time that is left after it."""
        if not self.support.discrete:
            return super().draw(rng, shape)
        shape = self.batch_shape if shape is None else shape
        counts = self.distribution.distribution
        hazard = -np.log1p(-rng.random(shape) * np.exp(self.distribution.log_mass))
        if isinstance(counts, Poisson):
            later = counts.unchecked(rate=np.maximum(counts.rate - hazard, 0))
        else:  # the first event also updates the Gamma rate behind a negative binomial
            size, passed = counts.shape, np.expm1(hazard / counts.shape)
            left = np.maximum(counts.mean / size - passed, 0) / (1 + passed)
            later = counts.unchecked(mean=(size + 1) * left, shape=size + 1)
        return (1 + later.draw(rng, shape)) * (rng.random(shape) >= self.p)

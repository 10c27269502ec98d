"""`Rated`: categories that are numbers, so that ratings of 1 to 5 are predicted as such."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution, Integers, Interval, Support
from posteriori.graph import Shape, Tensor


class Rated(Distribution):
    """`values[k]`, where k comes from a distribution of the categories 0, 1, ..."""

    settings = ("values",)
    delegates = True

    def __init__(self, distribution: Distribution, values: tuple[float, ...]) -> None:
        super().__init__(distribution=distribution, values=values)

    @property
    def support(self) -> Support:
        whole = all(value % 1 == 0 for value in self.values)
        return (Integers if whole else Interval)(min(self.values), max(self.values))

    p = property(lambda self: self.distribution.p)
    mean = property(lambda self: np.sum(self.p * np.array(self.values, float), axis=-1))

    @property
    def variance(self) -> Tensor:
        distances = np.array(self.values, float) - np.expand_dims(self.mean, -1)
        return np.sum(self.p * distances**2, axis=-1)

    def log_density(self, x: Tensor) -> Tensor:
        order, values = np.argsort(self.values), np.sort(self.values)
        places = np.minimum(np.searchsorted(values, x), len(values) - 1)
        density = self.distribution.log_density(order[places] * 1.0)
        return np.where(values[places] == x, density, -np.inf)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return np.array(self.values, float)[self.distribution.draw(rng, shape).astype(int)]

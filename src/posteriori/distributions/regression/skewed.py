"""Two skewed families: the skew-normal by its mean and sd, and the log-logistic."""

import math
from functools import cached_property
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.broadcasting import as_numbers
from posteriori.distributions.guards import guarded
from posteriori.distributions.positive import LogSymmetric
from posteriori.distributions.supports import POSITIVE, REAL, Support
from posteriori.distributions.symmetric import LOG_2, LOG_ROOT_2PI, Logistic
from posteriori.graph import Shape, Tensor
from posteriori.graph.special import log_ndtr

_MEAN_OF_HALF_NORMAL = math.sqrt(2 / math.pi)


class SkewNormal(Distribution):
    """A bell curve with this mean and sd, whose right tail is the longer if `skew` is above 0.

    p(x) = 2 φ(z) Φ(skew · z) / ω, with z = (x - ξ) / ω
    """

    support = REAL
    domains: ClassVar[dict[str, Support]] = {"mean": REAL, "sd": POSITIVE, "skew": REAL}
    self_guarding = ("sd",)

    mean: Tensor
    sd: Tensor
    skew: Tensor

    @cached_property
    def _delta(self) -> Tensor:
        """z is δ |u| + √(1 - δ²) v, for standard normal u and v."""
        return self.skew / np.sqrt(1 + self.skew**2)

    @cached_property
    def _mean_of_z(self) -> Tensor:
        return _MEAN_OF_HALF_NORMAL * self._delta

    @cached_property
    def _omega(self) -> Tensor:
        return self.sd / np.sqrt(1 - self._mean_of_z**2)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        z = (x - self.mean) * (1 / self._omega) + self._mean_of_z
        peak = LOG_2 - LOG_ROOT_2PI - np.log(self._omega)
        return peak - 0.5 * (z * z) + log_ndtr(self.skew * z)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        u, v = rng.standard_normal(shape), rng.standard_normal(shape)
        z = self._delta * np.abs(u) + np.sqrt(1 - self._delta**2) * v
        return as_numbers(self.mean + self._omega * (z - self._mean_of_z))

    @property
    def variance(self) -> Tensor:
        return self.spread(self.sd**2)


class LogLogistic(LogSymmetric):
    """A lifetime with the median `scale`. It has a mean if `shape` is above 1.

    P(X > x) = 1 / (1 + (x / scale)^shape)
    """

    domains: ClassVar[dict[str, Support]] = {"scale": POSITIVE, "shape": POSITIVE}

    scale: Tensor
    shape: Tensor

    @cached_property
    def _of_log(self) -> Logistic:
        return Logistic.unchecked(loc=np.log(self.scale), scale=1 / self.shape)

    def _standard_moment(self, power: int) -> Tensor:
        angle = power * math.pi / self.shape
        return np.where(self.shape > power, angle / np.sin(angle), np.inf)

    @property
    def mean(self) -> Tensor:
        return self.scale * self._standard_moment(1)

    @property
    def variance(self) -> Tensor:
        with np.errstate(invalid="ignore"):
            standard = self._standard_moment(2) - self._standard_moment(1) ** 2
        return self.scale**2 * np.where(self.shape > 2, standard, np.inf)

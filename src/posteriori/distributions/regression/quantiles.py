"""The likelihoods of a quantile regression, whose expected value is that quantile."""

from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.supports import POSITIVE, REAL, Support
from posteriori.graph import Tensor


def pinball_loss(residuals: Tensor, level: float) -> Tensor:
    """The loss whose mean is least about the quantile of that level."""
    return 0.5 * np.abs(residuals) + (level - 0.5) * residuals


def _log_density(residuals: Tensor, scale: Tensor, level: float) -> Tensor:
    peak = np.log(level * (1 - level)) - np.log(scale)
    return peak - pinball_loss(residuals, level) * (1 / scale)


class AsymmetricLaplace(Distribution):
    """Two exponential tails that meet at `centre`, with the share `level` below it.

    log p(x) = log(level (1 - level) / scale) - loss((x - centre) / scale)
    """

    support = REAL
    domains: ClassVar[dict[str, Support]] = {"centre": REAL, "scale": POSITIVE}
    settings: ClassVar[tuple[str, ...]] = ("level",)
    self_guarding = ("scale",)

    centre: Tensor
    scale: Tensor
    level: float

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return _log_density(x - self.centre, self.scale, self.level)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        below = np.log(q / self.level) / (1 - self.level)
        above = -np.log((1 - q) / (1 - self.level)) / self.level
        return self.centre + self.scale * np.where(q < self.level, below, above)


class WorkingLaplace(AsymmetricLaplace):
    """The same loss, about `adjusted` and over `loss_scale`, which make intervals cover.

    It is no description of the data, so draws take their shape from the `residuals`: evenly spaced
    quantiles of (x - centre) / scale. With the `mean_loss`, the log density is shifted to be, on
    average, that under the best-fitting scale. Scores then compare losses, and not scales.
    """

    settings = ("level", "residuals", "mean_loss")

    adjusted: Tensor
    loss_scale: Tensor
    residuals: tuple[float, ...]
    mean_loss: float

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        shift = self.mean_loss - 1 - np.log(self.mean_loss)
        return _log_density(x - self.adjusted, self.loss_scale, self.level) + shift

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        # The quantiles are evenly spaced, so the search of np.interp is not needed.
        residuals, place = np.array(self.residuals), q * (len(self.residuals) - 1)
        below = np.clip(np.nan_to_num(place).astype(int), 0, len(residuals) - 2)
        residual = residuals[below] + (place - below) * np.diff(residuals)[below]
        return self.centre + self.scale * residual

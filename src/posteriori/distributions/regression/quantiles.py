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

    def _log_peak(self) -> Tensor:
        return np.log(self.level * (1 - self.level)) - np.log(self.scale)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return self._log_peak() - pinball_loss(x - self.centre, self.level) * (1 / self.scale)

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        below = np.log(q / self.level) / (1 - self.level)
        above = -np.log((1 - q) / (1 - self.level)) / self.level
        return self.centre + self.scale * np.where(q < self.level, below, above)


class WorkingLaplace(AsymmetricLaplace):
    """The same loss, with a scale that is chosen to make intervals cover, and not to fit the data.

    So draws take their shape from the `residuals`: evenly spaced quantiles of (x - centre) / scale.
    With the `mean_loss` of those, the log density is shifted to be, on average, that under the
    best-fitting scale. Scores then compare losses, and not the choices of scale.
    """

    settings = ("level", "residuals", "mean_loss")

    residuals: tuple[float, ...]
    mean_loss: float

    def _log_peak(self) -> Tensor:
        return super()._log_peak() + (self.mean_loss - 1 - np.log(self.mean_loss))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        shares = np.linspace(0, 1, len(self.residuals))
        return self.centre + self.scale * np.interp(q, shares, self.residuals)

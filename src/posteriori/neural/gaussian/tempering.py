"""Narrowing a classifier's Gaussian until it predicts its own training rows.

A row that the network is sure of has no curvature, so the Gaussian reaches weights that would
misclassify it, which the true posterior excludes. The true posterior's predictive fits the training
rows about as well as its mode does. The covariance is scaled down until the Gaussian's does too.
"""

import math
from collections.abc import Iterable

from torch import Tensor

from posteriori.neural.networks.subsample import joined
from posteriori.neural.predictive.outputs import Outputs, as_logits

TRAINING_ROWS = 512  # evenly spaced, on which the loss is judged
TOLERATED_LOSS = 0.005  # nats a row
_BISECTIONS = 10


def fitting_temperature(training: Iterable[tuple[Outputs, Tensor]]) -> float:
    """The largest factor on the covariance, up to 1, that keeps the log loss near the plug-in's."""
    pairs = [_rivals(outputs, labels) for outputs, labels in training]
    lead, variance = joined(pairs)

    def loss(temperature: float) -> float:
        """By MacKay's probit rule, for each class against the true one."""
        shrunk = lead * (variance * (temperature * math.pi / 8)).add_(1).rsqrt_()
        return float(shrunk.logsumexp(1).mean())

    allowed = loss(0) + TOLERATED_LOSS
    if loss(1) <= allowed:
        return 1.0
    low, high = TOLERATED_LOSS / float(variance.max()), 1.0
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if loss(middle) <= allowed else (low, middle)
    return low


def _rivals(outputs: Outputs, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of each logit's lead over that of the true class."""
    logits, variance, own = as_logits(outputs.mean), outputs.variance(), labels[:, None]
    if variance.shape[1] > 1:
        variance = variance + variance.gather(1, own) - 2 * outputs.covariance_with(labels)
    return logits - logits.gather(1, own), variance.clamp(min=0)

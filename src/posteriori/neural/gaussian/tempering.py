"""Narrowing a classifier's Gaussian until it predicts its own training rows.

A row that the network is sure of has no curvature, so the Gaussian reaches weights that would
misclassify it, which the true posterior excludes. The true posterior's predictive fits the training
rows about as well as its mode does. The covariance is scaled down until the Gaussian's does too.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from posteriori.neural.networks.batches import take_rows
from posteriori.neural.predictive.outputs import Outputs, as_logits

_MOST_ROWS = 512
_TOLERATED_LOSS = 0.005  # nats a row
_BISECTIONS = 10


class Sample:
    """Evenly spaced rows of a stream of unknown length, whatever its batches."""

    def __init__(self) -> None:
        self._seen, self._stride = 0, 1
        self._kept: list[tuple[range, Any]] = []

    def add(self, batch: Any, rows: int) -> None:
        """Copy a share of a batch, which is any nest of tensors."""
        numbers, before = range(self._seen, self._seen + rows), self._stride
        self._seen += rows
        while self._seen > _MOST_ROWS * self._stride:
            self._stride *= 2
        if self._stride > before:
            self._kept = [part for each in self._kept for part in self._thinned(*each)]
        self._kept += self._thinned(numbers, batch)

    def _thinned(self, numbers: range, batch: Any) -> list[tuple[range, Any]]:
        kept = range(numbers.start + -numbers.start % self._stride, numbers.stop, self._stride)
        index = [numbers.index(number) for number in kept]
        return [(kept, take_rows(batch, index, len(numbers)))] if kept else []

    @property
    def batches(self) -> list[Any]:
        """What is left of each batch."""
        return [batch for _, batch in self._kept]


def fitting_temperature(training: Iterable[tuple[Outputs, Tensor]]) -> float:
    """The largest factor on the covariance, up to 1, that keeps the log loss near the plug-in's."""
    pairs = [_rivals(outputs, labels) for outputs, labels in training]
    lead, variance = (torch.cat(each) for each in zip(*pairs, strict=True))

    def loss(temperature: float) -> float:
        """By MacKay's probit rule, for each class against the true one."""
        shrunk = lead * (variance * (temperature * math.pi / 8)).add_(1).rsqrt_()
        return float(shrunk.logsumexp(1).mean())

    allowed = loss(0) + _TOLERATED_LOSS
    if loss(1) <= allowed:
        return 1.0
    low, high = _TOLERATED_LOSS / float(variance.max()), 1.0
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

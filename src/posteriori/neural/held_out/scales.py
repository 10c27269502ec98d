"""The scales that every method ends with, for its own predictions and the plain network's."""

import math
from typing import NamedTuple

from torch import Tensor

from posteriori.neural.predictive.tally import Tally

OutputScales = tuple[float, ...] | None  # a factor on each output's predictive sd, if they differ

# From 10 values, a 95% interval with an estimated sd still covers 92% on average.
FEWEST_VALUES = 10
_CLEARLY_UNEQUAL = 3.0  # standard errors of the log of a mean square
_LEAST_RATIO = 1e-24  # keeps the sd of an output that is fitted exactly above 0


class Baseline(NamedTuple):
    """What `evaluate` needs to score the plain network. None is unknown, or does not apply."""

    training_noise_sd: float | None = None
    validated_scale: float | None = None  # its temperature or noise sd on the validation rows

    @classmethod
    def of(cls, data: Tally, noise_sd: float | None, validated_scale: float | None) -> "Baseline":
        """For a network with the training loss in `data`, and the noise sd that the user gave."""
        if data.likelihood.name == "regression" and noise_sd is None and data.loss > 0:
            noise_sd = data.residual_sd()
        return cls(noise_sd, validated_scale)


class Scales(NamedTuple):
    """A regression's noise sd or a classifier's logit temperature, and the plain network's."""

    noise_sd: float | None
    logit_temperature: float | None
    baseline: Baseline
    output_scales: OutputScales = None


def output_scales(ratios: Tensor, rows: int) -> OutputScales:
    """From each output's mean squared error over its predictive variance, on `rows` rows."""
    if len(ratios) == 1 or rows < FEWEST_VALUES:
        return None
    ratios = ratios.clamp(min=_LEAST_RATIO)
    if ratios.log().abs().max() < _CLEARLY_UNEQUAL * math.sqrt(2 / rows):
        return None
    return tuple(ratios.sqrt().tolist())


def training_output_scales(data: Tally, variances: Tensor) -> OutputScales:
    """Share the outputs' predictive `variances` out as their squared training residuals are."""
    return output_scales(
        data.squares / data.squares.mean() * variances.mean() / variances, data.rows
    )

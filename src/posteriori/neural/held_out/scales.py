"""The scales that every method ends with, for its own predictions and the plain network's."""

from typing import NamedTuple

from posteriori.neural.predictive.tally import Tally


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

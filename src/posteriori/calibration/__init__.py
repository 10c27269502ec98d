"""Whether predicted probabilities and intervals mean what they say, for any model, in NumPy."""

from posteriori.calibration.binning import Reliability, ece, reliability
from posteriori.calibration.regression import Coverage, coverage, pit
from posteriori.calibration.scores import accuracy, brier, log_loss, softmax
from posteriori.calibration.temperature import fit_temperature

__all__ = [
    "Coverage",
    "Reliability",
    "accuracy",
    "brier",
    "coverage",
    "ece",
    "fit_temperature",
    "log_loss",
    "pit",
    "reliability",
    "softmax",
]

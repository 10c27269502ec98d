"""Calibration of predictive distributions for numbers: PIT values and interval coverage."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from posteriori.calibration.binning import wilson_interval
from posteriori.calibration.inputs import as_floats, refuse_rows
from posteriori.errors import DataError, ModelError
from posteriori.plots.calibration import pit_and_coverage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Coverage:
    """The share `observed` of outcomes inside the central interval of each of the `levels`.

    `low` and `high` bound that share with 95% confidence.
    """

    levels: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    pit: np.ndarray

    def plot(self, title: str = "") -> "Figure":
        """The histogram of PIT values, beside observed against stated coverage."""
        return pit_and_coverage(self.pit, self.levels, self.observed, self.low, self.high, title)


def pit(
    y: ArrayLike,
    mean: ArrayLike | None = None,
    sd: ArrayLike | None = None,
    *,
    draws: ArrayLike | None = None,
    seed: int | None = 0,
) -> np.ndarray:
    """The probability integral transform, P(Y ≤ y) under each prediction; uniform if calibrated.

    Predictions are normal with `mean` and `sd`, or `draws` whose last axes have the shape of `y`.
    Ties with draws are broken at random, so counts give uniform values too.
    """
    y = _finite(y, "y")
    if draws is not None and mean is None and sd is None:
        return _rank_among(_finite(draws, "draws"), y, np.random.default_rng(seed))
    if draws is not None or mean is None or sd is None:
        raise ModelError("Give the predictions either as mean and sd, or as draws=.")
    from scipy.special import ndtr

    mean, sd = _like(y, mean, "mean"), _like(y, sd, "sd")
    refuse_rows(sd <= 0, sd, "sd", "must be positive")
    return ndtr((y - mean) / sd)


def coverage(pit: ArrayLike, levels: ArrayLike = _LEVELS) -> Coverage:
    """How often central predictive intervals held the outcome, from the result of `pit`."""
    values = as_floats(pit, "pit").ravel()
    need = "PIT values lie between 0 and 1. Pass the result of pit(y, mean, sd)"
    refuse_rows(~((values >= 0) & (values <= 1)), values, "pit", need)
    levels = as_floats(levels, "levels").ravel()
    refuse_rows(~((levels > 0) & (levels < 1)), levels, "levels", "must lie between 0 and 1")
    observed = np.sort(abs(2 * values - 1)).searchsorted(levels, side="right") / len(values)
    return Coverage(levels, observed, *wilson_interval(observed, len(values)), values)


def _finite(values: ArrayLike, name: str) -> np.ndarray:
    array = as_floats(values, name).astype(np.float64, copy=False)
    refuse_rows(~np.isfinite(array), array, name, "must be finite. Correct or drop that row")
    return array


def _like(y: np.ndarray, values: ArrayLike, name: str) -> np.ndarray:
    """A number, or an array in the shape of y. A column never broadcasts against a row."""
    array = _finite(values, name)
    if array.size > 1 and array.squeeze().shape != y.squeeze().shape:
        raise DataError(f"'{name}' has shape {array.shape}, but 'y' has {y.shape}.")
    return array.reshape(y.shape if array.size > 1 else ())


def _rank_among(draws: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    leading = draws.ndim - y.ndim
    if leading < 1 or draws.shape[leading:] != y.shape:
        raise DataError(
            f"'draws' has shape {draws.shape}, but must be (draws, ...) followed by {y.shape}, "
            "the shape of 'y'."
        )
    draws = draws.reshape(-1, *y.shape)
    below, tied = (draws < y).sum(axis=0), (draws == y).sum(axis=0)
    return (below + rng.random(y.shape) * (tied + 1)) / (len(draws) + 1)

"""Stated confidence against observed frequency, bin by bin: reliability and ECE."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from posteriori.calibration.inputs import as_labels, as_probabilities
from posteriori.errors import ModelError, suggest
from posteriori.plots.calibration import reliability_diagram

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Binning = Literal["width", "mass"]

_MOST_BINS = 100_000
_Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Reliability:
    """The occupied bins of a reliability diagram.

    `confidence` is a bin's mean stated probability and `frequency` the share that came true, with
    a 95% interval from `low` to `high`. `floor` is the ECE that chance alone would give on average
    if these confidences were perfectly calibrated.
    """

    count: np.ndarray
    confidence: np.ndarray
    frequency: np.ndarray
    low: np.ndarray
    high: np.ndarray
    ece: float
    floor: float

    def plot(self, title: str = "") -> "Figure":
        """The reliability diagram, above the number of rows in each bin."""
        note = f"ECE {self.ece:.3f}; {self.floor:.3f} expected by chance"
        return reliability_diagram(
            self.confidence, self.frequency, self.low, self.high, self.count, title, note
        )


def ece(probs: ArrayLike, labels: ArrayLike, bins: int = 15, binning: Binning = "width") -> float:
    """Expected calibration error: Σ (count / rows) |frequency - confidence| over the bins.

    See `reliability`, which also says how much of it chance explains.
    """
    return reliability(probs, labels, bins, binning).ece


def reliability(
    probs: ArrayLike, labels: ArrayLike, bins: int = 15, binning: Binning = "width"
) -> Reliability:
    """Compare stated probabilities with how often they came true.

    With a column per class, this judges the probability of the top class; with one column, the
    probability of class 1. Bins have equal `"width"` or equal `"mass"`, and include their upper
    edge. Equal confidences always share a bin.
    """
    if binning not in ("width", "mass"):
        raise ModelError(f"Unknown binning {binning!r}. {suggest(binning, ['width', 'mass'])}")
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= _MOST_BINS:
        raise ModelError(f"bins is {bins!r}, but must be a whole number from 1 to {_MOST_BINS:,}.")
    probs, top = as_probabilities(probs)
    labels = as_labels(labels, probs)
    if probs.ndim == 1:
        stated, came_true = probs, labels
    else:
        stated, came_true = probs[np.arange(len(probs)), top], top == labels

    if binning == "width":
        # In the scores' own precision, so that a single-precision 0.3 lies on the edge 0.3.
        edges = (np.arange(1, bins) / bins).astype(stated.dtype)
    else:
        edges = np.sort(stated)[(np.arange(1, bins) * len(stated) - 1) // bins]
    _, which, count = np.unique(edges.searchsorted(stated), return_inverse=True, return_counts=True)
    stated = np.minimum(stated, 1, dtype=np.float64)
    confidence = np.bincount(which, stated) / count
    frequency = np.bincount(which, came_true) / count
    variance = np.bincount(which, stated * (1 - stated))
    return Reliability(
        count,
        confidence,
        frequency,
        *wilson_interval(frequency, count),
        ece=float(count @ abs(frequency - confidence) / len(stated)),
        floor=float(sum(map(_chance_gap, count, confidence, variance)) / len(stated)),
    )


def wilson_interval(share: np.ndarray, count: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The 95% score interval of a proportion, which keeps its width at shares of 0 and 1."""
    pull = _Z_95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def _chance_gap(n: int, p: float, variance: float) -> float:
    """E|X - np| for a count X of n events with mean probability p and the given variance.

    For a binomial count it is 2k(1 - p) P(X = k) with k = ⌊np⌋ + 1 (de Moivre). Unlike the normal
    limit sqrt(2 variance / π), that holds in the nearly empty and nearly certain bins too.
    """
    k = math.floor(n * p) + 1
    if p <= 0 or k > n:
        return 0.0
    log_ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    binomial = 2 * k * math.exp(log_ways + k * math.log(p) + (n - k + 1) * math.log1p(-p))
    return binomial * math.sqrt(variance / (n * p * (1 - p)))

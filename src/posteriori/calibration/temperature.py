"""Temperature scaling (Guo et al. 2017): the T for which softmax(logits / T) has least log loss."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from posteriori.calibration.inputs import as_floats, as_labels, as_logits, refuse_rows, row_blocks
from posteriori.calibration.roots import increasing_root
from posteriori.errors import DataError, UnreliableWarning

_PILOT_ROWS = 2000
_FEWEST_TELLING_ROWS = 5  # fewer logits may look like probabilities by chance
_SUM_TOLERANCE = 0.05  # for probabilities that a file holds to two places
_LOWEST_EXPONENT = -80.0  # exp() of less would be subnormal in single precision, and slow


def fit_temperature(logits: ArrayLike, labels: ArrayLike) -> float:
    """The temperature with the least log loss on these rows, which should be held out.

    Above 1, the classifier was overconfident. If every row is classified correctly there is no
    best temperature, and the result is 1 with a warning. Scores no better than chance are refused,
    and so are probabilities.
    """
    _refuse_probabilities(as_floats(logits, "logits"))
    logits, top = as_logits(logits)
    labels = as_labels(labels, logits)
    right = logits[np.arange(len(logits)), labels]
    need = "no temperature makes an impossible class likely. Give unrounded scores"
    refuse_rows(np.isinf(right), right, "the label's logit", need)
    shortfall = top.astype(np.float64) - right
    if not shortfall.any():
        warnings.warn(
            f"All {len(logits)} rows are classified correctly, so log loss falls without end as "
            "the temperature goes to 0. It is left at 1; use more held-out rows.",
            UnreliableWarning,
            stacklevel=2,
        )
        return 1.0

    # The errors' typical size sets the scale; a pilot on a few rows then saves full passes.
    start = -math.log(np.median(shortfall[shortfall > 0]))
    pilot = slice(None, None, len(logits) // _PILOT_ROWS or 1)
    if pilot.step >= 4:
        start = _log_coldness(logits[pilot], top[pilot], shortfall[pilot], start) or start
    solution = _log_coldness(logits, top, shortfall, start)
    if solution is None:
        raise DataError(
            "The labels' logits are on average no higher than the others, so no finite positive "
            "temperature is best. Check that the labels follow the order of the score columns."
        )
    return math.exp(-solution)


def _refuse_probabilities(scores: np.ndarray) -> None:
    """Probabilities have a best temperature too, but softmax(p / T) is not a rescaled p."""
    if scores.ndim not in (1, 2) or len(scores) < _FEWEST_TELLING_ROWS:
        return
    table = scores.reshape(len(scores), -1)
    for rows in row_blocks(table):
        block = table[rows]
        if not (block.min() >= 0 and block.max() <= 1):
            return
        if block.shape[1] > 1 and not np.allclose(block.sum(1), 1, atol=_SUM_TOLERANCE):
            return
    remedy = "np.log(p / (1 - p))" if table.shape[1] == 1 else "np.log(probs)"
    raise DataError(
        "'logits' holds probabilities: all lie between 0 and 1"
        f"{'' if table.shape[1] == 1 else ', and each row sums to 1'}. Pass {remedy}."
    )


def _log_coldness(
    logits: np.ndarray, top: np.ndarray, shortfall: np.ndarray, start: float
) -> float | None:
    """The best log β = -log T, or None where there is none.

    With gaps z = top - logits, the loss is convex in β with slope mean(z_label - E z) and
    curvature mean(Var z), the moments taken under p ∝ exp(-βz).
    """
    observed = shortfall.mean()
    if observed == 0 or observed >= _mean_gap(logits, top):  # the slope at β = ∞ and at β = 0
        return None

    def log_ratio(log_beta: float) -> tuple[float, float]:
        # log(observed / E z) has the slope's root, and is far closer to linear in log β.
        mean, variance = _moments(logits, top, math.exp(log_beta))
        if mean == 0:
            return math.inf, 0.0
        return math.log(observed * math.exp(log_beta) / mean), variance / mean

    return increasing_root(log_ratio, start, tolerance=1e-5)


def _mean_gap(logits: np.ndarray, top: np.ndarray) -> float:
    """The mean over rows of the mean gap of the classes that are possible."""
    means = logits.mean(axis=1, dtype=np.float64)
    if np.isinf(means).any():
        means = logits.mean(axis=1, dtype=np.float64, where=np.isfinite(logits))
    return float(np.mean(top - means, dtype=np.float64))


def _moments(logits: np.ndarray, top: np.ndarray, beta: float) -> tuple[float, float]:
    """The mean over rows of E(βz) and Var(βz)."""
    mean = variance = 0.0
    for rows in row_blocks(logits):
        with np.errstate(over="ignore"):
            exponent = logits[rows] - top[rows, None]
            exponent *= beta
        np.maximum(exponent, _LOWEST_EXPONENT, out=exponent)
        weight = np.exp(exponent)
        total = np.einsum("ij->i", weight)
        weight *= exponent
        first = np.einsum("ij->i", weight) / total
        second = np.einsum("ij,ij->i", weight, exponent) / total
        mean -= first.sum(dtype=np.float64)
        variance += (second - first**2).sum(dtype=np.float64)
    return float(mean / len(logits)), float(variance / len(logits))

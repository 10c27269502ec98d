"""Effective sample size by Geyer's initial monotone sequence, and R-hat from the same moments.

With W the mean variance within chains of length n, and V = W (n − 1)/n + Var(chain means):
R-hat = sqrt(V / W), ρ_t = 1 − (W − mean autocovariance_t) / V, and ESS = S / (2 Σ ρ_t − 1).
The sum takes pairs ρ_2i + ρ_2i+1 while they are positive, and forces them not to rise.
Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16(2).
"""

from collections.abc import Sequence
from math import log10

import numpy as np

# Most sums end within a few lags, which dot products give far more cheaply than an FFT.
_LAG_STAGES = (10, 32)


def split_rhat(series: np.ndarray) -> np.ndarray:
    """R-hat of scores near mean 0 and variance 1, shaped (scalar, chain, draw)."""
    _, chains, length = series.shape
    means = series.sum(axis=2) / length
    flat = series.reshape(len(series), -1)
    spread = np.vecdot(flat, flat) / length - np.vecdot(means, means)
    biased = np.maximum(spread, 0) / chains
    return np.sqrt((biased + _variance(means)) / biased * ((length - 1) / length))


def effective_size(*groups: np.ndarray) -> np.ndarray:
    """ESS of arrays of one shape (scalar, chain, draw), as (array, scalar); NaN if constant."""
    scalars, chains, length = groups[0].shape
    padded, means = _centred(groups)
    between = _variance(means)
    most_lags = 2 * max((length - 3) // 2, 0) + 2
    times = np.empty(len(padded))
    pending = np.arange(len(padded))
    sums = np.empty((len(padded), 0))
    for stage in (*_LAG_STAGES, None):
        if stage is None:
            sums = _lag_sums_by_fft(padded[pending, :, :length])[:, :most_lags]
        else:
            rows = padded if pending.size == len(padded) else padded[pending]
            more = _lag_sums(rows, sums.shape[1], min(stage, most_lags))
            sums = np.concatenate((sums, more), axis=1)
        times[pending], ended = _geyer(sums / (chains * length), between[pending], length)
        if sums.shape[1] == most_lags or ended.all():
            break
        pending, sums = pending[~ended], sums[~ended]
    size = chains * length
    return (size / np.maximum(times, 1 / log10(size))).reshape(len(groups), scalars)


def _variance(means: np.ndarray) -> np.ndarray:
    chains = means.shape[1]
    centred = means - means.sum(axis=1, keepdims=True) / chains
    return np.vecdot(centred, centred) / (chains - 1)


def _centred(groups: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each chain less its mean, followed by zeros so that no lag reaches the next chain."""
    scalars, chains, length = groups[0].shape
    padded = np.empty((len(groups) * scalars, chains, length + _LAG_STAGES[-1]))
    for i, group in enumerate(groups):
        padded[i * scalars : (i + 1) * scalars, :, :length] = group
    padded[:, :, length:] = 0
    means = (padded @ np.ones(padded.shape[2])) / length
    padded -= means[:, :, None]
    padded[:, :, length:] = 0
    return padded, means


def _lag_sums(padded: np.ndarray, first: int, stop: int) -> np.ndarray:
    """Σ x_i x_i+t over all chains, for t from `first` up to `stop`."""
    flat = padded.reshape(len(padded), -1)
    width = flat.shape[1] - _LAG_STAGES[-1]
    shape, strides = (len(flat), stop - first, width), (flat.strides[0], 8, 8)
    shifted = np.ndarray(shape, np.float64, flat, 8 * first, strides)
    return np.vecdot(flat[:, None, :width], shifted)


def _lag_sums_by_fft(centred: np.ndarray) -> np.ndarray:
    least = 2 * centred.shape[2]
    size = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))
    spectrum = np.fft.rfft(centred, size)
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), size)


def _geyer(
    autocovariance: np.ndarray, between: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The autocorrelation time from the lags at hand, and whether its sum ended within them."""
    biased = autocovariance[:, :1]
    rho = 1 - (biased * (length / (length - 1)) - autocovariance) / (biased + between[:, None])
    rho[:, 0] = 1
    pairs = rho[:, ::2] + rho[:, 1::2]
    monotone = np.minimum.accumulate(pairs, axis=1)
    kept = np.maximum(monotone[:, :-1], 0)
    last = (kept > 0).sum(axis=1)
    rows = np.arange(len(rho))
    # The even lag of the first pair left out lowers the variance for antithetic chains.
    even, pair = rho[rows, 2 * last], pairs[rows, last]
    extra = np.where(pair >= 0, even, np.maximum(even, 0))
    return 2 * kept.sum(axis=1) - 1 + extra, ~(pair > 0)

"""Effective sample size by Geyer's initial monotone sequence, and R-hat from the same moments.

With W the mean variance within chains of length n, and V = W (n − 1)/n + Var(chain means):
R-hat = sqrt(V / W), ρ_t = 1 − (W − mean autocovariance_t) / V, and ESS = S / (2 Σ ρ_t − 1).
The sum takes pairs ρ_2i + ρ_2i+1 while they are positive, and forces them not to rise.
Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16(2).
"""

from math import log10

import numpy as np

from posteriori.codegen.ir import Function, Value
from posteriori.diagnostics.loops import lanes_for, run, sum_of_lanes

# Most sums end within a few lags, which dot products give far more cheaply than an FFT.
_LAGS_AT_ONCE = 10
_MOST_DIRECT_LAGS = 40
_LANES = 4  # of each lag's sum, so that all ten fit in registers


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
    found = [_lag_sums(series, 0) for series in groups]
    sums, means = map(np.concatenate, zip(*found, strict=True))
    between = _variance(means)
    most_lags = 2 * max((length - 3) // 2, 0) + 2
    times, pending = np.empty(len(sums)), np.arange(len(sums))
    while True:
        sums = sums[:, :most_lags]
        times[pending], ended = _geyer(sums / (chains * length), between[pending], length)
        if sums.shape[1] == most_lags or ended.all():
            break
        pending, sums = pending[~ended], sums[~ended]
        rows = np.array([groups[k // scalars][k % scalars] for k in pending.tolist()], float)
        if sums.shape[1] < _MOST_DIRECT_LAGS:
            sums = np.hstack((sums, _lag_sums(rows, sums.shape[1])[0]))
        else:
            sums = _lag_sums_by_fft(rows - means[pending, :, None])
    size = chains * length
    return (size / np.maximum(times, 1 / log10(size))).reshape(len(groups), scalars)


def _variance(means: np.ndarray) -> np.ndarray:
    chains = means.shape[1]
    centred = means - means.sum(axis=1, keepdims=True) / chains
    return np.vecdot(centred, centred) / (chains - 1)


def _lag_sums(series: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
    """Σ x_i x_i+t over all centred chains, for ten lags t from `first`; and the chains' means."""
    series = np.ascontiguousarray(series, float)
    sums, means = np.empty((len(series), _LAGS_AT_ONCE)), np.empty(series.shape[:2])
    # Zeros follow the chain, so that no lag needs an end of its own.
    centred = np.zeros(series.shape[2] + first + _LAGS_AT_ONCE + _LANES)
    lanes = lanes_for(series.shape[2])
    run(_write_lag_sums, (lanes,), series, centred, sums, means, first, *series.shape)
    return sums, means


def _write_lag_sums(function: Function, lanes: int, *parameters: Value) -> None:
    series, centred, sums, means, first, rows, chains, length = parameters
    with function.loop(rows) as row:
        with function.loop(chains, within=row) as chain:
            earlier = [chain.carry(function.literal(0, width=_LANES)) for _ in range(_LAGS_AT_ONCE)]
            which = row.counter * chains + chain.counter
            draws = series.offset(which * length)
            with function.loop(length, lanes, chain) as step:
                total = step.carry(function.literal(0, width=lanes))
                step.next[total] = total + draws.offset(step.counter).load(width=lanes)
            mean = sum_of_lanes(step.next[total], chain) / length.cast("sitofp", "double")
            chain.block.store(mean, means.offset(which))
            with function.loop(length, lanes, chain) as step:
                value = draws.offset(step.counter).load(width=lanes) - mean
                step.block.store(value, centred.offset(step.counter))
            with function.loop(length, _LANES, chain) as step:
                value = centred.offset(step.counter).load(width=_LANES)
                for lag, start in enumerate(earlier):
                    total, later = step.carry(start), centred.offset(step.counter + first + lag)
                    chain.next[start] = step.next[total] = total + value * later.load(width=_LANES)
        for lag, start in enumerate(earlier):
            place = sums.offset(row.counter * _LAGS_AT_ONCE + lag)
            row.block.store(sum_of_lanes(chain.next[start], row), place)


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

"""Widening narrow floats to the numbers that they stand for."""

import numpy as np

from posteriori.arrays import FloatArray

_BLOCK = 2**14  # numbers whose intermediate arrays stay in the cache
_MOST_EXACT_POWER = 22  # 10²² is the largest power of ten that a float64 holds exactly

# By the 8 bits of a float32's exponent: its spacing, and the most decimal places whose spacing is
# wider. At most one decimal with so many places rounds to the float; with one more, at least one.
_SPACING = 2.0 ** (np.arange(256) - 150)
_PLACES = np.ceil(-np.log10(_SPACING)) - 1
_IS_QUICK = (_PLACES >= 0) & (_PLACES < _MOST_EXACT_POWER)
_FINE_SCALE = np.where(_IS_QUICK, 10.0 ** (_PLACES + 1), np.nan)
_SCALE = np.where(_IS_QUICK, 10.0**_PLACES, np.nan)
_SCALE[0] = 1.0  # for zero


def widened(numbers: np.ndarray) -> FloatArray:
    """The numbers as float64. A narrower float becomes the shortest decimal that rounds to it.

    The float32 nearest to 0.7 is 0.69999999. Widened bit by bit it would fail `x >= 0.7`, and
    differ from the 0.7 of new rows and of a CSV file that is written from it.
    """
    if numbers.dtype.kind != "f" or numbers.itemsize >= 8:
        return numbers.astype(np.float64, copy=False)
    if numbers.itemsize < 4:
        return _as_printed(numbers.ravel()).reshape(numbers.shape)
    narrow = numbers.astype(np.float32, copy=False).ravel()
    wide = np.empty(narrow.size)
    with np.errstate(invalid="ignore"):
        for start in range(0, narrow.size, _BLOCK):
            wide[start : start + _BLOCK] = _by_rounding(narrow[start : start + _BLOCK])
    if (left := np.isnan(wide)).any():
        left &= ~np.isnan(narrow)
        wide[left] = _as_printed(narrow[left])
    return wide.reshape(numbers.shape)


def _by_rounding(narrow: np.ndarray) -> FloatArray:
    """NaN for numbers so small or large that a scale would not be exact."""
    exponents = (narrow.view(np.uint32) >> 23 & 255).astype(np.intp)
    scale, fine_scale, wide = _SCALE[exponents], _FINE_SCALE[exponents], narrow.astype(np.float64)
    shorter = np.rint(wide * scale) / scale
    longer = np.rint(wide * fine_scale) / fine_scale
    return np.where(shorter.astype(np.float32) == narrow, shorter, longer)


def _as_printed(narrow: np.ndarray) -> FloatArray:
    distinct, codes = np.unique(narrow, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[codes]

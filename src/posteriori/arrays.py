"""The types of arrays, by what they hold, and two small rules that many packages share."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating]
IntArray: TypeAlias = NDArray[np.integer]
BoolArray: TypeAlias = NDArray[np.bool_]


def zero_where_undefined(log_density: FloatArray) -> FloatArray:
    """The log density with -inf, a density of zero, in place of NaN and of overflow."""
    return np.where(log_density < np.inf, log_density, -np.inf)


def places_in_runs(lengths: IntArray) -> IntArray:
    """Each element's place in its own run, for runs of these lengths: 2, 3 gives 0, 1, 0, 1, 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)

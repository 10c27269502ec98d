"""The types of arrays, by what they hold, and the one reading of an undefined log density."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating]
IntArray: TypeAlias = NDArray[np.integer]
BoolArray: TypeAlias = NDArray[np.bool_]


def zero_where_undefined(log_density: FloatArray) -> FloatArray:
    """The log density with -inf, a density of zero, in place of NaN and of overflow."""
    return np.where(log_density < np.inf, log_density, -np.inf)

"""`Estimate`: the type of a mean, an sd, a quantile or a probability."""

from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:

    class Estimate(float, np.ndarray[tuple[int, ...], np.dtype[np.float64]]):  # type: ignore[misc]
        """A float for a single number, and otherwise an array.

        Which of the two depends on the model, which a type checker cannot see. A union would make
        it reject both `round(mean, 2)` and `mean[0]`, so it is told to allow the uses of either.
        """

else:
    Estimate = float | np.ndarray


def as_estimate(values: ArrayLike, shape: tuple[int, ...]) -> Estimate:
    """The values as a new array of that shape, or as a float if the shape is empty."""
    array = np.broadcast_to(values, shape)
    return cast(Estimate, array.astype(float) if shape else float(array))

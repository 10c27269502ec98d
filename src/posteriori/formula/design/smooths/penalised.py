"""`Smoother`: a kind of basis whose weights are independent, given an sd for each penalty."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.kernels.curves import Functions

# mgcv's k: one number, or one for each variable of a tensor product
Size: TypeAlias = tuple[int, ...]
# What the first rows settled about a basis. The keys are saved.
Layout: TypeAlias = Mapping[str, FloatArray]

# Rows that are enough to centre and scale a basis
_MOST_ROWS = 4000


class Smoother:
    """Lays out a basis for some points, shaped (row, variable), and evaluates it at any."""

    def lay_out(self, x: FloatArray, size: Size) -> dict[str, FloatArray]:
        """The knots, or whatever else `functions` needs."""
        raise NotImplementedError

    def functions(self, x: FloatArray, layout: Layout) -> Functions:
        """The basis, before it is centred and scaled."""
        raise NotImplementedError

    def larger(self, x: FloatArray, size: Size) -> list[Size]:
        """The next sizes to try, if these points can tell more functions apart."""
        raise NotImplementedError

    def fit(self, x: FloatArray, size: Size) -> Layout:
        """The layout, with what makes the basis orthogonal to its free part on these rows.

        It is scaled so that an sd of 1 gives a mean square of 1 over the rows.
        """
        layout = self.lay_out(x, size)
        if len(x) > _MOST_ROWS:
            x = x[np.random.default_rng(0).choice(len(x), _MOST_ROWS, replace=False)]
        free, penalised, roughness = self.functions(x, layout)
        projection = np.linalg.lstsq(free, penalised)[0]
        squares = np.mean((penalised - free @ projection) ** 2, axis=0) / roughness.sum(axis=0)
        if are_separate(roughness):
            roughness = roughness * ((roughness > 0) @ squares)[:, None]
        else:
            roughness = roughness * squares.sum()
        total = roughness.sum(axis=0)
        scaled = {"scales": total**-0.5, "roughness": roughness / total}
        return layout | {"projection": projection} | scaled

    def at(self, x: FloatArray, fitted: Layout) -> Functions:
        """The fitted basis. Each column's roughness adds up to 1 over the penalties."""
        free, penalised, _ = self.functions(x, fitted)
        columns = (penalised - free @ fitted["projection"]) * fitted["scales"]
        return Functions(free, columns, fitted["roughness"])


def are_separate(roughness: FloatArray) -> bool:
    """Whether each column has one penalty alone."""
    return bool((np.count_nonzero(roughness, axis=0) == 1).all())

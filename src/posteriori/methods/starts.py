"""Where chains begin."""

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.methods.target import Target

# Half-widths of the boxes around the origin that are tried, ten points in each
_REACHES = (2.0, 2.0, 0.5, 0.01, 5.0, 12.0, 30.0, 1e3, 1e6)
_ABSURD = -1e6


@one_blas_thread()
def finite_starts(target: Target, generators: list[np.random.Generator]) -> np.ndarray | None:
    """A random point with a finite density and gradient per generator; None if there is none."""
    workspace = target.workspace()

    def off_the_cliff(point: np.ndarray, value: float) -> np.ndarray:
        """Shrink a point while that helps far more than on a parabola, as under exp(1000 x)."""
        while value < _ABSURD and (nearer := target(point / 4, workspace)[0]) > value / 20:
            point, value = point / 4, nearer
        return point

    def search(rng: np.random.Generator) -> np.ndarray | None:
        for reach in np.repeat(_REACHES, 10):
            point = rng.uniform(-reach, reach, target.size)
            value, slope = target(point, workspace)
            if np.isfinite(value) and np.isfinite(slope).all():
                return off_the_cliff(point, value)
        return None

    found = [point for point in map(search, generators) if point is not None]
    return np.array([found[k % len(found)] for k in range(len(generators))]) if found else None

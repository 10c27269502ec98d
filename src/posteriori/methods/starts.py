"""Where chains begin."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.methods.target import Target

# Half-widths of the boxes around the origin that are tried in turn. The first is Stan's, and the
# last are for the coefficient of a predictor in very large units.
_HALF_WIDTHS = (2.0, 2.0, 0.5, 0.01, 5.0, 12.0, 30.0, 1e3, 1e6, 1e-6, 1e-12, 1e-24, 1e-48)
_POINTS_PER_BOX = 10
_ABSURD_LOG_DENSITY = -1e6  # a start below this may lie under an exponential


@one_blas_thread()
def finite_starts(target: Target, generators: list[np.random.Generator]) -> FloatArray | None:
    """A random point with a finite density and gradient per generator; None if there is none."""
    workspace = target.workspace()

    def shrunk(point: FloatArray, log_density: float) -> FloatArray:
        """Move towards 0 while that helps more than on a parabola, as under exp(1000 x)."""
        while log_density < _ABSURD_LOG_DENSITY:
            nearer = target(point / 4, workspace)[0]
            if not nearer > log_density / 20:  # a parabola would give a sixteenth
                break
            point, log_density = point / 4, nearer
        return point

    def search(rng: np.random.Generator) -> FloatArray | None:
        for half_width in np.repeat(_HALF_WIDTHS, _POINTS_PER_BOX):
            point = rng.uniform(-half_width, half_width, target.size)
            log_density, gradient = target(point, workspace)
            if np.isfinite(log_density) and np.isfinite(gradient).all():
                return shrunk(point, log_density)
        return None

    found = [point for point in map(search, generators) if point is not None]
    if not found:
        return None
    return np.array([found[chain % len(found)] for chain in range(len(generators))])

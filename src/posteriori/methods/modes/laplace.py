"""The Gaussian at a summit of a target, with the curvature there."""

from typing import NamedTuple

import numpy as np

from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.rows import at_rows, zero_where_undefined
from posteriori.methods.target import Target

LARGEST_DENSE = 2000
_STEP = 0.01  # of the finite differences, in sds
_LENGTHS = 4.0 ** -np.arange(-1, 7)  # of a Newton step


class Mode(NamedTuple):
    """A summit. It has `settled` if the slope is nil and the density falls in every direction."""

    gaussian: Gaussian
    height: float
    settled: bool

    @property
    def log_mass(self) -> float:
        return self.height + self.gaussian.log_volume


def mode_near(target: Target, start: np.ndarray, cautious: bool = False) -> Mode:
    """Climb by L-BFGS, then by Newton's method, which does not mind the units.

    A `cautious` climb only measures the widths where it stopped, short of any funnel's neck.
    """
    summit = maximise(target, start, tolerance=1e-4, most_steps=1000, cautious=cautious)
    x, size = summit.point, target.size
    height, slope = target(x)
    root = np.full(size, np.clip(summit.width, 1e-100, 1e100))
    if size > LARGEST_DENSE:
        return Mode(Gaussian(x, root), height, False)
    root = np.diag(root)
    with np.errstate(all="ignore"):
        for _ in range(4 if cautious else 25):
            curvatures, axes = np.linalg.eigh(curvature(target, x, root))
            root = root @ axes / np.sqrt(np.abs(curvatures).clip(1e-4, 1e8))
            pull = root.T @ slope
            measured = curvatures[0] > 0.2 and curvatures[-1] < 5
            if measured and (cautious or pull @ pull < 1e-6):
                break
            trials = x + _LENGTHS[:, None] * (root @ pull)
            values = zero_where_undefined(at_rows(target, trials))
            if values.max() > height and not cautious:
                x = trials[values.argmax()]
                height, slope = target(x)
            elif measured:
                break
    return Mode(Gaussian(x, root), height, bool(measured and pull @ pull < 0.1))


def curvature(target: Target, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Minus the Hessian along the columns of `root`. Across a wall it is taken as steep."""
    size = len(x)
    slopes = np.empty((2 * size, size))
    values = at_rows(target, x + _STEP * np.vstack([-root.T, root.T]), slopes)
    change = (slopes[:size] - slopes[size:]) @ root / (2 * _STEP)
    walled = ~(np.isfinite(values).reshape(2, size).all(0) & np.isfinite(change).all(1))
    change[walled], change[:, walled] = 0, 0
    change[walled, walled] = 100
    return (change + change.T).clip(-1e100, 1e100) / 2

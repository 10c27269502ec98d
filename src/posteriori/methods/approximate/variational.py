"""Gaussian variational inference, with the draws held fixed.

The bound is then an ordinary function, which L-BFGS climbs to its top with no learning rate
(Giordano, Ingram and Broderick 2024). It is written in the frame of a first guess, so it is well
scaled whatever the units.
"""

import numpy as np

from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.rows import at_rows
from posteriori.methods.target import Callback, Target

_FEWEST_PAIRS = 64
_MOST_ROUNDS, _STEPS_PER_ROUND = 6, 60


def variational(
    target: Target, guess: Gaussian, full: bool, rng: np.random.Generator, threads: int | None
) -> tuple[Gaussian, float]:
    """The Gaussian with the greatest evidence lower bound, and that bound."""
    size = target.size
    z = rng.standard_normal((_FEWEST_PAIRS + 3 * size * full, size))
    # With exact first and second moments, the fit to a Gaussian target has no error.
    if len(z) >= 2 * size:
        z = np.linalg.qr(z)[0] * np.sqrt(len(z))
    z = np.vstack([z, -z]) / np.sqrt(np.square(z).mean(0))
    frame = np.diag(guess.scale) if full and guess.scale.ndim == 1 else guess.scale
    fit = Gaussian(guess.mean, frame)
    if not full and frame.ndim == 2:  # the best diagonal has the sds given all other coordinates
        fit = Gaussian(guess.mean, 1 / np.linalg.norm(guess.inverse_scale, axis=0))
    for _ in range(30):
        wide, narrow = (
            at_rows(target, fit.from_standard(z * shrink), None, threads).mean()
            for shrink in (1, 0.5)
        )
        if wide > narrow - size * np.log(2):
            break
        fit = Gaussian(fit.mean, fit.scale / 2)
    bound = -np.inf
    for _ in range(_MOST_ROUNDS):
        fit, gain, bound = _improved(target, fit, fit.scale if full else frame, z, threads)
        if not gain > 0.5:
            break
    return fit, bound + size / 2


def _improved(
    target: Target, start: Gaussian, frame: np.ndarray, z: np.ndarray, threads: int | None
) -> tuple[Gaussian, float, float]:
    """The parameters are the shift in `frame`, the log stretches, and the shears below them."""
    size, full = target.size, start.scale.ndim == 2
    below = np.tril_indices(size if full else 0, -1)
    slopes, shift = np.empty(z.shape), Gaussian(start.mean, frame)

    def gaussian(p: np.ndarray) -> Gaussian:
        stretch = np.exp(p[size : 2 * size])
        if not full:
            return Gaussian(shift.from_standard(p[:size]), start.scale * stretch)
        change = np.diag(stretch)
        change[below] = p[2 * size :]
        return Gaussian(shift.from_standard(p[:size]), start.scale @ change)

    def bound(p: np.ndarray) -> tuple[float, np.ndarray]:
        values = at_rows(target, gaussian(p).from_standard(z), slopes, threads)
        mean_slope, log_stretch = slopes.mean(0), p[size : 2 * size]
        if full:
            moments = start.scale.T @ (slopes.T @ z) / len(z)
            own, shears = np.diagonal(moments), moments[below]
        else:
            own, shears = start.scale * (slopes * z).mean(0), np.zeros(0)
        pull = mean_slope * frame if frame.ndim == 1 else mean_slope @ frame
        slope = np.concatenate([pull, own * np.exp(log_stretch) + 1, shears])
        return values.mean() + log_stretch.sum() + start.log_volume, slope

    origin = np.zeros(2 * size + len(below[0]))
    objective = Callback(bound, len(origin), len(z) * target.cost)
    with np.errstate(all="ignore"):
        first = bound(origin)[0]
        summit = maximise(objective, origin, tolerance=0.01, most_steps=_STEPS_PER_ROUND)
    objective.reraise()
    return gaussian(summit.point), summit.log_density - first, summit.log_density

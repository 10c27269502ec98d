"""Gaussian variational inference, with the draws held fixed.

The bound is then an ordinary function, which L-BFGS maximises with no learning rate
(Giordano, Ingram and Broderick 2024). It is written in the frame of a first guess, so it is well
scaled whatever the units.
"""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.rows import at_rows
from posteriori.methods.target import Callback, Target

_FEWEST_PAIRS = 64  # of opposite draws; a full covariance has 3 more for each coordinate
_MOST_HALVINGS = 30  # of a first guess that is too wide
_MOST_ROUNDS = 6  # each starts again in the frame of the latest fit
_STEPS_PER_ROUND = 60
_LEAST_GAIN = 0.5  # nats in a round, for another to follow


def variational(
    target: Target, guess: Gaussian, full: bool, rng: np.random.Generator, threads: int | None
) -> tuple[Gaussian, float]:
    """The Gaussian with the greatest evidence lower bound, and that bound."""
    size = target.size
    z = _standard_draws(_FEWEST_PAIRS + (3 * size if full else 0), size, rng)
    frame = guess.scale_matrix if full else guess.scale
    fit = Gaussian(guess.mean, frame)
    if not full and not guess.is_diagonal:
        # The best diagonal has the sds given all other coordinates.
        fit = Gaussian(guess.mean, 1 / np.linalg.norm(guess.inverse_scale, axis=0))
    fit = _narrowed(target, fit, z, threads)
    bound = -np.inf
    for _ in range(_MOST_ROUNDS):
        fit, gain, bound = _improved(target, fit, fit.scale if full else frame, z, threads)
        if not gain > _LEAST_GAIN:
            break
    return fit, bound + size / 2  # the entropy is the log volume plus size / 2


def _standard_draws(pairs: int, size: int, rng: np.random.Generator) -> FloatArray:
    """With exact first and second moments, so that the fit to a Gaussian target has no error."""
    z = rng.standard_normal((pairs, size))
    if pairs >= 2 * size:
        z = np.linalg.qr(z).Q * np.sqrt(pairs)
    return np.vstack([z, -z]) / np.sqrt(np.square(z).mean(0))


def _narrowed(target: Target, fit: Gaussian, z: FloatArray, threads: int | None) -> Gaussian:
    """Halve the sds while that raises the bound."""
    for _ in range(_MOST_HALVINGS):
        wide = at_rows(target, fit.from_standard(z), None, threads).mean()
        narrow = at_rows(target, fit.from_standard(z / 2), None, threads).mean()
        if wide > narrow - target.size * np.log(2):
            break
        fit = Gaussian(fit.mean, fit.scale / 2)
    return fit


def _improved(
    target: Target, start: Gaussian, frame: FloatArray, z: FloatArray, threads: int | None
) -> tuple[Gaussian, float, float]:
    """One round: the new Gaussian, the gain in the bound, and the bound.

    The parameters are the shift in `frame`, and a Cholesky factor that multiplies the scale of
    `start`: the log of its diagonal, and then what lies below.
    """
    size = target.size
    full = not start.is_diagonal
    below = np.tril_indices(size if full else 0, -1)
    gradients = np.empty(z.shape)
    shift = Gaussian(start.mean, frame)

    def gaussian(parameters: FloatArray) -> Gaussian:
        stretch = np.exp(parameters[size : 2 * size])
        if not full:
            return Gaussian(shift.from_standard(parameters[:size]), start.scale * stretch)
        factor = np.diag(stretch)
        factor[below] = parameters[2 * size :]
        return Gaussian(shift.from_standard(parameters[:size]), start.scale @ factor)

    def bound(parameters: FloatArray) -> tuple[float, FloatArray]:
        log_densities = at_rows(target, gaussian(parameters).from_standard(z), gradients, threads)
        mean_gradient, log_stretch = gradients.mean(0), parameters[size : 2 * size]
        if full:
            moments = start.scale.T @ (gradients.T @ z) / len(z)
            by_stretch, by_shear = np.diagonal(moments), moments[below]
        else:
            by_stretch, by_shear = start.scale * (gradients * z).mean(0), np.zeros(0)
        by_shift = mean_gradient * frame if frame.ndim == 1 else mean_gradient @ frame
        gradient = np.concatenate([by_shift, by_stretch * np.exp(log_stretch) + 1, by_shear])
        return log_densities.mean() + log_stretch.sum() + start.log_volume, gradient

    origin = np.zeros(2 * size + len(below[0]))
    objective = Callback(bound, len(origin), len(z) * target.cost)
    with np.errstate(all="ignore"):
        first = bound(origin)[0]
        optimum = maximise(objective, origin, tolerance=0.01, most_steps=_STEPS_PER_ROUND)
    objective.reraise()
    return gaussian(optimum.point), optimum.log_density - first, optimum.log_density

"""The pilot fit, which finds where the chains start. A poor one costs time, never correctness.

Each round takes the effects to their mode by Newton's method, and then moves the hyperparameters up
the sampler's own density at a fixed z of random signs. At z = 0 the scales would be too small.
"""

from itertools import combinations

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.blas import one_blas_thread
from posteriori.methods.latent.copula import gaussian_copula
from posteriori.methods.latent.sampler import Start
from posteriori.methods.latent.whitening import Quadratic
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.latent.approximation import Approximation

_MOST_ROUNDS = 20
_MOST_ROUNDS_ALONG_AXES = 5  # before the hyperparameters' correlations are measured
_SETTLED_IN_SDS = 1.5  # the longest move of a round that ends the search

# Newton's method on the effects
_MOST_NEWTON_STEPS = 50
_NEWTON_TOLERANCE = 1.0  # nats; the least gain that calls for another step
_ROUNDING = 0.01  # nats by which a step may lower the log density and still be kept
_MOST_HALVINGS = 40

# A Gaussian loses half a nat for each element of z. An approximation that loses twice that, and
# this many nats more, is too wide for the likelihood, and z is halved.
_SPARE_NATS = 10
_MOST_HALVINGS_OF_Z = 6

# The first guess at an sd: of a logarithm, and of another value x as a share of 1 + |x|
_FIRST_SD_OF_A_LOGARITHM = 0.5
_FIRST_RELATIVE_SD = 0.1
_LONGEST_MOVE = 1.5  # of a logarithm in one round; the approximation holds no further
_WIDEST = 1.0  # sd of a logarithm, where the density is level
_LEAST_CURVATURE = 0.02  # along any combination, as a share of that along the axes

# The search along an axis, in units of its length. A parabola is believed only so far:
_SHORTEST_SD = 0.02
_LONGEST_SD = 10.0
_SD_IF_NOT_FINITE = 0.25
# Where the density curves upwards, the top is far off and the axis too short.
_MOVE_IF_CONVEX = 4.0
_SD_IF_CONVEX = 3.0
_MOST_RETREATS = 3  # from a move that falls
_RETREAT = 1 / 3  # the share of the move that is left


@one_blas_thread()
@np.errstate(all="ignore")
def pilot_fit(approximation: Approximation, point: FloatArray, is_logarithm: BoolArray) -> Start:
    """The fit from a point of the target. Raises `Unsuitable` if it meets no finite density."""
    pilot = _Pilot(approximation, point, is_logarithm[approximation.hyperparameters])
    has_correlations = False
    for round_number in range(1, _MOST_ROUNDS + 1):
        pilot.move_effects()
        is_settled = pilot.move_hyperparameters() < _SETTLED_IN_SDS
        if is_settled and (has_correlations or len(pilot.axes) < 2):
            break
        if is_settled or round_number % _MOST_ROUNDS_ALONG_AXES == 0:
            pilot.measure_correlations()
            has_correlations = True
    pilot.move_effects()
    copula = gaussian_copula(pilot.hyperparameters, pilot.axes.T @ pilot.axes, pilot.is_logarithm)
    return Start(pilot.quadratic, copula, approximation.fitted)


class _Pilot:
    """A point, with `axes`: rows of about one sd, along which the hyperparameters are searched."""

    quadratic: Quadratic

    def __init__(self, approximation: Approximation, point: FloatArray, is_log: BoolArray) -> None:
        self.approximation, self.is_logarithm = approximation, is_log
        self.target = approximation.latent.target
        self.workspace = self.target.workspace()
        self.chain = approximation.chain
        self.point, self.hyperparameters = point.copy(), point[approximation.hyperparameters]
        self.signs = self.chain.rng.choice([-1.0, 1.0], len(self.chain.state.z))
        self.z = self.signs
        of_others = _FIRST_RELATIVE_SD * (1 + np.abs(self.hyperparameters))
        self.axes = np.diag(np.where(is_log, _FIRST_SD_OF_A_LOGARITHM, of_others))

    def move_effects(self) -> None:
        """Newton's method at the present hyperparameters, and the quadratic where it ends."""
        self.point[self.approximation.hyperparameters] = self.hyperparameters
        log_density = self._log_posterior(self.point)
        for _ in range(_MOST_NEWTON_STEPS):
            quadratic = self.approximation.fitted(self.point[None])
            if quadratic is None:
                raise Unsuitable
            self.quadratic = quadratic
            self.chain.place(quadratic, self.hyperparameters, 0 * self.z)
            step = self.chain.point - self.point
            for _ in range(_MOST_HALVINGS):
                gain = self._log_posterior(self.point + step) - log_density
                if gain > -_ROUNDING:
                    break
                step /= 2
            else:
                raise Unsuitable
            self.point, log_density = self.point + step, log_density + gain
            if gain < _NEWTON_TOLERANCE:
                break
        self.quadratic = self.approximation.with_straight_trends(
            self.quadratic, self.point[None], self._spread()
        )

    def move_hyperparameters(self) -> float:
        """A step along each axis in turn; gives the longest, in sds."""
        self.z = 0 * self.signs
        at_mean = self._log_density(self.hyperparameters)
        for halvings in range(_MOST_HALVINGS_OF_Z):
            self.z = self.signs / 2**halvings
            present = self._log_density(self.hyperparameters)
            if present > at_mean - len(self.z) - _SPARE_NATS:
                break
        if not np.isfinite(present):
            raise Unsuitable
        longest = 0.0
        for axis in self.axes:
            present, move = self._search_along(axis, present)
            longest = max(longest, move)
        # The effects follow, unless the quadratic has misled them.
        self.point[self.approximation.hyperparameters] = self.hyperparameters
        self.chain.place(self.quadratic, self.hyperparameters, 0 * self.z)
        if self._log_posterior(self.chain.point) > self._log_posterior(self.point):
            self.point = self.chain.point.copy()
        return longest

    def measure_correlations(self) -> None:
        """Turn the axes into those of the density's curvature, by finite differences."""
        centre, axes = self.hyperparameters, self.axes
        present = self._log_density(centre)
        falls = np.array([[present - self._log_density(centre + x) for x in (a, -a)] for a in axes])
        curvature = np.diag(falls.sum(1))
        for j, k in combinations(range(len(axes)), 2):
            both = present - self._log_density(centre + axes[j] + axes[k])
            curvature[j, k] = curvature[k, j] = both - falls[j, 0] - falls[k, 0]
        if np.isfinite(curvature).all():
            values, vectors = np.linalg.eigh(curvature)
            turned = (vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))).T @ axes
            self.axes = np.array([axis / max(1, self._reach(axis) / _WIDEST) for axis in turned])

    def _search_along(self, axis: FloatArray, present: float) -> tuple[float, float]:
        """Move to the top of a parabola, and rescale the axis. Gives the density and the move."""
        start = self.hyperparameters
        tried = {0.0: present} | {t: self._log_density(start + t * axis) for t in (1.0, -1.0)}
        slope, curvature = (tried[1] - tried[-1]) / 2, 2 * present - tried[1] - tried[-1]
        if not np.isfinite(curvature):
            move, sd = 0.0, _SD_IF_NOT_FINITE
        elif curvature > 0:
            move, sd = slope / curvature, float(np.clip(curvature**-0.5, _SHORTEST_SD, _LONGEST_SD))
        else:
            move, sd = _MOVE_IF_CONVEX * np.sign(slope), _SD_IF_CONVEX
        move /= max(1, self._reach(move * axis) / _LONGEST_MOVE)
        for _ in range(_MOST_RETREATS):
            tried[move] = self._log_density(start + move * axis)
            if tried[move] >= present:
                break
            move *= _RETREAT
        best = max(tried, key=tried.__getitem__)
        self.hyperparameters = start + best * axis
        sd /= max(1, self._reach(sd * axis) / _WIDEST)
        axis *= sd
        # An axis that was far too short or too long has told little.
        return tried[best], max(abs(best) / sd, abs(np.log(sd)))

    def _reach(self, move: FloatArray) -> float:
        return float(np.abs(move[self.is_logarithm]).max(initial=0))

    def _spread(self) -> FloatArray:
        return np.linalg.norm(self.axes, axis=0)

    def _log_density(self, hyperparameters: FloatArray) -> float:
        return self.chain.place(self.quadratic, hyperparameters, self.z)

    def _log_posterior(self, point: FloatArray) -> float:
        return float(
            np.nan_to_num(self.target(point, self.workspace)[0], nan=-np.inf, neginf=-np.inf)
        )

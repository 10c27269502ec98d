"""Split HMC for many short chains in step, where a dense design makes gradients expensive.

One gradient at a time is bound by memory, and 32 together are a matrix product. The curvature at
the mode whitens the density, so there is next to no warm-up. The motion under that Gaussian is a
rotation, and only the density's difference from it is integrated (Shahbaba et al. 2014).
"""

import math

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.proposals.ascent import laplace, whitened_by
from posteriori.methods.proposals.split import SplitDensity
from posteriori.methods.sampler import DIVERGENT, UNDEFINED, Report, Run
from posteriori.methods.threads import Workers

_WALKERS = 32  # at least; each chain is several of them, one after another
_WINDOWS = 3  # of the warm-up, after each of which the Gaussian is fitted again
_MOVES_PER_WINDOW = 5
_MOVES_TO_SETTLE = 6  # after the last
_CAREFUL_WARM_UP = 4  # times as long
_TIMES = (1.3, 1.9)  # of a move; a quarter of the period, π / 2, makes a Gaussian's draw anew
_MOST_STEPS = 64  # in a move
_ACCEPTANCE = 0.8
_CAREFUL_ACCEPTANCE = 0.93
_GREATEST_ENERGY_ERROR = 1000.0  # nats, as in Stan
_DIFFERENCE = 0.02  # sds


class Lockstep:
    """A `Sampler` of so many `chains`, which begins its search for the mode from a `guess`."""

    def __init__(
        self, density: SplitDensity, guess: Gaussian, chains: int, rng: np.random.Generator
    ) -> None:
        self.density, self.size, self.chains, self.rng = density, density.size, chains, rng
        self.gaussian = laplace(density, guess).gaussian
        self.step = _TIMES[1]
        walkers = chains * math.ceil(_WALKERS / chains)
        self._place(self.gaussian.draw(walkers, rng))
        self.divergence_positions = self.points[:: walkers // chains].copy()

    @property
    def points(self) -> FloatArray:
        """Where the walkers are."""
        return self.gaussian.from_standard(self.z)

    @np.errstate(all="ignore")
    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        aim = _CAREFUL_ACCEPTANCE if careful else _ACCEPTANCE
        length = _CAREFUL_WARM_UP if careful else 1
        for window in range(_WINDOWS):
            visited = [self._adapting_move(aim) for _ in range(length * _MOVES_PER_WINDOW)]
            z, gradients = map(np.vstack, zip(*visited[len(visited) // 2 :], strict=True))
            self._refit(z, gradients, with_curvature=window == 0)
        for _ in range(length * _MOVES_TO_SETTLE):
            self._adapting_move(aim)
        moves = length * (_WINDOWS * _MOVES_PER_WINDOW + _MOVES_TO_SETTLE)
        return [
            f"Ran split HMC in {len(self.z)} short chains side by side, whitened by the curvature, "
            f"after {moves} warm-up draws each. They are joined into {self.chains}."
        ]

    @np.errstate(all="ignore")
    def run(self, count: int, workers: Workers, report: Report) -> Run:
        moves = math.ceil(count * self.chains / len(self.z))
        draws = np.empty((len(self.z), moves, self.size))
        statistics: dict[str, FloatArray] = {}
        for move in range(moves):
            for name, values in self._move().items():
                statistics.setdefault(name, np.empty(draws.shape[:2]))[:, move] = values
            draws[:, move] = self.points
            report((move + 1) / moves)
        joined = draws.reshape(self.chains, -1, self.size)[:, :count]
        by_chain = {name: x.reshape(self.chains, -1)[:, :count] for name, x in statistics.items()}
        return Run(joined, joined[:, :0], by_chain)

    def _place(self, points: FloatArray) -> None:
        self.z = self.gaussian.to_standard(points)
        self.values, self.gradients = self.density.gradients(points, self.gaussian.scale)

    def _adapting_move(self, aim: float) -> tuple[FloatArray, FloatArray]:
        acceptance = self._move()["acceptance"].mean()
        self.step = min(self.step * math.exp(acceptance - aim), _TIMES[1])
        return self.z, self.gradients

    def _refit(self, z: FloatArray, gradients: FloatArray, with_curvature: bool) -> None:
        """In many coordinates the draws lie far from the mode, and the curvature differs there."""
        points, scale = self.points, self.gaussian.scale
        deviations = z - z.mean(0)
        # For a Gaussian, the mean is z + variance × slope at every z.
        variance = np.sum(deviations**2) / -np.sum(deviations * gradients)
        if not 0 < variance < np.inf:
            return
        centre = self.gaussian.from_standard(z.mean(0) + variance * gradients.mean(0))
        curvature = np.eye(self.size) / variance
        if with_curvature:
            curvature = self.density.expansion(centre, scale, _DIFFERENCE).curvature
        if np.isfinite(curvature).all():
            turned = scale @ whitened_by(curvature)[0] if with_curvature else scale * variance**0.5
            self.gaussian = Gaussian(centre, turned)
            self._place(points)

    def _move(self) -> dict[str, FloatArray]:
        """One accepted or rejected trajectory of every walker, and its statistics."""
        time = self.rng.uniform(*_TIMES)
        steps = min(math.ceil(time / self.step), _MOST_STEPS)
        step = min(time / steps, self.step)
        z, values, gradients = self.z, self.values, self.gradients
        momentum = self.rng.standard_normal(z.shape)
        energy_before = np.sum(momentum**2, axis=1) / 2 - values
        for _ in range(steps):
            momentum = momentum + step / 2 * (gradients + z)
            z, momentum = (
                z * math.cos(step) + momentum * math.sin(step),
                momentum * math.cos(step) - z * math.sin(step),
            )
            values, gradients = self.density.gradients(
                self.gaussian.from_standard(z), self.gaussian.scale
            )
            momentum = momentum + step / 2 * (gradients + z)
        error = np.sum(momentum**2, axis=1) / 2 - values - energy_before
        acceptance = np.where(np.isfinite(error), np.exp(np.minimum(-error, 0)), 0.0)
        failure = np.where(np.abs(error) < _GREATEST_ENERGY_ERROR, 0, DIVERGENT)
        failure[np.isnan(values) & np.isfinite(z).all(1)] = UNDEFINED
        if failure.any():
            walker = int(failure.argmax())
            self.divergence_positions[:] = self.points[walker]
        is_accepted = self.rng.random(len(z)) < acceptance
        self.z = np.where(is_accepted[:, None], z, self.z)
        self.gradients = np.where(is_accepted[:, None], gradients, self.gradients)
        self.values = np.where(is_accepted, values, self.values)
        return {
            "log_density": self.values,
            "acceptance": acceptance,
            "step": np.full(len(z), step),
            "gradients": np.full(len(z), float(steps)),
            "divergence": failure * 1.0,
        }

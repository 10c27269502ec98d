"""A Matérn process in one input as a state-space model: exact, and linear in the rows."""

import math
from functools import cached_property
from typing import ClassVar, cast

import numpy as np

from posteriori.distributions.symmetric import LOG_ROOT_2PI
from posteriori.estimators.gaussian_process import kalman_loops as loops
from posteriori.estimators.gaussian_process.exact import Singular
from posteriori.kernels import Kernel, Matern

_NO_STATES = np.empty((0, 0))
_STEP = 1e-4
# After this many lengths, what one observation says is lost in rounding.
_MEMORY = 60.0


def serves(kernel: Kernel, x: np.ndarray) -> bool:
    """Whether this solver can take the kernel on these inputs."""
    return type(kernel) is Matern and kernel.own(x[:1]).shape[1] == 1


def in_order(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows, sorted by the kernel's input."""
    t = np.asarray(cast(Matern, kernel).own(x))[:, 0]
    if (t[1:] >= t[:-1]).all():
        return x, y
    order = np.argsort(t)
    return x[order], y[order]


def _log_evidence(logs: float, squares: float, rows: int, sd: float) -> float:
    if not math.isfinite(logs + squares):
        raise Singular
    return -0.5 * (logs + squares / sd**2) - rows * (math.log(sd) + LOG_ROOT_2PI)


class Kalman:
    """The posterior of a zero-mean process, given y at x, which `in_order` has sorted."""

    name: ClassVar[str] = "kalman"

    def __init__(self, kernel: Kernel, noise_sd: float, x: np.ndarray, y: np.ndarray) -> None:
        kernel = cast(Matern, kernel)  # as `serves` has checked
        self.kernel, self.noise_sd, self.x, self.y = kernel, noise_sd, x, y
        self.order = (0,) * round(kernel.nu + 0.5)
        self.t = self._times(x)
        self.rate = math.sqrt(2 * kernel.nu) / float(np.squeeze(kernel.length))
        self.noise = float(noise_sd / kernel.sd) ** 2

    def _times(self, x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.kernel.own(x)[:, 0])

    @cached_property
    def _filtered(self) -> tuple[np.ndarray, tuple[float, float]]:
        states = np.empty((len(self.t), len(self.order) * (len(self.order) + 3) // 2))
        return states, loops.forward(self.order, self.t, self.y, self.rate, self.noise, states)

    @cached_property
    def _adjoints(self) -> np.ndarray:
        adjoints = np.empty_like(states := self._filtered[0])
        loops.smooth(self.order, self.t, self.y, self.rate, self.noise, states, adjoints)
        return adjoints

    @property
    def log_evidence(self) -> float:
        """log p(y)."""
        return _log_evidence(*self._filtered[1], len(self.t), self.kernel.sd)

    @classmethod
    def evidence_and_gradient(
        cls, kernel: Kernel, noise_sd: float, x: np.ndarray, y: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The log evidence, and its gradient in the logs of the length, the sd and the noise.

        Central differences give two slopes. The third, for scaling sd and noise alike, is known.
        """
        own = cls(kernel, noise_sd, x, y)

        def run(by_length: float, by_noise: float) -> tuple[float, float]:
            rate, noise = own.rate * math.exp(-by_length), own.noise * math.exp(2 * by_noise)
            logs, squares = loops.forward(own.order, own.t, y, rate, noise, _NO_STATES)
            return _log_evidence(logs, squares, len(y), own.kernel.sd), squares

        value, squares = run(0, 0)
        by_length = (run(_STEP, 0)[0] - run(-_STEP, 0)[0]) / (2 * _STEP)
        by_noise = (run(0, _STEP)[0] - run(0, -_STEP)[0]) / (2 * _STEP)
        return value, np.array(
            [by_length, squares / own.kernel.sd**2 - len(y) - by_noise, by_noise]
        )

    def extended(self, x: np.ndarray, y: np.ndarray) -> "Kalman":
        """With these rows too."""
        rows = in_order(self.kernel, np.vstack([self.x, x]), np.append(self.y, y))
        return Kalman(self.kernel, self.noise_sd, *rows)

    def _moments(self, x: np.ndarray) -> np.ndarray:
        times, moments = self._times(x), np.empty((2, len(x)))
        states, following = self._filtered[0], self.t.searchsorted(times)
        loops.interpolate(
            self.order, self.t, self.rate, states, self._adjoints, times, following, moments
        )
        return moments

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Of the function at each row of x."""
        return self._moments(x)[0]

    def variance(self, x: np.ndarray) -> np.ndarray:
        """Of the function at each row of x."""
        return self._moments(x)[1] * self.kernel.sd**2

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """Column j is k(x, x_j) less the posterior mean that the data k(·, x_j) would give."""
        times, reach = self._times(x), _MEMORY / self.rate
        matrix = np.asarray(self.kernel(x))
        for j, time in enumerate(times):
            near = self.x[slice(*self.t.searchsorted([time - reach, time + reach]))]
            if len(near):
                data = np.asarray(self.kernel.between(x[j : j + 1], near))[0]
                own = np.abs(times - time) < reach
                matrix[j, own] -= Kalman(self.kernel, self.noise_sd, near, data).mean(x[own])
        return (matrix + matrix.T) / 2

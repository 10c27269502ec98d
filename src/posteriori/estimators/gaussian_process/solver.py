"""What the exact, Kalman and inducing-point solvers have in common."""

from typing import ClassVar, Protocol

from posteriori.arrays import FloatArray
from posteriori.kernels import Kernel


class Solver(Protocol):
    """The posterior of a zero-mean process, given y at x."""

    name: ClassVar[str]
    noise_sd: float
    x: FloatArray
    y: FloatArray

    def __init__(self, kernel: Kernel, noise_sd: float, x: FloatArray, y: FloatArray) -> None: ...

    @property
    def kernel(self) -> Kernel:
        """With its values."""

    @property
    def log_evidence(self) -> float:
        """log p(y)."""

    @classmethod
    def evidence_and_gradient(
        cls, kernel: Kernel, noise_sd: float, x: FloatArray, y: FloatArray
    ) -> tuple[float, FloatArray]:
        """The log evidence, and its gradient in the logs of the hyperparameters and the noise."""

    def extended(self, x: FloatArray, y: FloatArray) -> "Solver":
        """With these rows too."""

    def mean(self, x: FloatArray) -> FloatArray:
        """Of the function at each row of x."""

    def variance(self, x: FloatArray) -> FloatArray:
        """Of the function at each row of x."""

    def covariance(self, x: FloatArray) -> FloatArray:
        """Of the function between the rows of x."""

"""Covariance functions of Gaussian processes, for plain arrays and for a model's unknowns."""

from posteriori.kernels.base import Kernel, Product, Sum
from posteriori.kernels.simple import Constant, Linear, White
from posteriori.kernels.stationary import RBF, Matern, Periodic

__all__ = ["RBF", "Constant", "Kernel", "Linear", "Matern", "Periodic", "Product", "Sum", "White"]

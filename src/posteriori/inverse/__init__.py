"""Linear inverse problems: the posterior of x, given y = A·x + noise."""

from posteriori.inverse.priors import Gaussian, NonNegative, Smooth, Sparse, SumToOne
from posteriori.inverse.reconstruction import Reconstruction
from posteriori.inverse.solving import solve

__all__ = ["Gaussian", "NonNegative", "Reconstruction", "Smooth", "Sparse", "SumToOne", "solve"]

"""`fit`, the choice of method, and `Posterior`."""

from posteriori.inference.fitting import fit
from posteriori.inference.marginal import Marginal
from posteriori.inference.posterior import Posterior

__all__ = ["Marginal", "Posterior", "fit"]

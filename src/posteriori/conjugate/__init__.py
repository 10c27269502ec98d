"""Beliefs with closed-form updates, as immutable values: each posterior is the next prior."""

from posteriori.conjugate.belief import Belief
from posteriori.conjugate.files import load
from posteriori.conjugate.hypotheses import Hypotheses
from posteriori.conjugate.normal import NormalMean, NormalVariance
from posteriori.conjugate.normal_joint import NormalInverseGamma, NormalInverseWishart
from posteriori.conjugate.proportions import BetaBinomial, DirichletCategorical
from posteriori.conjugate.rates import GammaExponential, GammaPoisson
from posteriori.conjugate.regression import KnownNoiseRegression, UnknownNoiseRegression

__all__ = [
    "Belief",
    "BetaBinomial",
    "DirichletCategorical",
    "GammaExponential",
    "GammaPoisson",
    "Hypotheses",
    "KnownNoiseRegression",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "NormalMean",
    "NormalVariance",
    "UnknownNoiseRegression",
    "load",
]

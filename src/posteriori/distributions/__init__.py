"""Probability distributions, each written once for plain arrays and expressions alike."""

from posteriori.distributions.base import Distribution, Per
from posteriori.distributions.bounded import Beta, Flat, HalfFlat, LogFlat, Uniform
from posteriori.distributions.counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    NegativeBinomial,
    Poisson,
)
from posteriori.distributions.positive import Exponential, Gamma, InverseGamma, LogNormal, Weibull
from posteriori.distributions.supports import (
    BINARY,
    COUNTS,
    NONNEGATIVE,
    OPEN_UNIT,
    POSITIVE,
    REAL,
    UNIT,
    Integers,
    Interval,
    Support,
)
from posteriori.distributions.symmetric import (
    Cauchy,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Laplace,
    Logistic,
    Normal,
    StudentT,
)

__all__ = [
    "BINARY",
    "COUNTS",
    "NONNEGATIVE",
    "OPEN_UNIT",
    "POSITIVE",
    "REAL",
    "UNIT",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Cauchy",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "Integers",
    "Interval",
    "InverseGamma",
    "Laplace",
    "LogFlat",
    "LogNormal",
    "Logistic",
    "NegativeBinomial",
    "Normal",
    "Per",
    "Poisson",
    "StudentT",
    "Support",
    "Uniform",
    "Weibull",
]

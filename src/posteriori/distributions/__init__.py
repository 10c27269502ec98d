"""Probability distributions, each written once for plain arrays and expressions alike."""

from posteriori.distributions.base import Distribution, Per
from posteriori.distributions.bounded import Beta, Flat, HalfFlat, LogFlat, Uniform
from posteriori.distributions.categories import (
    Categorical,
    Dirichlet,
    DirichletMultinomial,
    Multinomial,
    OrderedLogistic,
)
from posteriori.distributions.counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    NegativeBinomial,
    Poisson,
)
from posteriori.distributions.limited import Censored, Truncated
from posteriori.distributions.mixtures import Mixture, ZeroInflated
from posteriori.distributions.multivariate import (
    LKJ,
    InverseWishart,
    MultivariateNormal,
    MultivariateStudentT,
)
from posteriori.distributions.ordered import Ordered
from posteriori.distributions.positive import (
    Exponential,
    Gamma,
    InverseGamma,
    LogNormal,
    Lomax,
    Weibull,
)
from posteriori.distributions.structured import ICAR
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
    "ICAR",
    "LKJ",
    "NONNEGATIVE",
    "OPEN_UNIT",
    "POSITIVE",
    "REAL",
    "UNIT",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Dirichlet",
    "DirichletMultinomial",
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
    "InverseWishart",
    "Laplace",
    "LogFlat",
    "LogNormal",
    "Logistic",
    "Lomax",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Per",
    "Poisson",
    "StudentT",
    "Support",
    "Truncated",
    "Uniform",
    "Weibull",
    "ZeroInflated",
]

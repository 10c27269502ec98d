"""The words by which files name distributions and conjugate blocks.

A tag is part of the file format: it stays when its class is renamed.
"""

from posteriori import distributions as families
from posteriori.distributions import Distribution
from posteriori.reductions.conjugacy.block import ConjugateBlock
from posteriori.reductions.conjugacy.derived import Exponentiated, Listed, Powered
from posteriori.reductions.conjugacy.elements import Proportions, Rates, Scales, Shares
from posteriori.reductions.conjugacy.finite import Cases
from posteriori.reductions.conjugacy.gaussian import Regression, Regressions
from posteriori.reductions.conjugacy.vectors import MeanAndCovariance

# A distribution is saved as its tag and its parameters, under the names of their arguments.
DISTRIBUTIONS: dict[str, type[Distribution]] = {
    "Bernoulli": families.Bernoulli,
    "Beta": families.Beta,
    "BetaBinomial": families.BetaBinomial,
    "Binomial": families.Binomial,
    "Categorical": families.Categorical,
    "Cauchy": families.Cauchy,
    "Censored": families.Censored,
    "Dirichlet": families.Dirichlet,
    "DirichletMultinomial": families.DirichletMultinomial,
    "Exponential": families.Exponential,
    "Flat": families.Flat,
    "Gamma": families.Gamma,
    "HalfCauchy": families.HalfCauchy,
    "HalfFlat": families.HalfFlat,
    "HalfNormal": families.HalfNormal,
    "HalfStudentT": families.HalfStudentT,
    "InverseGamma": families.InverseGamma,
    "InverseWishart": families.InverseWishart,
    "LKJ": families.LKJ,
    "Laplace": families.Laplace,
    "LogFlat": families.LogFlat,
    "LogNormal": families.LogNormal,
    "Logistic": families.Logistic,
    "Lomax": families.Lomax,
    "Mixture": families.Mixture,
    "Multinomial": families.Multinomial,
    "MultivariateNormal": families.MultivariateNormal,
    "MultivariateStudentT": families.MultivariateStudentT,
    "NegativeBinomial": families.NegativeBinomial,
    "Normal": families.Normal,
    "Ordered": families.Ordered,
    "OrderedLogistic": families.OrderedLogistic,
    "Poisson": families.Poisson,
    "StudentT": families.StudentT,
    "Truncated": families.Truncated,
    "Uniform": families.Uniform,
    "Weibull": families.Weibull,
    "ZeroInflated": families.ZeroInflated,
    "Exponentiated": Exponentiated,
    "Listed": Listed,
    "Powered": Powered,
}
BLOCKS: dict[str, type[ConjugateBlock]] = {
    "proportions": Proportions,
    "rates": Rates,
    "scales": Scales,
    "shares": Shares,
    "enumeration": Cases,
    "regression": Regression,
    "regression per label": Regressions,
    "mean and covariance": MeanAndCovariance,
}

DISTRIBUTION_TAGS = {family: tag for tag, family in DISTRIBUTIONS.items()}
BLOCK_TAGS = {kind: tag for tag, kind in BLOCKS.items()}

"""The expected value of an outcome: its mean, or the centre of a symmetric family."""

from posteriori.distributions.base import Distribution
from posteriori.distributions.limited import Censored
from posteriori.distributions.mixtures import Mixture
from posteriori.distributions.multivariate import MultivariateStudentT
from posteriori.distributions.regression.quantiles import AsymmetricLaplace
from posteriori.distributions.symmetric import Symmetric
from posteriori.graph import Tensor


def expected_value(distribution: Distribution) -> Tensor:
    """The mean, for which the centre stands where tails are too heavy, as a Cauchy's are.

    The two are equal wherever the mean exists, so a fitted line does not depend on the tails.
    A quantile regression expects its quantile.
    """
    if isinstance(distribution, Symmetric):
        return distribution.spread(distribution.loc)
    if isinstance(distribution, AsymmetricLaplace):
        return distribution.spread(distribution.centre)
    if isinstance(distribution, MultivariateStudentT):
        return expected_value(distribution.elements)
    if isinstance(distribution, Censored):
        return distribution.spread(expected_value(distribution.distribution))
    if isinstance(distribution, Mixture):
        return distribution.average(lambda component, _: expected_value(component))
    return distribution.mean

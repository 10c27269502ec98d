"""The closed forms of truncated variances, against sums and integrals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.distributions.numerics import fallbacks

FAMILIES = [
    po.Normal(1, 2),
    po.LogNormal(0.5, 0.8),
    po.Gamma(2, rate=1),
    po.Exponential(rate=0.5),
    po.Poisson(3),
    po.NegativeBinomial(mean=3, shape=2),
]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
@pytest.mark.parametrize("bounds", [(1, None), (None, 4), (0, 3), (2, np.inf), (40, 41)], ids=str)
def test_variance(family, bounds):
    truncated = po.Truncated(family, *bounds)
    assert_allclose(truncated.variance, fallbacks.variance(truncated), rtol=1e-7)

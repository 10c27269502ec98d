import numpy as np
import pytest

import posteriori as po
from posteriori import graph


@pytest.mark.parametrize(
    "family",
    [
        lambda size: po.Beta(0.25 * size, 0.75 * size).log_density(0.25),
        lambda size: po.Gamma(size, rate=size).log_density(1.0),
        lambda size: po.InverseGamma(size, scale=size).log_density(1.0),
        lambda size: po.Dirichlet(size * np.array([0.25, 0.75])).log_density([0.25, 0.75]),
    ],
)
def test_rounding_never_raises_a_density_above_its_true_peak(family):
    size, sizes = graph.symbol("size"), np.exp(np.linspace(10, 100, 2000))
    (found,) = graph.evaluate_draws([family(size)], {size: sizes})
    assert (found < 0.5 * np.log(sizes)).all()
    assert found[0] > 0.5 * np.log(sizes[0]) - 1

"""A user's typed script. It runs as a test, and mypy checks it along with the source."""

import math
from typing import ClassVar, assert_type

import numpy as np
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.arrays import FloatArray
from posteriori.conjugate import BetaBinomial, NormalInverseGamma
from posteriori.distributions import POSITIVE, Support
from posteriori.graph import Node, Tensor, symbol


class Rayleigh(po.Distribution):
    support = POSITIVE
    domains: ClassVar[dict[str, Support]] = {"scale": POSITIVE}
    scale: Tensor

    def log_density(self, x: Tensor) -> Tensor:
        return np.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    def log_cdf(self, x: Tensor) -> Tensor:
        return np.log(-np.expm1(-0.5 * (x / self.scale) ** 2))


def test_a_distribution_takes_lists_and_gives_arrays() -> None:
    normal = po.Normal(0, 1)
    assert float(assert_type(normal.mean, Tensor)) == 0
    assert float(assert_type(normal.cdf([0, 1]), Tensor)[0]) == 0.5
    ends = assert_type(normal.quantile([0.025, 0.975]), FloatArray)
    assert_allclose(ends, [-1.959964, 1.959964], rtol=1e-6)
    assert assert_type(normal.draw(np.random.default_rng(0), (3,)), FloatArray).shape == (3,)


def test_parameters_may_mix_unknowns_and_numbers() -> None:
    mu = symbol("mu")
    for normal in (po.Normal(mu, [1, 2]), po.Normal([mu, 0.0], 1)):
        density = normal.log_density([0.5, 1.5])
        assert isinstance(density, Node) and density.shape == (2,)


def test_a_family_of_ones_own_inherits_the_types() -> None:
    assert_allclose(float(Rayleigh(2).mean), 2 * math.sqrt(math.pi / 2))
    median = assert_type(Rayleigh(2).quantile(0.5), FloatArray)
    assert_allclose(median, 2 * math.sqrt(math.log(4)))


def test_a_belief_keeps_its_family_and_names_two_unknowns() -> None:
    coin = assert_type(BetaBinomial(2, 2).update([1, 0, 1]), BetaBinomial)
    assert_allclose(assert_type(coin.mean, FloatArray), 4 / 7)
    assert assert_type(coin.draw(1, 5), FloatArray).shape == (5,)
    normal = NormalInverseGamma(0, 1, 2, 2).update([1.0, 2.0])
    assert set(assert_type(normal.draw(1), dict[str, FloatArray])) == {"mean", "variance"}

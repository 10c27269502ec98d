"""Moments of long batches come from a series where it converges, and one by one where not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import posteriori as po
from posteriori.distributions import POSITIVE, REAL
from posteriori.distributions.numerics.interpolation import interpolated


class Gumbel(po.Distribution):
    support = REAL

    def log_density(self, x):
        z = (x - self.loc) / self.scale
        return -z - np.exp(-z) - np.log(self.scale)

    def log_cdf(self, x):
        return -np.exp((self.loc - x) / self.scale)


class Frechet(po.Distribution):
    support = POSITIVE

    def log_cdf(self, x):
        return -((x / self.scale) ** -self.shape)


def test_moments_match_their_formulas():
    rng = np.random.default_rng(0)
    loc, scale = rng.normal(0, 3, (20, 500)), rng.uniform(0.5, 2, 500)
    assert_allclose(Gumbel(loc=loc, scale=scale).mean, loc + np.euler_gamma * scale, atol=1e-8)
    assert_allclose(Gumbel(loc=loc, scale=scale).sd / scale, np.pi / 6**0.5, rtol=1e-8)
    found = Frechet(scale=np.exp(loc), shape=scale + 4).mean
    assert_allclose(found, np.exp(loc) * special.gamma(1 - 1 / (scale + 4)), rtol=1e-8)


@pytest.mark.parametrize(
    ("figure", "is_smooth"),
    [
        (lambda d: np.exp(d.loc) * d.scale, True),
        (lambda d: np.sin(d.loc) + d.scale, True),
        (lambda d: np.abs(d.loc - 0.3) + d.scale, False),
        (lambda d: np.where(d.scale < 0.6, np.inf, d.loc), False),
        (lambda d: np.where(d.scale == np.round(d.scale, 1), d.loc, np.nan), False),
    ],
)
def test_a_series_stands_in_only_where_it_is_right(figure, is_smooth):
    rng, sizes = np.random.default_rng(0), []
    d = Gumbel(loc=rng.normal(size=20_000), scale=rng.uniform(0.5, 2, 20_000).round(1))
    found = interpolated(d, lambda part: sizes.append(part.loc.size) or figure(part))
    assert_allclose(found, figure(d), rtol=1e-9, atol=1e-9)
    assert (sum(sizes) < 3000) == is_smooth


def test_a_far_tail_that_passes_through_zero_leaves_the_mean_finite():
    loc = np.linspace(3.3, 3.5, 100)
    assert_allclose(Gumbel(loc=loc, scale=1).mean, loc + np.euler_gamma)

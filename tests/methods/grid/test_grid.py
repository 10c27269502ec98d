"""The grid against densities whose integral and marginals are known."""

import numpy as np
import pytest
from scipy import stats

from posteriori.methods.grid.lattice import _cells_at
from posteriori.methods.grid.rejection import GridFailure, grid

normal = stats.norm.logpdf
CORRELATED = stats.multivariate_normal(cov=[[1, 0.999, 0.5], [0.999, 1, 0.5], [0.5, 0.5, 1]])


def two_peaks(x):
    near = np.log(0.3) + normal(x, 1, 0.1).sum(1)
    return np.logaddexp(near, np.log(0.7) + normal(x, 1 + 2 * np.eye(x.shape[1])[0], 0.1).sum(1))


def two_peaks_cdf(x):
    return 0.3 * stats.norm.cdf(x, 1, 0.1) + 0.7 * stats.norm.cdf(x, 3, 0.1)


def independent(*parts):
    def log_density(x):
        return sum(each.logpdf(x[:, k]) for k, each in enumerate(parts))

    return len(parts), log_density, parts[0].cdf


# The number of coordinates, a normalised log density, and the first coordinate's distribution
CASES = {
    "normal": independent(stats.norm()),
    "far and narrow": independent(stats.norm(1234567.8, 0.2), stats.norm(-3, 1e-6)),
    "wide": independent(stats.norm(5200, 1e7)),
    "skewed": independent(stats.loggamma(0.5), stats.loggamma(3), stats.norm(5, 0.01)),
    "cauchy": independent(stats.cauchy(3, 2), stats.t(3)),
    "kink": independent(stats.laplace(2), stats.norm()),
    "wall": independent(stats.expon(4, 0.01)),
    "walls": independent(stats.uniform(-1, 5), stats.halfnorm(2)),
    "correlated": (
        3,
        lambda x: CORRELATED.logpdf((x - 1) / [1e-3, 1, 1e3]),
        stats.norm(1, 1e-3).cdf,
    ),
    "banana": (2, lambda x: normal(x[:, 0]) + normal(x[:, 1], x[:, 0] ** 2, 0.3), stats.norm.cdf),
    "funnel": (
        2,
        lambda x: normal(x[:, 0], 0, 3) + normal(x[:, 1], 0, np.exp(x[:, 0] / 2)),
        stats.norm(0, 3).cdf,
    ),
    **{f"two peaks in {size}": (size, two_peaks, two_peaks_cdf) for size in (1, 2, 3)},
}


@pytest.mark.parametrize(("seed", "expensive"), [(0, False), (1, False), (2, False), (0, True)])
@pytest.mark.parametrize("case", CASES)
def test_integral_and_draws(case, seed, expensive):
    (size, log_density, cdf), rng = CASES[case], np.random.default_rng(seed)
    found = grid(log_density, np.full(size, 1e40), 20_000, rng, 300_000, expensive)
    assert found.failure is None
    assert abs(found.log_integral) < (1e-2 if "wall" in case else 1e-3)
    x = found.draws[:, 0]
    assert stats.kstest(x, cdf).pvalue > 1e-4
    assert abs(np.corrcoef(cdf(x[1:]), cdf(x[:-1]))[0, 1]) < 4 / np.sqrt(len(x))


@pytest.mark.parametrize(
    ("log_density", "trouble"),
    [
        (lambda x: normal(x[:, 0]), GridFailure.UNBOUNDED),
        (lambda x: normal(x[:, 0]) - np.logaddexp(0, x[:, 1]), GridFailure.UNBOUNDED),
        (lambda x: normal(x[:, 0]) - 0.5 * np.log1p(x[:, 1] ** 2), GridFailure.UNBOUNDED),
        (lambda x: normal(x[:, 0]) + normal(np.sqrt(x[:, 1])), GridFailure.UNDEFINED),
        (
            lambda x: normal(x[:, 0]) + normal(x[:, 1], 0, 30) + 50 * np.cos(x[:, 1]),
            GridFailure.TOO_MANY_PEAKS,
        ),
    ],
)
def test_trouble_is_reported_with_its_coordinate(log_density, trouble):
    found = grid(log_density, np.full(2, 1e40), 1000, np.random.default_rng(0), 300_000)
    assert (found.failure, found.coordinate) == (trouble, 1)


def test_the_table_of_steps_finds_the_cells_that_a_search_does():
    rng = np.random.default_rng(0)
    masses = rng.exponential(size=900) ** 9 * rng.integers(2, size=900)
    shares = np.r_[0, rng.random(5000), np.arange(2048) / 2048, np.nextafter(1, 0)]
    cumulative = np.cumsum(masses)
    assert (_cells_at(cumulative, shares) == cumulative.searchsorted(shares * cumulative[-1])).all()

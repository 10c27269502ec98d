import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from posteriori.methods.latent.copula import fitted_copula, gaussian_copula, partner, transform


def skewed_copula():
    rng = np.random.default_rng(0)
    first = np.log(np.abs(rng.normal(size=2000)))
    draws = np.column_stack([first, 5 + 0.1 * (first + rng.normal(size=2000))])
    return draws, fitted_copula(draws, 2000, gaussian_copula(np.zeros(2), np.eye(2)))


def at(copula, u):
    point = np.zeros(2)
    return transform(copula, u, point, np.arange(2)), point


def test_the_fit_takes_skewed_correlated_draws_to_normal_values():
    draws, copula = skewed_copula()
    u = copula.normals(draws)
    assert_allclose(np.cov(u.T), np.eye(2), atol=0.1)
    assert (
        np.abs(stats.skew(copula.scores(draws))).max()
        < 0.25
        < 0.5
        < np.abs(stats.skew(draws)).min()
    )
    assert_allclose(at(copula, u[7])[1], draws[7])


def test_the_weight_is_the_inverse_of_the_density():
    _, copula = skewed_copula()
    rests = []
    for u in np.random.default_rng(1).normal(0, 2, (5, 2)):
        jacobian = [(at(copula, u + h)[1] - at(copula, u - h)[1]) / 2e-6 for h in 1e-6 * np.eye(2)]
        log_density = stats.t(7, scale=np.sqrt(6 / 7)).logpdf(u).sum()
        rests.append(at(copula, u)[0] + log_density - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(rests) < 1e-6


def test_a_turn_with_the_partner_keeps_the_distribution():
    rng, reference = np.random.default_rng(2), stats.t(7, scale=np.sqrt(6 / 7))
    u = reference.rvs(20_000, rng)
    turned = u * np.cos(1) + np.sin(1) * np.array([partner(value, rng) for value in u])
    assert stats.kstest(turned, reference.cdf).pvalue > 1e-4

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from posteriori.methods.latent.copula import fitted_copula, gaussian_copula, propose, transform

IS_LOGARITHM = np.array([True, False])


def skewed_copula():
    rng = np.random.default_rng(0)
    first = np.log(np.abs(rng.normal(size=2000)))
    draws = np.column_stack([first, 5 + 0.1 * (first + rng.normal(size=2000))])
    return draws, fitted_copula(draws, 2000, gaussian_copula(np.zeros(2), np.eye(2), IS_LOGARITHM))


def at(copula, u):
    point = np.zeros(2)
    return transform(copula, u, point), point


def test_the_fit_takes_skewed_correlated_draws_to_normal_values():
    draws, copula = skewed_copula()
    u = copula.independent_values(draws)
    assert_allclose(np.cov(u.T), np.eye(2), atol=0.1)
    assert (
        np.abs(stats.skew(copula.scores(draws))).max()
        < 0.25
        < 0.5
        < np.abs(stats.skew(draws)).min()
    )
    assert_allclose(at(copula, u[7])[1], draws[7])


def test_the_density_has_the_jacobian_of_the_margins():
    _, copula = skewed_copula()
    rests = []
    for u in np.random.default_rng(1).normal(0, 2, (5, 2)):
        jacobian = [(at(copula, u + h)[1] - at(copula, u - h)[1]) / 2e-6 for h in 1e-6 * np.eye(2)]
        log_density = stats.t(7, scale=np.sqrt(6 / 7)).logpdf(u).sum()
        rests.append(at(copula, u)[0] - log_density + np.linalg.slogdet(jacobian)[1])
    assert np.ptp(rests) < 1e-6


def test_a_proposal_keeps_the_distribution_and_is_reversible():
    rng, reference = np.random.default_rng(2), stats.t(7, scale=np.sqrt(6 / 7))
    u = reference.rvs((10_000, 1), rng)
    proposed = np.empty_like(u)
    for start, end in zip(u, proposed, strict=True):
        propose(start, 1.0, rng, end)
    assert stats.kstest(proposed[:, 0], reference.cdf).pvalue > 1e-4
    outward, inward = (
        np.sum((a > 1.5) & (abs(b) < 0.7)) for a, b in ((proposed, u), (u, proposed))
    )
    assert stats.binomtest(outward, outward + inward).pvalue > 1e-4


def test_a_scale_that_may_be_0_gets_proposals_there_though_no_draw_came_near():
    draws = np.log(np.random.default_rng(0).normal(1, 0.25, (100, 2)).clip(0.5))
    copula = fitted_copula(draws, 100, gaussian_copula(np.zeros(2), np.eye(2), IS_LOGARITHM))
    score = copula.scores(np.log([[0.01, 1]]))[0, 0]
    assert np.log(0.01) / draws[:, 0].std() / 2 < score < 0  # a normal margin's is twice as far out

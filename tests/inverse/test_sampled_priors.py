"""Bounded, sparse and uncertain problems, against closed forms and weighted prior draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from benchmarks.inverse.coverage import simulate
from posteriori import inverse
from posteriori.diagnostics import mcse_mean
from posteriori.inverse import gibbs
from tests.monte_carlo import z_limit

SD = po.LogNormal(0, 0.4)
A = np.array([[1, 0.9, 0.2], [0.5, 0.7, -0.6], [-0.2, 0.1, 1], [0.8, 0.8, 0.3]])
Y = np.array([0.9, 0.6, np.nan, 0.5])


def assert_means(draws, expected, error=0.0):
    error = np.hypot(mcse_mean(draws), error)
    assert (4 * error < 0.25 * draws.std((0, 1))).all()
    assert (np.abs(draws.mean((0, 1)) - expected) < z_limit(error.size) * error).all()


@pytest.mark.parametrize(
    ("prior", "noise_sd", "A_sd"),
    [
        (inverse.NonNegative(1.0), 0.3, 0),
        (inverse.NonNegative(SD), po.LogNormal(-1, 0.5), 0),
        (inverse.SumToOne(), 0.15, 0),
        (inverse.SumToOne(), po.LogNormal(-1, 0.5), 0),
        (inverse.SumToOne(0.6), 0.2, 0),
        (inverse.SumToOne([0.3, 1, 0.2]), po.LogNormal(-1, 0.5), 0),
        (inverse.SumToOne(0.6), 0.2, 0.2),
        (inverse.SumToOne(3.0), 0.2, 0.2),
        (inverse.Sparse(1.0, share=0.3), 0.25, 0),
        (inverse.Sparse(SD), po.LogNormal(-1, 0.5), 0),
        (inverse.Sparse(1.0, share=0.5, nonnegative=True), 0.2, 0),
        (inverse.Sparse(SD, nonnegative=True), po.LogNormal(-1, 0.5), 0),
        (inverse.NonNegative(SD), po.LogNormal(-1, 0.5), 0.3 * np.eye(4, 3)),
        (inverse.Gaussian(0.7), 0.3, 0.2),
    ],
)
def test_moments_match_prior_draws_weighted_by_the_likelihood(prior, noise_sd, A_sd):
    rng, count = np.random.default_rng(1), 400_000
    truths = simulate(prior, 3, count, rng)
    if isinstance(noise_sd, po.LogNormal):
        truths["noise_sd"] = noise_sd.draw(rng, (count,))
    if np.any(A_sd):
        truths["A"] = rng.normal(A, A_sd, (count, 4, 3))
    noise = np.reshape(truths.get("noise_sd", noise_sd), (-1, 1))
    errors = (Y - np.matvec(truths.get("A", A), truths["x"])) / noise
    weights = po.softmax(np.nansum(-(errors**2) / 2 - np.log(noise), axis=1))

    found = inverse.solve(A, Y, prior, noise_sd=noise_sd, A_sd=A_sd, seed=1, draws=4000)

    assert set(found) == set(truths)
    for name, values in truths.items():
        values = values.reshape(count, -1)
        draws = found[name].draws.reshape(4, -1, values.shape[1])
        free = values.std(0) > 1e-9
        assert_allclose(draws[0, 0, ~free], values[0, ~free])
        for measure in [np.positive, np.square] + [np.sign] * isinstance(prior, inverse.Sparse):
            if (measured := measure(values[:, free])).std() > 0:
                mean = weights @ measured
                error = np.sqrt(weights**2 @ (measured - mean) ** 2)
                assert_means(measure(draws[..., free]), mean, error)


@pytest.mark.parametrize("prior", [inverse.Gaussian(0.5, mean=[3, -2, 1]), inverse.Smooth(SD)])
def test_a_nearly_exact_map_gives_the_answer_of_an_exact_one(prior):
    exact = inverse.solve(A, Y, prior, noise_sd=0.3, seed=1)
    found = inverse.solve(A, Y, prior, noise_sd=0.3, A_sd=1e-6, seed=1)
    for name in exact:
        assert_means(found[name].draws, exact[name].mean, exact[name].sd / 4000**0.5)


def test_two_shares_are_a_truncated_normal_however_far_outside():
    y = np.array([0.5, 0.95, 0.0, -0.02, 1.3, -40.0, 0.3, 30.0])
    noise = np.array([0.01, 0.1, 0.1, 1.0, 0.05, 0.1, 50.0, 5.0])
    x = inverse.solve([[1, 0]], y[:, None], inverse.SumToOne(), noise_sd=noise[:, None], seed=1)[
        "x"
    ]
    assert x.draws.min() >= 0
    assert_allclose(x.draws.sum(-1), 1, rtol=1e-12)
    levels = stats.truncnorm(-y / noise, (1 - y) / noise, y, noise).cdf(x.draws[..., 0])
    assert stats.kstest(levels.reshape(-1, 8), "uniform").pvalue.min() > 1e-4


def test_a_smooth_bounded_signal_matches_the_general_sampler():
    y = np.array([0.1, -0.2, 0.0, 0.4, 0.9, 0.7])

    def model(m, y):
        m.x = po.HalfFlat().per(6)
        m.factor(po.Normal(0, 0.3).log_density(m.x[1:] - m.x[:-1]))
        m.observe(y, po.Normal(m.x, 0.2))

    other = po.fit(model, {"y": y}, seed=1)["x"].draws
    x = inverse.solve(np.eye(6), y, inverse.Smooth(0.3, nonnegative=True), noise_sd=0.2, seed=1)
    for power in (1, 2):
        assert_means(x["x"].draws ** power, np.mean(other**power, (0, 1)), mcse_mean(other**power))


def test_a_sparse_signal_is_recovered_from_fewer_measurements_than_unknowns():
    rng, truth = np.random.default_rng(1), np.zeros(100)
    truth[[3, 40, 41, 77]] = 2, -1, 1.5, 3
    A = rng.normal(size=(30, 100))
    x = inverse.solve(A, rng.normal(A @ truth, 0.05), inverse.Sparse(), seed=1)["x"]
    assert ((x.quantile(0.5) != 0) == (truth != 0)).all()
    assert_allclose(x.mean, truth, atol=0.05)


def test_identical_columns_share_the_blame_for_a_sparse_signal():
    prior = inverse.Sparse(1, share=0.01)
    x = inverse.solve(np.ones((5, 2)), np.ones(5), prior, noise_sd=0.01, seed=1)["x"]
    assert_means(x.draws, 0.5)


def test_slow_problems_alone_are_run_again_and_hopeless_ones_are_refused(monkeypatch):
    # Without data, the prior's sd and x can only creep along together.
    y = np.array([np.arange(8.0), np.full(8, np.nan)])
    prior = inverse.NonNegative(po.LogNormal(0, 1))
    found = inverse.solve(np.eye(8), y, prior, noise_sd=0.1, seed=1)
    assert "mixed slowly in 1 of 2 problems" in found.explain()
    assert_means(np.log(found["prior_sd"].draws[..., 1]), 0)
    monkeypatch.setattr(gibbs, "_MOST_WORK", 0)
    with pytest.raises(po.UnreliableError, match=r"'prior_sd\[1\]'(.|\n)*1 of 2") as caught:
        inverse.solve(np.eye(8), y, prior, noise_sd=0.1, seed=1)
    assert "FAILED" in repr(caught.value.posterior)
    assert "Problems:" in caught.value.posterior.explain()

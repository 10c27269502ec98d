"""Factorising and conjugate gradients, against the textbook formula and each other."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import posteriori as po
from posteriori import conjugate, inverse
from posteriori.inverse import solving
from tests.monte_carlo import z_limit


def textbook(A, y, noise_sd, root, centre=0.0):
    seen = ~np.isnan(y)
    B, target = (A / np.reshape(noise_sd, (-1, 1)))[seen], (y / noise_sd)[seen]
    covariance = np.linalg.inv(B.T @ B + root.T @ root)
    centre = np.broadcast_to(centre, A.shape[1])
    return centre + covariance @ B.T @ (target - B @ centre), covariance


def differences(shape, order):
    units = np.eye(np.prod(shape)).reshape(*shape, -1)
    parts = [np.diff(units, order, axis).reshape(-1, units.shape[-1]) for axis in range(len(shape))]
    return np.vstack(parts)


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(solving, "_MOST_FACTORISED", 0)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 1000))
def test_any_shape_matches_the_conjugate_regression(rows, size, seed):
    rng = np.random.default_rng(seed)
    A, y = rng.normal(size=(rows, size)), rng.normal(size=rows)
    sd, mean, noise = rng.lognormal(size=size), rng.normal(size=size), rng.lognormal(size=rows)
    found = inverse.solve(A, y, inverse.Gaussian(sd, mean), noise_sd=noise)
    belief = conjugate.KnownNoiseRegression(mean, sd, noise_sd=1).update(A, y, noise_scale=noise)
    assert found.method == "exact"
    assert_allclose(found["x"].mean, belief.mean, atol=1e-10)
    assert_allclose(found["x"].sd, belief.sd, rtol=1e-10)


def test_directions_that_no_measurement_sees_keep_their_prior():
    x = inverse.solve([[1, 2, 2]], [9], inverse.Gaussian(1), noise_sd=1)["x"]
    assert_allclose(x.mean, [0.9, 1.8, 1.8])
    assert_allclose(x.sd**2, [0.9, 0.6, 0.6])


@pytest.mark.parametrize("form", [np.array, sparse.coo_matrix, aslinearoperator])
@pytest.mark.parametrize(("shape", "order"), [((12,), 1), ((12,), 3), ((3, 4), 2), ((2, 3, 2), 1)])
def test_smooth_batches_with_gaps_match_the_formula(form, shape, order):
    rng = np.random.default_rng(1)
    A, y = rng.normal(size=(9, 12)), rng.normal(size=(4, 9))
    y[1, 2] = y[3, 2] = y[2, 5] = np.nan
    x = inverse.solve(form(A), y, inverse.Smooth(0.4, order, shape), noise_sd=0.3, seed=1)["x"]
    assert x.shape == (4, *shape)
    for k in range(4):
        mean, covariance = textbook(A, y[k], 0.3, differences(shape, order) / 0.4)
        assert_allclose(x.mean[k].ravel(), mean, atol=1e-10)
        assert_allclose(x.sd[k].ravel() ** 2, np.diag(covariance), rtol=1e-10)
        deviations = x.draws[:, :, k].reshape(-1, 12) - mean
        white = np.linalg.solve(np.linalg.cholesky(covariance), deviations.T)
        assert_allclose(white @ white.T / 4000, np.eye(12), atol=z_limit(12) * (2 / 4000) ** 0.5)


@pytest.mark.parametrize("rows", [5, 14])
def test_learned_scales_match_quadrature(rows):
    rng = np.random.default_rng(2)
    A = rng.normal(size=(rows, 8))
    y = A @ rng.normal(size=8) + rng.normal(0, 0.5, rows)
    prior = inverse.Gaussian(po.LogNormal(0, 0.7))
    found = inverse.solve(A, y, prior, noise_sd=po.LogNormal(-1, 0.5), seed=1)

    z = np.linspace(-5, 5, 31)
    weights, moments = [], []
    for a, b in zip(np.repeat(z, 31), np.tile(z, 31), strict=True):
        noise, sd = np.exp(-1 + 0.5 * a), np.exp(0.7 * b)
        evidence = stats.multivariate_normal(cov=sd**2 * A @ A.T + noise**2 * np.eye(rows)).pdf(y)
        weights.append(evidence * np.exp(-(a * a + b * b) / 2))
        mean, covariance = textbook(A, y, noise, np.eye(8) / sd)
        moments.append(np.r_[noise, sd, mean, mean**2 + np.diag(covariance)])
    x = found["x"].draws
    draws = np.dstack([found["noise_sd"].draws, found["prior_sd"].draws, x, x**2])
    gaps = draws.mean((0, 1)) - np.average(moments, axis=0, weights=weights)
    assert (np.abs(gaps) < z_limit(gaps.size) * draws.std((0, 1)) / 4000**0.5).all()


def blurred_image(side=16):
    def blur(x):
        return gaussian_filter(x.reshape(side, side), 1.0, mode="constant").ravel()

    rng, A = np.random.default_rng(3), LinearOperator((side**2,) * 2, blur, blur, dtype=float)
    truth = rng.normal(0, 0.1, (side, side)).cumsum(0).cumsum(1) / 2
    return A, A @ truth.ravel() + rng.normal(0, 0.02, side**2)


def hard_cases():
    rng = np.random.default_rng(4)
    A, y = blurred_image()
    yield A, y, inverse.Smooth(0.2, shape=(16, 16)), 0.02
    gappy = np.where((np.arange(200) // 50 == 1) | (rng.random(200) < 0.3), np.nan, y[:200])
    yield sparse.eye_array(200), gappy, inverse.Smooth(0.01, order=2), 0.05
    yield sparse.eye_array(200), y[:200], inverse.Smooth(0.3), rng.lognormal(-2, 1, 200)
    wide = rng.normal(size=(6, 100)) * rng.lognormal(0, 2, 100)
    yield wide, y[:6], inverse.Gaussian(rng.lognormal(size=100), mean=1), 0.1
    tall = rng.normal(size=(120, 40)) * rng.lognormal(0, 3, 40)
    yield tall, y[:240].reshape(2, 120), inverse.Gaussian(1), 0.1
    yield sparse.eye_array(700), np.zeros(700), inverse.Smooth(1e-3), 1.0  # all move together


@pytest.mark.parametrize("case", list(hard_cases()))
def test_conjugate_gradients_match_the_factorisation(case, monkeypatch):
    *arguments, noise_sd = case
    exact = inverse.solve(*arguments, noise_sd=noise_sd)["x"]
    monkeypatch.setattr(solving, "_MOST_FACTORISED", 0)
    found = inverse.solve(*arguments, noise_sd=noise_sd, seed=1)
    assert found.method == "cg"
    assert np.abs((found["x"].mean - exact.mean) / exact.sd).max() < 1e-4
    assert_allclose(found["x"].sd, exact.sd, rtol=0.1)


def test_draws_by_conjugate_gradients_are_joint(iterative):
    A, y = blurred_image()
    x = inverse.solve(A, y, inverse.Smooth(0.2, shape=(16, 16)), noise_sd=0.02, seed=1)["x"]
    mean, covariance = textbook(A @ np.eye(256), y, 0.02, differences((16, 16), 1) / 0.2)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (x.draws.reshape(100, -1) - mean).T)
    assert abs(np.mean(white**2) - 1) < 4 * (2 / white.size) ** 0.5


def test_scales_of_a_large_problem_match_the_grid(monkeypatch):
    A, y = blurred_image()
    prior = inverse.Smooth(shape=(16, 16))
    exact = inverse.solve(A, y, prior, seed=1)
    monkeypatch.setattr(solving, "_MOST_FACTORISED", 0)
    found = inverse.solve(A, y, prior, seed=1, draws=10)
    for name in exact:
        assert np.abs((found[name].mean - exact[name].mean) / exact[name].sd).max() < 1
        assert_allclose(found[name].sd, exact[name].sd, rtol=0.2)
    z = (found["x"].draws - exact["x"].mean) / exact["x"].sd
    assert abs(np.mean(z**2) - 1) < 0.2


def test_a_scale_that_a_large_problem_cannot_settle_is_refused(iterative):
    y = np.random.default_rng(1).normal(size=50)
    with pytest.raises(po.UnreliableError, match="do not settle 'noise_sd'") as caught:
        inverse.solve(sparse.eye_array(50), y, inverse.Gaussian(), seed=1)
    assert not caught.value.posterior.ok


@pytest.mark.parametrize(
    ("transpose", "message"), [(None, "Give rmatvec="), (np.cumsum, "not the transpose")]
)
def test_a_missing_or_wrong_transpose_is_refused(transpose, message):
    A = LinearOperator((3000, 3000), np.cumsum, transpose, dtype=float)
    with pytest.raises(po.ModelError, match=message):
        inverse.solve(A, np.ones(3000), inverse.Gaussian(1), noise_sd=1)

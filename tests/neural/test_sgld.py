import math
from importlib import import_module

import pytest
import torch
from arviz_stats.base import array_stats
from torch import nn

from posteriori import neural
from posteriori.errors import UnreliableError
from tests.neural.problems import batches, linear_gaussian

CHAINS = 16


def assert_normal_moments(draws, mean, sd):
    """The mean and variance of (chain, draw) are right to 4 Monte Carlo errors, which are small."""
    z = ((draws - mean) / sd).numpy()
    for values, expected, largest_error in ((z, 0, 0.12), (z**2, 1, 0.16)):
        error = float(array_stats.mcse(values, method="mean"))
        assert error < largest_error
        assert abs(values.mean() - expected) < 4 * error


def copies(weights):
    """A linear network whose outputs have weights of their own, so that each is a chain."""
    net = nn.Linear(len(weights), CHAINS, bias=False, dtype=torch.float64)
    net.weight.data[:] = torch.as_tensor(weights)
    return net


def for_each_chain(y):
    return y[:, None].repeat(1, CHAINS)


def weight_draws(post):
    """Shaped (chain, draw, weight)."""
    return post._weights.stacks["weight"].transpose(0, 1).cpu()


@pytest.mark.parametrize(("batch_size", "shuffle"), [(40, True), (100, True), (100, False)])
def test_c31_a_normal_mean(batch_size, shuffle):
    y = torch.tensor([1.0, 3.0]).repeat_interleave(200)
    # Rows in other orders give chains their own gradient noise. Sorted rows must be shuffled.
    y = y[torch.rand(400, CHAINS).argsort(0)] if shuffle else for_each_chain(y)
    loader = batches(torch.ones(400, 1), y, batch_size, shuffle=shuffle)
    settings = {"prior_precision": 1, "noise_sd": 1, "draws": 25, "epochs_per_draw": 4}
    post = neural.sgld(copies([0.0]), loader, "regression", **settings)
    mean, sd = post.predict([[1.0]], noise=False)
    assert mean.mean() == pytest.approx(1.995, abs=0.02)
    assert sd.mean() == pytest.approx(0.05, rel=0.2)
    assert_normal_moments(weight_draws(post)[..., 0], 800 / 401, 401**-0.5)


def test_linear_gaussian_with_unequal_scales_and_a_short_last_batch(device):
    net, x, y, covariance = linear_gaussian()
    mode = net.weight.detach()[0]
    settings = {"prior_precision": 2, "noise_sd": 0.5, "draws": 50}
    loader = list(batches(x, for_each_chain(y), 14))
    draws = weight_draws(neural.sgld(copies(mode).to(device), loader, "regression", **settings))
    whitened = (draws - mode) @ torch.linalg.cholesky(covariance.inverse())
    for column in whitened.unbind(2):
        assert_normal_moments(column, 0, 1)


def test_unknown_noise_is_sampled_from_a_poor_start():
    rows, draws = 10, 50
    y = 5 + 0.5 * torch.randn(rows, CHAINS).double()
    settings = {"prior_precision": 1e-6, "draws": draws, "epochs_per_draw": 3}
    post = neural.sgld(copies([0.1]), [(torch.ones(rows, 1), y)], "regression", **settings)
    # Under flat priors σ² = SSE / χ², and each mean's variance is E σ² over the rows.
    degrees = CHAINS * (rows - 1)
    variance = float((y - y.mean(0)).square().sum()) / (degrees - 2)
    effective_draws = 0.8 * draws  # each keeps a tenth of the last one's deviation
    error = math.sqrt(2 / (degrees - 4) / effective_draws)
    assert post.noise_sd**2 == pytest.approx(variance, rel=4 * error)
    means = y.mean(0)[:, None]
    assert_normal_moments(weight_draws(post)[..., 0], means, math.sqrt(variance / rows))


def test_rows_that_drop_last_skips_still_count():
    loader = batches(torch.ones(19, 1), torch.ones(19, CHAINS), 10, shuffle=True, drop_last=True)
    settings = {
        "prior_precision": 19,
        "noise_sd": 1,
        "draws": 20,
        "temperature": 0.01,
        "epochs_per_draw": 3,
    }
    post = neural.sgld(copies([0.5]), loader, "regression", **settings)
    assert_normal_moments(weight_draws(post)[..., 0], 0.5, math.sqrt(0.01 / 38))


def test_steps_that_overshoot_are_made_smaller(monkeypatch):
    net, x, y, _ = linear_gaussian()
    settings = {"prior_precision": 2, "noise_sd": 0.5, "draws": 10}
    monkeypatch.setattr(import_module("posteriori.neural.sgld"), "_FIRST_STEP", 40.0)
    post = neural.sgld(net, batches(x, y, 20), "regression", **settings)
    assert (post.predict(x).mean - net(x)).abs().max() < 0.5
    monkeypatch.setattr(import_module("posteriori.neural.sgld"), "_FIRST_STEP", 1e9)
    with pytest.raises(UnreliableError, match="diverged"):
        neural.sgld(net, batches(x, y, 20), "regression", **settings)

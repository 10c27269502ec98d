import math
from importlib import import_module

import pytest
import torch
from arviz_stats.base import array_stats

from posteriori import neural
from posteriori.errors import UnreliableError
from tests.neural.problems import batches, linear, linear_gaussian


def assert_normal_moments(draws, mean, sd):
    """The mean and variance are right to 4 Monte Carlo errors, which are small."""
    z = ((draws - mean) / sd).numpy()
    for values, expected, largest_error in ((z, 0, 0.12), (z**2, 1, 0.16)):
        error = float(array_stats.mcse(values[None], method="mean"))
        assert error < largest_error
        assert abs(values.mean() - expected) < 4 * error


def weight_draws(post):
    return post._weights.stacks["weight"][:, 0].cpu()


@pytest.mark.parametrize(("batch_size", "shuffle"), [(40, True), (100, True), (100, False)])
def test_c31_a_normal_mean(batch_size, shuffle):
    y = torch.tensor([1.0, 3.0]).repeat_interleave(200)
    loader = batches(torch.ones(400, 1), y, batch_size, shuffle=shuffle)
    settings = {"prior_precision": 1, "noise_sd": 1, "draws": 150, "epochs_per_draw": 4}
    post = neural.sgld(linear([0.0]), loader, "regression", **settings)
    mean, sd = post.predict([[1.0]], noise=False)
    assert mean.item() == pytest.approx(1.995, abs=0.02)
    assert sd.item() == pytest.approx(0.05, rel=0.2)
    assert_normal_moments(weight_draws(post)[:, 0], 800 / 401, 401**-0.5)


def test_linear_gaussian_with_unequal_scales_and_a_short_last_batch(device):
    net, x, y, covariance = linear_gaussian()
    settings = {"prior_precision": 2, "noise_sd": 0.5}
    loader = list(batches(x, y, 14))
    draws = weight_draws(neural.sgld(net.to(device), loader, "regression", draws=400, **settings))
    whitened = (draws - net.weight.detach().cpu()) @ torch.linalg.cholesky(covariance.inverse())
    for column in whitened.T:
        assert_normal_moments(column, 0, 1)


def test_unknown_noise_is_sampled_from_a_poor_start():
    y = 5 + 0.5 * torch.randn(12).double()
    loader = [(torch.ones(12, 1), y)]
    post = neural.sgld(
        linear([0.1]), loader, "regression", prior_precision=1e-6, draws=400, epochs_per_draw=3
    )
    # Under flat priors E σ² = SSE / (n - 3), and the mean's variance is that over n.
    variance = float(y.var()) * 11 / 9
    assert post.noise_sd**2 == pytest.approx(variance, rel=4 * math.sqrt(2 / 7 / 300))
    assert_normal_moments(weight_draws(post)[:, 0], y.mean(), math.sqrt(variance / 12))


def test_rows_that_drop_last_skips_still_count():
    loader = batches(torch.ones(19, 1), torch.ones(19), 10, shuffle=True, drop_last=True)
    settings = {
        "prior_precision": 19,
        "noise_sd": 1,
        "draws": 150,
        "temperature": 0.01,
        "epochs_per_draw": 3,
    }
    post = neural.sgld(linear([0.5]), loader, "regression", **settings)
    assert_normal_moments(weight_draws(post)[:, 0], 0.5, math.sqrt(0.01 / 38))


def test_steps_that_overshoot_are_made_smaller(monkeypatch):
    net, x, y, _ = linear_gaussian()
    settings = {"prior_precision": 2, "noise_sd": 0.5, "draws": 10}
    monkeypatch.setattr(import_module("posteriori.neural.sgld"), "_FIRST_STEP", 40.0)
    post = neural.sgld(net, batches(x, y, 20), "regression", **settings)
    assert (post.predict(x).mean - net(x)).abs().max() < 0.5
    monkeypatch.setattr(import_module("posteriori.neural.sgld"), "_FIRST_STEP", 1e9)
    with pytest.raises(UnreliableError, match="diverged"):
        neural.sgld(net, batches(x, y, 20), "regression", **settings)

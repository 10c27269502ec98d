import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from posteriori import neural
from posteriori.errors import ModelError, UnreliableError
from posteriori.neural.networks import memory
from posteriori.neural.swag import Moments
from tests.monte_carlo import z_limit
from tests.neural.problems import batches, linear, linear_gaussian, trained


@pytest.mark.parametrize("batch_size", [1, 2, 3, 4])
def test_c30_batch_norm_follows_the_drawn_weights(batch_size, device, monkeypatch):
    x = torch.tensor([[1.0], [2.0], [3.0], [4.0]]).double()
    net = nn.Sequential(linear([1.0]), nn.BatchNorm1d(1, momentum=1, affine=False)).double()
    y = net(x).detach()  # gathers the statistics at w = 1
    before = copy.deepcopy(net.to(device).state_dict())
    monkeypatch.setattr(Moments, "draw", lambda self: torch.tensor([3.0]))
    post = neural.swag(net, batches(x, y, batch_size), "regression", noise_sd=1)
    assert post.predict(x[3:]).mean.item() == pytest.approx(1.3416, abs=1e-4)
    assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_draws_have_half_the_diagonal_and_half_the_low_rank_covariance():
    snapshots = 1000 + torch.randn(12, 3).double() @ torch.randn(3, 3).double()
    moments = Moments(snapshots[0], rank=4)
    for snapshot in snapshots:
        moments.add(snapshot)
    recent = snapshots[-4:] - snapshots.mean(0)
    expected = (snapshots.var(0).diag() + recent.T @ recent / 3) / 2
    draws = torch.stack([moments.draw() for _ in range(4000)])
    white = (draws - snapshots.mean(0)) @ torch.linalg.cholesky(expected.inverse())
    assert white.mean(0).abs().max() < z_limit(3) * (1 / 4000) ** 0.5
    assert (white.T.cov() - torch.eye(3)).abs().max() < z_limit(6) * (2 / 4000) ** 0.5


def test_the_default_rate_suits_unscaled_features(device):
    net, x, y, _ = linear_gaussian()
    net.weight.data /= 1000
    post = neural.swag(net.to(device), batches(1000 * x, y, 10), "regression")
    assert post.noise_sd == pytest.approx(0.5, rel=0.25)
    with pytest.raises(UnreliableError, match="smaller learning_rate"):
        neural.swag(net, batches(1000 * x, y, 10), "regression", learning_rate=1)


def test_too_many_draws_are_refused_with_a_number_that_fits(monkeypatch):
    net, x, y = trained()
    monkeypatch.setattr(memory, "available", lambda device: 20_000)
    with pytest.raises(ModelError, match=r"1,000 draws of 76 weights.*Use draws=29,"):
        neural.swag(net, [(x, y)], draws=1000)
    assert neural.swag(net, [(x, y)], draws=29).predict(x).shape == (48, 3)

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from posteriori import neural
from posteriori.errors import ModelError, UnreliableWarning
from tests.neural.problems import batches, linear, trained


def test_given_networks_are_averaged_as_probabilities():
    net, x, y = trained()
    nets = [net.eval(), trained()[0].eval(), trained()[0].eval()]
    each = torch.stack([net(x).detach().softmax(1) for net in nets])
    post = neural.ensemble(nets, [(x, y)])
    assert_close(post.predict(x), each.mean(0))
    entropy = torch.distributions.Categorical(each).entropy().mean(0)
    total = torch.distributions.Categorical(each.mean(0)).entropy()
    assert_close(tuple(post.uncertainty(x)), (total, entropy, total - entropy))


def test_regression_by_hand():
    x, y = torch.tensor([[1.0], [-1.0]]), torch.tensor([2.5, -1.5])
    post = neural.ensemble([linear([1.0]), linear([3.0])], [(x, y)], "regression", noise_sd=0.5)
    assert [each.item() for each in post.uncertainty([[2.0]])] == [4.25, 0.25, 4]
    assert post.abstain([[0.1], [2.0]], risk=1).tolist() == [False, True]


def test_few_weights_give_the_leave_one_out_error():
    y = torch.randn(50).double()
    members = [linear([y.mean() - 0.01]), linear([y.mean() + 0.01])]
    post = neural.ensemble(members, [(torch.ones(50, 1), y)], "regression")
    errors = y - (y.sum() - y) / 49
    assert post.predict([[1.0]]).sd.item() == pytest.approx(errors.square().mean().sqrt().item())


def test_members_start_apart_and_keep_frozen_layers():
    net, x, y = trained()
    net[0].requires_grad_(False)
    starts = []
    with pytest.warns(UnreliableWarning, match="log loss on the training data"):
        neural.ensemble(net, [(x, y)], members=2, train=lambda member, _: starts.append(member))
    assert not torch.equal(starts[0][-1].weight, starts[1][-1].weight)
    assert torch.equal(starts[0][0].weight, net[0].weight)


def test_default_training_learns(device):
    x = torch.randn(65, 2)  # the last batch has one row, which batch norm cannot train on
    net = nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))
    loader = batches(x, x[:, 0] > 0, 16)
    scores = neural.ensemble(net.to(device), loader, members=2).evaluate(loader)
    assert scores.loc["ensemble", "accuracy"] > 0.9


@pytest.mark.parametrize("change", [nn.ReLU(), nn.Linear(6, 6)])
def test_other_architectures_are_refused(change):
    net, x, y = trained()
    other = copy.deepcopy(net)
    other[2] = change
    with pytest.raises(ModelError, match=r"Network 1 .* one architecture"):
        neural.ensemble([net, other], [(x, y)])

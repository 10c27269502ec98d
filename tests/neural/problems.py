"""Small simulated problems, and slow references that share no code with the package."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def batches(x, y, size, **options):
    return DataLoader(TensorDataset(x, y), size, **options)


def linear(weights):
    net = nn.Linear(len(weights), 1, bias=False, dtype=torch.float64)
    net.weight.data[0] = torch.as_tensor(weights)
    return net


def linear_gaussian(rows=60, noise_sd=0.5, prior_precision=2.0):
    """Correlated features of unequal scale, a network at the mode, and the exact covariance."""
    mixing = torch.tensor([[1.0, 5, 0], [0, 5, 0.05], [0, 0, 0.1]], dtype=torch.float64)
    x = torch.randn(rows, 3, dtype=torch.float64) @ mixing
    y = x @ x.new_tensor([1, -0.3, 2]) + noise_sd * torch.randn(rows)
    covariance = (x.T @ x / noise_sd**2 + prior_precision * torch.eye(3)).inverse()
    return linear(covariance @ x.T @ y / noise_sd**2), x, y, covariance


def trained(likelihood="classification", outputs=3, rows=48):
    x = torch.randn(rows, 4)
    net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, outputs))
    noisy = x[:, :outputs] + torch.randn(rows, outputs) / 2
    y = noisy if likelihood == "regression" else noisy.argmax(1)
    loss = nn.MSELoss() if likelihood == "regression" else nn.CrossEntropyLoss()
    optimiser = torch.optim.SGD(net.parameters(), 0.3)
    for _ in range(15):
        optimiser.zero_grad()
        loss(net(x), y).backward()
        optimiser.step()
    return net, x, y


def jacobian(net, x, weights):
    """Shaped (rows, outputs, weights), one backward pass for each entry."""
    outputs = net.eval()(x)
    rows = [
        torch.autograd.grad(f, weights, retain_graph=True, materialize_grads=True)
        for f in outputs.flatten()
    ]
    flat = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows])
    return flat.reshape(len(x), -1, flat.shape[1])


def output_hessians(net, x, likelihood):
    """The second derivatives of each row's loss in its outputs, by automatic differentiation."""

    def loss(f):
        if likelihood == "regression":
            return f.square().sum() / 2
        return f.logsumexp(0) if len(f) > 1 else nn.functional.softplus(f).sum()

    outputs = net.eval()(x).detach().reshape(len(x), -1)
    return torch.stack([torch.autograd.functional.hessian(loss, f) for f in outputs])


def output_covariance(j, curvature, prior_precision):
    return j @ (curvature + prior_precision * torch.eye(len(curvature))).inverse() @ j.mT

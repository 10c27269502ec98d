"""Evidence and output covariance against laplace-torch, with the same settings, on simulated data.

laplace-torch gives each bias a Kronecker block of its own, where posteriori keeps it with its
layer's weights. The Kronecker networks here therefore have no biases.
"""

import copy
import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.neural.peer import LAYERS, STRUCTURES, fit_peer
from posteriori import neural

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
x = torch.randn(50, 1, 5, 5)
targets = {"classification": torch.randint(3, (50,)), "regression": torch.randn(50, 3)}
worst = 0.0
print("Relative differences from laplace-torch")
for likelihood, layers, structure in itertools.product(targets, LAYERS, STRUCTURES):
    bias = structure != "kronecker"
    net = nn.Sequential(
        *(nn.Conv2d(1, 2, 3, bias=bias), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(18, 6, bias=bias), nn.Tanh(), nn.Linear(6, 3, bias=bias)),
    )
    loader = DataLoader(TensorDataset(x, targets[likelihood]), 16)
    noise_sd = 0.7 if likelihood == "regression" else None
    settings = {"layers": layers, "structure": structure, "prior_precision": 2.0}
    ours = neural.laplace(net, loader, likelihood, noise_sd=noise_sd, **settings)
    peer = fit_peer(copy.deepcopy(net), loader, likelihood, sigma_noise=noise_sd or 1.0, **settings)
    expected = peer._glm_predictive_distribution(x)[1]
    covariance = float((ours.output_moments(x)[1] - expected).norm() / expected.norm())
    evidence = abs(ours.log_evidence / float(peer.log_marginal_likelihood()) - 1)
    worst = max(worst, covariance, evidence)
    name = f"{likelihood:15}{layers:5}{structure:10}"
    print(f"{name} covariance {covariance:.0e}  evidence {evidence:.0e}")
if worst > 1e-8:
    raise SystemExit(f"The largest difference, {worst:.0e}, is more than rounding.")

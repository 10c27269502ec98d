"""SWAG (Maddox et al. 2019): a low-rank plus diagonal Gaussian fitted to the path of SGD."""

import math
from collections import deque
from typing import Literal

import torch
from torch import Tensor, nn

from posteriori.neural.held_out.draws import Finishing, finish
from posteriori.neural.networks.batches import Loader, check_validation
from posteriori.neural.networks.network import Network
from posteriori.neural.posterior import NetworkPosterior
from posteriori.neural.predictive.likelihoods import likelihood_named
from posteriori.neural.predictive.tally import tally
from posteriori.neural.sampling.draws import WeightDraws
from posteriori.neural.sampling.training import Trainer, check_rereadable
from posteriori.neural.settings import check_counts, check_positive
from posteriori.progress import progress_bar

_MOMENTUM = 0.9
_LARGEST_DEFAULT_RATE = 0.05  # the default is 1 / the loss's largest curvature, up to this
_REMEDY = "Give a smaller learning_rate."


class Moments:
    """The running mean and variance of snapshots, and the last `rank` of them."""

    def __init__(self, like: Tensor, rank: int) -> None:
        self.count = 0
        self.mean, self.squares = torch.zeros_like(like), torch.zeros_like(like)
        self.recent: deque[Tensor] = deque(maxlen=rank)

    def add(self, snapshot: Tensor) -> None:
        """Welford's update, which does not cancel as E θ² - (E θ)² does."""
        self.count += 1
        before = snapshot - self.mean
        self.mean += before / self.count
        self.squares += before * (snapshot - self.mean)
        self.recent.append(snapshot.clone())

    def draw(self) -> Tensor:
        """mean + (sd∘z₁ + Dz₂/sqrt(K - 1))/sqrt(2), with D the K recent deviations."""
        spread = (self.squares / (self.count - 1)).sqrt() * torch.randn_like(self.mean)
        for snapshot, z in zip(self.recent, torch.randn(len(self.recent)).tolist(), strict=True):
            spread.add_(snapshot - self.mean, alpha=z / math.sqrt(len(self.recent) - 1))
        return self.mean + spread / math.sqrt(2)


def swag(
    net: nn.Module,
    loader: Loader,
    likelihood: Literal["classification", "regression"] = "classification",
    *,
    epochs: int = 20,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    rank: int = 20,
    draws: int = 30,
    noise_sd: float | None = None,
    validation: Loader | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> NetworkPosterior:
    """Go on training at a constant rate, and fit a Gaussian to the weights after each epoch.

    The rate sets the spread. By default it is 1 / the loss's largest curvature, at most 0.05.
    `weight_decay` is by default 0.0005 for classification and 0 for regression. Batch-norm
    statistics are gathered anew for every draw. At the default rate, a classifier's draws are moved
    back towards the network given if they fit the training rows more closely than it does.

    On a `validation` loader, the draws' spread and the noise or the logits' temperature are fitted.
    """
    model = likelihood_named(likelihood, noise_sd)
    check_counts(2, epochs=epochs, rank=rank, draws=draws)
    check_positive(learning_rate=learning_rate, weight_decay=weight_decay or None)
    check_rereadable(loader)
    check_validation(validation, loader)
    if weight_decay is None:  # a regression's loss has the targets' units, so no one value suits
        weight_decay = 5e-4 if likelihood == "classification" else 0.0
    guarded = learning_rate is None
    network = Network(net)
    with network.seeded(seed), network.without_autocast(), progress_bar("SWAG", progress) as report:
        result = WeightDraws.reserve(network, draws, "draws", min(rank, epochs) + 8)
        trainer = Trainer(network, loader, tally(network, model, loader))
        theta = trainer.theta
        if learning_rate is None:
            sharpness = trainer.sharpness(torch.ones_like(theta), torch.randn_like(theta), 12)
            learning_rate = 1 / max(sharpness, 1 / _LARGEST_DEFAULT_RATE)
        optimiser = torch.optim.SGD(
            trainer.weights, learning_rate, momentum=_MOMENTUM, weight_decay=weight_decay
        )
        moments = Moments(theta, rank)
        for epoch in range(epochs):
            trainer.descend(optimiser)
            moments.add(theta)
            report((epoch + 1) / (epochs + draws / 3))
        for index in range(draws):
            theta.copy_(moments.draw())
            trainer.refresh_batch_norm()
            result.record(index, trainer.network.module)
            report((epochs + (index + 1) / 3) / (epochs + draws / 3))
        run = Finishing(
            result, loader, trainer.data, _REMEDY, network, guard="overfitting" if guarded else None
        )
        scales = finish(run, validation, noise_sd, progress)
    settings = {"epochs": epochs, "learning_rate": learning_rate, "rank": rank, "draws": draws}
    return NetworkPosterior.of(result, "swag", likelihood, settings, scales)

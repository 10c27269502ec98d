"""One checked pass over labelled data: its size and its loss."""

import math

import torch
from torch import Tensor

from posteriori.errors import DataError, ModelError
from posteriori.neural.networks.batches import Inputs, Loader, take_rows
from posteriori.neural.networks.network import Network, row_count
from posteriori.neural.predictive.likelihoods import Likelihood, check_finite

_RESHAPING = ("Clone", "Permute", "Reshape", "Select", "Slice", "Squeeze", "ToCopy", "Unsq", "View")


class Tally:
    """Counts of batches, rows and target values, and the sum of `Likelihood.loss`."""

    def __init__(self, network: Network, likelihood: Likelihood) -> None:
        self.likelihood, self.precise = likelihood, network.precise
        self.batches = self.rows = self.values = 0
        self.loss = 0.0
        self.squares = torch.zeros(())  # of a regression's residuals, summed for each output

    def add(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Check and count a batch, and return its targets in the form that the loss takes."""
        outputs = outputs.detach().to(self.precise)
        check_finite(outputs, self.rows)
        targets = self.likelihood.shaped(targets, outputs, self.rows)
        self.loss += float(self.likelihood.loss(outputs, targets))
        if self.likelihood.name == "regression":
            self.squares = self.squares + (outputs - targets).square().sum(0)
        self.batches += 1
        self.rows += len(outputs)
        self.values += targets.numel()
        return targets

    def residual_sd(self) -> float:
        """The root mean squared residual of a regression."""
        if self.loss == 0:
            raise DataError(
                "The network fits every target exactly, so the noise cannot be estimated. "
                "Give noise_sd."
            )
        return math.sqrt(2 * self.loss / self.values)


def check_logits(network: Network, likelihood: Likelihood, inputs: Inputs) -> None:
    """Refuse a classifier whose last operation is a softmax or a sigmoid."""
    if likelihood.name != "classification":
        return
    with network.differentiable():
        step = network(take_rows(inputs, slice(2), row_count(inputs))).grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    if step is not None and step.name().startswith(("Sigmoid", "Softmax")):
        raise ModelError(
            "The network returns probabilities, but logits are needed. Leave out its final "
            "softmax or sigmoid, as with net[:-1] for a Sequential."
        )


@torch.no_grad()
def tally(
    network: Network,
    likelihood: Likelihood,
    loader: Loader,
) -> Tally:
    """Pass over the data with the network's own outputs."""
    found = Tally(network, likelihood)
    for inputs, targets in network.labelled(loader):
        if not found.rows:
            check_logits(network, likelihood, inputs)
        found.add(network(inputs), targets)
    return found

"""What the methods that move the weights share: steps, curvature along the way, and batch norm."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from posteriori.errors import DataError, UnreliableError
from posteriori.neural.gaussian.jacobians import jacobian_product
from posteriori.neural.networks.batches import Inputs, Loader, shuffled
from posteriori.neural.networks.network import Network, row_count
from posteriori.neural.predictive.tally import Tally

_BATCH_NORM = nn.modules.batchnorm._BatchNorm


class Trainer:
    """A working copy of a network and its data. `theta` is all its trainable weights, in place."""

    def __init__(self, original: Network, loader: Loader, data: Tally) -> None:
        self.loader, self.data, self.likelihood = loader, data, data.likelihood
        self.network = original.for_training()
        self.weights = list(self.network.trainable().values())
        self.theta = torch.cat([weight.detach().flatten() for weight in self.weights])
        for weight, view in zip(self.weights, self.split(self.theta), strict=True):
            weight.data = view
        self._norms = [m for m in self.network.module.modules() if isinstance(m, _BATCH_NORM)]

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of a vector in the shapes of the weights."""
        pieces = vector.split([weight.numel() for weight in self.weights])
        return [piece.view(w.shape) for piece, w in zip(pieces, self.weights, strict=True)]

    def epoch(self) -> Iterator[tuple[Inputs, Tensor]]:
        """The batches, shuffled."""
        return self.network.labelled(shuffled(self.loader))

    def some_inputs(self, count: int) -> Iterator[Inputs]:
        """The inputs of `count` batches, going round the data again if there are fewer."""
        epochs = (self.epoch() for _ in range(count))
        return islice((inputs for epoch in epochs for inputs, _ in epoch), count)

    def loss(self, inputs: Inputs, targets: Tensor) -> Tensor:
        """A batch's share of the loss, scaled so that its mean over an epoch is the mean loss.

        Dividing by the batch's own length would give the rows of a short last batch more weight.
        """
        outputs = self.network(inputs)
        targets = self.likelihood.shaped(targets, outputs, 0)
        return self.likelihood.loss(outputs, targets) * (self.data.batches / self.data.rows)

    def gradient(self, value: Tensor, direction: Tensor | None = None) -> Tensor:
        """The gradient of a scalar, or J' times a direction, laid out like `theta`."""
        found = torch.autograd.grad(value, self.weights, direction, materialize_grads=True)
        return torch.cat([part.flatten() for part in found])

    def descend(self, optimiser: torch.optim.Optimizer) -> None:
        """One epoch of an optimiser in training mode."""
        self.network.module.train()
        with self.network.differentiable():
            for inputs, targets in self.epoch():
                for norm in self._norms:  # one row has no batch statistics
                    norm.train(row_count(inputs) > 1)
                loss = self.loss(inputs, targets)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        self.network.module.eval()
        if not self.theta.isfinite().all():
            raise UnreliableError("Training diverged. Give a smaller learning_rate.")

    def sharpness(self, scale: Tensor, direction: Tensor, batches: int) -> float:
        """The top eigenvalue of SGS, for G the curvature of the mean loss and S = diag(scale).

        This is power iteration with a new batch at each step, so it errs high, towards what a
        single batch shows. `direction` is its start, and is left holding the eigenvector.
        """
        sizes = []
        with self.network.differentiable(twice=True):
            for inputs in self.some_inputs(batches):
                outputs = self.network(inputs)
                shift = jacobian_product(outputs, self.weights)(self.split(scale * direction))
                weighted = self.likelihood.curvature_times(outputs.detach(), shift)
                image = (
                    scale * self.gradient(outputs, weighted) * (self.data.batches / self.data.rows)
                )
                sizes.append(float(image.norm() / direction.norm()))
                if sizes[-1] > 0:
                    direction.copy_(image / image.norm())
        return max(sizes[len(sizes) // 2 :])

    @torch.no_grad()
    def refresh_batch_norm(self) -> None:
        """Set the running statistics to those of the data under the present weights.

        Rows are pooled across batches, and each layer normalises by its estimate so far. Averaging
        the batches' own variances would instead depend on their size and order.
        """
        norms = [norm for norm in self._norms if norm.track_running_stats]
        seen = dict.fromkeys(norms, 0)

        def pool(norm: Any, arguments: tuple[Tensor, ...]) -> None:
            x = arguments[0].transpose(0, 1).flatten(1).to(norm.running_mean.dtype)
            variance, mean = torch.var_mean(x, 1, correction=0)
            seen[norm] += x.shape[1]
            share = x.shape[1] / seen[norm]
            between = (1 - share) * (mean - norm.running_mean).square()
            norm.running_var.lerp_(variance + between, share)
            norm.running_mean.lerp_(mean, share)

        with ExitStack() as hooks:
            for norm in norms:
                hooks.enter_context(norm.register_forward_pre_hook(pool))
            for inputs, _ in self.epoch() if norms else ():
                self.network(inputs)


def check_rereadable(loader: Loader) -> None:
    """Refuse a loader that gives its batches only once."""
    if isinstance(loader, Iterator):
        raise DataError(
            "This method reads the data many times, but a generator can be read only once. "
            "Pass a DataLoader or a list of batches."
        )

"""Laplace on the last linear layer, in closed form: no Jacobian and no backward pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from posteriori.errors import ModelError
from posteriori.neural.gaussian.blocks import Block, Curvature, with_bias_input
from posteriori.neural.networks.batches import Inputs
from posteriori.neural.networks.network import Network
from posteriori.neural.networks.saved import Details
from posteriori.neural.networks.subsample import Subsample, joined
from posteriori.neural.predictive.outputs import Outputs, RotatedGaussian
from posteriori.neural.predictive.tally import Tally

_ROWS_PER_UPDATE = 1024  # a product over many rows costs less than many over a few


@dataclass
class LastLayer:
    """A Gaussian over the weights of the layer named `head`."""

    kind: ClassVar[str] = "last layer"
    network: Network
    head: str
    curvature: Block
    prior_precision: float

    def outputs(self, inputs: Inputs) -> Outputs:
        priors = [self.prior_precision]
        return next(self.candidates(self.summarise(inputs, priors), priors))

    def summarise(self, inputs: Inputs, priors: Sequence[float]) -> tuple[Tensor, ...]:
        """The outputs, and the features that the last layer sees."""
        return _outputs_and_features(self.network, self.head, inputs)

    def candidates(self, summary: Sequence[Tensor], priors: Sequence[float]) -> Iterator[Outputs]:
        """The outputs for each of several prior precisions."""
        mean, features = summary
        for weights in self.curvature.output_weights(features, priors):
            yield RotatedGaussian(mean, self.curvature.left, weights)

    def saved(self) -> tuple[dict[str, object], dict[str, Tensor]]:
        return {"head": self.head, "prior": self.prior_precision}, self.curvature.named("")

    @classmethod
    def restore(
        cls, network: Network, details: Details, tensors: Mapping[str, Tensor]
    ) -> "LastLayer":
        curvature = Block.from_named(tensors, "", network.precise)
        return cls(network, details["head"], curvature, details["prior"])


@torch.no_grad()
def find_head(network: Network, inputs: Inputs, classification: bool) -> str:
    """The name of the linear layer whose result the network returns."""
    layers = {n: part for n, part in network.module.named_modules() if isinstance(part, nn.Linear)}
    with _recording(layers) as calls:
        outputs = network(inputs).float()
    rounding = 16 * max(torch.finfo(network.dtype).eps, 1e-6)
    for name, _, result in reversed(calls):
        if result is not None and result.shape == outputs.shape:
            gap = outputs - result
            if classification and gap.shape[1] > 1:  # a final log-softmax changes nothing
                gap -= gap[:, :1].clone()
            if not (gap.abs() > rounding * (outputs.abs() + result.abs()).max()).any():
                return name
    raise ModelError(
        "The network's output is not the result of a torch.nn.Linear layer. Leave out a final "
        "softmax or sigmoid, or use layers='all'."
    )


@torch.no_grad()
def last_layer_curvature(
    network: Network,
    head: str,
    batches: Iterable[tuple[Inputs, Tensor]],
    data: Tally,
    diagonal: bool,
    kept: Subsample[tuple[Tensor, ...]] | None,
) -> Block:
    """The diagonal of Σ H ⊗ φφ' over rows with features φ, or its approximation mean(H) ⊗ Σ φφ'.

    `kept` is given the outputs, features and targets.
    """
    curvature = Curvature(diagonal)
    waiting: list[tuple[Tensor, Tensor, Tensor]] = []

    def update() -> None:
        f, features, targets = joined(waiting)
        waiting.clear()
        if kept:
            kept.add((f, features, targets), len(f))
        if diagonal:
            curvature.add_sums(len(f), data.likelihood.curvature_diagonal(f).T @ features.square())
        else:
            curvature.add_sums(len(f), data.likelihood.curvature_sum(f), features.T @ features)

    for inputs, targets in batches:
        if data.rows - curvature.terms >= _ROWS_PER_UPDATE:
            update()
        f, features = _outputs_and_features(network, head, inputs)
        waiting.append((f, features, data.add(f, targets)))
    update()
    return curvature.finish()


def _outputs_and_features(network: Network, head: str, inputs: Inputs) -> tuple[Tensor, Tensor]:
    layer = network.module.get_submodule(head)
    with _recording({head: layer}) as calls:
        outputs = network(inputs).to(network.precise)
    features = calls[-1][1] if calls else None
    if features is None or len(features) != len(outputs):
        raise ModelError(f"Layer {head!r} did not give this batch's outputs; use layers='all'.")
    return outputs, with_bias_input(features.to(network.precise), layer)


@contextmanager
def _recording(
    layers: Mapping[str, nn.Module],
) -> Iterator[list[tuple[str, Tensor | None, Tensor | None]]]:
    """The name, input and result of each call; None where a row holds several vectors."""
    calls: list[tuple[str, Tensor | None, Tensor | None]] = []
    names = {layer: name for name, layer in layers.items()}

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], result: Tensor) -> None:
        if result.shape[1:-1].numel() > 1 or not arguments:
            calls.append((names[layer], None, None))
        else:  # copies, since the network may go on to change either in place
            a, f = (x.reshape(-1, x.shape[-1]).clone() for x in (arguments[0], result))
            calls.append((names[layer], a, f))

    with ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_hook(record))
        yield calls

"""A posterior held as draws of the weights, as SWAG, SGLD and ensembles give it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from posteriori.neural.networks import memory
from posteriori.neural.networks.batches import Inputs
from posteriori.neural.networks.network import Network, state_of
from posteriori.neural.predictive.outputs import Drawn, Outputs


@dataclass
class WeightDraws:
    """For each tensor that varies, its draws along a new first axis."""

    kind: ClassVar[str] = "draws"
    network: Network
    stacks: dict[str, Tensor]

    @classmethod
    def reserve(
        cls,
        network: Network,
        count: int,
        setting: str,
        working_copies: int,
        names: Iterable[str] | None = None,
    ) -> "WeightDraws":
        """Room for `count` draws of the named tensors, by default all that training can change.

        `working_copies` is how many more copies of them the method holds while it runs.
        """
        state = state_of(network.module)
        if names is None:
            buffers = (name for name, x in state.items() if not isinstance(x, nn.Parameter))
            names = [*network.trainable(), *buffers]
        varying = {name: state[name] for name in names}
        size = sum(tensor.nbytes for tensor in varying.values())
        working = working_copies * size * max(1, 4 // network.dtype.itemsize)
        working += sum(tensor.nbytes for tensor in state.values())
        fewer = max(2, int(0.9 * memory.available(network.device) - working) // size)
        weights = sum(tensor.numel() for tensor in varying.values())
        memory.require(
            working + count * size,
            network.device,
            f"Holding {count:,} {setting} of {weights:,} weights, and fitting them,",
            {f"{setting}={fewer}": working + fewer * size, "neural.laplace": size},
        )
        return cls(network, {k: x.new_empty(count, *x.shape) for k, x in varying.items()})

    def __len__(self) -> int:
        return len(next(iter(self.stacks.values())))

    @torch.no_grad()
    def record(self, index: int, module: nn.Module) -> None:
        """Keep a module's present state as one of the draws."""
        state = state_of(module)
        for name, stack in self.stacks.items():
            stack[index] = state[name]

    def output_of(self, index: int, inputs: Inputs) -> Tensor:
        """The outputs under one draw."""
        return self.network(inputs, {name: stack[index] for name, stack in self.stacks.items()})

    def outputs(self, inputs: Inputs) -> Outputs:
        values = [self.output_of(index, inputs) for index in range(len(self))]
        return Drawn(torch.stack(values).to(self.network.precise))

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {}, self.stacks

    @classmethod
    def restore(
        cls, network: Network, details: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> "WeightDraws":
        state = state_of(network.module)
        return cls(network, {name: stack.to(state[name].dtype) for name, stack in tensors.items()})

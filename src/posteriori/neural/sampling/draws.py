"""A posterior held as draws of the weights, as SWAG, SGLD and ensembles give it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from posteriori.neural.networks import memory
from posteriori.neural.networks.batches import Inputs
from posteriori.neural.networks.network import Network, state_of
from posteriori.neural.networks.saved import Details
from posteriori.neural.predictive.outputs import Drawn, Outputs


class Blend(NamedTuple):
    """Each draw's outputs f become f₀ + shift (mean f - f₀) + spread (f - mean f).

    f₀ is the plain network's output. The defaults leave the draws as they are.
    """

    shift: float = 1.0
    spread: float = 1.0

    def applied(self, plain: Tensor, draws: Tensor) -> Outputs:
        """`draws` is shaped (draws, rows, outputs)."""
        mean = draws.mean(0)
        return Drawn(plain.lerp(mean, self.shift) + self.spread * (draws - mean))


UNCHANGED = Blend()


@dataclass
class WeightDraws:
    """For each tensor that varies, its draws along a new first axis."""

    kind: ClassVar[str] = "draws"
    network: Network
    stacks: dict[str, Tensor]
    blend: Blend = UNCHANGED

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
        draws = self._outputs_by_draw(inputs)
        if self.blend == UNCHANGED:
            return Drawn(draws)
        return self.blend.applied(self.network(inputs).to(draws.dtype), draws)

    def summarise(self, inputs: Inputs, blends: Sequence[Blend]) -> tuple[Tensor, ...]:
        """The plain outputs, and those of the draws shaped (rows, draws, outputs)."""
        draws = self._outputs_by_draw(inputs)
        return self.network(inputs).to(draws.dtype), draws.transpose(0, 1)

    def candidates(self, summary: Sequence[Tensor], blends: Sequence[Blend]) -> Iterator[Outputs]:
        """The outputs for each of several blends."""
        plain, draws = summary
        return (blend.applied(plain, draws.transpose(0, 1)) for blend in blends)

    def _outputs_by_draw(self, inputs: Inputs) -> Tensor:
        values = [self.output_of(index, inputs) for index in range(len(self))]
        return torch.stack(values).to(self.network.precise)

    def member(self, index: int) -> Network:
        """A copy of the network with the weights of one draw."""
        member = Network(self.network.module)
        state = state_of(member.module)
        for name, stack in self.stacks.items():
            state[name].detach().copy_(stack[index])
        return member

    def saved(self) -> tuple[dict[str, object], dict[str, Tensor]]:
        return {"blend": list(self.blend)}, self.stacks

    @classmethod
    def restore(
        cls, network: Network, details: Details, tensors: Mapping[str, Tensor]
    ) -> "WeightDraws":
        state = state_of(network.module)
        stacks = {name: stack.to(state[name].dtype) for name, stack in tensors.items()}
        return cls(network, stacks, Blend(*details.get("blend", UNCHANGED)))

"""Laplace on any layers, predicting with the network linearised in its weights.

Sampling the network itself underfits: the Gauss-Newton posterior belongs to the linearised model
(Immer, Korzepa and Bauer 2021).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import torch
from torch import Tensor

from posteriori.neural.gaussian.blocks import Block, Curvature, Factors
from posteriori.neural.gaussian.jacobians import (
    Directions,
    Part,
    find_parts,
    jacobian_product,
    row_gradients,
)
from posteriori.neural.networks.batches import Inputs, map_tensors, take_rows
from posteriori.neural.networks.memory import CHUNK_ENTRIES
from posteriori.neural.networks.network import Network, row_count
from posteriori.neural.networks.saved import Details, SavedLayout
from posteriori.neural.predictive.outputs import DenseGaussian, Drawn, Outputs, RotatedGaussian
from posteriori.neural.predictive.tally import Tally

_FEW_OUTPUTS = 32  # up to which each output gets a backward pass of its own
_PROBES = 4  # backward passes per batch where one per output would be too many
_WEIGHT_DRAWS = 64  # for predictions of more outputs; an sd is then good to about 9%


@dataclass
class JacobianLayout:
    """How a network's weights form blocks, and the size of a row's gradients."""

    parts: list[Part]
    full: bool  # one block for all parts
    outputs: int
    row_entries: int  # for one direction, and a row of `input_entries` numbers
    input_entries: int

    @classmethod
    def of(cls, network: Network, inputs: Inputs, full: bool) -> "JacobianLayout":
        """Find the layout by trying the network on a batch."""
        parts, entries = find_parts(network, inputs)
        with torch.no_grad():
            outputs = network(take_rows(inputs, slice(2), row_count(inputs))).shape[1]
        return cls(parts, full, outputs, entries, _entries_per_row(inputs))

    def saved(self) -> dict[str, object]:
        """The layout as JSON values. The keys, and a part's order, belong to the file format."""
        return {
            "parts": [[p.parameters, p.layer, p.is_matrix, p.outs, p.ins] for p in self.parts],
            "full": self.full,
            "outputs": self.outputs,
            "row_entries": self.row_entries,
            "input_entries": self.input_entries,
        }

    @classmethod
    def restore(cls, saved: SavedLayout) -> "JacobianLayout":
        """The inverse of `saved`."""
        parts = [
            Part(parameters=names, layer=layer, is_matrix=is_matrix, outs=outs, ins=ins)
            for names, layer, is_matrix, outs, ins in saved["parts"]
        ]
        return cls(
            parts=parts,
            full=saved["full"],
            outputs=saved["outputs"],
            row_entries=saved["row_entries"],
            input_entries=saved["input_entries"],
        )

    @property
    def exact(self) -> bool:
        """Whether each output gets a backward pass of its own."""
        return self.full or self.outputs <= _FEW_OUTPUTS

    @property
    def entries_per_row(self) -> int:
        """The numbers in one row's gradients along all directions."""
        joined = self.full * sum(part.outs * part.ins for part in self.parts)
        return (self.row_entries + joined) * (self.outputs if self.exact else _PROBES)

    def chunks(self, inputs: Inputs) -> Iterator[Inputs]:
        """A batch in pieces whose gradients take a bounded amount of memory."""
        rows = row_count(inputs)
        longer = max(1, _entries_per_row(inputs) / self.input_entries)
        step = max(1, int(CHUNK_ENTRIES / (self.entries_per_row * longer)))
        return (take_rows(inputs, slice(at, at + step), rows) for at in range(0, rows, step))

    def gradients(
        self, network: Network, inputs: Inputs, directions: Directions
    ) -> tuple[Tensor, list[Factors]]:
        """The outputs, and the gradients for each block."""
        outputs, found = row_gradients(network, self.parts, inputs, directions)
        if self.full:
            found = [Factors.flat(torch.cat([part.multiplied().flatten(2) for part in found], 2))]
        return outputs, found


@dataclass
class Linearised:
    """A Gaussian over weights, with one block of curvature for each of the layout's."""

    kind: ClassVar[str] = "linearised"
    network: Network
    layout: JacobianLayout
    curvatures: list[Block]
    prior_precision: float
    centred: bool = False  # see `summarise`

    def outputs(self, inputs: Inputs) -> Outputs:
        if not self.layout.exact:
            return Drawn(self._linear_draws(inputs, self.prior_precision))
        mean, covariances = self.summarise(inputs, [self.prior_precision])
        return DenseGaussian(mean, covariances[:, 0])

    def summarise(self, inputs: Inputs, priors: Sequence[float]) -> tuple[Tensor, ...]:
        """The outputs, and their covariances shaped (rows, priors, outputs, outputs).

        Of many outputs only variances are kept. They leave out a shift common to all outputs where
        `centred` is set, since a softmax ignores it.
        """
        if not self.layout.exact:
            variances = []
            for prior in priors:
                draws = self._linear_draws(inputs, prior)
                shift = draws.mean(2, keepdim=True) if self.centred else 0
                variances.append((draws - shift).var(0, correction=0))
            return draws.mean(0), torch.stack(variances, 1)
        means, covariances = [], []
        for chunk in self.layout.chunks(inputs):
            mean, found = self.layout.gradients(self.network, chunk, _each_output)
            blocks = zip(self.curvatures, found, strict=True)
            means.append(mean)
            terms = (block.output_covariances(factors, priors) for block, factors in blocks)
            covariances.append(reduce(torch.add, terms))
        return torch.cat(means), torch.cat(covariances, 1).transpose(0, 1)

    def candidates(self, summary: Sequence[Tensor], priors: Sequence[float]) -> Iterator[Outputs]:
        """The outputs for each of the prior precisions that were summarised."""
        mean, spreads = summary
        for spread in spreads.unbind(1):
            exact = self.layout.exact
            yield DenseGaussian(mean, spread) if exact else RotatedGaussian(mean, None, spread)

    def _linear_draws(self, inputs: Inputs, prior: float) -> Tensor:
        """f ± Jv for draws v of the weights, the same draws in every call."""
        network, parts = self.network, self.layout.parts
        weights = [network.module.get_parameter(name) for p in parts for name in p.parameters]
        generator = torch.Generator().manual_seed(0)
        with network.differentiable(twice=True):
            outputs = network(inputs)
            times_jacobian = jacobian_product(outputs, weights)
            shifts = []
            for _ in range(_WEIGHT_DRAWS):
                blocks = zip(parts, self.curvatures, strict=True)
                draw = [
                    v for part, b in blocks for v in part.split(b.draw(prior, generator), network)
                ]
                shifts += [shift := times_jacobian(draw).to(network.precise), -shift]
        return outputs.detach() + torch.stack(shifts)

    def saved(self) -> tuple[dict[str, object], dict[str, Tensor]]:
        details = {"layout": self.layout.saved(), "prior": self.prior_precision}
        named = [block.named(f"{i}/") for i, block in enumerate(self.curvatures)]
        return details, {key: value for block in named for key, value in block.items()}

    @classmethod
    def restore(
        cls, network: Network, details: Details, tensors: Mapping[str, Tensor]
    ) -> "Linearised":
        layout = JacobianLayout.restore(details["layout"])
        count = 1 if layout.full else len(layout.parts)
        blocks = [Block.from_named(tensors, f"{i}/", network.precise) for i in range(count)]
        return cls(network, layout, blocks, details["prior"])


def gauss_newton(
    network: Network,
    layout: JacobianLayout,
    batches: Iterable[tuple[Inputs, Tensor]],
    data: Tally,
    diagonal: bool,
) -> list[Block]:
    """Σ J'HJ over rows, block by block."""
    likelihood = data.likelihood
    if layout.full:
        curvatures = [Curvature(diagonal=False)]
    else:
        curvatures = [Curvature(diagonal or not part.is_matrix) for part in layout.parts]

    def roots(outputs: Tensor) -> Tensor:
        if layout.exact:
            return likelihood.root_times(outputs, _each_output(outputs))
        return likelihood.probes(outputs, _PROBES)

    for inputs, targets in batches:
        outputs = []
        for chunk in layout.chunks(inputs):
            values, found = layout.gradients(network, chunk, roots)
            outputs.append(values)
            for curvature, factors in zip(curvatures, found, strict=True):
                curvature.add(factors)
        data.add(torch.cat(outputs), targets)
    return [curvature.finish() for curvature in curvatures]


def _each_output(outputs: Tensor) -> Tensor:
    return outputs.new_ones(outputs.shape[1]).diag()[:, None].expand(-1, *outputs.shape)


def _entries_per_row(inputs: Inputs) -> int:
    sizes = [1]
    map_tensors(lambda x: sizes.append(x.shape[1:].numel()), inputs)
    return max(sizes)

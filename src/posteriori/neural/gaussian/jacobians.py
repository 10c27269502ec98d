"""Each row's gradient with respect to the weights, from backward passes over whole batches.

Linear, convolution and normalisation layers give it from their inputs and the gradient at their
results. Any other parameter, or a layer for which a trial shows that this is wrong (tied weights,
rows not on the first axis), is differentiated one row at a time.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from posteriori.errors import ModelError
from posteriori.neural.gaussian.blocks import Factors, with_bias_input
from posteriori.neural.networks.batches import Inputs, take_rows
from posteriori.neural.networks.network import Network, row_count

Directions = Callable[[Tensor], Tensor]  # outputs to vectors shaped (directions, rows, outputs)

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm)


class Part(NamedTuple):
    """Parameters that share a block of curvature, as a matrix shaped (outs, ins).

    `layer` is None for a parameter that is differentiated row by row. Unless `is_matrix`, the
    parameters are laid end to end in one column.
    """

    parameters: list[str]
    layer: str | None
    is_matrix: bool
    outs: int
    ins: int

    def split(self, matrix: Tensor, network: Network) -> list[Tensor]:
        """The matrix cut into the shapes of the parameters."""
        like = [network.module.get_parameter(name) for name in self.parameters]
        if self.is_matrix:
            pieces = matrix.reshape(self.outs, self.ins).split([p[0].numel() for p in like], dim=1)
        else:
            pieces = matrix.flatten().split([p.numel() for p in like])
        return [piece.reshape(p.shape).to(p.dtype) for piece, p in zip(pieces, like, strict=True)]


def find_parts(network: Network, inputs: Inputs) -> tuple[list[Part], int]:
    """Group the trainable parameters, and count the numbers that one row's factors hold."""
    trainable = network.trainable()
    owners = Counter(id(p) for part in network.module.modules() for p in part.parameters(False))
    candidates = []
    for name, layer in network.module.named_modules():
        own = [key for key, p in layer.named_parameters(name, False) if p.requires_grad]
        is_matrix = isinstance(layer, (nn.Linear, *_CONVOLUTIONS))
        if (
            (is_matrix or isinstance(layer, _NORMS))
            and getattr(layer, "groups", 1) == 1
            and [key.rpartition(".")[2] for key in own] in (["weight"], ["weight", "bias"])
            and all(key in trainable and owners[id(trainable[key])] == 1 for key in own)
        ):
            size = sum(trainable[key].numel() for key in own)
            outs = len(trainable[own[0]]) if is_matrix else size
            candidates.append(Part(own, name, is_matrix, outs, size // outs))

    # The trial: two rows, and a random direction in the outputs of the first.
    rows = row_count(inputs)
    with network.differentiable():
        with _recording(network, candidates) as calls:
            outputs = network(take_rows(inputs, [0, rows - 1], rows))
        direction = torch.zeros_like(outputs)
        direction[0].normal_()
        truth = dict(
            zip(trainable, _gradients(outputs, [*trainable.values()], direction), strict=True)
        )
        found = _layer_factors(network, candidates, calls, outputs, direction[None])
    parts, entries = [], 0
    for part, factors in zip(candidates, found, strict=True):
        if factors is not None:
            ours = torch.cat([x.flatten() for x in part.split(factors.multiplied()[0, 0], network)])
            true = torch.cat([truth[name].flatten() for name in part.parameters])
            rounding = max(8 * torch.finfo(network.dtype).eps, 0.01)  # GPUs convolve in TF32
            if not (ours - true).norm() > rounding * true.norm():
                parts.append(part)
                places = factors.a.shape[1]
                entries += places * (part.outs + part.ins) + (places > 1) * part.outs * part.ins
    for name in trainable.keys() - {name for part in parts for name in part.parameters}:
        parts.append(Part([name], None, False, trainable[name].numel(), 1))
        entries += trainable[name].numel()
    order = {name: position for position, name in enumerate(trainable)}
    return sorted(parts, key=lambda part: order[part.parameters[0]]), entries


def row_gradients(
    network: Network, parts: list[Part], inputs: Inputs, directions_for: Directions
) -> tuple[Tensor, list[Factors]]:
    """The outputs, and for each part the gradient of every row along every direction."""
    layers = [part for part in parts if part.layer is not None]
    others = [network.module.get_parameter(p.parameters[0]) for p in parts if p.layer is None]
    with network.differentiable():
        with _recording(network, layers) as calls:
            outputs = network(inputs)
        values = outputs.detach().to(network.precise)
        directions = directions_for(values).to(outputs.dtype)
        by_layer = iter(_layer_factors(network, layers, calls, outputs, directions))
        by_row = [values.new_empty(*directions.shape[:2], p.numel()) for p in others]
        for row in range(len(values)) if others else ():
            output = network(take_rows(inputs, slice(row, row + 1), len(values)))
            for k, direction in enumerate(directions[:, row : row + 1]):
                for store, gradient in zip(
                    by_row, _gradients(output, others, direction), strict=True
                ):
                    store[k, row] = gradient.flatten()
    found = []
    for part in parts:
        factors = Factors.flat(by_row.pop(0)) if part.layer is None else next(by_layer)
        if factors is None:
            raise ModelError(
                f"Layer {part.layer!r} sees every row of some batches and not of others. Freeze it "
                "with requires_grad_(False), or use layers='last'."
            )
        found.append(factors)
    return values, found


def jacobian_product(
    outputs: Tensor, weights: Sequence[Tensor]
) -> Callable[[list[Tensor]], Tensor]:
    """The function v ↦ Jv, as the derivative of J'u in u. It needs second derivatives."""
    u = torch.zeros_like(outputs, requires_grad=True)
    pulled = torch.autograd.grad(outputs, weights, u, create_graph=True, allow_unused=True)
    used = [i for i, part in enumerate(pulled) if part is not None and part.requires_grad]

    def times(v: list[Tensor]) -> Tensor:
        try:
            sources, directions = [pulled[i] for i in used], [v[i] for i in used]
            return torch.autograd.grad(sources, u, directions, retain_graph=True)[0]
        except RuntimeError as error:  # of which NotImplementedError is a kind
            if not isinstance(error, NotImplementedError) and "not implemented" not in str(error):
                raise
            raise ModelError(
                f"This method needs second derivatives of the network, but {error} Freeze that "
                "layer, or use last-layer laplace, an ensemble, or swag with a learning_rate."
            ) from error

    return times


def _gradients(outputs: Tensor, sources: Sequence[Tensor], direction: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(
        outputs, sources, direction, retain_graph=True, materialize_grads=True
    )


@contextmanager
def _recording(
    network: Network, parts: list[Part]
) -> Iterator[dict[nn.Module, list[tuple[Tensor, Tensor]]]]:
    """The input and result of every call of each layer."""
    calls = defaultdict(list)

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], result: Tensor) -> Tensor:
        if arguments and result.requires_grad:
            calls[layer].append((arguments[0].detach(), result))
        return result.clone()  # an in-place activation would overwrite the recorded result

    with ExitStack() as hooks:
        for part in parts:
            layer = network.module.get_submodule(part.layer or "")
            hooks.enter_context(layer.register_forward_hook(record))
        yield calls


def _layer_factors(
    network: Network,
    parts: list[Part],
    calls: dict[nn.Module, list[tuple[Tensor, Tensor]]],
    outputs: Tensor,
    directions: Tensor,
) -> list[Factors | None]:
    """Each layer's factors; None where it was not called with the rows on its first axis."""
    results = [result for uses in calls.values() for _, result in uses]
    passes = [_gradients(outputs, results, direction) for direction in directions if results]
    g_at = {id(r): torch.stack(g) for r, *g in zip(results, *passes, strict=True)}
    found: list[Factors | None] = []
    for part in parts:
        layer = network.module.get_submodule(part.layer or "")
        uses = calls.get(layer, [])
        if not uses or any(x.ndim < 2 or len(x) != len(outputs) for x, _ in uses):
            found.append(None)
            continue
        pairs = [(g_at.pop(id(r)).to(network.precise), x) for x, r in uses]
        if part.is_matrix:
            g, a = zip(*(_matrix_factors(layer, *pair) for pair in pairs), strict=True)
            found.append(Factors(torch.cat(g, 2), with_bias_input(torch.cat(a, 1), layer)))
        else:
            total = torch.stack([_norm_gradient(layer, *pair) for pair in pairs]).sum(0)
            found.append(Factors.flat(total[:, :, : part.outs]))
    return found


def _matrix_factors(layer: Any, g: Tensor, x: Tensor) -> Factors:
    x = x.to(g.dtype)
    if isinstance(layer, nn.Linear):
        return Factors(g.reshape(*g.shape[:2], -1, g.shape[-1]), x.reshape(len(x), -1, x.shape[-1]))
    # A convolution is a linear layer applied to every patch.
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    x = nn.functional.pad(x, layer._reversed_padding_repeated_twice, mode)
    windows = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for axis, (size, stride, dilation) in enumerate(windows, 2):
        x = x.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    patches = x.movedim(1, 1 + len(layer.kernel_size)).reshape(len(x), -1, layer.weight[0].numel())
    return Factors(g.flatten(3).mT, patches)


@torch.no_grad()
def _norm_gradient(layer: Any, g: Tensor, x: Tensor) -> Tensor:
    """For y = weight x̂ + bias, the gradients Σ g x̂ and Σ g laid end to end."""
    bare = copy.copy(layer)
    bare._parameters = {
        "weight": torch.ones_like(layer.weight),
        "bias": torch.zeros_like(layer.weight),
    }
    both = (g * bare.forward(x), g)
    if isinstance(layer, nn.LayerNorm):
        return torch.cat(
            [t.reshape(*g.shape[:2], -1, layer.weight.numel()).sum(2) for t in both], 2
        )
    return torch.cat([t.reshape(*g.shape[:3], -1).sum(3) for t in both], 2)

"""A private copy of the user's network, called on its own device and in its own precision."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from posteriori.errors import DataError, ModelError
from posteriori.neural.networks import memory
from posteriori.neural.networks.batches import (
    Inputs,
    Loader,
    as_arguments,
    check_loader,
    gathered_at_once,
    map_tensors,
    split_batch,
)


class Network:
    """A copy of a module in evaluation mode. Later changes to the original do not reach it."""

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Module):
            raise ModelError(f"net is a {type(module).__name__}, but must be a torch.nn.Module.")
        if isinstance(module, torch.jit.ScriptModule):
            raise ModelError("net is compiled by TorchScript; pass the module it was made from.")
        module = getattr(module, "_orig_mod", module)  # torch.compile's wrapper
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        weights = [weight for weight in module.parameters() if weight.is_floating_point()]
        if not weights:
            raise ModelError("The network has no floating-point parameters to be uncertain about.")
        if len({weight.device for weight in weights}) > 1:
            raise ModelError("The network is spread over several devices; move it to one.")
        self.device, self.dtype = weights[0].device, weights[0].dtype
        # Curvature spans many orders of magnitude. Apple's GPUs lack double precision.
        self.precise = torch.float32 if self.device.type == "mps" else torch.float64
        self.arity = 1  # how many entries of a batch are inputs
        self.width = 0  # how many outputs a row has, once that is known
        size = sum(tensor.nbytes for tensor in state_of(module).values())
        memory.require(size, self.device, "A copy of the network")
        # weight_norm and pruning leave computed tensors on a module, which deepcopy refuses.
        computed = {
            id(value): value.detach().clone()
            for part in module.modules()
            for value in vars(part).values()
            if isinstance(value, Tensor) and not value.is_leaf
        }
        with torch.inference_mode(False):
            self.module = copy.deepcopy(module, computed)
        for part in self.module.eval().modules():
            if isinstance(part, nn.Embedding | nn.EmbeddingBag):
                part.sparse = False
            if isinstance(part, nn.RNNBase):  # cuDNN wants one block, which copying splits
                with torch.inference_mode(False):
                    part.flatten_parameters()

    def for_training(self) -> "Network":
        """Another copy, in at least single precision so that small steps are not rounded away."""
        twin = Network(self.module)
        twin.dtype = torch.promote_types(self.dtype, torch.float32)
        twin.module.to(twin.dtype)
        return twin

    def trainable(self) -> dict[str, nn.Parameter]:
        """The parameters that are treated as unknown."""
        found = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        if not found:
            raise ModelError(
                "Every parameter is frozen. Call requires_grad_(True) on the layers whose "
                "weights are uncertain."
            )
        return found

    def squared_norm(self) -> float:
        """|θ|² over the trainable parameters."""
        weights = (weight.detach().to(self.precise) for weight in self.trainable().values())
        return sum(float(weight.square().sum()) for weight in weights)

    def thaw_if_frozen(self) -> None:
        """Count every weight as learnt if all are frozen, as they often are after training."""
        if not any(weight.requires_grad for weight in self.module.parameters()):
            self.module.requires_grad_(True)

    def inputs(self, entries: tuple[object, ...]) -> Inputs:
        """The arguments for a batch's input entries."""
        return map_tensors(self._adopt, as_arguments(entries, self.module.forward))

    def labelled(self, loader: Loader) -> Iterator[tuple[Inputs, Tensor]]:
        """The inputs and targets of each batch."""
        check_loader(loader)
        targets = None
        for batch in gathered_at_once(loader):
            entries, targets = split_batch(batch)
            if targets is None:
                raise DataError(
                    "A batch has no targets. Each must be (inputs, targets), or a dictionary with "
                    "a 'labels' entry; for two tensors x and y, pass [(x, y)]."
                )
            self.arity = len(entries)
            try:
                targets = torch.as_tensor(targets).detach()
            except (RuntimeError, TypeError, ValueError) as error:
                raise DataError(f"Targets must be numbers, with classes from 0: {error}") from None
            dtype = self.precise if targets.is_floating_point() else torch.long
            yield self.inputs(entries), targets.to(self.device, dtype, copy=True)
        if targets is None:
            raise DataError("The loader gave no batches. Check its data set and drop_last.")

    def __call__(self, inputs: Inputs, state: dict[str, Tensor] | None = None) -> Tensor:
        """The outputs, shaped (rows, outputs), with `state` in place of the network's own."""
        if state is None:
            result = self.module(*inputs[0], **inputs[1])
        else:
            result = torch.func.functional_call(self.module, state, *inputs)
        if isinstance(result, Mapping):
            result = result.get("logits", result)
        elif isinstance(result, tuple | list) and not hasattr(result, "logits"):
            result = result[0]
        result = getattr(result, "logits", result)
        if not isinstance(result, Tensor):
            raise ModelError(
                f"The network returned a {type(result).__name__} without 'logits'. Wrap it in a "
                "module that returns a tensor shaped (rows, outputs)."
            )
        if result.ndim > 2 and result.shape[2:].numel() > 1:
            raise ModelError(
                f"The network's output has shape {tuple(result.shape)}, but one vector per row is "
                "needed: (rows, outputs). Outputs per token or per pixel are not supported."
            )
        if result.ndim < 2:  # squeeze() in the network drops the row axis of a one-row batch
            rows = row_count(inputs)
            result = result.reshape(rows, -1) if rows in (1, result.numel()) else result[:0, None]
        result = result.flatten(1)
        self.width = self.width or result.shape[1]
        if not len(result) or result.shape[1] != self.width:
            raise DataError(
                "The network did not give one vector of outputs for each of one or more rows. "
                "Inputs need a first axis of rows: for a single example x, pass x[None]."
            )
        return result

    @contextmanager
    def differentiable(self, twice: bool = False) -> Iterator[None]:
        """Record gradients, avoiding the fused kernels that cannot give them."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            torch.clear_autocast_cache()  # it may hold casts that were made without gradients
            if any(isinstance(part, nn.RNNBase) for part in self.module.modules()):
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            if twice:
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            yield

    def without_autocast(self) -> AbstractContextManager[object]:
        """Suspend the caller's autocast, which would go on using its casts of the first weights."""
        kind = self.device.type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            return torch.autocast(kind, enabled=False, cache_enabled=False)
        return nullcontext()

    @contextmanager
    def seeded(self, seed: int | None) -> Iterator[None]:
        """Make shuffling, dropout and draws repeatable, and restore the caller's generators."""
        if seed is None:
            seed = int(torch.randint(2**62, ()))
        kind = self.device.type
        devices = [] if kind == "cpu" else range(getattr(torch, kind).device_count())
        with torch.random.fork_rng(devices, device_type="cuda" if kind == "cpu" else kind):
            (torch.default_generator if kind == "cpu" else torch).manual_seed(int(seed))
            with torch.inference_mode(False):
                yield

    def _adopt(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(self.device, dtype, copy=tensor.is_inference())


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and lasting buffers of a module, each shared tensor once."""
    lasting = module.state_dict().keys()
    buffers = {name: buffer for name, buffer in module.named_buffers() if name in lasting}
    return dict(module.named_parameters()) | buffers


def row_count(inputs: Inputs) -> int:
    """The length of the first tensor among a batch's inputs."""
    lengths: list[int] = []
    map_tensors(lambda x: lengths.extend(x.shape[:1]), inputs)
    return lengths[0] if lengths else 1

"""Deep ensembles (Lakshminarayanan et al. 2017): networks trained from different random starts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, cast

import torch
from torch import nn

from posteriori.errors import ModelError
from posteriori.neural.held_out.draws import Finishing, finish
from posteriori.neural.networks.batches import Loader, check_validation
from posteriori.neural.networks.network import Network, state_of
from posteriori.neural.posterior import NetworkPosterior
from posteriori.neural.predictive.likelihoods import likelihood_named
from posteriori.neural.predictive.tally import tally
from posteriori.neural.sampling.draws import WeightDraws
from posteriori.neural.sampling.training import Trainer, check_rereadable
from posteriori.neural.settings import check_counts, check_positive
from posteriori.progress import progress_bar


def ensemble(
    net: nn.Module | Sequence[nn.Module],
    loader: Loader,
    likelihood: Literal["classification", "regression"] = "classification",
    *,
    members: int = 5,
    train: Callable[[nn.Module, Loader], object] | None = None,
    epochs: int = 50,
    learning_rate: float = 0.003,
    noise_sd: float | None = None,
    validation: Loader | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> NetworkPosterior:
    """Average a list of trained networks, or train `members` fresh copies of one network.

    Each copy has its trainable layers initialised anew, and is trained in place by
    `train(copy, loader)`, or else by Adam with a rate that falls along a cosine.

    On a `validation` loader, the draws' spread and the noise or the logits' temperature are fitted.
    """
    model = likelihood_named(likelihood, noise_sd)
    check_rereadable(loader)
    check_validation(validation, loader)
    given = list(net) if isinstance(net, Sequence | nn.ModuleList) else None
    check_counts(2, members=members if given is None else len(given))
    check_counts(1, epochs=epochs)
    check_positive(learning_rate=learning_rate)
    network = Network(given[0] if given else cast(nn.Module, net))
    with (
        network.seeded(seed),
        network.without_autocast(),
        progress_bar("Ensemble", progress) as report,
    ):
        data = tally(network, model, loader)
        if given:
            result = _gathered(network, given, loader)
        else:
            result = WeightDraws.reserve(network, members, "members", 5)
            for index in range(members):
                if train is None:
                    trainer = Trainer(network, loader, data)
                    member = _initialised(trainer.network.module)
                    for share in _train_with_adam(trainer, epochs, learning_rate):
                        report((index + share) / members)
                else:
                    member = _initialised(Network(network.module).module)
                    with torch.enable_grad():
                        train(member.train(), loader)
                    report((index + 1) / members)
                result.record(index, member)
        remedy = "Give more epochs, another learning_rate, or your own training as train=."
        run = Finishing(result, loader, data, remedy, trained=result.member(0))
        scales = finish(run, validation, noise_sd, progress)
    return NetworkPosterior.of(result, "ensemble", likelihood, {"members": len(result)}, scales)


def _initialised(module: nn.Module) -> nn.Module:
    """Draw new starting weights as each layer does when built. Frozen parameters stay."""
    frozen = [(p, p.clone()) for p in module.parameters() if not p.requires_grad]
    fresh = False
    for layer in reversed(list(module.modules())):  # a parent's rule overrides its children's
        reset = getattr(layer, "reset_parameters", None) or getattr(
            layer, "_reset_parameters", None
        )
        if reset and any(p.requires_grad for p in layer.parameters()):
            reset()
            fresh = True
    if not fresh:
        raise ModelError(
            "No trainable layer has reset_parameters(), so the members would all start alike. "
            "Train several networks yourself, and pass them as a list."
        )
    for parameter, value in frozen:
        parameter.copy_(value)
    return module


def _train_with_adam(trainer: Trainer, epochs: int, learning_rate: float) -> Iterable[float]:
    """Train, yielding the share done after each epoch."""
    optimiser = torch.optim.Adam(trainer.weights, learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for epoch in range(epochs):
        trainer.descend(optimiser)
        schedule.step()
        yield (epoch + 1) / epochs
    trainer.refresh_batch_norm()


@torch.no_grad()
def _gathered(network: Network, nets: list[nn.Module], loader: Loader) -> WeightDraws:
    """Trained networks as draws, checking that the first can stand in for each of them."""
    shapes = {name: tensor.shape for name, tensor in state_of(network.module).items()}
    result = WeightDraws.reserve(network, len(nets), "members", 1, names=shapes)
    network.thaw_if_frozen()
    inputs, _ = next(network.labelled(loader))
    for index, net in enumerate(nets):
        member = Network(net)
        alike = shapes == {name: tensor.shape for name, tensor in state_of(member.module).items()}
        if alike:
            member.module.to(network.device, network.dtype)
            result.record(index, member.module)
            expected = member(inputs)
            alike = (result.output_of(index, inputs) - expected).norm() <= 0.01 * expected.norm()
        if not alike:
            raise ModelError(
                f"Network {index} (counting from 0) differs from the first in more than its "
                "weights. The members of an ensemble must share one architecture."
            )
    return result

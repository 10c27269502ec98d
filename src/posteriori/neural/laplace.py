"""The Laplace approximation: a Gaussian at the trained weights, with Gauss-Newton curvature."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import torch
from torch import nn

from posteriori.errors import ModelError
from posteriori.neural.gaussian.evidence import log_evidence, tune
from posteriori.neural.gaussian.last_layer import LastLayer, find_head, last_layer_curvature
from posteriori.neural.gaussian.linearised import Layout, Linearised, gauss_newton
from posteriori.neural.gaussian.tempering import Sample, fitting_temperature
from posteriori.neural.networks import memory
from posteriori.neural.networks.batches import check_loader, take_rows, with_progress
from posteriori.neural.networks.network import Network, row_count
from posteriori.neural.posterior import NetworkPosterior
from posteriori.neural.predictive.likelihoods import Likelihood, likelihood_named
from posteriori.neural.predictive.tally import Tally, check_logits
from posteriori.neural.settings import check_choice, check_positive
from posteriori.progress import progress_bar

_STRUCTURES = {"full": "A full", "kronecker": "A Kronecker-factored", "diagonal": "A diagonal"}
# Tried on validation data, as multiples of the evidence's choice. The last is all but the plug-in.
_PRIOR_MULTIPLES = [10 ** (power / 3) for power in range(-3, 13)] + [1e6]


def laplace(
    net: nn.Module,
    loader: Iterable[Any],
    likelihood: Literal["classification", "regression"] = "classification",
    *,
    layers: Literal["last", "all"] = "last",
    structure: Literal["diagonal", "kronecker", "full"] = "kronecker",
    prior_precision: float | None = None,
    noise_sd: float | None = None,
    validation: Iterable[Any] | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> NetworkPosterior:
    """A Gaussian posterior around a trained network, from one pass over its training data.

    `layers="all"` covers every parameter that requires a gradient. Each has the prior
    Normal(0, 1/`prior_precision`). Unless given, that and a regression's `noise_sd` maximise the
    evidence. With a `validation` loader, the prior precision has the least log loss on it instead.

    `temperature` multiplies the covariance. Where the evidence chooses a classifier's prior, it is
    by default the largest, up to 1, at which the training rows are predicted about as well as by
    the network itself. Otherwise it is 1.
    """
    model = likelihood_named(likelihood, noise_sd)
    check_choice("layers", layers, ["last", "all"])
    check_choice("structure", structure, _STRUCTURES)
    check_positive(prior_precision=prior_precision, temperature=temperature)
    check_loader(loader)
    if validation is not None and prior_precision is not None:
        raise ModelError("validation chooses the prior precision; give only one of the two.")
    network = Network(net)
    data = Tally(network, model)
    closed_form = layers == "last" and structure != "full"
    diagonal = structure == "diagonal"
    unset = prior_precision is None and validation is None and temperature is None
    sample = Sample() if unset and likelihood == "classification" else None

    with network.seeded(seed), progress_bar("Laplace", progress) as report:
        rest = network.labelled(with_progress(loader, report))
        first = next(rest)
        batches, trial = chain([first], rest), take_rows(first[0], slice(2), row_count(first[0]))
        if layers == "last":
            head = find_head(network, trial, likelihood == "classification")
            network.module.requires_grad_(False).get_submodule(head).requires_grad_(True)
        if closed_form:
            layer: Any = network.module.get_submodule(head)
            shape = (layer.out_features, layer.in_features + 1, True)
            _require_memory(network, structure, [shape], 0)
            blocks = [last_layer_curvature(network, head, batches, data, diagonal, sample)]
        else:
            check_logits(network, model, trial)
            layout = Layout.of(network, trial, structure == "full")
            shapes = [(part.outs, part.ins, part.is_matrix) for part in layout.parts]
            working = 3 * replace(layout, full=False).entries_per_row
            _require_memory(network, structure, shapes, working)
            blocks = gauss_newton(network, layout, batches, data, diagonal, sample)

    weights = (p.detach().to(network.precise) for p in network.trainable().values())
    squared_norm = sum(float(p.square().sum()) for p in weights)
    spectra = [block.values for block in blocks]
    tuned = tune(spectra, squared_norm, data, prior_precision, noise_sd)
    for spectrum in spectra:
        spectrum /= tuned.noise_sd**2
    gaussian: LastLayer | Linearised = (
        LastLayer(network, head, blocks[0], tuned.prior_precision)
        if closed_form
        else Linearised(network, layout, blocks, tuned.prior_precision)
    )
    if sample:
        with torch.inference_mode(False), torch.no_grad():
            temperature = fitting_temperature(gaussian.outputs_on(sample))
    temperature = temperature or 1.0
    # The covariance is the inverse of curvature plus prior, so both are divided.
    for spectrum in spectra:
        spectrum /= temperature
    gaussian.prior_precision /= temperature
    if validation is not None:
        gaussian.prior_precision = _best_on(validation, gaussian, model, tuned.noise_sd, progress)
    chosen = tuned.prior_precision if validation is None else gaussian.prior_precision * temperature
    return NetworkPosterior(
        gaussian,
        method="laplace",
        likelihood=likelihood,
        settings={"layers": layers, "structure": structure, "temperature": temperature},
        noise_sd=tuned.noise_sd if likelihood == "regression" else None,
        prior_precision=chosen,
        log_evidence=log_evidence(
            (spectrum * temperature for spectrum in spectra),
            squared_norm,
            data,
            chosen,
            tuned.noise_sd,
        ),
    )


@torch.no_grad()
def _best_on(
    validation: Iterable[Any],
    gaussian: LastLayer | Linearised,
    model: Likelihood,
    noise_sd: float,
    progress: bool | None,
) -> float:
    """The prior precision with the least log loss, from one pass over held-out batches."""
    check_loader(validation)
    priors = [gaussian.prior_precision * multiple for multiple in _PRIOR_MULTIPLES]
    data, losses = Tally(gaussian.network, model), torch.zeros(len(priors), dtype=torch.float64)
    with progress_bar("Validating", progress) as report:
        for inputs, targets in gaussian.network.labelled(with_progress(validation, report)):
            candidates = gaussian.outputs_under(inputs, priors)
            targets = data.add(candidates[0].mean, targets)
            for index, outputs in enumerate(candidates):
                losses[index] += float(
                    model.log_loss(model.predict(outputs, noise_sd), targets).sum()
                )
    return priors[losses.argmin()]


def _require_memory(
    network: Network, structure: str, shapes: list[tuple[int, int, bool]], working: int
) -> None:
    """Refuse a structure that cannot fit, for blocks given as (outs, ins, whether factored).

    `working` counts the numbers that the gradients of one row need meanwhile.
    """
    weights = sum(outs * ins for outs, ins, _ in shapes)
    squares = [size**2 for outs, ins, factored in shapes if factored for size in (outs, ins)]
    diagonal = 4 * weights + working
    # An eigendecomposition holds its matrix, the vectors and twice that in workspace.
    entries = {
        "full": diagonal + 5 * weights**2,
        "kronecker": diagonal + sum(squares) + 4 * max(squares, default=0),
        "diagonal": diagonal,
    }
    size = network.precise.itemsize
    alternatives = {f"structure={name!r}": count * size for name, count in entries.items()}
    outs, ins, _ = shapes[-1]
    alternatives["layers='last' with structure='diagonal'"] = 4 * outs * ins * size
    count = sum(p.numel() for p in network.trainable().values())
    what = f"{_STRUCTURES[structure]} Hessian for {count:,} weights"
    memory.require(entries[structure] * size, network.device, what, alternatives)

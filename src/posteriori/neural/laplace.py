"""The Laplace approximation: a Gaussian at the trained weights, with Gauss-Newton curvature."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from posteriori.neural.gaussian.evidence import log_evidence, tune
from posteriori.neural.gaussian.last_layer import LastLayer, find_head, last_layer_curvature
from posteriori.neural.gaussian.linearised import JacobianLayout, Linearised, gauss_newton
from posteriori.neural.gaussian.tempering import TRAINING_ROWS, fitting_temperature
from posteriori.neural.held_out.error import (
    KERNEL_SIZE,
    HeldOutError,
    has_few_weights,
    held_out_error,
)
from posteriori.neural.held_out.scales import Baseline, Scales, training_output_scales
from posteriori.neural.held_out.validation import validate
from posteriori.neural.networks import memory
from posteriori.neural.networks.batches import (
    Inputs,
    Loader,
    check_loader,
    check_validation,
    take_rows,
    with_progress,
)
from posteriori.neural.networks.network import Network, row_count
from posteriori.neural.networks.subsample import Subsample, joined, recorded
from posteriori.neural.posterior import NetworkPosterior
from posteriori.neural.predictive.likelihoods import Likelihood, likelihood_named
from posteriori.neural.predictive.outputs import Outputs
from posteriori.neural.predictive.tally import Tally, check_logits
from posteriori.neural.settings import check_choice, check_positive
from posteriori.progress import progress_bar

_STRUCTURES = {"full": "A full", "kronecker": "A Kronecker-factored", "diagonal": "A diagonal"}
# Tried on validation rows, as multiples of the evidence's prior precision, the nearest first. The
# largest gives all but the plain network.
_PRIOR_MULTIPLES = [10 ** (power / 2) for power in sorted(range(-12, 13), key=abs)] + [1e9]


class _Pass(NamedTuple):
    """The curvature for a noise sd of 1, and what else one pass over the training rows leaves."""

    gaussian: LastLayer | Linearised
    spectra: list[Tensor]  # the eigenvalues that `gaussian` holds
    data: Tally
    rows: list[tuple[Inputs, Tensor]]  # evenly spaced, if asked for
    features: list[tuple[Tensor, ...]]  # the same, as the last layer sees them

    def training_outputs(self) -> Iterator[tuple[Outputs, Tensor]]:
        """The posterior's outputs and the checked targets of the rows that were kept."""
        if self.features:
            *summary, targets = joined(self.features)
            yield next(self.gaussian.candidates(summary, [self.gaussian.prior_precision])), targets
        else:
            for inputs, targets in self.rows:
                outputs = self.gaussian.outputs(inputs)
                yield outputs, self.data.likelihood.shaped(targets, outputs.mean, 0)

    def widen(self, factor: float) -> None:
        """Multiply the covariance, which is the inverse of curvature plus prior."""
        for spectrum in self.spectra:
            spectrum /= factor
        self.gaussian.prior_precision /= factor


def laplace(
    net: nn.Module,
    loader: Loader,
    likelihood: Literal["classification", "regression"] = "classification",
    *,
    layers: Literal["last", "all"] = "last",
    structure: Literal["diagonal", "kronecker", "full"] = "kronecker",
    prior_precision: float | None = None,
    noise_sd: float | None = None,
    validation: Loader | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> NetworkPosterior:
    """A Gaussian posterior around a trained network, from one pass over its training data.

    `layers="all"` covers every parameter that requires a gradient. Each has the prior
    Normal(0, 1/`prior_precision`).

    On a `validation` loader, the prior precision is fitted together with a regression's `noise_sd`
    or the temperature of a classifier's logits, unless given. Without one, the prior precision
    maximises the evidence, and the noise comes from an estimate of the error on new rows.

    `temperature` multiplies the covariance. By default it is 1, or less where the training rows
    show that the Gaussian is too wide and none of the settings above is given.
    """
    model = likelihood_named(likelihood, noise_sd)
    check_choice("layers", layers, ["last", "all"])
    check_choice("structure", structure, _STRUCTURES)
    check_positive(prior_precision=prior_precision, temperature=temperature)
    check_loader(loader)
    check_validation(validation, loader)
    regression = likelihood == "regression"
    estimating_noise = regression and noise_sd is None and validation is None
    tempering = all(given is None for given in (prior_precision, noise_sd, validation, temperature))
    kept_rows = KERNEL_SIZE if estimating_noise else TRAINING_ROWS if tempering else 0

    network = Network(net)
    with network.seeded(seed), torch.no_grad():
        fitted = _pass_over(network, loader, model, layers, structure, kept_rows, progress)
        gaussian, data = fitted.gaussian, fitted.data
        error = _held_out_error(net, fitted) if estimating_noise else None
        squared_norm = network.squared_norm()
        tuned = tune(
            fitted.spectra,
            squared_norm,
            data,
            prior_precision,
            error.noise_sd() if error else noise_sd,
        )
        # The noise sd by which the curvature is scaled. Predictions may add another.
        curvature_sd = tuned.noise_sd
        gaussian.prior_precision = tuned.prior_precision * curvature_sd**2
        fitted.widen(curvature_sd**2)

        if tempering and not regression:
            temperature = fitting_temperature(fitted.training_outputs())
        elif tempering and error:
            temperature, _ = error.divided(_mean_variance(fitted))
        temperature = temperature or 1.0
        fitted.widen(temperature)

        logit_temperature = plain_scale = by_output = None
        if validation is not None:
            multiples = _PRIOR_MULTIPLES if prior_precision is None else [1.0]
            priors = [gaussian.prior_precision * multiple for multiple in multiples]
            fixed = noise_sd is not None
            found = validate(gaussian, priors, validation, model, curvature_sd, fixed, progress)
            gaussian.prior_precision, plain_scale = found.setting, found.plain_scale
            if regression:
                by_output = found.output_scales
                fitted.widen(found.scale**2)
                curvature_sd *= found.scale
                if prior_precision is not None:
                    gaussian.prior_precision = prior_precision / temperature
            else:
                logit_temperature = found.scale
        predictive_sd = error.divided(_mean_variance(fitted))[1] if error else curvature_sd
        if estimating_noise and network.width > 1:
            by_output = training_output_scales(data, predictive_sd**2 + _variances(fitted))

    chosen = prior_precision or gaussian.prior_precision * temperature
    spectra = (spectrum * temperature for spectrum in fitted.spectra)
    baseline = Baseline.of(data, noise_sd, plain_scale)
    return NetworkPosterior.of(
        gaussian,
        method="laplace",
        likelihood=likelihood,
        settings={"layers": layers, "structure": structure, "temperature": temperature},
        scales=Scales(
            predictive_sd if regression else None, logit_temperature, baseline, by_output
        ),
        prior_precision=chosen,
        log_evidence=log_evidence(spectra, squared_norm, data, chosen, curvature_sd),
    )


def _pass_over(
    network: Network,
    loader: Loader,
    likelihood: Likelihood,
    layers: str,
    structure: str,
    kept_rows: int,
    progress: bool | None,
) -> _Pass:
    """Gather the curvature. With layers="last", all other layers of `network` are frozen."""
    data = Tally(network, likelihood)
    classification, diagonal = likelihood.name == "classification", structure == "diagonal"
    closed_form = layers == "last" and structure != "full"
    rows: Subsample[tuple[Inputs, Tensor]] = Subsample(kept_rows)
    features: Subsample[tuple[Tensor, ...]] = Subsample(kept_rows)
    gaussian: LastLayer | Linearised
    with progress_bar("Laplace", progress) as report:
        rest = network.labelled(with_progress(loader, report))
        first = next(rest)
        batches: Iterator[tuple[Inputs, Tensor]] = chain([first], rest)
        trial = take_rows(first[0], slice(2), row_count(first[0]))
        if kept_rows and not (closed_form and classification):
            batches = recorded(batches, rows)
        if layers == "last":
            head = find_head(network, trial, classification)
            network.module.requires_grad_(False).get_submodule(head).requires_grad_(True)
        if closed_form:
            outs, ins = cast(nn.Linear, network.module.get_submodule(head)).weight.shape
            _require_memory(network, structure, [(outs, ins + 1, True)], 0)
            kept = features if kept_rows else None
            blocks = [last_layer_curvature(network, head, batches, data, diagonal, kept)]
            gaussian = LastLayer(network, head, blocks[0], 1.0)
        else:
            check_logits(network, likelihood, trial)
            layout = JacobianLayout.of(network, trial, structure == "full")
            shapes = [(part.outs, part.ins, part.is_matrix) for part in layout.parts]
            working = 3 * replace(layout, full=False).entries_per_row
            _require_memory(network, structure, shapes, working)
            blocks = gauss_newton(network, layout, batches, data, diagonal)
            gaussian = Linearised(network, layout, blocks, 1.0, centred=classification)
    spectra = [block.values for block in blocks]
    return _Pass(gaussian, spectra, data, rows.batches, features.batches)


def _held_out_error(net: nn.Module, fitted: _Pass) -> HeldOutError | None:
    """The estimate over all trained layers, or None where the evidence's noise is honest."""
    trained = Network(net)
    trained.thaw_if_frozen()
    if has_few_weights(trained, fitted.data):
        return None
    return held_out_error(trained, fitted.rows, fitted.data)


def _variances(fitted: _Pass) -> Tensor:
    """The posterior variance of each output, averaged over training rows."""
    return torch.cat([outputs.variance() for outputs, _ in fitted.training_outputs()]).mean(0)


def _mean_variance(fitted: _Pass) -> float:
    return float(_variances(fitted).mean())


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

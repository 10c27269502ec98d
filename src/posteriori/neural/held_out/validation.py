"""Fitting a posterior's width, and the noise or the logits' temperature, on held-out rows.

Each method offers a list of settings, from its own approximation to nearly the plain network. For
each one a scale is fitted: a classifier's logits are divided by it, and a regression's predictive
sd is multiplied by it. Temperature scaling is thus one of the candidates.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from posteriori.errors import DataError
from posteriori.neural.held_out.scales import FEWEST_VALUES, OutputScales, output_scales
from posteriori.neural.networks.batches import Inputs, Loader, check_loader, with_progress
from posteriori.neural.networks.network import Network
from posteriori.neural.networks.subsample import Subsample, joined
from posteriori.neural.predictive.likelihoods import Likelihood
from posteriori.neural.predictive.outputs import Drawn, Outputs
from posteriori.neural.predictive.tally import Tally
from posteriori.progress import progress_bar

# Nats over all rows. Settings this close to the best lie within one standard error of it, so the
# rows give no reason to leave the method's own approximation further.
_TOLERATED_LOSS = 0.5
# Rows kept for the search, by the numbers and the outputs that they hold.
_MOST_ROWS = 8192
_FEWEST_ROWS = 1024
_MOST_ENTRIES = 1 << 24
_MOST_OUTPUTS = 1 << 16
# The sd of a Normal(0, sd) prior on the log temperature. Without it, rows that are all classified
# correctly would send the temperature to 0.
_LOG_TEMPERATURE_SD = 1.0
_LOG_TEMPERATURE_RANGE = (-4.0, 8.0)

Setting = TypeVar("Setting")
Setting_contra = TypeVar("Setting_contra", contravariant=True)


class Adjustable(Protocol[Setting_contra]):
    """A posterior whose outputs under many settings follow from one pass over the rows."""

    network: Network

    def summarise(self, inputs: Inputs, settings: Sequence[Setting_contra]) -> tuple[Tensor, ...]:
        """What `candidates` needs, with rows first. It starts with the plain network's outputs."""

    def candidates(
        self, summary: Sequence[Tensor], settings: Sequence[Setting_contra]
    ) -> Iterator[Outputs]:
        """The outputs under each setting."""


class Validated(NamedTuple, Generic[Setting]):
    """The chosen setting and its scale, and the plain network's temperature or noise sd."""

    setting: Setting
    scale: float
    plain_scale: float
    output_scales: OutputScales


@torch.no_grad()
def validate(
    posterior: Adjustable[Setting],
    settings: Sequence[Setting],
    validation: Loader,
    likelihood: Likelihood,
    noise_sd: float,
    fixed_noise: bool,
    progress: bool | None,
) -> Validated[Setting]:
    """The first of `settings` whose held-out log loss is about the least, from one pass."""
    *summary, targets = _summarised(posterior, settings, validation, likelihood, progress)
    fitting_noise = likelihood.name == "regression" and not fixed_noise
    if fitting_noise and targets.numel() < FEWEST_VALUES:
        raise DataError(
            f"validation has {targets.numel()} target values, but the noise needs at least "
            f"{FEWEST_VALUES}. Hold out more rows, or give noise_sd."
        )

    def fit(outputs: Outputs) -> tuple[float, float]:
        if fixed_noise:
            return 1.0, _total_loss(likelihood, outputs, targets, noise_sd)
        return best_scale(likelihood, outputs, targets, noise_sd)

    candidates = posterior.candidates(summary, settings)
    if likelihood.name == "classification":
        candidates = (outputs.coarse() for outputs in candidates)
    losses = [fit(outputs)[1] for outputs in candidates]
    allowed = min(losses) + _TOLERATED_LOSS
    chosen = next(index for index, loss in enumerate(losses) if loss <= allowed)
    outputs = next(islice(posterior.candidates(summary, settings), chosen, None))
    plain_scale, _ = best_scale(likelihood, Drawn(summary[0][None]), targets, 1.0)
    scale, by_output = fit(outputs)[0], None
    if fitting_noise:
        mean, sd = likelihood.predict(outputs, noise_sd)
        by_output = output_scales(((targets - mean) / (scale * sd)).square().mean(0), len(targets))
    return Validated(settings[chosen], scale, plain_scale, by_output)


def best_scale(
    likelihood: Likelihood, outputs: Outputs, targets: Tensor, noise_sd: float
) -> tuple[float, float]:
    """The temperature, or the factor on the predictive sd, and the total log loss that it gives."""
    if likelihood.name == "regression":
        mean, sd = likelihood.predict(outputs, noise_sd)
        scale = float(((targets - mean) / sd).square().mean().sqrt())
        scale = max(scale, torch.finfo(sd.dtype).eps)  # the targets may be fitted exactly
        return scale, float(likelihood.log_loss((mean, scale * sd), targets).sum())

    from scipy.optimize import minimize_scalar

    def loss(log_temperature: float) -> float:
        cooled = outputs.times(math.exp(-log_temperature))
        penalty = (log_temperature / _LOG_TEMPERATURE_SD) ** 2 / 2
        return _total_loss(likelihood, cooled, targets, noise_sd) + penalty

    best = minimize_scalar(loss, bounds=_LOG_TEMPERATURE_RANGE, options={"xatol": 0.005})
    return math.exp(best.x), float(best.fun)


def _total_loss(
    likelihood: Likelihood, outputs: Outputs, targets: Tensor, noise_sd: float
) -> float:
    losses = likelihood.log_loss(likelihood.predict(outputs, noise_sd), targets)
    underflowed = -math.log(torch.finfo(losses.dtype).tiny)
    return float(losses.nan_to_num(posinf=underflowed).sum())


def _summarised(
    posterior: Adjustable[Setting],
    settings: Sequence[Setting],
    validation: Loader,
    likelihood: Likelihood,
    progress: bool | None,
) -> tuple[Tensor, ...]:
    """The summary of evenly spaced rows, and then their checked targets."""
    check_loader(validation)
    tally = Tally(posterior.network, likelihood)
    kept: Subsample[tuple[Tensor, ...]] | None = None
    with progress_bar("Validating", progress) as report:
        for inputs, targets in posterior.network.labelled(with_progress(validation, report)):
            summary = posterior.summarise(inputs, settings)
            kept = kept or Subsample(_affordable_rows(summary))
            kept.add((*summary, tally.add(summary[0], targets)), len(summary[0]))
    return joined(kept.batches if kept else [])


def _affordable_rows(summary: Sequence[Tensor]) -> int:
    entries = sum(part[0].numel() for part in summary)
    affordable = min(_MOST_ENTRIES // entries, _MOST_OUTPUTS // summary[0].shape[1])
    return min(_MOST_ROWS, max(_FEWEST_ROWS, affordable))

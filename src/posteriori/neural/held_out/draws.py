"""The last step of SWAG, SGLD and ensembles: from raw draws to an honest predictive."""

import math
import warnings
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from posteriori.errors import DataError, UnreliableError, UnreliableWarning
from posteriori.neural.gaussian.tempering import TOLERATED_LOSS
from posteriori.neural.held_out.error import KERNEL_SIZE, has_few_weights, held_out_error
from posteriori.neural.held_out.scales import Baseline, Scales, training_output_scales
from posteriori.neural.held_out.validation import validate
from posteriori.neural.networks.batches import Inputs, Loader
from posteriori.neural.networks.network import Network
from posteriori.neural.networks.subsample import Subsample, recorded
from posteriori.neural.predictive.tally import Tally
from posteriori.neural.sampling.draws import Blend, WeightDraws

# Tried on validation rows, nearest to the raw draws first. The last is all but the plain network.
_BLENDS = [
    Blend(shift, spread)
    for shift in (1, 2 / 3, 1 / 3, 0)
    for spread in (1, 2, 0.5, 4, 0.25, 8, 0.1, 0.01)
]
# Shares of the way from the plain network to the draws that are tried on training rows, in order.
_SHARES = [0.75**power for power in range(16)]
# Nats a row by which draws may fit the training rows better. Even a slight gain there can cost a
# network that was stopped early several times as much on new rows.
_TOLERATED_GAIN = 0.0005
# Nats a row by which a fit is far worse; for regression, errors half as large again.
_FAR_WORSE = 0.4


class Finishing(NamedTuple):
    """What a sampling method knows when its draws are made."""

    draws: WeightDraws
    loader: Loader
    before: Tally  # of the network given
    remedy: str  # for draws that fit badly
    trained: Network  # weights at which to linearise
    sampled_noise_sd: float | None = None
    # Without validation rows, which of the two a classifier's draws are kept from.
    guard: Literal["underfitting", "overfitting"] | None = None


class _TrainingFit(NamedTuple):
    tally: Tally  # of the predictive mean, or the log of the predictive probabilities
    model_variances: Tensor  # of each output, averaged over the rows
    rows: list[tuple[Inputs, Tensor]]

    @property
    def model_variance(self) -> float:
        return float(self.model_variances.mean())


@torch.no_grad()
def finish(
    run: Finishing, validation: Loader | None, noise_sd: float | None, progress: bool | None
) -> Scales:
    """Set the draws' blend, and find the noise or the temperature. `noise_sd` is the user's."""
    draws, likelihood = run.draws, run.before.likelihood
    regression = likelihood.name == "regression"
    if run.guard and not regression and validation is None:
        draws.blend = _contraction(run)
    fit = _training_fit(run)
    if validation is None:
        _warn_if_far_worse(run.before, fit.tally, run.remedy)
        baseline = Baseline.of(run.before, noise_sd, None)
        if regression and noise_sd is None:
            noise_sd = _estimated_noise(run, fit)
            variances = noise_sd**2 + draws.blend.spread**2 * fit.model_variances
            return Scales(noise_sd, None, baseline, training_output_scales(fit.tally, variances))
        return Scales(noise_sd, None, baseline)

    # Blends are in proportion to this first guess of the noise, and are rescaled with it.
    guess = noise_sd or math.sqrt(2 * fit.tally.loss / fit.tally.values + fit.model_variance) or 1.0
    found = validate(draws, _BLENDS, validation, likelihood, guess, noise_sd is not None, progress)
    baseline = Baseline.of(run.before, noise_sd, found.plain_scale)
    if regression:
        draws.blend = Blend(found.setting.shift, found.setting.spread * found.scale)
        return Scales(guess * found.scale, None, baseline, found.output_scales)
    draws.blend = found.setting
    return Scales(None, found.scale, baseline)


def _estimated_noise(run: Finishing, fit: _TrainingFit) -> float:
    """The noise that, with the spread of the draws, gives the estimated error on new rows."""
    if run.sampled_noise_sd and has_few_weights(run.trained, fit.tally):
        return run.sampled_noise_sd
    factor, noise_sd = held_out_error(run.trained, fit.rows, fit.tally).divided(fit.model_variance)
    run.draws.blend = Blend(1.0, math.sqrt(factor))
    return noise_sd


def _contraction(run: Finishing) -> Blend:
    """The least pull towards the plain network that keeps the training loss near its own.

    Draws that fit worse are too far apart. Draws that fit better have gone on learning, undoing
    early stopping, so their mean is moved back and their spread is kept.
    """
    draws, likelihood = run.draws, run.before.likelihood
    underfitting = run.guard == "underfitting"
    blends = [Blend(share, share if underfitting else 1.0) for share in _SHARES]
    tally, losses = Tally(draws.network, likelihood), [0.0] * len(blends)
    for inputs, targets in draws.network.labelled(run.loader):
        summary = draws.summarise(inputs, blends)
        labels = tally.add(summary[0], targets)
        for index, outputs in enumerate(draws.candidates(summary, blends)):
            losses[index] += float(likelihood.log_loss((outputs.probabilities(),), labels).sum())
    tolerated = TOLERATED_LOSS if underfitting else _TOLERATED_GAIN
    for blend, loss in zip(blends, losses, strict=True):
        gap = loss - tally.loss if underfitting else tally.loss - loss
        if gap <= tolerated * tally.rows:
            return blend
    return blends[-1]


def _training_fit(run: Finishing) -> _TrainingFit:
    network, likelihood = run.draws.network, run.before.likelihood
    regression = likelihood.name == "regression"
    tally, variances = Tally(network, likelihood), torch.zeros(())
    kept: Subsample[tuple[Inputs, Tensor]] = Subsample(KERNEL_SIZE)
    batches = network.labelled(run.loader)
    try:
        for inputs, targets in recorded(batches, kept) if regression else batches:
            outputs = run.draws.outputs(inputs)
            averaged = outputs.mean if regression else outputs.probabilities().clamp(1e-30).log()
            tally.add(averaged, targets)
            variances = variances + outputs.variance().sum(0)
    except DataError as error:  # the same rows passed their checks under the given weights
        raise UnreliableError(f"The weights diverged. {run.remedy}") from error
    return _TrainingFit(tally, variances / tally.rows, kept.batches)


def _warn_if_far_worse(before: Tally, after: Tally, remedy: str) -> None:
    if before.likelihood.name == "regression":
        was, now = (math.sqrt(2 * tally.loss / tally.values) for tally in (before, after))
        measure, worse = "error", now > math.exp(_FAR_WORSE) * was
    else:
        was, now = (tally.loss / tally.rows for tally in (before, after))
        measure, worse = "log loss", now > was + _FAR_WORSE
    if worse:
        warnings.warn(
            f"The result's {measure} on the training data is {now:.3g}, against {was:.3g} for the "
            f"network given. Check it on held-out data with evaluate(). {remedy}",
            UnreliableWarning,
            stacklevel=5,  # this function, finish, its decorator and the method
        )

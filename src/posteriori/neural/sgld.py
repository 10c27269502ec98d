"""Stochastic-gradient Langevin dynamics (Welling and Teh 2011), preconditioned and in cycles.

    θ += εM ∇log posterior + sqrt(2εM) z

M is the inverse of the curvature's diagonal. It is measured between cycles and fixed within one,
so no term for its derivative is missing. Each cycle starts near the largest stable step, which
explores, and gives its draw after the step has fallen to where the bias from step size and from
gradient noise is slight. The fall is geometric, so that every scale of curvature has equal time
to settle.
"""

import math
from collections.abc import Sized
from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from posteriori.errors import ModelError, UnreliableError
from posteriori.neural.held_out.draws import Finishing, finish
from posteriori.neural.networks.batches import Loader, check_validation
from posteriori.neural.networks.network import Network
from posteriori.neural.posterior import NetworkPosterior
from posteriori.neural.predictive.likelihoods import likelihood_named
from posteriori.neural.predictive.tally import Tally, tally
from posteriori.neural.sampling.draws import WeightDraws
from posteriori.neural.sampling.training import Trainer, check_rereadable
from posteriori.neural.settings import check_counts, check_positive
from posteriori.progress import progress_bar

_FIRST_STEP = 0.5  # times 1 / the largest curvature; the dynamics are stable below 2
_LAST_EPOCH_STEP = 0.15  # the same, summed over the steps of a cycle's last epoch
_FEWEST_BATCHES = 5  # a shorter epoch is repeated, or the step would fall too fast to settle
_PROBE_BATCHES = 8
_DAMPING = 0.001
_PRIOR_WIDTH = 3  # a prior only as wide as the trained weights pulls them in, and underfits
_MOST_RETRIES = 8


class Chain:
    """The state of the sampler between cycles."""

    def __init__(
        self, trainer: Trainer, rows: int, prior_precision: float, temperature: float
    ) -> None:
        self.trainer, self.rows = trainer, rows
        self.prior_precision, self.temperature = prior_precision, temperature
        self.diagonal: Tensor | None = None  # of the mean loss's curvature
        self.stiffest = torch.randn_like(trainer.theta)
        self.first_step = _FIRST_STEP
        self.first_norm = float(trainer.theta.square().sum())

    def advance(self, epochs: int, noise_sd: float) -> None:
        """Run one cycle, again with smaller steps if it diverges."""
        theta, weight = self.trainer.theta, self.rows / noise_sd**2
        metric = 1 / (weight * self._damped_diagonal() + self.prior_precision)
        largest = weight * self.trainer.sharpness(metric.sqrt(), self.stiffest, _PROBE_BATCHES)
        metric /= largest + self.prior_precision * float(metric.max())
        start = theta.clone()
        for _ in range(_MOST_RETRIES):
            if self._cycle(epochs, metric, weight):
                return
            theta.copy_(start)
            self.first_step /= 2
        raise UnreliableError(
            "SGLD diverged even at small steps. Standardise the inputs, or raise prior_precision."
        )

    def _damped_diagonal(self) -> Tensor:
        """Squared gradients along random probes estimate the diagonal without bias."""
        trainer = self.trainer
        total, rows = torch.zeros_like(trainer.theta), 0
        with trainer.network.differentiable():
            for inputs in trainer.some_inputs(_PROBE_BATCHES):
                outputs = trainer.network(inputs)
                probe = trainer.likelihood.probes(outputs.detach(), 1)[0]
                total += trainer.gradient(outputs, probe).square_()
                rows += len(outputs)
        total /= rows
        self.diagonal = total if self.diagonal is None else self.diagonal.lerp_(total, 0.3)
        # A unit that is dead now has no curvature, but will have once a step wakes it.
        damped = self.diagonal.clone()
        for layer in trainer.split(damped):
            layer += _DAMPING * layer.mean()
        return damped

    def _cycle(self, epochs: int, metric: Tensor, weight: float) -> bool:
        """Take the steps, and say whether they stayed stable."""
        trainer, theta = self.trainer, self.trainer.theta
        batches = trainer.data.batches
        epochs *= math.ceil(_FEWEST_BATCHES / batches)
        last_step = min(self.first_step, _LAST_EPOCH_STEP / max(batches, _FEWEST_BATCHES))
        fall = (last_step / self.first_step) ** (1 / max(1, epochs * batches - 1))
        step, root = self.first_step, metric.sqrt()
        with trainer.network.differentiable():
            for _ in range(epochs):
                total = theta.new_zeros(())
                for inputs, targets in trainer.epoch():
                    loss = trainer.loss(inputs, targets)
                    total += loss.detach()
                    gradient = trainer.gradient(loss)
                    gradient.mul_(weight).add_(theta, alpha=self.prior_precision)
                    theta.addcmul_(metric, gradient, value=-step)
                    noise = math.sqrt(2 * step * self.temperature)
                    theta.addcmul_(root, torch.randn_like(theta), value=noise)
                    step = max(last_step, step * fall)
                if not self._plausible(float(total) / batches, weight):
                    return False
        return True

    def _plausible(self, mean_loss: float, weight: float) -> bool:
        """Whether an epoch's loss can come from sampling, and not from steps that overshoot.

        The negative log likelihood may exceed its first value by what the prior has gained, and
        by about a half for each target value; the bound is several times that.
        """
        data, norm = self.trainer.data, float(self.trainer.theta.square().sum())
        gained = self.prior_precision * max(0, self.first_norm - norm) / 2
        bound = 2 * (weight * data.loss / data.rows + gained)
        bound += max(1, self.temperature) * (2 * data.values + 20)
        return math.isfinite(norm) and weight * mean_loss < bound


def sgld(
    net: nn.Module,
    loader: Loader,
    likelihood: Literal["classification", "regression"] = "classification",
    *,
    draws: int = 30,
    epochs_per_draw: int = 8,
    prior_precision: float | None = None,
    noise_sd: float | None = None,
    temperature: float | None = None,
    validation: Loader | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> NetworkPosterior:
    """Sample weights from a trained start, choosing the step size from the curvature.

    The prior is Normal(0, 1/`prior_precision`), by default three times as wide as the trained
    weights. A regression's `noise_sd` is sampled too unless given. A `temperature` below 1 sharpens
    the posterior. By default it is 1, and a classifier's draws are then pulled towards the network
    given until they fit the training rows about as well. Dropout is off and batch-norm statistics
    are fixed, so the target is one model.

    On a `validation` loader, the draws' spread and the noise or the logits' temperature are fitted.
    """
    model = likelihood_named(likelihood, noise_sd)
    check_counts(2, draws=draws)
    check_counts(1, epochs_per_draw=epochs_per_draw)
    check_positive(prior_precision=prior_precision, temperature=temperature)
    check_rereadable(loader)
    check_validation(validation, loader)
    guarded, temperature = temperature is None, temperature or 1.0
    network = Network(net)
    warm_up = max(2, draws // 10)
    with network.seeded(seed), network.without_autocast(), progress_bar("SGLD", progress) as report:
        result = WeightDraws.reserve(network, draws, "draws", 12)
        data = tally(network, model, loader)
        trainer = Trainer(network, loader, data)
        if prior_precision is None:
            if not trainer.theta.any():
                raise ModelError("The weights are all zero. Train them, or give prior_precision.")
            prior_precision = 1 / (_PRIOR_WIDTH**2 * float(trainer.theta.square().mean()))
        chain = Chain(trainer, _all_rows(loader, data), prior_precision, temperature)
        sampling_noise, variances = likelihood == "regression" and noise_sd is None, []
        for index in range(-warm_up, draws):
            if sampling_noise:
                variances.append(_noise_variance(tally(trainer.network, model, loader)))
            chain.advance(epochs_per_draw, math.sqrt(variances[-1]) if variances else noise_sd or 1)
            if index >= 0:
                result.record(index, trainer.network.module)
            report((warm_up + index + 1) / (warm_up + draws))
        sampled_sd = math.sqrt(sum(variances[warm_up:]) / draws) if sampling_noise else None
        remedy = "Give a temperature below 1, such as 0.1."
        run = Finishing(
            result, loader, data, remedy, network, sampled_sd, "underfitting" if guarded else None
        )
        scales = finish(run, validation, noise_sd, progress)
    settings = {"draws": draws, "epochs_per_draw": epochs_per_draw, "temperature": temperature}
    return NetworkPosterior.of(result, "sgld", likelihood, settings, scales, prior_precision)


def _all_rows(loader: Loader, data: Tally) -> int:
    """drop_last leaves other rows out of each epoch, and all of them inform the posterior."""
    if isinstance(loader, DataLoader) and loader.drop_last and isinstance(loader.sampler, Sized):
        return len(loader.sampler)
    return data.rows


def _noise_variance(data: Tally) -> float:
    """A Gibbs draw under the prior 1/σ: σ² = SSE / χ²."""
    chi_squared = torch.distributions.Chi2(float(data.values)).sample()
    return data.residual_sd() ** 2 * data.values / float(chi_squared)

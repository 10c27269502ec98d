"""What outputs say about targets: losses, their curvature, predictions and scores."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from posteriori import calibration
from posteriori.errors import DataError, ModelError
from posteriori.neural.predictive.outputs import Outputs, as_logits
from posteriori.neural.settings import check_choice, check_positive

NoiseSd = float | Tensor  # for all outputs, or for each


class MeanAndSd(NamedTuple):
    """A regression's predictive mean and standard deviation, each shaped (rows, outputs)."""

    mean: Tensor
    sd: Tensor


class Uncertainty(NamedTuple):
    """total = noise + model. More data would shrink `model`, but not `noise`.

    For classification these are entropies in nats, one per row, and `model` is the mutual
    information of label and weights. For regression they are variances, shaped (rows, outputs).
    """

    total: Tensor
    noise: Tensor
    model: Tensor


class Likelihood(ABC):
    """`loss` and its curvature H, in the outputs of one row, are for a noise sd of 1."""

    name: str

    @abstractmethod
    def shaped(self, targets: Tensor, outputs: Tensor, first_row: int) -> Tensor:
        """Checked targets, in the form that `loss` takes."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The negative log likelihood summed over rows, without its constant."""

    @abstractmethod
    def root_times(self, outputs: Tensor, z: Tensor) -> Tensor:
        """Rz for each row, where H = RR'."""

    @abstractmethod
    def curvature_times(self, outputs: Tensor, v: Tensor) -> Tensor:
        """Hv for each row."""

    @abstractmethod
    def curvature_diagonal(self, outputs: Tensor) -> Tensor:
        """The diagonal of H for each row."""

    @abstractmethod
    def curvature_sum(self, outputs: Tensor) -> Tensor:
        """H summed over rows."""

    @abstractmethod
    def predict(self, outputs: Outputs, noise_sd: NoiseSd) -> tuple[Tensor, ...]:
        """The posterior predictive: (probabilities,) or (mean, sd)."""

    @abstractmethod
    def uncertainty(self, outputs: Outputs, noise_sd: NoiseSd) -> Uncertainty: ...

    @abstractmethod
    def risk(self, outputs: Outputs, noise_sd: NoiseSd) -> Tensor:
        """The expected loss of the best answer for each row."""

    @abstractmethod
    def log_loss(self, predictive: tuple[Tensor, ...], targets: Tensor) -> Tensor:
        """-log p(target) for each target value, from the result of `predict`."""

    @abstractmethod
    def scores(self, predictive: tuple[Tensor, ...], targets: Tensor) -> dict[str, float]: ...

    def probes(self, outputs: Tensor, count: int) -> Tensor:
        """`count` random vectors for each row, whose outer products sum to H on average."""
        signs = torch.randint(2, (count, *outputs.shape), device=outputs.device) * 2 - 1
        return self.root_times(outputs, signs.to(outputs.dtype)) / math.sqrt(count)


class Classification(Likelihood):
    """A softmax over logits: H = diag(p) - pp'. One output is a logistic model, H = p(1 - p)."""

    name = "classification"

    def shaped(self, targets: Tensor, outputs: Tensor, first_row: int) -> Tensor:
        if targets.numel() != len(outputs):
            raise DataError(
                f"A batch of {len(outputs)} rows has targets shaped {tuple(targets.shape)}. Give "
                "one class number per row; for one-hot targets that is targets.argmax(1)."
            )
        targets, classes = targets.flatten(), max(2, outputs.shape[1])
        labels = targets.long()
        need = f"must be a class number from 0 to {classes - 1}. For amounts, use 'regression'"
        bad = (labels != targets) | (labels < 0) | (labels >= classes)
        _refuse_rows(bad, targets, first_row, "The target", need)
        return labels

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(as_logits(outputs), targets, reduction="sum")

    def root_times(self, outputs: Tensor, z: Tensor) -> Tensor:
        if outputs.shape[1] == 1:
            return self.curvature_diagonal(outputs).sqrt() * z
        p = outputs.softmax(1)
        scaled = p.sqrt() * z
        return scaled - p * scaled.sum(-1, keepdim=True)

    def curvature_times(self, outputs: Tensor, v: Tensor) -> Tensor:
        if outputs.shape[1] == 1:
            return self.curvature_diagonal(outputs) * v
        p = outputs.softmax(1)
        return p * (v - (p * v).sum(1, keepdim=True))

    def curvature_diagonal(self, outputs: Tensor) -> Tensor:
        if outputs.shape[1] == 1:
            return outputs.sigmoid() * (-outputs).sigmoid()
        p = outputs.softmax(1)
        return p * (1 - p)

    def curvature_sum(self, outputs: Tensor) -> Tensor:
        p = outputs.softmax(1)
        total = (p.T @ p).neg_()
        total.diagonal().copy_(self.curvature_diagonal(outputs).sum(0))
        return total

    def predict(self, outputs: Outputs, noise_sd: NoiseSd) -> tuple[Tensor, ...]:
        return (outputs.probabilities(),)

    def uncertainty(self, outputs: Outputs, noise_sd: NoiseSd) -> Uncertainty:
        count, p_sum, entropy_sum = 0, outputs.mean.new_zeros(()), outputs.mean.new_zeros(())
        for block in outputs.draws():
            p = as_logits(block).softmax(1)
            count, p_sum = count + p.shape[2], p_sum + p.sum(2)
            entropy_sum = entropy_sum + torch.special.entr(p).sum((1, 2))
        total = torch.special.entr(p_sum / count).sum(1)
        noise = torch.minimum(entropy_sum / count, total)
        return Uncertainty(total, noise, total - noise)

    def risk(self, outputs: Outputs, noise_sd: NoiseSd) -> Tensor:
        return 1 - outputs.probabilities().amax(1)

    def log_loss(self, predictive: tuple[Tensor, ...], targets: Tensor) -> Tensor:
        return -predictive[0].gather(1, targets[:, None]).log()

    def scores(self, predictive: tuple[Tensor, ...], targets: Tensor) -> dict[str, float]:
        probs, labels = predictive[0].numpy(), targets.numpy()
        measures = (calibration.accuracy, calibration.log_loss, calibration.brier)
        bins = calibration.reliability(probs, labels)
        found = {measure.__name__: measure(probs, labels) for measure in measures}
        return found | {"ece": bins.ece, "ece_by_chance": bins.floor}


class Regression(Likelihood):
    """Independent Gaussian noise on every output, taken to be of one size in fitting: H = I."""

    name = "regression"

    def shaped(self, targets: Tensor, outputs: Tensor, first_row: int) -> Tensor:
        if targets.squeeze().shape != outputs.squeeze().shape:
            raise DataError(
                f"A batch has outputs shaped {tuple(outputs.shape)} and targets shaped "
                f"{tuple(targets.shape)}. Regression needs one target for each output."
            )
        targets = targets.reshape(outputs.shape).to(outputs.dtype)
        need = "must be finite. Correct or drop that row"
        _refuse_rows(~targets.isfinite(), targets, first_row, "The target", need)
        return targets

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum() / 2

    def root_times(self, outputs: Tensor, z: Tensor) -> Tensor:
        return z

    def curvature_times(self, outputs: Tensor, v: Tensor) -> Tensor:
        return v

    def curvature_diagonal(self, outputs: Tensor) -> Tensor:
        return torch.ones_like(outputs)

    def curvature_sum(self, outputs: Tensor) -> Tensor:
        return outputs.new_full(outputs.shape[1:], len(outputs)).diag()

    def predict(self, outputs: Outputs, noise_sd: NoiseSd) -> tuple[Tensor, ...]:
        return outputs.mean, (outputs.variance() + noise_sd**2).sqrt()

    def uncertainty(self, outputs: Outputs, noise_sd: NoiseSd) -> Uncertainty:
        model = outputs.variance()
        noise = torch.zeros_like(model) + noise_sd**2
        return Uncertainty(noise + model, noise, model)

    def risk(self, outputs: Outputs, noise_sd: NoiseSd) -> Tensor:
        return (outputs.variance() + noise_sd**2).mean(1).sqrt()

    def log_loss(self, predictive: tuple[Tensor, ...], targets: Tensor) -> Tensor:
        mean, sd = predictive
        return ((targets - mean) / sd).square() / 2 + sd.log() + math.log(2 * math.pi) / 2

    def scores(self, predictive: tuple[Tensor, ...], targets: Tensor) -> dict[str, float]:
        mean, sd = predictive
        inside = calibration.coverage(calibration.pit(targets, mean, sd), [0.5, 0.95]).observed
        return {
            "rmse": float((targets - mean).square().mean().sqrt()),
            "log_loss": float(self.log_loss(predictive, targets).mean()),
            "coverage_50": float(inside[0]),
            "coverage_95": float(inside[1]),
        }


_LIKELIHOODS = {kind.name: kind for kind in (Classification(), Regression())}


def likelihood_named(name: str, noise_sd: float | None = None) -> Likelihood:
    """The likelihood that a user asked for."""
    check_choice("likelihood", name, _LIKELIHOODS)
    check_positive(noise_sd=noise_sd)
    if noise_sd is not None and name != "regression":
        raise ModelError("noise_sd applies only to likelihood='regression'.")
    return _LIKELIHOODS[name]


def check_finite(outputs: Tensor, first_row: int) -> None:
    """Refuse outputs that are not numbers."""
    need = "must be finite. Check that row's inputs and the weights"
    _refuse_rows(~outputs.isfinite(), outputs, first_row, "The network's output", need)


def _refuse_rows(bad: Tensor, values: Tensor, first_row: int, what: str, need: str) -> None:
    if bad.any():
        where = tuple(bad.nonzero()[0].tolist())
        raise DataError(
            f"{what} is {values[where].item():g} in row {first_row + where[0]} (counting from 0, "
            f"in the order of the batches), but {need}."
        )

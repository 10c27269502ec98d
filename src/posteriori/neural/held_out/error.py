"""A regression network's error on new rows, estimated from its training rows alone.

Linearised in its weights, the network is a ridge regression with the kernel K = JJ'. Leave-one-out
with the mean leverage (generalised cross-validation) then gives

    held-out rms error = training rms error / (1 - s),    s = Σ k/(k + λ) / n,

over K's eigenvalues k. The ridge λ that training amounts to is unknown, and is bracketed:

- The ridge that leaves the network's own training error gives too small an error, since the
  features J were themselves learnt from these rows.
- The ridge that maximises the evidence gives too large an error, since it counts directions that
  training has not reached.

The estimate is the geometric mean of the two.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from posteriori.errors import UnreliableError
from posteriori.neural.gaussian.blocks import Factors
from posteriori.neural.gaussian.linearised import JacobianLayout
from posteriori.neural.networks import memory
from posteriori.neural.networks.batches import Inputs
from posteriori.neural.networks.network import Network, row_count
from posteriori.neural.predictive.tally import Tally

# Target values in the kernel, whose eigenvalues take cubic time. A subsample of more rows errs
# towards the larger error of a network trained on that subsample.
KERNEL_SIZE = 1024
# Numbers in all gradients that are held at once: 1 GB in double precision.
_MOST_ENTRIES = 1 << 27
# Weights per target value, up to which overfitting understates the error by at most a tenth.
_FEW_WEIGHTS = 0.1
# The larger estimate over the smaller. Beyond this the network has all but memorised its rows.
_WIDEST_BRACKET = 6.0
_LOG_RIDGE_RANGE = (-30.0, 10.0)  # relative to the largest eigenvalue
_BISECTIONS = 30
_REMEDY = "Pass held-out rows as validation=, or give noise_sd."


class HeldOutError(NamedTuple):
    """The rms error on new rows, and the mean leverage s, which is the share due to the weights."""

    rms: float
    leverage: float

    def noise_sd(self) -> float:
        """The noise under which a linear model would have this error."""
        return self.rms * math.sqrt(1 - self.leverage)

    def divided(self, model_variance: float) -> tuple[float, float]:
        """A factor on the posterior's variance, and the noise sd that makes up the rest.

        `model_variance` is the mean over training rows. An approximation can put it far above the
        share of the error that leverage allows, and is then narrowed.
        """
        allowed = self.leverage * self.rms**2
        factor = 1.0 if model_variance <= allowed else allowed / model_variance
        return factor, math.sqrt(self.rms**2 - factor * model_variance)


def has_few_weights(network: Network, data: Tally) -> bool:
    """Whether the training rows are so many that their residuals show the noise."""
    return _weight_count(network) <= _FEW_WEIGHTS * data.values


def held_out_error(
    network: Network, rows: Sequence[tuple[Inputs, Tensor]], data: Tally
) -> HeldOutError:
    """The estimate for predictions with the training error in `data`, from a subsample of rows.

    The weights that count as learnt from these rows are those that require a gradient.
    """
    training_rms = data.residual_sd()
    most_leverage = _weight_count(network) / data.values
    if has_few_weights(network, data):
        return HeldOutError(training_rms / (1 - most_leverage), most_leverage)
    kernel, targets = _kernel(network, rows)
    eigenvalues, vectors = torch.linalg.eigh(kernel)
    eigenvalues, squares = eigenvalues.clamp(min=0), (targets @ vectors).square()
    squared_norm = sum(
        float(p.detach().float().square().sum()) for p in network.trainable().values()
    )

    def leverage(ridge: float) -> float:
        return float((eigenvalues / (eigenvalues + ridge)).mean())

    def fits_worse(ridge: float) -> bool:
        return float((squares * (ridge / (eigenvalues + ridge)) ** 2).mean()) > training_rms**2

    def above_evidence(ridge: float) -> bool:
        """MacKay's ridge is δσ², with δ = ns/|θ|² and σ² = mean squared error/(1 - s)."""
        share = leverage(ridge)
        return ridge * squared_norm * (1 - share) > len(targets) * share * training_rms**2

    largest = float(eigenvalues[-1]) or 1.0
    low, high = sorted(
        1 - min(most_leverage, leverage(_least_ridge(holds, largest)))
        for holds in (fits_worse, above_evidence)
    )
    if high > _WIDEST_BRACKET * low or high < _WIDEST_BRACKET**-2:
        raise UnreliableError(
            f"The network all but memorises its training rows, so their error of "
            f"{training_rms:.3g} does not show its error on new rows. {_REMEDY}"
        )
    unexplained = math.sqrt(low * high)
    return HeldOutError(training_rms / unexplained, 1 - unexplained)


def _weight_count(network: Network) -> int:
    return sum(weight.numel() for weight in network.trainable().values())


def _least_ridge(holds: Callable[[float], bool], unit: float) -> float:
    """Where a condition starts to hold, by bisection."""
    low, high = _LOG_RIDGE_RANGE
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(unit * math.exp(middle)) else (middle, high)
    return unit * math.exp(high)


def _kernel(network: Network, rows: Sequence[tuple[Inputs, Tensor]]) -> tuple[Tensor, Tensor]:
    """JJ' for some outputs of each row, and their centred targets, both on the CPU."""
    layout = JacobianLayout.of(network, rows[0][0], full=False)
    targets = torch.cat([y.reshape(-1, layout.outputs).cpu().double() for _, y in rows])
    per_row = min(layout.outputs, max(1, KERNEL_SIZE // len(targets)))
    entries = per_row * len(targets) * layout.row_entries
    if entries > _MOST_ENTRIES:
        raise UnreliableError(
            f"Training rows understate a network's error, and with {_weight_count(network):,} "
            f"weights this one is too large to estimate by how much. {_REMEDY} If only some "
            "layers were trained on these rows, freeze the others with requires_grad_(False)."
        )
    needed = 2 * entries * network.precise.itemsize
    memory.require(needed, network.device, "Estimating the noise", {"validation=": 0})

    # Rows take their outputs in turn, so that each output is met equally often.
    chosen = torch.arange(len(targets) * per_row).reshape(-1, per_row).T % layout.outputs
    by_chunk, done = [], 0
    for inputs, _ in rows:
        for chunk in layout.chunks(inputs):
            outputs = chosen[:, done : done + row_count(chunk)]
            done += row_count(chunk)
            directions = torch.nn.functional.one_hot(outputs, layout.outputs)
            by_chunk.append(layout.gradients(network, chunk, directions.to)[1])
    kernel = torch.zeros(chosen.numel(), chosen.numel(), dtype=torch.float64)
    for part in zip(*by_chunk, strict=True):
        kernel += _gram(part).cpu()
    return kernel, (targets - targets.mean(0)).T.gather(0, chosen).flatten()


def _gram(chunks: Sequence[Factors]) -> Tensor:
    """Inner products of the gradients for one matrix of weights."""
    if any(chunk.a.shape[1] > 1 for chunk in chunks):
        gradients = torch.cat([chunk.multiplied().flatten(2) for chunk in chunks], 1).flatten(0, 1)
        return gradients @ gradients.T
    g = torch.cat([chunk.g[:, :, 0] for chunk in chunks], 1)
    a = torch.cat([chunk.a[:, 0] for chunk in chunks])
    directions, g = len(g), g.flatten(0, 1)
    return (g @ g.T) * (a @ a.T).tile(directions, directions)

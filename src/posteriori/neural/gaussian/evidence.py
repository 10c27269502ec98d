"""The Laplace evidence, and the prior precision and noise that maximise it (MacKay 1992).

With curvature eigenvalues λ, prior precision δ and noise precision β (1 for classification),

    log evidence = log likelihood - δ|θ|²/2 - Σ log(1 + βλ/δ)/2.

At its maximum δ = γ/|θ|² and β = (N - γ)/SSE, where γ = Σ βλ/(βλ + δ) counts the directions that
the data determine. Both depend on the ratio β/δ alone, so one equation in it settles them.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from posteriori.calibration.roots import increasing_root
from posteriori.errors import ModelError
from posteriori.neural.predictive.tally import Tally


class Tuned(NamedTuple):
    """The settings to use. `noise_sd` is 1 for classification."""

    prior_precision: float
    noise_sd: float


def tune(
    spectra: list[Tensor],
    squared_norm: float,
    data: Tally,
    prior_precision: float | None,
    noise_sd: float | None,
) -> Tuned:
    """Maximise the evidence over whichever of the two settings is None."""
    regression = data.likelihood.name == "regression"
    fixed_beta = None if regression and noise_sd is None else (noise_sd or 1.0) ** -2
    trace = sum(float(spectrum.sum()) for spectrum in spectra)
    if prior_precision is None and not squared_norm * trace > 0:
        raise ModelError(
            "The evidence has no maximum, because the weights or their curvature are all zero. "
            "Train the network first, or give prior_precision."
        )
    first_beta = fixed_beta or data.residual_sd() ** -2

    def settings_at(log_ratio: float) -> tuple[float, float, float]:
        """δ and β by the equations above, and the slope of log(δ/β) in the log ratio."""
        gamma = growth = 0.0
        for spectrum in spectra:
            share = spectrum / (spectrum + math.exp(-log_ratio))
            gamma += float(share.sum())
            growth += float(torch.dot(share.flatten(), 1 - share.flatten()))
        left = data.values - gamma
        delta = prior_precision or gamma / squared_norm
        beta = fixed_beta or left / (2 * data.loss)
        slope = (0 if prior_precision else 1 / gamma) + (0 if fixed_beta or left <= 0 else 1 / left)
        return delta, beta, growth * slope

    def imbalance(log_ratio: float) -> tuple[float, float]:
        delta, beta, slope = settings_at(log_ratio)
        return (log_ratio + math.log(delta / beta), 1 + slope) if beta > 0 else (math.inf, 0.0)

    delta, beta = prior_precision or 1.0, first_beta
    if prior_precision is None or fixed_beta is None:
        log_ratio = increasing_root(imbalance, math.log(beta / delta), tolerance=1e-7)
        delta = settings_at(log_ratio)[0]
        beta = fixed_beta or delta * math.exp(log_ratio)
    return Tuned(delta, noise_sd or beta**-0.5)


def log_evidence(
    spectra: Iterable[Tensor],
    squared_norm: float,
    data: Tally,
    prior_precision: float,
    noise_sd: float,
) -> float:
    """The log evidence, given the values βλ."""
    total = -data.loss / noise_sd**2 - prior_precision * squared_norm / 2
    total -= sum(float((spectrum / prior_precision).log1p_().sum()) for spectrum in spectra) / 2
    if data.likelihood.name == "regression":
        total -= data.values * math.log(2 * math.pi * noise_sd**2) / 2
    return total

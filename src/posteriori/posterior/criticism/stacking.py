"""Stacking: the mixture of models that predicts held-out rows best, and predictions from it.

Yao, Vehtari, Simpson and Gelman (2018), Bayesian Analysis 13(3).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.posterior.arguments import Seed
from posteriori.posterior.criticism.findings import Findings
from posteriori.posterior.criticism.scores import HeldFit
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.streaming import Stream
from posteriori.posterior.marginals.tails import Tails
from posteriori.posterior.prediction import several
from posteriori.posterior.prediction.answers.scales import scale_of
from posteriori.posterior.prediction.targets import outcome

# A smaller weight is the optimiser's rounding, and counts as 0.
_LEAST_WEIGHT = 1e-6
# The search stops when the mean log density of a row gains less than this.
_TOLERANCE = 1e-13


def stacking_weights(pointwise: FloatArray, counts: FloatArray) -> FloatArray:
    """The w on the simplex that maximises Σ_i counts_i log Σ_k w_k exp(pointwise[k, i])."""
    from scipy.optimize import minimize

    logs = np.nan_to_num(pointwise, nan=-np.inf, neginf=-np.inf)
    is_possible = np.isfinite(logs.max(0))
    densities = np.exp(logs[:, is_possible] - logs[:, is_possible].max(0))
    shares = counts[is_possible] / counts.sum()

    def loss(weights: FloatArray) -> tuple[float, FloatArray]:
        mixed = np.maximum(weights @ densities, np.finfo(float).tiny ** 0.5)
        return float(-shares @ np.log(mixed)), -densities @ (shares / mixed)

    size = len(pointwise)
    total = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}
    weights = minimize(
        loss,
        np.full(size, 1 / size),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * size,
        constraints=total,
        options={"ftol": _TOLERANCE, "maxiter": 1000},
    ).x
    weights[weights < _LEAST_WEIGHT] = 0
    return np.asarray(weights / weights.sum())


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Findings):
    """Models ranked by `elpd`, each with its stacking `weight`. Made by `po.compare`."""

    fits: Mapping[str, HeldFit] = field(default_factory=dict)
    outcomes_differ: bool = False  # as y and log(y) do

    @property
    def weights(self) -> dict[str, float]:
        """Each model's share of the mixture that predicts the held-out rows best."""
        return dict(zip(self.names, self.columns["weight"].tolist(), strict=True))

    def predict(
        self,
        new: object = None,
        *,
        noise: bool = True,
        var: str | None = None,
        groups: str | Mapping[str, str] = "known",
        seed: Seed = None,
    ) -> Marginal:
        """The prediction of the mixture: each draw comes from one model, chosen by its weight.

        The arguments are those of `Posterior.predict`. Where models of y and of log(y) were
        compared, the prediction is of y.
        """
        weights = {name: weight for name, weight in self.weights.items() if weight}
        fits = {name: self.fits[name].require() for name in weights}
        parts = {
            name: several.predict(fit, new, noise=noise, var=var, groups=groups, seed=seed)
            for name, fit in fits.items()
        }
        (first_name, first), *_ = parts.items()
        for name, part in parts.items():
            if part.shape != first.shape:
                raise ModelError(
                    f"{first_name!r} predicts an array of shape {first.shape} and {name!r} one of "
                    f"{part.shape}, so they cannot be mixed. Predict from each by itself."
                )
        title, streams = first.name, [part.as_stream() for part in parts.values()]
        if self.outcomes_differ:
            named = [_unlogged(name, fits[name], parts[name], var, noise) for name in parts]
            title, streams = named[0][0], [stream for _, stream in named]
        rng = fits[first_name].settings.generator("predict")
        stream = _mixture(streams, np.array(list(weights.values())), rng)

        def make_draws() -> FloatArray:
            return stream.draws().reshape(stream.grid + first.shape)

        tails = Tails.POWER if self.outcomes_differ else max(part.tails for part in parts.values())
        return Marginal(title, first.shape, make_draws, first.axes, stream=stream, tails=tails)


def _unlogged(
    name: str, fit: Fit, part: Marginal, var: str | None, noise: bool
) -> tuple[str, Stream]:
    """The name and the draws of the column that a model's outcome was computed from."""
    target, stream = outcome(fit.model, var), part.as_stream()
    columns = fit.model.outcome_columns
    scale = scale_of(fit, target, var)
    if scale.measure == "mean" and part.name in columns:
        return part.name, stream
    logarithm = scale.logarithm
    if logarithm is None or logarithm.of not in columns or not noise:
        raise ModelError(
            f"{name!r} predicts {part.name}, and another model predicts on another scale. Only "
            "draws of y and of log(y), with their noise, can be mixed. Predict from each by itself."
        )
    return logarithm.of, replace(stream, block=lambda a, b: logarithm.base ** stream.block(a, b))


def _mixture(streams: list[Stream], weights: FloatArray, rng: np.random.Generator) -> Stream:
    """Each stream gives its share of the draws, the same ones for every element."""
    first = streams[0]
    count = math.prod(first.grid)
    ends = np.rint(np.cumsum(weights) / weights.sum() * count).astype(int)
    places = np.split(rng.permutation(count), ends[:-1])

    def block(start: int, stop: int) -> FloatArray:
        mixed = np.empty((stop - start, count))
        for stream, own in zip(streams, places, strict=True):
            mixed[:, own] = stream.block(start, stop)[:, own % math.prod(stream.grid)]
        return mixed

    return Stream(block, first.size, first.step, first.grid, first.threads)

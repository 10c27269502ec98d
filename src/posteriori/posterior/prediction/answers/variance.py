"""Shares of variance: the R² that a model explains, and the part of the rest between groups.

R² is that of Gelman, Goodrich, Gabry and Vehtari (2019), with the model's own residual variance.
The ICC is on the scale of the linear predictor, as in Nakagawa, Johnson and Schielzeth (2017).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from posteriori import distributions as d
from posteriori.arrays import FloatArray
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.distributions.regression.ordinal import OrderedCloglog, OrderedProbit
from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, Tensor, as_node
from posteriori.inference.fit import Fit
from posteriori.model import Observation
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.meaning import About, Scale
from posteriori.posterior.marginals.tails import Tails
from posteriori.posterior.prediction import one_outcome, populations
from posteriori.posterior.prediction.answers import scales
from posteriori.posterior.prediction.answers.groups import sampled_groupings
from posteriori.posterior.prediction.answers.sums import linear_sums, streamed_sums
from posteriori.posterior.prediction.averaging import normal_predictor
from posteriori.posterior.prediction.identity import fit_of
from posteriori.posterior.prediction.predictive import draws_for
from posteriori.posterior.prediction.targets import (
    STREAMED_NUMBERS,
    Blocks,
    Target,
    expected_blocks,
    leaves_of,
    outcome,
)

# The variances of the standard logistic, normal and extreme-value distributions.
_LOGISTIC, _NORMAL, _EXTREME_VALUE = math.pi**2 / 3, 1.0, math.pi**2 / 6
# The parameter that a linear predictor gives, in each family that has an ICC.
_LOCATIONS: dict[type[d.Distribution], str] = {
    d.Normal: "mean",
    d.StudentT: "loc",
    d.LogNormal: "meanlog",
    d.OrderedLogistic: "eta",
    OrderedProbit: "eta",
    OrderedCloglog: "eta",
    ProportionalHazards: "log_ratio",
    d.Bernoulli: "p",
    d.Binomial: "p",
    d.Poisson: "rate",
    d.NegativeBinomial: "mean",
    d.Gamma: "mean",
    d.Exponential: "mean",
    d.Weibull: "scale",
}


class _Variance(d.Distribution):
    """Its expected value is another distribution's variance, which it is there to average."""

    mean = property(lambda self: self.distribution.variance)


def r2(fit: Fit, *, var: str | None = None, groups: str | Mapping[str, str] = "known") -> Marginal:
    """var(μ) / (var(μ) + var(μ_known - μ) + mean var(y | μ_known)), over the fitted rows."""
    fit, var = one_outcome.about(fit, var)
    observed, shares = _observed_rows(fit, var, "r2()")
    kinds = populations.read_kinds(fit.model, groups)
    if "new" in kinds.values():
        raise ModelError('r2 takes groups="known", "typical" or "average", and no new groups.')
    noise = replace(observed, distribution=_Variance.unchecked(distribution=observed.distribution))
    explaining = populations.without_group_effects(observed, fit.model, kinds)
    explained = _blocks(fit, explaining)
    variance = _variance_over_rows(fit, explained, shares)
    rest = _infinite_if_undefined(_mean_over_rows(fit, noise, shares))
    if kinds:
        known = _blocks(fit, observed)
        rest += _variance_over_rows(fit, lambda a, b: known(a, b) - explained(a, b), shares)
    groupings = {name: kinds.get(name, "known") for name in sampled_groupings(fit.model)}
    scale = Scale("explained variance", observed.name)
    return _marginal(fit, "R²", variance / (variance + rest), scale, groupings)


def icc(fit: Fit, grouping: str | None = None, *, var: str | None = None) -> Marginal:
    """The groups' variance over that plus the noise's. With slopes, it is a mean over the rows."""
    from posteriori.formula.outcomes.ratings import Rated  # importing formulas takes time

    fit, var = one_outcome.about(fit, var)
    observed, shares = _observed_rows(fit, var, "icc()")
    latent = populations.residual_groupings(fit.model)
    sampled = [name for name in sampled_groupings(fit.model) if name not in latent]
    if not sampled:
        raise ModelError("An ICC needs groups. Add a term such as (1 | g).")
    if grouping is not None and grouping not in sampled:
        raise ModelError(f"The model has no grouping {grouping!r}. {suggest(grouping, sampled)}")
    family = observed.distribution
    if isinstance(family, d.Censored | Rated):
        family = family.distribution
    if type(family) not in _LOCATIONS:
        raise _no_icc(observed)
    location = as_node(getattr(family, _LOCATIONS[type(family)]))

    def between(names: list[str]) -> tuple[FloatArray, tuple[str, ...]]:
        effects = populations.of_kind(fit.model, dict.fromkeys(names, "average"), "average")
        found = normal_predictor(location, effects)
        if found is None:
            raise _no_icc(observed)
        return _mean_over_rows(fit, found.variance, shares), found.functions

    total, functions = between(sampled + latent)
    own = between([grouping] if grouping else sampled)[0] if grouping or latent else total
    noise = _noise_variance(fit, observed, family, functions, shares)
    groupings = dict.fromkeys(sampled if grouping is None else [grouping], "average")
    is_in_own_units = isinstance(family, d.Normal | d.StudentT)
    scale = Scale("group variance" if is_in_own_units else "latent group variance", observed.name)
    name = "ICC" if grouping is None else f"ICC({grouping})"
    return _marginal(fit, name, own / (total + noise), scale, groupings)


def _noise_variance(
    fit: Fit,
    observed: Observation,
    family: d.Distribution,
    functions: tuple[str, ...],
    shares: FloatArray,
) -> FloatArray | float:
    """On the scale of the linear predictor, whose `functions` must be just an inverse link."""

    def mean_of(value: Tensor) -> FloatArray:
        return _mean_over_rows(fit, as_node(value), shares)

    match family, functions:
        case d.Normal() | d.StudentT(), ():
            return _infinite_if_undefined(mean_of(family.variance))
        case d.LogNormal(), ():
            return mean_of(family.sdlog**2)
        case (d.OrderedLogistic(), ()) | (d.Bernoulli() | d.Binomial(), ("expit",)):
            return _LOGISTIC
        case (OrderedProbit(), ()) | (d.Bernoulli() | d.Binomial(), ("ndtr",)):
            return _NORMAL
        case OrderedCloglog() | ProportionalHazards(), ():
            return _EXTREME_VALUE
        case d.Bernoulli() | d.Binomial(), ("exp", "exp"):  # 1 - exp(-exp(x))
            return _EXTREME_VALUE
        # A count's variance on the log scale is that of a log-normal with its mean and variance.
        case d.Poisson(), ("exp",):
            return np.log1p(1 / mean_of(family.rate))
        case d.NegativeBinomial(), ("exp",):
            return np.log1p(1 / mean_of(family.mean) + mean_of(1 / family.shape))
        case d.Exponential(), ("exp",):
            return _EXTREME_VALUE
        case d.Gamma(), ("exp",):
            from scipy.special import polygamma

            return np.asarray(polygamma(1, mean_of(family.shape)))
        case d.Weibull(), ("exp",):
            return _EXTREME_VALUE * mean_of(1 / family.shape**2)
    raise _no_icc(observed)


def _infinite_if_undefined(variances: FloatArray) -> FloatArray:
    """Noise without a mean, as Student's t with df ≤ 1, has an infinite mean square."""
    return np.where(np.isnan(variances), np.inf, variances)


def _no_icc(observed: Observation) -> ModelError:
    return ModelError(
        f"The model of {observed.name!r} has no one linear predictor with a known variance of its "
        'noise, so it has no ICC. Compare r2() with r2(groups="typical").'
    )


def _observed_rows(fit: Fit, var: str | None, purpose: str) -> tuple[Observation, FloatArray]:
    """The variable with one trial in each row, and each row's share of all the trials."""
    fit.require_outcomes()
    fit.require_rows(purpose)
    observed = outcome(fit.model, var)
    if isinstance(observed, Node) or observed.values.ndim != 1:
        raise ModelError(f"{purpose} needs an observed variable with one number in each row.")
    factors = [x for x in (observed.weights, scales.trials_of(observed)) if x is not None]
    weights = np.prod([np.ones(len(observed.values)), *factors], 0)
    one_trial = scales.per_trial(observed)
    assert isinstance(one_trial, Observation)
    return one_trial, weights / weights.sum()


def _blocks(fit: Fit, target: Target) -> Blocks:
    values = draws_for(fit, fit.model, leaves_of(target), fit.settings)
    return expected_blocks(target, values, math.prod(fit.solution.shape))


def _mean_over_rows(fit: Fit, target: Target, shares: FloatArray) -> FloatArray:
    """The mean in each draw."""
    together = np.zeros(len(shares), int)
    if isinstance(target, Node):
        target = as_node(np.broadcast_to(target, shares.shape))
        if (summed := linear_sums(target, shares, together)) is not None:
            return _blocks(fit, summed)(0, 1)[0].copy()
    values = draws_for(fit, fit.model, leaves_of(target), fit.settings)
    return streamed_sums(fit, target, values, shares, together)[0, 0]


def _variance_over_rows(fit: Fit, blocks: Blocks, shares: FloatArray) -> FloatArray:
    """The variance in each draw. Values count from one row's, so that no digits cancel."""
    count = math.prod(fit.solution.shape)
    step, heaviest = max(1, STREAMED_NUMBERS // count), int(shares.argmax())
    origin = blocks(heaviest, heaviest + 1)[0].copy()
    mean, mean_square = np.zeros((2, count))
    for start in range(0, len(shares), step):
        own = shares[start : start + step]
        distances = blocks(start, start + len(own)) - origin
        mean += own @ distances
        mean_square += own @ np.square(distances, out=distances)
    return np.maximum(mean_square - mean**2, 0)


def _marginal(
    fit: Fit, name: str, draws: FloatArray, scale: Scale, groupings: Mapping[str, str]
) -> Marginal:
    by_chain = draws.reshape(fit.solution.shape)
    result = Marginal(name, (), by_chain.view, fits=fit_of(fit), tails=Tails.BOUNDED)
    result.scale, result.about = scale, About(fit.rows, "fitted", groups=groupings)
    return result

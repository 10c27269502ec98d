"""A prediction's mean and sd, from those of the outcome given each draw of the unknowns.

    E y = E[E(y | θ)],    Var y = E[Var(y | θ)] + Var[E(y | θ)]

A family knows whether its own moments exist, and noise that is skewed does not blur them.
"""

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.diagnostics.tails import LENIENT, is_widely_spread
from posteriori.distributions import Distribution
from posteriori.distributions.expected import expected_value
from posteriori.graph import Operand, Tensor
from posteriori.posterior.marginals.moments import estimable_moments
from posteriori.posterior.marginals.streaming import moments
from posteriori.posterior.marginals.tails import Tails, parts_of, tails_of_family

# The share of draws that may lack a moment without ending it. A prior on degrees of freedom
# reaches below 1 and 2 whatever the data, and a seed must not decide whether that is seen.
_NEGLIGIBLE_SHARE = 0.01
# Draws from which the moments of skewed noise are taken. They vary far less than the noise does.
_THINNED_DRAWS = 1000


def predictive_moments(block: FloatArray, given: Distribution, tails: Tails) -> FloatArray:
    """The mean and sd of each row of a block that was drawn from `given`, a (row, draw) batch."""
    if tails <= Tails.LIGHT or given.event_shape or not _has_formulas(given):
        return estimable_moments(block, tails)
    if tails_of_family(given, lambda _: Tails.POWER) is Tails.POWER:
        return _of_heavy_noise(block, given, tails)
    found = moments(block)
    is_skewed = is_widely_spread(block, found[1], LENIENT)
    if is_skewed.any():
        found[:, is_skewed] = _of_skewed_noise(given, is_skewed, block.shape[1], tails)
    return found


def _has_formulas(distribution: Distribution) -> bool:
    """Whether the moments are known without a search, which would be slow for every draw."""
    has_own = isinstance(getattr(type(distribution), "variance", None), property)
    return has_own and all(map(_has_formulas, parts_of(distribution)))


def _of_skewed_noise(
    given: Distribution, chosen: BoolArray, count: int, tails: Tails
) -> FloatArray:
    stride = max(1, count // _THINNED_DRAWS)

    def picked(leaf: Tensor, _: int) -> Tensor:
        thinned = leaf[:, ::stride]
        return thinned[chosen] if len(leaf) == len(chosen) else thinned

    some = given.map_rows(picked)
    shape = (int(chosen.sum()), len(range(0, count, stride)))
    mean, sd_of_means = _moments_over_draws(some.mean, shape, tails)
    variance, _ = _moments_over_draws(some.variance, shape, tails)
    return np.array([mean, np.sqrt(variance + sd_of_means**2)])


def _of_heavy_noise(block: FloatArray, given: Distribution, tails: Tails) -> FloatArray:
    variances = _distinct_rows(given.variance, block.shape)
    lacks_variance = (~np.isfinite(variances)).mean(axis=1)
    mean, sd_of_means = _moments_over_draws(expected_value(given), block.shape, tails)
    if not lacks_variance.any():
        variance, _ = _moments_over_draws(variances, block.shape, tails)
        return np.array([mean, np.sqrt(variance + sd_of_means**2)])
    sd = np.full(len(block), np.inf)
    has_sd = np.broadcast_to(lacks_variance <= _NEGLIGIBLE_SHARE, sd.shape)
    if has_sd.any():
        sd = np.where(has_sd, estimable_moments(block, tails)[1], sd)
    # A variance is NaN where the mean is, as under a Cauchy. An infinite mean shows by itself.
    lacks_mean = np.isnan(variances).mean(axis=1) > _NEGLIGIBLE_SHARE
    return np.where(lacks_mean, np.nan, [mean, sd])


def _moments_over_draws(values: Operand, shape: tuple[int, ...], tails: Tails) -> FloatArray:
    found = estimable_moments(_distinct_rows(values, shape), tails)
    return np.broadcast_to(found, (2, shape[0]))


def _distinct_rows(values: Operand, shape: tuple[int, ...]) -> FloatArray:
    """Values that broadcast to (row, draw), with one row only if all rows share it."""
    table = np.broadcast_to(np.asarray(values), shape)
    return table[:1] if table.strides[0] == 0 else table

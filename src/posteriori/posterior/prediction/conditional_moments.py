"""A prediction's mean and sd, from those of the outcome given each draw of the unknowns.

    E y = E[E(y | θ)],    Var y = E[Var(y | θ)] + Var[E(y | θ)]

A family knows whether its own moments exist, and noise that is skewed does not blur them.
"""

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.diagnostics.tails import LENIENT, OF_VARIANCES, Limits, is_widely_spread
from posteriori.distributions import Distribution
from posteriori.distributions.expected import expected_value
from posteriori.graph import Operand, Tensor
from posteriori.posterior.marginals.moments import estimable_moments
from posteriori.posterior.marginals.streaming import moments
from posteriori.posterior.marginals.tails import Tails, parts_of, tails_of_family

# The share of draws that may lack a moment without ending it. A prior on degrees of freedom
# reaches below 1 and 2 whatever the data, and a seed must not decide whether that is seen.
_NEGLIGIBLE_SHARE = 0.01
# Draws that serve for the moments of skewed noise, which vary far less than the noise itself.
_FEW_DRAWS = 250
# Even so few draws of a quantity without a mean have an sd of more interquartile ranges.
_TAME_SD_IN_IQRS = 2.0


def predictive_moments(block: FloatArray, given: Distribution, tails: Tails) -> FloatArray:
    """The mean and sd of each row of a block that was drawn from `given`, a (row, draw) batch.

    `tails` are those of the expected outcome.
    """
    of_noise = tails_of_family(given, lambda _: Tails.POWER)
    if given.event_shape or not _has_formulas(given):
        return estimable_moments(block, max(tails, of_noise))
    if of_noise is Tails.POWER:
        return _of_heavy_noise(block, given, tails)
    found = moments(block)
    (skewed,) = np.nonzero(is_widely_spread(block, found[1], LENIENT.sd_in_iqrs))
    if skewed.size:
        found[:, skewed] = _of_skewed_noise(given, skewed, block.shape[1], tails)
    return found


def _has_formulas(distribution: Distribution) -> bool:
    """Whether the moments are known without a search, which would be slow for every draw."""
    has_own = isinstance(getattr(type(distribution), "variance", None), property)
    return has_own and all(map(_has_formulas, parts_of(distribution)))


def _of_skewed_noise(given: Distribution, rows: IntArray, count: int, tails: Tails) -> FloatArray:
    """A few draws serve for a row whose moments vary tamely among them; other rows take all."""
    means, variances = _given_each_draw(given, rows, count, max(1, count // _FEW_DRAWS))
    mean, sd_of_means = moments(means)
    found = np.array([mean, np.sqrt(variances.mean(axis=1) + sd_of_means**2)])
    squares = variances + means**2
    is_wild = is_widely_spread(squares, moments(squares)[1], _TAME_SD_IN_IQRS)
    if is_wild.any():
        found[:, is_wild] = _combined(*_given_each_draw(given, rows[is_wild], count, 1), tails)
    return found


def _given_each_draw(
    given: Distribution, rows: IntArray, count: int, stride: int
) -> tuple[FloatArray, FloatArray]:
    """The mean and the variance of some rows, in one draw of every `stride`."""

    def picked(leaf: Tensor, _: int) -> Tensor:
        return leaf[rows, ::stride] if len(leaf) > 1 else leaf[:, ::stride]

    some, shape = given.map_rows(picked), (len(rows), len(range(0, count, stride)))
    return _as_table(some.mean, shape), _as_table(some.variance, shape)


def _combined(means: FloatArray, variances: FloatArray, tails: Tails) -> FloatArray:
    """The mean and the sd of the outcome, from its means and variances by (row, draw)."""
    mean, sd_of_means = _over_draws(means, tails)
    if np.isnan(sd_of_means).all():
        return np.array([mean, sd_of_means])
    variance, _ = _over_draws(variances, max(tails, Tails.LOGNORMAL), OF_VARIANCES)
    return np.array([mean, np.sqrt(variance + sd_of_means**2)])


def _of_heavy_noise(block: FloatArray, given: Distribution, tails: Tails) -> FloatArray:
    means = _as_table(expected_value(given), block.shape)
    variances = _as_table(given.variance, block.shape)
    lacks_variance = (~np.isfinite(_distinct_rows(variances))).mean(axis=1)
    if not lacks_variance.any():
        return _combined(means, variances, tails)
    mean, _ = _over_draws(means, tails)
    sd = np.full(len(block), np.inf)
    has_sd = lacks_variance <= _NEGLIGIBLE_SHARE
    if has_sd.any():
        sd = np.where(has_sd, estimable_moments(block, Tails.POWER)[1], sd)
    # A variance is NaN where the mean is, as under a Cauchy. An infinite mean shows by itself.
    lacks_mean = np.isnan(_distinct_rows(variances)).mean(axis=1) > _NEGLIGIBLE_SHARE
    return np.where(lacks_mean, np.nan, [mean, sd])


def _over_draws(table: FloatArray, tails: Tails, lenient: Limits = LENIENT) -> FloatArray:
    found = estimable_moments(_distinct_rows(table), tails, lenient)
    return np.broadcast_to(found, (2, len(table)))


def _as_table(values: Operand, shape: tuple[int, ...]) -> FloatArray:
    return np.broadcast_to(np.asarray(values), shape)


def _distinct_rows(table: FloatArray) -> FloatArray:
    """The table, or its one row if it only repeats that."""
    return table[:1] if table.strides[0] == 0 else table

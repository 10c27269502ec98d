"""Giving their digits back to draws that have rounded to 0, to 1 or to infinity.

Below 1e-300 no likelihood varies, so a draw that fell there follows its prior, whatever the method.
If that has the density x^(a − 1), the draw is 1e-300 · U^(1/a) for a uniform U. So nothing need be
stored beside the floats, and a loaded fit gives the same answers.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import (
    Beta,
    Dirichlet,
    Distribution,
    Gamma,
    Interval,
    InverseGamma,
    Weibull,
    ZeroInflated,
)
from posteriori.graph import Node, Tensor, symbols_in, topological
from posteriori.inference.settings import Settings
from posteriori.model import Model, Unknown
from posteriori.model.model import Draws, given_draws
from posteriori.posterior.marginals.extended import (
    SMALLEST,
    Extended,
    can_extend,
    evaluate_extended,
    total,
)
from posteriori.posterior.marginals.tails import WithStatedTails

# Draws of the unknowns that some expressions need.
DrawsFor = Callable[[Sequence[Tensor]], Mapping[Node, FloatArray]]

# A float this near to 1 has three digits of its distance left.
_NEAR_ONE = 1e-13
# Only a quantity that spans hundreds of powers of ten has draws between 0 and this.
_NEAR_ZERO = 1e-200
# The parameter a of each family whose density near 0 is x^(a − 1).
_POWER_AT_ZERO = {Gamma: "shape", Weibull: "shape", Beta: "a", Dirichlet: "concentration"}


def unrounded(
    expression: Node, draws: FloatArray, model: Model, draws_for: DrawsFor, settings: Settings
) -> Extended | None:
    """An expression's draws, shaped (draw, ...), in full; None if rounding has not touched them."""
    if not can_extend(expression):
        return None
    needed, values = symbols_in([expression]), draws_for([expression])
    restored = {
        unknown.symbol: _restored(unknown, values[unknown.symbol], draws_for, settings)
        for unknown in model.unknowns
        if unknown.symbol in needed and has_rounded(unknown.prior, values[unknown.symbol])
    }
    if not restored and not is_saturated(expression, draws):
        return None
    others = {symbol: Extended.of(values[symbol]) for symbol in needed - restored.keys()}
    return evaluate_extended(expression, restored | others)


def is_saturated(expression: Node, draws: FloatArray) -> bool:
    """Whether an exponential or a logistic function in the expression may have reached its end."""
    operations = {node.op for node in topological([expression])}
    if not operations & {"exp", "expit"} or not draws.size:
        return False
    reaches_one = "expit" in operations and (draws == 1).any()
    return bool(reaches_one or (draws == 0).any() or np.isinf(draws).any())


def has_rounded(distribution: Distribution, draws: FloatArray) -> bool:
    """Whether draws of a continuous distribution of positive numbers lie at its ends."""
    if isinstance(distribution, WithStatedTails):
        return _shows_rounding(draws)
    if not draws.size or not _is_positive(distribution):
        return False
    largest = 1 - _NEAR_ONE if type(distribution) in (Beta, Dirichlet) else 1 / SMALLEST
    return bool(draws.min() < SMALLEST or draws.max() > largest)


def _shows_rounding(draws: FloatArray) -> bool:
    """Without a family to go by: draws at 0 or 1, beside others that have nearly rounded to it."""
    if not draws.size or not draws.min() >= 0:
        return False
    nears_zero = (draws == 0).any() and ((draws > 0) & (draws < _NEAR_ZERO)).any()
    nears_one = draws.max() == 1 and ((draws < 1) & (draws > 1 - _NEAR_ONE)).any()
    return bool(nears_zero or nears_one)


def of_outcomes(distribution: Distribution, draws: FloatArray) -> Extended | None:
    """Predicted outcomes, if some have underflowed; the zeros of a hurdle are true zeros."""
    if isinstance(distribution, ZeroInflated) or not has_rounded(distribution, draws):
        return None
    return _with_lost_digits(draws, is_share=type(distribution) in (Beta, Dirichlet))


def of_averages(draws: FloatArray, model: Model, unknowns: Callable[[], Draws]) -> Extended | None:
    """Averages over rows, if some are at an end because draws of the model's unknowns are."""
    if not ((draws == 0) | (draws == 1)).any() or (draws < 0).any():
        return None
    values = unknowns()
    drawn = [unknown for unknown in model.unknowns if unknown.name in values]
    is_rounded = any(has_rounded(unknown.prior, values[unknown.name]) for unknown in drawn)
    return _with_lost_digits(draws, is_share=bool(draws.max() <= 1)) if is_rounded else None


def _with_lost_digits(draws: FloatArray, is_share: bool) -> Extended:
    """Positive draws, of which those at an end lie an unknown way short of it."""
    zero, one, unknown = np.zeros(1), np.ones(1), np.full(1, np.nan)
    above_zero = Extended(zero, one, unknown).where(draws < SMALLEST, Extended.of(draws))
    return Extended(one, -one, unknown).where(is_share & (draws == 1), above_zero)


def _is_positive(distribution: Distribution) -> bool:
    support = distribution.support
    is_continuous = type(support) is Interval and not isinstance(support.low, Node)
    return type(distribution) is Dirichlet or (is_continuous and bool(np.all(support.low == 0)))


def _restored(
    unknown: Unknown, draws: FloatArray, draws_for: DrawsFor, settings: Settings
) -> Extended:
    family = type(unknown.prior)
    if family not in _POWER_AT_ZERO and family is not InverseGamma:
        return _with_lost_digits(draws, is_share=bool(draws.max() == 1))
    batch_axes = unknown.symbol.ndim - len(unknown.prior.event_shape)
    prior = given_draws(unknown.prior, draws_for(unknown.prior.leaves()), batch_axes)
    rng = settings.generator("draws", zlib.crc32(unknown.name.encode(errors="replace")))
    log_uniform = -rng.standard_exponential(draws.shape)
    zeros, ones = np.zeros(draws.shape), np.ones(draws.shape)
    restored = Extended.of(draws)
    if family is InverseGamma:
        huge = Extended(zeros, ones, -math.log(SMALLEST) - log_uniform / prior.shape)
        return huge.where(draws > 1 / SMALLEST, restored)
    power = prior.parameters[_POWER_AT_ZERO[family]]
    tiny = Extended(zeros, ones, math.log(SMALLEST) + log_uniform / power)
    restored = tiny.where(draws < SMALLEST, restored)
    is_near_one = draws > 1 - _NEAR_ONE
    if family is Beta:
        nearly_one = Extended(ones, -ones, math.log(_NEAR_ONE) + log_uniform / prior.b)
        return nearly_one.where(is_near_one, restored)
    return _summing_to_one(restored, is_near_one) if family is Dirichlet else restored


def _summing_to_one(shares: Extended, is_near_one: BoolArray) -> Extended:
    """A share that has rounded to 1 falls short of it by the sum of the others."""
    others = total(Extended.of(0.0).where(is_near_one, shares), (-1,))
    return (Extended.of(1.0) - others.map(lambda part: part[..., None])).where(is_near_one, shares)

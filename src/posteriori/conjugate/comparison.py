"""The probability that one independent unknown exceeds another."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Beta, Distribution, Gamma, InverseGamma, Normal
from posteriori.distributions.broadcasting import plain
from posteriori.distributions.numerics.fallbacks import probability_rule
from posteriori.distributions.numerics.tails import inverse
from posteriori.errors import ModelError
from posteriori.graph import Tensor
from posteriori.graph.special import betainc, betaln, ndtr

_BLOCK_NUMBERS = 1 << 18
# Below this log x, a beta's cdf is x^a / (a B(a, b)) to all digits, and x may underflow.
_LOG_TINY = -200


def prob_greater(x: Distribution, y: Distribution) -> Tensor:
    """P(X > Y), in closed form where there is one, and otherwise by quadrature."""
    if y.event_shape or y.support.discrete:
        raise ModelError(f"A comparison needs a continuous distribution of numbers, not {y!r}.")
    if type(x) is type(y) is Normal:
        return ndtr((x.mean - y.mean) / np.hypot(x.sd, y.sd))
    if type(x) is type(y) is Gamma:
        return betainc(y.shape, x.shape, y.rate / (x.rate + y.rate))
    if type(x) is type(y) is InverseGamma:
        return betainc(x.shape, y.shape, x.scale / (x.scale + y.scale))
    # Over the quantiles of the narrower one, the other's cdf is smooth.
    narrower = np.asarray(_width(x) <= _width(y), dtype=bool)
    result = np.empty(narrower.shape)
    result[narrower] = _mean_cdf(x.select(narrower), y.select(narrower))
    result[~narrower] = 1 - _mean_cdf(y.select(~narrower), x.select(~narrower))
    return plain(np.clip(result, 0, 1))


def _width(d: Distribution) -> Tensor:
    return d.sd if type(d) is Beta else d.quantile(0.75) - d.quantile(0.25)


def _mean_cdf(x: Distribution, y: Distribution) -> FloatArray:
    """The mean of F_Y(X), for two vectors of distributions."""
    q, weights = probability_rule()
    (count,) = x.batch_shape
    total = np.zeros(count)
    step = max(1, _BLOCK_NUMBERS // max(count, 1))
    for start in range(0, len(q), step):
        here = q[start : start + step, None]
        cdf = _beta_cdf(x, y, here) if type(x) is type(y) is Beta else y.cdf(x.quantile(here))
        total += weights[start : start + step] @ cdf
    return total


def _beta_cdf(x: Distribution, y: Distribution, q: np.ndarray) -> Tensor:
    """F_Y at the quantiles of X. The upper half is mirrored, since floats are sparse near 1."""
    upper = q > x.cdf(0.5)
    own, other = (np.where(upper, [[d.b], [d.a]], [[d.a], [d.b]]) for d in (x, y))
    level = np.where(upper, 1 - q, q)
    log_x = (np.log(level * own[0]) + betaln(own[0], own[1])) / own[0]
    log_tail = (
        other[0] * np.minimum(log_x, _LOG_TINY) - np.log(other[0]) - betaln(other[0], other[1])
    )
    tail = np.where(
        log_x < _LOG_TINY, np.exp(log_tail), betainc(*other, inverse("betaincinv", *own, level))
    )
    return np.where(upper, 1 - tail, tail)

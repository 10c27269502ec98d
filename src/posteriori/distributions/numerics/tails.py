"""Gamma and beta probabilities in logarithms, right in far tails and for huge parameters.

Below 1e-280 the point lies so far out that a few levels of a continued fraction give ten digits.
"""

from collections.abc import Callable

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Operand, Tensor, is_symbolic
from posteriori.graph.special import betainc, betaln, gammainc, gammaincc, gammaln, log_ndtr, xlogy

_SMALLEST = 1e-280
_LEVELS = 3
_HUGE = 1e5
# Student's tail is expanded at twice so many more degrees of freedom, which gives twelve digits.
_RAISES = 8
# The coefficients of s², s⁴, ... in (sinh(s/2) / (s/2))^(-1/2)
_SINH_SERIES = (-1 / 48, 1 / 2560, -61 / 7741440, 1261 / 7431782400, -79 / 20761804800)
_LARGEST_RATIO = 1e300


def _log_or(value: Tensor, far: Callable[[], Operand]) -> Tensor:
    near = value > _SMALLEST
    if type(near) is not Node and near.all():
        return np.log(value)
    return np.where(near, np.log(value), far())


def _fraction(a: Operand, odd: Callable[[int], Operand], even: Callable[[int], Operand]) -> Operand:
    """a - odd(0) / (a + 1 + even(1) / (a + 2 - odd(1) / (a + 3 + ...)))."""
    rest = a + (2 * _LEVELS + 1)
    for m in range(_LEVELS, 0, -1):
        rest = a + (2 * m - 1) + even(m) / (a + 2 * m - odd(m) / rest)
    return a - odd(0) / rest


def log_gammainc(a: Operand, x: Operand) -> Tensor:
    """log P(a, x), the lower tail of a standard gamma distribution."""

    def far() -> Tensor:
        fraction = _fraction(a, lambda m: (a + m) * x, lambda m: m * x)
        return a * np.log(x) - x - gammaln(a) - np.log(fraction)

    return _log_or(gammainc(a, x), far)


def log_gammaincc(a: Operand, x: Operand) -> Tensor:
    """log Q(a, x), the upper tail of a standard gamma distribution."""

    def far() -> Tensor:
        beyond = x - a
        fraction = beyond + (2 * _LEVELS + 1)
        for m in range(_LEVELS, 0, -1):
            fraction = beyond + (2 * m - 1) + m * (a - m) / fraction
        return np.where(x < np.inf, a * np.log(x) - x - gammaln(a) - np.log(fraction), -np.inf)

    return _log_or(gammaincc(a, x), far)


def log_betainc(a: Operand, b: Operand, x: Operand) -> Tensor:
    """log I_x(a, b), the lower tail of a beta distribution."""

    def far() -> Tensor:
        fraction = _fraction(a, lambda m: (a + m) * (a + b + m) * x, lambda m: m * (b - m) * x)
        return a * np.log(x) + b * np.log1p(-x) - betaln(a, b) - np.log(fraction)

    return _log_or(betainc(a, b, x), far)


def log_student_tail(df: Operand, square: Operand) -> Tensor:
    """log ∫ (1 + t²/df)^(-(df + 1)/2) dt, over the t beyond the root of a positive `square`.

    The integral is √df B(x; a, 1/2) / 2, with a = df/2 and x = 1 / (1 + square/df). A recurrence
    raises a until a short expansion in 1/a holds everywhere (DiDonato and Morris 1992). Unlike
    `betainc`, that compiles to vector code and has an exact gradient in df.
    """
    ratio = square * (1 / df)
    bounded = np.minimum(ratio, _LARGEST_RATIO)
    a, x, s = 0.5 * df, 1 / (1 + bounded), np.log1p(bounded)
    root = np.sqrt(bounded * x)  # of 1 - x
    # This is B(x; a + k, 1/2) / x^(a + k), as k falls to 0.
    scaled = np.exp(0.25 * s) * _expanded_beta(a + (_RAISES - 0.25), s)
    for k in reversed(range(_RAISES)):
        scaled = (root + (a + (k + 0.5)) * x * scaled) * (1 / (a + k))
    return np.where(ratio == np.inf, -np.inf, np.log(0.5 * np.sqrt(df) * scaled) - a * s)


def _expanded_beta(rate: Operand, s: Operand) -> Operand:
    """∫ exp(-rate (u - s)) (2 sinh(u/2))^(-1/2) du over u > s, term by term in powers of u."""
    exponent, inverse_rate = rate * s, 1 / rate
    # exp(y) erfc(√y) is at most 1, which rounding would overlook for a huge y.
    log_scaled_erfc = np.minimum(exponent + log_ndtr(-np.sqrt(2 * exponent)) + np.log(2), 0.0)
    total = moment = np.sqrt(np.pi * inverse_rate) * np.exp(log_scaled_erfc)
    power = np.sqrt(s)
    for order in range(1, 2 * len(_SINH_SERIES) + 1):
        moment, power = (power + (order - 0.5) * moment) * inverse_rate, power * s
        if order % 2 == 0:
            total = total + _SINH_SERIES[order // 2 - 1] * moment
    return total


def rounded_up(term: Tensor) -> Tensor:
    """A large term of a compiled density, raised by more than the rounding of those it cancels.

    At a shape such as 1e18, rounding is all that is left, and must not pass for a peak.
    """
    return term + 4e-15 * abs(term) if type(term) is Node else term


def is_huge(size: Operand, *others: Operand) -> bool:
    """Whether plain values are so large that the terms of a log density would cancel."""
    return not is_symbolic((size, *others)) and bool(np.any(size > _HUGE))


def log_poisson(k: Operand, rate: Operand) -> Tensor:
    """log(rate^k exp(-rate) / k!) on plain arrays, right also where k and the rate are huge."""
    excess = (rate - k) / k
    log_ratio = np.where(excess > -0.5, np.log1p(excess), np.log(rate / k))
    stirling = k * (log_ratio - excess) - 0.5 * np.log(2 * np.pi * k) - 1 / (12 * k)
    return np.where(k > _HUGE, stirling, xlogy(k, rate) - rate - gammaln(k + 1))


def log_split(first: Operand, second: Operand, p: Operand) -> Tensor:
    """The binomial log probability of those two counts, likewise."""
    n = first + second
    return log_poisson(first, n * p) + log_poisson(second, n * (1 - p)) - log_poisson(n, n)


def inverse(name: str, *args: Operand) -> FloatArray:
    """One of SciPy's inverse distribution functions, which load only when needed."""
    import scipy.special

    return getattr(scipy.special, name)(*args)

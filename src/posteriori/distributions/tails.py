"""Logarithms of the incomplete gamma and beta functions that hold where the functions underflow.

Below 1e-280 the point lies so far out that a few levels of a continued fraction give ten digits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from posteriori.graph import is_symbolic
from posteriori.graph.special import betainc, betaln, gammainc, gammaincc, gammaln

_SMALLEST = 1e-280
_LEVELS = 3


def _log_or(value: Any, far: Callable[[], Any]) -> Any:
    near = value > _SMALLEST
    if not is_symbolic(near) and near.all():
        return np.log(value)
    return np.where(near, np.log(value), far())


def _fraction(a: Any, odd: Callable[[int], Any], even: Callable[[int], Any]) -> Any:
    """a - odd(0) / (a + 1 + even(1) / (a + 2 - odd(1) / (a + 3 + ...)))."""
    rest = a + (2 * _LEVELS + 1)
    for m in range(_LEVELS, 0, -1):
        rest = a + (2 * m - 1) + even(m) / (a + 2 * m - odd(m) / rest)
    return a - odd(0) / rest


def log_gammainc(a: Any, x: Any) -> Any:
    """log P(a, x), the lower tail of a standard gamma distribution."""

    def far() -> Any:
        fraction = _fraction(a, lambda m: (a + m) * x, lambda m: m * x)
        return a * np.log(x) - x - gammaln(a) - np.log(fraction)

    return _log_or(gammainc(a, x), far)


def log_gammaincc(a: Any, x: Any) -> Any:
    """log Q(a, x), the upper tail of a standard gamma distribution."""

    def far() -> Any:
        beyond = x - a
        fraction = beyond + (2 * _LEVELS + 1)
        for m in range(_LEVELS, 0, -1):
            fraction = beyond + (2 * m - 1) + m * (a - m) / fraction
        return np.where(x < np.inf, a * np.log(x) - x - gammaln(a) - np.log(fraction), -np.inf)

    return _log_or(gammaincc(a, x), far)


def log_betainc(a: Any, b: Any, x: Any) -> Any:
    """log I_x(a, b), the lower tail of a beta distribution."""

    def far() -> Any:
        fraction = _fraction(a, lambda m: (a + m) * (a + b + m) * x, lambda m: m * (b - m) * x)
        return a * np.log(x) + b * np.log1p(-x) - betaln(a, b) - np.log(fraction)

    return _log_or(betainc(a, b, x), far)


def inverse(name: str, *args: Any) -> Any:
    """One of SciPy's inverse distribution functions, which load only when needed."""
    import scipy.special

    return getattr(scipy.special, name)(*args)

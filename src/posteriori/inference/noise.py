"""`Noise`: a generator for millions of outcomes, which it draws in whole-array steps."""

from typing import Any

import numpy as np

_LARGEST_RATE, _PART = 25, 1 << 15  # beyond that rate NumPy is as quick; a part stays in the cache


class Noise(np.random.Generator):
    """The same distributions as NumPy's generator, in about a third of the time.

    Radii have double precision, so tails are whole; angles have single precision.
    """

    def standard_normal(self, size: Any = None) -> Any:  # type: ignore[override]
        """Box and Muller's formula."""
        count = int(np.prod(size or 1))
        both = np.empty((2, (count + 1) // 2))
        radius = self._log_uniform(both[0])
        np.sqrt(np.multiply(radius, -2, out=radius), out=radius)
        angle = self._angles(len(radius))
        np.multiply(radius, np.cos(angle), out=both[1])
        radius *= np.sin(angle, out=angle)
        return both.ravel()[:count].reshape(size or ())

    def standard_t(self, df: Any, size: Any = None) -> Any:
        """√(ν (U^(−2/ν) − 1)) cos θ: Bailey (1994), Mathematics of Computation 62(206)."""
        if not size or not np.all((df > 0) & (df < np.inf)):
            return super().standard_t(df, size)
        radius = self._log_uniform(np.empty(size))
        radius *= -2 / df
        np.expm1(radius, out=radius)
        np.sqrt(np.multiply(radius, df, out=radius), out=radius)
        return np.multiply(radius, np.cos(self._angles(radius.size)).reshape(size), out=radius)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        """Low rates by inversion."""
        if not size or not np.all(lam >= 0):
            return super().poisson(lam, size)
        rates = np.broadcast_to(lam, size).ravel()
        counts = np.empty(len(rates), np.int64)
        for start in range(0, len(rates), _PART):
            part, found = rates[start : start + _PART], counts[start : start + _PART]
            low: Any = slice(None)
            if part.max() > _LARGEST_RATE:
                low = part <= _LARGEST_RATE
                found[~low] = super().poisson(part[~low])
            part = part[low]
            found[low] = _terms_passed(self.random(len(part)), np.exp(-part), part, 0)
        return counts.reshape(size)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        """Single trials by inversion."""
        if not size or not (np.all(n == 1) and np.all(pvals >= 0)):
            return super().multinomial(n, pvals, size)
        shares, left = np.moveaxis(pvals, -1, 0), self.random(size)
        beyond = np.zeros((len(shares) + 1, *size), bool)
        beyond[0] = True
        for k, share in enumerate(shares[:-1], 1):
            np.greater_equal(np.subtract(left, share, out=left), 0, out=beyond[k])
        return np.moveaxis((beyond[:-1] ^ beyond[1:]).view(np.int8), 0, -1)

    def _log_uniform(self, out: np.ndarray) -> np.ndarray:
        return np.log(np.subtract(1, self.random(out=out), out=out), out=out)

    def _angles(self, count: int) -> np.ndarray:
        bits = self.bit_generator.random_raw((count + 1) // 2).view(np.int32)
        angles = bits[:count].astype(np.float32)
        angles *= np.float32(np.pi / 2**31)
        return angles


def _terms_passed(left: np.ndarray, term: np.ndarray, rate: np.ndarray, k: int) -> np.ndarray:
    """How many Poisson probabilities fit in what is `left`, from that of k, which is `term`."""
    passed = np.zeros(len(left), np.uint8)
    while k < 6 * _LARGEST_RATE:  # by then only rounding is left
        going = np.subtract(left, term, out=left) >= 0
        passed += going.view(np.uint8)
        term *= rate
        term *= 1 / (k := k + 1)
        if np.count_nonzero(going) * 8 <= len(going):
            if len(rest := np.flatnonzero(going)):
                passed[rest] += _terms_passed(left[rest], term[rest], rate[rest], k)
            break
    return passed

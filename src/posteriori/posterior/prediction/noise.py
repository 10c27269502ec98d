"""`Noise`: a generator for millions of outcomes, which it draws in whole-array steps."""

from typing import Any

import numpy as np

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Function
from posteriori.diagnostics.loops import elementwise, lanes_for, run

_LARGEST_RATE, _PART = 25, 1 << 15  # beyond that rate NumPy is as quick; a part stays in the cache


class Noise(np.random.Generator):
    """The same distributions as NumPy's generator, in about a third of the time.

    Radii have double precision, so tails are whole; angles have single precision.
    """

    def standard_normal(self, size: Any = None) -> Any:  # type: ignore[override]
        """Box and Muller's formula."""
        count = 1 if size is None else int(np.prod(size))
        both = np.empty((2, half := (count + 1) // 2))
        if half:
            self.random(out=both[0])
            angle = self._angles(half)
            run(
                _from_polar,
                (lanes_for(half),),
                both[0],
                both[1],
                np.sin(angle),
                np.cos(angle),
                half,
            )
        return both.ravel()[:count].reshape(() if size is None else size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        """√(ν (U^(−2/ν) − 1)) cos θ: Bailey (1994), Mathematics of Computation 62(206)."""
        if not size or not np.all((df > 0) & (df < np.inf)):
            return super().standard_t(df, size)
        radius = elementwise("log", 1 - self.random(size))
        radius *= -2 / df
        radius = elementwise("expm1", radius, radius)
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
            found[low] = _terms_passed(self.random(len(part)), elementwise("exp", -part), part, 0)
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

    def _angles(self, count: int) -> np.ndarray:
        bits = self.bit_generator.random_raw((count + 1) // 2).view(np.int32)
        angles = bits[:count].astype(np.float32)
        angles *= np.float32(np.pi / 2**31)
        return angles


def _from_polar(function: Function, lanes: int, *parameters: Any) -> None:
    """Write r sin θ and r cos θ, where r = √(−2 log(1 − U)) and U stands in place of the first."""
    first, second, sines, cosines, count = parameters
    with function.loop(count, lanes) as loop:
        uniform = first.offset(loop.counter).load(width=lanes)
        radius = (vector_math.log(1.0 - uniform) * -2.0).intrinsic("sqrt")
        for out, factors in (first, sines), (second, cosines):
            # Single floats are read as integers of their size, for the alignment.
            bits = factors.offset(loop.counter, "i32").load("i32", lanes)
            single = bits.cast("bitcast", "float")
            loop.block.store(radius * single.cast("fpext", "double"), out.offset(loop.counter))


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

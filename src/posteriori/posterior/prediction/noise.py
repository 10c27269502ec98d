"""`Noise`: a generator for millions of outcomes, which it draws in whole-array steps."""

from typing import Any

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen import vector_math
from posteriori.codegen.ir import Function, Value
from posteriori.diagnostics.loops import elementwise, lanes_for, run

# Beyond this Poisson rate, NumPy's method is as quick as inversion.
_LARGEST_RATE = 25
# Beyond this count, only rounding is left of the probability.
_LARGEST_COUNT = 6 * _LARGEST_RATE
# Rates that are inverted at once, so that their arrays stay in the processor's cache.
_RATES_AT_ONCE = 1 << 15
# Once no more than one search in so many is unfinished, gathering those saves time.
_GATHER_FROM = 8


class Noise(np.random.Generator):
    """The same distributions as NumPy's generator, in about a third of the time.

    Radii have double precision, so tails are whole; angles have single precision. The signatures
    are loose because NumPy declares a dozen overloads for each.
    """

    def standard_normal(self, size: Any = None) -> Any:  # type: ignore[override]
        """Box and Muller's formula."""
        count = 1 if size is None else int(np.prod(size))
        pairs = (count + 1) // 2
        normals = np.empty((2, pairs))
        if pairs:
            first, second = normals
            self.random(out=first)
            angles = self._angles(pairs)
            sines, cosines = np.sin(angles), np.cos(angles)
            run(_write_box_muller, (lanes_for(pairs),), first, second, sines, cosines, pairs)
        return normals.ravel()[:count].reshape(() if size is None else size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        """√(ν (U^(−2/ν) − 1)) cos θ: Bailey (1994), Mathematics of Computation 62(206)."""
        if not size or not np.all((df > 0) & (df < np.inf)):
            return super().standard_t(df, size)
        radius = elementwise("log", 1 - self.random(size))
        radius *= -2 / df
        radius = elementwise("expm1", radius, radius)
        radius *= df
        np.sqrt(radius, out=radius)
        radius *= np.cos(self._angles(radius.size)).reshape(size)
        return radius

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        """Low rates by inversion."""
        if not size or not np.all(lam >= 0):
            return super().poisson(lam, size)
        all_rates = np.broadcast_to(lam, size).ravel()
        all_counts = np.empty(len(all_rates), np.int64)
        for start in range(0, len(all_rates), _RATES_AT_ONCE):
            part = slice(start, start + _RATES_AT_ONCE)
            rates, counts = all_rates[part], all_counts[part]
            if rates.max() <= _LARGEST_RATE:
                counts[:] = self._poisson_by_inversion(rates)
            else:
                is_high = rates > _LARGEST_RATE
                counts[is_high] = super().poisson(rates[is_high])
                counts[~is_high] = self._poisson_by_inversion(rates[~is_high])
        return all_counts.reshape(size)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        """Single trials by inversion."""
        if not size or not (np.all(n == 1) and np.all(pvals >= 0)):
            return super().multinomial(n, pvals, size)
        probabilities, left = np.moveaxis(pvals, -1, 0), self.random(size)
        # Whether the outcome is category k or a later one.
        reaches = np.zeros((len(probabilities) + 1, *size), bool)
        reaches[0] = True
        for category, probability in enumerate(probabilities[:-1], 1):
            left -= probability
            np.greater_equal(left, 0, out=reaches[category])
        return np.moveaxis((reaches[:-1] ^ reaches[1:]).view(np.int8), 0, -1)

    def _poisson_by_inversion(self, rates: FloatArray) -> IntArray:
        return _terms_passed(self.random(len(rates)), elementwise("exp", -rates), rates, 0)

    def _angles(self, count: int) -> FloatArray:
        """Uniform from −π to π, two from each 64 random bits."""
        bits = self.bit_generator.random_raw((count + 1) // 2).view(np.int32)
        angles = bits[:count].astype(np.float32)
        angles *= np.float32(np.pi / 2**31)
        return angles


def _write_box_muller(function: Function, lanes: int, *parameters: Value) -> None:
    """Code for r sin θ and r cos θ, where r = √(−2 log(1 − U)) and U is in place of the first."""
    first, second, sines, cosines, count = parameters
    with function.loop(count, lanes) as loop:
        uniform = first.offset(loop.counter).load(width=lanes)
        radius = (vector_math.log(1.0 - uniform) * -2.0).intrinsic("sqrt")
        for out, factors in (first, sines), (second, cosines):
            # Single floats are read as integers of their size, for the alignment.
            bits = factors.offset(loop.counter, "i32").load("i32", lanes)
            single = bits.cast("bitcast", "float")
            loop.block.store(radius * single.cast("fpext", "double"), out.offset(loop.counter))


def _terms_passed(left: FloatArray, term: FloatArray, rate: FloatArray, k: int) -> IntArray:
    """How many Poisson probabilities fit in what is `left`, from that of k, which is `term`."""
    passed = np.zeros(len(left), np.uint8)
    while k < _LARGEST_COUNT:
        left -= term
        unfinished = left >= 0
        passed += unfinished.view(np.uint8)
        k += 1
        term *= rate
        term *= 1 / k
        if np.count_nonzero(unfinished) * _GATHER_FROM <= len(unfinished):
            rest = np.flatnonzero(unfinished)
            if rest.size:
                passed[rest] += _terms_passed(left[rest], term[rest], rate[rest], k)
            break
    return passed

"""What the evidence needs to know of rows that count less than once.

Evidence charges a whole row for each direction that the data settle. A row of weight w < 1 with
leverage h gives only hw of its weight to that, so Σ h(1 - w) is refunded. Without the refund, a
memory about as long as the columns are many could not pay for the slopes, and they would collapse.

For rows that are alike but for their weights, h = w/(w + τ), where τ makes the leverages sum to the
number of directions.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.compiled import helper

# Weights kept one by one, for each column and besides. Smaller ones have little leverage.
_KEPT_PER_COLUMN = 4
_KEPT_BESIDES = 64
_NO_GROUPS = np.empty((2, 0))
_NEWTON_STEPS = 2000  # each at least doubles 1/τ until it is near its root


class RowWeights(NamedTuple):
    """The largest weights, the sum and the sum of squares of the others, and unweighted rows."""

    largest: FloatArray = np.empty(0)
    total: float = 0.0
    squares: float = 0.0
    ones: int = 0

    def after(self, weights: FloatArray | None, rows: int, fade: float, size: int) -> "RowWeights":
        """Once earlier weights are multiplied by `fade`, and these rows of `size` columns added."""
        if weights is None and fade == 1:
            return RowWeights(self.largest, self.total, self.squares, self.ones + rows)
        kept = _KEPT_PER_COLUMN * size + _KEPT_BESIDES
        listed = min(self.ones, kept)
        lumped = self.ones - listed
        new = np.ones(rows) if weights is None else weights[weights > 0]
        every = np.concatenate([fade * self.largest, np.full(listed, fade), new])
        every.sort()
        others = every[:-kept]
        total = fade * (self.total + lumped) + others.sum()
        squares = fade**2 * (self.squares + lumped) + others @ others
        return RowWeights(every[-kept:].copy(), float(total), float(squares))

    def groups(self) -> FloatArray:
        """Weights, and below them how many rows have each; none if no weight is below 1.

        The smaller weights act as equal ones with the same sum and sum of squares.
        """
        if not (len(self.largest) and (self.largest[0] < 1 or self.squares < self.total)):
            return _NO_GROUPS
        typical = self.squares / self.total if self.squares else 1.0
        groups = np.ones((2, len(self.largest) + 2))
        groups[0, :-2] = self.largest
        groups[0, -2], groups[1, -2], groups[1, -1] = typical, self.total / typical, self.ones
        return groups


@helper
def _inverse_threshold(groups: FloatArray, directions: float) -> float:
    """1/τ. Σ h is concave in it, so Newton's method rises to the root from 0."""
    inverse = 0.0
    for _ in range(_NEWTON_STEPS if groups.size else 0):
        settled = slope = 0.0
        for k in range(groups.shape[1]):
            weight, count = groups[0, k], groups[1, k]
            rest = 1 / (1 + weight * inverse)
            settled += count * (weight * inverse * rest)
            slope += count * weight * rest * rest
        step = (directions - settled) / slope
        if not 1e-10 * inverse < step < 1e100:  # the latter where directions outnumber rows
            break
        inverse += step
    return inverse


@helper
def refund(groups: FloatArray, directions: float) -> float:
    """Σ h(1 - w) over the rows with w < 1."""
    inverse, total = _inverse_threshold(groups, directions), 0.0
    for k in range(groups.shape[1]):
        weight, count = groups[0, k], groups[1, k]
        total += count * weight * inverse / (1 + weight * inverse) * max(1 - weight, 0.0)
    return total


@helper
def residual_weight(groups: FloatArray, directions: float) -> float:
    """Σ w(1 - h)². The weighted sum of squared residuals over it is the leave-one-out error."""
    inverse, total = _inverse_threshold(groups, directions), 0.0
    for k in range(groups.shape[1]):
        total += groups[1, k] * groups[0, k] / (1 + groups[0, k] * inverse) ** 2
    return total

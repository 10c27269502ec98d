"""`Moments`: all that defaults need to know about a column, in a form that merges over batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from posteriori.arrays import FloatArray

# With more columns, the matrix of their products would cost more than the fit.
_MOST_COLUMNS_COMPARED = 1_000
# Rows that are summed up at one time, so that they are read from memory only once
_BLOCK_ROWS = 16_384


@dataclass(frozen=True, eq=False)
class Moments:
    """Of a column, or of each column of a matrix, over `count` rows of total `weight`.

    `scatter` is the mean product of deviations: a matrix, or for one or very many columns its
    diagonal. `log_mean_exp` is 0 unless it was asked for.
    """

    count: int
    weight: float
    mean: FloatArray
    scatter: FloatArray
    low: FloatArray
    high: FloatArray
    log_mean_exp: float = 0.0

    @property
    def spread(self) -> float:
        """The root mean square of one column about its mean; exactly 0 for a constant."""
        return float(np.sqrt(self.scatter))

    def about(self, centre: FloatArray | float) -> FloatArray:
        """The `scatter` about another centre than the mean."""
        away = self.mean - centre
        return self.scatter + (np.outer(away, away) if np.ndim(self.scatter) == 2 else away * away)

    def merged(self, other: Moments) -> Moments:
        """The moments of both sets of rows."""
        weight = self.weight + other.weight
        both = self if self.weight else other
        if self.weight and other.weight:
            ours, theirs = self.weight / weight, other.weight / weight
            mean = self.mean + theirs * (other.mean - self.mean)
            logs = np.log([ours, theirs]) + np.array([self.log_mean_exp, other.log_mean_exp])
            scatter = ours * self.about(mean) + theirs * other.about(mean)
            both = replace(both, mean=mean, scatter=scatter, log_mean_exp=np.logaddexp(*logs))
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return replace(both, count=self.count + other.count, weight=weight, low=low, high=high)


def moments_of(values: FloatArray, weights: FloatArray | None, of_exp: bool = False) -> Moments:
    """The moments along the first axis, with each row counted by its weight."""
    blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(values), _BLOCK_ROWS))
    parts = ((values[rows], None if weights is None else weights[rows]) for rows in blocks)
    return reduce(Moments.merged, (_of_block(*part, of_exp) for part in parts))


def _of_block(values: FloatArray, weights: FloatArray | None, of_exp: bool) -> Moments:
    count = len(values)
    low, high = values.min(axis=0), values.max(axis=0)
    weight = float(count if weights is None else weights.sum())

    def average(x: FloatArray) -> FloatArray:
        return x.mean(axis=0) if weights is None else weights @ x / (weight or 1.0)

    mean = np.where(low == high, low, average(values))  # a constant has no spread at all
    compared = values.ndim == 2 and 1 < values.shape[1] <= _MOST_COLUMNS_COMPARED
    deviations = values - mean
    weighted = deviations.T if weights is None else deviations.T * weights
    scatter = weighted @ deviations if compared else np.einsum("...i,i...", weighted, deviations)
    log_mean_exp = float(np.log(average(np.exp(values - high))) + high) if of_exp and weight else 0
    return Moments(count, weight, mean, scatter / (weight or 1.0), low, high, log_mean_exp)


# Takes the name of a tally, and a function that makes it of the rows from a position on.
Pool = Callable[[str, Callable[[int], Moments]], Moments]


def own_rows(key: str, tally: Callable[[int], Moments]) -> Moments:
    """The pool of a table that has all the rows."""
    return tally(0)


def replaying(tallies: Mapping[str, Moments]) -> Pool:
    """The pool of a few rows that represent all those that were tallied."""
    return lambda key, tally: tallies[key] if key in tallies else tally(0)


class Recording:
    """The pool of one batch, whose rows begin at `first`. It keeps the batch's `tallies`.

    It answers with those of standard columns, so that all batches make the same model: one with
    provisional default priors, and no centring.
    """

    def __init__(self, first: int = 0) -> None:
        self.first = first
        self.tallies: dict[str, Moments] = {}

    def __call__(self, key: str, tally: Callable[[int], Moments]) -> Moments:
        if key not in self.tallies:
            self.tallies[key] = tally(self.first)
        found = self.tallies[key]
        ones = np.ones(np.shape(found.mean))
        scatter = np.diag(ones) if np.ndim(found.scatter) == 2 else ones
        return Moments(2, 2.0, 0 * ones, scatter, -ones, ones)


def merged_tallies(a: Mapping[str, Moments], b: Mapping[str, Moments]) -> dict[str, Moments]:
    """The tallies of two sets of rows together."""
    return {**a, **b, **{key: a[key].merged(b[key]) for key in a if key in b}}

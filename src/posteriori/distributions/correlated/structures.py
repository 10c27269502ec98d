"""How two residuals of one group correlate, as a function of their times and some coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Operand, as_node, scan
from posteriori.graph.structure import take


class CorrelationStructure(Protocol):
    """A family of correlation matrices. Pairs of times with one key have one correlation."""

    @property
    def order(self) -> int | None:
        """How many successive residuals screen off all earlier ones; None if no number does."""

    def keys(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """A number from 0 up for each pair of distinct times."""

    def correlations(self, coefficients: Node, keys: FloatArray) -> Node:
        """The correlation for each of a vector of keys."""


@dataclass(frozen=True)
class Exchangeable:
    """All pairs have the one coefficient as their correlation."""

    order = None

    def keys(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return np.zeros(np.broadcast_shapes(first.shape, second.shape))

    def correlations(self, coefficients: Node, keys: FloatArray) -> Node:
        return take(coefficients, keys.astype(int))


@dataclass(frozen=True)
class Unstructured:
    """The coefficients are a flattened correlation matrix, and times are positions in it."""

    size: int
    order = None

    def keys(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return np.maximum(first, second) * self.size + np.minimum(first, second)

    def correlations(self, coefficients: Node, keys: FloatArray) -> Node:
        return take(coefficients, keys.astype(int))


@dataclass(frozen=True)
class ARMA:
    """A stationary series e[t] = Σ ar[j] e[t - j] + shock[t] + Σ ma[j] shock[t - j].

    The coefficients are `p` and then `q` partial autocorrelations, since any between -1 and 1 give
    a stationary and invertible series. Only an AR(1) with a positive one has fractions of a step.
    """

    p: int
    q: int = 0

    @property
    def order(self) -> int | None:
        return None if self.q else self.p

    def keys(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return np.abs(first - second)

    def correlations(self, coefficients: Node, keys: FloatArray) -> Node:
        if self.order == 1:
            return _powers(take(coefficients, 0), keys)
        lags = keys.astype(int)
        partials = [take(coefficients, j) for j in range(self.p)]
        of_ar = _autocorrelations(partials, int(lags.max()) + self.q)
        if not self.q:
            return take(of_ar, lags)
        # The series is a moving sum of the autoregression, with these weights.
        weights = np.stack([1.0, *self.weights(coefficients)[1]])
        shifts = np.subtract.outer(np.arange(self.q + 1), np.arange(self.q + 1)).ravel()
        products = (weights[:, None] * weights).reshape(-1)
        covariances = take(of_ar, np.abs(np.add.outer(np.append(0, lags), shifts))) @ products
        return covariances[1:] / covariances[0]

    def weights(self, coefficients: Node) -> tuple[list[Operand], list[Operand]]:
        """The ar and the ma of the formula above."""
        partials = [take(coefficients, j) for j in range(self.p + self.q)]
        mirrored = _predictors([-partial for partial in partials[self.p :]])[-1]
        return _predictors(partials[: self.p])[-1], [-weight for weight in mirrored]


def _powers(base: Node, exponents: FloatArray) -> Node:
    """Whole powers are products of repeated squares, which hold for a base of 0 or less too."""
    if (exponents % 1).any():
        return as_node(np.exp(np.log(base) * exponents))
    whole, powers = exponents.astype(int), as_node(np.ones(len(exponents)))
    for bit in range(int(whole.max()).bit_length()):
        has_bit = (whole >> bit) & 1
        powers = powers * (has_bit * base + (1 - has_bit)) if has_bit.any() else powers
        base = base * base
    return powers


def _predictors(partials: Sequence[Operand]) -> list[list[Operand]]:
    """The best predictor from 0, 1, ... earlier values, by the Durbin-Levinson recursion."""
    predictors: list[list[Operand]] = [[]]
    for partial in partials:
        pairs = zip(predictors[-1], reversed(predictors[-1]), strict=True)
        predictors.append([*(near - partial * far for near, far in pairs), partial])
    return predictors


def _autocorrelations(partials: Sequence[Node], longest: int) -> Node:
    """Those of an autoregression at the lags from 0 to at least `longest`, by Yule and Walker."""
    if not partials:
        return as_node(1.0 * (np.arange(longest + 1) == 0))

    def following(weights: Sequence[Operand], latest_first: Sequence[Operand]) -> Operand:
        return sum(weight * x for weight, x in zip(weights, latest_first, strict=True))

    predictors = _predictors(partials)
    first: list[Operand] = [1.0]
    for weights in predictors[1:]:
        first.append(following(weights, first[::-1]))
    if longest < len(first):
        return as_node(np.stack(first))

    def step(past: tuple[Node, ...], _: None) -> tuple[tuple[Operand, ...], Operand]:
        value = following(predictors[-1], past)
        return (value, *past[:-1]), value

    _, later = scan(step, tuple(first[:0:-1]), steps=longest - len(partials))
    return as_node(np.concatenate([np.stack(first), later]))

"""`Surrogate`: a cheap model of an expensive log density, which knows where it is in doubt."""

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, zero_where_undefined
from posteriori.graph.external import ExternalFunction
from posteriori.methods.proposals.ascent import Laplace
from posteriori.methods.proposals.polynomial import (
    Observed,
    Polynomial,
    fitted_polynomial,
    terms_up_to,
)
from posteriori.methods.proposals.split import SplitDensity, as_they_are
from posteriori.methods.proposals.variables import Variables

_FALL_OF_WEIGHT = 0.7  # in the log weight of a point, for each nat below the typical set
_LEAST_WEIGHT = 1e-4  # of a point that is fitted at all
_LEAST_DERIVATIVE = 0.02  # of a variable in its coordinate; below it a gradient is mostly rounding
_GREATEST_EXCESS = 2.0  # nats above the highest value so far, and one more for each coordinate
_CAUTION = 3.0  # nats of penalty for each squared nat of doubt
_GREATEST_VARIANCE = 1e10  # rules a point out, and yet can be added back without rounding
_COST_PER_TERM = 8  # instructions


class CheapTerms(NamedTuple):
    """The `density` of the prior and any other cheap terms, such as a few rows if it `has_rows`."""

    density: SplitDensity
    has_rows: bool


class Anchor(NamedTuple):
    """The cheap `density` that a polynomial corrects: the prior, or one that `is_close` already."""

    density: SplitDensity
    is_close: bool


class _Quadratic(ExternalFunction):
    """The log density by Laplace's approximation."""

    has_gradient = True

    def __init__(self, mode: Laplace) -> None:
        self.mode = mode
        self.cost = len(mode.gaussian.mean) ** 2 // 4 + 50

    def values(self, points: FloatArray) -> FloatArray:
        gaussian = self.mode.gaussian
        return self.mode.log_density + gaussian.log_volume + gaussian.log_density(points)

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        gaussian = self.mode.gaussian
        return self.values(points), -gaussian.to_standard(points) @ gaussian.inverse_scale


def gaussian_anchor(mode: Laplace) -> Anchor:
    """Laplace's approximation, which with very many rows may need no correction at all."""
    size = len(mode.gaussian.mean)
    return Anchor(SplitDensity(size, as_they_are, _Quadratic(mode), 0), is_close=True)


class Evaluations(NamedTuple):
    """The exact log density at rows of points."""

    points: FloatArray
    log_density: FloatArray
    gradients: FloatArray  # NaN where they were not asked for


def without_caution(values: FloatArray, variances: FloatArray) -> FloatArray:
    """A surrogate's best guesses, from its values."""
    return values + _CAUTION * variances


class Correction(NamedTuple):
    """A polynomial in some variables, with a `ceiling` that it is not believed to pass."""

    variables: Variables
    polynomial: Polynomial
    ceiling: float


class Surrogate(ExternalFunction):
    """The anchor, plus any correction.

    Far out a polynomial may rise again, and would draw proposals there. So values are lowered in
    proportion to the variance of their error.
    """

    def __init__(self, anchor: Anchor, correction: Correction | None = None) -> None:
        self.anchor, self.correction = anchor, correction
        terms = 0 if correction is None else len(correction.polynomial.degrees)
        self.cost = anchor.density.function.cost + _COST_PER_TERM * terms

    @property
    def density(self) -> SplitDensity:
        anchor = self.anchor.density
        return _SurrogateDensity(anchor.size, as_they_are, self, anchor.overhead)

    @property
    def is_gaussian(self) -> bool:
        """Whether it is. Such a surrogate errs by terms of low degree, which show at any points."""
        if self.correction is None:
            return self.anchor.is_close
        return self.anchor.is_close and self.correction.polynomial.degrees.sum(1).max() <= 1

    def values(self, points: FloatArray) -> FloatArray:
        return self.values_and_variances(points)[0]

    def values_and_variances(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The values, which are NaN only where the anchor is, and the variances of their errors."""
        anchored = self.anchor.density.values(points)
        if self.correction is None:
            return anchored, np.zeros(len(points))
        variables, polynomial, ceiling = self.correction
        values, variances = polynomial.values_and_variances(variables.at(points))
        values = np.minimum(zero_where_undefined(values), ceiling)
        variances = np.fmin(variances, _GREATEST_VARIANCE)
        return anchored + values - _CAUTION * variances, variances

    def refitted(
        self,
        batches: list[Evaluations],
        variables: Variables,
        aim: float,
        most_terms: int,
        rng: np.random.Generator,
    ) -> "Surrogate":
        """The surrogate of these evaluations, with terms added until its error is below `aim`."""
        observed = _observed(batches, self.anchor.density, variables)
        if observed.weights.sum() < 2:
            return self
        size = self.anchor.density.size
        if self.correction is None:
            degrees = terms_up_to(1 if self.anchor.is_close else 2, size)
        else:
            degrees = self.correction.polynomial.degrees
        first_terms = size + 1 if self.anchor.is_close else math.comb(size + 2, 2)
        polynomial = fitted_polynomial(observed, degrees, aim, first_terms + most_terms, rng)
        ceiling = observed.values.max() + _GREATEST_EXCESS + size
        return Surrogate(self.anchor, Correction(variables, polynomial, ceiling))


class _SurrogateDensity(SplitDensity):
    function: Surrogate

    def values_and_variances(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.function.values_and_variances(points)


def _observed(batches: list[Evaluations], anchor: SplitDensity, variables: Variables) -> Observed:
    """The excess over the anchor, in these variables. Points far below the first count little."""
    known = Evaluations(*map(np.concatenate, zip(*batches, strict=True)))
    size = known.points.shape[1]
    typical = np.median(zero_where_undefined(batches[0].log_density)) - math.sqrt(size / 2)
    depths = np.maximum(typical - zero_where_undefined(known.log_density), 0)
    weights = np.exp(-_FALL_OF_WEIGHT * depths)
    points = variables.at(known.points)
    excess, gradients = known.log_density - anchor.values(known.points), known.gradients.copy()
    if (has_gradient := np.isfinite(gradients).all(1)).any():
        sd = np.linalg.norm(variables.colouring, axis=0)
        gradients[has_gradient] -= anchor.gradients(known.points[has_gradient], np.diag(sd))[1] / sd
    counts = (weights > _LEAST_WEIGHT) & np.isfinite(excess) & np.isfinite(points).all(1)
    gradients = variables.gradients(known.points, gradients)
    gradients[variables.derivatives(known.points).min(1) < _LEAST_DERIVATIVE] = np.nan
    return Observed(points[counts], excess[counts], gradients[counts], weights[counts])

"""A polynomial in standardised variables, fitted to values and gradients with few terms.

Terms are products of Hermite polynomials, which are orthonormal under a standard normal. A fit
starts from a quadratic, and adds the neighbouring terms that best explain its residuals.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray

_HIGHEST_DEGREE = 8  # of a term, in all its variables together
_EQUATIONS_PER_TERM = 2.0  # at least
_GROWTH = 0.7  # new terms in a step, as a share of those so far
_FEWEST_NEW_TERMS = 8
_LEAST_PROGRESS = 0.93  # the factor on the estimated error, for a step to be followed by another
_RIDGE = 1e-9  # as a share of each term's own sum of squares
# The gradient of a term has a mean square of its degree, and what a fit leaves has about this one.
_DEGREE_OF_THE_ERROR = 3
_FITS_TO_NOISE = 6  # their mean square is rarely below a fifth of the variance
_NUMBERS_PER_BLOCK = 40_000  # so that the terms stay in cache


class Observed(NamedTuple):
    """A function at rows of `points`. Rows of `gradients` are NaN where only the value is known."""

    points: FloatArray
    values: FloatArray
    gradients: FloatArray
    weights: FloatArray  # of the squared residuals


class Polynomial(NamedTuple):
    """Each row of `degrees` is a term, with its degree in each variable.

    The first row of `coefficients` is the fit. The others are fits to noise of its error's size.
    """

    degrees: IntArray
    coefficients: FloatArray
    error: float  # the root mean square that cross-validation expects at fresh points

    def values_and_variances(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """At each row the polynomial, and about its squared error, which soars beyond the data."""
        factors, highest = _factors(self.degrees), int(self.degrees.max())
        length = max(_NUMBERS_PER_BLOCK // len(factors), 64)
        sums = np.empty((len(self.coefficients), len(points)))
        for first in range(0, len(points), length):
            block = slice(first, first + length)
            sums[:, block] = self.coefficients @ _terms(_hermite(points[block], highest), factors)
        return sums[0], np.einsum("ij,ij->j", sums[1:], sums[1:]) / _FITS_TO_NOISE


def terms_up_to(degree: int, size: int) -> IntArray:
    """The degrees of all terms of a linear or quadratic function."""
    unit = np.eye(size, dtype=int)
    first, second = np.triu_indices(size if degree > 1 else 0)
    return np.vstack([np.zeros(size, dtype=int), unit, unit[first] + unit[second]])


def fitted_polynomial(
    observed: Observed, degrees: IntArray, aim: float, most_terms: int, rng: np.random.Generator
) -> Polynomial:
    """Weighted least squares with these terms, and with more until the error is below `aim`."""
    problem = _LeastSquares(observed, rng)
    room = min(int(problem.equations / _EQUATIONS_PER_TERM), most_terms)
    best, promise = problem.solved(degrees)
    stalls = 0
    while best.error > aim and len(degrees) < room and stalls < 2:
        count = min(max(int(_GROWTH * len(degrees)), _FEWEST_NEW_TERMS), room - len(degrees))
        if not len(new := _most_promising(degrees, promise, count)):
            break
        degrees = np.vstack([degrees, new])
        trial, promise = problem.solved(degrees)
        # An even function gains nothing from one degree, and much from the next.
        stalls = 0 if trial.error < _LEAST_PROGRESS * best.error else stalls + 1
        best = min(best, trial, key=lambda polynomial: polynomial.error)
    return best


class _LeastSquares:
    """The normal equations of values and gradients. A derivative involves only its own terms."""

    def __init__(self, observed: Observed, rng: np.random.Generator) -> None:
        self.points = observed.points
        self.table = _hermite(observed.points, _HIGHEST_DEGREE)
        self.value_weights = np.sqrt(observed.weights * _DEGREE_OF_THE_ERROR)
        self.values = self.value_weights * observed.values
        has_gradient = np.isfinite(observed.gradients).all(1)
        self.gradient_weights = np.sqrt(observed.weights) * has_gradient
        self.gradients = self.gradient_weights * np.where(has_gradient, observed.gradients.T, 0)
        self.variables = range(observed.points.shape[1] if has_gradient.any() else 0)
        self.noise = rng.standard_normal(
            (1 + len(self.variables), len(self.values), _FITS_TO_NOISE)
        )
        self.equations = float(observed.weights @ (1 + len(self.variables) * has_gradient))
        # What the squared residuals add up to, if the polynomial's error has a mean square of 1
        self.squares_per_error = _DEGREE_OF_THE_ERROR * observed.weights @ (1 + has_gradient)

    def solved(self, degrees: IntArray) -> tuple[Polynomial, FloatArray]:
        """The fit, and the product of its residuals with each term times each variable."""
        terms = _terms(self.table, _factors(degrees))
        design = terms * self.value_weights
        gram, right = design @ design.T, design @ self.values
        of_noise = design @ self.noise[0]
        derivatives = self._derivatives(degrees)
        for variable, (own, partials) in enumerate(derivatives):
            gram[np.ix_(own, own)] += partials @ partials.T
            right[own] += partials @ self.gradients[variable]
            of_noise[own] += partials @ self.noise[1 + variable]
        gram[np.diag_indices(len(gram))] *= 1 + _RIDGE
        gram[np.diag_indices(len(gram))] += _RIDGE
        fits = np.linalg.solve(gram, np.column_stack([right, of_noise])).T.copy()
        coefficients = fits[0]

        residuals = self.values - coefficients @ design
        squares, by_point = residuals @ residuals, design * residuals
        promise = np.zeros(degrees.shape)
        for variable, (own, partials) in enumerate(derivatives):
            residuals = self.gradients[variable] - coefficients[own] @ partials
            squares += residuals @ residuals
            by_point[own] += partials * residuals
            promise[:, variable] = terms @ (self.gradient_weights * residuals)
        promise += by_point @ self.points
        # Generalised cross-validation (Golub, Heath and Wahba 1979)
        spare = max(1 - len(degrees) / self.equations, 1e-3)
        error = math.sqrt(squares / self.squares_per_error) / spare
        fits[1:] *= error * math.sqrt(_DEGREE_OF_THE_ERROR)
        return Polynomial(degrees, fits, error), promise

    def _derivatives(self, degrees: IntArray) -> list[tuple[IntArray, FloatArray]]:
        """For each variable, the terms that have it, and their weighted derivatives in it."""
        if not self.variables:
            return []
        variables, terms = np.nonzero(degrees.T)
        lowered = degrees[terms]
        lowered[np.arange(len(terms)), variables] -= 1
        partials = (
            _terms(self.table, _factors(lowered)) * np.sqrt(degrees[terms, variables])[:, None]
        )
        partials *= self.gradient_weights
        ends = variables.searchsorted(self.variables[1:])
        return list(zip(np.split(terms, ends), np.split(partials, ends), strict=True))


def _most_promising(degrees: IntArray, promise: FloatArray, count: int) -> IntArray:
    """So many new terms, each one degree above a present one, by the squares that they explain."""
    totals = degrees.sum(1, keepdims=True)
    scores = promise**2 / ((degrees + 1) * (_DEGREE_OF_THE_ERROR + totals + 1))
    # At few points a high degree fits noise, and is large between them.
    scores = np.where(totals < _HIGHEST_DEGREE, scores / (totals + 1), 0)
    # Each new term has a few parents, so the leading ones hold repeats.
    terms, variables = np.unravel_index(np.argsort(-scores, axis=None)[: 4 * count], scores.shape)
    candidates = degrees[terms]
    candidates[np.arange(len(terms)), variables] += 1
    candidates = candidates[scores[terms, variables] > 0]
    _, firsts = np.unique(_keys(np.vstack([degrees, candidates])), return_index=True)
    return candidates[np.sort(firsts[firsts >= len(degrees)])[:count] - len(degrees)]


def _hermite(points: FloatArray, degree: int) -> FloatArray:
    """Orthonormal Hermite polynomials, shaped (degree, variable, point)."""
    table = np.empty((max(degree, 1) + 1, *points.shape[::-1]))
    table[0], table[1] = 1, points.T
    for k in range(1, degree):
        table[k + 1] = (table[1] * table[k] - math.sqrt(k) * table[k - 1]) / math.sqrt(k + 1)
    return table


def _factors(degrees: IntArray) -> IntArray:
    """For each term, the places of its few factors in a flattened table, padded with ones."""
    is_present = degrees > 0
    widest = max(int(is_present.sum(1).max()), 1)
    variables = np.argsort(~is_present, axis=1, kind="stable")[:, :widest]
    return np.take_along_axis(degrees, variables, 1) * degrees.shape[1] + variables


def _terms(table: FloatArray, factors: IntArray) -> FloatArray:
    """Each term at each point of a table of Hermite polynomials."""
    rows = table.reshape(-1, table.shape[2])
    terms = rows.take(factors[:, 0], axis=0)
    for column in factors.T[1:]:
        terms *= rows.take(column, axis=0)
    return terms


def _keys(degrees: IntArray) -> np.ndarray:
    """Each row as one sortable value."""
    return np.ascontiguousarray(degrees, dtype=np.uint8).view(f"V{degrees.shape[1]}")[:, 0]

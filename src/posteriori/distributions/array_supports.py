"""The sets in which vectors and matrices can lie, and maps onto them from free numbers."""

import math
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray
from posteriori.distributions.ranges import component, is_increasing, is_softmax, same, value_range
from posteriori.distributions.supports import COUNTS, REAL, UNIT, Interval, Support, both, show
from posteriori.graph import Condition, Node, Shape, Tensor, cholesky
from posteriori.graph.special import logsumexp, softplus
from posteriori.graph.structure import take

# How far typed or rounded values may miss a sum of 1, a diagonal of 1 or symmetry.
TOLERANCE = 1e-6


def diagonal(matrices: Tensor) -> np.ndarray:
    """The diagonals of a stack of matrices."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)


@overload
def _all(condition: Condition, ndim: int = 1) -> BoolArray: ...
@overload
def _all(condition: Condition | None, ndim: int = 1) -> BoolArray | None: ...
def _all(condition: Condition | None, ndim: int = 1) -> Condition | np.bool | None:
    return None if condition is None else np.all(condition, axis=tuple(range(-ndim, 0)))


class ArraySupport(Support):
    """A set of vectors or matrices. One test serves plain arrays and nodes."""

    event_ndim = 1

    def _test(self, x: Tensor) -> Condition | None:
        raise NotImplementedError

    def _is_proved(self, x: Node) -> bool:
        return False

    def contains(self, x: ArrayLike) -> BoolArray:
        x = np.asarray(x, dtype=float)
        with np.errstate(invalid="ignore"):
            inside = self._test(x)
        return both(_all(np.isfinite(x), self.event_ndim), None if type(inside) is Node else inside)

    def condition(self, x: Tensor) -> Condition | None:
        if type(x) is Node:
            return None if self._is_proved(x) else self._test(x)
        inside = self.contains(x)
        return None if inside.all() else inside


class Vectors(ArraySupport):
    """Vectors whose elements each lie in an interval."""

    def __init__(self, elements: Interval) -> None:
        self.elements = elements

    @property
    def description(self) -> str:
        return f"vectors of {self.elements.description}"

    def _test(self, x: Tensor) -> Condition | None:
        return _all(self.elements.condition(x))

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        x, log_jacobian = self.elements.transform(u)
        return x, np.sum(log_jacobian, axis=-1)

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        return self.elements.unconstrain(x)


class Simplex(ArraySupport):
    """Shares of a whole: the softmax of a vector that sums to zero.

    A reflection carries (u, 0) onto the zero-sum plane, so no share is treated specially.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self.elements = Interval(0, strict=strict)

    @property
    def description(self) -> str:
        return f"vectors of {self.elements.description} that sum to 1"

    @property
    def closure(self) -> Support:
        return SIMPLEX

    def _test(self, x: Tensor) -> Condition | None:
        return both(_all(self.elements.condition(x)), abs(np.sum(x, axis=-1) - 1) < TOLERANCE)

    def _is_proved(self, x: Node) -> bool:
        if x.op == "scatter" and x.shape[-1] == 2:
            a, b = component(x, 0), component(x, 1)
            return (same(b, 1 - a) or same(a, 1 - b)) and UNIT.condition(a) is None
        return is_softmax(x)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        size = u.shape[-1] + 1
        if size == 1:
            return np.ones((*u.shape[:-1], 1)), np.zeros(u.shape[:-1])
        total = np.sum(u, axis=-1, keepdims=True)
        scores = np.concatenate([u - total / (size - size**0.5), total / size**0.5], axis=-1)
        log_x = scores - logsumexp(scores, -1, keepdims=True)
        return np.exp(log_x), np.sum(log_x, axis=-1) + 0.5 * math.log(size)

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        scores = np.log(np.asarray(x, dtype=float))
        scores = scores - scores.mean(-1, keepdims=True)
        return scores[..., :-1] + scores[..., -1:] / (scores.shape[-1] ** 0.5 - 1 or 1)


class Increasing(ArraySupport):
    """Vectors that rise along their last axis, within an interval that all elements share."""

    def __init__(self, elements: Interval = REAL) -> None:
        self.elements = elements

    @property
    def description(self) -> str:
        return f"increasing vectors of {self.elements.description}"

    def _test(self, x: Tensor) -> Condition | None:
        return _all(np.diff(x, axis=-1) > 0)

    def contains(self, x: ArrayLike) -> BoolArray:
        return super().contains(x) & _all(self.elements.contains(x))

    def _is_proved(self, x: Node) -> bool:
        return x.shape[-1] == 1 or is_increasing(x)

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        elements, size = self.elements, u.shape[-1]
        if size == 1:
            return Vectors(elements).transform(u)
        if elements.has_low != elements.has_high:
            pattern = np.tri(size) if elements.has_low else -np.tri(size).T
            start = elements.low if elements.has_low else elements.high
            return start + _running_sums(u, pattern), np.sum(u, axis=-1)
        gaps = u[..., 1:]
        line = u[..., :1] + _running_sums(gaps, np.tri(size, size - 1, -1))
        x, log_jacobian = Vectors(elements).transform(line)
        return x, log_jacobian + np.sum(gaps, axis=-1)

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        elements, x = self.elements, np.asarray(x, dtype=float)
        if elements.has_low and not elements.has_high:
            return np.log(np.diff(x - elements.low, prepend=0.0))
        if elements.has_high and not elements.has_low:
            return np.log(np.diff(x - elements.high, append=0.0))
        line = elements.unconstrain(x)
        return np.concatenate([line[..., :1], np.log(np.diff(line))], axis=-1)


def _running_sums(log_steps: Tensor, pattern: np.ndarray) -> Tensor:
    if type(log_steps) is not Node:
        return np.exp(log_steps) @ pattern.T
    return np.sum(np.expand_dims(np.exp(log_steps), -2) * pattern, axis=-1)


class Allocations(ArraySupport):
    """Vectors of counts with a given total."""

    discrete = True

    def __init__(self, total: Tensor) -> None:
        self.total = total

    @property
    def description(self) -> str:
        total = "the number of trials" if show(self.total) == "..." else show(self.total)
        return f"vectors of whole numbers from 0 up that sum to {total}"

    def at(self, position: tuple[int, ...], shape: Shape) -> Support:
        return Allocations(np.broadcast_to(self.total, shape)[position])

    def _test(self, x: Tensor) -> Condition | None:
        return both(_all(COUNTS.condition(x)), np.sum(x, axis=-1) == self.total)

    def condition(self, x: Tensor) -> Condition | None:
        return self._test(x) if type(self.total) is Node else super().condition(x)


def _fill_lower(u: Tensor, size: int, offset: int) -> Tensor:
    """Matrices that hold the numbers in their lower triangle, row by row, and zeros elsewhere."""
    sources = np.zeros((size, size), dtype=int)
    sources[np.tril_indices(size, offset)] = np.arange(u.shape[-1])
    if type(u) is Node:
        starts = np.arange(0, u.size, u.shape[-1]).reshape((*u.shape[:-1], 1, 1))
        return take(u, starts + sources) * np.tri(size, k=offset)
    return u[..., sources] * np.tri(size, k=offset)


def _gram(factor: Tensor) -> Tensor:
    return factor @ np.swapaxes(factor, -1, -2)


class Factors(ArraySupport):
    """Cholesky factors."""

    event_ndim = 2
    description = "lower-triangular matrices with a positive diagonal"

    def _test(self, x: Tensor) -> Condition | None:
        above = x * (1 - np.tri(x.shape[-1]))
        return _all(diagonal(x) > 0) & _all(above == 0, 2)

    def _is_proved(self, x: Node) -> bool:
        return x.op == "cholesky"


class Covariances(ArraySupport):
    """Positive definite matrices, from a Cholesky factor with a logarithmic diagonal."""

    event_ndim = 2
    description = "symmetric, positive definite matrices"

    def _test(self, x: Tensor) -> Condition:
        positive = _all(diagonal(cholesky(x)) > 0)
        if type(x) is Node:
            return positive
        sd = np.sqrt(diagonal(x))
        return positive & _all(abs(x - x.mT) <= TOLERANCE * sd[..., None] * sd[..., None, :], 2)

    def _is_proved(self, x: Node) -> bool:
        return _is_product(x)  # if it is not positive definite, its factor is NaN

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        size = math.isqrt(2 * u.shape[-1])
        filled = _fill_lower(u, size, 0)
        factor = np.where(np.eye(size), np.exp(filled * np.eye(size)), filled)
        powers = np.arange(size + 1.0, 1, -1)
        return _gram(factor), np.sum(diagonal(filled) * powers, axis=-1) + size * math.log(2)

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        factor = cholesky(np.asarray(x))
        own = np.arange(factor.shape[-1])
        factor[..., own, own] = np.log(diagonal(factor))
        return factor[(..., *np.tril_indices(len(own)))]


class Correlations(Covariances):
    """Correlation matrices, from partial correlations tanh(u) (Lewandowski et al. 2009)."""

    description = "symmetric, positive definite matrices with ones on the diagonal"

    def _test(self, x: Tensor) -> Condition:
        return super()._test(x) & _all(abs(diagonal(x) - 1) < TOLERANCE)

    def _is_proved(self, x: Node) -> bool:
        """Whether `x` has the form that `transform` gives."""
        if x.op != "where" or x.args[0].op != "constant" or x.args[2].op == "constant":
            return False
        on_diagonal = np.array_equal(x.args[0].value, np.eye(x.shape[-1]))
        return on_diagonal and value_range(x.args[1]) == (1, 1) and _is_product(x.args[2])

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        size = math.isqrt(2 * u.shape[-1]) + 1
        if size == 1:
            return np.ones((*u.shape[:-1], 1, 1)), np.zeros(u.shape[:-1])
        log_rest = 2 * (math.log(2) - u - softplus(-2 * u))  # log(1 - tanh² u)
        before = _fill_lower(log_rest, size, -1) @ np.tri(size, k=-1).T
        factor = (_fill_lower(np.tanh(u), size, -1) + np.eye(size)) * np.exp(0.5 * before)
        powers = (size - np.tril_indices(size, -1)[1]) / 2
        return np.where(np.eye(size), 1.0, _gram(factor)), np.sum(log_rest * powers, axis=-1)

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        factor = cholesky(np.asarray(x))
        rows, columns = np.tril_indices(factor.shape[-1], -1)
        remaining = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, axis=-1))[..., ::-1]
        return np.arcsinh(factor[..., rows, columns] / remaining[..., rows, columns + 1])


def _is_product(x: Node) -> bool:
    """Whether the node is a product of matrices, single or stacked."""
    return x.op == "matmul" or (x.op == "sum" and x.args[0].op == "multiply")


SIMPLEX = Simplex()
OPEN_SIMPLEX = Simplex(strict=True)
REAL_VECTORS = Vectors(REAL)
INCREASING = Increasing()
FACTORS = Factors()
COVARIANCES = Covariances()
CORRELATIONS = Correlations()

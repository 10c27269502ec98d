"""Normal vectors whose covariance or precision is made of known matrices and a few numbers."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data.matrices.known import KnownMatrix, read_matrix
from posteriori.data.matrices.neighbours import weights_between
from posteriori.distributions.array_supports import REAL_VECTORS, diagonal
from posteriori.distributions.base import Distribution
from posteriori.distributions.broadcasting import expand
from posteriori.distributions.guards import guarded
from posteriori.distributions.structured.pencil import Pencil
from posteriori.distributions.structured.structure import Structure, factor_of, quadratic_form
from posteriori.distributions.supports import POSITIVE, Support, operand, show
from posteriori.distributions.symmetric import LOG_ROOT_2PI
from posteriori.errors import ModelError
from posteriori.graph import (
    Node,
    OperandLike,
    Shape,
    Tensor,
    cholesky,
    is_symbolic,
    solve_triangular,
)
from posteriori.graph.sparse import SparseSum


def _checked_mean(mean: OperandLike, size: int) -> Tensor:
    """A mean with one value, or one for each element, along its last axis."""
    mean = operand(mean)
    if mean.shape[-1:] not in ((), (1,), (size,)):
        raise ModelError(
            f"The mean has shape {mean.shape}, but the matrix has {size} rows. Give one value, or "
            f"{size} along the last axis."
        )
    return mean if mean.ndim else mean.reshape(1)


class StructuredNormal(Distribution):
    """A normal vector whose covariance is sd² times a known `Structure` with the precision Q.

    log p(x) = -(x - loc)'Q(x - loc)/(2 sd²) + log|Q|/2 - rank log(sd √(2π))
    """

    settings: ClassVar[tuple[str, ...]] = ("structure",)
    domains: ClassVar[dict[str, Support]] = {"sd": POSITIVE, "loc": REAL_VECTORS}
    self_guarding = ("sd",)

    structure: Structure
    sd: Tensor
    loc: Tensor

    def __init__(self, structure: Structure, sd: OperandLike, mean: OperandLike = 0.0) -> None:
        loc = _checked_mean(mean, structure.size)
        if structure.rank < structure.size and (type(loc) is Node or loc.any()):
            raise ModelError("Effects that sum to 0 have no mean. Add it where they are used.")
        super().__init__(structure=structure, sd=sd, loc=loc)

    @property
    def support(self) -> Support:
        return self.structure.support

    @property
    def event_shape(self) -> Shape:
        return (self.structure.size,)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        structure, is_centred = self.structure, type(self.loc) is not Node and not self.loc.any()
        squares = structure.squared_length(x if is_centred else x - self.loc) / self.sd**2
        constant = structure.log_determinant / 2 - structure.rank * LOG_ROOT_2PI
        return constant - structure.rank * np.log(self.sd) - squares / 2

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        standard = self.structure.draw(rng, self.batch_shape if shape is None else shape)
        return np.asarray(self.loc + np.expand_dims(self.sd, -1) * standard)

    def given(self, known: IntArray, values: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Whole vectors with these `values` at the positions `known`, one for each row of them."""
        draws = np.array(np.broadcast_to(self.loc, (len(values), self.structure.size)))
        new = np.setdiff1d(np.arange(self.structure.size), known)
        if new.size:
            means, noise = self.structure.conditional(known, values - draws[:, known], rng)
            draws[:, new] += means + np.expand_dims(self.sd, -1) * noise
        draws[:, known] = values
        return draws

    @property
    def mean(self) -> Tensor:
        return expand(self.loc, self.batch_shape + self.event_shape)

    mode = mean

    @property
    def variance(self) -> Tensor:
        variances = np.expand_dims(self.sd, -1) ** 2 * self.structure.variances
        return expand(variances, self.batch_shape + self.event_shape)

    @property
    def cov(self) -> Tensor:
        """The covariance, as a dense matrix."""
        cholesky = self.structure.cholesky
        return np.expand_dims(self.sd, (-2, -1)) ** 2 * (cholesky @ cholesky.T)

    def __repr__(self) -> str:
        return f"MultivariateNormal({show(self.loc)}, cov={show(self.sd)}**2 * {self.structure!r})"


class ICAR(StructuredNormal):
    """Effects of areas that are like those of their neighbours: the intrinsic autoregression.

    `graph` is a square matrix of weights, dense or sparse, in the order of the sorted labels; a
    frame labelled by area; or a table of neighbours in two columns. `.per(area)` names the areas.
    Given the others, an effect has the mean of its n neighbours and the sd `sd / √n`. The effects
    of each connected part sum to 0, and an island's is Normal(0, sd). With `scaled`, `sd` is the
    typical sd of an effect in every part, as BYM2 needs.
    """

    settings = ("structure", "graph", "scaled")

    graph: KnownMatrix
    scaled: bool

    def __init__(self, graph: object, sd: OperandLike, *, scaled: bool = False) -> None:
        name = "ICAR's graph"
        if is_symbolic(graph):
            raise ModelError(f"{name} must be known, and cannot depend on an unknown.")
        graph = read_matrix("graph", graph)
        weights = graph.values if graph.labels is None else weights_between(graph, graph.labels)
        structure = Structure.from_graph(weights, scaled, name, graph.labels)
        parameters = {"structure": structure, "graph": graph, "scaled": scaled}
        Distribution.__init__(self, **parameters, sd=sd, loc=np.zeros(1))

    def __repr__(self) -> str:
        return f"ICAR({self.structure!r}, {show(self.sd)}{', scaled=True' * self.scaled})"


class PrecisionSumNormal(Distribution):
    """A normal vector whose precision is Σ weights[k] * pencil.matrices[k]."""

    support = REAL_VECTORS
    settings = ("pencil",)
    domains: ClassVar[dict[str, Support]] = {"weights": REAL_VECTORS, "loc": REAL_VECTORS}

    pencil: Pencil
    weights: Tensor
    loc: Tensor

    def __init__(self, pencil: Pencil, weights: OperandLike, mean: OperandLike = 0.0) -> None:
        super().__init__(pencil=pencil, weights=weights, loc=_checked_mean(mean, pencil.size))

    @property
    def event_shape(self) -> Shape:
        return (self.pencil.size,)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        pencil, deviations = self.pencil, x - self.loc
        forms = (quadratic_form(matrix, deviations) for matrix in pencil.matrices)
        squares = sum(self.weights[..., k] * form for k, form in enumerate(forms))
        return (pencil.log_determinant(self.weights) - squares) / 2 - pencil.size * LOG_ROOT_2PI

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape, matrices = self.batch_shape if shape is None else shape, self.pencil.matrices
        pattern = factor_of(sum(map(abs, matrices)), "The precision").pattern
        values = np.array([pattern.values_of(matrix) for matrix in matrices])
        weights = np.broadcast_to(self.weights, (*shape, len(matrices)))
        draws = rng.standard_normal((*shape, self.pencil.size))
        for member in np.ndindex(shape):
            factor = pattern.factor(weights[member] @ values)
            is_definite = np.isfinite(factor.log_determinant)
            draws[member] = factor.correlate(draws[member]) if is_definite else np.nan
        return np.asarray(draws + self.loc)

    @property
    def mean(self) -> Tensor:
        return expand(self.loc, self.batch_shape + self.event_shape)

    mode = mean

    @cached_property
    def cov(self) -> Tensor:
        """The covariance, as a dense matrix."""
        return inverse_of(self.pencil.dense(self.weights))

    @property
    def variance(self) -> Tensor:
        return expand(diagonal(self.cov), self.batch_shape + self.event_shape)

    def __repr__(self) -> str:
        return f"MultivariateNormal({show(self.loc)}, precision=a sum of {self.pencil!r})"


def inverse_of(matrix: Tensor) -> Tensor:
    """The inverse of positive definite matrices; NaN for others."""
    half = solve_triangular(cholesky(matrix), np.eye(matrix.shape[-1]))
    return np.swapaxes(half, -1, -2) @ half


def with_precision(mean: OperandLike, precision: SparseSum) -> Distribution:
    """The normal distribution with a precision that is a sum of multiples of known matrices."""
    known = [weight.value * matrix for weight, matrix in precision.terms if weight.op == "constant"]
    unknown = [term for term in precision.terms if term[0].op != "constant"]
    name = "MultivariateNormal's precision"
    if not unknown:
        return StructuredNormal(Structure.from_precision(sum(known), name=name), 1.0, mean)
    if len(unknown) == 1 and not known:
        ((weight, matrix),) = unknown
        return StructuredNormal(Structure.from_precision(matrix, name=name), weight**-0.5, mean)
    weights: list[Tensor] = [weight for weight, _ in unknown]
    matrices = [matrix for _, matrix in unknown]
    if known:
        weights, matrices = [*weights, np.ones(())], [*matrices, sum(known)]
    return PrecisionSumNormal(Pencil(matrices), np.stack(weights), mean)

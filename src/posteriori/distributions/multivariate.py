"""Families for correlated vectors, and for their covariance and correlation matrices."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.array_supports import (
    CORRELATIONS,
    COVARIANCES,
    FACTORS,
    REAL_VECTORS,
    Vectors,
    diagonal,
)
from posteriori.distributions.base import Distribution, one_of
from posteriori.distributions.broadcasting import expand
from posteriori.distributions.guards import guarded
from posteriori.distributions.structured.normals import inverse_of, with_precision
from posteriori.distributions.supports import POSITIVE, Support, operand
from posteriori.distributions.symmetric import LOG_2, LOG_ROOT_2PI, StudentT
from posteriori.errors import ModelError
from posteriori.graph import (
    Node,
    OperandLike,
    Shape,
    Tensor,
    as_node,
    cholesky,
    solve_triangular,
)
from posteriori.graph.matrices import SMALL_ORDER
from posteriori.graph.sparse import SparseSum, is_sparse, known_multiples
from posteriori.graph.special import betaln, gammaln, log_rising

if TYPE_CHECKING:
    from scipy.sparse import sparray

# A smaller precision that is given dense is inverted, which loads neither SciPy nor Numba.
_FEWEST_SPARSE_ROWS = 50


def _half_log_determinant(factor: Tensor) -> Tensor:
    return np.sum(np.log(diagonal(factor)), axis=-1)


def _squared_distance(factor: Tensor, difference: Tensor) -> Tensor:
    """|L⁻¹ d|² for vectors d along the last axis."""
    if factor.ndim > 2:
        z = solve_triangular(factor, np.expand_dims(difference, -1))
        return np.sum(z * z, axis=(-2, -1))
    z = solve_triangular(factor, difference.reshape(-1, difference.shape[-1]).T)
    return np.sum(z * z, axis=0).reshape(difference.shape[:-1])


def _correlated_noise(rng: np.random.Generator, chol: Tensor, shape: Shape) -> FloatArray:
    factor = np.asarray(chol)
    z = rng.standard_normal((*shape, factor.shape[-1]))
    return z @ factor.T if factor.ndim == 2 else (factor @ z[..., None])[..., 0]


def _factored_once(covariance: Tensor) -> Tensor:
    """The Cholesky factor. That of a multiple of a known matrix is a multiple of a known one."""
    is_large = type(covariance) is Node and covariance.shape[-1] > SMALL_ORDER
    multiples = known_multiples(as_node(covariance)) if is_large else None
    if multiples is None or len(multiples) > 1:
        return cholesky(covariance)
    ((weight, known),) = multiples
    factor = cholesky(known)
    return np.sqrt(weight) * factor if np.isfinite(factor).all() else cholesky(covariance)


def _is_made_of_known(precision: object) -> bool:
    """Whether a precision is sparse, or is large and a sum of multiples of known matrices."""
    if type(precision) is SparseSum or is_sparse(precision):
        return True
    matrix = as_node(precision)
    return matrix.size >= _FEWEST_SPARSE_ROWS**2 and known_multiples(matrix) is not None


def _covariance_of(precision: object) -> Tensor:
    if type(precision) is SparseSum or is_sparse(precision):
        raise ModelError("MultivariateNormal needs a mean and precision=, and nothing else.")
    matrix = operand(as_node(precision))
    is_square = matrix.ndim >= 2 and matrix.shape[-1] == matrix.shape[-2]
    if not is_square or (type(matrix) is not Node and not COVARIANCES.contains(matrix).all()):
        raise ModelError(f"MultivariateNormal's 'precision' needs {COVARIANCES.description}.")
    return inverse_of(matrix)


class _WithMatrix(Distribution):
    """A family with a square matrix among its parameters, and vectors of the same order."""

    def __init__(self, **parameters: OperandLike) -> None:
        given = {name: self._as_numbers(name, value) for name, value in parameters.items()}
        name = next(name for name in given if self.domains[name].event_ndim == 2)
        shape = given[name].shape
        if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
            raise ModelError(
                f"{type(self).__name__}'s {name!r} has shape {shape}, but it needs a square "
                "matrix. For independent values use Normal."
            )
        for other, value in given.items():
            if self.domains[other].event_ndim != 1 or value.shape[-1:] == shape[-1:]:
                continue
            if value.shape[-1:] not in ((), (1,)):
                raise ModelError(
                    f"{type(self).__name__}'s {other!r} has shape {value.shape} and its {name!r} "
                    f"has shape {shape}. Give {shape[-1]} values along the last axis."
                )
            given[other] = expand(value, shape[-1:])
        super().__init__(**given)


class MultivariateNormal(_WithMatrix):
    """Correlated normal values along the last axis; any axes before it hold independent rows.

    Give the covariance as `cov`, as `sd` and `corr`, as its lower Cholesky factor `chol`, or as
    its inverse `precision`. That may be made of SciPy's sparse matrices, as in `Q / sd**2`.
    log p(x) = -|L⁻¹(x - mean)|²/2 - log|L| - (K/2) log(2π)
    """

    support = REAL_VECTORS
    domains: ClassVar[dict[str, Support]] = {
        "mean": REAL_VECTORS,
        "cov": COVARIANCES,
        "sd": Vectors(POSITIVE),
        "corr": CORRELATIONS,
        "chol": FACTORS,
    }
    self_guarding = ("cov", "sd")

    mean: Tensor

    def __new__(cls, *values: OperandLike, **named: Any) -> Self:
        """A precision that is made of known matrices gives a family that keeps them sparse."""
        precision = named.get("precision")
        means = [*values, named["mean"]] if "mean" in named else values
        is_alone = len(means) == 1 and named.keys() <= {"mean", "precision"}
        if is_alone and precision is not None and _is_made_of_known(precision):
            return with_precision(means[0], SparseSum.of(precision))  # type: ignore[return-value]
        return super().__new__(cls)

    def __init__(
        self,
        mean: OperandLike,
        *unnamed: object,
        cov: OperandLike | None = None,
        sd: OperandLike | None = None,
        corr: OperandLike | None = None,
        chol: OperandLike | None = None,
        precision: "OperandLike | sparray | SparseSum | None" = None,
    ) -> None:
        inverse = None if precision is None else _covariance_of(precision)
        options = {"cov": cov, "corr": corr, "chol": chol}
        matrix = one_of("MultivariateNormal", unnamed, **options, precision=inverse)
        if inverse is not None:
            matrix = {"cov": inverse}
        if (sd is None) != (corr is None):
            raise ModelError("MultivariateNormal needs sd= and corr= together, or cov= or chol=.")
        super().__init__(mean=mean, **({} if sd is None else {"sd": sd}), **matrix)

    @property
    def event_shape(self) -> Shape:
        return self.mean.shape[-1:]

    @cached_property
    def chol(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        if "cov" in self.parameters:
            return _factored_once(self.cov)
        return np.expand_dims(self.sd, -1) * cholesky(self.corr)

    @cached_property
    def cov(self) -> Tensor:
        return self.chol @ np.swapaxes(self.chol, -1, -2)

    @cached_property
    def corr(self) -> Tensor:
        sd = np.sqrt(diagonal(self.cov))
        return self.cov / (sd[..., :, None] * sd[..., None, :])

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        constant = -_half_log_determinant(self.chol) - x.shape[-1] * LOG_ROOT_2PI
        return constant - 0.5 * _squared_distance(self.chol, x - self.mean)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        return _correlated_noise(rng, self.chol, shape) + self.mean

    @property
    def variance(self) -> Tensor:
        return expand(np.sum(self.chol**2, axis=-1), self.batch_shape + self.event_shape)

    @property
    def mode(self) -> Tensor:
        return expand(self.mean, self.batch_shape + self.event_shape)


class MultivariateStudentT(_WithMatrix):
    """A correlated vector with heavy tails, given its `scale` matrix or that matrix's `chol`.

    p(x) ∝ (1 + |L⁻¹(x - loc)|²/df)^(-(df + K)/2)
    """

    support = REAL_VECTORS
    domains: ClassVar[dict[str, Support]] = {
        "df": POSITIVE,
        "loc": REAL_VECTORS,
        "scale": COVARIANCES,
        "chol": FACTORS,
    }
    self_guarding = ("df", "scale")

    df: Tensor
    loc: Tensor

    def __init__(
        self,
        df: OperandLike,
        loc: OperandLike,
        *unnamed: object,
        scale: OperandLike | None = None,
        chol: OperandLike | None = None,
    ):
        matrix = one_of("MultivariateStudentT", unnamed, scale=scale, chol=chol)
        super().__init__(df=df, loc=loc, **matrix)

    @property
    def event_shape(self) -> Shape:
        return self.loc.shape[-1:]

    @cached_property
    def chol(self) -> Tensor:
        return cholesky(self.scale)

    @cached_property
    def scale(self) -> Tensor:
        return self.chol @ np.swapaxes(self.chol, -1, -2)

    @property
    def cov(self) -> Tensor:
        return self.scale * np.expand_dims(StudentT(self.df, 0, 1).variance, (-2, -1))

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        df, half = self.df, x.shape[-1] / 2
        constant = log_rising(df / 2, half) - half * np.log(math.pi * df)
        fall = (df / 2 + half) * np.log1p(_squared_distance(self.chol, x - self.loc) / df)
        return constant - _half_log_determinant(self.chol) - fall

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        stretch = np.sqrt(self.df / rng.chisquare(self.df, shape))
        return np.expand_dims(stretch, -1) * _correlated_noise(rng, self.chol, shape) + self.loc

    @property
    def elements(self) -> StudentT:
        """The marginal distribution of each element."""
        scale = np.sqrt(np.sum(self.chol**2, axis=-1))
        return StudentT.unchecked(df=np.expand_dims(self.df, -1), loc=self.loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.elements.mean

    @property
    def variance(self) -> Tensor:
        return self.elements.variance

    @property
    def mode(self) -> Tensor:
        return self.elements.mode


def log_multivariate_gamma(a: Tensor, size: int) -> Tensor:
    """log Γ_K(a)."""
    terms = gammaln(np.expand_dims(a, -1) - np.arange(size) / 2)
    return np.sum(terms, axis=-1) + size * (size - 1) / 4 * math.log(math.pi)


class InverseWishart(_WithMatrix):
    """A covariance matrix with mean scale/(df - K - 1); the conjugate prior of a covariance.

    p(X) ∝ |X|^(-(df + K + 1)/2) exp(-tr(scale X⁻¹)/2)
    """

    support = COVARIANCES
    domains: ClassVar[dict[str, Support]] = {"df": POSITIVE, "scale": COVARIANCES}
    self_guarding = ("df", "scale")

    df: Tensor
    scale: Tensor

    def __init__(self, df: OperandLike, *unnamed: object, scale: OperandLike | None = None) -> None:
        super().__init__(df=df, **one_of("InverseWishart", unnamed, scale=scale))

    def check_parameters(self) -> None:
        super().check_parameters()
        least = self.event_shape[0] - 1
        self.require("df", self.df > least, f"numbers above {least}")

    @property
    def event_shape(self) -> Shape:
        return self.scale.shape[-2:]

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        df, size, scale_factor, factor = self.df, x.shape[-1], cholesky(self.scale), cholesky(x)
        constant = df * (_half_log_determinant(scale_factor) - size * LOG_2 / 2)
        constant = constant - np.where(df > size - 1, log_multivariate_gamma(df / 2, size), np.nan)
        trace = np.sum(solve_triangular(factor, scale_factor) ** 2, axis=(-2, -1))
        return constant - (df + size + 1) * _half_log_determinant(factor) - trace / 2

    def draw_root(self, rng: np.random.Generator, shape: Shape | None = None) -> np.ndarray:
        """Matrices R for which R R' is a draw, by Bartlett's decomposition."""
        shape, size = self.batch_shape if shape is None else shape, self.event_shape[0]
        own = np.arange(size)
        bartlett = np.tril(rng.standard_normal((*shape, size, size)))
        df = np.expand_dims(self.df, -1) - own
        bartlett[..., own, own] = np.sqrt(rng.chisquare(df, (*shape, size)))
        return solve_triangular(bartlett, cholesky(np.asarray(self.scale)).mT).mT

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        factor = self.draw_root(rng, shape)
        return factor @ factor.mT

    @property
    def _spare(self) -> Tensor:
        return np.expand_dims(self.df, (-2, -1)) - self.event_shape[0]

    @property
    def mean(self) -> Tensor:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.scale / np.maximum(self._spare - 1, 0.0)

    @property
    def variance(self) -> Tensor:
        spare, own = self._spare, diagonal(self.scale)
        products = (spare + 1) * self.scale**2 + (spare - 1) * own[..., None] * own[..., None, :]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(spare > 3, products / (spare * (spare - 1) ** 2 * (spare - 3)), np.inf)

    @property
    def mode(self) -> Tensor:
        return self.scale / (self._spare + 2 * self.event_shape[0] + 1)


def whole_size(family: str, size: object) -> int:
    """A size given to a family, as a Python integer."""
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
        raise ModelError(f"{family}'s 'size' is {size!r}, but it needs a whole number from 1 up.")
    return int(size)


class LKJ(Distribution):
    """A correlation matrix: uniform for eta = 1, and nearer the identity for larger eta.

    p(R) ∝ |R|^(eta - 1)
    """

    support = CORRELATIONS
    domains: ClassVar[dict[str, Support]] = {"eta": POSITIVE}
    settings = ("size",)

    size: int
    eta: Tensor

    def __init__(self, size: int, eta: OperandLike) -> None:
        super().__init__(size=whole_size("LKJ", size), eta=eta)

    @property
    def event_shape(self) -> Shape:
        return (self.size, self.size)

    @property
    def _beta_shapes(self) -> Tensor:
        """Each partial correlation is a symmetric beta variable, stretched over (-1, 1)."""
        columns = np.tril_indices(self.size, -1)[1]
        return np.expand_dims(self.eta, -1) + (self.size - 2 - columns) / 2

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        # The integral of (1 - z²)^(b - 1) over (-1, 1) is B(b, 1/2).
        constant = -np.sum(betaln(self._beta_shapes, 0.5), axis=-1)
        if type(self.eta) is not Node and (self.eta == 1).all():
            return expand(constant, x.shape[:-2])
        return constant + 2 * (self.eta - 1) * _half_log_determinant(cholesky(x))

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        b = self._beta_shapes
        size = (*(self.batch_shape if shape is None else shape), b.shape[-1])
        partial = np.clip(2 * rng.beta(b, b, size) - 1, -1 + 1e-15, 1 - 1e-15)
        return np.asarray(CORRELATIONS.transform(np.arctanh(partial))[0])

    @property
    def mean(self) -> Tensor:
        return expand(np.eye(self.size), self.batch_shape + self.event_shape)

    mode = mean

    @property
    def variance(self) -> Tensor:
        return (1 - np.eye(self.size)) / (2 * np.expand_dims(self.eta, (-2, -1)) + self.size - 1)

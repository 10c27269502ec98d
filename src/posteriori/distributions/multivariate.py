"""Families for correlated vectors, and for their covariance and correlation matrices."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posteriori.distributions.array_supports import (
    CORRELATIONS,
    COVARIANCES,
    FACTORS,
    REAL_VECTORS,
    Vectors,
    diagonal,
)
from posteriori.distributions.base import Distribution, expand, one_of
from posteriori.distributions.supports import POSITIVE, Support
from posteriori.distributions.symmetric import LOG_2, LOG_ROOT_2PI, StudentT
from posteriori.errors import ModelError
from posteriori.graph import Shape, cholesky, is_symbolic, solve_triangular
from posteriori.graph.special import betaln, gammaln, log_rising


def _log_root_determinant(factor: Any) -> Any:
    return np.sum(np.log(diagonal(factor)), axis=-1)


def _squared_distance(factor: Any, difference: Any) -> Any:
    """|L⁻¹ d|² for vectors d along the last axis."""
    if factor.ndim > 2:
        z = solve_triangular(factor, np.expand_dims(difference, -1))
        return np.sum(z * z, axis=(-2, -1))
    z = solve_triangular(factor, difference.reshape(-1, difference.shape[-1]).T)
    return np.sum(z * z, axis=0).reshape(difference.shape[:-1])


def _correlated_noise(rng: np.random.Generator, factor: np.ndarray, shape: Shape) -> np.ndarray:
    z = rng.standard_normal((*shape, factor.shape[-1]))
    return z @ factor.T if factor.ndim == 2 else (factor @ z[..., None])[..., 0]


class _WithMatrix(Distribution):
    """A family with a square matrix among its parameters, and vectors of the same order."""

    def __init__(self, **parameters: Any) -> None:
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

    Give the covariance as `cov`, as `sd` and `corr`, or as its lower Cholesky factor `chol`.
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

    def __init__(
        self,
        mean: Any,
        *unnamed: Any,
        cov: Any = None,
        sd: Any = None,
        corr: Any = None,
        chol: Any = None,
    ) -> None:
        matrix = one_of("MultivariateNormal", unnamed, cov=cov, corr=corr, chol=chol)
        if (sd is None) != (corr is None):
            raise ModelError("MultivariateNormal needs sd= and corr= together, or cov= or chol=.")
        super().__init__(mean=mean, **({} if sd is None else {"sd": sd}), **matrix)

    event_shape = property(lambda self: self.mean.shape[-1:])

    @cached_property
    def chol(self) -> Any:
        """The lower Cholesky factor of the covariance."""
        if "cov" in self.parameters:
            return cholesky(self.cov)
        return np.expand_dims(self.sd, -1) * cholesky(self.corr)

    @cached_property
    def cov(self) -> Any:
        return self.chol @ np.swapaxes(self.chol, -1, -2)

    @cached_property
    def corr(self) -> Any:
        sd = np.sqrt(diagonal(self.cov))
        return self.cov / (sd[..., :, None] * sd[..., None, :])

    def log_density(self, x: Any) -> Any:
        constant = -_log_root_determinant(self.chol) - x.shape[-1] * LOG_ROOT_2PI
        return constant - 0.5 * _squared_distance(self.chol, x - self.mean)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        shape = self.batch_shape if shape is None else shape
        return self.mean + _correlated_noise(rng, self.chol, shape)

    @property
    def variance(self) -> Any:
        return expand(np.sum(self.chol**2, axis=-1), self.batch_shape + self.event_shape)

    mode = property(lambda self: expand(self.mean, self.batch_shape + self.event_shape))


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

    def __init__(self, df: Any, loc: Any, *unnamed: Any, scale: Any = None, chol: Any = None):
        matrix = one_of("MultivariateStudentT", unnamed, scale=scale, chol=chol)
        super().__init__(df=df, loc=loc, **matrix)

    event_shape = property(lambda self: self.loc.shape[-1:])

    @cached_property
    def chol(self) -> Any:
        return cholesky(self.scale)

    @cached_property
    def scale(self) -> Any:
        return self.chol @ np.swapaxes(self.chol, -1, -2)

    @property
    def cov(self) -> Any:
        return self.scale * np.expand_dims(StudentT(self.df, 0, 1).variance, (-2, -1))

    def log_density(self, x: Any) -> Any:
        df, half = self.df, x.shape[-1] / 2
        constant = log_rising(df / 2, half) - half * np.log(math.pi * df)
        fall = (df / 2 + half) * np.log1p(_squared_distance(self.chol, x - self.loc) / df)
        return constant - _log_root_determinant(self.chol) - fall

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        shape = self.batch_shape if shape is None else shape
        stretch = np.sqrt(self.df / rng.chisquare(self.df, shape))
        return self.loc + np.expand_dims(stretch, -1) * _correlated_noise(rng, self.chol, shape)

    @property
    def elements(self) -> StudentT:
        """The marginal distribution of each element."""
        scale = np.sqrt(np.sum(self.chol**2, axis=-1))
        return StudentT.unchecked(df=np.expand_dims(self.df, -1), loc=self.loc, scale=scale)

    mean = property(lambda self: self.elements.mean)
    variance = property(lambda self: self.elements.variance)
    mode = property(lambda self: self.elements.mode)


def log_multivariate_gamma(a: Any, size: int) -> Any:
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

    def __init__(self, df: Any, *unnamed: Any, scale: Any = None) -> None:
        super().__init__(df=df, **one_of("InverseWishart", unnamed, scale=scale))

    def check_parameters(self) -> None:
        super().check_parameters()
        least = self.event_shape[0] - 1
        self.require("df", self.df > least, f"numbers above {least}")

    event_shape = property(lambda self: self.scale.shape[-2:])

    def log_density(self, x: Any) -> Any:
        df, size, root, factor = self.df, x.shape[-1], cholesky(self.scale), cholesky(x)
        constant = df * (_log_root_determinant(root) - size * LOG_2 / 2)
        constant = constant - np.where(df > size - 1, log_multivariate_gamma(df / 2, size), np.nan)
        trace = np.sum(solve_triangular(factor, root) ** 2, axis=(-2, -1))
        return constant - (df + size + 1) * _log_root_determinant(factor) - trace / 2

    def draw_root(self, rng: np.random.Generator, shape: Shape | None = None) -> np.ndarray:
        """Matrices R for which R R' is a draw, by Bartlett's decomposition."""
        shape, size = self.batch_shape if shape is None else shape, self.event_shape[0]
        own = np.arange(size)
        bartlett = np.tril(rng.standard_normal((*shape, size, size)))
        df = np.expand_dims(self.df, -1) - own
        bartlett[..., own, own] = np.sqrt(rng.chisquare(df, (*shape, size)))
        return solve_triangular(bartlett, cholesky(self.scale).mT).mT

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        root = self.draw_root(rng, shape)
        return root @ root.mT

    @property
    def _spare(self) -> Any:
        return np.expand_dims(self.df, (-2, -1)) - self.event_shape[0]

    @property
    def mean(self) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.scale / np.maximum(self._spare - 1, 0.0)

    @property
    def variance(self) -> Any:
        spare, own = self._spare, diagonal(self.scale)
        products = (spare + 1) * self.scale**2 + (spare - 1) * own[..., None] * own[..., None, :]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(spare > 3, products / (spare * (spare - 1) ** 2 * (spare - 3)), np.inf)

    mode = property(lambda self: self.scale / (self._spare + 2 * self.event_shape[0] + 1))


def whole_size(family: str, size: Any) -> int:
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

    def __init__(self, size: int, eta: Any) -> None:
        super().__init__(size=whole_size("LKJ", size), eta=eta)

    event_shape = property(lambda self: (self.size, self.size))

    @property
    def _beta_shapes(self) -> Any:
        """Each partial correlation is a symmetric beta variable, stretched over (-1, 1)."""
        columns = np.tril_indices(self.size, -1)[1]
        return np.expand_dims(self.eta, -1) + (self.size - 2 - columns) / 2

    def log_density(self, x: Any) -> Any:
        # The integral of (1 - z²)^(b - 1) over (-1, 1) is B(b, 1/2).
        constant = -np.sum(betaln(self._beta_shapes, 0.5), axis=-1)
        if not is_symbolic(self.eta) and (self.eta == 1).all():
            return expand(constant, x.shape[:-2])
        return constant + 2 * (self.eta - 1) * _log_root_determinant(cholesky(x))

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        b = self._beta_shapes
        size = (*(self.batch_shape if shape is None else shape), b.shape[-1])
        partial = np.clip(2 * rng.beta(b, b, size) - 1, -1 + 1e-15, 1 - 1e-15)
        return CORRELATIONS.transform(np.arctanh(partial))[0]

    @property
    def mean(self) -> Any:
        return expand(np.eye(self.size), self.batch_shape + self.event_shape)

    mode = mean

    @property
    def variance(self) -> Any:
        return (1 - np.eye(self.size)) / (2 * np.expand_dims(self.eta, (-2, -1)) + self.size - 1)

"""Beliefs about the coefficients of a linear regression, with known or unknown noise."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori import linalg
from posteriori.arrays import FloatArray
from posteriori.conjugate.belief import ByName, Need
from posteriori.conjugate.moments import variance_needs
from posteriori.conjugate.normal_joint import given_one
from posteriori.conjugate.rates import log_gamma_average
from posteriori.conjugate.rows import PerBelief
from posteriori.conjugate.square_root import SquareRootBelief
from posteriori.distributions import (
    NONNEGATIVE,
    POSITIVE,
    REAL,
    Distribution,
    InverseGamma,
    MultivariateNormal,
    MultivariateStudentT,
    Normal,
    StudentT,
)
from posteriori.distributions.broadcasting import as_numbers, plain
from posteriori.errors import ModelError
from posteriori.graph import Shape


class KnownNoiseRegression(SquareRootBelief[FloatArray], tag="KnownNoiseRegression"):
    """The coefficients of y ~ Normal(x · coefficients, noise_sd).

    Their prior is normal about `mean`, with independent `sd` (inf for flat) or with the precision
    matrix root'root, where `root` may have zero rows or too few for flat directions.
    """

    unknowns = ("coefficients",)
    _shown = ("mean", "sd", "noise_sd")

    def __init__(
        self,
        mean: ArrayLike,
        sd: ArrayLike | None = None,
        *,
        root: ArrayLike | None = None,
        noise_sd: ArrayLike,
    ) -> None:
        noise_sd = self._parameter("noise_sd", noise_sd, POSITIVE)
        self._start(**self._prior_arrays(mean, sd, root, noise_sd), noise_sd=noise_sd)

    @classmethod
    def flat(cls, size: int, *, noise_sd: ArrayLike) -> Self:
        """The improper flat prior for that many coefficients, which is also Jeffreys'."""
        return cls(np.zeros(size), np.inf, noise_sd=noise_sd)

    jeffreys = flat

    @property
    def noise_sd(self) -> PerBelief:
        return self._prior["noise_sd"]

    mean = map = SquareRootBelief.loc

    def _spread(self, loc: PerBelief, ratio: PerBelief, axes: int | tuple[()] = ()) -> Distribution:
        noise_sd = np.expand_dims(self.noise_sd, axes) if axes else self.noise_sd
        return Normal.unchecked(mean=loc, sd=noise_sd * ratio)

    @property
    def joint(self) -> Distribution:
        """The distribution of the whole vector of coefficients."""
        return MultivariateNormal.unchecked(mean=self.loc, chol=self._factor(self.noise_sd))

    def conditional(self, known: Mapping[int, float]) -> Distribution:
        """The joint distribution of the other coefficients, given those at some positions."""
        rest = [j for j in range(self.size) if j not in known]
        if not rest or len(rest) + len(known) != self.size:
            raise ModelError(f"`conditional` needs some of the positions 0 to {self.size - 1}.")
        centre, root, fixed = self._centre, self._precision_factor, list(known)
        gaps = self._parameter("known", list(known.values()), REAL) - centre[..., fixed]
        rows = np.concatenate([root[..., rest], -root[..., fixed] @ gaps[..., None]], axis=-1)
        solved = linalg.add_rows(np.zeros((len(rest) + 1,) * 2), rows)
        shift = linalg.solve_upper(solved[..., :-1, :-1], solved[..., :-1, -1])
        factor = linalg.covariance_factor(solved[..., :-1, :-1])
        chol = np.expand_dims(self.noise_sd, (-2, -1)) * factor
        return MultivariateNormal.unchecked(mean=centre[..., rest] + shift, chol=chol)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self._centre + self._deviations(rng, shape, self.noise_sd)

    def plug_in(self, x: ArrayLike, *, estimate: str = "map") -> Distribution:
        """The outcome at each row of x if the coefficients were known to equal their estimate."""
        return Normal(np.vecdot(self._predictors(x), self._estimate(estimate)), self.noise_sd)

    def _log_evidence(self) -> PerBelief:
        misfit = self._squares / (2 * self.noise_sd**2)
        return -self._log_narrowing - misfit - self.count * np.log(self.noise_sd)


class UnknownNoiseRegression(SquareRootBelief[ByName], tag="UnknownNoiseRegression"):
    """The coefficients and the noise variance of y ~ Normal(x · coefficients, √variance).

    variance ~ InverseGamma(shape, scale=), with improper limits at scale = 0 and shape ≤ 0. The
    coefficients' prior is as in `KnownNoiseRegression`, but in units of the noise sd.
    """

    unknowns = ("coefficients", "variance")
    _shown = ("loc", "shape", "scale")

    def __init__(
        self,
        mean: ArrayLike,
        sd: ArrayLike | None = None,
        *,
        root: ArrayLike | None = None,
        shape: ArrayLike,
        scale: ArrayLike,
    ) -> None:
        self._start(
            **self._prior_arrays(mean, sd, root, 1.0),
            shape=self._parameter("shape", shape, REAL),
            scale=self._parameter("scale", scale, NONNEGATIVE),
        )

    @classmethod
    def flat(cls, size: int) -> Self:
        """The improper prior with the same density for all coefficients and variances."""
        return cls(np.zeros(size), np.inf, shape=-1, scale=0)

    @classmethod
    def jeffreys(cls, size: int) -> Self:
        """The improper prior with density 1/variance, which gives least squares' intervals."""
        return cls(np.zeros(size), np.inf, shape=0, scale=0)

    @property
    def shape(self) -> PerBelief:
        """Each flat direction uses up one row."""
        return self._prior["shape"] + (self.count - self._flat_count) / 2

    @property
    def scale(self) -> PerBelief:
        return plain(self._prior["scale"] + self._squares / 2)

    def _needs(self) -> list[Need]:
        prior = self._prior
        if not (self.batch_shape or self._flat_count) and prior["shape"] > 0 and prior["scale"] > 0:
            return []
        exact = prior["scale"] == 0
        if np.any(exact):
            size = np.sum(self._solved[..., -1] ** 2, axis=-1)
            exact = exact & (self._squares <= self._tolerance**2 * size)
        rows, spread = variance_needs(
            self.shape, exact, "a row that the model does not fit exactly"
        )
        return [rows, *super()._needs(), spread]

    def _spread(self, loc: PerBelief, ratio: PerBelief, axes: int | tuple[()] = ()) -> Distribution:
        df, noise = 2 * self.shape, np.sqrt(self.scale / self.shape)
        if axes:
            df, noise = np.expand_dims(df, axes), np.expand_dims(noise, axes)
        return StudentT.unchecked(df=np.asarray(df), loc=loc, scale=noise * ratio)

    def _marginal(self, name: str) -> Distribution:
        if name == "variance":
            return InverseGamma(self.shape, scale=self.scale)
        return super()._marginal(name)

    @property
    def joint(self) -> Distribution:
        """The distribution of the whole vector of coefficients."""
        loc, chol = self.loc, self._factor(np.sqrt(self.scale / self.shape))
        return MultivariateStudentT.unchecked(df=np.asarray(2 * self.shape), loc=loc, chol=chol)

    def conditional(
        self, *, coefficients: ArrayLike | None = None, variance: ArrayLike | None = None
    ) -> Distribution:
        """The distribution of one unknown, given the value of the other."""
        if given_one(coefficients=coefficients, variance=variance) == "variance":
            noise_sd = np.sqrt(self._parameter("variance", variance, POSITIVE))
            return MultivariateNormal.unchecked(mean=self.loc, chol=self._factor(noise_sd))
        gaps = self._vectors("coefficients", coefficients, self.size) - self._centre
        squares = np.sum((self._precision_factor @ gaps[..., None]) ** 2, axis=(-2, -1))
        return InverseGamma(self.shape + self.size / 2, scale=self.scale + squares / 2)

    @property
    def map(self) -> ByName:
        variance = self.conditional(coefficients=self.loc).mode
        return {"coefficients": self.loc, "variance": as_numbers(variance)}

    def _draw(self, rng: np.random.Generator, shape: Shape) -> ByName:
        variance = self._marginal("variance").draw(rng, shape)
        coefficients = self._centre + self._deviations(rng, shape, np.sqrt(variance))
        return {"coefficients": coefficients, "variance": variance}

    def plug_in(self, x: ArrayLike, *, estimate: str = "map") -> Distribution:
        """The outcome at each row of x if both unknowns were known to equal their estimates."""
        noise_sd = np.sqrt(self._estimate(estimate)["variance"])
        return Normal(np.vecdot(self._predictors(x), self._centre), noise_sd)

    def _log_evidence(self) -> PerBelief:
        shape, scale = self._prior["shape"], self._prior["scale"]
        fit = log_gamma_average(shape, scale, self.count / 2, self._squares / 2)
        return fit - self._log_narrowing

"""Beliefs about both the mean and the spread of normal data."""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.conjugate.belief import Arrays, ByName, Need, rows_to_pass
from posteriori.conjugate.moments import (
    ROUNDING,
    Moments,
    NormalNumbers,
    NormalRows,
    moments_of,
    variance_needs,
)
from posteriori.conjugate.rates import log_gamma_average
from posteriori.conjugate.rows import PerBelief
from posteriori.distributions import (
    NONNEGATIVE,
    POSITIVE,
    REAL,
    Distribution,
    InverseGamma,
    InverseWishart,
    MultivariateNormal,
    MultivariateStudentT,
    Normal,
    StudentT,
)
from posteriori.distributions.array_supports import COVARIANCES, REAL_VECTORS, diagonal
from posteriori.distributions.broadcasting import as_numbers
from posteriori.distributions.symmetric import LOG_2
from posteriori.errors import ModelError
from posteriori.graph import Shape
from posteriori.graph.special import log_rising


def given_one(**values: object) -> str:
    """The name of the single unknown on which a conditional is asked."""
    given = [name for name, value in values.items() if value is not None]
    if len(given) != 1:
        raise ModelError(f"`conditional` needs one of {' and '.join(f'{x}=' for x in values)}.")
    return given[0]


class NormalInverseGamma(NormalNumbers[ByName], tag="NormalInverseGamma"):
    """The mean and variance of normal data.

    variance ~ InverseGamma(shape, scale=); given that, the mean is normal with variance/kappa.
    kappa = 0 makes the mean flat; scale = 0 and shape ≤ 0 are the variance's improper limits.
    """

    unknowns = ("mean", "variance")
    _shown = ("loc", "kappa", "shape", "scale")

    def __init__(
        self, mean: ArrayLike, kappa: ArrayLike, shape: ArrayLike, scale: ArrayLike
    ) -> None:
        self._start(
            mean=self._parameter("mean", mean, REAL),
            kappa=self._parameter("kappa", kappa, NONNEGATIVE),
            shape=self._parameter("shape", shape, REAL),
            scale=self._parameter("scale", scale, NONNEGATIVE),
        )

    @classmethod
    def flat(cls) -> Self:
        """The improper prior with the same density for every mean and variance."""
        return cls(0, 0, -1, 0)

    @classmethod
    def jeffreys(cls) -> Self:
        """The improper prior with density 1/variance: each unknown's own Jeffreys prior."""
        return cls(0, 0, 0, 0)

    @cached_property
    def _pooled(self) -> Moments:
        return Moments(self.prior_worth, self._prior["mean"], 0.0).pooled(self._seen)

    @property
    def loc(self) -> PerBelief:
        return self._pooled.centre + 0.0

    @property
    def kappa(self) -> PerBelief:
        return self.prior_worth + self._seen.weight

    @property
    def scale(self) -> PerBelief:
        return self._prior["scale"] + self._pooled.scatter / 2

    @property
    def shape(self) -> PerBelief:
        """A flat mean uses up one observation."""
        return self._prior["shape"] + (self.count - (self.prior_worth == 0)) / 2

    @property
    def prior_worth(self) -> PerBelief:
        """The number of observations that weigh as much as the prior of the mean."""
        return self._prior["kappa"]

    def _needs(self) -> list[Need]:
        rounding = self.kappa * (ROUNDING * self.loc) ** 2 * (self._prior["scale"] == 0)
        needs = variance_needs(self.shape, self.scale <= rounding, "observations that differ")
        return [*needs, Need(self.kappa == 0, "1 observation")]

    def _student(self, variance_ratio: PerBelief) -> Distribution:
        spread = np.sqrt(self.scale / self.shape * variance_ratio)
        return StudentT(2 * self.shape, self.loc, spread)

    def _marginal(self, name: str) -> Distribution:
        if name == "variance":
            return InverseGamma(self.shape, scale=self.scale)
        return self._student(1 / self.kappa)

    def conditional(
        self, *, mean: ArrayLike | None = None, variance: ArrayLike | None = None
    ) -> Distribution:
        """The distribution of one unknown, given the value of the other."""
        self._require_proper()
        if given_one(mean=mean, variance=variance) == "variance":
            variance = self._parameter("variance", variance, POSITIVE)
            return Normal(self.loc, np.sqrt(variance / self.kappa))
        squares = self.kappa * (self._parameter("mean", mean, REAL) - self.loc) ** 2
        return InverseGamma(self.shape + 0.5, scale=self.scale + squares / 2)

    @property
    def map(self) -> ByName:
        variance = self.conditional(mean=self.loc).mode
        return {"mean": as_numbers(self.loc), "variance": as_numbers(variance)}

    def _draw(self, rng: np.random.Generator, shape: Shape) -> ByName:
        variance = self._marginal("variance").draw(rng, shape)
        mean = self.loc + np.sqrt(variance / self.kappa) * rng.standard_normal(shape)
        return {"mean": mean, "variance": variance}

    def predictive(self) -> Distribution:
        """The next observation, with the uncertainty about both unknowns."""
        self._require_proper()
        return self._student(1 + 1 / self.kappa)

    def plug_in(self, *, estimate: str = "map") -> Distribution:
        """The same if both were known to equal their estimates."""
        return Normal(self.loc, np.sqrt(self._estimate(estimate)["variance"]))

    def _log_evidence(self) -> PerBelief:
        shape, scale = self._prior["shape"], self._prior["scale"]
        narrowing = np.log1p(self._seen.weight / self.prior_worth) / 2
        return log_gamma_average(shape, scale, self.count / 2, self._pooled.scatter / 2) - narrowing


class NormalInverseWishart(NormalRows[ByName], tag="NormalInverseWishart"):
    """The mean vector and covariance matrix of multivariate normal data.

    cov ~ InverseWishart(df, scale=), and given that, the mean is normal with covariance cov/kappa.
    kappa = 0 makes the mean flat; a scale of zeros and df ≤ K - 1 are the improper limits of cov.
    """

    unknowns = ("mean", "cov")
    _shown = ("loc", "kappa", "df", "scale")
    _axes: ClassVar[dict[str, int]] = {"mean": 1, "centre": 1, "scale": 2, "scatter": 2}

    def __init__(self, mean: ArrayLike, kappa: ArrayLike, df: ArrayLike, scale: ArrayLike) -> None:
        mean = self._parameter("mean", mean, REAL_VECTORS)
        scale, size = self._parameter("scale", scale, REAL), mean.shape[-1]
        if scale.shape[-2:] != (size, size):
            raise ModelError(
                f"NormalInverseWishart's 'scale' has shape {scale.shape}, but a mean of {size} "
                f"values needs a matrix of {size} by {size}."
            )
        zero = ~scale.any(axis=(-2, -1), keepdims=True)
        self._parameter("scale", scale + zero * np.eye(size), COVARIANCES)
        self._start(
            mean=mean,
            kappa=self._parameter("kappa", kappa, NONNEGATIVE),
            df=self._parameter("df", df, REAL),
            scale=scale,
        )

    @classmethod
    def flat(cls, size: int) -> Self:
        """The improper prior with the same density for every mean and covariance."""
        return cls(np.zeros(size), 0, -size - 1, np.zeros((size, size)))

    @classmethod
    def jeffreys(cls, size: int) -> Self:
        """The improper prior with density |cov|^(-(K + 1)/2): each unknown's own Jeffreys prior."""
        return cls(np.zeros(size), 0, 0, np.zeros((size, size)))

    @property
    def _size(self) -> int:
        return self._prior["mean"].shape[-1]

    def _no_data(self) -> Arrays:
        size = self._size
        return super()._no_data() | {"centre": np.zeros(size), "scatter": np.zeros((size, size))}

    def update(
        self, y: ArrayLike, *, weights: ArrayLike | None = None, at: ArrayLike | None = None
    ) -> Self:
        """The belief after observing the vectors along the last axis of y."""
        rows = self._rows(weights, at, y=(self._vectors("y", y, self._size), REAL_VECTORS))
        return self.update_moments(moments_of(rows, rows.columns[0]))

    @cached_property
    def _pooled(self) -> Moments:
        prior = Moments(self.prior_worth, self._prior["mean"], self._prior["scale"])
        return prior.pooled(self._seen, vectors=True)

    @property
    def loc(self) -> FloatArray:
        return self._pooled.centre.copy()

    @property
    def kappa(self) -> PerBelief:
        return self.prior_worth + self.count

    @property
    def df(self) -> PerBelief:
        return self._prior["df"] + self.count - (self.prior_worth == 0)

    @property
    def scale(self) -> FloatArray:
        return self._pooled.scatter.copy()

    @property
    def prior_worth(self) -> PerBelief:
        """The number of observations that weigh as much as the prior of the mean."""
        return self._prior["kappa"]

    def _needs(self) -> list[Need]:
        size, spread = self._size, np.sqrt(diagonal(self.scale))
        varies = spread > ROUNDING * np.abs(self.loc) * np.expand_dims(np.sqrt(self.kappa), -1)
        units = varies / np.where(varies, spread, 1.0)
        scaled = self.scale * units[..., None] * units[..., None, :]
        unseen = size - np.linalg.matrix_rank(scaled, tol=1e-13 * size, hermitian=True)
        return [
            Need(self.df <= size - 1, "{} more observation(s)", rows_to_pass(self.df, size - 1)),
            Need(
                (unseen > 0) & ~self._prior["scale"].any(axis=(-2, -1)),
                "observations that vary in {} more direction(s)",
                unseen,
            ),
            Need(self.kappa == 0, "1 observation"),
        ]

    def _student(self, cov_ratio: PerBelief) -> Distribution:
        df = self.df - self._size + 1
        scale = self.scale * np.expand_dims(cov_ratio / df, (-2, -1))
        return MultivariateStudentT(df, self.loc, scale=scale)

    def _marginal(self, name: str) -> Distribution:
        if name == "cov":
            return InverseWishart(self.df, scale=self.scale)
        return self.joint.elements

    @property
    def joint(self) -> Distribution:
        """The distribution of the whole mean vector."""
        self._require_proper()
        return self._student(1 / self.kappa)

    def conditional(
        self, *, mean: ArrayLike | None = None, cov: ArrayLike | None = None
    ) -> Distribution:
        """The distribution of one unknown, given the value of the other."""
        self._require_proper()
        kappa = np.expand_dims(self.kappa, (-2, -1))
        if given_one(mean=mean, cov=cov) == "cov":
            return MultivariateNormal(self.loc, cov=self._parameter("cov", cov, REAL) / kappa)
        gap = self._vectors("mean", mean, self._size) - self.loc
        squares = kappa * (gap[..., None] * gap[..., None, :])
        return InverseWishart(self.df + 1, scale=self.scale + squares)

    @property
    def map(self) -> ByName:
        return {"mean": self.loc, "cov": as_numbers(self.conditional(mean=self.loc).mode)}

    def _draw(self, rng: np.random.Generator, shape: Shape) -> ByName:
        factor = self._marginal("cov").draw_root(rng, shape)
        noise = (factor @ rng.standard_normal((*shape, self._size, 1)))[..., 0]
        mean = self.loc + noise / np.expand_dims(np.sqrt(self.kappa), -1)
        return {"mean": mean, "cov": factor @ factor.mT}

    def predictive(self) -> Distribution:
        """The next observation, with the uncertainty about both unknowns."""
        self._require_proper()
        return self._student(1 + 1 / self.kappa)

    def plug_in(self, *, estimate: str = "map") -> Distribution:
        """The same if both were known to equal their estimates."""
        return MultivariateNormal(self.loc, cov=self._estimate(estimate)["cov"])

    def _log_evidence(self) -> PerBelief:
        size, n, df = self._size, self.count, self._prior["df"]
        halves = (np.expand_dims(df, -1) - np.arange(size)) / 2
        gammas = log_rising(halves, np.expand_dims(n, -1) / 2).sum(-1)
        before, after = (np.linalg.slogdet(x)[1] for x in (self._prior["scale"], self.scale))
        narrowing = size * np.log1p(n / self.prior_worth)
        return gammas + (df * (before - after) - n * (after - size * LOG_2) - narrowing) / 2

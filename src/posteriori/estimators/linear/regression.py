"""`BayesianLinearRegression`: scikit-learn's interface to a linear regression's posterior."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.errors import DataError, ModelError
from posteriori.estimators import inputs
from posteriori.estimators.linear.posterior import LinearPosterior, Seen, Settings, dense_blocks
from posteriori.estimators.stream import Stream


class BayesianLinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """y = intercept + X · coef + normal noise, with coef ~ Normal(0, 1/√prior_precision).

    A `prior_precision` or `noise_sd` of None is chosen by evidence, anew as rows come; a precision
    of 0 is flat, as the intercept's prior is. Unknown noise makes predictions Student t. With each
    row, the weight of earlier rows is multiplied by `forgetting`. X may be sparse.
    """

    def __init__(
        self,
        prior_precision: float | None = None,
        noise_sd: float | None = None,
        *,
        fit_intercept: bool = True,
        forgetting: float = 1.0,
    ) -> None:
        self.prior_precision = prior_precision
        self.noise_sd = noise_sd
        self.fit_intercept = fit_intercept
        self.forgetting = forgetting

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_learnt" in self.__dict__

    def fit(self, X: inputs.Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from these rows alone. A weight says how often its row counts."""
        for name in ("_learnt", "_target_names"):
            self.__dict__.pop(name, None)
        self.partial_fit(X, y, sample_weight)
        _ = self._posterior
        return self

    def partial_fit(
        self, X: inputs.Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is that of one `fit` to all rows so far."""
        stream = self.__dict__.get("_learnt")
        x = inputs.dense_or_sparse(self, X, reset=stream is None, learning=True)
        names = list(getattr(y, "columns", ()))
        if names and names != (earlier := self.__dict__.setdefault("_target_names", names)):
            raise DataError(f"y has the columns {names}, but had {earlier}. Give those, in order.")
        y = inputs.targets(self, y, x.shape[0])
        weights = inputs.row_weights(sample_weight, len(y), first=stream is None)
        given = (self.prior_precision, self.noise_sd, self.fit_intercept, self.forgetting)
        if stream is None:
            seen = Seen.nothing(self._settings(x, y), x, y, weights)
        elif y.size != len(y) * math.prod((settings := stream.earlier.settings).target_shape):
            raise DataError(f"y has shape {y.shape}, unlike the targets {settings.target_shape}.")
        elif given != self._given:
            seen = self._resettled(stream.current(), x, y)
        elif len(y) == 1 and weights is None:
            stream.push(inputs.dense(x).ravel().tolist() + y.ravel().tolist())
            return self
        else:
            seen = stream.current()
        self._learnt = Stream(seen.after(x, y, weights))
        self._given: tuple[object, ...] = given
        return self

    def _settings(self, x: inputs.Matrix, y: np.ndarray) -> Settings:
        precision, sd = self.prior_precision, self.noise_sd
        return Settings(
            None if precision is None else inputs.number("prior_precision", precision, "from 0 up"),
            None if sd is None else inputs.number("noise_sd", sd) ** 2,
            bool(self.fit_intercept),
            inputs.number("forgetting", self.forgetting, high=1),
            x.shape[1],
            y.shape[1:],
        )

    def _resettled(self, seen: Seen, x: inputs.Matrix, y: np.ndarray) -> Seen:
        settings = self._settings(x, y)._replace(target_shape=seen.settings.target_shape)
        if settings.intercept != seen.settings.intercept:
            raise ModelError("'fit_intercept' cannot change between calls of partial_fit; use fit.")
        return replace(seen, settings=settings)

    @property
    def _posterior(self) -> LinearPosterior:
        return inputs.fitted(self).current().posterior

    def _posterior_and_rows(self, X: inputs.Table) -> tuple[LinearPosterior, inputs.Matrix]:
        """Before any fit, a prior that is wholly stated stands in for the posterior."""
        if "_learnt" in self.__dict__:
            return self._posterior, inputs.dense_or_sparse(self, X)
        if self.fit_intercept or not (self.prior_precision and self.noise_sd):
            raise NotFittedError(
                "This BayesianLinearRegression is not fitted yet. Call fit; or, to predict from "
                "the prior, state prior_precision and noise_sd, and set fit_intercept=False with a "
                "column of ones in X, since the intercept's own prior is flat."
            )
        prior = clone(self)
        x = inputs.dense_or_sparse(prior, X, reset=True)
        return prior.fit(np.zeros((1, x.shape[1])), [0.0])._posterior, x  # a row that says nothing

    def _per_target(self, values: np.ndarray) -> FloatArray:
        return values.reshape(self._posterior.settings.target_shape)[()]

    coef_ = property(lambda self: self._posterior.coef, doc="The posterior mean of the slopes.")
    intercept_ = property(lambda self: self._posterior.intercept)
    noise_sd_ = property(lambda self: self._per_target(self._posterior.noise_scales))

    @property
    def prior_precision_(self) -> FloatArray:
        """The precision that was given or chosen."""
        posterior = self._posterior
        chosen, given = posterior.ridges / posterior.noise_scales**2, posterior.settings.precision
        return self._per_target(chosen if given is None else np.full_like(chosen, given))

    @property
    def coef_cov_(self) -> np.ndarray:
        """The posterior covariance of the slopes, with any axis of targets last."""
        posterior = self._posterior
        return posterior.covariance(posterior.slope_ratios(np.eye(self.n_features_in_), True))

    def predict(
        self,
        X: inputs.Table,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        noise: bool = True,
    ) -> Any:
        """The mean, and if asked the sd or covariance: with the noise unless `noise=False`."""
        posterior, x = self._posterior_and_rows(X)
        mean = posterior.mean(x)
        if return_std and return_cov:
            raise ModelError("Ask for one of return_std and return_cov.")
        if return_cov:
            ratios = posterior.ratios(x, joint=True) + noise * np.eye(len(mean))[..., None]
            return mean, posterior.covariance(ratios)
        if return_std:
            return mean, np.sqrt(posterior.covariance(posterior.ratios(x) + noise))
        return mean

    def predictive(self, X: inputs.Table, *, noise: bool = True) -> Distribution:
        """The distribution of each row's targets, with `interval`, `log_density` and the rest."""
        posterior, x = self._posterior_and_rows(X)
        return posterior.distribution(posterior.mean(x), posterior.ratios(x) + noise)

    def sample_coef(
        self, n_samples: int = 1, random_state: inputs.Seed = None
    ) -> tuple[FloatArray, FloatArray]:
        """Joint posterior draws of `coef_` and `intercept_`, along a new first axis."""
        posterior = self._posterior
        slopes, levels = posterior.draw(np.random.default_rng(random_state), n_samples)
        shape = (n_samples, *posterior.settings.target_shape)
        return slopes.reshape(*shape, -1), (levels - slopes @ posterior.centre).reshape(shape)

    def sample_y(
        self, X: inputs.Table, n_samples: int = 1, random_state: inputs.Seed = None
    ) -> np.ndarray:
        """Joint draws of the expected targets at X, along a new last axis."""
        posterior, x = self._posterior_and_rows(X)
        slopes, levels = posterior.draw(np.random.default_rng(random_state), n_samples)
        blocks = (slopes @ (block - posterior.centre).T for block in dense_blocks(x))
        draws = (np.concatenate(list(blocks), -1) + levels[..., None]).T
        return draws.reshape(x.shape[0], *posterior.settings.target_shape, n_samples)

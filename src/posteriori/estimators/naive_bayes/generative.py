"""`GenerativeClassifier`: any density for each class, and Bayes' rule."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from posteriori.conjugate import Belief, NormalInverseWishart
from posteriori.conjugate.moments import Moments
from posteriori.distributions import Distribution, MultivariateNormal
from posteriori.errors import DataError, ModelError
from posteriori.estimators import inputs
from posteriori.estimators.naive_bayes.classifier import (
    LEAST_STRENGTH,
    BayesClassifier,
    Classes,
    Costs,
    Priors,
    as_labels,
)
from posteriori.estimators.naive_bayes.numeric import Population


class DensityEstimator(Protocol):
    """Such as scikit-learn's `KernelDensity`."""

    def fit(self, X: np.ndarray, *, sample_weight: np.ndarray = ...) -> Self: ...

    def score_samples(self, X: np.ndarray) -> np.ndarray: ...


Predictive = Distribution | DensityEstimator
Density = Belief | Predictive


def _log_density(density: Predictive, x: np.ndarray) -> np.ndarray:
    """Of whole rows. A distribution of single numbers holds for each column."""
    if not isinstance(density, Distribution):
        return density.score_samples(x)
    shape = density.batch_shape + density.event_shape
    if shape not in ((), x.shape[1:]):
        raise ModelError(f"'density' has shape {shape}, but X has {x.shape[1]} column(s).")
    return np.asarray(density.log_density(x)).reshape(len(x), -1).sum(1)


def _taught(density: Density, x: np.ndarray, weights: np.ndarray | None) -> Density:
    """One class's density after its rows."""
    if isinstance(density, Distribution) or not len(x):
        return density
    if not isinstance(density, Belief):
        return density.fit(x) if weights is None else density.fit(x, sample_weight=weights)
    if weights is not None and density.batch_shape:
        weights = weights[:, None]
    single = x.shape[1] == 1 and not density.batch_shape and "cov" not in density.unknowns
    return density.update(x[:, 0] if single else x, weights=weights)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class _Learnt:
    """Each class's weight and density. A Gaussian is held as a belief with no prior yet."""

    counts: np.ndarray
    densities: list[Any]
    gaussian: bool
    rows: float
    plug_in: bool

    @cached_property
    def predictives(self) -> tuple[list[Predictive], np.ndarray | slice]:
        """The densities to predict with, and the columns that they describe."""
        if self.gaussian:
            return self._gaussians()
        verb = "plug_in" if self.plug_in else "predictive"
        found = [getattr(d, verb)() if isinstance(d, Belief) else d for d in self.densities]
        return found, slice(None)

    def _gaussians(self) -> tuple[list[Predictive], np.ndarray | slice]:
        """Each class starts from the spread that the columns have within all classes."""
        states, rows = [belief.state for belief in self.densities], self.rows
        weight, means, scatter = (
            np.array([s[f"data.{k}"] for s in states]) for k in Moments._fields
        )
        squares = np.diagonal(scatter, axis1=1, axis2=2).copy()
        columns = Moments(weight[:, None].repeat(means.shape[1], 1), means, squares)
        centre, variance, within, used = Population.of(columns)
        if not used.any():  # constant columns say nothing about the class
            return [], used
        kappa = rows * np.mean((within / variance)[used])
        scale = np.diag(rows * within[used])
        prior = NormalInverseWishart(centre[used], kappa, len(scale) - 1 + rows, scale)
        seen = zip(weight, means[:, used], scatter[:, used][:, :, used], strict=True)
        beliefs = [prior.update_moments(Moments(*own)) for own in seen]
        if self.plug_in:
            return [
                MultivariateNormal(b.loc, cov=b.scale / (b.count + rows)) for b in beliefs
            ], used
        return [belief.predictive() for belief in beliefs], used


class GenerativeClassifier(BayesClassifier):
    """Learns the density of the rows in each class, and picks the most probable class.

    `density` is "gaussian" (with a full covariance), a conjugate belief, a fixed distribution, an
    estimator with `fit` and `score_samples`, or a mapping from each class to one of the last three.
    The other settings are those of `NaiveBayes`; `prior_rows` is by default a third of the columns.
    """

    def __init__(
        self,
        density: str | Density | Mapping[Hashable, Density] = "gaussian",
        *,
        prior_rows: float | None = None,
        plug_in: bool = False,
        priors: Priors = None,
        costs: Costs = None,
    ) -> None:
        self.density = density
        self.prior_rows = prior_rows
        self.plug_in = plug_in
        self.priors = priors
        self.costs = costs

    def fit(self, X: inputs.Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from these rows alone. A weight says how often its row counts."""
        self.__dict__.pop("_learnt", None)
        return self._learn(X, y, None, sample_weight)

    def _can_stream(self) -> bool:
        stated = self.density.values() if isinstance(self.density, Mapping) else [self.density]
        return not any(hasattr(density, "score_samples") for density in stated)

    @available_if(_can_stream)
    def partial_fit(
        self,
        X: inputs.Table,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add rows. The first call fixes the classes: those in y, or `classes`."""
        return self._learn(X, y, classes, sample_weight)

    def _learn(
        self,
        X: inputs.Table,
        y: ArrayLike,
        classes: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> Self:
        learnt = self.__dict__.get("_learnt")
        x = inputs.features(self, X, reset=learnt is None, learning=True)
        y = as_labels(self, y, len(x))
        weights = inputs.row_weights(sample_weight, len(x), first=learnt is None)
        if learnt is None:
            self._classes, codes = Classes.of(self, y, classes)
            self.classes_ = self._classes.labels
            learnt = self._untaught(x.shape[1])
        else:
            codes = self._classes.codes(y)
        densities = [
            _taught(density, x[codes == k], None if weights is None else weights[codes == k])
            for k, density in enumerate(learnt.densities)
        ]
        counts = learnt.counts + np.bincount(codes, weights, len(densities))
        self._learnt = replace(learnt, counts=counts, densities=densities)
        return self

    def _untaught(self, size: int) -> _Learnt:
        count, density = len(self.classes_), self.density
        if gaussian := isinstance(density, str):
            inputs.choice("density", density, ["gaussian"])
            density = NormalInverseWishart.jeffreys(size)
        densities: list[object] = [density] * count
        if isinstance(density, Mapping):
            densities = self._classes.in_order("density", density)
        for k, given in enumerate(densities):
            if hasattr(given, "score_samples"):
                densities[k] = clone(given, safe=False)
            elif not isinstance(given, Belief | Distribution):
                raise ModelError(
                    "'density' must be 'gaussian', a conjugate belief, a distribution or an "
                    f"estimator with score_samples, not {given!r}."
                )
        stated = max(size / 3, 1.0) if self.prior_rows is None else self.prior_rows
        rows = max(inputs.number("prior_rows", stated, "from 0 up"), LEAST_STRENGTH)
        return _Learnt(np.zeros(count), densities, gaussian, rows, bool(self.plug_in))

    @property
    def densities_(self) -> list[Predictive]:
        """Each class's predictive distribution, or its fitted estimator."""
        return inputs.fitted(self).predictives[0]

    def predict_joint_log_proba(self, X: inputs.Table) -> np.ndarray:
        """log P(class) + log p(x | class), with a column per class."""
        learnt, x = inputs.fitted(self), inputs.features(self, X)
        densities, used = learnt.predictives
        scores = np.tile(self._classes.log_priors(learnt.counts, learnt.rows), (len(x), 1))
        for k, density in enumerate(densities):
            scores[:, k] += _log_density(density, x[:, used])
        for row in np.flatnonzero(~np.isfinite(scores.max(1)))[:1]:
            raise DataError(
                f"Row {row} of X (counting from 0) has no finite density above 0 in any class. "
                "Correct it, or use a density that allows it."
            )
        return scores

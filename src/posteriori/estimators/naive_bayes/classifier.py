"""What generative classifiers share: labels, class priors, Bayes' rule and the decision."""

import math
import sys
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from posteriori.errors import DataError, ModelError, suggest
from posteriori.estimators import inputs
from posteriori.estimators.naive_bayes import loops

if TYPE_CHECKING:
    import pandas as pd

# A prior of no strength leaves a class without spread no density at all; this one is as good.
LEAST_STRENGTH = 1e-12
_MOST_CLASSES = 100_000

Priors = ArrayLike | Mapping[Any, float] | None  # the keys are labels
Costs = ArrayLike | Mapping[tuple[Any, Any], float] | None
Value = TypeVar("Value")


def is_series(value: object) -> "TypeGuard[pd.Series]":
    """Without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Series)


def as_labels(estimator: BaseEstimator, y: ArrayLike, rows: int) -> np.ndarray:
    """y as a vector with a label per row."""
    inputs.require_targets(estimator, y)
    if type(y) is not np.ndarray or y.ndim != 1:
        y = np.asarray(column_or_1d(np.asarray(inputs.unmasked(y)), warn=True))
    inputs.require_length("y", y, rows)
    return y


def _distinct(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and the position among them of each row's."""
    if y.dtype.kind == "i" and y.min() >= 0 and y.max() < _MOST_CLASSES:
        present = np.bincount(y) > 0
        return np.flatnonzero(present).astype(y.dtype), (present.cumsum() - 1)[y]
    import pandas as pd

    for row in np.flatnonzero(np.isinf(y) | np.isnan(y) if y.dtype.kind == "f" else pd.isna(y))[:1]:
        raise DataError(f"y is NaN or inf in row {row} (counting from 0). Leave that row out.")
    if y.dtype.kind != "O":
        return np.unique(y, return_inverse=True)
    codes, labels = pd.factorize(y, sort=True)
    return labels, codes


class Classes(NamedTuple):
    """The labels, with any stated priors and costs in their order."""

    labels: np.ndarray
    positions: dict[Hashable, int]
    priors: np.ndarray | None
    costs: np.ndarray | None

    @classmethod
    def of(
        cls, estimator: BaseEstimator, y: np.ndarray, stated: ArrayLike | None = None
    ) -> "tuple[Classes, np.ndarray]":
        """The classes that are `stated`, or else those in y; and the class of each row."""
        labels, codes = _distinct(y if stated is None else np.asarray(stated))
        if labels.dtype.kind not in "iubU":
            check_classification_targets(
                labels[:20] if labels.dtype == object else labels.repeat(3)
            )
        positions = {label: k for k, label in enumerate(labels.tolist())}
        classes = cls(labels, positions, None, None)
        classes = classes._replace(
            priors=classes._priors(estimator.priors), costs=classes._costs(estimator.costs)
        )
        return classes, codes if stated is None else classes.codes(y)

    def code(self, label: Hashable) -> int:
        """The position of one label."""
        if label not in self.positions:
            raise DataError(
                f"y holds {label!r}, which is none of the classes. Name them all as classes= in "
                f"the first call of partial_fit. {suggest(label, self.positions)}"
            )
        return self.positions[label]

    def codes(self, y: np.ndarray) -> np.ndarray:
        """The position of each row's label."""
        labels, codes = _distinct(y)
        return np.array([self.code(label) for label in labels.tolist()])[codes]

    def in_order(self, name: str, by_label: Mapping[Hashable, Value]) -> list[Value]:
        """The values of a mapping that has each class as a key."""
        if set(by_label) != set(self.positions):
            raise ModelError(f"{name!r} has keys {list(by_label)}, not {list(self.positions)}.")
        return [by_label[label] for label in self.positions]

    def _numbers(self, name: str, value: object, axes: int, needs: str) -> np.ndarray:
        try:
            array = np.array(value, dtype=float)
        except (TypeError, ValueError):
            array = np.array(np.nan)
        if array.shape != (len(self.labels),) * axes or not np.isfinite(array).all():
            raise ModelError(f"{name!r} needs {needs} of {list(self.positions)}, not {value!r}.")
        return array

    def _is_labelled(self, axis: "pd.Index") -> bool:
        """Whether a pandas axis is meant to name the classes, and not only to count from 0."""
        return set(axis) == set(self.positions) or list(axis) != list(range(len(axis)))

    def _places(self, axis: "pd.Index") -> list[int]:
        """Where each class is along an axis of a frame of costs."""
        places = list(range(len(axis)))
        if not self._is_labelled(axis):
            return places
        return self.in_order("costs", dict(zip(axis, places, strict=True)))

    def _priors(self, stated: Priors) -> np.ndarray | None:
        if stated is None:
            return None
        if is_series(stated) and self._is_labelled(stated.index):
            stated = stated.to_dict()  # as from value_counts, which is in an order of its own
        listed = self.in_order("priors", stated) if isinstance(stated, Mapping) else stated
        priors = self._numbers("priors", listed, 1, "one number for each")
        if priors.min() < 0 or not priors.any():
            raise ModelError(f"'priors' must be from 0 up, and not all 0, unlike {stated!r}.")
        return priors / priors.sum()

    def _costs(self, stated: Costs) -> np.ndarray | None:
        if stated is None:
            return None
        if inputs.is_frame(stated):
            stated = stated.to_numpy()[np.ix_(*map(self._places, stated.axes))]
        if not isinstance(stated, Mapping):
            return self._numbers("costs", stated, 2, "a row and a column for each")
        costs = 1 - np.eye(len(self.labels))
        for pair, cost in stated.items():
            if not isinstance(pair, tuple) or len(pair) != 2 or set(pair) - set(self.positions):
                raise ModelError(
                    f"The keys of 'costs' are pairs (truth, decision) from {list(self.positions)}, "
                    f"unlike {pair!r}."
                )
            where = self.positions[pair[0]], self.positions[pair[1]]
            costs[where] = inputs.number("costs", cost, "of any size")
        return costs

    def log_priors(self, counts: np.ndarray, rows: float) -> np.ndarray:
        """The stated priors, or the classes' shares once `rows` more are spread among them."""
        if self.priors is None:
            listed = counts.tolist()
            extra, total = rows / len(listed), sum(listed) + rows
            return np.array([math.log((count + extra) / total) for count in listed])
        with np.errstate(divide="ignore"):
            return np.log(self.priors)


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """P(class | x) ∝ P(class) p(x | class)."""

    _classes: Classes

    def __sklearn_is_fitted__(self) -> bool:
        return "_learnt" in self.__dict__

    def predict_joint_log_proba(self, X: inputs.Table) -> np.ndarray:
        """log P(class) + log p(x | class), with a column per class."""
        raise NotImplementedError

    def predict_proba(self, X: inputs.Table) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        loops.normalise(scores := self.predict_joint_log_proba(X), False)
        return scores

    def predict_log_proba(self, X: inputs.Table) -> np.ndarray:
        """The logs of those, which hold where they underflow."""
        loops.normalise(scores := self.predict_joint_log_proba(X), True)
        return scores

    def predict(self, X: inputs.Table) -> np.ndarray:
        """The most probable class, or given `costs` the one whose expected cost is least."""
        scores = self.predict_joint_log_proba(X)
        labels, _, _, costs = self._classes
        if costs is None:
            return labels[scores.argmax(1)]
        loops.normalise(scores, False)
        return labels[(scores @ costs).argmin(1)]

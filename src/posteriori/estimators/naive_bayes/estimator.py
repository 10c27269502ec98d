"""`NaiveBayes`: one classifier for a whole table, whose columns are independent given the class."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from posteriori.errors import DataError, ModelError
from posteriori.estimators import inputs
from posteriori.estimators.naive_bayes import table
from posteriori.estimators.naive_bayes.classifier import (
    LEAST_STRENGTH,
    BayesClassifier,
    Classes,
    Costs,
    Priors,
    as_labels,
)
from posteriori.estimators.naive_bayes.numeric import Counts, Numeric, Smoothing
from posteriori.estimators.naive_bayes.tallies import Flags, Labels, Words
from posteriori.estimators.stream import Stream

if TYPE_CHECKING:
    import pandas as pd

_PARTS = dict(zip(table.KINDS, (Numeric, Labels, Flags, Counts, Words), strict=True))
_ONCE = np.ones(1)


@dataclass(frozen=True, eq=False)
class _Learnt:
    """The weight of each class, and a part for each kind of column."""

    classes: Classes
    smoothing: Smoothing
    counts: np.ndarray
    parts: dict[str, Any]

    def after(
        self, blocks: table.Blocks, codes: np.ndarray, weights: np.ndarray | None = None
    ) -> "_Learnt":
        weights = np.ones(len(codes)) if weights is None else weights
        parts = {k: part.after(blocks[k], codes, weights) for k, part in self.parts.items()}
        counts = self.counts + np.bincount(codes, weights, len(self.counts))
        return _Learnt(self.classes, self.smoothing, counts, parts)

    def after_rows(self, waiting: list[tuple[table.Blocks, int]]) -> "_Learnt":
        if len(waiting) == 1:
            return self.after(waiting[0][0], np.array([waiting[0][1]]), _ONCE)
        blocks = {kind: table.stacked([row[kind] for row, _ in waiting]) for kind in self.parts}
        return self.after(blocks, np.array([code for _, code in waiting]))

    def scores(self, blocks: table.Blocks, rows: int) -> np.ndarray:
        scores = self.log_priors.repeat(rows, axis=0)
        for kind, block in blocks.items():
            self.parts[kind].add_scores(block, scores)
        return scores

    @cached_property
    def log_priors(self) -> np.ndarray:
        return self.classes.log_priors(self.counts, self.smoothing.rows)[None]


class NaiveBayes(BayesClassifier):
    """Classifies rows of numbers, labels, flags, counts and words, any of which may be missing.

    `kinds` is one of "numeric", "categorical", "binary", "count" and "words", a list of them, or a
    mapping from some columns to them; other columns go by their type. `alpha` is added to every
    tally, and `prior_rows` is the weight of the prior on class shares and on means and variances.
    `plug_in` uses estimates in place of the posterior predictive. `priors` are the classes'
    probabilities, and `costs[truth, decision]` is what `predict` keeps low.
    """

    def __init__(
        self,
        kinds: table.Kinds = None,
        *,
        alpha: float = 1.0,
        prior_rows: float = 5.0,
        plug_in: bool = False,
        priors: Priors = None,
        costs: Costs = None,
    ) -> None:
        self.kinds = kinds
        self.alpha = alpha
        self.prior_rows = prior_rows
        self.plug_in = plug_in
        self.priors = priors
        self.costs = costs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: inputs.Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from these rows alone. A weight says how often its row counts."""
        self.__dict__.pop("_learnt", None)
        return self.partial_fit(X, y, sample_weight=sample_weight)

    def partial_fit(
        self,
        X: inputs.Table,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add rows. The first call fixes the kinds and the classes: those in y, or `classes`."""
        stream = self.__dict__.get("_learnt")
        rows = table.as_table(self, X, reset=stream is None)
        count = rows.shape[0]
        y = as_labels(self, y, count)
        weights = inputs.row_weights(sample_weight, count, first=stream is None)
        given = (self.alpha, self.prior_rows, self.plug_in)
        if stream is None:
            self._layout = table.Layout(table.kinds_of(self, rows, self.kinds))
            self._classes, codes = Classes.of(self, y, classes)
            self.classes_ = self._classes.labels
        elif classes is not None and set(np.asarray(classes).tolist()) != set(
            self._classes.positions
        ):
            raise ModelError(f"`classes` was {self.classes_.tolist()}, and cannot change; use fit.")
        if stream is None:
            learnt = self._untaught()
        elif count == 1 and weights is None and given == self._given:
            blocks = self._learnable(self._layout.split(self, rows))
            own = {kind: table.copied(block) for kind, block in blocks.items()}
            stream.push((own, self._classes.code(y.item(0))))
            return self
        else:
            learnt, codes = self._resmoothed(stream.current()), self._classes.codes(y)
        after = self._layout.using(
            lambda blocks: learnt.after(self._learnable(blocks), codes, weights), self, rows
        )
        self._learnt = Stream(after)
        self._given: tuple[object, ...] = given
        return self

    def _learnable(self, blocks: table.Blocks) -> table.Blocks:
        for kind in ("numeric", "count"):
            if kind in blocks:
                inputs.require_moderate(self, blocks[kind], self._layout.positions[kind])
        return blocks

    def _smoothing(self) -> Smoothing:
        alpha = inputs.number("alpha", self.alpha, "from 0 up")
        rows = inputs.number("prior_rows", self.prior_rows, "from 0 up")
        return Smoothing(max(alpha, LEAST_STRENGTH), max(rows, LEAST_STRENGTH), bool(self.plug_in))

    def _untaught(self) -> _Learnt:
        smoothing, count = self._smoothing(), len(self.classes_)
        sizes = self._layout.positions.items()
        parts = {kind: _PARTS[kind](smoothing, count, len(own)) for kind, own in sizes}
        return _Learnt(self._classes, smoothing, np.zeros(count), parts)

    def _resmoothed(self, learnt: _Learnt) -> _Learnt:
        smoothing = self._smoothing()
        parts = {kind: replace(part, smoothing=smoothing) for kind, part in learnt.parts.items()}
        return replace(learnt, smoothing=smoothing, parts=parts)

    @property
    def kinds_(self) -> list[str]:
        """The kind that each column was given."""
        inputs.fitted(self)
        return [table.KINDS[code] for code in self._layout.kinds]

    class_count_ = property(lambda self: inputs.fitted(self).current().counts.copy())
    class_prior_ = property(lambda self: np.exp(inputs.fitted(self).current().log_priors[0]))

    def predict_joint_log_proba(self, X: inputs.Table) -> np.ndarray:
        """log P(class) + log p(x | class), but for terms that all classes share."""
        learnt = inputs.fitted(self).current()
        rows = table.as_table(self, X, reset=False)
        return self._layout.using(lambda blocks: learnt.scores(blocks, rows.shape[0]), self, rows)

    def explain(self, X: inputs.Table, names: Sequence[Hashable] | None = None) -> "pd.DataFrame":
        """For one row, what the prior and each feature add to the log probability of each class.

        The difference of two classes' columns sums to their log odds. Features come strongest
        first, and absent words are left out. `names` names the features of an array.
        """
        import pandas as pd

        learnt = inputs.fitted(self).current()
        rows = table.as_table(self, X, reset=False)
        if rows.shape[0] != 1:
            raise DataError(f"`explain` takes one row, as in X[[3]], not {rows.shape[0]}.")
        if names is None:
            names = getattr(self, "feature_names_in_", range(rows.shape[1]))
        if len(names) != rows.shape[1]:
            raise DataError(f"X has {rows.shape[1]} columns, but there are {len(names)} names.")
        index, terms = [], []
        for kind, block in self._layout.split(self, rows).items():
            columns, own = learnt.parts[kind].shares(block)
            index += [names[k] for k in self._layout.positions[kind][columns]]
            terms.append(own - own.mean(1, keepdims=True))
        shares = np.concatenate(terms)
        order = np.argsort(-np.ptp(shares, axis=1), kind="stable")
        index = ["(prior)", *(index[k] for k in order)]
        return pd.DataFrame(np.vstack([learnt.log_priors, shares[order]]), index, self.classes_)

"""A term such as `(x | g)`: each label's effects, with their sds and correlations."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.distributions import (
    LKJ,
    POSITIVE,
    Distribution,
    Interval,
    MultivariateNormal,
    Normal,
)
from posteriori.errors import ModelError
from posteriori.formula.design.matrix import INTERCEPT, design, groups
from posteriori.formula.design.moments import Moments
from posteriori.formula.notation.algebra import GroupTerm
from posteriori.formula.priors.matching import own_spreads
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take

if TYPE_CHECKING:
    from posteriori.formula.terms.predictor import Predictor

MOST_EFFECTS_PER_GROUP = 50
_DEFAULT_ETA = 2.0
_FAR = 3  # sds from a column's mean to 0


class GroupEffects:
    """The columns of a group term, and the priors of their effects.

    Far from the data, as at the year 0, intercepts mirror slopes, and a prior that doubts a
    correlation of -1 there would deny that slopes differ. So default priors are for such columns
    less their `means`. What is reported is always at 0.
    """

    def __init__(self, term: GroupTerm, predictor: Predictor) -> None:
        rows, self.priors, prefix = predictor.rows, predictor.priors, predictor.prefix
        self.labels, self.codes = groups(term.grouping, rows)
        group = self.labels.name
        if len(self.labels) < 2 and not self.priors.builder.predicting:
            rows.refuse_single_level(group, next(iter(self.labels)))
        names, self.matrix, self.baseline = design(term.terms, rows)
        self.names = names = ["1" if name == INTERCEPT else name for name in names]
        if (size := len(names)) > MOST_EFFECTS_PER_GROUP:
            raise ModelError(
                f"Each label of {group!r} would have {size} effects, and the limit is "
                f"{MOST_EFFECTS_PER_GROUP}. For a factor f, write (1 | {group}:f)."
            )
        together = f"{','.join(names)}|{group}"
        self.title, self.reported = prefix + together, [f"{prefix}{x}|{group}" for x in names]
        self.pairs = {
            (j, k): f"cor({prefix}{names[j]},{names[k]}|{group})"
            for j, k in combinations(range(size), 2)
            if term.correlated
        }
        sds = [predictor.find("sd({})", f"{name}|{group}", "sd") for name in names]
        self.cor = predictor.find("cor({})", together, "cor") if self.pairs else ("", None)
        stated = [prior for _, prior in (self.cor, *(sds[k] for k in self.baseline))]
        movable = bool(self.pairs) and all(prior is None for prior in stated)
        facts = rows.recall(
            self.title, lambda: self._describe(rows.moments(self.title, self.matrix), movable)
        )
        self.means = np.array(facts.get("means", np.zeros(size)))
        self.sd_priors = {
            name: predictor.sd_prior(prior, unit)
            for (name, prior), unit in zip(sds, facts["spreads"], strict=True)
        }
        if facts.get("far") and not movable:
            self.priors.builder.notes.append(
                f"The sds and correlations of ({self.title}) are those where its predictors are 0, "
                "which is far from the data and can hide that slopes differ. Consider center(x)."
            )

    def declare(self) -> list[Any]:
        """For each column z before the bar, effect[codes] * z."""
        if self.pairs:
            effects = self._correlated()
        else:
            effects = [
                self.priors.builder.declare(name, Normal(0, sd), self.labels)
                for name, sd in zip(self.reported, self._sds(), strict=True)
            ]
        per_row = [with_labels(take(effect, self.codes), [None]) for effect in effects]
        columns = (self.matrix - self.means if self.means.any() else self.matrix).T
        return [
            u if name == "1" else u * z
            for name, u, z in zip(self.names, per_row, columns, strict=True)
        ]

    def _describe(self, columns: Moments, movable: bool) -> dict[str, Any]:
        if not self.baseline or np.ndim(columns.scatter) < 2:
            return own_spreads(columns, 0.0)
        spreads = np.sqrt(columns.scatter.diagonal())
        far = (spreads > 0) & (np.abs(columns.mean) > _FAR * spreads)
        far[self.baseline] = False
        means = columns.mean * (far & movable)
        return own_spreads(columns, means) | {"means": means.tolist(), "far": bool(far.any())}

    def _sds(self) -> list[Any]:
        return [self.priors.declare(*each, POSITIVE) for each in self.sd_priors.items()]

    def _correlated(self) -> list[Any]:
        size, moved = len(self.names), np.flatnonzero(self.means)
        sd, corr = self._at_means() if moved.size else (np.stack(self._sds()), self._correlations())
        prior = MultivariateNormal(np.zeros(size), sd=sd, corr=corr)
        joint = self.priors.declare_hidden(self.title, prior, self.labels)
        effects = [take(joint, np.arange(len(self.labels)) * size + k) for k in range(size)]
        for k, (name, at_zero) in enumerate(zip(self.reported, effects, strict=True)):
            for j in moved if k in self.baseline else ():
                at_zero = at_zero - self.means[j] * effects[j]
            self.priors.builder.record(name, with_labels(at_zero, [self.labels]))
        return effects

    def _correlations(self) -> Any:
        """The correlation matrix; each pair is reported."""
        (name, prior), size = self.cor, len(self.names)
        if prior is None or isinstance(prior, LKJ):
            matrix = self._by_lkj()
            for (j, k), pair in self.pairs.items():
                self.priors.builder.record(pair, take(matrix, k * size + j))
            return matrix
        if size > 2 and isinstance(prior, Distribution):
            raise ModelError(f"{name!r} needs a number or a prior such as LKJ({size}, 2).")
        allowed = Interval(-1 / (size - 1), 1.0, strict=True)
        return np.eye(size) + (1 - np.eye(size)) * self.priors.declare(name, prior, allowed)

    def _by_lkj(self) -> Any:
        name, stated = self.cor
        # Only eta counts, so that one prior serves groups with any number of effects.
        eta = stated.eta if isinstance(stated, LKJ) else _DEFAULT_ETA
        prior = self.priors.shown[name] = LKJ(len(self.names), eta)
        return self.priors.declare_hidden(name, prior)

    def _at_means(self) -> tuple[Any, Any]:
        """The sds and correlations for centred columns; those at 0 are reported."""
        priors, size = self.priors, len(self.names)
        settled = {name: priors.settle(name, x, POSITIVE) for name, x in self.sd_priors.items()}
        parts: list[Any] = [
            x if isinstance(x, float) else priors.declare_hidden(k, x) for k, x in settled.items()
        ]
        sd, corr, to_zero = np.stack(parts), self._by_lkj(), np.eye(size)
        to_zero[self.baseline] -= self.means
        covariance = (to_zero * sd) @ corr @ (to_zero * sd).T
        sds = [
            priors.builder.record(name, np.sqrt(take(covariance, k * size + k)))
            for k, name in enumerate(settled)
        ]
        for (j, k), pair in self.pairs.items():
            priors.builder.record(pair, take(covariance, k * size + j) / (sds[j] * sds[k]))
        priors.builder.notes.append(
            f"The default priors of the sds and correlations of ({self.title}) are for a row with "
            "its predictors at their means, since 0 is far from the data."
        )
        return sd, corr

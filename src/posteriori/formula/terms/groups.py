"""A term such as `(x | g)`: each label's effects, with their sds and correlations."""

from collections.abc import Sequence
from itertools import combinations
from typing import NotRequired

import numpy as np

from posteriori.arrays import IntArray
from posteriori.distributions import (
    POSITIVE,
    Distribution,
    MultivariateNormal,
    Normal,
)
from posteriori.errors import ModelError
from posteriori.formula.design.columns import DesignColumn
from posteriori.formula.design.factors import grouping_name, groups
from posteriori.formula.design.matrix import design
from posteriori.formula.design.uncertain import departures
from posteriori.formula.notation.algebra import GroupTerm
from posteriori.formula.notation.syntax import as_typed
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.defaults import Spreads, own_spreads
from posteriori.formula.priors.ties import Correlations
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.monotonic import monotonic_values
from posteriori.graph import Node, Operand
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Labels
from posteriori.notes import Topic

MOST_EFFECTS_PER_GROUP = 50
# A column is far from 0 if its mean is over this many of its sds away.
_FAR = 3


class _ColumnFacts(Spreads):
    """What the first table settled about the columns before the bar. The keys are saved."""

    means: NotRequired[list[float]]
    far: NotRequired[bool]


class GroupParameters:
    """The parameters of a group term with these design columns.

    The `correlation` matrix takes the prior, and its `pairs` are reported. A term that is tied to
    others has no pairs of its own.
    """

    def __init__(self, term: GroupTerm, columns: Sequence[DesignColumn], response: Response):
        grouping = grouping_name(term.grouping)
        self.joint = Parameter("effects", response, tuple(columns), grouping)
        self.effects = [
            Parameter("effects", response, (x,), grouping, term.tie or "") for x in columns
        ]
        self.sds = [Parameter("sd", response, (column,), grouping) for column in columns]
        self.correlation = Parameter("cor", response, tuple(columns), grouping)
        self.pairs = {
            (j, k): Parameter("cor", response, (columns[j], columns[k]), grouping)
            for j, k in combinations(range(len(columns)), 2)
            if term.correlated and term.tie is None
        }

    @property
    def with_priors(self) -> list[Parameter]:
        """Those that can be given a prior."""
        return [*self.sds, self.correlation] if self.pairs else self.sds

    @property
    def derived(self) -> list[Parameter]:
        """Those that are reported, and take their prior from others."""
        return [*self.effects, *self.pairs.values()]


class GroupEffects:
    """The columns of a group term, and the priors of their effects.

    Far from the data, as at the year 0, intercepts mirror slopes, and a prior that doubts a
    correlation of -1 there would deny that slopes differ. So default priors are for such columns
    less their `means`. What is reported is always at 0.
    """

    def __init__(
        self, term: GroupTerm, context: Context, coded: tuple[Labels, IntArray] | None = None
    ) -> None:
        """`coded` are the labels and the rows' positions, if they are not the grouping's own."""
        rows, priors = context.rows, context.priors
        self.term, self.context, self.priors = term, context, priors
        self.labels, self.codes = coded or groups(term.grouping, rows)
        if len(self.labels) < 2 and not priors.builder.predicting:
            rows.refuse_single_level(self.labels.name, next(iter(self.labels)))
        self.columns, self.matrix, self.baseline = design(term.terms, rows)
        self.size = len(self.columns)
        typed_grouping = ":".join(map(as_typed, term.grouping))
        if self.size > MOST_EFFECTS_PER_GROUP:
            raise ModelError(
                f"Each label of {self.labels.name!r} would have {self.size} effects, and the limit "
                f"is {MOST_EFFECTS_PER_GROUP}. For a factor f, write (1 | {typed_grouping}:f)."
            )
        self.parameters = parameters = GroupParameters(term, self.columns, context.response)
        self.title = parameters.joint.name
        stated_sds = [priors.find(sd) for sd in parameters.sds]
        self.stated_correlation = priors.find(parameters.correlation) if parameters.pairs else None

        # A stated prior is about the effects at 0, so the columns then stay as they are.
        at_zero = [self.stated_correlation, *(stated_sds[k] for k in self.baseline)]
        may_centre = bool(parameters.pairs) and all(prior is None for prior in at_zero)
        facts = rows.recall(self.title, lambda: self._first_facts(may_centre))
        self.means = np.array(facts.get("means", np.zeros(self.size)))
        self.sd_priors = {
            sd.name: context.sd_prior(sd.name, prior, unit)
            for sd, prior, unit in zip(parameters.sds, stated_sds, facts["spreads"], strict=True)
        }
        if facts.get("far") and not may_centre:
            variables = (piece.variable for column in self.columns for piece in column)
            centred = [f"center({as_typed(x.tree)})" for x in variables if x.kind == "numbers"]
            context.note(
                f"The sds and correlations by {self.labels.name} are those where the predictors "
                "are 0, which is far from the data and can hide that slopes differ. Consider "
                f"{' and '.join(dict.fromkeys(centred)) or 'centring them'}.",
                Topic.ESTIMATES,
            )

    def declare(self) -> list[Operand]:
        """For each column z before the bar, effect[codes] * z."""
        if self.term.tie is not None:
            effects = self._tied()
        else:
            effects = self._correlated() if self.parameters.pairs else self._independent()
        per_row = [self._in_rows(effect) for effect in effects]
        matrix = self.matrix - self.means if self.means.any() else self.matrix
        monotonic = monotonic_values(self.columns, self.context)
        uncertain = departures(self.columns, self.term.terms, self.context.rows, monotonic)
        values = [z + uncertain[k] if k in uncertain else z for k, z in enumerate(matrix.T)]
        return [
            effect * z if column else effect
            for column, effect, z in zip(self.columns, per_row, values, strict=True)
        ]

    def _in_rows(self, effect: Node) -> Operand:
        return with_labels(take(effect, self.codes), [None])

    def _first_facts(self, may_centre: bool) -> _ColumnFacts:
        moments = self.context.rows.moments(self.title, self.matrix)
        if not self.baseline or np.ndim(moments.scatter) < 2:
            return {**own_spreads(moments, 0.0)}
        spreads = np.sqrt(moments.scatter.diagonal())
        far = (spreads > 0) & (np.abs(moments.mean) > _FAR * spreads)
        far[self.baseline] = False
        means = moments.mean * (far & may_centre)
        return {**own_spreads(moments, means), "means": means.tolist(), "far": bool(far.any())}

    def _declare_sds(self) -> list[Node | float]:
        return [self.priors.declare(name, x, POSITIVE) for name, x in self.sd_priors.items()]

    def _tied(self) -> list[Node]:
        pairs = zip(self.parameters.effects, self.sd_priors.values(), strict=True)
        return [self.priors.tie(effect, self.labels, sd_prior) for effect, sd_prior in pairs]

    def _independent(self) -> list[Node]:
        return [
            self.priors.builder.declare(effect.name, Normal(0, sd), self.labels)
            for effect, sd in zip(self.parameters.effects, self._declare_sds(), strict=True)
        ]

    def _correlated(self) -> list[Node]:
        centred = np.flatnonzero(self.means)
        if centred.size:
            sd, corr = self._at_means()
        else:
            sd, corr = np.stack(self._declare_sds()), self._correlations()
        effects = self._with_covariance(sd, corr)
        for k, parameter in enumerate(self.parameters.effects):
            at_zero = effects[k]
            for j in centred if k in self.baseline else ():
                at_zero = at_zero - self.means[j] * effects[j]
            self.priors.builder.record(parameter.name, with_labels(at_zero, [self.labels]))
        return effects

    def _with_covariance(self, sd: Operand, corr: Operand) -> list[Node]:
        """Each column's effects, which are declared."""
        prior = MultivariateNormal(np.zeros(self.size), sd=sd, corr=corr)
        joint = self.priors.declare_hidden(self.title, prior, self.labels)
        starts = np.arange(len(self.labels)) * self.size
        return [take(joint, starts + k) for k in range(self.size)]

    def _correlations(self) -> Operand:
        """The correlation matrix; each pair is reported."""
        correlations = Correlations(self.parameters.correlation, self.parameters.pairs)
        return correlations.declare(self.stated_correlation, self.priors)

    def _at_means(self) -> tuple[Operand, Operand]:
        """The sds and correlations for centred columns; those at 0 are reported."""
        priors, size = self.priors, self.size
        settled = {name: priors.settle(name, x, POSITIVE) for name, x in self.sd_priors.items()}
        sds = [
            priors.declare_hidden(name, prior) if isinstance(prior, Distribution) else prior
            for name, prior in settled.items()
        ]
        unreported = Correlations(self.parameters.correlation, {})
        sd, corr = np.stack(sds), unreported.declare(None, priors)
        to_zero = np.eye(size)
        to_zero[self.baseline] -= self.means
        covariance = (to_zero * sd) @ corr @ (to_zero * sd).T
        sds_at_zero = [
            priors.builder.record(name, np.sqrt(take(covariance, k * size + k)))
            for k, name in enumerate(settled)
        ]
        for (j, k), pair in self.parameters.pairs.items():
            ratio = take(covariance, k * size + j) / (sds_at_zero[j] * sds_at_zero[k])
            priors.builder.record(pair.name, np.clip(ratio, -1, 1))
        self.context.note(
            f"The default priors of the sds and correlations by {self.labels.name} are for a row "
            "with the predictors at their means, since 0 is far from the data.",
            Topic.PRIORS,
        )
        return sd, corr

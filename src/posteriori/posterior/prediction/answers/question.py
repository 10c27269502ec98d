"""`Question`: the arguments of an answer, and the rows, weights and groups that they choose."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray, FloatArray
from posteriori.data import Table, encode, read_table, with_columns
from posteriori.errors import DataError, suggest
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.posterior.prediction import imputations, populations
from posteriori.posterior.prediction.answers import columns, episodes, groups, rows, scales
from posteriori.posterior.prediction.populations import Kinds


@dataclass(frozen=True)
class Question:
    """The arguments that `means` and its kin share. `Posterior.means` describes them."""

    column: str | None = None
    by: str | Sequence[str] | None = None
    data: object = None
    weights: str | ArrayLike | None = None
    balanced: bool = False
    var: str | None = None
    groups: str | Mapping[str, str] | None = None

    @property
    def by_columns(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else tuple(self.by or ())


class RowChoice:
    """The rows of a question. `first` is a value that its column is set to, if it is set."""

    def __init__(self, fit: Fit, question: Question, first: object) -> None:
        self.fit, self.question = fit, question
        self._formula = formula_of(fit.model)
        self._set = {} if first is None else {str(question.column): first}

    def weighted(self) -> tuple[rows.WeightedRows, tuple[str, ...]]:
        """The rows with their weights, and what those are."""
        question, own = self.question, None
        if question.data is None:
            table, used, own = rows.fitted_rows(self.fit, question.var)
            self._require_kept_columns(table)
            self.fit.table.require_row_order("weights=", question.weights)
            if (is_first := self._first_episodes(len(used))) is not None:
                used, own = used[is_first], None if own is None else own[is_first]
        else:
            table = read_table(question.data)
            if table.rows == 0:
                raise DataError("The data have no rows.")
            used = np.arange(table.rows or 1)
        chosen = table if len(used) == (table.rows or 1) else table.take(used)
        chosen = imputations.for_question(self.fit, chosen, question.column, question.balanced)
        if question.weights is None:
            factors = self._weights_as_in_the_fit(chosen, own)
        else:
            name = question.weights if isinstance(question.weights, str) else "its weight"
            factors = {name: rows.stated_weights(table, question.weights, used)}
        weights = np.prod([np.ones(len(used)), *factors.values()], 0)
        return rows.in_subgroups(chosen, weights, question.by_columns), tuple(factors)

    def _first_episodes(self, count: int) -> BoolArray | None:
        observed = self.fit.model.observations[0]
        return episodes.are_first_episodes(observed) if observed.batch_shape == (count,) else None

    def _require_kept_columns(self, table: Table) -> None:
        weights = self.question.weights
        for name in [*self.question.by_columns, *([weights] if isinstance(weights, str) else [])]:
            if name not in table:
                raise DataError(
                    f"The fit has no column {name!r}. {suggest(name, table.names)} A saved or "
                    "updated fit keeps only its model's columns: give the rows as data=."
                )

    def _weights_as_in_the_fit(self, table: Table, own: FloatArray | None) -> dict[str, FloatArray]:
        """A row stands for as many as its weight says, and each of its trials for one."""
        formula, is_new = self._formula, self.question.data is not None
        if formula is not None:
            return formula.counts_of(table) if is_new or self.fit.rows else {}
        named = [x for x in self.fit.model.observations if x.name == self.question.var]
        fitted = (named or self.fit.model.observations)[0]
        has_weights = fitted.weights is not None and self.fit.rows > 0
        trials = None
        if scales.trials_of(fitted) is not None or (is_new and has_weights):
            count = table.rows or 1
            changed = {k: np.repeat(columns.as_column([x]), count, 0) for k, x in self._set.items()}
            table = with_columns(table, changed)
            anyone = dict.fromkeys(groups.sampled_groupings(self.fit.model), "average")
            model = populations.model_of_rows(self.fit.model, self.fit.table, table, anyone)
            observed = next(x for x in model.observations if x.name == fitted.name)
            trials, own = scales.trials_of(observed), observed.weights if is_new else own
        found = {"its weight": own, "its trials": trials}
        return {name: values for name, values in found.items() if values is not None}

    def kinds(self, weighted: rows.WeightedRows) -> Kinds:
        """What is done with each grouping that is not simply known."""
        question = self.question
        if question.groups is not None:
            return populations.read_kinds(self.fit.model, question.groups)
        named = {question.column, *question.by_columns} - {None}
        are_cells = question.column is None and question.data is not None and not question.balanced
        return groups.default_kinds(self.fit.model, weighted, list(map(str, named)), are_cells)

    def distinct(self, weighted: rows.WeightedRows, kinds: Kinds) -> rows.WeightedRows:
        """Rows that differ only in columns without a bearing on the answer are taken as one."""
        idle = self._idle_columns(kinds)
        relevant = [x for x in columns.predictors_of(self.fit) if x not in idle | self._set]
        if self.question.balanced:
            weighted = self._balanced(weighted, relevant, kinds)
        table = weighted.table
        has_gaps = any(table.missing(name).any() for name in relevant if name in table)
        has_gaps |= imputations.has_unknown_predictors(self.fit)
        # Rows with gaps stay apart, so that their refusal counts them as the user does.
        weighted = weighted.by_subgroup() if has_gaps else weighted.distinct(relevant)
        filled = {k: np.repeat(columns.as_column([x]), weighted.count) for k, x in idle.items()}
        if not filled:
            return weighted
        return replace(weighted, table=with_columns(weighted.table, filled))

    def _idle_columns(self, kinds: Kinds) -> dict[str, object]:
        """A formula's columns that only count trials or name groups, with a value for all rows."""
        formula, fitted = self._formula, self.fit.table
        if formula is None:
            return {}
        outline = formula.outline
        removed = [name for name, kind in kinds.items() if kind in ("average", "typical")]
        unlike = populations.unlike_groupings(self.fit.model)
        removed = [name for name in removed if name not in unlike or kinds[name] == "typical"]
        needed = outline.columns_beside(removed) | set(self._set)
        idle: dict[str, object] = dict.fromkeys(set(formula.trial_columns) - needed, 1)
        for name in set(outline.predictors) - needed:
            labels = np.atleast_1d(fitted.labels(name))[~np.atleast_1d(fitted.missing(name))]
            idle[name] = encode(labels[:1])[0].tolist()[0]
        return idle

    def _balanced(
        self, weighted: rows.WeightedRows, relevant: Iterable[str], kinds: Kinds
    ) -> rows.WeightedRows:
        model, by = self.fit.model, self.question.by_columns
        present = [name for name in dict.fromkeys([*by, *relevant]) if name in weighted.table]
        # Known groups may be nested, so they keep the combinations that occur.
        unlike = populations.unlike_groupings(model)
        groupings = (x for x in groups.sampled_groupings(model) if x not in kinds or x in unlike)
        of_groups = {name for x in groupings for name in columns_of_grouping(model, x)}
        together = [name for name in present if name in of_groups]
        others = [name for name in present if name not in of_groups]
        factors = [x for x in others if x in by or columns.levels_of(self.fit, x, weighted.table)]
        numbers = [name for name in others if name not in factors]
        crossed = [[name] for name in factors] + ([together] if together else [])
        return rows.balanced_rows(weighted, crossed, numbers, by)

"""`FunctionRecipe`: a model stated as a Python function, and its use on other rows."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from posteriori.arrays import BoolArray
from posteriori.data import Table, encode
from posteriori.errors import DataError, ModelError, RowNumber
from posteriori.graph import Node, Tensor, evaluate, symbols_in, topological
from posteriori.model.columns import TOTALS, Bases, Memory, values_or_labels
from posteriori.model.comparisons import typed_like
from posteriori.model.model import Model
from posteriori.model.reuse.appending import (
    appended,
    names_free_of_order,
    require_same_codes,
    require_same_fitted_rows,
)
from posteriori.model.reuse.comparing import arbitrary_point, checksum_of_distributions
from posteriori.model.reuse.continuing import continued, not_continued
from posteriori.model.reuse.holding import HeldFunction, ModelFunction
from posteriori.model.reuse.joining import Joining, restarting_columns, rows_at, series_keys
from posteriori.model.reuse.overlap import (
    first_repeated_row,
    refuse_repeated_outcomes,
    refuse_repeated_predictors,
)
from posteriori.model.reuse.proof import OpaqueTrace, RowProof
from posteriori.model.reuse.settled import Settled
from posteriori.model.tracing import Data, Run, Trace, arguments_of

# The operations of po.scan and po.ode, whose state carries earlier rows over to later ones
_RECURRENCES = ("scan", "by_row")


@dataclass(frozen=True, eq=False)
class FunctionRecipe:
    """A model function; after its first data, also what those `settled`.

    `latest` is the run that made the model which holds this recipe.
    """

    function: ModelFunction
    settled: Settled | None = None
    latest: Run | None = None
    bases: Bases = field(default_factory=dict)  # of Gaussian processes, that have grown

    @classmethod
    def traced(
        cls, function: ModelFunction, data: Data, memory: Memory, predicting: bool = False
    ) -> FunctionRecipe:
        """The recipe after a first run on these data, with the function held as it then was."""
        held = HeldFunction(function)
        trace = Trace(memory, predicting)
        trace.run(function, data)
        if held.reads_arrays or held.unheld:
            trace.copy_arrays()
        first = Run(data, memory, trace)
        return cls(function, Settled(held, first), first, memory.bases)

    @property
    def data(self) -> Data | None:
        """The arguments of the first run."""
        return None if self.settled is None else self.settled.first.data

    @property
    def first(self) -> Trace | None:
        """The trace of the first run."""
        return None if self.settled is None else self.settled.first.trace

    @property
    def _fitted(self) -> tuple[Settled, Run]:
        assert self.settled is not None and self.latest is not None
        return self.settled, self.latest

    def as_fitted(self) -> FunctionRecipe:
        """A recipe without data, whose function reads from outside what this one's first did."""
        return FunctionRecipe(self._fitted[0].held.fresh())

    def with_bases(self, grown: Bases) -> FunctionRecipe:
        """The recipe whose Gaussian processes have these larger bases."""
        return replace(self, bases={**self.bases, **grown})

    def build(self, table: Table, settle_again: bool = False) -> Model:
        """The model of these rows, with the summaries of the first rows unless `settle_again`."""
        names = arguments_of(self.function, table)
        try:
            table.select(names)
        except DataError as error:
            hint = " Each argument after `m` names one column, as in def f(m, x, y)."
            raise error.followed_by(hint) from None
        if self.latest is not None:
            self.require_unchanged()
            table = table.in_zones(self.latest.memory.zones)
        data = self._typed_as_fitted({name: values_or_labels(table, name) for name in names})
        try:
            recipe = self._after(data, table.select(names), settle_again)
            model = recipe._model(table.notes)
        except Exception:
            _require_plain_values(table, data, self.first.memory.groups if self.first else ())
            raise
        _require_plain_values(table, data, recipe._fitted[1].memory.groups)
        return model

    def _typed_as_fitted(self, data: Data) -> Data:
        first = self.data or {}
        return {k: typed_like(x, first[k]) if k in first else x for k, x in data.items()}

    def _after(self, data: Data, table: Table, settle_again: bool) -> FunctionRecipe:
        """The recipe whose latest run is on these data."""
        if self.settled is None:
            return self.traced(self.function, data, Memory(zones=table.zones(), bases=self.bases))
        settled, latest = self._fitted
        zones = {**latest.memory.zones, **table.zones()}
        if settle_again:
            memory = Memory(zones=zones)
        else:
            memory = Memory(latest.memory, self._fresh_summaries(data), zones, self.bases)
        try:
            trace = settled.run(data, memory, predicting=False)
        except Exception:  # a label that np.unique lacks may well be why the function failed
            memory.require_all_labels(memory.outgrown)
            raise
        if settled.held.unheld:
            trace.copy_arrays()
        run = Run(data, memory, trace)
        if settle_again:
            settled = Settled(settled.held, run)
        return FunctionRecipe(self.function, settled, run, memory.bases)

    def _model(self, notes: Iterable[str]) -> Model:
        settled, (data, memory, trace) = self._fitted
        trace.builder.notes += [*notes, *_frozen_note(trace)]
        frozen = (x for turn, x in memory.summaries.items() if turn not in trace.observed_summaries)
        from_data = any(origin.columns & settled.outcomes for origin in frozen)
        model = trace.builder.finish(recipe=self, priors_from_data=from_data)
        _refuse_missing_predictors(model, data)
        return model

    def build_for_prediction(self, table: Table) -> Model:
        """The model of new rows."""
        settled, latest = self._fitted
        proof, data = self.row_proof(), self._new_data(table.in_zones(latest.memory.zones))
        columns = settled.columns(latest)
        if proof.holds or not self._has_rows:
            model = self._alone(data, check_fitted_rows=proof.holds and proof.mixes_labels)
        elif self._names_free_of_order is not None:
            model = self._after_fitted_rows(data, self._names_free_of_order)
        elif self._are_the_fitted_outcomes(data):
            trace = self._replay(data)  # perhaps with other predictors
            require_same_codes(self._replay, latest, data, trace, columns, proof.obstacle)
            model = trace.builder.finish()
        elif self.is_driven_recurrence:
            model = self._in_driven_series(data)
        else:
            joining = self._joining(data)
            for series in joining.by_series(latest.data, data, columns):
                refuse_repeated_outcomes(series.old, series.new, settled.outcomes)
            model = continued(self._replay, latest, data, columns, joining, proof.obstacle)
            data = {name: x for name, x in data.items() if name not in settled.outcomes}
        _refuse_missing_predictors(model, data)
        return model

    def require_unchanged(self) -> None:
        """Refuse a function that no longer gives the model that was fitted."""
        settled, latest = self._fitted
        settled.require_unchanged(latest)

    def row_proof(self) -> RowProof:
        """What the function's trace proves about its use of the rows."""
        settled, latest = self._fitted
        settled.require_unchanged(latest)
        return settled.proof(latest)

    def has_totals_of_all_rows(self) -> bool:
        """Whether a summary must follow the rows: if one is observed, or in x.sum() / len(x)."""
        _, (_, memory, trace) = self._fitted
        has_totals = any(memory.entries[turn][0] in TOTALS for turn in memory.summaries)
        return bool(trace.observed_summaries) or (has_totals and not self.row_proof().holds)

    def require_independent_rows(self) -> None:
        """Refuse unless a row's distribution follows from its own values and the fitted rows."""
        proof = self.row_proof()
        if not proof.holds and self._has_rows and self._names_free_of_order is None:
            raise not_continued(proof.obstacle)

    @cached_property
    def is_driven_recurrence(self) -> bool:
        """Whether a recurrence runs along the rows, and no outcome enters any distribution."""
        settled, latest = self._fitted
        proof = self.row_proof()
        if proof.holds or not self._has_rows or not settled.outcomes:
            return False
        leaves = [x for seen in latest.trace.all_rows for x in seen.distribution.leaves()]
        nodes = topological(leaf for leaf in leaves if type(leaf) is Node)
        if not (proof.has_recurrence or any(node.op in _RECURRENCES for node in nodes)):
            return False
        unseen = {name: np.full(latest.data[name].shape, np.nan) for name in settled.outcomes}
        try:
            with_outcomes, without = self._replay(latest.data), self._replay(latest.data | unseen)
        except (ValueError, TypeError, LookupError):
            return False
        is_driven = checksum_of_distributions(with_outcomes) == checksum_of_distributions(without)
        return is_driven and self._names_free_of_order is None

    def with_other_predictors(self) -> Iterator[Model]:
        """Models with the fitted unknowns, in each of which some predictor has other values."""
        settled, latest = self._fitted
        rng, witness = np.random.default_rng(0), self.row_proof().witness

        def moved(values: np.ndarray) -> np.ndarray:  # counts stay counts, and flags stay flags
            steps = rng.integers(0, 2, values.shape)
            return (
                (values != steps).astype(values.dtype)
                if np.isin(values, (0, 1)).all()
                else values + steps
            )

        if witness is not None:
            trace = OpaqueTrace(settled.held, witness)
            model, data = trace.builder.finish(), trace.ledger.data
            for node in (node for node in data if node not in trace.ledger.lookups):
                yield model.substituted({**data, node: moved(data[node])})
            return
        for name in sorted(settled.columns(latest) - settled.outcomes):
            if latest.data[name].dtype.kind in "biuf":
                with suppress(ValueError, LookupError):
                    yield self._replay(
                        latest.data | {name: moved(latest.data[name])}
                    ).builder.finish()

    @property
    def _has_rows(self) -> bool:
        """Whether rows were observed one by one, and not as a single value, vector or total."""
        settled, latest = self._fitted
        counts = ((observed.batch_shape or (0,))[0] for observed in latest.trace.all_rows)
        return any(counts) and bool(settled.columns(latest))

    def _new_data(self, table: Table) -> Data:
        """The function's arguments for new rows. Outcomes that are absent are missing."""
        settled, _ = self._fitted
        first, per_row = settled.first.data, settled.row_arguments
        wanted = per_row - settled.outcomes
        given = {k: values_or_labels(table, k) for k in first if k in table or k in wanted}
        _require_plain_values(table, given, settled.first.memory.groups)
        lengths = {len(given[name]) for name in per_row & set(given) if given[name].ndim}
        if len(lengths) > 1:
            raise DataError(f"The new columns must have one length, not {sorted(lengths)}.")
        rows = lengths.pop() if lengths else table.rows
        given = self._typed_as_fitted(given)
        data = first | given
        for name in per_row:
            old = first[name]
            shape = (rows or 1, *old.shape[1:]) if old.ndim or rows else ()
            data[name] = np.broadcast_to(given.get(name, np.nan), shape)
        return data

    def _alone(self, data: Data, check_fitted_rows: bool) -> Model:
        """The model of these rows by themselves. New labels or times must leave the old alone."""
        settled, latest = self._fitted
        trace = self._replay(data)
        model = trace.builder.finish()
        _refuse_labels_out_of_turn(model)
        fitted_shapes = [unknown.symbol.shape for unknown in latest.trace.builder.unknowns]
        has_grown = [unknown.symbol.shape for unknown in model.unknowns] != fitted_shapes
        if check_fitted_rows and has_grown:
            with_new_labels = settled.run(latest.data, Memory(trace.memory), predicting=True)
            require_same_fitted_rows(latest.trace, with_new_labels, "")
        return model

    def _in_driven_series(self, data: Data) -> Model:
        """The model of rows that follow the fitted ones, or stand where their outcomes did."""
        settled, latest = self._fitted
        columns = settled.columns(latest)
        predictors, joining = columns - settled.outcomes, self._joining(data)
        is_earlier = np.ones(len(joining.old_series), bool)
        for series in joining.by_series(latest.data, data, columns):
            first = first_repeated_row(series.old, series.new, settled.outcomes, predictors)
            if first is None:
                refuse_repeated_predictors(series.old, series.new, predictors)
            else:
                is_earlier[series.places[first:]] = False
        joining = replace(joining, old_series=joining.old_series[is_earlier])
        if is_earlier.any():
            names = frozenset(latest.trace.builder.named)
            return self._after_fitted_rows(data, names, (joining, is_earlier))
        joining.require_series_together()
        trace = self._replay(data)
        require_same_codes(self._replay, latest, data, trace, columns, self.row_proof().obstacle)
        return trace.builder.finish()

    def _joining(self, data: Data) -> Joining:
        """Where these rows belong among the fitted ones, if the order of rows matters."""
        settled, latest = self._fitted
        if keys := series_keys(self._restarting_columns, latest.data, data):
            return Joining.by(keys, latest.data, data)
        column = min(settled.columns(latest))
        return Joining.of_one_series(len(latest.data[column]), len(data[column]))

    @cached_property
    def _restarting_columns(self) -> list[str]:
        settled, latest = self._fitted
        return restarting_columns(self._replay, latest, settled.columns(latest), settled.outcomes)

    def _after_fitted_rows(
        self, data: Data, names: frozenset[str], placed: tuple[Joining, BoolArray] | None = None
    ) -> Model:
        """The model of these rows, run after the fitted ones, or `placed` among some of them.

        Only `names` stay recorded.
        """
        settled, latest = self._fitted
        columns = settled.columns(latest)
        count = max((len(data[name]) for name in columns if data[name].ndim), default=1)
        fitted_count = len(latest.data[min(columns)])
        # An argument that was a single value may now have another, or one for each row.
        spread = {k for k, x in data.items() if x.shape == (count,) and not latest.data[k].ndim}
        others = {k: x for k, x in data.items() if k not in columns | spread}
        old = latest.data | others | {k: np.full(fitted_count, latest.data[k]) for k in spread}
        new = data | {k: np.broadcast_to(data[k], (count, *old[k].shape[1:])) for k in columns}
        are_as_fitted = all(_are_equal(x, latest.data[name]) for name, x in others.items())
        last = Joining.of_one_series(fitted_count, count), np.ones(fitted_count, bool)
        joining, is_earlier = placed or last
        old = rows_at(old, is_earlier, columns | spread)
        fitted = latest.trace if are_as_fitted and is_earlier.all() else self._replay(old)
        obstacle = settled.proof(latest).obstacle
        model = appended(self._replay, fitted, old, new, columns | spread, joining, obstacle)
        _refuse_labels_out_of_turn(model)
        return replace(model, recorded={k: x for k, x in model.recorded.items() if k in names})

    def _are_the_fitted_outcomes(self, data: Data) -> bool:
        settled, latest = self._fitted
        known = settled.outcomes or settled.columns(latest)
        return all(_are_equal(data[name], latest.data[name]) for name in known)

    @cached_property
    def _names_free_of_order(self) -> frozenset[str] | None:
        settled, latest = self._fitted
        return names_free_of_order(self._replay, latest.trace, latest.data, settled.columns(latest))

    def _replay(
        self, data: Mapping[str, Tensor], placeholders: dict[Node, np.ndarray] | None = None
    ) -> Trace:
        settled, latest = self._fitted
        return settled.run(data, Memory(latest.memory), True, placeholders)

    def _fresh_summaries(self, data: Data) -> frozenset[int]:
        """Where a summary is observed, all describe the present rows.

        In observe(k.sum(), Poisson(rate * time.sum())), the time must grow with the count.
        """
        assert self.first is not None and self.latest is not None
        if not self.first.observed_summaries or all(
            _are_equal(x, data[k]) for k, x in self.latest.data.items()
        ):
            return frozenset()
        for observed in self.first.builder.observations:
            if observed.values.size > 1:
                raise ModelError(
                    f"The observed {observed.name!r} may be scaled by a summary of its own rows, "
                    "and it is unclear whether that should follow new rows. Scale it before the "
                    "fit."
                )
        return frozenset(self.first.memory.summaries)


def _require_plain_values(table: Table, names: Iterable[str], groups: Container[str]) -> None:
    """Numbers with a stray word are an error, unless the function takes them as groups."""
    for name in names:
        if name not in groups:
            table.column(name)


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")


def _frozen_note(trace: Trace) -> list[str]:
    frozen = {
        origin.text: trace.memory.entries[turn][1]
        for turn, origin in trace.memory.summaries.items()
        if turn not in trace.observed_summaries
    }
    listed = [f"{text} = {x:.6g}" if isinstance(x, float) else text for text, x in frozen.items()]
    return [f"These keep their values for new rows: {', '.join(listed)}."] if listed else []


def _parameters(model: Model) -> list[Tensor]:
    return [leaf for observed in model.observations for leaf in observed.distribution.leaves()]


def _refuse_labels_out_of_turn(model: Model) -> None:
    """New labels are put last, which is wrong for a recurrence if they sort before fitted ones."""
    nodes = topological(
        x for x in [*_parameters(model), *model.recorded.values()] if type(x) is Node
    )
    for unknown in symbols_in(node for node in nodes if node.op == "scan"):
        labels = unknown.labels[0] if unknown.labels else None
        if labels is not None and (np.diff(encode(labels.levels)[1]) < 0).any():
            raise ModelError(
                f"A recurrence runs along the labels of {labels}, so new labels must come after "
                "the fitted ones, in sorted order. A series, such as po.RandomWalk(sd).over(time), "
                "can also be predicted between its times."
            )


def _refuse_missing_predictors(model: Model, data: Data) -> None:
    """A missing or infinite value is an error only if it reaches a distribution."""
    gaps = {name: ~np.isfinite(x) for name, x in data.items() if x.dtype.kind == "f"}
    gaps = {name: gap for name, gap in gaps.items() if gap.any()}
    if not gaps:
        return
    point = arbitrary_point(model.unknowns)
    are_finite = all(np.isfinite(values).all() for values in evaluate(_parameters(model), point))
    constants = (n.value for n in topological(model.factors) if n.op == "constant" and n.shape)
    if are_finite and not any(np.isnan(values).any() for values in constants):
        return
    outcomes = frozenset().union(*(observed.columns for observed in model.observations))
    name = min(gaps, key=lambda column: column in outcomes)
    if gaps[name].all() and name in outcomes:
        raise DataError(f"The model needs {name!r} to describe the new rows; add that column.")
    raise DataError(
        f"{name!r} is missing or infinite in row ",
        RowNumber(np.argwhere(np.atleast_1d(gaps[name]))[0, 0]),
        f" (counting from 0), and in {gaps[name].sum()} of its {gaps[name].size} values in all. "
        "Fill them in, leave those rows out, or model them with np.where(np.isnan(x), ..., x).",
    )

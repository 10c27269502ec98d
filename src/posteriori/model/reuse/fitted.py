"""`FittedFunction`: the model of other rows, given what a function did with the fitted ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from posteriori.arrays import BoolArray, IntArray
from posteriori.data import Table, encode
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, Tensor, symbols_in, topological
from posteriori.model.columns import Memory, values_or_labels
from posteriori.model.model import Model
from posteriori.model.reuse.appending import (
    appended,
    names_free_of_order,
    require_same_codes,
    require_same_fitted_rows,
)
from posteriori.model.reuse.arguments import (
    are_equal,
    refuse_missing_predictors,
    require_plain_values,
    row_parameters,
    typed_as_fitted,
)
from posteriori.model.reuse.comparing import MISMATCH, checksum_of_distributions
from posteriori.model.reuse.continuing import continued, not_continued
from posteriori.model.reuse.joining import (
    Joining,
    is_alike_in_order,
    restarting_columns,
    rows_at,
    series_keys,
)
from posteriori.model.reuse.overlap import (
    first_repeated_rows,
    refuse_repeated_outcomes,
    refuse_repeated_predictors,
)
from posteriori.model.reuse.proof import OpaqueTrace, RowProof
from posteriori.model.reuse.settled import Settled
from posteriori.model.tracing import Data, Run, Trace

# The operations of po.scan and po.ode, whose state carries earlier rows over to later ones
_RECURRENCES = ("scan", "by_row")


@dataclass(frozen=True, eq=False)
class FittedFunction:
    """A function with what its first data `settled`, and its `latest` run, which was fitted."""

    settled: Settled
    latest: Run

    def model_of(self, table: Table) -> Model:
        """The model of new rows."""
        settled, latest = self.settled, self.latest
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
            refuse_repeated_outcomes(joining, latest.data, data, settled.outcomes & columns)
            model = continued(self._replay, latest, data, columns, joining, proof.obstacle)
            data = {name: x for name, x in data.items() if name not in settled.outcomes}
        refuse_missing_predictors(model, data)
        return model

    def row_proof(self) -> RowProof:
        """What the function's trace proves about its use of the rows."""
        self.settled.require_unchanged(self.latest)
        return self.settled.proof(self.latest)

    def require_independent_rows(self) -> None:
        """Refuse unless a row's distribution follows from its own values and the fitted rows."""
        proof = self.row_proof()
        if not proof.holds and self._has_rows and self._names_free_of_order is None:
            raise not_continued(proof.obstacle)

    @cached_property
    def is_driven_recurrence(self) -> bool:
        """Whether a recurrence runs along the rows, and no outcome enters any distribution."""
        settled, latest = self.settled, self.latest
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
        except MISMATCH:
            return False
        is_driven = checksum_of_distributions(with_outcomes) == checksum_of_distributions(without)
        return is_driven and self._names_free_of_order is None

    def order_by_series(self, longer: FittedFunction) -> IntArray | None:
        """The rows of a run that has more, in the order in which each follows its own series.

        It is None if they stand in that order already, or if the function does not mind.
        """
        if not self._has_rows or self.row_proof().holds:
            return None
        old, both = self.latest.data, longer.latest.data
        columns = longer.settled.columns(longer.latest)
        count = len(old[min(self.settled.columns(self.latest))])
        joining = self._joining(rows_at(both, np.arange(count, len(both[min(columns)])), columns))
        if joining.is_in_order:
            return None
        is_alike = is_alike_in_order(longer._replay, longer.latest, columns, joining.order)
        return None if is_alike else joining.order

    def with_other_predictors(self) -> Iterator[Model]:
        """Models with the fitted unknowns, in each of which some predictor has other values."""
        settled, latest = self.settled, self.latest
        rng, witness = np.random.default_rng(0), self.row_proof().witness

        def moved(values: np.ndarray) -> np.ndarray:  # counts stay counts, and flags stay flags
            steps = rng.integers(0, 2, values.shape)
            are_flags = np.isin(values, (0, 1)).all()
            return (values != steps).astype(values.dtype) if are_flags else values + steps

        if witness is not None:
            trace = OpaqueTrace(settled.held, witness)
            model, data = trace.builder.finish(), trace.ledger.data
            for node in (node for node in data if node not in trace.ledger.lookups):
                yield model.substituted({**data, node: moved(data[node])})
            return
        for name in sorted(settled.columns(latest) - settled.outcomes):
            if latest.data[name].dtype.kind in "biuf":
                other = latest.data | {name: moved(latest.data[name])}
                with suppress(ValueError, LookupError):
                    yield self._replay(other).builder.finish()

    @property
    def _has_rows(self) -> bool:
        """Whether rows were observed one by one, and not as a single value, vector or total."""
        settled, latest = self.settled, self.latest
        counts = ((observed.batch_shape or (0,))[0] for observed in latest.trace.all_rows)
        return any(counts) and bool(settled.columns(latest))

    def _new_data(self, table: Table) -> Data:
        """The function's arguments for new rows. Outcomes that are absent are missing."""
        settled = self.settled
        first, per_row = settled.first.data, settled.row_arguments
        wanted = per_row - settled.outcomes
        given = {k: values_or_labels(table, k) for k in first if k in table or k in wanted}
        require_plain_values(table, given, settled.first.memory.groups)
        lengths = {len(given[name]) for name in per_row & set(given) if given[name].ndim}
        if len(lengths) > 1:
            raise DataError(f"The new columns must have one length, not {sorted(lengths)}.")
        rows = lengths.pop() if lengths else table.rows
        given = typed_as_fitted(given, first)
        data = first | given
        for name in per_row:
            old = first[name]
            shape = (rows or 1, *old.shape[1:]) if old.ndim or rows else ()
            data[name] = np.broadcast_to(given.get(name, np.nan), shape)
        return data

    def _alone(self, data: Data, check_fitted_rows: bool) -> Model:
        """The model of these rows by themselves. New labels or times must leave the old alone."""
        settled, latest = self.settled, self.latest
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
        settled, latest = self.settled, self.latest
        columns = settled.columns(latest)
        predictors, joining = columns - settled.outcomes, self._joining(data)
        is_earlier = np.ones(len(joining.old_series), bool)
        repeats = first_repeated_rows(joining, latest.data, data, settled.outcomes, predictors)
        for series, first in repeats:
            if first is None:
                refuse_repeated_predictors(series, predictors)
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
        settled, latest = self.settled, self.latest
        if keys := series_keys(self._restarting_columns, latest.data, data):
            return Joining.by(keys, latest.data, data)
        column = min(settled.columns(latest))
        return Joining.of_one_series(len(latest.data[column]), len(data[column]))

    @cached_property
    def _restarting_columns(self) -> list[str]:
        settled, latest = self.settled, self.latest
        return restarting_columns(self._replay, latest, settled.columns(latest), settled.outcomes)

    def _after_fitted_rows(
        self, data: Data, names: frozenset[str], placed: tuple[Joining, BoolArray] | None = None
    ) -> Model:
        """The model of these rows, run after the fitted ones, or `placed` among some of them.

        Only `names` stay recorded.
        """
        settled, latest = self.settled, self.latest
        columns = settled.columns(latest)
        count = max((len(data[name]) for name in columns if data[name].ndim), default=1)
        fitted_count = len(latest.data[min(columns)])
        # An argument that was a single value may now have another, or one for each row.
        spread = {k for k, x in data.items() if x.shape == (count,) and not latest.data[k].ndim}
        others = {k: x for k, x in data.items() if k not in columns | spread}
        old = latest.data | others | {k: np.full(fitted_count, latest.data[k]) for k in spread}
        new = data | {k: np.broadcast_to(data[k], (count, *old[k].shape[1:])) for k in columns}
        are_as_fitted = all(are_equal(x, latest.data[name]) for name, x in others.items())
        last = Joining.of_one_series(fitted_count, count), np.ones(fitted_count, bool)
        joining, is_earlier = placed or last
        old = rows_at(old, is_earlier, columns | spread)
        fitted = latest.trace if are_as_fitted and is_earlier.all() else self._replay(old)
        obstacle = settled.proof(latest).obstacle
        model = appended(self._replay, fitted, old, new, columns | spread, joining, obstacle)
        _refuse_labels_out_of_turn(model)
        return replace(model, recorded={k: x for k, x in model.recorded.items() if k in names})

    def _are_the_fitted_outcomes(self, data: Data) -> bool:
        settled, latest = self.settled, self.latest
        known = settled.outcomes or settled.columns(latest)
        return all(are_equal(data[name], latest.data[name]) for name in known)

    @cached_property
    def _names_free_of_order(self) -> frozenset[str] | None:
        settled, latest = self.settled, self.latest
        return names_free_of_order(self._replay, latest.trace, latest.data, settled.columns(latest))

    def _replay(
        self, data: Mapping[str, Tensor], placeholders: dict[Node, np.ndarray] | None = None
    ) -> Trace:
        settled, latest = self.settled, self.latest
        return settled.run(data, Memory(latest.memory), True, placeholders)


def _refuse_labels_out_of_turn(model: Model) -> None:
    """New labels are put last, which is wrong for a recurrence if they sort before fitted ones."""
    nodes = topological(
        x for x in [*row_parameters(model), *model.recorded.values()] if type(x) is Node
    )
    for unknown in symbols_in(node for node in nodes if node.op == "scan"):
        labels = unknown.labels[0] if unknown.labels else None
        if labels is not None and (np.diff(encode(labels.levels)[1]) < 0).any():
            raise ModelError(
                f"A recurrence runs along the labels of {labels}, so new labels must come after "
                "the fitted ones, in sorted order. A series, such as po.RandomWalk(sd).over(time), "
                "can also be predicted between its times."
            )

"""`FunctionRecipe`: a model stated as a Python function, and its use on other rows."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from posteriori.data import Table, encode
from posteriori.data.zones import Zone
from posteriori.errors import DataError, ModelError, RowNumber
from posteriori.graph import Node, evaluate, symbols_in, topological
from posteriori.model.columns import Memory, values_or_labels
from posteriori.model.continuing import continued, has_series, not_continued, require_the_same_rows
from posteriori.model.model import Model, Observation
from posteriori.model.tracing import Trace, arguments_of

_PROBE_ROWS = 50


@dataclass(frozen=True, eq=False)
class FunctionRecipe:
    """A model function; after its first data, also those data and what they settled.

    `latest` has the data and the memory of this model, which a series continues.
    """

    function: Callable[..., Any]
    data: dict[str, np.ndarray] | None = None
    first: Trace | None = None
    latest: tuple[dict[str, np.ndarray], Memory] | None = None
    zones: Mapping[str, Zone] = field(default_factory=dict)  # of the columns of dates
    bases: Mapping[str, float | list[float]] = field(default_factory=dict)  # that have grown

    def with_bases(self, grown: Mapping[str, float | list[float]]) -> FunctionRecipe:
        """The recipe whose Gaussian processes have these larger bases."""
        return replace(self, bases={**self.bases, **grown})

    def build(self, table: Table) -> Model:
        names = arguments_of(self.function, table)
        try:
            table.select(names)
        except DataError as error:
            hint = "Each argument after `m` names one column, as in def f(m, x, y)."
            raise DataError(f"{error} {hint}") from None
        table = table.in_zones(self.zones)
        data = {name: values_or_labels(table, name) for name in names}
        try:
            model = self._with_zones(table.select(names))._build(table, data)
        except Exception:
            _require_plain_values(table, data, self.first.memory.groups if self.first else ())
            raise
        _require_plain_values(table, data, model.recipe.latest[1].groups)  # type: ignore[union-attr]
        return model

    def _with_zones(self, table: Table) -> FunctionRecipe:
        if not (zones := table.zones()):
            return self
        recipe = copy(self)
        vars(recipe)["zones"] = {**self.zones, **zones}
        return recipe

    def _build(self, table: Table, data: dict[str, np.ndarray]) -> Model:
        if self.first is None:
            trace = self._trace(data, Memory(), predicting=False)
            recipe = replace(self, data=data, first=trace, latest=(data, trace.memory))
        else:
            memory = Memory(self.first.memory, self._fresh_summaries())
            trace = self._trace(data, memory, predicting=False)
            recipe = copy(self)  # which keeps what has been found out about the first data
            vars(recipe)["latest"] = data, memory
        trace.builder.notes += [*table.notes, *_frozen_note(trace)]
        outcomes = _outcome_columns(trace)
        frozen = (
            o for turn, o in trace.memory.summaries.items() if turn not in trace.observed_summaries
        )
        from_data = any(origin.columns & outcomes for origin in frozen)
        model = trace.builder.finish(recipe=recipe, priors_from_data=from_data)
        _refuse_missing_predictors(model, data)
        return model

    def build_for_prediction(self, table: Table) -> Model:
        assert self.data is not None and self.first is not None
        table = table.in_zones(self.zones)
        outcomes, per_row = _outcome_columns(self.first), self._row_columns
        wanted = [name for name in self.data if name in per_row and name not in outcomes]
        given = {k: values_or_labels(table, k) for k in self.data if k in table or k in wanted}
        _require_plain_values(table, given, self.first.memory.groups)
        lengths = {len(given[name]) for name in per_row & set(given) if given[name].ndim}
        if len(lengths) > 1:
            raise DataError(f"The new columns must have one length, not {sorted(lengths)}.")
        rows = lengths.pop() if lengths else table.rows
        data = dict(self.data)
        for name in self.data:
            old = np.asarray(self.data[name])
            shape = (rows or 1, *old.shape[1:]) if old.ndim or rows else ()
            if name not in per_row:
                data[name] = given.get(name, old)
            elif name in given:
                data[name] = np.broadcast_to(given[name], shape)
            else:
                data[name] = np.full(shape, np.nan)
        assert self.latest is not None
        if self._rows_are_independent:
            trace = self._replay(data, {})
            _refuse_labels_out_of_turn(model := trace.builder.finish())
            if has_series(model):
                self._require_a_fixed_past(trace.memory)
        elif all(_are_equal(data[name], self.latest[0][name]) for name in outcomes):
            model = self._on_rows(data)  # the fitted rows again, perhaps with other predictors
        else:
            model = continued(self._replay, self.latest[0], data, per_row)
            data = {name: x for name, x in data.items() if name not in outcomes}
        _refuse_missing_predictors(model, data)
        return model

    def require_independent_rows(self) -> None:
        """Refuse unless each row's distribution is the same whatever other rows come with it."""
        if not self._rows_are_independent:
            raise not_continued()

    def _require_a_fixed_past(self, extended: Memory) -> None:
        """A series' new times must leave the distributions of some fitted rows as they were."""
        assert self.latest is not None
        data = dict(self.latest[0])
        for name in (name for name in self._row_columns if np.ndim(data[name])):
            data[name] = data[name][np.linspace(0, len(data[name]) - 1, _PROBE_ROWS, dtype=int)]
        later = self._trace(data, Memory(extended), predicting=True).builder.finish()
        require_the_same_rows(self._on_rows(data), later, {})

    def _trace(self, data: dict[str, Any], memory: Memory, predicting: bool) -> Trace:
        memory.zones = self.zones
        trace = Trace(memory, predicting)
        trace.builder.grown = self.bases
        trace.run(self.function, data)
        return trace

    def _on_rows(self, data: dict[str, Any]) -> Model:
        return self._replay(data, {}).builder.finish()

    def _replay(self, data: dict[str, Any], placeholders: dict[Node, np.ndarray]) -> Trace:
        assert self.latest is not None
        trace = Trace(Memory(self.latest[1]), True, placeholders)
        trace.memory.zones = self.zones
        trace.builder.grown = self.bases
        trace.run(self.function, data)
        return trace

    def _fresh_summaries(self) -> frozenset[int]:
        """Summaries that are observed, as in observe(y.sum(), ...), describe the present rows."""
        assert self.first is not None
        for each in self.first.builder.observations:
            if self.first.observed_summaries and each.values.size > 1:
                raise ModelError(
                    f"The observed {each.name!r} may be scaled by a summary of its own rows, and "
                    "it is unclear whether that should follow new rows. Scale it before the fit."
                )
        return frozenset(self.first.observed_summaries)

    @cached_property
    def _row_columns(self) -> frozenset[str]:
        """The arguments with a value per observed row. An observed scalar is a row of its own."""
        assert self.data is not None and self.first is not None
        lengths = {np.shape(self.data[name])[:1] for name in _outcome_columns(self.first)}
        return frozenset(name for name, x in self.data.items() if np.shape(x)[:1] in lengths)

    @cached_property
    def _rows_are_independent(self) -> bool:
        """Run the function on some inner rows in reverse, and compare with the first run."""
        assert self.data is not None and self.first is not None
        columns = {name: self.data[name] for name in self._row_columns if np.ndim(self.data[name])}
        count = min((len(each) for each in columns.values()), default=0)
        if count < 2:
            return True
        rows = np.unique(np.linspace(1, max(count - 2, 1), min(count // 2, _PROBE_ROWS), dtype=int))
        whole = self._on_rows(self.data)
        try:
            part = self._on_rows(self.data | {k: x[rows[::-1]] for k, x in columns.items()})
        except (ValueError, IndexError):
            return False
        if [u.symbol.shape for u in part.unknowns] != [u.symbol.shape for u in whole.unknowns]:
            return False
        return all(
            _same_rows(old, new, rows[::-1])
            for old, new in zip(_parameters(whole), _parameters(part), strict=True)
        )


def _require_plain_values(table: Table, names: Iterable[str], groups: Container[str]) -> None:
    """Numbers with a stray word are an error, unless the function takes them as groups."""
    for name in names:
        if name not in groups:
            table.column(name)


def _parameters(model: Model) -> list[tuple[Observation, np.ndarray]]:
    """Every parameter of every observed distribution, at one arbitrary point."""
    rng = np.random.default_rng(0)
    point = {each.symbol: rng.uniform(0.2, 0.8, each.symbol.shape) for each in model.unknowns}
    return [
        (each, value)
        for each in model.observations
        for value in evaluate(each.distribution.leaves(), point)
    ]


def _same_rows(
    whole: tuple[Observation, np.ndarray], part: tuple[Observation, np.ndarray], rows: np.ndarray
) -> bool:
    (observed, old), (probed, new) = whole, part
    if observed.distribution.event_shape != probed.distribution.event_shape:
        return False
    if old.shape != new.shape:
        if len(new) != len(rows) or len(old) <= rows.max() or old.shape[1:] != new.shape[1:]:
            return False
        old = old[rows]
    elif not observed.values.shape:
        return True  # an observed total, whose number of trials is the number of rows
    return np.allclose(old, new, rtol=1e-9, atol=1e-12, equal_nan=True)


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")


def _outcome_columns(trace: Trace) -> frozenset[str]:
    return frozenset().union(*(each.columns for each in trace.builder.observations))


def _frozen_note(trace: Trace) -> list[str]:
    frozen = {
        origin.text: trace.memory.entries[turn][1]
        for turn, origin in trace.memory.summaries.items()
        if turn not in trace.observed_summaries
    }
    listed = [f"{text} = {x:.6g}" if isinstance(x, float) else text for text, x in frozen.items()]
    return [f"These keep their values for new rows: {', '.join(listed)}."] if listed else []


def _refuse_labels_out_of_turn(model: Model) -> None:
    """New labels are put last, which is wrong for a recurrence if they sort before fitted ones."""
    leaves = [x for each in model.observations for x in each.distribution.leaves()]
    nodes = topological(x for x in [*leaves, *model.recorded.values()] if type(x) is Node)
    for unknown in symbols_in(node for node in nodes if node.op == "scan"):
        labels = unknown.labels[0] if unknown.labels else None
        if labels is not None and (np.diff(encode(labels.levels)[1]) < 0).any():
            raise ModelError(
                f"A recurrence runs along the labels of {labels}, so new labels must come after "
                "the fitted ones, in sorted order. A series, such as po.RandomWalk(sd).over(time), "
                "can also be predicted between its times."
            )


def _refuse_missing_predictors(model: Model, data: dict[str, np.ndarray]) -> None:
    """A missing or infinite value is an error only if it reaches a distribution."""
    gaps = {k: ~np.isfinite(x) for k, x in data.items() if np.asarray(x).dtype.kind == "f"}
    gaps = {name: gap for name, gap in gaps.items() if gap.any()}
    if not gaps:
        return
    reached = (value for _, value in _parameters(model))
    bad = next((~np.isfinite(x) for x in reached if x.size and not np.isfinite(x).all()), None)
    constants = (n.value for n in topological(model.factors) if n.op == "constant" and n.shape)
    if bad is None and not any(np.isnan(each).any() for each in constants):
        return
    outcomes = frozenset().union(*(each.columns for each in model.observations))
    name = min(gaps, key=lambda each: each in outcomes)
    if gaps[name].all() and name in outcomes:
        raise DataError(f"The model needs {name!r} to describe the new rows; add that column.")
    row = np.argwhere(np.atleast_1d(gaps[name]))[0, 0]
    raise DataError(
        f"{name!r} is missing or infinite in row ",
        RowNumber(row),
        " (counting from 0), and in "
        f"{gaps[name].sum()} of its {gaps[name].size} values in all. Fill them in, leave those "
        "rows out, or model them with np.where(np.isnan(x), ..., x).",
    )

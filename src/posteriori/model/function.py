"""`FunctionRecipe`: a model stated as a Python function."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from posteriori.data import Table
from posteriori.errors import DataError, ModelError
from posteriori.model.columns import TOTALS, Bases, Memory, values_or_labels
from posteriori.model.model import Model
from posteriori.model.reuse.arguments import (
    are_equal,
    refuse_missing_predictors,
    require_plain_values,
    typed_as_fitted,
)
from posteriori.model.reuse.fitted import FittedFunction
from posteriori.model.reuse.holding import HeldFunction, ModelFunction
from posteriori.model.reuse.proof import RowProof
from posteriori.model.reuse.settled import Settled
from posteriori.model.tracing import Data, Run, Trace, arguments_of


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

    @cached_property
    def fitted(self) -> FittedFunction:
        """What can be asked of the function once it has seen data."""
        assert self.settled is not None and self.latest is not None
        return FittedFunction(self.settled, self.latest)

    def as_fitted(self) -> FunctionRecipe:
        """A recipe without data, whose function reads from outside what this one's first did."""
        return FunctionRecipe(self.fitted.settled.held.fresh())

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
        data = {name: values_or_labels(table, name) for name in names}
        data = typed_as_fitted(data, self.data or {})
        try:
            recipe = self._after(data, table.select(names), settle_again)
            model = recipe._model(table.notes)
        except Exception:
            require_plain_values(table, data, self.first.memory.groups if self.first else ())
            raise
        require_plain_values(table, data, recipe.fitted.latest.memory.groups)
        return model

    def _after(self, data: Data, table: Table, settle_again: bool) -> FunctionRecipe:
        """The recipe whose latest run is on these data."""
        if self.settled is None:
            return self.traced(self.function, data, Memory(zones=table.zones(), bases=self.bases))
        settled, latest = self.fitted.settled, self.fitted.latest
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
        settled, (data, memory, trace) = self.fitted.settled, self.fitted.latest
        trace.builder.notes += [*notes, *_frozen_note(trace)]
        frozen = (x for turn, x in memory.summaries.items() if turn not in trace.observed_summaries)
        from_data = any(origin.columns & settled.outcomes for origin in frozen)
        model = trace.builder.finish(recipe=self, priors_from_data=from_data)
        refuse_missing_predictors(model, data)
        return model

    def build_for_prediction(self, table: Table) -> Model:
        """The model of new rows."""
        return self.fitted.model_of(table)

    def require_unchanged(self) -> None:
        """Refuse a function that no longer gives the model that was fitted."""
        self.fitted.settled.require_unchanged(self.fitted.latest)

    def row_proof(self) -> RowProof:
        """What the function's trace proves about its use of the rows."""
        return self.fitted.row_proof()

    def has_totals_of_all_rows(self) -> bool:
        """Whether a summary must follow the rows: if one is observed, or in x.sum() / len(x)."""
        _, memory, trace = self.fitted.latest
        has_totals = any(memory.entries[turn][0] in TOTALS for turn in memory.summaries)
        return bool(trace.observed_summaries) or (has_totals and not self.row_proof().holds)

    def _fresh_summaries(self, data: Data) -> frozenset[int]:
        """Where a summary is observed, all describe the present rows.

        In observe(k.sum(), Poisson(rate * time.sum())), the time must grow with the count.
        """
        assert self.first is not None and self.latest is not None
        if not self.first.observed_summaries or all(
            are_equal(x, data[k]) for k, x in self.latest.data.items()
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


def _frozen_note(trace: Trace) -> list[str]:
    frozen = {
        origin.text: trace.memory.entries[turn][1]
        for turn, origin in trace.memory.summaries.items()
        if turn not in trace.observed_summaries
    }
    listed = [f"{text} = {x:.6g}" if isinstance(x, float) else text for text, x in frozen.items()]
    return [f"These keep their values for new rows: {', '.join(listed)}."] if listed else []

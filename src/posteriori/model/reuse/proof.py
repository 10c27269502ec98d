"""The proof that a model function describes each row by that row's own values.

The function runs once on opaque columns. If it gets to its end, it has used the data only in
ways that were recorded, and those hold for any rows. They are then followed through the graph.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import IntArray
from posteriori.distributions import Distribution, Per
from posteriori.distributions.series import Over
from posteriori.graph import Node, OperandLike, as_node, evaluate, topological
from posteriori.graph.labels import labels_of
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.traverse import dependents
from posteriori.model import mistakes
from posteriori.model.columns import Column, Memory
from posteriori.model.labels import Labels
from posteriori.model.model import with_values
from posteriori.model.reuse.comparing import (
    arbitrary_point,
    are_close,
    checksum,
    checksums,
    describes_alike,
    has_series,
)
from posteriori.model.reuse.holding import HeldFunction
from posteriori.model.reuse.opaque import Ledger, OpaqueColumn, revealed
from posteriori.model.reuse.reach import Reach
from posteriori.model.reuse.substitutes import substitutes
from posteriori.model.tracing import Data, Run, Trace

# The axis of rows is known by its length, so that is a prime which no other axis is likely to have.
_ROW_COUNTS = (23, 29, 31, 37, 41, 43, 47, 53)
# Operations that hold values or positions of their own
_HOLD_NUMBERS = ("constant", "take", "scatter", "scan", "by_row")


class Witness(NamedTuple):
    """The few rows that give the opaque `columns` their types, and what the fit had settled."""

    data: Data
    columns: frozenset[str]
    rows: int
    memory: Memory


@dataclass(frozen=True)
class RowProof:
    """What is known of a function's use of its rows. `obstacle` is empty if they are independent.

    `from_rows` are the recorded names that may have been computed from rows. With `mixes_labels`,
    a new group or time may change the others, as in `m.a - m.a.mean()`. `checksum` follows from
    everything that the function did on the `witness`.
    """

    obstacle: str
    from_rows: frozenset[str]
    mixes_labels: bool = True
    witness: Witness | None = None
    checksum: int = 0
    priors_read_rows: bool = True
    has_recurrence: bool = False  # also one of data alone, which other runs work out at once

    @property
    def holds(self) -> bool:
        return not self.obstacle

    @classmethod
    def failed(cls, obstacle: str, fitted: Trace, free: Collection[str] = ()) -> RowProof:
        """No proof. Only names known to be `free` of rows, or without any numbers, are trusted."""

        nodes = topological(fitted.expressions.values())
        with_numbers = dependents(nodes, (node for node in nodes if node.op in _HOLD_NUMBERS))
        names = (name for name, node in fitted.expressions.items() if node in with_numbers)
        return cls(obstacle, frozenset(names) - frozenset(free))


def prove(function: HeldFunction, fitted: Run, columns: frozenset[str]) -> RowProof:
    """Whether the function treats each row of these columns by itself."""
    witness = _witness(fitted, columns)
    trace = OpaqueTrace(function, witness)
    ledger, reach = trace.ledger, trace.reach
    if ledger.escape:
        return RowProof.failed(trace.obstacle or ledger.escape, fitted.trace, trace.free_names)
    from_rows = frozenset(trace.expressions) - trace.free_names
    if trace.obstacle:
        return RowProof(trace.obstacle, from_rows)
    for use in trace.uses:
        if not reach.is_by_row(use.node, use.axis):
            causes = (ledger.mixed.get(node) for node in topological([use.node]))
            obstacle = next(filter(None, causes), use.description)
            has_scan = any(node.op == "scan" for node in topological(x.node for x in trace.uses))
            return RowProof(obstacle, from_rows, has_recurrence=has_scan)
    if not _is_the_fitted_model(trace, fitted, witness):
        return RowProof.failed("a step that depends on the number of rows", fitted.trace)
    priors_read_rows = any(reach.reads_rows(leaf) for leaf in trace.leaves_of_priors)
    return RowProof(
        "", from_rows, _mixes_labels(trace), witness, trace.checksum(), priors_read_rows
    )


def without_rows(function: HeldFunction, fitted: Run, outcomes: frozenset[str]) -> RowProof:
    """What is known where the outcomes are single values or vectors: what is recorded of them."""
    free: Collection[str] = ()
    if fitted.trace.expressions:
        as_rows = {name: np.asarray(fitted.data[name])[None] for name in outcomes}
        witness = _witness(fitted._replace(data=fitted.data | as_rows), outcomes)
        free = OpaqueTrace(function, witness).free_names
    return RowProof.failed("data that have no rows", fitted.trace, free)


class _Use(NamedTuple):
    """An expression that may depend on rows only along `axis`, or not at all if that is None."""

    node: Node
    axis: int | None
    description: str


class OpaqueTrace(Trace):
    """A run on opaque columns, which lists the `uses` that the model makes of them."""

    def __init__(self, held: HeldFunction, witness: Witness) -> None:
        super().__init__(Memory(witness.memory), predicting=True)
        function = held.original
        self.ledger = Ledger(witness.rows, self.memory, partial(mistakes.current_line, function))
        self.uses: list[_Use] = []
        self.obstacle = ""  # an outcome, a weight or a label that is not one per row
        self.before_escape: list[str] = []
        self.leaves_of_priors: list[Node] = []  # that may have a value per row
        self.groups: list[Labels] = []  # that new rows may add to
        self._columns = witness.columns
        try:
            self.run(held.with_substitutes(substitutes(self.ledger)), witness.data)
        except Exception as error:  # whatever stops the function leaves the proof unfinished
            self.ledger.escape = self.ledger.escape or mistakes.current_line(function, error)

    def argument(self, name: str, values: np.ndarray) -> Column | OpaqueColumn:  # type: ignore[override]
        column = super().argument(name, values)
        return OpaqueColumn(column, self.ledger) if name in self._columns else column

    def assign(self, name: str, value: object) -> None:
        declared = len(self.builder.unknowns)
        is_per_label = isinstance(value, Per) and isinstance(value.index, OpaqueColumn)
        if isinstance(value, Per) and is_per_label:
            # A prior's value per row is reduced to its label, and checked to be the same there.
            self._use_distribution(value.distribution, None, f"the prior of {name!r}")
            self.leaves_of_priors += [x for x in value.distribution.leaves() if type(x) is Node]
            prior = with_values(value.distribution, self.ledger.data)
            value = Per(prior, self._column(value.index, name), value.levels)
        elif isinstance(value, Over):
            time, group = self._column(value.time, name), self._column(value.group, name)
            value = value._replace(time=time, group=group)
        super().assign(name, value)
        if isinstance(value, Per) and is_per_label and value.levels is None:
            self.groups.append(labels_of(self.builder.named[name])[0])
        for unknown in [] if is_per_label else self.builder.unknowns[declared:]:
            for leaf in unknown.prior.leaves():
                if type(leaf) is Node:
                    self.uses.append(_Use(leaf, None, f"the prior of {name!r}"))
        if name in self.expressions and not name.startswith("_"):
            node = self.builder.named[name]
            if (axis := self.ledger.axis_of_rows(node.shape)) is not None:
                self.uses.append(_Use(node, axis, f"the recorded {name!r}"))
        if not self.ledger.escape:
            self.before_escape.append(name)

    def observe(
        self,
        values: OperandLike,
        distribution: Distribution,
        name: str | None,
        weights: ArrayLike | None,
    ) -> None:
        has_rows = isinstance(values, OpaqueColumn)
        arrays = self._column(values, "the outcome"), self._column(weights, "the weights")
        super().observe(arrays[0], distribution, name, arrays[1])
        observed = self.builder.observations[-1]
        is_one_draw = has_rows and not observed.batch_shape  # as of a Markov chain
        if is_one_draw or (isinstance(weights, OpaqueColumn) and not has_rows):
            self.obstacle = self.obstacle or self.ledger.current_line()
        batch_axes = len(observed.batch_shape) if has_rows else -1
        self._use_distribution(distribution, batch_axes, f"the distribution of {observed.name!r}")

    @cached_property
    def reach(self) -> Reach:
        """The rows behind each element of the uses and of the recorded expressions."""
        return Reach([*(use.node for use in self.uses), *self.expressions.values()], self.ledger)

    @property
    def free_names(self) -> frozenset[str]:
        """The recorded expressions that are shown to read no row."""
        known = self.expressions.keys() & self.before_escape
        return frozenset(x for x in known if not self.reach.reads_rows(self.expressions[x]))

    def checksum(self) -> int:
        """A number that follows from the graph, and from each operation on the data."""
        return checksum([list(checksums(self).values()), self.ledger.operands])

    def _column(self, values: object, title: str) -> object:
        """The array behind what must have one value per row."""
        if isinstance(values, OpaqueColumn):
            has_rows_first = self.ledger.axis_of_rows(values.array.shape) == 0
            self.obstacle = self.obstacle or values.mixed or ("" if has_rows_first else title)
        return revealed(values)

    def _use_distribution(
        self, distribution: Distribution, batch_axes: int | None, description: str
    ) -> None:
        """Rows may run along the first of so many batch axes, or of any number if None."""

        def use(leaf: Node | np.ndarray, event_axes: int) -> None:
            own_axes = leaf.ndim - event_axes
            has_rows = own_axes > 0 and batch_axes in (None, own_axes)
            self.uses.append(_Use(as_node(leaf), 0 if has_rows else None, description))

        distribution.map_rows(use)


def _witness(fitted: Run, columns: frozenset[str]) -> Witness:
    shapes = [values.shape for values in fitted.data.values()]
    shapes += [node.shape for node in fitted.trace.builder.named.values()]
    taken = {length for shape in shapes for length in shape}
    rows = next(n for n in (*_ROW_COUNTS, *range(59, 61 + len(taken))) if n not in taken)
    few = {name: fitted.data[name][_spread(len(fitted.data[name]), rows)] for name in columns}
    return Witness(fitted.data | few, columns, rows, fitted.memory)


def _spread(length: int, rows: int) -> IntArray:
    return np.linspace(length - 1, 0, rows, dtype=int)


def _is_the_fitted_model(trace: OpaqueTrace, fitted: Run, witness: Witness) -> bool:
    """Whether the proof is about the model that was fitted.

    It is not if the function slices an expression of unknowns, or reads its shape, which is not
    hidden.
    """
    ours, theirs = trace.builder, fitted.trace.builder
    shapes = [{x.name: x.symbol.shape for x in builder.unknowns} for builder in (ours, theirs)]
    if shapes[0] != shapes[1] or len(trace.all_rows) != len(fitted.trace.all_rows):
        return False
    point = arbitrary_point(ours.unknowns) | trace.ledger.data
    fitted_point = arbitrary_point(theirs.unknowns)
    for few, whole in zip(trace.all_rows, fitted.trace.all_rows, strict=True):
        has_rows = few.values.shape[:1] == (witness.rows,) and whole.values.ndim > 0
        rows = _spread(len(whole.values), witness.rows) if has_rows else slice(None)
        if not describes_alike(whole, rows, fitted_point, few, slice(None), point):
            return False
    recorded = sorted(trace.free_names & fitted.trace.expressions.keys())
    on_few = evaluate([trace.expressions[name] for name in recorded], point)
    on_all = evaluate([fitted.trace.expressions[name] for name in recorded], fitted_point)
    return all(map(are_close, on_few, on_all))


def _mixes_labels(trace: OpaqueTrace) -> bool:
    """Whether values per label are summed or chained before a row picks its own."""
    if has_series(trace.builder.unknowns):
        return True
    symbols = (unknown.symbol for unknown in trace.builder.unknowns)
    labelled = [x for x in symbols if x.labels and any(x.labels[0] is own for own in trace.groups)]
    nodes = topological(use.node for use in trace.uses)
    shared = (node for node in dependents(nodes, labelled) if not trace.reach.reads_rows(node))
    return any(node.op not in (*PRIMITIVES, "symbol", "take", "reshape") for node in shared)

"""`Workspace`: one thread's memory for the loops, and the tables through which they find it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.codegen.routines import for_each_row
from posteriori.reductions.quadrature.layout import Layout, Level, Runs
from posteriori.reductions.quadrature.loops.groups import GroupSlot, group_routine
from posteriori.reductions.quadrature.loops.points import PointSlot, point_program
from posteriori.reductions.quadrature.loops.routine import Task, results_per_node
from posteriori.reductions.quadrature.loops.rows import RowSlot
from posteriori.reductions.quadrature.rules import Rules

_VECTOR_BYTES = 8 * LANES
_MOST_SLOTS = max(*RowSlot, *GroupSlot, *PointSlot) + 1
# What a task asks of the routines within
INNER_TASKS = {
    Task.VALUE: (Task.VALUE, Task.CURVATURE),
    Task.GRADIENT: (Task.VALUE, Task.CURVATURE, Task.GRADIENT),
    Task.DRAW: (Task.VALUE, Task.CURVATURE, Task.DRAW),
}


class RowCode(NamedTuple):
    """The addresses of the routines for the rows; 0 for one that a job does not call."""

    functions: IntArray
    by_task: Mapping[Task, int]
    prepare: int = 0
    collect: int = 0


class Job(NamedTuple):
    """A `task` on a `layout`, with each level's `rules`, and the code for the rows.

    Without `runs`, the groups are on a lattice, and that code serves the innermost groups too.
    """

    task: Task
    layout: Layout
    arguments: int
    rules: Sequence[Rules]
    row_code: RowCode
    runs: Runs | None

    @property
    def on_a_lattice(self) -> bool:
        """Whether the innermost groups share their nodes."""
        return self.runs is None


class Workspace:
    """Runs a job at vectors of points.

    `modes` and `outcomes` have a vector for each effect of each group, level after level. Searches
    begin at the `first_modes`. Draws need `keys` and `bounds` to be set, and leave `ratios`; each
    has an entry for each group.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._kept: list[object] = []  # whatever the tables point to
        layout = job.layout
        groups = [len(level.codes) for level in layout.levels]
        effects = [count * rules.dimensions for count, rules in zip(groups, job.rules, strict=True)]
        self._first_groups, self._first_effects = np.cumsum([0, *groups]), np.cumsum([0, *effects])
        self.first_modes, self.modes, self.outcomes = (_vectors(sum(effects)) for _ in range(3))
        self.keys, self.bounds = np.zeros(sum(groups), np.uint64), np.zeros(sum(groups))
        self.ratios = _vectors(sum(groups))

        products = layout.batches[:, -1].max()
        self._draw_keys = _vectors(1 + job.arguments + products)
        table = self._draw_keys[1:]
        self._inputs = job.arguments + (job.task is Task.DRAW)
        self.totals = _vectors(1 + (len(table) if job.task is Task.GRADIENT else 0))
        slots = row_slots = self._row_slots(table)
        routines, levels = job.row_code.by_task, list(layout.levels)
        if job.runs is not None:
            levels[-1] = levels[-1]._replace(starts=job.runs.starts)
        for depth in reversed(range(len(levels))):
            slots = self._group_slots(depth, levels[depth], slots, routines)
            routines = self._group_routines(depth)
        has_searches = len(layout.levels) > job.on_a_lattice
        self._point_slots = self._slots(
            {
                PointSlot.TABLE: table,
                PointSlot.INPUT: self._draw_keys if job.task is Task.DRAW else table,
                PointSlot.INPUT_SIZE: self._inputs * _VECTOR_BYTES,
                PointSlot.ARGUMENTS: job.arguments,
                PointSlot.BATCHES: layout.batches,
                PointSlot.PRODUCT_STARTS: layout.products.starts,
                PointSlot.PRODUCT_COLUMNS: layout.products.columns,
                PointSlot.PRODUCT_VALUES: layout.products.values,
                PointSlot.MODES: self.modes,
                PointSlot.FIRST_MODES: self.first_modes,
                PointSlot.MODES_SIZE: self.modes.nbytes if has_searches else 0,
                PointSlot.ROUTINE: routines[job.task],
                PointSlot.GROUP_SLOTS: slots,
                PointSlot.BATCH_COUNT: len(layout.batches),
                PointSlot.RESULT: _vectors(1),
                PointSlot.ONES: np.ones(LANES),
                PointSlot.TOTAL: self.totals,
                PointSlot.ADJOINTS: self.totals[1:],
                PointSlot.TOTAL_SIZE: self.totals.nbytes,
                PointSlot.OUTPUT: self._output,
                PointSlot.OUTPUT_SIZE: self._output.nbytes,
                PointSlot.RUN_BATCHES: 0 if job.runs is None else job.runs.batches,
                PointSlot.ROW_SLOTS: row_slots,
                PointSlot.PREPARE: job.row_code.prepare,
                PointSlot.COLLECT: job.row_code.collect,
            }
        )

    @property
    def _output(self) -> FloatArray:
        if self._job.task is Task.DRAW:
            return self.outcomes
        return self.totals[: 1 + self._job.arguments]

    def keep_to(self, batches: range) -> None:
        """From now on, run only the groups of these batches."""
        tables = {PointSlot.BATCHES: self._job.layout.batches}
        if self._job.runs is not None:
            tables[PointSlot.RUN_BATCHES] = self._job.runs.batches
        for slot, table in tables.items():
            self._point_slots[slot] = table[batches.start :].ctypes.data
        self._point_slots[PointSlot.BATCH_COUNT] = len(batches)

    def run(self, points: FloatArray) -> FloatArray:
        """For arguments shaped (vector, argument, lane), results shaped (vector, result, lane).

        Those are the log likelihood and any gradient. For draws they are the effects, and the
        arguments begin with the bits of a key.
        """
        if points.shape[1:] != (self._inputs, LANES) or not points.flags.c_contiguous:
            raise ValueError(f"points of shape {points.shape} do not fit")
        results = np.empty((len(points), *self._output.shape))
        program = point_program(self._job.task is Task.GRADIENT, not self._job.on_a_lattice)
        given = points.ctypes.data, self._inputs * LANES
        wanted = results.ctypes.data, self._output.size
        if len(points):
            for_each_row()(program, self._point_slots.ctypes.data, *given, *wanted, len(points))
        return results

    def _row_slots(self, table: FloatArray) -> IntArray:
        job, layout = self._job, self._job.layout
        entries: dict[int, np.ndarray | int] = {
            RowSlot.DATA: layout.data,
            RowSlot.PLACES: layout.places,
            RowSlot.TABLE: table,
            RowSlot.FUNCTIONS: job.row_code.functions,
            RowSlot.ADJOINTS: self.totals[1:],
        }
        if job.runs is None:  # a lattice keeps two vectors for each row of one group
            entries[RowSlot.PREPARED] = _vectors(2 * np.diff(layout.levels[-1].starts).max())
            return self._slots(entries)
        entries[RowSlot.RUNS] = job.runs.records
        entries[RowSlot.PREPARED] = _vectors(job.runs.most_prepared)
        if job.task is Task.GRADIENT:
            entries[RowSlot.PREPARED_ADJOINTS] = _vectors(job.runs.most_prepared)
        return self._slots(entries)

    def _group_routines(self, depth: int) -> dict[Task, int]:
        job = self._job
        outer = sum(rules.dimensions for rules in job.rules[:depth])
        tasks = INNER_TASKS[job.task] if depth else (job.task,)
        is_innermost = depth == len(job.rules) - 1
        if is_innermost and job.on_a_lattice:
            return dict(job.row_code.by_task)
        own = job.rules[depth].dimensions
        return {
            task: group_routine(outer, own, task, is_innermost or task is not Task.DRAW)
            for task in tasks
        }

    def _group_slots(
        self, depth: int, level: Level, inner_slots: IntArray, inner_routines: Mapping[Task, int]
    ) -> IntArray:
        rules = self._job.rules[depth]
        dimensions = sum(rules.dimensions for rules in self._job.rules[: depth + 1])
        nodes = rules.most_nodes
        first_group, first_effect = self._first_groups[depth], self._first_effects[depth]
        entries: dict[int, np.ndarray | int] = {
            GroupSlot.INNER_SLOTS: inner_slots,
            GroupSlot.STARTS: level.starts,
            GroupSlot.COPIES: level.copies,
            GroupSlot.RULE_STARTS: rules.starts,
            GroupSlot.RULE_SIZES: rules.sizes,
            GroupSlot.RULES: rules.table,
            GroupSlot.MODES: self.modes[first_effect:],
            GroupSlot.OUTCOMES: self.outcomes[first_effect:],
            GroupSlot.NODES: _vectors(nodes * (dimensions + 1)),
            GroupSlot.RESULTS: _vectors(nodes * results_per_node(Task.CURVATURE, dimensions)),
            GroupSlot.WEIGHTS: _vectors(nodes),
            GroupSlot.KEYS: self.keys[first_group:],
            GroupSlot.DRAW_KEYS: self._draw_keys,
            GroupSlot.BOUNDS: self.bounds[first_group:],
            GroupSlot.RATIOS: self.ratios[first_group:],
        }
        entries.update(inner_routines.items())
        return self._slots(entries)

    def _slots(self, entries: Mapping[int, np.ndarray | int]) -> IntArray:
        """A table with each array's address, or each number, at the place that its key names."""
        self._kept.append(entries)
        slots = [0] * _MOST_SLOTS
        for place, entry in entries.items():
            slots[place] = entry.ctypes.data if isinstance(entry, np.ndarray) else entry
        return np.array(slots, np.int64)


def in_vectors(points: FloatArray) -> FloatArray:
    """Rows of arguments, shaped (vector, argument, lane). The last row fills the spare lanes."""
    spare = -len(points) % LANES
    padded = np.concatenate([points, *[points[-1:]] * spare]) if spare else points
    return np.ascontiguousarray(padded.reshape(-1, LANES, points.shape[1]).mT, float)


def _vectors(count: int) -> FloatArray:
    """Zeros, of which each vector lies in one cache line."""
    memory = np.zeros((count + 1) * LANES)
    start = -memory.ctypes.data % _VECTOR_BYTES // 8
    return memory[start : start + count * LANES].reshape(count, LANES)

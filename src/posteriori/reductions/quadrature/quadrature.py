"""`Quadrature`: the distinct groups with a rule for each, ready to run at any points."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import product

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.methods.threads import Workers
from posteriori.reductions.quadrature.binary import binary_rows
from posteriori.reductions.quadrature.costs import ValueCosts
from posteriori.reductions.quadrature.layout import Layout, Runs, SortedRows
from posteriori.reductions.quadrature.loops.routine import Task
from posteriori.reductions.quadrature.loops.workspace import Job, Workspace, in_vectors
from posteriori.reductions.quadrature.routines import RowRoutines
from posteriori.reductions.quadrature.rules import Rules, lattice, rules_of

# A few milliseconds. Compiled code then returns to Python, which sees Ctrl-C and shares out work.
_INSTRUCTIONS_PER_JOB = 8_000_000
# In one vector of points, for a part of the groups to repay the start of a thread
_INSTRUCTIONS_PER_PART = 700_000
_MOST_PARTS = 8  # whatever the threads, so that sums round alike on any number


class DistinctGroups:
    """The groups that differ in their rows, each of which needs an integral of its own.

    `representatives` has, for each outermost group, the position of the one that stands for it.
    """

    def __init__(self, rows: SortedRows) -> None:
        self.rows, self.binary = rows, binary_rows(rows.nesting)
        self._code = RowRoutines(rows, self.binary)
        layout, self.representatives = rows.of_distinct_groups()
        self._lay_out(layout)

    def _lay_out(self, layout: Layout) -> None:
        self.layout, self.outermost, self.runs = layout, layout.outermost, self._runs_of(layout)
        self.costs = ValueCosts(self.rows.staged, layout, self.runs)

    @property
    def on_a_lattice(self) -> bool:
        """Whether the innermost groups share their nodes."""
        return self.binary is not None

    def sampled(self, count: int) -> "DistinctGroups":
        """So many of the outermost groups, which stand for all. Their effects cannot be drawn."""
        groups = len(self.representatives)
        chosen = np.random.default_rng(0).choice(groups, count, replace=False)
        layout, sample = self.rows.of_groups(np.sort(chosen)), copy(self)
        layout.levels[0].copies[:] = groups / count
        sample._lay_out(layout)
        return sample

    def rules(self, orders: IntArray, outermost: Sequence[IntArray]) -> list[Rules]:
        """The rules of each level's groups, given the column of `orders` that each one takes."""
        levels = zip(orders, outermost, self.rows.nesting.dimensions, strict=True)
        adaptive = list(levels)[: len(orders) - self.on_a_lattice]
        rules = [rules_of(order[columns], dimensions) for order, columns, dimensions in adaptive]
        if self.on_a_lattice:
            rules.append(lattice(int(orders[-1].max()), len(outermost[-1])))
        return rules

    def job(self, task: Task, layout: Layout, rules: Sequence[Rules]) -> Job:
        """The task for these groups, or for others of the same rows."""
        runs = self.runs if layout is self.layout else self._runs_of(layout)
        return Job(task, layout, self.rows.arguments, rules, self._code.for_task(task), runs)

    def _runs_of(self, layout: Layout) -> Runs | None:
        return None if self.on_a_lattice else self.rows.runs_of(layout)


class Quadrature:
    """Rules for the distinct groups. `orders` is shaped (level, outermost group).

    That is the number of nodes along each axis, which all groups within an outermost one share.
    Each search for a mode begins at `first_modes`, which broadcast to (effect, lane), or at 0.
    """

    def __init__(
        self, groups: DistinctGroups, orders: IntArray, first_modes: FloatArray | None = None
    ) -> None:
        self.groups, self.orders = groups, orders
        self.rules = groups.rules(orders, groups.outermost)
        self.first_modes = np.zeros(1) if first_modes is None else first_modes
        self.cost = groups.costs.with_rules(self.rules)
        batches = len(groups.layout.batches)
        parts = min(LANES * self.cost // _INSTRUCTIONS_PER_PART, _MOST_PARTS, batches) or 1
        self._parts = [
            range(batches * k // parts, batches * (k + 1) // parts) for k in range(parts)
        ]
        self._spare: dict[Task, list[Workspace]] = {Task.VALUE: [], Task.GRADIENT: []}

    def workspace(self, task: Task) -> Workspace:
        """New memory for one thread."""
        workspace = Workspace(self.groups.job(task, self.groups.layout, self.rules))
        workspace.first_modes[:] = self.first_modes
        return workspace

    def run(self, task: Task, points: FloatArray, threads: int | None = 1) -> FloatArray:
        """A row for each point, with the log likelihood and any gradient."""
        vectors = in_vectors(points)
        step = max(1, _INSTRUCTIONS_PER_JOB * len(self._parts) // (LANES * self.cost))
        results = np.empty((len(self._parts), len(vectors), self.outputs(task), LANES))

        def run_part(place: int, first: int) -> None:
            try:
                workspace = self._spare[task].pop()
            except IndexError:
                workspace = self.workspace(task)
            if self.has_parts:
                workspace.keep_to(self._parts[place])
            results[place, first : first + step] = workspace.run(vectors[first : first + step])
            self._spare[task].append(workspace)

        pairs = product(range(len(self._parts)), range(0, len(vectors), step))
        jobs = [partial(run_part, *pair) for pair in pairs]
        if threads == 1:
            for job in jobs:
                job()
        else:
            with Workers(threads) as workers:
                workers.run(jobs, LANES * len(vectors) * self.cost)
        results[0, :, 0] += self.groups.rows.nesting.log_constant
        with np.errstate(invalid="ignore"):
            return results.sum(axis=0).mT.reshape(-1, self.outputs(task))[: len(points)]

    @property
    def has_parts(self) -> bool:
        """Whether the groups are so costly that threads should share those of a single point."""
        return len(self._parts) > 1

    def outputs(self, task: Task) -> int:
        """How many numbers the task gives for a point."""
        return 1 + self.groups.rows.arguments * (task is Task.GRADIENT)

    def by_group(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """At one vector of points, each outermost group's log integral, and each effect's mode."""
        workspace = self.workspace(Task.VALUE)
        workspace.run(in_vectors(points))
        size = self.rules[0].dimensions
        return workspace.outcomes[: self.orders.shape[1] * size : size], workspace.modes

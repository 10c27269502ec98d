"""`Quadrature`: the distinct groups with a rule for each, ready to run at any points."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.reductions.quadrature.binary import binary_rows
from posteriori.reductions.quadrature.costs import ValueCosts
from posteriori.reductions.quadrature.layout import Layout, Runs, SortedRows
from posteriori.reductions.quadrature.loops.routine import Task
from posteriori.reductions.quadrature.loops.workspace import Job, Workspace, in_vectors
from posteriori.reductions.quadrature.routines import RowRoutines
from posteriori.reductions.quadrature.rules import Rules, lattice, rules_of

# Compiled code returns to Python this often, in instructions, so that Ctrl-C is seen.
_INSTRUCTIONS_PER_CALL = 200_000_000


class DistinctGroups:
    """The groups that differ in their rows, each of which needs an integral of its own."""

    def __init__(self, rows: SortedRows) -> None:
        self.rows = rows
        self.layout, self.representatives = rows.of_distinct_groups()
        self.binary = binary_rows(rows.nesting)
        self._code = RowRoutines(rows, self.binary)
        self.outermost = self.layout.outermost
        self.runs = self._runs_of(self.layout)
        self.costs = ValueCosts(rows.staged, self.layout, self.runs)

    @property
    def on_a_lattice(self) -> bool:
        """Whether the innermost groups share their nodes."""
        return self.binary is not None

    def with_own_nodes(self) -> "DistinctGroups":
        """The same groups, each with nodes round its own mode."""
        adaptive = copy(self)
        adaptive.binary, adaptive._code = None, RowRoutines(self.rows, None)
        adaptive.runs = self.rows.runs_of(self.layout)
        adaptive.costs = ValueCosts(self.rows.staged, self.layout, adaptive.runs)
        return adaptive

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
        self._spare: dict[Task, list[Workspace]] = {Task.VALUE: [], Task.GRADIENT: []}

    def workspace(self, task: Task) -> Workspace:
        """New memory for one thread."""
        workspace = Workspace(self.groups.job(task, self.groups.layout, self.rules))
        workspace.first_modes[:] = self.first_modes
        return workspace

    def run(self, task: Task, points: FloatArray) -> FloatArray:
        """A row for each point, with the log likelihood and any gradient."""
        try:
            workspace = self._spare[task].pop()
        except IndexError:
            workspace = self.workspace(task)
        vectors = in_vectors(points)
        step = max(1, _INSTRUCTIONS_PER_CALL // (LANES * self.cost))
        starts = range(0, max(len(vectors), 1), step)
        results = np.concatenate([workspace.run(vectors[start : start + step]) for start in starts])
        self._spare[task].append(workspace)
        return results.mT.reshape(-1, results.shape[1])[: len(points)]

    def by_group(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """At one vector of points, each outermost group's log integral, and each effect's mode."""
        workspace = self.workspace(Task.VALUE)
        workspace.run(in_vectors(points))
        size = self.rules[0].dimensions
        return workspace.outcomes[: self.orders.shape[1] * size : size], workspace.modes

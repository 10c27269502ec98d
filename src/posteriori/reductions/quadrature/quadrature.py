"""`Quadrature`: the distinct groups with a rule for each, ready to run at any points."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.jit import MachineCode
from posteriori.codegen.lanes import LANES
from posteriori.reductions.quadrature.binary import binary_rows
from posteriori.reductions.quadrature.costs import cost_of_value
from posteriori.reductions.quadrature.layout import Layout, SortedRows
from posteriori.reductions.quadrature.loops.lattice import lattice_routine
from posteriori.reductions.quadrature.loops.routine import Task
from posteriori.reductions.quadrature.loops.rows import row_routine
from posteriori.reductions.quadrature.loops.workspace import INNER_TASKS, Job, Workspace, in_vectors
from posteriori.reductions.quadrature.row_term import varying_part
from posteriori.reductions.quadrature.rules import Rules, lattice, rules_of

# Compiled code returns to Python this often, in instructions, so that Ctrl-C is seen.
_INSTRUCTIONS_PER_CALL = 200_000_000


class RowRoutines:
    """The machine code for a nesting's rows. Each routine is compiled when it is first needed."""

    def __init__(self, rows: SortedRows, may_share_nodes: bool = True) -> None:
        self._term = rows.nesting.term
        self.binary = binary_rows(rows.nesting) if may_share_nodes else None
        self._is_nested = len(rows.nesting.factors) > 1
        self._varying = varying_part(self._term)
        self._effects = [own for factor in rows.nesting.factors for own in factor.coordinates]
        self._compiled: dict[tuple[Task, bool], MachineCode] = {}

    def for_task(self, task: Task) -> dict[Task, int]:
        """The addresses of the routines that the groups call in a task."""
        if self.binary is not None:
            tasks = INNER_TASKS[task] if self._is_nested else (task,)
            return {inner: self._address(inner, with_constants=True) for inner in tasks}
        routines = {
            Task.CURVATURE: self._address(Task.CURVATURE, with_constants=False),
            Task.VALUE: self._address(Task.VALUE, with_constants=task is not Task.DRAW),
        }
        if task is Task.GRADIENT:
            routines[task] = self._address(task, with_constants=True)
        return routines

    def _address(self, task: Task, with_constants: bool) -> int:
        if (task, with_constants) not in self._compiled:
            if self.binary is not None:
                code = lattice_routine(self._term, self.binary, self._effects, task)
            else:
                expression = self._term.expression if with_constants else self._varying
                code = row_routine(self._term, expression, self._effects, task)
            self._compiled.setdefault((task, with_constants), code)  # the first thread's stays
        return self._compiled[task, with_constants].address


class DistinctGroups:
    """The groups that differ in their rows, each of which needs an integral of its own."""

    def __init__(self, rows: SortedRows) -> None:
        self.rows = rows
        self.layout, self.representatives = rows.of_distinct_groups()
        self.routines = RowRoutines(rows)
        self.outermost = self.layout.outermost

    @property
    def on_a_lattice(self) -> bool:
        """Whether the innermost groups share their nodes."""
        return self.routines.binary is not None

    def with_own_nodes(self) -> "DistinctGroups":
        """The same groups, each with nodes round its own mode."""
        adaptive = copy(self)
        adaptive.routines = RowRoutines(self.rows, may_share_nodes=False)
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
        routines = self.routines.for_task(task)
        return Job(task, layout, self.rows.arguments, rules, routines, self.on_a_lattice)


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
        self.cost = cost_of_value(
            groups.rows.nesting, groups.layout, self.rules, groups.on_a_lattice
        )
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
        return workspace.outcomes[: self.orders.shape[1]], workspace.modes

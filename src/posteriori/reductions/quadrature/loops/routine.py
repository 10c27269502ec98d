"""`Routine`: the one form that the loops over rows and over groups share."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from posteriori.codegen.ir import Value
from posteriori.codegen.lanes import Code


class Task(IntEnum):
    """What a routine does for a run of rows or groups, at each of some nodes.

    A node holds the effects of all the levels round that run. The routine writes a sum over the run
    for each node.
    """

    VALUE = 0  # the log likelihood
    CURVATURE = 1  # that, less a constant; its gradient in the node; the Hessian's lower triangle
    GRADIENT = 2  # as VALUE. Each node ends in a weight, by which the arguments' gradient is added.
    DRAW = 3  # draws the effects, given one node


def lower_triangle(size: int) -> list[tuple[int, int]]:
    """Row by row, so that the triangle of a leading block comes first."""
    return [(i, j) for i in range(size) for j in range(i + 1)]


def results_per_node(task: Task, dimensions: int) -> int:
    """How many vectors a routine writes for a node with that many effects."""
    return 1 + dimensions + len(lower_triangle(dimensions)) if task is Task.CURVATURE else 1


class Routine(Code):
    """Writes `run(slots, first, count, nodes, node count, results)`, which does one `Task`."""

    def __init__(self) -> None:
        super().__init__(("ptr", "i64", "i64", "ptr", "i64", "ptr"), slots=0)
        _, self.first, self.count, self.nodes, self.node_count, self.results = (
            self.function.parameters
        )

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        """A branch. It is a loop of one pass, with a jump round it."""
        outer = self.block
        start, end = self.function.fresh("then"), self.function.fresh("end")
        with self.loop(1):
            yield
            # Only now, since whatever was moved out of the loop must come before the jump.
            outer.lines.append(f"br {condition}, label %{start}, label %{end}\n{start}:")
            outer.label = start
        outer.lines.append(f"br label %{end}\n{end}:")
        outer.label = end

    def clear_results(self, per_node: int) -> None:
        """Set the sums to 0."""
        with self.loop(self.node_count * per_node) as loop:
            self.write(self.results, loop.counter, self.vector(0.0))

    def node(self, index: Value, size: int) -> list[Value]:
        """The vectors of one of the given nodes."""
        return [self.read(self.nodes, index * size + k) for k in range(size)]

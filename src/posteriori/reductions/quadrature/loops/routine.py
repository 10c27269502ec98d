"""`Routine`: the one form that the loops over rows and over groups share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

from posteriori.codegen.ir import Function, InstructionBlock, Loop, Value

# Points that are computed together. Two AVX registers hide each other's latency.
LANES = 8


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


class Code:
    """A function that is being written. Memory is read and written in the innermost open loop."""

    def __init__(self, kinds: Sequence[str], slots: int) -> None:
        self.function = Function([(kind, 1) for kind in kinds])
        self._slots = self.function.parameters[slots]
        self._loops: list[Loop] = []

    @property
    def block(self) -> InstructionBlock:
        """Where the next instruction with an effect goes."""
        return self._loops[-1].block if self._loops else self.function.body

    @contextmanager
    def loop(self, count: Value | int) -> Iterator[Loop]:
        """A loop within the open ones, which runs at least once."""
        within = self._loops[-1] if self._loops else None
        with self.function.loop(self.integer(count), within=within) as loop:
            self._loops.append(loop)
            yield loop
            self._loops.pop()

    def last(self, loop: Loop, carried: Value) -> Value:
        """What a carried value has become when its loop has ended."""
        return self.function.outside(loop.next[carried], self._loops[-1] if self._loops else None)

    def integer(self, number: Value | int) -> Value:
        """The number as a register."""
        return number if isinstance(number, Value) else self.function.literal(number, "i64")

    def vector(self, number: float, kind: str = "double") -> Value:
        """The number in every lane."""
        return self.function.literal(number, kind, LANES)

    def slot(self, number: int, kind: str = "ptr") -> Value:
        """An entry of the table of addresses and sizes that the function is given."""
        return self.element(self._slots, number, kind)

    def element(self, array: Value, index: Value | int, kind: str = "double") -> Value:
        """A scalar from an array that does not change."""
        found = array.offset(self.integer(index), kind).load(kind)
        return found.cast("sext", "i64") if kind == "i32" else found

    def read(self, array: Value, index: Value | int, kind: str = "double") -> Value:
        """The vector at that place in an array of vectors."""
        address = array.offset(self.integer(index * LANES))
        return self.block.perform(f"load <{LANES} x {kind}>, {address}, align 8", kind, LANES)

    def write(self, array: Value, index: Value | int, value: Value) -> None:
        """Set the vector at that place."""
        self.block.store(value.splat(LANES), array.offset(self.integer(index * LANES)))

    def add(self, array: Value, index: Value | int, value: Value) -> None:
        """Add to the vector at that place."""
        self.write(array, index, self.read(array, index) + value)


class Routine(Code):
    """Writes `run(slots, first, count, nodes, node count, results)`, which does one `Task`."""

    def __init__(self) -> None:
        super().__init__(("ptr", "i64", "i64", "ptr", "i64", "ptr"), slots=0)
        _, self.first, self.count, self.nodes, self.node_count, self.results = (
            self.function.parameters
        )

    def clear_results(self, per_node: int) -> None:
        """Set the sums to 0."""
        with self.loop(self.node_count * per_node) as loop:
            self.write(self.results, loop.counter, self.vector(0.0))

    def node(self, index: Value, size: int) -> list[Value]:
        """The vectors of one of the given nodes."""
        return [self.read(self.nodes, index * size + k) for k in range(size)]

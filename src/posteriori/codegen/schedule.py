"""Ordering the work of a lowered graph so that it takes few passes over the rows.

Elementwise operations cost no task of their own: they run inside whichever loop needs them. A task
is a result that ends such a chain. Short loops run first, since they may free more tasks to share
the pass of a long one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from posteriori.graph import Node, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import run_start


class Task(NamedTuple):
    """`kind` is "sum" or "store" of a node, "place" of one piece of a scatter, or "call"."""

    kind: str
    node: Node
    piece: int = 0

    @property
    def input(self) -> Node:
        return self.node if self.kind == "store" else source(self.node.args[self.piece])


@dataclass
class Pass:
    """One fused loop: its tasks, and the streams that it computes for them, in order."""

    length: int
    tasks: list[Task]
    streams: list[Node] = field(default_factory=list)


def source(node: Node) -> Node:
    """The node that computes these elements; a reshape is only another view of them."""
    while node.op == "reshape":
        (node,) = node.args
    return node


def in_memory(node: Node) -> bool:
    """Whether the elements lie in order in an array even if no loop stores them."""
    if node.op == "take":
        return source(node.args[0]).size > 1 and run_start(node.value) is not None
    return node.op not in PRIMITIVES and node.op != "sum"


def schedule(result: Node, arrays: Sequence[Node]) -> list[Pass | Task]:
    """The steps after which the scalar `result` can be computed and `arrays` are in memory."""
    waiting = _Tasks(result, arrays).all
    steps: list[Pass | Task] = []
    done = 0
    while waiting:
        blocked, ready = [], []
        for entry in waiting:
            task, bit, needs, length = entry
            if needs & ~done:
                blocked.append(entry)
            elif length > 1:
                ready.append(entry)
            else:
                steps.append(task)
                done |= bit
        shortest = min((length for *_, length in ready), default=0)
        fused = [entry for entry in ready if entry[3] == shortest]
        if fused:
            steps.append(Pass(shortest, [task for task, *_ in fused]))
            done |= sum(bit for _, bit, *_ in fused)
        waiting = sorted(blocked + [e for e in ready if e[3] != shortest], key=lambda e: e[1])
    _assign_streams([step for step in steps if isinstance(step, Pass)])
    return steps


class _Tasks:
    """Each task with its own bit, the bits of those it waits for, and the length of its loop."""

    def __init__(self, result: Node, arrays: Sequence[Node]) -> None:
        self.all: list[tuple[Task, int, int, int]] = []
        self.needs: dict[Node, int] = {}
        self.stores: dict[Node, int] = {}
        for node in topological([result, *arrays]):
            self.needs[node] = self._visit(node)
        for array in arrays:
            self._stored(array)

    def _visit(self, node: Node) -> int:
        needs = 0
        if node.op == "sum":
            return self._add(Task("sum", node), self.needs[node.args[0]], node.args[0].size)
        if node.op == "scatter":
            for piece, (arg, positions) in enumerate(zip(node.args, node.value, strict=True)):
                task = Task("place", node, piece)
                if run_start(positions) is None:
                    needs |= self._add(task, self._stored(arg), 1)
                else:
                    needs |= self._add(task, self.needs[arg], arg.size)
            return needs
        elementwise = node.op in PRIMITIVES or node.op in ("reshape", "output")
        dense = node.op in ("matmul", "cholesky", "solve", "external", "by_row")
        for arg in node.args:
            from_memory = dense or not (elementwise or arg.size == 1)
            needs |= self._stored(arg) if from_memory else self.needs[arg]
        return self._add(Task("call", node), needs, 1) if dense or node.op == "scan" else needs

    def _stored(self, node: Node) -> int:
        node = source(node)
        if node not in self.stores:
            needs = self.needs[node]
            ready = in_memory(node)
            self.stores[node] = needs if ready else self._add(Task("store", node), needs, node.size)
        return self.stores[node]

    def _add(self, task: Task, needs: int, length: int) -> int:
        bit = 1 << len(self.all)
        self.all.append((task, bit, needs, length))
        return bit


def _assign_streams(passes: Sequence[Pass]) -> None:
    """Compute each stream in the first pass that needs it, and store it if a later one does."""
    home: dict[Node, Pass] = {}
    stored = {task.node for sweep in passes for task in sweep.tasks if task.kind == "store"}
    for current in passes:
        stack = [(task.input, False) for task in reversed(current.tasks)]
        while stack:
            node, has_arguments = stack.pop()
            if has_arguments:
                home[node] = current
                current.streams.append(node)
            elif node in home:
                if home[node] is not current and node not in stored:
                    stored.add(node)
                    home[node].tasks.append(Task("store", node))
            elif node.size > 1 and not in_memory(node):
                stack.append((node, True))
                if node.op in PRIMITIVES:
                    stack += [(source(arg), False) for arg in reversed(node.args)]

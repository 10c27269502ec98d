"""Evaluating a graph at many points, in NumPy or in machine code, whichever is sooner done."""

from collections.abc import Sequence

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.graph import Node, OperandLike, as_node, evaluate_draws, topological

# NumPy works through about this many numbers in the time that compiling takes per node and in all.
_NUMBERS_PER_NODE = 50_000
_NUMBERS_PER_COMPILE = 2_000_000
# Compiled code returns to Python this often, in instructions, so that Ctrl-C is seen.
_INSTRUCTIONS_PER_CALL = 200_000_000


class Batch:
    """The `outputs` as a function of rows of values of the vector symbol `x`.

    `expected` is about how many rows all calls together will bring. Any thread may call it.
    """

    def __init__(self, outputs: Sequence[OperandLike], x: Node, expected: int) -> None:
        self.outputs, self.x = [as_node(output) for output in outputs], x
        nodes = [node for node in topological(self.outputs) if node.op != "constant"]
        numbers = expected * sum(map(_numbers, nodes))
        self.program = None
        # Outside code does better with all the points at once.
        calls_out = any(node.op == "external" for node in nodes)
        is_worth_it = numbers > _NUMBERS_PER_COMPILE + _NUMBERS_PER_NODE * len(nodes)
        if x.size and is_worth_it and not calls_out:
            from posteriori.codegen.kernel import array_program

            self.program = array_program(self.outputs, x, calls=expected)

    def __call__(self, points: np.ndarray, out: np.ndarray | None = None) -> list[np.ndarray]:
        """Each output, with a leading axis of rows: views of `out`, if that table is given."""
        if self.program is None and out is None:
            return evaluate_draws(self.outputs, {self.x: points})
        table = np.empty((len(points), self.width)) if out is None else out
        if table.shape != (len(points), self.width) or points.shape[1:] != self.x.shape:
            raise ValueError(f"rows of shapes {points.shape} and {table.shape} do not fit")
        if self.program is None:
            for view, found in zip(self.split(table), self(points), strict=True):
                view[...] = found
        else:
            self._run(np.ascontiguousarray(points, dtype=float), table)
        return self.split(table)

    @property
    def width(self) -> int:
        """The number of values in all outputs together."""
        return sum(output.size for output in self.outputs)

    def split(self, table: np.ndarray) -> list[np.ndarray]:
        """The outputs, as views of a table with `width` columns."""
        parts = np.split(table, np.cumsum([output.size for output in self.outputs[:-1]]), axis=1)
        return [
            x.reshape(len(table), *output.shape)
            for x, output in zip(parts, self.outputs, strict=True)
        ]

    @one_blas_thread()
    def _run(self, points: np.ndarray, table: np.ndarray) -> None:
        from posteriori.codegen.routines import for_each_row

        assert self.program is not None and table.flags.c_contiguous and table.dtype == float
        workspace = self.program.workspace()
        block = max(1, _INSTRUCTIONS_PER_CALL // self.program.cost)
        for start in range(0, len(points), block):
            given, results = points[start : start + block], table[start : start + block]
            arrays = (given.ctypes.data, self.x.size, results.ctypes.data, self.width)
            for_each_row()(self.program.address, workspace.slots.ctypes.data, *arrays, len(given))


def _numbers(node: Node) -> int:
    if node.op == "scan":
        return node.value.steps * len(topological([*node.value.updates, *node.value.outputs]))
    if node.op in ("cholesky", "solve"):
        return 10 * node.size
    return 0 if node.op in ("reshape", "symbol") else node.size

"""`Kernel`: a graph compiled to a function that any thread can call through a pointer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from posteriori.codegen.emit import Emitter
from posteriori.codegen.jit import compile_module, host_width
from posteriori.codegen.memory import SIGNATURE, Place, Workspace
from posteriori.codegen.schedule import schedule
from posteriori.graph import Node, OperandLike, as_node, constant, lower, value_and_gradient

# Optimising takes about 20 µs for each instruction written, and saves about 0.04 ns of waiting each
# time that one is run.
_RUNS_THAT_REPAY = 500_000
_CALLS_OF_A_FIT = 20_000


class Program:
    """Machine code for a lowered scalar and, optionally, a lowered array, of the vector symbol `x`.

    `address` points to `double run(double *x, double *array, int64 *slots)`, where `slots` are
    those of a `workspace()`. `cost` is about the number of instructions in one call, and
    `calls` about how many calls will be made. Further symbols, the `inputs`, are read from the
    workspace, and further lowered arrays, the `outputs`, are left there. Neither is copied.
    """

    def __init__(
        self,
        scalar: Node,
        array: Node | None,
        x: Node,
        width: int | None = None,
        optimise: bool | None = None,
        calls: int = _CALLS_OF_A_FIT,
        inputs: Sequence[Node] = (),
        outputs: Sequence[Node] = (),
    ) -> None:
        emitter = Emitter(width or host_width())
        self._inputs = [(emitter.place(node), node.size) for node in inputs]
        self._outputs = [(emitter.place(node), node.size) for node in outputs]
        stored = outputs if array is None else [array, *outputs]
        text = emitter.write(schedule(scalar, stored), x, scalar, array)
        symbols = {node for node in emitter.places if type(node) is Node and node.op == "symbol"}
        if unset := symbols - {x, *inputs}:
            raise KeyError(f"compiled code would read {unset}, which nothing sets")
        length = len(emitter.function.body.lines)
        if optimise is None:
            optimise = emitter.work * calls > _RUNS_THAT_REPAY * length
        self._code = compile_module(text, optimise)
        self._layout = emitter.layout
        self._callbacks, self._errors = emitter.callbacks, emitter.errors
        self.size, self._array_size = x.size, 0 if array is None else array.size
        self.address = self._code.address
        self.cost = emitter.work + emitter.external + length

    def workspace(self) -> Workspace:
        """Scratch memory for one thread. Keep it, and this object, while the code runs."""
        return self._layout.workspace()

    def reraise(self) -> None:
        """Raise what an external function raised when this code called it, if anything."""
        if self._errors:
            raise self._errors[0]

    def inputs(self, workspace: Workspace) -> list[np.ndarray]:
        """Where to write the values of the further symbols that were named as `inputs`."""
        return [_numbers(workspace, place, size) for place, size in self._inputs]

    def outputs(self, workspace: Workspace) -> list[np.ndarray]:
        """Where a call leaves the `outputs`. They may share memory, so they are only to be read."""
        return [_numbers(workspace, place, size) for place, size in self._outputs]

    def bound(self, x: np.ndarray, array: np.ndarray, workspace: Workspace) -> Callable[[], float]:
        """The call that reads `x` and fills `array`. Keep all three while it is in use."""
        if x.shape != (self.size,) or array.shape != (self._array_size,):
            raise ValueError(f"arrays of shapes {x.shape} and {array.shape} do not fit")
        addresses = (buffer.ctypes.data for buffer in (x, array, workspace.slots))
        return partial(SIGNATURE(self.address), *addresses)


def _numbers(workspace: Workspace, place: Place, count: int) -> np.ndarray:
    """A view of the floats that start at a place."""
    return workspace.memory[place.area][place.offset : place.offset + 8 * count].view(float)


class Kernel(Program):
    """The program that returns a scalar `output` and writes its gradient in `x`."""

    def __init__(self, output: Node, x: Node, **options: Any) -> None:
        value, gradient = value_and_gradient(output, x)
        super().__init__(value, gradient, x, **options)

    def __call__(
        self, x: np.ndarray, workspace: Workspace | None = None
    ) -> tuple[float, np.ndarray]:
        """The value and the gradient at `x`."""
        x = np.ascontiguousarray(x, dtype=float).reshape(self.size)
        gradient = np.zeros(self.size)
        workspace = workspace or self.workspace()
        return self.bound(x, gradient, workspace)(), gradient


def array_program(outputs: Sequence[OperandLike], x: Node, **options: Any) -> Program:
    """The program that writes the outputs, flattened, one after another."""
    parts: Any = [as_node(output).reshape(-1) for output in outputs]
    (flat,) = lower([as_node(np.concatenate(parts))])
    return Program(constant(0.0), flat, x, **options)

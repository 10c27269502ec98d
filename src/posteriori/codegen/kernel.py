"""`Kernel`: a graph compiled to a function that any thread can call through a pointer."""

import numpy as np

from posteriori.codegen.emit import Emitter
from posteriori.codegen.jit import compile_module, host_width
from posteriori.codegen.memory import SIGNATURE, Workspace
from posteriori.codegen.schedule import schedule
from posteriori.graph import Node, value_and_gradient

# Optimising takes about 20 µs for each instruction written, and saves about 0.04 ns of waiting each
# time that one is run.
_RUNS_THAT_REPAY = 500_000
_CALLS_OF_A_FIT = 20_000


class Program:
    """Machine code for a lowered scalar and, optionally, a lowered array, of the vector symbol `x`.

    `address` points to `double run(double *x, double *array, int64 *slots)`, where `slots` are
    those of a `workspace()`. `cost` is about the number of instructions in one call, and
    `calls` about how many calls will be made.
    """

    def __init__(
        self,
        scalar: Node,
        array: Node | None,
        x: Node,
        width: int | None = None,
        optimise: bool | None = None,
        calls: int = _CALLS_OF_A_FIT,
    ) -> None:
        emitter = Emitter(width or host_width())
        text = emitter.write(schedule(scalar, array), x, scalar, array)
        length = len(emitter.function.body.lines)
        if optimise is None:
            optimise = emitter.work * calls > _RUNS_THAT_REPAY * length
        self._code = compile_module(text, optimise)
        self._layout = emitter.layout
        self.size = x.size
        self.address = self._code.address
        self.cost = emitter.work + emitter.external + length

    def workspace(self) -> Workspace:
        """Scratch memory for one thread. Keep it, and this object, while the code runs."""
        return self._layout.workspace()


class Kernel(Program):
    """The program that returns a scalar `output` and writes its gradient in `x`."""

    def __init__(
        self, output: Node, x: Node, *, width: int | None = None, optimise: bool | None = None
    ) -> None:
        value, slope = value_and_gradient(output, x)
        super().__init__(value, slope, x, width, optimise)

    def __call__(
        self, x: np.ndarray, workspace: Workspace | None = None
    ) -> tuple[float, np.ndarray]:
        """The value and the gradient at `x`."""
        x = np.ascontiguousarray(x, dtype=float).reshape(self.size)
        slope = np.zeros(self.size)
        workspace = workspace or self.workspace()
        run = SIGNATURE(self.address)
        return run(x.ctypes.data, slope.ctypes.data, workspace.slots.ctypes.data), slope

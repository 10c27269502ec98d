"""A kernel with a further input, as a target for one value of that input."""

from posteriori.arrays import FloatArray
from posteriori.codegen.kernel import Kernel
from posteriori.codegen.memory import Workspace


class ConditionalTarget:
    """Every workspace comes with the input filled in."""

    def __init__(self, kernel: Kernel, given: FloatArray) -> None:
        self.size, self.address, self.cost = kernel.size, kernel.address, kernel.cost
        self._kernel, self._given = kernel, given

    def workspace(self) -> Workspace:
        workspace = self._kernel.workspace()
        (destination,) = self._kernel.inputs(workspace)
        destination[:] = self._given
        return workspace

    def __call__(
        self, x: FloatArray, workspace: Workspace | None = None
    ) -> tuple[float, FloatArray]:
        return self._kernel(x, workspace or self.workspace())

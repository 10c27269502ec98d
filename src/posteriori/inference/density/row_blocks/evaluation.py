"""`Evaluator`: one thread's work on a block of rows at a time."""

from functools import partial
from itertools import pairwise

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.kernel import Program
from posteriori.codegen.routines import for_each_point
from posteriori.inference.density.row_blocks.reading import Block

POINTS_AT_A_TIME = 32


class Evaluator:
    """The memory in which a `program` runs on the blocks of so many `rows`."""

    def __init__(self, block: Block, program: Program, rows: int) -> None:
        self.block, self.program, self.rows = block, program, rows
        self.workspace = program.workspace()
        self.mask, *self.data = program.inputs(self.workspace)
        self.inputs, self.gradients = np.empty((2, POINTS_AT_A_TIME, block.x.size))
        self.values = np.empty(POINTS_AT_A_TIME)
        self.run = partial(
            for_each_point(),
            program.address,
            self.workspace.slots.ctypes.data,
            self.inputs.ctypes.data,
            block.x.size,
            self.values.ctypes.data,
            self.gradients.ctypes.data,
        )

    def add_points(self, number: int, sums: FloatArray, points: FloatArray) -> None:
        """For each point, add the value of the block of this number, and any gradient after it."""
        rows = self._load(number)
        for start in range(0, len(points), POINTS_AT_A_TIME):
            some = slice(start, start + POINTS_AT_A_TIME)
            count = len(points[some])
            self._set_inputs(rows, points[some])
            self.run(count)
            sums[some, 0] += self.values[:count]
            if sums.shape[1] > 1:
                self._add_in_arguments(rows, self.gradients[:count], sums[some, 1:])

    def add_expansion(
        self, number: int, sums: FloatArray, point: FloatArray, steps: FloatArray
    ) -> None:
        """Add the value and the gradient to the first row, and the Hessian below the gradient.

        A row's term depends on its own element of each product alone. So one step of a whole
        product X b gives the second derivatives W of all rows, and its Hessian is X' W X. There
        are `steps` for the shared arguments, and then for the products.
        """
        block, length, rows = self.block, len(self.mask), self._load(number)
        self._set_inputs(rows, point[None])
        stepped = slice(1, 1 + len(steps))
        self.inputs[stepped] = self.inputs[0]
        starts = [*range(block.shared), *(product.start for product in block.products), None]
        for point_number, (start, stop) in enumerate(pairwise(starts), 1):
            self.inputs[point_number, start:stop] += steps[point_number - 1]
        self.run(stepped.stop)
        changes = (self.gradients[stepped] - self.gradients[0]) / steps[:, None]
        changes[~np.isfinite(self.values[stepped])] = np.nan

        sums[0, 0] += self.values[0]
        self._add_in_arguments(rows, self.gradients[:1], sums[:1, 1:])
        hessian, by_shared = sums[1:, 1:], changes[: block.shared]
        if block.shared:
            self._add_in_arguments(rows, by_shared, hessian[: block.shared])
        for product, change in zip(block.products, changes[block.shared :], strict=True):
            columns, own = product.matrix[rows].T, hessian[product.arguments]
            if block.shared:
                own[:, : block.shared] += columns @ by_shared[:, product.start :][:, :length].T
            for matrix, arguments, start in block.products:
                own[:, arguments] += (columns * change[start : start + length]) @ matrix[rows]

    def _load(self, number: int) -> slice:
        """The rows of this block. The last one overlaps the one before, and masks that."""
        length = len(self.mask)
        first = min(number * length, self.rows - length)
        rows = slice(first, first + length)
        self.mask[:] = 1
        self.mask[: number * length - first] = 0
        for own, column in zip(self.data, self.block.data.values(), strict=True):
            own[:] = column[rows].T.reshape(-1)
        return rows

    def _set_inputs(self, rows: slice, points: FloatArray) -> None:
        block, length, inputs = self.block, len(self.mask), self.inputs[: len(points)]
        inputs[:, : block.shared] = points[:, : block.shared]
        for matrix, arguments, start in block.products:
            np.matmul(points[:, arguments], matrix[rows].T, out=inputs[:, start : start + length])
        for positions, start in block.lookups:
            inputs[:, start : start + length] = points.take(positions[rows], axis=1)

    def _add_in_arguments(self, rows: slice, in_inputs: FloatArray, sums: FloatArray) -> None:
        """The chain rule, from gradients in the inputs to those in the arguments."""
        block, length = self.block, len(self.mask)
        sums[:, : block.shared] += in_inputs[:, : block.shared]
        for matrix, arguments, start in block.products:
            sums[:, arguments] += in_inputs[:, start : start + length] @ matrix[rows]
        for positions, start in block.lookups:
            for total, own in zip(sums, in_inputs[:, start : start + length], strict=True):
                total += np.bincount(positions[rows], own, len(total))

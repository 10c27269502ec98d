"""`RowRoutines`: the machine code for a nesting's rows, each piece loaded when first needed."""

from collections.abc import Callable
from functools import cached_property, partial

from posteriori.reductions.quadrature.binary import BinaryRows
from posteriori.reductions.quadrature.layout import SortedRows
from posteriori.reductions.quadrature.loops.lattice import lattice_routine
from posteriori.reductions.quadrature.loops.preparing import collecting_routine, preparing_routine
from posteriori.reductions.quadrature.loops.routine import Task
from posteriori.reductions.quadrature.loops.runs import run_routine
from posteriori.reductions.quadrature.loops.stored import function_table, stored
from posteriori.reductions.quadrature.loops.workspace import INNER_TASKS, RowCode


class RowRoutines:
    """With `binary`, they serve whole groups on a lattice; otherwise runs of rows."""

    def __init__(self, rows: SortedRows, binary: BinaryRows | None) -> None:
        self._rows, self._binary = rows, binary
        self._functions = function_table([rows.nesting.term.expression])

    def for_task(self, task: Task) -> RowCode:
        """The routines that the groups call in a task."""
        nesting, staged = self._rows.nesting, self._rows.staged
        if self._binary is not None:
            tasks = INNER_TASKS[task] if len(nesting.factors) > 1 else (task,)
            write = partial(lattice_routine, nesting.term, self._binary, nesting.effects)
            by_task = {x: self._address(f"lattice {x}", partial(write, x)) for x in tasks}
            return RowCode(self._functions, by_task)
        tasks = tuple(inner for inner in INNER_TASKS[task] if inner is not Task.DRAW)
        by_task = {x: self._address(f"runs {x}", partial(run_routine, staged, x)) for x in tasks}
        with_constants = task is not Task.DRAW
        write = partial(preparing_routine, staged, with_constants)
        prepare = self._address(f"prepare {with_constants}", write)
        if task is not Task.GRADIENT:
            return RowCode(self._functions, by_task, prepare)
        collect = self._address("collect", partial(collecting_routine, staged))
        return RowCode(self._functions, by_task, prepare, collect)

    @cached_property
    def _structure(self) -> str:
        """All that the code depends on, besides the library."""
        nesting, binary = self._rows.nesting, self._binary
        if binary is None:
            return self._rows.staged.structure
        parts = [*nesting.effects, binary.outcome, binary.offset, *binary.slopes]
        return nesting.term.structure(parts)

    def _address(self, name: str, write: Callable[[], str]) -> int:
        return stored(f"{name} {self._structure}", write)

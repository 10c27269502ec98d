"""Adding values to totals at known positions, as the gradient of every group effect does.

Adding one by one to memory waits for the last addition to the same total. So each total's values
are cut into runs, and several runs of one length are summed in registers side by side.
"""

from functools import cache

import numpy as np

from posteriori.codegen.ir import Function, Value, at_address
from posteriori.codegen.jit import install

_ABREAST = 4  # runs that are summed side by side, so that additions need not wait for each other
_LONGEST_RUN = 32  # values for one target; more are split into several runs
_WINDOW = 8192  # values whose runs are summed together, so that they stay in the cache


def scatter_table(targets: np.ndarray, spare: int) -> tuple[np.ndarray, int]:
    """The table of `scatter_add`, and its number of slices. Runs that fill a slice go to `spare`.

    A slice holds a length, the targets of its runs, and the sources of each step in turn.
    """
    count = len(targets)
    windows = np.arange(count) // _WINDOW
    sources = np.argsort(keys := windows * spare + targets, kind="stable")
    is_first = np.diff(keys[sources], prepend=-1) != 0
    turns = np.arange(count) - np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
    starts = np.flatnonzero(turns % _LONGEST_RUN == 0)
    lengths = np.diff(starts, append=count)
    kinds = windows[starts] * (_LONGEST_RUN + 1) + lengths
    order = np.argsort(kinds, kind="stable")
    slices = []
    for runs in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        length = lengths[runs[0]]
        cells = np.zeros((len(runs) + -len(runs) % _ABREAST, 1 + length), np.int32)
        cells[: len(runs), 1:] = sources[starts[runs, None] + np.arange(length)]
        cells[: len(runs), 0], cells[len(runs) :, 0] = targets[cells[: len(runs), 1]], spare
        steps = cells.reshape(-1, _ABREAST, 1 + length).mT.reshape(len(cells) // _ABREAST, -1)
        slices.append(np.hstack([np.full((len(steps), 1), length, np.int32), steps]))
    return np.concatenate([piece.ravel() for piece in slices]), sum(map(len, slices))


@cache
def scatter_add() -> str:
    """run(totals, values, table, slices)."""
    function = Function([("ptr", 1)] * 3 + [("i64", 1)])
    totals, values, table, slices = function.parameters
    with function.loop(slices) as outer:
        head = outer.carry(function.literal(0, "i64"))

        def entry(position: Value) -> Value:
            return table.offset(position, "i32").load("i32").cast("zext", "i64")

        end, sums = entry(head) * _ABREAST, []
        with function.loop(end, _ABREAST, within=outer) as loop:
            step = head + loop.counter
            for k in range(_ABREAST):
                total = loop.carry(function.literal(0.0))
                loop.next[total] = total + values.offset(entry(step + (1 + _ABREAST + k))).load()
                sums.append(function.outside(loop.next[total], outer))
        for k, total in enumerate(sums):
            target = totals.offset(entry(head + (1 + k)))
            outer.block.store(target.load(changing=True) + total, target)
        outer.next[head] = head + end + (1 + _ABREAST)
    return at_address(install(function.finish()))

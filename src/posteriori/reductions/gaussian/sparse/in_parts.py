"""Drawing very many effects back a quarter of the draws at a time, and holding few of them."""

from functools import partial
from threading import Lock

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node
from posteriori.methods.threads import Workers
from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.deferred import MOST_HELD, DeferredArray
from posteriori.reductions.reduction import Restore, Values

# Part k has every fourth draw from k on. The statistics of a long array take only the first.
_PARTS = 4


class DrawnInParts:
    """The draws of a regression's effects, each part from its own stream of the `seed`.

    A part is drawn whole. Its long arrays are let go unless they were asked for, or are the first.
    """

    def __init__(
        self,
        linear: LinearGaussian,
        restore: Restore,
        values: Values,
        count: int,
        seed: int,
        threads: int | None,
    ) -> None:
        self.linear, self.seed = linear, seed
        self._restore, self._values = restore, dict(values)
        self._draws, self._threads = np.arange(count), threads
        self._held: list[Values] = [{} for _ in range(_PARTS)]
        self._lock = Lock()

    def arrays(self) -> dict[Node, DeferredArray]:
        """The draws by symbol."""
        return {
            node: DeferredArray(partial(self._elements, node), self._draws, node.shape)
            for node in self.linear.values
        }

    def _elements(self, node: Node, positions: IntArray | None, draws: IntArray) -> FloatArray:
        found = np.empty((node.size if positions is None else len(positions), len(draws)))
        for part in np.unique(draws % _PARTS):
            table, is_own = self._table(node, part), draws % _PARTS == part
            picked = table if positions is None else table[:, positions]
            found[:, is_own] = picked[draws[is_own] // _PARTS].T
        return found

    def _table(self, node: Node, part: int) -> FloatArray:
        with self._lock:
            held = self._held[part]
            if node not in held:
                count = len(self._draws[part::_PARTS])
                values = {symbol: draws[part::_PARTS] for symbol, draws in self._values.items()}
                with Workers(self._threads) as workers:
                    rng = np.random.default_rng([self.seed, part])
                    drawn = self._restore(values, count, rng, workers)
                keeps_all = part == 0 or self._is_long(node)
                for symbol, table in drawn.items():
                    if keeps_all or not self._is_long(symbol):
                        held[symbol] = table.reshape(count, -1)
            return held[node]

    def _is_long(self, node: Node) -> bool:
        return node.size * len(self._draws) > MOST_HELD

"""`MixedEffects`: the unknowns that were integrated out, whole or a few groups at a time."""

from functools import partial
from threading import Lock
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node
from posteriori.graph.structure import positions_of
from posteriori.methods.threads import Workers
from posteriori.reductions.analysis.flattened import is_zero
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, size_of
from posteriori.reductions.deferred import MOST_HELD, DeferredArray
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.collapse import arguments_at, unknowns_from
from posteriori.reductions.gaussian.mixed.draws import MixedDraws, by_regressor
from posteriori.reductions.gaussian.mixed.system import MixedSystem
from posteriori.reductions.reduction import Values


class _Later(NamedTuple):
    """The `values` of all unknowns but those of the first factor."""

    draws: MixedDraws
    values: Values


class MixedEffects:
    """The effects that go with `count` draws of the other unknowns. They follow from the seed."""

    def __init__(
        self,
        linear: LinearGaussian,
        system: MixedSystem,
        values: Values,
        count: int,
        seed: int,
        threads: int | None,
    ) -> None:
        self.linear, self.seed = linear, seed
        self._system, self._values, self._threads = system, dict(values), threads
        self._first = system.levels.nested[0]
        self._points = arguments_at(system.arguments, values, count)
        self._keys = np.random.default_rng(seed).random(count)
        self._made: _Later | None = None
        # Each column of an unknown asks for all of it, so the last answer is kept.
        self._latest: tuple[tuple[Regressor, bytes], FloatArray] | None = None
        self._lock = Lock()

    def whole(self, workers: Workers) -> Values:
        """All draws of all effects."""
        draws = MixedDraws(self._system, self._points, self._keys, workers)
        of_first = draws.of_groups(np.arange(self._first.levels), None, workers)
        return self._unknowns(draws.later() | by_regressor(self._first, of_first))

    def _unknowns(self, drawn: dict[Regressor, FloatArray]) -> Values:
        in_order = [regressor for regressor in self.linear.effects if regressor in drawn]
        return unknowns_from({x: np.moveaxis(drawn[x], -1, 0) for x in in_order}, self._values)

    def arrays(self) -> dict[Node, DeferredArray]:
        """The draws by symbol. No other effect's location may use those of the first factor."""
        draws = np.arange(len(self._keys))
        return {
            block_of(x).effect.unknown.symbol: DeferredArray(
                partial(self._source, x), draws, x.node.shape
            )
            for x in self.linear.effects
        }

    def _source(
        self, regressor: Regressor, positions: IntArray | None, draws: IntArray
    ) -> FloatArray:
        if positions is not None:  # a block of a pass, which has threads of its own
            return self._elements(regressor, positions, draws, threads=1)
        asked, latest = (regressor, draws.tobytes()), self._latest
        if latest is not None and latest[0] == asked:
            return latest[1]
        found = self._elements(regressor, np.arange(regressor.node.size), draws, self._threads)
        if found.size <= MOST_HELD:
            self._latest = asked, found
        return found

    def _elements(
        self, regressor: Regressor, positions: IntArray, draws: IntArray, threads: int | None
    ) -> FloatArray:
        later, (effect, scale), count = self._later(), block_of(regressor), len(self._keys)
        if regressor not in self._first.regressors:
            by_element = later.values[effect.unknown.symbol].reshape(count, -1).T
            return by_element[np.ix_(positions, draws)]

        first = self._first
        before = size_of(first.regressors[: first.regressors.index(regressor)]) // first.levels
        asked, within = np.divmod(positions, effect.size // first.levels)
        groups, group = np.unique(asked, return_inverse=True)
        with Workers(threads) as workers:
            found = later.draws.of_groups(groups, draws, workers)
        rows = group * first.per_group + before + within
        if not np.array_equal(rows, np.arange(len(found))):
            found = found[rows]

        def at_positions(node: Node) -> FloatArray:
            own = np.broadcast_to(positions_of(node.shape), regressor.node.shape).flat[positions]
            return arguments_at([node], later.values, count)[draws].T[own]

        if scale is not None:
            found /= at_positions(scale)
        if not is_zero(effect.location):
            found += at_positions(as_node(effect.location))
        return found

    def _later(self) -> _Later:
        with self._lock:
            if self._made is None:
                with Workers(self._threads) as workers:
                    draws = MixedDraws(self._system, self._points, self._keys, workers)
                values = self._values | self._unknowns(draws.later())
                self._made = _Later(draws, values)
            return self._made

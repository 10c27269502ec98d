"""`EffectDraws`: the unknowns that were integrated out, drawn from their standard effects."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, evaluate_draws, symbols_in, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.reductions.deferred import MOST_HELD, DeferredArray
from posteriori.reductions.quadrature.drawing import StandardDraws
from posteriori.reductions.quadrature.quadrature import DistinctGroups
from posteriori.reductions.quadrature.row_term import RowTerm, row_term
from posteriori.reductions.reduction import Values


def as_arguments(arrays: Sequence[Node], values: Values, count: int) -> FloatArray:
    """A row for each draw, with the elements of the arrays one after another."""
    found = evaluate_draws(arrays, {symbol: values[symbol] for symbol in symbols_in(arrays)})
    return np.hstack([np.broadcast_to(x.reshape(len(x), -1), (count, x[0].size)) for x in found])


class EffectDraws:
    """The effects that go with `count` draws of the shared unknowns, which `values` holds."""

    def __init__(
        self,
        groups: DistinctGroups,
        orders: IntArray,
        values: Values,
        count: int,
        seed: int,
        threads: int | None,
    ) -> None:
        self.groups, self.orders, self.seed = groups, orders, seed
        self._values, self._count, self._threads = dict(values), count, threads
        self._nesting = groups.rows.nesting
        # One pass draws all the unknowns, so the last pass is kept for those that are asked next.
        self._latest: tuple[IntArray, dict[Node, FloatArray]] = (np.zeros(0, int), {})

    def arrays(self) -> dict[Node, DeferredArray]:
        """The draws of each unknown."""
        return {
            symbol: DeferredArray(
                partial(self._source, symbol), np.arange(self._count), symbol.shape
            )
            for symbol in self._nesting.values
        }

    def all_of(self, draws: IntArray) -> dict[Node, FloatArray]:
        """Every element of each unknown in these draws, shaped (element, draw)."""
        everything = {symbol: np.arange(symbol.size) for symbol in self._nesting.values}
        return self._elements(everything, draws, self._threads)

    def _source(self, symbol: Node, positions: IntArray | None, draws: IntArray) -> FloatArray:
        if positions is not None:  # a block of a pass, which has threads of its own
            return self._elements({symbol: positions}, draws, threads=1)[symbol]
        if len(draws) * sum(unknown.size for unknown in self._nesting.values) > 2 * MOST_HELD:
            return self._elements({symbol: np.arange(symbol.size)}, draws, self._threads)[symbol]
        latest_draws, found = self._latest
        if symbol not in found or not np.array_equal(latest_draws, draws):
            found = self.all_of(draws)
            self._latest = draws, found
        return found[symbol]

    @cached_property
    def _standard(self) -> StandardDraws:
        points = as_arguments(self._nesting.term.shared, self._values, self._count)
        return StandardDraws(self.groups, self.orders, points, self.seed)

    @cached_property
    def _terms(self) -> dict[Node, RowTerm]:
        """Each unknown with a row for each of its elements."""
        standard = self._nesting.standard.values()
        return {symbol: row_term(value, standard) for symbol, value in self._nesting.values.items()}

    @cached_property
    def _shared(self) -> dict[Node, FloatArray]:
        """The arrays that those terms read, shaped (element, draw)."""
        arrays = [array for term in self._terms.values() for array in term.shared]
        return {array: as_arguments([array], self._values, self._count).T for array in arrays}

    def _elements(
        self, positions: Mapping[Node, IntArray], draws: IntArray, threads: int | None
    ) -> dict[Node, FloatArray]:
        asked: dict[Node, list[IntArray]] = {}
        for symbol, rows in positions.items():
            for array, places in self._terms[symbol].effects.values():
                asked.setdefault(array, []).append(places[rows])
        wanted = {array: np.unique(np.concatenate(parts)) for array, parts in asked.items()}
        drawn = self._standard.elements(wanted, draws, threads)

        results = {}
        for symbol, rows in positions.items():
            term = self._terms[symbol]
            known = self._besides_effects(term, rows, draws)
            for own, (array, places) in term.effects.items():
                if np.array_equal(wanted[array], places[rows]):
                    known[own] = drawn[array]
                else:
                    known[own] = drawn[array][wanted[array].searchsorted(places[rows])]
            results[symbol] = _evaluated(term.expression, known)
        return results

    def _besides_effects(
        self, term: RowTerm, rows: IntArray, draws: IntArray
    ) -> dict[Node, FloatArray]:
        """All else that the rows read, shaped (row or 1, draw or 1)."""
        known = {own: column[rows, None] for own, column in term.data.items()}
        for own, (array, places) in term.lookups.items():
            is_one_element = (places[rows] == places[0]).all()
            known[own] = self._shared[array][:, draws][
                places[:1] if is_one_element else places[rows]
            ]
        for own, (array, places, matrix) in term.products.items():
            table = self._shared[array][:, draws]
            columns = zip(matrix[rows].T, places[rows].T, strict=True)
            known[own] = np.sum([column[:, None] * table[at] for column, at in columns], axis=0)
        return known


@np.errstate(all="ignore")
def _evaluated(expression: Node, known: dict[Node, FloatArray]) -> FloatArray:
    for node in topological([expression]):
        if node.op == "constant":
            known[node] = node.value
        elif node not in known:
            known[node] = PRIMITIVES[node.op].meaning(*(known[arg] for arg in node.args))
    return known[expression]

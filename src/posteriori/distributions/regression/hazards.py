"""`ProportionalHazards`: a lifetime whose hazard is constant on each of some pieces of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.array_supports import Vectors
from posteriori.distributions.base import Distribution
from posteriori.distributions.categories import pick
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.numerics.fallbacks import log1mexp
from posteriori.distributions.supports import NONNEGATIVE, REAL, Support, operand
from posteriori.errors import ModelError
from posteriori.graph import Node, Operand, Tensor

# For each stratum, the times at which its pieces begin and end. All share the first and the last.
Edges: TypeAlias = tuple[tuple[float, ...], ...]

# Added to a cumulative hazard that is divided by. It changes no other number, and keeps 0 / 0 at 1.
_NOT_ZERO = 1e-150
# Below this hazard of a whole piece, a difference would lose its digits, and a series serves.
_TINY_HAZARD = 1e-5
_LAYOUTS_KEPT = 16


class Pieces(NamedTuple):
    """The pieces of all strata in one row: those of stratum s are `first[s]` to `last[s]`.

    `by_rank[s, r]` is the piece of s that holds the times between `times[r - 1]` and `times[r]`.
    """

    starts: FloatArray
    widths: FloatArray
    first: IntArray
    last: IntArray
    times: FloatArray
    by_rank: IntArray

    def holding(self, time: FloatArray, stratum: IntArray) -> IntArray:
        """The piece of each time. A piece has its end and not its start; the last has no end."""
        return self.by_rank[stratum, self.times.searchsorted(time)]


@lru_cache(_LAYOUTS_KEPT)
def pieces_of(edges: Edges) -> Pieces:
    """The layout of these edges."""
    counts = np.array([len(own) - 1 for own in edges])
    first = np.cumsum(counts) - counts
    times = np.unique(np.concatenate(edges))
    within = [np.searchsorted(own[1:-1], np.append(times, np.inf)) for own in edges]
    return Pieces(
        starts=np.concatenate([own[:-1] for own in edges]),
        widths=np.concatenate([np.diff(own) for own in edges]),
        first=first,
        last=first + counts - 1,
        times=times,
        by_rank=first[:, None] + np.array(within),
    )


@dataclass(frozen=True, eq=False)
class Clock:
    """A way to read time within pieces: it stands still but for its `jumps` at some `times`.

    Each has an array for each stratum. In a piece without such times, it runs evenly.
    """

    times: list[FloatArray]
    jumps: list[FloatArray]

    def elapsed(self, time: FloatArray, stratum: IntArray, edges: Edges) -> FloatArray:
        """How far it has moved since the start of each time's piece."""
        time, stratum = np.broadcast_arrays(time, stratum)
        found = np.empty(time.shape)
        for code, (times, jumps) in enumerate(zip(self.times, self.jumps, strict=True)):
            own, inner = time[stratum == code], np.array(edges[code][1:-1])
            piece, piece_of_jump = inner.searchsorted(own), inner.searchsorted(times)
            moved = np.concatenate([*map(np.cumsum, _by_piece(jumps, piece_of_jump)), [0.0]])
            last = times.searchsorted(own, "right") - 1
            has_jumped = np.append(piece_of_jump, -1)[last] == piece
            evenly = np.maximum(own - np.array(edges[code])[piece], 0.0)
            by_jumps = np.where(has_jumped, moved[last], 0.0)
            found[stratum == code] = np.where(np.isin(piece, piece_of_jump), by_jumps, evenly)
        return found


def _by_piece(values: FloatArray, pieces: IntArray) -> list[FloatArray]:
    return np.split(values, np.flatnonzero(np.diff(pieces)) + 1)


class ProportionalHazards(Distribution):
    """The hazard at t is exp(log_ratio + log_rates[k]), where k is the stratum's piece that has t.

    log P(X > t) = -exp(log_ratio) H(t), with H the integral of the rates up to t

    Nothing is known past the last edge, the `horizon`, so draws and moments are those of
    min(X, horizon).

    The likelihood of fitted rows reads time by a `clock`. A `window` above 0 marks a time that was
    rounded up by as much as that on the clock. Its density is the average over the window, which is
    the likelihood of tied times.
    """

    support = NONNEGATIVE
    domains: ClassVar[dict[str, Support]] = {"log_ratio": REAL, "log_rates": Vectors(REAL)}
    settings = ("edges", "clock")
    instead = "count the times from an earlier start"

    log_ratio: Tensor
    log_rates: Tensor
    edges: Edges
    stratum: Tensor
    window: Tensor | None
    clock: Clock | None

    def __init__(
        self,
        log_ratio: Operand,
        log_rates: Operand,
        edges: Edges,
        stratum: Operand = 0.0,
        window: Operand | None = None,
        clock: Clock | None = None,
    ) -> None:
        super().__init__(
            log_ratio=log_ratio,
            log_rates=log_rates,
            edges=edges,
            stratum=stratum,
            window=window,
            clock=clock,
        )

    @property
    def horizon(self) -> float:
        """The end of follow-up."""
        return self.edges[0][-1]

    def in_real_time(self) -> "ProportionalHazards":
        """The distribution that new lifetimes have."""
        return self.unchecked(**self.parameters | {"window": None, "clock": None})

    @cached_property
    def _pieces(self) -> Pieces:
        return pieces_of(self.edges)

    @cached_property
    def _strata(self) -> IntArray:
        return _known(self.stratum).astype(int)

    @cached_property
    def _ratio(self) -> Tensor:
        return np.exp(self.log_ratio)

    @cached_property
    def _rates(self) -> Tensor:
        return np.exp(self.log_rates)

    @cached_property
    def _before(self) -> Tensor:
        """H at the start of each piece. It is summed within strata, so that nothing cancels."""
        pieces = self._pieces
        counts = pieces.last - pieces.first + 1
        steps = np.arange(counts.max())
        is_piece = steps < counts[:, None]
        earlier = np.clip(
            pieces.first[:, None] + steps - 1, pieces.first[:, None], pieces.last[:, None]
        )
        widths = pieces.widths[earlier] * (is_piece & (steps > 0))
        totals = np.cumsum(np.take(self._rates, earlier, axis=-1) * widths, axis=-1)
        in_one_row = np.reshape(totals, (*self._rates.shape[:-1], is_piece.size))
        return np.take(in_one_row, np.flatnonzero(is_piece), axis=-1)

    def baseline(self, time: Operand, window: Operand = 0.0) -> Tensor:
        """H(time), the cumulative hazard where the log ratio is 0, or that a window earlier."""
        time = _known(time)
        piece = self._pieces.holding(time, self._strata)
        if self.clock is None:
            elapsed: FloatArray = time - self._pieces.starts[piece]
        else:
            elapsed = self.clock.elapsed(time, self._strata, self.edges)
        elapsed = np.maximum(elapsed - _known(window), 0.0)
        return pick(self._before, piece) + pick(self._rates, piece) * elapsed

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        piece = self._pieces.holding(_known(x), self._strata)
        log_hazard = self.log_ratio + pick(self.log_rates, piece)
        if self.window is None:
            return log_hazard - self._ratio * self.baseline(x)
        hazard = self._ratio * pick(self._rates, piece) * self.window + _NOT_ZERO
        log_share = np.log(-np.expm1(-hazard) / hazard)
        return log_hazard + log_share - self._ratio * self.baseline(x, self.window)

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return -(self._ratio * self.baseline(x))

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return log1mexp(-(self._ratio * self.baseline(x)))

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        """Bisect for the last piece at whose start H is at most the wanted one."""
        pieces, wanted = self._pieces, -np.log1p(-q) / self._ratio
        piece, last = pieces.first[self._strata], pieces.last[self._strata]
        for power in reversed(range(int(np.max(pieces.last - pieces.first)).bit_length())):
            further = np.minimum(piece + 2**power, last)
            piece = np.where(pick(self._before, further) <= wanted, further, piece)
        elapsed = (wanted - pick(self._before, piece)) / pick(self._rates, piece)
        return np.minimum(pieces.starts[piece] + elapsed, self.horizon)

    def _in_turn(self, horizon: float) -> Iterator[tuple[FloatArray, FloatArray, Tensor]]:
        """The start, the width and the whole hazard of each row's pieces, up to the horizon."""
        pieces = self._pieces
        widths = np.clip(horizon - pieces.starts, 0, pieces.widths)
        first, last = pieces.first[self._strata], pieces.last[self._strata]
        for step in range(int(np.max(last - first)) + 1):
            piece = np.minimum(first + step, last)
            width = widths[piece] * (first + step <= last)
            if width.any():
                hazard = self._ratio * (pick(self._rates, piece) * width) + _NOT_ZERO
                yield pieces.starts[piece], width, hazard

    def restricted_mean(self, horizon: float) -> Tensor:
        """The mean of min(X, horizon): each piece adds S(start) (1 - exp(-h width)) / h."""
        total: Operand = min(self.edges[0][0], horizon)
        alive: Operand = 1.0
        for _, width, hazard in self._in_turn(horizon):
            dying = alive * -np.expm1(-hazard)
            total, alive = total + width * (dying / hazard), alive - dying
        return self.spread(total)

    @property
    def mean(self) -> Tensor:
        return self.restricted_mean(self.horizon)

    @property
    def variance(self) -> Tensor:
        """From the integrals of S(t) and of 2 t S(t), with t counted from the first edge."""
        mean: Operand = 0.0
        mean_square: Operand = 0.0
        alive: Operand = 1.0
        for start, width, hazard in self._in_turn(self.horizon):
            # The means of exp(-hazard u) and of u exp(-hazard u), for u from 0 to 1
            left, level = np.exp(-hazard), -np.expm1(-hazard) / hazard
            tilted = np.where(hazard < _TINY_HAZARD, 0.5 - hazard / 3, (level - left) / hazard)
            since = start - self.edges[0][0]
            mean = mean + alive * width * level
            mean_square = mean_square + 2 * alive * width * (since * level + width * tilted)
            alive = alive * left
        return self.spread(np.maximum(mean_square - mean * mean, 0.0))


def _known(value: Operand) -> FloatArray:
    found = operand(value)
    if isinstance(found, Node):
        raise ModelError("The times and the strata of the cox family must be known numbers.")
    return found

"""`Path` and `Continued`: the distributions of values that follow one another in time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.base import Distribution
from posteriori.distributions.guards import guarded
from posteriori.distributions.supports import POSITIVE, REAL, Support
from posteriori.graph import OperandLike, Shape, Tensor
from posteriori.graph.indexing import at
from posteriori.graph.special import as_operand

# The share of a step within which two times of a forecast count as one
_TICK = 2.0**-20
# How far apart in position the paths of successive groups begin
GROUP_STRIDE = 2.0**32
# So many positions are transposed at a time, which keeps them in the cache.
_TURNED = 24


class Path(Distribution):
    """Gaussian values at the increasing `positions`, each a regression on those before it.

    x[t] = Σ_j lags[j][t] x[t - 1 - j] + scale[t] ε[t], and x is 0 before the first position.
    A parameter's last axis has one value, or one per position. The density is 0 unless `allowed`.
    A path that `is_walk` samples a Brownian motion, so it has values between its positions too.
    One with `groups` is that many independent copies, end to end.
    """

    support = REAL
    settings = ("positions", "title", "is_walk", "groups", "normalised")
    groups = 0
    domains: ClassVar[dict[str, Support]] = {"scale": POSITIVE}
    self_guarding = ("scale",)

    def __init__(
        self,
        lags: Sequence[OperandLike],
        scale: OperandLike,
        positions: np.ndarray,
        title: str,
        allowed: OperandLike = 1.0,
        is_walk: bool = False,
    ) -> None:
        def flat(x: OperandLike) -> Tensor:
            return as_operand(x).reshape(-1) * 1.0

        parameters: dict[str, object] = {"lags": tuple(map(flat, lags)), "scale": flat(scale)}
        parameters |= {"allowed": flat(allowed), "positions": positions, "title": title}
        parameters["is_walk"] = is_walk
        self.__dict__.update(parameters, parameters=parameters)

    def repeated(self, groups: int) -> "Path":
        """A copy for each group. No lag reaches into the copy before."""
        steps = np.tile(np.arange(len(self.positions)), groups)

        def tiled(x: Tensor) -> Tensor:
            return at(x, steps % x.size)

        lags = tuple(tiled(lag) * (steps > back) for back, lag in enumerate(self.lags))
        positions = np.add.outer(GROUP_STRIDE * np.arange(groups), self.positions).ravel()
        changes = {"lags": lags, "scale": tiled(self.scale), "positions": positions}
        return self.unchecked(**self.parameters | changes | {"groups": groups})

    def _event_ndim(self, name: str) -> int:
        return 1

    @property
    def event_shape(self) -> Shape:
        return self.positions.shape

    @property
    def mean(self) -> np.ndarray:
        return np.zeros(self.batch_shape + self.event_shape)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        shock, count = x, len(self.positions)
        for back, lag in enumerate(self.lags[: max(count - 1, 0)], 1):
            earlier = np.concatenate([np.zeros((*x.shape[:-1], back)), x[..., :-back]], -1)
            shock = shock - lag * earlier
        squares = np.sum((shock / self.scale) ** 2, -1) + count * np.log(2 * np.pi)
        log_scales = np.sum(np.log(self.scale), -1) * (count / self.scale.shape[-1])
        return np.where(self.allowed[..., 0] != 0, -0.5 * squares - log_scales, -np.inf)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> np.ndarray:
        shape = self.batch_shape if shape is None else shape
        return np.where(self.allowed != 0, self._after(np.empty((*shape, 0)), rng), np.nan)

    def given(self, positions: np.ndarray, values: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        """Draws of the path that pass through `values`, shaped (draw, position).

        Those positions must be the first ones, unless the path is a random walk. One `seed` gives
        the same future whichever positions are asked for.
        """
        if len(positions) == len(self.positions):
            return values
        if self.groups:
            return self._given_by_group(positions, values, seed)
        if not self.is_walk:
            return self._after(values, np.random.default_rng(seed))
        # A free walk, bent by straight lines to meet the values, is a Brownian bridge.
        is_new = np.isin(self.positions, positions, invert=True)
        new, fitted = np.flatnonzero(is_new), np.flatnonzero(~is_new)
        known = np.r_[0, positions]
        place = np.interp(self.positions[new], known, np.arange(len(known)))
        ends, share = [np.floor(place).astype(int), np.ceil(place).astype(int)], place % 1
        beside = np.setdiff1d(np.union1d(*ends), 0) - 1
        path, rows = np.empty((len(self.positions), len(values))), np.union1d(new, fitted[beside])
        for row, free in zip(rows, _brownian(self.positions[rows], len(values), seed), strict=True):
            np.multiply(free, self.scale[..., 0] / np.sqrt(self.positions[0]), out=path[row])
        misses = {k + 1: values[:, k] - path[fitted[k]] for k in beside}
        for end, weights in zip(ends, (1 - share, share), strict=True):
            for k in np.flatnonzero(end * weights):
                path[new[k]] += misses[end[k]] * weights[k]
        for first in range(0, len(fitted), _TURNED):
            path[fitted[first : first + _TURNED]] = values[:, first : first + _TURNED].copy().T
        return path.T

    def _given_by_group(
        self, positions: np.ndarray, values: np.ndarray, seed: Sequence[int]
    ) -> np.ndarray:
        """The groups that have values come first."""
        own, known = slice(len(self.positions) // self.groups), positions[positions < GROUP_STRIDE]
        first = {"lags": tuple(lag[..., own] for lag in self.lags), "scale": self.scale[..., own]}
        one = self.unchecked(
            **self.parameters | first | {"positions": self.positions[own], "groups": 0}
        )
        parts = (values[:, k * len(known) : (k + 1) * len(known)] for k in range(self.groups))
        return np.hstack(
            [one.given(known[: x.shape[1]], x, [*seed, k]) for k, x in enumerate(parts)]
        )

    def _after(self, first: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        known, count = first.shape[-1], len(self.positions)
        shape = (*first.shape[:-1], count)
        # Time is the first axis here, so that each step works on numbers that lie together.
        x = np.empty((count, *shape[:-1]))
        x[:known] = np.moveaxis(first, -1, 0)
        scale, *lags = (
            np.moveaxis(np.broadcast_to(parameter, shape), -1, 0)
            for parameter in (self.scale, *self.lags)
        )
        rng.standard_normal(out=x[known:])
        for t in range(known, count):
            x[t] *= scale[t]
            for back, lag in enumerate(lags[:t], 1):
                x[t] += lag[t] * x[t - back]
        return np.moveaxis(x, 0, -1)

    def __repr__(self) -> str:
        return str(self.title)


def _brownian(times: np.ndarray, draws: int, seed: Sequence[int]) -> Iterator[np.ndarray]:
    """Standard Brownian motion at rising times, by Lévy's halving. Each midpoint has a stream."""
    wanted = [int(tick) for tick in np.rint(times / _TICK)]

    def noise(tick: int, length: float) -> np.ndarray:
        return np.random.default_rng([*seed, tick]).normal(0, np.sqrt(length * _TICK), draws)

    def between(
        low: int, high: int, at_low: FloatArray, at_high: FloatArray
    ) -> Iterator[np.ndarray]:
        """The ticks above `low`, up to `high`."""
        first, last = bisect_right(wanted, low), bisect_right(wanted, high)
        if last > first and wanted[first] == high:
            yield from [at_high] * (last - first)
        elif last > first:
            middle = (low + high) // 2
            at_middle = (at_low + at_high) / 2 + noise(middle, (high - low) / 4)
            yield from between(low, middle, at_low, at_middle)
            yield from between(middle, high, at_middle, at_high)

    low, at_low = 0, np.zeros(draws)
    yield from [at_low] * bisect_right(wanted, 0)
    while low < wanted[-1]:
        high = max(2 * low, round(1 / _TICK))
        yield from between(low, high, at_low, at_high := at_low + noise(high, high - low))
        low, at_low = high, at_high


class Continued(Distribution):
    """Rows that were `drawn` in turn, each from its `conditional` given the rows before it.

    Drawing again would cut a row off from those that it feeds, so `draw` returns `drawn`.
    """

    delegates = True

    conditional: Distribution
    drawn: Tensor

    def __init__(self, conditional: Distribution, drawn: OperandLike) -> None:
        super().__init__(conditional=conditional, drawn=drawn)

    @property
    def support(self) -> Support:
        return self.conditional.support

    @property
    def mean(self) -> Tensor:
        return self.conditional.mean

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return self.conditional.log_density(x)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        return np.broadcast_to(self.drawn, self.batch_shape if shape is None else shape)

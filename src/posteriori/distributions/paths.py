"""`Path` and `Continued`: the distributions of values that follow one another in time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori.distributions.base import Distribution
from posteriori.distributions.supports import REAL, Support
from posteriori.graph import Shape


class Path(Distribution):
    """Gaussian values at the increasing `positions`, each a regression on those before it.

    x[t] = Σ_j lags[j][t] x[t - 1 - j] + scale[t] ε[t], and x is 0 before the first position.
    A parameter's last axis has one value, or one per position. The density is 0 unless `allowed`.
    """

    support = REAL
    settings = ("positions", "title", "normalised")

    def __init__(
        self, lags: Sequence[Any], scale: Any, positions: np.ndarray, title: str, allowed: Any = 1.0
    ) -> None:
        def flat(x: Any) -> Any:
            return np.reshape(x, -1) * 1.0

        parameters = {"lags": tuple(map(flat, lags)), "scale": flat(scale)}
        parameters |= {"allowed": flat(allowed), "positions": positions, "title": title}
        self.__dict__.update(parameters, parameters=parameters)

    def _event_ndim(self, name: str) -> int:
        return 1

    @property
    def event_shape(self) -> Shape:
        return self.positions.shape

    @property
    def mean(self) -> np.ndarray:
        return np.zeros(self.batch_shape + self.event_shape)

    def log_density(self, x: Any) -> Any:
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

    def given(
        self, positions: np.ndarray, values: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of the path that pass through `values`, shaped (draw, position).

        Those positions must be the first ones, unless the path is a random walk.
        """
        if np.array_equal(positions, self.positions[: len(positions)]):
            return self._after(values, rng)
        # A free walk, bent by straight lines to meet the values, is a Brownian bridge.
        free = self.draw(rng, (len(values),))
        misses = np.pad(values - free[:, self.positions.searchsorted(positions)], [(0, 0), (1, 0)])
        place = np.interp(self.positions, np.r_[0, positions], np.arange(len(positions) + 1))
        left, share = place.astype(int), place % 1
        return free + misses[:, left] * (1 - share) + misses[:, np.ceil(place).astype(int)] * share

    def _after(self, first: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        known, count = first.shape[-1], len(self.positions)
        x = np.empty((*first.shape[:-1], count))
        x[..., :known] = first
        scale, *lags = (np.broadcast_to(each, x.shape) for each in (self.scale, *self.lags))
        x[..., known:] = scale[..., known:] * rng.standard_normal(x[..., known:].shape)
        for t in range(known, count):
            for back, lag in enumerate(lags[:t], 1):
                x[..., t] += lag[..., t] * x[..., t - back]
        return x

    def __repr__(self) -> str:
        return str(self.title)


class Continued(Distribution):
    """Rows that follow `each` given the rows before them, and have been drawn in turn as `drawn`.

    Drawing again would cut a row off from those that it feeds, so `draw` returns `drawn`.
    """

    delegates = True

    def __init__(self, each: Distribution, drawn: Any) -> None:
        super().__init__(each=each, drawn=drawn)

    @property
    def support(self) -> Support:
        return self.each.support

    @property
    def mean(self) -> Any:
        return self.each.mean

    def log_density(self, x: Any) -> Any:
        return self.each.log_density(x)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        return np.broadcast_to(self.drawn, self.batch_shape if shape is None else shape)

"""`Marginal`: the posterior of one quantity, which may be an array."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.diagnostics import diagnose, hdi
from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.inference.display import as_frame, format_table
from posteriori.inference.names import scalar_names

if TYPE_CHECKING:
    import pandas as pd

_DRAW_AXES = (0, 1)


class Marginal:
    """The posterior of a quantity. Figures are exact where a closed form is known.

    For an array, each figure is an array of the same shape, in the order of `labels`.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        make_draws: Callable[[], np.ndarray],
        axes: tuple[Any, ...] | None = None,
        exact: Distribution | None = None,
    ) -> None:
        self.name, self.shape, self.exact = name, shape, exact
        self._make_draws, self._axes = make_draws, axes

    @cached_property
    def draws(self) -> np.ndarray:
        """Read-only draws shaped (chain, draw, ...). Draw i is joint across the whole fit."""
        draws = self._make_draws().view()
        draws.flags.writeable = False
        return draws

    @property
    def labels(self) -> list[Any] | None:
        """The labels of the first axis, or None if it is positional."""
        return list(self._axes[0]) if self._axes and self._axes[0] is not None else None

    @property
    def mean(self) -> Any:
        """The posterior mean."""
        return self._figure(self.draws.mean(_DRAW_AXES) if self.exact is None else self.exact.mean)

    @property
    def sd(self) -> Any:
        """The posterior standard deviation."""
        exact = self.exact
        return self._figure(self.draws.std(_DRAW_AXES, ddof=1) if exact is None else exact.sd)

    def quantile(self, q: Any) -> Any:
        """The value below which the quantity lies with probability q. Several q add an axis."""
        q = np.asarray(q, dtype=float)
        if not ((q >= 0) & (q <= 1)).all():
            raise ModelError(f"A quantile needs probabilities from 0 to 1, not {q}.")
        if self.exact is None:
            return self._figure(np.quantile(self.draws, q, axis=_DRAW_AXES), q.shape)
        return self._figure(
            self.exact.quantile(q.reshape(q.shape + (1,) * len(self.shape))), q.shape
        )

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[Any, Any]:
        """The ends of a credible interval: with equal tails, or with `kind="hdi"` the shortest."""
        if not 0 < level < 1 or kind not in ("equal", "hdi"):
            raise ModelError(
                "An interval needs a level between 0 and 1, such as 0.95, and the kind 'equal' or "
                f"'hdi', not {level!r} and {kind!r}."
            )
        if kind == "equal":
            low, high = self.quantile([(1 - level) / 2, (1 + level) / 2])
        else:
            low, high = (
                hdi(self.draws, level) if self.exact is None else self.exact.interval(level, kind)
            )
        return self._figure(low), self._figure(high)

    def cdf(self, x: Any) -> Any:
        """The probability that the quantity is at most x, which broadcasts with it."""
        x = np.asarray(x, dtype=float)
        shape = np.broadcast_shapes(x.shape, self.shape)
        extra = shape[: len(shape) - len(self.shape)]
        if self.exact is not None:
            return self._figure(self.exact.cdf(x), extra)
        draws = self.draws.reshape(self.draws.shape[:2] + (1,) * len(extra) + self.shape)
        return self._figure((draws <= x).mean(_DRAW_AXES), extra)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row per scalar: mean, sd, median, the `lower` and `upper` ends, and diagnostics."""
        return as_frame(self.scalar_names(), self.figures(level))

    def scalar_names(self) -> list[str]:
        """The name of each element, as in `summary`."""
        return scalar_names(self.name, self.shape, self._axes)

    def figures(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """The columns of `summary`, as flat arrays. Exact figures have no Monte Carlo error."""
        if not 0 < level < 1:
            self.interval(level)
        lower, median, upper = self.quantile([(1 - level) / 2, 0.5, (1 + level) / 2])
        columns = {
            "mean": self.mean,
            "sd": self.sd,
            "lower": lower,
            "median": median,
            "upper": upper,
        }
        if self.exact is None:
            columns |= vars(diagnose(self.draws))
        else:
            columns |= {"rhat": np.nan, "ess_bulk": np.nan, "ess_tail": np.nan, "mcse_mean": 0.0}
        return {key: np.broadcast_to(value, self.shape).ravel() for key, value in columns.items()}

    def head(self, count: int) -> Marginal:
        """The first `count` elements, as a flat array."""
        if count >= np.prod(self.shape):
            return self
        first = np.arange(np.prod(self.shape)).reshape(self.shape) < count
        exact = None if self.exact is None else self.exact.select(first)
        return Marginal(self.name, (count,), lambda: self.draws[:, :, first], None, exact)

    def _figure(self, value: Any, leading: tuple[int, ...] = ()) -> Any:
        value = np.broadcast_to(value, leading + self.shape)
        return value.astype(float) if value.ndim else float(value)

    def __repr__(self) -> str:
        return format_table([self])

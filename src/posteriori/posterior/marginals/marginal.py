"""`Marginal`: the posterior of one quantity, which may be an array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import groupby
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from posteriori.diagnostics import diagnose, hdi
from posteriori.diagnostics.intervals import quantiles
from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.graph.indexing import at
from posteriori.model.names import scalar_names
from posteriori.posterior.marginals import algebra, ranking
from posteriori.posterior.marginals.display import as_frame, as_index, format_table
from posteriori.posterior.marginals.streaming import Stream, moments

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DRAW_AXES, _LONGEST_JOINED = (0, 1), 100
_FIGURES = ("mean", "sd", "lower", "median", "upper")
_DIAGNOSTICS = ("rhat", "ess_bulk", "ess_tail", "mcse_mean")


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Marginal]:
    def method(self: Marginal, *other: Any) -> Marginal:
        if other and (other[0] is None or isinstance(other[0], str)):
            return NotImplemented
        return algebra.applied(ufunc, (*other, self) if reflected else (self, *other), {})

    return method


class Marginal:
    """The posterior of a quantity. Figures are exact where a closed form is known.

    For an array, each figure is an array of the same shape, in the order of `labels`. Indexing
    by label, arithmetic, comparisons and NumPy functions act within each draw, and give marginals.
    With a `stream`, figures are computed block by block and the draws are not kept.
    """

    # pandas then leaves arithmetic with a marginal to the marginal.
    __pandas_priority__ = 5000

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        make_draws: Callable[[], np.ndarray],
        axes: tuple[Any, ...] | None = None,
        exact: Distribution | None = None,
        *,
        origin: algebra.Origin | None = None,
        stream: Stream | None = None,
        fits: Mapping[int, object] | None = None,
        threads: int | None = 1,
    ) -> None:
        self.name, self.shape, self.exact = name, shape, exact
        self._make_draws, self._axes = make_draws, axes
        self.origin, self._stream, self._threads = origin, stream, threads
        self.fits = fits or {}  # the solutions that the draws come from, by their seeds

    @cached_property
    def draws(self) -> np.ndarray:
        """Read-only draws shaped (chain, draw, ...). Draw i is joint across the whole fit."""
        draws = self._make_draws().view()
        draws.flags.writeable = False
        return draws

    @property
    def axes(self) -> tuple[Any, ...] | None:
        """The labels of every axis, with None for a positional one; None if all are."""
        return self._axes

    @property
    def labels(self) -> list[Any] | None:
        """The labels of the first axis, or None if it is positional."""
        return list(self._axes[0]) if self._axes and self._axes[0] is not None else None

    @property
    def mean(self) -> Any:
        """The posterior mean."""
        return self._figure(self._moments[0] if self.exact is None else self.exact.mean)

    @property
    def sd(self) -> Any:
        """The posterior standard deviation."""
        return self._figure(self._moments[1] if self.exact is None else self.exact.sd)

    @property
    def median(self) -> Any:
        """The posterior median."""
        return self.quantile(0.5)

    def sum(self, axis: int | None = None) -> Marginal:
        """The uncertain total of the elements."""
        return algebra.applied(np.sum, (self,), {"axis": axis})

    def quantile(self, q: Any) -> Any:
        """The value below which the quantity lies with probability q. Several q add an axis."""
        q = np.asarray(q, dtype=float)
        if not ((q >= 0) & (q <= 1)).all():
            raise ModelError(f"A quantile needs probabilities from 0 to 1, not {q}.")
        if self.exact is None:
            found = self._streamed(lambda block, _: quantiles(block, q.ravel()), q.shape)
            return self._figure(found, q.shape)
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
        elif self.exact is None and (stream := self._stream):
            low, high = self._streamed(lambda block, _: hdi(stream.as_chains(block), level), (2,))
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
        if self._stream and shape[len(extra) :] == self.shape:
            bounds = np.broadcast_to(x, shape).reshape(-1, self._stream.size, 1)
            below = self._streamed(lambda b, at: [(b <= x[at]).mean(1) for x in bounds], extra)
            return self._figure(below, extra)
        draws = self.draws.reshape(self.draws.shape[:2] + (1,) * len(extra) + self.shape)
        return self._figure((draws <= x).mean(_DRAW_AXES), extra)

    def named(self, name: str) -> Marginal:
        """The same quantity under another name, for tables and plots."""
        other = copy(self)
        other.name = name
        return other

    def through(self, name: str, function: Callable[..., Any], *more: Any) -> Marginal:
        """A function of graphs, applied within each draw. `po.expit` and its kin call this."""
        return algebra.traced(f"{name}({self.name})", function, [self, *more], {})

    def prob_best(self, lowest: bool = False) -> pd.Series:
        """For each label of a vector, the probability that it is the highest, or the `lowest`."""
        import pandas as pd

        if len(self.shape) != 1:
            raise ModelError(f"prob_best needs a vector, but {self.name!r} has shape {self.shape}.")
        (size,), shares = self.shape, None
        if self.exact and size <= ranking.MOST_BY_QUADRATURE and algebra.are_independent([self]):
            shares = ranking.shares_of_independent(self.exact, size, lowest)
        if shares is None:
            shares = ranking.shares_of_best(self.draws.reshape(-1, size) * (-1 if lowest else 1))
        return pd.Series(shares, self.labels and as_index(self.labels), name="prob_best")

    def plot(self, x: Any = None, level: float = 0.95) -> Figure:
        """A figure of each element's median and intervals; against `x`, a curve with bands."""
        from posteriori.plots import intervals
        from posteriori.plots.figure import as_figure

        self._require_level(level)
        ends = self.quantile(intervals.probabilities(level)).reshape(5, -1)
        if x is not None and np.shape(x) != ends.shape[1:]:
            raise ModelError(f"x needs {ends.shape[1]} values, one per element, not {np.size(x)}.")
        if x is None and (self._axes or ends.shape[1] <= intervals.MOST_NAMED):
            names = [each[len(self.name) + 1 : -1] for each in self.scalar_names() if self.shape]
            return as_figure(
                intervals.intervals([intervals.Estimates(self.name, names, ends)], level)
            )
        return as_figure(intervals.curve(self.name, x, ends, level))

    def summary(self, level: float = 0.95, diagnostics: bool | None = None) -> pd.DataFrame:
        """A row per scalar: mean, sd, median, the `lower` and `upper` ends, and diagnostics.

        Those cost more than the rest, so a prediction has them only with `diagnostics=True`.
        """
        wanted = self._stream is None if diagnostics is None else diagnostics
        return as_frame(self.scalar_names(), self.figures(level, wanted))

    def scalar_names(self) -> list[str]:
        """The name of each element, as in `summary`."""
        return scalar_names(self.name, self.shape, self._axes)

    def figures(self, level: float = 0.95, diagnostics: bool = True) -> dict[str, np.ndarray]:
        """The columns of `summary`, as flat arrays. Exact figures have no Monte Carlo error."""
        self._require_level(level)
        q = np.array([(1 - level) / 2, 0.5, (1 + level) / 2])
        keys = _FIGURES + _DIAGNOSTICS * diagnostics
        found: Any
        if self.exact is None:
            stream = self._blocks

            def of_block(block: np.ndarray, _: slice) -> Any:
                checks = _checks(stream.as_chains(block)) if diagnostics else []
                return [*moments(block), *quantiles(block, q), *checks]

            found = self._streamed(of_block, (len(keys),))
            self._moments = found[:2].copy()
        else:
            found = [self.mean, self.sd, *self.quantile(q)]
            found += [np.nan, np.nan, np.nan, 0.0] * diagnostics
        return {k: np.broadcast_to(x, self.shape).ravel() for k, x in zip(keys, found, strict=True)}

    def head(self, count: int) -> Marginal:
        """The first `count` elements, as a flat array."""
        if count >= np.prod(self.shape):
            return self
        first = np.arange(np.prod(self.shape)).reshape(self.shape) < count
        exact = None if self.exact is None else self.exact.select(first)
        if stream := self._stream:
            return Marginal(self.name, (count,), lambda: stream.head(count), None, exact)
        return Marginal(self.name, (count,), lambda: self.draws[:, :, first], None, exact)

    @property
    def _blocks(self) -> Stream:
        return self._stream or Stream.of(self.draws, self._threads)

    @cached_property
    def _moments(self) -> np.ndarray:
        return self._streamed(lambda block, _: moments(block), (2,))

    def _streamed(self, figures: Callable[..., Any], leading: tuple[int, ...]) -> np.ndarray:
        return self._blocks.map(figures, int(np.prod(leading))).reshape(leading + self.shape)

    def _require_level(self, level: float) -> None:
        if isinstance(level, str | list | tuple):
            raise ModelError(
                f"A summary takes a level such as 0.95, not {level!r}. For one parameter, write "
                "post[name].summary()."
            )
        if not 0 < level < 1:
            self.interval(level)

    def _figure(self, value: Any, leading: tuple[int, ...] = ()) -> Any:
        value = np.broadcast_to(value, leading + self.shape)
        return value.astype(float) if value.ndim else float(value)

    def __repr__(self) -> str:
        return format_table([self])

    def __getitem__(self, key: Any) -> Marginal:
        parts = key if isinstance(key, tuple) else (key,)
        words = [":" if isinstance(x, slice) else "..." if np.ndim(x) else str(x) for x in parts]
        return algebra.traced(f"{self.name}[{', '.join(words)}]", lambda x: x[key], [self], {})

    def __iter__(self) -> Iterator[Marginal]:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a single number")
        for k, label in enumerate(self.labels or range(self.shape[0])):
            yield algebra.traced(f"{self.name}[{label}]", at, [self, k], {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return algebra.applied(
            ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim, np.size):
            return function(np.broadcast_to(0, self.shape), *args[1:], **kwargs)
        return algebra.applied(function, args, kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelError(
            f"{self.name!r} is uncertain, so it is not an array of numbers. Take its .mean or its "
            ".draws, and join marginals with np.stack."
        )

    def __bool__(self) -> NoReturn:
        raise ModelError(
            f"{self.name!r} is uncertain, so `if`, `and`, `or`, `min`, `max` and a < b < c cannot "
            "test it. Ask post.prob(...), join events with & and |, and use np.maximum(a, b)."
        )

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __and__ = __rand__ = _operator(np.logical_and)
    __or__ = __ror__ = _operator(np.logical_or)
    __neg__, __abs__ = _operator(np.negative), _operator(np.absolute)
    __invert__ = _operator(np.logical_not)
    __hash__ = object.__hash__


def figures_of(marginals: Sequence[Marginal], level: float) -> dict[str, np.ndarray]:
    """The `figures` of one fit's marginals, joined. Short neighbours share a pass."""
    parts = []
    for is_short, run in groupby(
        marginals, lambda each: each.exact is None and prod(each.shape) <= _LONGEST_JOINED
    ):
        members = list(run)
        if is_short:
            rows = [x.draws.reshape(*x.draws.shape[:2], -1).transpose(2, 0, 1) for x in members]
            draws = np.concatenate(rows, out=np.empty((sum(map(len, rows)), *rows[0].shape[1:])))
            draws, threads = draws.transpose(1, 2, 0), members[0]._threads
            members = [Marginal("", draws.shape[2:], draws.view, threads=threads)]
        parts += [each.figures(level) for each in members]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _checks(draws: np.ndarray) -> list[Any]:
    found = diagnose(draws)
    return [getattr(found, key) for key in _DIAGNOSTICS]

"""`Quantity`: the draws of one quantity, any closed form, and the statistics that they give."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.diagnostics import diagnose, hdi
from posteriori.diagnostics.convergence import diagnosis_of_independent
from posteriori.diagnostics.intervals import quantiles
from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.graph import Node, Shape
from posteriori.graph.pickling import nodes_within
from posteriori.inference.solution import ClosedForm
from posteriori.model import Labels, Model
from posteriori.model.names import scalar_names
from posteriori.posterior.marginals.deferred import materialised
from posteriori.posterior.marginals.estimate import Estimate, as_estimate
from posteriori.posterior.marginals.extended import Extended
from posteriori.posterior.marginals.meaning import About, Scale
from posteriori.posterior.marginals.moments import estimable_moments
from posteriori.posterior.marginals.streaming import BlockStatistics, Stream
from posteriori.posterior.marginals.tails import Tails, tails_of_family
from posteriori.posterior.marginals.thinned import Thinned

# The labels of every axis, with None for a positional one.
Axes: TypeAlias = tuple[Labels | list[Any] | None, ...]

_CHAIN_AND_DRAW = (0, 1)
# The name of post[["a", "b"]], whose elements go by the names of their parameters
JOINED = "post"
_STATISTICS = ("mean", "sd", "lower", "median", "upper")
# Each diagnostic, with its value for a closed form, which has no Monte Carlo error.
_DIAGNOSTICS = {"rhat": np.nan, "ess_bulk": np.nan, "ess_tail": np.nan, "mcse_mean": 0.0}
# Elements. For a shorter array, starting a pass over the draws costs more than copying them.
_LONGEST_JOINED = 100


class Origin(NamedTuple):
    """A quantity as an expression in the unknowns of a model that has a closed form."""

    node: Node
    model: Model
    closed_form: ClosedForm


class Quantity:
    """The part of a `Marginal` that holds draws and computes statistics.

    `make_draws` is called when the draws are first needed. With a `stream`, statistics are
    computed block by block and the draws are not kept. `fits` maps the seed of each fit that the
    draws come from to that fit's identity. An answer such as a mean or an effect has a `scale`, and
    says whom it is `about`; both are None for other quantities.

    `tails` bounds how heavy its tails are. `make_moments` gives the mean and the sd, shaped
    (2, element), where the draws alone should not. `make_unrounded` gives the draws in full, or
    None if floats hold them well. Draws that are `independent` need no diagnostics estimated.

    If it is `thinned`, its statistics rest on a part of the draws, and only those are made.
    `make_blocks` may give the draws for statistics without the whole array, which is then not made.
    """

    scale: Scale | None = None
    about: About | None = None
    _make_blocks: Callable[[], Stream | None] | None = None

    def __init__(
        self,
        name: str,
        shape: Shape,
        make_draws: Callable[[], FloatArray],
        axes: Axes | None = None,
        exact: Distribution | None = None,
        *,
        origin: Origin | None = None,
        stream: Stream | None = None,
        fits: Mapping[int, object] | None = None,
        threads: int | None = 1,
        tails: Tails = Tails.POWER,
        make_moments: Callable[[], FloatArray] | None = None,
        make_unrounded: Callable[[], Extended | None] | None = None,
        independent: bool = False,
        thinned: Thinned | None = None,
        make_blocks: Callable[[], Stream | None] | None = None,
    ) -> None:
        self.name = name
        self.shape = shape
        self.exact = exact
        self.origin = origin
        self.fits = fits or {}
        self._make_draws = make_draws
        self._axes = axes
        self._stream = stream
        self._is_prediction = stream is not None
        self._threads = threads
        self._tails = tails
        self._make_moments = make_moments
        self._make_unrounded = make_unrounded
        self.is_independent = independent
        self.thinned = thinned
        self._make_blocks = make_blocks

    @cached_property
    def draws(self) -> FloatArray:
        """Read-only draws shaped (chain, draw, ...). Draw i is joint across the whole fit."""
        draws = self._make_draws().view()
        draws.flags.writeable = False
        return draws

    @cached_property
    def unrounded(self) -> Extended | None:
        """The draws, shaped (draw, ...), if some are too near 0, 1 or infinity for floats."""
        return self._make_unrounded() if self._make_unrounded else None

    @property
    def tails(self) -> Tails:
        """The heaviest that its tails can be."""
        if self.exact is None:
            return self._tails
        return min(self._tails, tails_of_family(self.exact, lambda _: Tails.POWER))

    @property
    def knows_moments(self) -> bool:
        """Whether its mean and sd rest on more than its draws, though not on a closed form."""
        from_stream = self._stream is not None and self._stream.with_moments is not None
        return self.exact is None and (from_stream or self._make_moments is not None)

    @property
    def axes(self) -> Axes | None:
        """The labels of every axis, with None for a positional one; None if all are."""
        return self._axes

    @property
    def labels(self) -> list[Any] | None:
        """The labels of the first axis, or None if it is positional."""
        if not self._axes or self._axes[0] is None:
            return None
        return list(self._axes[0])

    @property
    def mean(self) -> Estimate:
        """The posterior mean; NaN or infinite if it does not exist or cannot be estimated."""
        return as_estimate(self._moment(0) if self.exact is None else self.exact.mean, self.shape)

    @property
    def sd(self) -> Estimate:
        """The posterior standard deviation; NaN or infinite where tails are too heavy for one."""
        return as_estimate(self._moment(1) if self.exact is None else self.exact.sd, self.shape)

    @property
    def median(self) -> Estimate:
        """The posterior median."""
        return self.quantile(0.5)

    def quantile(self, q: ArrayLike) -> Estimate:
        """The value below which the quantity lies with probability q. Several q add an axis."""
        levels = np.asarray(q, dtype=float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ModelError(f"A quantile needs probabilities from 0 to 1, not {levels}.")
        if self.exact is None:
            values = self._by_block(lambda block, _: quantiles(block, levels.ravel()), levels.shape)
        else:
            values = self.exact.quantile(levels.reshape(levels.shape + (1,) * len(self.shape)))
        return as_estimate(values, levels.shape + self.shape)

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[Estimate, Estimate]:
        """The ends of a credible interval: with equal tails, or with `kind="hdi"` the shortest."""
        _require_interval(level, kind)
        stream = self._blocks if self.thinned else self._stream
        low: ArrayLike
        high: ArrayLike
        if kind == "equal":
            low, high = self.quantile([(1 - level) / 2, (1 + level) / 2])
        elif self.exact is not None:
            low, high = self.exact.interval(level, kind)
        elif stream is not None:
            low, high = self._by_block(lambda block, _: hdi(stream.as_chains(block), level), (2,))
        else:
            low, high = hdi(self.draws, level)
        return as_estimate(low, self.shape), as_estimate(high, self.shape)

    def cdf(self, x: ArrayLike) -> Estimate:
        """The probability that the quantity is at most x, which broadcasts with it."""
        bounds = np.asarray(x, dtype=float)
        shape = np.broadcast_shapes(bounds.shape, self.shape)
        leading = shape[: len(shape) - len(self.shape)]
        if self.exact is not None:
            shares = self.exact.cdf(bounds)
        elif (self.thinned or self._stream) and shape == leading + self.shape:
            cases = np.broadcast_to(bounds, shape).reshape(-1, math.prod(self.shape), 1)
            shares = self._by_block(
                lambda block, place: [(block <= case[place]).mean(1) for case in cases], leading
            )
        else:
            draws = self.draws.reshape(self.draws.shape[:2] + (1,) * len(leading) + self.shape)
            shares = (draws <= bounds).mean(_CHAIN_AND_DRAW)
        return as_estimate(shares, leading + self.shape)

    def named(self, name: str) -> Self:
        """The same quantity under another name, for tables and plots."""
        renamed = copy(self)
        renamed.name = name
        return renamed

    @property
    def _only_axis(self) -> str | None:
        """What the labels of a vector are of, if that is known."""
        axis = self._axes[0] if self._axes and len(self._axes) == 1 else None
        return axis.name if isinstance(axis, Labels) else None

    def scalar_names(self) -> list[str]:
        """The name of each element, as in `summary`."""
        if self.name == JOINED and self._only_axis == "parameter":
            return list(map(str, self.labels or ()))
        return scalar_names(self.name, self.shape, self._axes)

    def statistics(self, level: float = 0.95, diagnostics: bool = True) -> dict[str, FloatArray]:
        """The columns of `summary`, as flat arrays."""
        require_level(level)
        levels = np.array([(1 - level) / 2, 0.5, (1 + level) / 2])
        checks = _DIAGNOSTICS if diagnostics else {}
        columns: Sequence[ArrayLike]
        if self.exact is None:
            columns = list(self._statistics_of_draws(levels, list(checks)))
        else:
            columns = [self.mean, self.sd, *self.quantile(levels), *checks.values()]
        return {
            key: np.broadcast_to(column, self.shape).ravel()
            for key, column in zip([*_STATISTICS, *checks], columns, strict=True)
        }

    def head(self, count: int) -> Self:
        """The first `count` elements, as a flat array."""
        size = math.prod(self.shape)
        if count >= size:
            return self
        is_first = np.arange(size).reshape(self.shape) < count
        exact = None if self.exact is None else self.exact.select(is_first)

        def make_draws() -> FloatArray:
            return self._stream.head(count) if self._stream else self.draws[:, :, is_first]

        def make_moments() -> FloatArray:
            if self._stream is None:
                return self._moments[:, :count]
            whole_blocks = min(size, count + -count % self._stream.step)
            start = replace(self._stream, size=whole_blocks)
            return start.table(lambda place: self._measured(start, place)[1], 2)[:, :count]

        return type(self)(
            self.name,
            (count,),
            make_draws,
            None,
            exact,
            tails=self._tails,
            make_moments=make_moments if self.knows_moments else None,
            independent=self.is_independent,
            thinned=None if self.thinned is None else self.thinned.picked(np.arange(count)),
        )

    def as_stream(self) -> Stream:
        """The draws, a block of elements at a time."""
        return self._stream or Stream.of(self.draws, self._threads)

    def _statistics_of_draws(self, levels: FloatArray, checks: Sequence[str]) -> FloatArray:
        """The mean, the sd, the quantiles and the diagnostics, from one pass over the draws."""
        stream = self._blocks

        def of_block(place: slice) -> list[FloatArray]:
            block, moments = self._measured(stream, place)
            rows = [*moments, *quantiles(block, levels)]
            if checks:
                if self.is_independent:
                    diagnosis = diagnosis_of_independent(block, moments[1])
                else:
                    diagnosis = diagnose(stream.as_chains(block))
                rows += [getattr(diagnosis, check) for check in checks]
            return rows

        table = stream.table(of_block, len(_STATISTICS) + len(checks))
        if checks:
            table[len(_STATISTICS) + checks.index("mcse_mean"), ~np.isfinite(table[0])] = np.nan
        self._moments = table[:2].copy()
        return table.reshape(len(table), *self.shape)

    def _measured(self, stream: Stream, place: slice) -> tuple[FloatArray, FloatArray]:
        """A block of draws, and the mean and sd of each of its elements."""
        if stream.with_moments is not None:
            return stream.with_moments(place.start, place.stop)
        block = stream.block(place.start, place.stop)
        if self._make_moments is not None:
            return block, self._moments[:, place]
        return block, estimable_moments(block, self._tails)

    @property
    def _blocks(self) -> Stream:
        if self.thinned:
            return self.thinned.stream()
        return (self._make_blocks() if self._make_blocks else None) or self.as_stream()

    @cached_property
    def _moments(self) -> FloatArray:
        """The mean and the sd, shaped (2, element)."""
        if self._make_moments is not None:
            return self._make_moments()
        stream = self._blocks
        return stream.table(lambda place: self._measured(stream, place)[1], 2)

    def _moment(self, row: int) -> FloatArray:
        return self._moments[row].reshape(self.shape)

    def _by_block(self, statistics: BlockStatistics, leading: Shape) -> FloatArray:
        """Statistics of each element's draws, with the axes `leading` before those of the array."""
        return self._blocks.map(statistics, math.prod(leading)).reshape(leading + self.shape)

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy leaves the draws to be made when they are needed."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __getstate__(self) -> tuple[list[Node], dict[str, object]]:
        """The draws stand in for the closures that make them."""
        make_draws = materialised(lambda: self.draws)
        state = vars(self) | {"_make_draws": make_draws, "_stream": None, "_make_blocks": None}
        state["_make_moments"] = materialised(lambda: self._moments) if self.knows_moments else None
        state["_make_unrounded"] = materialised(lambda: self.unrounded)
        state.pop("draws", None)
        if self.thinned is not None:
            state["thinned"] = Thinned.of(self.draws, self._threads)
        return nodes_within(state), state

    def __setstate__(self, state: tuple[list[Node], dict[str, object]]) -> None:
        vars(self).update(state[1])


def statistics_of(quantities: Sequence[Quantity], level: float) -> dict[str, FloatArray]:
    """The `statistics` of one fit's quantities, joined. Short neighbours share a pass."""
    parts = []
    for tails, run in groupby(quantities, _tails_if_short):
        neighbours = list(run)
        for quantity in neighbours if tails is None else [_joined(neighbours, tails)]:
            parts.append(quantity.statistics(level))
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _tails_if_short(quantity: Quantity) -> Tails | None:
    """What quantities must share to be joined; None for one that needs a pass of its own."""
    is_only_draws = quantity.exact is None and not (quantity.knows_moments or quantity.thinned)
    is_short = math.prod(quantity.shape) <= _LONGEST_JOINED
    return max(quantity.tails, Tails.LIGHT) if is_only_draws and is_short else None


def _joined(quantities: Sequence[Quantity], tails: Tails) -> Quantity:
    """All their elements as one vector, in which the draws of an element lie together."""
    grid = quantities[0].draws.shape[:2]
    by_element = [quantity.draws.reshape(*grid, -1).transpose(2, 0, 1) for quantity in quantities]
    size = sum(map(len, by_element))
    draws = np.concatenate(by_element, out=np.empty((size, *grid))).transpose(1, 2, 0)
    threads, independent = quantities[0]._threads, all(x.is_independent for x in quantities)
    return Quantity("", (size,), draws.view, threads=threads, tails=tails, independent=independent)


def require_level(level: float) -> None:
    """Refuse what is not the probability of an interval."""
    if isinstance(level, str | list | tuple):
        raise ModelError(
            f"A summary takes a level such as 0.95, not {level!r}. For one parameter, write "
            "post[name].summary()."
        )
    _require_interval(level, "equal")


def _require_interval(level: float, kind: str) -> None:
    if not 0 < level < 1 or kind not in ("equal", "hdi"):
        raise ModelError(
            "An interval needs a level between 0 and 1, such as 0.95, and the kind 'equal' or "
            f"'hdi', not {level!r} and {kind!r}."
        )

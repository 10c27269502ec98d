"""Priors for a quantity that changes over time.

Each is a sum of ordinary terms, such as its start, and of `Path`s, which begin at zero.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from posteriori.distributions.base import Distribution
from posteriori.distributions.bounded import Flat
from posteriori.distributions.paths import Path
from posteriori.distributions.supports import operand, show
from posteriori.errors import ModelError
from posteriori.graph import Node, Operand, OperandLike, Tensor, scan
from posteriori.graph.indexing import at

# Declares an unknown, from the ending of its name, its prior and its batch shape. Any groups
# come back on a first axis, so here time is always the last.
Declare = Callable[[str, Distribution, tuple[int, ...]], Node]
_FLAT = Flat()
# The work of a Kalman filter grows with the square of this.
MOST_CHANGING = 24


class Timeline(Protocol):
    """The sorted times of a series, in steps from the first. `phase` is 0 at a fixed time."""

    steps: np.ndarray
    phase: np.ndarray

    def whole_steps(self) -> np.ndarray:
        """The steps as integers; an error if a time lies between two."""


class Over(NamedTuple):
    """A request for a series with one value per distinct time."""

    series: "Series"
    time: Any
    step: Any
    group: Any = None

    def per(self, group: ArrayLike) -> "Over":
        """An independent series for each label of `group`, indexed as in `m.level[time, group]`."""
        if self.group is not None or np.ndim(group) != 1 or type(group) is Node:
            raise ModelError("A series takes one .per, with a column of labels.")
        return self._replace(group=group)


class Series:
    """What the priors for a series share."""

    def over(self, time: object, step: object = None) -> Over:
        """One value per distinct number or date in `time`, indexed by time.

        `step` is the unit of the sds, lags and period, by default the smallest gap in the fitted
        data. For dates it is a timedelta, such as `np.timedelta64(1, "M")`.
        """
        return Over(self, time, step)

    def build(self, times: Timeline, declare: Declare) -> dict[str, Tensor]:
        """The values to report, one per time, by the ending of their name."""
        raise NotImplementedError

    def _number(self, name: str, value: Any, most_axes: int = 0) -> Tensor:
        try:
            value = None if value is None else operand(value)
        except (TypeError, ValueError):
            value = None
        known = type(value) is np.ndarray
        if value is None or value.ndim > most_axes or (known and not np.isfinite(value).all()):
            raise ModelError(
                f"{type(self).__name__}'s {name!r} needs a single finite number"
                f"{' for each lag' * most_axes}, or an unknown that is declared first, as in "
                f"`m.{name} = po.HalfNormal(1)`."
            )
        return value

    def _sd(self, name: str, value: OperandLike | None, may_vanish: bool = False) -> Tensor:
        sd = self._number(name, value)
        if type(sd) is not Node and (sd < 0 or (sd == 0 and not may_vanish)):
            raise ModelError(
                f"{type(self).__name__}'s {name!r} is {show(sd)}, but it needs a positive number."
            )
        return sd

    def _start(self, name: str, value: OperandLike | Distribution) -> Tensor | Distribution:
        if isinstance(value, Distribution) and not value.batch_shape + value.event_shape:
            return value
        return self._number(name, value)

    def _walk(self, ending: str, sd: Tensor, times: Timeline, declare: Declare) -> Tensor:
        """A random walk from 0, whose variance grows in proportion to the time passed."""
        positions, place = np.unique(times.steps, return_inverse=True)
        if _is_zero(sd) or len(positions) < 2:
            return np.zeros(len(place))
        gaps = np.diff(positions)
        scale = sd * np.sqrt(gaps[:1] if (gaps == gaps[0]).all() else gaps)
        walk = declare(ending, Path([1.0], scale, positions[1:], repr(self), is_walk=True), ())
        return _after_zeros(1, walk, place)

    def _lagged(
        self,
        ending: str,
        lags: Sequence[Operand],
        sd: Tensor,
        first: int,
        last: int,
        declare: Declare,
    ) -> Tensor:
        """An autoregression at steps 0 to `last`, whose first shock comes at step `first`."""
        if _is_zero(sd) or last < first:
            return np.zeros(last + 1)
        path = Path(lags, sd, np.arange(first, last + 1.0), repr(self))
        return _after_zeros(first, declare(ending, path, ()), np.arange(last + 1))

    def __repr__(self) -> str:
        given = {name: x for name, x in vars(self).items() if x is not None}
        words = (f"{k}={x if isinstance(x, Distribution) else show(x)}" for k, x in given.items())
        return f"{type(self).__name__}({', '.join(words)})"


class RandomWalk(Series):
    """x(t + g) = x(t) + Normal(g drift, sd √g), for a gap of g steps, which need not be whole.

    `start` is the value at the first time: a number, an unknown or a prior.
    """

    def __init__(
        self,
        sd: OperandLike,
        start: OperandLike | Distribution = _FLAT,
        *,
        drift: OperandLike | None = None,
    ) -> None:
        self.sd, self.start = self._sd("sd", sd), self._start("start", start)
        self.drift = None if drift is None else self._number("drift", drift)

    def build(self, times: Timeline, declare: Declare) -> dict[str, Tensor]:
        x = _declared("_start", self.start, declare) + self._walk("", self.sd, times, declare)
        return {"": x if self.drift is None else x + self.drift * times.steps}


class LocalTrend(Series):
    """A level that moves by its slope, which is itself a random walk (Harvey 1989).

    level[t + 1] = level[t] + slope[t] + Normal(0, sd)
    slope[t + 1] = slope[t] + Normal(0, slope_sd)

    `start` and `slope` are the values at the first time. The slope is reported as `<name>_slope`.
    """

    def __init__(
        self,
        sd: OperandLike,
        slope_sd: OperandLike,
        start: OperandLike | Distribution = _FLAT,
        slope: OperandLike | Distribution = _FLAT,
    ) -> None:
        self.sd = self._sd("sd", sd, may_vanish=True)
        self.slope_sd = self._sd("slope_sd", slope_sd, may_vanish=not _is_zero(self.sd))
        self.start, self.slope = self._start("start", start), self._start("slope", slope)

    def build(self, times: Timeline, declare: Declare) -> dict[str, Tensor]:
        steps = times.whole_steps()
        start = _declared("_start", self.start, declare)
        slope = _declared("_first_slope", self.slope, declare)
        walk = self._walk("", self.sd, times, declare)
        bend = self._lagged("_bend", [2.0, -1.0], self.slope_sd, 2, steps[-1] + 1, declare)
        return {
            "": start + slope * steps + walk + at(bend, steps, -1),
            "_slope": slope + at(bend, steps + 1, -1) - at(bend, steps, -1),
        }


class AR(Series):
    """x[t] - mean = Σ_j phi[j] (x[t - 1 - j] - mean) + Normal(0, sd)

    Without a `start` the series is stationary, and other values of `phi` are impossible.
    `partial=` gives the partial autocorrelations instead: any between -1 and 1 are stationary.
    With a `start`, the value at the first time, the series stood at its mean before that.
    """

    def __init__(
        self,
        phi: OperandLike | None = None,
        sd: OperandLike | None = None,
        mean: OperandLike | Distribution = 0.0,
        *,
        start: OperandLike | Distribution | None = None,
        partial: OperandLike | None = None,
    ) -> None:
        if (phi is None) == (partial is None):
            raise ModelError("AR needs either its coefficients, as in AR(phi, sd), or partial=.")
        self.phi: Any = None if phi is None else self._number("phi", phi, 1)
        self.partial: Any = None if partial is None else self._number("partial", partial, 1)
        self.sd, self.mean = self._sd("sd", sd), self._start("mean", mean)
        self.start = None if start is None else self._start("start", start)
        if not all(x.size for x in (self.phi, self.partial) if x is not None):
            raise ModelError("AR needs a coefficient for at least one lag.")

    def build(self, times: Timeline, declare: Declare) -> dict[str, Tensor]:
        steps, mean = times.whole_steps(), _declared("_mean", self.mean, declare)
        count = int(steps[-1]) + 1
        if self.start is None:
            return {"": mean + at(declare("", self._stationary(count), ()), steps, -1)}
        phi = list(np.reshape(self.phi, -1)) if self.partial is None else self._orders()[0][-1]

        def fade(past: tuple[Tensor, ...], _: None) -> tuple[tuple[Operand, ...], Tensor]:
            return (sum(a * x for a, x in zip(phi, past, strict=True)), *past[:-1]), past[0]

        _, echo = scan(fade, (1.0,) + (0.0,) * (len(phi) - 1), steps=count)
        first = _declared("_start", self.start, declare) - mean
        x = first * echo + self._lagged("", phi, self.sd, 1, count - 1, declare)
        return {"": mean + at(x, steps, -1)}

    def _orders(self) -> tuple[list[list[Tensor]], list[Tensor]]:
        """The best predictor from 0, 1, ... p values, and the partial autocorrelations.

        This is the Durbin-Levinson recursion, upwards or downwards.
        """
        if self.partial is not None:
            orders: list[list[Any]] = [[]]
            for r in np.reshape(self.partial, -1):
                shorter = orders[-1]
                orders.append(
                    [*(a - r * b for a, b in zip(shorter, shorter[::-1], strict=True)), r]
                )
        else:
            orders = [list(np.reshape(self.phi, -1))]
            while orders[0]:
                *longer, r = orders[0]
                pairs = zip(longer, longer[::-1], strict=True)
                orders.insert(0, [(a + r * b) / (1 - r * r) for a, b in pairs])
        return orders, [coefficients[-1] for coefficients in orders[1:]]

    def _stationary(self, count: int) -> Path:
        """The first values are regressed on as many earlier ones as there are."""
        orders, partials = self._orders()
        allowed = np.prod(np.stack([np.where(np.abs(r) < 1, 1.0, 0.0) for r in partials]))
        if type(allowed) is not Node and not allowed:
            raise ModelError(f"{self!r} is not stationary. Give it a start=, or smaller values.")
        scales = [self.sd]
        for r in reversed(partials):
            scales.insert(0, scales[0] / np.sqrt(np.where(np.abs(r) < 1, 1 - r * r, 1.0)))
        order = np.minimum(np.arange(count), len(partials))
        lags = [
            at(np.stack([phi[min(j, len(phi) - 1)] if phi else 0.0 for phi in orders]), order)
            for j in range(len(partials) - 1)
        ]
        # A lag that reaches before the first value meets a zero, so the last needs no first steps.
        scale = at(np.stack(scales), order)
        return Path([*lags, partials[-1]], scale, np.arange(float(count)), repr(self), allowed)


class Seasonal(Series):
    """A pattern that repeats every `period` steps, sums to zero, and with `sd` changes slowly.

    Each season has its own effect, and any `period` successive ones add up to Normal(0, sd). With
    `harmonics=K` it is K pairs of a cosine and a sine, whose sizes are random walks, and the period
    need not be whole. `start` is the prior of each first effect (but for their sum) or size.
    """

    def __init__(
        self,
        period: float,
        sd: OperandLike = 0.0,
        *,
        harmonics: int | None = None,
        start: OperandLike | Distribution = _FLAT,
    ) -> None:
        self.period, self.sd = self._number("period", period), self._sd("sd", sd, may_vanish=True)
        self.harmonics = harmonics
        prior = self._start("start", start)
        if type(self.period) is Node or period < 2 or (harmonics is None and period % 1):
            raise ModelError(
                f"Seasonal's period is {show(self.period)}, but it counts steps: 12 for months in "
                "a year. It must be known, at least 2, and whole unless harmonics= is given."
            )
        if harmonics is not None and harmonics not in range(1, int(period // 2) + 1):
            raise ModelError(f"harmonics= needs a whole number from 1 to {int(period // 2)}.")
        numbers = period if harmonics is None else 2 * harmonics
        if numbers > MOST_CHANGING and not _is_zero(self.sd):
            raise ModelError(
                f"A Seasonal pattern that changes can have up to {MOST_CHANGING} seasons or "
                f"{MOST_CHANGING // 2} harmonics. Give it fewer with harmonics=, or leave sd out."
            )
        if not isinstance(prior, Distribution):
            raise ModelError("Seasonal's start= is a prior, such as po.Normal(0, 1).")
        self.start = prior

    def build(self, times: Timeline, declare: Declare) -> dict[str, Tensor]:
        if self.harmonics is not None:
            basis = _fourier_basis(times.phase, float(self.period), int(self.harmonics))
            x = _mixed(basis, declare("_start", self.start, basis.shape[1:]))
            for k, column in enumerate(() if _is_zero(self.sd) else basis.T):
                x = x + column * self._walk(f"_wave{k + 1}", self.sd, times, declare)
            return {"": x}
        period, steps = int(self.period), times.whole_steps()
        basis = _fourier_basis(np.arange(period), period, period // 2)
        basis = basis / np.linalg.norm(basis, axis=0)  # orthonormal, so seasons are exchangeable
        pattern = _mixed(basis, declare("_start", self.start, (period - 1,)))
        change = self._lagged("", [-1.0] * (period - 1), self.sd, period - 1, steps[-1], declare)
        season = np.rint(times.phase).astype(int) % period
        return {"": at(pattern, season, -1) + at(change, steps, -1)}


def _fourier_basis(steps: np.ndarray, period: float, harmonics: int) -> np.ndarray:
    """Cosines and sines as columns, without the sine that is 0 at every whole step."""
    angles = 2 * np.pi / period * np.outer(steps, np.arange(1, harmonics + 1))
    return np.hstack([np.cos(angles), np.sin(angles)[:, : harmonics - (2 * harmonics == period)]])


def _mixed(columns: np.ndarray, sizes: Tensor) -> Tensor:
    return columns @ sizes if sizes.ndim == 1 else sizes @ columns.T


def _after_zeros(count: int, path: Tensor, places: np.ndarray) -> Tensor:
    """Some elements of a path, if that many zeros stand before it."""
    return at(path, np.maximum(places - count, 0), -1) * (places >= count)


def _declared(ending: str, value: Tensor | Distribution, declare: Declare) -> Tensor:
    return declare(ending, value, ()) if isinstance(value, Distribution) else value


def _is_zero(sd: Tensor) -> bool:
    return type(sd) is not Node and bool(sd == 0)

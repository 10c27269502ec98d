"""What `.over(time)` means: numbers or dates as labels, and as steps from the first of them."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions import Distribution
from posteriori.distributions.paths import GROUP_STRIDE, Path
from posteriori.distributions.series import Over
from posteriori.errors import DataError, ModelError
from posteriori.graph import as_node, evaluate_draws, is_symbolic, symbols_in
from posteriori.graph.labels import with_labels
from posteriori.model.builder import Builder
from posteriori.model.columns import Column, Memory
from posteriori.model.coordinates import coordinates_of
from posteriori.model.groups import labels_of_groups
from posteriori.model.labels import Labels, as_times
from posteriori.model.model import Model

MOST_STEPS = 2_000_000
# A series per group may have this many values for each row, and a few more.
_SPARSEST, _FEW_VALUES = 20, 20_000
# Times that were rounded, as decimal years are, may miss a whole step by this share of one.
_ROUNDING = 0.06
_DAY = np.timedelta64(1, "D")


class Clock(NamedTuple):
    """How times are counted. Dates that fall on one `day` of their months count in months.

    A `daily` clock overlooks the hour by which daylight saving moves a date.
    """

    origin: Any
    step: float
    day: float | None = None
    daily: bool = False

    @classmethod
    def of(cls, times: np.ndarray, step: Any) -> Clock:
        """The clock of some sorted, distinct times."""
        if times.dtype.kind == "M":
            moved = _in_whole_days(times, times[0])
            is_daily = not _misses((moved - times[0]) / _DAY).any() and np.diff(moved).all()
            if is_daily and len(times) > 1 and (clock := cls._counted(moved, step)).step >= 1:
                return clock._replace(daily=True)
        return cls._counted(times, step)

    @classmethod
    def _counted(cls, times: np.ndarray, step: Any) -> Clock:
        is_dated, day = times.dtype.kind == "M", None
        if step is not None:
            step, in_months = _stated_step(step, is_dated)
            return cls(times[0], step, _day_of_month(times, True) if in_months else None)
        if is_dated and len(times) > 1:
            day = _day_of_month(times, False)
        elapsed = cls(times[0], 1.0, day).steps(times)
        gaps = np.diff(elapsed)
        gaps = gaps[gaps > 1e-12 * elapsed[-1]]
        if not gaps.size:
            return cls(times[0], 1.0)
        usual = gaps[gaps < gaps.min() * (1 + 2 * _ROUNDING)].mean()
        even = elapsed[-1] / np.rint(gaps / usual).sum()
        is_even = _misses(elapsed / even).max() <= _precision(times) / even <= _ROUNDING
        return cls(times[0], float(even if is_even else gaps.min()), day)

    def steps(self, times: np.ndarray) -> np.ndarray:
        """The steps since the origin."""
        if self.daily:
            times = _in_whole_days(times, self.origin)
        if times.dtype.kind != "M":
            elapsed = times - self.origin
        elif self.day is None:
            elapsed = (times - self.origin) / _DAY
        else:
            elapsed = _in_months(times, self.day) - _in_months(np.array(self.origin), self.day)
        return elapsed / self.step

    def __str__(self) -> str:
        unit = "month" if self.day is not None else "day" * isinstance(self.origin, np.datetime64)
        return f"{self.step:.6g} {unit}{'s' * (unit != '' and self.step != 1)}".strip()


class Times:
    """The distinct times of a series, in their order."""

    def __init__(self, name: str, levels: np.ndarray, clock: Clock) -> None:
        self.name, self.levels = name, levels
        self.clock, self.phase = clock, clock.steps(levels)
        self.steps = np.round(self.phase - self.phase[0], 9)

    def whole_steps(self) -> np.ndarray:
        off = _misses(self.steps) > (_ROUNDING if self.levels.dtype.kind == "f" else 1e-6)
        if off.any():
            raise DataError(
                f"{self.name} = {self.levels[off][0]} lies {self.steps[off][0]:.4g} steps of "
                f"{self.clock} after the first time, but this series moves in whole steps. Give "
                ".over a step= that divides every gap, or use po.RandomWalk, which takes any times."
            )
        if self.steps[-1] > MOST_STEPS:
            raise DataError(
                f"{self.name!r} spans {self.steps[-1]:,.0f} steps of {self.clock}; the limit is "
                f"{MOST_STEPS:,}. Round the times, or use po.RandomWalk, which skips gaps."
            )
        return np.rint(self.steps).astype(int)


def declare_series(name: str, over: Over, memory: Memory, builder: Builder) -> None:
    """Declare the hidden unknowns of a series, and record its value at each time."""
    title = over.time.origin.text if isinstance(over.time, Column) else f"the times of {name}"
    if is_symbolic(over.time) or not np.size(over.time):
        raise ModelError(f"{name!r} needs a column of numbers or dates in .over().")
    if not np.ndim(over.time) and not isinstance(over.time, Column):
        raise ModelError(f"{name!r} needs times in .over(), such as np.arange({over.time}).")
    present = np.unique(column := as_times(title, over.time))
    known, clock = memory.recall("times", lambda: (present, Clock.of(present, over.step)))
    if (known.dtype.kind == "M") != (present.dtype.kind == "M"):
        raise DataError(f"{title!r} has times such as {known[0]} in the fit, but now {present[0]}.")
    if builder.predicting and present[0] < known[0]:
        raise DataError(
            f"{name!r} starts at {title} = {known[0]}, so it has no value at {present[0]}. To "
            "reach back, fit with a row at that time whose outcome is missing."
        )
    times = Times(title, np.union1d(known, present), Clock(*clock))
    memory.groups[title] = labels = Labels(title, times.levels)
    if not np.array_equal(column, times.levels):
        builder.unlike_rows.append(labels)
    memory.revise((times.levels, clock))

    groups = None if over.group is None else _groups(name, over.group, times, memory, builder)

    def declare(ending: str, prior: Distribution, shape: tuple[int, ...]) -> Any:
        if isinstance(prior, Path) and not _is_certain(prior.allowed, builder):
            prior = prior.unchecked(**prior.parameters | {"normalised": False})
        builder.shown_as[f"_{name}{ending}"] = name if isinstance(prior, Path) else name + ending
        if groups is None:
            return builder.declare(f"_{name}{ending}", prior, shape)
        if isinstance(prior, Path):
            found = builder.declare(f"_{name}{ending}", prior.repeated(len(groups)))
        else:
            found = builder.declare(f"_{name}{ending}", prior, groups, shape)
        return with_labels(found, [None] * found.ndim).reshape(len(groups), -1)

    for ending, values in over.series.build(times, declare).items():
        if groups is not None:
            values = np.broadcast_to(values, (len(groups), len(labels))).T
        axes = [labels] if groups is None else [labels, groups]
        builder.record(name + ending, with_labels(as_node(values), axes))
    builder.notes.append(f"A step of {name!r} is {times.clock} in {title!r}.")


def _groups(name: str, column: Any, times: Times, memory: Memory, builder: Builder) -> Labels:
    """The labels of a series per group. In a forecast, new ones follow those of the latest fit."""
    groups = labels_of_groups(name, column, None, memory, builder.predicting)
    memory.revise(groups.levels)
    size = len(groups) * len(times.levels)
    if times.steps[-1] >= GROUP_STRIDE / 2 or (
        not builder.predicting and size > _SPARSEST * len(column) + _FEW_VALUES
    ):
        raise DataError(
            f"{name!r} would have a value for each of {len(groups)} groups at each of "
            f"{len(times.levels)} times, over {times.steps[-1]:,.0f} steps, from {len(column)} "
            "rows. Round the times, so that the groups share them."
        )
    return groups


def _is_certain(condition: Any, builder: Builder) -> bool:
    """Whether a condition holds far out in the priors' supports, and so cuts off none of them."""
    if not (needed := symbols_in([condition])):
        return True
    unknowns = tuple(each for each in builder.unknowns if each.symbol in needed)
    if any(x.prior.support.discrete or is_symbolic(x.prior.leaves()) for x in unknowns):
        return False
    own = coordinates_of(Model(unknowns, ()))
    points = np.random.default_rng(0).uniform(-10, 10, (100, own.x.size))
    return bool(evaluate_draws([condition], own.constrain(points))[0].all())


def _stated_step(step: Any, is_dated: bool) -> tuple[float, bool]:
    """Its length, and whether that is in months."""
    length, in_months = np.nan, False
    if is_dated and isinstance(step, timedelta | np.timedelta64):
        step = np.timedelta64(step)
        in_months = np.datetime_data(step.dtype)[0] in ("M", "Y")
        length = step / (np.timedelta64(1, "M") if in_months else _DAY)
    elif not is_dated and np.ndim(step) == 0 and np.asarray(step).dtype.kind in "iuf":
        length = step
    if not 0 < length < np.inf:
        kind = 'timedelta, such as np.timedelta64(7, "D"),' if is_dated else "number"
        raise ModelError(f"step= needs a positive {kind} for these times, not {step!r}.")
    return float(length), in_months


def _in_whole_days(times: np.ndarray, origin: Any) -> np.ndarray:
    """Times that are an hour off the origin's time of day, moved to it."""
    nearest = origin + np.rint((times - origin) / _DAY).astype(int) * _DAY
    return np.where(abs(times - nearest) == np.timedelta64(1, "h"), nearest, times)


def _calendar(times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each time's month, the days gone by in it, and its length."""
    months = times.astype("datetime64[M]")
    first = months.astype("datetime64[D]")
    return (
        months.astype(int),
        (times - first) / _DAY,
        ((months + np.timedelta64(1, "M")) - first) / _DAY,
    )


def _in_months(times: np.ndarray, day: float) -> np.ndarray:
    months, days, lengths = _calendar(times)
    return months + (days - np.minimum(day, lengths - 1 + day % 1)) / lengths


def _day_of_month(times: np.ndarray, required: bool) -> float | None:
    """The day on which all times fall, or the last where a month is shorter."""
    days = _calendar(times)[1]
    for day in (30 + days[0] % 1, days.max()):
        if _misses(_in_months(times, day)).max() < 1e-9:
            return float(day)
    return float(days[0]) if required else None


def _precision(times: np.ndarray) -> float:
    """How far rounding, to decimals or to a kind of float, may have moved the times."""
    if times.dtype.kind != "f":
        return 0.0
    places = next((k for k in range(12) if (np.round(times, k) == times).all()), 12)
    is_single = (times.astype(np.float32) == times).all()
    return max(10.0**-places, np.abs(times).max() * (1.2e-7 if is_single else 1e-12))


def _misses(steps: np.ndarray) -> np.ndarray:
    return np.abs(steps - np.rint(steps))

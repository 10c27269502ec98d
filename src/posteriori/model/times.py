"""What `.over(time)` means: numbers or dates as labels, and as steps from the first of them."""

from __future__ import annotations

import numpy as np

from posteriori.distributions import Distribution
from posteriori.distributions.paths import GROUP_STRIDE, Path
from posteriori.distributions.series import Over
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, Operand, as_node, evaluate_draws, is_symbolic, symbols_in
from posteriori.graph.labels import with_labels
from posteriori.model.builder import Builder
from posteriori.model.clocks import EXACT, Clock, misses
from posteriori.model.columns import Column, Memory
from posteriori.model.coordinates import coordinates_of
from posteriori.model.groups import labels_of_groups
from posteriori.model.labels import Labels, as_times
from posteriori.model.model import Model

MOST_STEPS = 2_000_000
# A series per group may have this many values for each row, and a few more.
_SPARSEST, _FEW_VALUES = 20, 20_000


class Times:
    """The distinct times of a series, in their order."""

    def __init__(self, name: str, levels: np.ndarray, clock: Clock) -> None:
        self.name, self.levels = name, levels
        self.clock, self.phase = clock, clock.steps(levels)
        self.steps = np.round(self.phase - self.phase[0], 9)

    def whole_steps(self) -> np.ndarray:
        """The steps since the first time. A date that was moved counts as the nearest step."""
        phase = self.phase if self.levels.dtype.kind == "M" else self.steps
        whole = np.rint(phase).astype(int)
        off = misses(phase) > self.clock.tolerance
        if self.levels.dtype.kind == "M":  # a date that shares its step was added, not moved
            _, place, counts = np.unique(whole, return_inverse=True, return_counts=True)
            off |= (counts[place] > 1) & (misses(phase) > EXACT)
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
        return whole - whole[0]


def declare_series(name: str, over: Over, memory: Memory, builder: Builder) -> None:
    """Declare the hidden unknowns of a series, and record its value at each time."""
    title = over.time.origin.text if isinstance(over.time, Column) else f"the times of {name}"
    if is_symbolic(over.time) or not np.size(over.time):
        raise ModelError(f"{name!r} needs a column of numbers or dates in .over().")
    if not np.ndim(over.time) and not isinstance(over.time, Column):
        raise ModelError(f"{name!r} needs times in .over(), such as np.arange({over.time}).")
    zone = memory.zone_of(over.time)
    present = np.unique(column := as_times(title, over.time, zone))
    known, clock = memory.recall("times", lambda: (present, Clock.of(present, over.step, zone)))
    if (known.dtype.kind == "M") != (present.dtype.kind == "M"):
        raise DataError(f"{title!r} has times such as {known[0]} in the fit, but now {present[0]}.")
    if builder.predicting and present[0] < known[0]:
        first, earlier = zone.local(known[:1])[0], zone.local(present[:1])[0]
        raise DataError(
            f"{name!r} starts at {title} = {first}, so it has no value at {earlier}. To "
            "reach back, fit with a row at that time whose outcome is missing."
        )
    times = Times(title, np.union1d(known, present), Clock(*clock))
    memory.groups[title] = labels = Labels(title, times.levels, zone)
    if not np.array_equal(column, times.levels):
        builder.unlike_rows.append(labels)
    memory.revise((times.levels, clock))

    groups = None if over.group is None else _groups(name, over.group, times, memory, builder)

    def declare(ending: str, prior: Distribution, shape: tuple[int, ...]) -> Node:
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


def _groups(
    name: str, column: np.ndarray, times: Times, memory: Memory, builder: Builder
) -> Labels:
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


def _is_certain(condition: Operand, builder: Builder) -> bool:
    """Whether a condition holds far out in the priors' supports, and so cuts off none of them."""
    if not (needed := symbols_in([condition])):
        return True
    unknowns = tuple(x for x in builder.unknowns if x.symbol in needed)
    if any(x.prior.support.discrete or is_symbolic(x.prior.leaves()) for x in unknowns):
        return False
    own = coordinates_of(Model(unknowns, ()))
    points = np.random.default_rng(0).uniform(-10, 10, (100, own.x.size))
    return bool(evaluate_draws([condition], own.constrain(points))[0].all())

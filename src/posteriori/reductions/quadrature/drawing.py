"""Draws of the standard effects given the shared unknowns, by rejection sampling.

A group's bound on the ratio of its density to the proposal's is the highest ratio in a trial, with
a margin (Caffo, Booth and Davison 2002). Each draw of each group then has random numbers of its
own, so it is the same whatever else is asked for.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.errors import ModelError
from posteriori.graph import Node
from posteriori.methods.threads import Workers
from posteriori.reductions.quadrature.accuracy import testing_points
from posteriori.reductions.quadrature.layout import scrambled
from posteriori.reductions.quadrature.loops.routine import Task
from posteriori.reductions.quadrature.loops.workspace import Workspace, in_vectors
from posteriori.reductions.quadrature.quadrature import DistinctGroups

_SHORT_TRIAL = 96  # draws, half of them at the points that span the effects' spread
# Near a Gaussian, the ratio is almost level at its highest, so a short trial finds that. A group
# with a higher ratio, for each of its effects, may have a spike or a shoulder.
_HIGHEST_SMOOTH_RATIO = 2.0
_LONG_TRIAL = 1024  # draws
_ROUNDS_OF_A_LONG_TRIAL = 4  # a higher bound brings more proposals
_MARGIN = 1.08
# Instructions. A job must repay its set-up, and end soon enough for Ctrl-C to be seen.
_SHORTEST_JOB = 6_000_000
_LONGEST_JOB = 300_000_000
_SHARED_JOBS = 12  # so that threads end at about the same time


class _SomeGroups(NamedTuple):
    """The slots of a workspace's effects, and the first slot of each of its groups."""

    workspace: Workspace
    slots: IntArray
    first_slots: IntArray


class StandardDraws:
    """Draws of the standard effects z, one for each row of arguments in `points`.

    `orders` are those of the rules, by which an outer group's density is found.
    """

    def __init__(
        self, groups: DistinctGroups, orders: IntArray, points: FloatArray, seed: int
    ) -> None:
        self.groups, self.orders, self.nesting = groups, orders, groups.rows.nesting
        self.count, self.seed = len(points), seed
        rng = np.random.default_rng(seed)
        self._points = _with_keys(points, rng)
        testing = np.tile(testing_points(groups.rows, points), (_SHORT_TRIAL // 2 // LANES, 1))
        short = np.vstack([testing, _evenly(points, _SHORT_TRIAL // 2)])
        self._short_trial = in_vectors(_with_keys(short, rng))
        self._long_trial = in_vectors(_with_keys(_evenly(points, _LONG_TRIAL), rng))
        # A draw of a group costs about as much as its integral.
        of_integrals = groups.costs.with_rules(groups.rules(orders, groups.outermost))
        self._cost = of_integrals * len(groups.rows.order) / len(groups.layout.rows)
        # What the trials have found, for each slot; a group's bound is in its first.
        self._modes, self._bounds = np.zeros((2, self._first_slots[-1]))

    def elements(
        self, wanted: dict[Node, IntArray], draws: IntArray, threads: int | None
    ) -> dict[Node, FloatArray]:
        """For some flat positions of each array, these draws, shaped (position, draw)."""
        slots = {array: self._slots[array][positions] for array, positions in wanted.items()}
        drawn: dict[Node, FloatArray] = {
            array: np.empty((len(found), len(draws))) for array, found in slots.items()
        }
        outermost = {array: self._outermost[found] for array, found in slots.items()}
        groups = np.unique(np.concatenate([found[found >= 0] for found in outermost.values()]))
        points = in_vectors(self._points[draws])

        def fill(part: IntArray) -> None:
            own_slots, vectors = self._of_groups(part, points)
            order = np.argsort(own_slots)
            for array, found in slots.items():
                inside = (outermost[array] >= part[0]) & (outermost[array] <= part[-1])
                places = order[np.searchsorted(own_slots, found[inside], sorter=order)]
                by_element = vectors.transpose(1, 0, 2)[places].reshape(-1, len(vectors) * LANES)
                drawn[array][inside] = by_element[:, : len(draws)]

        share = len(groups) / self.nesting.factors[0].groups
        instructions = self._cost * share * len(points) * LANES
        jobs = min(len(groups), _job_count(instructions, threads))
        parts = np.array_split(groups, jobs) if jobs and len(draws) else []
        with Workers(threads) as workers:
            workers.run([partial(fill, part) for part in parts], instructions)
        for array, found in slots.items():
            for place in np.flatnonzero(found < 0):  # no row uses it, so it keeps its prior
                key = [self.seed, list(self._slots).index(array), wanted[array][place]]
                drawn[array][place] = np.random.default_rng(key).standard_normal(self.count)[draws]
        return drawn

    @cached_property
    def _first_slots(self) -> IntArray:
        """Slots number the effects: level by level, then by a group's code, then within it."""
        sizes = (factor.groups * len(factor.coordinates) for factor in self.nesting.factors)
        return np.cumsum([0, *sizes])

    @cached_property
    def _slots(self) -> dict[Node, IntArray]:
        """The slot of each element of each array, or -1."""
        slots = {array: np.full(array.size, -1) for array in self.nesting.standard.values()}
        for factor, first in zip(self.nesting.factors, self._first_slots, strict=False):
            for k, coordinate in enumerate(factor.coordinates):
                array, positions = self.nesting.term.effects[coordinate]
                slots[array][positions] = first + factor.codes * len(factor.coordinates) + k
        return slots

    @cached_property
    def _outermost(self) -> IntArray:
        """The code of the outermost group of each slot, and a last -1."""
        factors, parts = self.nesting.factors, []
        for factor in factors:
            codes = np.empty(factor.groups, int)
            codes[factor.codes] = factors[0].codes
            parts.append(np.repeat(codes, len(factor.coordinates)))
        return np.concatenate([*parts, [-1]])

    def _of_groups(self, codes: IntArray, points: FloatArray) -> tuple[IntArray, FloatArray]:
        """The slots within some outermost groups, and their draws shaped (vector, slot, lane)."""
        some = self._prepared(codes)
        has_rejection = len(self.nesting.factors) > self.groups.on_a_lattice
        if has_rejection and not self._bounds[some.first_slots].all():
            self._modes[some.slots], self._bounds[some.first_slots] = self._trial(some)
        some.workspace.first_modes[:] = self._modes[some.slots, None]
        some.workspace.bounds[:] = self._bounds[some.first_slots]
        draws = some.workspace.run(points)
        if np.isnan(draws.sum()):
            names = " and ".join(repr(effect.unknown.name) for effect in self.nesting.standard)
            raise ModelError(
                f"The effects {names} cannot be drawn given the other unknowns, since those of "
                'some group are far from normal. Fit the model with method="nuts".'
            )
        return some.slots, draws

    def _prepared(self, codes: IntArray) -> _SomeGroups:
        layout, columns = self.groups.rows.of_groups(codes), self.groups.representatives[codes]
        rules = self.groups.rules(self.orders, [columns[at] for at in layout.outermost])
        workspace = Workspace(self.groups.job(Task.DRAW, layout, rules))
        tables = [
            first + level.codes[:, None] * size + np.arange(size)
            for level, size, first in zip(
                layout.levels, self.nesting.dimensions, self._first_slots, strict=False
            )
        ]
        first_slots = np.concatenate([table[:, 0] for table in tables])
        workspace.keys[:] = scrambled(scrambled(first_slots.view(np.uint64)) + np.uint64(self.seed))
        return _SomeGroups(workspace, np.concatenate(tables, axis=None), first_slots)

    def _trial(self, some: _SomeGroups) -> tuple[FloatArray, FloatArray]:
        """Where the searches should begin, and the bounds."""
        workspace = some.workspace
        workspace.bounds[:] = 1.0  # the ratio at the mode
        workspace.run(self._short_trial[-1:])
        modes = workspace.modes.mean(axis=1)
        workspace.first_modes[:] = modes[:, None]
        bounds = _bounds_after(workspace, self._short_trial[:-1])

        outermost = self._outermost[some.first_slots]
        is_rough = bounds > _HIGHEST_SMOOTH_RATIO ** max(self.nesting.dimensions)
        if is_rough.any():
            codes = np.unique(outermost[is_rough])
            rough, inside = self._prepared(codes).workspace, np.isin(outermost, codes)
            rough.first_modes[:] = modes[np.isin(self._outermost[some.slots], codes), None]
            rough.bounds[:] = bounds[inside]
            for points in np.array_split(self._long_trial, _ROUNDS_OF_A_LONG_TRIAL):
                bounds[inside] = _bounds_after(rough, points)
        return modes, bounds


def _job_count(instructions: float, threads: int | None) -> int:
    for_threads = 1 if threads == 1 else min(instructions // _SHORTEST_JOB, _SHARED_JOBS)
    return int(max(for_threads, instructions // _LONGEST_JOB + 1))


def _bounds_after(workspace: Workspace, points: FloatArray) -> FloatArray:
    """Draw at the points, and raise the workspace's bounds above the ratios that it has met."""
    workspace.run(points)
    np.maximum(workspace.bounds, _MARGIN * workspace.ratios.max(axis=1), out=workspace.bounds)
    return workspace.bounds.copy()


def _with_keys(points: FloatArray, rng: np.random.Generator) -> FloatArray:
    """The rows with a first column of random bits, which are never those of a NaN."""
    return np.column_stack([rng.integers(2**62, size=len(points)).view(float), points])


def _evenly(points: FloatArray, count: int) -> FloatArray:
    return points[np.linspace(0, len(points) - 1, count).astype(int)]

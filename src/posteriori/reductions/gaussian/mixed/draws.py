"""Drawing a mixed model's effects, each draw from the exact factor at its own point.

The later effects are drawn first. Given those as x, a group of the first factor has

    b = T (noise z - T'R'C x),    T = Λ L'⁻¹,    L L' = I + Λ'R'R Λ.

Each z follows from the draw's key and the effect's position, so any part can be drawn by itself.
Saved fits rely on that, so the positions and the order of elimination are part of their format.
"""

import math
from functools import partial

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.methods.threads import Workers
from posteriori.reductions.analysis.linear import Regressor
from posteriori.reductions.gaussian.factors import GroupingFactor
from posteriori.reductions.gaussian.mixed.program import Cells, Program, table_for
from posteriori.reductions.gaussian.mixed.system import MixedSystem

_GROUPS_AT_ONCE = 512  # of the first factor; their cells then stay in a core's cache
_INSTRUCTIONS_PER_JOB = 20_000_000  # a few milliseconds, so that threads share the work evenly


class MixedDraws:
    """The effects as they enter the mean, at rows of points that each have a random key."""

    def __init__(
        self, system: MixedSystem, points: FloatArray, keys: FloatArray, workers: Workers
    ) -> None:
        self.system, self.count = system, len(points)
        levels = system.levels
        # A table's rows are a point, its key, the dense columns' values and the outer effects.
        self._key_row = system.point_size
        height = self._key_row + 1 + levels.dense_effects + levels.given
        # For each front, the rows of its columns
        self._rows = [np.arange(self._key_row + 1, height)[None]]
        for factor, parents in zip(levels.nested[:0:-1], levels.parents[:0:-1], strict=True):
            own = height + np.arange(factor.size).reshape(factor.levels, -1)
            self._rows.insert(0, np.hstack([own, self._rows[0][parents]]))
            height += factor.size
        self._table = table = table_for(height, self.count)
        table[: self._key_row, : self.count], table[self._key_row, : self.count] = points.T, keys

        program = self._later_program()
        step = LANES * math.ceil(_INSTRUCTIONS_PER_JOB / (LANES * program.cost))
        parts = [slice(start, start + step) for start in range(0, self.count, step)]
        jobs = [partial(program.run, table, table, part) for part in parts]
        workers.run(jobs, program.cost * self.count if len(jobs) > 1 else 0)

    def _later_program(self) -> Program:
        program, system, levels = Program(), self.system, self.system.levels
        scales = system.scales(program)
        fronts, _, given, explained = system.factor(program, scales)
        rows = np.arange(self._key_row + 1, len(self._table))
        x = self._noise(program, scales.noise, levels.nested[0].size + rows)
        count = len(explained)
        x[count : count + len(given)] = given
        program.add(x[:count], 1.0, explained)
        program.substitute_back(fronts[-1][0, :count, :count], x[:count])
        for k in reversed(range(len(fronts) - 1)):
            columns = fronts[k][..., : levels.nested[k + 1].per_group]
            program.substitute_back(columns, x[self._rows[k] - rows[0]])
        program.write(rows, x)
        return program

    def _noise(self, program: Program, noise: Cells, positions: IntArray) -> Cells:
        normals = program.normals(program.read(np.array(self._key_row)), positions)
        program.multiply(normals, noise)
        return normals

    def later(self) -> dict[Regressor, FloatArray]:
        """All effects but the first factor's, shaped (..., draw)."""
        levels, table = self.system.levels, self._table[:, : self.count]
        found: dict[Regressor, FloatArray] = {}
        for factor, rows in zip(levels.nested[1:], self._rows, strict=False):
            found |= by_regressor(factor, table[rows[0, 0] : rows[0, 0] + factor.size].copy())
        start = self._key_row + 1
        for factor in levels.crossed:
            found |= by_regressor(factor, table[start : start + factor.size].copy())
            start += factor.size
        change = self.system.statistics.conditioned.change
        shared = change @ table[start : start + len(change)]
        for regressor in [*levels.fixed, *levels.varying]:
            own, shared = shared[: regressor.node.size], shared[regressor.node.size :]
            found[regressor] = own.reshape(*regressor.node.shape, self.count)
        return found

    def of_groups(self, groups: IntArray, draws: IntArray | None, workers: Workers) -> FloatArray:
        """The effects of distinct groups of the first factor, shaped (group × effect, draw)."""
        per_group, step = self.system.levels.nested[0].per_group, _GROUPS_AT_ONCE
        draws = np.arange(self.count) if draws is None else draws
        table = table_for(len(groups) * per_group, len(draws))

        def fill(start: int) -> None:
            program, rows = self._groups_program(groups[start : start + step])
            inputs = table_for(len(rows), len(draws))
            inputs[:, : len(draws)] = self._table[rows].take(draws, axis=1)
            program.run(inputs, table[start * per_group :])

        jobs = [partial(fill, start) for start in range(0, len(groups), step)]
        workers.run(jobs, _INSTRUCTIONS_PER_JOB * (len(jobs) - 1))
        return table[:, : len(draws)]

    def _groups_program(self, groups: IntArray) -> tuple[Program, IntArray]:
        """Also gives the rows of the table that are its inputs."""
        program, system = Program(), self.system
        scales = system.scales(program)
        kinds, kind = np.unique(system.kind[groups], return_inverse=True)
        own, links, _, _ = system.statistics
        root, q = scales.relative[system.nested_roots[0]], own.shape[1]
        spread = program.posterior_roots(own[system.examples[kinds]], root)[kind]

        parents, parent = np.unique(system.levels.parents[0][groups], return_inverse=True)
        rows, row = np.unique(self._rows[0][parents], return_inverse=True)
        of_parents = program.read(self._key_row + 1 + np.arange(len(rows)))
        x = of_parents[row.reshape(len(parents), -1)[parent]]
        products, effects = program.zeros(2, len(groups), q)  # R'C x, and b
        # Column by column, so that no term waits for the one before it
        program.add(products, (links[groups].mT @ own[groups]).swapaxes(0, 1), x.T[..., None])
        standard = self._noise(program, scales.noise, groups[:, None] * q + np.arange(q))
        program.subtract_products(standard[:, None], spread, products[..., None])
        program.add_products(effects[:, None], spread.mT, standard[..., None])
        program.write(np.arange(effects.size), effects.ravel())
        return program, np.r_[: self._key_row + 1, rows]


def by_regressor(factor: GroupingFactor, table: FloatArray) -> dict[Regressor, FloatArray]:
    """Views of a factor's effects, shaped (..., draw), from rows that go group by group."""
    by_group, found, start = table.reshape(factor.levels, factor.per_group, -1), {}, 0
    for regressor in factor.regressors:
        stop = start + regressor.node.size // factor.levels
        found[regressor] = by_group[:, start:stop].reshape(*regressor.node.shape, -1)
        start = stop
    return found

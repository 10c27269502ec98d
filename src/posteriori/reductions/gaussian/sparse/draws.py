"""Drawing the effects at thousands of points, with far fewer factorisations.

Points that lie close together share the factor of their mean precision P₀. For a point with the
precision P, B = P₀⁻¹P has its eigenvalues in a known narrow interval about 1. With m₀ the mean and
x₀ a deviation drawn under P₀,

    x = m₀ + B⁻¹ P₀⁻¹(b - P m₀) + B^(-1/2) x₀

is a draw under P. Both powers of B are Chebyshev series, of which each term takes one solve, and
many points are solved for together. A point that is alone gets its own factor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import sparse

from posteriori.arrays import FloatArray, IntArray
from posteriori.methods.threads import Workers
from posteriori.reductions.gaussian.sparse.system import SparseSystem
from posteriori.sparse import Factor

# The most by which the series may miss any combination's sd, relative to it. The Monte Carlo error
# of 4,000 independent draws is a hundred times as large.
TOLERANCE = 1e-4
# Points in a batch: enough for vector instructions, while the batch's arrays stay small.
_FEWEST_TOGETHER = 16
_MOST_TOGETHER = 128
_BATCH_NUMBERS = 60_000
# Terms of a series. A point that needs more gets its own factor.
_HIGHEST_DEGREE = 24
# The solves and products of a draw, beside the terms of the series
_FURTHER_SOLVES = 1.5

# Takes the positions of some points, and their draws of x as columns.
Keep = Callable[[IntArray, FloatArray], None]


class _Cluster(NamedTuple):
    """Some points, the bounds on their eigenvalues, and about the nanoseconds of their draws."""

    members: IntArray
    low: FloatArray
    high: FloatArray
    degrees: IntArray
    cost: float


def draw_effects(
    system: SparseSystem,
    arguments: FloatArray,
    keep: Keep,
    rng: np.random.Generator,
    workers: Workers,
) -> None:
    """A draw of x for each row of arguments. The draws do not depend on the threads."""
    sampler = _Sampler(system, arguments)
    clusters = list(sampler.clusters())
    seeds = rng.integers(2**63, size=len(clusters))
    jobs = [partial(sampler.draw, *pair, keep) for pair in zip(clusters, seeds, strict=True)]
    workers.run(jobs, sum(cluster.cost for cluster in clusters), sampler.stop)


class _Sampler:
    def __init__(self, system: SparseSystem, arguments: FloatArray) -> None:
        self.system, self.is_stopped = system, False
        self.weights = arguments[:, : system.weight_count]
        self.given = -arguments[:, system.weight_count :]
        self.given[:, -1] = 1.0
        self.alone_cost = system.factor_cost + 4 * system.solve_cost
        self.together = int(
            np.clip(_BATCH_NUMBERS // system.design.size, _FEWEST_TOGETHER, _MOST_TOGETHER)
        )
        # For each prior, the matrices that bound it, shaped (point, matrix, row, column)
        self.bounds = [
            (self.weights[:, span] @ own.reading).reshape(len(arguments), -1, own.order, own.order)
            for own, span in zip(system.comparisons, system.weight_spans, strict=True)
            if own is not None
        ]
        self.product = _Product(system)

    def stop(self) -> None:
        self.is_stopped = True

    def clusters(self) -> Iterator[_Cluster]:
        """All points, halved along their widest log weight for as long as that saves time."""
        everyone = np.arange(len(self.weights))
        if len(self.bounds) < len(self.system.comparisons):
            for members in np.array_split(everyone, -(-len(everyone) // self.together)):
                ones, beyond = np.ones(len(members)), np.full(len(members), _HIGHEST_DEGREE + 1)
                yield _Cluster(members, ones, ones, beyond, len(members) * self.alone_cost)
            return
        diagonals = (x.diagonal(axis1=2, axis2=3).reshape(len(x), -1) for x in self.bounds)
        logs = np.log(np.hstack(list(diagonals)))
        pending = [self._cluster(everyone)]
        while pending:
            cluster = pending.pop()
            members = cluster.members
            if len(members) >= 2 * _FEWEST_TOGETHER:
                ranked = members[logs[members, logs[members].var(axis=0).argmax()].argsort()]
                halves = [self._cluster(half) for half in np.array_split(ranked, 2)]
                is_large = len(members) > len(everyone) / 8  # threads need several jobs
                if is_large or halves[0].cost + halves[1].cost < cluster.cost:
                    pending += halves
                    continue
            yield cluster

    def _cluster(self, members: IntArray) -> _Cluster:
        ratios = np.hstack([_relative_eigenvalues(x[members]) for x in self.bounds])
        low, high = np.maximum(ratios.min(axis=1), 1e-300), ratios.max(axis=1)
        rate = (np.sqrt(high) - np.sqrt(low)) / (np.sqrt(high) + np.sqrt(low))
        # The mean may move by this many sds, and its series must be that much more accurate.
        shift = np.maximum(1.0, 2 * rate * np.sqrt(self.system.design.size))
        with np.errstate(divide="ignore"):
            terms = np.log(TOLERANCE / (2 * shift)) / np.log(np.minimum(rate, 0.999))
        degrees = np.maximum(np.ceil(terms).astype(int) - 1, 0)
        costs = (degrees + _FURTHER_SOLVES) * self.system.solve_cost
        degrees[costs > self.alone_cost] = _HIGHEST_DEGREE + 1
        costs[degrees > _HIGHEST_DEGREE] = self.alone_cost
        batches = 1 + len(members) // self.together
        cost = self.alone_cost + costs.sum() + batches * 60_000 * np.median(degrees + 2)
        return _Cluster(members, low, high, degrees, float(cost))

    def draw(self, cluster: _Cluster, seed: int, keep: Keep) -> None:
        rng = np.random.Generator(np.random.SFC64(seed))
        system, members = self.system, cluster.members
        is_alone = cluster.degrees > _HIGHEST_DEGREE
        for point in members[is_alone]:
            if self.is_stopped:
                return
            factor, mean = self._conditional(self.weights[point], self.given[point])
            deviation = factor.correlate(rng.standard_normal(system.design.size))
            keep(np.array([point]), (mean + deviation)[:, None])
        shared = np.flatnonzero(~is_alone)
        if not shared.size:
            return
        anchor = self._conditional(self.weights[members].mean(0), self.given[members].mean(0))
        shared = shared[np.argsort(cluster.degrees[shared], kind="stable")]
        for batch in np.array_split(shared, -(-len(shared) // self.together)):
            if self.is_stopped:
                return
            noise = rng.standard_normal((system.design.size, len(batch)))
            series = _Series(cluster.low[batch], cluster.high[batch], cluster.degrees[batch].max())
            keep(members[batch], self._by_series(members[batch], series, *anchor, noise))

    def _conditional(self, weights: FloatArray, given: FloatArray) -> tuple[Factor, FloatArray]:
        factor = self.system.factor(weights)
        return factor, factor.solve(self.system.products(weights[0], given))

    def _by_series(
        self, points: IntArray, series: _Series, factor: Factor, mean: FloatArray, z: FloatArray
    ) -> FloatArray:
        """Clenshaw's recurrence for Σ T_k(S) (c_k P₀⁻¹r + d_k x₀), with S = (B - middle)/radius."""
        weights = self.weights[points].T
        residual = self.system.products(weights[0], self.given[points].T)
        residual -= self.product.of_vector(mean, weights)
        deviation = factor.correlate(z)
        later = latest = None
        for k in reversed(range(len(series.inverse))):
            step = (2 if k else 1) / series.radius
            right_side = residual * series.inverse[k]
            if latest is not None:
                right_side += self.product.of_columns(latest, weights * step)
            term = factor.solve(right_side)
            term += deviation * series.inverse_root[k]
            if latest is not None:
                term -= latest * (step * series.middle)
            if later is not None:
                term -= later
            later, latest = latest, term
        assert latest is not None
        latest += mean[:, None]
        return latest


class _Series:
    """The Chebyshev coefficients of 1/t and 1/√t on each point's interval, shaped (term, point)."""

    def __init__(self, low: FloatArray, high: FloatArray, degree: int) -> None:
        self.middle = (high + low) / 2
        self.radius = np.maximum((high - low) / 2, TOLERANCE * self.middle)
        nodes = chebpts1(2 * degree + 4)
        projection = chebvander(nodes, degree).T * (2 / len(nodes))
        projection[0] /= 2
        inverses = 1 / (self.middle + self.radius * nodes[:, None])
        self.inverse, self.inverse_root = projection @ inverses, projection @ np.sqrt(inverses)


class _Product:
    """P times a vector, for each column of weights."""

    def __init__(self, system: SparseSystem) -> None:
        entries, size = system.entries, system.design.size
        is_mirrored = entries.rows != entries.columns
        rows = np.r_[entries.rows, entries.columns[is_mirrored]].astype(np.int64)
        columns = np.r_[entries.columns, entries.rows[is_mirrored]]
        values = np.r_[entries.coefficients, entries.coefficients[is_mirrored]]
        which = np.r_[entries.which, entries.which[is_mirrored]]
        of_rows = which == 0
        shape = (size, size)
        self.gram = sparse.csr_array((values[of_rows], (rows[of_rows], columns[of_rows])), shape)
        # The priors have a row for each pair of an element and a weight, which are then added up.
        pairs, pair = np.unique((rows * system.weight_count + which)[~of_rows], return_inverse=True)
        elements, self.which = np.divmod(pairs, system.weight_count)
        self.priors = sparse.csr_array(
            (values[~of_rows], (pair, columns[~of_rows])), (len(pairs), size)
        )
        self.adding = sparse.csr_array(
            (np.ones(len(pairs)), (elements, np.arange(len(pairs)))), (size, len(pairs))
        )
        self.is_one_to_one = np.array_equal(elements, np.arange(size))

    def of_columns(self, x: FloatArray, weights: FloatArray) -> FloatArray:
        """For a vector of its own in each column of x."""
        product, parts = self.gram @ x, self.priors @ x
        product *= weights[0]
        parts *= weights[self.which]
        product += parts if self.is_one_to_one else self.adding @ parts
        return product

    def of_vector(self, x: FloatArray, weights: FloatArray) -> FloatArray:
        """For one vector."""
        parts = (self.priors @ x)[:, None] * weights[self.which]
        return np.outer(self.gram @ x, weights[0]) + (
            parts if self.is_one_to_one else self.adding @ parts
        )


def _relative_eigenvalues(matrices: FloatArray) -> FloatArray:
    """Those of each point's matrices against their means, in a row for each point."""
    mean = matrices.mean(axis=0)
    if matrices.shape[-1] == 1:
        return (matrices / mean).reshape(len(matrices), -1)
    whitening = np.linalg.inv(np.linalg.cholesky(mean))
    return np.linalg.eigvalsh(whitening @ matrices @ whitening.mT).reshape(len(matrices), -1)

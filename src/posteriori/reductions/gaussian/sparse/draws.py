"""Drawing the effects at thousands of points, with far fewer factorisations.

Points that lie close together share the factor of their mean precision P₀. A point's own is
P = s (P₀ + Δ), where s is the ratio of the noise's precisions and Δ has only the priors' entries.
B = I + P₀⁻¹Δ has its eigenvalues in a known narrow interval about 1. With m₀ the mean and x₀ a
deviation drawn under P₀, and r = (b - P m₀) / s,

    x = m₀ + B⁻¹ P₀⁻¹r + (s B)^(-1/2) x₀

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
from posteriori.reductions.restoring import standard_normals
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
_STEP_COST = 60_000  # nanoseconds of Python in each term of a batch
# What a draw of degree 0 costs, in solves
_FURTHER_SOLVES = 1.3

# Takes the positions of some points, and their draws of x as columns.
Keep = Callable[[IntArray, FloatArray], None]


class _Cluster(NamedTuple):
    """Some points, the bounds on their eigenvalues, and about the nanoseconds of their draws."""

    members: IntArray
    low: FloatArray
    high: FloatArray
    degrees: IntArray
    cost: float


class _Anchor(NamedTuple):
    """The point whose factor a cluster shares, as columns. Its mean is in the factor's order."""

    weights: FloatArray
    given: FloatArray
    factor: Factor
    mean: FloatArray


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
        self.priors = _Priors(system)
        # b is these columns times w₀γ and γ.
        units = np.eye(self.given.shape[1])
        of_prior = system.products(0.0, units)
        self.products = np.zeros((len(system.pattern.ranks), 2 * len(units)))
        in_order = system.pattern.ranks[: system.design.size]
        self.products[in_order] = np.hstack([system.row_products, of_prior])

    def stop(self) -> None:
        self.is_stopped = True

    def clusters(self) -> Iterator[_Cluster]:
        """All points, halved along their widest log weight for as long as that saves time."""
        everyone = np.arange(len(self.weights))
        members: IntArray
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
            if len(members) > max(self.together, 2 * _FEWEST_TOGETHER):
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
        cost = self.alone_cost + costs.sum() + batches * _STEP_COST * (degrees[0] + 2)
        return _Cluster(members, low, high, degrees, float(cost))

    def draw(self, cluster: _Cluster, seed: int, keep: Keep) -> None:
        rng = np.random.Generator(np.random.SFC64(seed))
        members, is_alone = cluster.members, cluster.degrees > _HIGHEST_DEGREE
        for point in members[is_alone]:
            if self.is_stopped:
                return
            keep(np.array([point]), self._alone(point, rng))
        shared = np.flatnonzero(~is_alone)
        if not shared.size:
            return
        anchor = self._anchor(self.weights[members].mean(0), self.given[members].mean(0))
        shared = shared[np.argsort(cluster.degrees[shared], kind="stable")]
        for batch in np.array_split(shared, -(-len(shared) // self.together)):
            if self.is_stopped:
                return
            noise = standard_normals(int(rng.integers(2**63)), (len(anchor.mean), len(batch)))
            keep(members[batch], self._by_series(cluster, batch, anchor, noise))

    def _alone(self, point: int, rng: np.random.Generator) -> FloatArray:
        weights = self.weights[point]
        factor = self.system.factor(weights)
        x = factor.in_order(self.system.products(weights[0], self.given[point]))
        z = rng.standard_normal(x.shape)
        factor.forward(x)
        factor.balance(z)
        x += z
        factor.backward(x)
        return factor.as_stated(x)

    def _anchor(self, weights: FloatArray, given: FloatArray) -> _Anchor:
        factor = self.system.factor(weights)
        mean = factor.in_order(self.system.products(weights[0], given))
        factor.forward(mean)
        factor.backward(mean)
        return _Anchor(weights[:, None], given[:, None], factor, mean)

    def _by_series(
        self, cluster: _Cluster, batch: IntArray, anchor: _Anchor, z: FloatArray
    ) -> FloatArray:
        """Draws for some of a cluster's members, from noise in the order of elimination.

        This is Clenshaw's recurrence for Σ T_k(S) (c_k P₀⁻¹r + d_k x₀), S = (B - middle) / radius.
        """
        points, factor = cluster.members[batch], anchor.factor
        scale = self.weights[points, 0] / anchor.weights[0]
        changes = self.weights[points].T / scale - anchor.weights
        low, high = cluster.low[batch] / scale, cluster.high[batch] / scale
        series = _Series(low, high, cluster.degrees[batch].max())
        given = self.given[points].T
        given_changes = anchor.weights[0] * (given - anchor.given), given / scale - anchor.given
        residual = self.products @ np.vstack(given_changes)
        residual -= self.priors.times(anchor.mean, changes)
        factor.balance(z)
        later = latest = None
        for k in reversed(range(len(series.inverse))):
            step = (2 if k else 1) / series.radius
            term = residual * series.inverse[k]
            if latest is not None:
                term += self.priors.times(latest, changes * step)
            factor.forward(term)
            term += z * (series.inverse_root[k] / np.sqrt(scale))
            factor.backward(term)
            if latest is not None:
                term += latest * (step * (1 - series.middle))
            if later is not None:
                term -= later
            later, latest = latest, term
        assert latest is not None
        latest += anchor.mean
        return factor.as_stated(latest)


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


class _Priors:
    """The priors' share of P, in the order of elimination.

    It has a row for each pair of an element and a weight, and those of one element are added up.
    """

    def __init__(self, system: SparseSystem) -> None:
        ranks, size = system.pattern.ranks, len(system.pattern.ranks)
        rows, columns, values, which = (x[system.entries.which > 0] for x in system.entries)
        is_mirrored = rows != columns
        rows, columns = np.r_[rows, columns[is_mirrored]], np.r_[columns, rows[is_mirrored]]
        values, which = np.r_[values, values[is_mirrored]], np.r_[which, which[is_mirrored]]
        pairs, pair = np.unique(ranks[rows] * system.weight_count + which, return_inverse=True)
        elements, self.which = np.divmod(pairs, system.weight_count)
        self.adding: sparse.csr_array | None = None
        if len(np.unique(elements)) == len(pairs):  # one weight for each element, at most
            pair, own = elements[pair], np.zeros(size, int)
            own[elements] = self.which
            self.which = own
        else:
            entries = (np.ones(len(pairs)), (elements, np.arange(len(pairs))))
            self.adding = sparse.csr_array(entries, (size, len(pairs)))
        self.matrix = sparse.csr_array((values, (pair, ranks[columns])), (len(self.which), size))

    def times(self, x: FloatArray, weights: FloatArray) -> FloatArray:
        """The product with one column, or with one for each column of weights."""
        parts = weights[self.which]
        parts *= self.matrix @ x
        return parts if self.adding is None else self.adding @ parts


def _relative_eigenvalues(matrices: FloatArray) -> FloatArray:
    """Those of each point's matrices against their means, in a row for each point."""
    mean = matrices.mean(axis=0)
    if matrices.shape[-1] == 1:
        return (matrices / mean).reshape(len(matrices), -1)
    whitening = np.linalg.inv(np.linalg.cholesky(mean))
    return np.linalg.eigvalsh(whitening @ matrices @ whitening.mT).reshape(len(matrices), -1)

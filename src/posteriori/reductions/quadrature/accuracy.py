"""How many nodes each group needs, and how far the integrals are off with those that it has."""

from functools import partial
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.lanes import LANES
from posteriori.graph import topological
from posteriori.methods.threads import Workers
from posteriori.reductions.quadrature.layout import SortedRows
from posteriori.reductions.quadrature.quadrature import DistinctGroups, Quadrature

# Nodes along an axis, from which each group's are chosen
_LADDER = (3, 5, 7, 10, 14, 20, 28, 40, 56, 80, 112)
_LADDER_OF_LATTICES = (13, 17, 22, 29, 38, 50, 66, 88, 120, 160, 220, 300, 420)
_MOST_NODES = 800  # of one group's product rule
# Before anything is known of the posterior, by the effects of all levels together
_FIRST_ORDERS = {1: 7, 2: 5, 3: 3}
# Nats, for all groups together: the range of the error between far points of the posterior
_TOLERANCE = 0.03
# An error that is the same everywhere moves only the evidence, and may be so many times larger.
_ALLOWANCE_OF_CONSTANTS = 3
# Prior sds to either side, from which the search for each mode is made again
_FAR_START = 4.0
# Quantiles of the effects' spread at which the rules are tried. The widest are hardest.
_TESTING_QUANTILES = (0.0, 0.15, 0.35, 0.55, 0.75, 0.9, 0.97, 1.0)


class Errors(NamedTuple):
    """At each point, the nats that twice the nodes add, and the most that other modes may add."""

    of_nodes: FloatArray
    of_modes: FloatArray


def first_quadrature(groups: DistinctGroups) -> Quadrature:
    """Rules that suffice to find the posterior."""
    dimensions = groups.rows.nesting.dimensions
    shape = len(dimensions), len(groups.layout.levels[0].codes)
    orders = np.full(shape, _FIRST_ORDERS[sum(dimensions)])
    if groups.binary is not None:
        orders[-1] = groups.binary.first_order
    return Quadrature(groups, orders)


def testing_points(rows: SortedRows, points: FloatArray) -> FloatArray:
    """One vector of the points, from those where the effects vary least to where they vary most."""
    term = rows.nesting.term
    products = (node for node in topological([term.expression]) if node.op == "multiply")
    factors = {arg for node in products if term.effects.keys() & node.args for arg in node.args}
    scales = [rows.place_of(lookup) for lookup in term.lookups if lookup in factors]
    sizes = np.abs(points[:, scales])
    ranks = np.round(np.multiply(_TESTING_QUANTILES, len(points) - 1)).astype(int)
    chosen = np.argsort(np.linalg.norm(sizes, axis=1), kind="stable")[ranks]
    if len(scales) > 1:  # each may be greatest at a point of its own
        greatest = sizes.argmax(axis=0)[: LANES // 2]
        chosen[1 : 1 + len(greatest)] = greatest
    return points[chosen]


def fitted_to(quadrature: Quadrature, points: FloatArray, strictness: float = 1.0) -> Quadrature:
    """The rules with as few nodes as these `LANES` points allow, and searches that start nearby."""
    groups = quadrature.groups
    budget = _TOLERANCE / strictness / groups.layout.levels[0].copies.sum() / len(quadrature.orders)
    orders, modes = quadrature.orders.copy(), quadrature.first_modes
    for depth in reversed(range(len(orders))):
        orders[depth], modes = _orders_of_level(groups, orders, depth, modes, points, budget)
    return Quadrature(groups, orders, modes)


@np.errstate(invalid="ignore")
def _orders_of_level(
    groups: DistinctGroups,
    orders: IntArray,
    depth: int,
    modes: FloatArray,
    points: FloatArray,
    budget: float,
) -> tuple[IntArray, FloatArray]:
    """Each outermost group climbs the ladder until the next rung changes its integral no more."""
    dimensions = groups.rows.nesting.dimensions
    ladder = [order for order in _LADDER if order ** dimensions[depth] <= _MOST_NODES]
    is_shared = groups.on_a_lattice and depth == len(orders) - 1
    if is_shared:
        ladder = list(_LADDER_OF_LATTICES)
    elif sum(dimensions) == 1:
        ladder = ladder[1:]  # two nodes fewer would not repay their trial
    trial, chosen = orders.copy(), np.full(orders.shape[1], ladder[0])
    trial[depth] = chosen
    before, found = Quadrature(groups, trial, modes).by_group(points)
    modes = np.nan_to_num(found.mean(axis=1, keepdims=True), posinf=0, neginf=0)
    is_climbing = np.ones(len(chosen), bool)
    for order in ladder[1:]:
        trial = np.where(is_climbing, orders, 1)
        trial[depth, is_climbing] = order
        after, _ = Quadrature(groups, trial, modes).by_group(points)
        # NaN from a lattice means that it is too coarse; from other rules, that no rule would do.
        changes = np.nan_to_num(after - before, nan=_TOLERANCE * is_shared, posinf=0, neginf=0)
        if is_shared:  # all climb together, by their mean change
            changes = np.average(changes, 0, groups.layout.levels[0].copies, keepdims=True)
        size = np.maximum(np.ptp(changes, axis=1), np.abs(changes[:, 0]) / _ALLOWANCE_OF_CONSTANTS)
        is_climbing &= size > budget
        if not is_climbing.any():
            if is_shared:  # its error rises steeply with the sd, and a rung costs little
                chosen[:] = order
            break
        chosen[is_climbing], before = order, after
    return chosen, modes


@np.errstate(all="ignore")
def errors_at(quadrature: Quadrature, points: FloatArray, workers: Workers) -> Errors:
    """What doubling the nodes changes, and what searches from far to either side find."""
    assert len(points) == LANES
    groups, orders, modes = quadrature.groups, quadrature.orders, quadrature.first_modes
    far_starts = np.resize([-_FAR_START, _FAR_START], LANES)  # to one side at each point
    trials = [
        Quadrature(groups, 2 * orders, modes),
        quadrature,
        Quadrature(groups, orders, far_starts),
    ]
    results = np.empty((len(trials), orders.shape[1], LANES))

    def run(place: int) -> None:
        results[place], _ = trials[place].by_group(points)

    jobs = [partial(run, place) for place in range(len(trials))]
    workers.run(jobs, LANES * sum(trial.cost for trial in trials))
    doubled, own, from_afar = results
    # The same mode gives the same integral, and one that holds no mass does not matter.
    missed = np.minimum(np.abs(from_afar - own), np.logaddexp(0, from_afar - own))
    copies = groups.layout.levels[0].copies
    return Errors(copies @ (doubled - own), copies @ np.nan_to_num(missed, nan=0))

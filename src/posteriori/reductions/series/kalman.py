"""Paths seen through noisy rows, as graphs whose cost is linear in the length.

A Kalman filter whitens the rows. A backward information filter, followed by a forward pass, maps
standard normal values to the paths' posterior. Both stay accurate as an sd goes to zero.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions.paths import GROUP_STRIDE
from posteriori.graph import Node, as_node, substitute, symbol
from posteriori.graph.loops import recurrence
from posteriori.graph.matrices import product
from posteriori.graph.structure import broadcast_to, scatter, take
from posteriori.model import Unknown
from posteriori.reductions.analysis.affine import Term
from posteriori.reductions.gaussian.limits import Unsuitable

# Each entry is a float, a scalar, or a stream with one value per event.
Vector = list[Any]


class Drawn(NamedTuple):
    """The paths, and their prior's log density with the log Jacobian of the map added."""

    paths: dict[Node, Node]
    log_density: Any


class Products(NamedTuple):
    """Of a design X and a response y whose rows have the covariance K: X'K⁻¹X and X'K⁻¹y.

    `squares` gives r'K⁻¹r for r = y - X @ its argument. `log_determinant` is log|K| less that of
    the noise alone.
    """

    gram: Any
    pull: Any
    squares: Callable[[Any], Any]
    log_determinant: Any


class StateSpace:
    """Paths as one state, their latest values, which changes over a sequence of events.

    At an event some paths take a step, and then at most one row sees the state.
    """

    def __init__(self, paths: dict[Unknown, Sequence[Term]], rows: int) -> None:
        self.unknowns = list(paths)
        priors = [each.prior for each in paths]
        seen = [_seen(terms, rows) for terms in paths.values()]
        pairs = list(zip(priors, seen, strict=True))
        when = np.max([np.where(at < 0, -1.0, prior.positions[at]) for prior, (at, _) in pairs], 0)
        rowless = np.setdiff1d(np.concatenate([each.positions for each in priors]), when)
        order = np.argsort(np.r_[when, rowless], kind="stable")
        times = np.r_[when, rowless][order]
        self.count, self.events = len(times), np.argsort(order)[:rows]
        self.seen, self.times, self.is_bare = seen, when, when < 0
        self.allowed = np.prod(np.concatenate([each.allowed for each in priors]))

        self.heads, self.moves, self.scales, self.loadings = [], [], [], []
        self.transition: list[dict[int, Any]] = []
        for prior, (element, weight) in pairs:
            moves = times.searchsorted(prior.positions)
            latest = moves.searchsorted(self.events, side="right") - 1
            if ((element != latest) & (element >= 0)).any():
                raise Unsuitable
            self.heads.append(len(self.transition))
            self.moves.append(moves)
            self.scales.append(self._placed(prior.scale, moves))
            # Before a path's first step its state is 0, so any loading will do.
            is_plain = (weight[latest >= 0] == 1).all()
            self.loadings.append(1.0 if is_plain else self.by_event(weight))
            self._add_transition(prior.lags, moves)
        self.size = len(self.transition)

    def by_event(self, per_row: Any) -> Node:
        """A value of each row at its event, and 0 at the others."""
        return self._placed(per_row, self.events)

    def _placed(self, values: Any, events: np.ndarray) -> Node:
        values = as_node(values)
        if values.size == 1:
            return values.reshape(()) * np.bincount(events, minlength=self.count)
        return scatter([(values, events)], (self.count,))

    def _add_transition(self, lags: Sequence[Any], moves: np.ndarray) -> None:
        head = len(self.transition)
        first = [self._placed(x, moves) if x.size > 1 else _scalar(x) for x in lags]
        rows: list[dict[int, Any]] = [{head + j: 1.0} for j in range(len(lags) - 1)]
        rows.insert(0, dict(enumerate(first, head)))
        rests = np.isin(np.arange(self.count), moves, invert=True)
        rests[: moves[0]] = rests[max(moves[-1], self.events.max()) + 1 :] = False
        if rests.any() and not (len(first) == 1 and _is(first[0], 1)):
            rows = [{j: x * ~rests for j, x in row.items()} for row in rows]
            for i, row in enumerate(rows, head):
                row[i] = row.get(i, 0.0) + rests * 1.0
        self.transition += rows

    def _forward(self, v: Vector) -> Vector:
        return [_dot(row.values(), [v[j] for j in row]) for row in self.transition]

    def _backward(self, v: Vector) -> Vector:
        return [_dot([row.get(j, 0.0) for row in self.transition], v) for j in range(self.size)]

    def _observed(self, v: Vector) -> Any:
        return _dot(self.loadings, [v[head] for head in self.heads])

    def _run(self, size: int, step: Callable[[Vector], tuple[Vector, Vector]]) -> list[Node]:
        """The outputs of a recurrence that starts from zeros."""
        states = [symbol("state", (self.count,)) for _ in range(size)]
        updates, outputs = ([as_node(x) for x in each] for each in step(list(states)))
        before = recurrence([as_node(0.0)] * size, states, updates)
        found = substitute(outputs, dict(zip(states, before, strict=True)))
        return [broadcast_to(each, (self.count,)) for each in found]

    def products(self, design: np.ndarray, response: Any, weights: Any, variance: Any) -> Products:
        """For rows whose covariance is that of the paths, plus `variance` / `weights`."""
        if (owners := self._sharing(design)) is not None:
            return self._products_by_group(design, owners, response, weights, variance)
        (*columns, white), log_determinant = self._whitened(
            [*design.T, response], weights, variance
        )
        if not columns:
            return Products(None, None, lambda _: np.sum(white * white), log_determinant)
        table = as_node(np.stack(columns))
        return Products(
            product(table, table, False, True),
            table @ white,
            lambda coefficients: np.sum((white - coefficients @ table) ** 2),
            log_determinant,
        )

    def _sharing(self, design: np.ndarray) -> np.ndarray | None:
        """For a few merged columns, whose each event is; None unless each group starts afresh.

        Columns that meet in no group, such as the groups' starts, can pass the filter as one.
        """
        if not (design.size and all(each.prior.groups for each in self.unknowns)):
            return None
        rows = np.arange(len(design))
        group = np.where(self.is_bare, -1 - rows, self.times // GROUP_STRIDE)
        names, group = np.unique(group, return_inverse=True)
        owners: list[np.ndarray] = []
        for k, column in enumerate(design.T):
            used = np.unique(group[column != 0])
            if (free := next((x for x in owners if (x[used] < 0).all()), None)) is None:
                owners.append(free := np.full(len(names), -1))
            free[used] = k
        by_event = np.full((len(owners), self.count), -1)
        by_event[:, self.events] = np.array(owners)[:, group]
        return by_event if 3 * len(owners) <= design.shape[1] else None

    def _products_by_group(
        self, design: np.ndarray, owners: np.ndarray, response: Any, weights: Any, variance: Any
    ) -> Products:
        rows, width = np.arange(len(design)), design.shape[1]
        merged = [np.where(x < 0, 0.0, design[rows, x]) for x in owners[:, self.events]]
        (*columns, white), log_determinant = self._whitened([*merged, response], weights, variance)
        pairs = list(zip(columns, np.maximum(owners, 0), strict=True))  # where no one's, it is 0
        half = scatter(
            [
                (x * y * (0.5 if x is y else 1.0), i * width + j)
                for k, (x, i) in enumerate(pairs)
                for y, j in pairs[: k + 1]
            ],
            (width, width),
        )
        return Products(
            half + half.T,
            scatter([(x * white, i) for x, i in pairs], (width,)),
            lambda values: np.sum((white - sum(take(values, i) * x for x, i in pairs)) ** 2),
            log_determinant,
        )

    def _whitened(self, columns: Vector, weights: Any, variance: Any) -> tuple[Vector, Any]:
        """Each column's surprises over their sds, by event, and the log determinant."""
        w, n = self.by_event(weights), self.size

        def covariance_step(entries: Vector) -> tuple[Vector, Vector]:
            p = _both_sides(self._forward, _symmetric(entries, n))
            for head, scale in zip(self.heads, self.scales, strict=True):
                p[head][head] = p[head][head] + scale * scale
            shared = [self._observed(row) for row in p]
            total = w * abs(self._observed(shared)) + variance
            gain = [each * w * (1 / total) for each in shared]
            if n == 1:  # the same, in half the time that each step waits for the last
                return [p[0][0] / total * variance], [total, *gain]
            left = [p[i][j] - gain[i] * shared[j] for i in range(n) for j in range(i + 1)]
            return left, [total, *gain]

        total, *gain = self._run(n * (n + 1) // 2, covariance_step)

        def mean_step(entries: Vector) -> tuple[Vector, Vector]:
            means, surprises = [], []
            for k, column in enumerate(columns):
                mean = self._forward(entries[k * n : (k + 1) * n])
                surprises.append(self.by_event(column) - self._observed(mean))
                means += [m + g * surprises[-1] for m, g in zip(mean, gain, strict=True)]
            return means, surprises

        root = np.sqrt(w) / np.sqrt(total)
        white = [each * root for each in self._run(n * len(columns), mean_step)]
        return white, np.sum(np.log(total)) - self.count * np.log(variance)

    def from_shocks(self, normals: Node) -> Node:
        """A lone path that takes a step at every event, from its standard normal shocks."""

        def step(state: Vector) -> tuple[Vector, Vector]:
            first, *rest = self._forward(state)
            latest = first + self.scales[0] * normals
            return [latest, *rest], [latest]

        return self._run(self.size, step)[0]

    def draw(self, response: Any, precision: Any, normals: Sequence[Node]) -> Drawn:
        """The paths given rows that see them with that precision, from standard normal values."""
        n = self.size
        w, pull = self.by_event(precision), self.by_event(precision * response)
        loading = dict(zip(self.heads, self.loadings, strict=True))
        entries = [symbol("state", (self.count,)) for _ in range(n * (n + 3) // 2)]
        # The later rows add -s'Ωs/2 + s'μ to the log density of the state s.
        omega, mu = _symmetric(entries[n:], n), list(entries[:n])
        for i, a in loading.items():
            mu[i] = mu[i] + pull * a
            for j, b in loading.items():
                omega[i][j] = omega[i][j] + w * a * b
        laws: list[Vector] = []
        for head, scale in zip(self.heads[::-1], self.scales[::-1], strict=True):
            shrink = 1 / (1 + scale * scale * abs(omega[head][head]))
            kept = [each * shrink for each in omega[head]]
            law = [shrink, scale * shrink * mu[head], *(scale * each for each in kept)]
            through = [scale * scale * each for each in kept]
            mu = [x * shrink if i == head else x - through[i] * mu[head] for i, x in enumerate(mu)]
            lower = [
                kept[i + j - head] if head in (i, j) else omega[i][j] - through[i] * omega[head][j]
                for i in range(n)
                for j in range(i + 1)
            ]
            omega = _symmetric(lower, n)
            laws.insert(0, law)
        omega = _both_sides(self._backward, omega)
        updates = [*self._backward(mu), *(omega[i][j] for i in range(n) for j in range(i + 1))]
        zeros = [as_node(0.0)] * len(entries)
        before = recurrence(zeros, entries, list(map(as_node, updates)), reverse=True)
        solved = dict(zip(entries, before, strict=True))
        laws = [substitute(law, solved) for law in laws]

        def forward_step(state: Vector) -> tuple[Vector, Vector]:
            state, shocks = self._forward(state), []
            for k, (shrink, mean, *slopes) in enumerate(laws):
                free = mean + np.sqrt(shrink) * self._placed(normals[k], self.moves[k])
                shocks.append(free - _dot(slopes, state))
                state[self.heads[k]] = state[self.heads[k]] + self.scales[k] * shocks[-1]
            return state, [*shocks, *(state[head] for head in self.heads)]

        found = self._run(n, forward_step)
        shocks, values = found[: len(laws)], found[len(laws) :]
        terms = sum(np.log(law[0]) - x * x for law, x in zip(laws, shocks, strict=True))
        constant = sum(map(len, self.moves)) * np.log(2 * np.pi)
        paths = zip(self.unknowns, values, self.moves, strict=True)
        return Drawn(
            {each.symbol: take(x, moves) for each, x, moves in paths},
            0.5 * (np.sum(terms) - constant),
        )


def _seen(terms: Sequence[Term], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The one element of a path that each row sees, or -1, and its weight."""
    columns = np.hstack([np.full((rows, 1), -1), *(each.columns for each in terms)])
    weights = np.hstack([np.zeros((rows, 1)), *(each.weights for each in terms)])
    element = np.where(weights != 0, columns, -1).max(1)
    if ((columns != element[:, None]) & (weights != 0)).any():
        raise Unsuitable
    return element, weights.sum(1)


def _scalar(x: Any) -> Any:
    return x.reshape(()) if type(x) is Node else float(x[0])


def _is(x: Any, number: float) -> bool:
    return type(x) is float and x == number


def _dot(a: Any, b: Any) -> Any:
    total: Any = 0.0
    for x, y in zip(a, b, strict=True):
        if _is(x, -1):
            total = total - y
        elif not (_is(x, 0) or _is(y, 0)):
            total = total + (y if _is(x, 1) else x * y)
    return total


def _symmetric(lower: Vector, n: int) -> list[Vector]:
    return [
        [lower[max(i, j) * (max(i, j) + 1) // 2 + min(i, j)] for j in range(n)] for i in range(n)
    ]


def _both_sides(times: Callable[[Vector], Vector], matrix: list[Vector]) -> list[Vector]:
    """A M A' for a symmetric M. Its two triangles are the same nodes."""
    full = [times(list(column)) for column in zip(*map(times, matrix), strict=True)]
    return _symmetric([x for i, row in enumerate(full) for x in row[: i + 1]], len(full))

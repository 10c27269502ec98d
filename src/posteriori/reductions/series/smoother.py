"""Drawing paths with a large state, in loops that are compiled once for all models.

A draw from the prior is corrected by the smoothed mean of what it misses (Durbin and Koopman 2002).
Each path keeps its latest values in a ring of slots, so that a step moves nothing.
"""

from typing import Any

import numpy as np

from posteriori.graph import as_node, evaluate_draws, symbols_in
from posteriori.methods.compiled import entry_point, helper
from posteriori.methods.threads import Workers
from posteriori.reductions.reduction import Values
from posteriori.reductions.restoring import fill_blocks, standard_normals
from posteriori.reductions.series.kalman import StateSpace

_BLOCK_NUMBERS = 200_000
# Of each value of a path: how many lags it has, its slot, and where its parameters lie
_LAGS, _SLOT, _SCALE, _FIRST_LAG = range(4)


class Smoother:
    """response = paths + design @ root @ v + noise, where v has the precision `prior`."""

    def __init__(
        self,
        space: StateSpace,
        rows: tuple[np.ndarray, Any, np.ndarray, Any],
        root: Any,
        prior: np.ndarray,
    ) -> None:
        design, response, weights, variance = rows
        paths, self.space, self.prior = [each.prior for each in space.unknowns], space, prior
        self.ends = np.cumsum([len(each.positions) for each in paths])
        parameters: list[Any] = []
        steps = []
        seen, self.loadings = (np.zeros((space.count, len(paths)), x) for x in (np.uint32, float))
        for k, (path, head) in enumerate(zip(paths, space.heads, strict=True)):
            t, order = np.arange(len(path.positions)), len(path.lags)
            rows_of_lags = max(each.size for each in path.lags)
            lags = np.stack([each * np.ones(rows_of_lags) for each in path.lags], -1).reshape(-1)
            start = sum(each.size for each in parameters)
            scale_at = start + t % path.scale.size
            lags_at = start + path.scale.size + t % rows_of_lags * order
            steps.append(np.c_[np.minimum(t, order), head + t % order, scale_at, lags_at])
            parameters += [path.scale, lags]
            element, self.loadings[space.events, k] = space.seen[k]
            seen[space.events, k] = self.ends[k] - len(t) + np.maximum(element, 0)
        root = np.eye(len(prior)) if root is None else root
        self.inputs = [*map(as_node, (np.concatenate(parameters), response, variance, root))]
        events = np.concatenate(space.moves)
        in_turn = np.argsort(events, kind="stable")
        firsts = events[in_turn].searchsorted(np.arange(space.count + 1))
        table = np.vstack(steps)
        # Unsigned positions spare the loops a test for negative ones.
        self.plan = tuple(x.astype(np.uint32) for x in (table, in_turn, firsts, table[seen, _SLOT]))
        self.seen = seen
        self.columns = np.zeros((space.count, len(prior) + 2))
        self.columns[space.events] = np.column_stack([design, 0 * weights, weights])

    def draw(
        self, values: Values, count: int, rng: np.random.Generator, workers: Workers
    ) -> list[np.ndarray]:
        """Draws of each path, and last of v, given those of the other unknowns."""
        space, used = self.space, symbols_in(self.inputs)
        table = np.empty((count, self.ends[-1] + len(self.prior)))
        width = table.shape[1] + space.count

        def fill(rows: slice, seed: int) -> None:
            out = table[rows]
            found = evaluate_draws(self.inputs, {x: values[x][rows] for x in used})
            given = tuple(np.broadcast_to(x, (len(out), *x.shape[1:])).copy() for x in found)
            known = (self.seen, space.events, self.loadings, self.columns, self.prior)
            normals = standard_normals(seed, (len(out), width))
            _draw(self.plan, known, given, space.size, normals, out)

        fill_blocks(fill, table, max(1, _BLOCK_NUMBERS // width), rng, workers)
        return np.split(table, self.ends, axis=1)


@entry_point
def _draw(plan: Any, known: Any, given: Any, size: int, normals: Any, out: Any) -> None:
    seen, events, loadings, columns, prior = known
    columns, length, width = columns.copy(), len(plan[0]), len(prior)
    white = np.zeros((len(columns), -(-(size + width + 1) // 16) * 16))
    roots, v = np.zeros(len(columns)), np.zeros(width)
    for d in range(len(out)):
        parameters, variance, z, x = given[0][d], given[2][d], normals[d], out[d]
        _walk(plan, parameters, z, x)
        for row, e in enumerate(events):
            miss, weight = given[1][d, row], columns[e, width + 1]
            for k in range(seen.shape[1]):
                miss -= loadings[e, k] * x[seen[e, k]]
            noise = z[length + width + e] * np.sqrt(variance / weight)
            columns[e, width] = miss - noise if weight > 0 else 0.0
        _filter(plan, parameters, loadings, columns, variance, size, white, roots)
        _coefficients(white, size, given[3][d], prior, z[length:], v)
        for j in range(width):
            x[length + j] = v[j]
        _smooth(plan, parameters, loadings, size, white, roots, _times(given[3][d], v), z)
        _walk(plan, parameters, z, x)


@helper
def _walk(plan: Any, parameters: Any, shocks: Any, x: Any) -> None:
    steps, order, _, _ = plan
    for i in order:
        value = parameters[steps[i, _SCALE]] * shocks[i]
        for j in range(steps[i, _LAGS]):
            value += parameters[steps[i, _FIRST_LAG] + j] * x[i - j - 1]
        x[i] = value


@helper
def _filter(
    plan: Any,
    parameters: Any,
    loadings: Any,
    columns: Any,
    variance: float,
    size: int,
    white: Any,
    roots: Any,
) -> None:
    """Each event's gains, then minus its columns' surprises, over their sd: 1 / `roots`."""
    steps, order, firsts, slots = plan
    width, last = white.shape[1], columns.shape[1] - 1
    # The state's covariance, and beside it the state's mean given each column
    state, new = np.zeros((size, width)), np.zeros(width)
    for e in range(len(columns)):
        for place in range(firsts[e], firsts[e + 1]):
            i = order[place]
            slot, lags, own = steps[i, _SLOT], steps[i, _LAGS], parameters[steps[i, _SCALE]]
            own *= own
            if lags and steps[i - 1, _SLOT] == slot and parameters[steps[i, _FIRST_LAG]] == 1:
                state[slot, slot] += own  # a random walk
                continue
            for c in range(width):
                new[c] = 0.0
            for j in range(lags):
                lag, old = parameters[steps[i, _FIRST_LAG] + j], steps[i - j - 1, _SLOT]
                for c in range(width):
                    new[c] += lag * state[old, c]
            for j in range(lags):
                own += parameters[steps[i, _FIRST_LAG] + j] * new[steps[i - j - 1, _SLOT]]
            new[slot] = own
            for c in range(width):
                state[slot, c] = new[c]
            for c in range(size):
                state[c, slot] = new[c]
        for c in range(width):
            new[c] = 0.0
        for k in range(slots.shape[1]):
            loading, slot = loadings[e, k], slots[e, k]
            for c in range(width):
                new[c] += loading * state[slot, c]
        spread, weight = 0.0, columns[e, last]
        for k in range(slots.shape[1]):
            spread += loadings[e, k] * new[slots[e, k]]
        roots[e] = root = np.sqrt(weight / (weight * abs(spread) + variance))
        for c in range(last):
            new[size + c] -= columns[e, c]
        for c in range(width):
            white[e, c] = new[c] = new[c] * root
        for slot in range(size):
            gain = new[slot]
            for c in range(width):
                state[slot, c] -= gain * new[c]


@helper
def _coefficients(white: Any, size: int, root: Any, prior: Any, z: Any, v: Any) -> None:
    """Solve the normal equations, with the prior's rows perturbed as the data's were."""
    width = len(v)
    table, gram = np.zeros((width + 1, len(white))), np.zeros((width + 1, width + 1))
    for e in range(len(white)):
        for a in range(width + 1):
            table[a, e] = white[e, size + a]
    for a in range(width + 1):
        for b in range(a + 1):
            total = 0.0
            for e in range(len(white)):
                total += table[a, e] * table[b, e]
            gram[a, b] = gram[b, a] = total
    half, low, pull = np.zeros((width + 1, width)), np.zeros((width, width)), _times(prior, z)
    for a in range(width + 1):
        for k in range(width):
            for b in range(width):
                half[a, b] += gram[a, k] * root[k, b]
    for a in range(width):
        for b in range(a + 1):
            total = 0.0
            for k in range(width):
                total += root[k, a] * half[k, b]
            total = total * (1 + 1e-14 * (a == b)) + prior[a, b]
            for k in range(b):
                total -= low[a, k] * low[b, k]
            low[a, b] = np.sqrt(total) if a == b else total / low[b, b]
        total = half[width, a] + pull[a]
        for k in range(a):
            total -= low[a, k] * v[k]
        v[a] = total / low[a, a]
    for a in range(width - 1, -1, -1):
        for k in range(a + 1, width):
            v[a] -= low[k, a] * v[k]
        v[a] /= low[a, a]


@helper
def _times(matrix: Any, vector: Any) -> Any:
    result = np.zeros(len(matrix))
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            result[a] += matrix[a, b] * vector[b]
    return result


@helper
def _smooth(
    plan: Any,
    parameters: Any,
    loadings: Any,
    size: int,
    white: Any,
    roots: Any,
    coefficients: Any,
    shocks: Any,
) -> None:
    """Add to each shock its mean given the residuals, by the `slope` of the later rows' density."""
    steps, order, firsts, slots = plan
    slope = np.zeros(white.shape[1])
    for c in range(len(coefficients)):
        slope[size + c] = -coefficients[c]
    slope[size + len(coefficients)] = 1.0
    for e in range(len(white) - 1, -1, -1):
        pull = 0.0
        for c in range(len(slope)):
            pull -= white[e, c] * slope[c]
        for k in range(slots.shape[1]):
            slope[slots[e, k]] += loadings[e, k] * pull * roots[e]
        for place in range(firsts[e], firsts[e + 1]):
            i = order[place]
            own, slope[steps[i, _SLOT]] = slope[steps[i, _SLOT]], 0.0
            shocks[i] += parameters[steps[i, _SCALE]] * own
            for j in range(steps[i, _LAGS]):
                slope[steps[i - j - 1, _SLOT]] += parameters[steps[i, _FIRST_LAG] + j] * own

"""A simulation smoother for paths with a large state, compiled once for all models.

A draw from the prior is corrected by the smoothed mean of what it misses (Durbin and Koopman 2002).
Each path keeps its latest values in a ring of slots of the state, so that a step moves nothing.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, Tensor, as_node, evaluate_draws, symbols_in
from posteriori.methods.compiled import entry_point, helper
from posteriori.methods.threads import Workers
from posteriori.reductions.reduction import Values
from posteriori.reductions.restoring import fill_blocks, standard_normals
from posteriori.reductions.series.products import RIDGE, Rows
from posteriori.reductions.series.state_space import StateSpace

# In standard normal values: those of one block of draws, which then stay in the cache.
_BLOCK_SIZE = 200_000
# In numbers. The filter's rows are padded to a multiple of this, so its vector loops have no tail.
_ROW_MULTIPLE = 16

# The columns of the table of steps, which has a row for each value of each path.
_LAGS = 0  # the number of earlier values that it depends on
_SLOT = 1  # its place in the state
_SCALE = 2  # the position of its shock's sd among the parameters
_FIRST_LAG = 3  # likewise, of its first coefficient


class _Schedule(NamedTuple):
    """The table of `steps`, and when each is taken.

    Event e takes the steps `in_order[starts[e] : starts[e + 1]]`. Its row then sees each path k in
    `slots[e, k]`. All are unsigned, which spares the loops a test for negative indices.
    """

    steps: IntArray
    in_order: IntArray
    starts: IntArray
    slots: IntArray


class _Known(NamedTuple):
    """What all draws share.

    By event and path: the value that is `seen`, and its loading. By row: its event. By event:
    the design's `columns`, one that is kept free for the response, and the weight.
    """

    seen: IntArray
    loadings: FloatArray
    events: IntArray
    columns: FloatArray
    prior: FloatArray


class _Given(NamedTuple):
    """What depends on the other unknowns, with a leading axis for the draws."""

    parameters: FloatArray
    response: FloatArray
    variance: FloatArray
    prior_cholesky: FloatArray


class SimulationSmoother:
    """response = paths + design @ prior_cholesky @ v + noise, where v has the precision `prior`."""

    def __init__(
        self, space: StateSpace, rows: Rows, prior_cholesky: Node | None, prior: FloatArray
    ) -> None:
        self.space = space
        lengths = [len(path.positions) for path in space.paths]
        self.ends = np.cumsum(lengths)
        steps, parameters = _steps_and_parameters(space)
        scaling = np.eye(len(prior)) if prior_cholesky is None else prior_cholesky
        self.inputs = [parameters, *map(as_node, (rows.response, rows.variance, scaling))]

        seen = np.zeros((space.count, len(lengths)), np.uint32)
        loadings = np.zeros(seen.shape)
        for k, (element, weight) in enumerate(space.seen):
            seen[space.events, k] = self.ends[k] - lengths[k] + np.maximum(element, 0)
            loadings[space.events, k] = weight
        columns = np.zeros((space.count, len(prior) + 2))
        columns[space.events, :-2] = rows.design
        columns[space.events, -1] = rows.weights
        self.known = _Known(seen, loadings, space.events, columns, prior)

        events = np.concatenate(space.moves)
        in_order = np.argsort(events, kind="stable")
        starts = events[in_order].searchsorted(np.arange(space.count + 1))
        tables = (steps, in_order, starts, steps[seen, _SLOT])
        self.schedule = _Schedule(*(table.astype(np.uint32) for table in tables))

    def draw(
        self, values: Values, count: int, rng: np.random.Generator, workers: Workers
    ) -> list[FloatArray]:
        """Draws of each path, and last of v, given those of the other unknowns."""
        used = symbols_in(self.inputs)
        table = np.empty((count, self.ends[-1] + len(self.known.prior)))
        normals_per_draw = table.shape[1] + self.space.count

        def fill(draws: slice, seed: int) -> None:
            out = table[draws]
            inputs = evaluate_draws(self.inputs, {node: values[node][draws] for node in used})
            given = _Given(*(np.broadcast_to(x, (len(out), *x.shape[1:])).copy() for x in inputs))
            normals = standard_normals(seed, (len(out), normals_per_draw))
            _draw(self.schedule, self.known, given, self.space.size, normals, out)

        fill_blocks(fill, table, max(1, _BLOCK_SIZE // normals_per_draw), rng, workers)
        return np.split(table, self.ends, axis=1)


def _steps_and_parameters(space: StateSpace) -> tuple[IntArray, Node]:
    """The table of steps, and a vector with each path's sds and then its lags' coefficients."""
    steps = []
    parameters: list[Tensor] = []
    for path, head in zip(space.paths, space.heads, strict=True):
        t, order = np.arange(len(path.positions)), len(path.lags)
        # A path has one set of coefficients, or one for each step.
        sets = max(lag.size for lag in path.lags)
        coefficients = np.stack([lag * np.ones(sets) for lag in path.lags], -1).reshape(-1)
        start = sum(part.size for part in parameters)
        scale_at = start + t % path.scale.size
        first_lag_at = start + path.scale.size + t % sets * order
        steps.append(np.c_[np.minimum(t, order), head + t % order, scale_at, first_lag_at])
        parameters += [path.scale, coefficients]
    return np.vstack(steps), as_node(np.concatenate(parameters))


@entry_point
def _draw(
    schedule: _Schedule,
    known: _Known,
    given: _Given,
    size: int,
    normals: FloatArray,
    out: FloatArray,
) -> None:
    """A row of `normals` has the paths' shocks, those of the prior of v, and the events' noise."""
    seen, loadings, events, columns, prior = known
    columns, length, width = columns.copy(), len(schedule.steps), len(prior)
    padded = (size + width + _ROW_MULTIPLE) // _ROW_MULTIPLE * _ROW_MULTIPLE
    white, inverse_sds = np.zeros((len(columns), padded)), np.zeros(len(columns))
    v = np.zeros(width)
    for d in range(len(out)):
        parameters, variance = given.parameters[d], given.variance[d]
        prior_cholesky, z, drawn = given.prior_cholesky[d], normals[d], out[d]

        # What a draw of paths and noise from their prior misses of the response
        _simulate(schedule, parameters, z, drawn)
        for row, e in enumerate(events):
            miss, weight = given.response[d, row], columns[e, width + 1]
            for k in range(seen.shape[1]):
                miss -= loadings[e, k] * drawn[seen[e, k]]
            noise = z[length + width + e] * np.sqrt(variance / weight)
            columns[e, width] = miss - noise if weight > 0 else 0.0

        _filter(schedule, parameters, loadings, columns, variance, size, white, inverse_sds)
        _solve_coefficients(_gram(white, size, width + 1), prior_cholesky, prior, z[length:], v)
        for j in range(width):
            drawn[length + j] = v[j]
        coefficients = _times(prior_cholesky, v)
        _smooth(schedule, parameters, loadings, size, white, inverse_sds, coefficients, z)
        _simulate(schedule, parameters, z, drawn)


@helper
def _simulate(
    schedule: _Schedule, parameters: FloatArray, shocks: FloatArray, paths: FloatArray
) -> None:
    """Fill in the paths from their shocks."""
    steps = schedule.steps
    for i in schedule.in_order:
        value = parameters[steps[i, _SCALE]] * shocks[i]
        for j in range(steps[i, _LAGS]):
            value += parameters[steps[i, _FIRST_LAG] + j] * paths[i - j - 1]
        paths[i] = value


@helper
def _filter(
    schedule: _Schedule,
    parameters: FloatArray,
    loadings: FloatArray,
    columns: FloatArray,
    variance: float,
    size: int,
    white: FloatArray,
    inverse_sds: FloatArray,
) -> None:
    """The Kalman filter. It fills in `inverse_sds`, for each event's innovation, and `white`.

    A row of `white` has the row's covariance with the state, and then minus each column's
    innovation, all over that sd.
    """
    steps, in_order, starts, slots = schedule
    width, weight_column = white.shape[1], columns.shape[1] - 1
    # The state's covariance, and beside it the state's mean given each column
    state, new = np.zeros((size, width)), np.zeros(width)
    for e in range(len(columns)):
        # Predict: each step replaces one row and column of the covariance.
        for turn in range(starts[e], starts[e + 1]):
            i = in_order[turn]
            slot, lags, first_lag = steps[i, _SLOT], steps[i, _LAGS], steps[i, _FIRST_LAG]
            new_variance = parameters[steps[i, _SCALE]] * parameters[steps[i, _SCALE]]
            is_random_walk = lags > 0 and steps[i - 1, _SLOT] == slot and parameters[first_lag] == 1
            if is_random_walk:
                state[slot, slot] += new_variance
                continue
            for c in range(width):
                new[c] = 0.0
            for j in range(lags):
                coefficient, earlier = parameters[first_lag + j], steps[i - j - 1, _SLOT]
                for c in range(width):
                    new[c] += coefficient * state[earlier, c]
            for j in range(lags):
                new_variance += parameters[first_lag + j] * new[steps[i - j - 1, _SLOT]]
            new[slot] = new_variance
            for c in range(width):
                state[slot, c] = new[c]
            for c in range(size):
                state[c, slot] = new[c]

        # Observe: the row's covariance with the state, and its predictions.
        for c in range(width):
            new[c] = 0.0
        for k in range(slots.shape[1]):
            loading, slot = loadings[e, k], slots[e, k]
            for c in range(width):
                new[c] += loading * state[slot, c]
        signal_variance, weight = 0.0, columns[e, weight_column]
        for k in range(slots.shape[1]):
            signal_variance += loadings[e, k] * new[slots[e, k]]
        inverse_sd = np.sqrt(weight / (weight * abs(signal_variance) + variance))
        inverse_sds[e] = inverse_sd
        for c in range(weight_column):
            new[size + c] -= columns[e, c]
        for c in range(width):
            white[e, c] = new[c] = new[c] * inverse_sd

        # Update the covariance and the means together.
        for slot in range(size):
            gain = new[slot]
            for c in range(width):
                state[slot, c] -= gain * new[c]


@helper
def _gram(white: FloatArray, first: int, count: int) -> FloatArray:
    """The products of `count` columns from the `first` on."""
    columns, gram = np.zeros((count, len(white))), np.zeros((count, count))
    for e in range(len(white)):
        for a in range(count):
            columns[a, e] = white[e, first + a]
    for a in range(count):
        for b in range(a + 1):
            total = 0.0
            for e in range(len(white)):
                total += columns[a, e] * columns[b, e]
            gram[a, b] = gram[b, a] = total
    return gram


@helper
def _solve_coefficients(
    gram: FloatArray, prior_cholesky: FloatArray, prior: FloatArray, z: FloatArray, v: FloatArray
) -> None:
    """Solve the normal equations for v, with the prior's rows perturbed as the data's were.

    (Λ'GΛ + prior) v = Λ'g + prior z, where `gram` has G and then, in its last row, g.
    """
    width = len(v)
    scaled = np.zeros((width + 1, width))
    for a in range(width + 1):
        for k in range(width):
            for b in range(width):
                scaled[a, b] += gram[a, k] * prior_cholesky[k, b]
    from_prior = _times(prior, z)

    # The Cholesky factor row by row, and with it the forward substitution
    factor = np.zeros((width, width))
    for a in range(width):
        for b in range(a + 1):
            total = 0.0
            for k in range(width):
                total += prior_cholesky[k, a] * scaled[k, b]
            total = total * (1 + RIDGE * (a == b)) + prior[a, b]
            for k in range(b):
                total -= factor[a, k] * factor[b, k]
            factor[a, b] = np.sqrt(total) if a == b else total / factor[b, b]
        total = scaled[width, a] + from_prior[a]
        for k in range(a):
            total -= factor[a, k] * v[k]
        v[a] = total / factor[a, a]

    # The back substitution
    for a in range(width - 1, -1, -1):
        for k in range(a + 1, width):
            v[a] -= factor[k, a] * v[k]
        v[a] /= factor[a, a]


@helper
def _times(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """A square matrix times the first elements of a vector."""
    result = np.zeros(len(matrix))
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            result[a] += matrix[a, b] * vector[b]
    return result


@helper
def _smooth(
    schedule: _Schedule,
    parameters: FloatArray,
    loadings: FloatArray,
    size: int,
    white: FloatArray,
    inverse_sds: FloatArray,
    coefficients: FloatArray,
    shocks: FloatArray,
) -> None:
    """The disturbance smoother: add to each shock its mean given the residuals.

    `gradient` is that of the later rows' log density in the state. After it come the weights that
    make the residual of the columns, so that one product with a row of `white` serves both.
    """
    steps, in_order, starts, slots = schedule
    gradient = np.zeros(white.shape[1])
    for c in range(len(coefficients)):
        gradient[size + c] = -coefficients[c]
    gradient[size + len(coefficients)] = 1.0
    for e in range(len(white) - 1, -1, -1):
        smoothed_error = 0.0
        for c in range(len(gradient)):
            smoothed_error -= white[e, c] * gradient[c]
        for k in range(slots.shape[1]):
            gradient[slots[e, k]] += loadings[e, k] * smoothed_error * inverse_sds[e]
        for turn in range(starts[e], starts[e + 1]):
            i = in_order[turn]
            own, gradient[steps[i, _SLOT]] = gradient[steps[i, _SLOT]], 0.0
            shocks[i] += parameters[steps[i, _SCALE]] * own
            for j in range(steps[i, _LAGS]):
                gradient[steps[i - j - 1, _SLOT]] += parameters[steps[i, _FIRST_LAG] + j] * own

"""The compiled moves of single scales, and the gradient in all of them.

The `program` takes the coordinates of all scales, and returns their log prior. It writes each
column's sd, then the log prior of each column's local scales, and last the noise. Random numbers
come in arrays, since handing a generator to compiled code costs as much as these loops.
"""

import math

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.methods.compiled import Pointers, call_target, entry_point

# Values of a local scale among which one move chooses. More reach further, and cost more.
CANDIDATES = 8
# The share of its prior variance above which the data have hardly moved a coefficient
_PRIOR_DECIDES = 0.9999
# The step of a forward difference in a coordinate. Its error only lowers the acceptance rate.
_DIFFERENCE = 1e-6


@entry_point
def lay_out_candidates(
    program: Pointers,
    position: FloatArray,
    columns: IntArray,
    spacings: FloatArray,
    uniforms: FloatArray,
    points: FloatArray,
    values: FloatArray,
    present: IntArray,
) -> None:
    """Fill `points` with evenly spaced values of each local scale, and `values` by the program.

    The `present` value has a random place among them, so any would have led to the same
    candidates. `columns` has the column of each coordinate, or -1 for a global one. There are
    `uniforms` for each coordinate, and then for each column.
    """
    for column in range(len(present)):
        present[column] = int(uniforms[len(position) + column] * CANDIDATES)
    for k in range(len(position)):
        spacing, place = 0.0, 0
        if columns[k] >= 0:
            # Of either sign, so that two local scales of a column move together and apart.
            uniform = 2 * uniforms[k] - 1
            spacing = spacings[k] * (uniform + math.copysign(0.5, uniform))
            place = present[columns[k]]
        for candidate in range(CANDIDATES):
            points[candidate, k] = position[k] + spacing * (candidate - place)
    for candidate in range(CANDIDATES):
        call_target(program, points, candidate, values, candidate)


@entry_point
def products_from_inverse(
    inverse: FloatArray,
    mean: FloatArray,
    gram: FloatArray,
    variances: FloatArray,
    noise: float,
    products: FloatArray,
) -> None:
    """Fill the upper triangle of [X y]' K⁻¹ [X y] / σ², from that of A⁻¹ and the posterior mean.

    With the `variances` V in units of σ², X' K⁻¹ X = V⁻¹ - V⁻¹ A⁻¹ V⁻¹, which is also X'X A⁻¹ V⁻¹.
    """
    size, precisions, unit = len(mean), 1 / variances, noise**-2
    for j in range(size):
        multiple = -unit * precisions[j]
        for k in range(np.uint64(j), np.uint64(size)):
            products[j, k] = multiple * inverse[j, k] * precisions[k]
        products[j, size] = -multiple * mean[j]
        if inverse[j, j] * precisions[j] < _PRIOR_DECIDES:
            products[j, j] -= multiple
        else:  # the difference would be lost to rounding
            total = 0.0
            for k in range(size):
                total += gram[j, k] * inverse[min(j, k), max(j, k)]
            products[j, j] = -multiple * total


@entry_point
def inverse_column_squares(transposed: FloatArray, last_weight: float, sums: FloatArray) -> None:
    """Fill `sums` with the squares in each column of L⁻¹, given L'. The last row is weighted.

    Four columns are solved for at a time, which takes half as long as LAPACK's whole inverse.
    """
    size, width = len(transposed), 4
    work = np.empty((width, size))
    a, b, c, d = work[0], work[1], work[2], work[3]
    for first in range(0, len(sums), width):
        for place in range(width):
            for i in range(size):
                work[place, i] = i == first + place
        for k in range(first, size):
            pivot = 1 / transposed[k, k]
            of_a, of_b, of_c, of_d = a[k] * pivot, b[k] * pivot, c[k] * pivot, d[k] * pivot
            a[k], b[k], c[k], d[k] = of_a, of_b, of_c, of_d
            for i in range(np.uint64(k + 1), np.uint64(size)):
                entry = transposed[k, i]
                a[i] -= of_a * entry
                b[i] -= of_b * entry
                c[i] -= of_c * entry
                d[i] -= of_d * entry
        for place in range(min(width, len(sums) - first)):
            total = (last_weight * work[place, size - 1]) ** 2
            for i in range(first, size - 1):
                total += work[place, i] ** 2
            sums[first + place] = total


@entry_point
def choose_candidates(
    products: FloatArray, first: int, values: FloatArray, chosen: IntArray, uniforms: FloatArray
) -> None:
    """Move `chosen` for each column of a block in turn, with all coefficients integrated out.

    With s = x' K⁻¹ x and q = x' K⁻¹ y for the K without column x, the log likelihood of its
    variance v is (q² v / (1 + v s) - log(1 + v s)) / 2 (Tipping and Faul 2003). A change of v is
    one of rank one in the `products`, of which only those of later columns are still needed.

    The choice is antithetic: a candidate at the quantile u of the weights gives way to that at
    1 - u. That leaves their distribution as it is, and wanders less than an independent choice.
    """
    size, count = len(products) - 1, len(chosen)
    exponents, weights = np.empty(CANDIDATES), np.empty(CANDIDATES)
    pivot_row = np.empty(size + 1)
    for j in range(size):
        column, own = first + j, products[j]
        before = values[chosen[column], column] ** 2
        share_left = 1 - before * own[j]
        s, q = own[j] / share_left, own[size] / share_left
        highest = -np.inf
        for k in range(CANDIDATES):
            v = values[k, column] ** 2
            weights[k] = 1 / math.sqrt(1 + v * s)
            exponent = values[k, count + column] + 0.5 * v * (q * weights[k]) ** 2
            exponents[k] = exponent if exponent < np.inf else -np.inf
            highest = max(highest, exponents[k])
        total = 0.0
        for k in range(CANDIDATES):
            if exponents[k] > -np.inf:
                total += weights[k] * math.exp(exponents[k] - highest)
            weights[k] = total
        below = weights[chosen[column] - 1] if chosen[column] else 0.0
        threshold = total - (below + uniforms[column] * (weights[chosen[column]] - below))
        for k in range(CANDIDATES):
            if threshold < weights[k]:
                chosen[column] = k
                break
        after = values[chosen[column], column] ** 2
        if after == before:
            continue
        factor = (after - before) / (share_left + after * own[j])
        for i in range(j + 1, size + 1):
            pivot_row[i] = own[i]
        for i in range(j + 1, size):
            multiple = factor * pivot_row[i]
            for k in range(np.uint64(i), np.uint64(size + 1)):  # unsigned, so that it vectorises
                products[i, k] -= multiple * pivot_row[k]


@entry_point
def move_given_coefficients(
    program: Pointers,
    position: FloatArray,
    places: IntArray,
    steps: FloatArray,
    coefficients: FloatArray,
    squares: float,
    count: float,
    exponentials: FloatArray,
    values: FloatArray,
    accepted: FloatArray,
) -> None:
    """Metropolis steps of the global scales at `places`, one by one. They cost no linear algebra.

    `squares` is the residual sum over `count` rows, and `values` is room for the program. Each of
    the random `steps` is judged by one of the `exponentials`, and `accepted` says how.
    """
    point, current = position.reshape(1, -1), -np.inf
    for move in range(-1, len(places)):  # the first only finds the present density
        place = places[max(move, 0)]
        before = position[place]
        if move >= 0:
            position[place] += steps[move]
        log_density = call_target(program, point, 0, values, 1)
        noise = values[1, -1]
        log_density -= count * math.log(noise) + 0.5 * squares / noise**2
        for j in range(len(coefficients)):
            sd = abs(values[1, j])
            log_density -= math.log(sd) + 0.5 * (coefficients[j] / sd) ** 2
        is_accepted = move < 0 or log_density - current > -exponentials[move]
        if is_accepted:
            current = log_density
        else:
            position[place] = before
        if move >= 0:
            accepted[move] = is_accepted


@entry_point
def evaluate(program: Pointers, position: FloatArray, values: FloatArray) -> float:
    """The log prior. The rest of the program's results go to the first row of `values`."""
    return call_target(program, position.reshape(1, -1), 0, values, 0)


@entry_point
def chain_rule(
    program: Pointers,
    position: FloatArray,
    columns: IntArray,
    log_prior: float,
    values: FloatArray,
    in_log_sds: FloatArray,
    in_log_noise: float,
    gradient: FloatArray,
) -> None:
    """Fill the log density's `gradient` from the likelihood's slopes, after `evaluate`.

    The program is differenced. A local scale touches only its own column, so one step serves all.
    """
    count, point = len(in_log_sds), position.copy().reshape(1, -1)
    for k in range(len(position)):
        if columns[k] < 0:
            point[0, k] += _DIFFERENCE
            rise = call_target(program, point, 0, values, 1) - log_prior
            point[0, k] = position[k]
            rise += in_log_noise * (values[1, -1] / values[0, -1] - 1)
            for j in range(count):
                rise += in_log_sds[j] * (values[1, j] / values[0, j] - 1)
            gradient[k] = rise / _DIFFERENCE
    for k in range(len(position)):
        if columns[k] >= 0:
            point[0, k] += _DIFFERENCE
    call_target(program, point, 0, values, 1)
    for k in range(len(position)):
        own = columns[k]
        if own >= 0:
            of_prior = values[1, count + own] - values[0, count + own]
            of_likelihood = in_log_sds[own] * (values[1, own] / values[0, own] - 1)
            gradient[k] = (of_prior + of_likelihood) / _DIFFERENCE

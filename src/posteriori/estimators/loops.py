"""The compiled passes over a table that naive Bayes makes. Results have a column per class."""

import math

import numpy as np

from posteriori.methods.compiled import entry_point, helper

# This many factors are multiplied before one logarithm is taken.
_RUN = 64
_MOST_SLOTS = 8192
_ENDLESS = 2**63 - 1


@entry_point
def class_moments(
    x: np.ndarray, codes: np.ndarray, weights: np.ndarray, moments: np.ndarray
) -> None:
    """Fill zeros shaped (4, classes, columns) with weight, centre and scatter, skipping NaN."""
    weight, centre, scatter, excess = moments[0], moments[1], moments[2], moments[3]
    rows, size = x.shape
    for i in range(rows):
        c, w = codes[i], weights[i]
        for j in range(size):
            known = x[i, j] == x[i, j]
            weight[c, j] += w if known else 0.0
            centre[c, j] += w * x[i, j] if known else 0.0
    for c in range(len(weight)):
        for j in range(size):
            centre[c, j] /= max(weight[c, j], 1e-300)
    for i in range(rows):
        c, w = codes[i], weights[i]
        for j in range(size):
            gap = x[i, j] - centre[c, j] if x[i, j] == x[i, j] else 0.0
            excess[c, j] += w * gap
            scatter[c, j] += w * gap * gap
    # The second pass also measures the rounding error of the first.
    for c in range(len(weight)):
        for j in range(size):
            error = excess[c, j] / max(weight[c, j], 1e-300)
            centre[c, j] += error
            scatter[c, j] = max(scatter[c, j] - error * excess[c, j], 0.0)


@entry_point
def add_bell_scores(x: np.ndarray, bells: np.ndarray, form: int, scores: np.ndarray) -> None:
    """Add Σ peak - power · fall(z), z = (x - loc) · rate, over the cells that are not NaN.

    fall is z² in form 0, and log(1 + z²) otherwise. In form 1 a class has one power.
    """
    loc, rate, peak, power = bells[0], bells[1], bells[2], bells[3]
    rows, size = x.shape
    for i in range(rows):
        for c in range(len(loc)):
            total = 0.0
            for start in range(0, size, _RUN):
                run = range(np.uint64(start), np.uint64(min(start + _RUN, size)))
                product = 1.0
                for j in run:
                    known = x[i, j] == x[i, j]
                    z = (x[i, j] - loc[c, j]) * rate[c, j] if known else 0.0
                    total += peak[c, j] if known else 0.0
                    total -= min(z * z, 1e300) if form == 0 else 0.0
                    product *= 1.0 + z * z
                if form == 1 and product < 1e300:
                    total -= power[c, 0] * math.log(product)
                elif form:
                    for j in run:
                        if x[i, j] == x[i, j]:
                            z = (x[i, j] - loc[c, j]) * rate[c, j]
                            total -= power[c, j] * math.log1p(min(z * z, 1e300))
            scores[i, c] += total


@helper
def _repeats(columns: np.ndarray, marks: np.ndarray, mark: int) -> bool:
    """Whether a row stores a column twice. Each row brings a mark of its own."""
    for column in columns:
        if marks[np.uint64(column)] == mark:
            return True
        marks[np.uint64(column)] = mark
    return False


@entry_point
def inspect_cells(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int
) -> tuple[int, bool]:
    """The first cell that is negative, infinite or out of place, or -1; and whether any repeat."""
    for k in range(len(values)):
        if values[k] < 0 or values[k] >= _ENDLESS or not 0 <= columns[k] < size:
            return k, False
    marks = np.zeros(size, np.int32)
    for i in range(1, len(starts)):
        if _repeats(columns[starts[i - 1] : starts[i]], marks, i):
            return -1, True
    return -1, False


# A pass of its own to check the cells would cost as much as the work. So the next two loops stop
# and return False at a cell that `inspect_cells` would object to. They skip NaN.


@entry_point
def tally_cells(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
) -> bool:
    """Add each stored cell to totals[class, column]."""
    size = np.uint64(totals.shape[1])
    for i in range(len(codes)):
        own, w = totals[codes[i]], weights[i]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j, value = np.uint64(columns[k]), values[k]
            if j < size and 0 <= value < _ENDLESS:
                own[j] += w * value
            elif value == value:
                return False
    return True


@entry_point
def log_rising(first: float, count: float) -> float:
    """log of first · (first + 1) · ..., with `count` factors; a fraction is a last one's power."""
    whole = math.floor(count)
    rest = (count - whole) * math.log(first + whole) if count > whole else 0.0
    if whole <= 4:
        product = 1.0
        for step in range(int(whole)):
            product *= first + step
        return rest + math.log(product)
    if first < 1000:
        return rest + math.lgamma(first + whole) - math.lgamma(first)
    # Stirling's series, in a form that does not cancel.
    last = first + whole
    rest -= whole * (1 + 1 / (12 * first * last))
    return rest + (last - 0.5) * math.log1p(whole / first) + whole * math.log(first)


@helper
def _add_rows(
    columns: np.ndarray, values: np.ndarray, most: float, logs: np.ndarray, scores: np.ndarray
) -> None:
    """Four cells at a time, so that their rows of `logs` are fetched together."""
    last = len(columns) - 1
    for k in range(0, last + 1, 4):
        p, q, r = min(k + 1, last), min(k + 2, last), min(k + 3, last)
        a = min(values[k], most) if values[k] > 0 else 0.0
        b = min(values[p], most) if values[p] > 0 and k < p else 0.0
        c = min(values[q], most) if values[q] > 0 and p < q else 0.0
        d = min(values[r], most) if values[r] > 0 and q < r else 0.0
        w, x = np.uint64(columns[k]), np.uint64(columns[p])
        y, z = np.uint64(columns[q]), np.uint64(columns[r])
        for j in range(len(scores)):
            scores[j] += a * logs[w, j] + b * logs[x, j] + c * logs[y, j] + d * logs[z, j]


@entry_point
def add_cell_scores(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    logs: np.ndarray,
    urns: np.ndarray,
    totals: np.ndarray,
    scores: np.ndarray,
) -> bool:
    """Add Σ value · logs[column, class] over each row's cells.

    Given `urns`, whose logs those are, add the log probability of drawing the row from a Pólya urn.
    """
    size, classes = np.uint64(len(logs)), scores.shape[1]
    most = 1.0 if len(urns) else np.inf
    marks = np.zeros(0, np.int32)
    # The same few words repeat the same few times, so their terms are remembered by a hash.
    slots = _MOST_SLOTS if len(values) > _MOST_SLOTS else 1
    keys, terms = np.zeros((slots, 2)), np.empty((slots, classes))
    often = np.empty(min(len(values), len(logs)) + 1, np.uint64)
    for i in range(len(scores)):
        if starts[i + 1] - starts[i] >= len(often):
            return False
        a, b, length, count, before, falls = 0.0, 0.0, 0.0, np.uint64(0), -1, False
        # Two classes are summed in registers, and repeated words are set aside without a branch.
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j, value = np.uint64(columns[k]), values[k]
            if j >= size or value < 0 or value >= _ENDLESS:
                return False
            whole = float(value) if value == value else 0.0
            first = min(whole, most)
            length += whole
            if classes == 2:
                a, b = a + first * logs[j, 0], b + first * logs[j, 1]
            often[count] = k
            count += np.uint64(value > 1)
            falls, before = falls | (columns[k] <= before), columns[k]
        if classes == 2:
            scores[i, 0], scores[i, 1] = scores[i, 0] + a, scores[i, 1] + b
        else:
            _add_rows(
                columns[starts[i] : starts[i + 1]], values[starts[i] :], most, logs, scores[i]
            )
        if len(urns):
            if falls:
                marks = marks if len(marks) else np.zeros(len(logs), np.int32)
                if _repeats(columns[starts[i] : starts[i + 1]], marks, i + 1):
                    return False
            for place in range(count):
                j, more = np.uint64(columns[often[place]]), values[often[place]] - 1.0
                slot = np.uint64((np.int64(j) + 1021 * np.int64(min(more, 1e9))) & (slots - 1))
                if keys[slot, 0] != j or keys[slot, 1] != more:
                    keys[slot, 0], keys[slot, 1] = j, more
                    for c in range(classes):
                        terms[slot, c] = log_rising(urns[j, c] + 1, more)
                for c in range(classes):
                    scores[i, c] += terms[slot, c]
            for c in range(classes):
                scores[i, c] -= log_rising(totals[c], length)
    return True


@entry_point
def normalise(scores: np.ndarray, log: bool) -> None:
    """Turn each row of log weights into probabilities, or into their logs."""
    for i in range(len(scores)):
        top, total = -np.inf, 0.0
        for c in range(scores.shape[1]):
            top = max(top, scores[i, c])
        for c in range(scores.shape[1]):
            share = math.exp(scores[i, c] - top)
            total += share
            scores[i, c] = scores[i, c] - top if log else share
        total = math.log(total) if log else 1 / total
        for c in range(scores.shape[1]):
            scores[i, c] = scores[i, c] - total if log else scores[i, c] * total

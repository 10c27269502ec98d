"""Naive Bayes's compiled passes over sparse tables and tallies. Results have a column per class."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from posteriori.methods.compiled import entry_point, helper

_MOST_SLOTS = 8192
_ENDLESS = 2**63 - 1
_LANES = 8
_ROWS = 32  # scored at a time, so that their cells stay in the cache between passes
_BLOCK = 128  # columns that are transposed, or multiplied, at a time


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
    if len(starts) == 2 and np.all(columns[1:] > columns[:-1]):
        return -1, False
    marks = np.zeros(size, np.int32)
    for i in range(1, len(starts)):
        if _repeats(columns[starts[i - 1] : starts[i]], marks, i):
            return -1, True
    return -1, False


# A pass of its own to check the cells would cost as much as the work. So the loops below stop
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


@entry_point
def urn_totals(tallies: np.ndarray, alpha: float) -> np.ndarray:
    """Σ tallies[class, column] + alpha over the columns. NumPy's sum takes three times as long."""
    totals = np.empty(len(tallies))
    for c in range(len(tallies)):
        total = 0.0
        for j in range(tallies.shape[1]):
            total += tallies[c, j]
        totals[c] = total + alpha * tallies.shape[1]
    return totals


@entry_point
def log_shares(tallies: np.ndarray, alpha: float, starts: np.ndarray) -> np.ndarray:
    """Row k + 1 is log P(label k), among the labels of its column: rows that `starts` divide."""
    logs = np.zeros((starts[-1], len(tallies)))
    for column in range(len(starts) - 1):
        for c in range(len(tallies)):
            total = 0.0
            for k in range(starts[column], starts[column + 1]):
                total += tallies[c, k - 1] + alpha
            for k in range(starts[column], starts[column + 1]):
                logs[k, c] = math.log((tallies[c, k - 1] + alpha) / total)
    return logs


@entry_point
def log_all_unset(tallies: np.ndarray, alpha: float) -> np.ndarray:
    """log P(no flag is set) for each class, from ones and zeros shaped (2, classes, columns)."""
    ones, zeros = tallies[0], tallies[1]
    totals, shares = np.zeros(len(ones)), np.empty(_BLOCK)
    for c in range(len(ones)):
        for start in range(0, ones.shape[1], _BLOCK):
            own, unset = ones[c, start : start + _BLOCK], zeros[c, start : start + _BLOCK]
            product = 1.0
            for j in range(len(own)):
                rest = max(unset[j], 0.0) + alpha
                shares[j] = rest / (rest + own[j] + alpha)
                product *= shares[j]
            if product > 1e-300:
                totals[c] += math.log(product)
            else:
                for j in range(len(own)):
                    totals[c] += math.log(shares[j])
    return totals


@entry_point
def log_table(tallies: np.ndarray, alpha: float, shifts: np.ndarray, logs: np.ndarray) -> None:
    """Fill logs[column, class] with log(tallies[class, column] + alpha) - shifts[class]."""
    # Most tallies are small whole numbers.
    known = np.log(np.arange(min(1024, tallies.size // 16 + 1)) + alpha)
    for start in range(0, len(logs), _BLOCK):
        for c in range(len(tallies)):
            for j in range(np.uint64(start), np.uint64(min(start + _BLOCK, len(logs)))):
                tally = tallies[c, j]
                whole = np.uint32(min(tally, len(known) - 1.0))
                logs[j, c] = (known[whole] if whole == tally else math.log(tally + alpha)) - shifts[
                    c
                ]


def _emit_weighted_rows(
    context: object, builder: ir.IRBuilder, signature: object, args: Sequence[ir.Value]
) -> None:
    table, offsets, weights, count, total, width = args
    real, whole, small = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
    vector = ir.VectorType(real, _LANES)
    pointer, zeros = vector.as_pointer(), vector([0.0] * _LANES)

    def spread(x: ir.Value) -> ir.Value:
        one = builder.insert_element(ir.VectorType(x.type, _LANES)(None), x, small(0))
        return builder.shuffle_vector(one, one, ir.VectorType(small, _LANES)(None))

    def element(address: Any, kind: Any, index: ir.Value) -> ir.Value:
        return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])

    def masked(verb: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        name = f"llvm.masked.{verb}.v{_LANES}f64.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    mask = builder.icmp_signed("<", ir.VectorType(whole, _LANES)([*range(_LANES)]), spread(width))
    target = builder.inttoptr(total, pointer)
    sums = cgutils.alloca_once_value(builder, masked("load", vector, target, small(8), mask, zeros))
    with cgutils.for_range(builder, count) as loop:
        offset = builder.load(element(offsets, whole, loop.index))
        weight = spread(builder.load(element(weights, real, loop.index)))
        row = builder.bitcast(element(table, real, offset), pointer)
        term = builder.fmul(weight, masked("load", vector, row, small(8), mask, zeros))
        builder.store(builder.fadd(builder.load(sums), term), sums)
    masked("store", ir.VoidType(), builder.load(sums), target, small(8), mask)


def _weighted_rows(
    context: object,
    table: types.Type,
    offsets: types.Type,
    weights: types.Type,
    count: types.Type,
    total: types.Type,
    width: types.Type,
) -> tuple[object, object]:
    """total[c] += Σ weights[k] · table[offsets[k] + c] for up to _LANES c, from addresses.

    Numba would keep such short sums in memory, and not in one vector register.
    """
    return types.void(*[types.int64] * 6), _emit_weighted_rows


_add_lanes: Any = intrinsic(_weighted_rows)


@helper
def _add_first_words(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    logs: np.ndarray,
    most: float,
    scores: np.ndarray,
    often: np.ndarray,
    found: np.ndarray,
) -> int:
    """Check some rows, and for two classes add Σ min(value, most) · logs[column].

    `often` gets the cells above 1, and `found` each row's end in that list and its length. The
    result is -1 for a bad cell, or else whether the columns of any row fail to rise.
    """
    size, count, falls, pair = np.uint64(len(logs)), np.uint64(0), False, scores.shape[1] == 2
    for i in range(len(scores)):
        a, b, length, before = 0.0, 0.0, 0.0, -1
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j, value = np.uint64(columns[k]), values[k]
            if j >= size or value < 0 or value >= _ENDLESS:
                return -1
            whole = float(value) if value == value else 0.0
            length += whole
            if pair:
                a, b = a + min(whole, most) * logs[j, 0], b + min(whole, most) * logs[j, 1]
            often[count] = k
            count += np.uint64(value > 1)  # without a branch
            falls, before = falls | (columns[k] <= before), columns[k]
        if pair:
            scores[i, 0], scores[i, 1] = scores[i, 0] + a, scores[i, 1] + b
        found[i, 0], found[i, 1] = count, length
    return falls


@helper
def _add_first_words_of_many(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    logs: np.ndarray,
    most: float,
    scores: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """The same sums for any other number of classes, with two arrays to work in."""
    classes, first, count = scores.shape[1], starts[0], starts[-1] - starts[0]
    own_columns, own_values = columns[first:], values[first:]
    for k in range(count):
        offsets[k] = np.int64(own_columns[k]) * classes
        weights[k] = min(float(own_values[k]), most) if own_values[k] > 0 else 0.0
    for i in range(len(scores)):
        skipped, cells = 8 * (starts[i] - first), starts[i + 1] - starts[i]
        row = offsets.ctypes.data + skipped, weights.ctypes.data + skipped, cells
        for c in range(0, classes, _LANES):
            total = scores.ctypes.data + 8 * (i * classes + c)
            _add_lanes(logs.ctypes.data + 8 * c, *row, total, classes - c)


@helper
def _add_later_words(
    columns: np.ndarray,
    values: np.ndarray,
    urns: tuple[np.ndarray, float, np.ndarray],
    often: np.ndarray,
    found: np.ndarray,
    keys: np.ndarray,
    terms: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add what the urns' growth gives repeated words, and takes from each whole row.

    The same few words repeat the same few times, and the same lengths recur. Their `terms` are
    remembered by a hash, with a length as a column beyond the last.
    """
    (tallies, alpha, totals), place = urns, np.uint64(0)
    size, classes = tallies.shape[1], len(totals)
    for i in range(len(scores)):
        end, j = np.uint64(found[i, 0]), 0
        while j < size:
            j, more = size, found[i, 1]
            if place < end:
                j, more = columns[often[place]], values[often[place]] - 1.0
                place += np.uint64(1)
            slot = np.uint64((j + 1021 * np.int64(min(more, 1e9))) & (len(keys) - 1))
            if keys[slot, 0] != j or keys[slot, 1] != more:
                keys[slot, 0], keys[slot, 1] = j, more
                for c in range(classes):
                    if j < size:
                        terms[slot, c] = log_rising(tallies[c, j] + alpha + 1, more)
                    else:
                        terms[slot, c] = -log_rising(totals[c], more)
            if classes == 2:  # a loop's start would cost more than its work
                scores[i, 0] += terms[slot, 0]
                scores[i, 1] += terms[slot, 1]
            else:
                for c in range(classes):
                    scores[i, c] += terms[slot, c]


@entry_point
def add_cell_scores(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    logs: np.ndarray,
    urns: tuple[np.ndarray, float, np.ndarray],
    scores: np.ndarray,
) -> bool:
    """Add Σ value · logs[column, class] over each row's cells.

    `urns` are tallies, the alpha that is added to each, and their totals. Unless they are empty,
    `logs` are theirs, and the log probability of drawing the row from a Pólya urn is added.
    """
    growing = len(urns[2]) > 0
    most = 1.0 if growing else np.inf
    slots = _MOST_SLOTS if len(values) > _MOST_SLOTS else 1
    keys, terms = np.full((slots, 2), -1.0), np.empty((slots, scores.shape[1]))
    marks, found = np.zeros(len(logs) * growing, np.int32), np.empty((_ROWS, 2))
    often, offsets, weights = np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0)
    if np.any(starts[1:] < starts[:-1]):
        return False
    for first in range(0, len(scores), _ROWS):
        own, part = starts[first : first + _ROWS + 1], scores[first : first + _ROWS]
        room = own[-1] - own[0] + 1
        if room > len(often):
            often, offsets, weights = (
                np.empty(room, np.uint64),
                np.empty(room, np.int64),
                np.empty(room),
            )
        falls = _add_first_words(own, columns, values, logs, most, part, often, found)
        if falls < 0:
            return False
        if scores.shape[1] != 2:
            _add_first_words_of_many(own, columns, values, logs, most, part, offsets, weights)
        if growing:
            for i in range(len(part) if falls else 0):
                if _repeats(columns[own[i] : own[i + 1]], marks, first + i + 1):
                    return False
            _add_later_words(columns, values, urns, often, found, keys, terms, part)
    return True


@entry_point
def add_few_cell_scores(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    tallies: np.ndarray,
    alpha: float,
    totals: np.ndarray,
    plug_in: bool,
    scores: np.ndarray,
) -> bool:
    """The scores of word counts straight from the tallies, where a table of logs would not pay."""
    bad, repeats = inspect_cells(starts, columns, values, tallies.shape[1])
    if bad >= 0 or repeats:
        return False
    for i in range(len(scores)):
        for c in range(len(totals)):
            score = length = 0.0
            for k in range(starts[i], starts[i + 1]):
                count = values[k] * 1.0
                if count > 0:
                    urn = tallies[c, columns[k]] + alpha
                    score += count * math.log(urn) if plug_in else log_rising(urn, count)
                    length += count
            all_words = length * math.log(totals[c]) if plug_in else log_rising(totals[c], length)
            scores[i, c] += score - all_words
    return True

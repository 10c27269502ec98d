"""The loops over a run of groups: find each one's mode, and integrate round it or draw.

A group's integrand is exp(h), with h(z) = (the sum over what the group holds) - |z|² / 2. That sum
comes from a routine of the same form, so a group within a group looks like a row from outside.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import partial, reduce
from operator import add, mul
from typing import NamedTuple

from posteriori.codegen import vector_math
from posteriori.codegen.ir import Loop, Value, select
from posteriori.codegen.lanes import uniforms_from
from posteriori.reductions.quadrature.loops.routine import (
    Routine,
    Task,
    lower_triangle,
    results_per_node,
)
from posteriori.reductions.quadrature.loops.stored import stored

_MOST_NEWTON_STEPS = 40  # after which a group's integral is NaN
_MOST_NEWTON_STEPS_OF_DRAWS = 1000  # which are never asked for at hopeless points
_LONGEST_STEP = 3.0  # in prior sds, at first
_SUFFICIENT_RISE = 0.1  # Armijo's condition: the share of the rise that the slope promises
_BACKTRACK = 0.25  # the share of a step that is tried next, if it rose less
# Newton's method ends with a step that is this long, in squared sds. The rule then corrects for
# what is left, and so does rejection.
_LAST_STEP = 0.02
_LAST_STEP_OF_DRAWS = 0.3
_FAR_FROM_THE_MODE = 1000.0  # squared sds
# A precision is at least the prior's 1 where the likelihood is log-concave; this holds elsewhere.
_LEAST_PRECISION = 0.25
# A node whose log term is this far below the highest adds nothing, and would only be a denormal.
_NEGLIGIBLE = 50.0
# Proposals for one draw. If none is accepted, the one that came nearest is a resampled draw.
_MOST_PROPOSALS = 20_000
# Squared prior sds from the mode, beyond which an outer group has no mass
_FAR = 100.0
# The two parts of the proposal, in sds. A Gaussian accepts nearly 9 in 10, and a skewed group most.
_BODY = 0.6
_TAILS = 0.85


class GroupSlot(IntEnum):
    """What the loops find in their table. It begins with the routine within for each `Task`."""

    INNER_SLOTS = len(Task)
    STARTS = 5  # as in a `Level`
    COPIES = 6
    RULE_STARTS = 7  # for each group, the first row of its rule in `RULES`
    RULE_SIZES = 8
    RULES = 9
    MODES = 10  # where the search begins for each group; it leaves the mode there
    OUTCOMES = 11  # the drawn effects; or a group's log integral, in the place of its first
    NODES = 12  # scratch for the nodes that the routine within is given
    RESULTS = 13  # for what it writes
    WEIGHTS = 14  # and for the nodes' weights
    KEYS = 15  # random bits for each group, which with those of the draw seed its generator
    DRAW_KEYS = 16
    BOUNDS = 17  # for each group, on the ratio of its integrand to the proposal, both 1 at the mode
    RATIOS = 18  # the highest that each group has met


class _Peak(NamedTuple):
    """A Gaussian with the precision LL'. Its `factor` is L by rows, with the diagonal inverted."""

    mode: list[Value]
    log_height: Value
    factor: dict[tuple[int, int], Value]

    def point(self, standard: Sequence[Value]) -> list[Value]:
        """mode + L'⁻¹ x."""
        shifts = _solved_backwards(self.factor, standard)
        return [mode + shift for mode, shift in zip(self.mode, shifts, strict=True)]


def group_routine(outer: int, own: int, task: Task, is_innermost: bool) -> int:
    """The address of the routine for groups with `own` effects, within `outer` others."""
    write = partial(_text, outer, own, task, is_innermost)
    return stored(f"groups {outer} {own} {task.name} {is_innermost}", write)


def _text(outer: int, own: int, task: Task, is_innermost: bool) -> str:
    code = _GroupRoutine(own)
    if task is not Task.DRAW:
        code.clear_results(results_per_node(task, outer))
    with code.loop(code.count) as groups, code.loop(code.node_count) as nodes:
        given = code.node(nodes.counter, outer + (task is Task.GRADIENT))
        code.enter(code.first + groups.counter, given[:outer])
        if task is Task.DRAW:
            code.draw(is_innermost)
        else:
            results = code.integrate(task, *given[outer:])
            copies = code.of_group(GroupSlot.COPIES, "double")
            for k, result in enumerate(results):
                code.add(code.results, nodes.counter * len(results) + k, copies * result)
    return code.function.finish()


class _GroupRoutine(Routine):
    """Writes the work on one group, with the effects of the groups round it given."""

    group: Value
    given: list[Value]

    def __init__(self, own: int) -> None:
        super().__init__()
        self.own = own
        self.inner_nodes = self.slot(GroupSlot.NODES)
        self.inner_results = self.slot(GroupSlot.RESULTS)
        self.weights = self.slot(GroupSlot.WEIGHTS)

    def enter(self, group: Value, given: list[Value]) -> None:
        self.group, self.given = group, given

    def of_group(self, slot: GroupSlot, kind: str = "i64") -> Value:
        return self.element(self.slot(slot), self.group, kind)

    def _set_node(self, index: Value | int, own: Sequence[Value]) -> None:
        vectors = [*self.given, *own]
        for k, vector in enumerate(vectors):
            self.write(self.inner_nodes, index * len(vectors) + k, vector)

    def _call_inner(self, task: Task, node_count: Value | int) -> None:
        first = self.of_group(GroupSlot.STARTS)
        count = self.element(self.slot(GroupSlot.STARTS), self.group + 1, "i64") - first
        nodes = (self.inner_nodes, self.integer(node_count), self.inner_results)
        self.block.call(
            self.slot(task).name, self.slot(GroupSlot.INNER_SLOTS), first, count, *nodes
        )

    # The mode

    def _newton_step(self, z: list[Value]) -> tuple[_Peak, Value, Value]:
        """The Gaussian that matches h at z; h there; and the step's length in squared sds."""
        outer, size = len(self.given), len(self.given) + self.own
        self._set_node(0, z)
        self._call_inner(Task.CURVATURE, 1)
        height = self.read(self.inner_results, 0) - _squared(z) * 0.5
        gradient = [self.read(self.inner_results, 1 + outer + k) - z[k] for k in range(self.own)]
        places = {cell: 1 + size + k for k, cell in enumerate(lower_triangle(size))}
        precision = {
            (i, j): float(i == j) - self.read(self.inner_results, places[outer + i, outer + j])
            for i, j in lower_triangle(self.own)
        }
        factor = _cholesky(precision)
        whitened = _solved_forwards(factor, gradient)
        length = _squared(whitened)
        mode = _Peak(z, height, factor).point(whitened)
        return _Peak(mode, height + length * 0.5, factor), height, length

    def _peak(self, last_step: float, most_steps: int) -> _Peak:
        """Newton's method, which backtracks from a step downhill. A lane that is done stays put."""
        modes, first = self.slot(GroupSlot.MODES), self.group * self.own
        start = [self.read(modes, first + k) for k in range(self.own)]
        at_first = self.vector(math.inf)
        if self.given:
            at_first = select(self.given[0].equals(self.given[0]), at_first, 0.0)
        with self.loop(most_steps) as loop:
            best = [loop.carry(self.vector(0.0)) for _ in start]
            trial = [loop.carry(z) for z in start]
            highest, remaining = loop.carry(self.vector(-math.inf)), loop.carry(at_first)
            stride = loop.carry(self.vector(1.0))
            log_height = loop.carry(self.vector(math.nan))
            factor = {cell: loop.carry(self.vector(1.0)) for cell in lower_triangle(self.own)}

            is_going = remaining > last_step
            # NaN keeps the searches of inner groups, too, from moving in a lane that is done.
            found, height, length = self._newton_step(
                [select(is_going, z, math.nan) for z in trial]
            )
            has_height = highest > -math.inf
            to_beat = select(has_height, highest + remaining * _SUFFICIENT_RISE, highest)
            is_better = (height > to_beat) & (length < math.inf)
            # A start without a finite height is followed by one try at 0.
            backtrack = select(has_height, _BACKTRACK, 0.0)
            # Down the wall of an exponential, Newton's steps are all alike, so they are doubled.
            distance = _squared([new - z for new, z in zip(found.mode, trial, strict=True)])
            share = _least(_LONGEST_STEP / distance.intrinsic("sqrt"), 1.0)
            longer = select(length > _FAR_FROM_THE_MODE, stride * share, share)
            loop.next[stride] = select(is_better & (length > _FAR_FROM_THE_MODE), stride * 2.0, 1.0)
            for old, tried, new in zip(best, trial, found.mode, strict=True):
                shorter = select(is_going, old + (tried - old) * backtrack, tried)
                loop.next[old] = select(is_better, tried, old)
                loop.next[tried] = select(is_better, tried + (new - tried) * longer, shorter)
            kept = [(highest, height), (log_height, found.log_height)]
            kept += [(factor[cell], found.factor[cell]) for cell in factor]
            for old, new in kept:
                loop.next[old] = select(is_better, new, old)
            may_go_on = has_height | (_squared(trial) > 0.0)
            shorter = select(may_go_on & is_going, remaining * _BACKTRACK, 0.0)
            loop.next[remaining] = select(is_better, length * share, shorter)
            loop.ends_when = (loop.next[remaining] <= last_step).in_all_lanes()
        mode = [self.last(loop, z) for z in trial]
        for k, z in enumerate(mode):
            self.write(modes, first + k, z)
        factor = {cell: self.last(loop, entry) for cell, entry in factor.items()}
        has_ended = self.last(loop, remaining) <= last_step
        return _Peak(mode, select(has_ended, self.last(loop, log_height), math.nan), factor)

    # The integral

    def integrate(self, task: Task, weight: Value | None = None) -> list[Value]:
        """What the task gives for log ∫ exp(h(z)) dz / √(2π)ᵈ."""
        peak = self._peak(_LAST_STEP, _MOST_NEWTON_STEPS)
        size = self.of_group(GroupSlot.RULE_SIZES)
        with self.loop(size) as loop:
            z, log_weight = self._rule_node(peak, loop)
            self._set_node(loop.counter, z)
            self.write(self.weights, loop.counter, log_weight - _squared(z) * 0.5)
        inner_task = task if task is Task.CURVATURE else Task.VALUE
        self._call_inner(inner_task, size)

        stride = results_per_node(inner_task, len(self.given) + self.own)
        highest, total = self._weigh_nodes(size, stride)
        volume = reduce(mul, [peak.factor[k, k] for k in range(self.own)])
        log_integral = highest + vector_math.log(total * volume)
        log_integral = select(peak.log_height > -math.inf, log_integral, math.nan)
        self.write(self.slot(GroupSlot.OUTCOMES), self.group * self.own, log_integral)
        if task is Task.CURVATURE:
            return [log_integral, *self._derivatives(size, stride, 1.0 / total)]
        if weight is not None:
            # Fisher's identity: a log integral's gradient is the mean of the log integrand's.
            share = weight * self.of_group(GroupSlot.COPIES, "double") / total
            with self.loop(size) as loop:
                z, _ = self._rule_node(peak, loop)
                self._set_node(loop.counter, [*z, share * self.read(self.weights, loop.counter)])
            self._call_inner(Task.GRADIENT, size)
        return [log_integral]

    def _rule_node(self, peak: _Peak, loop: Loop) -> tuple[list[Value], Value]:
        start = (self.of_group(GroupSlot.RULE_STARTS) + loop.counter) * (self.own + 1)
        rules = self.slot(GroupSlot.RULES)
        *standard, log_weight = (self.element(rules, start + k) for k in range(self.own + 1))
        return peak.point(standard), log_weight

    def _weigh_nodes(self, size: Value, stride: int) -> tuple[Value, Value]:
        """Leave each node's term as a share of the highest; give the log of that, and their sum."""
        with self.loop(size) as loop:
            so_far = loop.carry(self.vector(-math.inf))
            term = self.read(self.inner_results, loop.counter * stride)
            term = term + self.read(self.weights, loop.counter)
            self.write(self.weights, loop.counter, term)
            loop.next[so_far] = select(term > so_far, term, so_far)
        highest = self.last(loop, so_far)
        with self.loop(size) as loop:
            total = loop.carry(self.vector(0.0))
            gap = highest - self.read(self.weights, loop.counter)
            # A far node at which the likelihood overflows to NaN has no weight.
            share = select(gap < _NEGLIGIBLE, vector_math.exp_of_negative(gap), 0.0)
            self.write(self.weights, loop.counter, share)
            loop.next[total] = total + share
        return highest, self.last(loop, total)

    def _derivatives(self, size: Value, stride: int, normaliser: Value) -> list[Value]:
        """In the outer effects: the gradient E[g], and the Hessian E[H] + Var[g] (Louis 1982)."""
        outer, cells = len(self.given), lower_triangle(len(self.given))
        with self.loop(size) as loop:
            weight = self.read(self.weights, loop.counter) * normaliser
            start = loop.counter * stride + 1
            slopes = [self.read(self.inner_results, start + k) for k in range(outer)]
            seconds = [
                self.read(self.inner_results, start + outer + self.own + k) + slopes[i] * slopes[j]
                for k, (i, j) in enumerate(cells)
            ]
            totals = [loop.carry(self.vector(0.0)) for _ in [*slopes, *seconds]]
            for total, value in zip(totals, [*slopes, *seconds], strict=True):
                loop.next[total] = select(weight > 0.0, total + weight * value, total)
        means = [self.last(loop, total) for total in totals]
        hessian = [means[outer + k] - means[i] * means[j] for k, (i, j) in enumerate(cells)]
        return [*means[:outer], *hessian]

    # A draw

    def draw(self, is_innermost: bool) -> None:
        """Rejection sampling under the group's bound. It records the highest ratio."""
        peak = self._peak(_LAST_STEP_OF_DRAWS, _MOST_NEWTON_STEPS_OF_DRAWS)
        draw_key = self.read(self.slot(GroupSlot.DRAW_KEYS), 0, "i64")
        first_state = draw_key + self.of_group(GroupSlot.KEYS)
        bound, ratios = self.of_group(GroupSlot.BOUNDS, "double"), self.slot(GroupSlot.RATIOS)
        highest_before = self.read(ratios, self.group)
        with self.loop(_MOST_PROPOSALS) as loop:
            state, highest = loop.carry(first_state), loop.carry(highest_before)
            best_score = loop.carry(self.vector(0.0))
            drawn = [loop.carry(self.vector(math.nan)) for _ in range(self.own)]
            uniforms, loop.next[state] = uniforms_from(state, self.own + 1)
            standard, sparsities = zip(*map(_proposal, uniforms[1:]), strict=True)
            z, is_open = peak.point(standard), best_score <= bound
            if not is_innermost:  # only a proposal that counts may move the inner groups' searches
                is_near = _squared([x - mode for x, mode in zip(z, peak.mode, strict=True)]) < _FAR
                z = [select(is_near & is_open, x, math.nan) for x in z]
            self._set_node(0, z)
            self._call_inner(Task.VALUE, 1)
            height = self.read(self.inner_results, 0) - _squared(z) * 0.5
            ratio = vector_math.exp(height - peak.log_height) * reduce(mul, sparsities)
            loop.next[highest] = select(ratio > highest, ratio, highest)
            score = ratio / uniforms[0]  # it is accepted if this passes the bound
            is_taken = is_open & (score > best_score)
            loop.next[best_score] = select(is_taken, score, best_score)
            for old, new in zip(drawn, z, strict=True):
                loop.next[old] = select(is_taken, new, old)
            has_draw = loop.next[best_score] > bound
            loop.ends_when = (has_draw | peak.log_height.differs(peak.log_height)).in_all_lanes()
        self.write(ratios, self.group, self.last(loop, highest))
        z = [self.last(loop, coordinate) for coordinate in drawn]
        for k, coordinate in enumerate(z):
            self.write(self.slot(GroupSlot.OUTCOMES), self.group * self.own + k, coordinate)
        if not is_innermost:
            self._set_node(0, z)
            self._call_inner(Task.DRAW, 1)


def _least(value: Value, limit: float) -> Value:
    return select(value < limit, value, limit)


def _squared(vector: Sequence[Value]) -> Value:
    return reduce(add, [element * element for element in vector])


def _cholesky(matrix: dict[tuple[int, int], Value]) -> dict[tuple[int, int], Value]:
    """The lower factor with its diagonal inverted, from the lower triangle in its order."""
    factor: dict[tuple[int, int], Value] = {}
    for (i, j), entry in matrix.items():
        for k in range(j):
            entry = entry - factor[i, k] * factor[j, k]
        if i == j:
            pivot = select(entry < _LEAST_PRECISION, _LEAST_PRECISION, entry)
            factor[i, i] = 1.0 / pivot.intrinsic("sqrt")
        else:
            factor[i, j] = entry * factor[j, j]
    return factor


def _solved_forwards(factor: dict[tuple[int, int], Value], right: Sequence[Value]) -> list[Value]:
    solution: list[Value] = []
    for i, entry in enumerate(right):
        for k in range(i):
            entry = entry - factor[i, k] * solution[k]
        solution.append(entry * factor[i, i])
    return solution


def _solved_backwards(factor: dict[tuple[int, int], Value], right: Sequence[Value]) -> list[Value]:
    solution = list(right)
    for i in reversed(range(len(right))):
        for k in range(i + 1, len(right)):
            solution[i] = solution[i] - factor[k, i] * solution[k]
        solution[i] = solution[i] * factor[i, i]
    return solution


def _proposal(uniform: Value) -> tuple[Value, Value]:
    """The proposal's quantile, and its density at 0 over its density there.

    For w = 2 uniform - 1, the quantile is w (a + b / √(1 - w²)): a uniform's plus that of a t with
    2 degrees of freedom. So it has a flat top and heavy tails, and needs no logarithm.
    """
    inverse_root = 1.0 / (uniform * (1.0 - uniform) * 4.0).intrinsic("sqrt")
    quantile = (uniform * 2.0 - 1.0) * (inverse_root * _TAILS + _BODY)
    slope = inverse_root * inverse_root * inverse_root * _TAILS + _BODY
    return quantile, slope * (1 / (_BODY + _TAILS))

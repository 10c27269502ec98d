"""A model's density as a `SplitDensity`, evaluated in whichever way is soonest done."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.batches import Batch, tape_of
from posteriori.codegen.tape.format import LANES, VALUES_PER_GRADIENT
from posteriori.graph import Node, evaluate_draws, substitute, symbol, topological
from posteriori.graph.costs import multiplications_in, numbers_in
from posteriori.graph.external import CHEAP_VALUE, ExternalFunction, externals_in
from posteriori.inference.density.rare_rows import probes_of
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.proposals.split import ChainRule, Parts, SplitDensity, as_they_are
from posteriori.methods.proposals.surrogate import CheapTerms
from posteriori.methods.threads import Workers
from posteriori.model.coordinates import add_up, added_terms

if TYPE_CHECKING:
    from posteriori.codegen.tape.tape import Tape
    from posteriori.inference.density.row_blocks import Programs
    from posteriori.methods.target import Target

_Result = TypeVar("_Result")

# From this many instructions in a value, a surrogate costs less than exact values of all proposals.
EXPENSIVE = 12_000
_SURELY_EXPENSIVE = 3 * EXPENSIVE  # by the estimate that is made without compiling
_FEWEST_ROWS_FOR_BLOCKS = 1000
_MOST_COST_BESIDE_BLOCKS = 0.1  # as a share of theirs, since it is not compiled
# The order of a Cholesky factor whose gradient costs so much that values pay for their own code
_LARGE_FACTOR = 30
_VALUES_OF_A_FIT = 10_000  # at most, about
_MOST_FOR_DIFFERENCES = 30  # coordinates; their cost grows with the square, and compiling's not
_INSTRUCTIONS_PER_NUMBER = 3  # in a graph, about
_MULTIPLICATIONS_PER_NUMBER = 8  # of a matrix, which go as one
_INSTRUCTIONS_PER_NODE = 12_000  # that NumPy spends on an operation, however small its arrays
_INSTRUCTIONS_PER_CALL = 100_000  # of compiled or outside code, with the Python around it
_INSTRUCTIONS_PER_JOB = 4_000_000  # a millisecond or two, so that threads share the work evenly
_LEAST_INSTRUCTIONS_PER_JOB = 1_000_000
_JOBS = 4  # at least, where there is work enough
_PRIOR_DRAWS = 48
_LENGTHS_PER_QUARTILE_RANGE = 10
# In those lengths:
_SHORT_STEP = 1e-4
_LONGEST_STEP = 10
_STEPS_TO_THE_GUESS = 8


def cost_of_a_value(density: UnconstrainedDensity) -> int:
    """About the instructions for one value, as far as is known before compiling."""
    return _cost_of(density.coordinates.log_density)


def _cost_of(expression: Node) -> int:
    outside = sum(node.value.cost for node in externals_in([expression]))
    return sum(map(_cost_of_node, topological([expression]))) + outside


def _cost_of_node(node: Node) -> int:
    if node.op == "by_row":
        return node.value.cost
    numbers = numbers_in(node) + multiplications_in(node) // _MULTIPLICATIONS_PER_NUMBER
    return _INSTRUCTIONS_PER_NUMBER * numbers


def is_expensive(density: UnconstrainedDensity) -> bool:
    """Whether a surrogate will pay. In doubt it compiles the kernel, which chains need too."""
    if density.tape is not None:
        return density.tape.cost > EXPENSIVE
    cost = cost_of_a_value(density)
    if density.external_cost:
        is_mostly_scales = 2 * density.is_logarithm().sum() > density.size
        return cost > (CHEAP_VALUE if is_mostly_scales else EXPENSIVE)
    return cost > _SURELY_EXPENSIVE or density.target.cost > EXPENSIVE


def split_of(density: UnconstrainedDensity, expected: int, threads: int | None) -> SplitDensity:
    """The density for about `expected` values in all, on so many threads."""
    log_density, x = density.coordinates.log_density, density.coordinates.x
    if density.tape is not None:
        return _whole(x, _Taped(density.tape), threads)
    if not density.external_cost:
        return split_with_gradient(density, threads)
    return split_at_external(log_density, x, threads) or _of_graph(
        log_density, x, expected, threads
    )


def _whole(x: Node, function: ExternalFunction, threads: int | None) -> SplitDensity:
    """The density of which this machine code computes all."""
    return SplitDensity(x.size, as_they_are, _OnThreads(function, threads), _INSTRUCTIONS_PER_CALL)


def split_with_gradient(
    density: UnconstrainedDensity, threads: int | None, programs: Programs | None = None
) -> SplitDensity:
    """A density without outside code: its rows in blocks, or else the kernel that chains use."""
    log_density, x = density.coordinates.log_density, density.coordinates.x
    if cost_of_a_value(density) > _SURELY_EXPENSIVE:
        log_density = with_rows_in_blocks(log_density, programs)
    if (split := split_at_external(log_density, x, threads)) is not None:
        return split
    kernel = _Compiled(density.target)
    factors = (node for node in topological([log_density]) if node.op == "cholesky")
    if max(map(len, factors), default=0) < _LARGE_FACTOR:
        return _whole(x, kernel, threads)
    return _whole(x, _WithValuesApart(kernel, Batch([log_density], x, _VALUES_OF_A_FIT)), threads)


def with_rows_in_blocks(log_density: Node, programs: Programs | None = None) -> Node:
    """The same sum. A term that is a sum over rows and nearly all its cost becomes external."""
    from posteriori.inference.density.row_blocks import in_row_blocks  # loads LLVM

    *others, greatest = sorted(added_terms(log_density), key=_cost_of)
    is_sum_of_rows = greatest.op == "sum" and len(greatest.args[0]) >= _FEWEST_ROWS_FOR_BLOCKS
    if not is_sum_of_rows or externals_in([log_density]):
        return log_density
    if sum(map(_cost_of, others)) > _MOST_COST_BESIDE_BLOCKS * _cost_of(greatest):
        return log_density
    blocks = in_row_blocks(greatest.args[0], programs)
    return log_density if blocks is None else add_up([*others, blocks])


def split_at_external(log_density: Node, x: Node, threads: int | None) -> SplitDensity | None:
    """None unless the log density has one external node, and only adds it."""
    if (apart := _external_term(log_density)) is None:
        return None
    node, rest = apart
    parts, chain_rule, overhead_of_parts = _around_a_function(rest, node.args[0], x)

    def split_with(function: ExternalFunction) -> SplitDensity:
        overhead = overhead_of_parts + _INSTRUCTIONS_PER_CALL
        overhead += int((function.lanes - 1) * function.values_per_gradient * function.cost)
        threaded = function.on_threads(threads) or _OnThreads(function, threads)
        return SplitDensity(x.size, parts, threaded, overhead + function.overhead, chain_rule)

    rough = node.value.rough()
    return replace(split_with(node.value), rough=rough and split_with(rough))


def _around_a_function(
    rest: Node, arguments: Node, x: Node
) -> tuple[Callable[[FloatArray], Parts], ChainRule | None, int]:
    """The `parts` and the `chain_rule` of a `SplitDensity`, and the instructions of a call."""
    if (tape := tape_of([rest, arguments], x)) is None:
        overhead = _INSTRUCTIONS_PER_NODE * len(topological([rest, arguments]))
        compiled = _chain_rule(rest, arguments, x) if x.size > _MOST_FOR_DIFFERENCES else None

        def in_numpy(points: FloatArray) -> Parts:
            return Parts(*evaluate_draws([rest, arguments], {x: points}))

        return in_numpy, compiled, overhead

    def parts(points: FloatArray) -> Parts:
        found = tape.values(points)
        return Parts(found[:, 0], np.ascontiguousarray(found[:, 1:]))

    def chain_rule(points: FloatArray, gradients: FloatArray) -> FloatArray:
        weights = np.ones((len(points), tape.width))
        weights[:, 1:] = gradients
        return tape.values_and_gradients(points, weights)[1]

    return parts, chain_rule, _INSTRUCTIONS_PER_CALL


def _chain_rule(rest: Node, arguments: Node, x: Node) -> ChainRule:
    """The gradient of rest + g · arguments, for the function's gradient g, compiled when needed."""

    @cache
    def compiled() -> _Compiled:
        from posteriori.codegen.kernel import Kernel

        both = symbol("x and g", (x.size + arguments.size,))
        own_rest, own_arguments = substitute([rest, arguments], {x: both[: x.size]})
        return _Compiled(Kernel(own_rest + (both[x.size :] * own_arguments).sum(), both))

    def chain_rule(points: FloatArray, gradients: FloatArray) -> FloatArray:
        return compiled().values_and_gradients(np.hstack([points, gradients]))[1][:, : x.size]

    return chain_rule


def cheap_terms(
    density: UnconstrainedDensity, mode: Gaussian, rng: np.random.Generator
) -> CheapTerms:
    """What a surrogate leaves exact: all but an external term, or else the prior; and rare rows."""
    coordinates = density.coordinates
    apart = _external_term(coordinates.log_density)
    rare = density.of_rare_rows(probes_of(mode, rng))
    cheap = (coordinates.log_prior if apart is None else apart[1]) + rare
    return CheapTerms(_of_graph(cheap, coordinates.x, 0, 1), has_rows=rare.op != "constant")


def _of_graph(log_density: Node, x: Node, expected: int, threads: int | None) -> SplitDensity:
    if (tape := tape_of([log_density], x)) is not None:
        return _whole(x, _Taped(tape), threads)
    batch = Batch([log_density], x, expected)
    if batch.cost:
        return _whole(x, _Values(batch, batch.cost), threads)
    overhead = _INSTRUCTIONS_PER_NODE * len(topological(batch.outputs))
    return SplitDensity(
        x.size, as_they_are, _Values(batch, max(_cost_of(log_density), 1)), overhead
    )


def first_guess(
    density: UnconstrainedDensity, exact: SplitDensity, rng: np.random.Generator
) -> Gaussian:
    """A start for the search for the mode, with lengths that are short against the priors."""
    drawn = density.prior_points(_PRIOR_DRAWS, rng)
    drawn = np.sort(np.where(np.isfinite(drawn).all(0), drawn, 0), axis=0)
    lower, centre, upper = drawn[[_PRIOR_DRAWS // 4, _PRIOR_DRAWS // 2, -_PRIOR_DRAWS // 4]]
    centre = np.where(np.abs(centre) < (upper - lower) / 3, 0, centre)
    lengths = np.where(upper > lower, upper - lower, 1) / _LENGTHS_PER_QUARTILE_RANGE
    if (guess := exact.function.guess()) is not None:
        centre = _point_with(exact, guess, centre, lengths)
    return Gaussian(centre, lengths)


def _point_with(
    exact: SplitDensity, arguments: FloatArray, start: FloatArray, lengths: FloatArray
) -> FloatArray:
    """A point at which the function has about these arguments, by Gauss and Newton."""
    point, moves = start, _SHORT_STEP * np.vstack([np.zeros(len(start)), np.diag(lengths)])
    for _ in range(_STEPS_TO_THE_GUESS):
        found = exact.parts(point + moves).arguments
        counts = np.isfinite(found).all(0) & np.isfinite(arguments)
        jacobian = (found[1:] - found[0]).T[counts] / _SHORT_STEP
        units = np.maximum(np.abs(jacobian).max(1), 1e-300)
        gaps = np.where(jacobian.any(1), (arguments - found[0])[counts], 0)
        step = np.linalg.lstsq(jacobian / units[:, None], gaps / units)[0]
        point = point + lengths * step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        if np.abs(step).max() < 1:
            break
    return point


def _external_term(log_density: Node) -> tuple[Node, Node] | None:
    """The external node and the rest of the log density, if that is their sum, with one such."""
    found = externals_in([log_density])
    if len(found) != 1:
        return None
    terms = added_terms(log_density)
    others = [term for term in terms if not (term.op == "reshape" and term.args[0] is found[0])]
    if len(others) != len(terms) - 1 or externals_in(others):
        return None
    return found[0], add_up(others)


class _Values(ExternalFunction):
    def __init__(self, batch: Batch, cost: int) -> None:
        self._batch, self.cost = batch, cost

    def values(self, points: FloatArray) -> FloatArray:
        return self._batch(points)[0]


class _Taped(ExternalFunction):
    has_gradient = True
    values_per_gradient = VALUES_PER_GRADIENT
    lanes = LANES

    def __init__(self, tape: Tape) -> None:
        self._tape, self.cost = tape, tape.cost

    def values(self, points: FloatArray) -> FloatArray:
        return self._tape.values(points)[:, 0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        values, gradients = self._tape.values_and_gradients(points, 1.0)
        return values[:, 0], gradients


class _Compiled(ExternalFunction):
    """A kernel. It finds the gradient whether or not that is wanted."""

    has_gradient = True
    values_per_gradient = 1

    def __init__(self, target: Target) -> None:
        self._target = target
        self._idle_workspaces = [self._target.workspace()]
        self.cost = self._target.cost

    def values(self, points: FloatArray) -> FloatArray:
        return self.values_and_gradients(points)[0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        from posteriori.codegen.routines import for_each_point

        points = np.ascontiguousarray(points, dtype=float)
        count, size = points.shape
        values, gradients = np.empty(count), np.zeros(points.shape)
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = self._target.workspace()
        if count:
            kernel = self._target.address, workspace.slots.ctypes.data
            results = values.ctypes.data, gradients.ctypes.data
            for_each_point()(*kernel, points.ctypes.data, size, *results, count)
        self._idle_workspaces.append(workspace)
        return values, gradients


class _WithValuesApart(ExternalFunction):
    """A kernel, whose values alone come from a `batch` that leaves the gradient out."""

    has_gradient = True

    def __init__(self, kernel: ExternalFunction, batch: Batch) -> None:
        self._kernel, self._batch = kernel, batch
        self.cost = batch.cost or kernel.cost
        self.values_per_gradient = kernel.cost / self.cost

    def values(self, points: FloatArray) -> FloatArray:
        return self._batch(points)[0]

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self._kernel.values_and_gradients(points)


class _OnThreads(ExternalFunction):
    """A function whose points are shared among threads. No value depends on how."""

    def __init__(self, function: ExternalFunction, threads: int | None) -> None:
        self._function, self._threads = function, threads
        self.cost, self.has_gradient = function.cost, function.has_gradient
        self.values_per_gradient, self.lanes = function.values_per_gradient, function.lanes

    def values(self, points: FloatArray) -> FloatArray:
        parts = self._in_parts(self._function.values, points, self.cost)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def values_and_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        cost = int(self.values_per_gradient * self.cost)
        parts = self._in_parts(self._function.values_and_gradients, points, cost)
        if len(parts) == 1:
            return parts[0]
        values, gradients = zip(*parts, strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def guess(self) -> FloatArray | None:
        return self._function.guess()

    def tune(self, points: FloatArray) -> None:
        self._function.tune(points)
        self.cost = self._function.cost

    def _in_parts(
        self, evaluate: Callable[[FloatArray], _Result], points: FloatArray, cost: int
    ) -> list[_Result]:
        instructions = cost * len(points)
        per_job = min(max(instructions / _JOBS, _LEAST_INSTRUCTIONS_PER_JOB), _INSTRUCTIONS_PER_JOB)
        length = self.lanes * math.ceil(per_job / (cost * self.lanes))
        if length >= len(points):
            return [evaluate(np.ascontiguousarray(points))]
        results: dict[int, _Result] = {}

        def job(position: int, part: FloatArray) -> None:
            with np.errstate(all="ignore"):
                results[position] = evaluate(np.ascontiguousarray(part))

        parts = [points[first : first + length] for first in range(0, len(points), length)]
        jobs = [partial(job, *part) for part in enumerate(parts)]
        with Workers(self._threads) as workers:
            workers.run(jobs, instructions)
        return [results[position] for position in range(len(parts))]

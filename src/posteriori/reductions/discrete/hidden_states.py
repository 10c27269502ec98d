"""Hidden Markov states: summed out by the forward recursion, and drawn back from the last step."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions.markov import MarkovChain
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, Operand, as_node, evaluate_draws, scan, symbols_in
from posteriori.graph.evaluation import ARBITRARY_RANGE
from posteriori.graph.special import detach
from posteriori.graph.structure import take
from posteriori.methods.threads import Workers
from posteriori.reductions.discrete.drawing import drawn_in_blocks
from posteriori.reductions.discrete.labels import scores_by_value
from posteriori.reductions.discrete.terms import SplitModel
from posteriori.reductions.reduction import Reduction, Values

MOST_STATES = 40  # the step is compiled with a term for each pair of states
# Factors on the unknowns at which a move is tried. At usual sizes, exp(-365 rate) rounds to 0.
_TRIED_SIZES = (1.0, 1e-4, 1e-12, -1.0)
_NEGLIGIBLE = 1e-200  # a probability that only a clipped exponent keeps above 0


def sum_out_states(parts: SplitModel) -> Reduction | None:
    """The log probability of the terms, over all paths. Several chains are laid end to end."""
    (unknown,) = parts.unknowns
    chain, states = unknown.prior, unknown.symbol
    assert isinstance(chain, MarkovChain)
    if chain.batch_shape or chain.states > MOST_STATES:
        raise ModelError(
            f"{unknown.name!r} can be summed out if it has one transition matrix and one start, "
            f"and at most {MOST_STATES} states. Declare a chain of its own for each matrix."
        )
    if (scores := scores_by_value(parts, np.arange(chain.states))) is None:
        return None
    begins = np.tile(chain.begins, states.size // chain.steps)
    can_move, can_start = _possible_moves_and_starts(chain)
    penalties = [chain.penalty()]
    if can_move.all() and can_start.all():
        log_sums = _forward(chain, scores.by_value, begins)
    else:
        log_sums = _forward_in_logs(chain, scores.by_value, begins, can_move, can_start)
        for table, is_possible in ((chain.transition, can_move), (chain.start, can_start)):
            if not is_possible.all():
                penalties.append(_guard_of_zeros(table, is_possible))

    def restore(given: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        from posteriori.reductions.discrete.paths import draw_paths  # loads Numba

        def draw(transitions: FloatArray, starts: FloatArray, *by_state: FloatArray) -> FloatArray:
            uniforms = rng.random(by_state[0].shape)
            log_likelihoods = np.stack(by_state, -1)
            # Copies are contiguous, so that one compiled version serves.
            return draw_paths(transitions.copy(), starts.copy(), log_likelihoods, begins, uniforms)

        expressions = [chain.transition, chain.start, *scores.by_value]
        return {states: drawn_in_blocks(expressions, given, (count, *states.shape), draw)}

    step = (
        f"Summed over all paths of {listed([unknown.name])} through {chain.states} states and "
        f"{states.size} steps by the forward recursion, and drew the paths back."
    )
    return parts.summed_out([log_sums, *penalties, *scores.unlabelled], step, restore)


def _possible_moves_and_starts(chain: MarkovChain) -> tuple[BoolArray, BoolArray]:
    """Which moves and which first states have a probability above 0 at any of a few points."""
    tables, rng = [chain.transition, chain.start], np.random.default_rng(0)
    points = {
        node: np.multiply.outer(_TRIED_SIZES, rng.uniform(*ARBITRARY_RANGE, node.shape))
        for node in sorted(symbols_in(tables), key=lambda node: node.value)
    }
    can_move, can_start = (
        # NaN counts only at the first point, since the others may be outside the supports.
        (values[0] != 0) | (np.abs(values) > 0).any(0)
        for values in evaluate_draws(tables, points)
    )
    return can_move, can_start


def _guard_of_zeros(probabilities: Operand, is_possible: BoolArray) -> Node:
    """NaN wherever a probability that was taken for 0 is not, so that no fit there can pass."""
    left_out = take(as_node(probabilities), np.flatnonzero(~is_possible))
    return as_node(np.where(np.sum(left_out) > _NEGLIGIBLE, np.nan, 0.0))


def _forward(chain: MarkovChain, log_likelihoods: list[Node], begins: BoolArray) -> Node:
    """log p(row t | earlier rows). Every state stays in reach, so rescaling averts underflow.

    joint = predicted * likelihood, and the next prediction is joint @ transition / Σ joint.
    """
    largest = detach(reduce(lambda a, b: as_node(np.maximum(a, b)), log_likelihoods))
    peak = np.where(np.abs(largest) < np.inf, largest, 0.0)
    likelihoods = np.stack([np.exp(of_state - peak) for of_state in log_likelihoods], -1)
    has_restarts = begins[1:].any()

    def step(predicted: Node, row: Sequence[Node]) -> tuple[Node, Node]:
        likelihood, restarts = row
        if has_restarts:
            predicted = as_node(np.where(restarts, chain.start, predicted))
        joint = predicted * likelihood
        return joint @ chain.transition / joint.sum(), joint.sum()

    _, normalisers = scan(step, chain.start, (likelihoods, begins))
    return as_node(np.log(normalisers) + peak)


def _forward_in_logs(
    chain: MarkovChain,
    log_likelihoods: list[Node],
    begins: BoolArray,
    can_move: BoolArray,
    can_start: BoolArray,
) -> Node:
    """The same where some moves are impossible: a state whose chance underflowed would be lost."""
    size = chain.states
    log_transition = _logs(chain.transition, can_move)
    log_start = _logs(chain.start, can_start)

    def step(log_predicted: Sequence[Node], row: Sequence[Node]) -> tuple[tuple[Node, ...], Node]:
        *of_states, restarts = row
        log_joint = [
            as_node(np.where(restarts, log_start[i], log_predicted[i])) + of_states[i]
            for i in range(size)
        ]
        log_normaliser = _log_sum(log_joint)
        following = []
        for j in range(size):
            origins = np.flatnonzero(can_move[:, j])
            arrivals = [log_joint[i] + log_transition[i * size + j] for i in origins]
            following.append(_log_sum(arrivals) - log_normaliser)
        return tuple(following), log_normaliser

    _, log_normalisers = scan(step, (0.0,) * size, (*log_likelihoods, begins))
    return as_node(log_normalisers)


def _logs(probabilities: Operand, is_possible: BoolArray) -> list[Node]:
    """The log of each element by itself; a known -inf, without a gradient, where it is 0."""
    table = as_node(probabilities)
    return [
        as_node(np.log(take(table, place)) if possible else -np.inf)
        for place, possible in enumerate(is_possible.flat)
    ]


def _log_sum(logs: list[Node]) -> Node:
    return reduce(lambda a, b: as_node(np.logaddexp(a, b)), logs) if logs else as_node(-np.inf)

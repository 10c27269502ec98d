"""Hidden Markov states: summed out by the forward recursion, and drawn back from the last step."""

from functools import reduce
from typing import Any

import numpy as np

from posteriori.distributions.markov import MarkovChain
from posteriori.errors import ModelError, listed
from posteriori.graph import as_node, evaluate, scan, symbols_in
from posteriori.graph.special import detach
from posteriori.graph.structure import take
from posteriori.reductions.discrete.labels import scores_by_value
from posteriori.reductions.discrete.terms import Split, drawn_in_blocks
from posteriori.reductions.reduction import Reduction, Values

# The step is compiled with a term for each pair of states.
MOST_STATES = 40


def sum_out_states(parts: Split) -> Reduction | None:
    """The log probability of the terms, over all paths. Several chains are laid end to end."""
    (unknown,) = parts.unknowns
    chain, symbol = unknown.prior, unknown.symbol
    assert isinstance(chain, MarkovChain)
    if chain.batch_shape or chain.states > MOST_STATES:
        raise ModelError(
            f"{unknown.name!r} can be summed out if it has one transition matrix and one start, "
            f"and at most {MOST_STATES} states. Declare a chain of its own for each matrix."
        )
    if (found := scores_by_value(parts, np.arange(chain.states))) is None:
        return None
    scores, others = found
    begins = np.tile(chain.begins, symbol.size // chain.steps)
    possible = _possible(chain)
    if all(each.all() for each in possible):
        log_sums = _forward(chain, scores, begins)
    else:
        log_sums = _forward_in_logs(chain, scores, begins, *possible)

    def restore(given: Values, count: int, rng: np.random.Generator, workers: Any) -> Values:
        from posteriori.reductions.discrete.paths import draw_paths  # loads Numba

        def draw(transition: np.ndarray, start: np.ndarray, *each: np.ndarray) -> np.ndarray:
            uniforms = rng.random(each[0].shape)
            return draw_paths(transition.copy(), start.copy(), np.stack(each, -1), begins, uniforms)

        outputs = [chain.transition, chain.start, *scores]
        return {symbol: drawn_in_blocks(outputs, given, (count, *symbol.shape), draw)}

    step = (
        f"Summed over all paths of {listed([unknown.name])} through {chain.states} states and "
        f"{symbol.size} steps by the forward recursion, and drew the paths back."
    )
    return parts.summed([log_sums, chain.penalty(), *others], step, restore)


def _possible(chain: MarkovChain) -> list[np.ndarray]:
    """Which moves and which first states are not ruled out, whatever the unknowns."""
    leaves, rng = [chain.transition, chain.start], np.random.default_rng(0)
    symbols = sorted(symbols_in(leaves), key=lambda node: node.value)
    point = {each: rng.uniform(0.2, 0.8, each.shape) for each in symbols}
    return [each != 0 for each in evaluate(leaves, point)]


def _forward(chain: MarkovChain, scores: list[Any], begins: np.ndarray) -> Any:
    """Each step's log probability. Every state stays in reach, so rescaling averts underflow."""
    peak = detach(reduce(np.maximum, scores))
    peak = np.where(np.abs(peak) < np.inf, peak, 0.0)
    likelihoods = np.stack([np.exp(each - peak) for each in scores], -1)

    def step(belief: Any, row: Any) -> tuple[Any, Any]:
        joint = (np.where(row[1], chain.start, belief) if begins[1:].any() else belief) * row[0]
        return joint @ chain.transition / joint.sum(), joint.sum()

    return np.log(scan(step, chain.start, (likelihoods, begins))[1]) + peak


def _forward_in_logs(
    chain: MarkovChain, scores: list[Any], begins: np.ndarray, moves: np.ndarray, starts: np.ndarray
) -> Any:
    """The same where some moves are impossible: a state whose chance underflowed would be lost."""

    def logs(x: Any, possible: np.ndarray) -> list[Any]:
        cells: list[Any] = [take(as_node(x), place) for place in range(possible.size)]
        return [np.log(x) if can else -np.inf for x, can in zip(cells, possible.flat, strict=True)]

    size = chain.states
    log_moves, log_start = logs(chain.transition, moves), logs(chain.start, starts)

    def step(belief: Any, row: Any) -> tuple[Any, Any]:
        *likelihoods, restart = row
        triples = zip(log_start, belief, likelihoods, strict=True)
        joint = [np.where(restart, first, later) + own for first, later, own in triples]
        total = reduce(np.logaddexp, joint)
        arrivals = [
            [joint[i] + log_moves[i * size + j] for i in np.flatnonzero(moves[:, j])] or [-np.inf]
            for j in range(size)
        ]
        return tuple(reduce(np.logaddexp, each) - total for each in arrivals), total

    return scan(step, (0.0,) * chain.states, (*scores, begins))[1]

"""Forward filtering and backward sampling of hidden Markov states, on plain arrays."""

import numpy as np
from numba import njit

from posteriori.arrays import BoolArray, FloatArray

# Below this a sum of probabilities may have lost a term to underflow, and is done again in logs.
_NEAR_UNDERFLOW = 1e-280


@njit(cache=True, nogil=True)
def draw_paths(
    transitions: FloatArray,
    starts: FloatArray,
    log_likelihoods: FloatArray,
    begins: BoolArray,
    uniforms: FloatArray,
) -> FloatArray:
    """A path for each draw. `log_likelihoods` are shaped (draw, step, state).

    A new chain starts at each step that `begins` marks.
    """
    draws, steps, states = log_likelihoods.shape
    paths, log_filtered = np.empty((draws, steps)), np.empty((steps, states))
    for draw in range(draws):
        _filter(transitions[draw], starts[draw], log_likelihoods[draw], begins, log_filtered)
        _sample_backwards(transitions[draw], log_filtered, begins, uniforms[draw], paths[draw])
    return paths


@njit(inline="always")
def _filter(
    transition: FloatArray,
    start: FloatArray,
    log_likelihoods: FloatArray,
    begins: BoolArray,
    log_filtered: FloatArray,
) -> None:
    """Fill in log p(state at t | rows up to t), up to a constant for each step."""
    steps, states = log_filtered.shape
    log_transition, log_start = np.log(transition), np.log(start)
    previous = np.empty(states)
    for t in range(steps):
        if begins[t]:
            for j in range(states):
                log_filtered[t, j] = log_start[j] + log_likelihoods[t, j]
            continue
        peak = log_filtered[t - 1, 0]
        for i in range(1, states):
            peak = max(peak, log_filtered[t - 1, i])
        for i in range(states):
            previous[i] = np.exp(log_filtered[t - 1, i] - peak)
        for j in range(states):
            predicted = 0.0
            for i in range(states):
                predicted += previous[i] * transition[i, j]
            log_predicted = np.log(predicted)
            if predicted < _NEAR_UNDERFLOW:
                log_predicted = -np.inf
                for i in range(states):
                    through_i = log_filtered[t - 1, i] - peak + log_transition[i, j]
                    log_predicted = np.logaddexp(log_predicted, through_i)
            log_filtered[t, j] = log_predicted + log_likelihoods[t, j]


@njit(inline="always")
def _sample_backwards(
    transition: FloatArray,
    log_filtered: FloatArray,
    begins: BoolArray,
    uniforms: FloatArray,
    path: FloatArray,
) -> None:
    """Fill in the path from p(state at t | the next state) ∝ filtered × transition."""
    steps, states = log_filtered.shape
    log_transition = np.log(transition)
    log_weights, cumulative = np.empty(states), np.empty(states)
    state = 0
    for t in range(steps - 1, -1, -1):
        ends_a_chain = t == steps - 1 or begins[t + 1]
        peak = -np.inf
        for i in range(states):
            log_move = 0.0 if ends_a_chain else log_transition[i, state]
            log_weights[i] = log_filtered[t, i] + log_move
            peak = max(peak, log_weights[i])
        total = 0.0
        for i in range(states):
            total += np.exp(log_weights[i] - peak)
            cumulative[i] = total
        state = 0
        while state < states - 1 and cumulative[state] <= uniforms[t] * total:
            state += 1
        path[t] = state

"""Forward filtering and backward sampling of hidden Markov states, on plain arrays."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def draw_paths(
    transitions: np.ndarray,
    starts: np.ndarray,
    scores: np.ndarray,
    begins: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """A path for each draw. `scores`, shaped (draw, step, state), are log likelihoods."""
    draws, steps, size = scores.shape
    paths, filtered, weights = np.empty((draws, steps)), np.empty((steps, size)), np.empty(size)
    for draw in range(draws):
        moves, log_moves, log_start = (
            transitions[draw],
            np.log(transitions[draw]),
            np.log(starts[draw]),
        )
        peak = 0.0
        for t in range(steps):
            if not begins[t]:
                peak = filtered[t - 1, 0]
                for i in range(1, size):
                    peak = max(peak, filtered[t - 1, i])
                for i in range(size):
                    weights[i] = np.exp(filtered[t - 1, i] - peak)
            for j in range(size):
                arrival = log_start[j]
                if not begins[t]:
                    chance = 0.0
                    for i in range(size):
                        chance += weights[i] * moves[i, j]
                    arrival = np.log(chance)
                    if chance < 1e-280:  # a weight may have underflowed
                        arrival = -np.inf
                        for i in range(size):
                            way = filtered[t - 1, i] - peak + log_moves[i, j]
                            arrival = np.logaddexp(arrival, way)
                filtered[t, j] = arrival + scores[draw, t, j]
        state = 0
        for t in range(steps - 1, -1, -1):
            is_last = t == steps - 1 or begins[t + 1]
            peak, total = -np.inf, 0.0
            for i in range(size):
                weights[i] = filtered[t, i] + (0.0 if is_last else log_moves[i, state])
                peak = max(peak, weights[i])
            for i in range(size):
                total += np.exp(weights[i] - peak)
                weights[i] = total
            state = 0
            while state < size - 1 and weights[state] <= uniforms[draw, t] * total:
                state += 1
            paths[draw, t] = state
    return paths

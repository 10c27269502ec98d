"""The step size: its adaptation to a target acceptance, and its jitter."""

import math

import numpy as np

from posteriori.methods.compiled import inner_helper

_GAIN = 2.0  # of the first update; the n-th has this over √n
_GREATEST_STEP_SIZE = 2.0  # sds; leapfrog is unstable on a Gaussian beyond them


@inner_helper
def adapt_step_size(tuning: np.void, acceptance: float) -> None:
    """One Robbins-Monro update of the log of the step size."""
    tuning["adaptations"] += 1
    gain = _GAIN / math.sqrt(tuning["adaptations"])
    factor = math.exp(gain * (acceptance - tuning["target_acceptance"]))
    tuning["step_size"] = min(tuning["step_size"] * factor, _GREATEST_STEP_SIZE)


@inner_helper
def jittered(step_size: float, rng: np.random.Generator) -> float:
    """Up to a tenth more or less, so that no trajectory keeps in time with the target's period."""
    return step_size * (0.9 + 0.2 * rng.random())

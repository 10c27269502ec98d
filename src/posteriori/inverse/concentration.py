"""Learning how pure the shares are from a batch of problems.

Even shares are a poor prior for nearly pure pixels: it keeps an absent material's interval away
from 0. The Dirichlet concentrations are matched to the posterior's moments, in turns with that
posterior (a moment form of EM): for a total a and mean shares m, E Σ x² = (1 + a Σ m²)/(1 + a).
"""

import math
from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.inference.settings import Settings
from posteriori.inverse.gibbs import short_run
from posteriori.inverse.priors import SumToOne
from posteriori.inverse.problem import Problem

_FEWEST_PROBLEMS = 20  # with fewer, the shares stay even unless a concentration is stated
_MOST_PROBLEMS = 300  # chosen at random; they settle a concentration to about a tenth
_ROUNDS = 6
_DRAWS = 50  # for each problem in a round
_LEAST = 0.05  # below this, shares are 0 to more digits than any measurement has
# Even shares are kept unless a concentration is below this, and below 1 by this many times 1/√n in
# the logs. Their intervals cover well down to there, and their sampler is several times quicker.
_NEARLY_EVEN = 0.6
_STANDARD_ERRORS = 4.0


def with_learned_concentration(problem: Problem, settings: Settings) -> Problem:
    """The problem under the concentrations, up to 1, that suit its batch."""
    even = replace(problem, prior=SumToOne(1.0))
    if problem.count < _FEWEST_PROBLEMS or problem.A_sd is not None:
        return even
    rng = settings.generator("search")
    which = np.sort(rng.permutation(problem.count)[:_MOST_PROBLEMS])
    concentration = np.ones(problem.size)
    for _ in range(_ROUNDS):
        trial = replace(problem, prior=SumToOne(concentration))
        concentration = _matched(short_run(trial, which, _DRAWS, rng))
    if concentration.min() > min(_NEARLY_EVEN, math.exp(-_STANDARD_ERRORS / len(which) ** 0.5)):
        return even
    concentration = concentration.round(3)
    note = f"The concentration was learned from {len(which):,} of the problems."
    return replace(problem, prior=SumToOne(concentration), notes=(*problem.notes, note))


def _matched(shares: FloatArray) -> FloatArray:
    """For draws shaped (problem, element, draw)."""
    mean = shares.mean((0, 2))
    purity = np.mean(np.sum(shares**2, axis=1))
    total = (1 - purity) / max(purity - mean @ mean, 1e-12)
    return np.clip(total * mean, _LEAST, 1.0)

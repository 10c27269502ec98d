"""Which marginals have joint draws: those that come from one solution, or from pickles of it."""

import os
from weakref import WeakKeyDictionary

from posteriori.inference.fit import Fit
from posteriori.inference.solution import Solution

IDENTITIES: WeakKeyDictionary[Solution, bytes] = WeakKeyDictionary()
# As many random bytes as a UUID has, so that no two processes ever draw the same.
_IDENTITY_BYTES = 16


def identity_of(solution: Solution) -> bytes:
    """A value that tells this solution from all others. Unlike `id`, it can be pickled."""
    return IDENTITIES.setdefault(solution, os.urandom(_IDENTITY_BYTES))


def fit_of(fit: Fit) -> dict[int, object]:
    """The `fits` of a marginal whose draws come from this fit."""
    return {fit.settings.seed: identity_of(fit.solution)}

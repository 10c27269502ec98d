"""`Widening`: how far one fit has come in trying wider default priors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

# A widened prior's sd is at least this many times the distance that it must reach.
_ROOM = 3


@dataclass(frozen=True)
class Widening:
    """The powers of ten by which this fit has widened each default, in `count` trials.

    The `kept` defaults stay as they were, since the data set no bound on their parameters.
    `first_log_likelihood` is a typical one under the first defaults, once a trial has begun.
    """

    decades: Mapping[str, int] = field(default_factory=dict)
    kept: frozenset[str] = frozenset()
    count: int = 0
    first_log_likelihood: float = math.inf

    def further(self, decades: Mapping[str, int]) -> Widening:
        """One more trial, with these defaults wider again."""
        more = {name: self.decades.get(name, 0) + added for name, added in decades.items()}
        return replace(self, decades={**self.decades, **more}, count=self.count + 1)

    def keeping(self, names: Iterable[str]) -> Widening:
        """The same, but that these defaults are not to be tried."""
        return replace(self, kept=self.kept.union(names))

    def undone(self, unbounded: Iterable[str]) -> Widening:
        """Back at the first defaults, since others may have grown only along with these."""
        return replace(self.keeping(unbounded), decades={})

    def since(self, earlier: Widening) -> dict[str, int]:
        """The powers of ten that lead from an earlier state to this one."""
        names = sorted({*earlier.decades, *self.decades})
        return {name: self.decades.get(name, 0) - earlier.decades.get(name, 0) for name in names}


def decades_to_reach(distance: float) -> int:
    """The power of ten that leaves room for a value so many of the prior's sds away."""
    return math.ceil(math.log10(_ROOM * max(distance, 1)))

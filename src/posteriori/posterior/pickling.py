"""`PickledFit`: a fit as plain records, which can go to another process.

A solution holds closures and compiled code in two places. Its draws are made now, unless a closed
form can make the same ones again, and the live state of its sampler is left behind.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from posteriori.graph import Node
from posteriori.graph.pickling import nodes_within
from posteriori.inference.fit import Fit
from posteriori.inference.routes.exact import ExactDraws
from posteriori.posterior.marginals.deferred import materialised
from posteriori.posterior.prediction.identity import IDENTITIES, identity_of


@dataclass(frozen=True)
class PickledFit:
    """`nodes` come first, so that `pickle` never has to recurse along a graph."""

    nodes: list[Node]
    fit: Fit
    identity: bytes

    @classmethod
    def of(cls, fit: Fit) -> PickledFit:
        """What to pickle in place of the fit."""
        solution = fit.solution
        draws = solution.draws
        # A fresh `ExactDraws` has not yet made its draws.
        draws = replace(draws) if isinstance(draws, ExactDraws) else materialised(draws)
        plain = replace(fit, solution=replace(solution.detached(), draws=draws))
        return cls(nodes_within(plain), plain, identity_of(solution))

    def restored(self) -> Fit:
        """The fit, whose draws are joint with those of the original."""
        IDENTITIES[self.fit.solution] = self.identity
        return self.fit

"""The search over the components of mixture priors, such as a spike and a slab.

A spike may stand on a slab with no valley between them, and chains still never enter it. So each
case of the components is optimised by itself, and weighed by Laplace's method.
"""

import heapq
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.codegen.kernel import Kernel
from posteriori.diagnostics import mcse_mean
from posteriori.graph import Node, as_node, evaluate_draws, symbol
from posteriori.inference.density.components import Components
from posteriori.inference.density.sample import Sample
from posteriori.methods.modes.conditional import ConditionalTarget
from posteriori.methods.modes.laplace import Mode, mode_near
from posteriori.methods.modes.search import NEGLIGIBLE_LOG_MASS

_DRAWS_PER_CHAIN = 250  # at which the shares are worked out
_MOST_COORDINATES = 1000  # beyond them, a single curvature takes seconds
# Chains that have each been in a component this often, with so small an error, weigh it themselves.
_LEAST_VISITS = 0.01  # of their draws
_GREATEST_ERROR = 0.025  # of its probability
# Laplace's probability of a component contradicts the draws' if they differ by either of these.
_GREATEST_RATIO = 2.0
_GREATEST_GAP = 0.04
_LEAST_PROBABILITY = 0.003  # a smaller one is within the error of the draws

_EXPANDED_NATS = 10.0  # below the best case; the neighbours of a lighter one are not tried
_COVERED_MASS = 0.995  # by the cases that are sampled, if there are more than a few
_FEW_CASES = 8
# The search stops after about so many instructions: a few tenths of a second, or after a
# contradiction several seconds.
_FIRST_BUDGET = 3e8
_BUDGET_AFTER_A_FIND = 6e9
_FEWEST_LOOKS = 8
_OVERHEAD_PER_LOOK = 2e6

_Case = tuple[int, ...]


class Cases(NamedTuple):
    """The cases that matter, heaviest first. They are `complete` unless the budget ran out."""

    modes: list[Mode]
    log_shares: list[Node]
    complete: bool


@one_blas_thread()
@np.errstate(all="ignore")
def search_components(sample: Sample, components: Components) -> Cases | None:
    """The cases to sample one by one; None if the draws give each component its due."""
    density = sample.density
    if density.size > _MOST_COORDINATES:
        return None
    points = sample.points[:, :: max(1, sample.points.shape[1] // _DRAWS_PER_CHAIN)]
    rows = points.reshape(-1, density.size)
    (log_shares,) = evaluate_draws([components.log_shares], {density.coordinates.x: rows})
    shares = np.exp(log_shares).reshape(*points.shape[:2], -1)
    is_visited = (shares > 0.5).mean(1).min(0) >= _LEAST_VISITS
    is_weighed = is_visited & ~(mcse_mean(shares) > _GREATEST_ERROR)
    elements = [own for own in components.by_element if not is_weighed[own].all()]
    if not elements:
        return None

    search = _Search(sample, components._replace(by_element=elements), log_shares)
    search.run(_FIRST_BUDGET)
    if not search.contradicts(shares.mean((0, 1))):
        return None
    complete = search.run(_BUDGET_AFTER_A_FIND)
    cases = search.cases_that_matter()
    modes = [search.modes[case] for case in cases]
    return Cases(modes, [components.log_share(case) for case in cases], complete)


class _Search:
    """Best first, from the case of the last draw, changing one element at a time."""

    def __init__(self, sample: Sample, components: Components, log_shares: FloatArray) -> None:
        density = sample.density
        self.elements = components.by_element
        self.closeness = log_shares.max(0)  # of any draw to each component
        holds = symbol("holds", components.log_shares.shape)
        log_share = np.sum(np.where(holds > 0, components.log_shares, 0.0))
        log_density = as_node(density.coordinates.log_density + log_share)
        self.kernel = Kernel(log_density, density.coordinates.x, inputs=[holds])
        size = density.size
        self.cost = _OVERHEAD_PER_LOOK + (200 + 10 * size) * self.kernel.cost + 10 * size**3

        self.first = tuple(int(own[log_shares[-1, own].argmax()]) for own in self.elements)
        self.modes: dict[_Case, Mode] = {}
        self.tried: set[_Case] = set()
        self.pending: list[tuple[float, float, _Case, _Case]] = []  # a heap of cases and parents
        self._look(self.first, sample.rows[-1])

    def run(self, instructions: float) -> bool:
        """Go on for so long; whether no case is left that might matter."""
        for _ in range(max(int(instructions / self.cost), _FEWEST_LOOKS)):
            while self.pending and self.pending[0][2] in self.tried:
                heapq.heappop(self.pending)
            if not self.pending or -self.pending[0][0] < self._log_masses().max() - _EXPANDED_NATS:
                return True
            *_, case, parent = heapq.heappop(self.pending)
            self._look(case, self.modes[parent].gaussian.mean)
        return False

    def contradicts(self, of_draws: FloatArray) -> bool:
        """Whether some component's probability is clearly another than in the draws."""
        if len(self.modes) < 2:
            return False
        found = np.zeros(len(of_draws))
        for case, probability in zip(self.modes, self._probabilities(), strict=True):
            found[list(case)] += probability
        searched = np.concatenate(self.elements)
        found, of_draws = found[searched], of_draws[searched]
        is_missed = (found > _LEAST_PROBABILITY) & (found > _GREATEST_RATIO * of_draws)
        return bool(is_missed.any() or np.abs(found - of_draws).max() > _GREATEST_GAP)

    def cases_that_matter(self) -> list[_Case]:
        """The draws' own case is always among them."""
        probabilities = self._probabilities()
        order = np.argsort(-probabilities)
        covering = np.searchsorted(np.cumsum(probabilities[order]), _COVERED_MASS) + 1
        not_negligible = np.sum(probabilities > probabilities.max() * np.exp(-NEGLIGIBLE_LOG_MASS))
        count = max(int(covering), min(int(not_negligible), _FEW_CASES), 2)
        cases = list(self.modes)
        return list(dict.fromkeys([*(cases[position] for position in order[:count]), self.first]))

    def _log_masses(self) -> FloatArray:
        return np.array([mode.log_mass for mode in self.modes.values()])

    def _probabilities(self) -> FloatArray:
        log_masses = self._log_masses()
        return np.exp(log_masses - np.logaddexp.reduce(log_masses))

    def _look(self, case: _Case, start: FloatArray) -> None:
        self.tried.add(case)
        holds = np.zeros(len(self.closeness))
        holds[list(case)] = 1
        target = ConditionalTarget(self.kernel, holds)
        mode = mode_near(target, start)
        if not mode.converged:  # perhaps in a funnel
            mode = mode_near(target, start, cautious=True)
        if not np.isfinite(mode.log_mass):
            return
        self.modes[case] = mode
        for element, own in enumerate(self.elements):
            for other in own.tolist():
                changed = (*case[:element], other, *case[element + 1 :])
                if changed not in self.tried:
                    entry = (-mode.log_mass, -self.closeness[other], changed, case)
                    heapq.heappush(self.pending, entry)

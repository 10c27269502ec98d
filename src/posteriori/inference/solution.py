"""`Solution`: the draws that a plan gave, with what the checks made of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution
from posteriori.graph import Node
from posteriori.inference.density.sample import Sample
from posteriori.inference.measurements import ChainRun, Measurements, Reweighting
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Problem, Verdict
from posteriori.methods.threads import Workers
from posteriori.model import Model, Observation
from posteriori.model.model import Draws


class ClosedForm(Protocol):
    """Exact distributions, where they exist. `model` may describe other rows than the fitted."""

    def marginal(self, model: Model, expression: Node) -> Distribution | None:
        """The distribution of each element of an expression."""

    def predictive(
        self, model: Model, observation: Observation, noise: bool
    ) -> Distribution | None:
        """The posterior predictive of each row, or without `noise` that of its expected value."""

    def mode(self) -> Draws:
        """Each unknown's value at the joint mode; NaN where the density is unbounded."""


@dataclass(frozen=True, eq=False)
class Solution:
    """Draws of the unknowns, how they were made, and what is wrong with them."""

    method: str
    shape: tuple[int, int]  # chains, and draws in each
    draws: Callable[[], Draws]  # makes them when first needed, and the same ones every time
    steps: tuple[str, ...] = ()  # what was done, in sentences
    problems: tuple[Problem, ...] = ()
    # The sampler's numbers and flags, each shaped (chain, draw).
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    independent: bool = False  # whether the draws are
    effective: float | None = None  # the smallest effective number of dependent draws
    closed_form: ClosedForm | None = None
    log_evidence: float | None = None
    log_evidence_error: float = 0.0
    absorbed_rows: int = 0  # that the solution has seen, but that its model no longer holds
    copies: int = 1  # of the posterior, in other orders of a mixture's components; one is drawn
    is_in_one_order: bool = True  # unless new rows could tell those orders apart
    remarks: tuple[str, ...] = ()  # by the checks, for the printed fit
    # Unknowns that are expensive to draw back. Their statistics rest on a part of the draws.
    thinned: tuple[str, ...] = ()

    # These belong to the process that ran the fit, and a file does not hold them.
    plan: Plan | None = None
    reduced_draws: Callable[[], Draws] | None = None  # of the unknowns that the method saw
    sample: Sample | None = None
    measurements: Measurements | None = None
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by the name of the check

    @property
    def doubts(self) -> tuple[Problem, ...]:
        """What the checks found worth a repair, though no reason to fail."""
        return tuple(doubt for verdict in self.verdicts.values() for doubt in verdict.doubts)

    @property
    def can_run_on(self) -> bool:
        """Whether the chains that made the draws are still at hand."""
        return self.plan is not None and isinstance(self.measurements, ChainRun)

    def few_draws(self, count: int) -> dict[Node, FloatArray]:
        """So many draws, from all chains, of the unknowns of the plan's `integrated_model`."""
        assert self.plan is not None
        rows = np.linspace(self.shape[0] * self.shape[1] - 1, 0, count).astype(int)
        reduced = by_symbol(self.plan.reduced_model, (self.reduced_draws or self.draws)())
        values = {node: draws[rows] for node, draws in reduced.items()}
        rng = self.plan.settings.generator("restore")
        with Workers(1) as workers:
            for change in reversed(list(self.plan.reparameterisations.values())):
                values |= change.restore(values, count, rng, workers)
        return values

    def plan_for_more(self, count: int) -> Plan:
        """The plan whose solution is the next `count` draws a chain, checked with all before."""
        assert self.plan is not None and isinstance(self.measurements, ChainRun)
        made = self.measurements.draws.shape[1]
        chains = self.measurements.chains
        return replace(self.plan, chains=chains, first_draw=made, draws=made + count)

    def detached(self) -> Solution:
        """The solution without the parts that belong to the running process."""
        problems = tuple(Problem(problem.kind, problem.message) for problem in self.problems)
        # Weighted draws are plain arrays, and the next update starts from them.
        weighted = self.measurements if isinstance(self.measurements, Reweighting) else None
        return replace(
            self,
            problems=problems,
            plan=None,
            reduced_draws=None,
            sample=None,
            measurements=weighted,
            verdicts={},
        )


def by_symbol(
    model: Model, draws: Draws, needed: Collection[Node] | None = None
) -> dict[Node, FloatArray]:
    """The draws as values for the model's graphs; by default those of all its unknowns."""
    wanted = (unknown for unknown in model.unknowns if needed is None or unknown.symbol in needed)
    return {unknown.symbol: draws[unknown.name] for unknown in wanted if unknown.name in draws}

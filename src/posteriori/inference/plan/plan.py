"""`Plan`: the reductions, the coordinates and the method of one run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from posteriori.arrays import FloatArray
from posteriori.data import Table
from posteriori.graph import Node
from posteriori.graph.external import CHEAP_VALUE
from posteriori.inference.cluster import Cluster
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.plan.latent import Whitened
from posteriori.inference.running_chains import RunningChains
from posteriori.inference.settings import Settings
from posteriori.inference.widening import Widening
from posteriori.model import Model, Recipe
from posteriori.model.model import Draws
from posteriori.reductions.conjugacy import Exact
from posteriori.reductions.reduction import Reduction

if TYPE_CHECKING:
    from posteriori.methods.grid.peaks import Peak
    from posteriori.methods.modes.laplace import Mode
    from posteriori.reductions.gaussian.crossed import GibbsBlocks
    from posteriori.reductions.gaussian.scale_mixtures import ScaleMixture


class Method(StrEnum):
    """The methods, by the names that `post.method` gives."""

    EXACT = "exact"
    GRID = "grid"
    INDEPENDENCE = "independence"
    SURROGATE = "surrogate"
    GIBBS = "gibbs"
    HMC = "hmc"
    NUTS = "nuts"
    METROPOLIS = "metropolis"
    SMC = "smc"
    LAPLACE = "laplace"
    VI = "vi"


MARKOV_CHAINS = (Method.GIBBS, Method.HMC, Method.NUTS, Method.METROPOLIS)
BY_PROPOSALS = (Method.INDEPENDENCE, Method.SURROGATE)
# Times the requested draws, to which the chains within one mode may run on before they are thinned
LONGEST_RUN_IN_A_MODE = 24


class AppliedRepair(NamedTuple):
    """The `name` of a row in the table of repairs, and the `reason` why it was taken."""

    name: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """How to find the posterior of `model`. A repair makes a changed copy."""

    model: Model  # as the user stated it
    settings: Settings
    method: Method
    reason: str  # for the method, as a sentence

    # By name, in order: each applies to the model that the one before it left.
    reductions: Mapping[str, Reduction] = field(default_factory=dict)
    reparameterisations: Mapping[str, Reduction] = field(default_factory=dict)

    # What the method works on: one of these, or none if no unknown is left.
    closed_form: Exact | None = None
    gibbs: GibbsBlocks | None = None
    scale_mixture: ScaleMixture | None = None
    density: UnconstrainedDensity | None = None
    whitened: Whitened | None = None  # for HMC, beside its `density`

    # The rows of `model`, if a repair may state it anew.
    table: Table | None = None
    # For rows in batches, in its place: gives the first plan for a changed recipe.
    replan: Callable[[Recipe], Plan] | None = None
    # The trials of wider default priors so far; None if the priors are to stand unchecked.
    widening: Widening | None = None

    # Where chains run, and where they begin; by default here, and at random.
    cluster: Cluster | None = None
    earlier: Draws | None = None  # of a like model
    starts: FloatArray | None = None  # points of `density`, or states of Gibbs

    # What repairs have changed.
    repairs: tuple[AppliedRepair, ...] = ()
    chains: RunningChains | None = None  # to go on with
    draws: int | None = None  # in each chain, if not as many as were asked for
    first_draw: int = 0  # the chains' earlier draws are checked, but an earlier solution has them
    small_steps: bool = False
    modes: tuple[Mode, ...] = ()  # to sample one by one
    log_shares: tuple[Node, ...] = ()  # of those modes, if they are the cases of mixture priors
    mode_splits: int = 0  # how often this density has been split into modes
    copies: int = 1  # of those modes, in other orders of a mixture's components
    covers_one_mode: bool = False  # as a part of a plan with `modes`
    peaks: tuple[Peak, ...] = ()  # that a grid found, and that every chain must visit

    @property
    def runs_on_cluster(self) -> bool:
        """Whether each chain is a fit of its own on a worker."""
        return self.cluster is not None and self.method in MARKOV_CHAINS

    @property
    def can_restate(self) -> bool:
        """Whether a repair may make another model of the same rows."""
        return self.table is not None or self.replan is not None

    @property
    def changes_of_form(self) -> list[Reduction]:
        """The reductions, and then the reparameterisations."""
        return [*self.reductions.values(), *self.reparameterisations.values()]

    @property
    def integrated_model(self) -> Model:
        """The model that the reductions leave. Its unknowns and their priors are as stated."""
        return [*self.reductions.values()][-1].model if self.reductions else self.model

    @property
    def reduced_model(self) -> Model:
        """The model that the method sees."""
        changes = self.changes_of_form
        return changes[-1].model if changes else self.model

    @property
    def factors_many_effects(self) -> bool:
        """Whether each value of the density takes a large factorisation that chains would spare."""
        if "mixed" in self.reductions and self.density is not None:
            return self.density.external_cost > CHEAP_VALUE
        return list(self.reductions)[-1:] == ["many effects"]

    @property
    def may_change_course(self) -> bool:
        """Whether repairs may change the method or its coordinates, and not only tune chains."""
        has_one_task = self.covers_one_mode or bool(self.peaks)
        return self.settings.is_automatic and not has_one_task and not self.runs_on_cluster

    def sentences(self) -> tuple[str, ...]:
        """The plan in words, as `explain()` prints it."""
        return (
            *(change.step for change in self.changes_of_form),
            self.reason,
            *(repair.reason for repair in self.repairs),
        )

    def __repr__(self) -> str:
        changes = [*self.reductions, *self.reparameterisations]
        repairs = [repair.name for repair in self.repairs]
        return f"<Plan: {self.method} after {changes}, with the repairs {repairs}>"

"""`Chain`: the memory of one chain, and the calls into its compiled code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray, IntArray
from posteriori.codegen.kernel import Program
from posteriori.methods.latent.copula import Copula, gaussian_copula
from posteriori.methods.latent.sweeps import INFO, STANDING, TUNING, State, run_chain
from posteriori.methods.latent.whitening import Layout, Quadratic, Room
from posteriori.methods.sampler import new_signals
from posteriori.methods.target import Target, pointers_to
from posteriori.sparse import Pattern
from posteriori.sparse.dense import ARGUMENTS

# About how many instructions a step of a trajectory takes, besides the target's own
_STEP_PER_ENTRY = 8  # of the factor, in two solves
_STEP_PER_ELEMENT = 100
# The same for a new map, besides the program's own
_MAP_PER_MULTIPLICATION = 2
_MAP_PER_ENTRY = 30


class LatentTarget(NamedTuple):
    """A `target` with the layout of its map, whose `factor_count` factors the `program` gives.

    `coefficients` are the coordinates of those effects whose priors are known.
    """

    target: Target
    program: Program
    factor_count: int
    pattern: Pattern
    layout: Layout
    coefficients: IntArray

    @property
    def gradient_cost(self) -> float:
        """About how many instructions a step of a trajectory takes."""
        solves = _STEP_PER_ENTRY * self.pattern.entries
        return self.target.cost + solves + _STEP_PER_ELEMENT * len(self.layout.signs)

    @property
    def factor_cost(self) -> float:
        """The same for a new map."""
        products = _MAP_PER_MULTIPLICATION * self.pattern.multiplications
        return self.program.cost + products + _MAP_PER_ENTRY * self.pattern.entries


class Chain:
    """A position of z and the hyperparameters, a record of `TUNING`, and a generator."""

    def __init__(self, latent: LatentTarget, rng: np.random.Generator) -> None:
        target, program, factor_count, pattern, layout, _ = latent
        self.layout, self.rng, self.tuning = layout, rng, np.zeros(1, TUNING)[0]
        self._workspaces = target.workspace(), program.workspace()
        order, count = len(layout.signs), len(layout.hyperparameters)
        self.room = Room(
            target=pointers_to(target, self._workspaces[0]),
            program=(program.address, self._workspaces[1].slots.ctypes.data),
            point=np.zeros((1, target.size + 1)),  # with the spare coordinate
            gradient=np.zeros((1, target.size + 1)),
            hyperparameters=np.zeros(count),
            bare_point=np.zeros((1, target.size)),
            factors=np.zeros((1, factor_count)),
            numbers=np.zeros((2, pattern.entries)),
            means=np.zeros((2, order)),
            surplus=np.zeros(pattern.constraint_count),
            vector=np.zeros(order),
            buffer=np.zeros(pattern.largest_supernode),
            place_of_row=np.zeros(order, np.int64),
            arguments=np.zeros(ARGUMENTS, np.int32),
        )
        self.state = State(
            z=np.zeros(order),
            u=np.zeros(count),
            momentum=rng.standard_normal(order) * (layout.signs > 0),
            force=np.zeros(order),
            point=np.zeros(target.size),
            proposed_z=np.zeros(order),
            proposed_u=np.zeros(count),
            proposed_momentum=np.zeros(order),
            divergence_position=np.zeros(target.size),
            standing=np.zeros(1, STANDING)[0],
        )
        self._any_copula = gaussian_copula(np.zeros(count), np.eye(count), np.zeros(count, bool))
        self._no_outputs = np.zeros((0, target.size)), np.zeros(0, INFO), new_signals(1)[0]

    @property
    def point(self) -> FloatArray:
        """A view of the target's point for the last z and hyperparameters."""
        return self.state.point

    @property
    def hyperparameters(self) -> FloatArray:
        """Their present values."""
        return self.state.point[self.layout.hyperparameters]

    @property
    def log_density(self) -> float:
        """That of the present z and hyperparameters."""
        return float(self.state.standing["log_density"] + self.state.standing["log_jacobian"])

    def place(self, quadratic: Quadratic, hyperparameters: FloatArray, z: FloatArray) -> float:
        """Go to this position, and give its log density; -inf if it has none."""
        self.state.point[self.layout.hyperparameters] = hyperparameters
        np.multiply(z, self.layout.signs > 0, out=self.state.z)
        log_density = self._run(quadratic, self._any_copula, *self._no_outputs)
        return log_density if np.isfinite(log_density) else -np.inf

    def run(
        self,
        quadratic: Quadratic,
        copula: Copula,
        draws: FloatArray,
        infos: NDArray[np.void],
        signals: np.void,
    ) -> None:
        """Fill `draws` and the zeroed `infos`."""
        self.state.u[:] = copula.independent_values(self.hyperparameters[None])[0]
        self._run(quadratic, copula, draws, infos, signals)

    def _run(self, quadratic: Quadratic, copula: Copula, *outputs: np.ndarray | np.void) -> float:
        given = self.layout, quadratic, copula, self.room, self.state, self.tuning, self.rng
        return float(run_chain(*given, *outputs))

"""NUTS as a `Sampler`: its warm-up, and its account of what will run."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.move_choice import CHEAP_DRAW
from posteriori.methods.hmc.restarts import StartingPoints
from posteriori.methods.hmc.transition import INDEPENDENCE_CYCLE, SPLIT_HMC_CYCLE
from posteriori.methods.hmc.warmup import warm_up
from posteriori.methods.sampler import Report
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

# A careful run follows one that failed, often on a curved ridge, and thins if that is cheap.
_CAREFUL_BUDGET = 4 * CHEAP_DRAW  # instructions per kept draw
_MOST_THINNING = 3


class Nuts(Chains):
    """Chains of NUTS. With `cheaper_moves`, not every draw needs a trajectory.

    With `starting_points`, chains in separate modes are restarted in one, and the caller must look
    at the `abandoned_positions`.
    """

    def __init__(
        self,
        target: Target,
        starts: FloatArray,
        generators: list[np.random.Generator],
        cheaper_moves: bool,
        starting_points: StartingPoints | None = None,
    ) -> None:
        super().__init__(target, starts, generators)
        self.size = target.size
        self.cheaper_moves = cheaper_moves
        self.starting_points = starting_points

    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        # The cheaper moves are rejected in the narrow places that call for care.
        cheaper_moves = self.cheaper_moves and not careful
        draws = warm_up(self, workers, report, careful, cheaper_moves, self.starting_points)
        if self.cheaper_moves and careful:
            self.thinning = int(np.clip(_CAREFUL_BUDGET // self.cost_per_draw, 1, _MOST_THINNING))
        return self._sentences(draws)

    def nominal_cost(self, statistics: dict[str, FloatArray]) -> float:
        """About the instructions behind these draws, had each split HMC move been a trajectory.

        The search for modes gets a share of this, which should not shrink with that saving.
        """
        gradients = statistics["gradients"]
        by_trajectory = statistics["depth"] > 0
        if by_trajectory.any() and not self.tuning[0]["independence_steps"]:
            per_draw = gradients[by_trajectory].mean()
        else:
            per_draw = gradients.mean()
        return per_draw * gradients.size / self.gradients_per_draw * self.cost_per_draw

    def _sentences(self, warm_up_draws: int) -> list[str]:
        tuning = self.tuning[0]
        sentences = [
            f"Ran NUTS in {len(self.positions)} chains with a {self.metrics[0].kind} metric, "
            f"after {warm_up_draws} warm-up draws each."
        ]
        if self.thinning > 1:
            sentences.append(f"Trajectories were cheap, so each draw took {self.thinning}.")
        if tuning["independence_steps"]:
            sentences.append(
                f"The posterior is nearly Gaussian, so {INDEPENDENCE_CYCLE - 1} draws in "
                f"{INDEPENDENCE_CYCLE} were made by independence Metropolis steps from that "
                "Gaussian, which are cheaper and just as exact."
            )
        if moves := tuning["split_moves_before"]:
            sentences.append(f"Trajectories were cheap, so each came after {moves} by split HMC.")
        if tuning["uses_split_hmc"]:
            sentences.append(
                f"The posterior is not far from a Gaussian, so {SPLIT_HMC_CYCLE - 1} draws in "
                f"{SPLIT_HMC_CYCLE} were made by split HMC, which is cheaper and just as exact."
            )
        if self.abandoned_positions:
            sentences.append("Chains that began elsewhere were restarted in the best region.")
        return sentences

"""NUTS as a `Sampler`."""

import numpy as np

from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.restarts import StartingPoints
from posteriori.methods.hmc.trajectory import FLIGHTS, FLIGHTS_ALONE
from posteriori.methods.hmc.warmup import CHEAP, warm_up
from posteriori.methods.sampler import Report
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers


class Nuts(Chains):
    """NUTS as a `Sampler`. With `cheaper_moves`, not every draw needs a trajectory.

    With `starting_points`, chains in separate modes are restarted in one.
    """

    def __init__(
        self,
        target: Target,
        starts: np.ndarray,
        generators: list[np.random.Generator],
        cheaper_moves: bool,
        starting_points: StartingPoints | None = None,
    ) -> None:
        super().__init__(target, starts, generators)
        self.size, self.cheaper_moves, self.starting_points = (
            target.size,
            cheaper_moves,
            starting_points,
        )

    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        cheaper_moves = self.cheaper_moves and not careful
        draws = warm_up(self, workers, report, careful, cheaper_moves, self.starting_points)
        steps = [
            f"Ran NUTS in {len(self.positions)} chains with a {self.metrics[0].kind} metric, "
            f"after {draws} warm-up draws each."
        ]
        if (
            self.cheaper_moves and careful
        ):  # flights are no help in the narrow places that call for care
            self.thinning = int(np.clip(4 * CHEAP // self.cost_per_draw, 1, 3))
        if self.thinning > 1:
            steps.append(f"Trajectories were cheap, so each draw took {self.thinning}.")
        if self.jumps:
            steps.append(
                "The posterior is nearly Gaussian, so 9 draws in 10 were made by Metropolis jumps "
                "from that Gaussian, which are cheaper and just as exact."
            )
        if flights := int(self.tuning[0, FLIGHTS]):
            moves = f"{flights} short Hamiltonian move{'s' * (flights > 1)}"
            steps.append(f"Trajectories were cheap, so each came after {moves}.")
        if self.tuning[0, FLIGHTS_ALONE]:
            steps.append(
                "The posterior is not far from a Gaussian, so 4 draws in 5 were made by short "
                "Hamiltonian moves that follow it, which are cheaper and just as exact."
            )
        if self.abandoned_positions:
            steps.append("Moved chains that began in other regions to the most probable one.")
        return steps

    def nominal_cost(self, statistics: dict[str, np.ndarray]) -> float:
        """About the instructions behind these draws, not counting what split HMC steps saved."""
        gradients, counted = statistics["gradients"], statistics["depth"] > 0
        mean = gradients[counted].mean() if counted.any() and not self.jumps else gradients.mean()
        return mean * gradients.size / self.gradients_per_draw * self.cost_per_draw

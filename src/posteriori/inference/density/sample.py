"""`Sample`: draws as points of an unconstrained density."""

from dataclasses import dataclass

from posteriori.arrays import FloatArray
from posteriori.inference.density.label_switching import Labelling
from posteriori.inference.density.unconstrained import UnconstrainedDensity


@dataclass(frozen=True, eq=False)
class Sample:
    """What the search for modes and bridge sampling start from."""

    density: UnconstrainedDensity
    points: FloatArray  # shaped (chain, draw, coordinate)
    cost: float = 0.0  # about the instructions that they took
    abandoned: tuple[FloatArray, ...] = ()  # the positions from which a warm-up took chains away
    labelling: Labelling | None = None  # the order of a mixture's components that they are in

    @property
    def rows(self) -> FloatArray:
        """The points of all chains in turn."""
        return self.points.reshape(-1, self.density.size)

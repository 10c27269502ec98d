"""Metropolis on a model, one proposal at a time, for a live display."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.data import read_table
from posteriori.errors import ModelError
from posteriori.inference.density import density_of
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.recipes import recipe_for
from posteriori.inference.settings import Settings, as_seed
from posteriori.methods.metropolis import walk
from posteriori.model.log_density import LogDensity


class Proposal(NamedTuple):
    """The `proposed` values by name, and the `current` ones once they were accepted or not."""

    current: dict[str, FloatArray]
    proposed: dict[str, FloatArray]
    probability: float
    accepted: bool
    acceptance_rate: float


def metropolis_steps(
    model: str | Callable[..., object] | LogDensity,
    data: object = None,
    *,
    step: float = 1.0,
    start: Mapping[str, ArrayLike] | None = None,
    seed: int | np.random.Generator | None = None,
    **formula_options: object,
) -> Iterator[Proposal]:
    """An endless random walk over a model's posterior, with no warm-up and no checks.

    `step` is the proposals' sd; for a bounded unknown it acts on the log or the logit. Unknowns
    that `start` leaves out begin at random.
    """
    settings = Settings("metropolis", as_seed(seed), chains=1, draws=10, step=step)
    density = density_of(recipe_for(model, formula_options).build(read_table(data)))
    first = _first_point(density, start or {}, settings)

    def log_density(point: FloatArray) -> float:
        return float(density.log_densities(point[None])[0])

    def proposals() -> Iterator[Proposal]:
        accepted = 0
        moves = walk(log_density, first, step, settings.generator("chains"))
        for count, move in enumerate(moves, 1):
            accepted += move.accepted
            both = density.draws(np.stack([move.position, move.proposal]))
            current = {name: values[0] for name, values in both.items()}
            proposed = {name: values[1] for name, values in both.items()}
            yield Proposal(current, proposed, move.probability, move.accepted, accepted / count)

    # A generator by itself would put off the errors above until its first proposal.
    return proposals()


def _first_point(
    density: UnconstrainedDensity, start: Mapping[str, ArrayLike], settings: Settings
) -> FloatArray:
    given = {name: np.array([value], dtype=float) for name, value in start.items()}
    point = density.points(given, 1)
    point = np.where(np.isnan(point), density.starts(settings), point)
    reached = density.draws(point)
    for name, value in given.items():
        if name not in reached or not np.allclose(reached[name], value):
            raise ModelError(
                f"start= needs allowed values of {list(reached)}; {name!r} is not one."
            )
    return point[0]

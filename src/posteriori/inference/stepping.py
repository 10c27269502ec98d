"""Metropolis on a model, one proposal at a time, for a live display."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from posteriori.data import read_table
from posteriori.errors import ModelError
from posteriori.inference.density.unconstrained import space_of
from posteriori.inference.recipes import recipe_for
from posteriori.inference.settings import Settings, as_seed
from posteriori.methods.metropolis import walk


class Proposal(NamedTuple):
    """The `proposed` values by name, and the `current` ones once they were accepted or not."""

    current: dict[str, Any]
    proposed: dict[str, Any]
    probability: float
    accepted: bool
    acceptance_rate: float


def metropolis_steps(
    model: Any,
    data: Any = None,
    *,
    step: float = 1.0,
    start: dict[str, Any] | None = None,
    seed: Any = None,
    **formula_options: Any,
) -> Iterator[Proposal]:
    """An endless random walk over a model's posterior, with no warm-up and no checks.

    `step` is the proposals' sd; for a bounded unknown it acts on the log or the logit. Unknowns
    that `start` leaves out begin at random.
    """
    settings = Settings("metropolis", as_seed(seed), 1, 10, step=step)
    space = space_of(recipe_for(model, formula_options).build(read_table(data)))
    given = {name: np.array([value], dtype=float) for name, value in (start or {}).items()}
    first = space.points(given, 1)
    first = np.where(np.isnan(first), space.starts(settings), first)
    reached = space.draws(first)
    for name, value in given.items():
        if name not in reached or not np.allclose(reached[name], value):
            raise ModelError(
                f"start= needs allowed values of {list(reached)}; {name!r} is not one."
            )

    def proposals() -> Iterator[Proposal]:
        steps = walk(
            lambda x: space.heights(x[None])[0], first[0], step, settings.generator("chains")
        )
        accepted = 0
        for count, each in enumerate(steps, 1):
            accepted += each.accepted
            both = space.draws(np.stack([each.position, each.proposal]))
            current, proposed = ({name: x[k] for name, x in both.items()} for k in (0, 1))
            yield Proposal(current, proposed, each.probability, each.accepted, accepted / count)

    return proposals()

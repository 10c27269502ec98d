"""Draws of a model's unknowns from their priors, each given those before it."""

import numpy as np

from posteriori.errors import ModelError
from posteriori.model.model import Model, drawn_in_turn
from posteriori.reductions.reduction import Values


def prior_draws(model: Model, count: int, rng: np.random.Generator, purpose: str) -> Values:
    """`count` draws of every unknown."""
    if model.factors or not model.observations:
        raise ModelError(
            f"{purpose} simulates from the model, which a term in m.factor or a bare log density "
            "does not allow. State it with priors and m.observe."
        )
    for unknown in model.unknowns:
        if not unknown.prior.proper:
            raise ModelError(
                f"{purpose} draws from the prior, but that of {unknown.name.lstrip('_')!r} is "
                "improper. Give it a proper one, such as a wide Normal."
            )
    return drawn_in_turn(model.unknowns, count, rng)

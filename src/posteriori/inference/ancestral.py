"""Draws of a model's unknowns from their priors, each given those before it."""

import numpy as np

from posteriori.errors import ModelError
from posteriori.inference.carrying import given_draws
from posteriori.model import Model
from posteriori.reductions.reduction import Values


def prior_draws(model: Model, count: int, rng: np.random.Generator, purpose: str) -> Values:
    """`count` draws of every unknown."""
    if model.factors or not model.observations:
        raise ModelError(
            f"{purpose} simulates from the model, which a term in m.factor or a bare log density "
            "does not allow. State it with priors and m.observe."
        )
    for each in model.unknowns:
        if not each.prior.proper:
            raise ModelError(
                f"{purpose} draws from the prior, but that of {each.name.lstrip('_')!r} is "
                "improper. Give it a proper one, such as a wide Normal."
            )
    return drawn_in_turn(model, count, rng)


def drawn_in_turn(model: Model, count: int, rng: np.random.Generator) -> Values:
    """The same without the checks, for a model whose priors are known to be proper."""
    values: Values = {}
    for each in model.unknowns:
        batch = each.symbol.shape[: each.symbol.ndim - len(each.prior.event_shape)]
        found = given_draws(each.prior, values, len(batch)).draw(rng, (count, *batch))
        values[each.symbol] = np.asarray(found, dtype=float)
    return values

"""A model's log density on unconstrained coordinates, and what is known of its shape."""

from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.model import Model, coordinates_of
from posteriori.model.log_density import LogDensity


def density_of(model: Model) -> UnconstrainedDensity:
    """The density of a model whose unknowns are all continuous."""
    if isinstance(model.recipe, LogDensity):
        from posteriori.inference.density.black_box import BlackBoxDensity  # loads LLVM

        return BlackBoxDensity(coordinates_of(model), model.recipe)
    return UnconstrainedDensity(coordinates_of(model))

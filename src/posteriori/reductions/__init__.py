"""Exact changes of a model's form, each to a smaller or easier model plus the way back."""

from posteriori.model import Model
from posteriori.reductions.equal_rows import merge_equal_rows
from posteriori.reductions.reduction import Reduction


def reduce(model: Model) -> list[Reduction]:
    """The reductions that apply, each to the model that the one before it left."""
    applied: list[Reduction] = []
    for attempt in (merge_equal_rows,):
        if (found := attempt(model)) is not None:
            applied.append(found)
            model = found.model
    return applied


def ease(model: Model) -> Reduction | None:
    """Coordinates in which a chain mixes better. A grid has no use for them."""
    return None


__all__ = ["Reduction", "ease", "reduce"]

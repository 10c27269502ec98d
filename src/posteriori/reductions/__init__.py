"""Exact changes of a model's form, each to a smaller or easier model plus the way back."""

from posteriori.blas import one_blas_thread
from posteriori.model import Model
from posteriori.reductions.collapse import collapse_gaussians
from posteriori.reductions.equal_rows import merge_equal_rows
from posteriori.reductions.reduction import Reduction


@one_blas_thread()
def reduce(model: Model) -> list[Reduction]:
    """The reductions that apply, each to the model that the one before it left."""
    applied: list[Reduction] = []
    for attempt in (collapse_gaussians, merge_equal_rows):
        if (found := attempt(model)) is not None:
            applied.append(found)
            model = found.model
    return applied


def ease(model: Model) -> Reduction | None:
    """Coordinates in which a chain mixes better. A grid has no use for them."""
    from posteriori.reductions.recentre import recentre  # loads LLVM

    return recentre(model)


__all__ = ["Reduction", "ease", "reduce"]

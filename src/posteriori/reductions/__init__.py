"""Exact changes of a model's form, each to a smaller or easier model plus the way back."""

from typing import Any

from posteriori.blas import one_blas_thread
from posteriori.model import Model
from posteriori.reductions.collapse import collapse_gaussians
from posteriori.reductions.equal_rows import merge_equal_rows
from posteriori.reductions.reduction import Reduction, Values
from posteriori.reductions.series import collapse_series, paths_of


@one_blas_thread()
def reduce(model: Model) -> list[Reduction]:
    """The reductions that apply, each to the model that the one before it left."""
    applied: list[Reduction] = []
    for attempt in (collapse_series, collapse_gaussians, merge_equal_rows):
        if (found := attempt(model)) is not None:
            applied.append(found)
            model = found.model
    return applied


def ease(model: Model) -> Reduction | None:
    """Coordinates in which a chain mixes better. A grid has no use for them."""
    from posteriori.reductions.guiding import guide_series  # both load LLVM
    from posteriori.reductions.recentre import recentre

    if not paths_of(model) or (first := guide_series(model)) is None:
        return recentre(model)
    if (second := recentre(first.model)) is None:
        return first

    def restore(values: Values, *args: Any) -> Values:
        inner = second.restore(values, *args)
        return inner | first.restore(values | inner, *args)

    return Reduction(second.model, f"{first.step} {second.step}", restore)


__all__ = ["Reduction", "ease", "reduce"]

"""Exact changes of a model's form, each to a smaller or easier model plus the way back."""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from posteriori.blas import one_blas_thread
from posteriori.model import Model
from posteriori.reductions.conjugacy.rates import collapse_rates
from posteriori.reductions.equal_rows import merge_equal_rows
from posteriori.reductions.gaussian.collapse import collapse_gaussians
from posteriori.reductions.gaussian.crossed import has_several_large_factors
from posteriori.reductions.gaussian.latents import collapse_latents
from posteriori.reductions.guards import guarded
from posteriori.reductions.reduction import Reduction, chained
from posteriori.reductions.reparameterisation.leading import split_leading
from posteriori.reductions.series.collapse import collapse_series, paths_of
from posteriori.reductions.series.walks import as_paths


def _collapse_latents_unless_crossed(model: Model) -> Reduction | None:
    """Several large factors are left whole, since Gibbs integrates out each of them in turn."""
    return None if has_several_large_factors(model) else collapse_latents(model)


_IN_ORDER = (
    partial(as_paths, collapse_series),
    collapse_gaussians,
    merge_equal_rows,  # before the two that keep their rows, but out of its sight
    _collapse_latents_unless_crossed,
    collapse_rates,
)


def _attempt(reduction: Callable[[Model], Reduction | None], model: Model) -> Reduction | None:
    if (found := reduction(model)) is None:
        return None
    kept = {each.symbol for each in found.model.unknowns}
    removed = (each for each in model.unknowns if each.symbol not in kept)
    return replace(found, model=guarded(found.model, removed))


@one_blas_thread()
def reduce(model: Model) -> list[Reduction]:
    """The reductions that apply, each to the model that the one before it left."""
    applied: list[Reduction] = []
    for reduction in _IN_ORDER:
        if (found := _attempt(reduction, model)) is not None:
            applied.append(found)
            model = found.model
    return applied


def ease(model: Model) -> Reduction | None:
    """Coordinates in which a chain mixes better. A grid has no use for them."""
    from posteriori.reductions.reparameterisation.recentre import recentre
    from posteriori.reductions.reparameterisation.series import (
        precondition_series,  # both load LLVM
    )

    def guided(model: Model) -> Reduction | None:
        return precondition_series(model) if paths_of(model) else None

    steps: list[Reduction] = []
    for reduction in (split_leading, partial(as_paths, guided), recentre):
        if (found := _attempt(reduction, steps[-1].model if steps else model)) is not None:
            steps.append(found)
    return functools.reduce(chained, steps) if steps else None


__all__ = ["Reduction", "ease", "reduce"]

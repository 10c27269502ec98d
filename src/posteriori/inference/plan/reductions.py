"""The tables of reductions and reparameterisations, in the order in which they are tried."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TypeAlias

from posteriori.blas import one_blas_thread
from posteriori.model import Model
from posteriori.reductions.conjugacy.rates import collapse_rates
from posteriori.reductions.correlated.collapse import collapse_correlated
from posteriori.reductions.correlated.paths import residuals_as_paths
from posteriori.reductions.equal_rows import merge_equal_rows
from posteriori.reductions.gaussian.collapse import collapse_gaussians
from posteriori.reductions.gaussian.crossed import has_several_large_factors
from posteriori.reductions.gaussian.latents import collapse_latents
from posteriori.reductions.gaussian.mixed.collapse import collapse_mixed
from posteriori.reductions.gaussian.sparse.choice import (
    collapse_many_effects,
    collapse_structured,
    whiten_dense_covariances,
)
from posteriori.reductions.guards import guarded
from posteriori.reductions.quadrature.collapse import integrate_groups
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.reparameterisation.leading import split_leading
from posteriori.reductions.series.collapse import collapse_series, paths_of
from posteriori.reductions.series.walks import as_paths

# Gives None for a model that it does not apply to.
Rule: TypeAlias = Callable[[Model], Reduction | None]


def _collapse_latents_unless_crossed(model: Model) -> Reduction | None:
    """Several large factors are left whole, since Gibbs integrates out each of them in turn."""
    return None if has_several_large_factors(model) else collapse_latents(model)


def _precondition_series(model: Model) -> Reduction | None:
    from posteriori.reductions.reparameterisation.series import precondition_series  # loads LLVM

    return precondition_series(model) if paths_of(model) else None


def _recentre(model: Model) -> Reduction | None:
    from posteriori.reductions.reparameterisation.recentre import recentre  # loads LLVM

    return recentre(model)


# Each leaves fewer unknowns or fewer rows.
REDUCTIONS: dict[str, Rule] = {
    "correlated": collapse_correlated,
    "known covariance": whiten_dense_covariances,
    "structured": collapse_structured,
    "series": partial(as_paths, collapse_series),
    "mixed": collapse_mixed,
    "gaussian": collapse_gaussians,
    "many effects": collapse_many_effects,
    # Those after it turn observations into a factor, in which equal rows cannot be found.
    "equal rows": merge_equal_rows,
    "latents": _collapse_latents_unless_crossed,
    "rates": collapse_rates,
    "quadrature": integrate_groups,  # last, so that a plan of chains can drop it
}

# Each gives coordinates in which chains mix better. A grid has no use for them.
REPARAMETERISATIONS: dict[str, Rule] = {
    "leading directions": split_leading,
    "sorted residuals": residuals_as_paths,
    "preconditioned series": partial(as_paths, _precondition_series),
    "centring": _recentre,
}


def reduce(model: Model) -> dict[str, Reduction]:
    """The reductions that apply to a model of continuous unknowns, by name."""
    return _applied(REDUCTIONS, model)


def for_chains(model: Model, reductions: Mapping[str, Reduction]) -> Mapping[str, Reduction]:
    """The model's reductions, with "mixed" replaced by later rules, whose factors suit chains."""
    if "mixed" not in reductions:
        return reductions
    earlier = dict(takewhile(lambda item: item[0] != "mixed", reductions.items()))
    later = list(REDUCTIONS.items())[list(REDUCTIONS).index("mixed") + 1 :]
    left = [*earlier.values()][-1].model if earlier else model
    return earlier | _applied(dict(later), left)


def reparameterise(model: Model) -> dict[str, Reduction]:
    """The reparameterisations that apply, by name."""
    return _applied(REPARAMETERISATIONS, model)


@one_blas_thread()
def _applied(rules: Mapping[str, Rule], model: Model) -> dict[str, Reduction]:
    """Try each rule on the model that the one before it left."""
    applied = {}
    for name, rule in rules.items():
        reduction = rule(model)
        if reduction is None:
            continue
        kept = {unknown.symbol for unknown in reduction.model.unknowns}
        removed = [unknown for unknown in model.unknowns if unknown.symbol not in kept]
        model = guarded(reduction.model, removed)
        applied[name] = replace(reduction, model=model)
    return applied

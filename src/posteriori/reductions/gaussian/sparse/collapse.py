"""Integrating all Gaussian effects of a regression out through one sparse factorisation."""

from functools import partial

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import listed
from posteriori.graph.external import external
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.gaussian.collapse import arguments_at, unknowns_from, without_effects
from posteriori.reductions.gaussian.sparse.draws import draw_effects
from posteriori.reductions.gaussian.sparse.in_parts import DrawnInParts
from posteriori.reductions.gaussian.sparse.marginal import SparseMarginal
from posteriori.reductions.gaussian.sparse.system import SparseSystem
from posteriori.reductions.reduction import Reduction, Values

# Effects, of which 4,000 draws take 500 MB
_MOST_DRAWN_AT_ONCE = 16_000


def sparse_reduction(model: Model, linear: LinearGaussian, system: SparseSystem) -> Reduction:
    """The model of the unknowns that are left, with the integral as a factor."""
    smaller = without_effects(model, linear, external(SparseMarginal(system), system.arguments))
    names = listed(regressor.node.value for regressor in linear.effects)
    step = (
        f"Integrated out {names} by a sparse Cholesky factor with {system.pattern.entries:,} "
        "entries; these were drawn back given the other unknowns."
    )
    restore = partial(restore_effects, linear, system)

    def defer(
        values: Values, count: int, rng: np.random.Generator, threads: int | None
    ) -> DrawnInParts:
        return DrawnInParts(linear, restore, values, count, int(rng.integers(2**63)), threads)

    is_deferred = system.design.size > _MOST_DRAWN_AT_ONCE
    return Reduction(smaller, step, restore, defer if is_deferred else None)


def restore_effects(
    linear: LinearGaussian,
    system: SparseSystem,
    values: Values,
    count: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Values:
    """Draws of the effects, given so many of the other unknowns."""
    design, arguments = system.design, arguments_at(system.arguments, values, count)
    regressors = [*design.varying, *design.fixed]
    tables = [np.empty((count, regressor.node.size)) for regressor in regressors]
    ends = np.cumsum([table.shape[1] for table in tables])
    others = arguments[:, system.weight_count : -1]
    fits = design.fit[:, -1:] - design.fit[:, :-1] @ others.T

    def keep(points: IntArray, x: FloatArray) -> None:
        x[design.coefficients] = design.whitening @ x[design.coefficients] + fits[:, points]
        for table, elements in zip(tables, np.split(x, ends[:-1]), strict=True):
            table[points] = elements.T

    draw_effects(system, arguments, keep, rng, workers)
    drawn = dict(zip(regressors, tables, strict=True))
    shaped = {x: drawn[x].reshape(count, *x.node.shape) for x in linear.effects}
    return unknowns_from(shaped, values)

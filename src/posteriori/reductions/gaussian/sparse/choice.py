"""Which regressions go to the sparse system, and the restating of a dense known covariance.

SciPy and Numba are loaded only for a model that does.
"""

from dataclasses import replace

import numpy as np

from posteriori.distributions import Normal
from posteriori.distributions.paths import Path
from posteriori.distributions.structured import PrecisionSumNormal, StructuredNormal
from posteriori.errors import listed
from posteriori.graph import Node, as_node, symbol
from posteriori.model import Model, Unknown
from posteriori.model.model import with_values
from posteriori.reductions.analysis.dependence import scale_count
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.analysis.linear import LinearGaussian, linear_gaussian, size_of
from posteriori.reductions.gaussian.elimination import MAX_VARYING_COLUMNS
from posteriori.reductions.gaussian.factors import GroupingFactor, grouping_factors, parents_within
from posteriori.reductions.gaussian.layout import SMALL_FACTOR
from posteriori.reductions.gaussian.limits import MAX_CROSSED_SCALES, Unsuitable
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer

# Unknown numbers that are left, and regressors that are not integrated out. More need a long chain,
# which would pay for a factorisation at each of its steps.
_MOST_LEFT = 40
# Entries of the factor, in all and for each row and effect, up to which it beats Gibbs's sweeps
_FEW_ENTRIES = 30_000
_ENTRIES_PER_ROW = 1
_ENTRIES_PER_EFFECT = 8


def whiten_dense_covariances(model: Model) -> Reduction | None:
    """Effects with a dense known covariance R R' as R v, where the v are independent."""
    dense = [
        unknown
        for unknown in model.unknowns
        if isinstance(unknown.prior, StructuredNormal) and unknown.prior.structure.precision is None
    ]
    if not dense or (linear := linear_gaussian(model, structured=True)) is None:
        return None
    independent: dict[str, Unknown] = {}
    values: dict[Node, Node] = {}
    for unknown in dense:
        if unknown.symbol in linear.values:
            prior = with_values(unknown.prior, values)
            v = symbol(unknown.name, unknown.symbol.shape)
            alike = Normal.unchecked(mean=0.0, sd=prior.sd)
            independent[unknown.name] = Unknown(unknown.name, v, alike)
            values[unknown.symbol] = as_node(prior.loc + prior.structure.cholesky @ v)
    if not values:
        return None
    whitened = model.substituted(values)
    by_name = {unknown.name: unknown for unknown in whitened.unknowns} | independent
    unknowns = tuple(by_name[unknown.name] for unknown in model.unknowns)
    whitened = replace(whitened, unknowns=unknowns, recorded={})
    step = f"Factored the known covariance of {listed(independent)} once."
    return Reduction(whitened, step, restorer(values))


def collapse_structured(model: Model) -> Reduction | None:
    """For a Gaussian regression with effects whose precision is a sparse matrix."""
    kinds = (StructuredNormal, PrecisionSumNormal)
    structured = {x.symbol for x in model.unknowns if isinstance(x.prior, kinds)}
    if not structured or (linear := linear_gaussian(model, structured=True)) is None:
        return None
    return _collapsed(model, linear) if structured & linear.values.keys() else None


def collapse_many_effects(model: Model) -> Reduction | None:
    """For a Gaussian regression whose effects were too many for the dense ways."""
    sizes = [x.symbol.size for x in model.unknowns if type(x.prior) in (*GAUSSIAN, Path)]
    if sum(sizes) <= 2 * SMALL_FACTOR:
        return None
    if (linear := linear_gaussian(model, structured=True)) is None:
        return None
    factors = [x for x in grouping_factors(linear) if x.size > SMALL_FACTOR]
    has_path = any(type(x.effect.unknown.prior) is Path for x in linear.effects if x.effect)
    if has_path or len(factors) < 2:
        return _collapsed(model, linear)
    most_entries = _FEW_ENTRIES + _ENTRIES_PER_ROW * len(linear.response)
    grouped = sum(factor.size for factor in factors)
    most_entries += _ENTRIES_PER_EFFECT * grouped
    shared = size_of(linear.effects) - grouped
    if shared > MAX_VARYING_COLUMNS:  # which Gibbs cannot take
        return _collapsed(model, linear)
    has_many_scales = scale_count(model) > MAX_CROSSED_SCALES
    if has_many_scales and parents_within(*factors[:2]) is None:
        return None
    if _fill_of_second(*factors[:2]) > most_entries:
        return None
    return _collapsed(model, linear, most_entries + shared * (grouped + shared))


def _fill_of_second(first: GroupingFactor, second: GroupingFactor) -> float:
    """About the entries among the second factor's effects, once the first's are eliminated."""
    pairs = np.unique(first.group_indices * second.levels + second.group_indices)
    neighbours = np.bincount(pairs // second.levels) * (second.size / second.levels)
    return min(float(neighbours @ neighbours), second.size**2) / 2


def _collapsed(
    model: Model, linear: LinearGaussian, most_entries: int | None = None
) -> Reduction | None:
    left = [unknown for unknown in model.unknowns if unknown.symbol not in linear.values]
    free = sum(x.coordinate_count for x in left)
    others = size_of(linear.others)
    if not linear.effects or max(free, others) > _MOST_LEFT:
        return None
    from posteriori.reductions.gaussian.sparse.collapse import sparse_reduction
    from posteriori.reductions.gaussian.sparse.system import SparseSystem
    from posteriori.sparse.factor import MOST_ENTRIES

    try:
        return sparse_reduction(model, linear, SparseSystem(linear, most_entries or MOST_ENTRIES))
    except Unsuitable:
        return None

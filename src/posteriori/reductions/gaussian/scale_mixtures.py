"""Reading a Gaussian regression whose coefficients have local scales, as a horseshoe's do.

A scale is local to a column if nothing else depends on it: no other column's sd or local prior,
no global scale's prior, and not the noise. That is proved from the graph.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.blas import one_blas_thread
from posteriori.distributions import (
    Cauchy,
    Exponential,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    StudentT,
)
from posteriori.errors import listed
from posteriori.graph import Node, as_node, lower, substitute, symbol, symbols_in, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import broadcast_to, scatter, take
from posteriori.model import Coordinates, Model, Unknown, coordinates_of
from posteriori.model.model import with_values
from posteriori.reductions.analysis.dependence import with_ancestors
from posteriori.reductions.analysis.linear import LinearGaussian, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.collapse import without_effects
from posteriori.reductions.gaussian.crossed import has_scale_of_either_sign, state_coordinates
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reduction import Reduction

if TYPE_CHECKING:
    from posteriori.methods.shrinkage.sampler import ShrinkageTarget

# Coefficients with local scales. NUTS does as well on fewer, with the coefficients integrated out.
_FEWEST_LOCAL = 20
# Global scales, the noise among them. Each takes its turn at a random walk.
_MOST_GLOBAL = 6
# The smaller of rows and columns. A sweep takes time in its square, times the columns.
_LARGEST_ORDER = 600
# That square times the columns. On less, NUTS is as quick, since a sweep has a fixed cost too.
_LEAST_WORK = 300_000
_MOST_CELLS = 50_000_000  # in the dense design: 400 MB
# Columns without a local scale, such as group effects. Other methods use their sparsity.
_MOST_PLAIN_COLUMNS = 150
_MIXTURES_OF_NORMALS = (Laplace, StudentT, Cauchy)
_GLOBAL = -1


class ScaleMixture(NamedTuple):
    """The sampler's `target`, and the `coordinates` of the unknowns in terms of its state.

    `scales` are those of the state's first part. `reduction` gave local scales to any priors that
    are mixtures of normals.
    """

    target: ShrinkageTarget
    coordinates: Coordinates
    scales: Coordinates
    reduction: Reduction | None


@one_blas_thread()
def scale_mixture(model: Model) -> ScaleMixture | None:
    """The model as a Gaussian regression with local scales; None if it is no such thing."""
    observed = model.observations
    if model.factors or len(observed) != 1:
        return None
    if type(observed[0].distribution) not in (Normal, LogNormal):
        return None
    reduction = _with_local_scales(model)
    model = model if reduction is None else reduction.model
    # Reading the regression takes a pass over the rows, which the priors alone can often spare.
    if not any(map(_may_be_local, model.unknowns)):
        return None
    linear = linear_gaussian(model)
    if linear is None or not _suits(model, linear):
        return None
    scales = coordinates_of(without_effects(model, linear, 0.0))
    try:
        target = _target(linear, scales)
    except Unsuitable:
        return None
    return ScaleMixture(target, state_coordinates(model, linear, scales), scales, reduction)


def _may_be_local(unknown: Unknown) -> bool:
    prior = unknown.prior
    is_vector = unknown.symbol.ndim == 1 and not prior.event_shape
    if not is_vector or unknown.symbol.size < _FEWEST_LOCAL or prior.support.discrete:
        return False
    return type(prior.support.low) is not Node and bool(np.all(prior.support.low == 0))


def _with_local_scales(model: Model) -> Reduction | None:
    """Laplace is Normal with an exponential variance, and Student's t with an inverse gamma one.

    With more rows than coefficients, NUTS is quicker on such a prior as it stands.
    """
    unknowns, names = [], []
    for unknown in model.unknowns:
        prior, shape = unknown.prior, unknown.symbol.shape
        if type(prior) in _MIXTURES_OF_NORMALS and len(shape) == 1 and shape[0] > model.rows:
            half_df = prior.df / 2 if type(prior) is StudentT else 0.5
            is_laplace = type(prior) is Laplace
            mixing = Exponential(rate=0.5) if is_laplace else InverseGamma(half_df, scale=half_df)
            name = f"the local variance of {unknown.name}"
            unknowns.append(Unknown(name, symbol(name, shape), mixing))
            sds = prior.scale * np.sqrt(unknowns[-1].symbol)
            unknown = replace(unknown, prior=Normal(prior.loc, sds))
            names.append(repr(unknown.name))
        unknowns.append(unknown)
    if not names:
        return None
    step = f"Wrote the prior of {listed(names)} as a Normal with a variance for each element."
    return Reduction(replace(model, unknowns=tuple(unknowns), recorded={}), step)


def _suits(model: Model, linear: LinearGaussian) -> bool:
    blocks = [block_of(regressor) for regressor in linear.effects]
    if linear.others or any(block.is_flat or block.effect.correlated for block in blocks):
        return False
    if any(block.effect.deviation.ndim > 1 for block in blocks):
        return False
    rows, columns = len(linear.response), sum(block.size for block in blocks)
    order = min(rows, columns)
    if order > _LARGEST_ORDER or rows * columns > _MOST_CELLS or order**2 * columns < _LEAST_WORK:
        return False
    if any(unknown.prior.support.discrete for unknown in model.unknowns):
        return False
    return not has_scale_of_either_sign(model, linear)


def _target(linear: LinearGaussian, scales: Coordinates) -> ShrinkageTarget:
    """The program of the scales, and the rows in their shortest form."""
    blocks = [block_of(regressor) for regressor in linear.effects]
    sds = substitute([block.sds() for block in blocks], scales.values)
    (noise,) = substitute([linear.noise], scales.values)
    columns = _columns_of_coordinates(linear, scales)
    count = sum(block.size for block in blocks)
    local_count = len(np.unique(columns[columns != _GLOBAL]))
    if not local_count or count - local_count > _MOST_PLAIN_COLUMNS:
        raise Unsuitable
    if np.count_nonzero(columns == _GLOBAL) > _MOST_GLOBAL:
        raise Unsuitable

    local_priors: list[tuple[Node, IntArray]] = []
    allowed = [(noise, np.array(_GLOBAL))]
    for unknown in scales.model.unknowns:
        own = columns[scales.places[unknown.symbol]]
        terms = _log_prior_terms(unknown, scales)
        if (own == _GLOBAL).all():
            allowed += [(term, np.array(_GLOBAL)) for term in terms]
        else:
            local_priors += [(broadcast_to(term, own.shape), own) for term in terms]
    ends = np.cumsum([block.size for block in blocks])
    allowed += [(own, np.arange(end - own.size, end)) for own, end in zip(sds, ends, strict=True)]
    _require_own_columns([*allowed, *local_priors], scales.x, columns)

    # These load SciPy, LLVM and Numba, which a model that is declined does not need.
    from posteriori.codegen.kernel import Program
    from posteriori.methods.shrinkage.marginal import least_squares
    from posteriori.methods.shrinkage.sampler import ShrinkageTarget

    outputs = [*sds, scatter(local_priors, (count,)), noise.reshape(-1)]
    log_prior, values = lower([scales.log_prior, as_node(np.concatenate(outputs))])
    rows, row_scale = len(linear.response), linear.row_scale
    design = np.hstack([regressor.design(rows) for regressor in linear.effects])
    problem = least_squares(design * row_scale[:, None], linear.response * row_scale, linear.count)
    return ShrinkageTarget(problem, Program(log_prior, values, scales.x), columns)


def _columns_of_coordinates(linear: LinearGaussian, scales: Coordinates) -> IntArray:
    """A guess: a vector behind the sds of as many coefficients has a local scale for each."""
    columns, first = np.full(scales.x.size, _GLOBAL), 0
    for block in map(block_of, linear.effects):
        behind = with_ancestors(scales.model, symbols_in([block.scale]))
        for unknown in scales.model.unknowns:
            is_as_long = unknown.symbol.size == block.size >= _FEWEST_LOCAL
            is_plain = unknown.symbol.ndim == 1 and not unknown.prior.event_shape
            if unknown.symbol in behind and is_as_long and is_plain:
                columns[scales.places[unknown.symbol]] = first + np.arange(block.size)
        first += block.size
    return columns


def _log_prior_terms(unknown: Unknown, scales: Coordinates) -> list[Node]:
    """The log prior and the log Jacobian of an unknown's coordinates, element by element."""
    prior = with_values(unknown.prior, scales.values)
    value, log_jacobian = prior.support.transform(take(scales.x, scales.places[unknown.symbol]))
    return [as_node(prior.log_density(value)), as_node(log_jacobian)]


def _require_own_columns(
    expressions: list[tuple[Node, IntArray]], x: Node, columns: IntArray
) -> None:
    """Decline unless each element depends on no local scale but those of its given column."""
    found = {x: columns}
    for node in topological(expression for expression, _ in expressions):
        inputs = [found[arg] for arg in node.args if arg in found]
        if not inputs:
            continue
        if node.op == "take":
            own = inputs[0].reshape(-1)[node.value]
        elif node.op == "reshape":
            own = inputs[0].reshape(node.shape)
        elif node.op in PRIMITIVES:
            inputs = [np.broadcast_to(of_arg, node.shape) for of_arg in inputs]
            own = np.max(inputs, axis=0)
            if any(((of_arg != own) & (of_arg != _GLOBAL)).any() for of_arg in inputs):
                raise Unsuitable
        else:
            raise Unsuitable
        if (own != _GLOBAL).any():
            found[node] = np.asarray(own)
    for expression, allowed in expressions:
        own = found.get(expression, np.array(_GLOBAL))
        if ((own != allowed) & (own != _GLOBAL)).any():
            raise Unsuitable

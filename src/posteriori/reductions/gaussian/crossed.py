"""The Gibbs steps for a Gaussian regression with several large factors, crossed or nested.

Integrating all of them out at once would fill a matrix with a row for every level. So each factor
is integrated out in turn, with the shared effects, while the other factors are held as an offset.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.blas import one_blas_thread
from posteriori.distributions import MultivariateNormal, Normal
from posteriori.graph import Node, Operand, as_node, substitute, symbol
from posteriori.graph.structure import positions_of, scatter, take
from posteriori.model import Coordinates, Model, coordinates_of
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.collapse import without_effects
from posteriori.reductions.gaussian.elimination import (
    MAX_VARYING_COLUMNS,
    likelihood_of,
    log_likelihood,
)
from posteriori.reductions.gaussian.entries import add_up, sum_elements
from posteriori.reductions.gaussian.factors import GroupingFactor
from posteriori.reductions.gaussian.layout import SMALL_FACTOR, EffectLayout, ProjectedRows
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.system import GaussianSystem, Offset
from posteriori.reductions.guards import guarded

if TYPE_CHECKING:
    from posteriori.methods.gibbs import GibbsBlock


class GibbsBlocks(NamedTuple):
    """A block of steps for each factor, and the model's unknowns in terms of their shared state."""

    blocks: list[GibbsBlock]
    coordinates: Coordinates


class _State(NamedTuple):
    """The chain's vector `x`: the scales' coordinates, then each effect as it enters the mean."""

    x: Node
    positions: dict[Regressor, IntArray]

    def value_of(self, regressor: Regressor) -> Node:
        return take(self.x, self.positions[regressor])


def has_several_large_factors(model: Model) -> bool:
    """Whether the model is a Gaussian regression with two or more factors of many levels each."""
    # Reading the regression takes a pass over the rows, which the priors alone can often spare.
    gaussian = [unknown.symbol for unknown in model.unknowns if type(unknown.prior) in GAUSSIAN]
    sizes = [node.size for node in gaussian if node.ndim]
    if len(sizes) < 2 or sum(sizes) <= 2 * SMALL_FACTOR:
        return False
    linear = linear_gaussian(model)
    return linear is not None and len(EffectLayout(linear).factors) > 1


@one_blas_thread()
def gibbs_blocks(model: Model) -> GibbsBlocks | None:
    """The steps of collapsed Gibbs sampling, if the model has several large factors."""
    if (linear := linear_gaussian(model)) is None:
        return None
    layout = EffectLayout(linear)
    if len(layout.factors) < 2 or layout.width > MAX_VARYING_COLUMNS:
        return None
    if has_scale_of_either_sign(model, linear):
        return None
    scales = coordinates_of(without_effects(model, linear, 0.0))
    if not scales.x.size:
        return None
    state = _state_of(linear, scales)
    try:
        blocks = [_gibbs_block(model, layout, factor, state) for factor in layout.factors]
    except Unsuitable:
        return None
    return GibbsBlocks(blocks, _coordinates(model, linear, scales, state))


def state_coordinates(model: Model, linear: LinearGaussian, scales: Coordinates) -> Coordinates:
    """All unknowns in terms of a vector of the scales' coordinates and then the effects."""
    return _coordinates(model, linear, scales, _state_of(linear, scales))


def _state_of(linear: LinearGaussian, scales: Coordinates) -> _State:
    positions, size = _positions(linear.effects, start=scales.x.size)
    return _State(symbol("state", (size,)), positions)


def has_scale_of_either_sign(model: Model, linear: LinearGaussian) -> bool:
    """Whether an effect's sd may be negative. The sweeps would see only its square."""
    removed = (unknown for unknown in model.unknowns if unknown.symbol in linear.values)
    return len(guarded(model, removed).factors) > len(model.factors)


def _positions(
    regressors: Sequence[Regressor], start: int
) -> tuple[dict[Regressor, IntArray], int]:
    """Positions in a vector for each regressor, column by column, and the one after the last."""
    positions = {}
    for regressor in regressors:
        positions[regressor] = start + positions_of(regressor.node.shape[::-1]).T
        start += regressor.node.size
    return positions, start


def _coordinates(
    model: Model, linear: LinearGaussian, scales: Coordinates, state: _State
) -> Coordinates:
    """All unknowns in terms of the state."""
    deviations, places = {}, {}
    for regressor in linear.effects:
        effect, multiplier = block_of(regressor)
        value = state.value_of(regressor)
        deviations[regressor.node] = value if multiplier is None else value / multiplier
        places[effect.unknown.symbol] = state.positions[regressor]
    effects = substitute(substitute(list(linear.values.values()), deviations), scales.values)
    values = dict(zip(linear.values, effects, strict=True)) | dict(scales.values)
    scales_in_state = take(state.x, np.arange(scales.x.size))
    in_state = substitute(list(values.values()), {scales.x: scales_in_state})
    return replace(
        scales,
        model=model,
        x=state.x,
        values=dict(zip(values, in_state, strict=True)),
        places=places | dict(scales.places),
    )


def _gibbs_block(
    model: Model, layout: EffectLayout, factor: GroupingFactor, state: _State
) -> GibbsBlock:
    """Summarise the other factors, move the scales given that, and draw this factor's effects."""
    # These load LLVM and Numba, which a model that only asks about its factors does not need.
    from posteriori.codegen.kernel import Kernel, array_program
    from posteriori.methods.gibbs import GibbsBlock

    linear, rows = layout.linear, layout.projected(factor)
    others = [other for other in layout.factors if other is not factor]
    held = {held: state.value_of(held) for other in others for held in other.regressors}
    own, shared, square = _offset(linear, factor, rows, others, held)
    outputs = [*own, shared, square, *held.values()]

    summary, parts = _packed(outputs)
    q = len(own)
    offset, held_values = Offset(parts[:q], parts[q], parts[q + 1]), parts[q + 2 :]
    likelihood = likelihood_of(linear, rows.statistics)
    system = GaussianSystem(
        rows.statistics, factor.blocks, layout.shared_blocks, likelihood, offset=offset
    )
    log_prior = add_up(map(_log_prior, held, held_values))
    log_factor = log_likelihood(linear, system) + log_prior
    scales = coordinates_of(without_effects(model, linear, log_factor))

    drawn = [*factor.regressors, *layout.shared]
    normals, new_values = _draw(system, drawn)
    tables = (state.positions[own].reshape(factor.levels, -1) for own in factor.regressors)
    return GibbsBlock(
        array_program(outputs, state.x),
        Kernel(scales.log_density, scales.x, inputs=[summary]),
        array_program(substitute(new_values, scales.values), scales.x, inputs=[summary, normals]),
        np.concatenate([state.positions[regressor].ravel() for regressor in drawn]),
        [column for table in tables for column in table.T],
    )


def _offset(
    linear: LinearGaussian,
    factor: GroupingFactor,
    rows: ProjectedRows,
    others: Sequence[GroupingFactor],
    held: Mapping[Regressor, Node],
) -> Offset:
    """The other factors' share w of the mean, as the statistics of `factor` see it."""
    terms: list[Node] = []
    products: list[Operand] = []
    for other in others:
        groups = other.group_indices
        tables = (held[regressor].reshape(other.levels, -1) for regressor in other.regressors)
        effects = [by_group for table in tables for by_group in table.T]
        for effect, column in zip(effects, other.columns(linear.row_scale), strict=True):
            is_intercept = (column == 1).all()
            terms.append(take(effect, groups) if is_intercept else take(effect, groups) * column)
            by_group = [
                np.bincount(groups, column * residual, other.levels)
                for residual in rows.residuals.T
            ]
            products.append(np.array(by_group) @ effect)
    w = as_node(add_up(terms))
    own = [
        scatter([(w * unit, factor.group_indices)], (factor.levels,)) for unit in rows.unit_columns
    ]
    square = (w * w).sum() - add_up((part * part).sum() for part in own)
    return Offset(own, as_node(add_up(products)), square)


def _packed(parts: Sequence[Node]) -> tuple[Node, list[Node]]:
    """A symbol for a vector that holds the parts end to end, and each part as read from it."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    vector = symbol("summary", (int(starts[-1]),))
    pairs = zip(parts, starts[:-1], strict=True)
    return vector, [take(vector, start + positions_of(part.shape)) for part, start in pairs]


def _draw(system: GaussianSystem, regressors: Sequence[Regressor]) -> tuple[Node, list[Node]]:
    """A symbol for standard normal values, and from it the effects as they enter the mean."""
    positions, count = _positions(regressors, start=0)
    normals = symbol("normals", (count,))
    by_effect = {block_of(key).effect: take(normals, own) for key, own in positions.items()}
    standard = system.standard_values(by_effect).values
    values = []
    for effect, multiplier in map(block_of, regressors):
        deviation = as_node(effect.from_standard(standard[effect]))
        values.append(deviation if multiplier is None else deviation * multiplier)
    return normals, values


def _log_prior(regressor: Regressor, value: Node) -> Operand:
    """The log prior of an effect as it enters the mean."""
    block = block_of(regressor)
    if block.effect.correlated:
        return sum_elements(MultivariateNormal(0, chol=block.scale).log_density(value))
    return sum_elements(Normal(0, abs(block.scale)).log_density(value))

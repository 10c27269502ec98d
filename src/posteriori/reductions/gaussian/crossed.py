"""The Gibbs steps for a Gaussian regression with several large factors, crossed or nested.

Integrating all of them out at once would fill a matrix with a row for every level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.distributions import MultivariateNormal, Normal
from posteriori.graph import Node, as_node, substitute, symbol
from posteriori.graph.structure import positions_of, scatter, take
from posteriori.model import Coordinates, Model, coordinates_of
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.analysis.linear import Regressor, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.collapse import MOST_VARYING, without_effects
from posteriori.reductions.gaussian.factors import GroupingFactor
from posteriori.reductions.gaussian.layout import _LARGE_FACTOR, EffectLayout
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.system import Offset
from posteriori.reductions.guards import guarded

if TYPE_CHECKING:
    from posteriori.methods.gibbs import GibbsBlock


class GibbsBlocks(NamedTuple):
    """A block of steps for each factor, and the model's unknowns in terms of their shared state."""

    blocks: list[GibbsBlock]
    coordinates: Coordinates


def has_several_large_factors(model: Model) -> bool:
    """Whether the model is a Gaussian regression with two or more factors of many levels each."""
    # Reading the regression takes a pass over the rows, which the priors alone can often spare.
    sizes = [x.symbol.size for x in model.unknowns if type(x.prior) in GAUSSIAN and x.symbol.ndim]
    if len(sizes) < 2 or sum(sizes) <= 2 * _LARGE_FACTOR:
        return False
    linear = linear_gaussian(model)
    return linear is not None and len(EffectLayout(linear).factors) > 1


@one_blas_thread()
def gibbs_blocks(model: Model) -> GibbsBlocks | None:
    """A block per factor, and the model's unknowns in terms of the state that they share.

    The state holds the scales' coordinates, then each effect as it enters the mean.
    """
    if (linear := linear_gaussian(model)) is None:
        return None
    layout = EffectLayout(linear)
    if len(layout.factors) < 2 or layout.width > MOST_VARYING:
        return None
    removed = (each for each in model.unknowns if each.symbol in linear.values)
    if len(guarded(model, removed).factors) > len(model.factors):
        return None  # a scale that may be negative, which the sweeps would see only as its square
    scales = coordinates_of(without_effects(model, linear, 0.0))
    if not scales.x.size:
        return None
    places, size = _places(linear.effects, scales.x.size)
    state = symbol("state", (size,))
    try:
        blocks = [_block(model, layout, factor, state, places) for factor in layout.factors]
    except Unsuitable:
        return None

    deviations = {
        each.node: take(state, places[each]) / (1.0 if each.scale is None else each.scale)
        for each in linear.effects
    }
    effects = substitute(substitute(list(linear.values.values()), deviations), scales.values)
    values = dict(zip(linear.values, effects, strict=True)) | dict(scales.values)
    in_state = substitute(list(values.values()), {scales.x: take(state, np.arange(scales.x.size))})
    coordinates = replace(
        scales,
        model=model,
        x=state,
        values=dict(zip(values, in_state, strict=True)),
        places={block_of(x).effect.unknown.symbol: at for x, at in places.items()}
        | dict(scales.places),
    )
    return GibbsBlocks(blocks, coordinates)


def _places(regressors: Sequence[Regressor], start: int) -> tuple[dict[Regressor, np.ndarray], int]:
    """Positions for each, column by column, and the position after the last."""
    places = {}
    for each in regressors:
        places[each] = start + positions_of(each.node.shape[::-1]).T
        start += each.node.size
    return places, start


def _block(
    model: Model,
    layout: EffectLayout,
    factor: GroupingFactor,
    state: Node,
    places: dict[Regressor, np.ndarray],
) -> GibbsBlock:
    # These load LLVM and Numba, which a model that only asks about its factors does not need.
    from posteriori.codegen.kernel import Kernel, array_program
    from posteriori.methods.gibbs import GibbsBlock

    others = [each for each in layout.factors if each is not factor]
    squares, units, remainder = layout.squares(factor)
    held = [each for other in others for each in other.regressors]
    outputs = _summary(
        layout, factor, others, units, remainder, {x: take(state, places[x]) for x in held}
    )
    ends = np.cumsum([each.size for each in outputs])
    summary = symbol("summary", (int(ends[-1]),))
    parts = [
        take(summary, end - x.size + positions_of(x.shape))
        for x, end in zip(outputs, ends, strict=True)
    ]
    q = len(units)

    system, integral = layout.system(factor, squares, Offset(parts[:q], parts[q], parts[q + 1]))
    priors = [_log_prior(each, value) for each, value in zip(held, parts[q + 2 :], strict=True)]
    scales = coordinates_of(without_effects(model, layout.linear, integral + sum(priors)))

    drawn = [*factor.regressors, *layout.shared]
    own_places, count = _places(drawn, 0)
    normals = symbol("normals", (count,))
    standard, _ = system.standard_values(
        {block_of(x).effect: take(normals, own_places[x]) for x in drawn}
    )
    new = []
    for effect, scale in map(block_of, drawn):
        new.append(
            as_node(effect.from_standard(standard[effect]) * (1.0 if scale is None else scale))
        )
    return GibbsBlock(
        array_program(outputs, state),
        Kernel(scales.log_density, scales.x, inputs=[summary]),
        array_program(substitute(new, scales.values), scales.x, inputs=[summary, normals]),
        np.concatenate([places[each].ravel() for each in drawn]),
    )


def _summary(
    layout: EffectLayout,
    factor: GroupingFactor,
    others: Sequence[GroupingFactor],
    units: Sequence[np.ndarray],
    remainder: np.ndarray,
    held: dict[Regressor, Node],
) -> list[Node]:
    """The other factors' share of the mean, as the parts of an `Offset`; then their effects."""
    w: Any = 0.0
    shared: Any = 0.0
    for other in others:
        groups = np.maximum(other.groups, 0)
        tables = (held[each].reshape(other.levels, -1) for each in other.regressors)
        effects = [column for table in tables for column in table.T]
        for effect, column in zip(effects, other.columns(layout.linear.row_scale), strict=True):
            w = w + take(effect, groups) * (1.0 if (column == 1).all() else column)
            products = [np.bincount(groups, column * x, other.levels) for x in remainder.T]
            shared = shared + np.array(products) @ effect
    own = [scatter([(w * unit, np.maximum(factor.groups, 0))], (factor.levels,)) for unit in units]
    square = (w * w).sum() - sum((each * each).sum() for each in own)
    return [*own, shared, square, *held.values()]


def _log_prior(regressor: Regressor, value: Node) -> Any:
    block = block_of(regressor)
    if block.effect.correlated:
        return np.sum(MultivariateNormal(0, chol=block.root).log_density(value))
    return np.sum(Normal(0, abs(block.root)).log_density(value))

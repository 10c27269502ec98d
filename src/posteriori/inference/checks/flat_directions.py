"""What linear algebra tells of unknowns with flat priors.

The model sees them only through some linear predictors. A direction that changes none of those has
an infinite integral, and so has a group sd that adds too few directions to them.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import NONNEGATIVE, POSITIVE, LogNormal
from posteriori.graph import (
    Node,
    as_node,
    evaluate_draws,
    substitute,
    symbol,
    symbols_in,
    topological,
)
from posteriori.graph.traverse import dependents
from posteriori.model import Coordinates, Model, Unknown
from posteriori.reductions.analysis.dependence import likelihood_inputs
from posteriori.reductions.analysis.effects import effect_of

_ALWAYS_LINEAR = ("add", "subtract", "negative", "take", "reshape", "sum", "scatter")
_STEP = 2.0**100  # so long that a predictor's offset is lost in its rounding
_MOST_DESIGN_NUMBERS = 20_000_000  # 160 MB, and under a second
_MOST_COLUMNS = 500
_ROUNDING = 1e-13  # a singular value below this share of the greatest counts as 0
_PART_OF_A_DIRECTION = 1e-6  # an element of a unit vector above this is not rounding
# Effects with this many more elements than there are flat coefficients always bound their sd.
_SPARE_GROUPS = 8
_LARGE_SCALE = 1e30  # at which a prior shows its tail
# Rows that a direction moves by less than these shares of its greatest move are taken as unmoved.
_UNMOVED_SHARES = (1e-5, 1e-3, 0.03)
_LEAST_REACH = 1e4  # of a direction in a linear predictor, for rows with a small margin
_MOST_TIES = 10  # independent ones; each costs a pass over the design
_LEAST_MOVE = 0.1  # of a linear predictor; a direction with less has all but vanished


class _Design(NamedTuple):
    """All linear predictors end to end are `offset + matrix @ variables`."""

    matrix: FloatArray
    offset: FloatArray


class FlatDirections:
    """The model with each location-scale prior in standard form, at a draw of its unknowns."""

    def __init__(self, model: Model, values: Mapping[Node, FloatArray]) -> None:
        self.model = model
        self.effects = [effect for effect in map(effect_of, model.unknowns) if effect is not None]
        self.flat = [effect for effect in self.effects if effect.scale is None]
        self._values = {unknown.symbol: np.ones(unknown.symbol.shape) for unknown in model.unknowns}
        self._values |= {node: draws[0] for node, draws in values.items()}
        self._values |= {
            effect.deviation: np.ones(effect.deviation.shape) for effect in self.effects
        }

        standard: dict[Node, Node] = {}
        for effect in self.effects:
            value = effect.location + effect.from_standard(effect.deviation)
            value = as_node(np.exp(value) if type(effect.unknown.prior) is LogNormal else value)
            (standard[effect.unknown.symbol],) = substitute([value], standard)
        priors = [unknown.prior for unknown in model.unknowns if unknown.symbol not in standard]
        priors += [effect.standard for effect in self.effects if effect.standard is not None]
        leaves = [as_node(leaf) for prior in priors for leaf in prior.leaves()]
        self._inputs = substitute([*likelihood_inputs(model), *leaves], standard)

    @cached_property
    def _design(self) -> _Design | None:
        variables = [effect.deviation for effect in self.flat]
        return _design(_predictors(self._inputs, variables), variables, self._values)

    def places(self, coordinates: Coordinates) -> IntArray:
        """The coordinates of the flat unknowns, in the order of the design's columns."""
        own = (coordinates.places[effect.unknown.symbol].ravel() for effect in self.flat)
        return np.concatenate([np.zeros(0, dtype=int), *own])

    def unsettled_coordinates(self, coordinates: Coordinates) -> list[int]:
        """Those in a combination that no predictor sees, as with an empty cell or a sum."""
        if self._design is None or not len(free := _null_space(self._design.matrix)):
            return []
        return self.places(coordinates)[np.abs(free[0]) > _PART_OF_A_DIRECTION].tolist()

    def separating_directions(self, centre: FloatArray, draws: FloatArray) -> FloatArray:
        """Directions in which draws of the flat unknowns may be running away, as far as those.

        Under separation most rows do not move at all, so each is also given with that made exact.
        """
        if self._design is None:
            return np.zeros((0, draws.shape[1]))
        matrix, sizes = self._design.matrix, _column_sizes(self._design.matrix)
        deviations = draws - np.median(draws, axis=0)
        furthest = np.abs(deviations * sizes).max(1).argmax()
        directions = [centre, draws[furthest]]
        moves = np.abs(matrix @ deviations[furthest])
        for share in _UNMOVED_SHARES:
            is_unmoved = moves < share * moves.max()
            if is_unmoved.any() and len(free := _null_space(matrix[is_unmoved], sizes)):
                exact = free.T @ (free @ (deviations[furthest] * sizes)) / sizes
                directions += [exact, -exact]
        table = np.array(directions)
        reach = max(np.abs(matrix @ draws[furthest]).max(), _LEAST_REACH)
        return table * (reach / np.abs(table @ matrix.T).max(1, keepdims=True))

    def scale_of_too_few_groups(self) -> str | None:
        """An unknown with an improper prior whose marginal likelihood falls too slowly.

        That falls as sd^-r, where r counts the directions that the effects add to the flat ones.
        """
        flat_size = sum(effect.size for effect in self.flat)
        small = [
            effect.deviation
            for effect in self.effects
            if effect.scale is not None and effect.size <= flat_size + _SPARE_GROUPS
        ]
        scales = [
            unknown
            for unknown in self.model.unknowns
            if not unknown.prior.proper and unknown.symbol.size == 1 and _is_positive(unknown)
        ]
        if not small or not scales:
            return None
        variables = [*(effect.deviation for effect in self.flat), *small]
        predictors = _predictors(self._inputs, variables)
        outside = symbols_in(substitute(self._inputs, {node: _blank(node) for node in predictors}))
        for scale in (scale for scale in scales if scale.symbol not in outside):
            designs = [
                _design(predictors, variables, self._values | {scale.symbol: value})
                for value in np.multiply.outer([1.0, 2.0, 4.0], np.ones(scale.symbol.shape))
            ]
            found = [design for design in designs if design is not None]
            if len(found) == len(designs) and _outgrows_its_effects(scale, found, flat_size):
                return scale.name
        return None


def stretches_about_ties(
    log_likelihood: Node, variables: Sequence[Node], values: Mapping[Node, FloatArray]
) -> Iterator[dict[Node, FloatArray]]:
    """Directions like the variables' own values, which leave the predictors nearest 0 as they are.

    Under quasi-separation, rows with mixed outcomes stay near 0 while all others move away.
    """
    design = _design(_predictors([log_likelihood], variables), variables, values)
    if design is None:
        return
    sizes = _column_sizes(design.matrix)
    point = np.concatenate([np.ravel(values[node]) for node in variables])
    order = np.argsort(np.abs(design.offset + design.matrix @ point))
    rows, direction = design.matrix[order] / sizes, point * sizes
    ends = np.cumsum([node.size for node in variables])
    for _ in range(min(len(point) - 1, _MOST_TIES)):
        still_moving = np.flatnonzero(np.abs(rows).max(1) > _PART_OF_A_DIRECTION)
        if not still_moving.size:
            return
        tie = rows[still_moving[0]] / np.linalg.norm(rows[still_moving[0]])
        rows, direction = rows - np.outer(rows @ tie, tie), direction - (direction @ tie) * tie
        if np.abs(rows @ direction).max() < _LEAST_MOVE:
            return
        parts = np.split(direction / sizes, ends[:-1])
        yield {node: part.reshape(node.shape) for node, part in zip(variables, parts, strict=True)}


def _is_positive(unknown: Unknown) -> bool:
    support = unknown.prior.support
    return support is POSITIVE or support is NONNEGATIVE


def _blank(node: Node) -> Node:
    return symbol("predictor", node.shape)


def _outgrows_its_effects(scale: Unknown, designs: Sequence[_Design], flat_size: int) -> bool:
    """From the designs at 1, 2 and 4, whether prior × likelihood keeps up with 1/scale."""
    first, second, third = designs
    growth = second.matrix - first.matrix
    if not growth.any() or not np.array_equal(first.offset, second.offset):
        return False
    power = np.log2(np.linalg.norm(third.matrix - second.matrix) / np.linalg.norm(growth))
    flat = first.matrix[:, :flat_size]
    added = _rank(np.hstack([flat, growth[:, flat_size:]])) - _rank(flat)
    log_priors = scale.prior.log_density(np.array([_LARGE_SCALE, 2 * _LARGE_SCALE]))
    prior_power = 1 + float(log_priors[1] - log_priors[0]) / np.log(2)
    return bool(power > 0 and prior_power - power * added > -_PART_OF_A_DIRECTION)


def _predictors(outputs: Sequence[Node], variables: Sequence[Node]) -> list[Node]:
    """The last nodes on the way to the outputs that are still linear in the variables."""
    order = topological(outputs)
    varying = dependents(order, variables)
    linear = set(variables)
    predictors: dict[Node, None] = {}
    for node in order:
        if node in linear or node not in varying:
            continue
        own = [arg for arg in node.args if arg in varying]
        if linear.issuperset(own) and _is_linear_in(node, own):
            linear.add(node)
        else:
            predictors |= dict.fromkeys(arg for arg in own if arg in linear)
    return list(predictors | dict.fromkeys(node for node in outputs if node in linear))


def _is_linear_in(node: Node, args: Sequence[Node]) -> bool:
    if node.op in ("multiply", "matmul"):
        return len(args) == 1
    if node.op in ("divide", "where"):
        fixed = node.args[1] if node.op == "divide" else node.args[0]
        return all(arg is not fixed for arg in args)
    return node.op in _ALWAYS_LINEAR


def _design(
    predictors: Sequence[Node], variables: Sequence[Node], values: Mapping[Node, FloatArray]
) -> _Design | None:
    """None if there is no variable, or if the design is too large or undefined."""
    rows = sum(node.size for node in predictors)
    columns = sum(node.size for node in variables)
    if not 0 < columns <= _MOST_COLUMNS or rows * columns > _MOST_DESIGN_NUMBERS:
        return None
    steps = _STEP * np.eye(columns + 1, columns, -1)
    given = {node: np.broadcast_to(x, (len(steps), *node.shape)) for node, x in values.items()}
    ends = np.cumsum([node.size for node in variables])
    for node, own in zip(variables, np.split(steps, ends[:-1], axis=1), strict=True):
        given[node] = own.reshape(len(steps), *node.shape)
    found = [part.reshape(len(steps), -1) for part in evaluate_draws(predictors, given)]
    table = np.hstack([np.zeros((len(steps), 1)), *found])
    table = table[:, ~np.isinf(table[0])]  # such as the distance to an end category's open end
    if not np.isfinite(table).all():
        return None
    return _Design((table[1:] - table[0]).T / _STEP, table[0])


def _column_sizes(matrix: FloatArray) -> FloatArray:
    sizes = np.abs(matrix).max(0)
    return np.where(sizes > 0, sizes, 1.0)


def _null_space(matrix: FloatArray, sizes: FloatArray | None = None) -> FloatArray:
    """Orthonormal rows that span it, once the columns are divided by their sizes."""
    scaled = matrix / (_column_sizes(matrix) if sizes is None else sizes)
    _, singular_values, directions = np.linalg.svd(np.linalg.qr(scaled, "r"))
    return directions[np.count_nonzero(singular_values > _ROUNDING * singular_values[0]) :]


def _rank(matrix: FloatArray) -> int:
    return matrix.shape[1] - len(_null_space(matrix)) if matrix.size else 0

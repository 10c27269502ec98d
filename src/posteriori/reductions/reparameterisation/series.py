"""Coordinates for series that cannot be integrated out, as under counts or changing volatility.

The likelihood of each predictor that holds a series is replaced by a Gaussian one, found by a pilot
fit. The chain moves in the standard normal values that the smoother of that stand-in takes to the
series and the coefficients beside it. The map is exact whatever the pilot found.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.codegen.batches import Batch
from posteriori.codegen.kernel import Kernel
from posteriori.distributions import Flat, Normal
from posteriori.errors import listed
from posteriori.graph import Node, as_node, substitute, symbol, symbols_in, topological
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import positions_of, take
from posteriori.graph.traverse import dependents
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.target import Callback
from posteriori.model import Model, Observation, Unknown, coordinates_of
from posteriori.reductions.analysis.affine import affine
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer
from posteriori.reductions.series.collapse import (
    SeriesRegression,
    contribution,
    narrow_regression,
    paths_of,
    require_small_filter,
    state_space,
)
from posteriori.reductions.series.kalman import StateSpace

_ROUNDS, _NEWTON_STEPS, _SPREAD_DRAWS = 6, 25, 24
_MOST_LAGS, _FEW_CYCLES = 5, 25


class StandIn(NamedTuple):
    """Gaussian rows for a predictor, as symbols, and the map that they give.

    The predictor joins the expressions in `parts`. `left_out` is what the map does not see of it,
    and the pilot moves it by `nudge`.
    """

    parts: list[Node]
    predictor: Node
    left_out: Node
    response: Node
    weights: Node
    nudge: Node
    normals: list[Node]
    values: dict[Node, Node]
    log_prior: Node


@one_blas_thread()
def precondition_series(model: Model) -> Reduction | None:
    """The model with standard normal values in place of its series."""
    stated, (model, shocked) = model, _by_shocks(model)
    if not (stand_ins := _stand_ins(model)):
        if not shocked:
            return None
        step = f"Stated {listed(each.value for each in shocked)} by standard normal shocks."
        return Reduction(model, step, restorer(shocked))
    values: dict[Node, Node] = {}
    for each in stand_ins:
        values |= _composed(each.values, values)
    with np.errstate(all="ignore"):
        found = _Pilot(model, stand_ins, values).fit()
    if found is None:
        return None
    names = listed(each.name for each in stated.unknowns if each.symbol in values | shocked)
    return Reduction(
        _mapped(model, stand_ins, values).substituted(found),
        f"Standardised {names} by a Kalman smoother of the likelihood's Gaussian approximation.",
        restorer(_composed(_composed(shocked, values) | values, found)),
    )


def _too_dear(paths: list[Unknown]) -> list[Unknown]:
    """Of one predictor's paths, those that are better left out of the smoother of the others.

    It takes groups in turn, so it cannot hold what they share. And its work grows with the square
    of the state, of which a changing season takes the most; but over many cycles the data tie that
    season's shocks together too tightly to do without.
    """
    if any(each.prior.groups for each in paths):
        return [each for each in paths if not each.prior.groups]
    known = (each.prior for each in paths if not symbols_in(each.prior.lags))
    sizes = Counter(prior.title for prior in known for _ in prior.lags)
    return [
        each
        for each in paths
        if sizes[each.prior.title] > max(_MOST_LAGS, each.symbol.size / _FEW_CYCLES)
    ]


def _by_shocks(model: Model) -> tuple[Model, dict[Node, Node]]:
    """The model with some paths in terms of their shocks; the smoother then adapts to them."""
    values: dict[Node, Node] = {}
    paths = paths_of(model)
    together = (
        [paths[x] for x in paths if x in used] for used in map(symbols_in, _predictors(model))
    )
    for node in dict.fromkeys(each.symbol for own in together for each in _too_dear(own)):
        each, shocks = paths_of(model)[node], symbol(node.value, node.shape)
        space = StateSpace({each: affine(node, node.shape, []).terms}, node.size)
        path, log_prior = {node: space.from_shocks(shocks)}, Normal(0, 1).log_density(shocks)
        factor = as_node(np.where(space.allowed != 0, np.sum(log_prior), -np.inf))
        unknowns = (Unknown(each.name, shocks, Flat()), *model.unknowns)
        model = replace(model, unknowns=unknowns, factors=(*model.factors, factor), recorded={})
        model, values = model.substituted(path), _composed(values, path) | path
    return model, values


def _composed(outer: dict[Node, Node], inner: dict[Node, Node]) -> dict[Node, Node]:
    return dict(zip(outer, substitute(list(outer.values()), inner), strict=True))


def _mapped(model: Model, stand_ins: Sequence[StandIn], values: dict[Node, Node]) -> Model:
    free = tuple(Unknown(z.value, z, Flat()) for each in stand_ins for z in each.normals)
    factors = (*model.factors, *(each.log_prior for each in stand_ins))
    return replace(model, unknowns=free + model.unknowns, factors=factors, recorded={}).substituted(
        values
    )


def _predictors(model: Model) -> list[list[Node]]:
    """The outermost expressions of the likelihood that are linear in a path, by shared paths."""
    paths = paths_of(model)
    leaves = [x for each in model.observations for x in each.distribution.leaves()]
    waiting = [x for x in [*leaves, *model.factors] if type(x) is Node]
    varying, seen = dependents(topological(waiting), paths), set()
    groups: list[tuple[set[Node], list[Node]]] = []
    while waiting:
        if (node := waiting.pop(0)) in seen or node not in varying:
            continue
        seen.add(node)
        atoms = [node] if node.size == 1 else [x.atom for x in affine(node, node.shape, []).terms]
        waiting += [arg for atom in atoms for arg in atom.args]
        if node.size > 1 and (own := set(atoms) & set(paths)):
            joined = [each for each in groups if each[0] & own]
            nodes = [x for _, each in joined for x in each]
            groups = [each for each in groups if not each[0] & own]
            groups.append((own.union(*(each for each, _ in joined)), [*nodes, node]))
    return [nodes for _, nodes in groups]


def _stand_ins(model: Model) -> list[StandIn]:
    """Each depends only on unknowns that stay, or that an earlier one has mapped."""
    paths, found = paths_of(model), []
    in_priors = symbols_in(x for each in model.unknowns for x in each.prior.leaves())
    taken: set[Node] = set()
    free = {node for node in paths if node not in in_priors}
    for parts in _predictors(model):
        flat: Any = [with_labels(each.reshape(-1), [None]) for each in parts]
        predictor = as_node(np.concatenate(flat))
        rows = Observation("", np.zeros(predictor.shape), Normal(predictor, 1.0))
        linear = narrow_regression(Model(model.unknowns, (rows,), tuple(taken)))
        assert linear is not None
        if symbols_in(each.scale for each in linear.effects) & set(paths):
            continue
        own = [paths[x.node] for x in linear.others if x.node in free and x.scale is None]
        for chosen in [own, *([each] for each in own)] if own else []:
            try:
                require_small_filter(linear, space := state_space(linear, chosen))
            except Unsuitable:
                continue
            mapped = {each.symbol for each in chosen}
            others = [x for x in linear.others if x.node not in mapped or x.scale is not None]
            seen = [x for x in others if not symbols_in([x.value]) & set(paths)]
            unseen = as_node(contribution([x for x in others if not any(x is y for y in seen)]))
            response, weights = (symbol(x, (predictor.size,)) for x in ("response", "weights"))
            rest = response + linear.response - contribution(seen)
            normals, values, log_prior = SeriesRegression(linear, space, rest, weights, 1.0).draw()
            nudge = symbol("nudge", predictor.shape)
            found.append(
                StandIn(
                    parts, predictor, unseen, response, weights, nudge, normals, values, log_prior
                )
            )
            free -= mapped
            taken |= set(values) | symbols_in([log_prior, *values.values()])
            break
    return found


class _Pilot:
    """Fits the stand-ins and the remaining unknowns in turn, as variational inference would."""

    def __init__(
        self, model: Model, stand_ins: Sequence[StandIn], values: dict[Node, Node]
    ) -> None:
        nudges = {}
        for each in stand_ins:
            starts = np.cumsum([0, *(part.size for part in each.parts)])
            for part, start in zip(each.parts, starts, strict=False):
                nudges[part] = take(each.nudge, start + positions_of(part.shape))
        nudged = Model((), model.observations, model.factors)
        for part in reversed(topological(nudges)):  # one part may stand inside another
            nudged = nudged.substituted({part: part + nudges[part]}) if part in nudges else nudged
        model = replace(model, observations=nudged.observations, factors=nudged.factors)
        self.stand_ins, mapped = stand_ins, _mapped(model, stand_ins, values)
        inputs = [x for each in stand_ins for x in (each.response, each.weights, each.nudge)]
        held = tuple(Unknown(x.value, x, Flat()) for x in inputs)
        self.coordinates = own = coordinates_of(replace(mapped, unknowns=held + mapped.unknowns))
        self.kernel = Kernel(own.log_density, own.x, calls=500)
        self.workspace = self.kernel.workspace()
        self.response, self.weights, self.nudge = (self._places(inputs[k::3]) for k in range(3))
        self.normals = self._places([z for each in stand_ins for z in each.normals])
        self.rest = np.setdiff1d(np.arange(own.x.size), np.r_[self._places(inputs), self.normals])
        parts: list[Any] = [each.predictor.reshape(-1) for each in stand_ins]
        parts += [each.left_out + np.zeros(each.predictor.size) for each in stand_ins]
        outputs = substitute(substitute([as_node(np.concatenate(parts))], values), own.values)
        self.predict = Batch(outputs, own.x, 3000)
        self.point = np.zeros(own.x.size)
        self.noise = np.random.default_rng(0).standard_normal((_SPREAD_DRAWS, len(self.normals)))

    def _places(self, symbols: Sequence[Node]) -> np.ndarray:
        return np.concatenate([self.coordinates.places[x].ravel() for x in symbols])

    def fit(self) -> dict[Node, Node] | None:
        """The stand-ins' rows, or None if no finite ones were found."""
        self.point[self.weights] = 1.0
        centre = np.zeros(len(self.weights))
        for turn in range(_ROUNDS):
            centre = self._fit_rows(centre, smoothed=turn > 0)
            if not np.isfinite(self.kernel(self.point, self.workspace)[0]):
                return None
            if self._fit_rest() < 0.1 and turn:
                break
        self._fit_rows(centre, smoothed=True)
        if not np.isfinite(self.kernel(self.point, self.workspace)[0]):
            return None
        symbols = [x for each in self.stand_ins for x in (each.response, each.weights)]
        return {x: as_node(self.point[self.coordinates.places[x]]) for x in symbols}

    def _predictors(self, normals: np.ndarray) -> list[np.ndarray]:
        """The predictors and their left-out parts, for rows of standard normal values."""
        points = np.tile(self.point, (len(normals), 1))
        points[:, self.normals] = normals
        return np.split(self.predict(points)[0], 2, axis=1)

    def _slope(self, nudge: np.ndarray) -> np.ndarray:
        """That of the log likelihood in the predictors, at some distance from their mean."""
        point = self.point.copy()
        point[self.nudge] = nudge
        return self.kernel(point, self.workspace)[1][self.nudge]

    def _fit_rows(self, centre: np.ndarray, smoothed: bool) -> np.ndarray:
        """Newton's method on the predictors, with slopes taken one posterior sd to either side."""
        zero = np.zeros((1, len(self.normals)))
        (mean,), (left_out,) = self._predictors(zero)
        for _ in range(_NEWTON_STEPS):
            sd = np.sqrt(np.mean((self._predictors(self.noise)[0] - mean) ** 2, 0))
            reach = np.maximum(sd * smoothed, 1e-6 * (1 + np.abs(centre)))
            below, above = (self._slope(centre - mean + x) for x in (-reach, reach))
            slope, weights = (below + above) / 2, (below - above) / (2 * reach)
            # A row that bends the wrong way, as an outlier does, gets a weight that fits its slope.
            weights = np.nan_to_num(np.where(weights > 0, weights, slope * slope / 4), posinf=0.0)
            weights = np.maximum(weights, 1e-9 * weights.mean())
            self.point[self.weights] = weights
            self.point[self.response] = centre - left_out + np.nan_to_num(slope / weights)
            (mean,), (left_out,) = self._predictors(zero)
            move = mean - centre
            for _ in range(40):
                after = self._slope(centre + move - mean)
                overshoots = ~(np.abs(after) <= np.abs(slope) + 3 * weights * np.abs(move) + 1e-9)
                if not (overshoots := overshoots & (np.abs(move) > reach)).any():
                    break
                move = np.where(overshoots, move / 2, move)
            is_close = np.all(np.abs(mean - centre) <= 0.1 * sd + reach * 1e-3)
            centre = centre + move
            if is_close:
                break
        return centre

    def _fit_rest(self) -> float:
        """Maximise the density, averaged over two opposite draws; returns the largest move."""
        if not len(self.rest):
            return 0.0
        points = np.tile(self.point, (2, 1))
        points[:, self.normals] = np.sign(self.noise[0]) * [[1], [-1]]

        def density(x: np.ndarray) -> tuple[float, np.ndarray]:
            points[:, self.rest] = x
            (a, slope_a), (b, slope_b) = (self.kernel(each, self.workspace) for each in points)
            return (a + b) / 2, (slope_a + slope_b)[self.rest] / 2

        start, target = self.point[self.rest], Callback(density, len(self.rest), self.kernel.cost)
        self.point[self.rest] = maximise(target, start, tolerance=0.1, most_steps=40).point
        target.reraise()
        return float(np.abs(self.point[self.rest] - start).max())

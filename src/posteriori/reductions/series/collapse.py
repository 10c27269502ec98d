"""Integrating Gaussian series, and the regression beside them, out of a Gaussian likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from posteriori.distributions.paths import Path
from posteriori.errors import ModelError, listed
from posteriori.graph import (
    Node,
    as_node,
    cholesky,
    solve_triangular,
    substitute,
    symbol,
    symbols_in,
)
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.affine import Term
from posteriori.reductions.analysis.effects import by_effect
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor, linear_gaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.reduction import Reduction, Values
from posteriori.reductions.restoring import restorer
from posteriori.reductions.series.cyclic import cyclic_products
from posteriori.reductions.series.kalman import Products, StateSpace
from posteriori.reductions.series.spectrum import walk_products

# Compiling grows with the numbers that the filter carries from one row to the next.
_MOST_COLUMNS, _MOST_CARRIED = 80, 1500
_SMALL_STATE = 4


class _Solved(NamedTuple):
    """The coefficients' posterior, by the factor of its precision, and the integral over them."""

    low: Any
    centre: Any
    log_marginal: Any


class SeriesRegression:
    """response = paths + design @ coefficients + noise of variance `variance` / `weights`."""

    def __init__(
        self, linear: LinearGaussian, space: StateSpace, response: Any, weights: Any, variance: Any
    ) -> None:
        self.linear, self.space = linear, space
        self.response, self.precision = response, weights / variance
        self.effects = sorted(linear.effects, key=lambda each: not block_of(each).is_fixed)
        self.sizes = [each.node.size for each in self.effects]
        self.has_known_noise = as_node(self.precision).op == "constant"
        self.design, self.rotation, self.prior, self.root = self._columns()
        self.rows = (self.design, response, weights, variance)
        self.by_waves = walk_products(space, *self.rows)

    def log_marginal(self) -> Node:
        """It leaves out the noise's own normalising constant. `Unsuitable` if it costs too much."""
        if self.by_waves is None and (
            found := cyclic_products(self.space, *self.rows, self.prior, self.fixed)
        ):
            return self.possible(self._solve(*found).log_marginal)
        require_small_filter(self.linear, self.space)
        return self.possible(self.solved.log_marginal)

    @cached_property
    def solved(self) -> _Solved:
        return self._solve(self.by_waves or self.space.products(*self.rows), self.prior)

    def _solve(self, products: Products, prior: np.ndarray) -> _Solved:
        gram, pull, squares, log_determinant = products
        if not self.effects:
            return _Solved(None, None, -0.5 * (log_determinant + squares(None)))
        if self.root is not None:
            gram, pull = self.root.T @ gram @ self.root, pull @ self.root
        # The ridge outweighs rounding, which would leave collinear columns without a factor.
        low = cholesky(gram * (1 + 1e-14 * np.eye(len(prior))) + prior)
        centre = solve_triangular(low, solve_triangular(low, pull), transposed=True)
        # Squares at a rounded solution can only be too large, so they make no false peak.
        terms = len(prior) * np.log(2 * np.pi) - log_determinant - squares(self._scaled(centre))
        return _Solved(low, centre, 0.5 * terms + self._log_prior(centre, low, prior))

    def possible(self, log_density: Any) -> Node:
        """The log density, or -inf where a series would not be stationary."""
        return as_node(np.where(self.space.allowed != 0, log_density, -np.inf))

    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
        """The design for rotated standard values, the rotation, their prior precision and root."""
        rows, width = len(self.space.events), sum(self.sizes)
        design, proper = np.zeros((rows, width)), np.ones(width)
        root: Any = None
        start = fixed = 0
        for each, size in zip(self.effects, self.sizes, strict=True):
            span, block = slice(start, start := start + size), block_of(each)
            design[:, span] = each.design(rows)
            if block.effect.scale is None:
                proper[span], fixed = 0, start
            elif block.is_fixed:
                design[:, span] = design[:, span] @ as_node(block.root_matrix(size)).value
                fixed = start
            else:
                own = np.eye(width)[:, span]
                change = own @ (block.root_matrix(size)) @ own.T
                root = (np.diag(np.arange(width) < fixed) if root is None else root) + change
        self._require_proper(design[np.ix_(self.linear.row_scale > 0, proper == 0)], proper)
        # Rows that see no path outweigh all others as the noise vanishes. Keep them to few columns.
        rotation, bare = np.eye(width), design[self.space.is_bare, :fixed]
        # Mixing the groups' own columns costs much, and an unknown noise is seldom that small.
        keeps_groups = self.space.unknowns[0].prior.groups and not self.has_known_noise
        if bare.size and not keeps_groups:
            rotation[:fixed, :fixed] = np.linalg.svd(bare[: 4 * fixed])[2].T
        self.proper_count, self.fixed = proper.sum(), fixed
        return design @ rotation, rotation, rotation.T * proper @ rotation, root

    def _require_proper(self, flat: np.ndarray, proper: np.ndarray) -> None:
        flat = flat / np.maximum(np.linalg.norm(flat, axis=0), 1e-300)
        if not flat.size or np.linalg.matrix_rank(flat) == flat.shape[1]:
            return
        free = np.abs(np.linalg.svd(np.linalg.qr(flat, "r"))[2][-1]) > 1e-6
        names = np.repeat([each.node.value for each in self.effects], self.sizes)[proper == 0]
        raise ModelError(
            f"The data cannot settle {listed(dict.fromkeys(names[free]))}, and a flat prior does "
            "not either, so the posterior is improper. A series' start is flat by default: give it "
            "start=0 beside an intercept, or a prior such as start=po.Normal(0, 10)."
        )

    def _scaled(self, v: Any) -> Any:
        return v if self.root is None else self.root @ v

    def _log_prior(self, v: Any, low: Any, prior: np.ndarray) -> Any:
        """That of the standard values, with the log Jacobian of the map to them."""
        squares = np.sum(v * (prior @ v)) + self.proper_count * np.log(2 * np.pi)
        return -0.5 * squares - np.sum(np.log(np.diagonal(low)))

    def draw(self) -> tuple[list[Node], dict[Node, Node], Node]:
        """Symbols for standard normal values, the unknowns from them, and their log prior."""
        normals = [symbol(each.name, each.symbol.shape) for each in self.space.unknowns]
        response, v, log_prior = self.response, None, 0.0
        if self.effects:
            own = [symbol(each.node.value, each.node.shape) for each in self.effects]
            z = np.concatenate([each.reshape(-1) for each in own])
            v = self.solved.centre + solve_triangular(self.solved.low, z, transposed=True)
            response = response - self.design @ self._scaled(v)
            log_prior = self._log_prior(v, self.solved.low, self.prior)
            normals += own
        paths, log_density = self.space.draw(response, self.precision, normals)
        return normals, paths | self._effects(v, paths), self.possible(log_prior + log_density)

    def _effects(self, v: Any, paths: dict[Node, Node]) -> dict[Node, Node]:
        """The unknowns that are effects, from the rotated standard values."""
        effects = (block_of(each).effect for each in self.effects)
        standard = by_effect(effects, self.rotation @ v) if self.effects else {}
        deviations = {each.deviation: each.from_standard(x) for each, x in standard.items()}
        values = substitute(list(self.linear.values.values()), {**deviations, **paths})
        return dict(zip(self.linear.values, values, strict=True))

    def restore(self, values: Values, *args: Any) -> Values:
        """The way back. A small state is sooner compiled than Numba is loaded."""
        if self.space.size <= _SMALL_STATE:
            normals, expressions, _ = self.draw()
            return restorer(expressions, normals)(values, *args)
        from posteriori.reductions.series.smoother import Smoother

        *paths, drawn = Smoother(self.space, self.rows, self.root, self.prior).draw(values, *args)
        found = {each.symbol: x for each, x in zip(self.space.unknowns, paths, strict=True)}
        if not self.effects:
            return found
        v = symbol("v", drawn.shape[1:])
        return found | restorer(self._effects(v, {}))(values | found | {v: drawn}, *args)


def paths_of(model: Model) -> dict[Node, Unknown]:
    """The unknowns that are paths, by their symbol."""
    return {each.symbol: each for each in model.unknowns if type(each.prior) is Path}


def narrow_regression(model: Model) -> LinearGaussian | None:
    """The model's regression, without those effects that are unused or too many for the filter."""
    while (linear := linear_gaussian(model)) is not None:
        left_out = [each for each in linear.effects if not each.terms]
        if not left_out and sum(each.node.size for each in linear.effects) > _MOST_COLUMNS:
            left_out = [max(linear.effects, key=lambda each: each.node.size)]
        if not left_out:
            break
        held = tuple(block_of(each).effect.unknown.symbol for each in left_out)
        model = replace(model, factors=model.factors + held)
    return linear


def state_space(linear: LinearGaussian, paths: Sequence[Unknown]) -> StateSpace:
    """The paths as the regression's rows see them."""
    terms = {each.node: each.terms for each in linear.others if each.scale is None}
    return StateSpace({each: terms[each.symbol] for each in paths}, len(linear.response))


def require_small_filter(linear: LinearGaussian, space: StateSpace) -> None:
    """Raise `Unsuitable` if the filter's graph would take too long to compile."""
    columns = 1 + sum(each.node.size for each in linear.effects)
    if space.size * (columns + (space.size + 1) / 2) > _MOST_CARRIED:
        raise Unsuitable


def contribution(regressors: Sequence[Regressor]) -> Any:
    """What some regressors add to each row."""
    return sum((term.applied(each.value) for each in regressors for term in each.terms), 0.0)


def _pooled(linear: LinearGaussian, paths: set[Node]) -> LinearGaussian:
    """The same squares from fewer rows, if many rows see the paths alike.

    Each set of those gives way to its mean. What is left within the sets sees no path, and is
    summed up by the rows of a triangular factor.
    """
    rows, regressors = len(linear.response), [*linear.effects, *linear.others]
    terms = [term for each in regressors if each.node in paths for term in each.terms]
    dense = [each for each in regressors if each.node not in paths]
    width = 1 + sum(each.node.size for each in dense)
    keys = np.hstack([x for term in terms for x in (term.columns, term.weights)])
    keys = np.ascontiguousarray(keys).view(f"V{8 * keys.shape[1]}").ravel()
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    if width > 2 * _MOST_COLUMNS or 2 * (len(first) + width) > rows:
        return linear
    table = np.column_stack([*(each.design(rows) for each in dense), linear.response])
    weights = linear.row_scale**2
    totals = np.bincount(kind, weights)
    shares = weights / np.where(totals > 0, totals, 1)[kind]
    means = np.column_stack([np.bincount(kind, column * shares) for column in table.T])
    table = np.vstack([means, np.linalg.qr((table - means[kind]) * linear.row_scale[:, None], "r")])
    *designs, response = np.hsplit(table, np.cumsum([each.node.size for each in dense], dtype=int))

    def shortened(each: Regressor) -> Regressor:
        if each.node in paths:
            own: list[Any] = [(x.columns[first], x.weights[first]) for x in each.terms]
            own = [tuple(np.pad(x, [(0, width), (0, 0)]) for x in pair) for pair in own]
        else:
            design = designs[dense.index(each)]
            own = [(np.broadcast_to(np.arange(each.node.size), design.shape), design)]
        return replace(each, terms=[Term(each.node, each.scale, *pair) for pair in own])

    return replace(
        linear,
        response=response[:, 0],
        row_scale=np.r_[np.sqrt(totals), np.ones(width)],
        effects=list(map(shortened, linear.effects)),
        others=list(map(shortened, linear.others)),
    )


def collapse_series(model: Model) -> Reduction | None:
    """The model of the unknowns that are left, if series enter a Gaussian mean and nothing else."""
    if not (paths := paths_of(model)) or (linear := narrow_regression(model)) is None:
        return None
    if any(each.prior.groups for each in paths.values()):
        # The filter takes the groups in turn, so a series that they share is left to the chain.
        paths = {node: each for node, each in paths.items() if each.prior.groups}
    removed = {each.node for each in linear.others if each.node in paths and each.scale is None}
    others = [each for each in linear.others if each.node not in removed or each.scale is not None]
    observations = tuple(each for each in model.observations if each is not linear.observation)
    elsewhere: list[object] = [linear.noise, *model.factors, *(each.value for each in others)]
    elsewhere += [each.scale for each in linear.effects if each.scale is not None]
    elsewhere += [x for each in observations for x in each.distribution.leaves()]
    for each in model.unknowns:
        is_effect = each.symbol in linear.values
        elsewhere += each.prior.leaves()[1:] if is_effect else each.prior.leaves()
    if not removed or removed & symbols_in(elsewhere):
        return None
    linear = _pooled(linear, removed)
    others = [each for each in linear.others if each.node not in removed]
    response, noise = linear.response - contribution(others), linear.noise
    try:
        space = state_space(linear, [each for node, each in paths.items() if node in removed])
        system = SeriesRegression(linear, space, response, linear.row_scale**2, noise * noise)
        integral = system.log_marginal() + linear.constant - linear.count * np.log(noise)
    except Unsuitable:
        return None
    gone = [each for each in model.unknowns if each.symbol in removed | set(linear.values)]
    unknowns = tuple(each for each in model.unknowns if each not in gone)
    return Reduction(
        replace(
            model,
            unknowns=unknowns,
            observations=observations,
            factors=(*model.factors, integral),
            recorded={},
        ),
        f"Integrated out {listed(each.name for each in gone)} of the Gaussian likelihood; these "
        "were drawn back exactly, by a Kalman smoother.",
        system.restore,
    )

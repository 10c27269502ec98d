"""Group estimates beside their unpooled and pooled ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.data import encode
from posteriori.errors import ModelError, suggest
from posteriori.graph import (
    Node,
    as_node,
    evaluate_draws,
    substitute,
    symbol,
    symbols_in,
    value_and_gradient,
)
from posteriori.graph.indexing import at
from posteriori.graph.special import expit
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.solution import by_symbol
from posteriori.model import Model, Unknown
from posteriori.posterior.marginals.display import as_index
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.parameters import parameter

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from posteriori.plots.chart import Chart

_MOST_DRAWS, _FEWEST_DRAWS, _NUMBERS = 4000, 50, 20_000_000
_STEP, _ROUNDS = 1e-4, 60


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage:
    """A `table` with a row per group.

    `estimate`, `lower` and `upper` are the posterior's mean and interval. `no_pooling` is what the
    group's rows alone say, and is missing where they settle nothing. `complete_pooling` is the one
    value that fits all groups best, and `population` the centre to which estimates are drawn.
    `weight` is the share of the estimate that rests on the group's own rows.
    """

    name: str
    table: pd.DataFrame

    def plot(self) -> Figure:
        """A figure of how far each group has moved from its own rows towards the others."""
        from posteriori.plots.figure import as_figure

        return as_figure(self.chart())

    def chart(self) -> Chart:
        """What `plot` draws."""
        from posteriori.plots.shrinkage import shrinkage

        columns = {key: self.table[key].to_numpy() for key in self.table}
        return shrinkage(self.name, list(self.table.index), columns)

    def __repr__(self) -> str:
        return f"{self.name}\n{self.table.to_string(float_format='{:.4g}'.format, max_rows=60)}"


def shrinkage(post: Fit, name: str | None = None, level: float = 0.95) -> Shrinkage:
    """Each group's estimate beside its no-pooling and complete-pooling ones, with its weight.

    `name` is a parameter with one value per label, by default the first. In a formula, the
    coefficient that it varies around is added, so `1|g` gives each group's own intercept.
    """
    post.require_outcomes()
    return shrinkage_of(post, name, level, _NUMBERS)


def shrinkage_of(
    post: Fit, name: str | None, level: float, numbers: int, blur: float = np.inf
) -> Shrinkage:
    """The same, with weights from about so many rows × draws.

    The coefficient is left out if its sd is over `blur` times the size of the groups' effects.
    """
    import pandas as pd

    post.require_rows("shrinkage()")
    model, known = post.model, populations.groupings(post.model)
    name = _chosen(model, known, name)
    node, marginal = model.recorded[name], parameter(post, name)
    labels: Any = node.labels[0]  # type: ignore[index]
    fixed = _coefficient_of(model, name)
    if fixed and not parameter(post, fixed).sd > blur * np.hypot(marginal.mean, marginal.sd).mean():
        node, marginal = node + model.recorded[fixed], marginal + parameter(post, fixed)
    effects = _Effects(model, known[labels.name], node)
    draws = by_symbol(model, post.solution.draws())
    total = len(next(iter(draws.values())))
    count = int(np.clip(numbers // max(model.rows, len(labels)), _FEWEST_DRAWS, _MOST_DRAWS))
    mean = {key: x.mean(0, keepdims=True) for key, x in draws.items()}
    draws = {key: x[:: -(-total // count)] for key, x in draws.items()}
    with np.errstate(all="ignore"):
        columns = effects.compared(draws, mean)
    lower, upper = marginal.interval(level)
    table = {"no_pooling": columns.pop("no_pooling"), "estimate": marginal.mean}
    table |= {"lower": lower, "upper": upper, **columns}
    index = as_index(list(labels), labels.name)
    return Shrinkage(marginal.name, pd.DataFrame(_counts(post, labels) | table, index))


def _chosen(model: Model, known: dict[str, list[Unknown]], name: str | None) -> str:
    vectors = {k: x.labels[0].name for k, x in model.recorded.items() if x.ndim == 1 and x.labels}
    choices = [k for k, title in vectors.items() if title in known]
    if not choices:
        raise ModelError("Shrinkage needs groups: a term such as (1 | g), or .per(column).")
    if any(each.prior.support.discrete for each in model.unknowns):
        raise ModelError("Shrinkage is not defined for a model with discrete unknowns.")
    if name in choices or name is None:
        return name or choices[0]
    if name in known and name in vectors.values():
        return next(k for k in choices if vectors[k] == name)
    raise ModelError(f"{name!r} has not one value per group. {suggest(name, choices)}")


def _coefficient_of(model: Model, name: str) -> str | None:
    """In a formula, `x` for `x|g`, and `sigma_Intercept` for `sigma_1|g`."""
    if (formula := formula_of(model)) is None:
        return None
    effects = formula.outline.parameters[name]
    fixed = effects._replace(kind="coefficient" if effects.pieces else "intercept", grouping=None)
    return fixed.name if fixed.name in model.recorded else None


def _counts(post: Fit, labels: Any) -> dict[str, np.ndarray]:
    formula = formula_of(post.model)
    table = post.table if formula is None or formula.fitted is None else formula.fitted
    if labels.name not in table:
        return {}
    codes = encode(table.labels(labels.name).ravel(), labels.levels)[1]
    return {"rows": np.bincount(codes[codes >= 0], minlength=len(labels))}


class _Effects:
    """All effects of one grouping as a matrix `u` of free coordinates, a row per group."""

    def __init__(self, model: Model, unknowns: list[Unknown], reported: Node) -> None:
        self.unknowns, groups = unknowns, len(reported)
        self.flat = symbol("u", (sum(each.symbol.size for each in unknowns),))
        u, values, start, volume = self.flat.reshape(groups, -1), {}, 0, 0.0
        for each in unknowns:
            stop = start + each.symbol.size // groups
            own = at(u, slice(start, stop), 1).reshape(each.symbol.shape)
            values[each.symbol], log_slope = _bounded(each, own)
            start, volume = stop, volume + np.sum(log_slope)
        others = [each.log_prior() for each in model.unknowns if each not in unknowns]
        terms = [*others, *model.factors, *(each.log_likelihood() for each in model.observations)]
        evidence = sum(each for each in terms if symbols_in([each]) & values.keys())
        prior = sum(each.log_prior() for each in unknowns)
        wholes = [evidence, prior, np.sum(reported), reported]
        *sums, self.reported = substitute([as_node(each) for each in wholes], values)
        sums[1] = sums[1] + volume
        self.score, self.pull, self.direction = (value_and_gradient(x, self.flat)[1] for x in sums)
        self.centres = [as_node(each) for each in populations.centres(unknowns).values()]

    def compared(self, draws: dict[Node, np.ndarray], mean: Any) -> dict[str, np.ndarray]:
        """The columns that need the likelihood. Other unknowns stay at their posterior means."""
        u = self._free([draws[each.symbol] for each in self.unknowns])
        start, scale = u.mean(0, keepdims=True), u.std(0, keepdims=True)
        centre = self._free(evaluate_draws(self.centres, draws))
        self._require_separate(start, scale, mean)

        def reported(point: np.ndarray, given: Any) -> np.ndarray:
            return self._at(self.reported, point, given).mean(0)[:, 0]

        middle = centre.mean(0, keepdims=True)
        return {
            "no_pooling": reported(self._summit(start, scale, mean, False), mean),
            "complete_pooling": reported(self._summit(middle, scale, mean, True), mean),
            "population": reported(centre, draws),
            "weight": self._weights(u, scale, draws),
        }

    def _free(self, values: list[np.ndarray]) -> np.ndarray:
        parts = [_unbounded(*each) for each in zip(self.unknowns, values, strict=True)]
        return np.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], -1)

    def _at(self, node: Node, u: np.ndarray, given: Any) -> np.ndarray:
        (found,) = evaluate_draws([node], given | {self.flat: u.reshape(len(u), -1)})
        return found.reshape(*u.shape[:2], -1)

    def _curvature(self, slope: Node, u: np.ndarray, scale: np.ndarray, given: Any) -> np.ndarray:
        """Each group's negative Hessian, in units of its posterior sds."""
        steps = [_STEP * scale * unit for unit in np.eye(u.shape[-1])]
        gaps = [self._at(slope, u - x, given) - self._at(slope, u + x, given) for x in steps]
        matrix = np.nan_to_num(np.stack(gaps, -1) * scale[..., None] / (2 * _STEP))
        return (matrix + matrix.mT) / 2

    def _require_separate(self, u: np.ndarray, scale: np.ndarray, given: Any) -> None:
        moved = np.random.default_rng(0).permutation(u.shape[1]) % 2 == 0
        before, after = (
            self._at(self.score, u + k * scale * moved[:, None], given) for k in (0, 1)
        )
        if (np.abs(after - before) * scale)[:, ~moved].max(initial=0) > 1e-6:
            raise ModelError("A row depends on several groups, so no group has rows of its own.")

    def _summit(self, u: np.ndarray, scale: np.ndarray, given: Any, shared: bool) -> np.ndarray:
        """The maximum likelihood by Newton's steps, of each group or of a shift that all share."""
        scale = scale.mean(1, keepdims=True) if shared else scale
        reach, last = np.full((*scale.shape[:2], 1), 2.0), np.zeros(scale.shape)
        for _ in range(_ROUNDS):
            slope = np.nan_to_num(self._at(self.score, u, given) * scale)
            curvature = self._curvature(self.score, u, scale, given)
            if shared:
                slope, curvature = slope.sum(1, keepdims=True), curvature.sum(1, keepdims=True)
            sizes, axes = np.linalg.eigh(curvature)
            step = np.matvec(axes, np.vecmat(slope, axes) / np.maximum(np.abs(sizes), 1e-9))
            length = np.linalg.norm(step, axis=-1, keepdims=True)
            # A likelihood that rises for ever, or is level along some direction, has no summit.
            found = (length < 1e-5) & (sizes[..., :1] > 1e-6)
            is_level = (sizes[..., -1:] < 1e-6) & (np.abs(slope).max(-1, keepdims=True) < 1e-6)
            if ((length < 1e-5) | is_level).all():
                break
            reach *= np.where(np.vecdot(step, last)[..., None] < 0, 0.5, 1.5)
            last = step * np.minimum(1, reach / np.maximum(length, 1e-300))
            u = u + last * scale
        return np.where(found, u, np.nan)

    def _weights(self, u: np.ndarray, scale: np.ndarray, draws: Any) -> np.ndarray:
        """1 - (variance given the rows) / (variance in the population), averaged over draws.

        For one normal mean that is (n/σ²) / (n/σ² + 1/τ²).
        """
        rows, prior = (self._curvature(x, u, scale, draws) for x in (self.score, self.pull))
        direction = self._at(self.direction, u, draws) * scale

        def variance(precision: np.ndarray) -> np.ndarray:
            if precision.shape[-1] == 1:
                return direction[..., 0] ** 2 / np.maximum(precision[..., 0, 0], 1e-12)
            sizes, axes = np.linalg.eigh(precision)
            return (np.vecmat(direction, axes) ** 2 / np.maximum(sizes, 1e-12)).sum(-1)

        return np.clip(1 - variance(rows + prior) / variance(prior), 0, 1).mean(0)


def _ends(unknown: Unknown) -> tuple[Any, Any]:
    """The bounds of the unknown's values, with None for an open end."""
    prior = unknown.prior
    if type(prior).__name__.startswith("Multivariate"):
        return None, None
    ends = [] if prior.event_shape else [prior.support.low, prior.support.high]
    if not ends or symbols_in(ends) or np.isinf(ends[0]).any() > np.isinf(ends[1]).all():
        raise ModelError(f"Shrinkage is not defined for {unknown.name!r} ~ {prior!r}.")
    low, high = (None if np.isinf(each).any() else each for each in ends)
    return low, high


def _bounded(unknown: Unknown, u: Any) -> tuple[Any, Any]:
    """The unknown in terms of free coordinates, and the log of that map's slope."""
    low, high = _ends(unknown)
    if low is None:
        return u, 0.0
    if high is None:
        return low + np.exp(u), u
    return low + (high - low) * expit(u), np.log(expit(u)) + np.log(expit(-u))


def _unbounded(unknown: Unknown, x: np.ndarray) -> np.ndarray:
    low, high = _ends(unknown)
    if low is None:
        return x
    above = np.log(np.maximum(x - low, 1e-300))
    return above if high is None else above - np.log(np.maximum(high - x, 1e-16))

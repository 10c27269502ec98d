"""Distributions that choose at random among others."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions.array_supports import SIMPLEX
from posteriori.distributions.base import Distribution, with_last_axis, wrapped
from posteriori.distributions.broadcasting import expand, plain
from posteriori.distributions.categories import Categorical
from posteriori.distributions.guards import guarded
from posteriori.distributions.limited import larger, smaller
from posteriori.distributions.ranges import component
from posteriori.distributions.supports import UNIT, Integers, Interval, Support
from posteriori.errors import ModelError
from posteriori.graph import OperandLike, Shape, Tensor, is_symbolic
from posteriori.graph.indexing import at
from posteriori.graph.special import as_operand, log_total, logsumexp

# Up to this many components are written out one by one, which keeps the rows in a single loop.
_FEW = 8


class _AnyOf(Support):
    """The union of several sets, which unlike the interval around them may have gaps."""

    def __init__(self, parts: list[Support]) -> None:
        self.parts, self.event_ndim = parts, parts[0].event_ndim

    @property
    def description(self) -> str:
        return " or ".join(dict.fromkeys(part.description for part in self.parts))

    def contains(self, x: ArrayLike) -> BoolArray:
        return reduce(np.logical_or, [part.contains(x) for part in self.parts])


def _stacked(weights: OperandLike) -> OperandLike:
    """A list with an array or unknown per component, as one array with components last."""
    if not isinstance(weights, list | tuple) or any(isinstance(w, list | tuple) for w in weights):
        return weights
    if not is_symbolic(weights) and not any(map(np.ndim, weights)):
        return weights
    parts = [as_operand(weight) for weight in weights]
    shape = np.broadcast_shapes(*[part.shape for part in parts])
    return np.stack([expand(part, shape) for part in parts], axis=-1)


class Mixture(Distribution):
    """A draw from one of the components, chosen with probabilities `weights`.

    `components` is a list of distributions, or one whose last batch axis runs over components.
    p(x) = Σ weight · p_component(x)
    """

    domains: ClassVar[dict[str, Support]] = {"weights": SIMPLEX}
    delegates = True

    weights: Tensor

    def __init__(
        self, weights: OperandLike, components: Distribution | Sequence[Distribution]
    ) -> None:
        if isinstance(components, Sequence) and type(components) in (list, tuple) and components:
            components = tuple(wrapped("Mixture", part, scalar=False) for part in components)
        else:
            components = with_last_axis(wrapped("Mixture", components, scalar=False))
        super().__init__(weights=_stacked(weights), components=components)

    def check_parameters(self) -> None:
        given = self.components if self._listed else (self.components,)
        count = len(given) if self._listed else (given[0].batch_shape or (1,))[-1]
        if self.weights.shape[-1:] != (count,):
            raise ModelError(
                f"Mixture has {count} components, but its 'weights' have shape "
                f"{self.weights.shape}. Give one weight per component, as in [w, 1 - w]."
            )
        super().check_parameters()
        for part in given:
            part.check_parameters()
        if len({(part.support.discrete, part.event_shape) for part in given}) > 1:
            raise ModelError(
                "The components of a Mixture must be all discrete or all continuous, and of one "
                "shape, because their densities are added."
            )

    @property
    def _listed(self) -> bool:
        return isinstance(self.components, tuple)

    def _event_ndim(self, name: str) -> int:
        return int(name == "weights" or not self._listed)

    def _member(self, position: int) -> Distribution:
        if self._listed:
            return self.components[position]

        def pick(leaf: Tensor, event_ndim: int) -> Tensor:
            own = position if leaf.shape[-1 - event_ndim] > 1 else 0
            return at(leaf, own, -1 - event_ndim) if event_ndim else component(leaf, own)

        return self.components.map_rows(pick)

    @cached_property
    def members(self) -> list[Distribution]:
        """The components, one by one."""
        return [self._member(position) for position in range(self.weights.shape[-1])]

    @cached_property
    def event_shape(self) -> Shape:
        return (self.components[0] if self._listed else self.components).event_shape

    @cached_property
    def support(self) -> Support:
        first = (self.components[0] if self._listed else self.components).support
        if self.event_shape:
            return self._member(0).support
        if not self._listed and not np.ndim(first.low) and not np.ndim(first.high):
            return first
        parts: list[Any] = [member.support for member in self.members]
        if all(part is first for part in parts):
            return first
        low = reduce(smaller, [part.low for part in parts])
        high = reduce(larger, [part.high for part in parts])
        return (Integers if first.discrete else Interval)(low, high)

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        union = _AnyOf([member.support for member in self.members])
        union.check_values(name, values, row_numbers, "Mixture")

    def _log_average(self, method: str, x: Tensor) -> Tensor:
        with np.errstate(divide="ignore"):
            if not self._listed and self.weights.shape[-1] > _FEW:
                repeated = np.expand_dims(x, -1 - len(self.event_shape))
                return logsumexp(
                    np.log(self.weights) + getattr(self.components, method)(repeated), -1
                )
            terms = [
                np.log(component(self.weights, position)) + getattr(member, method)(x)
                for position, member in enumerate(self.members)
            ]
        return log_total(terms)

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        return self._log_average("log_density", x)

    @guarded
    def log_cdf(self, x: Tensor) -> Tensor:
        return self._log_average("log_cdf", x)

    @guarded
    def log_sf(self, x: Tensor) -> Tensor:
        return self._log_average("log_sf", x)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        chosen = np.asarray(Categorical.unchecked(p=self.weights).draw(rng, shape)).astype(int)
        if self._listed:
            result = np.empty((*shape, *self.event_shape))
            for position, member in enumerate(self.members):
                here = np.asarray(chosen == position)
                result[here] = member.select(here).draw(rng, (int(here.sum()),))
            return plain(result)

        def pick(leaf: Tensor, event_ndim: int) -> Tensor:
            full = (*shape, self.weights.shape[-1], *leaf.shape[leaf.ndim - event_ndim :])
            return np.broadcast_to(leaf, full)[(*np.indices(shape, sparse=True), chosen)]

        return self.components.map_rows(pick).draw(rng, shape)

    def average(
        self, statistic: Callable[[Distribution, Callable[[Tensor], Tensor]], Tensor]
    ) -> Tensor:
        """The weighted mean of `statistic(member, align)`; `align` readies a batch-shaped value."""
        event = tuple(range(-len(self.event_shape), 0))
        if not self._listed:
            axis = -1 - len(event)
            values = statistic(self.components, lambda value: np.expand_dims(value, axis))
            return np.sum(np.expand_dims(self.weights, event) * values, axis=axis)
        total = sum(
            np.expand_dims(component(self.weights, position), event)
            * statistic(member, lambda v: v)
            for position, member in enumerate(self.members)
        )
        return expand(total, self.batch_shape + self.event_shape)

    @cached_property
    def mean(self) -> Tensor:
        return self.average(lambda d, align: d.mean)

    @property
    def variance(self) -> Tensor:
        return self.average(lambda d, align: d.variance + (d.mean - align(self.mean)) ** 2)


class ZeroInflated(Distribution):
    """A count that is 0 with probability p, and otherwise comes from the distribution."""

    domains: ClassVar[dict[str, Support]] = {"p": UNIT}
    delegates = True

    distribution: Distribution
    p: Tensor

    def __init__(self, distribution: Distribution, p: OperandLike) -> None:
        support = wrapped("ZeroInflated", distribution).support
        if not support.discrete or is_symbolic(support.low) or np.min(support.low) < 0:
            raise ModelError(
                f"ZeroInflated needs a distribution of counts, not {distribution!r}. For amounts, "
                "model whether they are zero with Bernoulli, and the other rows on their own."
            )
        super().__init__(distribution=distribution, p=p)

    @cached_property
    def support(self) -> Support:
        return Integers(0, self.distribution.support.high)

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        counted = np.log1p(-self.p) + self.distribution.log_density(k)
        return np.where(k == 0, np.logaddexp(np.log(self.p), counted), counted)

    @guarded
    def log_cdf(self, k: Tensor) -> Tensor:
        return np.logaddexp(np.log(self.p), np.log1p(-self.p) + self.distribution.log_cdf(k))

    @guarded
    def log_sf(self, k: Tensor) -> Tensor:
        return np.log1p(-self.p) + self.distribution.log_sf(k)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        return self.distribution.draw(rng, shape) * (rng.random(shape) >= self.p)

    @property
    def mean(self) -> Tensor:
        return (1 - self.p) * self.distribution.mean

    @property
    def variance(self) -> Tensor:
        return (1 - self.p) * (self.distribution.variance + self.p * self.distribution.mean**2)

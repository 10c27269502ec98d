"""`Ordered`: a vector whose elements are kept in increasing order."""

import math
from functools import cached_property

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.array_supports import Increasing
from posteriori.distributions.base import Distribution, with_last_axis, wrapped
from posteriori.distributions.guards import guarded
from posteriori.distributions.multivariate import whole_size
from posteriori.distributions.supports import Interval, Support
from posteriori.errors import ModelError
from posteriori.graph import Node, Operand, Shape, Tensor

# Drawing gives up where this many tries in a row are all out of order.
_MOST_TRIES = 1_000_000
# Vectors in one round of tries: at first, and at most, which bounds the memory
_FIRST_ROUND = 16
_LARGEST_ROUND = 100_000


def _is_shared(x: Operand, event_ndim: int = 0) -> bool:
    """Whether a parameter is known to be the same all along its last batch axis."""
    axis = np.ndim(x) - event_ndim - 1
    if axis < 0 or np.shape(x)[axis] == 1:
        return True
    return type(x) is not Node and bool(np.all(x == np.take(x, [0], axis)))


class Ordered(Distribution):
    """Values of a distribution along the last axis, on condition that they increase.

    With equal parameters this is `size` sorted draws, and the density includes their K! orders.
    Otherwise the constant is unknown and `normalised` is False.
    """

    settings = ("size",)

    distribution: Distribution
    size: int

    def __init__(self, distribution: Distribution, size: int | None = None) -> None:
        length = wrapped("Ordered", distribution).batch_shape[-1:]
        size = whole_size("Ordered", size) if size is not None else length[0] if length else None
        if size is None or length not in ((), (1,), (size,)):
            raise ModelError(
                f"Ordered cannot tell how many values {distribution!r} describes. Give a size, as "
                "in Ordered(Normal(0, 5), 3), or one parameter per value, as in Normal([1, 4], 1)."
            )
        support = distribution.support
        if support.discrete or not (_is_shared(support.low) and _is_shared(support.high)):
            raise ModelError(
                f"Ordered needs continuous values that share their bounds, unlike {distribution!r}."
            )
        super().__init__(distribution=with_last_axis(distribution), size=size)

    def _event_ndim(self, name: str) -> int:
        return 1

    @property
    def event_shape(self) -> Shape:
        return (self.size,)

    @cached_property
    def support(self) -> Support:
        support = self.distribution.support
        low, high = (b[..., :1] if np.ndim(b) else b for b in (support.low, support.high))
        strict = isinstance(support, Interval) and support.strict
        return Increasing(Interval(low, high, strict=strict))

    @cached_property
    def _exchangeable(self) -> bool:
        shared: list[bool] = []
        self.distribution.map_rows(lambda *leaf: shared.append(_is_shared(*leaf)))
        return all(shared)

    @property
    def normalised(self) -> bool:
        return self._exchangeable and self.distribution.normalised

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        orders = math.lgamma(self.size + 1) if self._exchangeable else 0.0
        return np.sum(self.distribution.log_density(x), axis=-1) + orders

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        shape = self.batch_shape if shape is None else shape
        if self._exchangeable:
            return np.sort(self.distribution.draw(rng, (*shape, self.size)))
        result, missing = np.empty((*shape, self.size)), np.ones(shape, dtype=bool)
        fruitless = 0
        while count := int(missing.sum()):
            tries = max(1, min(fruitless + _FIRST_ROUND, _LARGEST_ROUND) // count)
            x = self.select(missing).distribution.draw(rng, (tries, count, self.size))
            good = (np.diff(x) > 0).all(-1)
            result[missing] = x[good.argmax(0), np.arange(count)]
            missing[missing] = ~good.any(0)
            fruitless = 0 if good.any() else fruitless + tries * count
            if fruitless > _MOST_TRIES:
                raise ModelError(
                    f"Draws of {self.distribution!r} are almost never in increasing order. Give "
                    "the values equal parameters, or parameters that increase."
                )
        return result

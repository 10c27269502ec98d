"""`LogDensity`: a model given as any Python function, which is called and never traced."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.data import Table
from posteriori.distributions import Distribution, Flat, Interval, Truncated
from posteriori.errors import ModelError, suggest
from posteriori.graph import Operand, symbol
from posteriori.model.builder import Builder
from posteriori.model.model import Model

# The lowest and the highest value of a parameter; None is no bound.
Bounds: TypeAlias = tuple[float | FloatArray | None, float | FloatArray | None]


class _Within(Distribution):
    """Flat between two bounds, either of which may be infinite."""

    settings = ("support",)
    proper = False

    def log_density(self, x: Operand) -> FloatArray:
        return np.zeros(np.shape(x))

    def __repr__(self) -> str:
        return f"Flat() on {self.support.description}"


class LogDensity:
    """A model for `fit`, given by a function that returns its log density as a float.

    `start` maps each parameter's name to a number or an array at which the density is finite, and
    `fn` is called with those names. `bounds` maps names to (low, high), with None for no bound.
    `grad` takes the same arguments and returns a mapping of derivatives. With `prior`, a mapping
    of distributions, `fn` is the log likelihood.
    """

    def __init__(
        self,
        fn: Callable[..., float],
        start: Mapping[str, ArrayLike],
        bounds: Mapping[str, Bounds] | None = None,
        grad: Callable[..., object] | None = None,
        prior: Mapping[str, Distribution] | None = None,
    ) -> None:
        if not callable(fn) or not (grad is None or callable(grad)):
            raise ModelError("LogDensity needs functions as fn and grad: pass f, and not f(...).")
        if not isinstance(start, Mapping) or not start:
            raise ModelError('start= needs a value for each parameter, as in {"x": 0.0}.')
        for option, given in (("bounds", bounds), ("prior", prior)):
            if not isinstance(given, Mapping | None):
                raise ModelError(f"{option}= needs a mapping from the names in start=.")
            for name in (name for name in given or () if name not in start):
                raise ModelError(
                    f"{option}= names {name!r}, but start= does not. {suggest(name, start)}"
                )
        self.fn, self.grad = fn, grad
        self.start = {name: _numbers(name, value) for name, value in start.items()}
        self.priors = {
            name: _prior(name, value, (prior or {}).get(name), (bounds or {}).get(name))
            for name, value in self.start.items()
        }

    def build(self, table: Table) -> Model:
        """The priors, and a factor that stands for the function."""
        if table.names:
            self.refuse_rows()
        builder = Builder()
        for name, prior in self.priors.items():
            shape = self.start[name].shape
            builder.declare(name, prior, shape[: len(shape) - len(prior.event_shape)])
        builder.factor(symbol("the function of a LogDensity"))
        return builder.finish(recipe=self)

    def build_for_prediction(self, table: Table) -> NoReturn:
        self.refuse_rows()

    def refuse_rows(self) -> NoReturn:
        """Explain that the function holds its own data."""
        raise ModelError(
            "A LogDensity has no rows, so it takes no data and cannot predict or update. Let its "
            "function hold the data, or write the model as `def f(m, x, y)`."
        )


def _numbers(name: str, value: ArrayLike) -> FloatArray:
    try:
        if np.isfinite(array := np.array(value, dtype=float)).all() and array.size:
            return array
    except (TypeError, ValueError):
        pass
    raise ModelError(f"start= needs finite numbers for {name!r}, not {value!r:.60}.")


def _prior(
    name: str, start: FloatArray, stated: Distribution | None, bounds: Bounds | None
) -> Distribution:
    """The stated prior or a flat one, within the bounds."""
    if stated is not None and (not isinstance(stated, Distribution) or stated.support.discrete):
        raise ModelError(
            f"prior= needs a continuous distribution for {name!r}, such as po.Normal(0, 1), not "
            f"{stated!r:.60}. Its shape comes from start=."
        )
    prior = Flat() if stated is None else stated
    if bounds is not None:
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise ModelError(f"bounds= needs (low, high) for {name!r}, with None for no bound.")
        low, high = bounds
        if stated is None:
            ends = (-np.inf if low is None else low, np.inf if high is None else high)
            prior = _Within(support=Interval(*ends, strict=True))
        else:
            prior = Truncated(stated, low, high)
    _require_allowed(name, start, prior)
    return prior


@np.errstate(all="ignore")
def _require_allowed(name: str, start: FloatArray, prior: Distribution) -> None:
    shape = prior.batch_shape + prior.event_shape
    if len(shape) > start.ndim or shape != start.shape[start.ndim - len(shape) :]:
        raise ModelError(f"{name!r} has shape {start.shape} in start=, but its prior has {shape}.")
    is_inside = np.all(prior.support.contains(start))
    if not (is_inside and np.isfinite(prior.support.unconstrain(start)).all()):
        raise ModelError(
            f"start= puts {name!r} at {start}, but it must lie among the "
            f"{prior.support.description}, and on no bound."
        )

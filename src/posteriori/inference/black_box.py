"""`LogDensity`: a model given as any Python function, which is called and never traced."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from posteriori.codegen.kernel import Kernel, array_program
from posteriori.codegen.memory import SIGNATURE
from posteriori.data import Table
from posteriori.distributions import Distribution, Flat, Interval, Truncated
from posteriori.errors import ModelError, suggest
from posteriori.graph import symbol
from posteriori.inference.density.unconstrained import Space
from posteriori.inference.settings import Settings
from posteriori.methods.target import Callback, Target
from posteriori.model import Builder, Model, coordinates_of

_CALL_COST = 20_000  # instructions, for a short function
_DIFFERENCE = 1e-6


class _Within(Distribution):
    """Flat between two bounds, either of which may be infinite."""

    settings = ("support",)
    proper = False

    def log_density(self, x: Any) -> Any:
        return np.zeros(x.shape)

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
        start: Mapping[str, Any],
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
        grad: Callable[..., Any] | None = None,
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
            self.build_for_prediction(table)
        builder = Builder()
        for name, prior in self.priors.items():
            shape = self.start[name].shape
            builder.declare(name, prior, shape[: len(shape) - len(prior.event_shape)])
        builder.factor(symbol("the function of a LogDensity"))
        return builder.finish(recipe=self)

    def build_for_prediction(self, table: Table) -> NoReturn:
        raise ModelError(
            "A LogDensity has no rows, so it takes no data and cannot predict or update. Let its "
            "function hold the data, or write the model as `def f(m, x, y)`."
        )

    def space(self, model: Model) -> Space:
        return _BlackBox(coordinates_of(model), self)


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        if np.isfinite(array := np.array(value, dtype=float)).all() and array.size:
            return array
    except (TypeError, ValueError):
        pass
    raise ModelError(f"start= needs finite numbers for {name!r}, not {value!r:.60}.")


def _prior(name: str, start: np.ndarray, prior: Any, bounds: Any) -> Distribution:
    if prior is not None and (not isinstance(prior, Distribution) or prior.support.discrete):
        raise ModelError(
            f"prior= needs a continuous distribution for {name!r}, such as po.Normal(0, 1), not "
            f"{prior!r:.60}. Its shape comes from start=."
        )
    if bounds is not None:
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise ModelError(f"bounds= needs (low, high) for {name!r}, with None for no bound.")
        low, high = (
            far if x is None else x for x, far in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        if prior is None:
            prior = _Within(support=Interval(low, high, strict=True))
        else:
            prior = Truncated(prior, *bounds)
    prior = Flat() if prior is None else prior
    shape = prior.batch_shape + prior.event_shape
    if len(shape) > start.ndim or shape != start.shape[start.ndim - len(shape) :]:
        raise ModelError(f"{name!r} has shape {start.shape} in start=, but its prior has {shape}.")
    with np.errstate(all="ignore"):
        inside = np.all(prior.support.contains(start))
        if not (inside and np.isfinite(prior.support.unconstrain(start)).all()):
            raise ModelError(
                f"start= puts {name!r} at {start}, but it must lie among the "
                f"{prior.support.description}, and on no bound."
            )
    return prior


@dataclass
class _Caught:
    """The first exception that the function raised, and whether its range is being `explored`."""

    error: BaseException | None = None
    explored: bool = False


@dataclass(frozen=True, eq=False)
class _BlackBox(Space):
    """The priors and the transforms are compiled; the function is called between them."""

    box: LogDensity
    caught: _Caught = field(default_factory=_Caught)

    @property
    def has_gradient(self) -> bool:
        return self.box.grad is not None

    @property
    def has_one_mode(self) -> bool:
        return False

    @cached_property
    def value_target(self) -> _Values:
        return _Values(self)

    @cached_property
    def target(self) -> Target:
        if self.has_gradient:
            return Callback(self._chain_rule(), self.size, 3 * _CALL_COST)
        return Callback(self._differences, self.size, (2 * self.size + 1) * _CALL_COST)

    @cached_property
    def origin(self) -> np.ndarray:
        return self.points({name: x[None] for name, x in self.box.start.items()}, 1)[0]

    def _differences(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        height = self.value_target.at(x)
        if not math.isfinite(height):
            return height, np.zeros(self.size)
        floor = np.where(self.origin == 0, 1, np.minimum(np.abs(self.origin), 1))
        steps = _DIFFERENCE * np.maximum(np.abs(x), floor)
        moves = np.diag(steps)
        rises = self.value_target.rows(np.vstack([x + moves, x - moves])).reshape(2, -1) - height
        usable = np.isfinite(rises)  # beside a wall, the other side alone
        up, down = np.where(usable, rises, 0)
        return height, (up - down) / (np.maximum(usable.sum(0), 1) * steps)

    def _chain_rule(self) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        coordinates, names = self.coordinates, list(self.box.start)
        values = list(coordinates.values.values())
        slopes = [symbol("slope", (each.size,)) for each in values]
        linear = sum((g * x.reshape(-1)).sum() for g, x in zip(slopes, values, strict=True))
        kernel = Kernel(coordinates.log_prior + linear, coordinates.x, inputs=slopes)
        workspace = kernel.workspace()
        inputs = kernel.inputs(workspace)

        def fill(**arguments: Any) -> float:
            assert self.box.grad is not None
            found = self.box.grad(**arguments)
            if not isinstance(found, Mapping):
                found = dict(zip(names, [found] if len(names) == 1 else found, strict=False))
            for name, given in zip(names, inputs, strict=True):
                if name not in found or np.size(found[name]) != given.size:
                    raise ModelError(
                        f"grad= must return a mapping with {name!r}, shaped as in start=."
                    )
                given[:] = np.ravel(found[name])
            return 0.0

        def both(x: np.ndarray) -> tuple[float, np.ndarray]:
            height = self.value_target.at(x)
            if math.isfinite(height) and self.value_target.call(fill) == 0:
                return height, kernel(x, workspace)[1]
            return height, np.full(self.size, np.nan)

        return both

    def heights(self, points: np.ndarray, threads: int | None = 1) -> np.ndarray:
        found = self.value_target.rows(points)
        self.reraise()
        return found

    def batch(self, expected: int, workers: Any) -> Callable[[np.ndarray], np.ndarray]:
        return self.heights

    def parts(self, expected: int) -> Any:
        from posteriori.codegen.batches import Batch

        batch = Batch([self.coordinates.log_prior], self.coordinates.x, expected)

        def parts(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (prior,) = batch(points)
            return prior, self.heights(points) - prior

        return parts

    @contextmanager
    def exploring(self) -> Iterator[None]:
        before, self.caught.explored = self.caught.explored, True
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self.caught.explored = before
            self.reraise()

    def reraise(self) -> None:
        if self.caught.error is not None:
            raise self.caught.error

    def starts(self, settings: Settings) -> np.ndarray:
        height = self.heights(self.origin[None])[0]
        if not np.isfinite(height):
            raise ModelError(f"The log density is {height} at start=. Start where it is finite.")
        rng, starts = settings.generator("search"), np.tile(self.origin, (settings.chains, 1))
        with self.exploring():
            for reach in (1e-9, 1e-4, 0.1):
                nearby = self.origin + reach * rng.standard_normal(starts.shape)
                usable = np.abs(self.heights(nearby) - height) < 10 * self.size
                starts[usable] = nearby[usable]
        if self.has_gradient:
            self._check_gradient(starts)
        return starts

    def _check_gradient(self, points: np.ndarray) -> None:
        """A kink may spoil the differences at one point, but a wrong formula fails at all."""
        heights, ours = zip(*map(self._differences, points), strict=True)
        theirs = [self.target(x)[1] for x in points]
        self.reraise()
        wrong = ~np.isclose(theirs, ours, 0.01, 1e-4 + 1e-8 * np.abs(heights).max()).any(0)
        if wrong.any():
            name = self.names()[wrong.argmax()]
            raise ModelError(
                f"grad= does not match the slope of the function in {name!r} near start=. It must "
                "be the derivative of the log density; correct it, or leave it out."
            )


class _Values:
    """The log density without its gradient, as a target that calls the function once."""

    cost = _CALL_COST

    def __init__(self, space: _BlackBox) -> None:
        coordinates, self.size, self.caught = space.coordinates, space.size, space.caught
        values = list(coordinates.values.values())
        self.program = array_program([*values, coordinates.log_prior], coordinates.x)
        self.memory, self.out = self.program.workspace(), np.empty(sum(x.size for x in values) + 1)
        self.names, ends = list(space.box.start), np.cumsum([each.size for each in values])
        pieces = zip(self.names, np.split(self.out, ends), values, strict=False)
        self.arrays = [(name, piece.reshape(x.shape)) for name, piece, x in pieces]
        self.only_numbers = not any(each.ndim for each in values)
        transform, fn, out = SIGNATURE(self.program.address), space.box.fn, self.out
        addresses = self.out.ctypes.data, self.memory.slots.ctypes.data

        def run(x: int, gradient: int = 0, slots: int = 0) -> float:
            transform(x, *addresses)
            prior = out.item(-1)
            return prior + self.call(fn) if prior > -math.inf else -math.inf

        self.run, self._code = run, SIGNATURE(run)
        self.address = ctypes.cast(self._code, ctypes.c_void_p).value or 0

    def call(self, function: Callable[..., Any]) -> float:
        """The function at the values that were last transformed; NaN if it raises."""
        caught = self.caught
        if caught.error is not None:
            return math.nan
        arguments: dict[str, Any]
        if self.only_numbers:
            arguments = dict(zip(self.names, self.out.tolist(), strict=False))
        else:
            arguments = {name: x.copy() if x.ndim else float(x) for name, x in self.arrays}
        try:
            found = function(**arguments)
            return found if type(found) is float else _one_number(found)
        except OverflowError:
            return -math.inf
        except BaseException as error:
            if not (caught.explored and isinstance(error, Exception)):
                error.add_note(f"The function of the LogDensity was called with {arguments!r:.300}")
                caught.error = error
            return math.nan

    def rows(self, points: np.ndarray) -> np.ndarray:
        points = np.ascontiguousarray(points, dtype=float)
        first, stride = points.ctypes.data, 8 * self.size
        return np.array([self.run(first + stride * row) for row in range(len(points))])

    def at(self, x: np.ndarray) -> float:
        x = np.ascontiguousarray(x, dtype=float)
        return self.run(x.ctypes.data)

    def workspace(self) -> Any:
        return self.memory

    def __call__(self, x: np.ndarray, workspace: Any = None) -> tuple[float, np.ndarray]:
        return self.at(x), np.zeros(self.size)


def _one_number(found: Any) -> float:
    if isinstance(found, float):
        return float(found)
    if (array := np.asarray(found)).size != 1 or array.dtype.kind not in "iuf":
        raise ModelError(
            f"The function of a LogDensity must return one number, not {found!r:.60}. Add up the "
            "terms of the log density."
        )
    return float(array.item())

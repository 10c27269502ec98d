"""The density of a `LogDensity`. Priors and transforms are compiled, and the function is called."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.batches import Batch
from posteriori.codegen.kernel import Kernel, array_program
from posteriori.codegen.memory import SIGNATURE, Workspace
from posteriori.errors import ModelError
from posteriori.graph import symbol
from posteriori.graph.external import central_differences
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.settings import Settings
from posteriori.methods.target import Callback, Target
from posteriori.methods.threads import Workers
from posteriori.model.log_density import LogDensity

if TYPE_CHECKING:
    from posteriori.methods.approximate.smc import Parts

_INSTRUCTIONS_PER_CALL = 20_000  # of a short Python function
_RELATIVE_STEP = 1e-6  # of central differences; near the cube root of the rounding error
# Chains start at the furthest of these distances from `start=` at which the density is not far off.
_START_DISTANCES = (1e-9, 1e-4, 0.1)
_NATS_PER_COORDINATE = 10
# How closely `grad=` must match finite differences: as a share, and beyond their own error.
_GRADIENT_TOLERANCE = 0.01
_ERROR_OF_DIFFERENCES = 1e-4
_ERROR_PER_NAT = 1e-8


@dataclass
class _Errors:
    """The `first` exception that the function raised while errors were not `tolerated`."""

    first: BaseException | None = None
    tolerated: bool = False


@dataclass(frozen=True, eq=False)
class BlackBoxDensity(UnconstrainedDensity):
    """Nothing is known of the function but its values, and its gradient if the user gave one."""

    recipe: LogDensity
    errors: _Errors = field(default_factory=_Errors)

    @property
    def has_gradient(self) -> bool:
        return self.recipe.grad is not None

    @property
    def is_log_concave(self) -> bool:
        return False

    @cached_property
    def value_target(self) -> _ValueTarget:
        return _ValueTarget(self)

    @cached_property
    def target(self) -> Target:
        if self.has_gradient:
            return Callback(self._by_chain_rule(), self.size, 3 * _INSTRUCTIONS_PER_CALL)
        calls = 2 * self.size + 1
        return Callback(self._by_differences, self.size, calls * _INSTRUCTIONS_PER_CALL)

    @cached_property
    def _origin(self) -> FloatArray:
        """The point of `start=`."""
        return self.points({name: value[None] for name, value in self.recipe.start.items()}, 1)[0]

    def _by_differences(self, x: FloatArray) -> tuple[float, FloatArray]:
        value = self.value_target.at(x)
        if not math.isfinite(value):
            return value, np.zeros(self.size)
        # A start below 1 tells the unit of its coordinate.
        units = np.where(self._origin == 0, 1, np.minimum(np.abs(self._origin), 1))
        steps = _RELATIVE_STEP * np.maximum(np.abs(x), units)
        neighbours = np.vstack([x + np.diag(steps), x - np.diag(steps)])
        changes = self.value_target.at_rows(neighbours).reshape(2, -1) - value
        return value, central_differences(changes, steps)

    def _by_chain_rule(self) -> Callable[[FloatArray], tuple[float, FloatArray]]:
        """The gradient of log prior + g · values(x), where g is the user's gradient, held fixed."""
        coordinates = self.coordinates
        values = list(coordinates.values.values())
        given = [symbol("gradient", (value.size,)) for value in values]
        linear = sum((g * value.reshape(-1)).sum() for g, value in zip(given, values, strict=True))
        kernel = Kernel(coordinates.log_prior + linear, coordinates.x, inputs=given)
        workspace = kernel.workspace()
        inputs = dict(zip(self.recipe.start, kernel.inputs(workspace), strict=True))

        def fill_inputs(**arguments: FloatArray | float) -> float:
            assert self.recipe.grad is not None
            _copy_gradients(self.recipe.grad(**arguments), inputs)
            return 0.0

        def value_and_gradient(x: FloatArray) -> tuple[float, FloatArray]:
            value = self.value_target.at(x)
            if math.isfinite(value) and self.value_target.call(fill_inputs) == 0:
                return value, kernel(x, workspace)[1]
            return value, np.full(self.size, np.nan)

        return value_and_gradient

    def log_densities(self, points: FloatArray, threads: int | None = 1) -> FloatArray:
        values = self.value_target.at_rows(points)
        self.reraise()
        return values

    def without_gradient(
        self, expected: int, workers: Workers
    ) -> Callable[[FloatArray], FloatArray]:
        return self.log_densities

    def prior_and_likelihood(self, expected: int) -> Parts:
        batch = Batch([self.coordinates.log_prior], self.coordinates.x, expected)

        def both(points: FloatArray) -> tuple[FloatArray, FloatArray]:
            (log_prior,) = batch(points)
            return log_prior, self.log_densities(points) - log_prior

        return both

    @contextmanager
    def tolerating_errors(self) -> Iterator[None]:
        before = self.errors.tolerated
        self.errors.tolerated = True
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self.errors.tolerated = before
            self.reraise()

    def reraise(self) -> None:
        if self.errors.first is not None:
            raise self.errors.first

    def starts(self, settings: Settings) -> FloatArray:
        at_origin = self.log_densities(self._origin[None])[0]
        if not np.isfinite(at_origin):
            raise ModelError(f"The log density is {at_origin} at start=. Start where it is finite.")
        rng = settings.generator("search")
        starts = np.tile(self._origin, (settings.chains, 1))
        with self.tolerating_errors():
            for distance in _START_DISTANCES:
                nearby = self._origin + distance * rng.standard_normal(starts.shape)
                change = np.abs(self.log_densities(nearby) - at_origin)
                is_usable = change < _NATS_PER_COORDINATE * self.size
                starts[is_usable] = nearby[is_usable]
        if self.has_gradient:
            self._require_matching_gradient(starts)
        return starts

    def _require_matching_gradient(self, points: FloatArray) -> None:
        """A kink may spoil the differences at one point, but a wrong formula fails at all."""
        values, by_differences = zip(*map(self._by_differences, points), strict=True)
        given = [self.target(x)[1] for x in points]
        self.reraise()
        error = _ERROR_OF_DIFFERENCES + _ERROR_PER_NAT * np.abs(values).max()
        is_wrong = ~np.isclose(given, by_differences, _GRADIENT_TOLERANCE, error).any(0)
        if is_wrong.any():
            name = self.names()[is_wrong.argmax()]
            raise ModelError(
                f"grad= does not match the slope of the function in {name!r} near start=. It must "
                "be the derivative of the log density; correct it, or leave it out."
            )


def _copy_gradients(returned: object, inputs: dict[str, FloatArray]) -> None:
    """Copy what `grad=` returned: a mapping, a sequence in the order of `start=`, or one value."""
    if isinstance(returned, Mapping):
        by_name = dict(returned)
    elif len(inputs) > 1 and isinstance(returned, Sequence | np.ndarray):
        by_name = dict(zip(inputs, returned, strict=False))
    else:
        by_name = {next(iter(inputs)): returned}
    for name, destination in inputs.items():
        if name not in by_name or np.size(by_name[name]) != destination.size:
            raise ModelError(f"grad= must return a mapping with {name!r}, shaped as in start=.")
        destination[:] = np.ravel(by_name[name])


class _ValueTarget:
    """The log density without its gradient, as a target that calls the function once."""

    cost = _INSTRUCTIONS_PER_CALL

    def __init__(self, density: BlackBoxDensity) -> None:
        coordinates = density.coordinates
        values = list(coordinates.values.values())
        self.size, self.errors = density.size, density.errors
        self._names = list(density.recipe.start)
        self._only_scalars = not any(value.ndim for value in values)

        # A compiled program writes each unknown's values, and last the log prior, into `_output`.
        self._program = array_program([*values, coordinates.log_prior], coordinates.x)
        self._workspace = self._program.workspace()
        ends = np.cumsum([value.size for value in values])
        self._output = np.empty(ends[-1] + 1)
        pieces = np.split(self._output, ends)[:-1]
        self._views = [x.reshape(value.shape) for x, value in zip(pieces, values, strict=True)]

        # This runs for every proposal, so it looks nothing up that it can hold itself.
        transform = SIGNATURE(self._program.address)
        function, output = density.recipe.fn, self._output
        addresses = output.ctypes.data, self._workspace.slots.ctypes.data

        def run(x: int, gradient: int = 0, slots: int = 0) -> float:
            transform(x, *addresses)
            log_prior = output.item(-1)
            return log_prior + self.call(function) if log_prior > -math.inf else -math.inf

        self._run, self._code = run, SIGNATURE(run)
        self.address = ctypes.cast(self._code, ctypes.c_void_p).value or 0

    def call(self, function: Callable[..., object]) -> float:
        """The function at the values that were last transformed; NaN if it raises."""
        if self.errors.first is not None:
            return math.nan
        arguments = self._arguments()
        try:
            returned = function(**arguments)
            return returned if type(returned) is float else _one_number(returned)
        except OverflowError:
            return -math.inf
        except BaseException as error:
            if not (self.errors.tolerated and isinstance(error, Exception)):
                error.add_note(f"The function of the LogDensity was called with {arguments!r:.300}")
                self.errors.first = error
            return math.nan

    def _arguments(self) -> Mapping[str, FloatArray | float]:
        if self._only_scalars:
            return dict(zip(self._names, self._output.tolist(), strict=False))
        return {
            name: view.copy() if view.ndim else float(view)
            for name, view in zip(self._names, self._views, strict=True)
        }

    def at_rows(self, points: FloatArray) -> FloatArray:
        points = np.ascontiguousarray(points, dtype=float)
        first, row_bytes = points.ctypes.data, points.itemsize * self.size
        return np.array([self._run(first + row_bytes * row) for row in range(len(points))])

    def at(self, x: FloatArray) -> float:
        x = np.ascontiguousarray(x, dtype=float)
        return self._run(x.ctypes.data)

    def workspace(self) -> Workspace:
        return self._workspace

    def __call__(self, x: FloatArray, workspace: object = None) -> tuple[float, FloatArray]:
        return self.at(x), np.zeros(self.size)


def _one_number(returned: object) -> float:
    if isinstance(returned, float):
        return float(returned)
    array = np.asarray(returned)
    if array.size != 1 or array.dtype.kind not in "iuf":
        raise ModelError(
            f"The function of a LogDensity must return one number, not {returned!r:.60}. Add up "
            "the terms of the log density."
        )
    return float(array.item())

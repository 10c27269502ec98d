"""`UnconstrainedDensity`: a model's log density in every form that a method may ask for."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.codegen.batches import Batch, tape_of
from posteriori.distributions import Distribution
from posteriori.graph import Node, substitute, symbol, symbols_in, topological
from posteriori.graph.external import cost_of, externals_in
from posteriori.inference.density.concavity import is_concave
from posteriori.inference.density.descriptions import coordinate_names, why_impossible
from posteriori.inference.density.rare_rows import of_rare_rows
from posteriori.inference.settings import Settings
from posteriori.methods.threads import Workers
from posteriori.model import Coordinates, Model, Unknown
from posteriori.model.model import Draws, given_draws

if TYPE_CHECKING:
    from posteriori.codegen.kernel import Kernel
    from posteriori.codegen.tape.tape import Tape
    from posteriori.methods.approximate.smc import Parts
    from posteriori.methods.modes.laplace import Mode
    from posteriori.methods.target import Target

_INSTRUCTIONS_PER_JOB = 4_000_000  # a few milliseconds, so that threads share the work evenly
# How far a coordinate can go. One that is a logarithm overflows when squared, soon after this.
_LIMIT_OF_A_LOGARITHM = 340.0
_LIMIT_OF_A_PLAIN_NUMBER = 1e40
_BOUNDING_OPERATIONS = ("exp", "expit", "tanh")
_PLACES_FAR_OUT = np.array([-30.0, -20.0, 20.0, 30.0])  # a bounded unknown has settled by then
# A mode is sought from several starts while each optimisation is cheap.
_STARTS_FOR_A_MODE = 4
_MOST_FOR_SEVERAL_STARTS = 50  # coordinates


class SinhTransform(NamedTuple):
    """x = centre + scale sinh(u). A power tail in x is an exponential one in u."""

    centre: FloatArray
    scale: FloatArray

    def inverse(self, x: FloatArray) -> FloatArray:
        return np.arcsinh((x - self.centre) / self.scale)


@dataclass(frozen=True, eq=False)
class UnconstrainedDensity:
    """The log density of a model on its unconstrained coordinates, compiled when first needed.

    With `sinh`, the coordinates are its u. `components` has the sizes of any mixtures, whose
    components may be able to trade places.
    """

    coordinates: Coordinates
    sinh: SinhTransform | None = field(default=None, kw_only=True)
    components: tuple[int, ...] = field(default=(), kw_only=True)

    # Whether each call of `log_densities` is a pass over a file.
    reads_batches: ClassVar[bool] = False

    @property
    def model(self) -> Model:
        return self.coordinates.model

    @property
    def size(self) -> int:
        return self.coordinates.x.size

    @property
    def has_gradient(self) -> bool:
        """Whether a gradient costs little more than a value."""
        return True

    @cached_property
    def external_cost(self) -> int:
        """The instructions that outside code spends on one value; 0 if there is none."""
        return sum(map(cost_of, externals_in([self.coordinates.log_density])))

    @cached_property
    def is_log_concave(self) -> bool:
        """Whether that can be proved, so that there is one mode."""
        return is_concave(self.coordinates.log_density)

    @cached_property
    def tape(self) -> Tape | None:
        """The log density and its gradient at many points, uncompiled; None unless it is small."""
        return tape_of([self.coordinates.log_density], self.coordinates.x)

    @cached_property
    def target(self) -> Target:
        """The log density and its gradient, for compiled methods."""
        return self._kernel

    @cached_property
    def _kernel(self) -> Kernel:
        from posteriori.codegen.kernel import Kernel

        return Kernel(self.coordinates.log_density, self.coordinates.x)

    @property
    def value_target(self) -> Target:
        """The target for methods that ignore the gradient."""
        return self.target

    def log_densities(self, points: FloatArray, threads: int | None = 1) -> FloatArray:
        """The log density at each row, from the compiled target."""
        from posteriori.methods.rows import at_rows

        if self.external_cost:  # outside code takes many points at once, and spares the gradient
            with Workers(threads) as workers:
                return self.without_gradient(len(points), workers)(points)
        return at_rows(self.value_target, points, None, threads)

    def without_gradient(
        self, expected: int, workers: Workers
    ) -> Callable[[FloatArray], FloatArray]:
        """The log density of rows, for about `expected` of them in all. It never loads Numba."""
        batch = Batch([self.coordinates.log_density], self.coordinates.x, expected)

        def log_densities(points: FloatArray) -> FloatArray:
            cost = batch.cost or self.external_cost
            if cost * len(points) <= _INSTRUCTIONS_PER_JOB:
                return batch(points)[0]
            values = np.empty((len(points), 1))
            per_job = max(1, _INSTRUCTIONS_PER_JOB // cost)
            parts = (slice(first, first + per_job) for first in range(0, len(points), per_job))
            jobs = [partial(batch, points[rows], values[rows]) for rows in parts]
            workers.run(jobs, cost * len(points))
            return values[:, 0]

        return log_densities

    def prior_and_likelihood(self, expected: int) -> Parts:
        """The log prior and the log likelihood of rows, for about `expected` of them in all."""
        coordinates = self.coordinates
        batch = Batch([coordinates.log_prior, coordinates.log_likelihood], coordinates.x, expected)

        def both(points: FloatArray) -> tuple[FloatArray, FloatArray]:
            log_prior, log_likelihood = batch(points)
            return log_prior, log_likelihood

        return both

    def of_rare_rows(self, probes: FloatArray) -> Node:
        """The log likelihood of the few rows that are far from quadratic along these lines."""
        return of_rare_rows(self.coordinates.log_likelihood, self.coordinates.x, probes)

    def times(self, log_factor: Node) -> Self:
        """The density with one more factor, given as an expression of the coordinates."""
        coordinates = replace(self.coordinates, log_prior=self.coordinates.log_prior + log_factor)
        return replace(self, coordinates=coordinates, components=())

    def transformed(self, sinh: SinhTransform) -> Self:
        """The density of the transform's u."""
        old = self.coordinates
        u = symbol("u", old.x.shape)
        x = sinh.centre + sinh.scale * (np.exp(u) - np.exp(-u)) / 2
        log_jacobian = np.sum(np.log(sinh.scale / 2) + np.logaddexp(u, -u))
        expressions = [*old.values.values(), old.log_prior, old.log_likelihood]
        *values, log_prior, log_likelihood = substitute(expressions, {old.x: x})
        new = replace(
            old,
            x=u,
            values=dict(zip(old.values, values, strict=True)),
            log_prior=log_prior + log_jacobian,
            log_likelihood=log_likelihood,
        )
        return replace(self, coordinates=new, sinh=sinh)

    def tolerating_errors(self) -> AbstractContextManager[None]:
        """Within this block points may lie far out, so an error in a user's function means NaN."""
        return nullcontext()

    def reraise(self) -> None:
        """Raise any exception that compiled code could not pass on."""
        if self.external_cost:
            self._kernel.reraise()

    def starts(self, settings: Settings) -> FloatArray:
        """One point per chain at which the density and its gradient are finite."""
        from posteriori.methods.starts import finite_starts

        starts = finite_starts(self.target, settings.chain_generators("search"))
        if starts is None:
            raise why_impossible(self.coordinates)
        return starts

    def heaviest_mode(self, settings: Settings, cautious: bool) -> Mode:
        """The best mode from a few starts. A `cautious` optimisation stops short of a funnel."""
        from posteriori.methods.modes.laplace import mode_near

        one_will_do = self.is_log_concave or self.size > _MOST_FOR_SEVERAL_STARTS
        starts = self.starts(settings)[: 1 if one_will_do else _STARTS_FOR_A_MODE]
        with self.tolerating_errors():
            modes = [mode_near(self.target, start, cautious) for start in starts]
        return max(modes, key=lambda mode: (mode.converged, mode.log_mass))

    def coordinate_limits(self) -> FloatArray:
        """How far from 0 each coordinate can go before the arithmetic overflows."""
        limits = np.full(self.size, _LIMIT_OF_A_PLAIN_NUMBER)
        for unknown, value in self.coordinates.values.items():
            if any(node.op in _BOUNDING_OPERATIONS for node in topological([value])):
                limits[self.coordinates.places[unknown]] = _LIMIT_OF_A_LOGARITHM
        return limits

    def is_logarithm(self) -> BoolArray:
        """Which coordinates are logs or logits of a bounded unknown, such as a scale."""
        return self.coordinate_limits() == _LIMIT_OF_A_LOGARITHM

    @np.errstate(all="ignore")
    def is_log_of_a_scale(self) -> BoolArray:
        """Which coordinates take their unknown to a bound at -∞, and to none at +∞."""
        is_scale = self.is_logarithm()
        if is_scale.any():
            points = np.multiply.outer(_PLACES_FAR_OUT, np.eye(self.size)[is_scale])
            found = self.coordinates.constrain(points.reshape(-1, self.size)).values()
            values = np.concatenate([value.reshape(*points.shape[:2], -1) for value in found], 2)
            below, above = np.abs(values[::2] - values[1::2]).max(2)
            is_scale[is_scale] = (below < 1) & (above > 1)
        return is_scale

    def names(self) -> list[str]:
        """The name of the unknown behind each coordinate."""
        return coordinate_names(self.coordinates)

    def draws(self, points: FloatArray) -> Draws:
        """The unknowns' values at points whose last axis runs over the coordinates."""
        values = self.coordinates.constrain(points.reshape(-1, self.size))
        return {unknown.name: values[unknown.symbol] for unknown in self.model.unknowns}

    def points(self, draws: Draws, count: int) -> FloatArray:
        """The inverse of `draws`, with NaN for the unknowns that are not given."""
        return self._unconstrained(lambda unknown, prior: draws.get(unknown.name), count)

    def prior_points(
        self, count: int, rng: np.random.Generator, given: Draws | None = None
    ) -> FloatArray:
        """Draws from the prior of the unknowns that are not `given`; NaN where it has none."""

        def drawn(unknown: Unknown, prior: Distribution) -> FloatArray | None:
            if given is not None and unknown.name in given:
                return given[unknown.name]
            if not unknown.prior.proper:
                return None
            batch_shape = unknown.symbol.shape[: unknown.symbol.ndim - len(prior.event_shape)]
            try:
                return prior.draw(rng, (count, *batch_shape))
            except (ValueError, np.linalg.LinAlgError):  # earlier draws gave it no valid parameters
                return None

        return self._unconstrained(drawn, count)

    @np.errstate(all="ignore")
    def _unconstrained(
        self, values_of: Callable[[Unknown, Distribution], FloatArray | None], count: int
    ) -> FloatArray:
        """Points from each unknown's values in turn, since a support may depend on earlier ones."""
        points = np.full((count, self.size), np.nan)
        known: dict[Node, FloatArray] = {}
        for unknown in self.model.unknowns:
            prior = unknown.prior
            needed = symbols_in(prior.leaves())
            if not needed <= known.keys():
                continue
            if needed:
                prior = given_draws(prior, known, unknown.symbol.ndim - len(prior.event_shape))
            if (values := values_of(unknown, prior)) is not None:
                known[unknown.symbol] = values
                places = self.coordinates.places[unknown.symbol]
                points[:, places] = prior.support.unconstrain(values)
        return points if self.sinh is None else self.sinh.inverse(points)

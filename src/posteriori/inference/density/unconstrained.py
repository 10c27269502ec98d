"""`Space`: a model's density in every form that a method may ask for."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.codegen.batches import Batch
from posteriori.errors import ModelError
from posteriori.graph import Node, substitute, symbol, symbols_in
from posteriori.inference.density.concavity import is_concave
from posteriori.inference.density.descriptions import coordinate_names, impossible
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution
from posteriori.methods.threads import Workers
from posteriori.model import Coordinates, Model, Unknown, coordinates_of
from posteriori.model.model import given_draws

if TYPE_CHECKING:
    from posteriori.inference.density.label_switching import Labelling
    from posteriori.methods.approximate.smc import Parts
    from posteriori.methods.target import Target

_INSTRUCTIONS_PER_JOB = 4_000_000


@dataclass(frozen=True, eq=False)
class Space:
    """The density of a model on its unconstrained coordinates. Code is compiled when needed.

    `components` has the sizes of any mixtures, whose components may be able to trade places.
    """

    coordinates: Coordinates
    stretch: tuple[np.ndarray, np.ndarray] | None = field(default=None, kw_only=True)
    components: tuple[int, ...] = field(default=(), kw_only=True)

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
    def has_one_mode(self) -> bool:
        """Whether that can be proved."""
        return is_concave(self.coordinates.log_density)

    @cached_property
    def target(self) -> Target:
        from posteriori.codegen.kernel import Kernel

        return Kernel(self.coordinates.log_density, self.coordinates.x)

    @property
    def value_target(self) -> Target:
        """The target for methods that ignore the gradient."""
        return self.target

    def heights(self, points: np.ndarray, threads: int | None = 1) -> np.ndarray:
        """The log density at each row, from the compiled target."""
        from posteriori.methods.rows import at_rows

        return at_rows(self.value_target, points, None, threads)

    def batch(self, expected: int, workers: Workers) -> Callable[[np.ndarray], np.ndarray]:
        """The log density of rows, for about `expected` of them in all. It never loads Numba."""
        batch = Batch([self.coordinates.log_density], self.coordinates.x, expected)

        def density(points: np.ndarray) -> np.ndarray:
            if batch.program is None:
                return batch(points)[0]
            values, work = np.empty((len(points), 1)), batch.program.cost * len(points)
            step = max(1, _INSTRUCTIONS_PER_JOB // batch.program.cost)
            parts = (slice(first, first + step) for first in range(0, len(points), step))
            workers.run([partial(batch, points[rows], values[rows]) for rows in parts], work)
            return values[:, 0]

        return density

    def parts(self, expected: int) -> Parts:
        """As `batch`, for the log prior and the log likelihood."""
        coordinates = self.coordinates
        batch: Any = Batch(
            [coordinates.log_prior, coordinates.log_likelihood], coordinates.x, expected
        )
        return batch

    def times(self, log_factor: Node) -> Space:
        """The space whose density has one more factor, given as an expression of `x`."""
        log_prior = self.coordinates.log_prior + log_factor
        coordinates = replace(self.coordinates, log_prior=log_prior)
        return replace(self, coordinates=coordinates, components=())

    def stretched(self, centre: np.ndarray, scale: np.ndarray) -> Space:
        """The space of u, where x = centre + scale sinh(u): a power tail turns exponential."""
        old = self.coordinates
        u: Any = symbol("u", old.x.shape)
        rising, falling = np.exp(u), np.exp(-u)
        *values, log_prior, log_likelihood = substitute(
            [*old.values.values(), old.log_prior, old.log_likelihood],
            {old.x: centre + scale * (rising - falling) / 2},
        )
        log_prior += np.sum(np.log(scale / 2) + np.logaddexp(u, -u))
        new = Coordinates(
            old.model,
            u,
            dict(zip(old.values, values, strict=True)),
            old.places,
            log_prior,
            log_likelihood,
        )
        return replace(self, coordinates=new, stretch=(centre, scale))

    def exploring(self) -> AbstractContextManager[None]:
        """Within this block, points may lie far from any that the posterior allows."""
        return nullcontext()

    def reraise(self) -> None:
        """Raise any exception that compiled code could not pass on."""

    def starts(self, settings: Settings) -> np.ndarray:
        """One point per chain at which the density and its gradient are finite."""
        from posteriori.methods.starts import finite_starts

        generators = [settings.generator("search", k) for k in range(settings.chains)]
        if (starts := finite_starts(self.target, generators)) is None:
            raise ModelError(impossible(self.coordinates))
        return starts

    def names(self) -> list[str]:
        """The name of the unknown behind each coordinate."""
        return coordinate_names(self.coordinates)

    def draws(self, points: np.ndarray) -> Draws:
        """The unknowns' values at points whose last axis runs over the coordinates."""
        values = self.coordinates.constrain(points.reshape(-1, self.size))
        return {each.name: values[each.symbol] for each in self.model.unknowns}

    def points(self, draws: Draws, count: int) -> np.ndarray:
        """The inverse of `draws`, with NaN for the unknowns that are not given."""
        return self._placed(lambda each, prior: draws.get(each.name), count)

    def prior_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws from the prior, with NaN for the unknowns whose prior has none."""

        def drawn(each: Unknown, prior: Any) -> np.ndarray | None:
            batch = each.symbol.shape[: each.symbol.ndim - len(each.prior.event_shape)]
            try:
                return prior.draw(rng, (count, *batch)) if each.prior.proper else None
            except (ValueError, np.linalg.LinAlgError):
                return None

        return self._placed(drawn, count)

    @np.errstate(all="ignore")
    def _placed(self, value_of: Callable[[Unknown, Any], Any], count: int) -> np.ndarray:
        points = np.full((count, self.size), np.nan)
        values: dict[Node, np.ndarray] = {}
        for each in self.model.unknowns:
            prior = each.prior
            if needed := symbols_in(prior.leaves()):
                if not needed <= values.keys():
                    continue
                prior = given_draws(prior, values, each.symbol.ndim - len(prior.event_shape))
            if (found := value_of(each, prior)) is not None:
                values[each.symbol] = found
                points[:, self.coordinates.places[each.symbol]] = prior.support.unconstrain(found)
        if self.stretch is not None:
            return np.arcsinh((points - self.stretch[0]) / self.stretch[1])
        return points


@dataclass(frozen=True, eq=False)
class Sampled:
    """The `state` of a solution: its draws in a space, shaped (chain, draw, coordinate).

    `work` is about the instructions that they took, `apart` says that the chains disagree, and
    `left` holds the places from which a warm-up took chains away. `more` gives the solution of
    the next so many draws a chain, judged with the earlier ones; it cannot mend `lasting` problems.
    `labelling` is the order of a mixture's components that the points were brought to.
    """

    space: Space
    points: np.ndarray
    work: float = 0.0
    apart: bool = False
    left: tuple[np.ndarray, ...] = ()
    more: Callable[[int], Solution] | None = None
    lasting: tuple[str, ...] = ()
    labelling: Labelling | None = None


def is_black_box(model: Model) -> bool:
    """Whether the model's likelihood is a Python function that cannot be looked into."""
    return hasattr(model.recipe, "space")


def space_of(model: Model) -> Space:
    """The space of a model whose unknowns are all continuous."""
    recipe: Any = model.recipe
    return recipe.space(model) if is_black_box(model) else Space(coordinates_of(model))

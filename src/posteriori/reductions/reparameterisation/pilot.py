"""A rough fit of a hierarchy, to learn how much the data say about each effect."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posteriori.codegen.kernel import Kernel
from posteriori.distributions import Flat
from posteriori.graph import Node, as_node, evaluate, evaluate_draws, substitute
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.target import Callback
from posteriori.model import Model, Unknown, coordinates_of
from posteriori.reductions.analysis.effects import Effect

_MOST_SCALES_SEARCHED, _CALLS = 20, 1000
_MANY, _NARROW = 20, 0.35  # effects; their posterior sd against that of their prior
_SEARCH_STEPS = np.array([0, -0.4, 0.4, -1, 1, -2, 2, -4, 4])


class Pilot:
    """A point in the deviations of the `effects` and in the other unknowns.

    `rest` is the model without the effects' priors, written in their deviations. `scales` are its
    unknowns that set those priors' spread. They are never optimised together with the deviations,
    since that joint mode lies at a spread of zero. Even at given scales a mode misleads where
    effects multiply each other, so the density is averaged over a pair of opposite posterior
    displacements, as in variational inference.
    """

    def __init__(self, rest: Model, effects: Sequence[Effect], scales: Sequence[Unknown]) -> None:
        free = tuple(Unknown(each.unknown.name, each.deviation, Flat()) for each in effects)
        self.coordinates = coordinates_of(replace(rest, unknowns=(*free, *rest.unknowns)))
        self.kernel = Kernel(self.coordinates.log_density, self.coordinates.x, calls=_CALLS)
        self.workspace = self.kernel.workspace()
        self.effects, self.scales = effects, scales
        self.point = np.zeros(self.kernel.size)
        self.noise = np.zeros((1, self.kernel.size))
        self.widths = np.full(self.kernel.size, np.inf)  # of the posterior, roughly
        self.held = np.concatenate(
            [self.coordinates.places[each.symbol].ravel() for each in scales]
        )

    def places(self, effect: Effect) -> np.ndarray:
        """Where the effect's deviations stand in the point."""
        return self.coordinates.places[effect.deviation]

    def smoothed(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density but for the effects' priors, and its gradient, averaged over `noise`."""
        value, slope = 0.0, np.zeros(len(point))
        for shifted in point + self.noise:
            found = self.kernel(shifted, self.workspace)
            value += found[0]
            slope += found[1]
        return value / len(self.noise), slope / len(self.noise)

    def slope(self, point: np.ndarray) -> np.ndarray:
        return self.smoothed(point)[1]

    def spread(self, deviations: Sequence[Node], normals: Sequence[Node]) -> None:
        """Set `noise` from the map that takes standard normal values to the effects' deviations."""
        rng, x = np.random.default_rng(0), self.coordinates.x
        signs = np.array([0, 1, -1])
        given = {z: np.multiply.outer(signs, rng.choice([-1.0, 1.0], z.shape)) for z in normals}
        nodes = substitute(deviations, self.coordinates.values)
        found = evaluate_draws(nodes, given | {x: np.tile(self.point, (len(signs), 1))})
        noise = np.zeros((len(signs) - 1, x.size))
        for each, values in zip(self.effects, found, strict=True):
            noise[:, self.places(each)] = values[1:] - values[0]
        self.widths = np.abs(noise[0])
        # Far from the data's reach the quadratic is too flat, and its noise too wide.
        plain = self.kernel(self.point, self.workspace)[0]
        for _ in range(8):
            self.noise = noise
            if plain - self.smoothed(self.point)[0] < 10 + x.size:
                return
            noise = noise / 3
        self.noise = np.zeros((1, x.size))

    def _roots(self) -> dict[Effect, np.ndarray]:
        proper = [each for each in self.effects if each.scale is not None]
        nodes = substitute([as_node(each.scale) for each in proper], self.coordinates.values)
        return dict(zip(proper, evaluate(nodes, {self.coordinates.x: self.point}), strict=True))

    @np.errstate(all="ignore")
    def has_no_funnel(self) -> bool:
        """Whether each unknown scale has many effects, which the data hold far within it."""
        return len(self.held) <= _MOST_SCALES_SEARCHED and all(
            root.size == 1
            and each.size >= _MANY
            and np.mean(np.square(self.widths[self.places(each)] / root)) < _NARROW**2
            and np.mean(np.square(self.point[self.places(each)] / root)) > 0.5
            for each, root in self._roots().items()
            if not each.is_fixed
        )

    def fit_effects(self) -> None:
        """Move to the mode given the scales, taking every effect's prior as Gaussian."""
        precisions, matrices = np.zeros(self.kernel.size), []
        for each, root in self._roots().items():
            if each.correlated:
                inverse = np.linalg.pinv(np.nan_to_num(root))
                matrices.append((self.places(each), inverse.T @ inverse))
            else:
                precisions[self.places(each)] = 1 / np.maximum(root * root, 1e-200)

        def density(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = self.smoothed(x)
            pull = precisions * x
            for places, matrix in matrices:
                pull[places] = x[places] @ matrix
            slope -= pull
            slope[self.held] = 0
            return value - 0.5 * (pull @ x), slope

        target = Callback(density, self.kernel.size, self.kernel.cost)
        with np.errstate(all="ignore"):
            self.point = maximise(target, self.point, tolerance=0.3, most_steps=200).point
        target.reraise()

    def fit_scales(self, log_marginal: Node) -> float:
        """Move the scales towards the mode of their marginal; returns the largest move."""
        if len(self.held) > _MOST_SCALES_SEARCHED:
            return 0.0
        own = coordinates_of(Model(tuple(self.scales), (), (log_marginal,)))
        places = np.empty(own.x.size, dtype=int)
        for each in self.scales:
            places[own.places[each.symbol]] = self.coordinates.places[each.symbol]
        start = x = self.point[places]
        moves = np.eye(len(x))[:, None] * _SEARCH_STEPS[:, None]
        for _ in range(4):
            (values,) = evaluate_draws([own.log_density], {own.x: (x + moves).reshape(-1, len(x))})
            steps = _SEARCH_STEPS[np.nan_to_num(values, nan=-np.inf).reshape(len(x), -1).argmax(1)]
            x = x + steps
            if np.abs(steps).max() < 1:
                break
        self.point[places] = x
        return float(np.abs(x - start).max())

    def curvature(self, places: np.ndarray, signs: np.ndarray | float = 1.0) -> np.ndarray:
        """Minus the Hessian times the vector with `signs` at `places`, by central differences."""
        step = 1e-4
        for _ in range(4):
            shift = np.zeros(self.kernel.size)
            shift[places] = step * signs
            change = (self.slope(self.point - shift) - self.slope(self.point + shift)) / (2 * step)
            # The step in units of the sd that this curvature implies
            reach = step * np.sqrt(np.median(np.abs(change[places])))
            if reach < 0.03:
                break
            step /= np.clip(np.nan_to_num(reach, nan=1.0) * 300, 10, 1e4)
        return np.nan_to_num(change, nan=0.0, posinf=0.0, neginf=0.0)

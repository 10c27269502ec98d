"""The grid method on a model: what it may spend, and its account in the model's own terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.errors import ModelError
from posteriori.graph import topological
from posteriori.inference.checks.perfect_fits import vanished_noise
from posteriori.inference.density.descriptions import coordinate_names, impossible
from posteriori.inference.density.symmetries import symmetries_of, with_components
from posteriori.inference.density.unconstrained import space_of
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.grid.peaks import Density, Peak
from posteriori.methods.grid.rejection import MOST_COORDINATES, Grid, GridFailure, grid
from posteriori.methods.threads import Workers
from posteriori.model import Coordinates, Model

# A coordinate that is a logarithm overflows when squared, soon after this.
_LOG_LIMIT, _PLAIN_LIMIT = 340.0, 1e40
# NUTS takes about as long as this many values of the density, or as this many numbers if longer.
_NUTS_VALUES, _NUTS_NUMBERS = 20_000, 100_000_000
_MOST_CELLS, _MOST_CELLS_ON_REQUEST = 300_000, 3_000_000
_DEAR = 5000  # numbers in a value of the density, from which each cell is worth a thought


class Gridded(NamedTuple):
    """`final` says that no other method would do better, whatever the problems.

    `peaks` has those that were too many for the grid, as along a ring; chains must visit them all.
    """

    solution: Solution
    final: bool
    peaks: Sequence[Peak] = ()


def coordinate_count(model: Model) -> int:
    """How many continuous numbers the unknowns have."""
    shapes = (each.prior.support.free_shape(each.symbol.shape) for each in model.unknowns)
    return sum(int(np.prod(shape)) for shape in shapes)


def by_grid(model: Model, stated: Model, settings: Settings) -> Gridded:
    """The grid on a reduction of the `stated` model. Unasked, it spends no more than NUTS."""
    if (size := coordinate_count(model)) > MOST_COORDINATES:
        names = ", ".join(repr(each.name) for each in model.unknowns[:8])
        raise ModelError(
            f"The grid takes up to {MOST_COORDINATES} continuous unknowns, but {size} remain "
            f'(in {names}). Leave method= out, or use "nuts".'
        )
    space = space_of(model)
    coordinates = space.coordinates
    log_density, count = coordinates.log_density, settings.chains * settings.draws
    numbers = sum(node.size for node in topological([log_density]) if node.op != "constant")
    most_cells = min(max(_NUTS_VALUES, _NUTS_NUMBERS // max(numbers, 1)), _MOST_CELLS)
    if settings.method == "grid":
        most_cells = min(30 * most_cells, _MOST_CELLS_ON_REQUEST)
    limits = _limits(coordinates)
    improper = not all(each.prior.proper for each in model.unknowns)
    with space.exploring(), Workers(settings.threads) as workers:
        batch = space.batch(count + 1000 * size, workers)
        found = grid(batch, limits, count, settings.generator("draws"), most_cells, numbers > _DEAR)
        level = _level_tail(batch, found, limits) if improper and found is not None else None
    if found is None:
        space.starts(settings)
        raise ModelError(impossible(coordinates))
    failure, coordinate = (
        (found.failure, found.coordinate) if level is None else (GridFailure.UNBOUNDED, level)
    )
    values = coordinates.constrain(found.draws)
    draws = {each.name: values[each.symbol] for each in model.unknowns}
    peaks = f" around {len(found.peaks)} peaks" if len(found.peaks) > 1 else ""
    step = (
        f"Laid a grid of {found.cells} cells{peaks} over {size} unknown{'s' * (size > 1)}, and "
        f"made {count} independent draws by rejection from it."
    )
    problems = vanished_noise(stated, values)
    final = bool(problems) or (
        failure != GridFailure.IRREGULAR and (failure != GridFailure.UNBOUNDED or improper)
    )
    if len(found.peaks) > 1 and settings.method == "auto":  # chains keep to one order
        final &= not symmetries_of(with_components(space, stated), settings)
    too_many = found.peaks if failure == GridFailure.TOO_MANY_PEAKS and not problems else ()
    if failure and not problems:
        problems = (_problem(failure, coordinate, found, coordinates),)
    solution = Solution(
        "grid",
        (settings.chains, settings.draws),
        lambda: draws,
        (step,),
        problems,
        independent=True,
        log_evidence=found.log_integral,
        log_evidence_error=found.error,
    )
    return Gridded(solution, final, too_many)


def _limits(coordinates: Coordinates) -> np.ndarray:
    limits = np.full(coordinates.x.size, _LOG_LIMIT)
    for symbol, value in coordinates.values.items():
        if not any(node.op in ("exp", "expit", "tanh") for node in topological([value])):
            limits[coordinates.places[symbol]] = _PLAIN_LIMIT
    return limits


def _level_tail(batch: Density, found: Grid, limits: np.ndarray) -> int | None:
    """A coordinate along which the density never falls to 0, however low it has become."""
    moves = np.vstack([np.diag(limits), -np.diag(limits)])
    points = found.peaks[0].centre + np.vstack([0.3 * moves, 0.6 * moves])
    nearer, further = batch(points).reshape(2, -1)
    level = np.flatnonzero(np.isfinite(further) & (further >= nearer - 1e-3))
    return int(level[0] % len(limits)) if level.size else None


def _problem(failure: GridFailure, coordinate: int, found: Grid, coordinates: Coordinates) -> str:
    name = repr(coordinate_names(coordinates)[coordinate])
    if failure == GridFailure.UNBOUNDED:
        return (
            f"{name} runs off to infinity or to the edge of its range, so the posterior is "
            "probably improper: neither the data nor the prior bound it. Give it a proper prior."
        )
    if failure == GridFailure.UNDEFINED:
        assert found.where is not None
        symbol, places = next(x for x in coordinates.places.items() if np.any(x[1] == coordinate))
        pair = coordinates.constrain(np.stack([found.where, found.peaks[0].centre]))[symbol]
        there, centre = pair.reshape(2, -1)[:, np.flatnonzero(places == coordinate)[0]]
        edge = round(there, 1 - int(np.floor(np.log10(abs(there - centre) + 1e-300))))
        return (
            f"The log density is NaN where {name} is {'below' if there < centre else 'above'} "
            f"about {edge:zg}, as with the root or log of a negative number or a negative scale; "
            "the draws leave that region out. Give it a prior whose support excludes those values."
        )
    if failure == GridFailure.TOO_MANY_PEAKS:
        return (
            f"The posterior of {name} has more separate peaks than the grid can follow. Give it a "
            "prior that keeps to the range of interest."
        )
    return f'The posterior of {name} is too irregular for the grid. Use method="nuts".'

"""A model's density in words: its coordinates' names, a place in it, and why none is possible."""

from collections.abc import Iterator, Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, RowNumber
from posteriori.graph import Node, Operand, evaluate
from posteriori.model import Coordinates, Model
from posteriori.model.names import scalar_names

_CENTRAL_COORDINATE = 0.1  # not 0, at which a ratio or a log may fail by accident


def coordinate_names(coordinates: Coordinates) -> list[str]:
    """The name of the unknown behind each coordinate."""
    names = np.empty(coordinates.x.size, dtype=object)
    model = coordinates.model
    for unknown in model.unknowns:
        places = coordinates.places[unknown.symbol]
        # A simplex or a correlation matrix has fewer coordinates than labelled elements.
        labels = unknown.symbol.labels if places.shape == unknown.symbol.shape else None
        if unknown.name == "_coefficients" and labels and labels[0] is not None:
            names[places.ravel()] = list(map(str, labels[0]))  # a formula's, by their own names
        else:
            names[places.ravel()] = scalar_names(unknown.name.lstrip("_"), places.shape, labels)
    for name, node in model.recorded.items():
        source, positions = _picked_from(node)
        places = coordinates.places.get(source, positions[:0])
        is_of_hidden = source.op == "symbol" and source.value.startswith("_")
        if is_of_hidden and places.shape == source.shape:
            names[places.ravel()[positions]] = scalar_names(name, node.shape, node.labels)
    return names.tolist()


def _picked_from(node: Node) -> tuple[Node, IntArray]:
    """The array of which a node only picks or arranges elements, and their flat positions."""
    positions = np.arange(node.size)
    while node.op in ("take", "reshape") and len(node.args) == 1:
        if node.op == "take":
            positions = np.ravel(node.value)[positions]
        node = node.args[0]
    return node, positions


def most_extreme(draws: FloatArray, points: FloatArray, names: Sequence[str]) -> str:
    """Words for the scalar in which some points lie furthest out among the draws, and its side."""
    rows = draws.reshape(-1, draws.shape[2])
    rank_from_middle = np.mean([(point > rows).mean(0) for point in points], axis=0) - 0.5
    worst = np.abs(rank_from_middle).argmax()
    side = "high" if rank_from_middle[worst] > 0 else "low"
    return f"{side} values of {names[worst]!r}"


def why_impossible(coordinates: Coordinates) -> ModelError:
    """Which term keeps the density from being finite, at a central point."""
    central = coordinates.constrain(np.full((1, coordinates.x.size), _CENTRAL_COORDINATE))
    values = {node: rows[0] for node, rows in central.items()}
    for title, distribution, value in _terms(coordinates.model):
        (log_density,) = evaluate([distribution.log_density(value)], values)
        is_faulty = ~np.isfinite(log_density)
        if not is_faulty.any():
            continue
        place: list[object] = []
        if is_faulty.ndim:
            place = [" in row ", RowNumber(np.argwhere(is_faulty)[0, 0]), " (counting from 0)"]
        return ModelError(
            f"No point was found at which the model is possible: the log density of {title}, "
            f"{distribution!r}, is {log_density[is_faulty].flat[0]}",
            *place,
            ". Check that scales and rates are positive, that probabilities lie between 0 and 1, "
            "and that the priors allow the data.",
        )
    return ModelError(
        "No point was found at which the log density and its gradient are finite. Check the terms "
        "given to m.factor, and give bounded unknowns a prior with those bounds."
    )


def _terms(model: Model) -> Iterator[tuple[str, Distribution, Operand]]:
    for unknown in model.unknowns:
        yield f"the prior of {unknown.name!r}", unknown.prior, unknown.symbol
    for observed in model.observations:
        yield f"the observed {observed.name!r}", observed.distribution, observed.values

"""A model's density in words: its coordinates' names, and why no point is possible."""

from typing import Any

import numpy as np

from posteriori.graph import evaluate
from posteriori.model import Coordinates
from posteriori.model.names import scalar_names


def coordinate_names(coordinates: Coordinates) -> list[str]:
    """The name of the unknown behind each coordinate."""
    names = np.empty(coordinates.x.size, dtype=object)
    for each in coordinates.model.unknowns:
        places, symbol = coordinates.places[each.symbol], each.symbol
        labels = symbol.labels if places.shape == symbol.shape else None
        names[places.ravel()] = scalar_names(each.name.lstrip("_"), places.shape, labels)
    return names.tolist()


def impossible(coordinates: Coordinates) -> str:
    """Which term keeps the density from being finite, at a central point."""
    model = coordinates.model
    point = {
        k: x[0] for k, x in coordinates.constrain(np.full((1, coordinates.x.size), 0.1)).items()
    }
    terms: list[Any] = [(f"the prior of {u.name!r}", u.prior, u.symbol) for u in model.unknowns]
    terms += [(f"the observed {o.name!r}", o.distribution, o.values) for o in model.observations]
    for title, distribution, value in terms:
        (density,) = evaluate([distribution.log_density(value)], point)
        if not np.isfinite(density).all():
            first = np.argwhere(~np.isfinite(np.atleast_1d(density)))[0, 0]
            row = f" in row {first} (counting from 0)" if density.ndim else ""
            return (
                f"No point was found at which the model is possible: the log density of {title}, "
                f"{distribution!r}, is {density[~np.isfinite(density)].flat[0]}{row}. Check that "
                "scales and rates are positive, that probabilities lie between 0 and 1, and that "
                "the priors allow the data."
            )
    return (
        "No point was found at which the log density and its gradient are finite. Check the terms "
        "given to m.factor, and give bounded unknowns a prior with those bounds."
    )

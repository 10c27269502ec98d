"""A model's fingerprint, by which a loaded model is recognised as the saved one.

The keys are part of the file format, and also name the part that differs in an error.
"""

from typing import TypeAlias

import numpy as np

from posteriori.graph import Node, OperandLike, evaluate_draws
from posteriori.inference.solution import Draws, by_symbol
from posteriori.model import Model

Fingerprint: TypeAlias = dict[str, list[int] | list[float] | list[str]]

# Relative and absolute. It allows for other rounding, as from rewritten algebra or another CPU.
_TOLERANCE = 1e-9


def fingerprint(model: Model, points: Draws, with_likelihood: bool = True) -> Fingerprint:
    """Each part's shape and labels, and its value at a few `points` of the unknowns."""
    found: Fingerprint = {}
    for name, node in model.recorded.items():
        found[f"the shape of {name!r}"] = list(node.shape)
    for unknown in model.unknowns:
        axes = (axis for axis in unknown.symbol.labels or () if axis is not None)
        found[f"the shape of {unknown.name!r}"] = list(unknown.symbol.shape)
        found[f"the labels of {unknown.name!r}"] = [str(label) for axis in axes for label in axis]
    points_fit_model = all(
        unknown.name in points and points[unknown.name].shape[1:] == unknown.symbol.shape
        for unknown in model.unknowns
    )
    if points_fit_model:
        found |= _values_at(points, model, _expressions(model, with_likelihood))
    return found


def first_difference(saved: Fingerprint, given: Fingerprint) -> str | None:
    """The name of the first part in which two fingerprints differ."""
    for key in (*given, *saved):
        ours, theirs = saved.get(key), given.get(key)
        if ours is None or theirs is None or len(ours) != len(theirs):
            return key
        if ours == theirs:
            continue
        if not isinstance(ours[0], float):
            return key
        if not np.allclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True):
            return key
    return None


def _expressions(model: Model, with_likelihood: bool) -> dict[str, OperandLike]:
    parts: dict[str, OperandLike] = {}
    for unknown in model.unknowns:
        parts[f"the prior of {unknown.name!r}"] = unknown.log_prior()
    for name, node in model.recorded.items():
        parts[f"the value of {name!r}"] = node
    if with_likelihood:
        for observation in model.observations:
            parts[f"the likelihood of {observation.name!r}"] = observation.log_likelihood()
        for position, term in enumerate(model.factors):
            parts[f"factor {position}"] = term.sum()
    return parts


@np.errstate(all="ignore")
def _values_at(points: Draws, model: Model, parts: dict[str, OperandLike]) -> Fingerprint:
    """A number for each part and point. Unequal weights make it depend on the elements' order."""
    nodes = {key: part for key, part in parts.items() if isinstance(part, Node)}
    values = evaluate_draws(list(nodes.values()), by_symbol(model, points))
    sums = {
        key: value.reshape(len(value), -1) @ np.cos(np.arange(node.size))
        for (key, node), value in zip(nodes.items(), values, strict=True)
    }
    return {key: np.asarray(x, float).ravel().tolist() for key, x in (parts | sums).items()}

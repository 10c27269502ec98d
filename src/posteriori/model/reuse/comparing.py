"""Whether two runs of a function state the same model, or describe some rows alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias
from zlib import crc32

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.distributions import Distribution
from posteriori.distributions.paths import Path
from posteriori.distributions.structured.pencil import Pencil
from posteriori.distributions.structured.structure import Structure
from posteriori.graph import Node, Tensor, evaluate
from posteriori.graph.by_row import RowFunction
from posteriori.graph.evaluation import ARBITRARY_RANGE
from posteriori.graph.loops import Loop
from posteriori.model.model import Observation, Unknown
from posteriori.model.tracing import Trace

Point: TypeAlias = Mapping[Node, np.ndarray]
RowIndex: TypeAlias = IntArray | slice

# What NumPy and pandas raise for arrays that do not match
MISMATCH = (ValueError, LookupError, TypeError)
# Two numbers are the same if they differ only as sums in another order do.
_RELATIVE_ROUNDING = 1e-9
_ABSOLUTE_ROUNDING = 1e-12


def has_series(unknowns: Iterable[Unknown]) -> bool:
    """Whether some unknown has values that follow one another in time."""
    return any(isinstance(unknown.prior, Path) for unknown in unknowns)


def arbitrary_point(unknowns: Iterable[Unknown]) -> dict[Node, np.ndarray]:
    """Values that an unknown's elements keep if it gains times, or labels at its end."""
    point = {}
    for unknown in unknowns:
        seed = crc32(unknown.name.encode())
        if isinstance(unknown.prior, Path):
            values = 0.5 + 0.3 * np.sin(seed + 1.7 * unknown.prior.positions)
        elif unknown.prior.support.discrete:  # it may serve as a position
            values = np.resize([1.0, 0.0], unknown.symbol.shape)
        else:
            values = np.random.default_rng(seed).uniform(*ARBITRARY_RANGE, unknown.symbol.shape)
        point[unknown.symbol] = values
    return point


def are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays broadcast against each other, and then differ only by rounding."""
    try:
        return np.allclose(first, second, _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING, equal_nan=True)
    except ValueError:
        return False


def describes_alike(
    first: Observation,
    first_rows: RowIndex,
    first_point: Point,
    second: Observation,
    second_rows: RowIndex,
    second_point: Point,
    only_weighted: bool = False,
) -> bool:
    """Whether some rows of one observation have the values and parameters of some of another.

    With `only_weighted`, rows that have a weight of 0 in both may differ.
    """
    if first.distribution.event_shape != second.distribution.event_shape:
        return False
    ours = _description(first, first_rows, first_point, only_weighted)
    theirs = _description(second, second_rows, second_point, only_weighted)
    return len(ours) == len(theirs) and all(map(are_close, ours, theirs))


def has_weight(observed: Observation) -> BoolArray:
    """For each row, whether any of its values counts in the likelihood."""
    weights = np.broadcast_to(
        1 if observed.weights is None else observed.weights, observed.batch_shape
    )
    return np.any(weights > 0, axis=tuple(range(1, weights.ndim)))


def _description(
    observed: Observation, rows: RowIndex, point: Point, only_weighted: bool
) -> list[FloatArray]:
    batch = observed.batch_shape
    parts: list[tuple[Tensor, int]] = [(observed.values, observed.values.ndim - len(batch))]
    if observed.weights is not None:
        parts.append((observed.weights, 0))
    observed.distribution.map_rows(lambda leaf, event_axes: parts.append((leaf, event_axes)))
    description = []
    for values, (_, event_axes) in zip(evaluate([x for x, _ in parts], point), parts, strict=True):
        is_per_row = batch and values.ndim - event_axes == len(batch) and len(values) == batch[0]
        if is_per_row and only_weighted:
            values = np.where(has_weight(observed), values.T, 0).T
        description.append(values[rows] if is_per_row else values)
    return description


def checksums(trace: Trace) -> dict[str, int]:
    """A number for each part of the model, which follows from its operations and constants."""
    builder = trace.builder
    parts: dict[str, object] = {}
    for unknown in builder.unknowns:
        parts[f"the prior of {unknown.name!r}"] = [unknown.symbol, unknown.prior]
    for observed in builder.observations:
        parts[f"the likelihood of {observed.name!r}"] = [
            observed.values,
            observed.weights,
            observed.distribution,
        ]
    parts |= {f"the value of {name!r}": builder.named[name] for name in trace.expressions}
    parts |= {f"factor {position}": term for position, term in enumerate(builder.factors)}
    known: dict[Node, int] = {}
    return {title: checksum(part, known) for title, part in parts.items()}


def checksum_of_distributions(trace: Trace) -> int:
    """A number that follows from the priors and the rows' distributions, but not their values."""
    priors = [unknown.prior for unknown in trace.builder.unknowns]
    return checksum([priors, [observed.distribution for observed in trace.all_rows]])


def own_densities(trace: Trace) -> dict[str, int]:
    """A number for each log density that a user's class computes, from whatever that reads."""
    builder = trace.builder
    terms = {x.name: x.log_prior for x in builder.unknowns if _is_users(x.prior)}
    terms |= {x.name: x.log_likelihood for x in builder.observations if _is_users(x.distribution)}
    with np.errstate(all="ignore"):
        return {name: checksum(log_density()) for name, log_density in terms.items()}


def _is_users(value: object) -> bool:
    """Whether this is a distribution of a class from outside the library, or is made of one."""
    if isinstance(value, list | tuple):
        return any(map(_is_users, value))
    if not isinstance(value, Distribution):
        return False
    is_ours = type(value).__module__.startswith("posteriori.")
    return not is_ours or any(map(_is_users, value.parameters.values()))


def checksum(value: object, known: dict[Node, int] | None = None) -> int:
    """A number that follows from arrays, graphs and distributions. `known` has those of nodes."""
    known = {} if known is None else known
    if type(value) is Node:
        unseen = [value]
        while unseen:  # many parts share their nodes, and a graph may be deep
            node = unseen[-1]
            if missing := [arg for arg in node.args if arg not in known]:
                unseen += missing
            elif unseen.pop() not in known:
                arguments = [known[arg] for arg in node.args]
                known[node] = _of_text((node.op, node.shape, checksum(node.value), arguments))
        return known[value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return crc32(np.ascontiguousarray(value).ravel().data, _of_text(value.shape))
    if isinstance(value, np.ndarray):
        return _of_text(value.tolist())
    if isinstance(value, Structure | Pencil):
        return _of_text(value.digest)
    parts: Sequence[object]
    if isinstance(value, Distribution):
        parts = [type(value).__name__, *value.parameters.values()]
    elif isinstance(value, Loop):
        parts = [*value.updates, *value.outputs]
    elif isinstance(value, RowFunction):
        parts = value.definition
    elif isinstance(value, list | tuple):
        parts = value
    else:
        is_plain = isinstance(value, int | float | str | slice | np.generic)
        return _of_text(value if is_plain else type(value).__name__)
    return _of_text([checksum(part, known) for part in parts])


def _of_text(value: object) -> int:
    return crc32(repr(value).encode())

"""A fit in the form that ArviZ reads."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.arrays import IntArray
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.solution import Solution, by_symbol
from posteriori.model import Model, Observation
from posteriori.posterior.criticism.pointwise import Points
from posteriori.posterior.marginals.streaming import MOST_NUMBERS
from posteriori.posterior.prediction.parameters import parameter
from posteriori.version import __version__

if TYPE_CHECKING:
    from xarray import Dataset

# The sampler's statistics, with ArviZ's name and type for each
_STATISTICS: dict[str, tuple[str, type]] = {
    "log_density": ("lp", float),
    "energy": ("energy", float),
    "acceptance": ("acceptance_rate", float),
    "step": ("step_size", float),
    "gradients": ("n_steps", int),
    "depth": ("tree_depth", int),
    "divergent": ("diverging", bool),
}
_SAMPLE_AXES = ("chain", "draw")
# Values × draws (400 MB) up to which the log likelihood is included unasked
_MOST_LOG_LIKELIHOODS = 50_000_000
# The share of draws without a tree beyond which cheaper moves were in use. Those make 4 in 5
# draws or more, while NUTS refuses its very first step only now and then.
_MOST_WITHOUT_TREE = 0.4
# Frames from a warning up to the user's line
_USERS_FRAME = 4


def to_arviz(fit: Fit, log_likelihood: bool | None = None) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` from 1.0."""
    try:
        import arviz
        import xarray
    except ImportError:
        raise ImportError("to_arviz needs ArviZ: pip install arviz") from None

    # Without its rows a model holds pseudo-observations, and a prior's are placeholders.
    has_data = not (fit.missing_rows or fit.is_prior) and bool(fit.model.observations)
    if log_likelihood:
        fit.require_outcomes()
        fit.require_rows("to_arviz(log_likelihood=True)")

    groups = {"prior" if fit.is_prior else "posterior": _draws(fit)}
    if statistics := _sampler_statistics(fit.solution):
        variables = {name: (_SAMPLE_AXES, values) for name, values in statistics.items()}
        groups["sample_stats_prior" if fit.is_prior else "sample_stats"] = _numbered(variables)
    if has_data:
        groups["observed_data"] = _observed_data(fit.model)
    if has_data and (log_likelihood or (log_likelihood is None and _has_room(fit))):
        groups["log_likelihood"] = _log_likelihood(fit)
    for group in groups.values():
        group.attrs |= {"inference_library": "posteriori", "inference_library_version": __version__}

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)  # type: ignore[arg-type]
    return xarray.DataTree.from_dict({name: _without_slashes(x) for name, x in groups.items()})


def _draws(fit: Fit) -> Dataset:
    names = _free_names(fit.model.recorded, _SAMPLE_AXES)
    axes, labels = _dimensions(fit.model, names)
    variables = {
        theirs: ((*_SAMPLE_AXES, *axes[ours]), np.array(parameter(fit, ours).draws))
        for ours, theirs in names.items()
    }
    return _numbered(variables).assign_coords(labels)


def _numbered(variables: Mapping[str, tuple[tuple[str, ...], np.ndarray]]) -> Dataset:
    """Arrays with the names of their axes, as a data set that numbers each axis from 0."""
    import xarray

    dataset = xarray.Dataset(variables)
    return dataset.assign_coords({axis: np.arange(size) for axis, size in dataset.sizes.items()})


def _sampler_statistics(solution: Solution) -> dict[str, np.ndarray]:
    statistics = dict(solution.statistics)
    if "depth" in statistics:
        has_no_tree = (statistics["depth"] == 0) & (statistics["divergent"] == 0)
        if has_no_tree.mean() > _MOST_WITHOUT_TREE:
            # ArviZ reads the energy as NUTS's Hamiltonian, which the cheaper moves do not have.
            del statistics["energy"]
    return {
        theirs: statistics[ours].astype(kind)
        for ours, (theirs, kind) in _STATISTICS.items()
        if ours in statistics
    }


def _observed_data(model: Model) -> Dataset:
    variables = {}
    for name, observation in _named_observations(model).items():
        values = np.array(observation.values, ndmin=1)
        variables[name] = (_numbered_axes(name, values.ndim), values)
    return _numbered(variables)


def _has_room(fit: Fit) -> bool:
    """Whether the log likelihood is small enough to include unasked. If not, it warns."""
    values = sum(_repeats(observation).sum() for observation in fit.model.observations)
    numbers = int(values) * math.prod(fit.solution.shape)
    if numbers > _MOST_LOG_LIKELIHOODS:
        warnings.warn(
            f"The log likelihood is left out, since it would take {8e-9 * numbers:.1f} GB. "
            "post.loo() needs no such memory. Pass log_likelihood=True to include it, or False.",
            stacklevel=_USERS_FRAME,
        )
    return numbers <= _MOST_LOG_LIKELIHOODS


def _log_likelihood(fit: Fit) -> Dataset:
    """A value for each observed one. A row whose weight is a whole number stands so often."""
    draws, variables = by_symbol(fit.model, fit.solution.draws()), {}
    for name, observation in _named_observations(fit.model).items():
        points, repeats = Points(fit.model, observation), _repeats(observation)
        _require_room(name, int(repeats.sum()), math.prod(fit.solution.shape))
        positions = np.repeat(np.arange(len(repeats)), repeats)
        values = points.stream(positions, draws, fit.settings.threads).draws()
        if observation.weights is None:
            shape = observation.batch_shape or (1,)
            axes = _numbered_axes(name, len(shape))
        else:
            values *= points.weights[positions] / repeats[positions]
            shape, axes = positions.shape, (f"{name}_counted",)
        variables[name] = ((*_SAMPLE_AXES, *axes), values.reshape(fit.solution.shape + shape))
    return _numbered(variables)


def _repeats(observation: Observation) -> IntArray:
    """How often each value stands in the log likelihood. Fractional weights multiply it instead."""
    if observation.weights is None:
        return np.ones(math.prod(observation.batch_shape), int)
    weights = observation.weights.ravel()
    are_counts = not np.any(weights % 1)
    return (weights if are_counts else weights > 0).astype(int)


def _require_room(name: str, values: int, draws: int) -> None:
    if values * draws > MOST_NUMBERS:
        raise ModelError(
            f"The log likelihood of {values:,} values of {name!r} under {draws:,} draws would pass "
            f"the limit of {MOST_NUMBERS:,} numbers. Use post.loo(), which does not hold them all."
        )


def _named_observations(model: Model) -> dict[str, Observation]:
    names = _free_names((observation.name for observation in model.observations), _SAMPLE_AXES)
    return {names[observation.name]: observation for observation in model.observations}


def _numbered_axes(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}_dim_{axis}" for axis in range(count))


def _free_names(names: Iterable[str], reserved: tuple[str, ...]) -> dict[str, str]:
    """Each name as it is, but a reserved one with enough underscores after it to set it apart."""
    free = {name: name for name in names}
    for name in reserved:
        if name in free:
            taken = {*reserved, *free.values()}
            while free[name] in taken:
                free[name] += "_"
    return free


def _without_slashes(group: Dataset) -> Dataset:
    """A `DataTree` reads a slash as part of a path, so a division sign takes its place."""
    names = map(str, group.variables)
    return group.rename({name: name.replace("/", "÷") for name in names if "/" in name})


def _dimensions(
    model: Model, names: Mapping[str, str]
) -> tuple[dict[str, list[str]], dict[str, list[object]]]:
    """The names of each parameter's axes, and the labels along the named ones.

    An axis is named after the column of its labels, unless xarray would confuse it with another.
    """
    dims: dict[str, list[str]] = {}
    coords: dict[str, list[object]] = {}
    for name, node in model.recorded.items():
        dims[name] = list(_numbered_axes(names[name], node.ndim))
        for axis, labels in enumerate(node.labels or ()):
            if labels is None:
                continue
            name_is_taken = labels.name in (*names.values(), *_SAMPLE_AXES, *dims[name])
            labels_agree = coords.get(labels.name, list(labels)) == list(labels)
            if labels_agree and not name_is_taken:
                dims[name][axis] = labels.name
            coords[dims[name][axis]] = list(labels)
    return dims, coords

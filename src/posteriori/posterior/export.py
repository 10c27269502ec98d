"""A fit in the form that ArviZ reads."""

import inspect
from typing import Any

import numpy as np

from posteriori.inference.fit import Fit
from posteriori.model import Model
from posteriori.posterior.prediction.parameters import parameter

# The sampler's statistics, and what ArviZ calls them.
_ARVIZ_NAMES = {
    "log_density": "lp",
    "energy": "energy",
    "acceptance": "acceptance_rate",
    "step": "step_size",
    "gradients": "n_steps",
    "depth": "tree_depth",
    "divergent": "diverging",
}


def to_arviz(fit: Fit) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` from 1.0."""
    try:
        import arviz
    except ImportError:
        raise ImportError("to_arviz needs ArviZ: pip install arviz") from None

    statistics = fit.solution.statistics
    # Without its rows a model holds pseudo-observations, which are no data.
    observations = () if fit.missing_rows else fit.model.observations
    candidates = {
        "posterior": {name: np.array(parameter(fit, name).draws) for name in fit.model.recorded},
        "sample_stats": {
            theirs: statistics[ours] for ours, theirs in _ARVIZ_NAMES.items() if ours in statistics
        },
        "observed_data": {observation.name: observation.values for observation in observations},
    }
    groups: Any = {name: group for name, group in candidates.items() if group}
    dims, coords = _dimensions(fit.model)
    takes_groups_as_keywords = "posterior" in inspect.signature(arviz.from_dict).parameters
    if takes_groups_as_keywords:
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)


def _dimensions(model: Model) -> tuple[dict[str, list[str]], dict[str, list[object]]]:
    """The names of each parameter's axes, and the labels along the named ones.

    An axis is named after the column of its labels, unless xarray would confuse it with another.
    """
    dims: dict[str, list[str]] = {}
    coords: dict[str, list[object]] = {}
    for name, node in model.recorded.items():
        dims[name] = [f"{name}_dim_{axis}" for axis in range(node.ndim)]
        for axis, labels in enumerate(node.labels or ()):
            if labels is None:
                continue
            name_is_taken = labels.name in (*model.recorded, "chain", "draw", *dims[name])
            labels_agree = coords.get(labels.name, list(labels)) == list(labels)
            if labels_agree and not name_is_taken:
                dims[name][axis] = labels.name
            coords[dims[name][axis]] = list(labels)
    return dims, coords

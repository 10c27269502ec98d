"""A posterior in the form that ArviZ reads."""

import inspect
from typing import Any

import numpy as np

from posteriori.inference.solution import Solution
from posteriori.model import Model
from posteriori.posterior.marginals.marginal import Marginal

_ARVIZ_NAMES = {
    "log_density": "lp",
    "energy": "energy",
    "acceptance": "acceptance_rate",
    "step": "step_size",
    "gradients": "n_steps",
    "depth": "tree_depth",
    "divergent": "diverging",
}


def to_arviz(model: Model, solution: Solution, marginals: dict[str, Marginal]) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` from 1.0."""
    try:
        import arviz
    except ImportError:
        raise ImportError("to_arviz needs ArviZ: pip install arviz") from None

    coords: dict[str, list[Any]] = {}
    dims = {}
    for name, node in model.recorded.items():
        dims[name] = [f"{name}_dim_{axis}" for axis in range(node.ndim)]
        for axis, labels in enumerate(node.labels or ()):
            if labels is None:
                continue
            taken = labels.name in (*model.recorded, "chain", "draw", *dims[name])
            if not taken and coords.get(labels.name, list(labels)) == list(labels):
                dims[name][axis] = labels.name
            coords[dims[name][axis]] = list(labels)
    statistics = solution.statistics
    groups: Any = {
        "posterior": {name: np.array(each.draws) for name, each in marginals.items()},
        "sample_stats": {
            new: statistics[old] for old, new in _ARVIZ_NAMES.items() if old in statistics
        },
        "observed_data": {each.name: each.values for each in model.observations},
    }
    groups = {name: group for name, group in groups.items() if group}
    if "posterior" in inspect.signature(arviz.from_dict).parameters:
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)

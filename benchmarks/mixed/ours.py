"""Our side: the time to a checked posterior and its summary, and its agreement with plain NUTS."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd

import posteriori as po
from posteriori.codegen.jit import compile_module

from ..posteriors.reference import QUANTILES, compare, ess
from .models import Case

# Of each vector of group effects, so many evenly spaced elements are compared.
_COMPARED_EFFECTS = 10
# Draws in each chain of NUTS: the most for small tables, and the fewest for large ones
_MOST_REFERENCE_DRAWS = 2_500
_FEWEST_REFERENCE_DRAWS = 500
_REFERENCE_DRAWS_TIMES_ROWS = 5_000_000


class Run(NamedTuple):
    """`ess` is the smallest bulk or tail ESS of a coefficient or scale."""

    seconds: float
    ess: float
    method: str


def fit(case: Case, data: pd.DataFrame, **options: object) -> po.Posterior:
    return po.fit(case.formula, data, family=case.family, link=case.link, progress=False, **options)


def timed(case: Case, data: pd.DataFrame, seed: int) -> Run:
    """One fit with default settings, which compiles its model anew."""
    compile_module.cache_clear()
    start = time.perf_counter()
    post = fit(case, data, seed=seed)
    summary = post.summary()
    seconds = time.perf_counter() - start
    is_effect = summary.index.str.contains(r"\|.*\]$")
    return Run(
        seconds, summary.loc[~is_effect, ["ess_bulk", "ess_tail"]].min(axis=None), post.method
    )


def long_run(case: Case, data: pd.DataFrame) -> po.Posterior:
    affordable = _REFERENCE_DRAWS_TIMES_ROWS // len(data)
    draws = min(max(affordable, _FEWEST_REFERENCE_DRAWS), _MOST_REFERENCE_DRAWS)
    return fit(case, data, seed=2, method="nuts", draws=draws)


def mismatches(case: Case, data: pd.DataFrame) -> list[str]:
    """The means and quantiles that differ from a long run of NUTS on the model as it was stated."""
    post = fit(case, data, seed=1)
    long = long_run(case, data)
    found = [f"the long run itself: {problem}" for problem in long.problems]
    for name in post:
        ours, theirs = (np.atleast_3d(source[name].draws) for source in (post, long))
        size = ours.shape[2]
        for k in np.unique(np.linspace(0, size - 1, _COMPARED_EFFECTS).astype(int)):
            label = f"{name}[{k}]" if size > 1 else name
            found += [f"{label}: {x}" for x in compare(ours[..., k], _summary(theirs[..., k]))]
    return found


def _summary(values: np.ndarray) -> pd.Series:
    quantiles = {key: np.quantile(values, p) for key, p in QUANTILES.items()}
    error = values.std() / np.sqrt(ess(values, "mean"))
    return pd.Series({"mean": values.mean(), "sd": values.std(), "mcse_mean": error, **quantiles})

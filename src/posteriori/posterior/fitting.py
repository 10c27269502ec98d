"""`fit`: from a model and data to a checked `Posterior`."""

import os
from collections.abc import Callable
from typing import Any

from posteriori.data import read_table
from posteriori.inference.batched.entry import fitted
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import recipe_for
from posteriori.inference.settings import Settings, as_seed
from posteriori.model import Recipe
from posteriori.posterior.posterior import Posterior, checked


def fit(
    model: str | Callable[..., Any] | Recipe,
    data: Any = None,
    *,
    method: str = "auto",
    seed: Any = None,
    chains: int = 4,
    draws: int = 1000,
    threads: int | None = None,
    progress: bool | None = None,
    step: float | None = None,
    covariance: str | None = None,
    batch_rows: int | None = None,
    client: Any = None,
    **formula_options: Any,
) -> Posterior:
    """Find the posterior of a formula, a function or a `LogDensity`, and check it.

    `data` is a mapping of arrays and numbers, a frame, an Arrow table or a path. `method="auto"`
    takes the cheapest correct way, repairs a doubtful run, and raises `UnreliableError` if that
    fails; a named method returns what it found, with a warning. A `seed` gives the same draws
    whatever the number of `threads`. A formula also takes `family=`, `link=` and `priors=`.
    `step` fixes the proposals' sd for "metropolis"; `covariance` is "full" or "diagonal" for "vi".

    A Dask frame or a large file is read in batches, and its rows are not kept; `batch_rows` asks
    that of any Parquet or CSV file. A `distributed.Client` as `client` takes the batches or chains.
    """
    settings = Settings(method, as_seed(seed), chains, draws, threads, progress, step, covariance)
    recipe = recipe_for(model, formula_options)
    return checked(fitted(recipe, data, settings, batch_rows, client))


def prior(
    model: str | Callable[..., Any],
    data: Any = None,
    *,
    seed: Any = None,
    chains: int = 4,
    draws: int = 1000,
    threads: int | None = None,
    **formula_options: Any,
) -> Posterior:
    """The prior, as a `Posterior` that has seen no outcome. Arguments are as in `fit`.

    `predict` gives the prior predictive, and `update(data)` the fit. The data may lack the
    outcome, unless a default prior takes its scale from it.
    """
    from posteriori.posterior.priors import prior_fit

    settings = Settings("auto", as_seed(seed), chains, draws, threads)
    return checked(prior_fit(recipe_for(model, formula_options), read_table(data), settings))


def load(path: str | os.PathLike[str], model: Any = None) -> Any:
    """The posterior or the conjugate belief that `save` wrote. No code in the file is run.

    A formula's fit needs nothing else. A model function is passed again as `model`, to predict or
    update, and is checked against the saved one.
    """
    from posteriori.posterior.files.loading import loaded

    found = loaded(path, model)
    return Posterior(found) if isinstance(found, Fit) else found

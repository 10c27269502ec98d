"""`fit`: from a model and data to a checked `Posterior`."""

import warnings
from collections.abc import Callable
from typing import Any

from posteriori.errors import ModelError, UnreliableError, UnreliableWarning
from posteriori.inference.batched.entry import fitted
from posteriori.inference.settings import Settings, as_seed
from posteriori.model import FunctionRecipe, Recipe
from posteriori.posterior.posterior import Posterior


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


def recipe_for(model: Any, formula_options: dict[str, Any]) -> Recipe:
    """The recipe of a formula or a function."""
    if isinstance(model, str):
        from posteriori.formula import formula_recipe

        return formula_recipe(model, **formula_options)
    if hasattr(model, "space") and not formula_options:  # a LogDensity is its own recipe
        return model
    if not callable(model) and not hasattr(model, "space"):
        raise ModelError(
            'A model is a formula such as "y ~ x" or a function such as `def f(m, x, y)`, and '
            f"comes before the data; got a {type(model).__name__}."
        )
    if formula_options:
        raise ModelError(
            f"fit has no option {next(iter(formula_options))}= for a model function, which states "
            "its own priors and distributions."
        )
    return FunctionRecipe(model)


def checked(posterior: Posterior) -> Posterior:
    """The posterior, with an error or a warning if it has problems."""
    if not posterior.ok:
        message = "\n".join(["The posterior cannot be trusted.", *posterior.problems])
        if posterior.settings.method == "auto":
            raise UnreliableError(message, posterior)
        warnings.warn(message, UnreliableWarning, stacklevel=3)
    return posterior

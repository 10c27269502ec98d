"""`fit`, `prior` and `load`: the three ways to a `Posterior`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast

from posteriori.data import read_table
from posteriori.distributions import Distribution
from posteriori.inference.fit import Fit
from posteriori.inference.fitting import fitted
from posteriori.inference.settings import Settings, as_seed
from posteriori.posterior.arguments import (
    PerOutcome,
    Priors,
    Seed,
    StatedModel,
    recipe_with,
    suggesting_options,
)
from posteriori.posterior.posterior import Posterior, checked

if TYPE_CHECKING:
    from distributed import Client

# Frames from a warning up to the user's line: `checked`, the function here, and its decorator.
_USERS_FRAME = 4


@suggesting_options
def fit(
    model: StatedModel,
    data: object = None,
    *,
    family: PerOutcome | type[Distribution] | None = None,
    link: PerOutcome | None = None,
    quantile: float | None = None,
    priors: Priors | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    censored: str | None = None,
    se: str | None = None,
    nl: bool | None = None,
    rescor: bool | None = None,
    matrices: Mapping[str, object] | None = None,
    method: str = "auto",
    seed: Seed = None,
    chains: int = 4,
    draws: int = 1000,
    threads: int | None = None,
    progress: bool | None = None,
    step: float | None = None,
    covariance: str | None = None,
    batch_rows: int | None = None,
    client: Client | None = None,
) -> Posterior:
    """Find the posterior of a formula, a function or a `LogDensity`, and check it.

    `data` is a mapping of arrays and numbers, a frame, an Arrow table or a path. `method="auto"`
    takes the cheapest correct way, repairs a doubtful run, and raises `UnreliableError` if that
    fails; a named method returns what it found, with a warning. A `seed` gives the same draws
    whatever the number of `threads`. `step` fixes the proposals' sd for "metropolis";
    `covariance` is "full" or "diagonal" for "vi".

    A formula also takes a `family` (by default "gaussian", or "weibull" for `Surv`), its `link`,
    and `priors` by parameter. A family is a name, or a subclass of `Distribution` whose first
    parameter the formula predicts. `quantile` is the level of a quantile regression.
    `weights`, `censored` and `se` name the columns that say how often each row counts, whether its
    outcome is censored, and the outcome's known standard error. `sampling_weights` names a survey's
    weights, which are scaled to the effective number of rows. `matrices` has those that terms name.

    With `nl=True` the main formula is a curve, whose parameters have formulas of their own. Several
    outcomes take a list of families, or a mapping by name; `rescor=False` leaves the errors of
    Gaussian ones uncorrelated.

    A Dask frame or a large file is read in batches, and its rows are not kept; `batch_rows` asks
    that of any Parquet or CSV file. A `distributed.Client` as `client` takes the batches or chains.
    """
    settings = Settings(method, as_seed(seed), chains, draws, threads, progress, step, covariance)
    recipe = recipe_with(
        model,
        family=family,
        link=link,
        quantile=quantile,
        priors=priors,
        weights=weights,
        sampling_weights=sampling_weights,
        censored=censored,
        se=se,
        nl=nl,
        rescor=rescor,
        matrices=matrices,
    )
    return checked(fitted(recipe, data, settings, batch_rows, client), _USERS_FRAME)


@suggesting_options
def prior(
    model: str | Callable[..., object],
    data: object = None,
    *,
    family: PerOutcome | type[Distribution] | None = None,
    link: PerOutcome | None = None,
    quantile: float | None = None,
    priors: Priors | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    censored: str | None = None,
    se: str | None = None,
    nl: bool | None = None,
    rescor: bool | None = None,
    matrices: Mapping[str, object] | None = None,
    seed: Seed = None,
    chains: int = 4,
    draws: int = 1000,
    threads: int | None = None,
) -> Posterior:
    """The prior, as a `Posterior` that has seen no outcome. Arguments are as in `fit`.

    `predict` gives the prior predictive, and `update(data)` the fit. The data may lack the
    outcome, unless a default prior takes its scale from it.
    """
    from posteriori.posterior.priors import prior_fit

    settings = Settings("auto", as_seed(seed), chains, draws, threads)
    recipe = recipe_with(
        model,
        family=family,
        link=link,
        quantile=quantile,
        priors=priors,
        weights=weights,
        sampling_weights=sampling_weights,
        censored=censored,
        se=se,
        nl=nl,
        rescor=rescor,
        matrices=matrices,
    )
    return checked(prior_fit(recipe, read_table(data), settings), _USERS_FRAME)


def load(
    path: str | os.PathLike[str], model: str | Callable[..., object] | None = None
) -> Posterior:
    """The posterior that `save` wrote. No code in the file is run.

    A formula's fit needs nothing else. A model function, or a class that served as the family, is
    passed again as `model`, to predict or update, and is checked against the saved one. The file of
    a conjugate belief gives that belief; a typed program reads it with `po.conjugate.load`.
    """
    from posteriori.posterior.files.loading import loaded

    contents = loaded(path, model)
    return Posterior(contents) if isinstance(contents, Fit) else cast(Posterior, contents)

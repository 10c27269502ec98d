"""Independent jobs on a `distributed.Client`: chains, segments and calibration runs."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from posteriori.data import Table
from posteriori.errors import ModelError
from posteriori.inference.checks import convergence as checks
from posteriori.inference.pipeline import solve
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.threads import Workers
from posteriori.model import FunctionRecipe, Model, Recipe
from posteriori.reductions.conjugacy import closed_form

_OF_CHAINS = ("nuts", "metropolis", "gibbs")
_JOBS_IN_FLIGHT = 256


def require_client(client: Any) -> None:
    """Refuse anything but None or a client."""
    if client is not None and not all(hasattr(client, name) for name in ("submit", "get")):
        raise ModelError(f"client= needs a distributed.Client, not a {type(client).__name__}.")


def connected(address: str) -> Any:
    """A client of the Dask scheduler at this address, to be used in a `with` block."""
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("A cluster needs Dask: pip install 'posteriori[dask]'.") from None
    try:
        return Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise ModelError(f"No Dask scheduler answers at {address!r} ({error}).") from None


def columns_read(model: Model, table: Table) -> Table:
    """The columns that a worker needs to build the model again."""
    known: Any = model.recipe
    names = known.data if isinstance(known, FunctionRecipe) else getattr(known, "columns", ())
    return table.select(names or ())


def each_result(job: Callable[[Any], Any], items: Iterable[Any], client: Any) -> Iterator[Any]:
    """The job's result for each item in turn: from here, or from a client's or a pool's workers."""
    if client is None or isinstance(client, Executor):
        yield from map(job, items) if client is None else client.map(job, items)
        return
    require_client(client)
    # In a partial, Dask leaves an item as it is, and does not look for tasks or keys in it.
    futures = (client.submit(partial(job, item), pure=False) for item in items)
    waiting = list(islice(futures, _JOBS_IN_FLIGHT))
    while waiting:
        yield waiting.pop(0).result()
        waiting += islice(futures, 1)


def by_remote_chains(
    recipe: Recipe, model: Model, table: Table, settings: Settings, client: Any
) -> Solution:
    """Each chain as a fit of its own on a worker, judged together here.

    A model that needs no chains is solved here, so that a closed form stays one.
    """
    if settings.method not in ("auto", *_OF_CHAINS) or closed_form(model) is not None:
        return solve(model, settings)
    each = [replace(settings.reseeded("chains", k), chains=1) for k in range(settings.chains)]
    runs = list(each_result(partial(_chain, recipe, columns_read(model, table)), each, client))
    if any(run is None for run in runs):
        return solve(model, settings)
    return _together(runs, settings)


def _chain(recipe: Recipe, table: Table, settings: Settings) -> Solution | None:
    found = solve(recipe.build(table), replace(settings, progress=False))
    if found.method not in _OF_CHAINS:
        return None
    draws: Any = partial(dict, found.draws())
    return Solution(found.method, found.shape, draws, found.steps, found.problems, found.statistics)


def _together(runs: list[Solution], settings: Settings) -> Solution:
    length = min(run.shape[1] for run in runs)

    def joined(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([each[:, -length:] for each in arrays])

    chains = {
        name: joined([run.draws()[name].reshape(*run.shape, *x.shape[1:]) for run in runs])
        for name, x in runs[0].draws().items()
    }
    shape = (sum(run.shape[0] for run in runs), length)
    scalars = np.concatenate([x.reshape(*shape, -1) for x in chains.values()], axis=2, dtype=float)
    varies = np.ptp(scalars, axis=(0, 1)) > 1e-12 * np.abs(scalars).max(axis=(0, 1))
    names = np.repeat([k.lstrip("_") for k in chains], [x[0, 0].size for x in chains.values()])
    with Workers(settings.threads) as workers:
        found = checks.convergence(scalars[..., varies], settings.chains * settings.draws, workers)
    problems = [each for run in runs for each in run.problems]
    problems += checks.describe(found, scalars[..., varies], names[varies].tolist())
    step = (
        f"Ran {len(runs)} such chains apart on a cluster, and checked them together: R-hat at most "
        f"{found.rhat.max():.3f}, and at least {found.ess.min():.0f} effective draws."
    )
    shared = [k for k in runs[0].statistics if all(k in run.statistics for run in runs)]
    return Solution(
        runs[0].method,
        shape,
        partial(dict, {name: x.reshape(-1, *x.shape[2:]) for name, x in chains.items()}),
        (*runs[0].steps, step),
        tuple(dict.fromkeys(problems)),
        {name: joined([run.statistics[name] for run in runs]) for name in shared},
    )

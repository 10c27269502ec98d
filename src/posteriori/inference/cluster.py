"""Independent jobs on a `distributed.Client`: chains, segments and calibration runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from posteriori.data import Table
from posteriori.errors import ModelError
from posteriori.inference.recipes import formula_of
from posteriori.model import FunctionRecipe, Model, Recipe

if TYPE_CHECKING:
    from distributed import Client

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_JOBS_IN_FLIGHT = 256  # enough to keep a cluster busy, without holding every result at once
_SECONDS_TO_CONNECT = 10


class Cluster(NamedTuple):
    """A client, and what its workers need to build a model for themselves."""

    client: Client
    recipe: Recipe
    table: Table


def require_client(client: object) -> None:
    """Refuse anything but None or a client."""
    if client is None:
        return
    try:
        from distributed import Client
    except ImportError:
        pass
    else:
        if isinstance(client, Client):
            return
    raise ModelError(f"client= needs a distributed.Client, not a {type(client).__name__}.")


def connected(address: str) -> Client:
    """A client of the Dask scheduler at this address, to be used in a `with` block."""
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("A cluster needs Dask: pip install 'posteriori[dask]'.") from None
    try:
        return Client(address, set_as_default=False, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise ModelError(f"No Dask scheduler answers at {address!r} ({error}).") from None


def columns_read(model: Model, table: Table) -> Table:
    """The columns that a worker needs to build the model again."""
    if isinstance(model.recipe, FunctionRecipe):
        return table.select(model.recipe.data or ())
    formula = formula_of(model)
    return table.select(() if formula is None else formula.columns)


def each_result(
    job: Callable[[_Item], _Result], items: Iterable[_Item], client: Client | Executor | None
) -> Iterator[_Result]:
    """The job's result for each item in turn: from here, or from a client's or a pool's workers."""
    if client is None:
        yield from map(job, items)
        return
    if isinstance(client, Executor):
        yield from client.map(job, items)
        return
    require_client(client)
    # In a partial, Dask leaves an item as it is, and does not look for tasks or keys in it.
    futures = (client.submit(partial(job, item), pure=False) for item in items)
    waiting = list(islice(futures, _JOBS_IN_FLIGHT))
    while waiting:
        yield waiting.pop(0).result()
        waiting += islice(futures, 1)

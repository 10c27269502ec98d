"""The forms that batches come in: sequences, dictionaries and loaders of them."""

import inspect
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from numbers import Number
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    RandomSampler,
    SequentialSampler,
    TensorDataset,
    default_collate,
)

from posteriori.errors import DataError

Inputs = tuple[tuple[object, ...], dict[str, object]]  # a network's positional and named arguments
Loader = Iterable[object]  # a DataLoader, or any other source of batches
Nest = TypeVar("Nest")

_LABEL_KEYS = ("labels", "label", "targets", "target", "y")


def map_tensors(function: Callable[[Tensor], object], nest: Nest) -> Nest:
    """Apply a function to every array in nested sequences and dictionaries."""

    def mapped(value: object) -> object:
        if isinstance(value, Tensor):
            return function(value)
        if hasattr(value, "__array__"):
            return function(torch.as_tensor(np.array(value)))
        if isinstance(value, Mapping):
            return {key: mapped(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return getattr(value, "_make", type(value))([mapped(item) for item in value])
        return value

    return cast(Nest, mapped(nest))


def take_rows(batch: Nest, index: slice | list[int], rows: int) -> Nest:
    """Some of the `rows` rows of a batch."""
    return map_tensors(lambda x: x[index] if x.shape[:1] == (rows,) else x, batch)


def split_batch(batch: object, arity: int | None = None) -> tuple[tuple[object, ...], object]:
    """A batch's inputs, and its targets or None. A sequence of `arity` entries has no targets."""
    if isinstance(batch, Mapping):
        key = next((key for key in _LABEL_KEYS if key in batch), None)
        return (batch,), None if key is None else batch[key]
    if not isinstance(batch, tuple | list):
        return (batch,), None
    if len(batch) == 1:
        return split_batch(batch[0]) if isinstance(batch[0], Mapping) else (tuple(batch), None)
    return (tuple(batch), None) if len(batch) == arity else (tuple(batch[:-1]), batch[-1])


def as_arguments(entries: tuple[object, ...], forward: Callable[..., object]) -> Inputs:
    """How to call `forward`: a dictionary goes by name where its keys are argument names."""
    if len(entries) != 1 or not isinstance(entries[0], Mapping):
        return entries, {}
    fields = {key: value for key, value in entries[0].items() if key not in _LABEL_KEYS}
    parameters = inspect.signature(forward).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    named = {key: value for key, value in fields.items() if key in parameters}
    if inspect.Parameter.VAR_KEYWORD in kinds and (named or len(parameters) == 1):
        return (), fields
    if named:
        return (), named
    return (*fields.values(),) if len(fields) == 1 else (fields,), {}


def as_batches(
    x: object, arity: int, report: Callable[[float], None]
) -> Iterable[tuple[object, ...]]:
    """The inputs of each batch in what was given to `predict`: one batch, or a loader."""
    if isinstance(x, tuple):
        return [x]
    if isinstance(x, Mapping) or hasattr(x, "__array__"):
        return [(x,)]
    first = x
    while isinstance(first, list) and first:
        first = first[0]
    if isinstance(first, Number):
        return [(np.array(x),)]
    return (split_batch(batch, arity)[0] for batch in with_progress(check_loader(x), report))


def check_loader(loader: object) -> Loader:
    """Refuse what would be mistaken for a loader of batches."""
    bare_rows = isinstance(loader, Dataset) and not isinstance(loader, Iterable)
    if bare_rows or isinstance(loader, Tensor | Mapping) or not isinstance(loader, Iterable):
        raise DataError(
            f"Got a {type(loader).__name__} where batches are needed. Wrap the data in a "
            "torch.utils.data.DataLoader, or pass a list of batches such as [(x, y)]."
        )
    return loader


def check_validation(validation: Loader | None, training: Loader) -> None:
    """Refuse validation rows that are plainly the training rows."""
    if validation is None:
        return
    check_loader(validation)
    if _source_of_rows(validation) == _source_of_rows(training):
        raise DataError(
            "validation holds the training rows, which understate the network's error. Give rows "
            "that training did not see, or leave validation out."
        )


def _source_of_rows(loader: Loader) -> list[int]:
    """The identities of the objects whose every row a loader gives."""
    if isinstance(loader, DataLoader):
        is_whole = type(loader.sampler) in (SequentialSampler, RandomSampler)
        if not is_whole or type(loader.batch_sampler) is not BatchSampler:
            return [id(loader)]
        dataset = loader.dataset
        return list(map(id, dataset.tensors if type(dataset) is TensorDataset else [dataset]))
    if isinstance(loader, list) and len(loader) == 1 and isinstance(loader[0], tuple | list):
        return list(map(id, loader[0]))
    return [id(loader)]


def with_progress(loader: Loader, report: Callable[[float], None]) -> Iterator[object]:
    """A loader's batches, reporting the share done if the loader knows its length."""
    try:
        total = len(loader) if isinstance(loader, Sized) else 0
    except TypeError:  # a DataLoader over a stream
        total = 0
    for done, batch in enumerate(gathered_at_once(loader), 1):
        yield batch
        report(done / total if total else 0.0)


def gathered_at_once(loader: Loader) -> Loader:
    """The same batches. A plain `TensorDataset` is indexed once for each, not row by row."""
    if type(loader) is not DataLoader or type(loader.dataset) is not TensorDataset:
        return loader
    is_dense = all(tensor.layout == torch.strided for tensor in loader.dataset.tensors)
    is_plain = loader.collate_fn is default_collate and not (
        loader.num_workers or loader.pin_memory
    )
    if not (is_plain and is_dense and type(loader.batch_sampler) is BatchSampler):
        return loader
    return DataLoader(
        loader.dataset,
        batch_size=None,
        sampler=loader.batch_sampler,
        generator=loader.generator,
    )


def shuffled(loader: Loader) -> Loader:
    """The same rows in a new order, since stochastic gradients of sorted rows are biased."""
    if isinstance(loader, list):
        return random.Random(int(torch.randint(2**62, ()))).sample(loader, len(loader))
    if (
        type(loader) is DataLoader
        and loader.batch_size
        and type(loader.sampler) is SequentialSampler
    ):
        kept = ("batch_size", "collate_fn", "drop_last", "num_workers", "worker_init_fn")
        return DataLoader(loader.dataset, shuffle=True, **{k: getattr(loader, k) for k in kept})
    return loader

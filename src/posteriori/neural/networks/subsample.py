"""A bounded number of rows from one pass over a loader."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import torch
from torch import Tensor

from posteriori.neural.networks.batches import Inputs, take_rows
from posteriori.neural.networks.network import row_count

Batch = TypeVar("Batch")  # any nest of tensors with rows on their first axis


class Subsample(Generic[Batch]):
    """Evenly spaced rows of a stream of unknown length, whatever its batches.

    All rows are kept up to `most_rows`, and at least half that many from a longer stream.
    """

    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._seen, self._stride = 0, 1
        self._kept: list[tuple[range, Batch]] = []

    def add(self, batch: Batch, rows: int) -> None:
        """Copy a share of a batch."""
        numbers, before = range(self._seen, self._seen + rows), self._stride
        self._seen += rows
        while self._seen > self._most_rows * self._stride:
            self._stride *= 2
        if self._stride > before:
            self._kept = [part for kept in self._kept for part in self._thinned(*kept)]
        self._kept += self._thinned(numbers, batch)

    def _thinned(self, numbers: range, batch: Batch) -> list[tuple[range, Batch]]:
        kept = range(numbers.start + -numbers.start % self._stride, numbers.stop, self._stride)
        index = [numbers.index(number) for number in kept]
        return [(kept, take_rows(batch, index, len(numbers)))] if kept else []

    @property
    def batches(self) -> list[Batch]:
        """What is left of each batch."""
        return [batch for _, batch in self._kept]


def joined(batches: Iterable[Iterable[Tensor]]) -> tuple[Tensor, ...]:
    """The first tensors of all batches as one, then the second ones, and so on."""
    return tuple(torch.cat(column) for column in zip(*batches, strict=True))


def recorded(
    batches: Iterable[tuple[Inputs, Tensor]], subsample: Subsample[tuple[Inputs, Tensor]]
) -> Iterator[tuple[Inputs, Tensor]]:
    """Pass batches on, and keep a share of their rows."""
    for inputs, targets in batches:
        yield inputs, targets
        subsample.add((inputs, targets), row_count(inputs))

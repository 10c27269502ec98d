"""`Batches`: a table that is too large to hold, read a part at a time, here or on Dask."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from posteriori.allocator import reusing_freed_memory
from posteriori.data.sources import is_dask_frame, read_table
from posteriori.data.table import Table
from posteriori.errors import DataError, ModelError
from posteriori.progress import progress_bar

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from distributed import Client

T = TypeVar("T")

BATCH_ROWS = 1_000_000
# Unasked, a file is read in batches from these sizes on.
LARGE_PARQUET_ROWS = 10_000_000
LARGE_TEXT_BYTES = 2**29
# A model that cannot use batches gets the whole of a Parquet file up to this length.
_MOST_ROWS_HELD = 100_000_000


@dataclass(frozen=True, eq=False)
class Batches:
    """`parts` gives what `read` makes a table of, for the named columns of the `header`.

    They are `spread` if Dask handles them. They are `optional` if nobody asked for batches, and
    the whole table could be read after all. `progress` is as in `progress_bar`.
    """

    header: Table
    parts: Callable[[list[str]], Iterable[object]]
    read: Callable[[Any], Table] = read_table
    spread: bool = False
    optional: bool = False
    client: Client | None = None
    progress: bool | None = False

    def fold(
        self, names: Sequence[str], task: Callable[[Table], T], merge: Callable[[T, T], T]
    ) -> T:
        """One pass: the task's results on the batches, merged in their order.

        The task sees rows that are numbered from 0. Its errors name the row of the whole table.
        """
        job = _Job(self.read, tuple(names), task, merge)
        parts = self.parts(self._stored(names))
        with progress_bar("Passing over the rows", self.progress) as report:
            total = self._on_dask(job, list(parts)) if self.spread else _in_turn(job, parts, report)
        if not total.rows:
            raise DataError("The data have no rows.")
        return total.value

    def tables(self, names: Sequence[str]) -> Iterator[Table]:
        """Each batch that has rows in turn, in this process."""
        for part in self.parts(self._stored(names)):
            table = self.read(self._fetched(part)).select(names)
            if table.rows:
                yield table

    def _stored(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(x.name for x in self.header.select(names).columns.values()))

    def _fetched(self, part: Any) -> object:
        return part.compute(scheduler=self.client) if hasattr(part, "dask") else part

    def _on_dask(self, job: _Job, parts: list[object]) -> _Done:
        from dask.delayed import delayed

        shared = delayed(job, traverse=False, pure=False)
        level = [delayed(_Job.attempt)(shared, part) for part in parts]
        while len(level) > 1:  # a fixed tree, so that the rounding is the same on any cluster
            level = [
                delayed(_Job.joined)(shared, *level[k : k + 4]) for k in range(0, len(level), 4)
            ]
        total: _Done = level[0].compute(scheduler=self.client)
        if total.failed:
            job.fail(self._fetched(parts[total.parts]), total.rows)
        return total


class _Done(NamedTuple):
    """The result of so many `parts`, with so many `rows`. The next part may have `failed`."""

    parts: int
    rows: int
    value: Any
    failed: bool = False


@dataclass(frozen=True, eq=False)
class _Job:
    """What one pass does with each part, and how it merges two results."""

    read: Callable[[Any], Table]
    names: tuple[str, ...]
    task: Callable[[Table], object]
    merge: Callable[..., object]

    @reusing_freed_memory()
    def attempt(self, part: object) -> _Done:
        try:
            table = self.read(part).select(self.names)
            return _Done(1, table.rows or 0, self.task(table) if table.rows else None)
        except DataError:  # where the part begins is known only once those before it are read
            return _Done(0, 0, None, failed=True)

    def joined(self, total: _Done, *others: _Done) -> _Done:
        for later in others:
            if not total.failed:
                values = [x.value for x in (total, later) if x.value is not None]
                value = self.merge(*values) if len(values) == 2 else next(iter(values), None)
                total = _Done(
                    total.parts + later.parts, total.rows + later.rows, value, later.failed
                )
        return total

    def fail(self, part: object, first: int) -> None:
        try:
            self.task(self.read(part).select(self.names).numbered_from(first))
        except DataError as error:
            raise in_batch(error) from None
        raise DataError("A batch changed while it was read. Fit the data again.")


def in_batch(error: DataError) -> DataError:
    """The error of one batch, as one of the whole table."""
    return error.followed_by(" Rows were counted in one batch only.") if error.has_tally else error


def _in_turn(job: _Job, parts: Iterable[object], report: Callable[[float], None]) -> _Done:
    total = _Done(0, 0, None)
    for part in parts:
        total = job.joined(total, job.attempt(part))
        if total.failed:
            job.fail(part, total.rows)
        if isinstance(parts, Sized):  # a text file does not say how many it has
            report(total.parts / len(parts))
    return total


def batches_of(
    data: object, batch_rows: int | None = None, client: Client | None = None
) -> Batches | None:
    """The batches of a Dask frame, or of a file that is large or for which `batch_rows` asks."""
    if batch_rows is not None and (not isinstance(batch_rows, Integral) or batch_rows < 1):
        raise ModelError(f"batch_rows= needs a whole number from 1 up, not {batch_rows!r}.")
    if is_dask_frame(data):
        return _of_dask(data, client)
    if isinstance(data, str | os.PathLike) and (path := Path(data).expanduser()).is_file():
        try:
            if (found := _of_file(path, batch_rows, client)) is not None:
                return found
        except (DataError, OSError) as error:
            raise DataError(f"Cannot read {os.fspath(data)!r}: {error}") from None
    if batch_rows is not None:
        read_table(data)  # which explains a path that is wrong
        raise ModelError(
            "batch_rows= needs the path of a Parquet file or of a CSV file that is not compressed. "
            "Leave it out for other data."
        )
    return None


def _of_dask(frame: DataFrame, client: Client | None) -> Batches:
    stored = {str(name): name for name in frame.columns}

    @cache  # Dask would plan the reading anew for each pass
    def parts(*names: str) -> Iterable[object]:
        return frame[[stored[name] for name in names if name in stored]].to_delayed()

    return Batches(read_table(frame._meta), lambda names: parts(*names), spread=True, client=client)


def _of_file(path: Path, batch_rows: int | None, client: Client | None) -> Batches | None:
    from posteriori.data.formats.files import MOST_BYTES, is_parquet
    from posteriori.data.formats.parquet import ParquetFile
    from posteriori.data.formats.streamed import Irregular, TextFile, is_delimited

    if is_parquet(path):
        file = ParquetFile(path)
        if batch_rows is None and file.rows < LARGE_PARQUET_ROWS:
            return None
        spans = _spans(file.group_ends.tolist(), batch_rows or BATCH_ROWS)
        spread, optional = client is not None, batch_rows is None and file.rows <= _MOST_ROWS_HELD
        return Batches(file.table(), lambda _: spans, file.table, spread, optional, client)
    size = path.stat().st_size
    if (batch_rows is None and size < LARGE_TEXT_BYTES) or not is_delimited(path):
        return None
    optional = batch_rows is None and size <= MOST_BYTES
    try:
        text = TextFile(path)
    except Irregular:
        if optional:
            return None
        raise
    parts = partial(text.tables, rows=batch_rows)
    return Batches(text.header, parts, optional=optional)


def _spans(group_ends: list[int], most: int) -> list[range]:
    """Runs of whole row groups; a group is cut only if it is much longer than a batch."""
    cuts = [0]
    for start, end in pairwise([0, *group_ends]):
        if end - cuts[-1] > most and start > cuts[-1]:
            cuts.append(start)
        if end - start > 2 * most:
            cuts += range(start + most, end, most)
    return [range(*pair) for pair in pairwise([*cuts, *(group_ends[-1:] or [0])])]

"""Reading Parquet files through Arrow, a column at a time, with the types that were written."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.data.arrow import arrow_table
from posteriori.data.table import Table
from posteriori.errors import DataError

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

# A long row group is decoded in pieces of so many rows, from so many bytes at a time.
_PIECE_ROWS = 2**16
_BUFFER_BYTES = 2**20


class _Cursor(NamedTuple):
    """A column that is being decoded: the `piece` that begins at row `start`, and those after."""

    start: int
    piece: pa.Array
    later: Iterator[pa.RecordBatch]


class ParquetFile:
    """A file, or its content, of which any run of rows can be read, also in another process."""

    def __init__(self, source: Path | bytes) -> None:
        import pyarrow as pa

        self._source = source.resolve() if isinstance(source, Path) else source
        self._stamp, self._metadata = self._current_stamp(), None
        self._cursors: dict[int, _Cursor] = {}
        try:
            with self._open() as file:
                self._metadata, self._schema = file.metadata, file.schema_arrow
                self.rows: int = file.metadata.num_rows
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                # The row after each row group, where reading can begin at no cost.
                self.group_ends: IntArray = np.cumsum([g.num_rows for g in groups], dtype=np.int64)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"it is cut off or damaged ({error}).") from None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_metadata": None, "_cursors": {}}

    def table(self, span: range | None = None) -> Table:
        """All the rows, or those of a span. Each column is read when it is first used."""
        span = range(self.rows) if span is None else span
        try:
            return arrow_table(self._schema, span, partial(self._column, span))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"its description of the frame is damaged ({error!r}).") from None

    def _open(self) -> pq.ParquetFile:
        import pyarrow as pa
        import pyarrow.parquet as pq

        source = pa.BufferReader(self._source) if isinstance(self._source, bytes) else self._source
        return pq.ParquetFile(
            source, metadata=self._metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False
        )

    def _current_stamp(self) -> tuple[int, int] | None:
        if isinstance(self._source, bytes) or not self._source.exists():
            return None
        status = self._source.stat()
        return status.st_size, status.st_mtime_ns

    def _column(self, span: range, i: int) -> pa.ChunkedArray:
        import pyarrow as pa

        shown = repr(self._source.name) if isinstance(self._source, Path) else "the file"
        if self._current_stamp() != self._stamp:
            raise DataError(f"cannot be read, because {shown} has changed. Open it again.")
        field, edges = self._schema.field(i), np.r_[0, self.group_ends]
        if not span:
            return pa.chunked_array([], field.type)
        try:
            if span.start not in edges or span.stop not in edges:
                return pa.chunked_array(self._pieces(span, i))
            groups = range(*edges.searchsorted([span.start, span.stop]))
            with self._open() as file:
                return file.read_row_groups(groups, [field.name], use_threads=False)[field.name]
        except (pa.ArrowException, OSError, StopIteration) as error:
            raise DataError(f"is damaged in {shown} ({error}).") from None

    def _pieces(self, span: range, i: int) -> list[pa.Array]:
        """A row group is decoded from its start, so a span goes on where the last one ended."""
        name = self._schema.field(i).name
        group = int(self.group_ends.searchsorted(span.start, "right"))
        group_start = int(self.group_ends[group - 1]) if group else 0
        cursor = self._cursors.pop(i, None)
        if cursor is None or not group_start <= cursor.start <= span.start:
            groups = range(group, len(self.group_ends))
            later = self._batches(groups, name)
            cursor = _Cursor(group_start, next(later)[name], later)
        pieces = []
        while True:
            start, piece, later = cursor
            end = start + len(piece)
            if end > span.start:
                pieces.append(piece[max(span.start - start, 0) : span.stop - start])
            if end >= span.stop:
                break
            cursor = _Cursor(end, next(later)[name], later)
        if span.stop < self.rows:
            self._cursors[i] = cursor
        return pieces

    def _batches(self, groups: range, name: str) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            yield from file.iter_batches(_PIECE_ROWS, groups, [name], use_threads=False)

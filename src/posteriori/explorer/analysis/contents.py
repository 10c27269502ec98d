"""What an uploaded file holds."""

import io
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from posteriori.data import read_table
from posteriori.errors import DataError
from posteriori.explorer.analysis.question import on_disk
from posteriori.explorer.controls import UPLOADS, File

EXAMPLE = File("simulated-plants.csv", "example")


class Contents(NamedTuple):
    """A workbook's `sheets`, and the columns of the table, or the `problem` in reading it."""

    sheets: list[str]
    columns: list[str]
    rows: int = 0
    notes: tuple[str, ...] = ()
    problem: str = ""


def bytes_of(file: File) -> bytes | None:
    """None if the server no longer has it."""
    return _example() if file == EXAMPLE else UPLOADS.get(file.key)


@lru_cache(32)
def contents_of(file: File, sheet: str) -> Contents:
    """A file that the server has. A sheet that it lacks is taken for the first table."""
    content = bytes_of(file) or b""
    sheets = _sheets(content)
    try:
        with on_disk(file.name, content) as path:
            table = read_table(path, sheet=sheet if sheet in sheets else None)
            return Contents(sheets, list(table.names), table.rows or 0, table.notes)
    except DataError as error:
        return Contents(sheets, [], problem=str(error))


def _sheets(content: bytes) -> list[str]:
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    except calamine.CalamineError:  # it is no workbook, or `read_table` will say what is wrong
        return []
    listed = book.sheets_metadata
    return [sheet.name for sheet in listed if sheet.typ == calamine.SheetTypeEnum.WorkSheet]


def _example() -> bytes:
    rng = np.random.default_rng(1)
    water, soil = rng.uniform(1, 9, 24), np.tile(["clay", "loam", "sand"], 8)
    height = 20 + 1.8 * water + 3 * (soil == "loam") + rng.normal(0, 3, 24)
    rows = (f"{h:.1f},{w:.1f},{s}\n" for h, w, s in zip(height, water, soil, strict=True))
    return ("height,water,soil\n" + "".join(rows)).encode()

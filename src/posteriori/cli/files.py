"""The files that a subcommand writes: where they may go, and tables for spreadsheets."""

import csv
import io
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from posteriori.errors import DataError

# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def require_writable(targets: Mapping[str, str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, a path that has no folder or would replace an input."""
    taken = {_identity(each): "an input" for each in inputs if each != "-"}
    for option, path in targets.items():
        if path is None:
            continue
        place = Path(path).expanduser()
        if path == "-" or place.is_dir() or not place.parent.is_dir():
            raise DataError(f"{option} needs a file in a folder that exists, not '{path}'.")
        if (identity := _identity(path)) in taken:
            raise DataError(
                f"{option} would replace '{path}', which is {taken[identity]}. Rename it."
            )
        taken[identity] = f"written by {option}"


def is_same(first: str, second: str) -> bool:
    """Whether two paths lead to one file."""
    return _identity(first) == _identity(second)


def _identity(path: str) -> object:
    place = os.path.realpath(os.path.expanduser(path))
    return os.stat(place)[1:3] if os.path.exists(place) else place


def write_table(path: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which text stays text. The byte-order mark tells Excel that it is UTF-8."""
    from posteriori import storage

    with storage.replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)
        text.detach()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value
    return "" if isinstance(value, float) and not math.isfinite(value) else value

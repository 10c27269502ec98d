"""The files that a subcommand writes: where they may go, and tables for spreadsheets."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from posteriori.errors import DataError
from posteriori.spreadsheets import write_csv


def require_writable(targets: Mapping[str, str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, a path that has no folder or would replace an input."""
    taken = {_identity(path): "an input" for path in inputs if path != "-"}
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
    """Write a CSV file for a spreadsheet, whole or not at all."""
    from posteriori import storage

    with storage.replacing(path) as file:
        write_csv(file, header, rows)

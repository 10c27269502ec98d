"""The parts of a posterior's file, in format 3. docs/storage.md describes the layout."""

from collections.abc import Mapping
from typing import Literal, TypedDict, cast

import numpy as np

from posteriori.data import Table
from posteriori.inference.solution import Draws
from posteriori.posterior.files.effects import EffectsRecord
from posteriori.posterior.files.fingerprint import Fingerprint
from posteriori.posterior.files.outline import Outline
from posteriori.posterior.files.packing import pack, unpack
from posteriori.posterior.files.records import ExactRecord, SettingsRecord, SolutionRecord
from posteriori.storage import Saved

FILE_KIND = "posterior"
# The parts that hold arrays or objects. The others are JSON as they stand.
_PACKED = (
    "settings",
    "solution",
    "table",
    "points",
    "exact",
    "function",
    "outline",
    "draws",
    "effects",
)
# The one key of what stands for an array within the formula's JSON. No formula can name it.
_PACKED_ARRAY = "`array`"

RowsHeld = Literal["rows", "some rows", "made-up rows", "nothing"]


class FunctionRecord(TypedDict):
    """What a model function's first data settled."""

    entries: list[tuple[str, object]]  # the kind and value of each frozen choice, in order
    summaries: list[str]  # how the frozen summaries were written, as in "x.mean()"
    data: dict[str, np.ndarray] | None  # first data of one row, which settle a row's shape
    row_columns: list[str] | None  # the arguments with a value per row, if rows were left out
    bases: dict[str, float | list[float]]  # of Gaussian processes, that have grown
    freezes_in_libraries: bool  # whether entries include summaries that pandas or SciPy took
    left_out: list[str]  # the recorded names that were computed from those rows


class Contents(TypedDict, total=False):
    """A file's metadata. A packed part that does not apply is left out, and is read as None."""

    holds: RowsHeld
    updates: bool  # whether what it holds allows an update
    rows: int  # the number of fitted rows
    tally: tuple[int, float] | None  # of all observations: their rows, and the sum of their weights
    files: tuple[str | None, ...]  # the names of those that the rows came from
    notes: tuple[str, ...]
    note_topics: tuple[str, ...]
    priors_from_data: bool
    formula: Mapping[str, object] | None
    settings: SettingsRecord
    solution: SolutionRecord
    draws: Draws | None
    outline: Outline
    # These come with a table, from which the model is built again.
    table: Table | None
    points: Draws
    fingerprint: Fingerprint
    exact: ExactRecord | None
    function: FunctionRecord
    effects: EffectsRecord | None  # in place of their draws


def packed(contents: Contents) -> tuple[dict[str, object], dict[str, np.ndarray]]:
    """The metadata and the arrays of a file."""
    arrays: dict[str, np.ndarray] = {}
    metadata = {key: pack(x, arrays) if key in _PACKED else x for key, x in contents.items()}
    metadata["formula"] = _with_arrays_packed(contents["formula"], arrays)
    return metadata, arrays


def unpacked(saved: Saved) -> Contents:
    """The inverse of `packed`. Whoever uses a part checks it against the model."""
    parts = {key: unpack(saved.metadata.get(key), saved.arrays) for key in _PACKED}
    parts["formula"] = _with_arrays_unpacked(saved.metadata["formula"], saved.arrays)
    return cast(Contents, saved.metadata | parts)


def _with_arrays_packed(value: object, arrays: dict[str, np.ndarray]) -> object:
    """Nested mappings of JSON values, and of arrays, which are moved to `arrays`."""
    if isinstance(value, np.ndarray):
        return {_PACKED_ARRAY: pack(value, arrays)}
    if isinstance(value, Mapping):
        return {key: _with_arrays_packed(item, arrays) for key, item in value.items()}
    return value


def _with_arrays_unpacked(value: object, arrays: Mapping[str, np.ndarray]) -> object:
    if not isinstance(value, dict):
        return value
    if list(value) == [_PACKED_ARRAY]:
        return unpack(value[_PACKED_ARRAY], arrays)
    return {key: _with_arrays_unpacked(item, arrays) for key, item in value.items()}

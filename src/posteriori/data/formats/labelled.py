"""Reading Stata and SPSS files through pyreadstat, with their value labels and missing codes."""

import io
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from posteriori.data.arrays import read_objects
from posteriori.data.categories import read_categories
from posteriori.data.cells import DECLARED
from posteriori.data.columns import named_columns
from posteriori.data.labels import encode
from posteriori.data.reading import Reading, labels_of, read_typed
from posteriori.data.table import Table
from posteriori.errors import DataError

Program = Literal["Stata", "SPSS"]
# Before Stata 13, a file began with its release, its byte order, 1 and 0.
_OLD_STATA = tuple(bytes([release, order, 1, 0]) for release in range(104, 116) for order in (1, 2))
SIGNATURES: dict[Program, tuple[bytes, ...]] = {
    "Stata": (b"<stata_dta>", *_OLD_STATA),
    "SPSS": (b"$FL2", b"$FL3"),
}


def read_labelled(content: bytes, program: Program) -> Table:
    """Read the names now, and each column when it is first used."""
    import pyreadstat

    parse = pyreadstat.read_dta if program == "Stata" else pyreadstat.read_sav
    errors = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError)

    def cells(name: str) -> list[object]:
        """With None or NaN for the codes that the file declares to be missing."""
        try:
            return list(parse(io.BytesIO(content), usecols=[name], output_format="dict")[0][name])
        except errors as error:
            raise DataError(f"is cut off or damaged in the {program} file ({error}).") from None

    try:
        about: Any = parse(
            io.BytesIO(content), metadataonly=True, user_missing=True, output_format="dict"
        )[1]
    except errors as error:
        raise DataError(f"it is a {program} file that is cut off or damaged ({error}).") from None
    names = about.column_names
    rows = about.number_rows
    if rows is None or rows < 0:  # which SPSS may leave open
        rows = len(cells(names[0]))

    def read(i: int) -> Reading:
        name = names[i]
        reading = read_objects(cells(name), DECLARED)
        values = reading.values
        if not isinstance(values, np.ndarray):
            return reading
        if len(values) != rows:
            raise DataError(f"has {len(values)} of {rows} rows, so the {program} file is cut off.")
        is_single = about.readstat_variable_types[name] == "float" and values.dtype.kind == "f"
        if is_single:
            reading = read_typed(values := values.astype(np.float32))
        missing = about.missing_ranges.get(name, ())
        labels = {
            code: label
            for code, label in about.variable_value_labels.get(name, {}).items()
            # Stata's missing codes .a to .z come as letters.
            if isinstance(code, str) == (values.dtype.kind == "O")
            and not any(span["lo"] <= code <= span["hi"] for span in missing)
        }
        if not labels or values.dtype.kind not in "ifO":
            return reading
        return _with_labels(reading, values, labels)

    return Table(named_columns(names, rows, read))


def _with_labels(plain: Reading, values: np.ndarray, labels: Mapping[float | str, str]) -> Reading:
    """Categories in the order of their codes, if every value has a label; else the values."""
    codes = sorted(labels)
    used, places = encode(values)
    unlabelled = [value for value in used.tolist() if value not in labels]
    if unlabelled and values.dtype.kind != "O":
        _point_out_labels(plain, unlabelled, {x: labels[x] for x in used.tolist() if x in labels})
    if unlabelled:
        return plain
    uses = Counter(labels.values())
    shown = labels_of(np.array(codes)).tolist()
    levels = [
        labels[code] if uses[labels[code]] == 1 else f"{labels[code]} ({text})"
        for code, text in zip(codes, shown, strict=True)
    ]
    position = {code: i for i, code in enumerate(codes)}
    positions = np.array([*map(position.__getitem__, used.tolist()), -1])[places]
    are_numbers = values.dtype.kind != "O"
    reading = read_categories(levels, positions, "ordered" if are_numbers else "listed")
    if are_numbers:
        reading.numbers = values.astype(np.float64)
    reading.notes.append("the value labels are the levels, in the order of their codes.")
    return reading


def _point_out_labels(plain: Reading, others: list[float], labels: Mapping[float, str]) -> None:
    """The labelled ends of a scale adjoin its other values. A code for "refused" lies apart."""
    apart = [code for code in labels if not min(others) - 1 <= code <= max(others) + 1]
    if apart:
        listed = " and ".join(f"{code:g} ({labels[code]!r})" for code in apart[:3])
        plain.notes.append(f"only some values have labels, so {listed} count as numbers.")
        plain.advice = "If a code stands for no answer, declare it missing in the file."
    elif labels:
        plain.notes.append("only some values have labels, so all count as numbers.")

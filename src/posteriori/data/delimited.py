"""Reading CSV and its kin, always as text first."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from posteriori.data.grid import SAMPLE_ROWS, find_header, grid_table, skipped_note
from posteriori.data.table import Table
from posteriori.errors import DataError

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"
_HINT = re.compile(r'"?sep=(.)"?[\t;, ]*(?=[\r\n])', re.IGNORECASE)
_SAMPLE_CHARACTERS = 2**18


def read_delimited(text: str) -> Table:
    """Read a table whose fields are separated by commas, semicolons, tabs or bars."""
    if hint := _HINT.match(text):
        separator, text = hint[1], text[hint.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda each: _regularity(text, each))
    lines, rows = [], []
    for line, row in _records(text, separator):
        lines.append(line)
        rows.append(row)
    at = find_header(rows[:SAMPLE_ROWS], lines)
    header, notes = rows[at], skipped_note(at, lines)
    rows, lines = rows[at + 1 :], lines[at + 1 :]
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    for line, row in zip(lines, rows, strict=True):
        if len(row) != len(header) and (len(row) < named or "".join(row[named:]).strip()):
            raise DataError(
                f"line {line} has {len(row)} fields, but the header has {len(header)}. Give "
                f"each line one field per column, and quote any value that contains {separator!r}."
            )
    return grid_table(header, rows, lines, notes=notes, doubt_points=separator == ";")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    # Strict reading catches a stray quote, but would also refuse a space after a closing one.
    text = re.sub(rf'" +(?=[{re.escape(separator)}\r\n]|$)', '"', text)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"line {line} has a quote that is not closed at the end of its field, or an overlong "
            f'field ({error}). Close the quote, and write a quote inside quotes as "".'
        ) from None


def _regularity(text: str, separator: str) -> tuple[int, bool]:
    """How many of the first rows the separator splits into the usual number of fields."""
    widths: Counter[int] = Counter()
    try:
        for _, row in islice(_records(text[:_SAMPLE_CHARACTERS], separator), SAMPLE_ROWS):
            widths[len(row)] += 1
    except DataError:
        pass  # the rows so far decide
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    return (widths[usual], False) if usual > 1 else (0, separator == ",")

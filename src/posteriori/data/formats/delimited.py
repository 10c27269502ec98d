"""Reading CSV and its kin."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from posteriori.data.formats.bulk import read_bulk
from posteriori.data.formats.grid import SAMPLE_ROWS, Body, find_header, grid_table, skipped_note
from posteriori.data.table import Table
from posteriori.errors import DataError

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"
_HINT = re.compile(r'"?sep=([^"\w\r\n])"?[\t;, ]*(?=[\r\n])', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_QUOTED = re.compile(r'"[^"]*"')
_BARE_IN_R = {"NA", "NaN", "Inf", "TRUE", "FALSE"}
LARGE = 2**21  # characters from which DuckDB repays its start
_WIDE = 500  # columns from which it no longer does


class Head(NamedTuple):
    """The first records of a `text`, each with its line. The header is the one `at`.

    With `bare_na` the file has its labels in quotes, as R writes them, so a bare NA is a gap.
    """

    text: str
    separator: str
    lines: list[int]
    rows: list[list[str]]
    at: int
    bare_na: bool


def head_of(text: str) -> Head:
    """Find the separator and the header."""
    if hint := _HINT.match(text):
        separator, text = hint[1], text[hint.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _regularity(text, candidate))
    lines, rows = first_records(text, separator)
    at = find_header(rows, lines)
    return Head(text, separator, lines, rows, at, _quotes_labels(text, separator, lines[at:]))


def first_records(text: str, separator: str) -> tuple[list[int], list[list[str]]]:
    """The lines on which the first records start, and those records."""
    head = list(islice(_records(text, separator), SAMPLE_ROWS))
    return [line for line, _ in head], [row for _, row in head]


def _quotes_labels(text: str, separator: str, lines: list[int]) -> bool:
    """Whether the names and all the words in the lines from the first to the last are in quotes."""
    header, *body = (line[0] for line in islice(_LINE.finditer(text), lines[0] - 1, lines[-1]))
    if _QUOTED.sub("", header).strip(f"{separator} \r\n"):
        return False
    bare, quoted = _QUOTED.subn("", "".join(body))
    cells = {cell.strip() for cell in re.split(rf"[{re.escape(separator)}\r\n]", bare)}
    return quoted > 0 and not any(cell[:1].isalpha() for cell in cells - _BARE_IN_R)


def without_bare_na(text: str, separator: str) -> str:
    """The text with an empty field for each NA that is not in quotes."""
    edge = rf"[^{re.escape(separator)}\r\n]"
    return re.sub(rf"({_QUOTED.pattern})|(?<!{edge})NA(?!{edge})", r"\1", text)


def read_delimited(text: str) -> Table:
    """Read a table whose fields are separated by commas, semicolons, tabs or bars."""
    text, separator, lines, rows, at, bare_na = head_of(text)
    if bare_na and '"NA"' in text and (blanked := without_bare_na(text, separator)) != text:
        # NA is both a label and a gap, which only the quotes tell apart.
        text, bare_na = blanked, False
        lines, rows = first_records(text, separator)
    header, body = rows[at], None
    if len(text) > LARGE and len(header) <= _WIDE and len(rows) > at + 1:
        start = next(islice(_LINE.finditer(text), lines[at + 1] - 1, None)).start()
        body = read_bulk(text, start, separator, len(header), lines[at + 1], rows[at + 1 :])
    if body is None:
        body = _body_by_csv(islice(_records(text, separator), at + 1, None), header, separator)
    na_is_gap = bare_na and '"NA"' not in text
    return grid_table(header, body, skipped_note(at, lines), separator == ";", na_is_gap)


def _body_by_csv(
    records: Iterator[tuple[int, list[str]]], header: list[str], separator: str
) -> Body:
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    lines, rows = [], []
    for line, row in records:
        if len(row) != len(header) and (len(row) < named or "".join(row[named:]).strip()):
            raise DataError(
                f"line {line} has {len(row)} field{'s' * (len(row) > 1)}, but the header has "
                f"{len(header)}. Give each line one field per column, and quote any value that "
                f"contains {separator!r}."
            )
        lines.append(line)
        rows.append(tuple(row))  # tuples of text drop out of garbage collection
    return Body.of_rows(rows, lines)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    # Strict reading catches a stray quote, but would also refuse a space after a closing one.
    padding = re.compile(rf'(?<=") +(?=[{re.escape(separator)}\r\n]|$)')
    lines = (match[0] for match in _LINE.finditer(text))
    tidy = (padding.sub("", line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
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
        for _, row in islice(_records(text, separator), 50):
            widths[len(row)] += 1
    except DataError:
        pass  # the rows so far decide
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    return (widths[usual], False) if usual > 1 else (0, separator == ",")

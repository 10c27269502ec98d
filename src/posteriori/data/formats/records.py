"""Reading JSON Lines, and a JSON document of records or of arrays."""

import io
import json

from posteriori.data.formats.grid import Body, grid_table
from posteriori.data.mappings import read_mapping
from posteriori.data.table import Table
from posteriori.errors import DataError


def read_json(text: str) -> Table:
    """Read one object per line, a list of objects, or one object of arrays and numbers."""
    numbered = [
        (i, line) for i, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()
    ]
    if all(line.strip()[0] == "{" for _, line in numbered[:2]) and len(numbered) > 1:
        records = [_parse(line.rstrip(), i) for i, line in numbered]
        lines = [i for i, _ in numbered]
    else:
        document, lines = _parse(text, 1), None
        if isinstance(document, dict) and any(isinstance(v, list) for v in document.values()):
            return read_mapping(document)
        records = document if isinstance(document, list) else [document]
    names: dict[str, object] = {}
    objects = []
    for i, record in enumerate(records):
        if not isinstance(record, dict):
            raise DataError(f'record {i} (counting from 0) is not an object such as {{"x": 1}}.')
        names.update(record)
        objects.append(record)
    rows = [list(map(record.get, names)) for record in objects]
    return grid_table(list(names), Body.of_rows(rows, lines))


def _parse(text: str, first_line: int) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise DataError(f"line {line} is not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise DataError(f"line {first_line} nests too deeply or has an overlong number.") from None

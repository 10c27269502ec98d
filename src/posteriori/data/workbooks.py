"""Reading Excel and OpenDocument workbooks."""

import io
from typing import Any

from posteriori.data.grid import find_header, grid_table, is_blank, skipped_note
from posteriori.data.table import Table
from posteriori.errors import DataError


def read_workbook(content: bytes) -> Table:
    """Read the first visible sheet that holds a table."""
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            book.get_sheet_by_name(each.name)
            for each in book.sheets_metadata
            if each.visible == calamine.SheetVisibleEnum.Visible
            and each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    except calamine.CalamineError as error:
        raise DataError(f"it is damaged or has a password ({error}). Save it again.") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise DataError("it is empty.")
    # A sheet of one column beside wider ones is a page of notes.
    sheet = next((each for each in sheets if each.width > 1 and each.height > 1), sheets[0])
    lines, rows = [], []
    for line, row in enumerate(sheet.to_python(skip_empty_area=False), 1):
        if not is_blank(row):
            lines.append(line)
            rows.append(list(map(_plain_cell, row)))
    at = find_header(rows, lines)
    notes = skipped_note(at, lines)
    if len(sheets) > 1:
        notes.insert(0, f"Of the workbook's {len(sheets)} sheets, {sheet.name!r} was read.")
    return grid_table(rows[at], rows[at + 1 :], lines[at + 1 :], notes=notes)


def _plain_cell(cell: Any) -> Any:
    # Workbooks store whole numbers as floats.
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell

"""Reading Excel and OpenDocument workbooks."""

import io

from posteriori.data.formats.grid import Body, find_header, grid_table, is_blank, skipped_note
from posteriori.data.reading import EXACT_WHOLE
from posteriori.data.table import Table
from posteriori.errors import DataError, suggest


def read_workbook(content: bytes, name: str | None = None) -> Table:
    """Read the sheet of that name, or else the first visible sheet that holds a table."""
    import python_calamine as calamine

    merges = b"vnd.oasis.opendocument" not in content[:100]  # calamine has none for these
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            book.get_sheet_by_name(listed.name, load_merged_cells=merges)
            for listed in book.sheets_metadata
            if (listed.visible == calamine.SheetVisibleEnum.Visible or listed.name == name)
            and listed.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    except calamine.CalamineError as error:
        raise DataError(f"it is damaged or has a password ({error}). Save it again.") from None
    if name is not None and name not in (known := [sheet.name for sheet in sheets]):
        raise DataError(f"it has no sheet {name!r}. {suggest(name, known)}")
    sheets = [sheet for sheet in sheets if sheet.height and name in (None, sheet.name)]
    if not sheets:
        raise DataError("it is empty.")
    # A sheet of one column beside wider ones is a page of notes.
    sheet = next((page for page in sheets if page.width > 1 and page.height > 1), sheets[0])
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    grid: list[list[object]] = [list(row) for row in cells]
    # A cell merged over several rows holds for each of them.
    for (top, left), (bottom, _) in (merges and sheet.merged_cell_ranges) or ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]

    def plain(cell: object) -> object:
        if isinstance(cell, float):  # whole numbers are stored as floats too
            return int(cell) if cell.is_integer() and abs(cell) < EXACT_WHOLE else cell
        return cell.value if isinstance(cell, calamine.CellError) else cell

    lines = [line for line, row in enumerate(grid, 1) if not is_blank(row)]
    rows = [list(map(plain, grid[line - 1])) for line in lines]
    at = find_header(rows, lines)
    notes = skipped_note(at, lines)
    if len(sheets) > 1:
        notes.insert(0, f"Of the workbook's {len(sheets)} sheets, {sheet.name!r} was read.")
    return grid_table(rows[at], Body.of_rows(rows[at + 1 :], lines[at + 1 :]), notes)

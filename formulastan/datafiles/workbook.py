"""Read one sheet of an Excel or OpenDocument workbook into a `Grid`."""

import datetime
from pathlib import Path

import pandas as pd
lazy from python_calamine import CalamineWorkbook

from formulastan.datafiles.grid import Grid, pad_rows, strip_cells
from formulastan.datafiles.options import ReadOptions
from formulastan.errors import DataError, format_names
from formulastan.validation import validate_choice

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    """Return the cells of `options.sheet`, or of the only sheet that is not empty."""
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        names = workbook.sheet_names
        if options.sheet is not None:
            names = [validate_choice(options.sheet, names, "sheet")]
        has_merges = path.suffix.lower() != ".ods"
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    sheets = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    if len(sheets) > 1:
        sheet_names = format_names(sheet.name for sheet in sheets)
        raise DataError(f"it has the sheets {sheet_names}.", hint="Set `sheet` to one of them.")

    values = sheets[0].to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheets[0].merged_cell_ranges or ():
        for row in values[top + 1 : bottom + 1]:  # A cell merged over rows applies to each.
            row[left : left + 1] = values[top][left : left + 1]
    rows = dict(list(enumerate(values, 1))[options.skip :])
    decimal = options.decimal or "."
    texts = {line: [_format_cell(cell, decimal) for cell in row] for line, row in rows.items()}
    is_text = [[isinstance(cell, str) for cell in row] for row in rows.values()]
    return Grid(*strip_cells(*pad_rows(texts)), is_text=pd.DataFrame(is_text, list(rows)))


def _format_cell(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)

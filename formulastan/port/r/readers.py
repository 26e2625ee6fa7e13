"""Reading tables with the column names, types and missing values that R's readers give."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
lazy from python_calamine import CalamineError, CalamineWorkbook

from formulastan.errors import DataError, error_context
from formulastan.port.r.tables import strings_as_factors as convert_strings
from formulastan.port.r.text import make_syntactic
from formulastan.port.r.vectors import parse_number, to_strings, to_vector


@dataclass(frozen=True)
class _CellSyntax:
    """The patterns of the cells that one of R's readers converts."""

    logical: str
    integer: str | None
    allows_hexadecimal: bool


_BASE = _CellSyntax("T|F|TRUE|FALSE", r"\s*[-+]?\d+", allows_hexadecimal=True)
_READR = _CellSyntax("[TFtf]|TRUE|FALSE|[Tt]rue|[Ff]alse", None, allows_hexadecimal=False)
_FREAD = _CellSyntax("TRUE|FALSE|[Tt]rue|[Ff]alse", r"[-+]?\d+", allows_hexadecimal=False)
_MAX_INTEGER = 2**31 - 1
_DATE = r"\d{4}[-/]\d\d[-/]\d\d"
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
# A quoted field, a comment or a bare field, in a file that is separated by white space.
_FIELD = re.compile(r""""((?:[^"\\]|\\.)*)"|'([^']*)'|(#.*)|([^\s#]+)""")


@contextmanager
def _report_errors(file: str) -> Iterator[Path]:
    with error_context(None, f"Cannot read {str(file)!r}: "):
        try:
            yield Path(file).expanduser().resolve()
        except DataError:
            raise
        except (OSError, ValueError, LookupError, EOFError, BadZipFile, CalamineError) as error:
            raise DataError(f"{getattr(error, 'strerror', None) or error}.") from error


def _read_text(path: Path, encoding: str, skip: int) -> str:
    encoding = encoding.upper().removesuffix("-BOM")
    with pd.io.common.get_handle(path, "r", encoding=encoding, compression="infer") as handles:
        return "".join(handles.handle.readlines()[int(skip) :]).removeprefix("\ufeff")


def _split_fields(text: str, separator: str, **options: Any) -> tuple[list[str], pd.DataFrame]:
    """Return the header and the data, as strings. Short rows are padded with empty fields."""
    options |= {"sep": separator, "header": None, "dtype": str, "na_filter": False}
    header = pd.read_csv(io.StringIO(text), nrows=1, **options).iloc[0].tolist()
    # One more field than the header has is either a row name or an error.
    cells = pd.read_csv(io.StringIO(text), names=range(len(header) + 1), **options)
    return header, cells.iloc[1:].reset_index(drop=True)


def _split_on_white_space(text: str) -> tuple[list[str], pd.DataFrame]:
    rows = [
        [
            (double_quoted or single_quoted or bare).replace('\\"', '"')
            for double_quoted, single_quoted, comment, bare in fields
            if not comment
        ]
        for fields in map(_FIELD.findall, text.splitlines())
    ]
    header, *body = filter(None, rows)
    if len(widths := set(map(len, body))) > 1 or widths - {len(header), len(header) + 1}:
        raise DataError("its rows have different numbers of fields.")
    return header, pd.DataFrame([[*row, ""][: len(header) + 1] for row in body], dtype=str)


def _drop_extra_field(cells: pd.DataFrame) -> pd.DataFrame:
    if (cells.iloc[:, -1] != "").any():
        raise DataError("a row has more fields than the header.")
    return cells.iloc[:, :-1]


def _convert_column(cells: pd.Series, decimal: str, syntax: _CellSyntax) -> pd.Series:
    """Convert to logical values or to numbers if all cells allow it. Blank cells are then NA."""
    present = cells.mask(cells.str.strip() == "")
    distinct = present.dropna().unique().tolist()
    if all(re.fullmatch(syntax.logical, cell) for cell in distinct):
        return present.map({cell: cell[0] in "Tt" for cell in distinct}).astype("boolean")
    swap_marks = str.maketrans({".": decimal, decimal: "."})
    parsed = {cell: parse_number(cell.translate(swap_marks)) for cell in distinct}
    if None in parsed.values() or (not syntax.allows_hexadecimal and "x" in "".join(distinct)):
        return cells
    values = present.map(parsed).astype(float)
    is_integer = syntax.integer and all(re.fullmatch(syntax.integer, cell) for cell in distinct)
    if is_integer and values.abs().max() <= _MAX_INTEGER:
        return values.astype("Int64" if values.hasnans else int)
    return values


def _mask_missing(cells: pd.DataFrame, markers: Any) -> pd.DataFrame:
    return cells.mask(cells.isin(list(to_strings(to_vector(markers)))))


def read_table(
    file: str,
    *,
    sep: str = ",",
    dec: str = ".",
    na_strings: str | Collection[str] = "NA",
    check_names: bool = True,
    strings_as_factors: bool = False,
    skip: int = 0,
    encoding: str = "utf-8",
    comment_char: str = "",
) -> pd.DataFrame:
    """Read a file with a header as base R's `read.csv` does. `sep=""` means white space."""
    with _report_errors(file) as path:
        text = _read_text(path, encoding, skip)
        if sep and comment_char and "'" in text:
            raise DataError("read.table() would read its apostrophes as quotes. Use read.csv().")
        header, cells = (
            _split_fields(text, sep, comment=comment_char or None)
            if sep
            else _split_on_white_space(text)
        )
        has_row_names = (cells.iloc[:4, -1] != "").any()  # R counts the fields of five lines.
        cells = cells.set_index(0).rename_axis(None) if has_row_names else _drop_extra_field(cells)
    names = [name.strip() for name in header]
    columns = [
        _convert_column(column, dec, _BASE)
        for _, column in _mask_missing(cells, na_strings).items()
    ]
    frame = _build_frame(columns, make_syntactic(names) if check_names else names)
    return convert_strings(frame) if strings_as_factors else frame


def _build_frame(columns: list[pd.Series], names: list[str]) -> pd.DataFrame:
    return pd.concat(columns, axis="columns").set_axis(names, axis="columns")


def _repair_names(header: list[str]) -> list[str]:
    """Append its position to each empty or repeated name, as the tidyverse does."""
    names = [name.strip() for name in header]
    return [
        name if name and names.count(name) == 1 else f"{name}...{position}"
        for position, name in enumerate(names, 1)
    ]


def _convert_dates(cells: pd.Series) -> pd.Series:
    """Convert ISO 8601 dates and date-times. Leave any other column unchanged."""
    if not isinstance(cells.dtype, pd.StringDtype):
        return cells
    present = cells.replace("", None).dropna()
    if not present.str.fullmatch(rf"{_DATE}([T ]{_TIME}(Z|[-+]\d\d:?\d\d)?)?").all():
        return cells
    has_time = not present.str.fullmatch(_DATE).all()
    return pd.to_datetime(cells, format="ISO8601", utc=has_time, errors="coerce")


def _guess_readr_column(cells: pd.Series, decimal: str) -> pd.Series:
    present, grouping_mark = cells.dropna(), "." if decimal == "," else ","
    if present.str.match(r"0\d").any() and not present.str.contains("[-/:]").any():
        return cells  # Leading zeros mark an identifier.
    if len(present) and present.str.fullmatch(_TIME).all():
        return pd.to_timedelta(cells.where(cells.str.count(":") == 2, cells + ":00"))
    if present.str.fullmatch(r"-?[\d.,]*\d").all():
        ungrouped = cells.str.replace(grouping_mark, "")
        if (values := _convert_column(ungrouped, decimal, _READR)) is not ungrouped:
            return values
    return _convert_dates(_convert_column(cells, decimal, _READR))


def _guess_separator(text: str) -> str:
    header = re.sub('"[^"]*"', "", text.lstrip().partition("\n")[0])
    separator = max(",\t|;", key=header.count)
    return " " if separator not in header and " " in header.strip() else separator


def read_delim(
    file: str,
    *,
    delim: str | None = None,
    decimal_mark: str = ".",
    na: str | Collection[str] = ("", "NA"),
    trim_ws: bool = False,
    skip: int = 0,
) -> pd.DataFrame:
    """Read a file with a header as readr's `read_delim` does."""
    with _report_errors(file) as path:
        text = _read_text(path, "utf-8", skip)
        header, cells = _split_fields(text, delim or _guess_separator(text))
        cells = _drop_extra_field(cells)
    if trim_ws:
        cells = cells.apply(lambda column: column.str.strip(" \t"))
    columns = [
        _guess_readr_column(column, decimal_mark) for _, column in _mask_missing(cells, na).items()
    ]
    return _build_frame(columns, _repair_names(header))


def read_csv(file: str, *, na: str | Collection[str] = ("", "NA"), skip: int = 0) -> pd.DataFrame:
    """Read a file with a header as readr's `read_csv` does."""
    return read_delim(file, delim=",", na=na, trim_ws=True, skip=skip)


def fread(
    file: str,
    *,
    sep: str | None = None,
    dec: str | None = None,
    na_strings: str | Collection[str] = "NA",
    skip: int = 0,
) -> pd.DataFrame:
    """Read a file with a header as data.table's `fread` does."""
    with _report_errors(file) as path:
        text = _read_text(path, "utf-8", skip)
        header, cells = _split_fields(text, sep := sep or _guess_separator(text))
        cells = _drop_extra_field(cells).apply(lambda column: column.str.strip(" "))
        if re.search(r'\n\s*\n\s*\S|"NA"', text):
            raise DataError('fread() of blank lines or a quoted "NA" is not supported.')
        if dec is None and sep != "," and cells.stack().str.fullmatch(r"-?\d+,\d+").any():
            raise DataError("it may have decimal commas, so fread() requires `dec`.")
    columns = [
        _convert_dates(_convert_column(column, dec or ".", _FREAD))
        for _, column in _mask_missing(cells, na_strings).items()
    ]
    return _build_frame(
        columns, [name.strip() or f"V{position}" for position, name in enumerate(header, 1)]
    )


def read_excel(
    path: str, *, sheet: str | int = 1, na: str | Collection[str] = "", skip: int = 0
) -> pd.DataFrame:
    """Read a worksheet with a header as readxl's `read_excel` does."""
    with _report_errors(path) as file, CalamineWorkbook.from_path(file) as workbook:
        name = sheet if isinstance(sheet, str) else workbook.sheet_names[int(sheet) - 1]
        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        cells = pd.DataFrame(worksheet.to_python(skip_empty_area=False)[int(skip) :], dtype=object)
        cells = cells.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
        rows, columns = np.nonzero((cells != "").to_numpy())
        cells = cells.iloc[rows.min() :, columns.min() :]
    body = cells.iloc[1:].reset_index(drop=True)
    markers = {"", *to_strings(to_vector(na))}
    typed_columns = [_convert_cells(column, markers) for _, column in body.items()]
    return _build_frame(typed_columns, _repair_names(list(to_strings(cells.iloc[0]))))


def _convert_cells(cells: pd.Series, missing_markers: Collection[str]) -> pd.Series:
    """Give a worksheet column the most general type among its cells."""
    strings = pd.Series(to_strings(cells), dtype=str)
    is_missing = strings.isin(missing_markers)
    match pd.api.types.infer_dtype(cells[~is_missing]):
        case "boolean" | "empty":
            return cells.mask(is_missing).astype("boolean")
        case "date" | "datetime" | "datetime64":
            return pd.to_datetime(cells.mask(is_missing), utc=True)
        case _ if all(isinstance(cell, int | float) for cell in cells[~is_missing]):
            return cells.mask(is_missing).astype(float)
    return strings.mask(is_missing)

"""`read_data`: validate the options, and dispatch on the file extension."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pandas as pd
lazy from pyarrow import feather, parquet

from formulastan.datafiles.dates import FIELD_ORDERS
from formulastan.datafiles.delimited import read_delimited
from formulastan.datafiles.labelled import LABELLED_SUFFIXES, read_labelled
from formulastan.datafiles.levels import mark_variant_spellings
from formulastan.datafiles.options import ReadOptions
from formulastan.datafiles.r_objects import RDATA_SUFFIXES, read_r_frame
from formulastan.datafiles.table import build_frame
from formulastan.datafiles.workbook import WORKBOOK_SUFFIXES, read_workbook
from formulastan.design.frames import as_frame
from formulastan.errors import (
    ArgumentError,
    DataError,
    FormulastanError,
    error_context,
    format_names,
)
from formulastan.validation import validate_call, validate_choice, validate_integer

_PARQUET_SUFFIXES = (".parquet", ".pq")
_GRID_OPTIONS = "numeric missing not_missing decimal min_year skip skip_footer"


@validate_call()
def read_data(
    path: str | os.PathLike[str],
    *,
    text: str | Collection[str] = (),
    numeric: str | Collection[str] = (),
    missing: str | Collection[str] = (),
    not_missing: str | Collection[str] = (),
    decimal: Literal[".", ","] | None = None,
    dates: Literal["day-first", "month-first", "year-first", "serial", "text"] | None = None,
    min_year: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip: int | None = None,
    skip_footer: int | None = None,
) -> pd.DataFrame:
    """Read a table from a text, Excel, Parquet, Feather, R, Stata, SPSS or SAS file.

    Parameters
    ----------
    path : str or path-like
        The file. Its extension selects the format; an unknown one means delimited text.
    text : str or collection of str, optional
        Columns to read as text, exactly as written.
    numeric : str or collection of str, optional
        Columns to read as numbers, although they are stored as text or have value labels.
    missing : str or collection of str, optional
        Cell texts or value labels that denote a missing value, besides the defaults such as "NA".
    not_missing : str or collection of str, optional
        Default markers of a missing value to read as text instead.
    decimal : {".", ","}, optional
        The decimal mark. By default it is inferred for each column.
    dates : {"day-first", "month-first", "year-first", "serial", "text"}, optional
        The field order of dates such as 01/02/24. "serial" converts date columns that hold
        numbers, and "text" leaves dates as written. By default the order is inferred.
    min_year : int, optional
        The first of the 100 years that a two-digit year may denote.
    separator : str, optional
        The character between cells. By default it is detected.
    encoding : str, optional
        The text encoding. Defaults to the one that the file records, or else to UTF-8.
    sheet : str, optional
        The sheet of a workbook, or the data frame of an RData file, if there are several.
    skip : int, optional
        The number of lines above the header. By default the header is detected.
    skip_footer : int, optional
        The number of rows to drop from the end. By default a row of totals is an error.

    Returns
    -------
    DataFrame of shape (row_count, column_count)
        A column with an ambiguous cell, such as a word among numbers, has dtype `object`, and
        raises `DataError` only when a model reads it. The contrasts of R factors are in
        `attrs["contrasts"]`.

    Raises
    ------
    DataError
        If the file is missing or corrupt, or its table cannot be located unambiguously.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "visits.csv")
    ...     _ = path.write_text("day;dose\\n31.01.2024;0,5")
    ...     read_data(path)
              day  dose
    0  2024-01-31   0.5
    """
    if not isinstance(path, str | os.PathLike):
        kind = type(path).__name__
        raise ArgumentError(f"read_data(): `path` must be a string or a Path; got {kind}.")
    if decimal is not None:
        validate_choice(decimal, [".", ","], "value of `decimal`")
    if dates is not None:
        validate_choice(dates, [*FIELD_ORDERS, "serial", "text"], "value of `dates`")
    options = ReadOptions(
        text=_convert_to_set(text),
        numeric=_convert_to_set(numeric),
        missing=_convert_to_set(missing),
        not_missing=_convert_to_set(not_missing),
        decimal=decimal,
        dates=dates,
        min_year=None if min_year is None else validate_integer("min_year", min_year, 1000, 9900),
        separator=separator,
        encoding=encoding,
        sheet=sheet,
        skip=None if skip is None else validate_integer("skip", skip, 0),
        skip_footer=None
        if skip_footer is None
        else validate_integer("skip_footer", skip_footer, 0),
    )
    if conflicts := options.text & options.numeric:
        raise ArgumentError(
            f"read_data(): `text` and `numeric` both list {format_names(conflicts)}."
        )
    with _translate_read_errors(path):
        frame = _read_frame(Path(path).expanduser(), options)
        for name in options.text | options.numeric:
            validate_choice(name, list(frame.columns), "column")
    return frame


def _read_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    suffix = path.suffix.lower()

    def reject_options_except(supported: str) -> None:
        # `dates` and `encoding` are harmless where the file leaves no doubt about them.
        allowed = ["text", "dates", "encoding", *supported.split()]
        for name, value in vars(options).items():
            if name not in allowed and value not in (None, frozenset()):
                raise ArgumentError(f"`{name}` does not apply to this format; got {value!r}.")

    if suffix in LABELLED_SUFFIXES:
        reject_options_except("numeric missing")
        return _process_text_columns(read_labelled(path, options), options)
    if suffix in (".rds", *RDATA_SUFFIXES):
        reject_options_except("sheet" if suffix in RDATA_SUFFIXES else "")
        return _process_text_columns(read_r_frame(path, options), options)
    if suffix in (*_PARQUET_SUFFIXES, ".feather", ".arrow"):
        reject_options_except("")
        return _process_text_columns(_read_arrow(path), options)
    if suffix in WORKBOOK_SUFFIXES:
        reject_options_except(f"{_GRID_OPTIONS} sheet")
        return build_frame(read_workbook(path, options), options)
    reject_options_except(f"{_GRID_OPTIONS} separator")
    return build_frame(read_delimited(path, options), options)


def _read_arrow(path: Path) -> pd.DataFrame:
    with path.open("rb") as stream:
        is_parquet = path.suffix.lower() in _PARQUET_SUFFIXES
        table = parquet.read_table(stream) if is_parquet else feather.read_table(stream)
    # Only pandas's own metadata restores an index and nullable dtypes.
    return table.to_pandas() if table.schema.pandas_metadata else as_frame(table)


def _convert_to_set(names: str | Collection[str]) -> frozenset[str]:
    return frozenset(map(str, names) if pd.api.types.is_list_like(names) else [str(names)])


def _process_text_columns(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Convert the columns in `options.text` of a typed file, and check its other text columns."""
    for position, (name, column) in enumerate(frame.items()):
        is_text = pd.api.types.infer_dtype(column) == "string"
        if name in options.text:
            if column.dtype == float:  # Codes are stored as floats, but 1 is not written 1.0.
                column = column.astype("str").str.removesuffix(".0")
            frame.isetitem(position, column.astype("str").where(column.notna()))
        elif is_text and name in options.numeric:
            raise DataError(f"`numeric` lists {name!r}, which is a string variable.")
        elif is_text:
            numbered = column.set_axis(pd.RangeIndex(1, len(column) + 1))
            checked_column = mark_variant_spellings(numbered, name, "row")
            frame.isetitem(position, checked_column.set_axis(frame.index))
    return frame


@contextmanager
def _translate_read_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Prefix errors with the path, and convert each library's own exceptions to `DataError`."""
    with error_context(None, f"Cannot read {os.fspath(path)!r}: "):
        try:
            yield
        except FormulastanError, Warning, MemoryError:
            raise
        except OSError as error:
            raise DataError(f"{error.strerror or error}.") from error
        except Exception as error:
            problem = "it is damaged, or its extension names another format."
            raise DataError(problem, hint=f"({type(error).__name__}: {error})") from error

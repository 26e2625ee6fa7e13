"""Read CSV, TSV and other delimited text, compressed or not, into a `Grid`."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from formulastan.datafiles.grid import Grid, Row, pad_rows, strip_cells
from formulastan.datafiles.options import ReadOptions
from formulastan.errors import ArgumentError, DataError, format_names

# Ties go to the earliest. The comma is last because it may be a decimal mark among the others.
_SEPARATORS = "\t;|,"
_SAMPLE_LINE_COUNT = 200
_SEPARATOR_DECLARATION = re.compile(r'"?sep=(.)"?[^\w\n]*\n')


def read_delimited(path: Path, options: ReadOptions) -> Grid:
    """Split the text in `path` into cells."""
    text = _read_text(path, options.encoding or "utf-8")
    separator, skipped_count = options.separator, options.skip or 0
    if declaration := _SEPARATOR_DECLARATION.match(text):
        separator, skipped_count = separator or declaration[1], max(skipped_count, 1)
    if skipped_count:
        text = "".join(text.split("\n", skipped_count)[skipped_count:])
    separator = separator or _detect_separator(text)
    if not isinstance(separator, str) or len(separator) != 1 or separator in '"\n':
        raise ArgumentError(f"`separator` must be one character, not a quote; got {separator!r}.")

    first_line = skipped_count + 1
    cells, widths = _split_rectangular(text, separator, first_line) or pad_rows(
        dict(_split_records(text, separator, first_line))
    )
    last_record = text[-10_000:].rstrip().rpartition("\n")[2].strip(" ") + "\n"
    last_cells = _compile_cell_pattern(separator).finditer(last_record)
    quoted = frozenset(index for index, cell in enumerate(last_cells) if cell["quoted"] is not None)
    return Grid(*strip_cells(cells, widths), separator, quoted)


def _read_text(path: Path, encoding: str) -> str:
    """Return the decoded content, with every line terminated by a line feed."""
    content = _DECOMPRESSORS.get(path.suffix.lower(), bytes)(path.read_bytes())
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ArgumentError(f"`encoding` must name a text encoding; got {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        hint = (
            "Set `encoding`: Excel saves CSV as windows-1252 in Western Europe and America, and "
            "Unicode Text as utf-16. A binary format needs its own file extension."
        )
        raise DataError(f"line {line} is not {encoding} text.", hint=hint) from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def _extract_zip_member(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise DataError(f"it must hold one file, and has {len(names)}: {format_names(names)}.")
        return archive.read(names[0])


_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zip": _extract_zip_member,
}


def _split_rectangular(
    text: str, separator: str, first_line: int
) -> tuple[pd.DataFrame, pd.Series] | None:
    """Split with Arrow, or return None unless records are equally wide single RFC 4180 lines."""
    if separator == " " or not separator.isascii():
        return None
    content = pa.scalar(text, pa.large_string())
    escaped = rf"\x{ord(separator):02x}"
    strict_syntax = rf'^(?:(?:"(?:[^"\n]|"")*"|[^"\n{escaped}]*)[\n{escaped}])*$'
    if '"' in text and not pc.match_substring_regex(content, strict_syntax).as_py():
        return None
    max_width = text.count(separator, 0, text.find("\n")) + 1
    try:
        table = pyarrow.csv.read_csv(
            content.as_buffer(),
            pyarrow.csv.ReadOptions(
                autogenerate_column_names=True, use_threads=False, block_size=2**26
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={f"f{index}": pa.large_string() for index in range(max_width)},
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = pd.RangeIndex(first_line, first_line + table.num_rows)
    columns = {index: pd.array(column, "str") for index, column in enumerate(table.columns)}
    return pd.DataFrame(columns, lines), pd.Series(table.num_columns, lines)


def _compile_cell_pattern(separator: str) -> re.Pattern[str]:
    """Match one cell and its terminator.

    A cell is quoted only if its closing quote ends it; otherwise its quotes are literal. The `csv`
    module either rejects such a cell or deletes its quotes, and limits the length of a cell.
    """
    escaped = re.escape(separator)
    return re.compile(
        r' *(?:"(?P<quoted>(?:[^"]++|"")*+)"|"(?P<backslashed>(?:[^"\\\n]|\\.)*+)"'
        rf"|(?P<literal>[^\n{escaped}]*)) *(?P<terminator>[\n{escaped}])"
    )


def _split_records(text: str, separator: str, first_line: int) -> Iterator[Row]:
    """Split records of any width, which may span lines or contain literal quotes."""
    pattern, line, start = _compile_cell_pattern(separator), first_line, 0
    while start < len(text):
        end = text.index("\n", start) + 1
        if '"' not in (record := text[start : end - 1]) and separator != " ":
            cells = record.split(separator)
        else:
            cells = []
            for match in pattern.finditer(text, start):
                cells.append(_unquote_cell(match, separator, line))
                if match["terminator"] == "\n":
                    end = match.end()
                    break
        yield Row(line, cells)
        line, start = line + text.count("\n", start, end), end


def _unquote_cell(match: re.Match[str], separator: str, line: int) -> str:
    if match["quoted"] is not None:
        return match["quoted"].replace('""', '"')
    if match["backslashed"] is not None:  # The default of R's write.table.
        return match["backslashed"].replace('\\"', '"')
    cell = match["literal"]
    # Most writers of tab-separated text do not quote at all.
    if separator != "\t" and cell.startswith('"') and cell.count('"') % 2:
        hint = 'A quoted cell ends at its closing quote, and a quote inside it is written "".'
        raise DataError(f"the cell {cell[:40]!r} in line {line} has an unclosed quote.", hint=hint)
    return cell


def _detect_separator(text: str) -> str:
    """Return the separator that gives the most lines an equal width.

    `csv.Sniffer` is misled by titles and decimal commas.
    """
    lines = islice(re.finditer(r"(?m)^.*\S.*", text), _SAMPLE_LINE_COUNT)
    sample = [re.sub(r'"(?:[^"]|"")*"', '""', line[0]) for line in lines]

    def count_consistent_lines(separator: str | None) -> int:
        widths = Counter(len(line.split(separator)) for line in sample)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=count_consistent_lines)
    best_count = count_consistent_lines(best)
    if (
        count_consistent_lines(None) > best_count
        and " " in sample[0].strip()
        and best not in sample[0]
        and (sample[0].startswith('"') or not best_count)
    ):
        return " "
    return best if best_count else ","

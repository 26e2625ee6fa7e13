"""Find the header row among the titles and notes at the top of a `Grid`."""

from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise

from formulastan.datafiles.dates import split_date
from formulastan.datafiles.grid import Row
from formulastan.datafiles.numbers import looks_numeric, parse_number
from formulastan.errors import DataError

_MAX_PREAMBLE_ROWS = 30
_YEARS = range(1800, 2200)


class _Sample:
    """The first rows of a grid, with the type of each column inferred from their lower half."""

    def __init__(self, rows: list[Row], missing_markers: Collection[str]) -> None:
        self.rows, self.missing_markers = rows, {"", *missing_markers}
        body = rows[len(rows) // 2 :]
        columns: dict[int, list[str]] = {}
        for row in body:
            for index in _get_filled_columns(row):
                columns.setdefault(index, []).append(row.cells[index])
        self.used_columns = sorted(
            index for index, cells in columns.items() if 2 * len(cells) >= len(body)
        )
        self.value_types: dict[int, str] = {}
        """The type of each column that holds mostly numbers or mostly dates."""
        self.has_repeated_text = False
        for index, cells in columns.items():
            types = Counter(_classify_cell(cell) for cell in cells if cell not in missing_markers)
            if types and (cell_type := types.most_common(1)[0][0]) != "text":
                self.value_types[index] = cell_type
            elif types and 2 * len(set(cells)) <= len(cells):
                self.has_repeated_text = True

    def is_complete(self, position: int) -> bool:
        """Return whether the row fills the used columns, except one of unnamed row labels."""
        required = self.used_columns[1:] or self.used_columns
        return _get_filled_columns(self.rows[position]) >= set(required)

    def has_values(self, position: int) -> bool:
        """Return whether the row has a number or a date in a column of that type."""
        cells = enumerate(self.rows[position].cells)
        return any(_classify_cell(cell) == self.value_types.get(index) for index, cell in cells)

    def has_repeated_cell(self, position: int) -> bool:
        """Return whether a text cell of the row occurs again below it, in a different row."""
        cells = self.rows[position].cells
        return any(
            cell == other and cell and _classify_cell(cell) == "text"
            for row in self.rows[position + 1 :]
            if row.cells != cells
            for cell, other in zip(cells, row.cells, strict=False)
        )

    def is_data(self, position: int) -> bool:
        """Return whether the row is more like an observation than like column names."""
        cells = self.rows[position].cells
        return (
            self.has_values(position)
            or any(cell and cell in self.missing_markers for cell in cells)
            or self.has_repeated_cell(position)
        )

    def is_after_blank_lines(self, position: int) -> bool:
        """Return whether blank lines precede the row, and fewer of them follow it."""
        lines = [row.line for row in self.rows[position - 1 : position + 2]]
        return len(lines) == 3 and lines[1] - lines[0] > lines[2] - lines[1]


def find_header(rows: list[Row], missing_markers: Collection[str]) -> int:
    """Return the position of the header in `rows`, or raise `DataError` if it is ambiguous."""
    sample = _Sample(rows, missing_markers)
    complete = [position for position in range(len(rows)) if sample.is_complete(position)]
    header = _find_first_candidate(sample, complete[0] if complete else 0)
    has_data_above, alternative = False, None
    for position in complete:
        if not header < position < min(header + _MAX_PREAMBLE_ROWS, len(rows) - 1):
            continue
        is_after_blank_lines = sample.is_after_blank_lines(position)
        is_named = not sample.is_data(position) or _has_year_names(sample, position)
        if not is_named:
            has_data_above = True
        elif rows[position].cells == rows[header].cells:
            continue
        elif not sample.value_types:
            if is_after_blank_lines and sample.has_repeated_text:
                alternative = position
        elif not has_data_above and (
            is_after_blank_lines or rows[header].cells[0].startswith("# ")
        ):
            header, alternative = position, None
        elif is_after_blank_lines or not has_data_above:
            alternative = position
    if alternative is not None:
        raise _build_ambiguity_error(rows[header], rows[alternative])
    return header


def _find_first_candidate(sample: _Sample, first_complete: int) -> int:
    """Return `first_complete`, or a row above it that leaves some columns unnamed."""
    row = sample.rows[first_complete]
    if not sample.is_data(first_complete) or _has_year_names(sample, first_complete):
        return first_complete
    has_numbered_names = len(_get_numbered_names(sample, first_complete)) > 1
    for position in reversed(range(first_complete)):
        above = sample.rows[position]
        filled = _get_filled_columns(above)
        if not sample.has_values(position) and 2 * len(filled) >= len(sample.used_columns):
            if has_numbered_names and filled == set(range(len(filled))):
                raise _build_ambiguity_error(above, row)
            return position
    if sample.has_values(first_complete) and not has_numbered_names:
        raise DataError(
            f"it has no header: line {row.line} holds values: {row.cells[:8]}.",
            hint=f"Add a line of names. If these are the names, set `skip` to {row.line - 1}.",
        )
    return first_complete


def _get_numbered_names(sample: _Sample, position: int) -> list[float]:
    """Return the numbers in a row such as `id,1,2,3`, or none if the row is not of that form."""
    cells = [cell for cell in sample.rows[position].cells if cell]
    numbers = [number for cell in cells if (number := parse_number(cell)) is not None]
    is_sequence = all(map(float.is_integer, numbers)) and all(a < b for a, b in pairwise(numbers))
    is_names = is_sequence and len(numbers) < len(cells) and not sample.has_repeated_cell(position)
    return numbers if is_names else []


def _has_year_names(sample: _Sample, position: int) -> bool:
    """Return whether the row is like `country,2019,2020`, and the rows around it hold no years."""
    years = _get_numbered_names(sample, position)
    if not years or not all(year in _YEARS for year in years):
        return False
    row = sample.rows[position]
    indices = [index for index, cell in enumerate(row.cells) if parse_number(cell) is not None]
    below = [
        parse_number(other.cells[index])
        for other in sample.rows[position + 1 :]
        for index in indices
        if index < len(other.cells)
    ]
    is_unlike_data = not any(number and _YEARS[0] / 2 < number < 2 * _YEARS[-1] for number in below)
    return len(years) > 1 and is_unlike_data if position else len(years) > 1 or is_unlike_data


def _get_filled_columns(row: Row) -> set[int]:
    return {index for index, cell in enumerate(row.cells) if cell}


@lru_cache(maxsize=4096)
def _classify_cell(cell: str) -> str:
    if split_date(cell):
        return "date"
    return "number" if looks_numeric(cell) else "text"


def _build_ambiguity_error(upper: Row, lower: Row) -> DataError:
    return DataError(
        f"the header is ambiguous: it may be line {upper.line}, {upper.cells[:8]}, or line "
        f"{lower.line}, {lower.cells[:8]}.",
        hint=f"Set `skip` to {upper.line - 1} for the first, or {lower.line - 1} for the second.",
    )

"""Normalize dates to ISO 8601 text, so that a day is one level and levels sort by time."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from typing import NamedTuple

import pandas as pd

from formulastan.datafiles.ambiguity import mark_ambiguous
from formulastan.datafiles.options import ReadOptions

FIELD_ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
_MONTH_NAMES = (
    "january february march april may june july august september october november december".split()
)
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)
}
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    r"(?P<date>\d{1,4}(?P<separator>[-/.]) ?\d\d?(?P=separator) ?\d{1,4}"
    r"|\d{1,4}(?:st|nd|rd|th)?[-/. ]*[a-z]{3,9}[-/., ]*\d{1,4}"
    r"|[a-z]{3,9}[-/. ]+\d\d?(?:st|nd|rd|th)?[-/., ]+\d{2,4})"
    r"(?:(?:[t:]|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d+)?)?"
    r" ?(?P<meridiem>[ap]m)? ?(?P<zone>z|utc|[-+]\d\d:?\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
_ISO_PATTERN = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:[0-9]{2}:[0-9]{2})?"
_CANDIDATE_PATTERN = r"[0-9][-/. A-Za-z,]+[0-9]"
# Spreadsheets count days from this date. The accepted serial numbers span 1927 to 2064.
_SERIAL_EPOCH = date(1899, 12, 30)
_SERIAL_RANGE = range(10_000, 60_000)
_POSIX_MIN_YEAR = 1969
_DATE_WORD = re.compile(r"(?<!\bto )\b(date|datum|fecha|dob|birthdate|birthday)\b")
_BIRTH_WORD = re.compile(r"\b(dob|born|birth|geburt|nacimiento|naissance)")


class DateFields(NamedTuple):
    """The parts of a written date, before their order and the century are known."""

    fields: tuple[str, ...]
    order: str | None
    """The order of `fields`, such as "dmy", if the spelling determines it."""
    separator: str | None
    time_suffix: str
    """The normalized time of day with a leading space, or empty for midnight."""


def split_date(cell: str) -> DateFields | None:
    """Return the parts of `cell`, or None if it is not spelled like a date."""
    if not (match := _DATE.fullmatch(cell)):
        return None
    fields = re.findall(
        r"\d+|[a-z]{3,}", re.sub(r"(?<=\d)(st|nd|rd|th)", " ", match["date"].lower())
    )
    order = "ymd" if len(fields[0]) == 4 else None
    if not match["separator"]:
        index = 0 if fields[0].isalpha() else 1
        if fields[index] not in _MONTH_NUMBERS:
            return None
        order = "mdy" if index == 0 else order or "dmy"
        fields[index] = str(_MONTH_NUMBERS[fields[index]])
    if order != "ymd" and len(fields[2]) not in (2, 4):
        return None
    try:
        return DateFields(tuple(fields), order, match["separator"], _format_time(match))
    except ValueError:
        return None


def _format_time(match: re.Match[str]) -> str:
    hour, minute, second = (int(match[field] or 0) for field in ("hour", "minute", "second"))
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].lower() == "pm")
    fraction = (match["fraction"] or "").rstrip("0").rstrip(".")
    zone = re.sub(r"(?i)z|utc|[-+]00:?00", "", match["zone"] or "")
    return f" {time(hour, minute, second)}{fraction}{zone}".removesuffix(" 00:00:00")


def parse_date_column(
    counts: pd.Series, cells: pd.Series, name: str, options: ReadOptions
) -> pd.Series | None:
    """Return `cells` with their dates normalized, or None unless at least half are dates.

    `counts` is the frequency of each distinct cell. Cells that are not dates stay as written.
    """
    distinct = counts.index[counts.index.str.contains(_CANDIDATE_PATTERN)]
    if distinct.empty:
        return None
    is_normalized = distinct.str.fullmatch(_ISO_PATTERN) & ~distinct.str.endswith(" 00:00:00")
    dates = {
        cell: parts for cell in distinct[~is_normalized].tolist() if (parts := split_date(cell))
    }
    if not _has_date_name(name):
        dates = _exclude_version_numbers(dates)
    date_counts = counts[
        counts.index.isin(list(dates)) | counts.index.isin(distinct[is_normalized])
    ]
    is_majority = 2 * len(date_counts) >= len(counts) or 2 * date_counts.sum() >= counts.sum()
    if date_counts.empty or not (is_majority or _has_date_name(name)):
        return None

    numbers = counts.index[counts.index.str.fullmatch("[0-9]{5}|[0-9]{8}")]
    normalized = {cell: _convert_date_number(int(cell)) or cell for cell in numbers}
    alternatives: dict[str, str] = {}
    # A date with periods is day-first unless that is impossible, whatever the others are.
    for has_periods in (True, False):
        group = {
            cell: parts for cell, parts in dates.items() if (parts.separator == ".") == has_periods
        }
        first, *others = _list_interpretations(group, has_periods, options)
        normalized |= first
        for other in others:
            alternatives |= {cell: other[cell] for cell in other if first.get(cell) != other[cell]}
    values = cells.map(normalized).fillna(cells).astype("str") if normalized else cells

    def describe_cell(cell: str, line: int) -> str:
        prefix = f"The column {name!r} holds dates, and {cell!r} in line {line}"
        if cell not in alternatives:
            year = normalized[cell][2:4]
            return f"{prefix} has an ambiguous century: it may be in 19{year} or 20{year}."
        if cell not in normalized:
            return f"{prefix} has its day and month in another order than expected."
        return f"{prefix} may be {normalized[cell]} or {alternatives[cell]}."

    if alternatives:
        hint = "Set `dates` to 'day-first', 'month-first' or 'year-first'."
        return mark_ambiguous(values, cells[cells.isin(alternatives)], describe_cell, hint)
    if options.min_year is not None:
        return values
    ambiguous = _find_ambiguous_centuries(dates, normalized, name)
    hint = "Set `min_year` to the first of the 100 years that the dates may be in, such as 1930."
    return mark_ambiguous(values, cells[cells.isin(ambiguous)], describe_cell, hint)


def _exclude_version_numbers(dates: dict[str, DateFields]) -> dict[str, DateFields]:
    """Drop cells such as 1.2.10 and 1-2-10, unless one of them has all six digits of a date."""
    version_candidates = {
        cell for cell, parts in dates.items() if not parts.order and parts.separator != "/"
    }
    if any(len("".join(dates[cell].fields)) >= 6 for cell in version_candidates):
        return dates
    return {cell: parts for cell, parts in dates.items() if cell not in version_candidates}


def _find_ambiguous_centuries(
    dates: Mapping[str, DateFields], normalized: Mapping[str, str], name: str
) -> list[str]:
    """Return the cells whose two-digit year, in the 2000s, is in the future or a year of birth."""
    min_ambiguous_year = 2000 if _BIRTH_WORD.search(_split_words(name)) else date.today().year + 1
    return [
        cell
        for cell, parts in dates.items()
        if cell in normalized
        and max(map(len, parts.fields)) < 4
        and int(normalized[cell][:4]) >= min_ambiguous_year
    ]


def _list_interpretations(
    dates: Mapping[str, DateFields], has_periods: bool, options: ReadOptions
) -> list[dict[str, str]]:
    """Return the normalized `dates` under each field order that the column does not rule out."""

    def interpret_dates(order: str) -> dict[str, str]:
        normalized = {}
        for cell, parts in dates.items():
            with suppress(ValueError):
                normalized[cell] = _format_date(parts, order, options.min_year or _POSIX_MIN_YEAR)
        return normalized

    def compute_span(normalized: dict[str, str]) -> timedelta:
        days = [date.fromisoformat(text[:10]) for text in normalized.values()] or [date.min]
        return max(days) - min(days)

    interpretations = {name: interpret_dates(order) for name, order in FIELD_ORDERS.items()}
    day_first, month_first, year_first = interpretations.values()
    candidates = [day_first, month_first]
    valid = day_first.keys() | month_first.keys()
    if options.dates in interpretations:
        requested = interpretations[options.dates]
        conflicting_dates = {
            cell: text for cell, text in (month_first | day_first).items() if cell not in requested
        }
        is_european = has_periods and day_first.keys() == valid
        return [day_first] if conflicting_dates and is_european else [requested, conflicting_dates]
    candidates = [
        interpretation for interpretation in candidates if interpretation.keys() == valid
    ] or sorted(candidates, key=len, reverse=True)
    if has_periods and day_first.keys() == valid:
        candidates = [day_first]
    # A two-digit year rarely comes first, so that order counts only if it fits the dates better.
    if year_first.keys() >= valid and compute_span(year_first) < min(map(compute_span, candidates)):
        candidates.append(year_first)
    return candidates


def _format_date(parts: DateFields, order: str, min_year: int) -> str:
    fields = dict(zip(parts.order or order, parts.fields, strict=True))
    year = int(fields["y"])
    if len(fields["y"]) == 2:
        year = min_year + (year - min_year) % 100
    elif len(fields["y"]) != 4:
        raise ValueError(f"{fields['y']!r} is not a year.")
    return f"{date(year, int(fields['m']), int(fields['d']))}{parts.time_suffix}"


def convert_date_numbers(values: pd.Series, name: str, options: ReadOptions) -> pd.Series:
    """Handle a numeric column that is named like a date and holds serial numbers or YYYYMMDD.

    Such a column is ambiguous: numbers get one slope, and dates get one effect per day.
    """
    if values.dtype != float or options.dates not in (None, "serial") or not _has_date_name(name):
        return values
    dates = values.map({number: _convert_date_number(number) for number in values.unique()})
    if dates.hasnans:
        return values
    if options.dates == "serial":
        return dates
    return mark_ambiguous(
        values,
        values.astype("int64").astype("str"),
        lambda cell, line: (
            f"The column {name!r} may hold dates stored as numbers: {cell} in line {line} "
            f"would be {dates[line]}."
        ),
        "Set `dates` to 'serial' if so, or list the column in `numeric` to keep the numbers.",
    )


def _convert_date_number(number: float) -> str | None:
    """Return the date that a spreadsheet's serial number or a YYYYMMDD number denotes."""
    if number.is_integer() and int(number) in _SERIAL_RANGE:
        return str(_SERIAL_EPOCH + timedelta(days=number))
    if number.is_integer() and 18_000_000 < number < 22_000_000:
        with suppress(ValueError):
            return str(date.fromisoformat(str(int(number))))
    return None


def _has_date_name(name: str) -> bool:
    """Match `visit_date` and `StartDate`, but neither `updates` nor `sales to date`."""
    return bool(_DATE_WORD.search(_split_words(name)))


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()

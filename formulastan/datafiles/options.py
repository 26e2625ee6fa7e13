"""The validated arguments of `read_data`."""

from dataclasses import dataclass

DEFAULT_MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"])


@dataclass(frozen=True)
class ReadOptions:
    """See `read_data`. Here `missing` is only what the caller added to `DEFAULT_MISSING`."""

    text: frozenset[str]
    numeric: frozenset[str]
    missing: frozenset[str]
    not_missing: frozenset[str]
    decimal: str | None
    dates: str | None
    min_year: int | None
    separator: str | None
    encoding: str | None
    sheet: str | None
    skip: int | None
    skip_footer: int | None

    @property
    def missing_markers(self) -> frozenset[str]:
        """Every cell text that denotes a missing value."""
        return (DEFAULT_MISSING | self.missing) - self.not_missing

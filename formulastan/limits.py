"""Size limits that several modules share. docs/limits.md lists all limits."""

from dataclasses import dataclass

from formulastan.errors import DataError

MAX_CELLS = 250_000_000


@dataclass(frozen=True)
class Limits:
    """The checks of `build_model` that a caller can relax, as for a model that was once fitted."""

    max_operators: int = 20_000
    max_terms_with_repeats: int = 1_000_000
    max_levels: int = 5_000
    max_correlated: int = 500
    """The dimension of an estimated correlation matrix. Each pair has a name and draws."""
    max_group_effects: int = 20_000_000
    allow_ambiguous_groups: bool = False
    """Whether two groups, or two levels in `mm()`, may have the same name."""


DEFAULT_LIMITS = Limits()


def check_matrix_size(row_count: int, column_count: int, hint: str) -> None:
    """Raise `DataError` if a matrix of this shape would exceed `MAX_CELLS`."""
    if row_count * column_count > MAX_CELLS:
        size = f"{column_count:,} columns of {row_count:,} rows"
        raise DataError(f"This needs {size}. The limit is {MAX_CELLS:,} numbers.", hint=hint)

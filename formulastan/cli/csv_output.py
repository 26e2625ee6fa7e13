"""Format a table as CSV in which a spreadsheet evaluates no cell."""

import csv
import re
import unicodedata

import pandas as pd

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# A spreadsheet may split at these too, depending on its locale.
_OTHER_SEPARATORS = re.compile("[;\t]")


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV with one header line, and with its index as the first columns."""
    # Hierarchical names are joined as in R: Estimate.y.
    names = [
        ".".join(map(str, reversed(name))) if isinstance(name, tuple) else name for name in table
    ]
    table = table.set_axis(names, axis="columns").reset_index(
        names=[name or "row" for name in table.index.names], allow_duplicates=True
    )
    table = table.rename(columns=_escape_formula)
    texts = list(table.columns)
    for position, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            table.isetitem(position, column.astype(object).map(_escape_formula))
            texts += column.tolist()
    has_separators = any(_OTHER_SEPARATORS.search(str(text)) for text in texts)
    quoting = csv.QUOTE_NONNUMERIC if has_separators else csv.QUOTE_MINIMAL
    return str(table.to_csv(index=False, lineterminator="\n", quoting=quoting))


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would read as a formula."""
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    is_formula = unicodedata.normalize("NFKC", cell).lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell

"""Detect text values that are probably variant spellings of one level."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from formulastan.datafiles.ambiguity import mark_ambiguous


def mark_variant_spellings(cells: pd.Series, name: str, row_unit: str) -> pd.Series:
    """Mark each less frequent spelling of a level. `row_unit` names the index in messages."""
    distinct = pd.Index(cells.unique(), dtype="str")
    keys = _normalize_levels(distinct)
    if keys.equals(distinct.array) or len(keys.unique()) == len(distinct):
        return cells
    levels = cells.value_counts().index.astype("str")
    keys = pd.Series(_normalize_levels(levels), levels, dtype="str")
    is_variant = keys.duplicated()
    most_frequent = dict(zip(keys[~is_variant], levels[~is_variant], strict=True))
    return mark_ambiguous(
        cells,
        cells[cells.isin(levels[is_variant])],
        lambda cell, row: (
            f"The column {name!r} has both {most_frequent[keys[cell]]!r} and {cell!r}, "
            f"in {row_unit} {row}."
        ),
        "Use one spelling, or list the column in `text` if they are different levels.",
    )


def _normalize_levels(levels: pd.Index) -> pd.api.extensions.ExtensionArray:
    """Remove differences in case, spacing, invisible characters and final periods."""
    keys = pa.array(levels)
    if not pc.all(pc.ascii_is_alnum(keys), min_count=0).as_py():
        keys = pc.replace_substring_regex(pc.utf8_normalize(keys, "NFKD"), r"\p{Cf}", "")
        keys = pc.binary_join(
            pc.utf8_split_whitespace(pc.utf8_trim_whitespace(keys)), pa.scalar(" ", keys.type)
        )
    return pd.array(pc.utf8_rtrim(pc.utf8_lower(keys), "."), "str")

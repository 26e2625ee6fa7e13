"""Factor levels: labels, collation order and integer codes."""

import unicodedata
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Indices
from formulastan.design.frames import reject_rows
from formulastan.errors import DataError, suggest_name
from formulastan.formula.syntax import Node, format_r_number
from formulastan.limits import DEFAULT_LIMITS

UNKNOWN_LEVEL = "(unknown\N{NO-BREAK SPACE}level)"
"""The placeholder for a missing group level in new data, chosen not to match a real level."""

# The Unicode collation order of ASCII's symbols, which all precede digits and letters.
_SYMBOLS = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_RANKS = {ord(symbol): rank for rank, symbol in enumerate(_SYMBOLS)}
# Letters that Unicode collates with their base letters, although it does not decompose them.
_RANKS_AND_LETTERS = _RANKS | str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"})


def get_collation_key(text: str) -> tuple[str, str, str]:
    """Return the sort key of R's English locale: by letter, then accent, then lower case first."""
    accented = unicodedata.normalize("NFD", text.casefold())
    letters = accented if text.isascii() else "".join(filterfalse(unicodedata.combining, accented))
    return letters.translate(_RANKS_AND_LETTERS), accented, text.swapcase()


def format_level(value: Any) -> str:
    """Return the level label of `value`. 3, 3.0 and "3" are equal, so new data's dtype is free."""
    if isinstance(value, (bool, np.bool_)):  # A tuple avoids building a union type per call.
        return str(value).upper()
    if isinstance(value, (float, np.floating)):
        return str(int(value)) if float(value).is_integer() else format_r_number(float(value))
    return str(value)


def as_factor(values: Any, drop_unused: bool = True) -> pd.Categorical:
    """Convert to a factor with text labels. Numbers sort by value; categories keep their order."""
    factor = pd.Categorical(values)
    if not isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        if pd.api.types.infer_dtype(factor.categories) == "string":
            factor = factor.reorder_categories(sorted(factor.categories, key=get_collation_key))
    elif drop_unused:
        factor = factor.remove_unused_categories()
    if factor.categories.dtype == "str":  # Fast paths, for factors with millions of levels.
        return factor
    if pd.api.types.is_integer_dtype(factor.categories):
        return factor.rename_categories(factor.categories.astype(str))
    label_codes, labels = pd.factorize(
        np.array([*map(format_level, factor.categories.tolist())], dtype=object)
    )
    return pd.Categorical.from_codes(
        np.append(label_codes, -1)[factor.codes], labels, factor.ordered
    )


def check_level_count(
    values: Any,
    source: Node,
    drop_unused: bool = True,
    max_count: int = DEFAULT_LIMITS.max_levels,
    hint: str = "",
) -> None:
    """Raise if `values` has over `max_count` levels. Counting is much faster than `as_factor`."""
    counts_unused = isinstance(values.dtype, pd.CategoricalDtype) and not drop_unused
    count = len(values.dtype.categories if counts_unused else pd.unique(values))
    if count > max_count:
        message = f"{str(source)!r} has {count:,} levels. The limit here is {max_count:,}."
        raise DataError(message, source.span, hint or "Each would have parameters of its own.")


def compute_level_codes(
    values: Any, levels: Sequence[str], frame: pd.DataFrame, source: Node
) -> Indices:
    """Return each row's zero-based index in `levels`. Raise `DataError` for an unknown level."""
    inverse_indices, unique_values = pd.factorize(values, use_na_sentinel=False)
    labels = np.array([format_level(value) for value in unique_values], dtype=object)
    codes: Indices = pd.Index(levels, dtype=object).get_indexer(labels)[inverse_indices]
    if (unseen := codes < 0).any():
        problem = f"{str(source)!r} has a level that the model does not know"
        hint = suggest_name(labels[inverse_indices[unseen][0]], levels)
        reject_rows(frame, unseen, labels[inverse_indices], problem, source.span, hint)
    return codes

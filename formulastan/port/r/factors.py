"""Factors, their levels and their contrasts."""

from typing import Any

import numpy as np
import pandas as pd

from formulastan.design.contrasts import DEFAULT_CONTRASTS, build_contrast_matrix
from formulastan.design.levels import get_collation_key
from formulastan.errors import DataError, warn
from formulastan.port.r.attributes import copy_contrasts, set_contrasts
from formulastan.port.r.statistics import mean
from formulastan.port.r.vectors import (
    as_vector,
    c,
    elementwise,
    is_factor,
    is_scalar,
    is_text,
    length,
    numbers,
    parse_number,
    to_codes,
    to_strings,
    to_vector,
)
from formulastan.validation import validate_choice, validate_integer


def _to_factor(x: Any) -> Any:
    """Convert `x` to a factor with sorted levels. A factor keeps its unused levels."""
    if is_factor(values := to_vector(x)):
        return values
    codes, distinct = pd.factorize(values, sort=True)
    labels = to_strings(distinct)
    levels = sorted(labels, key=get_collation_key) if is_text(values) else dict.fromkeys(labels)
    return pd.Categorical(np.append(labels, [None])[codes], pd.Index(list(levels), dtype=str))


def as_factor(x: Any) -> Any:
    return copy_contrasts(x, _to_factor(x))


def factor(x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = None) -> Any:
    result = _to_factor(x).remove_unused_categories()
    if levels is not None:
        names = to_strings(to_vector(levels))
        result = result.set_categories(names[~pd.isna(names)])
    if labels is not None:
        level_count = len(result.categories)
        numbered = [
            f"{to_strings(to_vector(labels))[0]}{index + 1}" for index in range(level_count)
        ]
        result = with_levels(result, numbered if length(labels) == 1 < level_count else labels)
    return result if ordered is None else result.set_categories(result.categories, bool(ordered))


def ordered(x: Any, levels: Any = None, labels: Any = None) -> Any:
    return factor(x, levels, labels, ordered=True)


def as_ordered(x: Any) -> Any:
    return x if getattr(to_vector(x), "ordered", False) else ordered(x)


def levels(x: Any) -> list[str] | None:
    values = to_vector(x)
    return list(values.categories) if isinstance(values, pd.Categorical) else None


def nlevels(x: Any) -> int:
    return len(levels(x) or ())


def with_levels(x: Any, value: Any) -> Any:
    """Compute `levels(x) <- value` on a copy. Levels with the same new name are merged."""
    if (old_levels := levels(x)) is None or isinstance(value, dict):
        raise DataError("levels(x) <- value: `x` must be a factor, and `value` an unnamed vector.")
    if length(value) < len(old_levels):
        raise DataError(
            f"levels(x) <- value: got {length(value)} names for {len(old_levels)} levels."
        )
    values, (codes, names) = to_vector(x), pd.factorize(to_strings(to_vector(value)))
    result = pd.Categorical.from_codes(np.append(codes, -1)[values.codes], names, values.ordered)
    return copy_contrasts(x, result)


def relevel(x: Any, ref: Any) -> Any:
    if (level_names := levels(x)) is None or to_vector(x).ordered:
        raise DataError("relevel(): `x` must be an unordered factor.")
    if not isinstance(ref, str):
        ref = level_names[validate_integer("ref", ref, maximum=len(level_names)) - 1]
    return fct_relevel(to_vector(x), ref)


def fct_relevel(f: Any, *first: Any) -> Any:
    values = _to_factor(f)
    leading_levels = [validate_choice(name, values.categories, "level") for name in c(*first)]
    return copy_contrasts(
        f, values.reorder_categories([*leading_levels, *values.categories.drop(leading_levels)])
    )


def fct_rev(f: Any) -> Any:
    values = _to_factor(f)
    return copy_contrasts(f, values.reorder_categories(values.categories[::-1]))


def fct_inorder(f: Any) -> Any:
    return fct_relevel(f, list(pd.unique(_to_factor(f).dropna())))


def reorder(x: Any, X: Any) -> Any:
    """Sort the levels of `x` by the mean of `X` within each level."""
    values = _to_factor(x)
    means = pd.Series(numbers(X)).groupby(values, observed=False).agg(mean)
    return values.reorder_categories(list(means.sort_values(kind="stable").index))


def droplevels(x: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        return factor(x)
    factors = {name: factor(x[name]) for name in x.select_dtypes("category")}
    return set_contrasts(x.assign(**factors), {})


def as_numeric(x: Any) -> Any:
    """Convert to floats. A factor gives its codes, and text that is not a number gives NA."""
    if is_text(values := to_codes(as_vector(x))):
        parsed = {string: parse_number(string) for string in values if string is not None}
        invalid = (string for string, number in parsed.items() if number is None)
        if example := next(
            (string for string in invalid if string.strip() not in ("", "NA")), None
        ):
            warn(f"as.numeric() gave NA for text that is not a number, such as {example!r}.")
        values = np.array([parsed.get(string) for string in values], dtype=float)
    return numbers(values)[0] if is_scalar(x) else numbers(values)


@elementwise
def as_integer(x: Any) -> Any:
    """Truncate to integers. A value beyond 32 bits gives NA."""
    values = np.trunc(as_numeric(x))
    is_valid = np.abs(values) < 2**31
    return values.astype(int) if is_valid.all() else np.where(is_valid, values, np.nan)


def _get_level_names(n: Any) -> list[str]:
    return list(
        to_strings(range(1, validate_integer("n", n, 2, 10**4) + 1) if is_scalar(n) else c(n))
    )


def _build_contrasts(name: str, n: Any) -> pd.DataFrame:
    return build_contrast_matrix("", _get_level_names(n), name)


def default_contrasts(codings: Any) -> dict[str, Any]:
    """Convert the value of `options(contrasts = codings)` to the `contrasts` argument of `brm`."""
    if length(codings) != 2:
        raise DataError(
            "options(): `contrasts` must have 2 elements, for unordered and for ordered factors; "
            f"got {length(codings)}."
        )
    return dict(zip(DEFAULT_CONTRASTS, to_vector(codings).tolist(), strict=True))


def contr_treatment(n: Any, base: Any = 1) -> pd.DataFrame:
    names = _get_level_names(n)
    reference = names[validate_integer("base", base, maximum=len(names)) - 1]
    return pd.DataFrame(np.eye(len(names)), columns=names).drop(columns=reference)


def contr_sdif(n: Any) -> pd.DataFrame:
    return _build_contrasts("sdif", n)


def contr_sum(n: Any) -> pd.DataFrame:
    return _build_contrasts("sum", n)


def contr_helmert(n: Any) -> pd.DataFrame:
    return _build_contrasts("helmert", n)


def contr_poly(n: Any) -> pd.DataFrame:
    return _build_contrasts("poly", n)


def cut(
    x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True
) -> Any:
    if length(breaks) < 2 or labels is None or isinstance(labels, bool):
        raise DataError("cut() is supported only with at least 2 `breaks` and explicit `labels`.")
    values, edges = numbers(x), np.sort(numbers(breaks))
    codes = np.searchsorted(edges, values, side="left" if right else "right") - 1
    if include_lowest:
        codes[values == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    return factor(codes, np.arange(len(edges) - 1), labels)

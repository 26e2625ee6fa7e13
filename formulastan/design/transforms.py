"""The R functions that a formula may apply to columns.

Stateful transforms depend on the whole training column. `TRANSFORM_FITTERS` return that state as
keyword arguments, with which the transform then evaluates each row independently.
"""

import operator
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from formulaic.transforms import poly

from formulastan.arrays import Array
from formulastan.design.levels import as_factor, format_level
from formulastan.errors import UnsupportedError
from formulastan.formula.evaluate import (
    ARITHMETIC_FUNCTIONS,
    STAN_MATH_FUNCTIONS,
    FunctionTable,
    wrap_numeric,
)
from formulastan.smooths import b_splines
from formulastan.validation import validate_integer

MAX_DEGREE = 30
MAX_SEQUENCE_LENGTH = 10_000
FACTOR_FUNCTIONS = ("factor", "as.factor", "ordered", "as.ordered", "relevel")

_as_numbers = wrap_numeric(lambda x: x)


def _drop_missing(x: Any) -> Array:
    numbers: Array = _as_numbers(x)
    return numbers[~np.isnan(numbers)]


def _scale(x: Any, center: Any = True, scale: Any = True) -> Any:
    return (_as_numbers(x) - center) / scale


def _fit_scale(x: Any, center: Any = True, scale: Any = True) -> dict[str, Any]:
    """Return the `center` and `scale` of each column of `x`."""
    x = _as_numbers(x)
    x = x[~np.isnan(x).reshape(len(x), -1).any(axis=1)]
    if isinstance(center, bool):
        center = x.mean(axis=0) if center else 0.0
    if isinstance(scale, bool):
        scale = np.sqrt(np.square(x - center).sum(axis=0) / (len(x) - 1)) if scale else 1.0
    if {np.shape(center), np.shape(scale)} - {(), x.shape[1:]}:
        raise ValueError("center and scale take one number for each column")
    return {"center": _as_numbers(center), "scale": _as_numbers(scale)}


def _poly(x: Any, degree: Any = 1, raw: bool = False, coefs: Any = None) -> Any:
    x = _as_numbers(x)
    if raw:
        return x[:, None] ** np.arange(1, degree + 1)
    return np.asarray(poly(x, degree, _state=dict(coefs)))


def _fit_poly(x: Any, *positional: Any, degree: Any = 1, raw: bool = False) -> dict[str, Any]:
    if len(positional) > 1 or any(map(np.ndim, positional)):
        raise UnsupportedError("poly() of several variables is not supported.")
    degree = validate_integer(
        "The degree",
        np.asarray(positional[0] if positional else degree).tolist(),
        maximum=MAX_DEGREE,
    )
    coefs: dict[str, Any] = {}
    if not raw:
        if len(np.unique(_drop_missing(x))) <= degree:
            raise ValueError("the degree must be below the number of distinct values")
        poly(_drop_missing(x), degree, _state=coefs)
    return {"degree": degree, "raw": raw, "coefs": coefs}


def _wrap_first_argument(
    function: Callable[..., Any], convert: Callable[[Any], Array]
) -> Callable[..., Any]:
    @wraps(function)
    def call(x: Any, *options: Any, **keywords: Any) -> Any:
        return function(convert(x), *options, **keywords)

    return call


def _squeeze_single_column(basis: Callable[..., Array]) -> Callable[..., Array]:
    """Make `basis` return one column as a vector, so that products broadcast row by row."""

    @wraps(basis)
    def call(*arguments: Any, **keywords: Any) -> Array:
        columns = basis(*arguments, **keywords)
        return columns[:, 0] if columns.shape[1] == 1 else columns

    return call


def _factor(x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> Any:
    factor = as_factor(x)
    if levels is not None:
        factor = factor.set_categories([format_level(level) for level in np.atleast_1d(levels)])
    if labels is not None:
        factor = factor.rename_categories([format_level(name) for name in np.atleast_1d(labels)])
    return factor if ordered is None else factor.set_categories(factor.categories, bool(ordered))


def _fit_factor(
    x: Any, levels: Any = None, labels: Any = None, ordered: Any = None
) -> dict[str, Any]:
    factor = _factor(x, levels, ordered=ordered)
    return {"levels": list(factor.categories), "labels": labels, "ordered": factor.ordered}


def _fit_ordered(x: Any, levels: Any = None, labels: Any = None) -> dict[str, Any]:
    return _fit_factor(x, levels, labels, ordered=True)


def _fit_relevel(x: Any, ref: Any) -> dict[str, Any]:
    factor = as_factor(x, drop_unused=False)
    if not isinstance(ref, str) or ref not in factor.categories:
        raise ValueError(f"ref must be the name of a level, not {ref!r}")
    return {"levels": [ref, *factor.categories.drop(ref)]}


def _as_numeric(x: Any) -> Any:
    if isinstance(x, pd.Categorical):
        return np.where(x.isna(), np.nan, x.codes + 1.0)
    return np.asarray(x, dtype=float)


def _make_comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def call(lhs: Any, rhs: Any) -> Any:
        if _is_text(lhs) or _is_text(rhs):
            if compare not in (operator.eq, operator.ne):
                raise TypeError("text and factors can be compared only with == and !=")
            return _propagate_missing(compare(_format_levels(lhs), _format_levels(rhs)), lhs, rhs)
        return _propagate_missing(compare(lhs, rhs), lhs, rhs)

    return call


def _is_text(x: Any) -> bool:
    return isinstance(x, pd.Categorical) or np.asarray(x).dtype.kind in "OU"


def _format_levels(x: Any) -> Any:
    return np.frompyfunc(format_level, 1, 1)(np.asarray(x, dtype=object))


def _propagate_missing(result: Any, *operands: Any) -> Any:
    """Return `result` as booleans, or as floats with NaN where an operand is missing."""
    missing = reduce(operator.or_, map(pd.isna, operands))
    return np.where(missing, np.nan, result) if np.any(missing) else np.asarray(result, dtype=bool)


def _make_logical(function: Callable[..., Any]) -> Callable[..., Any]:
    return wrap_numeric(lambda *operands: _propagate_missing(function(*operands), *operands))


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    if _is_text(yes) or _is_text(no):
        yes, no = _format_levels(yes), _format_levels(no)
    test = _as_numbers(test)
    result = np.where(test != 0, yes, no)
    return np.where(np.isnan(test), np.nan, result) if np.isnan(test).any() else result


def _combine(*values: Any) -> Any:
    return np.concatenate(
        [np.atleast_1d(_format_levels(value) if _is_text(value) else value) for value in values]
    )


def _make_sequence(first: Array, last: Array) -> Any:
    if first.ndim or last.ndim or not abs(last - first) < MAX_SEQUENCE_LENGTH:
        raise ValueError(f"':' makes a sequence of up to {MAX_SEQUENCE_LENGTH:,} numbers here")
    return first + np.sign(last - first) * np.arange(int(abs(last - first)) + 1)


def _make_summary(statistic: Callable[[Array], Any]) -> Callable[..., float]:
    def call(x: Any, na_rm: bool = True) -> float:
        if not isinstance(na_rm, bool):
            raise TypeError("it takes one column, and no option but na.rm")
        return float(statistic(_drop_missing(x)))

    return call


def _make_variadic_summary(statistic: Callable[[Array], Any]) -> Callable[..., float]:
    def call(*columns: Any, na_rm: bool = True) -> float:
        return float(statistic(np.concatenate([*map(_drop_missing, columns)])))

    return call


SUMMARY_FUNCTIONS: FunctionTable = {
    "mean": _make_summary(np.mean),
    "median": _make_summary(np.median),
    "sd": _make_summary(lambda x: x.std(ddof=1)),
    "var": _make_summary(lambda x: x.var(ddof=1)),
    "min": _make_variadic_summary(np.min),
    "max": _make_variadic_summary(np.max),
    "sum": _make_variadic_summary(np.sum),
}

TRANSFORM_FITTERS: FunctionTable = {
    "scale": _fit_scale,
    "poly": _fit_poly,
    "bs": _wrap_first_argument(b_splines.fit_bs, _drop_missing),
    "ns": _wrap_first_argument(b_splines.fit_ns, _drop_missing),
    "factor": _fit_factor,
    "as.factor": _fit_factor,
    "ordered": _fit_ordered,
    "as.ordered": _fit_ordered,
    "relevel": _fit_relevel,
    "%in%": lambda x, table: {"table": table},
}

R_FUNCTIONS: FunctionTable = {
    **{name: wrap_numeric(function) for name, function in STAN_MATH_FUNCTIONS.items()},
    **ARITHMETIC_FUNCTIONS,
    **SUMMARY_FUNCTIONS,
    **dict.fromkeys(FACTOR_FUNCTIONS, _factor),
    "I": lambda x: x,
    "scale": _scale,
    "poly": _squeeze_single_column(_poly),
    "bs": _squeeze_single_column(_wrap_first_argument(b_splines.bs, _as_numbers)),
    "ns": _squeeze_single_column(_wrap_first_argument(b_splines.ns, _as_numbers)),
    "as.numeric": _as_numeric,
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
    "ifelse": _ifelse,
    "c": _combine,
    ":": wrap_numeric(_make_sequence),
    "%%": wrap_numeric(np.mod),
    "%/%": wrap_numeric(np.floor_divide),
    "%in%": lambda x, table: pd.Index(_format_levels(x)).isin(np.atleast_1d(_format_levels(table))),
    "==": _make_comparison(operator.eq),
    "!=": _make_comparison(operator.ne),
    "<": _make_comparison(operator.lt),
    "<=": _make_comparison(operator.le),
    ">": _make_comparison(operator.gt),
    ">=": _make_comparison(operator.ge),
    "!": _make_logical(lambda x: x == 0),
    "&": _make_logical(lambda x, y: (x != 0) & (y != 0)),
    "|": _make_logical(lambda x, y: (x != 0) | (y != 0)),
    "round": lambda x, digits=0: np.round(_as_numbers(x), int(digits)),
    "ceiling": wrap_numeric(np.ceil),
    "trunc": wrap_numeric(np.trunc),
    "sign": wrap_numeric(np.sign),
    "pmin": wrap_numeric(lambda *values: reduce(np.minimum, values)),
    "pmax": wrap_numeric(lambda *values: reduce(np.maximum, values)),
    "plogis": wrap_numeric(special.expit),
    "qlogis": wrap_numeric(special.logit),
    "pnorm": wrap_numeric(special.ndtr),
    "qnorm": wrap_numeric(special.ndtri),
}

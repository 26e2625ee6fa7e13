"""Addition terms, such as `trials(n)`. To add one, add an entry to `ADDITIONS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from string import digits

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.expressions import Expression, evaluate_option
from formulastan.design.frames import reject_rows
from formulastan.design.levels import format_level
from formulastan.errors import FormulaError, UnsupportedError, error_context
from formulastan.families import modifiers
from formulastan.families.distributions.continuous import CIRCLE
from formulastan.families.family import Family
from formulastan.families.likelihoods.censoring import INTERVAL, LEFT, NONE, RIGHT
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses import MAX_COUNT, ColumnReader, ResponseType, read_integers
from formulastan.families.responses.bounded import POSITIVE_RESPONSE, BoundedResponse
from formulastan.formula.syntax import Call, Literal, Node, drop_null_argument
from formulastan.validation import validate_bool


@dataclass(frozen=True)
class AdditionColumn:
    """An array that an addition term passes to the likelihood, and its reader."""

    node: Node
    read: ColumnReader = Expression.evaluate_vector


@dataclass(frozen=True)
class AdditionTerm:
    """The definition of an addition term."""

    columns: Callable[[Call], Mapping[str, AdditionColumn]]
    """Maps the term's call to its columns, keyed by the names that likelihoods use."""
    modify_family: Callable[[Family, Call], Family] | None = None
    """Returns the modified family. If None, the likelihood must depend on the term's columns."""
    description: str = ""
    """Describes the term in errors. If set, a likelihood that depends on the term requires it."""


def make_column_binder(
    name: str, read: ColumnReader = Expression.evaluate_vector
) -> Callable[[Call], Mapping[str, AdditionColumn]]:
    """Return the `columns` function of a term that has the single argument `x`."""
    return lambda call: {name: AdditionColumn(call.bind("x")["x"], read)}


def keep_family(family: Family, call: Call) -> Family:
    return family


def _read_nonnegative(description: str, expression: Expression, frame: pd.DataFrame) -> Array:
    values = expression.evaluate_vector(frame)
    problem = f"The {description} {str(expression)!r} must not be negative"
    reject_rows(frame, values < 0, values, problem, expression.source_node.span)
    return values


def read_booleans(expression: Expression, frame: pd.DataFrame) -> Array:
    values = np.broadcast_to(np.asarray(expression.evaluate(frame), dtype=object), len(frame))
    problem = f"The subset {str(expression)!r} must be true or false"
    reject_rows(frame, (values != 0) & (values != 1), values, problem, expression.source_node.span)
    return values.astype(float)


def _bind_weights(call: Call) -> dict[str, AdditionColumn]:
    arguments = call.bind("x", "scale")
    x = arguments["x"]
    if validate_bool("scale", evaluate_option(arguments, "scale", False)):
        x = Call("/", (x, Call("mean", (x,))), span=x.span)
    return {"weights": AdditionColumn(x, partial(_read_nonnegative, "weights"))}


def _bind_numbered_columns(name: str, read: ColumnReader, call: Call) -> dict[str, AdditionColumn]:
    if call.keywords or not call.arguments:
        message = f"{name}() takes one or more unnamed columns; got `{call}`."
        raise FormulaError(message, call.span)
    return {
        f"{name}{k}": AdditionColumn(node, read) for k, node in enumerate(call.arguments, start=1)
    }


def _bind_mi(call: Call) -> dict[str, AdditionColumn]:
    return {
        name: AdditionColumn(node) for name, node in _bind_present_arguments(call, "sdy").items()
    }


def _require_continuous(family: Family, call: Call) -> Family:
    """Return `family` unchanged, or raise if `mi()` cannot impute its response."""
    response = family.response
    is_open_interval = isinstance(response, BoundedResponse) and (
        not response.extra_values or response.interval == CIRCLE
    )
    has_inflation_or_shift = {"zi", "ndt"} & {dpar.name.rstrip(digits) for dpar in family.dpars}
    if has_inflation_or_shift or not (type(response) is ResponseType or is_open_interval):
        message = (
            f"mi() needs a continuous response with fixed bounds; got the {family.name} family."
        )
        raise UnsupportedError(message)
    return family


def _read_row_names(expression: Expression, frame: pd.DataFrame) -> Array:
    return np.asarray(expression.evaluate(frame))


def _bind_thres(call: Call) -> dict[str, AdditionColumn]:
    """Return the columns of `thres()`: each row's group and its number of thresholds."""
    arguments = _bind_present_arguments(call, "x", "gr")
    count_column = {"thres_count": AdditionColumn(arguments["x"])} if "x" in arguments else {}
    return {"thres": AdditionColumn(arguments.get("gr", Literal(0.0))), **count_column}


def _read_positive(expression: Expression, frame: pd.DataFrame) -> Array:
    return POSITIVE_RESPONSE.encode(expression, frame)


def _read_codes(codes: Mapping[str, int], expression: Expression, frame: pd.DataFrame) -> Array:
    """Map each value to its code. It may be a key of `codes`, a prefix, a code or a boolean."""
    code_by_label = {
        word[:length]: code for word, code in codes.items() for length in range(1, len(word) + 1)
    }
    code_by_label |= {str(code): code for code in codes.values()} | {"FALSE": 0, "TRUE": 1}
    values = expression.evaluate(frame)
    indices, unique_values = pd.factorize(values)
    row_codes = np.array(
        [code_by_label.get(format_level(value), np.nan) for value in unique_values], dtype=float
    )[indices]
    choices = ", ".join(f"{word!r} ({code})" for word, code in codes.items())
    problem = f"{str(expression)!r} must hold {choices}"
    reject_rows(frame, np.isnan(row_codes), values, problem, expression.source_node.span)
    return np.asarray(row_codes)


def _bind_present_arguments(call: Call, *names: str) -> dict[str, Node]:
    """Bind optional arguments to `names`, omitting those that are NA, NULL or infinite."""
    bound = call.bind_optional(*names).items()
    return {
        key: node
        for key, node in bound
        if drop_null_argument(node) and str(node) not in ("Inf", "-Inf")
    }


def _apply_se(family: Family, call: Call) -> Family:
    keeps_sigma = validate_bool("sigma", evaluate_option(call.bind("x", "sigma"), "sigma", False))
    return modifiers.apply_standard_errors(family, keeps_sigma)


def _bind_se(call: Call) -> dict[str, AdditionColumn]:
    """Return the column of `se()`. It must be positive unless `sigma` is also estimated."""
    arguments = call.bind("x", "sigma")
    may_be_zero = evaluate_option(arguments, "sigma", False)
    read = partial(_read_nonnegative, "standard errors") if may_be_zero else _read_positive
    return {"se": AdditionColumn(arguments["x"], read)}


def _read_limit(expression: Expression, frame: pd.DataFrame) -> Array:
    values = expression.evaluate_vector(frame, require_finite=False)
    problem = f"trunc(): the limit {str(expression)!r} is undefined"
    reject_rows(frame, np.isnan(values), values, problem, expression.source_node.span)
    return values


def _bind_trunc(call: Call) -> dict[str, AdditionColumn]:
    if not call.children:
        raise FormulaError("trunc() needs lb or ub.", call.span)
    return {
        name: AdditionColumn(node, _read_limit)
        for name, node in _bind_present_arguments(call, "lb", "ub").items()
    }


def _bind_cens(call: Call) -> dict[str, AdditionColumn]:
    codes = {"left": LEFT, "none": NONE, "right": RIGHT, "interval": INTERVAL}
    columns = {"cens": AdditionColumn(call.bind("x", "y2")["x"], partial(_read_codes, codes))}
    y2 = _bind_present_arguments(call, "x", "y2").get("y2")
    return columns | (
        {"rcens": AdditionColumn(y2, partial(Expression.evaluate_vector, require_finite=False))}
        if y2
        else {}
    )


def bind_bhaz_arguments(call: Call | None) -> dict[str, Node]:
    names = "gr df degree intercept knots Boundary.knots".split()
    return _bind_present_arguments(call, *names) if call else {}


def _read_labels(expression: Expression, frame: pd.DataFrame) -> Array:
    return np.array([format_level(value) for value in expression.evaluate(frame)])


def _bind_bhaz(call: Call) -> dict[str, AdditionColumn]:
    group_node = bind_bhaz_arguments(call).get("gr")
    return {"bhaz": AdditionColumn(group_node, _read_labels)} if group_node else {}


def _require_baseline_hazard(family: Family, call: Call) -> Family:
    if not any(auxiliary.class_ == "sbhaz" for auxiliary in family.auxiliaries):
        raise FormulaError(f"The {family.name} family has no bhaz().", hint="It is for cox.")
    return family


_read_counts = partial(read_integers, minimum=0)

ADDITIONS = {
    "trials": AdditionTerm(
        make_column_binder("trials", _read_counts), description="the number of trials"
    ),
    "attempts": AdditionTerm(
        make_column_binder("attempts", _read_counts), description="the number of attempts"
    ),
    "weights": AdditionTerm(_bind_weights, keep_family),
    "mi": AdditionTerm(_bind_mi, _require_continuous),
    "subset": AdditionTerm(make_column_binder("subset", read_booleans), keep_family),
    "index": AdditionTerm(make_column_binder("index", _read_row_names), keep_family),
    "thres": AdditionTerm(_bind_thres),
    "dec": AdditionTerm(
        make_column_binder("dec", partial(_read_codes, {"lower": 0, "upper": 1})),
        description="the decisions",
    ),
    "bhaz": AdditionTerm(_bind_bhaz, _require_baseline_hazard),
    "se": AdditionTerm(_bind_se, _apply_se),
    "rate": AdditionTerm(
        lambda call: {"denom": AdditionColumn(call.bind("denom")["denom"], _read_positive)},
        modifiers.apply_exposure,
    ),
    "trunc": AdditionTerm(
        _bind_trunc, lambda family, call: modifiers.apply_truncation(family, (*_bind_trunc(call),))
    ),
    "cens": AdditionTerm(
        _bind_cens,
        lambda family, call: modifiers.apply_censoring(family, "rcens" in _bind_cens(call)),
    ),
    "vint": AdditionTerm(
        partial(_bind_numbered_columns, "vint", partial(read_integers, minimum=-MAX_COUNT))
    ),
    "vreal": AdditionTerm(partial(_bind_numbered_columns, "vreal", Expression.evaluate_vector)),
}
"""The addition terms by name. They modify a family in this order, whatever the formula's order."""

UNSUPPORTED_ADDITIONS = ["cat"]


def apply_additions(family: Family, response_spec: ResponseSpec) -> Family:
    """Return `family` as modified by the addition terms, such as `cens()`."""
    for name, call in response_spec.additions.items():
        if modify := ADDITIONS[name].modify_family:
            with error_context(call.span):
                family = modify(family, call)
    return family

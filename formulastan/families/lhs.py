"""Parse the left-hand side of a formula, and validate it against a family and the data."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.expressions import Expression
from formulastan.design.model_frame import ModelFrame
from formulastan.design.transforms import R_FUNCTIONS
from formulastan.errors import DataError, FormulaError, UnsupportedError, error_context
from formulastan.families.additions import ADDITIONS, UNSUPPORTED_ADDITIONS, apply_additions
from formulastan.families.family import Family
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.families.links import parse_expression
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses import ColumnReader
from formulastan.families.suggestions import suggest_families_on_error
from formulastan.formula.evaluate import evaluate
from formulastan.formula.syntax import Call, Name, Node, find_names, is_call
from formulastan.validation import validate_choice

_LOG_SIGMA_INTERCEPT = "student_t(3, 0, log_response_scale)"


def build_response_spec(lhs: Node, family: Family, model_frame: ModelFrame) -> ResponseSpec:
    """Build the response specification from `lhs`, and validate the training data against it."""
    y, additions_node = lhs.arguments if is_call(lhs, "|") else (lhs, None)
    if is_call(y, "cbind", "mvbind") and not family.response.has_columns:
        raise UnsupportedError(
            f"{y.function}() responses are not supported by the {family.name} family.",
            y.span,
            "For a binomial response, write successes | trials(total). For counts or shares "
            "of several categories, use multinomial or dirichlet.",
        )
    additions, nodes = (
        _parse_additions(additions_node),
        {"y": y, **family.likelihood.implied_columns},
    )
    readers: dict[str, ColumnReader] = {}
    for name, addition in ADDITIONS.items():
        if name in additions:
            columns = addition.columns(additions[name])
            if not addition.modify_family and not {*columns} & {*family.likelihood.dependencies}:
                message = f"The {family.name} family has no {name}()."
                raise FormulaError(message, additions[name].span)
            nodes |= {key: column.node for key, column in columns.items()}
            readers |= {key: column.read for key, column in columns.items()}
        elif addition.description and name in family.likelihood.dependencies:
            message = f"The {family.name} family needs {addition.description}."
            raise FormulaError(message, lhs.span, f"Write {y} | {name}(...) ~ ...")
    expressions = {name: Expression.build(node, model_frame.frame) for name, node in nodes.items()}
    with suggest_families_on_error(expressions["y"], model_frame.frame, family):
        response = family.response.fit_encoding(expressions["y"], model_frame)
        if "mi" not in additions and not response.categories:
            response.encode(expressions["y"], model_frame.frame)
    response = response.with_additions(expressions, model_frame.frame)
    response_spec = ResponseSpec(response, expressions, additions, readers, model_frame.stanvars)
    arrays = response_spec.build_arrays(model_frame.frame, nodes)
    for name in ("trials", "weights"):
        if name in arrays and not arrays[name].any():
            raise DataError(f"The {name} are 0 in every row.", nodes[name].span)
    return response_spec


def list_required_names(lhs: Node, excluded_keys: Collection[str]) -> list[Name]:
    """Return the names that the response and its addition terms read, except `excluded_keys`."""
    y, additions_node = lhs.arguments if is_call(lhs, "|") else (lhs, None)
    columns = (
        ADDITIONS[name].columns(call) for name, call in _parse_additions(additions_node).items()
    )
    pairs = (pair for mapping in columns for pair in mapping.items())
    return find_names(y, *(column.node for key, column in pairs if key not in excluded_keys))


def list_imputed_names(lhs: Node) -> list[Name]:
    """Return the columns whose missing values `mi()` imputes, so that no rows are dropped."""
    y, additions_node = lhs.arguments if is_call(lhs, "|") else (lhs, None)
    call = _parse_additions(additions_node).get("mi")
    return find_names(y, *call.children) if call else []


def get_subset_node(lhs: Node) -> Node | None:
    """Return the argument of the `subset()` term, or None."""
    call = _parse_additions(lhs.arguments[1] if is_call(lhs, "|") else None).get("subset")
    return call and call.bind("x")["x"]


def _parse_additions(node: Node | None) -> dict[str, Call]:
    """Return the addition terms in `node` by name, in the order of `ADDITIONS`."""
    calls = () if node is None else node.arguments if is_call(node, "+") else (node,)
    additions: dict[str, Call] = {}
    for call in calls:
        if not isinstance(call, Call) or call.is_operator:
            message = f"After '|' comes an addition term, such as trials(n); got `{call}`."
            raise FormulaError(message, call.span)
        with error_context(call.span):
            name = validate_choice(
                call.function.removeprefix("resp_"),
                ADDITIONS,
                "addition term",
                UNSUPPORTED_ADDITIONS,
            )
        if name in additions:
            raise FormulaError(f"{name}() is given twice.", call.span)
        additions[name] = call
    return {name: additions[name] for name in ADDITIONS if name in additions}


def bind_family(
    response_spec: ResponseSpec, frame: pd.DataFrame, base_family: Family, fitted_y: Array
) -> Family:
    """Adapt a family to `frame` and the addition terms, with its bounds from `fitted_y`."""
    family = _set_sigma_priors(
        base_family.with_response_range(fitted_y).bind_data(response_spec, frame)
    )
    family = family if family.components else apply_additions(family, response_spec)
    if not isinstance(family.likelihood, Univariate):
        return family
    arrays = response_spec.build_arrays(frame, response_spec.expressions)
    return replace(
        _set_initial_values(family, family.likelihood, arrays), unbound_family=base_family
    )


def _set_sigma_priors(family: Family) -> Family:
    """Scale the default prior of a log-scale sigma's intercept to the log response."""
    for dpar in family.dpars:
        if "response_scale" in dpar.prior and (dpar.link.name == "log" or family.is_log_scale):
            family = family.with_dpar(dpar.name, intercept_prior=_LOG_SIGMA_INTERCEPT)
    return family


def _set_initial_values(
    family: Family, likelihood: Univariate, arrays: Mapping[str, Array]
) -> Family:
    """Evaluate each parameter's initial value on the whole response, except at point masses.

    A single factor of the likelihood may have unrepresentative rows.
    """
    row_mask = ~np.isnan(arrays["y"]) & ~np.isin(arrays["y"], likelihood.point_mass_values)
    row_mask |= row_mask.sum() < 2
    variables = {name: array[row_mask] for name, array in arrays.items()} | {"N": row_mask.sum()}
    for dpar in family.dpars:
        initial_value = np.nan_to_num(
            evaluate(parse_expression(dpar.initial_value), variables, R_FUNCTIONS), posinf=1.0
        )
        family = family.with_dpar(dpar.name, initial_value=repr(float(initial_value)))
    return family

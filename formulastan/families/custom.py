"""Custom families, whose density is a Stan function in the user's stanvars."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.transforms import R_FUNCTIONS
from formulastan.errors import ArgumentError, UnsupportedError
from formulastan.families.family import Dpar, Family
from formulastan.families.likelihood import ROW_STANVAR_PREFIX
from formulastan.families.likelihoods.custom_cdf import CustomCDF
from formulastan.families.likelihoods.custom_density import (
    CustomDensity,
    ExtraArgument,
    UserFunction,
)
from formulastan.families.links import LINKS, parse_expression
from formulastan.families.registry import FAMILIES
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses import MAX_COUNT, CountResponse, ResponseType
from formulastan.families.selection import SelectionFamily
from formulastan.formula.evaluate import evaluate
from formulastan.intervals import REAL, Interval
from formulastan.user_stan.stanvars import IDENTIFIER_PATTERN
from formulastan.validation import validate_bool, validate_call, validate_choice

Bound = float | str | None
"""A number, an expression of the response such as "min(Y)", or None for no bound."""

_ADDITION_PATTERN = re.compile(r"vint\d+|vreal\d+|trials|se|dec")
_EXTRA_ARGUMENT_PATTERN = re.compile(rf"({IDENTIFIER_PATTERN.pattern})(\[n\])?")
_RESERVED_NAMES = "y Y N n i lp first last shard weights thresholds positions linear".split()


@dataclass(frozen=True)
class IntegerResponse(CountResponse):
    """An integer response of either sign."""

    minimum = -MAX_COUNT


@dataclass(frozen=True, repr=False)
class CustomFamily(Family):
    """A family built by `custom_family`."""

    constructor_arguments: tuple[tuple[str, Any], ...] = ()
    """The arguments of `custom_family`, as (name, value) pairs."""

    def with_response_range(self, y: Array) -> Family:
        """Evaluate the bounds that are expressions of the response `y`, such as "min(Y)"."""
        arguments, variables = dict(self.constructor_arguments), {"Y": y, "min_Y": np.nanmin(y)}
        bounds = zip(self.dpars, arguments["lb"], arguments["ub"], strict=True)
        dpars = tuple(
            replace(dpar, support=_evaluate_bounds(dpar.name, lower, upper, variables))
            for dpar, lower, upper in bounds
        )
        return replace(self, dpars=dpars)

    def bind_data(self, response_spec: ResponseSpec, frame: pd.DataFrame) -> Family:
        """Resolve the density's extra arguments against the addition terms and the stanvars."""
        density, stanvars = self.likelihood, response_spec.stanvars
        assert isinstance(density, CustomDensity)
        if "weights" in response_spec.expressions and not density.supports_weights:
            raise UnsupportedError("weights() is not supported with loop=False.")
        extras = tuple(
            _resolve_extra_argument(extra, response_spec, density.loop, len(frame))
            for extra in density.extra_arguments
        )
        density = replace(density, extra_arguments=extras, stanvars=stanvars)
        needs_cdf = {"cens", "trunc"} & {*response_spec.additions}
        return replace(self, likelihood=CustomCDF(density) if needs_cdf else density)


@validate_call("specials threshold log_lik posterior_predict posterior_epred env")
def custom_family(
    name: str,
    dpars: str | Sequence[str] = "mu",
    links: str | Sequence[str] = "identity",
    type: Literal["real", "int"] = "real",
    lb: Bound | Sequence[Bound] = None,
    ub: Bound | Sequence[Bound] = None,
    vars: str | Sequence[str] | None = None,
    loop: bool = True,
    *,
    mean: UserFunction = None,
    generator: UserFunction = None,
) -> Family:
    """Define a family whose log density is a Stan function in the model's `stanvars`.

    The function is `<name>_lpdf`, or `<name>_lpmf` if `type="int"`. Its arguments are the
    response, the `dpars` on their natural scales, and then the `vars`.

    Parameters
    ----------
    name : str
        The name of the family, which must be a Stan identifier.
    dpars : str or sequence of str, default "mu"
        The distributional parameters, which must include "mu".
    links : str or sequence of str, default "identity"
        One link for all of the `dpars`, or one for each.
    type : {"real", "int"}, default "real"
        The Stan type of the response.
    lb, ub : float, str or sequence of these, optional
        The lower and upper bounds: one for all of the `dpars`, or one for each. A string is an
        expression of the response, such as "min(Y)". None means no bound.
    vars : str or sequence of str, optional
        Further arguments of the density: addition terms or stanvars, such as "vint1[n]" or "k".
    loop : bool, default True
        Whether the density takes one row at a time. If False it takes all rows, and `vars` have
        no "[n]".
    mean : str or callable, optional
        The expected response, for `posterior_epred`: an expression of the `dpars` and `vars`, or
        a Python function that takes them by name, as arrays that broadcast to (draws, rows).
    generator : str or callable, optional
        The sampler for `posterior_predict`: an expression such as "binomial_rng(vint1, mu)", or a
        Python function like `mean` whose first argument is a NumPy generator.

    Returns
    -------
    Family

    Examples
    --------
    >>> custom_family("rayleigh2", links="log", lb=0, mean="mu * sqrt(pi() / 2)")
    rayleigh2(link='log')
    """
    dpar_names, var_texts = _to_list(dpars), _to_list(vars or ())
    for text in (name, *dpar_names):
        if (
            not isinstance(text, str)
            or not IDENTIFIER_PATTERN.fullmatch(text)
            or text in _RESERVED_NAMES
        ):
            raise ArgumentError(
                f"custom_family(): {text!r} cannot name a custom family or one of its parameters."
            )
    if "mu" not in dpar_names or len(set(dpar_names)) < len(dpar_names):
        raise ArgumentError(
            f"custom_family(): dpars must be distinct, and one of them is 'mu'; got {dpar_names}."
        )
    per_dpar = {
        key: _broadcast_to_dpars(key, value, dpar_names)
        for key, value in zip(("links", "lb", "ub"), (links, lb, ub), strict=True)
    }
    is_discrete = validate_choice(type, ["real", "int"], "type of response") == "int"
    extras = tuple(_parse_extra_argument(text, validate_bool("loop", loop)) for text in var_texts)
    density = CustomDensity(name, tuple(dpar_names), extras, is_discrete, loop, mean, generator)
    for function in (mean, generator):
        if isinstance(function, str):
            parse_expression(function)
        elif function is not None and not callable(function):
            raise ArgumentError(
                "custom_family(): mean and generator must each be an expression, or a Python "
                f"function; got {function!r}."
            )
    arguments = {
        "name": name,
        "dpars": dpar_names,
        **per_dpar,
        "type": type,
        "vars": var_texts,
        "loop": loop,
    }
    return CustomFamily(
        name,
        IntegerResponse() if is_discrete else ResponseType(),
        tuple(map(_build_dpar, dpar_names, per_dpar["links"], strict=False)),
        density,
        constructor_arguments=tuple((arguments | {"mean": mean, "generator": generator}).items()),
    )


def _to_list(value: Any) -> list[Any]:
    return list(value) if pd.api.types.is_list_like(value) else [value]


def _broadcast_to_dpars(argument: str, value: Any, dpars: list[str]) -> list[Any]:
    if len(values := _to_list(value)) not in (1, len(dpars)):
        raise ArgumentError(
            f"custom_family(): {argument} needs one value, or one for each of the {len(dpars)} "
            f"dpars; got {len(values)}."
        )
    return values * (len(dpars) // len(values))


def _build_dpar(name: str, link: Any) -> Dpar:
    """Build a dpar. As in brms, it takes the default priors of a built-in dpar of that name."""
    links = (
        validate_choice(link, LINKS, "link"),
        *(link_name for link_name in LINKS if link_name != link),
    )
    if name == "mu":
        return Dpar(name, REAL, links, initial_value="mean(y)")
    families = (family for family in FAMILIES.values() if not isinstance(family, SelectionFamily))
    builtin_dpars = (dpar for family in families for dpar in family.dpars if dpar.name == name)
    fallback_prior = "logistic(0, 1)" if name == "theta" else ""
    prototype = next(
        builtin_dpars, Dpar(name, REAL, links, "1", fallback_prior, intercept_prior=None)
    )
    return Dpar(
        name, REAL, links, "1", prototype.prior, prototype.intercept_prior, prototype.constant
    )


def _parse_extra_argument(text: Any, loop: bool) -> ExtraArgument:
    """Parse one entry of `vars`, such as "vint1[n]"."""
    if (
        not (match := _EXTRA_ARGUMENT_PATTERN.fullmatch("".join(str(text).split())))
        or match[1] in _RESERVED_NAMES
    ):
        hint = "Name an addition term or a stanvar, as in 'vint1[n]', 'x[n]' or 'k'."
        raise UnsupportedError(f"{text!r} is not supported in vars.", hint=hint)
    name, is_indexed = match[1], bool(match[2])
    if is_indexed != loop and (is_indexed or _ADDITION_PATTERN.fullmatch(name)):
        raise ArgumentError(f"With loop={loop}, write {name + '[n]' * loop!r} in vars.")
    if _ADDITION_PATTERN.fullmatch(name):
        return ExtraArgument(name, name, True, is_integer=not name.startswith(("vreal", "se")))
    return ExtraArgument(name, ROW_STANVAR_PREFIX * is_indexed + name, is_indexed)


def _resolve_extra_argument(
    extra: ExtraArgument, response_spec: ResponseSpec, loop: bool, row_count: int
) -> ExtraArgument:
    """Validate `extra` against the model's addition terms and stanvars, and resolve its type."""
    stanvars = response_spec.stanvars
    if extra.name.startswith(ROW_STANVAR_PREFIX):
        return replace(
            extra, is_integer=np.asarray(stanvars.data.get(extra.user_name)).dtype == int
        )
    computed = stanvars.list_declared_names("tdata", "parameters", "tparameters")
    known_names = [*response_spec.expressions, *stanvars.data, *computed]
    validate_choice(extra.name, known_names, "addition term or stanvar for vars")
    if extra.name in computed and (
        extra.name not in stanvars.output_names or stanvars.get_argument_type(extra.name) != "real"
    ):
        hint = "A stanvar there is data, or a parameter with one value."
        raise UnsupportedError(f"{extra.name!r} is not supported in vars.", hint=hint)
    if not loop and np.shape(stanvars.data.get(extra.name, 0))[:1] == (row_count,):
        hint = "Pass it as a column, with vint() or vreal()."
        raise UnsupportedError(f"The stanvar {extra.name!r} has a value for each row.", hint=hint)
    return extra


def _evaluate_bounds(name: str, lower: Bound, upper: Bound, variables: dict[str, Any]) -> Interval:
    """Evaluate the bounds of the dpar `name`, which may be expressions such as "min(Y)"."""
    bounds = []
    for bound, default in ((lower, -math.inf), (upper, math.inf)):
        value: Any = (
            evaluate(parse_expression(bound), variables, R_FUNCTIONS)
            if isinstance(bound, str)
            else bound
        )
        bounds.append(default if pd.isna(value) else float(value))
    if not bounds[0] < bounds[1]:
        raise ArgumentError(
            f"custom_family(): the bounds of {name!r} leave no values; got lb={bounds[0]:g} and "
            f"ub={bounds[1]:g}."
        )
    return Interval(*bounds)

"""Tables of a fit's parameters, as in bayestestR and broom.mixed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulastan.errors import ArgumentError, DataError
from formulastan.estimands.description import describe_draws, summarize_draws
from formulastan.estimands.estimates import Estimates
from formulastan.estimands.evaluation import validate_fit
from formulastan.estimands.rope import compute_link_rope
from formulastan.families.correlations import list_pairs
from formulastan.inference.diagnostics import compute_convergence_table
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction.draws import INDEX_COLUMNS
from formulastan.prediction.names import match_names, parse_names, select_names
from formulastan.prediction.statistics import SummaryStatistics
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.type_aliases import Names
from formulastan.validation import validate_bool, validate_call, validate_choice, validate_number

_EFFECTS = {"fixed": ["fixed"], "random": ["ran_pars", "ran_vals"]}
_EFFECTS["all"] = [*_EFFECTS["fixed"], *_EFFECTS["random"]]
_UNIT_SCALE_ROPE = (-0.1, 0.1)
_CONF_METHODS = {"quantile": "eti", "HPDinterval": "hdi"}


@dataclass(frozen=True)
class _Parameter:
    """One variable of the draws, with the columns that identify it in `tidy`."""

    label: str
    effect: str
    owner: ModelParameter | None
    """The parameter whose linear predictor it belongs to, if that is unique."""
    response: str
    term: str
    group: str | None = None
    level: str | None = None


@validate_call(
    "centrality dispersion test rope_ci diagnostic component",
    {"rope": "rope_range", "interval": "ci_method", "conf_level": "ci"},
)
def describe_posterior(
    posterior: Posterior | Estimates | pd.DataFrame | ArrayLike,
    ci: float = 0.95,
    ci_method: str = "eti",
    rope_range: tuple[float, float] | None = None,
    effects: str = "fixed",
    parameters: Names | None = None,
) -> pd.DataFrame:
    """Describe draws by their median, an interval, the probability of direction and the ROPE.

    Parameters
    ----------
    posterior : Fit, Estimates, DataFrame or array of shape (draw_count, ...)
        The draws.
    ci : float, default 0.95
        Probability of the intervals.
    ci_method : {"eti", "hdi"}, default "eti"
        Equal-tailed or highest density intervals.
    rope_range : tuple of float, optional
        Region of practical equivalence. Defaults to ±0.1 SD(y) in the units of the response,
        ±0.18 on a logit scale, and ±0.1 on other scales and for draws without a model.
    effects : {"fixed", "random", "all"}, default "fixed"
        For a fit: the population-level coefficients, those of groups and residuals, or both.
    parameters : str or sequence of str, optional
        For a fit: regular expressions that select among those parameters.

    Returns
    -------
    DataFrame
        The columns are parameter (or the labels of `Estimates`), estimate, conf_low, conf_high,
        p_direction, rope_proportion, rope_low and rope_high, and for a fit rhat and ess_bulk.
        rope_proportion is the proportion of the equal-tailed 95% interval's draws in the ROPE.

    Examples
    --------
    >>> float(describe_posterior([-1.0, 1.0, 2.0, 3.0]).p_direction[0])
    0.75
    """
    validate_number("ci", ci, 0, 1)
    validate_choice(str(ci_method).lower(), ["eti", "hdi"], "ci_method")
    interval = ci_method.lower()
    if isinstance(posterior, Posterior):
        return _describe_fit(posterior, ci, interval, rope_range, effects, parameters)
    if effects != "fixed" or parameters is not None:
        raise ArgumentError("describe_posterior(): effects and parameters are only for a fit.")
    if isinstance(posterior, Estimates):
        return posterior.describe(rope_range, interval, ci)
    try:
        draws = pd.DataFrame(posterior).astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(f"The draws must be a table of numbers: {error}.") from None
    draws = draws.drop(columns=[*INDEX_COLUMNS], errors="ignore")
    if draws.empty:
        raise DataError("describe_posterior(): there are no draws.")
    rope = _UNIT_SCALE_ROPE if rope_range is None else rope_range
    table = describe_draws(draws.to_numpy(), rope, ci, interval)
    table.insert(0, "parameter", draws.columns)
    return table


@validate_call("parameters fix_intercept rhat ess")
def tidy(
    fit: Posterior,
    effects: Names = ("fixed", "ran_pars"),
    robust: bool = False,
    conf_int: bool = True,
    conf_level: float = 0.95,
    conf_method: str = "quantile",
    exponentiate: bool = False,
) -> pd.DataFrame:
    """Tabulate the coefficients and variance parameters, with a row for each.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    effects : str or sequence of str, default ("fixed", "ran_pars")
        "fixed" for population-level coefficients, "ran_pars" for the standard deviations and
        correlations of groups and residuals, and "ran_vals" for the effects of each level.
    robust : bool, default False
        Whether to use the median and the MAD in place of the mean and the standard deviation.
    conf_int : bool, default True
        Whether to include intervals.
    conf_level : float, default 0.95
        Probability of the intervals.
    conf_method : {"quantile", "HPDinterval"}, default "quantile"
        Equal-tailed or highest density intervals.
    exponentiate : bool, default False
        Whether to exponentiate the estimates and intervals of "fixed" and "ran_vals". Their
        std_error is then multiplied by the estimate.

    Returns
    -------
    DataFrame
        The columns are response (if there are several), effect, component, group, level (with
        "ran_vals"), term, estimate, std_error, conf_low and conf_high.
    """
    kinds = select_names(effects, _EFFECTS["all"], "value of effects")
    interval = _CONF_METHODS[validate_choice(conf_method, _CONF_METHODS, "conf_method")]
    selected = _select_parameters(validate_fit(fit), kinds)
    draws = fit.require_draws()[[item.label for item in selected]]
    names = ["response"] * (len(fit.model.submodels) > 1) + ["effect"]
    names += ["group"] * (kinds != ["fixed"]) + ["level"] * ("ran_vals" in kinds) + ["term"]
    table = pd.DataFrame({name: [getattr(item, name) for item in selected] for name in names})
    is_zero_inflation = [bool(item.owner and item.owner.name == "zi") for item in selected]
    table.insert(names.index("effect") + 1, "component", np.where(is_zero_inflation, "zi", "cond"))
    table[["estimate", "std_error"]] = SummaryStatistics.from_arguments((), robust).compute(draws)
    bounds = ["conf_low", "conf_high"]
    table[bounds] = summarize_draws(draws, conf_level, interval)[bounds]
    if validate_bool("exponentiate", exponentiate):
        rows, columns = table["effect"] != "ran_pars", ["estimate", *bounds]
        table.loc[rows, columns] = np.exp(table.loc[rows, columns])
        table.loc[rows, "std_error"] *= table.loc[rows, "estimate"]
    return table if validate_bool("conf_int", conf_int) else table.drop(columns=bounds)


def _describe_fit(
    fit: Posterior,
    ci: float,
    interval: str,
    rope_range: tuple[float, float] | None,
    effects: str,
    patterns: Names | None,
) -> pd.DataFrame:
    kinds = _EFFECTS[validate_choice(effects, _EFFECTS, "value of effects")]
    by_label = {item.label: item for item in _select_parameters(fit, kinds)}
    labels = list(by_label)
    if patterns is not None:
        matches = (match_names(pattern, labels) for pattern in parse_names(patterns, "parameter"))
        labels = list(dict.fromkeys(label for match in matches for label in match))
    owners = [by_label[label].owner for label in labels]
    ropes = {
        owner: compute_link_rope(fit.model.select_responses(owner.resp or None), owner)
        for owner in {*owners}
        if owner
    }
    defaults = [ropes[owner] if owner else _UNIT_SCALE_ROPE for owner in owners]
    draws = fit.require_draws()
    table = describe_draws(
        draws[labels], defaults if rope_range is None else rope_range, ci, interval
    )
    table.insert(0, "parameter", labels)
    table[["rhat", "ess_bulk"]] = (
        np.nan
        if fit.programs and fit.settings.is_approximate
        else compute_convergence_table(draws, labels)[["Rhat", "Bulk_ESS"]].to_numpy()
    )
    return table


def _select_parameters(fit: Posterior, effects: Sequence[str]) -> list[_Parameter]:
    stored, parameters = fit.require_draws().values.columns, list(_iter_parameters(fit.model))
    selected = [
        item
        for effect in effects
        for item in parameters
        if item.effect == effect and item.label in stored
    ]
    if not selected:
        raise ArgumentError(f"The model has no parameters for effects={list(effects)!r}.")
    return selected


def _iter_parameters(model: Model) -> Iterator[_Parameter]:
    """Yield the coefficients, the group-level parameters and the residual SDs and correlations."""
    candidates = {
        output.labels: term.model_parameters
        for term in model.terms
        for output in term.get_outputs()
    }
    sigmas = {
        part.main_parameter.format_response_label("sigma"): part.main_parameter
        for part in model.submodels
    }
    for output in model.outputs:
        owners = candidates.get(output.labels, ())
        if output.parameter_class in (ParameterClass.INTERCEPT, ParameterClass.COEFFICIENT):
            for label, name in zip(output.labels, output.summary_labels, strict=True):
                owner, term = _parse_coefficient(name, owners)
                yield _Parameter(label, "fixed", owner, owner.resp, term)
        elif output.group or output.level_group:
            yield from _iter_group_parameters(output, owners)
        elif output.parameter_class is ParameterClass.RESIDUAL_CORRELATION:
            for label in output.labels:
                term = "cor__" + label.removeprefix("rescor__").replace("__", ".")
                yield _Parameter(label, "ran_pars", None, "", term, "Residual")
        elif output.labels and (main := sigmas.get(output.labels[0])):
            yield _Parameter(
                output.labels[0], "ran_pars", main, main.resp, "sd__Observation", "Residual"
            )


def _iter_group_parameters(
    output: OutputVariable, owners: Sequence[ModelParameter]
) -> Iterator[_Parameter]:
    coefficients = [_parse_coefficient(name, owners) for name in output.coefficients]
    if group := output.level_group:
        ((owner, term),) = coefficients
        for label, level in zip(output.labels, group.levels, strict=True):
            yield _Parameter(label, "ran_vals", owner, owner.resp, term, group.name, level)
    elif output.group and output.parameter_class is ParameterClass.GROUP_SCALE:
        for label, (owner, term) in zip(output.labels, coefficients, strict=True):
            yield _Parameter(label, "ran_pars", owner, owner.resp, f"sd__{term}", output.group.name)
    elif output.group and output.parameter_class is ParameterClass.CORRELATION:
        responses = {owner.resp for owner, _ in coefficients}
        response = "" if len(responses) > 1 else coefficients[0][0].resp
        terms = [
            term if response == owner.resp else f"{owner.resp}_{term}"
            for owner, term in coefficients
        ]
        for label, (first, second) in zip(output.labels, list_pairs(terms), strict=True):
            term = f"cor__{first}.{second}"
            yield _Parameter(label, "ran_pars", None, response, term, output.group.name)


def _parse_coefficient(name: str, owners: Sequence[ModelParameter]) -> tuple[ModelParameter, str]:
    """Return the parameter among `owners` that has the coefficient `name`, and its term name."""
    owner = max(owners, key=lambda item: len(item.prefix) if name.startswith(item.prefix) else -1)
    term = re.sub(r"^Intercept\b", "(Intercept)", name.removeprefix(owner.prefix))
    return owner, replace(owner, resp="").prefix + term

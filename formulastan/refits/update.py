"""`Fit.update`: build a model from a fit's `ModelSpec` with some fields replaced, and sample it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.errors import ArgumentError, DataError, format_names
from formulastan.families.family import Family, FamilyLike
from formulastan.families.registry import brmsfamily
from formulastan.families.resolution import broadcast_families, set_hurdle
from formulastan.formula.brms_formula import Formula
from formulastan.formula.syntax import find_names
from formulastan.model import Model
from formulastan.model.build import build_model_and_warn
from formulastan.model.spec import ModelSpec
from formulastan.posterior import Posterior
from formulastan.priors.specification import Priors, split_priors
from formulastan.refits.configuration import update_configuration
from formulastan.refits.execution import ExecutionOptions
from formulastan.refits.formulas import apply_formula_change, replace_autocor
from formulastan.refits.multiple import build_data_set_fits
from formulastan.refits.options import ModelOptions, UpdateOptions
from formulastan.user_stan.stanvars import Stanvars
from formulastan.validation import validate_bool, validate_mapping

_SPEC_ARGUMENTS = ModelOptions.__optional_keys__ | {"family", "prior"}


def update_fit[FitType: Posterior](
    fit: FitType, formula: object, newdata: object, changes: UpdateOptions
) -> FitType:
    """Sample again with another `formula`, `newdata`, or other arguments of `brm`."""
    if newdata is None and fit.draws and fit.draws.data_sets:
        hint = "Pass the list of them as newdata."
        raise ArgumentError("This fit pools several data sets, and keeps only one.", hint=hint)
    spec_changes = changes.keys() & _SPEC_ARGUMENTS
    keeps_design = formula is None and newdata is None and spec_changes <= {"prior"}
    options, settings = update_configuration(fit.options, fit.settings, changes, keeps_design)
    execution = ExecutionOptions.from_arguments(changes)
    data, *other_data_sets = newdata if isinstance(newdata, list | tuple) and newdata else [newdata]

    model = fit.model
    # An unchanged model keeps its bases, so the new draws can be combined with the old ones.
    if spec_changes or not keeps_design:
        spec = update_spec(model.spec, formula, changes)
        model = _rebuild_model(model, spec) if data is None else build_model_and_warn(spec, data)
    return execution.sample_pooled(
        build_data_set_fits(type(fit)(model, options, settings), other_data_sets)
    )


def update_spec(spec: ModelSpec, formula_change: object, changes: UpdateOptions) -> ModelSpec:
    """Apply a formula such as ". ~ . + x" and `changes`, which are arguments of `brm`."""
    formula = apply_formula_change(
        spec.formula, Formula() if formula_change is None else formula_change
    )
    if (autocor := changes.get("autocor")) is not None:
        formula = replace_autocor(formula, autocor)
    new_families = broadcast_families(changes.get("family"), len(spec.families))
    families = map(
        _update_family,
        spec.families,
        new_families,
        spec.formula.members,
        formula.members,
        strict=True,
    )
    priors, prior_code = split_priors(changes.get("prior"))
    stanvars = Stanvars.from_argument(changes["stanvars"]) if "stanvars" in changes else None
    assert isinstance(spec.priors, Priors)
    return replace(
        spec,
        formula=formula,
        families=set_hurdle(list(families), changes.get("hurdle")),
        priors=priors,
        inherited_priors=spec.priors,
        contrasts=validate_mapping("contrasts", changes.get("contrasts"), "{'f': 'sum'}"),
        inherited_contrasts=spec.contrasts,
        drop_unused_levels=validate_bool(
            "drop_unused_levels", changes.get("drop_unused_levels", spec.drop_unused_levels)
        ),
        knots=validate_mapping("knots", changes.get("knots", spec.knots), "{'month': [0.5, 12.5]}"),
        data2={**spec.data2, **validate_mapping("data2", changes.get("data2"), "{'A': matrix}")},
        stanvars=spec.stanvars.apply_update(stanvars, keeps_priors=not prior_code.members)
        + prior_code,
    )


def _update_family(
    old_family: Family, new_family: FamilyLike | None, old_formula: Formula, formula: Formula
) -> Family:
    """Return the response's family, with the old hurdle category if the response is the same."""
    family = brmsfamily(formula.family or new_family or old_family)
    assert formula.lhs and old_formula.lhs
    if "hurdle" not in family.response.option_names:
        return family
    if family.response not in (old_family.response, brmsfamily(family.name).response):
        return family  # The new family names its own hurdle.
    if find_names(formula.lhs)[:1] != find_names(old_formula.lhs)[:1]:
        return family(hurdle=None)
    return family.with_fixed_hurdle(getattr(old_family.response, "hurdle", None))


def _rebuild_model(old_model: Model, spec: ModelSpec) -> Model:
    """Build `spec` on the data that `old_model` stores."""
    model_frame = old_model.model_frame
    rows = (
        model_frame.unfiltered_frame
        if model_frame.pooled_frame is None
        else model_frame.pooled_frame
    )
    data = _drop_external_columns(rows, old_model.spec, spec)
    try:
        return build_model_and_warn(spec, data)
    except DataError as error:
        if error.at and error.at.text.strip("`") not in data:
            explanation = f"A fit keeps only the columns that it read: {format_names(data)}."
            error.hint = f"{explanation} Pass any others in newdata."
        raise


def _drop_external_columns(data: pd.DataFrame, old: ModelSpec, new: ModelSpec) -> pd.DataFrame:
    """Drop the columns that were copied from `data2` or `stanvars`, so that new values apply."""
    old_values = {**old.data2, **old.stanvars.data}
    candidates = old_values.keys() & {*new.data2, *new.stanvars.data} & {*data}
    return data.drop(
        columns=[name for name in candidates if np.array_equal(old_values[name], data[name])]
    )

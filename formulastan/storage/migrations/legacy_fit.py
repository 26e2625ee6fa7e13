"""Convert a record of format 3 to a fit.

The string keys are those of the files, and must not follow a rename in the code.
"""

import sys
from dataclasses import replace

import pandas as pd

from formulastan.backends.config import SamplerConfig
from formulastan.backends.request import Control
from formulastan.compiler.options import CompileOptions
from formulastan.compiler.threads import Threading
from formulastan.criterion import Criterion
from formulastan.errors import FormulastanError
from formulastan.families.custom import custom_family
from formulastan.families.family import Family
from formulastan.families.mixture import mixture
from formulastan.families.registry import brmsfamily
from formulastan.formula.brms_formula import Formula, MultivariateFormula, UserParameterSpec
from formulastan.formula.parser import parse
from formulastan.inference.run_metadata import RunMetadata
from formulastan.limits import Limits
from formulastan.model import Model
from formulastan.model.spec import ModelSpec
from formulastan.posterior import Posterior
from formulastan.prediction.draws import Draws
from formulastan.priors.specification import PriorKey, Priors, PriorSpec
from formulastan.smooths.basis import SmoothBasis
from formulastan.smooths.factor_bases import FactorBasis, RandomEffectBasis
from formulastan.smooths.mixed_model import MixedModelForm
from formulastan.smooths.splines_1d import BSplineBasis, CubicBasis, CyclicBasis
from formulastan.smooths.thin_plate import ThinPlateBasis
from formulastan.storage.archive import Json, Members
from formulastan.storage.migrations.draws_only import DrawsOnlyModel, infer_outputs
from formulastan.storage.migrations.legacy_formula import annotate_format_2, remove_annotations
from formulastan.storage.migrations.legacy_model import build_legacy_model
from formulastan.storage.migrations.legacy_record import Record, read_record
from formulastan.storage.prediction_check import ReferenceValues
from formulastan.user_stan.stanvars import Stanvar, Stanvars

_BASIS_FUNCTIONS: dict[str, tuple[type, tuple[str, ...]]] = {
    "thin plate": (ThinPlateBasis, ("centre", "knots", "order", "weights", "scales")),
    "cubic": (CubicBasis, ("knots",)),
    "cyclic": (CyclicBasis, ("knots",)),
    "B-splines": (BSplineBasis, ("knots", "degree")),
    "table": (FactorBasis, ("values",)),
    "slope": (RandomEffectBasis, ()),
}

# These limits are newer than formats 1 and 2.
_NO_LIMITS = Limits(
    max_operators=sys.maxsize,
    max_terms_with_repeats=sys.maxsize,
    max_levels=sys.maxsize,
    max_correlated=sys.maxsize,
    max_group_effects=sys.maxsize,
    allow_ambiguous_groups=True,
)


def rebuild_legacy_fit(
    document: dict[str, Json], members: Members
) -> tuple[Posterior, ReferenceValues]:
    """Return the fit in a document of formats 1 to 3, and the values to check it against."""
    record = read_record(document, members)
    fit = Posterior(
        _rebuild_model(record, document["version"]),
        _create_options(record["options"]),
        _create_settings(record["settings"]),
        record["draws"] and _create_draws(record["draws"]),
        tuple(map(_create_run_metadata, record["programs"])),
        {
            key: Criterion(saved["name"], saved["pointwise"], saved["details"])
            for key, saved in record["criteria"].items()
        },
    )
    return fit, {"predictions": record["witness"]}


def _rebuild_model(record: Record, version: int) -> Model:
    members = tuple(map(_create_formula, record["formula"]["responses"]))
    formula = (
        members[0]
        if len(members) == 1
        else MultivariateFormula(members, record["formula"]["rescor"])
    )
    all_rows, fitted_rows = record["data"]["all_rows"], record["data"]["fitted_rows"]
    frame = all_rows.dropna() if fitted_rows is None else fitted_rows
    try:
        if version <= 2:
            formula = annotate_format_2(formula, all_rows, frame)
        spec = _create_spec(record, formula)
        bases = {text: _create_basis(saved) for text, saved in record["bases"].items()}
        model = build_legacy_model(spec, all_rows, bases, _NO_LIMITS)
    except FormulastanError as error:
        outputs = infer_outputs(record["draws"]["names"] if record["draws"] else [])
        return DrawsOnlyModel(error.message, remove_annotations(formula), frame, outputs).as_model()
    if fitted_rows is None or fitted_rows.equals(model.frame):
        return model
    # It is a later fit of `brm_multiple`, whose model was built on the first data set.
    training = replace(model.model_frame, frame=fitted_rows, pooled_frame=fitted_rows)
    return replace(model, model_frame=training)


def _create_spec(record: Record, formula: Formula | MultivariateFormula) -> ModelSpec:
    families = (
        _create_family(saved).with_fixed_hurdle(saved["hurdle"]) for saved in record["family"]
    )
    return ModelSpec(
        formula=formula,
        families=tuple(families),
        priors=Priors(tuple(map(_create_prior, record["priors"]))),
        contrasts=record["coding"]["contrasts"],
        drop_unused_levels=record["coding"]["drop_unused_levels"],
        knots=record["coding"]["knots"],
        data2=record["data2"],
        stanvars=Stanvars(tuple(map(_create_stanvar, record["stanvars"]))),
    )


def _create_formula(saved: Record) -> Formula:
    return Formula(
        parse(saved["left"], _NO_LIMITS),
        {
            name: parse(rhs, _NO_LIMITS) if isinstance(rhs, str) else rhs
            for name, rhs in saved["rights"]
        },
        options=saved["options"],
        params={
            name: UserParameterSpec(parse(text), *rest) for name, text, *rest in saved["params"]
        },
    )


def _create_family(saved: Record) -> Family:
    if "components" in saved:
        return mixture(*map(_create_family, saved["components"]), order=saved["order"])
    family = custom_family(**saved["custom"]) if "custom" in saved else saved["name"]
    return brmsfamily(family, **saved["arguments"])


def _create_basis(saved: Record) -> SmoothBasis:
    margins = []
    for name, arguments, covariates in saved["margins"]:
        constructor, keys = _BASIS_FUNCTIONS[name]
        margins.append((constructor(*(arguments[key] for key in keys)), covariates))
    return SmoothBasis(margins, MixedModelForm(saved["to_fixed"], saved["to_penalised"]))


def _create_prior(saved: Record) -> PriorSpec:
    target = PriorKey(*(saved[key] for key in ("class", "coef", "group", "dpar", "resp", "nlpar")))
    return PriorSpec(target, saved["prior"], saved["lb"], saved["ub"])


def _create_stanvar(saved: Record) -> Stanvar:
    return Stanvar(
        code=saved["code"],
        block=saved["block"],
        position=saved["position"],
        name=saved["name"],
        value=saved["x"],
        is_prior=saved.get("is_prior", False),
    )


def _create_options(saved: Record) -> CompileOptions:
    threading = saved["threading"]
    return CompileOptions(
        threading and Threading(threading["threads"], threading["grainsize"], threading["static"]),
        saved["normalize"],
        prior_only=saved["sample_prior"] == "only",
        prior_draws=saved["sample_prior"] == "yes",
        reformulate=saved["reformulate"],
    )


def _create_settings(saved: Record) -> SamplerConfig:
    control_keys = ("adapt_delta", "max_treedepth", "step_size", "metric", "adapt_engaged")
    return SamplerConfig(
        algorithm=saved["algorithm"],
        backend=saved["backend"],
        chains=saved["chains"],
        warmup=saved["warmup"],
        samples=saved["samples"],
        thin=saved["thin"],
        cores=saved["cores"],
        seed=saved["seed"],
        control=Control(**{key: saved[key] for key in control_keys}),
        init_radius=saved["init_r"],
        inits=tuple(saved["init"]),
        refresh=saved["refresh"],
    )


def _create_run_metadata(saved: Record) -> RunMetadata:
    return RunMetadata(
        name=saved["name"],
        code=saved["code"],
        warmup=saved["warmup"],
        statistics=saved["statistics"],
        adapt_delta=saved["adapt_delta"],
        pass_report=tuple(saved["choices"]),
    )


def _create_draws(saved: Record) -> Draws:
    values = pd.DataFrame(saved["values"], columns=saved["names"], copy=False)
    return Draws(values, saved["chain"], tuple(saved["data_sets"]))

"""The terms of a formula, one module for each type. A new type is registered in `SPECIAL_TERMS`."""

from collections.abc import Callable, Collection, Mapping, Sequence

from formulastan.design.model_frame import ModelFrame
from formulastan.errors import FormulaError
from formulastan.families.family import Family
from formulastan.families.response_spec import ResponseSpec
from formulastan.formula.algebra import Interaction, TermList
from formulastan.formula.brms_formula import UserParameterSpec
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call
from formulastan.terms.autocor import RESIDUAL_FUNCTIONS
from formulastan.terms.autocor.car import CAR
from formulastan.terms.auxiliary import AuxiliaryTerm
from formulastan.terms.category_specific import CATEGORY_SPECIFIC_FUNCTIONS, CategorySpecific
from formulastan.terms.equated import BaselineProportion, EquatedParameter
from formulastan.terms.gp import GaussianProcess
from formulastan.terms.group_level import GroupLevelTerm
from formulastan.terms.group_level_builder import build_group_level_terms
from formulastan.terms.imputed import ImputationBuilder
from formulastan.terms.measurement_error import MeasurementErrorBuilder
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.monotonic import MonotonicBuilder
from formulastan.terms.nonlinear import NonlinearTerm, reject_linear_terms
from formulastan.terms.offset import OffsetTerm
from formulastan.terms.population import PopulationLevelTerm
from formulastan.terms.qr import apply_decomposition
from formulastan.terms.scalar import ScalarParameter
from formulastan.terms.smooth import SmoothTerm
from formulastan.terms.special import SpecialPredictorTerm, find_special_calls
from formulastan.terms.term import Term
from formulastan.terms.thresholds import ThresholdTerm
from formulastan.terms.user_parameter import UserParameter

# A builder receives all its calls at once, each with its parameter, since calls may share a term.
TermBuilder = Callable[[list[tuple[ModelParameter, Call]], ModelFrame], Sequence[Term]]

RightHandSide = TermList | Node | UserParameterSpec | float | str
"""A parameter's definition: a linear or non-linear formula, a prior, a constant or another name."""

SPECIAL_TERMS: dict[tuple[str, ...], TermBuilder] = {
    ("s", "t2"): SmoothTerm.build_all,
    ("gp",): GaussianProcess.build_all,
    ("|", "||"): build_group_level_terms,
    CATEGORY_SPECIFIC_FUNCTIONS: CategorySpecific.build_all,
    ("car",): CAR.build_all,
    ("offset",): OffsetTerm.build_all,
}


_TERM_FUNCTIONS = [function for names in (*SPECIAL_TERMS, RESIDUAL_FUNCTIONS) for function in names]


def build_basic_terms(
    family: Family,
    parameters: Collection[ModelParameter],
    rhs_by_name: Mapping[str, RightHandSide],
    dependencies: Mapping[str, Mapping[str, str]],
    model_frame: ModelFrame,
) -> list[Term]:
    """Build one response's terms, except the special terms and special predictors.

    `rhs_by_name` and `dependencies` are keyed by parameter name.
    """
    user_parameters = {
        parameter: rhs
        for parameter in parameters
        if isinstance(rhs := rhs_by_name.get(parameter.name), UserParameterSpec)
    }
    terms: list[Term] = [*UserParameter.build_all(user_parameters, model_frame)]
    for parameter in parameters:
        is_centered = False
        match rhs_by_name.get(parameter.name, parameter.dpar.constant):
            case TermList() as term_list:
                population = PopulationLevelTerm.build(
                    parameter, _split_special_calls(term_list)[0], model_frame
                )
                terms.append(apply_decomposition(population, model_frame.frame))
                is_centered = population.is_centered
            case Name() | Literal() | Call() as node:
                reject_linear_terms(node, _TERM_FUNCTIONS, model_frame)
                terms.append(
                    NonlinearTerm.build(parameter, node, dependencies[parameter.name], model_frame)
                )
            case str() as source:
                terms.append(
                    EquatedParameter(parameter, None, source)
                    if source
                    else BaselineProportion(parameter, 0.0)
                )
            case int() | float() | None as constant:
                terms.append(ScalarParameter(parameter, constant))
        terms += (
            ThresholdTerm(parameter, threshold_set, is_centered)
            for threshold_set in parameter.thresholds
        )
    main_parameter = next(
        parameter for parameter in parameters if parameter.name == family.main_dpar.name
    )
    return terms + [AuxiliaryTerm(main_parameter, auxiliary) for auxiliary in family.auxiliaries]


def build_special_terms(
    term_lists: Mapping[ModelParameter, TermList],
    model_frame: ModelFrame,
    existing_terms: Sequence[Term],
) -> list[Term]:
    """Build the terms in `SPECIAL_TERMS`.

    Group-level terms look up the special predictors that they vary in `existing_terms`.
    """
    special_terms = (term for term in existing_terms if isinstance(term, SpecialPredictorTerm))
    covariates = {
        (term.model_parameter, covariate.name): covariate
        for term in special_terms
        for covariate in term.covariates
    }
    calls = [
        (parameter, call)
        for parameter, term_list in term_lists.items()
        for call in _split_special_calls(term_list)[1]
    ]
    return [
        term.link_special_covariates(covariates) if isinstance(term, GroupLevelTerm) else term
        for functions, build in SPECIAL_TERMS.items()
        for term in build([pair for pair in calls if pair[1].function in functions], model_frame)
    ]


def build_special_predictors(
    term_lists: Mapping[ModelParameter, TermList],
    response_specs: Mapping[ModelParameter, ResponseSpec],
    mecor: bool,
    model_frame: ModelFrame,
) -> list[Term]:
    """Build the coefficients of mo(), me() and mi(), followed by the terms for their values."""
    builders: dict[str, MonotonicBuilder | MeasurementErrorBuilder | ImputationBuilder] = {
        "mo": MonotonicBuilder(model_frame),
        "me": MeasurementErrorBuilder(model_frame, mecor),
        "mi": ImputationBuilder(model_frame, response_specs),
    }
    coefficients = [
        SpecialPredictorTerm.build(
            parameter, terms, builders, model_frame.get_subset(parameter.resp)
        )
        for parameter, term_list in term_lists.items()
        if (terms := [term for term in term_list.terms if _has_special_predictor(term)])
    ]
    return [*coefficients, *(term for builder in builders.values() for term in builder.get_terms())]


def build_group_only_terms(
    parameter: ModelParameter, term_list: TermList, model_frame: ModelFrame
) -> list[Term]:
    """Build the terms of a formula that may contain only group-level terms."""
    calls = []
    for first, *other_factors in term_list.terms:
        if other_factors or not is_call(first, "|", "||"):
            message = f"This formula takes only group terms, such as (1 | g); got `{first}`."
            raise FormulaError(message, first.span)
        calls.append((parameter, first))
    return build_group_level_terms(calls, model_frame)


def _has_special_predictor(term: Interaction) -> bool:
    """Ignore calls nested in a special term, such as a group-level term, which handles them."""
    return bool(find_special_calls(node for node in term if not is_call(node, *_TERM_FUNCTIONS)))


def _split_special_calls(term_list: TermList) -> tuple[TermList, list[Call]]:
    """Split `term_list` into its ordinary terms and the calls of special terms."""
    ordinary, calls = [], []
    for term in term_list.terms:
        special_nodes = [node for node in term if is_call(node, *_TERM_FUNCTIONS)]
        if special_nodes and len(term) > 1:
            raise FormulaError("This term cannot be part of an interaction.", special_nodes[0].span)
        calls += special_nodes
        ordinary += [] if special_nodes or find_special_calls(term) else [term]
    return TermList(term_list.has_intercept, tuple(ordinary), term_list.intercept_name), calls

"""Autocorrelation terms, and the checks of which responses support them."""

from collections.abc import Mapping
from dataclasses import dataclass

from formulastan.design.expressions import evaluate_option
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import FormulaError, UnsupportedError, error_context
from formulastan.families.family import Family
from formulastan.families.links import Link
from formulastan.families.response_spec import ResponseSpec
from formulastan.formula.algebra import TermList
from formulastan.formula.syntax import Call, Node, is_call
from formulastan.terms.autocor.arma import ARMA
from formulastan.terms.autocor.arma_covariance import ARMACovariance
from formulastan.terms.autocor.cosy import CompoundSymmetry
from formulastan.terms.autocor.fcor import FixedCovariance
from formulastan.terms.autocor.latent import LatentResiduals
from formulastan.terms.autocor.latent_ar import LatentAR
from formulastan.terms.autocor.residuals import CorrelatedResiduals
from formulastan.terms.autocor.sar import SAR
from formulastan.terms.autocor.series import SeriesSpec
from formulastan.terms.autocor.structure import CovarianceStructure, TemporalCovariance
from formulastan.terms.autocor.unstr import UnstructuredCovariance
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.term import Term
from formulastan.validation import validate_bool, validate_integer

_ORDER_ARGUMENTS = {"ar": ["p"], "ma": ["q"], "arma": ["p", "q"]}
_MATRIX_TERM_BUILDERS = {"sar": SAR.build, "fcor": FixedCovariance.build}
RESIDUAL_FUNCTIONS = (*_ORDER_ARGUMENTS, "cosy", "unstr", *_MATRIX_TERM_BUILDERS)
"""Unlike `car`, these functions apply to a response as a whole."""

_JOINT_LIKELIHOOD_ADDITIONS = ("se", "mi", "subset", "index")
_MAX_ORDER = 100


@dataclass(frozen=True, eq=False)
class AutocorBuilder:
    """Builds the terms that correlate the residuals of one response."""

    family: Family
    response_spec: ResponseSpec
    links: Mapping[str, Link]
    """The links of the parameters that have a formula."""
    has_rescor: bool
    model_frame: ModelFrame

    def build_terms(self, term_lists: Mapping[ModelParameter, TermList]) -> list[Term]:
        """Build the terms for the residual structure in `term_lists`, if there is one."""
        nodes = (
            (parameter, term[0])
            for parameter, term_list in term_lists.items()
            for term in term_list.terms
        )
        calls = [
            (parameter, node) for parameter, node in nodes if is_call(node, *RESIDUAL_FUNCTIONS)
        ]
        for parameter, call in calls:
            if parameter.name != "mu":
                raise FormulaError(f"{call.function}() belongs in the formula of mu.", call.span)
        if len(calls) > 1:
            message = "More than one structure of a response's residuals is not supported."
            raise UnsupportedError(message, calls[1][1].span, "For ar() with ma(), write arma().")
        for parameter, call in calls:
            with error_context(call.span):
                return self._build_call(parameter, call)
        return []

    def _build_call(self, parameter: ModelParameter, call: Call) -> list[Term]:
        name, model_frame = call.function, self.model_frame
        if name in _MATRIX_TERM_BUILDERS:
            if not self.family.residual_distribution:
                raise FormulaError(f"{name}() is for the gaussian and student families.")
            self._reject_additions(call, "se")
            if name == "sar" and "sigma" in self.links:
                raise UnsupportedError("sar() with a formula for sigma is not supported.")
            return self._build_joint(
                _MATRIX_TERM_BUILDERS[name](parameter, call, model_frame), call
            )
        if name in _ORDER_ARGUMENTS:
            return self._build_arma(parameter, call)
        arguments = call.bind_optional("time", "gr")
        series = SeriesSpec.build(call, arguments, model_frame, uses_time_levels=name == "unstr")
        if name == "unstr" and not (series.time and series.groups):
            raise FormulaError("unstr() needs both time and gr.")
        structure_type = UnstructuredCovariance if name == "unstr" else CompoundSymmetry
        return self._build_temporal(structure_type(parameter, model_frame.frame, series), call)

    def _build_arma(self, parameter: ModelParameter, call: Call) -> list[Term]:
        orders, frame = _ORDER_ARGUMENTS[call.function], self.model_frame.frame
        arguments = call.bind_optional("time", "gr", *orders, "cov")
        series = SeriesSpec.build(call, arguments, self.model_frame)
        p, q = (
            validate_integer(
                key, evaluate_option(arguments, key, int(key in orders)), 0, _MAX_ORDER
            )
            for key in "pq"
        )
        if p == q == 0:
            raise FormulaError(f"{' or '.join(orders)} must be at least 1.")
        if validate_bool("cov", evaluate_option(arguments, "cov", False)):
            if max(p, q) > 1:
                raise UnsupportedError("With cov = TRUE, an order above 1 is not supported.")
            return self._build_temporal(ARMACovariance(parameter, frame, series, p, q), call)
        if "se" in self.response_spec.additions:
            raise FormulaError(f"With se(), {call.function}() needs cov = TRUE.")
        if self.family.residual_distribution:
            self._reject_additions(call, "cens")
            response_fields = self.response_spec, self.family.likelihood, self.has_rescor
            return [
                ARMA(parameter, series, series.build_series_index(frame), p, q, *response_fields)
            ]
        if q:
            raise FormulaError(f"A moving average in {self.family.name} needs cov = TRUE.")
        return self._build_temporal(LatentAR(parameter, frame, series, p), call)

    def _build_temporal(self, structure: TemporalCovariance, call: Call) -> list[Term]:
        """Correlate the family's residuals, or latent residuals if the family has none."""
        if self.family.residual_distribution:
            return self._build_joint(structure, call)
        structure.build_series_index(
            structure.frame
        )  # Reject duplicate times before sampling starts.
        return [
            structure,
            LatentResiduals(structure.model_parameter, structure, self.model_frame.subset_indices),
        ]

    def _build_joint(self, structure: CovarianceStructure, call: Call) -> list[Term]:
        """Build the terms of a joint normal or Student-t likelihood with `structure`."""
        self._reject_additions(
            call,
            *(
                name
                for name in self.response_spec.additions
                if name not in _JOINT_LIKELIHOOD_ADDITIONS
            ),
        )
        if self.has_rescor:
            message = f"{call.function}() with correlated responses is not supported."
            raise UnsupportedError(message, hint="Add set_rescor(False).")
        se = self.response_spec.additions.get("se")
        if se and not evaluate_option(se.bind("x", "sigma"), "sigma", False):
            raise FormulaError(f"With {call.function}(), se() needs sigma = TRUE.")
        if "nu" in self.links:
            raise UnsupportedError(f"{call.function}() with a formula for nu is not supported.")
        structure.build_series_index(structure.frame)
        return [
            structure,
            CorrelatedResiduals(structure.model_parameter, structure, self.family.likelihood),
        ]

    def _reject_additions(self, call: Call, *additions: str) -> None:
        for name in additions:
            if name in self.response_spec.additions:
                raise UnsupportedError(f"{call.function}() with {name}() is not supported.")


def validate_autocor(autocor: object) -> TermList:
    """Validate that the argument `autocor` has only autocorrelation terms, and return them."""
    if autocor is None:
        return TermList(False, ())
    if not isinstance(autocor, TermList):
        raise FormulaError("autocor is a formula such as '~ ar(time = t, gr = g)'.")
    for first, *other_factors in autocor.terms:
        if other_factors or not is_call(first, *RESIDUAL_FUNCTIONS, "car"):
            hint = "Write cor_ar(~ t | g) as ar(time = t, gr = g), and other cor_ functions alike."
            raise FormulaError("Only autocorrelation terms belong in autocor.", first.span, hint)
    return autocor


def strip_matrix_argument(node: Node) -> Node:
    """Remove the argument `M` of a call, since it names a `data2` entry rather than a column."""
    if not is_call(node, *_MATRIX_TERM_BUILDERS, "car"):
        return node
    keywords = tuple(pair for pair in node.keywords if pair[0] != "M")
    return Call(node.function, node.arguments[keywords == node.keywords :], keywords)

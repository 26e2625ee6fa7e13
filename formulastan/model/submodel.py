"""`Submodel`: the part of a model that belongs to one response."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from formulastan.design.model_frame import ModelFrame
from formulastan.families.family import Family
from formulastan.families.lhs import bind_family, build_response_spec
from formulastan.families.links import Link
from formulastan.families.response_spec import ResponseSpec
from formulastan.formula.algebra import TermList
from formulastan.formula.brms_formula import Formula, sort_parameters
from formulastan.formula.syntax import Node, find_names
from formulastan.model.parsed_formula import ParsedFormula
from formulastan.terms import RightHandSide, build_basic_terms
from formulastan.terms.autocor import AutocorBuilder
from formulastan.terms.category_specific import find_threshold_parameters
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.term import Term
from formulastan.validation import validate_choice


@dataclass(frozen=True, eq=False)
class Submodel:
    """The family of one response, its left-hand side, and the formulas of its parameters."""

    resp: str
    """Empty if the model has one response."""
    formula: Formula
    family: Family
    response_spec: ResponseSpec
    model_parameters: Mapping[str, ModelParameter]
    """By their names in the likelihood, in topological order of `dependencies`."""
    rhs_by_parameter: Mapping[str, RightHandSide]
    """Only for the parameters that have a formula or a constant."""
    dependencies: Mapping[str, Mapping[str, str]]
    """For each formula, the parameters that it reads, from the user's name to the internal one."""
    autocor: TermList

    @classmethod
    def build(
        cls,
        parsed: ParsedFormula,
        model_frame: ModelFrame,
        resp: str,
        suffix: str,
        fitted_rows: pd.DataFrame | None,
    ) -> Self:
        """Bind `parsed` to the data. `suffix` distinguishes this response's Stan variables."""
        response_spec = build_response_spec(parsed.lhs, parsed.family, model_frame)
        fitted_y = response_spec.select_response(
            model_frame.frame if fitted_rows is None else fitted_rows
        )
        family = bind_family(response_spec, model_frame.frame, parsed.family, fitted_y)
        parameter_formulas = list(parsed.iter_model_parameters(family))
        parameters = {
            parameter.name: replace(parameter, resp=resp, resp_suffix=suffix)
            for parameter, _ in parameter_formulas
        }
        if thresholds := response_spec.response.thresholds:
            parameters["mu"] = replace(parameters["mu"], thresholds=thresholds)
        rhs_by_parameter = {
            parameter.name: rhs for parameter, rhs in parameter_formulas if rhs is not None
        }
        internal_names = {
            parameter.display_name: parameter.name
            for parameter in parameters.values()
            if parameter.display_name in parsed.parameter_names
        }
        dependencies = {
            name: {
                symbol.text: internal_names[symbol.text]
                for symbol in find_names(rhs)
                if symbol.text in internal_names
            }
            for name, rhs in rhs_by_parameter.items()
            if isinstance(rhs, Node)
        }
        for name, parameter in list(parameters.items()):
            for category_parameter in find_threshold_parameters(
                parameter, rhs_by_parameter.get(name)
            ):
                parameters[category_parameter.name], rhs_by_parameter[category_parameter.name] = (
                    category_parameter,
                    TermList(False, ()),
                )
                dependencies.setdefault(name, {})[category_parameter.display_name] = (
                    category_parameter.name
                )
        parameters = _sort_topologically(parameters, dependencies)
        return cls(
            resp,
            parsed.formula,
            family,
            response_spec,
            parameters,
            rhs_by_parameter,
            dependencies,
            parsed.autocor,
        )

    @property
    def links(self) -> dict[str, Link]:
        """The link of each parameter that has a formula, in topological order."""
        predicted = [
            name for name, rhs in self.rhs_by_parameter.items() if not isinstance(rhs, float | str)
        ]
        return {
            name: parameter.dpar.link
            for name, parameter in self.model_parameters.items()
            if name in predicted
        }

    @property
    def main_parameter(self) -> ModelParameter:
        return self.model_parameters[self.family.main_dpar.name]

    @property
    def term_lists(self) -> dict[ModelParameter, TermList]:
        """The linear formulas. A non-linear `mu` also has one, for its autocorrelation terms."""
        pairs = (
            (parameter, self.rhs_by_parameter.get(name))
            for name, parameter in self.model_parameters.items()
        )
        term_lists = {parameter: rhs for parameter, rhs in pairs if isinstance(rhs, TermList)}
        if self.autocor.terms:
            main_terms = term_lists.get(self.main_parameter, TermList(False, ()))
            term_lists[self.main_parameter] = replace(
                main_terms, terms=main_terms.terms + self.autocor.terms
            )
        return term_lists

    def get_shrinkage_scales(self) -> dict[ModelParameter, str]:
        """Return the Stan variable that scales each formula's shrinkage prior, or ""."""
        sigma = self.model_parameters.get("sigma")
        is_scalar = sigma and "sigma" not in self.links and sigma.dpar.constant != 0
        scale = sigma.variable if sigma and is_scalar else ""
        parameters = (self.model_parameters[name] for name in self.links)
        return {
            parameter: scale * (parameter.is_nlpar or parameter.dpar.takes_main_formula)
            for parameter in parameters
        }

    def build_response_terms(self, model_frame: ModelFrame) -> list[Term]:
        """Build its terms, except for the special terms, which several responses may share."""
        parameters = [
            parameter for parameter in self.model_parameters.values() if parameter.resp == self.resp
        ]
        return build_basic_terms(
            self.family, parameters, self.rhs_by_parameter, self.dependencies, model_frame
        )

    def qualify_name(self, name: str) -> str:
        """Return the name that a parameter or a column has in a multivariate likelihood."""
        if name in self.model_parameters:
            return self.model_parameters[name].variable
        return name if name == "weights" else name + self.main_parameter.resp_suffix

    def build_residual_terms(self, has_rescor: bool, model_frame: ModelFrame) -> list[Term]:
        """Build the autocorrelation terms."""
        builder = AutocorBuilder(
            self.family,
            self.response_spec,
            self.links,
            has_rescor,
            model_frame.get_subset(self.resp),
        )
        return builder.build_terms(self.term_lists)

    def get_model_parameter(self, name: str, is_nlpar: bool = False) -> ModelParameter:
        """Return the distributional or non-linear parameter that the user calls `name`."""
        if not is_nlpar:
            return self.model_parameters[self.family.get_dpar(name).name]
        nlpars = {
            parameter.display_name: parameter
            for parameter in self.model_parameters.values()
            if parameter.is_nlpar
        }
        return nlpars[validate_choice(name, nlpars, "non-linear parameter")]

    def resolve_dependencies(self, names: Collection[str]) -> list[ModelParameter]:
        """Return the parameters in `names` and their transitive dependencies, in model order."""
        required = set(names)
        for name in reversed(list(self.model_parameters)):
            if name in required:
                required.update(self.dependencies.get(name, {}).values())
        return [parameter for name, parameter in self.model_parameters.items() if name in required]


def _sort_topologically(
    parameters: dict[str, ModelParameter], dependencies: Mapping[str, Mapping[str, str]]
) -> dict[str, ModelParameter]:
    internal_names = {parameter.display_name: name for name, parameter in parameters.items()}
    order = sort_parameters(
        {
            display_name: list(dependencies.get(name, ()))
            for display_name, name in internal_names.items()
        }
    )
    return {
        internal_names[display_name]: parameters[internal_names[display_name]]
        for display_name in order
    }

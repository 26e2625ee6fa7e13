"""The coefficients on the left-hand side of a group-level term."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from formulastan.arrays import Array
from formulastan.design.group_calls import GroupCall
from formulastan.design.group_options import MembershipColumns
from formulastan.design.matrix import DesignSpec
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import format_coefficient_name, make_unique
from formulastan.errors import FormulaError
from formulastan.formula.algebra import TermList, expand_terms
from formulastan.formula.syntax import Name, Node, is_call, walk
from formulastan.terms.category_specific import split_by_threshold
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.special import SpecialCovariate, build_special_design, find_special_calls


@dataclass(frozen=True, eq=False)
class GroupCoefficient:
    """One coefficient that varies over the levels of a grouping factor."""

    model_parameter: ModelParameter
    name: str
    design: DesignSpec | None = None
    column_index: int = 0
    """Its column in `design`. An intercept has no design."""
    membership_columns: MembershipColumns | None = None
    """The columns of `mmc()`, which replace a design."""
    special_node: Node | None = None
    """The term's left-hand side, if this is the coefficient of a special predictor in it."""
    special_covariate: SpecialCovariate | None = None
    """That predictor, after `link_special_covariate`."""

    def link_special_covariate(
        self, covariates: Mapping[tuple[ModelParameter, str], SpecialCovariate]
    ) -> Self:
        if self.special_node and (self.model_parameter, self.name) not in covariates:
            message = f"{self.name!r} can vary over a group only as a population-level effect too."
            raise FormulaError(
                message, self.special_node.span, "Write that term the same way in both."
            )
        return (
            replace(self, special_covariate=covariates[self.model_parameter, self.name])
            if self.special_node
            else self
        )

    @property
    def display_name(self) -> str:
        return self.model_parameter.prefix + self.name

    @property
    def dependencies(self) -> list[Name]:
        """The columns that it reads in addition to those of `design`."""
        return self.membership_columns.dependencies if self.membership_columns else []

    def compute_values(
        self, frame: pd.DataFrame, matrices: Mapping[DesignSpec, Array]
    ) -> Array | None:
        """Compute its covariate, of shape (row_count, 1 or member_count). None means all ones."""
        if self.membership_columns:
            return self.membership_columns.evaluate_matrix(frame)
        return matrices[self.design][:, [self.column_index]] if self.design else None


def build_group_coefficients(
    parameter: ModelParameter, lhs: Node, group: GroupCall, model_frame: ModelFrame
) -> Iterator[GroupCoefficient]:
    """Build the coefficients of `lhs`. Under cs(), there is a copy for each threshold."""
    term_list, threshold_parameters = split_by_threshold(parameter, expand_terms(lhs))
    for coefficient in _iter_coefficients(parameter, term_list, lhs, group, model_frame):
        for threshold_parameter in threshold_parameters:
            index_suffix = (
                f"[{threshold_parameter.threshold_number}]"
                if threshold_parameter.threshold_number
                else ""
            )
            yield replace(
                coefficient,
                model_parameter=threshold_parameter,
                name=coefficient.name + index_suffix,
            )


def _iter_coefficients(
    parameter: ModelParameter,
    term_list: TermList,
    lhs: Node,
    group: GroupCall,
    model_frame: ModelFrame,
) -> Iterator[GroupCoefficient]:
    if not term_list.has_intercept and not term_list.terms:
        raise FormulaError("This group term has no coefficients.", lhs.span)
    mmc_calls = [term[0] for term in term_list.terms if _is_mmc_term(term, group)]
    special_terms = [term for term in term_list.terms if find_special_calls(term)]
    terms = tuple(
        term for term in term_list.terms if term[0] not in mmc_calls and term not in special_terms
    )
    has_baseline = term_list.has_intercept or not parameter.formula_options.cmc
    design = DesignSpec.build(
        replace(term_list, has_intercept=has_baseline, terms=terms), model_frame
    )
    if term_list.has_intercept:
        yield GroupCoefficient(parameter, "Intercept")
    for column_index, name in enumerate(make_unique(["Intercept", *design.names])[1:]):
        yield GroupCoefficient(parameter, name, design, column_index)
    for name in build_special_design(special_terms, model_frame).names:
        yield GroupCoefficient(parameter, name, special_node=lhs)
    for call in mmc_calls:
        membership_columns = MembershipColumns.build(call, group, model_frame)
        yield GroupCoefficient(
            parameter, format_coefficient_name(str(call)), membership_columns=membership_columns
        )


def _is_mmc_term(term: tuple[Node, ...], group: GroupCall) -> bool:
    calls = [node for factor in term for node in walk(factor) if is_call(node, "mmc")]
    if calls and (len(group.members) == 1 or term != (calls[0],)):
        message = "mmc() must be a separate term on the left of |, with mm() on the right."
        raise FormulaError(message, calls[0].span)
    return bool(calls)

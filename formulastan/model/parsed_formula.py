"""`ParsedFormula`: the columns and parameters that the formulas of one response refer to."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from formulastan.design.expressions import substitute_constants
from formulastan.errors import ArgumentError, FormulaError
from formulastan.families.family import Dpar, Family
from formulastan.families.lhs import list_required_names
from formulastan.formula.algebra import TermList
from formulastan.formula.brms_formula import Formula, UserParameterSpec
from formulastan.formula.syntax import Name, Node, find_names, is_call, walk
from formulastan.intervals import REAL
from formulastan.limits import Limits
from formulastan.terms import RightHandSide
from formulastan.terms.autocor import validate_autocor
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.rhs import expand_rhs, find_data_columns

_ORDER_FUNCTIONS = ("mo", "<", "<=", ">", ">=")
_PARAMETER_NAME_PATTERN = re.compile(r"(?!Intercept$)[A-Za-z](_?[A-Za-z0-9])*")


@dataclass(frozen=True, eq=False)
class ParsedFormula:
    """The formulas of one response, resolved against the column names but not yet the rows."""

    formula: Formula
    family: Family
    lhs: Node
    rhs_by_parameter: Mapping[str, RightHandSide]
    """By the parameter names in the user's formula. The main formula is under "mu"."""
    parameter_names: set[str]
    """The names that refer to a parameter, and not to a column, in a non-linear formula."""
    dependencies: list[Name]
    """The columns that the formulas read, starting with those of the left-hand side."""
    autocor: TermList
    """The autocorrelation terms that were specified separately from the main formula."""

    @classmethod
    def from_formula(
        cls, formula: Formula, family: Family, columns: pd.Index, limits: Limits
    ) -> Self:
        """Expand `formula` against the data's `columns`, and collect its dependencies."""
        assert formula.lhs is not None
        lhs = substitute_constants(formula.lhs, columns)
        responses = find_names(lhs)
        formula = formula.expand_dot(
            [column for column in columns if Name(column) not in responses]
        )
        family, formulas = family.with_formula(formula)
        # As in brms, a column shadows a distributional parameter of the same name.
        shadowed = {dpar.display_name for dpar in family.dpars} & {*columns} - {*formula.params}
        parameters = {
            *formula.dpars,
            *formula.params,
            *(dpar.display_name for dpar in family.dpars),
        } - shadowed
        rhs_by_parameter: dict[str, RightHandSide] = {}
        dependencies = [*responses]
        for name, rhs in formulas.items():
            if isinstance(rhs, float | str):
                rhs_by_parameter[name] = rhs
            elif formula.get_options(name).nl:
                rhs_by_parameter[name] = rhs = substitute_constants(rhs, [*columns, *parameters])
                dependencies += [
                    symbol for symbol in find_names(rhs) if symbol.text not in parameters
                ]
            else:
                rhs_by_parameter[name] = term_list = expand_rhs(rhs, columns, responses, limits)
                dependencies += find_data_columns([term_list])
        for name, param in formula.params.items():
            rhs_by_parameter[name] = param
            dependencies += [Name(param.per)] if param.per else []
            distribution = substitute_constants(param.distribution, [*columns, *parameters])
            dependencies += [
                symbol for symbol in find_names(distribution) if symbol.text not in parameters
            ]
        autocor = validate_autocor(rhs_by_parameter.pop("autocor", None))
        return cls(formula, family, lhs, rhs_by_parameter, parameters, dependencies, autocor)

    def iter_model_parameters(
        self, family: Family
    ) -> Iterator[tuple[ModelParameter, RightHandSide | None]]:
        """Yield each model parameter with its right-hand side, which is None if it has none."""
        remaining = dict(self.rhs_by_parameter)
        for dpar in family.dpars:
            has_separate_formula = (
                dpar.display_name in self.rhs_by_parameter or not dpar.takes_main_formula
            )
            formula_key = dpar.display_name if has_separate_formula else "mu"
            if dpar.name == "mu" and formula_key != "mu":
                raise FormulaError(
                    f"{formula_key!r} has the main formula, and cannot have another."
                )
            if dpar.fixed_reason and formula_key in self.rhs_by_parameter:
                raise FormulaError(dpar.fixed_reason)
            remaining.pop(formula_key, None)
            if isinstance(
                rhs := self.rhs_by_parameter.get(formula_key), UserParameterSpec
            ):  # A param() takes no link.
                dpar = replace(dpar, links=("identity",))
            yield ModelParameter(dpar, self.formula.get_options(formula_key)), rhs
        referenced = find_names(
            *(rhs for rhs in self.rhs_by_parameter.values() if isinstance(rhs, Node))
        )
        referenced += find_names(*(param.distribution for param in self.formula.params.values()))
        for name, rhs in remaining.items():
            # A scalar param() is kept even if no formula uses it, because a prior may refer to it.
            if Name(name) in referenced or (isinstance(rhs, UserParameterSpec) and not rhs.per):
                yield (
                    ModelParameter(
                        _create_nlpar(name), self.formula.get_options(name), is_nlpar=True
                    ),
                    rhs,
                )
            elif name != "mu":
                _reject_unused_formula(name, family, bool(referenced))


def find_exclusive_columns(
    parsed_formulas: Sequence[ParsedFormula], keys: Collection[str]
) -> set[str]:
    """Return the columns that nothing reads except the addition-term arrays named in `keys`."""
    columns, required = set[Name](), set[Name]()
    for parsed in parsed_formulas:
        lhs_names = find_names(parsed.lhs)
        columns.update(lhs_names)
        # `dependencies` lists the names of the left-hand side first.
        required.update(
            list_required_names(parsed.lhs, keys), parsed.dependencies[len(lhs_names) :]
        )
    return {name.text for name in columns - required}


def requires_ordered_factor(column: str, parsed_formulas: Sequence[ParsedFormula]) -> bool:
    """Return whether `column` is an ordinal response, or an argument of `mo()` or an inequality."""
    for parsed in parsed_formulas:
        trees = [
            parsed.lhs,
            *(rhs for rhs in parsed.formula.dpars.values() if isinstance(rhs, Node)),
        ]
        calls = [node for tree in trees for node in walk(tree) if is_call(node, *_ORDER_FUNCTIONS)]
        arguments = [child for call in calls for child in call.children]
        if "threshold" in parsed.family.option_names:
            arguments.append(parsed.lhs.arguments[0] if is_call(parsed.lhs, "|") else parsed.lhs)
        if Name(column) in find_names(*arguments) and Name(column) in parsed.dependencies:
            return True
    return False


def _create_nlpar(name: str) -> Dpar:
    """Return the specification of the non-linear parameter `name`."""
    if not _PARAMETER_NAME_PATTERN.fullmatch(name):
        hint = "Use a letter, then letters, digits or single underscores."
        raise FormulaError(f"{name!r} cannot name a parameter.", hint=hint)
    return Dpar(f"nlp_{name}", REAL, ("identity",), initial_value="0", alias=name)


def _reject_unused_formula(name: str, family: Family, is_nonlinear: bool) -> None:
    """Raise an error with a hint, unless `name` is a distributional parameter of `family`."""
    try:
        family.get_dpar(name)
    except ArgumentError as error:
        advice = "No non-linear formula uses it." if is_nonlinear else "Is nl=True missing?"
        error.hint = f"{error.hint} {advice}"
        raise

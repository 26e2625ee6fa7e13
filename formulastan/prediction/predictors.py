"""A model's predictors, with their reference values and grid values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulastan.design.levels import as_factor, format_level
from formulastan.design.transforms import FACTOR_FUNCTIONS
from formulastan.errors import ArgumentError
from formulastan.families.response_spec import ResponseSpec
from formulastan.formula.syntax import Name, is_call, walk
from formulastan.model import Model
from formulastan.priors.defaults import MAD_TO_SD
from formulastan.terms.protocols import (
    Autocorrelated,
    HasGroupLevels,
    Plottable,
    select_terms,
)
from formulastan.terms.term import Term
from formulastan.validation import is_number, validate_choice

_RESERVED_COLUMN_PATTERN = re.compile(r"(cond|cats|effect\d|estimate|se|lower|upper)__")
_INTEGER_ADDITION_PATTERN = re.compile(r"trials|attempts|vint\d+")


@dataclass(frozen=True, eq=False)
class Predictor:
    """A predictor column. Its grid values are returned as Series, indexed by their labels."""

    name: str
    column: pd.Series
    is_factor: bool
    is_integer: bool
    is_numeric_group: bool = False
    """Whether it is both a numeric predictor and a grouping factor whose effects are included.

    It then varies over its levels, and is held at its mean.
    """

    @classmethod
    def from_model(cls, model: Model, included_terms: Sequence[Term] = ()) -> dict[str, Self]:
        """Return the predictors by name. `included_terms` are those that `re_formula` keeps."""
        strata = [name.text for name in get_threshold_groups(model)]
        term_columns = (
            term.get_data_columns()
            + (term.get_new_level_columns() if isinstance(term, HasGroupLevels) else [])
            for term in model.terms
            if not isinstance(term, Autocorrelated)
        )
        names = dict.fromkeys(
            [*(name.text for columns in term_columns for name in columns), *strata]
        )
        for name in filter(_RESERVED_COLUMN_PATTERN.fullmatch, names):
            message = f"The column name {name!r} is reserved in tables of conditional effects."
            raise ArgumentError(message, hint="Rename that predictor.")
        factors = {*_find_factor_columns(model), *strata, *find_grouping_only_columns(model)}
        group_terms = select_terms(included_terms, HasGroupLevels)
        for term in group_terms:
            if term.get_group_effects():  # The `by` of gr() has levels, whatever its dtype.
                factors |= {name.text for name in term.get_new_level_columns()}
        included_groups = {name for term in group_terms for name in term.get_grouping_columns()}
        integers = {
            name.text
            for term in select_terms(model.terms, Plottable)
            for name in term.get_integer_columns()
        }
        integers |= {
            name for part in model.submodels for name in find_integer_additions(part.response_spec)
        }
        predictors = {}
        for name in names:
            column = model.frame[name].dropna()
            is_numeric = name not in factors and column.dtype.kind in "iuf"
            is_numeric_group = is_numeric and name in included_groups
            is_factor = is_numeric_group or not is_numeric
            predictors[name] = cls(name, column, is_factor, name in integers, is_numeric_group)
        return predictors

    @property
    def levels(self) -> pd.Series:
        distinct = self.column.drop_duplicates()
        factor = as_factor(distinct)
        return pd.Series(distinct.to_numpy(object), list(factor)).iloc[np.argsort(factor.codes)]

    @property
    def reference_value(self) -> Any:
        """The reference value: the first level, the rounded median of integers, or the mean."""
        if self.is_factor and not self.is_numeric_group:
            return self.levels.iloc[0]
        return float(np.round(self.column.median()) if self.is_integer else self.column.mean())

    def get_axis_values(self, resolution: int) -> pd.Series:
        """Return the values along a plot's axis: all levels or integers, or `resolution` points."""
        if self.is_factor:
            return self.levels
        if self.is_integer:
            return pd.Series(np.arange(self.column.min(), self.column.max() + 1, dtype=float))
        return pd.Series(np.unique(np.linspace(self.column.min(), self.column.max(), resolution)))

    def get_representative_values(self) -> pd.Series:
        """Return a value for each line or panel: the levels, or the mean and the mean ± 1 SD.

        Integers use the median and the MAD, rounded and clipped to the observed range.
        """
        if self.is_factor:
            return self.levels
        if self.is_integer:
            median = self.column.median()
            mad = MAD_TO_SD * (self.column - median).abs().median()
            bounds = self.column.min(), self.column.max()
            return _label_values(np.clip(np.round(median + mad * np.array([-1, 0, 1])), *bounds))
        return _label_values(self.column.mean() + self.column.std() * np.array([-1, 0, 1]))

    def parse_grid_values(self, values: Any) -> pd.Series:
        """Parse an entry of `int_conditions`: a list, a dict by label, or a function."""
        values = values(self.column.copy()) if callable(values) else values
        names = [str(name) for name in values] if isinstance(values, Mapping) else None
        values = list(values.values()) if names else np.ravel(np.array(values, dtype=object))
        values = pd.Series(
            self.validate_values(values), names, dtype=object if self.is_factor else float
        )
        if values.empty:
            raise ArgumentError(f"int_conditions has no values for {self.name!r}.")
        if self.is_factor:
            return values.set_axis(
                names or [format_level(value) for value in values]
            ).drop_duplicates()
        return values.sort_values().drop_duplicates() if names else _label_values(values)

    def validate_values(self, values: Iterable[Any]) -> list[Any]:
        """Validate `values`, and convert a factor's to the levels as the data stores them."""
        if self.is_factor:
            levels, kind = self.levels, f"level of {self.name!r}"
            return [
                levels[validate_choice(format_level(value), list(levels.index), kind)]
                for value in values
            ]
        for value in (values := list(values)):
            if not is_number(value) or not np.isfinite(value):
                raise ArgumentError(f"{self.name!r} takes finite numbers, not {value!r}.")
        return values


def get_grouping_columns(model: Model) -> list[str]:
    """Return the grouping columns of the group-level terms."""
    return [
        name
        for term in select_terms(model.terms, HasGroupLevels)
        for name in term.get_grouping_columns()
    ]


def find_grouping_only_columns(model: Model) -> set[str]:
    """Return the grouping columns that no term also reads as a predictor."""
    predictor_columns = {name.text for name in get_threshold_groups(model)}
    for term in (term for term in model.terms if not isinstance(term, Autocorrelated)):
        columns = {name.text for name in term.get_data_columns()}
        if isinstance(term, HasGroupLevels):
            columns -= {*term.get_grouping_columns()}
            columns |= {name.text for name in term.get_new_level_columns()}
        predictor_columns |= columns
        predictor_columns |= {
            name.text for design in term.get_designs() for name in design.dependencies
        }
    return {*get_grouping_columns(model)} - predictor_columns


def find_integer_additions(outcome: ResponseSpec) -> list[str]:
    """Return the columns of the addition terms that take only integers, such as `trials(n)`."""
    keys = filter(_INTEGER_ADDITION_PATTERN.fullmatch, outcome.expressions)
    return [name.text for name in outcome.list_columns(list(keys))]


def get_threshold_groups(model: Model) -> list[Name]:
    """Return the grouping columns of `thres(gr=)`."""
    return [
        name
        for submodel in model.submodels
        for name in submodel.response_spec.list_columns(["thres"])
    ]


def _find_factor_columns(model: Model) -> Iterable[str]:
    """Yield the columns that a formula converts to factors, such as `h` in `factor(h)`."""
    designs = (design for term in model.terms for design in term.get_designs())
    variables = (variable for design in designs for term in design.terms for variable, _ in term)
    for node in (node for variable in variables for node in walk(variable.expression.source_node)):
        if is_call(node, *FACTOR_FUNCTIONS):
            yield from (child.text for child in node.children if isinstance(child, Name))


def _label_values(values: ArrayLike) -> pd.Series:
    """Label the unique `values` with two decimals, or as many as make the labels distinct."""
    values = np.unique(np.asarray(values, dtype=float))
    for decimals in range(2, 17):
        names = [format_level(round(value, decimals)) for value in values.tolist()]
        if len(set(names)) == len(names):
            return pd.Series(values, names)
    return pd.Series(values, [repr(value) for value in values.tolist()])

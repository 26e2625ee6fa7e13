"""The predictors that estimands vary, and the changes that `variables` asks for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from formulastan.design.frames import select_columns
from formulastan.design.levels import format_level, get_collation_key
from formulastan.errors import ArgumentError, DataError
from formulastan.estimands.labels import format_rows
from formulastan.formula.syntax import Name
from formulastan.model import Model
from formulastan.prediction.predictors import Predictor, find_grouping_only_columns
from formulastan.terms.protocols import HasGroupLevels, Plottable, select_terms
from formulastan.type_aliases import Names, Scalar
from formulastan.validation import is_number, validate_choice

type ColumnValues = ArrayLike | Callable[[pd.Series], ArrayLike]
"""One value, several, or a function that computes them from the column."""

type Variables = Names | Mapping[str, ColumnValues | None]
"""Names of predictors, or a mapping from each name to its values or its change."""

type Scenario = Mapping[str, pd.Series]
"""The counterfactual columns, each with a value for every row."""

_LEVEL_CONTRASTS = ("reference", "sequential", "pairwise", "minmax")


@dataclass(frozen=True, eq=False)
class Contrast:
    """A change from one scenario to another, which are given by their indices."""

    low_index: int
    high_index: int
    low_name: str
    high_name: str
    description: str = ""
    """The label of a numeric change, which replaces the names."""


@dataclass(frozen=True, eq=False)
class Change:
    """The scenarios of one term, with the contrasts among them."""

    term: str
    scenarios: Sequence[Scenario]
    contrasts: Sequence[Contrast]


def select_variables(model: Model, variables: Variables | None) -> list[tuple[Predictor, object]]:
    """Return each named predictor with its specification. None selects all with an effect."""
    predictors = Predictor.from_model(model)
    if variables is None:
        effects = {
            column.text
            for term in select_terms(model.terms, Plottable)
            for columns in term.get_effect_variables().values()
            for column in columns
        }
        effects |= {
            column.text
            for term in select_terms(model.terms, HasGroupLevels)
            for design in term.get_designs()
            for column in design.dependencies
        }
        variables = sorted(effects - find_grouping_only_columns(model))
    if not isinstance(variables, Mapping):
        variables = dict.fromkeys(np.ravel(np.array(variables, dtype=object)).tolist())
    if not variables:
        raise ArgumentError("There is no predictor to vary.", hint="Name one in `variables`.")
    return [
        (predictors[validate_choice(name, predictors, "predictor of the model")], specification)
        for name, specification in variables.items()
    ]


def sort_variables(variables: list[tuple[Predictor, object]]) -> list[tuple[Predictor, object]]:
    """Sort by name, so that b1, b2, ... in a hypothesis are the same rows as in R."""
    return sorted(variables, key=lambda pair: get_collation_key(pair[0].name))


def is_discrete(predictor: Predictor) -> bool:
    """Return whether the predictor has only levels: a factor, a `mo()` term or a 0/1 indicator."""
    return predictor.is_factor or predictor.is_integer or is_indicator(predictor.column)


def is_indicator(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool(column.isin([0, 1]).all())


def parse_values(
    predictor: Predictor, values: object, allows_new_levels: bool = False
) -> pd.Series:
    """Validate one value, several or a function of the column, and convert them to its dtype."""
    values = values(predictor.column.copy()) if callable(values) else values
    items = np.ravel(np.array(values, dtype=object)).tolist()
    if not items:
        raise ArgumentError(f"There are no values for {predictor.name!r}.")
    if allows_new_levels and not {*map(format_level, items)} <= {*predictor.levels.index}:
        return pd.Series([format_level(item) for item in items])
    dtype = predictor.column.dtype if predictor.is_factor else None
    return pd.Series(predictor.validate_values(items), dtype=dtype)


def build_constant_column(values: pd.Series, index: int, row_count: int) -> pd.Series:
    """Repeat the element `index` of `values`."""
    return pd.Series(values.array.take(np.full(row_count, index)), dtype=values.dtype)


def read_numeric_column(rows: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name` as floats, with a default index."""
    column = select_columns(rows, [Name(name)])[name]
    if column.dtype.kind not in "iufb":
        raise DataError(f"The column {name!r} must be numeric; got dtype {column.dtype}.")
    return pd.Series(column.to_numpy(float, na_value=np.nan))


def build_change(predictor: Predictor, specification: object, rows: pd.DataFrame) -> Change:
    """Build the scenarios that an entry of `variables` describes."""
    name = predictor.name
    specification = (
        specification(predictor.column.copy()) if callable(specification) else specification
    )
    if specification is None:
        specification = "reference" if is_discrete(predictor) else 1
    if np.ndim(np.array(specification, dtype=object)):
        values = parse_values(predictor, specification)
        if len(values) != 2 or values.nunique() != 2:
            raise ArgumentError(
                f"variables: {name!r} takes a pair of different values, not {specification!r}."
            )
        values = values if predictor.is_factor else values.sort_values()
        return _build_level_change(name, values, [(0, 1)], len(rows))
    if predictor.is_factor or (is_discrete(predictor) and specification in _LEVEL_CONTRASTS):
        method = validate_choice(specification, _LEVEL_CONTRASTS, f"contrast of {name!r}")
        indices = range(len(levels := parse_values(predictor, predictor.levels)))
        if len(levels) < 2:
            raise ArgumentError(f"variables: {name!r} has one level, so it has no contrast.")
        pairs = {
            "reference": ((0, index) for index in indices[1:]),
            "sequential": pairwise(indices),
            "pairwise": combinations(indices, 2),
            "minmax": [(0, indices[-1])],
        }[method]
        return _build_level_change(name, levels, list(pairs), len(rows))
    return _build_numeric_change(predictor, specification, rows)


def cross_changes(changes: Sequence[Change], format_contrast: Callable[[Contrast], str]) -> Change:
    """Combine `changes` into one term in which all the variables change at once."""
    scenarios: list[Scenario] = []
    contrasts = []
    for combination in product(*(change.contrasts for change in changes)):
        low: dict[str, pd.Series] = {}
        high: dict[str, pd.Series] = {}
        descriptions = []
        for change, contrast in zip(changes, combination, strict=True):
            low |= change.scenarios[contrast.low_index]
            high |= change.scenarios[contrast.high_index]
            descriptions.append(f"{change.term}: {format_contrast(contrast)}")
        index = len(scenarios)
        contrasts.append(Contrast(index, index + 1, "", "", ", ".join(descriptions)))
        scenarios += [low, high]
    return Change("cross", scenarios, contrasts)


def _build_level_change(
    name: str, values: pd.Series, pairs: list[tuple[int, int]], row_count: int
) -> Change:
    labels = format_rows(values.to_frame())
    return Change(
        name,
        [{name: build_constant_column(values, index, row_count)} for index in range(len(values))],
        [Contrast(low, high, labels[low], labels[high]) for low, high in pairs],
    )


def _build_numeric_change(predictor: Predictor, step: object, rows: pd.DataFrame) -> Change:
    name, column = predictor.name, predictor.column.astype(float)
    if isinstance(step, str):
        mean, sd = column.mean(), column.std()
        ranges: dict[str, tuple[str, Sequence[Scalar]]] = {
            "sd": ("(x + sd/2) - (x - sd/2)", [mean - sd / 2, mean + sd / 2]),
            "2sd": ("(x + sd) - (x - sd)", [mean - sd, mean + sd]),
            "iqr": ("Q3 - Q1", column.quantile([0.25, 0.75]).tolist()),
            "minmax": ("Max - Min", [column.min(), column.max()]),
        }
        description, bounds = ranges[validate_choice(step, ranges, f"change of {name!r}")]
        low, high = (pd.Series(np.full(len(rows), bound)) for bound in bounds)
    elif is_number(step) and np.isfinite(size := float(np.asarray(step))):
        low = read_numeric_column(rows, name)
        description, high = f"{size:+g}", low + size
    else:
        raise ArgumentError(
            f"variables: {name!r} takes a step, a pair, 'sd', '2sd', 'iqr' or 'minmax'; "
            f"got {step!r}."
        )
    return Change(name, [{name: low}, {name: high}], [Contrast(0, 1, "", "", description)])

"""Prediction grids for conditional effects: one or two predictors vary, and the rest are fixed."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from scipy.spatial import KDTree

from formulastan.arrays import Indices, Mask
from formulastan.design.frames import as_frame
from formulastan.design.levels import format_level
from formulastan.errors import ArgumentError, format_names
from formulastan.model import Model
from formulastan.prediction.predictors import Predictor
from formulastan.terms.protocols import (
    Plottable,
    select_terms,
)
from formulastan.type_aliases import DataLike, Names, Scalar
from formulastan.validation import is_number, validate_bool, validate_choice, validate_integer

type Conditions = DataLike | Mapping[str, Scalar]
"""Values at which to hold predictors: a table with a row for each panel, or one such row."""

type GridValues = Mapping[str, ArrayLike | Mapping[str, Scalar] | Callable[[pd.Series], ArrayLike]]
"""For a predictor that varies: its values, its values by label, or a function of its column."""

_MAX_RESOLUTION = 2_000


@dataclass(frozen=True, eq=False)
class Grid:
    """The rows at which one conditional effect is predicted."""

    predictors: Sequence[Predictor]
    values: Sequence[pd.Series]
    is_surface: bool
    rows: pd.DataFrame
    """The grid points, with brms's columns cond__, effect1__ and effect2__."""


@dataclass(frozen=True, eq=False)
class GridOptions:
    """The arguments that set the grid values of the varying predictors."""

    user_values: Mapping[str, pd.Series]
    resolution: int
    surface: bool
    too_far: float

    @classmethod
    def from_arguments(
        cls,
        predictors: Mapping[str, Predictor],
        int_conditions: GridValues | None,
        resolution: int,
        surface: bool,
        too_far: float,
    ) -> Self:
        """Validate the grid arguments of `conditional_effects` and `conditional_smooths`."""
        if not isinstance(int_conditions := {} if int_conditions is None else int_conditions, dict):
            raise ArgumentError("int_conditions must be a dict, such as {'z': [1, 2]}.")
        if not is_number(too_far) or not too_far >= 0:
            raise ArgumentError(f"too_far must be a number from 0, not {too_far!r}.")
        if too_far and not surface:
            raise ArgumentError("too_far trims a surface, and needs surface=True.")
        user_values = {
            name: predictors[
                validate_choice(name, predictors, "predictor of the model")
            ].parse_grid_values(values)
            for name, values in int_conditions.items()
        }
        resolution = validate_integer("resolution", resolution, 2, _MAX_RESOLUTION)
        return cls(user_values, resolution, validate_bool("surface", surface), float(too_far))

    def check_all_used(self, varied: Iterable[Predictor]) -> None:
        """Raise if `int_conditions` names a predictor that is not in `varied`."""
        if unused := set(self.user_values) - {predictor.name for predictor in varied}:
            message = (
                f"int_conditions sets {format_names(sorted(unused))}, which no plot here varies."
            )
            raise ArgumentError(message, hint="To fix it in conditional_effects, use conditions.")

    def build_grid(self, varied: Sequence[Predictor], conditions: pd.DataFrame) -> Grid:
        """Cross the values of the `varied` predictors with the rows of `conditions`."""
        are_factors = [predictor.is_factor for predictor in varied]
        is_surface = self.surface and are_factors == [False, False]
        values = [
            self._get_values(predictor, is_surface or predictor is varied[0])
            for predictor in varied
        ]
        if is_surface and min(map(len, values)) < 2:
            raise ArgumentError("A surface needs at least two values of each predictor.")
        condition_indices, *value_indices = cross_indices([len(conditions), *map(len, values)])
        columns, effects = {}, {}
        for number, (predictor, series, indices) in enumerate(
            zip(varied, values, value_indices, strict=True), 1
        ):
            columns[predictor.name] = effects[f"effect{number}__"] = series.to_numpy()[indices]
            if predictor.is_factor or (number == 2 and not is_surface):
                effect = pd.Categorical.from_codes(indices, series.index)
                order = series.index if predictor.is_factor else series.index[::-1]
                effects[f"effect{number}__"] = effect.reorder_categories(order)
        fixed_columns = {
            name: conditions[name].array[condition_indices]
            for name in conditions
            if name not in columns
        }
        rows = pd.DataFrame(columns | fixed_columns | effects).infer_objects()
        if is_surface and self.too_far:
            rows = rows[self._is_near_data(rows, varied)].reset_index(drop=True)
        return Grid(varied, values, is_surface, rows)

    def build_slices(self, predictors: Sequence[Predictor]) -> pd.DataFrame:
        """Return a row of conditions for each combination of representative predictor values."""
        names = [predictor.name for predictor in predictors]
        rows = []
        for combination in product(
            *(self._get_values(predictor, False).items() for predictor in predictors)
        ):
            pairs = list(zip(names, combination, strict=True))
            title = " & ".join(f"{name} = {text}" for name, (text, _) in pairs)
            rows.append({name: value for name, (_, value) in pairs} | {"cond__": title or "1"})
        table = pd.DataFrame(rows)
        return table.assign(cond__=pd.Categorical(table["cond__"], table["cond__"]))

    def _get_values(self, predictor: Predictor, on_axis: bool) -> pd.Series:
        if predictor.name in self.user_values:
            return self.user_values[predictor.name]
        return (
            predictor.get_axis_values(self.resolution)
            if on_axis
            else predictor.get_representative_values()
        )

    def _is_near_data(self, rows: pd.DataFrame, varied: Sequence[Predictor]) -> Mask:
        """Mark the points within `too_far` of an observation, with the grid as the unit square."""
        nodes = rows[[predictor.name for predictor in varied]].to_numpy(float)
        observed = np.column_stack([predictor.column.to_numpy(float) for predictor in varied])
        extent = np.ptp(nodes, axis=0)
        is_near: Mask = KDTree(observed / extent).query(nodes / extent)[0] <= self.too_far
        if not is_near.any():
            raise ArgumentError(f"too_far={self.too_far} leaves none of the grid. Raise it.")
        return is_near


def cross_indices(sizes: Sequence[int]) -> Indices:
    """Return every combination of indices, shape (len(sizes), product); the last varies fastest."""
    return np.indices(sizes).reshape(len(sizes), math.prod(sizes))


def select_effects(
    effects: Names | None, model: Model, predictors: Mapping[str, Predictor]
) -> dict[str, list[Predictor]]:
    """Parse `effects`, which defaults to each main effect and two-way interaction."""
    if effects is None:
        # A numeric predictor comes first, so that it is on the x-axis.
        defaults = _find_default_effects(model)
        selected = [
            sorted(names, key=lambda name: predictors[name].is_factor) for names in defaults
        ]
    else:
        texts = effects if isinstance(effects, list | tuple) else [effects]
        selected = [[text] if text in predictors else text.split(":") for text in map(str, texts)]
    if not selected:
        raise ArgumentError("There are no effects to plot.", hint="Name one, as in effects='x'.")
    for names in selected:
        for name in names:
            validate_choice(name, predictors, "predictor of the model")
        if len(names) > 2 or len(set(names)) < len(names):
            message = f"The effect {':'.join(names)!r} must name one predictor, or two that differ."
            raise ArgumentError(message, hint="conditions can set a third.")
    return {":".join(names): [predictors[name] for name in names] for names in selected}


def _find_default_effects(model: Model) -> list[list[str]]:
    effects: dict[frozenset[str], list[str]] = {}
    for parameter in (
        parameter
        for submodel in model.submodels
        for parameter in submodel.model_parameters.values()
    ):
        for term in (
            term
            for term in select_terms(model.terms, Plottable)
            if parameter in term.model_parameters
        ):
            for columns in term.get_effect_variables().values():
                names = [column.text for column in columns]
                parts = [names]
                if term.has_joint_effect:
                    parts = [list(part) for size in (1, 2) for part in combinations(names, size)]
                for part in parts:
                    effects.setdefault(frozenset(part), part)
    return [names for names in effects.values() if len(names) in (1, 2)]


def parse_conditions(
    conditions: Conditions | None, predictors: Mapping[str, Predictor], extra_columns: Sequence[str]
) -> pd.DataFrame:
    """Validate `conditions`, and return them as a table with each row's title in cond__.

    `extra_columns` may also be set, and their values are not validated.
    """
    if conditions is None:
        return pd.DataFrame({"cond__": pd.Categorical(["1"])})
    if isinstance(conditions, Mapping):
        has_sequences = any(np.ndim(value) for value in conditions.values())
        conditions = conditions if has_sequences else pd.DataFrame([dict(conditions)])
    table = as_frame(conditions)
    if len(table) == 0 or table.columns.has_duplicates:
        raise ArgumentError("conditions needs at least one row, and each column once.")
    for name in table:
        validate_choice(name, [*predictors, *extra_columns, "cond__"], "predictor of the model")
        if name in predictors and name not in extra_columns:
            table[name] = predictors[name].validate_values(table[name])
    titles = [str(title) for title in _get_condition_titles(table)]
    if len(set(titles)) < len(titles):
        raise ArgumentError("Each row of conditions needs a title of its own, in cond__.")
    return table.assign(cond__=pd.Categorical(titles, titles)).reset_index(drop=True)


def _get_condition_titles(conditions: pd.DataFrame) -> Iterable[object]:
    if "cond__" in conditions:
        return list(conditions["cond__"])
    if pd.api.types.is_integer_dtype(conditions.index):  # Row numbers are uninformative titles.
        rows = conditions.to_dict("records") or [{}]
        return [
            " & ".join(f"{name} = {format_level(value)}" for name, value in row.items()) or "1"
            for row in rows
        ]
    return list(conditions.index)

"""The reference grid of estimated marginal means, and the weights that average it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.errors import ArgumentError
from formulastan.estimands.evaluation import Evaluator
from formulastan.prediction.grids import GridValues
from formulastan.prediction.predictors import Predictor, find_integer_additions

WEIGHT_METHODS = ("equal", "proportional", "outer", "cells", "flat")
_MAX_ROW_COUNT = 1_000_000


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """All combinations of some values of each predictor, as an array with an axis for each."""

    values: Mapping[str, pd.Series]
    """The values on each axis. The first `key_count` axes identify the marginal means."""
    key_count: int
    predictors: Mapping[str, Predictor]
    data: pd.DataFrame
    """The training data, whose frequencies give the weights."""

    @classmethod
    def from_arguments(
        cls,
        evaluator: Evaluator,
        predictors: Mapping[str, Predictor],
        keys: Sequence[str],
        at: GridValues,
        var: str | None,
    ) -> Self:
        """Cross `keys` with `var` and the other predictors that `evaluator` depends on."""
        given = {name: _parse_values(predictors[name], values) for name, values in at.items()}
        names = dict.fromkeys(
            [*keys, *find_predictors(evaluator, predictors), *filter(None, [var])]
        )
        values = {
            name: given[name] if name in given else _get_defaults(predictors[name])
            for name in names
        }
        if (row_count := math.prod(map(len, values.values()))) > _MAX_ROW_COUNT:
            raise ArgumentError(
                f"The reference grid has {row_count:,} rows, and the limit is {_MAX_ROW_COUNT:,}.",
                hint="Select fewer levels with `at`, or use avg_predictions().",
            )
        return cls(values, len(keys), predictors, evaluator.predictions.model.frame)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.values.values()))

    @property
    def mean_count(self) -> int:
        return math.prod(self.shape[: self.key_count])

    @property
    def codes(self) -> Indices:
        """The index of the marginal mean to which each row contributes."""
        return np.arange(math.prod(self.shape)) % self.mean_count

    def build_rows(self, column_count: int | None = None) -> pd.DataFrame:
        """Cross the first `column_count` axes, by default all. The first varies fastest."""
        shape = self.shape[:column_count]
        index = np.arange(math.prod(shape))
        columns = {
            name: values.array[index // math.prod(shape[:axis]) % len(values)]
            for axis, (name, values) in enumerate([*self.values.items()][:column_count])
        }
        return pd.DataFrame(columns, index)

    def compute_weights(self, method: str) -> Array | None:
        """Return the weight of each row, or None if they are equal."""
        if method == "equal":
            return None
        counts, axes = self._count_observations(), range(len(self.shape))
        weights = counts if method == "cells" else np.minimum(counts, 1)
        if method == "proportional":
            weights = counts.sum(axis=tuple(axes[: self.key_count]), keepdims=True)
        elif method == "outer":
            weights = np.ones(())
            for axis in axes[self.key_count :]:
                weights = weights * counts.sum(axis=tuple({*axes} - {axis}), keepdims=True)
        return np.broadcast_to(weights, self.shape).ravel(order="F").astype(float)

    def _count_observations(self) -> Array:
        """Count the training rows in each cell. Only factors and binary numbers define cells."""
        indices, shape = (
            np.zeros((len(self.shape), len(self.data)), dtype=int),
            [1] * len(self.shape),
        )
        for axis, (name, values) in enumerate(self.values.items()):
            predictor = self.predictors[name]
            is_binary = predictor.column.nunique() == 2 and values.isin(predictor.column).all()
            if predictor.is_factor or is_binary:
                indices[axis] = pd.Index(values.tolist()).get_indexer(self.data[name].tolist())
                shape[axis] = len(values)
        counts = np.zeros(shape)
        np.add.at(counts, tuple(indices[:, (indices >= 0).all(axis=0)]), 1)
        return counts


def find_predictors(evaluator: Evaluator, known: Mapping[str, Predictor]) -> dict[str, Predictor]:
    """Return the columns that `evaluator` reads: `known` ones and those of addition terms."""
    model, terms = evaluator.predictions.model, evaluator.predictions.terms
    dependencies = evaluator.quantity.dependencies
    parameters = {*model.submodel.resolve_dependencies(dependencies)}
    columns = [
        name
        for term in terms
        if parameters & {*term.model_parameters}
        for name in term.get_data_columns()
    ]
    integers = find_integer_additions(model.response_spec)
    predictors = {}
    for name in (name.text for name in columns + model.response_spec.list_columns(dependencies)):
        if name in known:
            predictors[name] = known[name]
        elif name in model.frame:
            column = model.frame[name].dropna()
            is_factor = column.dtype.kind not in "iuf"
            predictors[name] = Predictor(name, column, is_factor, name in integers)
    return predictors


def _get_defaults(predictor: Predictor) -> pd.Series:
    """Return the levels of a factor, both values of a binary number, or else the mean."""
    if predictor.is_factor:
        return _to_series(predictor.levels.tolist())
    distinct = np.unique(predictor.column)
    return pd.Series(distinct if len(distinct) == 2 else [predictor.reference_value])


def _parse_values(predictor: Predictor, values: object) -> pd.Series:
    """Validate an entry of `at`, keeping the order of its values."""
    values = values(predictor.column.copy()) if callable(values) else values
    items = predictor.validate_values(np.ravel(np.array(values, dtype=object)))
    if not items:
        raise ArgumentError(f"`at` has no values for {predictor.name!r}.")
    return _to_series(list(dict.fromkeys(items)))


def _to_series(values: Sequence[object]) -> pd.Series:
    """Return text as a categorical in the given order, and other values with their own dtype."""
    is_text = all(isinstance(value, str) for value in values)
    return pd.Series(pd.Categorical(values, values) if is_text else values)

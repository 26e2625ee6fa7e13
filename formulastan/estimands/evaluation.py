"""Evaluate the quantity of an estimand on rows, and average it by group within each draw."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, Unpack

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.errors import ArgumentError
from formulastan.estimands.population_average import integrate_group_effects
from formulastan.posterior import Posterior
from formulastan.prediction import quantities
from formulastan.prediction.aggregation import average_by_group
from formulastan.prediction.chunks import Chunks
from formulastan.prediction.options import PredictionOptions
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.prediction.responses import get_response_name
from formulastan.type_aliases import DataLike, Names, ReFormula
from formulastan.validation import validate_choice


@dataclass(frozen=True, eq=False)
class Evaluator:
    """A quantity with the rows, terms and draws to evaluate it on."""

    predictions: Predictions
    quantity: Quantity
    title: str

    @classmethod
    def from_arguments(
        cls,
        fit: Posterior,
        newdata: DataLike | None = None,
        *,
        type: str = "response",
        dpar: str | None = None,
        nlpar: str | None = None,
        re_formula: ReFormula = None,
        integrate_groups: bool | Names = False,
        **options: Unpack[PredictionOptions],
    ) -> Self:
        """Validate the arguments that select the quantity and the rows."""
        validate_choice(type, ["response", "link", "prediction"], "type")
        predictions = validate_fit(fit).predictions(newdata, re_formula, **options)
        model = predictions.model
        title = dpar or nlpar or ", ".join(map(get_response_name, model.response_models))
        if type == "link":
            quantity = quantities.build_parameter(model, dpar, False, nlpar)
            title = f"{title} on the link scale"
        elif type == "response":
            quantity = quantities.build_mean(model, dpar, nlpar)
        elif dpar is not None or nlpar is not None:
            raise ArgumentError(
                "type='prediction' draws the response, and takes no dpar or nlpar; "
                f"got dpar={dpar!r}, nlpar={nlpar!r}."
            )
        elif integrate_groups is not False:
            raise ArgumentError(
                "type='prediction' draws the response, and integrate_groups averages its mean; "
                f"got integrate_groups={integrate_groups!r}.",
                hint="To draw from new groups, give them new labels in newdata, and pass "
                "allow_new_levels=True and sample_new_levels='gaussian'.",
            )
        else:
            quantity = _build_response_draw(predictions)
        title = f"P({title})" if quantity.is_probability else title
        return cls(*integrate_group_effects(predictions, quantity, integrate_groups), title)

    @property
    def categories(self) -> tuple[str, ...]:
        """The labels of the categories or responses; empty if the quantity is a scalar."""
        return self.quantity.labels

    def with_columns(self, columns: Mapping[str, pd.Series], originals: pd.DataFrame) -> Self:
        """Set `columns`. A latent predictor that differs from `originals` is known exactly."""
        predictions = replace(
            self.predictions,
            rows=self.predictions.rows.assign(**{name: columns[name].array for name in columns}),
            original_columns=originals if self.predictions.is_training_data else None,
        )
        return replace(self, predictions=predictions)

    def iter_chunks(self) -> Chunks:
        """Yield row indices and values of shape (draw_count, len(indices), category_count or 1)."""
        for positions, chunk in self.predictions.iter_chunks(self.quantity):
            yield positions, np.atleast_3d(chunk)

    def average(self, codes: Indices, group_count: int, weights: Array | None = None) -> Array:
        """Return the weighted means by `codes`: (draw_count, group_count, category_count or 1)."""
        return average_by_group(self.iter_chunks(), codes, group_count, weights)


def validate_fit(fit: object) -> Posterior:
    """Return `fit` if it is a fit."""
    if not isinstance(fit, Posterior):
        raise ArgumentError(f"fit must be the result of brm(), not {type(fit).__name__}.")
    return fit


def _build_response_draw(predictions: Predictions) -> Quantity:
    """Build a predictive draw. A category becomes indicators, whose means are proportions."""
    model = predictions.model
    draw = quantities.build_response_draw(model, predictions.rng)
    responses = [submodel.response_spec.response for submodel in model.submodels]
    if not any(response.has_category_axis and not response.has_columns for response in responses):
        return draw
    if len(responses) > 1:
        raise ArgumentError(
            "type='prediction' takes a response with categories only by itself.",
            hint="Select it with resp.",
        )
    (response,) = responses
    return Quantity(
        lambda values, shape: 1.0 * (draw.compute(values, shape)[..., None] == response.codes),
        draw.dependencies,
        labels=response.categories,
        is_probability=True,
    )

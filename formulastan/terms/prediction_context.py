"""The inputs that an autocorrelation term needs during prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Mask
from formulastan.families.likelihood import EvaluationContext
from formulastan.terms.effects import DrawLookup, Effect


@dataclass(frozen=True, eq=False)
class PredictionContext:
    """The rows that are being predicted, with access to the draws."""

    frame: pd.DataFrame
    """Only the columns that the prediction reads."""
    input_frame: pd.DataFrame
    """The same rows, with all their columns."""
    forecast_mask: Mask
    """The rows whose observed response must be ignored."""
    get_draws: DrawLookup
    rng: np.random.Generator
    response_effects: Sequence[Effect]
    """The effects that provide the response on training rows, if it is partly latent."""

    def compute_imputed_response(
        self, values: EvaluationContext, row_slice: slice = slice(None)
    ) -> Array | None:
        """Compute the imputed response, of shape (draw_count, row_count), or None without one."""
        for effect in self.response_effects:
            return effect.select_rows(row_slice).predict(effect.load_draws(self.get_draws), values)
        return None

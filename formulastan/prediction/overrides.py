"""Replace the fitted values of `me()` and `mi()` predictors whose columns are overridden."""

from dataclasses import replace

import numpy as np

from formulastan.terms.effects import Effect, OffsetValues
from formulastan.terms.latent import LatentRowValues
from formulastan.terms.latent_product import LatentProduct


def override_latent_values(effect: Effect, original: Effect | None) -> Effect:
    """Return `effect`, in which a latent predictor that differs from `original`'s is known exactly.

    Both come from one term: `effect` on the overridden columns, and `original` on the data. If
    `original` is None, every latent predictor is known exactly.
    """
    if isinstance(effect, LatentProduct):
        originals = original.operands if isinstance(original, LatentProduct) else {}
        parts = {
            name: override_latent_values(part, originals.get(name))
            for name, part in effect.operands.items()
        }
        return replace(effect, operands=parts)
    if not isinstance(effect, LatentRowValues) or not effect.get_measurements:
        return effect
    values = effect.get_measurements().values
    if (
        isinstance(original, LatentRowValues)
        and original.get_measurements
        and np.array_equal(values, original.get_measurements().values, equal_nan=True)
    ):
        return effect
    return OffsetValues(effect.model_parameter, "", columns={effect.coefficient_variable: values})

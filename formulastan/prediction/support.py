"""Read a new response that may lie outside the support, for the log likelihood."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.families.likelihoods.censoring import NONE
from formulastan.families.response_spec import ResponseSpec

OUTSIDE_SUPPORT = "is_outside_support"
"""A quantity that depends on this mask accepts rows outside the support. Others raise an error."""

_UPPER_LIMITS = ("ub", "trials", "attempts")


def read_response(
    response_spec: ResponseSpec, frame: pd.DataFrame, names: Collection[str]
) -> dict[str, Array]:
    """Return `build_arrays(frame, names)`, with a mask of the rows outside the support.

    Those are uncensored numbers that the family, `trunc()` or `trials()` excludes. An unknown
    category, or a censored value that is out of range, is still an error.
    """
    if OUTSIDE_SUPPORT not in names or response_spec.response.categories:
        return response_spec.build_arrays(frame, names)
    arrays, y = (
        response_spec.build_arrays(frame, {*names} - {"y"}),
        response_spec.expressions["y"].evaluate_vector(frame),
    )
    is_outside = ~response_spec.response.is_in_support(y) | (y < arrays.get("lb", -np.inf))
    for name in arrays.keys() & _UPPER_LIMITS:
        is_outside |= y > arrays[name]
    is_outside &= arrays.get("cens", NONE) == NONE
    if not is_outside.all():
        y = y.astype(float)
        y[~is_outside] = response_spec.build_arrays(frame[~is_outside], names)["y"]
    return arrays | {"y": y, OUTSIDE_SUPPORT: is_outside.astype(float)}

"""The model frame: the training data and the options for building design matrices."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Indices, Mask
from formulastan.errors import DataError, suggest_name
from formulastan.formula.syntax import Name
from formulastan.limits import DEFAULT_LIMITS, Limits
from formulastan.smooths.basis import SmoothBasis
from formulastan.user_stan.stanvars import Stanvars


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignOptions:
    """The inputs of a model besides its formula, families, priors and data."""

    contrasts: Mapping[str, Any] = field(default_factory=dict)
    data_contrasts: Mapping[str, Any] = field(default_factory=dict)
    """The factors' own contrasts, from `data.attrs["contrasts"]`. `contrasts` overrides them."""
    drop_unused_levels: bool = True
    knots: Mapping[str, Any] = field(default_factory=dict)
    data2: Mapping[str, Any] = field(default_factory=dict)
    stanvars: Stanvars = field(default_factory=Stanvars)

    def create_model_frame(
        self, frame: pd.DataFrame, all_rows: pd.DataFrame, limits: Limits
    ) -> ModelFrame:
        options = {option.name: getattr(self, option.name) for option in fields(DesignOptions)}
        return ModelFrame(frame, all_rows, limits=limits, **options)


@dataclass(frozen=True, eq=False)
class ModelFrame(DesignOptions):
    """The training data, with the options for building design matrices."""

    frame: pd.DataFrame
    """The complete rows."""
    unfiltered_frame: pd.DataFrame
    """Includes incomplete rows, which R's `scale` and `poly` of a predictor also use."""
    subsets: Mapping[str, ModelFrame] = field(default_factory=dict)
    """The model frame of each response that uses a subset of the rows."""
    response_name: str = ""
    """In a subset, the response that it belongs to."""
    subset_indices: Indices | None = None
    """In a subset, the result of `compute_subset_indices` for the rows of the full frame."""
    pooled_frame: pd.DataFrame | None = None
    """In a later fit of `brm_multiple`, its data set. `unfiltered_frame` is the first data set."""
    bases: dict[str, SmoothBasis] = field(default_factory=dict)
    """A cache of the smooths' bases, by the text of the term."""
    limits: Limits = DEFAULT_LIMITS

    def get_subset(self, resp: str) -> ModelFrame:
        return self.subsets.get(resp, self)

    def get_matrix(self, name: Name) -> Any:
        """Return the entry `name` of `data2`, unconverted."""
        if name.text not in self.data2:
            hint = suggest_name(name.text, self.data2) or f"Pass data2={{{name.text!r}: matrix}}."
            raise DataError(f"data2 has no matrix {name.text!r}.", name.span, hint)
        return self.data2[name.text]


def compute_subset_indices(subset: Mask) -> Indices:
    """Return each row's index within `subset`. An excluded row gets an adjacent row's index."""
    return np.asarray(np.maximum(np.cumsum(subset) - 1, 0))

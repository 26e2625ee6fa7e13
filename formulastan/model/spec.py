"""`ModelSpec`: every input of a model except its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from formulastan.design.model_frame import DesignOptions
from formulastan.families.family import Family
from formulastan.formula.brms_formula import Formula, MultivariateFormula
from formulastan.priors.specification import Priors


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSpec(DesignOptions):
    """The input of `build_model`.

    `Model.spec` is resolved against the model's data: `.` is expanded, a hurdle category is fixed,
    `priors` is a `Priors`, the inherited fields are empty, and `data2` has only the entries in use.
    """

    formula: Formula | MultivariateFormula
    families: tuple[Family, ...]
    """One per response. They take precedence over a family in `formula`."""
    priors: Priors | pd.DataFrame = field(default_factory=Priors)
    """Each must match a parameter. Priors with `check=False` are in `stanvars` instead."""
    inherited_priors: Priors = field(default_factory=Priors)
    """An earlier fit's priors. Each applies if its parameter exists and `priors` omits it."""
    inherited_contrasts: Mapping[str, object] = field(default_factory=dict)
    """An earlier fit's contrasts. Each applies if its factor exists and `contrasts` omits it."""

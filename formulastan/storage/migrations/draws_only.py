"""A fallback for a saved fit whose model this release cannot reproduce."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NoReturn, cast

import pandas as pd

from formulastan.formula.brms_formula import Formula, MultivariateFormula
from formulastan.model import Model
from formulastan.model.submodel import Submodel
from formulastan.posterior import Posterior
from formulastan.storage.paths import StorageError
from formulastan.storage.prediction_check import find_unmatched_labels
from formulastan.terms.outputs import OutputVariable, ParameterClass

_COEFFICIENT_PREFIXES = ("b_", "bs_", "bsp_", "bcs_")
_UNSUMMARIZED_PREFIXES = ("r_", "s_", "zgp_", "prior_", "lprior", "lp__")


@dataclass(frozen=True, eq=False)
class DrawsOnlyModel:
    """The attributes of `Model` that describe the draws and the data. All others raise."""

    reason: str
    formula: Formula | MultivariateFormula
    frame: pd.DataFrame
    outputs: list[OutputVariable]
    submodels: tuple[Submodel, ...] = ()

    @property
    def message(self) -> str:
        return (
            "This release cannot rebuild the model that this fit was sampled with, so the fit has "
            f"only its draws, summary and data. {self.reason}"
        )

    def as_model(self) -> Model:
        return cast(Model, self)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Protocols such as pickle's probe for these.
            raise AttributeError(name)
        hint = "Fit it again with brm(), or open it with the release that saved it."
        raise StorageError(self.message, hint=hint)


def restrict_to_draws(fit: Posterior, reason: str) -> Posterior:
    """Return `fit` with a model that raises on prediction."""
    model = fit.model
    fallback = DrawsOnlyModel(reason, model.formula, model.frame, model.outputs, model.submodels)
    if find_unmatched_labels(fit):
        outputs = infer_outputs(fit.require_draws().values)
        fallback = replace(fallback, outputs=outputs, submodels=())
    return replace(fit, model=fallback.as_model())


def infer_outputs(labels: Iterable[str]) -> list[OutputVariable]:
    """Classify the variables of the draws by their names alone."""
    return [
        OutputVariable(label, (label,), ParameterClass.COEFFICIENT, (label.partition("_")[2],))
        if label.startswith(_COEFFICIENT_PREFIXES)
        else OutputVariable(label, (label,), ParameterClass.USER, (label,))
        for label in labels
        if not label.startswith(_UNSUMMARIZED_PREFIXES)
    ]

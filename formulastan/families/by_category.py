"""Families that have distributional parameters for each unordered category."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from formulastan.design.names import make_unique
from formulastan.errors import ArgumentError
from formulastan.families.correlations import list_pairs
from formulastan.families.family import AuxiliaryParameter, Dpar, Family
from formulastan.families.likelihoods.categorical import SoftmaxLikelihood
from formulastan.families.links import LINKS, Link
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses.unordered import CategoricalResponse
from formulastan.priors import defaults


@dataclass(frozen=True)
class CategoryParameter(Dpar):
    """A parameter that every category except the reference has. All share one link."""

    @property
    def base_name(self) -> str:
        return self.name.rstrip("0123456789")

    @property
    def link_argument(self) -> str:
        return "link" if self.takes_main_formula else f"link_{self.base_name}"

    @property
    def link(self) -> Link:
        """The link. "logit" becomes the identity, because the likelihood applies the softmax."""
        return LINKS["identity" if self.links[0] == "logit" else self.links[0]]

    def for_category(self, category_number: int, category_name: str) -> Self:
        return replace(
            self, name=f"{self.base_name}{category_number}", alias=self.base_name + category_name
        )


@dataclass(frozen=True, repr=False)
class CategoricalFamily(Family):
    """A family whose `CategoryParameter`s are replicated for the categories of the response."""

    is_correlated: bool = False

    def bind_data(self, response_spec: ResponseSpec, frame: pd.DataFrame) -> Family:
        response, likelihood = response_spec.response, self.likelihood
        assert isinstance(response, CategoricalResponse) and isinstance(
            likelihood, SoftmaxLikelihood
        )
        if self.is_correlated and not response.reference:
            raise ArgumentError(
                f"The {self.name} family needs a reference category; got refcat={response.refcat}."
            )
        likelihood = replace(
            likelihood, category_count=len(response.categories), reference=response.reference
        )
        names = _make_category_names(
            {k: response.categories[k - 1] for k in likelihood.predicted_categories}
        )
        predicted = dict(zip(likelihood.predicted_categories, names, strict=True))
        prototypes = {
            dpar.base_name: dpar for dpar in self.dpars if isinstance(dpar, CategoryParameter)
        }
        category_dpars = [
            prototype.for_category(k, name)
            for prototype in prototypes.values()
            for k, name in predicted.items()
        ]
        shared_dpars = (dpar for dpar in self.dpars if not isinstance(dpar, CategoryParameter))
        auxiliaries = (_build_correlation_parameter(names),) if self.is_correlated else ()
        return replace(
            self,
            dpars=(*category_dpars, *shared_dpars),
            likelihood=likelihood,
            auxiliaries=auxiliaries,
        )


def _make_category_names(categories: dict[int, str]) -> tuple[str, ...]:
    """Keep letters, digits and dots, as brms does. Append the index to empty or duplicate names."""
    stripped = {k: re.sub(r"[^\w.]|_", "", category) for k, category in categories.items()}
    counts = Counter(["", *stripped.values()])
    return make_unique(name if counts[name] == 1 else f"{name}.{k}" for k, name in stripped.items())


def _build_correlation_parameter(names: tuple[str, ...]) -> AuxiliaryParameter:
    labels = tuple(f"lncor__{first}__{second}" for first, second in list_pairs(names))
    size, prior = len(names), defaults.CORRELATION
    return AuxiliaryParameter("Llncor", "cholesky_factor_corr", size, "Llncor", prior, labels)

"""The model parameter that a term belongs to, which names its variables, draws and priors."""

import re
from dataclasses import dataclass, field, replace

from formulastan.families.family import Dpar
from formulastan.families.responses import ThresholdSet
from formulastan.formula.brms_formula import FormulaOptions
from formulastan.intervals import REAL, Interval
from formulastan.priors.defaults import RESPONSE_STATISTICS
from formulastan.priors.specification import PriorKey
from formulastan.priors.table import PriorSlot


@dataclass(frozen=True)
class ModelParameter:
    """A distributional or non-linear parameter of one response."""

    dpar: Dpar
    formula_options: FormulaOptions = FormulaOptions()  # noqa: RUF009  It is frozen.
    is_nlpar: bool = False
    resp: str = ""
    """The response's name, if the model has several."""
    resp_suffix: str = ""
    """The response's suffix in Stan names, such as "_y2"."""
    is_qualified: bool = field(default=False, compare=False)
    """Whether it shares a likelihood with the parameters of other responses."""
    thresholds: tuple[ThresholdSet, ...] = ()
    """The ordinal thresholds that replace its intercept."""
    threshold_number: int = 0
    """If nonzero, the category-specific part of `mu` at this threshold, labeled as `mu` is."""

    @property
    def threshold_parameters(self) -> tuple[ModelParameter, ...]:
        """One parameter for each threshold, to hold the predictors of `cs()`."""
        numbered_dpars = (
            (Dpar(f"cs{k}", REAL, ("identity",), initial_value="0", alias=f"mu[{k}]"), k)
            for k in range(1, self.thresholds[0].count + 1)
        )
        return tuple(
            replace(self, dpar=dpar, thresholds=(), threshold_number=k)
            for dpar, k in numbered_dpars
        )

    @property
    def _label_part(self) -> str:
        return "" if self.name == "mu" or self.threshold_number else self.display_name

    @property
    def name(self) -> str:
        """The name in likelihoods and in Stan. It is unique within one response only."""
        return self.variable if self.is_qualified else self.dpar.name

    @property
    def display_name(self) -> str:
        """The name that the user writes."""
        return self.dpar.display_name

    @property
    def variable(self) -> str:
        """The Stan variable that holds it, if it has no formula."""
        return self.dpar.name + self.resp_suffix

    @property
    def suffix(self) -> str:
        """The suffix of Stan names. As in brms, it omits `mu`: `b`, but `b_hu`."""
        base_name = self.display_name if self.is_nlpar else self.dpar.name
        return ("" if self.dpar.name == "mu" else f"_{base_name}") + self.resp_suffix

    @property
    def stem(self) -> str:
        """The part of draw labels that identifies it: "", "sigma", "height_a" or "sigma_height"."""
        label_part = self._label_part
        return "_".join(
            filter(None, (self.resp, label_part) if self.is_nlpar else (label_part, self.resp))
        )

    @property
    def prefix(self) -> str:
        return self.stem and f"{self.stem}_"

    def format_label(self, name: str) -> str:
        """Format the label of a draw that belongs to this parameter, such as `sderr_sigma`."""
        return f"{name}_{self.stem}" if self.stem else name

    def format_response_label(self, name: str) -> str:
        """Format the label of a draw that belongs to the whole response, such as `sigma_height`."""
        return f"{name}_{self.resp}" if self.resp else name

    def build_slot(
        self, class_: str, default: str, support: Interval, coef: str = "", group: str = ""
    ) -> PriorSlot:
        """Build a row of the prior table for this parameter."""
        label_part = self._label_part
        dpar, nlpar = ("", label_part) if self.is_nlpar else (label_part, "")
        if class_ == "b" and not default and self.dpar.standardized_prior_scale:
            default = f"normal(0, {self.dpar.standardized_prior_scale:g})"
        key = PriorKey(class_, coef, group, dpar, self.resp, nlpar)
        alias = self.dpar.alias * (self.name == "mu")
        return PriorSlot(key, self._suffix_response_statistics(default), support, dpar_alias=alias)

    def build_response_slot(self, class_: str, default: str, support: Interval) -> PriorSlot:
        """Build a row of the prior table for the whole response."""
        return PriorSlot(
            PriorKey(class_, resp=self.resp), self._suffix_response_statistics(default), support
        )

    def _suffix_response_statistics(self, default: str) -> str:
        """Append the response's suffix to each response statistic that `default` refers to."""
        return re.sub("|".join(RESPONSE_STATISTICS), rf"\g<0>{self.resp_suffix}", default)

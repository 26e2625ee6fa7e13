"""The arguments that predictions, comparisons and slopes share, and the assembly of results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import DataError
from formulastan.estimands.averaging import Averaging, Weights, parse_weights
from formulastan.estimands.contrasts import HypothesisLike
from formulastan.estimands.datagrid import datagrid
from formulastan.estimands.estimates import Estimates, Transform
from formulastan.estimands.evaluation import Evaluator
from formulastan.estimands.labels import join_labels
from formulastan.estimands.rope import compute_link_rope, compute_response_rope
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction.grids import cross_indices
from formulastan.prediction.options import PredictionOptions
from formulastan.prediction.predictors import Predictor
from formulastan.terms.autocor.arma import ARMA
from formulastan.type_aliases import DataLike, Names, ReFormula
from formulastan.validation import validate_choice, validate_number

type Block = tuple[Mapping[str, str], Array]
"""The `term` and `contrast` of estimates of shape (draw_count, row_count, category_count or 1)."""

_GRID_TYPES = {"mean": "mean_or_mode", "balanced": "balanced"}


class EstimandOptions(PredictionOptions, total=False):
    """Keyword options of predictions, comparisons and slopes: `PredictionOptions`, and these.

    Attributes
    ----------
    wts : str or array_like, optional
        Non-negative weights of the rows in averages, or the name of their column.
    type : {"response", "link", "prediction"}, default "response"
        The expected response, the linear predictor, or a draw of the response.
    hypothesis : str, sequence of str or array_like, optional
        Contrasts among the estimates; see `Estimates.with_hypothesis`.
    transform : callable or {"exp", "ln"}, optional
        An elementwise function that is applied to the draws last.
    conf_level : float, default 0.95
        Probability of the equal-tailed intervals.
    dpar, nlpar : str, optional
        A distributional or non-linear parameter to use in place of the response.
    re_formula : str, optional
        Group-level terms to include: None for all, "~0" for none.
    integrate_groups : bool, str or sequence of str, default False
        Grouping factors whose effects are averaged over their distribution; True for all.
    """

    wts: Weights | None
    type: str
    hypothesis: HypothesisLike | None
    transform: Transform | None
    conf_level: float
    dpar: str | None
    nlpar: str | None
    re_formula: ReFormula
    integrate_groups: bool | Names


@dataclass(frozen=True, eq=False)
class Request:
    """The validated `EstimandOptions` of one call."""

    evaluator: Evaluator
    weights: Array | None
    hypothesis: HypothesisLike | None
    transform: Transform | None
    conf_level: float
    rope: tuple[float, float] | None
    """The default region of practical equivalence in the units of the quantity."""

    @classmethod
    def from_arguments(
        cls,
        fit: Posterior,
        newdata: DataLike | str | None,
        options: EstimandOptions,
        is_counterfactual: bool,
    ) -> Self:
        """Validate the arguments. `is_counterfactual` tells whether predictors will be changed."""
        if isinstance(newdata, str):
            newdata = datagrid(fit, _GRID_TYPES[validate_choice(newdata, _GRID_TYPES, "newdata")])
        remaining: dict[str, Any] = dict(options)
        wts, hypothesis, transform = (
            remaining.pop(name, None) for name in ("wts", "hypothesis", "transform")
        )
        conf_level = validate_number("conf_level", remaining.pop("conf_level", 0.95), 0, 1)
        evaluator = Evaluator.from_arguments(fit, newdata, **remaining)
        if len(evaluator.predictions.rows) == 0:
            scope = " in the subset() of this response" if fit.model.has_subsets else ""
            raise DataError(f"newdata has no rows{scope}.")
        if "incl_autocor" not in options:
            evaluator = _drop_observed_residuals(evaluator, is_counterfactual)
        weights = parse_weights(evaluator.predictions.rows, wts)
        rope = _compute_default_rope(evaluator.predictions.model, options)
        return cls(evaluator, weights, hypothesis, transform, conf_level, rope)

    @property
    def rows(self) -> pd.DataFrame:
        return self.evaluator.predictions.rows

    def build_estimates(
        self,
        blocks: Sequence[Block],
        averaging: Averaging,
        title: str,
        null_value: float | None,
        rope: tuple[float, float] | None,
    ) -> Estimates:
        """Join `blocks`, labeled by `averaging`, then apply `hypothesis` and `transform`."""
        categories, row_labels = self.evaluator.categories, averaging.labels
        sizes = [len(categories) or 1, len(blocks), len(row_labels)]
        indices = cross_indices(sizes)
        draws = np.hstack([part[..., index] for index in range(sizes[0]) for _, part in blocks])
        leading = pd.DataFrame([labels for labels, _ in blocks], index=range(len(blocks)))
        if "term" in leading and averaging.codes is not None:
            # As in R, so that b1, b2, ... are the same rows: by term, then by the `by` columns.
            order = np.lexsort((indices[2], pd.factorize(leading["term"])[0][indices[1]]))
            indices, draws = indices[:, order], draws[:, order]
        category_indices, block_indices, row_indices = indices
        leading = leading.iloc[block_indices]
        if categories:
            leading = leading.assign(group=np.array(categories)[category_indices])
        numbered_factors = {
            name: "category"
            for name, predictor in Predictor.from_model(self.evaluator.predictions.model).items()
            if predictor.is_factor and name in row_labels and row_labels[name].dtype.kind in "iuf"
        }
        estimates = Estimates(
            join_labels(leading, row_labels.astype(numbered_factors).iloc[row_indices]),
            draws,
            self.conf_level,
            title=title,
            null_value=null_value,
            default_rope=rope,
        )
        if self.hypothesis is not None:
            estimates = estimates.with_hypothesis(self.hypothesis)
        return estimates if self.transform is None else estimates.with_transform(self.transform)


def _compute_default_rope(model: Model, options: EstimandOptions) -> tuple[float, float] | None:
    """Return the ROPE of one response or of a linear predictor, and None for anything else."""
    name = options.get("dpar") or options.get("nlpar")
    if options.get("type") != "link":
        return None if name else compute_response_rope(model)
    if len(model.submodels) > 1:
        return None
    for parameter in model.submodel.model_parameters.values():
        if parameter.display_name == name or (not name and parameter.dpar.takes_main_formula):
            return compute_link_rope(model, parameter)
    return None


def _drop_observed_residuals(evaluator: Evaluator, is_counterfactual: bool) -> Evaluator:
    """Drop the ARMA terms from a counterfactual or a grid, which have no observed residuals."""
    predictions = evaluator.predictions
    has_response = all(
        name.text in predictions.rows
        for submodel in predictions.model.submodels
        for name in submodel.response_spec.list_columns(["y"])
    )
    if has_response and not is_counterfactual:
        return evaluator
    terms = tuple(term for term in predictions.terms if not isinstance(term, ARMA))
    return replace(evaluator, predictions=replace(predictions, terms=terms))

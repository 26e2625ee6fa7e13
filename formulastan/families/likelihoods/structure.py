"""Closed forms that keep the Laplace approximation cheap when a likelihood has many predictors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from formulastan.arrays import Array
from formulastan.families.likelihood import EvaluationContext


@dataclass(frozen=True, eq=False)
class SoftmaxDerivatives:
    """The derivatives of a multinomial log density with respect to its logits, by row.

    A row's curvature is `trials` * (diag(p) - p pᵀ), where p holds its `probabilities`.
    """

    gradients: Array
    """Shape (logit_count, row_count), like `probabilities`."""
    probabilities: Array
    trials: Array


@runtime_checkable
class HasLogits(Protocol):
    """A likelihood with a softmax over categories."""

    def differentiate_logits(
        self, context: EvaluationContext, names: Sequence[str]
    ) -> SoftmaxDerivatives | None:
        """Differentiate the unweighted log density, if it is multinomial in the logits `names`."""


@runtime_checkable
class HasCorrelatedResiduals(Protocol):
    """A likelihood that reads a correlation matrix. Each `context` holds a single draw."""

    def compute_curvature_correlations(
        self, context: EvaluationContext, names: Sequence[str]
    ) -> Array:
        """Compute a row's expected curvature between the predictors `names`, at unit diagonal."""

    def compute_residual_scatter(self, context: EvaluationContext) -> Array:
        """Sum the weighted outer products of the standardized residuals over the rows."""

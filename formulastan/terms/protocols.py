"""The optional protocols of a term. A term inherits those that apply to it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Mask
from formulastan.families.likelihood import EvaluationContext
from formulastan.formula.syntax import Name
from formulastan.priors.scope import Hyperparameter
from formulastan.terms.effects import DrawLookup, Effect
from formulastan.terms.prediction_context import PredictionContext
from formulastan.terms.term import Term

GroupEffects = Mapping[str, set[str]]
"""The names of the coefficients that vary over each grouping factor."""

NEW_LEVEL_METHODS = ("uncertainty", "gaussian", "old_levels")
"""The values of `sample_new_levels`."""


def select_terms[Selected: Term](terms: Iterable[Term], protocol: type[Selected]) -> list[Selected]:
    """Return the `terms` that inherit from `protocol`."""
    return [term for term in terms if isinstance(term, protocol)]


class HasGroupLevels(Term):
    """A term with a value for each level of a grouping factor."""

    def get_grouping_columns(self) -> list[str]:
        """Return the names of the columns that define the grouping factor."""
        raise NotImplementedError

    def get_group_effects(self) -> GroupEffects:
        """Return the effects that `re_formula` can select."""
        return {}

    def get_new_level_columns(self) -> list[Name]:
        """Return the columns that `add_new_levels` reads, in addition to `get_data_columns`."""
        raise NotImplementedError

    def add_new_levels(
        self, frame: pd.DataFrame, method: str, get_draws: DrawLookup, rng: np.random.Generator
    ) -> tuple[Term, dict[str, Array]]:
        """Return the term extended by the unseen levels in `frame`, and their draws by label.

        `method` is one of `NEW_LEVEL_METHODS`.
        """
        raise NotImplementedError

    def select_group_effects(self, requested: GroupEffects) -> Term:
        """Return the term with only the group-level effects in `requested`."""
        return self

    def drop_group(self, column: str) -> Term:
        """Return the term without the effects that vary over the levels of `column`."""
        return self.select_group_effects({}) if column in self.get_grouping_columns() else self

    def compute_block_draws(self, output_draws: Mapping[str, Array]) -> dict[str, Array]:
        """Compute draws of its blocks' vectors from `output_draws`, keyed by Stan variable."""
        return {}


class RowStream(Protocol):
    """Applies an autocorrelation term to consecutive chunks of rows, in order."""

    def split_rows(self, min_length: int) -> Iterator[slice]:
        """Yield slices that cover all rows, such that no row depends on a later slice."""

    def apply_autocorrelation(
        self, values: EvaluationContext, row_slice: slice
    ) -> EvaluationContext:
        """Update the predicted `values` of the next slice of rows."""


class Autocorrelated(Term):
    """A term that correlates rows. `incl_autocor=False` omits it."""

    is_autoregressive: ClassVar[bool] = False
    """Whether a row's density depends on other rows' responses. If so, its template has a macro
    `shift` that updates the predictors, or a macro `statements` that replaces the likelihood's."""

    @property
    def has_row_interactions(self) -> bool:
        return self.is_autoregressive

    @property
    def prediction_dependencies(self) -> tuple[str, ...]:
        """The names that `apply_autocorrelation` reads, whichever quantity is predicted."""
        return ()

    def apply_autocorrelation(
        self, values: EvaluationContext, context: PredictionContext
    ) -> EvaluationContext:
        """Update the predicted `values`, as the macros `shift` and `statements` do in Stan."""
        return values

    def start_stream(self, context: PredictionContext) -> RowStream | None:
        """Return a chunked form of `apply_autocorrelation`, or None if it has none."""
        return None


class Plottable(Term):
    """A term that `conditional_effects` can plot."""

    has_joint_effect: ClassVar[bool] = False
    """Whether one set of effect variables has the main effects and interactions of its columns."""
    is_smooth: ClassVar[bool] = False
    """Whether `conditional_smooths` shows it."""

    def get_effect_variables(self) -> dict[str, list[Name]]:
        """Return the sets of columns to plot together, by the text of the term that joins them."""
        raise NotImplementedError

    def get_integer_columns(self) -> list[Name]:
        """Return the columns that are defined at integers only."""
        return []


class ImputedResponse(Term):
    """A term that treats missing or mismeasured values of a response as parameters."""

    @property
    def marginalizable_rows(self) -> Mask | None:
        """The mask of missing responses, if they can be marginalized out, and otherwise None."""
        raise NotImplementedError

    def get_response_effects(self) -> list[Effect]:
        """Return the effects that a likelihood reads as "y" on the training rows."""
        raise NotImplementedError


class HyperparameterSource(Term):
    """A term with parameters that other priors may refer to."""

    def get_hyperparameters(self) -> list[Hyperparameter]:
        """Return the parameters that other priors may refer to."""
        raise NotImplementedError

    def draw_prior(
        self, known_draws: Mapping[str, Any], rng: np.random.Generator, draw_count: int
    ) -> dict[str, Array]:
        """Draw from the prior of its hyperparameters that are not in `get_stan_parameters`.

        `known_draws` has the prior draws made so far. Each result has shape (draw_count,).
        """
        return {}


class SelfInitializing(Term):
    """A term with parameters that the Laplace approximation does not estimate."""

    def get_initial_estimates(self) -> dict[str, tuple[Array, Array]]:
        """Return their initial values and unconstrained sds, by parameter name."""
        return {}


class KnownOffset(Term):
    """A term that adds known values to a predictor, which shift the intercept's default prior."""

    def compute_mean_offset(self, frame: pd.DataFrame) -> float:
        """Compute the mean of the offset over the rows of `frame`."""
        raise NotImplementedError

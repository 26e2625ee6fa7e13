"""Response types: the values that a family accepts, and their numeric encoding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Mask
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.design.levels import as_factor, check_level_count, compute_level_codes
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import format_names, warn

MAX_CATEGORIES = 1_000
MAX_COUNT = 2**31 - 1  # Stan's integers have 32 bits.
_ROUNDING_TOLERANCE = 1e-8


ColumnReader = Callable[[Expression, pd.DataFrame], Array]


@dataclass(frozen=True)
class ThresholdSet:
    """The thresholds of an ordinal response, or of one group of its rows."""

    count: int
    spacing: str
    is_increasing: bool
    group: str = ""
    group_number: int = 0
    """The 1-based index of the group, or 0 if there are no groups."""

    @property
    def allows_centering(self) -> bool:
        """Whether predictors are centered, as in brms, which shifts the thresholds' priors."""
        return not self.group_number and self.spacing != "sum_to_zero"


@dataclass(frozen=True)
class ResponseType:
    """A real-valued response. Subclasses restrict the support."""

    has_category_axis: ClassVar[bool] = False
    """Whether the mean has one value per category, along the last axis."""
    has_columns: ClassVar[bool] = False
    """Whether the response itself has one column per category."""
    is_count: ClassVar[bool] = False
    categories: tuple[str, ...] = ()
    """The user's labels, in the order of their codes."""
    is_integer: bool = False

    @property
    def thresholds(self) -> tuple[ThresholdSet, ...]:
        return ()

    @property
    def is_discrete(self) -> bool:
        return self.is_count or (bool(self.categories) and not self.has_columns)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.categories if self.has_columns else ()

    @property
    def option_names(self) -> tuple[str, ...]:
        """The names of the family's arguments that `with_options` accepts."""
        return ()

    def with_options(self, **options: Any) -> Self:
        return self

    @property
    def hurdle_category(self) -> str | None:
        """The category that is the hurdle, or None."""
        return None

    def with_fixed_hurdle(self, hurdle: str) -> Self:
        """Fix the hurdle at an earlier fit's category, even if the new data lacks it."""
        return self

    def fit_encoding(self, expression: Expression, model_frame: ModelFrame) -> Self:
        """Return a copy with the encoding, such as the categories, fitted to the data."""
        return self

    def with_additions(self, expressions: Mapping[str, Expression], frame: pd.DataFrame) -> Self:
        """Return a copy updated from the addition terms. `expressions` includes "y"."""
        return self

    @property
    def readers(self) -> dict[str, ColumnReader]:
        """The readers of the columns whose encoding this type has fitted."""
        return {"y": self.encode}

    def is_in_support(self, y: Array) -> Mask:
        """Return which numbers are in the support. It is not defined for categories."""
        return np.isfinite(y)

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        """Evaluate the response on `frame`, validate it, and return it as numbers."""
        return expression.evaluate_vector(frame)

    def check_additions(
        self,
        arrays: Mapping[str, Array],
        expressions: Mapping[str, Expression],
        frame: pd.DataFrame,
    ) -> None:
        """Raise if the response is inconsistent with an addition term in any row."""

    def decode(self, codes: Array) -> Array:
        """Convert the likelihood's codes to the numbers that predictions return."""
        return codes

    @property
    def codes(self) -> Array:
        """The number that represents each category in draws of the response."""
        return np.arange(float(len(self.categories)))

    def to_labels(self, draws: Array) -> Any:
        """Convert `draws` of category codes to the labels in the data."""
        indices = pd.Index(self.codes).get_indexer(draws)
        if self.is_integer:
            numbers = np.array(self.categories, dtype=int)[indices]
            return numbers if (indices >= 0).all() else np.where(indices < 0, np.nan, numbers)
        return pd.Categorical.from_codes(indices, self.categories, bool(self.thresholds))

    def get_outcome_label(self, value: Any) -> Any:
        """Convert a value from `Likelihood.enumerate_outcomes` to its label in the data."""
        if not self.categories:
            return value
        return int(self.categories[value]) if self.is_integer else self.categories[value]

    def describe(self) -> str:
        """Describe the encoding for the model summary."""
        return ""


@dataclass(frozen=True)
class CountResponse(ResponseType):
    """Integers of at least `minimum`."""

    is_count = True
    minimum: ClassVar[int] = 0

    def is_in_support(self, y: Array) -> Mask:
        return np.asarray((y >= self.minimum) & (np.abs(y - np.round(y)) <= _ROUNDING_TOLERANCE))

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        return read_integers(expression, frame, minimum=self.minimum)


@dataclass(frozen=True)
class BinaryResponse(ResponseType):
    """Two values, of which the second in sort order is the success."""

    def fit_encoding(self, expression: Expression, model_frame: ModelFrame) -> Self:
        values = expression.evaluate(model_frame.frame)
        if is_integer := is_numeric(values):
            values = read_integers(expression, model_frame.frame, minimum=-MAX_COUNT)
            if np.isin(values, (0, 1)).all():
                return replace(self, categories=("0", "1"), is_integer=True)
        # Below this limit, the error names the row of an unexpected value instead.
        if len(pd.unique(values)) > MAX_CATEGORIES:
            check_level_count(values, expression.source_node, max_count=2)
        factor = as_factor(values, drop_unused=False)
        if len(factor.categories) != 2:
            factor = factor.remove_unused_categories()
        if len(factor.categories) != 2:
            common = factor.value_counts().nlargest(2).index if len(factor.categories) > 2 else []
            problem = f"The response {str(expression)!r} must take exactly two values"
            reject_rows(
                model_frame.frame,
                ~factor.isin(common),
                factor,
                problem,
                expression.source_node.span,
            )
        return replace(self, categories=tuple(factor.categories), is_integer=is_integer)

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        values = expression.evaluate(frame)
        values = values.astype(int) if values.dtype == bool else values
        return compute_level_codes(values, self.categories, frame, expression.source_node).astype(
            float
        )

    def describe(self) -> str:
        return "" if self.categories == ("0", "1") else f"the success is {self.categories[1]!r}"


def read_integers(
    expression: Expression, frame: pd.DataFrame, minimum: int, maximum: int = MAX_COUNT
) -> Array:
    """Evaluate `expression`, and raise unless all values are integers within the limits."""
    values = expression.evaluate_vector(frame)
    # Counts computed by arithmetic, such as rate * n, have rounding errors.
    nearest = np.round(values)
    is_invalid = (
        (np.abs(values - nearest) > _ROUNDING_TOLERANCE) | (nearest < minimum) | (nearest > maximum)
    )
    limits = f" from {minimum}" * (minimum >= 0) + f" to {maximum:,}" * bool(
        (nearest > maximum).any()
    )
    problem = f"{str(expression)!r} must hold whole numbers{limits}"
    reject_rows(frame, is_invalid, values, problem, expression.source_node.span)
    return nearest


def warn_dropped_categories(expression: Expression, categories: list[str]) -> None:
    warn(
        f"The response {str(expression)!r} never takes {format_names(categories)}, "
        "which is dropped. "
        "To keep it, pass drop_unused_levels=False."
    )


def is_numeric(values: Any) -> bool:
    return not isinstance(values, pd.Categorical) and values.dtype.kind in "biuf"

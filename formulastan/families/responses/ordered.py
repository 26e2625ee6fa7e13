"""Ordinal responses and their thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.design.levels import (
    as_factor,
    check_level_count,
    compute_level_codes,
    format_level,
)
from formulastan.design.model_frame import ModelFrame
from formulastan.design.names import format_coefficient_name, make_unique
from formulastan.errors import DataError, format_names, suggest_name, warn
from formulastan.families.responses import (
    MAX_CATEGORIES,
    ColumnReader,
    ResponseType,
    ThresholdSet,
    is_numeric,
    read_integers,
    warn_dropped_categories,
)
from formulastan.formula.syntax import Literal
from formulastan.validation import validate_choice

_SPACINGS = ("flexible", "equidistant", "sum_to_zero")


@dataclass(frozen=True)
class OrdinalResponse(ResponseType):
    """Ordered categories, coded from 1. A hurdle category, if any, is coded 0."""

    has_category_axis = True
    is_increasing: bool = False
    """Whether the thresholds are constrained to increase."""
    spacing: str = "flexible"
    groups: tuple[str, ...] = ()
    """The levels of `thres(gr = )`."""
    threshold_counts: tuple[int, ...] = ()
    """The number of thresholds in each group."""
    has_hurdle: bool = False
    hurdle: Any = None
    """The requested hurdle category. None selects the lowest category."""
    is_hurdle_inherited: bool = False
    """Whether `hurdle` is from an earlier fit, in which case the data need not contain it."""

    @property
    def thresholds(self) -> tuple[ThresholdSet, ...]:
        settings = self.spacing, self.is_increasing
        if not self.groups:
            return (
                ThresholdSet(max(self.threshold_counts, default=self._max_code - 1), *settings),
            )
        pairs = zip(
            self.threshold_counts,
            make_unique(map(format_coefficient_name, self.groups)),
            strict=True,
        )
        return tuple(
            ThresholdSet(count, *settings, name, number)
            for number, (count, name) in enumerate(pairs, start=1)
        )

    @property
    def _max_code(self) -> int:
        return len(self.categories) - self.has_hurdle

    @property
    def codes(self) -> Array:
        return self.decode(np.arange(1.0 - self.has_hurdle, self._max_code + 1))

    @property
    def readers(self) -> dict[str, ColumnReader]:
        return super().readers | {"thres": self._read_group_numbers}

    @property
    def option_names(self) -> tuple[str, ...]:
        return ("threshold", "hurdle") if self.has_hurdle else ("threshold",)

    def with_options(self, **options: Any) -> Self:
        spacing = validate_choice(
            options.pop("threshold", self.spacing), _SPACINGS, "kind of threshold"
        )
        is_inherited = self.is_hurdle_inherited and not options
        return replace(self, **options, spacing=spacing, is_hurdle_inherited=is_inherited)

    @property
    def hurdle_category(self) -> str | None:
        return self.categories[0] if self.has_hurdle else None

    def with_fixed_hurdle(self, hurdle: str) -> Self:
        return replace(self, hurdle=hurdle, is_hurdle_inherited=True) if self.has_hurdle else self

    def fit_encoding(self, expression: Expression, model_frame: ModelFrame) -> Self:
        values = expression.evaluate(model_frame.frame)
        if is_integer := is_numeric(values):
            categories = self._find_integer_categories(expression, model_frame.frame)
        elif isinstance(values, pd.Categorical) and values.ordered:
            max_count = MAX_CATEGORIES + self.has_hurdle
            check_level_count(
                values, expression.source_node, model_frame.drop_unused_levels, max_count
            )
            categories = self._find_factor_categories(
                expression, values, model_frame.drop_unused_levels
            )
        else:
            raise DataError(
                f"The response {str(expression)!r} has no order: row {model_frame.frame.index[0]} "
                f"has {values[0]!r}.",
                expression.source_node.span,
                "Give it whole numbers, or use pd.Categorical(..., categories, ordered=True). "
                "If there is no order, use the categorical family.",
            )
        return replace(self, categories=categories, is_integer=is_integer)

    def with_additions(self, expressions: Mapping[str, Expression], frame: pd.DataFrame) -> Self:
        response = self._with_thres(expressions, frame) if "thres" in expressions else self
        for threshold_set in response.thresholds:
            if not 1 <= threshold_set.count < MAX_CATEGORIES:
                categories = response.categories[: threshold_set.count + 1 + self.has_hurdle]
                raise DataError(
                    f"The response {str(expressions['y'])!r} has the categories "
                    f"{format_names(categories)}"
                    f"{threshold_set.group and f' in the group {threshold_set.group!r}'}, "
                    "but needs from 2 to "
                    f"{MAX_CATEGORIES:,}{' beyond the hurdle' * self.has_hurdle}."
                )
        return response

    def _with_thres(self, expressions: Mapping[str, Expression], frame: pd.DataFrame) -> Self:
        """Apply `thres()`. By default, a group has thresholds up to its highest category."""
        check_level_count(
            values := expressions["thres"].evaluate(frame), expressions["thres"].source_node
        )
        group = as_factor(values)
        if count_expression := expressions.get("thres_count"):
            row_counts = read_integers(count_expression, frame, minimum=1, maximum=MAX_CATEGORIES)
        else:
            row_counts = self.encode(expressions["y"], frame) - 1
        counts = pd.Series(row_counts).groupby(group.codes).max().to_numpy(int)
        if count_expression:
            problem = (
                f"The number of thresholds, {str(count_expression)!r}, must be the same within "
                "a group"
            )
            reject_rows(
                frame,
                row_counts != counts[group.codes],
                row_counts,
                problem,
                count_expression.source_node.span,
            )
        last = max(map(int, self.categories)) if self.is_integer else self._max_code
        extra_categories = (str(last + k) for k in range(1, counts.max() + 2 - self._max_code))
        categories = make_unique([*self.categories, *extra_categories])
        if (
            not count_expression and counts.max() + 1 < self._max_code
        ):  # Unused categories are being kept.
            counts[:] = self._max_code - 1
        groups = (
            () if isinstance(expressions["thres"].source_node, Literal) else tuple(group.categories)
        )
        return replace(
            self, categories=categories, groups=groups, threshold_counts=tuple(counts.tolist())
        )

    def _read_group_numbers(self, expression: Expression, frame: pd.DataFrame) -> Array:
        if not self.groups:
            return np.zeros(len(frame))
        indices = compute_level_codes(
            expression.evaluate(frame), self.groups, frame, expression.source_node
        )
        return (indices + 1).astype(float)

    def check_additions(
        self,
        arrays: Mapping[str, Array],
        expressions: Mapping[str, Expression],
        frame: pd.DataFrame,
    ) -> None:
        if "thres" in arrays:
            counts = np.array([threshold_set.count for threshold_set in self.thresholds])
            y, is_too_high = (
                expressions["y"],
                arrays["y"] > counts[arrays["thres"].astype(int) - 1] + 1,
            )
            problem = f"The response {str(y)!r} is beyond its last threshold"
            reject_rows(frame, is_too_high, y.evaluate(frame), problem, y.source_node.span)

    def _find_integer_categories(
        self, expression: Expression, frame: pd.DataFrame
    ) -> tuple[str, ...]:
        codes = read_integers(
            expression, frame, minimum=0 if self.has_hurdle else 1, maximum=MAX_CATEGORIES
        )
        all_categories = [str(code) for code in range(int(codes.max()) + 1)]
        seen = {format_level(code) for code in np.unique(codes)}
        if not self.has_hurdle:
            categories = all_categories[1:]
        else:
            # The hurdle may be 0 even if 0 never occurs, which is how brms reads codes from 1.
            hurdle = self._resolve_hurdle(
                [code for code in all_categories if code in seen], extra_category="0"
            )
            lowest = min(int(hurdle), int(codes.min()))
            categories = [hurdle, *(code for code in all_categories[lowest:] if code != hurdle)]
        if unseen := [code for code in categories if code not in seen]:
            warn(
                f"The response {str(expression)!r} never takes {format_names(unseen)}, "
                "which is kept."
            )
        return tuple(categories)

    def _find_factor_categories(
        self, expression: Expression, values: pd.Categorical, drop_unused: bool
    ) -> tuple[str, ...]:
        all_categories = list(values.categories)
        # An unobserved hurdle is kept. Otherwise the next category would silently replace it.
        hurdle = [self._resolve_hurdle(all_categories)] if self.has_hurdle else []
        if hurdle and hurdle[0] not in set(values.unique()):
            warn(f"The response has no category {hurdle[0]!r}, which is kept as the hurdle.")
        seen = {*values.unique(), *hurdle} if drop_unused else set(all_categories)
        if unseen := [category for category in all_categories if category not in seen]:
            warn_dropped_categories(expression, unseen)
        return (
            *hurdle,
            *(
                category
                for category in all_categories
                if category in seen and category not in hurdle
            ),
        )

    def _resolve_hurdle(self, categories: list[str], extra_category: str | None = None) -> str:
        """Return the label of the hurdle, or raise if it is not an allowed category."""
        hurdle = categories[0] if self.hurdle is None else format_level(self.hurdle)
        if hurdle not in (*categories, extra_category) and not self.is_hurdle_inherited:
            message = f"The hurdle {hurdle!r} is not a category of the response."
            raise DataError(message, hint=suggest_name(hurdle, categories))
        return hurdle

    def encode(self, expression: Expression, frame: pd.DataFrame) -> Array:
        indices = compute_level_codes(
            expression.evaluate(frame), self.categories, frame, expression.source_node
        )
        return (indices + (not self.has_hurdle)).astype(float)

    def decode(self, codes: Array) -> Array:
        if self.is_integer and self.has_hurdle:
            return np.asarray(np.array(self.categories, dtype=int)[codes.astype(int)])
        return codes

    def describe(self) -> str:
        if not self.has_hurdle:
            return " < ".join(self.categories)
        return f"the hurdle is {self.categories[0]}, then {' < '.join(self.categories[1:])}"

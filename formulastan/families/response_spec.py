"""The response and its addition terms, such as `trials(n)`, evaluated on a data frame."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Mask
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.errors import DataError
from formulastan.families.likelihoods.censoring import INTERVAL, LEFT, RIGHT
from formulastan.families.responses import ColumnReader, ResponseType
from formulastan.families.responses.bounded import is_continuous
from formulastan.formula.syntax import Call, Name, find_names
from formulastan.user_stan.stanvars import Stanvars

BOUND_KEYS = ("lb", "ub", "rcens")
"""The arrays that may be infinite: the limits of `trunc()`, and `y2` of `cens()`."""
OPTIONAL_KEYS = ("rcens",)
"""The arrays that may be missing in rows that do not use them."""

_IMPUTED_KEYS = {"y", "sdy"}
_ORDER_CONSTRAINTS = (
    ("y", "above", "attempts"),
    ("attempts", "above", "trials"),
    ("y", "above", "trials"),
    ("lb", "above", "ub"),
    ("y", "below", "lb"),
    ("y", "above", "ub"),
)


@dataclass(frozen=True, eq=False)
class ResponseSpec:
    """The parsed left-hand side of a formula, with the encoding fitted on the training data."""

    response: ResponseType
    expressions: dict[str, Expression]
    """The response under "y", and the addition terms' columns under their likelihood names."""
    additions: dict[str, Call]
    """The addition terms as written, keyed by their names in `ADDITIONS`."""
    readers: dict[str, ColumnReader]
    """The reader of each addition term's column."""
    stanvars: Stanvars

    def list_columns(self, keys: Collection[str]) -> list[Name]:
        """Return the data columns that the arrays named in `keys` read."""
        return find_names(
            *(
                expression.frozen_node
                for name, expression in self.expressions.items()
                if name in keys
            )
        )

    def find_exclusive_columns(self, keys: Collection[str]) -> set[str]:
        """Return the columns that only the arrays named in `keys` read."""
        other_columns = self.list_columns(self.expressions.keys() - {*keys})
        return {name.text for name in self.list_columns(keys) if name not in other_columns}

    def select_response(self, frame: pd.DataFrame) -> Array:
        """Return the response in the rows of `frame` that are in its `subset()`."""
        rows = frame[self.compute_subset_mask(frame)] if "subset" in self.expressions else frame
        return self.build_arrays(rows, ["y"])["y"]

    def compute_subset_mask(self, frame: pd.DataFrame) -> Mask:
        """Return the mask of the rows of `frame` that are in the `subset()`."""
        return self.build_arrays(frame, ["subset"]).get("subset", np.ones(len(frame))) > 0

    def build_arrays(self, frame: pd.DataFrame, keys: Collection[str]) -> dict[str, Array]:
        """Evaluate and validate the arrays in `keys`, ignoring keys that the model lacks."""
        readers = self.readers | self.response.readers
        if "mi" in self.additions:
            readers |= {
                name: partial(_read_complete_rows, readers[name])
                for name in {*readers} & _IMPUTED_KEYS
            }
        expressions = {
            name: expression for name, expression in self.expressions.items() if name in keys
        }
        arrays = {
            name: readers.get(name, Expression.evaluate_vector)(expression, frame)
            for name, expression in expressions.items()
        }
        if "rcens" in arrays:
            is_missing = np.isnan(arrays["rcens"])
            y2 = expressions["rcens"]
            problem = f"cens(): {str(y2)!r} must not be missing in an interval-censored row"
            is_required = is_missing & (arrays.get("cens") == INTERVAL)
            reject_rows(frame, is_required, arrays["rcens"], problem, y2.source_node.span)
            arrays["rcens"] = np.where(is_missing, np.inf, arrays["rcens"])
        if "y" in arrays:
            self.response.check_additions(arrays, expressions, frame)
        if not self.response.has_columns:
            _check_consistency(self.response, arrays, expressions, frame)
        return arrays


def _check_consistency(
    response: ResponseType,
    arrays: Mapping[str, Array],
    expressions: Mapping[str, Expression],
    frame: pd.DataFrame,
) -> None:
    """Raise if a scalar response is inconsistent with its addition terms in any row."""
    for name, side, limit in _ORDER_CONSTRAINTS:
        if name in arrays and limit in arrays:
            subject = f"The {'response' if name == 'y' else name} {str(expressions[name])!r}"
            problem = f"{subject} is {side} its {limit}, {str(expressions[limit])!r}"
            is_invalid = (np.greater if side == "above" else np.less)(arrays[name], arrays[limit])
            reject_rows(
                frame, is_invalid, arrays[name], problem, expressions[name].source_node.span
            )
    if "y" in arrays and "cens" in arrays:
        is_invalid = (arrays["cens"] == INTERVAL) & (arrays.get("rcens", -np.inf) <= arrays["y"])
        problem = "cens(): an interval needs an upper end `y2` above the response"
        reject_rows(frame, is_invalid, arrays["y"], problem, expressions["cens"].source_node.span)
        y, censoring_codes = arrays["y"], arrays["cens"]
        is_invalid = np.isin(censoring_codes, (RIGHT, INTERVAL)) & (y == arrays.get("ub"))
        is_invalid |= (censoring_codes == LEFT) & (y == arrays.get("lb")) & is_continuous(response)
        problem = "A response that is censored at a limit of trunc() has no value within them"
        reject_rows(frame, is_invalid, y, problem, expressions["cens"].source_node.span)


def _read_complete_rows(read: ColumnReader, expression: Expression, frame: pd.DataFrame) -> Array:
    """Apply `read` to the rows with no missing inputs, and return NaN in the others."""
    is_complete = (
        frame[[name.text for name in find_names(expression.frozen_node)]]
        .notna()
        .all(axis="columns")
    )
    if not is_complete.any():
        raise DataError(
            f"{str(expression)!r} is missing in every row.", expression.source_node.span
        )
    values = np.full(len(frame), np.nan)
    values[is_complete.to_numpy()] = read(expression, frame[is_complete.to_numpy()])
    return values

"""The `hypothesis` argument of estimands: contrasts among estimates, computed within each draw."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import ArgumentError
from formulastan.estimands.hypothesis_expression import HypothesisExpression
from formulastan.estimands.labels import find_key_columns, format_rows, join_labels
from formulastan.prediction.aggregation import find_groups
from formulastan.validation import validate_choice

type HypothesisLike = str | Sequence[str] | Sequence[float] | Array
"""A contrast such as "ratio ~ pairwise | sex", one or more equations, or weights of the rows."""

_METHODS = ("pairwise", "revpairwise", "reference", "sequential", "meandev", "meanotherdev", "poly")
_FORMULA_PATTERN = re.compile(r"\s*(?:(\w*)\s*~)?\s*(\w+)\s*(?:\|(.+))?")
_DEGREE_NAMES = ("Linear", "Quadratic", "Cubic", "Quartic", "Quintic")
_MAX_RESULT_SIZE = 2**28


@dataclass(frozen=True)
class ContrastFormula:
    """A parsed formula "scale ~ method | columns"."""

    method: str
    is_ratio: bool
    by: tuple[str, ...]

    @classmethod
    def from_hypothesis(cls, hypothesis: object) -> Self | None:
        """Parse `hypothesis`, or return None if it is not a formula."""
        if not isinstance(hypothesis, str) or not (match := _FORMULA_PATTERN.fullmatch(hypothesis)):
            return None
        scale = validate_choice(match[1] or "difference", ["difference", "ratio"], "scale")
        method = validate_choice(match[2], _METHODS, "hypothesis")
        if scale == "ratio" and method == "poly":
            raise ArgumentError(f"hypothesis={hypothesis!r}: polynomial contrasts have no ratio.")
        by = (name.strip().strip("`") for name in match[3].split("+")) if match[3] else ()
        return cls(method, scale == "ratio", tuple(dict.fromkeys(by)))

    def compute(self, names: list[str], draws: Array) -> tuple[list[str], Array]:
        """Return the names and the draws of the contrasts among the columns of `draws`."""
        count, sign = len(names), "/" if self.is_ratio else "-"
        compare = np.divide if self.is_ratio else np.subtract
        if self.method == "poly":
            weights = build_polynomial_contrasts(count, min(count - 1, len(_DEGREE_NAMES)))
            return list(_DEGREE_NAMES[: weights.shape[1]]), draws @ weights
        if self.method == "meandev":
            means = draws.mean(axis=1, keepdims=True)
            return [f"({name}) {sign} Mean" for name in names], compare(draws, means)
        if self.method == "meanotherdev":
            means = (draws.sum(axis=1, keepdims=True) - draws) / (count - 1)
            return [f"({name}) {sign} Mean (other)" for name in names], compare(draws, means)
        if self.method == "reference":
            pairs = [(0, index) for index in range(1, count)]
        elif self.method == "sequential":
            pairs = list(pairwise(range(count)))
        elif len(draws) * count * (count - 1) // 2 > _MAX_RESULT_SIZE:
            raise ArgumentError(
                f"hypothesis={self.method!r} on {count:,} estimates has too many pairs.",
                hint="Average with `by`, or compare within groups, as in '~ pairwise | g'.",
            )
        elif self.method == "pairwise":
            pairs = list(combinations(range(count), 2))
        else:
            pairs = [(later, earlier) for later in range(count) for earlier in range(later)]
        low, high = np.transpose(pairs)
        return (
            [f"({names[second]}) {sign} ({names[first]})" for first, second in pairs],
            compare(draws[:, high], draws[:, low]),
        )


def apply_hypothesis(
    labels: pd.DataFrame, draws: Array, hypothesis: HypothesisLike
) -> tuple[pd.DataFrame, Array]:
    """Return the labels and the draws of `hypothesis`. `draws` has a column for each label row."""
    with np.errstate(all="ignore"):
        if formula := ContrastFormula.from_hypothesis(hypothesis):
            return _apply_formula(labels, draws, formula)
        items = np.ravel(np.array(hypothesis, dtype=object)).tolist()
        if items and all(isinstance(item, str) for item in items):
            names = ["".join(item.split()) for item in items]
            result = np.column_stack([_evaluate_equation(labels, draws, item) for item in items])
        else:
            result = draws @ _validate_weights(hypothesis, len(labels))
            names = [f"custom {number}" for number in range(1, result.shape[1] + 1)]
    return pd.DataFrame({"hypothesis": names}), result


def build_polynomial_contrasts(level_count: int, degree: int | None = None) -> Array:
    """Return orthonormal polynomials on equally spaced levels, shape (level_count, degree)."""
    degree = level_count - 1 if degree is None else degree
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, level_count), degree)
    orthonormal, triangular = np.linalg.qr(basis)
    return np.asarray((orthonormal * np.sign(np.diag(triangular)))[:, 1:])


def _apply_formula(
    labels: pd.DataFrame, draws: Array, formula: ContrastFormula
) -> tuple[pd.DataFrame, Array]:
    by = [validate_choice(name, list(labels), "column of the estimates") for name in formula.by]
    codes, groups = find_groups(labels[by])
    key_columns = [name for name in find_key_columns(labels) if name not in by]
    row_names = np.array(format_rows(labels[key_columns]), dtype=object)
    names, parts, group_indices = [], [], []
    for code in pd.unique(codes):
        if len(indices := np.flatnonzero(codes == code)) < 2:
            scope = f" where {groups.iloc[code].to_dict()}" if by else ""
            raise ArgumentError(
                f"hypothesis={formula.method!r} needs two estimates, and there is one{scope}."
            )
        group_names, part = formula.compute(row_names[indices].tolist(), draws[:, indices])
        names += group_names
        parts.append(part)
        group_indices += [code] * len(group_names)
    leading = pd.DataFrame({"hypothesis": names})
    return join_labels(leading, groups.iloc[group_indices]), np.hstack(parts)


def _evaluate_equation(labels: pd.DataFrame, draws: Array, equation: str) -> Array:
    """Evaluate left minus right, where b1, b2, ... or unique row names denote the estimates."""
    indices = {f"b{index + 1}": index for index in range(len(labels))}
    for columns in (find_key_columns(labels), ["term"] if "term" in labels else []):
        names = format_rows(labels[columns])
        if columns and len(set(names)) == len(names):
            indices = {name: index for index, name in enumerate(names)} | indices
    expression = HypothesisExpression.from_text(equation, indices, "estimate")
    return expression.compute_difference(
        {name: draws[:, indices[name]] for name in expression.get_names(indices)}
    )


def _validate_weights(hypothesis: object, row_count: int) -> Array:
    """Return the weights as a matrix with a column for each linear combination."""
    try:
        weights = np.asarray(hypothesis, dtype=float)
    except TypeError, ValueError:
        weights = np.empty(0)
    if weights.ndim not in (1, 2) or len(weights) != row_count or not np.isfinite(weights).all():
        raise ArgumentError(
            "hypothesis must be a contrast such as 'pairwise', an equation such as 'b1 - b2 = 0', "
            f"or a finite weight for each of the {row_count:,} estimates; got {hypothesis!r}."
        )
    return weights.reshape(row_count, -1)

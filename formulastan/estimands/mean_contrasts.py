"""The contrast methods of estimated marginal means, with the signs and names of R's emmeans."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from formulastan.arrays import Array
from formulastan.errors import ArgumentError
from formulastan.estimands.contrasts import ContrastFormula, build_polynomial_contrasts
from formulastan.validation import validate_choice, validate_integer

type ContrastMethod = str | Mapping[str, ArrayLike]
"""The name of a family of contrasts, or the coefficients of each contrast by name."""

# For each method: the equivalent `hypothesis`, and the factor that converts its sign.
_HYPOTHESES = {
    "pairwise": ("pairwise", -1),
    "revpairwise": ("revpairwise", -1),
    **dict.fromkeys(("trt.vs.ctrl", "trt.vs.ctrl1", "trt.vs.ctrlk", "reference"), ("reference", 1)),
    **dict.fromkeys(("consec", "sequential"), ("sequential", 1)),
    **dict.fromkeys(("eff", "meandev"), ("meandev", 1)),
    "del.eff": ("meanotherdev", 1),
}
_UNSUPPORTED_METHODS = ("mean_chg", "helmert", "nrmlz", "opoly", "wtcon", "identity")
_DEGREE_NAMES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
_MAX_PAIRWISE_COUNT = 300


@dataclass(frozen=True)
class Contrasts:
    """Named linear combinations of estimates."""

    coefficients: Array
    """Shape (estimate_count, contrast_count)."""
    names: list[str]
    ratio_names: list[str]
    """The names of the contrasts after exponentiation."""


def build_contrasts(method: ContrastMethod, labels: list[str], ref: int | str | None) -> Contrasts:
    """Build the contrasts `method` among estimates that have `labels`."""
    if ref is not None and method not in ("trt.vs.ctrl", "reference"):
        raise ArgumentError(f"ref={ref!r} is only for the method 'trt.vs.ctrl'; got {method!r}.")
    if isinstance(method, Mapping):
        names = [str(name) for name in method]
        return Contrasts(_validate_coefficients(method, len(labels)), names, names)
    validate_choice(method, [*_HYPOTHESES, "poly"], "contrast method", _UNSUPPORTED_METHODS)
    if (count := len(labels)) < 2:
        raise ArgumentError(
            f"The contrast method {method!r} needs two estimates in each `by` group; got {count}.",
            hint="Give a numeric predictor several values with `at`.",
        )
    if method == "poly":
        names = list(_DEGREE_NAMES[: count - 1])
        columns = map(_scale_to_integers, build_polynomial_contrasts(count, len(names)).T)
        return Contrasts(np.column_stack([*columns]), names, names)
    if method.endswith("pairwise") and count > _MAX_PAIRWISE_COUNT:
        raise ArgumentError(
            f"The contrast method {method!r} takes at most {_MAX_PAIRWISE_COUNT} estimates in each "
            f"`by` group; got {count:,}."
        )
    first = count - 1 if method == "trt.vs.ctrlk" else _find_reference(ref, labels)
    order = [first, *(index for index in range(count) if index != first)]
    hypothesis, sign = _HYPOTHESES[method]
    formula = ContrastFormula(hypothesis, is_ratio=False, by=())
    coefficients = sign * formula.compute(labels, np.eye(count)[:, order])[1]
    operands = [f"({label})" if any(map(label.__contains__, "-+*/")) else label for label in labels]
    if hypothesis.startswith("mean"):
        names = [f"{operand} effect" for operand in operands]
        return Contrasts(coefficients, names, names)
    pairs = [(operands[column.argmax()], operands[column.argmin()]) for column in coefficients.T]
    return Contrasts(coefficients, [*map(" - ".join, pairs)], [*map(" / ".join, pairs)])


def _find_reference(ref: int | str | None, labels: list[str]) -> int:
    if isinstance(ref, str):
        return labels.index(validate_choice(ref, labels, "level for ref"))
    return 0 if ref is None else validate_integer("ref", ref, 1, len(labels)) - 1


def _scale_to_integers(column: Array) -> Array:
    """Return the smallest positive multiple of `column` whose elements are integers."""
    ratios = column / np.abs(column).max()
    denominators = (Fraction(ratio).limit_denominator(10**6).denominator for ratio in ratios)
    return np.asarray(np.round(ratios * float(math.lcm(*denominators))))


def _validate_coefficients(method: Mapping[str, ArrayLike], count: int) -> Array:
    try:
        coefficients = np.array([*method.values()], dtype=float).T
    except TypeError, ValueError:
        coefficients = np.empty(0)
    if coefficients.shape != (count, len(method)) or not np.isfinite(coefficients).all():
        raise ArgumentError(
            f"Each contrast in method needs {count} finite coefficients; got {dict(method)!r}."
        )
    return coefficients

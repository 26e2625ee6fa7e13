"""The specification of `gp()` terms: their arguments and input points."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Mask
from formulastan.design.covariates import ByVariable, build_numeric_covariate, compute_points
from formulastan.design.matrix import MAX_COLUMNS, Variable
from formulastan.design.model_frame import ModelFrame
from formulastan.design.transforms import R_FUNCTIONS
from formulastan.errors import ArgumentError, DataError, FormulaError, error_context
from formulastan.formula.evaluate import evaluate
from formulastan.formula.syntax import Call
from formulastan.limits import check_matrix_size
from formulastan.smooths.distances import compute_diameter
from formulastan.smooths.kernels import KERNELS, HilbertBasis, Kernel
from formulastan.smooths.knots import find_unique_rows
from formulastan.validation import validate_bool, validate_choice, validate_integer, validate_number

MAX_POINTS = 5_000
APPROXIMATION_HINT = "Give k, as in gp(x, k = 30), for an approximate process."

_FLAGS = ("iso", "gr", "cmc", "scale")
_DEFAULTS = {"k": np.nan, "cov": "exp_quad", "c": 1.25, **dict.fromkeys(_FLAGS, True)}


@dataclass(frozen=True, eq=False)
class GPSpec:
    """One Gaussian process of a `gp()` term, which has one for each copy of `by`."""

    covariates: list[Variable]
    by: ByVariable
    """Restricted to this copy."""
    kernel: Kernel
    is_isotropic: bool
    distance_scale: float
    """The divisor of the points, and so the unit of the length scales."""
    points: Array
    """The unique training points, divided by `distance_scale`."""
    hilbert_basis: HilbertBasis | None
    """None for an exact process."""

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return (
            self.hilbert_basis.k ** len(self.covariates) if self.hilbert_basis else len(self.points)
        )

    def locate_rows(self, frame: pd.DataFrame) -> tuple[Array, Mask, Array]:
        """Return each row's weight, the mask of rows in this process, and those rows' points."""
        weights, row_mask = _compute_weights(self.by, frame)
        return (
            weights,
            row_mask,
            compute_points(self.covariates, frame)[row_mask] / self.distance_scale,
        )


def build_gp_specs(call: Call, training: ModelFrame) -> list[GPSpec]:
    if not call.arguments:
        raise FormulaError("gp() needs a column to vary over.", call.span)
    with error_context(call.span, f"{call}: "):
        nodes = dict(call.keywords)
        for key in nodes:
            validate_choice(key, ["by", *_DEFAULTS], "argument of gp()")
        by = ByVariable.build(nodes.pop("by", None), training)
        values = {key: evaluate(node, {}, R_FUNCTIONS) for key, node in nodes.items()}
        options = _DEFAULTS | {key: np.asarray(value).tolist() for key, value in values.items()}
        options |= {key: validate_bool(key, options[key]) for key in _FLAGS}
        covariates = [build_numeric_covariate(node, training) for node in call.arguments]
        by = by if options["cmc"] else by.to_contrasts()
        return list(_build_copies(covariates, by, options, training.frame))


def _build_copies(
    covariates: list[Variable], by: ByVariable, options: dict[str, Any], frame: pd.DataFrame
) -> Iterator[GPSpec]:
    kernel = KERNELS[validate_choice(options["cov"], KERNELS, "kernel")]
    all_points = compute_points(covariates, frame)
    for index, name in enumerate(by.names):
        by_copy = by.select_copies(slice(index, index + 1))
        points = all_points[_compute_weights(by_copy, frame)[1]]
        unique_points = points[find_unique_rows(points)[0]]
        varies = np.square(np.ptp(unique_points, axis=0)) > 0 if len(unique_points) else np.False_
        if not (varies.any() if options["iso"] else varies.all()):
            raise DataError(f"A covariate does not vary{name and f' within {name!r}'}.")
        if pd.isna(options["k"]) is True and len(unique_points) > MAX_POINTS:
            message = f"An exact process takes {MAX_POINTS:,} points, not {len(unique_points):,}."
            raise DataError(message, hint=APPROXIMATION_HINT)
        distance_scale = compute_diameter(unique_points) if options["scale"] else 1.0
        # Duplicate points share a value either way, so `gr` only shifts the basis's center.
        hilbert_basis = _build_hilbert_basis(
            (unique_points if options["gr"] else points) / distance_scale, options, len(frame)
        )
        is_isotropic = options["iso"] or len(covariates) == 1
        yield GPSpec(
            covariates,
            by_copy,
            kernel,
            is_isotropic,
            distance_scale,
            unique_points / distance_scale,
            hilbert_basis,
        )


def _build_hilbert_basis(
    points: Array, options: dict[str, Any], row_count: int
) -> HilbertBasis | None:
    if pd.isna(options["k"]) is True:
        return None
    k, dimension_count = validate_integer("k", options["k"]), points.shape[1]
    if k**dimension_count > MAX_COLUMNS:
        message = f"k = {k} gives over {MAX_COLUMNS:,} basis functions."
        raise DataError(message, hint="Lower k.")
    check_matrix_size(row_count, k**dimension_count, "Lower k.")
    c = [validate_number("c", value, 0, np.inf) for value in np.ravel(options["c"]).tolist()]
    if len(c) not in (1, dimension_count):
        raise ArgumentError(f"c needs one value, or one for each covariate; got {len(c)}.")
    return HilbertBasis.from_points(points, k, np.array(c))


def _compute_weights(by: ByVariable, frame: pd.DataFrame) -> tuple[Array, Mask]:
    weights = by.compute_weights(frame)[:, 0]
    # brms omits the rows that a factor codes as exactly 0, which R's polynomial contrasts never do.
    includes_all_rows = by.coding is None or bool((by.coding % 1).any())
    return weights, (weights != 0) | includes_all_rows

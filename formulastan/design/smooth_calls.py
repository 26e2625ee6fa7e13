"""Resolution of the arguments of `s()` and `t2()` into margins and a mixed model builder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulastan.arrays import Array
from formulastan.design.matrix import Variable
from formulastan.errors import ArgumentError, DataError, UnsupportedError
from formulastan.smooths import mixed_model
from formulastan.smooths.basis import FACTOR_BASES, SPLINE_BUILDERS, MarginSpec, MixedModelBuilder
from formulastan.smooths.spline import SplineOptions
from formulastan.validation import validate_bool, validate_choice, validate_integer

SMOOTH_ARGUMENTS = {"s": "k bs m by xt fx".split(), "t2": "k bs m by xt d full".split()}
UNSUPPORTED_ARGUMENTS = "id sp pc ord".split()
_UNSUPPORTED_BASES = "cp bs ds sz gp sos ad so".split()
_XT_OPTIONS = {
    "tp": ["max.knots", "seed"],
    "ts": ["max.knots", "seed"],
    "mrf": "nb penalty polys".split(),
}
_MARGIN_SIZE = 5
_MAX_ORDER = 10


@dataclass(frozen=True, eq=False)
class SmoothCall:
    """A call of `s()` or `t2()` with its options evaluated."""

    function: str
    options: Mapping[str, Any]
    covariates: list[Variable]
    """Excludes the factors of `re` and `fs`, which replicate the smooth for each level."""
    knots: Mapping[str, Any]

    def resolve_options(
        self, weights: Array, is_centered: bool
    ) -> tuple[list[MarginSpec], MixedModelBuilder]:
        """Return the margins and the mixed model builder. `weights` come from `by`."""
        if self.function == "t2":
            full = validate_bool("full", self.options.get("full", False))
            return (
                self._build_tensor_margins(),
                lambda splines, points: mixed_model.build_tensor_form(
                    splines, points, is_centered, full
                ),
            )
        basis_type, xt = get_basis_types(self.function, self.options)[0], self.options.get("xt")
        is_fixed, is_factor_smooth = (
            validate_bool("fx", self.options.get("fx", False)),
            basis_type == "fs",
        )
        if is_fixed and basis_type in ("re", "fs"):
            raise UnsupportedError(f"fx = TRUE is not supported with the basis {basis_type!r}.")
        if is_factor_smooth:
            xt = {"bs": xt} if isinstance(xt, str) else _validate_xt(xt)
            basis_type = validate_choice(
                xt.pop("bs", "tp"), SPLINE_BUILDERS, "spline basis within 'fs'", _UNSUPPORTED_BASES
            )
        covariate_indices = list(range(len(self.covariates)))
        margins = [
            self._build_margin(
                basis_type, covariate_indices, self.options.get("k"), self.options.get("m"), xt
            )
        ]
        if is_factor_smooth:
            return margins, lambda splines, points: mixed_model.build_fully_penalized_form(
                splines[0], points
            )
        if is_fixed:
            return margins, lambda splines, points: mixed_model.build_unpenalized_form(
                splines[0], points, is_centered
            )
        return margins, lambda splines, points: mixed_model.build_single_penalty_form(
            splines[0], points, is_centered, weights
        )

    def _build_tensor_margins(self) -> list[MarginSpec]:
        count = len(self.covariates)
        dimensions = [
            validate_integer("d", dimension)
            for dimension in _to_list(self.options.get("d", [1] * count))
        ]
        if sum(dimensions) != count:
            raise ArgumentError(f"d must add up to the number of covariates, which is {count}.")
        groups = np.split(np.arange(count), np.cumsum(dimensions)[:-1])
        options = {**self.options, "bs": get_basis_types(self.function, self.options)}
        margin_options = [
            _broadcast_option(key, options.get(key), len(dimensions))
            for key in ("bs", "k", "m", "xt")
        ]
        margins = []
        for group, basis_type, k, m, xt in zip(groups, *margin_options, strict=True):
            if len(group) > 1 and basis_type in ("cr", "cs", "ps"):  # As in mgcv.
                basis_type = "ts" if basis_type == "cs" else "tp"
            k = _MARGIN_SIZE ** len(group) if _is_missing(k) else k
            margins.append(self._build_margin(basis_type, group.tolist(), k, m, xt))
        return margins

    def _build_margin(
        self, basis_type: str, covariate_indices: list[int], k: Any, m: Any, xt: Any
    ) -> MarginSpec:
        covariates = [self.covariates[index] for index in covariate_indices]
        for covariate in covariates:
            if covariate.levels and basis_type not in FACTOR_BASES:
                hint = "A factor belongs in by, or in the basis 're', 'fs' or 'mrf'."
                raise DataError(f"{str(covariate.expression)!r} must hold numbers.", hint=hint)
        for key in (xt := _validate_xt(xt)):
            validate_choice(
                key,
                _XT_OPTIONS.get(basis_type, []),
                f"part of xt for the basis {basis_type!r}",
                ["S", "rank"],
            )
        size = -1 if _is_missing(k) else validate_integer("k", np.asarray(k).tolist(), minimum=-1)
        orders = [order for order in _to_list(m) if not _is_missing(order)]
        spline_options = SplineOptions(
            None if size < 0 else size,
            tuple(validate_integer("m", order, minimum=0, maximum=_MAX_ORDER) for order in orders),
            None if basis_type in FACTOR_BASES else self._get_knots(covariates),
            xt,
            tuple(covariate.levels for covariate in covariates),
        )
        return MarginSpec(basis_type, covariate_indices, spline_options)

    def _get_knots(self, covariates: list[Variable]) -> Array | None:
        knot_vectors = [self.knots.get(str(covariate.expression)) for covariate in covariates]
        if all(vector is None for vector in knot_vectors):
            return None
        try:
            knots = np.column_stack(
                [np.ravel(np.asarray(vector, dtype=float)) for vector in knot_vectors]
            )
        except TypeError, ValueError:
            knots = np.empty((0, 0))
        if not knots.size or not np.isfinite(knots).all():
            raise ArgumentError(
                "knots must have the same number of finite values for each covariate."
            )
        return knots


def get_basis_types(function: str, options: Mapping[str, Any]) -> list[str]:
    if function == "s":
        return [
            validate_choice(
                options.get("bs", "tp"),
                [*SPLINE_BUILDERS, "fs"],
                "spline basis",
                _UNSUPPORTED_BASES,
            )
        ]
    basis_types = _to_list(options.get("bs", "cr"))
    return [
        validate_choice(basis_type, SPLINE_BUILDERS, "spline basis of t2()", _UNSUPPORTED_BASES)
        for basis_type in basis_types
    ]


def _broadcast_option(name: str, value: Any, count: int) -> list[Any]:
    values = _to_list(value)
    if len(values) not in (1, count):
        raise ArgumentError(f"{name} needs one value, or one for each of the {count} margins.")
    return values * (count // len(values))


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else np.ravel(np.array(value, dtype=object)).tolist()


def _validate_xt(xt: Any) -> dict[str, Any]:
    if xt is not None and not isinstance(xt, Mapping):
        raise ArgumentError(f"xt must be a named list; got {type(xt).__name__}.")
    return dict(xt or {})


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and bool(np.isnan(value)))

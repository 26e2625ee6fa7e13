"""y | mi() and y | mi(sdy): latent values of a response, which other formulas read as mi(y)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, Mask, StanData
from formulastan.design.expressions import Expression
from formulastan.design.frames import reject_rows
from formulastan.design.levels import format_level
from formulastan.design.model_frame import ModelFrame, compute_subset_indices
from formulastan.errors import FormulaError, UnsupportedError
from formulastan.families.response_spec import ResponseSpec
from formulastan.families.responses.bounded import BoundedResponse
from formulastan.formula.syntax import Call, Name, drop_null_argument, find_names
from formulastan.intervals import REAL, Interval
from formulastan.terms.effects import Effect
from formulastan.terms.latent import LatentRowValues, Measurements, reject_invalid_errors
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.protocols import ImputedResponse
from formulastan.terms.sizes import Size
from formulastan.terms.term import Term
from formulastan.terms.unconstrained_variable import UnconstrainedVariable

_FINITE_DIFFERENCE_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class _LatentResponse(LatentRowValues):
    """The response with its latent values, as its own likelihood reads it."""

    @property
    def dpar(self) -> str:
        return "y" + self.model_parameter.resp_suffix * self.model_parameter.is_qualified


@dataclass(frozen=True, eq=False)
class ImputationTerm(ImputedResponse):
    """The missing values of a response, or all its true values if it has measurement error."""

    template = "terms/imputed.stan.jinja"
    has_training_state = True
    model_parameter: ModelParameter
    """The response's main parameter."""
    response_spec: ResponseSpec
    row_mask: Mask
    """The training rows that the response's model applies to."""
    y: Array
    """The response on those rows, with NaN where it is missing."""
    error_sds: Array | None
    lower: Array
    upper: Array
    dependent_parameters: tuple[ModelParameter, ...] = ()

    @classmethod
    def build(
        cls, parameter: ModelParameter, response_spec: ResponseSpec, frame: pd.DataFrame
    ) -> Self:
        if cens_call := response_spec.additions.get("cens"):
            raise UnsupportedError("mi() is not supported together with cens().", cens_call.span)
        arrays = response_spec.build_arrays(frame, ["y", "sdy", "weights", "lb", "ub"])
        row_mask = response_spec.compute_subset_mask(frame)
        support = (
            response_spec.response.interval
            if isinstance(response_spec.response, BoundedResponse)
            else REAL
        )
        lower = np.maximum(arrays.get("lb", np.full(len(frame), -np.inf)), support.lower)
        upper = np.minimum(arrays.get("ub", np.full(len(frame), np.inf)), support.upper)
        y, error_sds = arrays["y"], arrays.get("sdy")
        if "weights" in arrays:
            is_unweighted = row_mask & np.isnan(y) & (arrays["weights"] == 0)
            reject_rows(
                frame, is_unweighted, arrays["weights"], "A missing response needs a weight above 0"
            )
        if error_sds is not None:
            is_invalid = row_mask & ~np.isnan(y) & ~(error_sds > 0)
            reject_invalid_errors(response_spec.expressions["sdy"], is_invalid, error_sds, frame)
            error_sds = error_sds[row_mask]
        return cls(
            parameter,
            response_spec,
            row_mask,
            y[row_mask],
            error_sds,
            lower[row_mask],
            upper[row_mask],
        )

    @property
    def model_parameters(self) -> tuple[ModelParameter, ...]:
        return (self.model_parameter, *self.dependent_parameters)

    @property
    def marginalizable_rows(self) -> Mask | None:
        """None with weights: the weighted density of a missing value does not integrate to 1."""
        is_read = (
            self.dependent_parameters
            or self.error_sds is not None
            or "weights" in self.response_spec.additions
        )
        return None if is_read or not self.labels else self.is_sampled

    @property
    def suffix(self) -> str:
        return self.model_parameter.resp_suffix

    @cached_property
    def is_sampled(self) -> Mask:
        return np.isnan(self.y) | (self.error_sds is not None)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        stem = self.model_parameter.format_response_label("Ymi" if self.error_sds is None else "Yl")
        return tuple(f"{stem}[{row + 1}]" for row in np.flatnonzero(self.is_sampled))

    @property
    def bounds(self) -> dict[str, Array]:
        bounds = {"lower": self.lower[self.is_sampled], "upper": self.upper[self.is_sampled]}
        return {name: bound for name, bound in bounds.items() if np.isfinite(bound).any()}

    @property
    def has_missing(self) -> bool:
        return bool(np.isnan(self.y).any())

    def get_stan_data(self) -> StanData:
        is_observed = ~np.isnan(self.y)
        data: StanData = {
            "Nmi": len(self.labels),
            "Nobs": int(is_observed.sum()),
            "Yobs": self.y[is_observed],
        }
        data |= {f"{name}_Ymi": bound for name, bound in self.bounds.items()}
        if self.error_sds is not None:
            data |= {
                "Jobs": np.flatnonzero(is_observed) + 1,
                "noise_Y": self.error_sds[is_observed],
            }
        return {name + self.suffix: value for name, value in data.items()}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        """Initialize at each measurement with its error sd, or at the median with the sample sd."""
        if not self.labels:
            return []
        is_sampled, sds = self.is_sampled, np.full(len(self.y), np.nanstd(self.y) or 1.0)
        if self.error_sds is not None:
            sds = np.where(np.isnan(self.y), sds, np.minimum(sds, self.error_sds))
        supports = [*map(Interval, self.lower[is_sampled], self.upper[is_sampled], strict=False)]
        values = [
            *map(
                Interval.get_interior_point,
                supports,
                self._initial_values[is_sampled],
                strict=False,
            )
        ]
        unconstrained = np.array(
            [*map(Interval.unconstrain, supports, values, strict=False)], dtype=float
        )

        def constrain(point: Array) -> Array:
            return np.array([*map(Interval.constrain, supports, point, strict=False)], dtype=float)

        sds = sds[is_sampled]
        if self.bounds:  # Convert to the unconstrained scale, where an sd of 1 is already wide.
            slopes = (
                np.abs(constrain(unconstrained + _FINITE_DIFFERENCE_STEP) - values)
                / _FINITE_DIFFERENCE_STEP
            )
            sds = np.minimum(sds / slopes, 1)
        return [UnconstrainedVariable(f"Ymi{self.suffix}", unconstrained, sds, constrain)]

    def get_outputs(self) -> list[OutputVariable]:
        return [OutputVariable(f"Ymi{self.suffix}", self.labels, ParameterClass.LATENT)] * bool(
            self.labels
        )

    def get_response_effects(self) -> list[Effect]:
        if not self.labels:
            return []
        subset_indices = compute_subset_indices(self.row_mask)
        return [
            _LatentResponse(
                **vars(
                    self.build_latent_values(
                        self.model_parameter, f"Jl{self.suffix}", subset_indices
                    )
                )
            )
        ]

    def build_latent_values(
        self, parameter: ModelParameter, column: str, row_indices: Indices
    ) -> LatentRowValues:
        """Build its values at `row_indices`, which index the rows in `row_mask`."""
        order, suffix = np.argsort(~self.is_sampled, kind="stable"), self.suffix
        size = (
            Size.from_variables(f"Nmi{suffix}", f"Nobs{suffix}")
            if self.error_sds is None
            else Size.from_variables(f"Nmi{suffix}")
        )
        columns = {column: np.argsort(order)[row_indices] + 1}
        return LatentRowValues(
            parameter, f"Yl{suffix}", self.labels, size, columns, self._initial_values[order]
        )

    @property
    def _initial_values(self) -> Array:
        return np.where(np.isnan(self.y), np.nanmedian(self.y), self.y)


@dataclass(frozen=True, eq=False)
class ImputedPredictor:
    """mi(x), or mi(x, idx), which reads x from the row whose index() equals idx."""

    is_integer = False
    number: int
    target: ImputationTerm
    idx: Expression | None
    row_indices: Indices
    """For each training row, the index of the row that it reads among the rows of `target`."""

    @property
    def plot_columns(self) -> list[Name]:
        return self.target.response_spec.list_columns(["y"])

    def get_data_columns(self) -> list[Name]:
        target_columns = self.target.response_spec.list_columns(
            ["y", "sdy", *["index"] * bool(self.idx)]
        )
        return target_columns + find_names(self.idx.frozen_node) if self.idx else target_columns

    def build_effect(self, parameter: ModelParameter, frame: pd.DataFrame) -> Effect:
        latent = self.target.build_latent_values(parameter, f"Jmi_{self.number}", self.row_indices)
        return replace(latent, get_measurements=partial(self._get_measurements, frame))

    def _get_measurements(self, frame: pd.DataFrame) -> Measurements:
        arrays = self.target.response_spec.build_arrays(frame, ["y", "sdy"])
        all_rows = np.ones(len(frame), dtype=bool)
        row_indices = np.arange(len(frame))
        # If the index is constant, as in a plot's grid, each row reads its own value.
        if (
            self.idx
            and len(set(self.target.response_spec.build_arrays(frame, ["index"])["index"])) > 1
        ):
            row_indices = _match_index(self.idx, self.target, frame, all_rows, all_rows)
        return Measurements(
            arrays["y"][row_indices],
            arrays.get("sdy", np.zeros(len(frame)))[row_indices],
            row_indices,
        )


def _match_index(
    idx: Expression,
    target: ImputationTerm,
    frame: pd.DataFrame,
    reader_mask: Mask,
    target_mask: Mask,
) -> Indices:
    """Return, for each row in `reader_mask`, the index of its `idx` within `target_mask`."""
    index = target.response_spec.expressions["index"]
    keys = pd.Index([*map(format_level, index.evaluate(frame[target_mask]))], dtype=object)
    problem = f"The index {str(index)!r} must differ between rows"
    reject_rows(frame[target_mask], keys.duplicated(), keys, problem, index.source_node.span)
    requested_keys = [*map(format_level, idx.evaluate(frame[reader_mask]))]
    row_indices = np.zeros(len(frame), dtype=np.intp)
    row_indices[reader_mask] = matches = keys.get_indexer(requested_keys)
    problem = f"{str(idx)!r} must be among the values of the index {str(index)!r}"
    hint = "In new data, the row that is referred to must have no missing value."
    reject_rows(
        frame[reader_mask], matches < 0, requested_keys, problem, idx.source_node.span, hint
    )
    return row_indices


@dataclass
class ImputationBuilder:
    """Resolves each mi() call to the response that it reads."""

    model_frame: ModelFrame
    response_specs: Mapping[ModelParameter, ResponseSpec]
    """Keyed by each response's main parameter."""
    imputation_terms: dict[ModelParameter, ImputationTerm] = field(init=False)
    predictor_count: int = 0

    def __post_init__(self) -> None:
        self.imputation_terms = {
            parameter: ImputationTerm.build(parameter, response_spec, self.model_frame.frame)
            for parameter, response_spec in self.response_specs.items()
            if "mi" in response_spec.additions
        }

    def build_predictor(
        self, parameter: ModelParameter, call: Call, coefficient: str
    ) -> ImputedPredictor:
        arguments, frame = call.bind("x", "idx"), self.model_frame.frame
        other_terms = (
            term
            for term in self.imputation_terms.values()
            if term.model_parameter.resp != parameter.resp
        )
        x = arguments["x"]
        target = next(
            (term for term in other_terms if term.response_spec.expressions["y"].source_node == x),
            None,
        )
        if target is None:
            hint = f"Add bf('{x} | mi() ~ ...') to the model."
            raise FormulaError(
                f"mi({x}) needs another formula for {x}, with mi().", call.span, hint
            )
        self.imputation_terms[target.model_parameter] = replace(
            target, dependent_parameters=(*target.dependent_parameters, parameter)
        )
        response_spec = next(
            candidate
            for main_parameter, candidate in self.response_specs.items()
            if main_parameter.resp == parameter.resp
        )
        reader_mask = response_spec.compute_subset_mask(frame)
        idx_node = drop_null_argument(arguments.get("idx"))
        idx = Expression.build(idx_node, frame) if idx_node else None
        self.predictor_count += 1
        if idx and "index" not in target.response_spec.expressions:
            raise FormulaError(f"{call} needs index() in the formula for {x}.", call.span)
        if idx:
            return ImputedPredictor(
                self.predictor_count,
                target,
                idx,
                _match_index(idx, target, frame, reader_mask, target.row_mask),
            )
        if np.any(reader_mask & ~target.row_mask):
            hint = "Specify the rows with mi(x, idx = ...) and index()."
            raise FormulaError(f"{call} reads rows outside the subset() of {x}.", call.span, hint)
        return ImputedPredictor(
            self.predictor_count, target, None, compute_subset_indices(target.row_mask)
        )

    def get_terms(self) -> list[Term]:
        return list(self.imputation_terms.values())

"""The Cox model: the hazard is `mu` times a baseline, which is a weighted mean of M-splines."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy.interpolate import BSpline

from formulastan.arrays import Array
from formulastan.design.expressions import evaluate_option
from formulastan.design.levels import as_factor, check_level_count
from formulastan.errors import ArgumentError, DataError, error_context, suggest_name
from formulastan.families.additions import bind_bhaz_arguments
from formulastan.families.algebra import build_expression
from formulastan.families.family import AuxiliaryParameter, Family
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.likelihoods.univariate import (
    Arrays,
    Branch,
    LikelihoodWrapper,
    Univariate,
)
from formulastan.families.response_spec import ResponseSpec
from formulastan.formula.syntax import Call, Name, Node
from formulastan.intervals import POSITIVE, Interval
from formulastan.validation import validate_bool, validate_integer

_QUANTILE_GRID_SIZE = 4_000


@dataclass(frozen=True)
class MSplineBasis:
    """An M-spline basis. Each function integrates to 1 between the boundary knots.

    Beyond the last knot, each function is constant.
    """

    knots: tuple[float, ...]
    degree: int
    has_intercept: bool

    @classmethod
    def from_times(cls, y: Array, arguments: dict[str, Node]) -> Self:
        degree = validate_integer(
            "degree", evaluate_option(arguments, "degree", 3), minimum=0, maximum=10
        )
        has_intercept = validate_bool("intercept", evaluate_option(arguments, "intercept", True))
        df = validate_integer(
            "df",
            evaluate_option(arguments, "df", 5),
            minimum=max(degree + has_intercept, 1),
            maximum=100,
        )
        margin = np.ptp(y) / 50
        boundary_knots = evaluate_option(
            arguments, "Boundary.knots", [max(y.min() - margin, 0), y.max() + margin]
        )
        probabilities = np.linspace(0, 1, df - degree - has_intercept + 2)[1:-1]
        knots = np.hstack(
            [
                np.min(boundary_knots),
                evaluate_option(arguments, "knots", np.quantile(y, probabilities)),
                np.max(boundary_knots),
            ]
        )
        if (np.diff(knots) <= 0).any() or knots[0] > y.min():
            message = (
                "bhaz(): the knots must increase, starting at or before the first time, "
                f"{y.min():g}; got {np.round(knots, 6).tolist()}."
            )
            raise ArgumentError(message, hint="Give bhaz() a smaller df, or other knots.")
        return cls(tuple(knots.tolist()), degree, has_intercept)

    def __len__(self) -> int:
        return len(self.knots) - 2 + self.degree + self.has_intercept

    def evaluate(self, time: Array) -> Array:
        """Evaluate the basis at `time`. The result has shape (*time.shape, basis_count)."""
        first, *_, last = self.knots
        return np.asarray(self._basis(np.clip(time, first, last)) * (time >= first)[..., None])

    def integrate(self, time: Array) -> Array:
        """Integrate the basis up to `time`. The result has shape (*time.shape, basis_count)."""
        first, *_, last = self.knots
        extrapolated = np.clip(time - last, 0, 1e300)[..., None] * self._basis(last)
        return np.asarray(self._basis.antiderivative()(np.clip(time, first, last)) + extrapolated)

    @cached_property
    def _basis(self) -> BSpline:
        knots, order = np.pad(self.knots, self.degree, "edge"), self.degree + 1
        heights = np.diag(order / (knots[order:] - knots[:-order]))
        return BSpline(knots, heights[:, (not self.has_intercept) :], self.degree)


@dataclass(frozen=True)
class CoxLikelihood(Univariate):
    """The proportional hazards likelihood."""

    splines: MSplineBasis = MSplineBasis((0, 1), 3, True)
    strata: tuple[str, ...] = ()
    """The levels of `bhaz(gr = )`. Each has its own simplex of spline weights."""

    @property
    def simplex_names(self) -> dict[str, str]:
        """The variable name of each stratum's simplex."""
        return {stratum: f"sbhaz{k}" for k, stratum in enumerate(self.strata, start=1)} or {
            "": "sbhaz"
        }

    @property
    def dependencies(self) -> tuple[str, ...]:
        return "mu", *(["bhaz"] if self.strata else [])

    @property
    def is_discrete(self) -> bool:
        return False

    @property
    def support(self) -> Interval:
        return POSITIVE

    @property
    def domain_guard(self) -> Node:
        return build_expression("not_negative(mu)")

    def build_branches(self, arrays: Arrays) -> list[Branch]:
        return [Branch(build_expression("log(hazard(y)) + log(mu) - cumulative(y) * mu"))]

    def build_log_tails(self, point: Node) -> tuple[Node, Node]:
        log_ccdf = build_expression("-cumulative(point) * mu", point=point)
        return build_expression("log1m_exp(log_ccdf)", log_ccdf=log_ccdf), log_ccdf

    def finalize_branch(self, branch: Branch, arrays: Arrays) -> list[Branch]:
        """Replace calls of the baseline hazard by a basis matrix times each stratum's weights."""
        times, columns = {**arrays, **branch.columns}, {}

        def substitute_basis(node: Node, weights: Name) -> Node:
            match node:
                case Call("hazard" | "cumulative" as kind, (Name(time),)):
                    evaluate = self.splines.evaluate if kind == "hazard" else self.splines.integrate
                    basis = evaluate(np.atleast_1d(times[time]))
                    columns[name := f"{kind}_{time}"] = basis
                    return Call("multiply", (Name(name), weights))
                case Call():
                    return node.with_children(
                        [substitute_basis(child, weights) for child in node.children]
                    )
            return node

        branches = []
        for name, row_mask in self._iter_strata(arrays):
            stratum_branch = replace(
                branch, log_density=substitute_basis(branch.log_density, Name(name))
            )
            branches.append(
                stratum_branch.restrict(
                    row_mask, name.replace("sbhaz", "stratum") * bool(self.strata), **columns
                )
            )
        return branches

    def compute_quantile(self, context: EvaluationContext, z_score: Any) -> Array:
        """Invert the cumulative hazard by interpolation on a fine grid."""
        cumulative_hazard = np.atleast_2d(
            -special.log_ndtr(-z_score) / context.evaluate(Name("mu"))
        )
        knot_positions = np.linspace(0, len(self.splines.knots) - 1, _QUANTILE_GRID_SIZE)
        grid = np.interp(knot_positions, range(len(self.splines.knots)), self.splines.knots)
        basis, final_hazard = self.splines.integrate(grid), self.splines.evaluate(grid[-1:])
        result = np.zeros(cumulative_hazard.shape)
        for name, row_mask in self._iter_strata(context.arrays):
            weights = context.arrays[name]
            by_draw = zip(np.moveaxis(cumulative_hazard, -2, 0), weights, strict=True)
            interpolated = np.stack([np.interp(x, basis @ w, grid) for x, w in by_draw], axis=-2)
            extrapolated = np.maximum(cumulative_hazard - 1, 0) / (weights @ final_hazard.T)
            result = np.where(row_mask, interpolated + extrapolated, result)
        return result

    def _iter_strata(self, arrays: Arrays) -> Iterator[tuple[str, Any]]:
        """Yield the name of each stratum's simplex and the mask of its rows."""
        if self.strata and (unknown := sorted({*arrays["bhaz"]} - {*self.strata})):
            message = f"The model has no baseline hazard for the group {unknown[0]!r}."
            raise DataError(message, hint=suggest_name(unknown[0], self.strata))
        for stratum, name in self.simplex_names.items():
            yield name, arrays["bhaz"] == stratum if self.strata else True


class CoxFamily(Family):
    """The `cox` family, whose spline basis and strata depend on the data."""

    def bind_data(self, response_spec: ResponseSpec, frame: pd.DataFrame) -> Family:
        call, groups = response_spec.additions.get("bhaz"), response_spec.expressions.get("bhaz")
        with error_context(call.span if call else None):
            splines = MSplineBasis.from_times(
                response_spec.build_arrays(frame, ["y"])["y"], bind_bhaz_arguments(call)
            )
        if groups:
            check_level_count(groups.evaluate(frame), groups.source_node)
        cox = CoxLikelihood(
            splines, tuple(as_factor(groups.evaluate(frame)).categories) if groups else ()
        )
        auxiliaries = []
        for stratum, name in cox.simplex_names.items():
            prefix = f"{stratum}," * bool(cox.strata)
            labels = tuple(f"sbhaz[{prefix}{k + 1}]" for k in range(len(splines)))
            auxiliaries.append(
                AuxiliaryParameter(
                    name, "simplex", len(splines), "sbhaz", "dirichlet(1)", labels, stratum
                )
            )
        return replace(self, likelihood=cox, auxiliaries=tuple(auxiliaries))


def get_baseline_splines(family: Family) -> MSplineBasis | None:
    """Return the basis of the baseline hazard, or None if `family` is not `cox`."""
    likelihood = family.likelihood
    while isinstance(likelihood, LikelihoodWrapper):
        likelihood = likelihood.base
    return likelihood.splines if isinstance(likelihood, CoxLikelihood) else None


def check_baseline_covers(family: Family, times: Array) -> None:
    """Raise if a time precedes the first knot of the baseline hazard, which is zero there."""
    splines = get_baseline_splines(family)
    if splines and times.min() < splines.knots[0]:
        raise DataError(
            f"The time {times.min():g} precedes the baseline hazard's first knot, "
            f"{splines.knots[0]:g}.",
            hint="Give bhaz() Boundary.knots that cover every data set.",
        )

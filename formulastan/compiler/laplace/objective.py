"""A factor of the log likelihood as a function of the vector of all coefficients."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, combinations_with_replacement, product
from typing import Any

import numpy as np

from formulastan.arrays import Array, Indices
from formulastan.compiler.ir.submodels import FactorData
from formulastan.compiler.laplace.finite_differences import (
    compute_axis_differences,
    compute_finite_differences,
    make_positive_semidefinite,
)
from formulastan.compiler.laplace.gradient_hessian import GaussianApproximation, GradientHessian
from formulastan.compiler.laplace.linear_predictor import LinearMap
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.likelihoods.structure import (
    HasCorrelatedResiduals,
    HasLogits,
    SoftmaxDerivatives,
)
from formulastan.terms.effects import LinearEffect

_DIFFERENCE_STEP = 3e-4
_MAX_PREDICTOR_SD = 2.0
_SD_DRAW_COUNT = 16
_SEPARATION_DISTANCE = 10.0
# With more predictors than this, the number of sigma points stays constant, and a likelihood's
# closed forms replace the cross differences.
_MAX_SIGMA_POINT_PAIRS = 4
_MAX_PAIRED_PREDICTORS = 8  # The cost of cross derivatives is cubic in the number of predictors.

Point = dict[str, Any]
"""The values that the likelihood reads. The key "linear" has each predictor's linear part."""

Slopes = dict[str, dict[int, Any]]
"""For each linear part, the derivative of each predictor (by index) with respect to it, by row."""


@dataclass
class _PredictorScale:
    unit: float = 1.0
    """The distance at which the second difference of a typical row's log density is 1."""
    sd: Any = 0.0
    """Each row's posterior standard deviation."""


class LikelihoodObjective:
    """The log likelihood, averaged over the posterior uncertainty of each row's predictors.

    Without the averaging, the scales would overfit. A non-linear formula is linearized around the
    current point, as in the Gauss-Newton method.
    """

    def __init__(self, factor: FactorData, plan: WhiteningPlan) -> None:
        self.factor = factor
        self.linear_maps = {dpar: LinearMap(factor, dpar, plan) for dpar in factor.links}
        self.nonlinear_effects = [
            effect for effect in factor.effects if not isinstance(effect, LinearEffect)
        ]
        thresholds = factor.thresholds
        sources = (
            plan.indices[name]
            for threshold_input in thresholds
            for name in threshold_input.parameter_names
        )
        self.threshold_indices: Indices = np.concatenate([np.arange(0), *sources])
        self.threshold_matrix = thresholds[0].transform_matrix if thresholds else np.empty((0, 0))
        """Maps the coefficients at `threshold_indices` to the thresholds."""
        dependencies = [dpar for dpar in factor.links if dpar in factor.likelihood.dependencies]
        dependencies.sort(
            key=lambda dpar: (
                dpar not in [threshold_input.model_parameter.name for threshold_input in thresholds]
            )
        )
        self.predictors = {dpar: _PredictorScale() for dpar in dependencies}

    def build_point(self, coefficients: Array, scalars: Mapping[str, Any]) -> Point:
        """Evaluate the predictors at `coefficients`. `scalars` has the other Stan variables."""
        inputs = (stan_input for stan_input in self.factor.inputs if not stan_input.is_thresholds)
        point = {stan_input.name: scalars[stan_input.variable] for stan_input in inputs}
        if len(self.threshold_indices):
            point["thresholds"] = self.threshold_matrix @ coefficients[self.threshold_indices]
        linear = {
            dpar: linear_map.multiply(coefficients) + linear_map.offset
            for dpar, linear_map in self.linear_maps.items()
        }
        return self._compute_predictors(point | {"linear": linear})

    @property
    def row_weights(self) -> Array:
        return np.asarray(self.factor.arrays.get("weights", np.ones(len(self.factor))))

    def compute_pointwise(self, point: Point) -> Array:
        context = self._build_context(point)
        return self.factor.likelihood.compute_weighted_log_density(context).ravel()

    def compute_residual_scatter(self, point: Point) -> Array:
        """Average the scatter matrix of the standardized residuals over the sigma points."""
        likelihood = self.factor.likelihood
        assert isinstance(likelihood, HasCorrelatedResiduals)
        contexts = map(self._build_context, self._iter_sigma_points(point))
        scatters = list(map(likelihood.compute_residual_scatter, contexts))
        return np.asarray(np.mean(scatters, axis=0))

    def compute_total(self, point: Point) -> float:
        return float(self._average_over_sigma_points(self.compute_pointwise, point).sum())

    def compute_total_at(self, point: Point, variable: str, value: float) -> float:
        """Compute the total with `variable` set to `value`, or 0 if this factor lacks it."""
        changed = {
            stan_input.name: value
            for stan_input in self.factor.inputs
            if stan_input.variable == variable
        }
        return self.compute_total(self._compute_predictors(point | changed)) if changed else 0.0

    def add_derivatives(self, derivatives: GradientHessian, point: Point) -> None:
        if not self.predictors:
            return
        slopes = self._compute_slopes(point)
        if softmax := self._differentiate_logits(point):
            self._add_softmax_derivatives(derivatives, slopes, point, softmax.trials)
        elif (correlations := self._compute_curvature_correlations(point)) is not None:
            gradients, diagonal = self._average_over_sigma_points(
                partial(self._compute_differences, compute_axis_differences), point
            )
            self._add_gradient(derivatives, slopes, gradients)
            scaled_slopes = _scale_slopes(slopes, np.sqrt(np.maximum(diagonal, 0)))
            self._add_curvature(derivatives, scaled_slopes, correlations[..., None])
        else:
            row_derivatives = self._average_over_sigma_points(self._compute_row_derivatives, point)
            curvatures = make_positive_semidefinite(row_derivatives[1:], len(self.predictors))
            self._add_gradient(derivatives, slopes, row_derivatives[0])
            self._add_curvature(derivatives, slopes, curvatures)

    def add_least_squares(self, derivatives: GradientHessian, targets: Mapping[str, Any]) -> None:
        """Add a least-squares fit of the thresholds and the linear predictors to `targets`."""
        ones, nonlinear = (
            np.ones(len(self.factor)),
            {effect.dpar for effect in self.nonlinear_effects},
        )
        values = [targets[dpar] - self.linear_maps[dpar].offset for dpar in self.predictors]
        values += [value * ones for value in targets.get("thresholds", [])]
        slopes = {dpar: {k: 1.0} for k, dpar in enumerate(self.predictors) if dpar not in nonlinear}
        self._add_gradient(derivatives, slopes, np.array(values))
        identity = np.eye(len(values))[..., None]
        # Only the thresholds' curvature is summed over the last axis, rather than broadcast.
        curvatures = identity * ones if len(self.threshold_indices) else identity
        self._add_curvature(derivatives, slopes, curvatures)

    def calibrate_units(self, point: Point) -> None:
        """Estimate each predictor's `unit`, so that steps adapt to the scale of the response."""
        if softmax := self._differentiate_logits(point):
            variances = softmax.probabilities * (1 - softmax.probabilities)
            curvatures = np.mean(self.row_weights * softmax.trials * variances, axis=1)
            for predictor, curvature in zip(self.predictors.values(), curvatures, strict=True):
                predictor.unit = curvature**-0.5 if curvature > 0 else predictor.unit
            return
        center = self.compute_pointwise(point)
        for dpar, predictor in self.predictors.items():
            step = 1e-3 * max(np.abs(point[dpar]).max(), 1e-3)
            for _ in range(12):
                up, down = (
                    self.compute_pointwise({**point, dpar: point[dpar] + offset})
                    for offset in (step, -step)
                )
                curvature = np.abs(up + down - 2 * center).mean()
                if 1e-6 < curvature < 1e-2:
                    predictor.unit = step / np.sqrt(curvature)
                    break
                step *= 20 if curvature <= 1e-6 else 1 / 20

    def compute_linear_units(self, point: Point) -> Iterator[tuple[str, float]]:
        """Yield each parameter's name with the unit of its linear part."""
        units = [predictor.unit for predictor in self.predictors.values()]
        units += units[:1] * len(self.threshold_matrix)
        for dpar, slopes in self._compute_slopes(point).items():
            curvature = sum(np.mean(np.square(slope / units[k])) for k, slope in slopes.items())
            yield dpar, float(curvature**-0.5) if curvature > 0 else 1.0

    def update_predictor_sds(self, gaussian: GaussianApproximation, point: Point) -> None:
        """Estimate the posterior sd of each row's predictors from draws of `gaussian`."""
        deviations = gaussian.draw_deviations(_SD_DRAW_COUNT)
        shifts = np.zeros((len(self.predictors), len(self.factor), _SD_DRAW_COUNT))
        for dpar, slopes in self._compute_slopes(point).items():
            linear_deviations = self.linear_maps[dpar].multiply(deviations)
            for k, slope in slopes.items():
                if k < len(shifts):
                    shifts[k] += np.reshape(slope, (-1, 1)) * linear_deviations
                else:
                    shifts[0] -= slope * linear_deviations / len(self.threshold_matrix)
        if len(self.threshold_indices):  # Only the distance to the thresholds matters.
            shifts[0] -= (self.threshold_matrix @ deviations[self.threshold_indices]).mean(axis=0)
        for predictor, shift in zip(self.predictors.values(), shifts, strict=True):
            sd = np.sqrt(np.square(shift).mean(axis=1))
            predictor.sd = np.minimum(sd, _MAX_PREDICTOR_SD * predictor.unit)

    def compute_extreme_gains(self, point: Point, indices: Indices) -> Array:
        """Compute the log likelihood gain from a large positive, and negative, shift of each level.

        The result has shape (2, len(indices)).
        """
        gains, center = np.zeros((2, len(indices))), self.compute_pointwise(point)
        for dpar, unit in self.compute_linear_units(point):
            design = self.linear_maps[dpar].sparse[:, indices]
            if design.nnz:
                is_member = design != 0
                typical_values = np.sqrt(
                    (design**2).sum(axis=0) / np.maximum(is_member.sum(axis=0), 1)
                )
                shift = design @ (
                    _SEPARATION_DISTANCE * unit / np.where(typical_values > 0, typical_values, 1)
                )
                for gain, side in zip(gains, (1, -1), strict=True):
                    gain += is_member.T @ (
                        self.compute_pointwise(self._shift_linear_part(point, dpar, side * shift))
                        - center
                    )
        return gains

    def _build_context(self, point: Point) -> EvaluationContext:
        return EvaluationContext({**self.factor.arrays, **point}, self.factor.links)

    def _differentiate_logits(self, point: Point) -> SoftmaxDerivatives | None:
        likelihood, names = self.factor.likelihood, list(self.predictors)
        if len(names) > _MAX_SIGMA_POINT_PAIRS and isinstance(likelihood, HasLogits):
            return likelihood.differentiate_logits(self._build_context(point), names)
        return None

    def _add_softmax_derivatives(
        self, derivatives: GradientHessian, slopes: Slopes, point: Point, trials: Array
    ) -> None:
        """Add each row's curvature as a diagonal matrix minus a matrix of rank 1."""

        def differentiate(sigma_point: Point) -> Array:
            softmax = self._differentiate_logits(sigma_point)
            assert softmax is not None
            return np.array([softmax.gradients, softmax.probabilities])

        gradients, probabilities = self._average_over_sigma_points(differentiate, point)
        self._add_gradient(derivatives, slopes, self.row_weights * gradients)
        weights = self.row_weights * trials
        scaled_slopes = _scale_slopes(slopes, np.sqrt(weights * probabilities))
        self._add_curvature(derivatives, scaled_slopes, np.eye(len(gradients))[..., None])
        if terms := [
            (self._contract_slopes(dpar_slopes, probabilities), self.linear_maps[dpar])
            for dpar, dpar_slopes in slopes.items()
        ]:
            mean_logit = LinearMap.sum_weighted(terms)
            mean_logit.add_curvature(derivatives, -weights, mean_logit)

    def _compute_curvature_correlations(self, point: Point) -> Array | None:
        """Compute the correlations of a row's curvature, or None to use cross differences."""
        likelihood, names = self.factor.likelihood, list(self.predictors)
        if len(names) <= _MAX_SIGMA_POINT_PAIRS or len(self.threshold_indices):
            return None
        if isinstance(likelihood, HasCorrelatedResiduals):
            return likelihood.compute_curvature_correlations(self._build_context(point), names)
        return np.eye(len(names)) if len(names) > _MAX_PAIRED_PREDICTORS else None

    def _compute_predictors(self, point: Point) -> Point:
        """Add each predictor to `point`: its linear part plus its non-linear effects."""
        point = dict(point)
        values = EvaluationContext(point, self.factor.links)
        for dpar, linear in point["linear"].items():
            nonlinear = (
                effect.predict(None, values)
                for effect in self.nonlinear_effects
                if effect.dpar == dpar
            )
            point[dpar] = sum(nonlinear, linear)
        return point

    def _shift_linear_part(self, point: Point, dpar: str, offset: Any) -> Point:
        linear = point["linear"]
        return self._compute_predictors(point | {"linear": linear | {dpar: linear[dpar] + offset}})

    def _compute_slopes(self, point: Point) -> Slopes:
        # A category-specific effect is equivalent to shifting its threshold the opposite way.
        slopes: Slopes = {
            dpar: {len(self.predictors) + model_parameter.threshold_number - 1: -1.0}
            for dpar, model_parameter in self.factor.model_parameters.items()
            if model_parameter.threshold_number
        }
        sources = [
            dpar
            for dpar, linear_map in self.linear_maps.items()
            if not linear_map.is_empty and dpar not in slopes
        ]
        if not self.nonlinear_effects:
            return slopes | {dpar: {list(self.predictors).index(dpar): 1.0} for dpar in sources}
        for source in sources:
            step = 1e-6 * max(np.abs(point[source]).max(), 1e-3)
            up, down = (self._shift_linear_part(point, source, offset) for offset in (step, -step))
            changes = enumerate((up[dpar] - down[dpar]) / (2 * step) for dpar in self.predictors)
            slopes[source] = {k: change for k, change in changes if change.any()}
        return slopes

    def _contract_slopes(self, dpar_slopes: dict[int, Any], values: Array) -> Array:
        """Sum the products of the slopes and the per-row `values` of their predictors."""
        products = (slope * values[k] for k, slope in dpar_slopes.items())
        return np.asarray(sum(products, np.zeros(len(self.factor))))

    def _add_gradient(self, derivatives: GradientHessian, slopes: Slopes, gradients: Array) -> None:
        """Accumulate the `gradients` by row, in the predictors and then in the thresholds."""
        for dpar, dpar_slopes in slopes.items():
            by_row = self._contract_slopes(dpar_slopes, gradients)
            derivatives.gradient += self.linear_maps[dpar].multiply_transposed(by_row)
        if len(self.threshold_indices):
            derivatives.gradient[self.threshold_indices] += (
                gradients[len(self.predictors) :].sum(axis=-1) @ self.threshold_matrix
            )

    def _add_curvature(
        self, derivatives: GradientHessian, slopes: Slopes, curvatures: Array
    ) -> None:
        """Accumulate the `curvatures` by row, in the predictors and then in the thresholds."""
        predictor_count, zeros = len(self.predictors), np.zeros(len(self.factor))
        is_coupled = curvatures.any(axis=-1)
        for dpar, dpar_slopes in slopes.items():
            if len(self.threshold_indices) and dpar_slopes:
                cross_curvature = np.sum(
                    [slope * curvatures[k, predictor_count:] for k, slope in dpar_slopes.items()],
                    axis=0,
                )
                cross_curvature = self.linear_maps[dpar].multiply_transposed(
                    cross_curvature.T @ self.threshold_matrix
                )
                derivatives.add_off_diagonal_block(self.threshold_indices, cross_curvature)
        for first, second in combinations_with_replacement(slopes, 2):
            products = [
                a * b * curvatures[i, j]
                for i, a in slopes[first].items()
                for j, b in slopes[second].items()
                if is_coupled[i, j]
            ]
            if products and (weights := sum(products, zeros)).any():
                self.linear_maps[first].add_curvature(
                    derivatives, weights, self.linear_maps[second]
                )
        if len(self.threshold_indices):
            threshold_curvature = curvatures[predictor_count:, predictor_count:].sum(axis=-1)
            derivatives.add_diagonal_block(
                self.threshold_indices,
                self.threshold_matrix.T @ threshold_curvature @ self.threshold_matrix,
            )

    @cached_property
    def _sigma_point_signs(self) -> Array:
        """Random signs of shape (pair_count, predictor_count, row_count), equal in every run."""
        shape = _MAX_SIGMA_POINT_PAIRS, len(self.predictors), len(self.factor)
        return np.asarray(2 * np.random.default_rng(0).integers(2, size=shape, dtype=np.int8) - 1)

    def _iter_sigma_points(self, point: Point) -> Iterator[Point]:
        """Yield antithetic pairs of points that match each predictor's mean and variance.

        With few predictors, a pair shifts one of them. With many, it shifts all of them, by signs
        that differ between rows, so that the spurious covariances cancel in the sum over rows.
        """
        if not self.predictors:
            yield point
        elif len(self.predictors) <= _MAX_SIGMA_POINT_PAIRS:
            radius = np.sqrt(len(self.predictors))
            for (dpar, predictor), side in product(self.predictors.items(), (-1, 1)):
                yield {**point, dpar: point[dpar] + side * radius * predictor.sd}
        else:
            for signs, side in product(self._sigma_point_signs, (-1, 1)):
                yield point | {
                    dpar: point[dpar] + side * sign * predictor.sd
                    for sign, (dpar, predictor) in zip(signs, self.predictors.items(), strict=True)
                }

    def _average_over_sigma_points(self, function: Callable[[Point], Array], point: Point) -> Array:
        """Average `function`, whose last axis is the rows, over the sigma points of `point`."""
        point_count = 2 * min(len(self.predictors), _MAX_SIGMA_POINT_PAIRS) or 1
        average = sum(map(function, self._iter_sigma_points(point)), np.zeros(1)) / point_count
        if not (is_finite := np.isfinite(average)).all():
            average = np.where(
                is_finite.reshape(-1, is_finite.shape[-1]).all(0), average, function(point)
            )
        return np.asarray(average)

    def _compute_row_derivatives(self, point: Point) -> Array:
        predictor_count, threshold_count = len(self.predictors), len(self.threshold_matrix)
        # With thresholds, cross derivatives are taken only among them and the first predictor.
        paired = (
            [0, *range(predictor_count, predictor_count + threshold_count)]
            if threshold_count
            else range(predictor_count)
        )
        return self._compute_differences(
            partial(compute_finite_differences, pairs=combinations(paired, 2)), point
        )

    def _compute_differences(
        self, differentiate: Callable[[Callable[[Array], Array], Array], Array], point: Point
    ) -> Array:
        """Call `differentiate` on the log density as a function of offsets, and on their steps."""
        predictor_count, threshold_count = len(self.predictors), len(self.threshold_matrix)
        steps = [_DIFFERENCE_STEP * predictor.unit for predictor in self.predictors.values()]
        if threshold_count > 1:
            min_gap = np.abs(np.diff(point["thresholds"])).min()
            steps[0] = np.clip(min_gap / 20, steps[0] / 100, steps[0])

        def evaluate_shifted(offset: Array) -> Array:
            changed = {
                dpar: point[dpar] + offset[k] for k, dpar in enumerate(self.predictors) if offset[k]
            }
            thresholds = (
                {"thresholds": point["thresholds"] + offset[predictor_count:]}
                if threshold_count
                else {}
            )
            return self.compute_pointwise(point | changed | thresholds)

        return differentiate(evaluate_shifted, np.array(steps + steps[:1] * threshold_count))


def _scale_slopes(slopes: Slopes, factors: Array) -> Slopes:
    """Multiply each slope by the per-row factor of its predictor."""
    return {
        dpar: {k: slope * factors[k] for k, slope in dpar_slopes.items()}
        for dpar, dpar_slopes in slopes.items()
    }

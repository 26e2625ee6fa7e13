"""Find a posterior mode: penalized Newton steps for the coefficients, alternating with scales."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from formulastan.arrays import Array, Mask
from formulastan.compiler.ir.submodels import FactorData, IndependentSubmodel
from formulastan.compiler.laplace.coefficient_priors import CoefficientPriors
from formulastan.compiler.laplace.gradient_hessian import GaussianApproximation, GradientHessian
from formulastan.compiler.laplace.objective import LikelihoodObjective, Point
from formulastan.compiler.laplace.plan import WhiteningPlan
from formulastan.compiler.laplace.scalar_estimates import (
    CorrelationEstimate,
    ScalarEstimate,
    stack_estimates,
)
from formulastan.compiler.laplace.scales import ScaleEstimate, build_scale_estimates
from formulastan.compiler.reparam.basic import Estimate
from formulastan.compiler.reparam.whitening_blocks import CoefficientVector
from formulastan.model import Model
from formulastan.priors.prior import Prior
from formulastan.terms.model_parameter import ModelParameter

_MAX_ITERATIONS = 40
_PINNING_PRECISION = 1e30
_CONVERGENCE_TOLERANCE = 0.15  # In posterior standard deviations.


@dataclass(frozen=True, eq=False)
class LaplaceApproximation:
    """The coefficients' mode, the Gaussian around it, and the estimates of all parameters."""

    coefficients: Array
    gaussian: GaussianApproximation
    estimates: dict[str, Estimate]
    scales: list[ScaleEstimate]


class ModeFinder:
    """Alternates Newton steps on the coefficients, the group-level scales and the scalars."""

    def __init__(self, model: Model, submodel: IndependentSubmodel, plan: WhiteningPlan) -> None:
        self.plan = plan
        # The largest factor comes first, since it determines the initial values.
        largest_first = sorted(submodel.factors, key=len, reverse=True)
        self.objectives = [LikelihoodObjective(factor, plan) for factor in largest_first]
        unpooled = [parameter for block in plan.dense for parameter in block.parameters]
        self.coefficient_priors = CoefficientPriors(
            {parameter: model.get_priors(parameter) for parameter in unpooled}, plan
        )
        self.priors = {
            parameter.name: model.get_priors(parameter)
            for term in submodel.terms
            for parameter in term.get_stan_parameters()
        }
        self.coefficient_vectors = [
            vector for block in plan.blocks for vector in block.coefficient_vectors
        ]
        self.scalars: dict[str, ScalarEstimate] = {}
        sizes = {
            parameter.name: parameter.length
            for term in submodel.terms
            for parameter in term.get_stan_parameters()
        }
        inputs = [stan_input for factor in submodel.factors for stan_input in factor.inputs]
        self.correlations = {
            stan_input.variable: CorrelationEstimate(sizes[stan_input.variable])
            for stan_input in inputs
            if stan_input.stan_type == "matrix"
        }
        self.simplexes = {  # Fixed at equal proportions, which is also where sampling starts.
            stan_input.variable: np.full(
                (1, sizes[stan_input.variable]), 1 / sizes[stan_input.variable]
            )
            for stan_input in inputs
            if stan_input.stan_type == "vector" and not stan_input.is_thresholds
        }
        self.scales: list[ScaleEstimate] = []
        self.coefficients = np.zeros(plan.size)
        self.has_converged = False
        self._initialize()

    def find_mode(self) -> LaplaceApproximation | None:
        """Iterate, and return the last approximation that could be computed, if any."""
        latest: deque[LaplaceApproximation] = deque(maxlen=1)
        with suppress(np.linalg.LinAlgError):
            latest.extend(self._iterate())
        # Far from its mode, a non-linear model's curvature does not approximate the posterior's.
        is_usable = self.has_converged or not any(
            objective.nonlinear_effects for objective in self.objectives
        )
        return latest[0] if latest and is_usable else None

    def find_mode_from(self, fixed_values: dict[int, float]) -> LaplaceApproximation | None:
        """Find a mode with `fixed_values` (by index) held constant, then continue without them."""
        constants = self.coefficient_priors.constants
        self.coefficient_priors.constants = constants | fixed_values
        self.coefficients = self.coefficient_priors.project_into_bounds(self.coefficients)
        self.find_mode()
        self.coefficient_priors.constants = constants
        return self.find_mode()

    def compute_log_mass(self, mode: LaplaceApproximation) -> float:
        """Compute the Laplace estimate of the latest mode's log mass, up to a shared constant."""
        all_estimates = (*self.scalars.values(), *(scale.sd_estimate for scale in self.scales))
        free_estimates = [estimate for estimate in all_estimates if estimate.prior.is_free]
        prior_precisions = mode.gaussian.prior_precisions
        return float(
            self._compute_objective(mode.coefficients, prior_precisions)
            + (np.log(prior_precisions[prior_precisions > 0]).sum() - mode.gaussian.log_determinant)
            / 2
            + sum(
                estimate.prior.compute_log_density(np.array(estimate.value)) + np.log(estimate.sd)
                for estimate in free_estimates
            )
        )

    def find_separated_levels(self, vector: CoefficientVector) -> Mask:
        """Find the levels of `vector` whose likelihood is unbounded on a side (separation)."""
        indices = self.plan.indices[vector.name]
        gains = np.sum(
            [
                objective.compute_extreme_gains(self._build_point(objective), indices)
                for objective in self.objectives
            ],
            0,
        )
        return np.asarray((gains > -1).any(axis=0) & gains.any())  # A basis has no levels.

    def _iterate(self) -> Iterator[LaplaceApproximation]:
        sds = None
        for iteration in range(_MAX_ITERATIONS):
            derivatives = GradientHessian.create_zero(self.plan)
            for objective in self.objectives:
                objective.add_derivatives(derivatives, self._build_point(objective))
            self.coefficient_priors.add_derivatives(derivatives, self.coefficients, sds)
            if not np.isfinite(derivatives.gradient.sum() + derivatives.dense_block.sum()):
                return
            gaussian = GaussianApproximation(
                self.plan, derivatives, self._collect_prior_precisions()
            )
            sds = np.sqrt(gaussian.variances)
            yield LaplaceApproximation(
                self.coefficients, gaussian, self._build_estimates(sds), self.scales
            )
            step_lengths = [self._take_newton_step(gaussian)]
            step_lengths += (
                step_length
                for scale in self.scales
                for step_length in scale.take_newton_steps(gaussian, self.coefficients)
            )
            for objective in self.objectives:
                objective.update_predictor_sds(gaussian, self._build_point(objective))
            step_lengths += self._update_scalars()
            for objective in self.objectives:
                objective.calibrate_units(self._build_point(objective))
            self.has_converged = max(step_lengths) < _CONVERGENCE_TOLERANCE
            if iteration and self.has_converged:
                return

    def _initialize(self) -> None:
        """Fit each predictor to its initial value by least squares, with zero group effects."""
        derivatives, prior_precisions = (
            GradientHessian.create_zero(self.plan),
            np.zeros(self.plan.size),
        )
        initial_values: dict[ModelParameter, float] = {}
        for objective in self.objectives:
            objective.add_least_squares(
                derivatives, self._estimate_initial_targets(objective.factor, initial_values)
            )
        for vector in self.coefficient_vectors:
            prior_precisions[self.plan.indices[vector.name]] = _PINNING_PRECISION
        solution = GaussianApproximation(self.plan, derivatives, prior_precisions).solve(
            derivatives.gradient
        )
        # A non-linear parameter has no estimate from the data, so it starts at its prior's median.
        for effect in (
            effect for objective in self.objectives for effect in objective.factor.effects
        ):
            if effect.model_parameter.is_nlpar and (
                priors := self.priors.get(effect.coefficient_variable)
            ):
                medians = [
                    prior.compute_median() if prior.has_numpy_density else 0.0 for prior in priors
                ]
                solution[self.plan.indices[effect.coefficient_variable]] = medians
        self.coefficients = self.coefficient_priors.project_into_bounds(solution)

        curvatures = np.ones(self.plan.size)
        for objective in reversed(self.objectives):
            objective.calibrate_units(point := self._build_point(objective))
            for dpar, unit in objective.compute_linear_units(point):
                squares = objective.linear_maps[dpar].compute_mean_squares()
                curvatures = np.where(squares > 0, squares / unit**2, curvatures)
        for vector in self.coefficient_vectors:
            initial_sd = 0.5 / np.sqrt(curvatures[self.plan.indices[vector.name]].sum())
            self.scales.append(ScaleEstimate(vector, self.plan, self.priors, initial_sd))

    def _estimate_initial_targets(
        self, factor: FactorData, initial_values: dict[ModelParameter, float]
    ) -> dict[str, Any]:
        """Return initial values of the predictors and thresholds, and initialize the scalars."""
        for model_parameter in factor.model_parameters.values():
            if model_parameter not in initial_values:
                initial_values[model_parameter] = factor.estimate_initial_value(model_parameter)
        targets = {
            dpar: link.function(np.float64(initial_values[factor.model_parameters[dpar]]))
            for dpar, link in factor.links.items()
        }
        for stan_input in factor.inputs:
            if stan_input.is_thresholds:
                y = factor.arrays["y"].astype(int)
                cumulative_counts = np.cumsum(
                    np.bincount(y, minlength=len(stan_input.labels) + 2)[1:] + 0.5
                )
                targets[stan_input.name] = stan_input.model_parameter.dpar.link.function(
                    cumulative_counts[:-1] / cumulative_counts[-1]
                )
                targets[stan_input.model_parameter.name] = 0.0
            elif stan_input.stan_type == "real":
                (prior,) = self.priors.get(
                    stan_input.variable, [Prior(constant=stan_input.constant)]
                )
                self.scalars.setdefault(
                    stan_input.variable,
                    ScalarEstimate(prior, initial_values[stan_input.model_parameter]),
                )
        return targets

    def _build_point(
        self, objective: LikelihoodObjective, coefficients: Array | None = None
    ) -> Point:
        scalars = {
            name: estimate.value for name, estimate in (self.scalars | self.correlations).items()
        }
        scalars |= self.simplexes
        return objective.build_point(
            self.coefficients if coefficients is None else coefficients, scalars
        )

    def _collect_prior_precisions(self) -> Array:
        prior_precisions = np.zeros(self.plan.size)
        for scale in self.scales:
            prior_precisions[scale.indices] = scale.precisions
        return prior_precisions

    def _compute_objective(self, coefficients: Array, prior_precisions: Array) -> float:
        log_likelihood = sum(
            objective.compute_total(self._build_point(objective, coefficients))
            for objective in self.objectives
        )
        return (
            log_likelihood
            + self.coefficient_priors.compute_log_density(coefficients)
            - float(prior_precisions @ coefficients**2) / 2
        )

    def _take_newton_step(self, gaussian: GaussianApproximation) -> float:
        """Take a Newton step with backtracking. Return its largest element, in posterior sds."""
        evaluate = partial(self._compute_objective, prior_precisions=gaussian.prior_precisions)
        gradient = gaussian.derivatives.gradient - gaussian.prior_precisions * self.coefficients
        step = self.coefficient_priors.zero_constants(gaussian.solve(gradient))
        # The gradient is of a smoothed density, so a good step may lower the objective slightly.
        min_objective = evaluate(self.coefficients) - 0.5
        for fraction in 0.5 ** np.arange(20):
            if evaluate(candidate := self.coefficients + fraction * step) > min_objective:
                self.coefficients = candidate
                return float(np.max(np.abs(step) / np.sqrt(gaussian.variances)))
        return 0.0

    def _update_scalars(self) -> Iterator[float]:
        free_scalars = {
            name: estimate for name, estimate in self.scalars.items() if estimate.prior.is_free
        }
        for variable, estimate in free_scalars.items():
            points = {objective: self._build_point(objective) for objective in self.objectives}
            yield estimate.take_newton_step(partial(_sum_log_likelihoods_at, points, variable))
        for objective in self.objectives:
            for stan_input in objective.factor.inputs:
                if correlation := self.correlations.get(stan_input.variable):
                    scatter = objective.compute_residual_scatter(self._build_point(objective))
                    yield correlation.update(scatter, float(objective.row_weights.sum()))

    def _build_estimates(self, sds: Array) -> dict[str, Estimate]:
        return {
            **self.coefficient_priors.build_estimates(self.coefficients, sds),
            **{name: estimate.estimate for name, estimate in self.correlations.items()},
            **{name: stack_estimates([estimate]) for name, estimate in self.scalars.items()},
            **build_scale_estimates(self.scales),
        }


def _sum_log_likelihoods_at(
    points: dict[LikelihoodObjective, Point], variable: str, value: float
) -> float:
    return sum(
        objective.compute_total_at(point, variable, value) for objective, point in points.items()
    )

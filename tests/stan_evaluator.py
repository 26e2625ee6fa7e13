"""Evaluation of a Stan program's log density and variables at fixed points, on stanli."""

from dataclasses import replace

import numpy as np
import stanli

from formulastan.compiler.codegen.generate import generate_programs
from formulastan.compiler.ir.program import ProgramIR
from formulastan.compiler.pipeline import REFERENCE_PASSES, compile_reference, run_passes
from tests.draws import attach_stan_variables


class StanEvaluator:
    """A compiled Stan program that can be evaluated at unconstrained points."""

    def __init__(self, program, threads=1):
        self.program = program
        self.stan = stanli.Model(
            stan_code=program.code, data=program.data, threads_per_chain=threads
        )

    def draw_point(self, seed, radius=1.0):
        """Return a random unconstrained point near the program's initial values."""
        rng = np.random.default_rng(seed)
        initial_point = self.stan.unconstrain(self.program.draw_initial_values(rng, radius))
        return initial_point + 0.1 * radius * np.sqrt(self.program.variances) * rng.normal(
            size=len(initial_point)
        )

    def compute_log_density(self, point):
        return self.stan.log_prob_grad(point)[0]

    def compute_variables(self, points):
        """Return a dict of all Stan variables for each of the unconstrained `points`.

        stanli reports variables only for draws, so this takes one step of negligible size.
        """
        fit = self.stan.sample(
            chains=len(points),
            parallel_chains=1,
            inits=np.array(points),
            warmup=0,
            samples=1,
            adapt_engaged=False,
            step_size=1e-18,
            max_depth=1,
            refresh=0,
        )
        by_name = {name: fit[name] for name in fit.variables}
        return [{name: values[k] for name, values in by_name.items()} for k in range(len(points))]


def build_prior_evaluator(fit, with_support_constraints=False):
    """Return an evaluator of the model without its likelihood, even if some priors are flat.

    A support constraint is a likelihood factor that belongs to the prior.
    """

    def drop_sums_over_rows(submodel):
        sums = [node for node in submodel.sums if not node.factor.likelihood.is_sum_over_rows]
        return replace(submodel, sums=tuple(sums) if with_support_constraints else ())

    ir = ProgramIR.from_model(fit.model, fit.options).map_submodels(drop_sums_over_rows)
    return StanEvaluator(*generate_programs(run_passes(ir, REFERENCE_PASSES)))


def evaluate_stan_log_lik(fit, point_count=2):
    """Return Stan's log likelihood at random points, and the fit with those points as draws."""
    program = compile_reference(fit.model, fit.options)
    reference, rng = StanEvaluator(program), np.random.default_rng(1)
    unconstrained_points = rng.uniform(-0.5, 0.5, (point_count, reference.stan.n_unconstrained))
    prior = build_prior_evaluator(fit)
    stan_log_lik = [
        reference.compute_log_density(point) - prior.compute_log_density(point)
        for point in unconstrained_points
    ]
    return stan_log_lik, attach_stan_variables(
        fit, reference.compute_variables(unconstrained_points)
    )

"""The compiler: `Model → ProgramIR → passes → Program`.

To print the IR after each pass, set the logger "formulastan.compiler.pipeline" to DEBUG.
"""

import logging
from collections.abc import Iterable

from formulastan.compiler.codegen.generate import generate_programs
from formulastan.compiler.codegen.program import Program
from formulastan.compiler.ir.program import Pass, ProgramIR
from formulastan.compiler.options import CompileOptions
from formulastan.compiler.passes.identifiability import require_identified, require_proper_priors
from formulastan.compiler.passes.likelihood import (
    drop_likelihood,
    drop_normalizing_constants,
    drop_uninformative_rows,
    shard_likelihood,
)
from formulastan.compiler.passes.parameterization import (
    assign_default_parameterization,
    order_mixture_intercepts,
)
from formulastan.compiler.passes.predictor_fusion import fuse_predictors
from formulastan.compiler.passes.splitting import split_independent_submodels
from formulastan.compiler.passes.sufficient_statistics import reduce_to_sufficient_statistics
from formulastan.compiler.passes.vectorization import vectorize_likelihood
from formulastan.compiler.passes.whitening import whiten_coefficients
from formulastan.model import Model

OPTIMIZED_PASSES: tuple[Pass, ...] = (
    # Simplify and check the model.
    drop_uninformative_rows,
    require_identified,
    split_independent_submodels,
    # Reduce the cost of a gradient.
    reduce_to_sufficient_statistics,
    vectorize_likelihood,
    fuse_predictors,
    drop_normalizing_constants,
    shard_likelihood,
    # Improve the geometry of the posterior.
    order_mixture_intercepts,
    whiten_coefficients,
    assign_default_parameterization,
)
REFERENCE_PASSES: tuple[Pass, ...] = (
    shard_likelihood,
    order_mixture_intercepts,
    assign_default_parameterization,
)
PRIOR_PASSES: tuple[Pass, ...] = (require_proper_priors, drop_likelihood, *REFERENCE_PASSES)

_logger = logging.getLogger(__name__)


def run_passes(ir: ProgramIR, passes: Iterable[Pass]) -> ProgramIR:
    """Apply each pass in order, and log the IR after it."""
    for compiler_pass in passes:
        ir = compiler_pass(ir)
        _logger.debug("After %s:\n%s", compiler_pass.__name__, ir)
    return ir


def compile_reference(model: Model, options: CompileOptions) -> Program:
    """Compile one program in the default parameterization, with no optimization."""
    passes = PRIOR_PASSES if options.prior_only else REFERENCE_PASSES
    (program,) = generate_programs(run_passes(ProgramIR.from_model(model, options), passes))
    return program


def compile_optimized(
    model: Model, options: CompileOptions, whitened: bool = True
) -> list[Program]:
    """Compile a program for each independent submodel, with the reference program's posterior.

    With `whitened=False`, every parameter keeps the default parameterization.
    """
    if options.prior_only or model.model_frame.stanvars.requires_reference_program:
        return [compile_reference(model, options)]
    passes = OPTIMIZED_PASSES if options.reformulate else (require_identified, *REFERENCE_PASSES)
    selected = (step for step in passes if whitened or step is not whiten_coefficients)
    return generate_programs(run_passes(ProgramIR.from_model(model, options), selected))

"""Generate a `Program` for each submodel of a `ProgramIR`."""

from formulastan.compiler.codegen.program import Program
from formulastan.compiler.codegen.render import render_program
from formulastan.compiler.codegen.user_code import (
    LeadingUserCode,
    LikelihoodData,
    TrailingUserCode,
    check_user_code,
)
from formulastan.compiler.ir.fragments import Fragment
from formulastan.compiler.ir.likelihood_sum import LikelihoodSwitch
from formulastan.compiler.ir.priors import LogPrior, PriorTotal
from formulastan.compiler.ir.program import ProgramIR, SubmodelIR
from formulastan.compiler.reparam.mixtures import MixtureInitializer
from formulastan.intervals import REAL
from formulastan.model import Model
from formulastan.terms.term import Term
from formulastan.user_stan.checking import check_program


def generate_programs(ir: ProgramIR) -> list[Program]:
    return [_generate_program(ir.model, submodel) for submodel in ir.submodels]


def _generate_program(model: Model, submodel: SubmodelIR) -> Program:
    source, stanvars = submodel.source, model.model_frame.stanvars
    check_user_code(stanvars, submodel.sums + submodel.data_only_sums)
    fragments = _list_fragments(model, submodel)
    families = " and ".join(dict.fromkeys(response.family.name for response in model.submodels))
    code = render_program(fragments, f"{families}: {source.name}")
    if stanvars.members:
        check_program(code, stanvars)
    outputs = [output for term in source.terms for output in term.get_outputs()]
    return Program(
        source.name,
        code,
        {name: value for fragment in fragments for name, value in fragment.get_stan_data().items()},
        [variable for fragment in fragments for variable in fragment.get_unconstrained_variables()],
        [*(output.variable for output in outputs), *stanvars.output_names, "lprior"],
        [
            *(output.variable for output in outputs if output.summary_labels and output.labels),
            "lprior",
        ],
        has_laplace_approximation=bool(submodel.estimates),
        has_full_support=_has_full_support(submodel),
        user_parameters=stanvars.list_declared_names("parameters"),
        pass_report=tuple(dict.fromkeys(submodel.report)),
        mixture_initializer=MixtureInitializer.from_submodel(source, submodel.priors),
        factors=source.factors,
        reparameterizations=submodel.all_reparameterizations,
    )


def _list_fragments(model: Model, submodel: SubmodelIR) -> list[Term | Fragment]:
    stanvars = model.model_frame.stanvars
    # The term of a shrinkage prior computes that prior itself.
    priors = {key: priors for key, priors in submodel.priors.items() if not priors[0].shrinkage}
    return [
        PriorTotal(),
        *submodel.source.terms,
        *submodel.all_reparameterizations,
        LeadingUserCode(stanvars),
        LogPrior(priors, model.prior_table.scope.constants),
        *([LikelihoodSwitch()] if submodel.sums else []),
        *submodel.sums,
        *map(LikelihoodData, submodel.data_only_sums),
        TrailingUserCode(stanvars),
    ]


def _has_full_support(submodel: SubmodelIR) -> bool:
    """Whether every point of the unconstrained space is known to have a positive density."""
    factors = submodel.source.factors
    dpars = (factor.model_parameters[name].dpar for factor in factors for name in factor.links)
    thresholds = (priors for key, priors in submodel.priors.items() if key.stan_type == "ordered")
    return (
        not any(node.is_nonlinear for node in submodel.sums)
        and all(dpar.support & dpar.link.range == dpar.link.range for dpar in dpars)
        and all(prior.bounds == REAL for priors in thresholds for prior in priors)
        and all(factor.likelihood.allows_random_init(factor.links) for factor in factors)
    )

"""A small model for any family, and the assertion that Stan's likelihood equals `log_lik`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from formulastan import DataError, bf, brmsfamily, set_prior
from formulastan.compiler.pipeline import compile_optimized, compile_reference
from formulastan.design.expressions import Expression
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.families.registry import FAMILIES
from formulastan.formula.syntax import Name
from tests.draws import attach_stan_variables
from tests.models import DATA, ModelCase
from tests.stan_evaluator import StanEvaluator

_CENSORING_TYPES = ["none", "left", "none", "right", "none", "interval", "none"]
_rng = np.random.default_rng(1)
FAMILY_DATA = DATA[:60].assign(
    n=lambda rows: rows.n + 3,
    k=lambda rows: np.minimum(rows.k, 4),
    inside=_rng.beta(6, 5, 60),
    from_0=lambda rows: rows.inside * (rows.few > 0),
    up_to_1=lambda rows: rows.from_0.where(rows.some % 5 > 0, 1),
    kind=lambda rows: np.where(rows.up_to_1 == 1, "none", np.resize(_CENSORING_TYPES, 60)),
)
UNIVARIATE_FAMILIES = [
    name for name, family in FAMILIES.items() if isinstance(family.likelihood, Univariate)
]
COMPOSED_FAMILIES = [
    "zero_inflated_geometric",
    "hurdle_beta_binomial",
    "hurdle_weibull",
    "hurdle_student",
]
ORDINAL_RESPONSES = dict.fromkeys(["cumulative", "sratio", "cratio", "acat"], "rank") | {
    "hurdle_cumulative": "code"
}
XI_PRIOR = stats.norm(0, 2.5)


def select_response_column(family):
    """Return the response column that includes the most boundary values of the support."""
    if family.name in ORDINAL_RESPONSES:
        return ORDINAL_RESPONSES[family.name]
    if family.likelihood.is_discrete:
        return "k" if family.likelihood.support.upper > 1 else "yes"
    has_boundary_values = (
        getattr(family.response, "extra_values", ()) or family.likelihood.point_mass_values
    )
    for column in ("up_to_1", "from_0") if has_boundary_values and family.name != "cox" else ():
        try:
            family.response.encode(Expression.build(Name(column), FAMILY_DATA), FAMILY_DATA)
        except DataError:
            continue
        return column
    return "inside"


def build_family_case(name, additions="", **links):
    """Return a model case with a formula for `mu` and for each parameter named in `links`."""
    options = {"link" if dpar == "mu" else f"link_{dpar}": link for dpar, link in links.items()}
    family = brmsfamily(name, **options)
    y, dependencies = select_response_column(family), family.likelihood.dependencies
    terms = ["trials(n)"] * ("trials" in dependencies) + ["dec(yes)"] * ("dec" in dependencies)
    terms += [additions.format(y=y)] * bool(additions)
    lhs = f"{y} | {' + '.join(terms)}" if terms else y
    formula = bf(f"{lhs} ~ z", **{dpar: "~ z" for dpar in links if dpar != "mu"})
    priors = [set_prior("normal(0, 0.1)", dpar=dpar) for dpar in {"mu", *links}]
    if "ndt" in links and links["ndt"] != "identity":  # Its default is flat.
        priors.append(set_prior("normal(0, 9)", class_="Intercept", dpar="ndt"))
    return ModelCase(formula, family, priors)


def build_empty_fit(case, **options):
    return case.brm(FAMILY_DATA, empty=True, **options)


def evaluate_at_valid_point(fit):
    """Return the reference evaluator, a valid unconstrained point, and a fit with that draw."""
    reference = StanEvaluator(compile_reference(fit.model, fit.options))
    parameters = (parameter for term in fit.model.terms for parameter in term.get_stan_parameters())
    is_shrunk = any(fit.model.get_priors(parameter)[0].shrinkage for parameter in parameters)
    if is_shrunk or any(term.get_random_effect_blocks() for term in fit.model.terms):
        point = reference.draw_point(seed=1, radius=0.5)
    else:
        variables = {}
        for evaluator in map(StanEvaluator, compile_optimized(fit.model, fit.options)):
            variables |= evaluator.compute_variables([evaluator.draw_point(seed=1, radius=0.1)])[0]
        point = reference.stan.unconstrain(
            {
                variable.name: variables[variable.name]
                for variable in reference.program.unconstrained_variables
            }
        )
    return reference, point, attach_stan_variables(fit, reference.compute_variables([point]))


def compute_xi_prior_adjustment(fit, prior=XI_PRIOR):
    """Return the extra term in Stan's target for the `xi` of `gen_extreme_value`.

    The prior applies to the logit of the position of `xi` in the range that the data allow.
    """
    submodel = fit.model.submodels[0]
    if submodel.family.name != "gen_extreme_value" or "xi" in submodel.rhs_by_parameter:
        return 0
    mu, sigma, xi = (fit.posterior_epred(dpar=name)[0] for name in ("mu", "sigma", "xi"))
    residuals = (fit.model.frame[select_response_column(fit.model.family)] - mu) / sigma
    lower, upper = -1 / residuals.max(), -1 / residuals.min()
    t = special.logit((xi[0] - lower) / (upper - lower))
    log_jacobian = np.log(upper - lower) + stats.logistic.logpdf(t)  # log(d xi / d t)
    return prior.logpdf(t) - log_jacobian - prior.logpdf(xi[0])


def assert_stan_equals_log_lik(fit, check_optimized=False):
    reference, point, fit_at_point = evaluate_at_valid_point(fit)
    prior = StanEvaluator(compile_reference(fit.model, replace(fit.options, prior_only=True)))
    stan_log_lik = (
        reference.compute_log_density(point)
        - prior.compute_log_density(point)
        - compute_xi_prior_adjustment(fit_at_point)
    )
    assert stan_log_lik == pytest.approx(fit_at_point.log_lik().sum(), rel=1e-9)
    if check_optimized:
        assert_optimized_matches_reference(fit, reference, point)
    return fit_at_point


def assert_optimized_matches_reference(fit, reference, point):
    """Compare differences between two points, because the optimized program drops constants."""
    evaluators = list(map(StanEvaluator, compile_optimized(fit.model, fit.options, whitened=False)))
    differences = []
    for step in (0, 0.002):
        (variables,) = reference.compute_variables([shifted_point := point + step])
        optimized_log_density = 0
        for evaluator in evaluators:
            sampled_values = {
                variable.name: variables[variable.name]
                for variable in evaluator.program.unconstrained_variables
            }
            value, gradient = evaluator.stan.log_prob_grad(
                evaluator.stan.unconstrain(sampled_values)
            )
            assert np.isfinite(gradient).all()
            optimized_log_density += value
        differences.append(reference.compute_log_density(shifted_point) - optimized_log_density)
    assert differences[0] == pytest.approx(differences[1], abs=1e-8)


def has_cdf(name):
    try:
        brmsfamily(name).likelihood.build_log_tails(Name("y"))
    except NotImplementedError:
        return False
    return True


FAMILIES_WITH_CDF = list(filter(has_cdf, [*UNIVARIATE_FAMILIES, *COMPOSED_FAMILIES]))

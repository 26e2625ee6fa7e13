"""brms for Python: Bayesian regression from R formulas, with no R and no compiler."""

lazy from formulastan.api import brm, brm_multiple, default_prior, get_prior, stancode, standata
lazy from formulastan.calibration import sbc
lazy from formulastan.comparison.averaging import pp_average
lazy from formulastan.comparison.ranking import (
    bayes_factor,
    loo_compare,
    model_weights,
    post_prob,
)
lazy from formulastan.compiler.threads import threading
lazy from formulastan.datafiles import read_data
lazy from formulastan.errors import (
    ArgumentError,
    DataError,
    EngineError,
    FormulaError,
    FormulastanError,
    FormulastanWarning,
    PriorError,
    UnsupportedError,
)
lazy from formulastan.estimands.datagrid import datagrid
lazy from formulastan.estimands.estimates import Estimates
lazy from formulastan.estimands.marginal import (
    avg_comparisons,
    avg_predictions,
    avg_slopes,
    comparisons,
    predictions,
    slopes,
)
lazy from formulastan.estimands.marginal_means import emmeans, emtrends
lazy from formulastan.estimands.mean_estimates import MarginalMeans
lazy from formulastan.estimands.parameters import describe_posterior, tidy
lazy from formulastan.estimands.variance import variance_decomposition
lazy from formulastan.families.builtin.categories import (
    acat,
    categorical,
    cratio,
    cumulative,
    dirichlet,
    dirichlet2,
    dirichlet_multinomial,
    hurdle_acat,
    hurdle_cratio,
    hurdle_cumulative,
    hurdle_sratio,
    logistic_normal,
    multinomial,
    sratio,
)
lazy from formulastan.families.builtin.counts import (
    bernoulli,
    beta_binomial,
    binomial,
    com_poisson,
    discrete_weibull,
    geometric,
    hurdle_negbinomial,
    hurdle_poisson,
    negbinomial,
    negbinomial2,
    poisson,
    zero_inflated_beta_binomial,
    zero_inflated_binomial,
    zero_inflated_negbinomial,
    zero_inflated_poisson,
)
lazy from formulastan.families.builtin.positive import (
    Gamma,
    cox,
    exponential,
    frechet,
    hurdle_gamma,
    hurdle_lognormal,
    inverse_gaussian,
    lognormal,
    shifted_lognormal,
    weibull,
    wiener,
)
lazy from formulastan.families.builtin.proportions import (
    Beta,
    xbeta,
    zero_inflated_beta,
    zero_one_inflated_beta,
)
lazy from formulastan.families.builtin.real import (
    asym_laplace,
    exgaussian,
    gaussian,
    gen_extreme_value,
    skew_normal,
    student,
    von_mises,
    zero_inflated_asym_laplace,
)
lazy from formulastan.families.custom import custom_family
lazy from formulastan.families.mixture import mixture
lazy from formulastan.families.registry import brmsfamily
lazy from formulastan.families.selection import selection_beta_binomial
lazy from formulastan.families.wrappers import hurdle, zero_inflated, zero_one_inflated
lazy from formulastan.fit import Fit, load
lazy from formulastan.formula.constructors import (
    acformula,
    bf,
    lf,
    mvbf,
    nlf,
    param,
    set_mecor,
    set_nl,
    set_rescor,
)
lazy from formulastan.port.run import run_r
lazy from formulastan.port.script import port_r
lazy from formulastan.priors.shrinkage import R2D2, horseshoe
lazy from formulastan.priors.specification import prior, set_prior
lazy from formulastan.refits.combine import combine_models
lazy from formulastan.storage import StorageError
lazy from formulastan.storage.save_pars import save_pars
lazy from formulastan.summaries.variables import posterior_summary
lazy from formulastan.user_stan.checking import StanCodeError
lazy from formulastan.user_stan.stanvars import stanvar

__all__ = [
    "R2D2",
    "ArgumentError",
    "Beta",
    "DataError",
    "EngineError",
    "Estimates",
    "Fit",
    "FormulaError",
    "FormulastanError",
    "FormulastanWarning",
    "Gamma",
    "MarginalMeans",
    "PriorError",
    "StanCodeError",
    "StorageError",
    "UnsupportedError",
    "acat",
    "acformula",
    "asym_laplace",
    "avg_comparisons",
    "avg_predictions",
    "avg_slopes",
    "bayes_factor",
    "bernoulli",
    "beta_binomial",
    "bf",
    "binomial",
    "brm",
    "brm_multiple",
    "brmsfamily",
    "categorical",
    "com_poisson",
    "combine_models",
    "comparisons",
    "cox",
    "cratio",
    "cumulative",
    "custom_family",
    "datagrid",
    "default_prior",
    "describe_posterior",
    "dirichlet",
    "dirichlet2",
    "dirichlet_multinomial",
    "discrete_weibull",
    "emmeans",
    "emtrends",
    "exgaussian",
    "exponential",
    "frechet",
    "gaussian",
    "gen_extreme_value",
    "geometric",
    "get_prior",
    "horseshoe",
    "hurdle",
    "hurdle_acat",
    "hurdle_cratio",
    "hurdle_cumulative",
    "hurdle_gamma",
    "hurdle_lognormal",
    "hurdle_negbinomial",
    "hurdle_poisson",
    "hurdle_sratio",
    "inverse_gaussian",
    "lf",
    "load",
    "logistic_normal",
    "lognormal",
    "loo_compare",
    "mixture",
    "model_weights",
    "multinomial",
    "mvbf",
    "negbinomial",
    "negbinomial2",
    "nlf",
    "param",
    "poisson",
    "port_r",
    "post_prob",
    "posterior_summary",
    "pp_average",
    "predictions",
    "prior",
    "read_data",
    "run_r",
    "save_pars",
    "sbc",
    "selection_beta_binomial",
    "set_mecor",
    "set_nl",
    "set_prior",
    "set_rescor",
    "shifted_lognormal",
    "skew_normal",
    "slopes",
    "sratio",
    "stancode",
    "standata",
    "stanvar",
    "student",
    "threading",
    "tidy",
    "variance_decomposition",
    "von_mises",
    "weibull",
    "wiener",
    "xbeta",
    "zero_inflated",
    "zero_inflated_asym_laplace",
    "zero_inflated_beta",
    "zero_inflated_beta_binomial",
    "zero_inflated_binomial",
    "zero_inflated_negbinomial",
    "zero_inflated_poisson",
    "zero_one_inflated",
    "zero_one_inflated_beta",
]

"""The names that brms 2.23 exports, used to report an unsupported brms function by name."""

FAMILY_FUNCTIONS = """
    acat asym_laplace bernoulli Beta beta_binomial binomial categorical com_poisson cox cratio
    cumulative dirichlet dirichlet_multinomial discrete_weibull exgaussian exponential frechet Gamma
    gaussian gen_extreme_value geometric hurdle_cumulative hurdle_gamma hurdle_lognormal
    hurdle_negbinomial hurdle_poisson inverse.gaussian logistic_normal lognormal multinomial
    negbinomial poisson shifted_lognormal skew_normal sratio student von_mises weibull wiener xbeta
    zero_inflated_asym_laplace zero_inflated_beta zero_inflated_beta_binomial zero_inflated_binomial
    zero_inflated_negbinomial zero_inflated_poisson zero_one_inflated_beta
""".split()
"""The families that have a constructor function in brms or in base R."""

BRMS_EXPORTS = """
    acat acformula add_criterion add_ic add_ic<- add_loo add_rstan_model add_waic ar arma as_draws
    as_draws_array as_draws_df as_draws_list as_draws_matrix as_draws_rvars as.brmsprior as.mcmc
    asym_laplace autocor bayes_factor bayes_R2 bernoulli Beta beta_binomial bf bridge_sampler brm
    brm_multiple brmsfamily brmsfit_needs_refit brmsformula brmsterms car categorical combine_models
    compare_ic conditional_effects conditional_smooths constant control_params cor_ar cor_arma
    cor_arr cor_bsts cor_car cor_cosy cor_errorsar cor_fixed cor_icar cor_lagsar cor_ma cor_sar cosy
    cox cratio cs cse cumulative custom_family dasym_laplace data_predictor data_response
    dbeta_binomial ddirichlet default_prior density_ratio dexgaussian dfrechet dgen_extreme_value
    dhurdle_gamma dhurdle_lognormal dhurdle_negbinomial dhurdle_poisson dinv_gaussian dirichlet
    dirichlet_multinomial dlogistic_normal dmulti_normal dmulti_student_t do_call dshifted_lnorm
    dskew_normal dstudent_t dvon_mises dwiener dzero_inflated_beta dzero_inflated_beta_binomial
    dzero_inflated_binomial dzero_inflated_negbinomial dzero_inflated_poisson empty_prior exgaussian
    exponential expose_functions expp1 extract_draws fcor fixef frechet gen_extreme_value geometric
    get_dpar get_prior get_y gp gr horseshoe hurdle_cumulative hurdle_gamma hurdle_lognormal
    hurdle_negbinomial hurdle_poisson hypothesis inits inv_logit_scaled is.brmsfit
    is.brmsfit_multiple is.brmsformula is.brmsprior is.brmsterms is.cor_arma is.cor_brms is.cor_car
    is.cor_cosy is.cor_fixed is.cor_sar is.mvbrmsformula is.mvbrmsterms kfold kfold_predict lasso lf
    log_lik log_posterior logistic_normal logit_scaled logm1 lognormal loo LOO loo_compare loo_epred
    loo_linpred loo_model_weights loo_moment_match loo_predict loo_predictive_interval loo_R2
    loo_subsample ma make_conditions make_stancode make_standata marginal_effects marginal_smooths
    mcmc_plot me mi mixture mm mmc mo model_weights multinomial mvbf mvbind mvbrmsformula nchains
    ndraws neff_ratio negbinomial ngrps niterations nlf nsamples nuts_params nvariables opencl
    parnames parse_bf pasym_laplace pbeta_binomial pexgaussian pfrechet pgen_extreme_value
    phurdle_gamma phurdle_lognormal phurdle_negbinomial phurdle_poisson pinv_gaussian post_prob
    posterior_average posterior_epred posterior_interval posterior_linpred posterior_predict
    posterior_samples posterior_smooths posterior_summary posterior_table pp_average pp_check
    pp_expect pp_mixture predictive_error predictive_interval prepare_predictions prior prior_
    prior_draws prior_samples prior_string prior_summary pshifted_lnorm psis pskew_normal pstudent_t
    pvon_mises pzero_inflated_beta pzero_inflated_beta_binomial pzero_inflated_binomial
    pzero_inflated_negbinomial pzero_inflated_poisson qasym_laplace qfrechet qgen_extreme_value
    qshifted_lnorm qskew_normal qstudent_t R2D2 ranef rasym_laplace rbeta_binomial rdirichlet
    read_csv_as_stanfit recompile_model reloo rename_pars resp_bhaz resp_cat resp_cens resp_dec
    resp_index resp_mi resp_rate resp_se resp_subset resp_thres resp_trials resp_trunc resp_vint
    resp_vreal resp_weights restructure rexgaussian rfrechet rgen_extreme_value rhat rinv_gaussian
    rlogistic_normal rmulti_normal rmulti_student_t rows2labels rshifted_lnorm rskew_normal
    rstudent_t rvon_mises rwiener s sar save_pars set_mecor set_nl set_prior set_rescor
    shifted_lognormal skew_normal sratio stancode standata stanplot stanvar student t2 theme_black
    theme_default threading unstr update_adterms validate_newdata validate_prior VarCorr variables
    von_mises waic WAIC weibull wiener xbeta zero_inflated_beta zero_inflated_beta_binomial
    zero_inflated_binomial zero_inflated_negbinomial zero_inflated_poisson zero_one_inflated_beta
""".split()

"""`Fit`, the facade over the functions of a `Posterior`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

import pandas as pd
lazy import xarray

from formulastan.arrays import Array, StanData
from formulastan.comparison import criteria
from formulastan.comparison.bridge import MarginalLikelihood
from formulastan.comparison.options import CriterionOptions, Folds, OptionValue, RefitOptions
from formulastan.compiler.pipeline import compile_reference
from formulastan.criterion import MAX_PARETO_K, Criterion
from formulastan.errors import ArgumentError, UnsupportedError, format_names
from formulastan.estimands import conditional, decisions
from formulastan.estimands.decisions import TypicalValues
from formulastan.estimands.hypotheses import Hypothesis, evaluate_hypotheses
from formulastan.estimands.utilities import UtilityLike
from formulastan.families.family import Family
from formulastan.formula.brms_formula import Formula, MultivariateFormula
from formulastan.formula.constructors import FormulaLike
from formulastan.plots.chains import Chains
from formulastan.plots.conditional_effects import ConditionalEffects
from formulastan.plots.options import (
    UNSUPPORTED_CHECK_OPTIONS,
    UNSUPPORTED_MCMC_OPTIONS,
    CheckOptions,
    McmcPlotOptions,
)
from formulastan.posterior import Posterior
from formulastan.prediction import quantities
from formulastan.prediction.draws import Draws
from formulastan.prediction.estimand import build_estimand
from formulastan.prediction.grids import Conditions, GridOptions, GridValues, select_effects
from formulastan.prediction.options import UNSUPPORTED_OPTIONS, EvaluationOptions, PredictionOptions
from formulastan.prediction.predictors import Predictor
from formulastan.prediction.re_formula import parse_re_formula as select_group_effects
from formulastan.prediction.statistics import DEFAULT_PROBS
from formulastan.refits.execution import save_or_warn
from formulastan.refits.options import UNSUPPORTED_ARGUMENTS, UpdateOptions
from formulastan.refits.update import update_fit
from formulastan.storage import FilePath, load_fit, save_fit
from formulastan.summaries import coefficients, long, rows, variables
from formulastan.summaries.coefficients import build_reducer
from formulastan.summaries.export import build_data_tree
from formulastan.summaries.long import ParameterNames
from formulastan.summaries.summary import Summary, build_summary, describe_tuning
from formulastan.type_aliases import (
    DataLike,
    Names,
    OneBasedIndices,
    Probabilities,
    ReFormula,
    Seed,
)
from formulastan.validation import validate_bool, validate_call, validate_choice, validate_number
lazy from formulastan.plots.checks import plot_predictive_check
lazy from formulastan.plots.figures import StandaloneFigure
lazy from formulastan.plots.plot_chains import plot_combo, plot_mcmc, plot_pairs

# Each method, with the equivalent functions of brms and tidybayes that it replaces.
_REPLACEMENT_METHODS = {
    "add_criterion": "add_ic add_loo add_waic",
    "as_draws_df": "as_draws as_draws_array as_draws_matrix as_data_frame posterior_samples",
    "conditional_effects": "marginal_effects",
    "conditional_smooths": "marginal_smooths",
    "epred_draws": "add_epred_draws add_fitted_draws",
    "linpred_draws": "add_linpred_draws",
    "loo": "LOO loo_subsample",
    "mcmc_plot": "stanplot",
    "ndraws": "nsamples",
    "posterior_epred": "pp_expect",
    "posterior_summary": "posterior_interval",
    "predict": "predictive_interval",
    "predicted_draws": "add_predicted_draws",
    "prior_draws": "prior_samples",
    "reloo": "loo_moment_match",
    "residuals": "predictive_error",
    "variables": "parnames get_variables",
    "waic": "WAIC",
    "fixef(summary=False).cov": "vcov",
}
_UNSUPPORTED_METHODS = """
    as_draws_list as_draws_rvars as_mcmc autocor control_params expose_functions inits log_posterior
    loo_epred loo_linpred loo_predict loo_predictive_interval nchains niterations nvariables
    posterior_average posterior_smooths prepare_predictions psis restructure
""".split()
_UNSUPPORTED_CRITERION_OPTIONS = f"compare model_names {UNSUPPORTED_OPTIONS}"


class _MissingMethodError(UnsupportedError, AttributeError):
    """An unsupported method of brms. As an `AttributeError`, it makes `hasattr` return False."""


class Fit(Posterior):
    """A model with its posterior draws, as `brm` returns it.

    A fit is immutable: methods such as `add_criterion` return a new fit.

    Attributes
    ----------
    programs : tuple
        The programs that were sampled, each with its Stan `code` and the sampler's `statistics`.
    criteria : mapping of str to Criterion
        The results that `add_criterion` has stored.

    Examples
    --------
    The examples of the methods use this fit.

    >>> from formulastan import brm
    >>> from formulastan.simulators import simulate_sleep
    >>> fit = brm("reaction ~ days + (1 | subject)", simulate_sleep(), seed=1, refresh=0)
    >>> fit.ndraws(), fit.nobs()
    (4000, 180)
    """

    if not TYPE_CHECKING:  # Otherwise mypy would accept any attribute name.

        def __getattr__(self, name: str) -> object:
            for replacement, names in _REPLACEMENT_METHODS.items():
                if name in names.split():
                    hint = f"Use {replacement}()."
                    raise _MissingMethodError(f"{name}() is not supported.", hint=hint)
            if name in _UNSUPPORTED_METHODS:
                raise _MissingMethodError(f"{name}() is not supported.")
            return super().__getattribute__(name)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    # The model

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the rows and columns that the model was fitted to."""
        return self.model.frame.copy()

    @property
    def formula(self) -> Formula | MultivariateFormula:
        """The model's formulas, in the form that `bf` or `mvbf` returns."""
        return self.model.formula

    @property
    def family(self) -> Family | dict[str, Family]:
        """The response's family. For a multivariate model, a dict from response names."""
        families = {submodel.resp: submodel.family for submodel in self.model.submodels}
        return families if len(families) > 1 else self.model.family

    @property
    def categories(self) -> tuple[str, ...]:
        """The response's labels, in the order of the last axis of an ordinal `posterior_epred`."""
        return self.model.response_spec.response.categories

    def stancode(self) -> str:
        """Generate the reference Stan program, which runs in CmdStan with `standata`.

        Returns
        -------
        str
        """
        return compile_reference(self.model, self.options).code

    def standata(self) -> StanData:
        """Generate the data for `stancode`.

        Returns
        -------
        dict
            Numbers and arrays, by the names in the program's data block.
        """
        return compile_reference(self.model, self.options).data

    def tuning(self) -> str:
        """Describe how the programs that were sampled differ from `stancode`.

        Returns
        -------
        str
            A few lines for each program.
        """
        return describe_tuning(self)

    def prior_summary(self) -> pd.DataFrame:
        """List the prior of each parameter, and whether it is a default.

        Returns
        -------
        DataFrame
            With brms's columns. It can be the `prior` of `brm`.
        """
        return self.model.prior_table.to_frame()

    def nobs(self) -> int:
        """Count the rows that the model was fitted to.

        Returns
        -------
        int
        """
        return len(self.model.frame)

    def ngrps(self) -> dict[str, int]:
        """Count the levels of each grouping factor.

        Returns
        -------
        dict of str to int
        """
        return self.model.group_sizes

    # Draws and their summaries

    def ndraws(self) -> int:
        """Count the draws of all chains.

        Returns
        -------
        int
        """
        return len(self.draws or ())

    def variables(self) -> list[str]:
        """List the variables that have draws.

        Returns
        -------
        list of str
            Under brms's names.
        """
        return list(self.require_draws().values)

    @validate_call("mc_se")
    def summary(self, priors: bool = False, prob: float = 0.95, robust: bool = False) -> Summary:
        """Summarize the parameters with estimates, intervals and convergence diagnostics.

        Parameters
        ----------
        priors : bool, default False
            Whether to show the priors.
        prob : float, default 0.95
            Probability of the central intervals.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.

        Returns
        -------
        Summary
            It prints as brms's does, and has each table as an attribute.

        Examples
        --------
        >>> fit.summary().fixed.index.tolist()
        ['Intercept', 'days']
        """
        return build_summary(self, priors, prob, robust)

    @validate_call("inc_warmup")
    def as_draws_df(self, variable: Names | None = None, regex: bool = False) -> pd.DataFrame:
        """Return the draws, under brms's names.

        Parameters
        ----------
        variable : str or sequence of str, optional
            Variables to include. An array's name stands for all its elements. Defaults to all.
        regex : bool, default False
            Whether `variable` holds regular expressions.

        Returns
        -------
        DataFrame of shape (draw_count, variable_count + 3)
            The last columns are `.chain`, `.iteration` and `.draw`.

        Examples
        --------
        >>> fit.as_draws_df("b_days").columns.tolist()
        ['b_days', '.chain', '.iteration', '.draw']
        """
        return variables.tabulate_draws(self, variable, regex)

    @validate_call()
    def with_draws(self, draws: DataLike) -> Self:
        """Return the same model with other draws, such as ones sampled in R.

        Parameters
        ----------
        draws : DataFrame
            A row for each draw and a column for each variable, under brms's names. A column
            `.chain` is optional.

        Returns
        -------
        Fit
            Without stored criteria or sampler statistics.
        """
        adopted = Draws.from_frame(draws, self.model)
        if self.draws and self.draws.data_sets:
            adopted = adopted.with_data_sets(self.draws.data_sets)
        return replace(self, draws=adopted, programs=(), criteria={})

    @validate_call("pars fixed")
    def posterior_summary(
        self,
        variable: Names | None = None,
        probs: Probabilities = DEFAULT_PROBS,
        robust: bool = False,
        *,
        regex: bool = False,
    ) -> pd.DataFrame:
        """Summarize each variable with an estimate, its error and its quantiles.

        Parameters
        ----------
        variable : str or sequence of str, optional
            Variables to include. An array's name stands for all its elements. Defaults to all.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        regex : bool, default False
            Whether `variable` holds regular expressions.

        Returns
        -------
        DataFrame of shape (variable_count, 2 + len(probs))
        """
        return variables.summarize_variables(self, variable, probs, robust, regex)

    @validate_call()
    def fixef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        pars: Names | None = None,
    ) -> pd.DataFrame:
        """Summarize the population-level coefficients.

        Parameters
        ----------
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        pars : str or sequence of str, optional
            Coefficients to include. Defaults to all.

        Returns
        -------
        DataFrame of shape (coefficient_count, 2 + len(probs))
            Without `summary`, the shape is (draw_count, coefficient_count).

        Examples
        --------
        >>> fit.fixef().columns.tolist()
        ['Estimate', 'Est.Error', 'Q2.5', 'Q97.5']
        """
        reduce = build_reducer(summary, robust, probs)
        return coefficients.tabulate_fixed_effects(self, pars, reduce)

    @validate_call()
    def ranef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        pars: Names | None = None,
        groups: Names | None = None,
    ) -> dict[str, pd.DataFrame]:
        """Summarize each level's deviations from the population-level coefficients.

        Parameters
        ----------
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        pars : str or sequence of str, optional
            Coefficients to include. Defaults to all.
        groups : str or sequence of str, optional
            Grouping factors to include. Defaults to all.

        Returns
        -------
        dict of str to DataFrame
            For each grouping factor, a row for each level and columns by coefficient and
            statistic. Without `summary`, a row for each draw and columns by coefficient and level.

        Examples
        --------
        >>> fit.ranef()["subject"]["Intercept"].shape
        (18, 4)
        """
        get_draws, reduce = coefficients.get_group_effects, build_reducer(summary, robust, probs)
        return coefficients.tabulate_by_group(self, get_draws, pars, groups, reduce)

    @validate_call()
    def coef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        pars: Names | None = None,
        groups: Names | None = None,
    ) -> dict[str, pd.DataFrame]:
        """Summarize each level's coefficients: `fixef` plus `ranef`.

        Parameters
        ----------
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        pars : str or sequence of str, optional
            Coefficients to include. Defaults to all.
        groups : str or sequence of str, optional
            Grouping factors to include. Defaults to all.

        Returns
        -------
        dict of str to DataFrame
            In the layout of `ranef`.
        """
        get_draws = coefficients.compute_group_coefficients
        reduce = build_reducer(summary, robust, probs)
        return coefficients.tabulate_by_group(self, get_draws, pars, groups, reduce)

    @validate_call("sigma")
    def VarCorr(
        self, *, summary: bool = True, robust: bool = False, probs: Probabilities = DEFAULT_PROBS
    ) -> dict[str, dict[str, pd.DataFrame]]:
        """Summarize the standard deviations, correlations and covariances of group-level effects.

        Parameters
        ----------
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.

        Returns
        -------
        dict of str to dict of str to DataFrame
            For each grouping factor, "sd" has a row for each coefficient. So have "cor" and "cov",
            if any coefficients are correlated. `sigma` is under "residual__".
        """
        return coefficients.tabulate_covariances(self, build_reducer(summary, robust, probs))

    @validate_call()
    def hypothesis(
        self,
        hypothesis: Names | Mapping[str, str],
        class_: str | None = "b",
        group: str = "",
        scope: str = "standard",
        alpha: float = 0.05,
        robust: bool = False,
        seed: Seed = None,
    ) -> Hypothesis:
        """Compute the evidence for statements about parameters, such as "x > 0" or "a = b".

        Parameters
        ----------
        hypothesis : str, sequence of str, or dict from titles to str
            Each joins two expressions with <, > or =.
        class_ : str or None, default "b"
            The prefix that the names in the statements omit.
        group : str, optional
            The grouping factor, for the prefix or for `scope`.
        scope : {"standard", "ranef", "coef"}, default "standard"
            The last two evaluate each statement for every level of `group`.
        alpha : float, default 0.05
            Tail probability: intervals hold 1 - 2 alpha for < and >, and 1 - alpha for =.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        seed : int, optional
            Seed for pairing the draws of variables that share a prior.

        Returns
        -------
        Hypothesis

        Examples
        --------
        >>> fit.hypothesis("days > 0").hypothesis["Post.Prob"].tolist()
        [1.0]
        """
        return evaluate_hypotheses(self, hypothesis, class_, group, scope, alpha, robust, seed)

    @validate_call("pars fixed")
    def prior_draws(self, variable: Names | None = None, *, seed: Seed = None) -> pd.DataFrame:
        """Return draws from the priors of a fit with `sample_prior="yes"`.

        Parameters
        ----------
        variable : str or sequence of str, optional
            Variables to give a column each. By default, each prior has one.
        seed : int, optional
            Seed for making independent the variables that share a prior.

        Returns
        -------
        DataFrame of shape (draw_count, column_count)
        """
        return variables.tabulate_prior_draws(self, variable, seed)

    @validate_call()
    def rhat(self, pars: Names | None = None) -> pd.Series:
        """Compute rank-normalized split R-hat.

        Parameters
        ----------
        pars : str or sequence of str, optional
            Variables to include. Defaults to all.

        Returns
        -------
        Series of shape (variable_count,)
            NaN for a constant.
        """
        return variables.tabulate_convergence(self, pars)["Rhat"]

    @validate_call()
    def neff_ratio(self, pars: Names | None = None) -> pd.Series:
        """Compute the smaller of bulk and tail effective sample size, over the number of draws.

        Parameters
        ----------
        pars : str or sequence of str, optional
            Variables to include. Defaults to all.

        Returns
        -------
        Series of shape (variable_count,)
        """
        return variables.tabulate_convergence(self, pars)["neff_ratio"]

    @validate_call("inc_warmup")
    def nuts_params(self, pars: Names | None = None) -> pd.DataFrame:
        """Return the sampler's statistics of each iteration.

        Parameters
        ----------
        pars : str or sequence of str, optional
            Statistics, such as "divergent__". Defaults to all.

        Returns
        -------
        DataFrame
            A long table with the columns Chain, Iteration, Parameter, Value and Program.
        """
        return variables.tabulate_nuts_statistics(self, pars)

    @validate_call()
    def to_arviz(
        self, *, log_likelihood: bool = True, posterior_predictive: bool = False, seed: Seed = None
    ) -> xarray.DataTree:
        """Export the draws, the sampler's statistics and the response in ArviZ's schema.

        Parameters
        ----------
        log_likelihood : bool, default True
            Whether to include the pointwise log likelihood: 8 bytes for each draw and row.
        posterior_predictive : bool, default False
            Whether to include draws of the response, of the same size.
        seed : int, optional
            Seed for those draws.

        Returns
        -------
        xarray.DataTree
            With the groups posterior, log_prior, sample_stats and observed_data, those that are
            requested, and prior after `sample_prior="yes"`. `row` holds the data's index.

        Examples
        --------
        >>> fit.to_arviz().log_likelihood["reaction"].shape
        (4, 1000, 180)
        """
        log_likelihood = validate_bool("log_likelihood", log_likelihood)
        posterior_predictive = validate_bool("posterior_predictive", posterior_predictive)
        return build_data_tree(self, log_likelihood, posterior_predictive, seed)

    # Predictions

    @validate_call(UNSUPPORTED_OPTIONS)
    def posterior_linpred(
        self,
        transform: bool = False,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        dpar: str | None = None,
        nlpar: str | None = None,
        **options: Unpack[PredictionOptions],
    ) -> Array:
        """Compute draws of a linear predictor.

        Parameters
        ----------
        transform : bool, default False
            Whether to apply the inverse link.
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        dpar, nlpar : str, optional
            A distributional or a non-linear parameter to compute instead.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        ndarray of shape (draw_count, row_count)
            Several responses, or a predictor for each category, add a last axis.
        """
        predictions = self.predictions(newdata, re_formula, **options)
        transform = validate_bool("transform", transform)
        return predictions.compute(
            quantities.build_parameter(predictions.model, dpar, transform, nlpar)
        )

    @validate_call(UNSUPPORTED_OPTIONS)
    def posterior_epred(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        dpar: str | None = None,
        nlpar: str | None = None,
        **options: Unpack[PredictionOptions],
    ) -> Array:
        """Compute draws of the response's mean, or of each category's probability.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        dpar, nlpar : str, optional
            A distributional or a non-linear parameter to compute instead.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        ndarray of shape (draw_count, row_count)
            Categories or several responses add a last axis.

        Examples
        --------
        >>> fit.posterior_epred({"days": [0, 9]}, re_formula="~0").shape
        (4000, 2)
        """
        predictions = self.predictions(newdata, re_formula, **options)
        return predictions.compute(quantities.build_mean(predictions.model, dpar, nlpar))

    @validate_call(UNSUPPORTED_OPTIONS)
    def posterior_predict(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        **options: Unpack[PredictionOptions],
    ) -> Array:
        """Draw the response from the posterior predictive distribution.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        ndarray of shape (draw_count, row_count)
            A factor's categories count from 1, with 0 for a hurdle. Several responses, or one of
            several columns, add a last axis.

        Examples
        --------
        >>> new_subject = {"days": [9], "subject": [99]}
        >>> fit.posterior_predict(new_subject, allow_new_levels=True, ndraws=50).shape
        (50, 1)
        """
        predictions = self.predictions(newdata, re_formula, **options)
        return predictions.compute(
            quantities.build_response_draw(predictions.model, predictions.rng)
        )

    @validate_call(UNSUPPORTED_OPTIONS)
    def log_lik(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        **options: Unpack[PredictionOptions],
    ) -> Array:
        """Compute the pointwise log likelihood, with all constants, multiplied by any `weights()`.

        Parameters
        ----------
        newdata : DataFrame, optional
            Observations, with the response. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        ndarray of shape (draw_count, row_count)
            Summed over the responses. It is -inf where a draw gives the response no density, and
            NaN in a row with a missing value.

        Examples
        --------
        >>> fit.log_lik().shape
        (4000, 180)
        """
        predictions = self.predictions(newdata, re_formula, **options)
        return predictions.compute(quantities.build_log_lik(predictions.model))

    @overload
    def fitted(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., scale: str = ..., *,
        dpar: str | None = ..., nlpar: str | None = ..., summary: Literal[True] = ...,
        robust: bool = ..., probs: Probabilities = ..., **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame: ...  # fmt: skip
    @overload
    def fitted(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., scale: str = ..., *,
        dpar: str | None = ..., nlpar: str | None = ..., summary: Literal[False],
        robust: bool = ..., probs: Probabilities = ..., **options: Unpack[PredictionOptions],
    ) -> Array: ...  # fmt: skip
    @validate_call(UNSUPPORTED_OPTIONS)
    def fitted(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        scale: str = "response",
        *,
        dpar: str | None = None,
        nlpar: str | None = None,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame | Array:
        """Summarize the response's mean in each row, or each category's probability.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        scale : {"response", "linear"}, default "response"
            Whether to summarize `posterior_epred` or `posterior_linpred`.
        dpar, nlpar : str, optional
            A distributional or a non-linear parameter to compute instead.
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame of shape (row_count, 2 + len(probs)), or ndarray
            Categories or several responses add a level of columns. Without `summary`, the draws
            have the shape (draw_count, row_count), with a last axis for those.

        Examples
        --------
        >>> fit.fitted({"days": [0, 9]}, re_formula="~0").shape
        (2, 4)
        """
        predictions = self.predictions(newdata, re_formula, **options)
        if validate_choice(scale, ["response", "linear"], "scale") == "linear":
            quantity = quantities.build_parameter(predictions.model, dpar, False, nlpar)
        else:
            quantity = quantities.build_mean(predictions.model, dpar, nlpar)
        return rows.summarize_rows(predictions, quantity, summary, robust, probs)

    @overload
    def predict(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., *,
        summary: Literal[True] = ..., robust: bool = ..., probs: Probabilities = ...,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame: ...  # fmt: skip
    @overload
    def predict(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., *,
        summary: Literal[False], robust: bool = ..., probs: Probabilities = ...,
        **options: Unpack[PredictionOptions],
    ) -> Array: ...  # fmt: skip
    @validate_call(UNSUPPORTED_OPTIONS)
    def predict(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame | Array:
        """Summarize `posterior_predict` in each row.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame of shape (row_count, 2 + len(probs)), or ndarray
            For a factor, the columns are each category's proportion of the draws. Without
            `summary`, the result of `posterior_predict`.

        Examples
        --------
        >>> fit.predict(probs=(0.1, 0.9)).columns.tolist()
        ['Estimate', 'Est.Error', 'Q10', 'Q90']
        """
        predictions = self.predictions(newdata, re_formula, **options)
        return rows.summarize_responses(predictions, summary, robust, probs)

    @overload
    def residuals(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., method: str = ...,
        type: str = ..., *, summary: Literal[True] = ..., robust: bool = ...,
        probs: Probabilities = ..., **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame: ...  # fmt: skip
    @overload
    def residuals(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., method: str = ...,
        type: str = ..., *, summary: Literal[False], robust: bool = ..., probs: Probabilities = ...,
        **options: Unpack[PredictionOptions],
    ) -> Array: ...  # fmt: skip
    @validate_call(UNSUPPORTED_OPTIONS)
    def residuals(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        method: str = "posterior_predict",
        type: str = "ordinary",
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame | Array:
        """Summarize the response minus its prediction in each row.

        Parameters
        ----------
        newdata : DataFrame, optional
            Observations, with the response. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        method : str, default "posterior_predict"
            The prediction. Also "posterior_epred" or "posterior_linpred".
        type : {"ordinary", "pearson"}, default "ordinary"
            "pearson" divides by the posterior predictive standard deviation.
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame of shape (row_count, 2 + len(probs)), or ndarray
            Categories or several responses add a level of columns. Without `summary`, the draws
            have the shape (draw_count, row_count), with a last axis for those.
        """
        predictions = self.predictions(newdata, re_formula, **options)
        quantity = quantities.build_residual(predictions.model, method, type, predictions.rng)
        return rows.summarize_rows(predictions, quantity, summary, robust, probs)

    @overload
    def pp_mixture(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., *, log: bool = ...,
        summary: Literal[True] = ..., robust: bool = ..., probs: Probabilities = ...,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame: ...  # fmt: skip
    @overload
    def pp_mixture(
        self, newdata: DataLike | None = ..., re_formula: ReFormula = ..., *, log: bool = ...,
        summary: Literal[False], robust: bool = ..., probs: Probabilities = ...,
        **options: Unpack[PredictionOptions],
    ) -> Array: ...  # fmt: skip
    @validate_call(UNSUPPORTED_OPTIONS)
    def pp_mixture(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        log: bool = False,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame | Array:
        """Summarize the probability that each row came from each component of a mixture.

        Parameters
        ----------
        newdata : DataFrame, optional
            Observations, with the response. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        log : bool, default False
            Whether to use log probabilities.
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame of shape (row_count, component_count * (2 + len(probs))), or ndarray
            Without `summary`, the shape is (draw_count, row_count, component_count).
        """
        predictions = self.predictions(newdata, re_formula, **options)
        quantity = quantities.build_membership(predictions.model, validate_bool("log", log))
        return rows.summarize_rows(predictions, quantity, summary, robust, probs)

    # Long tables, in tidybayes's layout

    @validate_call(UNSUPPORTED_OPTIONS)
    def epred_draws(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        value: str = ".epred",
        category: str = ".category",
        dpar: ParameterNames = None,
        nlpar: Names | None = None,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Return `posterior_epred` as a long table.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        value, category : str
            Names of the columns for the values, and for any categories or responses.
        dpar, nlpar : str or sequence of str, optional
            Parameters to add as columns. `dpar=True` adds all distributional parameters.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame
            A row for each row of data, draw and category. The columns are the data's, `.row`,
            `.chain`, `.iteration`, `.draw`, any `category`, `value` and the added parameters.

        Examples
        --------
        >>> fit.epred_draws({"days": [0, 9]}, "~0", ndraws=5).columns.tolist()
        ['days', '.row', '.chain', '.iteration', '.draw', '.epred']
        """
        predictions = long.number_draws(self).predictions(newdata, re_formula, **options)
        quantity = quantities.build_mean(predictions.model)
        return long.tabulate_quantity(predictions, quantity, value, category, dpar, nlpar)

    @validate_call(UNSUPPORTED_OPTIONS)
    def linpred_draws(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        value: str = ".linpred",
        category: str = ".category",
        dpar: ParameterNames = None,
        nlpar: Names | None = None,
        transform: bool = False,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Return `posterior_linpred` as a long table.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        value, category : str
            Names of the columns for the values, and for any categories or responses.
        dpar, nlpar : str or sequence of str, optional
            Parameters to add as columns. `dpar=True` adds all distributional parameters.
        transform : bool, default False
            Whether to apply the inverse link.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame
            In the layout of `epred_draws`.
        """
        predictions = long.number_draws(self).predictions(newdata, re_formula, **options)
        mu = quantities.build_parameter(
            predictions.model, "mu", validate_bool("transform", transform)
        )
        return long.tabulate_quantity(predictions, mu, value, category, dpar, nlpar, transform)

    @validate_call(UNSUPPORTED_OPTIONS)
    def predicted_draws(
        self,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        *,
        value: str = ".prediction",
        category: str = ".category",
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Return `posterior_predict` as a long table, with a factor's labels in place of codes.

        Parameters
        ----------
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        value, category : str
            Names of the columns for the values, and for any categories or responses.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame
            In the layout of `epred_draws`.
        """
        predictions = long.number_draws(self).predictions(newdata, re_formula, **options)
        return long.tabulate_responses(predictions, value, category)

    @validate_call("sep")
    def spread_draws(
        self,
        *variables: str,
        regex: bool = False,
        ndraws: int | None = None,
        draw_ids: OneBasedIndices | None = None,
        seed: Seed = None,
    ) -> pd.DataFrame:
        """Return draws with a column for each variable, and for each index that is named.

        Parameters
        ----------
        *variables : str
            Each with names for its indices, as in "r_g[g, term]".
        regex : bool, default False
            Whether the part before the indices is a regular expression for the whole name.
        ndraws : int, optional
            Number of draws to select at random. Defaults to all.
        draw_ids : int or sequence of int, optional
            Draws to select, counting from 1.
        seed : int, optional
            Seed for everything that is random.

        Returns
        -------
        DataFrame
            A row for each draw and combination of indices, with `.chain`, `.iteration`, `.draw`.

        Examples
        --------
        >>> fit.spread_draws("b_days", "r_subject[subject, term]", ndraws=10).shape
        (180, 7)
        """
        tables = long.tabulate_variables(self, variables, regex, ndraws, draw_ids, seed)
        return long.join_variables(tables)

    @validate_call("sep")
    def gather_draws(
        self,
        *variables: str,
        regex: bool = False,
        ndraws: int | None = None,
        draw_ids: OneBasedIndices | None = None,
        seed: Seed = None,
    ) -> pd.DataFrame:
        """Return draws with the variables stacked in the columns `.variable` and `.value`.

        Parameters
        ----------
        *variables : str
            Each with names for its indices, as in "r_g[g, term]".
        regex : bool, default False
            Whether the part before the indices is a regular expression for the whole name.
        ndraws : int, optional
            Number of draws to select at random. Defaults to all.
        draw_ids : int or sequence of int, optional
            Draws to select, counting from 1.
        seed : int, optional
            Seed for everything that is random.

        Returns
        -------
        DataFrame
            A row for each draw and element, with its indices, `.chain`, `.iteration` and `.draw`.
        """
        tables = long.tabulate_variables(self, variables, regex, ndraws, draw_ids, seed)
        return long.stack_variables(tables)

    # Estimands

    @validate_call("spaghetti ordinal transform select_points probs")
    def conditional_effects(
        self,
        effects: Names | None = None,
        conditions: Conditions | None = None,
        int_conditions: GridValues | None = None,
        re_formula: ReFormula = "~0",
        *,
        prob: float = 0.95,
        robust: bool = True,
        method: str = "posterior_epred",
        surface: bool = False,
        categorical: bool = False,
        resolution: int = 100,
        too_far: float = 0,
        resp: Names | None = None,
        dpar: str | None = None,
        nlpar: str | None = None,
        allow_new_levels: bool = False,
        sample_new_levels: str = "uncertainty",
        ndraws: int | None = None,
        draw_ids: OneBasedIndices | None = None,
        seed: Seed = None,
    ) -> ConditionalEffects:
        """Predict as one or two predictors vary, with the others at their means or first levels.

        Parameters
        ----------
        effects : str or sequence of str, optional
            Such as "x" or "x:z". Defaults to the main effects and two-way interactions.
        conditions : dict or DataFrame, optional
            Values at which to hold other predictors, with a panel for each row.
        int_conditions : dict, optional
            Values for a predictor that varies: a list, a dict from labels to values, or a
            function of its column. A second numeric predictor defaults to its mean and ± 1 SD.
        re_formula : str or None, default "~0"
            Group-level terms to include: None for all, "~0" for none. The effect of a column
            that only groups always includes the terms of that column.
        prob : float, default 0.95
            Probability of the central intervals.
        robust : bool, default True
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        method : str, default "posterior_epred"
            The prediction. Also "posterior_predict" or "posterior_linpred".
        surface : bool, default False
            Whether two numeric predictors span a full grid.
        categorical : bool, default False
            Whether to estimate each category's probability.
        resolution : int, default 100
            Number of points along a numeric axis.
        too_far : float, default 0
            If positive, points of a surface that are further from the data, on the unit square,
            are omitted.
        resp : str or sequence of str, optional
            Responses of a multivariate model. Defaults to all, under keys such as "y.y_x".
        dpar, nlpar : str, optional
            A distributional or a non-linear parameter to compute instead.
        allow_new_levels : bool, default False
            Whether `conditions` may name levels that are not in the training data.
        sample_new_levels : {"uncertainty", "gaussian", "old_levels"}, default "uncertainty"
            How to draw the effects of a new level, or of a grouping factor that is not set.
        ndraws : int, optional
            Number of draws to select at random. Defaults to all.
        draw_ids : int or sequence of int, optional
            Draws to select, counting from 1.
        seed : int, optional
            Seed for everything that is random.

        Returns
        -------
        ConditionalEffects
            A mapping from each effect to its table. Its `plot` method draws them.

        Examples
        --------
        >>> len(fit.conditional_effects("days")["days"])
        100
        """
        unfiltered = self.predictions(
            resp=resp,
            incl_autocor=False,
            allow_new_levels=True,
            sample_new_levels=sample_new_levels,
            ndraws=ndraws,
            draw_ids=draw_ids,
            seed=seed,
        )
        predictions = unfiltered
        if re_formula is not None:
            predictions = unfiltered.select_group_effects(
                select_group_effects(re_formula, self.model)
            )
        predictors = Predictor.from_model(self.model, predictions.terms)
        selected_effects = select_effects(effects, self.model, predictors)
        grid_options = GridOptions.from_arguments(
            predictors, int_conditions, resolution, surface, too_far
        )
        by_response = {
            response_predictions.model.submodel.resp: conditional.compute_conditional_effects(
                build_estimand(
                    response_predictions,
                    method,
                    dpar,
                    nlpar,
                    validate_bool("categorical", categorical),
                ),
                response_predictions,
                unfiltered.terms,
                selected_effects,
                predictors,
                conditions,
                grid_options,
                validate_number("prob", prob, 0, 1),
                validate_bool("robust", robust),
                validate_bool("allow_new_levels", allow_new_levels),
            )
            for response_predictions in map(
                predictions.select_responses, predictions.model.responses
            )
        }
        return conditional.join_responses(by_response)

    @validate_call("spaghetti nsamples subset probs")
    def conditional_smooths(
        self,
        smooths: Names | None = None,
        int_conditions: GridValues | None = None,
        *,
        prob: float = 0.95,
        surface: bool = True,
        resolution: int = 100,
        too_far: float = 0,
        ndraws: int | None = None,
        draw_ids: OneBasedIndices | None = None,
        seed: Seed = None,
    ) -> ConditionalEffects:
        """Estimate each smooth's contribution to its linear predictor.

        Parameters
        ----------
        smooths : str or sequence of str, optional
            Such as "s(x)". Defaults to all.
        int_conditions : dict, optional
            Values for a predictor that varies: a list, a dict from labels to values, or a
            function of its column. A second numeric predictor defaults to its mean and ± 1 SD.
        prob : float, default 0.95
            Probability of the central intervals.
        surface : bool, default True
            Whether two numeric covariates span a full grid. A third makes three panels.
        resolution : int, default 100
            Number of points along a numeric axis.
        too_far : float, default 0
            If positive, points of a surface that are further from the data, on the unit square,
            are omitted.
        ndraws : int, optional
            Number of draws to select at random. Defaults to all.
        draw_ids : int or sequence of int, optional
            Draws to select, counting from 1.
        seed : int, optional
            Seed for everything that is random.

        Returns
        -------
        ConditionalEffects
            A mapping from keys such as "mu: s(x)" to tables. Its `plot` method draws them.
        """
        predictors = Predictor.from_model(self.model)
        predictions = self.predictions(ndraws=ndraws, draw_ids=draw_ids, seed=seed)
        grid_options = GridOptions.from_arguments(
            predictors, int_conditions, resolution, surface, too_far
        )
        prob = validate_number("prob", prob, 0, 1)
        return conditional.compute_conditional_smooths(
            predictions, smooths, predictors, grid_options, prob
        )

    @validate_call(UNSUPPORTED_OPTIONS)
    def expected_utility(
        self,
        utility: UtilityLike,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        **options: Unpack[PredictionOptions],
    ) -> Array:
        """Compute draws of the expected utility, conditional on the outcomes that have one.

        Parameters
        ----------
        utility : dict, DataFrame or callable
            The value of each outcome: a dict by category; a table with the response's column, any
            columns of the data to match on, and one of values; or a function of an outcome and a
            dict of the data's columns. An outcome with no value, or with NaN, is impossible.
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        ndarray of shape (draw_count, row_count)

        Examples
        --------
        >>> fit.expected_utility(lambda y, data: -((y - 250) ** 2), ndraws=10).shape
        (10, 180)
        """
        predictions = self.predictions(newdata, re_formula, **options)
        return decisions.compute_expected_utility(predictions, utility)

    @validate_call(UNSUPPORTED_OPTIONS)
    def impossible_mass(
        self,
        utility: UtilityLike,
        newdata: DataLike | None = None,
        re_formula: ReFormula = None,
        **options: Unpack[PredictionOptions],
    ) -> pd.Series:
        """Compute the posterior probability of the outcomes that have no utility.

        Parameters
        ----------
        utility : dict, DataFrame or callable
            The value of each outcome, as in `expected_utility`.
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        Series of shape (row_count,)
            Under the data's index.
        """
        predictions = self.predictions(newdata, re_formula, **options)
        return decisions.compute_impossible_mass(predictions, utility)

    @validate_call(UNSUPPORTED_OPTIONS)
    def contributions(
        self,
        group: str,
        utility: UtilityLike,
        typical: TypicalValues | None = None,
        newdata: DataLike | None = None,
        *,
        re_formula: ReFormula = None,
        prob: float = 0.95,
        **options: Unpack[PredictionOptions],
    ) -> pd.DataFrame:
        """Compare each level's expected utility with that of a typical level in the same rows.

        Parameters
        ----------
        group : str
            The grouping factor. A typical level has none of its effects, in any parameter.
        utility : dict, DataFrame or callable
            The value of each outcome, as in `expected_utility`.
        typical : dict, optional
            The predictors of a typical level, each as one value or as a dict from values to their
            probabilities.
        newdata : DataFrame, optional
            Rows to predict. Defaults to the training data.
        re_formula : str, optional
            Group-level terms to include: None for all, "~0" for none.
        prob : float, default 0.95
            Probability of the central intervals.
        **options : PredictionOptions
            `resp`, `incl_autocor`, `oos`, `allow_new_levels`, `sample_new_levels`, `ndraws`,
            `draw_ids` and `seed`, as in `predictions`.

        Returns
        -------
        DataFrame of shape (level_count, 7)
            Best first: the number of `rows`, the mean difference as `rate`, its sum as `total`,
            and the `_lower` and `_upper` limits of those two.
        """
        predictions = self.predictions(newdata, re_formula, **options)
        return decisions.compute_contributions(predictions, group, utility, typical, prob)

    # Model criteria

    @validate_call(f"{_UNSUPPORTED_CRITERION_OPTIONS} moment_match_args save_psis")
    def loo(
        self,
        *,
        reloo: bool = False,
        k_threshold: float = MAX_PARETO_K,
        reloo_args: Mapping[str, OptionValue] | None = None,
        moment_match: bool = False,
        **options: Unpack[EvaluationOptions],
    ) -> Criterion:
        """Estimate leave-one-out cross-validation by Pareto smoothed importance sampling.

        Parameters
        ----------
        reloo : bool, default False
            Whether to refit for each row whose Pareto k is above `k_threshold`, or else to warn.
        k_threshold : float, default 0.7
            The largest Pareto k that is trusted.
        reloo_args : dict, optional
            Keyword arguments of `reloo`.
        moment_match : bool, default False
            True is not supported.
        **options : EvaluationOptions
            `newdata`, `re_formula` and the other arguments of `predictions`. Without any, a
            result that `add_criterion` has stored is reused.

        Returns
        -------
        Criterion

        Examples
        --------
        >>> fit.loo().estimates.index.tolist()
        ['elpd_loo', 'p_loo', 'looic']
        """
        if validate_bool("moment_match", moment_match):
            hint = "reloo=True gives the exact answer for the same rows."
            raise UnsupportedError("The argument 'moment_match' is not supported.", hint=hint)
        if validate_bool("reloo", reloo):
            if conflicting_names := options.keys() - {"seed", "resp"}:
                raise ArgumentError(
                    f"reloo=True cannot be combined with {format_names(conflicting_names)}."
                )
            arguments: dict[str, Any] = {**options, **(reloo_args or {})}
            return self.reloo(k_threshold=k_threshold, **arguments)
        if reloo_args:
            raise ArgumentError("reloo_args needs reloo=True.")
        return criteria.compute_loo(self, k_threshold, options)

    @validate_call(_UNSUPPORTED_CRITERION_OPTIONS)
    def waic(self, **options: Unpack[EvaluationOptions]) -> Criterion:
        """Compute the widely applicable information criterion.

        Parameters
        ----------
        **options : EvaluationOptions
            `newdata`, `re_formula` and the other arguments of `predictions`. Without any, a
            result that `add_criterion` has stored is reused.

        Returns
        -------
        Criterion
        """
        return criteria.compute_waic(self, options)

    @validate_call("newdata check recompile future_args")
    def reloo(
        self,
        loo: Criterion | None = None,
        k_threshold: float = MAX_PARETO_K,
        *,
        resp: Names | None = None,
        seed: Seed = None,
        executor: Executor | None = None,
        **sampler: Unpack[RefitOptions],
    ) -> Criterion:
        """Correct `loo` with a refit for each row whose Pareto k is too large.

        Parameters
        ----------
        loo : Criterion, optional
            This fit's `loo`. By default it is computed.
        k_threshold : float, default 0.7
            Rows with a larger Pareto k are refitted.
        resp : str or sequence of str, optional
            Responses to score. Defaults to all.
        seed : int, optional
            Seed for everything that is random.
        executor : concurrent.futures.Executor, optional
            Runs the refits.
        **sampler : RefitOptions
            `chains`, `iter`, `warmup`, `cores`, `control` and `refresh` for the refits.

        Returns
        -------
        Criterion
        """
        return criteria.compute_reloo(self, loo, k_threshold, resp, seed, executor, sampler)

    @validate_call(
        "compare model_names pointwise Ksub joint save_fits recompile future_args newdata"
    )
    def kfold(
        self,
        K: int | None = None,
        *,
        folds: Folds | None = None,
        group: str | None = None,
        resp: Names | None = None,
        seed: Seed = None,
        executor: Executor | None = None,
        **sampler: Unpack[RefitOptions],
    ) -> Criterion:
        """Cross-validate with a refit for each fold.

        Parameters
        ----------
        K : int, optional
            Number of folds. Defaults to 10, unless `folds` or `group` determines it.
        folds : {"stratified", "grouped", "loo"} or array of shape (row_count,), optional
            How to assign folds, or the fold of each row. By default they are random.
        group : str, optional
            The column that "stratified" and "grouped" use. Alone, it makes each level a fold.
        resp : str or sequence of str, optional
            Responses to score. Defaults to all.
        seed : int, optional
            Seed for everything that is random.
        executor : concurrent.futures.Executor, optional
            Runs the refits.
        **sampler : RefitOptions
            `chains`, `iter`, `warmup`, `cores`, `control` and `refresh` for the refits.

        Returns
        -------
        Criterion
        """
        return criteria.compute_kfold(self, K, folds, group, resp, seed, executor, sampler)

    @validate_call(f"nlpar {UNSUPPORTED_OPTIONS}")
    def bayes_R2(
        self,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        **options: Unpack[EvaluationOptions],
    ) -> pd.DataFrame:
        """Compute R²: the variance of the fitted means, over itself plus that of the residuals.

        Parameters
        ----------
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        **options : EvaluationOptions
            `newdata`, `re_formula` and the other arguments of `predictions`. Without any, a
            result that `add_criterion` has stored is reused.

        Returns
        -------
        DataFrame of shape (response_count, 2 + len(probs))
            Without `summary`, the shape is (draw_count, response_count).
        """
        reduce = build_reducer(summary, robust, probs)
        return reduce(criteria.compute_r_squared(self, "bayes_R2", options))

    @validate_call(f"args_epred args_loglik {UNSUPPORTED_OPTIONS}")
    def loo_R2(
        self,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Probabilities = DEFAULT_PROBS,
        **options: Unpack[EvaluationOptions],
    ) -> pd.DataFrame:
        """Compute R² of the leave-one-out predictions, with draws from a Bayesian bootstrap.

        Parameters
        ----------
        summary : bool, default True
            Whether to return statistics, or else the draws.
        robust : bool, default False
            Whether to use the median and the MAD in place of the mean and the standard deviation.
        probs : float or sequence of float, default (0.025, 0.975)
            Probabilities of the quantiles.
        **options : EvaluationOptions
            `newdata`, `re_formula` and the other arguments of `predictions`. Without any, a
            result that `add_criterion` has stored is reused.

        Returns
        -------
        DataFrame of shape (response_count, 2 + len(probs))
            Without `summary`, the shape is (draw_count, response_count).
        """
        reduce = build_reducer(summary, robust, probs)
        return reduce(criteria.compute_r_squared(self, "loo_R2", options))

    @validate_call("repetitions cores use_neff maxiter silent verbose recompile")
    def bridge_sampler(self, *, method: str | None = None, seed: Seed = None) -> MarginalLikelihood:
        """Estimate the log marginal likelihood by bridge sampling. All priors must be proper.

        Parameters
        ----------
        method : {"normal", "warp3"}, optional
            The proposal. "warp3" allows for skew, at twice the cost of the default, "normal".
        seed : int, optional
            Seed for the draws from the proposal.

        Returns
        -------
        Bridge
            With the estimate as `logml`, and its Monte Carlo `error`.
        """
        return criteria.compute_marginal_likelihood(self, method, seed)

    @validate_call(f"model_name force_save {_UNSUPPORTED_CRITERION_OPTIONS}")
    def add_criterion(
        self,
        criterion: Names,
        *,
        overwrite: bool = False,
        file: FilePath | None = None,
        **arguments: Unpack[CriterionOptions],
    ) -> Self:
        """Return a fit that stores criteria, for its own methods and for comparisons to reuse.

        Parameters
        ----------
        criterion : str or sequence of str
            From "loo", "waic", "kfold", "loo_R2", "bayes_R2" and "marglik".
        overwrite : bool, default False
            Whether to recompute a criterion that is stored. Passing any `arguments` implies it.
        file : str or path, optional
            Where to save the result.
        **arguments : CriterionOptions
            For the method that computes each criterion, but not `newdata` or `re_formula`.

        Returns
        -------
        Fit

        Examples
        --------
        >>> list(fit.add_criterion("loo").criteria)
        ['loo']
        """
        for name in arguments.keys() & {"newdata", "re_formula"}:
            raise UnsupportedError(f"The argument of add_criterion() {name!r} is not supported.")
        fit = criteria.add_criteria(self, criterion, overwrite, arguments)
        if file is not None:
            save_or_warn(fit, file)
        return fit

    # Plots

    @validate_call("pars nvariables N fixed theme plot ask newpage")
    def plot(
        self,
        variable: Names | None = None,
        regex: bool = False,
        *,
        combo: Sequence[str] = ("dens", "trace"),
        bins: int = 30,
    ) -> StandaloneFigure:
        """Plot each variable's density beside the traces of its chains.

        Parameters
        ----------
        variable : str or sequence of str, optional
            Variables to plot. Defaults to those of the summary that are not constant.
        regex : bool, default False
            Whether `variable` holds regular expressions.
        combo : sequence of str, default ("dens", "trace")
            The plots in each row, from "hist", "dens", "dens_overlay", "trace" and "acf".
        bins : int, default 30
            Number of bins, for "hist".

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_combo(Chains.from_fit(self, variable, regex), combo, bins)

    @validate_call(f"pars fixed {UNSUPPORTED_MCMC_OPTIONS}")
    def mcmc_plot(
        self,
        type: str = "intervals",
        variable: Names | None = None,
        regex: bool = False,
        **options: Unpack[McmcPlotOptions],
    ) -> StandaloneFigure:
        """Plot the draws or their diagnostics.

        Parameters
        ----------
        type : str, default "intervals"
            Also "areas", "hist", "dens", "dens_overlay", "trace", "acf", "rhat" or "neff".
        variable : str or sequence of str, optional
            Variables to plot. Defaults to those of the summary that are not constant.
        regex : bool, default False
            Whether `variable` holds regular expressions.
        **options : McmcPlotOptions
            `prob`, `prob_outer`, `bins` or `lags`, depending on `type`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_mcmc(Chains.from_fit(self, variable, regex), type, options)

    @validate_call("pars fixed np diag_fun off_diag_fun off_diag_args diag_args condition")
    def pairs(self, variable: Names | None = None, regex: bool = False) -> StandaloneFigure:
        """Plot each variable's draws against each other's, with the divergences marked.

        Parameters
        ----------
        variable : str or sequence of str, optional
            Up to 20 variables. Defaults to the first 6 of the summary that are not constant.
        regex : bool, default False
            Whether `variable` holds regular expressions.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_pairs(
            Chains.from_fit(self, variable, regex), is_default_selection=variable is None
        )

    @validate_call(f"{UNSUPPORTED_CHECK_OPTIONS} {UNSUPPORTED_OPTIONS}")
    def pp_check(
        self,
        type: str | None = None,
        ndraws: int | None = None,
        *,
        group: str | None = None,
        newdata: DataLike | None = None,
        **options: Unpack[CheckOptions],
    ) -> StandaloneFigure:
        """Plot the response beside replicates from the posterior predictive distribution.

        Parameters
        ----------
        type : str, optional
            "dens_overlay", "ecdf_overlay", "hist", "bars", "rootogram", "stat", "stat_2d",
            "intervals", "ribbon", "pit_ecdf", "loo_pit_overlay", "loo_pit_qq" or "loo_pit_ecdf".
            Defaults to "bars" for categories and small counts, and otherwise to "dens_overlay".
        ndraws : int, optional
            Number of replicates. Defaults to 10 for the first three types, and otherwise to all.
        group : str, optional
            A column, each level of which gets a panel.
        newdata : DataFrame, optional
            Observations, with the response. Defaults to the training data.
        **options : CheckOptions
            `re_formula`, the other options of `predictions`, and those of the type: `prob`,
            `prob_outer`, `stat`, `bins`, `freq`, `style`, `x`, `samples` or `plot_diff`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_predictive_check(self, type, ndraws, group, newdata, options)

    # Refitting and saving

    @validate_call(f"recompile {UNSUPPORTED_ARGUMENTS}", renamed={"data": "newdata"})
    def update(
        self,
        formula: FormulaLike | None = None,
        newdata: DataLike | Sequence[DataLike] | None = None,
        **options: Unpack[UpdateOptions],
    ) -> Self:
        """Fit again with another formula, other data or other arguments of `brm`.

        Parameters
        ----------
        formula : str or formula, optional
            A dot stands for the same side of the old formula, as in ". ~ . + x".
        newdata : DataFrame or list of DataFrame, optional
            The data to fit. The draws for several data sets are pooled.
        **options : UpdateOptions
            `family`, `prior` and the keywords of `brm`. Each defaults to this fit's value, except
            that `seed` is random and that `file` and `executor` are not inherited.

        Returns
        -------
        Fit

        Examples
        --------
        >>> fit.update(". ~ . - days", empty=True).formula
        reaction ~ (1 | subject)
        """
        return update_fit(self, formula, newdata, options)

    @validate_call()
    def save(self, path: FilePath) -> None:
        """Write the whole fit to one file, for `load`. A failure leaves any old file as it was.

        Parameters
        ----------
        path : str or path
            The file. If it exists, it must be a saved fit.
        """
        save_fit(self, path)


@validate_call()
def load(path: FilePath) -> Fit:
    """Read a fit that `Fit.save` or `brm(file=)` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    Fit
    """
    return load_fit(path, Fit)

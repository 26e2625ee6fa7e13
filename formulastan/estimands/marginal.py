"""The public functions for predictions, comparisons and slopes, and their averages."""

from typing import Unpack

from formulastan.errors import ArgumentError
from formulastan.estimands.comparisons import (
    ComparisonFunction,
    compute_comparisons,
    compute_slopes,
)
from formulastan.estimands.counterfactuals import compute_predictions
from formulastan.estimands.estimates import Estimates
from formulastan.estimands.request import EstimandOptions, Request
from formulastan.estimands.variables import Variables
from formulastan.posterior import Posterior
from formulastan.type_aliases import DataLike, Names
from formulastan.validation import validate_call

_validate_call = validate_call("vcov df equivalence numderiv byfun p_adjust")


@_validate_call
def predictions(
    fit: Posterior,
    newdata: DataLike | str | None = None,
    variables: Variables | None = None,
    *,
    by: bool | Names | None = False,
    **options: Unpack[EstimandOptions],
) -> Estimates:
    """Predict each row.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    newdata : DataFrame or {"mean", "balanced"}, optional
        Rows to evaluate, such as a `datagrid`. Defaults to the training data.
    variables : str, sequence of str or dict, optional
        Predictors to set in every row, with their values, as in `{"dose": [0, 10]}`. A name alone
        takes its levels, or Tukey's five numbers. `by=True` averages for each combination.
    by : bool, str or sequence of str, default False
        Columns whose groups of rows are averaged. True averages all rows, and False none.
    **options
        `wts`, `type`, `hypothesis`, `transform`, `conf_level`, `dpar`, `nlpar`, `re_formula`,
        `integrate_groups` and the options of predictions; see `EstimandOptions`.

    Returns
    -------
    Estimates
        The draws and the table, with an estimate for each row and category.
    """
    request = Request.from_arguments(fit, newdata, options, variables is not None)
    return compute_predictions(request, variables, False if by is None else by)


@_validate_call
def avg_predictions(
    fit: Posterior,
    newdata: DataLike | str | None = None,
    variables: Variables | None = None,
    *,
    by: bool | Names | None = True,
    **options: Unpack[EstimandOptions],
) -> Estimates:
    """Average the predictions over rows, within each draw.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    newdata : DataFrame or {"mean", "balanced"}, optional
        Rows to evaluate, such as a `datagrid`. Defaults to the training data.
    variables : str, sequence of str or dict, optional
        Predictors to set in every row, with their values, as in `{"dose": [0, 10]}`. A name alone
        takes its levels, or Tukey's five numbers. `by=True` averages for each combination.
    by : bool, str or sequence of str, default True
        Columns whose groups of rows are averaged. True averages all rows, and False none.
    **options
        `wts`, `type`, `hypothesis`, `transform`, `conf_level`, `dpar`, `nlpar`, `re_formula`,
        `integrate_groups` and the options of predictions; see `EstimandOptions`.

    Returns
    -------
    Estimates
        The draws and the table, with an estimate for each group of `by` and category.
    """
    return predictions(fit, newdata, variables, by=True if by is None else by, **options)


@_validate_call
def comparisons(
    fit: Posterior,
    newdata: DataLike | str | None = None,
    variables: Variables | None = None,
    *,
    comparison: str | ComparisonFunction = "difference",
    cross: bool = False,
    by: bool | Names | None = False,
    **options: Unpack[EstimandOptions],
) -> Estimates:
    """Compare each row's predictions before and after a change in a predictor.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    newdata : DataFrame or {"mean", "balanced"}, optional
        Rows to evaluate, such as a `datagrid`. Defaults to the training data.
    variables : str, sequence of str or dict, optional
        Predictors to change; by default all. A number goes from x to x + 1, and a factor, a 0/1
        column or a `mo()` term from its first level to each other one. A dict gives a number a
        step, "sd", "2sd", "iqr", "minmax" or a pair, and a factor "reference", "sequential",
        "pairwise", "minmax" or a pair.
    comparison : {"difference", "ratio", "lnratio", "lnor", "lift"} or callable
        A named comparison is applied after averaging. A function takes one draw's vectors `hi`
        and `lo` of a group, and returns one value, or one for each row, which are then averaged.
    cross : bool, default False
        Whether all `variables` change at once.
    by : bool, str or sequence of str, default False
        Columns whose groups of rows are averaged. True averages all rows, and False none.
    **options
        `wts`, `type`, `hypothesis`, `transform`, `conf_level`, `dpar`, `nlpar`, `re_formula`,
        `integrate_groups` and the options of predictions; see `EstimandOptions`.

    Returns
    -------
    Estimates
        The draws and the table, with an estimate for each row, contrast and category.
    """
    request = Request.from_arguments(fit, newdata, options, is_counterfactual=True)
    return compute_comparisons(request, variables, comparison, cross, False if by is None else by)


@_validate_call
def avg_comparisons(
    fit: Posterior,
    newdata: DataLike | str | None = None,
    variables: Variables | None = None,
    *,
    comparison: str | ComparisonFunction = "difference",
    cross: bool = False,
    by: bool | Names | None = True,
    **options: Unpack[EstimandOptions],
) -> Estimates:
    """Compare the average predictions before and after a change in a predictor.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    newdata : DataFrame or {"mean", "balanced"}, optional
        Rows to evaluate, such as a `datagrid`. Defaults to the training data.
    variables : str, sequence of str or dict, optional
        Predictors to change; by default all. A number goes from x to x + 1, and a factor, a 0/1
        column or a `mo()` term from its first level to each other one. A dict gives a number a
        step, "sd", "2sd", "iqr", "minmax" or a pair, and a factor "reference", "sequential",
        "pairwise", "minmax" or a pair.
    comparison : {"difference", "ratio", "lnratio", "lnor", "lift"} or callable
        A named comparison is applied after averaging. A function takes one draw's vectors `hi`
        and `lo` of a group, and returns one value, or one for each row, which are then averaged.
    cross : bool, default False
        Whether all `variables` change at once.
    by : bool, str or sequence of str, default True
        Columns whose groups of rows are averaged. True averages all rows, and False none.
    **options
        `wts`, `type`, `hypothesis`, `transform`, `conf_level`, `dpar`, `nlpar`, `re_formula`,
        `integrate_groups` and the options of predictions; see `EstimandOptions`.

    Returns
    -------
    Estimates
        The draws and the table, with an estimate for each group of `by`, contrast and category.
    """
    return comparisons(
        fit,
        newdata,
        variables,
        comparison=comparison,
        cross=cross,
        by=True if by is None else by,
        **options,
    )


@_validate_call
def slopes(
    fit: Posterior,
    newdata: DataLike | str | None = None,
    variables: Names | None = None,
    *,
    slope: str = "dydx",
    eps: float | None = None,
    by: bool | Names | None = False,
    **options: Unpack[EstimandOptions],
) -> Estimates:
    """Differentiate each row's prediction by a predictor.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    newdata : DataFrame or {"mean", "balanced"}, optional
        Rows to evaluate, such as a `datagrid`. Defaults to the training data.
    variables : str or sequence of str, optional
        Predictors to differentiate by; by default all. A factor, a 0/1 column or a `mo()` term
        gets the differences from its first level.
    slope : {"dydx", "eyex", "eydx", "dyex"}, default "dydx"
        The derivative, or the derivative times x / y, 1 / y or x.
    eps : float, optional
        Step of the central difference. Defaults to 1e-4 times the predictor's range.
    by : bool, str or sequence of str, default False
        Columns whose groups of rows are averaged. True averages all rows, and False none.
    **options
        `wts`, `type`, `hypothesis`, `transform`, `conf_level`, `dpar`, `nlpar`, `re_formula`,
        `integrate_groups` and the options of predictions; see `EstimandOptions`.

    Returns
    -------
    Estimates
        The draws and the table, with an estimate for each row, contrast and category.
    """
    request = Request.from_arguments(fit, newdata, options, is_counterfactual=True)
    if options.get("type") == "prediction":
        raise ArgumentError(
            "type='prediction' is random, so it has no slope.", hint="Use type='response'."
        )
    return compute_slopes(request, variables, slope, eps, False if by is None else by)


@_validate_call
def avg_slopes(
    fit: Posterior,
    newdata: DataLike | str | None = None,
    variables: Names | None = None,
    *,
    slope: str = "dydx",
    eps: float | None = None,
    by: bool | Names | None = True,
    **options: Unpack[EstimandOptions],
) -> Estimates:
    """Average the slopes over rows, within each draw.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    newdata : DataFrame or {"mean", "balanced"}, optional
        Rows to evaluate, such as a `datagrid`. Defaults to the training data.
    variables : str or sequence of str, optional
        Predictors to differentiate by; by default all. A factor, a 0/1 column or a `mo()` term
        gets the differences from its first level.
    slope : {"dydx", "eyex", "eydx", "dyex"}, default "dydx"
        The derivative, or the derivative times x / y, 1 / y or x.
    eps : float, optional
        Step of the central difference. Defaults to 1e-4 times the predictor's range.
    by : bool, str or sequence of str, default True
        Columns whose groups of rows are averaged. True averages all rows, and False none.
    **options
        `wts`, `type`, `hypothesis`, `transform`, `conf_level`, `dpar`, `nlpar`, `re_formula`,
        `integrate_groups` and the options of predictions; see `EstimandOptions`.

    Returns
    -------
    Estimates
        The draws and the table, with an estimate for each group of `by`, contrast and category.
    """
    return slopes(
        fit, newdata, variables, slope=slope, eps=eps, by=True if by is None else by, **options
    )

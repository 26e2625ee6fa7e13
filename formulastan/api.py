"""`brm`, and the other functions that take its arguments."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Literal, Unpack, cast, overload

import pandas as pd
from numpy.typing import ArrayLike

from formulastan.arrays import StanData
from formulastan.compiler.threads import Threading
from formulastan.errors import ArgumentError, DataError
from formulastan.families.resolution import resolve_families
from formulastan.fit import Fit
from formulastan.formula.constructors import FormulaLike, bf
from formulastan.model.build import build_model_and_warn
from formulastan.model.spec import ModelSpec
from formulastan.priors.specification import split_priors
from formulastan.refits.configuration import parse_configuration
from formulastan.refits.execution import ExecutionOptions
from formulastan.refits.multiple import build_data_set_fits
from formulastan.refits.options import (
    UNSUPPORTED_ARGUMENTS,
    BrmOptions,
    Families,
    InitLike,
    PriorLike,
)
from formulastan.storage import FilePath
from formulastan.storage.save_pars import SavePars
from formulastan.type_aliases import DataLike, Scalar
from formulastan.user_stan.stanvars import Stanvars
from formulastan.validation import validate_bool, validate_call, validate_mapping


@validate_call(UNSUPPORTED_ARGUMENTS)
def brm(
    formula: FormulaLike,
    data: DataLike,
    family: Families | None = None,
    prior: PriorLike | None = None,
    *,
    autocor: FormulaLike | None = None,
    data2: Mapping[str, object] | None = None,
    knots: Mapping[str, ArrayLike] | None = None,
    stanvars: Stanvars | Sequence[Stanvars] | None = None,
    drop_unused_levels: bool = True,
    contrasts: Mapping[str, ArrayLike | pd.DataFrame] | None = None,
    hurdle: Scalar | None = None,
    chains: int = 4,
    iter: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    seed: int | None = None,
    init: InitLike | None = None,
    init_r: float = 2,
    control: Mapping[str, Scalar] | None = None,
    algorithm: str = "sampling",
    backend: str = "stanli",
    cores: int | None = None,
    threads: Threading | int | None = None,
    normalize: bool = True,
    reformulate: bool = True,
    save_pars: SavePars | None = None,
    silent: int = 1,
    refresh: int | None = None,
    executor: Executor | None = None,
    sample_prior: Literal["no", "yes", "only"] | bool = "no",
    file: FilePath | None = None,
    file_refit: Literal["on_change", "always", "never"] = "on_change",
    empty: bool = False,
) -> Fit:
    """Fit a Bayesian regression model.

    Parameters
    ----------
    formula : str or formula
        The model in brms's syntax, such as "y ~ x + (1 | g)", or the result of `bf` or `mvbf`.
    data : DataFrame or dict
        The observations, as a pandas or polars data frame or as a dict of columns. Rows with a
        missing value that the model needs are dropped, with a warning.
    family : str or Family, or a list with one per response, optional
        The distribution of the response. A family in `formula` takes precedence. Defaults to
        gaussian.
    prior : Priors, list of Priors or DataFrame, optional
        Results of `set_prior`, or an edited table from `default_prior`. Parameters that it omits
        get the default priors.
    autocor : str or formula, optional
        Autocorrelation terms, such as "~ ar(time, g)", in addition to those in `formula`.
    data2 : dict, optional
        Objects that `formula` names and that are not columns, such as a covariance matrix.
    knots : dict of str to array_like, optional
        Knots of smooth terms, by covariate.
    stanvars : Stanvars or list of Stanvars, optional
        Additional Stan data and code, from `stanvar`.
    drop_unused_levels : bool, default True
        Whether to drop the levels of a factor that no row has.
    contrasts : dict, optional
        The contrast coding by factor: a name such as "sum", or a matrix with a row per level.
    hurdle : str or number, optional
        The response category that is the hurdle, for an ordinal hurdle family.
    chains : int, default 4
        Number of Markov chains.
    iter, warmup : int, optional
        Iterations per chain including warmup, and warmup iterations. If one is given, `iter`
        defaults to 2000 and `warmup` to half of `iter`. With neither, each chain yields 1000
        draws, and the length of warmup is selected automatically.
    thin : int, default 1
        Keep every `thin`-th draw.
    seed : int, optional
        Seed for the sampler. Defaults to a random one, which the summary reports.
    init : "random", float, dict, list of dict or callable, default "random"
        Initial values: 0, a radius for random values, values by the names in the `parameters`
        block of `stancode`, such a dict for each chain, or a function that returns one.
    init_r : float, default 2
        Radius of the random initial values.
    control : dict, optional
        Settings of NUTS: `adapt_delta`, `max_treedepth`, `step_size`, `metric` and `adapt_engaged`.
    algorithm : str, default "sampling"
        NUTS, or one of the approximations "meanfield", "fullrank", "pathfinder" and "laplace".
    backend : str, default "stanli"
        The Stan implementation: "stanli", or "cmdstanpy", which needs CmdStan.
    cores : int, optional
        Number of chains that run in parallel. Defaults to all cores. It does not affect the draws.
    threads : int or Threading, optional
        Number of threads within each chain, or the result of `threading`.
    normalize : bool, default True
        Whether the likelihood of the reference program includes its normalizing constants.
    reformulate : bool, default True
        Whether to sample optimized programs with the same posterior, rather than `stancode`.
    save_pars : SavePars, optional
        Accepted for compatibility with brms. See `save_pars`.
    silent : {0, 1, 2}, default 1
        2 hides the progress bars.
    refresh : int, optional
        0 hides the progress bars.
    executor : concurrent.futures.Executor, optional
        Runs the chains, for example on other machines.
    sample_prior : {"no", "yes", "only"} or bool, default "no"
        "yes" also draws from the priors, and "only" omits the likelihood.
    file : str or path, optional
        Where to save the fit. If the same fit is already there, it is loaded instead of sampled.
    file_refit : {"on_change", "always", "never"}, default "on_change"
        When to sample again although `file` exists. With "never", a different fit is an error.
    empty : bool, default False
        Whether to build the model without sampling it.

    Returns
    -------
    Fit
        The model with its posterior draws. A convergence problem issues a `FormulastanWarning`.

    Examples
    --------
    >>> from formulastan.simulators import simulate_sleep
    >>> slope_prior = set_prior("normal(0, 20)", coef="days")
    >>> pooled = brm("reaction ~ days", simulate_sleep(), prior=slope_prior, seed=1, refresh=0)
    >>> pooled.fixef().index.tolist()
    ['Intercept', 'days']
    """
    options = cast(BrmOptions, locals())
    compile_options, settings = parse_configuration(options)
    execution = ExecutionOptions.from_arguments(options)
    formula = bf(formula, autocor=autocor)
    priors, prior_code = split_priors(prior)
    spec = ModelSpec(
        formula=formula,
        families=resolve_families(formula, family, hurdle),
        priors=priors,
        contrasts=validate_mapping("contrasts", contrasts, "{'f': 'sum'}"),
        drop_unused_levels=validate_bool("drop_unused_levels", drop_unused_levels),
        knots=validate_mapping("knots", knots, "{'month': [0.5, 12.5]}"),
        data2=validate_mapping("data2", data2, "{'A': matrix}"),
        stanvars=Stanvars.from_argument(stanvars) + prior_code,
    )
    model = build_model_and_warn(spec, data)
    return execution.sample_pooled([Fit(model, compile_options, settings)])


@overload
def brm_multiple(
    formula: FormulaLike, data: Sequence[DataLike], family: Families | None = ...,
    prior: PriorLike | None = ..., *, combine: Literal[True] = ..., **options: Unpack[BrmOptions],
) -> Fit: ...  # fmt: skip
@overload
def brm_multiple(
    formula: FormulaLike, data: Sequence[DataLike], family: Families | None = ...,
    prior: PriorLike | None = ..., *, combine: Literal[False], **options: Unpack[BrmOptions],
) -> list[Fit]: ...  # fmt: skip
@validate_call(f"recompile {UNSUPPORTED_ARGUMENTS}")
def brm_multiple(
    formula: FormulaLike,
    data: Sequence[DataLike],
    family: Families | None = None,
    prior: PriorLike | None = None,
    *,
    combine: bool = True,
    **options: Unpack[BrmOptions],
) -> Fit | list[Fit]:
    """Fit one model to each of several data sets, such as imputations, and pool the draws.

    The bases, transforms and default priors of the first data set apply to all of them, so that
    each parameter has the same meaning in every fit.

    Parameters
    ----------
    formula : str or formula
        The model, as in `brm`.
    data : list of DataFrame
        The data sets. Their factors must have the same levels.
    family, prior : optional
        As in `brm`.
    combine : bool, default True
        Whether to pool the draws in one fit. `file` requires True.
    **options : BrmOptions
        The keywords of `brm`. `chains` is the number per data set.

    Returns
    -------
    Fit or list of Fit
        One fit with all the chains and the first data set, or one fit per data set.

    Examples
    --------
    >>> from formulastan.simulators import simulate_sleep
    >>> data_sets = [simulate_sleep(seed=1), simulate_sleep(seed=2)]
    >>> brm_multiple("reaction ~ days", data_sets, chains=1, seed=1, refresh=0).ndraws()
    2000
    """
    if not isinstance(data, list | tuple) or not data:
        message = "brm_multiple(): `data` must be a non-empty list of data sets."
        raise DataError(message, hint="For one data set, use brm().")
    if not validate_bool("combine", combine) and options.get("file") is not None:
        raise ArgumentError("A file holds one fit, so file= needs combine=True.")
    execution = ExecutionOptions.from_arguments(options)
    first_fit = _build_empty_fit("brm_multiple", formula, data[0], family, prior, options)
    fits = build_data_set_fits(first_fit, data[1:])
    return execution.sample_pooled(fits) if combine else execution.sample_separately(fits)


@validate_call(UNSUPPORTED_ARGUMENTS)
def stancode(
    formula: FormulaLike | Fit,
    data: DataLike | None = None,
    family: Families | None = None,
    prior: PriorLike | None = None,
    **options: Unpack[BrmOptions],
) -> str:
    """Generate the reference Stan program of a fit, or of the model that `brm` would fit.

    Parameters
    ----------
    formula : str, formula or Fit
        The model, as in `brm`. A fit takes no other arguments.
    data, family, prior : optional
        As in `brm`. A formula requires `data`.
    **options : BrmOptions
        The keywords of `brm`. Nothing is sampled or saved.

    Returns
    -------
    str
        A program that runs in CmdStan with `standata`.

    Examples
    --------
    >>> "poisson_log" in stancode("y ~ x", {"y": [0, 2, 5], "x": [1.0, 2.0, 3.0]}, "poisson")
    True
    """
    return _build_empty_fit("stancode", formula, data, family, prior, options).stancode()


@validate_call(UNSUPPORTED_ARGUMENTS)
def standata(
    formula: FormulaLike | Fit,
    data: DataLike | None = None,
    family: Families | None = None,
    prior: PriorLike | None = None,
    **options: Unpack[BrmOptions],
) -> StanData:
    """Generate the data for the program that `stancode` returns.

    Parameters
    ----------
    formula : str, formula or Fit
        The model, as in `brm`. A fit takes no other arguments.
    data, family, prior : optional
        As in `brm`. A formula requires `data`.
    **options : BrmOptions
        The keywords of `brm`. Nothing is sampled or saved.

    Returns
    -------
    dict
        Numbers and arrays, by the names in the program's data block.

    Examples
    --------
    >>> standata("y ~ x", {"y": [0, 2, 5], "x": [1.0, 2.0, 3.0]}, "poisson")["N"]
    3
    """
    return _build_empty_fit("standata", formula, data, family, prior, options).standata()


@validate_call(UNSUPPORTED_ARGUMENTS)
def default_prior(
    formula: FormulaLike | Fit,
    data: DataLike | None = None,
    family: Families | None = None,
    prior: PriorLike | None = None,
    **options: Unpack[BrmOptions],
) -> pd.DataFrame:
    """List the parameters of a model that accept a prior, with their default priors.

    Parameters
    ----------
    formula : str, formula or Fit
        The model, as in `brm`. A fit takes no other arguments.
    data, family, prior : optional
        As in `brm`. A formula requires `data`.
    **options : BrmOptions
        The keywords of `brm`. Nothing is sampled or saved.

    Returns
    -------
    DataFrame
        A row for each parameter class and coefficient, with brms's columns. An edited copy can be
        the `prior` of `brm`.

    Examples
    --------
    >>> table = default_prior("y ~ x", {"y": [0, 2, 5], "x": [1.0, 2.0, 3.0]}, "poisson")
    >>> sorted(set(table["class"]))
    ['Intercept', 'b']
    """
    fit = _build_empty_fit("default_prior", formula, data, family, prior, options)
    return fit.model.prior_table.to_default_frame()


get_prior = default_prior


def _build_empty_fit(
    function_name: str,
    formula: FormulaLike | Fit,
    data: DataLike | None,
    family: Families | None,
    prior: PriorLike | None,
    options: BrmOptions,
) -> Fit:
    """Call `brm` without sampling. If `formula` is already a fit, return it."""
    if isinstance(formula, Fit):
        if options or any(argument is not None for argument in (data, family, prior)):
            raise ArgumentError(f"{function_name}(): a fit takes no other arguments.")
        return formula
    if data is None:
        raise ArgumentError(f"{function_name}(): `data` is required with a formula.")
    empty_options: BrmOptions = {**options, "empty": True}
    return brm(formula, data, family, prior, **empty_options)

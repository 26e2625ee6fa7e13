"""The keyword options of plots. This module does not import matplotlib."""

from collections.abc import Callable, Sequence
from typing import TypedDict

from formulastan.arrays import Array
from formulastan.prediction.options import BasePredictionOptions
from formulastan.type_aliases import ReFormula

UNSUPPORTED_MCMC_OPTIONS = """
    point_est transformations facet_args binwidth area_method size n_warmup window
"""
UNSUPPORTED_CHECK_OPTIONS = """
    size alpha fatten linewidth width binwidth breaks trim bw adjust kernel n_dens pad discrete
    facet_args compare boundary_correction prefix nsamples subset
"""

type StatisticLike = str | Callable[[Array], float]


class McmcPlotOptions(TypedDict, total=False):
    """Keyword options of `Fit.mcmc_plot`. A type rejects those that it does not use.

    Attributes
    ----------
    prob, prob_outer : float
        Probabilities of the inner and outer intervals, for "intervals" and "areas".
    bins : int, default 30
        Number of bins, for "hist".
    lags : int, default 20
        Number of lags, for "acf".
    """

    prob: float
    prob_outer: float
    bins: int
    lags: int


class CheckOptions(BasePredictionOptions, total=False):
    """Keyword options of `Fit.pp_check`: `PredictionOptions`, and these.

    A type rejects those that it does not use.

    Attributes
    ----------
    re_formula : str, optional
        Group-level terms to include: None for all, "~0" for none.
    prob, prob_outer : float
        Probabilities of the inner and outer intervals.
    stat : str, callable or a pair of those
        The statistic of "stat", or the two of "stat_2d".
    bins : int, default 30
        Number of bins, for "hist" and "stat".
    freq : bool, default True
        Whether "bars" shows counts, or else proportions.
    style : {"standing", "hanging", "suspended"}, default "standing"
        The style of "rootogram".
    x : str, optional
        The column on the horizontal axis of "intervals" and "ribbon".
    samples : int, default 100
        Number of uniform samples in "loo_pit_overlay".
    plot_diff : bool, default False
        Whether a PIT ECDF is shown as its difference from the uniform CDF.
    """

    re_formula: ReFormula
    prob: float
    prob_outer: float
    stat: StatisticLike | Sequence[StatisticLike]
    bins: int
    freq: bool
    style: str
    x: str | None
    samples: int
    plot_diff: bool

"""The keyword options of model criteria."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import TypedDict

import pandas as pd
from numpy.typing import ArrayLike

from formulastan.prediction.options import EvaluationOptions
from formulastan.type_aliases import DataLike

type Folds = str | pd.Series | ArrayLike
"""A way to assign folds, or the fold of each row."""

type OptionValue = DataLike | ArrayLike | Mapping[str, object] | Executor | None
"""The value of any key of `CriterionOptions`."""


class RefitOptions(TypedDict, total=False):
    """Sampler settings for the refits of `kfold` and `reloo`. Each defaults to the fit's own.

    Attributes
    ----------
    chains, cores : int
        Number of chains, and how many of them run in parallel.
    iter, warmup : int
        Number of iterations of a chain, and how many of them are warmup.
    control : dict
        Settings of NUTS, such as `adapt_delta`.
    refresh : int
        Iterations between progress updates, or 0 for none.
    """

    chains: int
    cores: int
    iter: int | None
    warmup: int | None
    control: Mapping[str, float] | None
    refresh: int


class CriterionOptions(EvaluationOptions, RefitOptions, total=False):
    """Arguments for the method that computes a criterion, which rejects those it does not take.

    They are `EvaluationOptions`, `RefitOptions`, and these.

    Attributes
    ----------
    reloo, k_threshold, reloo_args, moment_match
        As in `Fit.loo`.
    K, folds, group, executor
        As in `Fit.kfold`.
    method
        As in `Fit.bridge_sampler`.
    """

    reloo: bool
    k_threshold: float
    reloo_args: Mapping[str, OptionValue] | None
    moment_match: bool
    K: int | None
    folds: Folds | None
    group: str | None
    executor: Executor | None
    method: str | None

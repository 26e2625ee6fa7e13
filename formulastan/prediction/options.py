"""The keyword options of predictions, and their dispatch to the functions that take them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from formulastan.type_aliases import DataLike, Names, OneBasedIndices, ReFormula, Seed
from formulastan.validation import get_signature, validate_choice

UNSUPPORTED_OPTIONS = "sort incl_thres pointwise combine ntrys cores transform negative_rt"
"""Arguments of brms's prediction methods that are rejected as unsupported."""

type RowSelection = bool | OneBasedIndices | NDArray[np.bool_]


class BasePredictionOptions(TypedDict, total=False):
    """`PredictionOptions` without `ndraws`, for functions that take it by position."""

    resp: Names | None
    incl_autocor: bool
    oos: RowSelection | None
    allow_new_levels: bool
    sample_new_levels: str
    draw_ids: OneBasedIndices | None
    seed: Seed


class PredictionOptions(BasePredictionOptions, total=False):
    """Keyword options of every method that predicts.

    Attributes
    ----------
    resp : str or sequence of str, optional
        Responses of a multivariate model. Defaults to all, along a last axis.
    incl_autocor : bool, default True
        Whether to include autocorrelation terms.
    oos : bool, sequence of bool or sequence of int, optional
        Rows, as a mask or counting from 1, whose response an ARMA term forecasts and does not read.
    allow_new_levels : bool, default False
        Whether to accept levels of grouping factors that are not in the training data.
    sample_new_levels : {"uncertainty", "gaussian", "old_levels"}, default "uncertainty"
        How to draw the effects of new levels.
    ndraws : int, optional
        Number of draws to select at random. Defaults to all.
    draw_ids : int or sequence of int, optional
        Draws to select, counting from 1.
    seed : int, optional
        Seed for everything that is random.
    """

    ndraws: int | None


class EvaluationOptions(PredictionOptions, total=False):
    """Keyword options of the methods that score predictions: `PredictionOptions`, and these.

    Attributes
    ----------
    newdata : DataFrame, optional
        Observations, with the response. Defaults to the training data.
    re_formula : str, optional
        Group-level terms to include: None for all, "~0" for none.
    """

    newdata: DataLike | None
    re_formula: ReFormula


def get_option_names(function: Callable[..., Any]) -> list[str]:
    """Return the names of the keyword-only parameters of `function`."""
    parameters = get_signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def split_options(
    options: Mapping[str, Any], function: Callable[..., Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `options` into those that `function` takes as keyword-only, and the rest."""
    accepted = {name: options[name] for name in get_option_names(function) if name in options}
    return accepted, {name: value for name, value in options.items() if name not in accepted}


def check_options(options: Collection[str], known: list[str], type: str) -> None:
    """Raise if an option is not among those that the plot `type` takes."""
    for name in options:
        validate_choice(name, known, f"option of the type {type!r}")

"""Assign the rows of the data to the folds of a cross-validation."""

import numpy as np
import pandas as pd

from formulastan.arrays import Indices
from formulastan.comparison.options import Folds
from formulastan.errors import ArgumentError
from formulastan.validation import validate_choice, validate_integer

_DEFAULT_FOLD_COUNT = 10


def assign_folds(
    frame: pd.DataFrame,
    fold_count: int | None,
    folds: Folds | None,
    group: str | None,
    rng: np.random.Generator,
) -> Indices:
    """Return each row's fold, from 0. `fold_count`, `folds` and `group` are as in `Fit.kfold`."""
    if folds is not None and not isinstance(folds, str):
        if group is not None:
            raise ArgumentError(
                "kfold(): pass the fold of each row in `folds`, or `group`, not both."
            )
        return _validate_fold_count(_factorize_folds(folds, frame), fold_count)
    if folds is not None:
        validate_choice(folds, ["stratified", "grouped", "loo"], "kind of folds")
    if group is None and folds in ("stratified", "grouped"):
        raise ArgumentError(f"folds={folds!r} needs a group: the name of a column.")
    units = np.arange(len(frame)) if group is None else _factorize_group(group, frame)
    if folds == "loo" or (folds is None and group is not None):
        return _validate_fold_count(units, fold_count)
    if folds == "stratified":
        return _assign_round_robin(units, fold_count, rng)
    return _assign_round_robin(np.zeros(units.max() + 1, np.intp), fold_count, rng)[units]


def _assign_round_robin(
    strata: Indices, fold_count: int | None, rng: np.random.Generator
) -> Indices:
    """Shuffle the units within each stratum, and assign them to the folds round-robin."""
    fold_count = validate_integer(
        "K", _DEFAULT_FOLD_COUNT if fold_count is None else fold_count, 2, len(strata)
    )
    order = np.lexsort([rng.permutation(len(strata)), strata])
    return np.asarray(np.argsort(order) % fold_count)


def _validate_fold_count(folds: Indices, fold_count: int | None) -> Indices:
    """Return `folds`, after checking that there are at least two, and `fold_count` if given."""
    actual_count = folds.max() + 1
    if actual_count < 2:
        raise ArgumentError(
            "kfold(): every row is in the same fold, which leaves no training rows."
        )
    if fold_count is not None and validate_integer("K", fold_count) != actual_count:
        hint = "Omit K, or use folds='grouped' to assign a group's levels to K folds."
        raise ArgumentError(
            f"K is {fold_count}, but these arguments make {actual_count:,} folds.", hint=hint
        )
    return folds


def _factorize_group(group: str, frame: pd.DataFrame) -> Indices:
    """Return each row's level code in the column `group`, or in several joined by ':'."""
    names = group.split(":") if isinstance(group, str) and group not in frame else [group]
    columns = [
        frame[validate_choice(name, list(frame.columns), "column of the model")] for name in names
    ]
    return np.asarray(pd.MultiIndex.from_arrays(columns).factorize()[0])


def _factorize_folds(folds: Folds, frame: pd.DataFrame) -> Indices:
    """Convert the user's fold labels to codes. A Series is aligned by its index."""
    if isinstance(folds, pd.Series) and not folds.index.equals(frame.index):
        if not folds.index.is_unique or not frame.index.isin(folds.index).all():
            hint = "To match by position, pass folds.to_numpy()."
            raise ArgumentError("The index of folds is not that of the fit's data.", hint=hint)
        folds = folds.loc[frame.index]
    if np.shape(folds := np.asarray(folds, dtype=object)) != (len(frame),) or pd.isna(folds).any():
        raise ArgumentError(f"folds needs a value for each of the fit's {len(frame):,} rows.")
    return np.asarray(pd.factorize(folds, sort=True)[0])

"""Contrast coding of factors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
lazy from formulaic.transforms import contrasts

from formulastan.design.levels import format_level
from formulastan.design.model_frame import DesignOptions
from formulastan.errors import ArgumentError, format_names, warn
from formulastan.validation import validate_choice, validate_mapping

DEFAULT_CONTRASTS = {".unordered": "treatment", ".ordered": "poly"}
"""The keys of `contrasts` that stand for all other factors of a kind, with their defaults."""
_POLYNOMIAL_DEGREES = {1: ".L", 2: ".Q", 3: ".C"}


def get_default_coding(contrast_options: Mapping[str, Any], is_ordered: bool) -> Any:
    """Return the contrasts of a factor that has none of its own."""
    kind = ".ordered" if is_ordered else ".unordered"
    return contrast_options.get(kind, DEFAULT_CONTRASTS[kind])


def read_data_contrasts(data: pd.DataFrame) -> dict[str, Any]:
    """Return the entries of `data.attrs["contrasts"]` whose columns are still factors."""
    codings = validate_mapping(
        'data.attrs["contrasts"]', data.attrs.get("contrasts"), "{'f': 'sum'}"
    )
    factors = [
        name for name, dtype in data.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)
    ]
    return {name: coding for name, coding in codings.items() if name in factors}


def choose_contrasts(name: str, factor: pd.Categorical, options: DesignOptions) -> pd.DataFrame:
    """Return the contrast matrix from `contrasts=`, else the factor's own, else the default."""
    levels = list(factor.categories)
    if name in options.contrasts:
        return build_contrast_matrix(name, levels, options.contrasts[name])
    coding = options.data_contrasts.get(name)
    if isinstance(coding, str):
        return build_contrast_matrix(name, levels, coding)
    if coding is not None:
        with suppress(TypeError, ValueError):  # A malformed matrix is reported as stale.
            matrix = pd.DataFrame(coding)
            if (
                not isinstance(matrix.index, pd.RangeIndex)
                and [*map(format_level, matrix.index)] == levels
            ):
                return _validate_contrast_matrix(
                    name, levels, matrix, min(matrix.shape[1], len(levels) - 1)
                )
        warn(
            f"The contrasts stored with {name!r} are not labeled with its levels, "
            f"{format_names(levels)}, so the default contrasts apply. "
            "Choose others with contrasts=."
        )
    return build_contrast_matrix(
        name, levels, get_default_coding(options.contrasts, bool(factor.ordered))
    )


def build_contrast_matrix(
    factor_name: str, levels: Sequence[str], specification: Any
) -> pd.DataFrame:
    """Return one row per level. As in R, the column labels are the coefficients' suffixes."""
    if not isinstance(specification, str):
        return _validate_contrast_matrix(factor_name, levels, specification, len(levels) - 1)
    numbers = range(1, len(levels))
    codings: dict[str, tuple[contrasts.Contrasts, Sequence[object]]] = {
        "treatment": (contrasts.TreatmentContrasts(), levels[1:]),
        "SAS": (contrasts.SASContrasts(), levels[:-1]),
        "sum": (contrasts.SumContrasts(), numbers),
        "helmert": (contrasts.HelmertContrasts(), numbers),
        "sdif": (contrasts.DiffContrasts(), [f"{b}-{a}" for a, b in pairwise(levels)]),
        "poly": (contrasts.PolyContrasts(), [_POLYNOMIAL_DEGREES.get(n, f"^{n}") for n in numbers]),
    }
    coding, suffixes = codings[
        validate_choice(specification.removeprefix("contr."), codings, "contrast")
    ]
    matrix = np.asarray(coding.get_coding_matrix(list(levels)), dtype=float)
    return pd.DataFrame(matrix, columns=[str(suffix) for suffix in suffixes])


def _validate_contrast_matrix(
    factor_name: str, levels: Sequence[str], specification: Any, column_count: int
) -> pd.DataFrame:
    error = ArgumentError(
        f"The contrasts of {factor_name!r} must be a matrix of numbers with {column_count} columns "
        f"and a row for each of its levels: {format_names(levels)}."
    )
    try:
        matrix = pd.DataFrame(specification).astype(float)
        if not isinstance(matrix.index, pd.RangeIndex):
            matrix = matrix.rename(index=format_level).reindex(levels)
    except TypeError, ValueError:
        raise error from None
    if matrix.shape != (len(levels), column_count) or not np.isfinite(matrix.to_numpy()).all():
        raise error
    is_unlabeled = isinstance(matrix.columns, pd.RangeIndex)
    return matrix.rename(columns=lambda name: str(name + 1 if is_unlabeled else name))

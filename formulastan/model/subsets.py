"""`subset()`: each response has its own rows, and may have missing values in the other rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.arrays import Mask
from formulastan.design.expressions import Expression
from formulastan.design.frames import find_complete_rows
from formulastan.design.model_frame import ModelFrame, compute_subset_indices
from formulastan.errors import DataError
from formulastan.families.additions import read_booleans
from formulastan.families.lhs import get_subset_node, list_imputed_names
from formulastan.families.response_spec import OPTIONAL_KEYS
from formulastan.formula.syntax import find_names
from formulastan.model.parsed_formula import ParsedFormula, find_exclusive_columns


def find_usable_rows(frame: pd.DataFrame, parsed_formulas: Sequence[ParsedFormula]) -> Mask:
    """Return a mask of the rows in which no response reads a missing value that is not imputed."""
    subsets = [find_subset_rows(parsed, frame) for parsed in parsed_formulas]
    reader_masks: dict[str, Mask] = {}
    for parsed, row_mask in zip(parsed_formulas, subsets, strict=True):
        for name in {symbol.text for symbol in parsed.dependencies}:
            reader_masks[name] = reader_masks.get(name, row_mask) | row_mask
    is_required = pd.DataFrame(
        {name: reader_masks.get(name, True) for name in frame}, frame.index, frame.columns
    )
    for parsed in parsed_formulas:
        is_required[[name.text for name in list_imputed_names(parsed.lhs)]] = False
    is_required[sorted(find_exclusive_columns(parsed_formulas, OPTIONAL_KEYS))] = False
    is_missing = frame.isna() & is_required
    complete = find_complete_rows(is_missing.astype(float).mask(is_missing), "were dropped")
    return complete & subsets[0] if len(parsed_formulas) == 1 else complete


def attach_subsets(model_frame: ModelFrame, parsed_formulas: Sequence[ParsedFormula]) -> ModelFrame:
    """Attach each response's subset, and fill the missing values for the terms that they share."""
    subsets = {}
    for parsed in (parsed for parsed in parsed_formulas if get_subset_node(parsed.lhs)):
        name = parsed.formula.name if len(parsed_formulas) > 1 else ""
        frame, unfiltered_frame = (
            data[find_subset_rows(parsed, data)]
            for data in (model_frame.frame, model_frame.unfiltered_frame)
        )
        indices = compute_subset_indices(find_subset_rows(parsed, model_frame.frame))
        subsets[name] = replace(
            model_frame,
            frame=frame,
            unfiltered_frame=unfiltered_frame,
            response_name=name,
            subset_indices=indices,
        )
    if not subsets:
        return model_frame
    imputed = [name.text for parsed in parsed_formulas for name in list_imputed_names(parsed.lhs)]
    imputed += find_exclusive_columns(parsed_formulas, OPTIONAL_KEYS)
    return replace(
        model_frame, frame=fill_missing_values(model_frame.frame, exclude=imputed), subsets=subsets
    )


def find_subset_rows(parsed: ParsedFormula, frame: pd.DataFrame) -> Mask:
    """Return a mask of the rows that are in the subset, or whose subset condition is missing."""
    row_mask = np.ones(len(frame), dtype=bool)
    if (node := get_subset_node(parsed.lhs)) is not None:
        is_known = frame[[name.text for name in find_names(node)]].notna().all(axis=1).to_numpy()
        row_mask[is_known] = read_booleans(Expression.build(node, frame[is_known]), frame[is_known])
        if not row_mask[is_known].any():
            raise DataError(f"The subset {str(node)!r} has no rows.", node.span)
    return row_mask


def fill_missing_values(frame: pd.DataFrame, exclude: Collection[str] = ()) -> pd.DataFrame:
    """Fill missing values from adjacent rows, so that terms can be evaluated in unused rows."""
    incomplete_columns = [name for name in frame if name not in exclude and frame[name].hasnans]
    return frame.assign(**{name: frame[name].ffill().bfill().array for name in incomplete_columns})

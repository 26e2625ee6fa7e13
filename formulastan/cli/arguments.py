"""Convert command-line arguments to arguments of the library's functions."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from formulastan import Fit, bf, read_data
from formulastan.cli.options import (
    CONTROL_OPTIONS,
    MODEL_OPTIONS,
    READ_OPTIONS,
    SAMPLER_OPTIONS,
    OptionValues,
    select_given_options,
)
lazy from formulastan.port.rules import RULES
lazy from formulastan.port.run import evaluate_expression


def read_data_file(path: Path, values: OptionValues) -> pd.DataFrame:
    """Read the data file, and number unnamed rows from 1."""
    frame = read_data(path, **select_given_options(values, READ_OPTIONS))
    return frame.set_axis(frame.index + 1) if isinstance(frame.index, pd.RangeIndex) else frame


def read_new_data(path: Path, values: OptionValues, fit: Fit) -> pd.DataFrame:
    """Read data for prediction. Columns that were text in `fit` stay text, such as "01"."""
    frame, training_frame = read_data_file(path, values), fit.model.frame
    converted_columns = [
        name
        for name, levels in training_frame.items()
        if name in frame and _is_text(levels) and _was_converted(frame[name], levels)
    ]
    if converted_columns:
        return read_data_file(path, {**values, "text": (*values["text"], *converted_columns)})
    return frame


def _was_converted(column: pd.Series, levels: pd.Series) -> bool:
    """Return whether `column` is not text, or is ambiguous although it holds known `levels`."""
    is_ambiguous = column.dtype == object and column.dropna().isin(levels).all()
    return bool(is_ambiguous) or not _is_text(column)


def _is_text(column: pd.Series) -> bool:
    return bool(pd.api.types.infer_dtype(column.astype(object)) == "string")


def build_brm_arguments(formula: str, path: Path, values: OptionValues) -> dict[str, Any]:
    """Return the keyword arguments of `brm` or `stancode`."""
    arguments = select_given_options(values, MODEL_OPTIONS | SAMPLER_OPTIONS)
    main_formula = (
        evaluate_expression(formula) if _is_call_to(formula, "bf|brmsformula|mvbf") else formula
    )
    formula_options: dict[str, Any] = {"nl": True} if arguments.pop("nl", False) else {}
    arguments["formula"] = bf(main_formula, *values["formula"], **formula_options)
    if families := [_parse_family(text) for text in values["family"]]:
        arguments["family"] = families if families[1:] else families[0]
    if values["prior"]:
        arguments["prior"] = [
            evaluate_expression(
                prior if _is_call_to(prior, "c|prior|set_prior") else f"prior({prior})"
            )
            for prior in values["prior"]
        ]
    return arguments | {
        "control": select_given_options(values, CONTROL_OPTIONS) or None,
        "data": read_data_file(path, values),
    }


def _parse_family(text: str) -> object:
    """Parse --family. Aliases such as `gamma` are accepted with arguments as well as without."""
    name, parenthesis, arguments = text.strip().removeprefix("brms::").partition("(")
    if not parenthesis:
        return name
    return evaluate_expression(text if name in RULES else f"brmsfamily({name!r}, {arguments}")


def _is_call_to(text: str, functions: str) -> bool:
    """Return whether `text` starts with a call to one of the `|`-separated R `functions`."""
    return bool(re.match(rf"\s*(brms::)?({functions})\s*\(", text))

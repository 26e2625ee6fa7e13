"""Long-format tables of draws: tidybayes's grouping, and ggdist's point and interval summaries."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulastan.port.r.dplyr import arrange, get_group_columns, get_group_indices, group_by, select
from formulastan.port.r.vectors import c, numbers
from formulastan.prediction.draws import INDEX_COLUMNS
from formulastan.prediction.statistics import get_interval_probs
from formulastan.validation import validate_number


def group_by_row(draws: pd.DataFrame, category: str = ".category") -> pd.DataFrame:
    """Group predictions by the data columns, `.row` and, if present, the column `category`."""
    names = list(draws)
    key_count = names.index(".row") + 1
    return group_by(
        draws, names[:key_count], [name for name in names[key_count:] if name == category]
    )


def _make_point_interval(estimator: Callable[..., Any]) -> Callable[..., pd.DataFrame]:
    """Make a summary function that reports the estimator `point` and quantile intervals."""

    def summarize(data: Any, *names: str, width: Any = 0.95) -> pd.DataFrame:
        """Return a row for each width and group. `names` defaults to all columns of draws."""
        if np.ndim(data) < 2:
            table = summarize(pd.DataFrame({"y": c(data)}), width=width)
            return table.rename(columns={".lower": "ymin", ".upper": "ymax"})
        keys = get_group_columns(data)
        excluded = [*keys, *INDEX_COLUMNS, ".row"]
        frame = select(data, names or [name for name in data if name not in excluded])
        widths = [validate_number(".width", probability, 0, 1) for probability in c(width)]
        tables = [_summarize_at_width(frame, estimator, probability) for probability in widths]
        labels = {".point": estimator.__name__, ".interval": "qi"}
        return pd.concat(tables, ignore_index=True).assign(**labels)

    return summarize


def _summarize_at_width(
    frame: pd.DataFrame, estimator: Callable[..., Any], width: float
) -> pd.DataFrame:
    keys, groups = get_group_columns(frame), get_group_indices(frame)
    table = group_by(frame[keys].iloc[[row_indices[0] for row_indices in groups]])
    names = frame.columns.drop(keys)
    for name in names:
        draws, prefix = numbers(frame[name]), name if len(names) > 1 else ""
        table[name] = [estimator(draws[row_indices]) for row_indices in groups]
        bounds = [
            np.quantile(draws[row_indices], get_interval_probs(width)) for row_indices in groups
        ]
        table[[f"{prefix}.lower", f"{prefix}.upper"]] = bounds
    return arrange(table, keys).assign(**{".width": width})


mean_qi, median_qi = _make_point_interval(np.mean), _make_point_interval(np.median)

"""Estimates as the tables that marginaleffects, emmeans, bayestestR and broom.mixed return."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.errors import ArgumentError
from formulastan.estimands.estimates import Estimates
from formulastan.estimands.mean_contrasts import ContrastMethod
from formulastan.estimands.mean_estimates import MarginalMeans
from formulastan.validation import validate_choice

_DOTTED_NAMES = {name: name.replace("_", ".") for name in ("conf_low", "conf_high", "std_error")}
_DESCRIPTION_NAMES = {
    "parameter": "Parameter",
    "estimate": "Median",
    "conf_low": "CI_low",
    "conf_high": "CI_high",
    "p_direction": "pd",
    "rope_low": "ROPE_low",
    "rope_high": "ROPE_high",
    "rope_proportion": "ROPE_Percentage",
    "rhat": "Rhat",
    "ess_bulk": "ESS_bulk",
}


class EstimatesList(dict[str, MarginalMeans]):
    """Marginal means and their contrasts by name, which print as R's list does."""

    def __repr__(self) -> str:
        return "\n\n".join(f"${name}\n{estimates}" for name, estimates in self.items())


def estimates_table(estimates: Estimates) -> pd.DataFrame:
    """Return the table of `estimates` with the column names of marginaleffects or emmeans."""
    if isinstance(estimates, MarginalMeans):
        names = {"conf_low": "lower.HPD", "conf_high": "upper.HPD"}
        return estimates.table.rename(columns=names | {"estimate": estimates.estimate_name})
    return tidy_table(estimates.table)


def tidy_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the column names of broom."""
    return table.rename(columns=_DOTTED_NAMES)


def description_table(description: pd.DataFrame, ci: float = 0.95) -> pd.DataFrame:
    """Return the table of `describe_posterior` with the columns of bayestestR."""
    table = description.rename(columns=_DESCRIPTION_NAMES)
    table.insert(list(table).index("CI_low"), "CI", ci)
    if "ROPE_Percentage" in table:
        table.insert(
            list(table).index("ROPE_low") + 1, "ROPE_Percentage", table.pop("ROPE_Percentage")
        )
        table.insert(list(table).index("ROPE_low"), "ROPE_CI", 0.95)
    return table


def draws_table(estimates: Estimates) -> pd.DataFrame:
    """Return a row for each estimate and draw, with the columns drawid and draw first."""
    draw_count, row_count = estimates.draws.shape
    table = estimates_table(estimates).iloc[np.tile(np.arange(row_count), draw_count)]
    ids = pd.Categorical(np.repeat(np.arange(1, draw_count + 1), row_count))
    draws = pd.DataFrame({"drawid": ids, "draw": estimates.draws.ravel()})
    return pd.concat([draws, table.reset_index(drop=True)], axis=1)


def with_contrasts(means: MarginalMeans, method: ContrastMethod) -> Mapping[str, MarginalMeans]:
    """Return the result of a two-sided specification, such as `pairwise ~ a`."""
    name = "emtrends" if means.estimate_name.endswith(".trend") else "emmeans"
    return EstimatesList({name: means, "contrasts": means.contrast(method)})


def update_means(
    means: Estimates | EstimatesList, level: float | None = None, type: str = ""
) -> object:
    """Apply the arguments `level` and `type` of emmeans's `summary`, `confint` and `contrast`."""
    if isinstance(means, EstimatesList):
        return EstimatesList({key: _update(item, level, type) for key, item in means.items()})
    if not isinstance(means, MarginalMeans):
        raise ArgumentError("`level` and `type` apply only to the results of emmeans.")
    return _update(means, level, type)


def _update(means: MarginalMeans, level: float | None, type: str) -> MarginalMeans:
    if type:
        is_response = validate_choice(type, ["link", "lp", "response"], "type") == "response"
        rescaled = means.back_transform() if is_response else means.link_scale or means
        means = replace(rescaled, conf_level=means.conf_level)
    return means if level is None else replace(means, conf_level=level)


def regrid(means: MarginalMeans) -> MarginalMeans:
    """Back-transform `means` and drop the link, so that later contrasts are differences."""
    return replace(means.back_transform(), link_scale=None)

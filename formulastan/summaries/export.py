"""Export a posterior in ArviZ's schema."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
lazy import xarray

from formulastan.arrays import Array
from formulastan.design.names import make_unique
from formulastan.inference.diagnostics import select_nuts_runs
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction import quantities
from formulastan.prediction.log_prior import compute_log_prior
from formulastan.prediction.names import group_by_array
from formulastan.prediction.predictions import Predictions
from formulastan.summaries.variables import match_prior_draws
from formulastan.type_aliases import Seed

# ArviZ's name for each of Stan's statistics, the reduction over independent programs, the dtype.
_STATISTICS: dict[str, tuple[str, Callable[..., Any], type]] = {
    "lp__": ("lp", np.sum, float),
    "energy__": ("energy", np.sum, float),
    "divergent__": ("diverging", np.any, bool),
    "n_leapfrog__": ("n_steps", np.sum, int),
    "treedepth__": ("tree_depth", np.max, int),
    "accept_stat__": ("acceptance_rate", np.min, float),
    "stepsize__": ("step_size", np.min, float),
}
_SAMPLE_DIMS = ("chain", "draw")


def build_data_tree(
    posterior: Posterior, log_likelihood: bool, posterior_predictive: bool, seed: Seed
) -> xarray.DataTree:
    """Return the result of `Fit.to_arviz`."""
    draws, predictions = posterior.require_draws(), posterior.predictions(seed=seed)
    names = [name for name in draws.values if not name.startswith("prior_") and name != "lp__"]
    tables = {
        "posterior": draws.values[names],
        "prior": match_prior_draws(posterior, names, np.random.default_rng(0)),
        "log_prior": compute_log_prior(posterior.model, draws),
    }
    groups = {
        group: _build_variable_dataset(posterior, table)
        for group, table in tables.items()
        if table is not None and not table.empty
    }
    if statistics := _collect_sample_statistics(posterior):
        groups["sample_stats"] = xarray.Dataset(statistics)
    groups |= _build_response_groups(predictions, log_likelihood, posterior_predictive)
    for dataset in groups.values():
        dataset.attrs.update(inference_library="formulastan")
        dataset.coords.update(
            {dim: np.arange(dataset.sizes[dim]) for dim in _SAMPLE_DIMS if dim in dataset.sizes}
        )
    return xarray.DataTree.from_dict(groups)


def _collect_sample_statistics(posterior: Posterior) -> dict[str, tuple[tuple[str, ...], Array]]:
    draws, statistics = posterior.require_draws(), {}
    if programs := select_nuts_runs(posterior.programs):
        for key, (name, reduce, dtype) in _STATISTICS.items():
            by_program = [program.statistics[key] for program in programs]
            statistics[name] = reduce(by_program, axis=0).astype(dtype)
        max_depth = posterior.settings.control.max_treedepth
        statistics["reached_max_treedepth"] = statistics["tree_depth"] >= max_depth
    elif "lp__" in draws.values:
        statistics["lp"] = draws.reshape_by_chain(draws[["lp__"]][:, 0].copy())
    return {name: (_SAMPLE_DIMS, values) for name, values in statistics.items()}


def _build_response_groups(
    predictions: Predictions, log_likelihood: bool, posterior_predictive: bool
) -> dict[str, xarray.Dataset]:
    """Build the groups with a value for each row. Rows with a missing response are omitted."""
    model, in_chains = predictions.model, predictions.draws.reshape_by_chain
    parts = [predictions.select_responses(resp) for resp in model.responses]
    response_names = (str(part.model.response_spec.expressions["y"]).strip("`") for part in parts)
    names = make_unique([*_SAMPLE_DIMS, "row", *map(_escape_name, response_names)])[3:]
    observed = [
        part.model.response_spec.response.decode(
            part.model.response_spec.build_arrays(part.rows, ["y"])["y"]
        )
        for part in parts
    ]
    masks = [~np.isnan(y).reshape(len(y), -1).any(axis=1) for y in observed]
    if model.joint_likelihood:
        masks = [np.logical_and.reduce(masks)] * len(parts)

    def build_array(index: int, values: Array, is_sampled: bool = True) -> xarray.DataArray:
        """Label an array whose axes are the draws if `is_sampled`, the rows and any categories."""
        part, mask, name = parts[index], masks[index], names[index]
        has_shared_rows = model.joint_likelihood or np.count_nonzero(mask) == len(model.frame)
        coords = {"row" if has_shared_rows else f"{name}_row": _get_row_labels(part)[mask]}
        if values.ndim - is_sampled == 2:
            coords[f"{name}_category"] = np.array(part.model.response_spec.response.columns)
        values = values if mask.all() else values.compress(mask, axis=int(is_sampled))
        if is_sampled:
            return xarray.DataArray(in_chains(values), coords, (*_SAMPLE_DIMS, *coords))
        return xarray.DataArray(values.copy(), coords, tuple(coords))

    def build_responses(responses: list[Array], is_sampled: bool) -> xarray.Dataset:
        typed = map(_cast_response, (part.model for part in parts), responses, strict=True)
        return xarray.Dataset(
            {names[index]: build_array(index, y, is_sampled) for index, y in enumerate(typed)}
        )

    groups = {"observed_data": build_responses(observed, is_sampled=False)}
    if log_likelihood and model.joint_likelihood:
        joint = build_array(0, predictions.compute(quantities.build_log_lik(model)))
        # LOO-PIT looks up each response's name. As coordinates, these aliases of the joint density
        # are not summed by the functions that add up all data variables.
        aliases = dict.fromkeys(names, joint.variable)
        groups["log_likelihood"] = xarray.Dataset({"_".join(names): joint}, aliases)
    elif log_likelihood:
        densities = (part.compute(quantities.build_log_lik(part.model)) for part in parts)
        groups["log_likelihood"] = xarray.Dataset(
            {names[index]: build_array(index, values) for index, values in enumerate(densities)}
        )
    if posterior_predictive:
        sources = [predictions] if model.joint_likelihood else parts
        simulated = [
            part.compute(quantities.build_response_draw(part.model, part.rng)) for part in sources
        ]
        if model.joint_likelihood:
            simulated = list(np.moveaxis(simulated[0], -1, 0))
        groups["posterior_predictive"] = build_responses(simulated, is_sampled=True)
    return groups


def _cast_response(model: Model, values: Array) -> Array:
    """Convert a discrete response to integers: ArviZ detects discreteness by the dtype."""
    response = model.response_spec.response
    is_discrete = response.is_discrete or (response.categories and not response.has_columns)
    return values.astype(
        np.int64 if is_discrete and np.isfinite(values).all() else float, copy=False
    )


def _get_row_labels(predictions: Predictions) -> Any:
    """Return the data's index, or positions if it has duplicates, which xarray cannot align."""
    index = predictions.rows.index
    return index.to_flat_index().to_numpy() if index.is_unique else predictions.training_indices


def _build_variable_dataset(posterior: Posterior, table: pd.DataFrame) -> xarray.Dataset:
    """Convert columns of draws, gathering those such as `r_g[a,x]` into arrays."""
    model, variables = posterior.model, {}
    coords: dict[str, Array] = {}
    groups = {
        output.labels[0]: output.level_group.name for output in model.outputs if output.level_group
    }
    for array, elements in group_by_array(model, table.columns).items():
        name = _escape_name(array)
        axes = [pd.factorize(index) for _, index in pd.DataFrame(elements.values()).items()]
        dims = [f"{name}_dim_{axis}" for axis in range(len(axes))]
        if group := groups.get(next(iter(elements))):
            dims = [f"{_escape_name(group)}_level", f"{name}_coefficient"]
        sizes = [len(labels) for _, labels in axes]
        indices = np.ravel_multi_index([codes for codes, _ in axes], sizes) if axes else [0]
        values = np.full((len(table), int(np.prod(sizes))), np.nan)
        values[:, indices] = table[list(elements)].to_numpy(float)
        by_chain = posterior.require_draws().reshape_by_chain(values.reshape(-1, *sizes))
        variables[name] = ((*_SAMPLE_DIMS, *dims), by_chain)
        coords |= {dim: labels.to_numpy() for dim, (_, labels) in zip(dims, axes, strict=True)}
    return xarray.Dataset(variables, coords)


def _escape_name(name: str) -> str:
    """Replace slashes, which a DataTree reads as path separators."""
    return name.replace("/", "_")

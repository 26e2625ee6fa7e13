"""`combine_models`: concatenate the chains of several fits of one model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.errors import ArgumentError
from formulastan.families.cox import get_baseline_splines
from formulastan.inference.run_metadata import RunMetadata
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction.draws import Draws
from formulastan.refits.differences import find_spec_differences
from formulastan.storage.fingerprint import compute_fingerprint
from formulastan.validation import validate_bool, validate_call


@validate_call()
def combine_models[FitType: Posterior](
    *fits: FitType, mlist: Sequence[FitType] | None = None, check_data: bool = True
) -> FitType:
    """Concatenate the chains of several fits of one model.

    The fits must have the same model, levels, bases, transforms, algorithm, `max_treedepth` and
    number of draws per chain. No chain may occur twice.

    Parameters
    ----------
    *fits : Fit
        The fits to combine.
    mlist : sequence of Fit, optional
        Further fits.
    check_data : bool, default True
        Whether to require identical data. Use False to pool imputations.

    Returns
    -------
    Fit
        With all the chains, numbered from 1, and the data of the first fit. It has no criteria.

    Examples
    --------
    >>> combine_models(fit, fit.update(chains=1, seed=2)).ndraws()
    5000
    """
    all_fits = [*fits, *(mlist or ())]
    if not all_fits or not all(isinstance(fit, Posterior) for fit in all_fits):
        raise ArgumentError("combine_models() takes fits, or a list of them as mlist.")
    require_same_data = validate_bool("check_data", check_data)
    for number, fit in enumerate(all_fits[1:], start=2):
        for difference in _find_differences(all_fits[0], fit, require_same_data):
            raise ArgumentError(f"Fits 1 and {number} cannot be combined: {difference}.")
    combined = concatenate_fits(all_fits)
    chains = combined.require_draws().values.groupby(combined.require_draws().chain)
    if len({chain.to_numpy().tobytes() for _, chain in chains}) < chains.ngroups:
        message = "Some of these chains are identical, and would count twice."
        raise ArgumentError(message, hint="Give each fit its own seed.")
    return combined


def concatenate_fits[FitType: Posterior](fits: Sequence[FitType]) -> FitType:
    """Concatenate the chains of `fits`, without checking that they are compatible."""
    if len(fits) == 1:
        return fits[0]
    values, chains, chain_count = [], [], 0
    for draws in (fit.require_draws() for fit in fits):
        values.append(draws.values)
        chains.append(chain_count + 1 + np.unique(draws.chain, return_inverse=True)[1])
        chain_count += draws.chain_count
    data_sets = tuple(
        fingerprint for fit in fits for fingerprint in compute_chain_fingerprints(fit)
    )
    draws = Draws(
        pd.concat(values, join="inner", ignore_index=True),
        np.concatenate(chains),
        data_sets if len(set(data_sets)) > 1 else (),
    )
    programs = tuple(map(_concatenate_programs, zip(*(fit.programs for fit in fits), strict=True)))
    return replace(fits[0], draws=draws, programs=programs, criteria={})


def compute_chain_fingerprints(fit: Posterior) -> tuple[str, ...]:
    """Return a fingerprint of the data of each chain, whether or not it has been sampled."""
    if fit.draws and fit.draws.data_sets:
        return tuple(fit.draws.data_sets[chain - 1] for chain in np.unique(fit.draws.chain))
    chain_count = fit.draws.chain_count if fit.draws else fit.settings.output_chain_count
    return (compute_fingerprint(fit.model.frame),) * chain_count


def find_level_differences(first: Model, second: Model) -> Iterator[str]:
    """Yield each difference in categories or levels that prevents pooling the draws."""
    categories = [
        [submodel.response_spec.response.categories for submodel in model.submodels]
        for model in (first, second)
    ]
    if categories[0] != categories[1]:
        yield "the response has other categories"
    first_labels, second_labels = (
        [label for output in model.outputs for label in output.labels] for model in (first, second)
    )
    for label in sorted(set(first_labels) ^ set(second_labels)):
        yield f"their levels differ, so that only one has {label!r}"
    for first_levels, second_levels in zip(
        _list_factor_levels(first), _list_factor_levels(second), strict=True
    ):
        if first_levels != second_levels:
            yield "a factor has other levels, or has them in another order"


def find_column_differences(first: Model, second: Model) -> Iterator[str]:
    """Yield each difference that makes a coefficient multiply different columns in the models."""
    if [output.basis_fingerprint for output in first.outputs] != [
        output.basis_fingerprint for output in second.outputs
    ]:
        yield "a smooth has another basis in each"
    for pair in zip(first.submodels, second.submodels, strict=True):
        if len({get_baseline_splines(submodel.family) for submodel in pair}) > 1:
            yield "the baseline hazard has other knots in each"
        responses = (submodel.response_spec.expressions["y"] for submodel in pair)
        if len({repr(response.frozen_node) for response in responses}) > 1:
            yield "the response is transformed differently in each"
    if not all(
        map(
            np.allclose,
            *(_build_design_matrices(model, first.frame) for model in (first, second)),
            strict=False,
        )
    ):
        yield "a transform such as scale() means something else in each"


def _find_differences(
    first: Posterior, second: Posterior, require_same_data: bool
) -> Iterator[str]:
    for part in find_spec_differences(first.model, second.model):
        yield f"they differ in their {part}"
    if first.options.prior_only != second.options.prior_only:
        yield "only one is sampled from the prior alone"
    if require_same_data and {*compute_chain_fingerprints(first)} != {
        *compute_chain_fingerprints(second)
    }:
        yield "they differ in their data. To pool imputations, pass check_data=False"
    yield from find_level_differences(first.model, second.model)
    for difference in find_column_differences(first.model, second.model):
        yield f"{difference}. brm_multiple() estimates it once for all the data sets"
    if _describe_sampling(first) != _describe_sampling(second):
        yield "they differ in their algorithm, max_treedepth or number of draws in a chain"


def _list_factor_levels(model: Model) -> list[list[str]]:
    designs = (design for term in model.terms for design in term.get_designs())
    return [
        list(variable.levels) for design in designs for term in design.terms for variable, _ in term
    ]


def _build_design_matrices(model: Model, frame: pd.DataFrame) -> Iterator[Array]:
    return (design.build_matrix(frame) for term in model.terms for design in term.get_designs())


def _describe_sampling(fit: Posterior) -> tuple[float, list[tuple[str, str, int]]]:
    """Return the draws per chain, and the sampler settings that combined fits must share."""
    draws, settings = fit.require_draws(), fit.settings
    program_settings = [
        (program.name, settings.algorithm, settings.control.max_treedepth)
        for program in fit.programs
    ]
    return len(draws) / draws.chain_count, program_settings


def _concatenate_programs(programs: Sequence[RunMetadata]) -> RunMetadata:
    keys = programs[0].statistics
    statistics = {
        key: np.concatenate([program.statistics[key] for program in programs]) for key in keys
    }
    problems = dict.fromkeys(problem for program in programs for problem in program.problems)
    return replace(programs[0], statistics=statistics, problems=tuple(problems))

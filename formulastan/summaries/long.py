"""Long tables, with a row for each draw of each value, in tidybayes's layout."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.backends.config import create_generator
from formulastan.errors import ArgumentError, format_names
from formulastan.limits import MAX_CELLS
from formulastan.model import Model
from formulastan.posterior import Posterior
from formulastan.prediction import quantities
from formulastan.prediction.draws import INDEX_COLUMNS, Draws
from formulastan.prediction.names import (
    ArrayElements,
    group_by_array,
    match_names,
    parse_names,
    split_label,
)
from formulastan.prediction.predictions import Predictions
from formulastan.prediction.quantities import Quantity
from formulastan.type_aliases import Names, OneBasedIndices, Seed
from formulastan.validation import validate_bool, validate_choice

type ParameterNames = Names | bool | None
"""Parameters to add as columns. True selects all distributional parameters."""


def number_draws(posterior: Posterior) -> Posterior:
    """Add `.chain`, `.iteration` and `.draw` as variables, so that a subset keeps its numbers."""
    draws = posterior.require_draws()
    return replace(posterior, draws=replace(draws, values=draws.to_frame(posterior.model)))


def tabulate_quantity(
    predictions: Predictions,
    quantity: Quantity,
    value: str,
    category: str,
    dpar: ParameterNames = None,
    nlpar: Names | None = None,
    transform: bool = True,
) -> pd.DataFrame:
    """Return a long table of `quantity`, in the column `value`. The draws must be numbered."""
    parameters = _select_parameters(predictions.model, dpar, nlpar, transform)
    return _join_quantities(predictions, [(value, quantity), *parameters], category)


def tabulate_responses(predictions: Predictions, value: str, category: str) -> pd.DataFrame:
    """Return the table of `Fit.predicted_draws`. The draws must be numbered."""
    quantity = quantities.build_response_draw(predictions.model, predictions.rng)
    table = tabulate_quantity(predictions, quantity, value, category)
    response = predictions.model.submodels[0].response_spec.response
    if response.has_category_axis and not quantity.labels:
        table[value] = response.to_labels(table[value].to_numpy())
    return table


def tabulate_variables(
    posterior: Posterior,
    variables: Sequence[str],
    regex: bool,
    ndraws: int | None,
    draw_ids: OneBasedIndices | None,
    seed: Seed,
) -> dict[str, pd.DataFrame]:
    """Return a long table for each variable, with its draws in `.value`."""
    known = group_by_array(posterior.model, posterior.require_draws().values)
    draws = (
        number_draws(posterior)
        .require_draws()
        .select_draws(ndraws, draw_ids, create_generator(seed))
    )
    tables = {}
    for specification in parse_names(variables, "variable"):
        name, indices = split_label(specification)
        for array in (
            match_names(name, known, fullmatch=True) if validate_bool("regex", regex) else [name]
        ):
            elements = known[validate_choice(array, known, "variable")]
            tables[array] = _melt_array(draws, array, elements, indices)
    return tables


def join_variables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join the result of `tabulate_variables` into a column for each variable."""
    _require_distinct([*tables, *{name for table in tables.values() for name in table}])
    return reduce(
        _merge_tables, (table.rename(columns={".value": name}) for name, table in tables.items())
    )


def stack_variables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack the result of `tabulate_variables` in the columns `.variable` and `.value`."""
    named = (table.assign(**{".variable": name}) for name, table in tables.items())
    stacked, last = pd.concat(named, ignore_index=True), [*INDEX_COLUMNS, ".variable", ".value"]
    return stacked[[*stacked.columns.drop(last), *last]]


def _select_parameters(
    model: Model, dpar: ParameterNames, nlpar: Names | None, transform: bool
) -> list[tuple[str, Quantity]]:
    """Return the name and the quantity of each parameter that `dpar` and `nlpar` select."""
    if dpar is True:  # With several responses, select the parameters that all of them have.
        names_by_response = [
            [parameter.display_name for parameter in submodel.family.dpars]
            for submodel in model.submodels
        ]
        dpar = [
            name
            for name in names_by_response[0]
            if all(name in names for names in names_by_response)
        ]
    dpars = [] if dpar is None or dpar is False else parse_names(dpar, "distributional parameter")
    nlpars = [] if nlpar is None else parse_names(nlpar, "non-linear parameter")
    return [(name, quantities.build_parameter(model, name, transform)) for name in dpars] + [
        (name, quantities.build_parameter(model, None, transform, name)) for name in nlpars
    ]


def _melt_array(
    draws: Draws, array: str, elements: ArrayElements, indices: list[str]
) -> pd.DataFrame:
    """Return a long table of the draws of `array`, with a column for each name in `indices`."""
    element_indices = pd.DataFrame(list(elements.values()))
    if (index_count := element_indices.shape[1]) != len(indices):
        example = f"{array}[{', '.join('ijklmn'[:index_count])}]" if index_count else array
        noun = "index" if index_count == 1 else "indices"
        message = f"{array!r} has {index_count} {noun} to name; got {len(indices)}."
        raise ArgumentError(message, hint=f"Write {example!r}.")
    axis_names = {axis: name for axis, name in enumerate(indices) if name}
    for axis in element_indices.columns.difference([*axis_names]):
        if len(values := element_indices[axis].unique()) > 1:
            message = f"An index of {array!r} is blank, but has the values {format_names(values)}."
            raise ArgumentError(message, hint="Give it a name, to tell their rows apart.")
    _require_distinct([*axis_names.values(), *INDEX_COLUMNS, ".variable", ".value"])
    table = _cross_with_draws(element_indices[[*axis_names]].rename(columns=axis_names), draws)
    return table.assign(**{".value": draws[list(elements)].T.ravel()})


def _join_quantities(
    predictions: Predictions, columns: list[tuple[str, Quantity]], category: str
) -> pd.DataFrame:
    """Return the data with a column for each quantity. The first one sets the categories."""
    categories = columns[0][1].labels
    if any(quantity.labels not in ((), categories) for _, quantity in columns):
        hint = "Choose one response with resp, and name a single parameter."
        raise ArgumentError(
            "The requested columns differ in their responses or categories.", hint=hint
        )
    rows, width = predictions.rows, len(categories) or 1
    added_columns = [
        ".row",
        *INDEX_COLUMNS,
        *[category] * bool(categories),
        *(name for name, _ in columns),
    ]
    _require_distinct([*rows.columns.unique(), *added_columns])
    _check_table_size(
        len(rows) * len(predictions.draws) * width, rows.shape[1] + len(added_columns)
    )

    def stack_columns(*parts: Array) -> Array:
        return np.stack(np.broadcast_arrays(*map(np.atleast_3d, parts)), axis=-1)

    values = predictions.compute(
        quantities.combine_quantities(stack_columns, *(quantity for _, quantity in columns))
    )
    table = _cross_with_draws(
        rows.assign(**{".row": np.arange(1, len(rows) + 1)}), predictions.draws
    )
    if categories:
        labels = pd.Categorical(categories, categories, ordered=True)
        table = _cross_join(table, pd.DataFrame({category: labels}))
    for position, (name, _) in enumerate(columns):
        table[name] = values[..., position].swapaxes(0, 1).ravel()
    return table


def _cross_with_draws(rows: pd.DataFrame, draws: Draws) -> pd.DataFrame:
    return _cross_join(rows, draws.values[INDEX_COLUMNS])


def _cross_join(outer: pd.DataFrame, inner: pd.DataFrame) -> pd.DataFrame:
    """Return the Cartesian product of two tables, with the rows of `inner` varying fastest."""
    outer_indices, inner_indices = np.indices((len(outer), len(inner))).reshape(2, -1)
    parts = (outer.take(outer_indices), inner.take(inner_indices))
    return pd.concat([part.reset_index(drop=True) for part in parts], axis="columns")


def _merge_tables(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    shared = list(left.columns.intersection(right.columns))
    row_count = left.value_counts(shared).mul(right.value_counts(shared), fill_value=0).sum()
    _check_table_size(int(row_count), left.shape[1] + right.shape[1] - len(shared))
    return left.merge(right, on=shared)


def _require_distinct(columns: list[str]) -> None:
    names = pd.Index(columns)
    if names.has_duplicates:
        raise ArgumentError(f"The table would have two columns {names[names.duplicated()][0]!r}.")


def _check_table_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_CELLS:
        raise ArgumentError(
            f"The table would have {row_count:,} rows of {column_count} columns, and the limit is "
            f"{MAX_CELLS:,} cells.",
            hint="Take fewer draws with ndraws, or ask for fewer rows.",
        )

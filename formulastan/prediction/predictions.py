"""Evaluate a model's response distribution for selected draws and rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices, Mask
from formulastan.design.frames import as_frame, find_complete_rows, select_columns
from formulastan.design.levels import UNKNOWN_LEVEL, format_level
from formulastan.errors import DataError
from formulastan.families.likelihood import EvaluationContext
from formulastan.families.response_spec import BOUND_KEYS, OPTIONAL_KEYS, ResponseSpec
from formulastan.model import Model
from formulastan.model.subsets import fill_missing_values
from formulastan.prediction.chunks import Chunks, align_chunks
from formulastan.prediction.draws import Draws
from formulastan.prediction.options import RowSelection
from formulastan.prediction.overrides import override_latent_values
from formulastan.prediction.quantities import Quantity
from formulastan.prediction.re_formula import parse_re_formula
from formulastan.prediction.support import read_response
from formulastan.terms.effects import Effect, bind_rows
from formulastan.terms.prediction_context import PredictionContext
from formulastan.terms.protocols import (
    Autocorrelated,
    GroupEffects,
    HasGroupLevels,
    ImputedResponse,
    select_terms,
)
from formulastan.terms.term import Term
from formulastan.type_aliases import DataLike, Names, ReFormula, Scalar
from formulastan.validation import validate_integer

# The approximate number of array elements in a chunk, chosen to fit in the CPU cache.
_CHUNK_SIZE = 2**17
EFFECTS_KEY = "predictor effects"
"""The key of a chunk's effects in its context, each paired with the result of `load_draws`."""
# The number of new rows whose design matrices are in memory at once.
_BATCH_ROW_COUNT = 2**16
_MISSING_GROUP_HINT = (
    "re_formula='~0' leaves groups out, and allow_new_levels=True takes a new level."
)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The rows, terms and draws on which a `Quantity` is evaluated."""

    model: Model
    draws: Draws
    terms: tuple[Term, ...]
    rows: pd.DataFrame
    """The training data, or `newdata` as the user passed it."""
    training_indices: Indices | None
    """The index of each row in the training data, which selects its fitted latent values.

    None for new data. If `row_selection` is set, the indices are those of its frame.
    """
    new_levels: str | None
    rng: np.random.Generator
    level_seed: int
    """Seeds the effects of new levels, which are then equal in every quantity and scenario."""
    oos: RowSelection | None = None
    row_selection: tuple[pd.DataFrame, Mask] | None = None
    """For a model with dependent rows: the full frame, and the mask that selects `rows`."""
    original_columns: pd.DataFrame | None = None
    """The training data's values of the columns that `with_columns` has set."""
    has_exact_predictors: bool = False
    """Whether the columns of `me()` and `mi()` hold true values, and not measurements."""

    @classmethod
    def from_arguments(
        cls,
        model: Model,
        draws: Draws,
        newdata: DataLike | None,
        re_formula: ReFormula,
        new_levels: str | None,
        rng: np.random.Generator,
    ) -> Self:
        """Create predictions for `newdata`, or the training data, with `re_formula`'s effects."""
        rows = model.frame if newdata is None else as_frame(newdata)
        indices = model.training_row_indices if newdata is None else None
        level_seed = int(rng.integers(2**63))
        predictions = cls(model, draws, model.terms, rows, indices, new_levels, rng, level_seed)
        return (
            predictions
            if re_formula is None
            else predictions.select_group_effects(parse_re_formula(re_formula, model))
        )

    def select_group_effects(self, group_effects: GroupEffects) -> Self:
        """Return the predictions with only these group-level effects."""
        return replace(
            self,
            terms=tuple(
                term.select_group_effects(group_effects)
                if isinstance(term, HasGroupLevels)
                else term
                for term in self.terms
            ),
        )

    def with_autocor(self, is_included: bool, oos: RowSelection | None) -> Self:
        terms = tuple(
            term for term in self.terms if is_included or not isinstance(term, Autocorrelated)
        )
        return replace(self, terms=terms, oos=oos)

    def select_responses(self, resp: Names | None) -> Self:
        """Restrict to the responses `resp`, with the same draws and effects of new levels."""
        model = self.model.select_responses(resp)
        rows, indices = self.rows, self.training_indices
        if indices is not None and self.model.has_subsets:
            is_included = np.isin(model.training_row_indices, indices)
            rows, indices = model.frame[is_included], model.training_row_indices[is_included]
        elif indices is None and len(model.submodels) == 1:
            subset = model.response_spec.list_columns(["subset"])
            if subset and all(name.text in rows for name in subset):
                rows = rows[
                    model.submodel.response_spec.compute_subset_mask(select_columns(rows, subset))
                ]
        return replace(self, model=model, rows=rows, training_indices=indices)

    def select_rows(self, mask: Mask) -> Self:
        """Select rows by `mask`, keeping their latent values and the rows that they depend on."""
        if self.model.has_row_interactions:
            full_frame, is_selected = self.row_selection or (
                self.rows,
                np.ones(len(mask), dtype=bool),
            )
            is_selected = np.isin(np.arange(len(is_selected)), np.flatnonzero(is_selected)[mask])
            return replace(
                self, rows=full_frame[is_selected], row_selection=(full_frame, is_selected)
            )
        indices = None if self.training_indices is None else self.training_indices[mask]
        return replace(self, rows=self.rows[mask], training_indices=indices)

    def with_new_data(self, rows: pd.DataFrame) -> Self:
        """Return the predictions for `rows`, which have no fitted latent values."""
        return replace(self, rows=rows, training_indices=None, row_selection=None)

    def with_columns(self, values: Mapping[str, Scalar]) -> Self:
        """Return the predictions for the same rows, with some columns set to constants."""
        originals = self.rows[list(values)] if self.is_training_data else None
        return replace(self, rows=self.rows.assign(**values), original_columns=originals)

    @property
    def is_training_data(self) -> bool:
        return self.training_indices is not None

    def compute(self, quantity: Quantity) -> Array:
        """Return `quantity`, shape (draw_count, row_count, ...). Incomplete rows are NaN."""
        result, is_filled = None, np.zeros(len(self.rows), dtype=bool)
        for positions, chunk in self.iter_chunks(quantity):
            if result is None:
                result = np.empty((len(self.draws), len(is_filled), *chunk.shape[2:]), chunk.dtype)
            first, last = positions[[0, -1]]
            has_gaps = last - first >= len(positions)  # Assigning to a slice is much faster.
            result[:, positions if has_gaps else slice(first, last + 1)] = chunk
            is_filled[positions] = True
        assert result is not None
        if not is_filled.all():
            result = result.astype(float, copy=False)
            result[:, ~is_filled] = np.nan
        return result

    def iter_chunks(self, quantity: Quantity) -> Chunks:
        """Yield pairs of row indices and values of shape (draw_count, len(indices), ...).

        Only the columns that `quantity` depends on are read. Rows that miss one are skipped.
        """
        if self.row_selection:
            full_frame, is_selected = self.row_selection
            chunks = replace(self, rows=full_frame, row_selection=None).iter_chunks(quantity)
            selected_indices = np.cumsum(is_selected) - 1
            for positions, chunk in _filter_chunks(chunks, is_selected):
                yield selected_indices[positions], chunk
        elif quantity.parts:
            yield from self._iter_joint_chunks(quantity)
        elif self.is_training_data and self.model.has_row_interactions:
            has_response = self._has_response(quantity)
            yield from _filter_chunks(self._iter_response_chunks(quantity), has_response)
        else:
            yield from self._iter_response_chunks(quantity)

    def _iter_response_chunks(self, quantity: Quantity) -> Chunks:
        """Yield the chunks of a quantity of a single response."""
        quantity = self._add_autocor_dependencies(quantity)
        parameters = self.model.submodel.resolve_dependencies(quantity.dependencies)
        terms = [term for term in self.terms if {*term.model_parameters} & {*parameters}]
        frame, positions = self._select_complete_rows(terms, quantity)
        terms, draws = self._add_new_levels(terms, frame)
        is_joint = self.is_training_data or any(
            term.has_row_interactions or term.has_shared_noise for term in terms
        )
        batch_length = max(len(frame), 1) if is_joint else _BATCH_ROW_COUNT
        for start in range(0, len(frame), batch_length):
            batch = slice(start, start + batch_length)
            yield from self._iter_batch_chunks(
                quantity, terms, draws, frame.iloc[batch], positions[batch]
            )

    def _iter_batch_chunks(
        self,
        quantity: Quantity,
        terms: list[Term],
        draws: Draws,
        frame: pd.DataFrame,
        positions: Indices,
    ) -> Chunks:
        """Build the design matrices of the rows `frame`, and yield their chunks."""
        parameters = self.model.submodel.resolve_dependencies(quantity.dependencies)
        links = {
            parameter.name: parameter.dpar.link
            for parameter in parameters
            if parameter.name in self.model.links
        }
        read_arrays = ResponseSpec.build_arrays if self.is_training_data else read_response
        row_arrays: dict[str, Any] = read_arrays(
            self.model.response_spec, frame, quantity.dependencies
        )
        row_arrays["positions"] = positions
        inputs = (
            item
            for term in terms
            for item in term.get_likelihood_inputs()
            if item.model_parameter in parameters
        )
        shared_arrays = {item.name: draws.get_input(item) for item in inputs}
        shared_arrays |= {
            name: draws[[name]] for name in quantity.dependencies if name in self._stanvar_labels
        }
        effects = [
            effect
            for term in terms
            for effect in self._build_effects(term, frame, positions)
            if effect.model_parameter in parameters
        ]
        training_indices = (
            None if self.training_indices is None else self.training_indices[positions]
        )
        effects = [bind_rows(effect, training_indices, self.level_seed) for effect in effects]
        loaded_effects = [(effect, effect.load_draws(draws.__getitem__)) for effect in effects]
        input_rows, is_forecast = (
            self.rows.iloc[positions],
            _build_forecast_mask(self.oos, len(self.rows))[positions],
        )
        rng = np.random.default_rng([self.level_seed, *self.model.submodel.resp.encode(), 2**31])
        responses = (
            response
            for term in select_terms(terms, ImputedResponse)
            for response in term.get_response_effects()
            if response.model_parameter in parameters
        )
        bound_responses = [
            bind_rows(response, training_indices) for response in responses if self.is_training_data
        ]
        context = PredictionContext(
            frame, input_rows, is_forecast, draws.__getitem__, rng, bound_responses
        )
        chunk_length = max(_CHUNK_SIZE // len(draws), 64)
        autocor_terms, stream = select_terms(terms, Autocorrelated), None
        interacting_terms = [term for term in terms if term.has_row_interactions]
        match interacting_terms:
            case [Autocorrelated() as streamed] if stream := streamed.start_stream(context):
                autocor_terms = [term for term in autocor_terms if term is not streamed]
                row_slices = stream.split_rows(chunk_length)
            case []:
                starts = range(0, len(frame), chunk_length)
                row_slices = (slice(start, start + chunk_length) for start in starts)
            case _:
                row_slices = iter([slice(0, len(frame))])
        for row_slice in row_slices:
            shape = (len(draws), len(positions[row_slice]))
            arrays = shared_arrays | {name: array[row_slice] for name, array in row_arrays.items()}
            arrays[EFFECTS_KEY] = chunk_effects = [
                (effect.select_rows(row_slice), loaded) for effect, loaded in loaded_effects
            ]
            values = EvaluationContext(arrays, links)
            for dpar in links:
                linear_predictor = np.zeros(shape)
                for effect, coefficients in chunk_effects:
                    if effect.dpar == dpar:
                        linear_predictor += effect.predict(coefficients, values)
                arrays[dpar] = linear_predictor
            for term in autocor_terms:
                values = term.apply_autocorrelation(values, context)
            if stream:
                values = stream.apply_autocorrelation(values, row_slice)
            chunk = quantity.compute(values, shape)
            yield positions[row_slice], np.broadcast_to(chunk, shape + chunk.shape[2:])

    def _build_effects(self, term: Term, frame: pd.DataFrame, positions: Indices) -> list[Effect]:
        originals, effects = self.original_columns, term.build_effects(frame)
        if self.has_exact_predictors:
            return [override_latent_values(effect, None) for effect in effects]
        if originals is None or not any(name.text in originals for name in term.get_data_columns()):
            return effects
        original_frame = frame.assign(
            **{name: originals[name].array[positions] for name in originals}
        )
        return list(
            map(override_latent_values, effects, term.build_effects(original_frame), strict=True)
        )

    def _iter_joint_chunks(self, quantity: Quantity) -> Chunks:
        """Yield the chunks of a quantity that combines several responses."""
        self.model.require_same_rows()
        parts = zip(cycle(self.model.responses), quantity.parts)
        shared = {item.name: self.draws[item.labels] for item in self.model.shared_inputs}
        for positions, chunks in align_chunks(
            [self.select_responses(resp).iter_chunks(part) for resp, part in parts]
        ):
            values = EvaluationContext({**shared, "parts": chunks, "positions": positions}, {})
            yield positions, quantity.compute(values, (len(self.draws), len(positions)))

    @property
    def _stanvar_labels(self) -> list[str]:
        return self.model.model_frame.stanvars.output_names

    def _add_autocor_dependencies(self, quantity: Quantity) -> Quantity:
        """Add the dependencies of the autocorrelation terms to those of `quantity`."""
        parameters = {*self.model.submodel.resolve_dependencies(quantity.dependencies)}
        term_dependencies = (
            name
            for term in select_terms(self.terms, Autocorrelated)
            if parameters & {*term.model_parameters}
            for name in term.prediction_dependencies
        )
        return replace(quantity, dependencies=[*quantity.dependencies, *term_dependencies])

    def _has_response(self, quantity: Quantity) -> Mask:
        """Mark the training rows with an observed response. Only one with mi() can be missing."""
        y = self.rows[
            [
                name.text
                for name in self.model.response_spec.list_columns({"y"} & {*quantity.dependencies})
            ]
        ]
        if y.isna().any(axis=None):
            return find_complete_rows(y, "are skipped")
        return np.ones(len(y), dtype=bool)

    def _select_complete_rows(
        self, terms: list[Term], quantity: Quantity
    ) -> tuple[pd.DataFrame, Indices]:
        """Return the rows with every value that `terms` and `quantity` need, and their indices."""
        rows = self.rows
        if self.is_training_data and self.model.has_row_interactions:
            # Rows with a missing response are skipped after the evaluation.
            return fill_missing_values(rows), np.arange(len(rows))
        if self.is_training_data:
            has_response = self._has_response(quantity)
            return rows if has_response.all() else rows[has_response], np.flatnonzero(has_response)
        groups = {
            name
            for term in select_terms(terms, HasGroupLevels)
            for name in term.get_grouping_columns()
        }
        if self.new_levels:  # As in brms, a missing grouping value counts as one new level.
            rows = rows.assign(**{name: _fill_unknown_levels(rows, name) for name in groups})
        columns = [name for term in terms for name in term.get_data_columns()]
        if self.new_levels:
            columns += [
                name
                for term in select_terms(terms, HasGroupLevels)
                for name in term.get_new_level_columns()
            ]
        outcome, predictors = self.model.response_spec, {name.text for name in columns}
        bounds = outcome.find_exclusive_columns(BOUND_KEYS) - predictors
        optional = outcome.find_exclusive_columns(OPTIONAL_KEYS) - predictors
        try:
            frame = select_columns(
                rows, columns + outcome.list_columns(quantity.dependencies), bounds
            )
        except DataError as error:
            if error.at and error.at.text in groups.difference(rows):
                error.hint = " ".join(filter(None, [error.hint, _MISSING_GROUP_HINT]))
            raise
        is_complete = find_complete_rows(
            frame.drop(columns=[*optional], errors="ignore"), "are predicted as NaN"
        )
        return frame[is_complete], np.flatnonzero(is_complete)

    def _add_new_levels(self, terms: list[Term], frame: pd.DataFrame) -> tuple[list[Term], Draws]:
        """Extend the group-level terms and the draws with the new levels in `frame`."""
        if not self.new_levels:
            return terms, self.draws
        extended_terms, values = list(terms), [self.draws.values]
        for term in select_terms(terms, HasGroupLevels):
            rng = np.random.default_rng([self.level_seed, self.terms.index(term)])
            extended_terms[terms.index(term)], new_draws = term.add_new_levels(
                frame, self.new_levels, self.draws.__getitem__, rng
            )
            values.append(pd.DataFrame(new_draws))
        return extended_terms, replace(self.draws, values=pd.concat(values, axis=1))


def _filter_chunks(chunks: Chunks, row_mask: Mask) -> Chunks:
    """Yield the rows of `chunks` that are in `row_mask`, and skip the chunks that have none."""
    for positions, chunk in chunks:
        if (is_included := row_mask[positions]).any():
            yield positions[is_included], chunk[:, is_included]


def _build_forecast_mask(oos: RowSelection | None, row_count: int) -> Mask:
    """Convert `oos` to a mask. It is one boolean, one for each row, or 1-based row numbers."""
    selection = np.ravel(False if oos is None else oos)
    if selection.dtype == bool and len(selection) in (1, row_count):
        return np.broadcast_to(selection, row_count)
    row_numbers = [
        validate_integer("A row in oos", number, maximum=row_count) for number in selection.tolist()
    ]
    return np.isin(np.arange(1, row_count + 1), row_numbers)


def _fill_unknown_levels(rows: pd.DataFrame, name: str) -> Any:
    """Return the column `name` with `UNKNOWN_LEVEL` for missing values, or if it is absent."""
    if name not in rows:
        return UNKNOWN_LEVEL
    column = rows[name]
    if not column.hasnans:
        return column.array
    return np.where(column.isna(), UNKNOWN_LEVEL, column.astype(object).map(format_level))

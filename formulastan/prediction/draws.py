"""Posterior draws under brms's labels, sampled here or imported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from formulastan.arrays import Array, Indices
from formulastan.design.frames import as_frame, reject_rows
from formulastan.errors import ArgumentError, DataError, suggest_name
from formulastan.model import Model
from formulastan.terms.variables import LikelihoodInput
from formulastan.type_aliases import DataLike, OneBasedIndices
from formulastan.validation import validate_integer

INDEX_COLUMNS = [".chain", ".iteration", ".draw"]
_BASES_ATTRIBUTE = "formulastan.bases"


@dataclass(frozen=True, eq=False)
class Draws:
    """A table of shape (draw_count, variable_count), with the chain of each draw."""

    values: pd.DataFrame
    chain: Indices
    """The chain of each row."""
    data_sets: tuple[str, ...] = ()
    """A fingerprint of each chain's data, if they were not all fitted to the same."""

    @classmethod
    def from_frame(cls, table: DataLike, model: Model) -> Self:
        """Validate imported draws against `model`, and add its constant parameters."""
        frame = as_frame(table)
        if len(frame) == 0 or frame.columns.has_duplicates:
            raise DataError("The draws need at least one row, and each name once.")
        for label, basis in _get_basis_fingerprints(model).items():
            if getattr(table, "attrs", {}).get(_BASES_ATTRIBUTE, {}).get(label) != basis:
                raise DataError(
                    f"These draws did not come from this fit's own basis for {label!r}, and "
                    "basis coefficients are not transferable between bases.",
                    hint="A model with smooths takes only rows of its own as_draws_df().",
                )
        inputs = [
            likelihood_input
            for term in model.terms
            for likelihood_input in term.get_likelihood_inputs()
        ]
        constants = {item.labels[0]: item.constant for item in inputs if item.constant is not None}
        values = frame.drop(columns=INDEX_COLUMNS, errors="ignore").assign(**constants)
        effects = [
            effect
            for part in model.response_models
            for term in part.terms
            for effect in term.build_effects(part.frame[:1])
        ]
        required = [label for item in inputs for label in item.labels]
        required += [label for effect in effects for label in effect.labels]
        if missing := [label for label in required if label not in values]:
            hint = suggest_name(missing[0], values.columns.difference(required))
            raise DataError(
                f"The draws have no {missing[0]!r} ({len(missing):,} missing).", hint=hint
            )
        try:
            numeric_values = pd.DataFrame(values.to_numpy(float, copy=True), columns=values.columns)
        except (TypeError, ValueError) as error:
            raise DataError(f"The draws must be numbers: {error}.") from None
        for label in numeric_values[required].columns[~np.isfinite(numeric_values[required]).all()]:
            problem = f"The draws of {label!r} must be finite"
            reject_rows(frame, ~np.isfinite(numeric_values[label]), numeric_values[label], problem)
        return cls(numeric_values, np.array(frame.get(".chain", np.ones(len(frame), dtype=int))))

    def with_data_sets(self, data_sets: tuple[str, ...]) -> Self:
        """Return these draws for a pooled fit, where chain k was fitted to `data_sets[k - 1]`."""
        if not np.isin(self.chain, np.arange(len(data_sets)) + 1).all():
            raise DataError(
                f"This fit pools several data sets, so .chain must be from 1 to {len(data_sets)}.",
                hint="A draw's chain tells which data set it was fitted to.",
            )
        return replace(self, chain=self.chain.astype(int), data_sets=data_sets)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, labels: Sequence[str]) -> Array:
        """Return the draws of `labels`, shape (draw_count, len(labels))."""
        return np.ascontiguousarray(self.values[list(labels)].to_numpy(float))

    def get_input(self, likelihood_input: LikelihoodInput) -> Array:
        """Return the draws of a likelihood input, or its constant repeated for each draw."""
        return (
            self[likelihood_input.labels]
            if likelihood_input.constant is None
            else np.full((len(self), 1), likelihood_input.constant)
        )

    @property
    def chain_count(self) -> int:
        return len(np.unique(self.chain))

    def split_by_data_set(self) -> list[Draws]:
        """Split the draws by data set: only chains on the same data should converge together."""
        if not self.data_sets:
            return [self]
        row_data_sets = np.array(self.data_sets)[self.chain - 1]
        masks = (row_data_sets == data_set for data_set in dict.fromkeys(row_data_sets))
        return [Draws(self.values[mask], self.chain[mask]) for mask in masks]

    def get_by_chain(self, labels: Sequence[str]) -> Array:
        """Return an array of shape (len(labels), chain_count, draws_per_chain)."""
        return np.moveaxis(self.reshape_by_chain(self[labels]), -1, 0)

    def reshape_by_chain(self, values: Array) -> Array:
        """Reshape (draw_count, ...) to (chain_count, draws_per_chain, ...).

        Chains of unequal length are treated as a single chain.
        """
        if (self.chain[1:] < self.chain[:-1]).any():
            values = values[np.argsort(self.chain, kind="stable")]
        _, lengths = np.unique(self.chain, return_counts=True)
        return values.reshape(len(lengths) if len(set(lengths)) == 1 else 1, -1, *values.shape[1:])

    def select_draws(
        self, ndraws: int | None, draw_ids: OneBasedIndices | None, rng: np.random.Generator
    ) -> Draws:
        """Select `ndraws` random draws, or `draw_ids`, which count from 1 as `.draw` does."""
        if draw_ids is not None and ndraws is not None:
            raise ArgumentError("Pass ndraws or draw_ids, not both.")
        if draw_ids is not None:
            ids = np.ravel(draw_ids).tolist() or [None]
            indices = np.array(
                [validate_integer("A draw's id", i, maximum=len(self)) - 1 for i in ids]
            )
        elif ndraws is not None:
            indices = rng.choice(
                len(self), validate_integer("ndraws", ndraws, maximum=len(self)), False
            )
        else:
            return self
        return Draws(self.values.iloc[indices].reset_index(drop=True), self.chain[indices])

    def to_frame(self, model: Model) -> pd.DataFrame:
        """Return the draws with the columns `.chain`, `.iteration` and `.draw`."""
        chain = pd.Series(self.chain)
        index_columns = [chain, chain.groupby(chain).cumcount() + 1, pd.Series(chain.index + 1)]
        frame = pd.concat(
            [self.values, pd.concat(index_columns, axis=1, keys=INDEX_COLUMNS)], axis=1
        )
        frame.attrs[_BASES_ATTRIBUTE] = _get_basis_fingerprints(model)
        return frame


def _get_basis_fingerprints(model: Model) -> dict[str, str]:
    """Return the fingerprint of each smooth's basis, by its first coefficient label."""
    return {
        output.labels[0]: output.basis_fingerprint
        for output in model.outputs
        if output.basis_fingerprint
    }

"""A likelihood factor as Stan sums it: directly, or in shards with `reduce_sum`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from formulastan.arrays import Indices, StanData
from formulastan.compiler.ir.fragments import Fragment
from formulastan.compiler.ir.predictors import Predictor
from formulastan.compiler.ir.submodels import FactorData
from formulastan.compiler.threads import Threading
from formulastan.formula.stan_printer import to_stan
from formulastan.formula.syntax import Node, find_names
from formulastan.terms.effects import Effect
from formulastan.terms.nonlinear import NonlinearEffect
from formulastan.terms.sizes import SCALAR, Size
from formulastan.user_stan.stanvars import Stanvars


@dataclass(frozen=True, eq=False)
class DataColumn:
    """A data variable with an entry per row, or per category if `kind` is "counts"."""

    name: str
    kind: str
    values: Any
    size: Size = SCALAR
    """The matrix's column count, or the number of levels or categories."""
    shard: int = 0

    @property
    def is_matrix(self) -> bool:
        return self.kind != "counts" and self.values.ndim == 2

    @property
    def is_integer(self) -> bool:
        return bool(self.values.dtype.kind == "i")


class LikelihoodSwitch(Fragment):
    """Declares `skip_likelihood`, by which the self-check evaluates the prior alone."""

    template = "likelihood_switch.stan.jinja"

    def get_stan_data(self) -> StanData:
        return {"skip_likelihood": 0}


@dataclass(frozen=True, eq=False)
class LikelihoodSum(Fragment):
    """The predictors of a likelihood factor, and the sum of its log density over the rows."""

    template = "likelihood_sum.stan.jinja"
    factor: FactorData
    stanvars: Stanvars
    normalize: bool = True
    threading: Threading | None = None
    fused_predictors: list[Predictor] | None = None

    def __str__(self) -> str:
        factor = self.factor
        density = type(factor.likelihood).__name__
        lines = [
            f"sum {density} rows={len(factor)} shards={self.shard_count} normalize={self.normalize}"
        ]
        for predictor in self.predictors:
            effects = (
                f"{type(effect).__name__}({effect.coefficient_variable})"
                for effect in predictor.effects
            )
            lines.append(f"  {predictor.model_parameter.name} = {' + '.join(effects) or 0}")
        return "\n".join(lines)

    @cached_property
    def predictors(self) -> list[Predictor]:
        factor = self.factor
        model_parameters = (factor.model_parameters[name] for name in factor.links)
        return self.fused_predictors or [
            Predictor(
                model_parameter,
                model_parameter.suffix + factor.suffix,
                factor.select_effects(model_parameter.name),
            )
            for model_parameter in model_parameters
        ]

    @property
    def is_nonlinear(self) -> bool:
        return any(predictor.nonlinear_effects for predictor in self.predictors)

    @property
    def suffix(self) -> str:
        return self.factor.suffix

    @property
    def stan_row_count(self) -> str:
        """The Stan expression for the number of rows, within one shard if threaded."""
        return "n" if self.threading else f"N{self.suffix}"

    @property
    def is_weighted(self) -> bool:
        return "weights" in self.factor.arrays

    @cached_property
    def shard_bounds(self) -> Indices:
        row_count = len(self.factor)
        return (
            self.threading.compute_shard_bounds(row_count)
            if self.threading
            else np.array([0, row_count])
        )

    @property
    def shard_count(self) -> int:
        """The number of shards, or 0 without threading."""
        return len(self.shard_bounds) - 1 if self.threading else 0

    @property
    def effects(self) -> list[Effect]:
        effects = (effect for predictor in self.predictors for effect in predictor.effects)
        return [*self.factor.imputed_responses, *effects]

    @cached_property
    def columns(self) -> list[DataColumn]:
        imputed_names = [effect.dpar for effect in self.factor.imputed_responses]
        response_columns = (
            column for column in self._build_response_columns() if column.kind not in imputed_names
        )
        columns = [*response_columns, *self.collect_columns(self.effects)]
        return [
            shard_column for column in columns for shard_column in self._split_into_shards(column)
        ]

    @property
    def variables(self) -> dict[str, str]:
        """The Stan type of each variable, other than the columns, that a partial sum reads."""
        variables = {
            name: stan_type
            for effect in self.effects
            for name, stan_type in effect.variables.items()
        }
        variables |= {
            likelihood_input.variable: likelihood_input.stan_type
            for likelihood_input in self.factor.inputs
        }
        return variables | self.factor.likelihood.stan_variables

    @cached_property
    def vector_names(self) -> set[str]:
        """The names, in the likelihood and in non-linear formulas, whose values vary by row."""
        vectors = {*self.factor.arrays}
        for predictor in self.predictors:
            may_be_scalar = (
                predictor.model_parameter.is_nlpar or predictor.model_parameter.dpar.component
            )
            if not may_be_scalar or any(
                effect.is_row_varying(vectors) for effect in predictor.effects
            ):
                vectors.add(predictor.model_parameter.name)
        return vectors

    @property
    def data_names(self) -> set[str]:
        """The names of the likelihood's columns that are data, and not imputed."""
        return {*self.factor.arrays} - {effect.dpar for effect in self.factor.imputed_responses}

    @cached_property
    def glm_predictor(self) -> Predictor | None:
        """The predictor of `mu`, if the likelihood can use one of Stan's `_glm` densities."""
        factor = self.factor
        if self.normalize or self.threading or self.stanvars.members or factor.autoregressive_terms:
            return None
        if self.is_nonlinear or factor.imputed_responses:
            return None
        for predictor in self.predictors:
            if predictor.model_parameter.name == "mu" and predictor.regression_product:
                has_glm_density = factor.likelihood.supports_glm(factor.links, self.data_names)
                return predictor if has_glm_density else None
        return None

    def varies_by_row(self, node: Node, locals: Collection[str] = ()) -> bool:
        return any(name.text in {*self.vector_names, *locals} for name in find_names(node))

    def render_expression(
        self,
        node: Node,
        effect: NonlinearEffect | None = None,
        row: str = "",
        locals: Collection[str] = (),
    ) -> str:
        """Render `node` as Stan: for the row index `row`, or vectorized if `row` is empty.

        `node` may read the names of the likelihood and of `effect`, and the vectors `locals` that
        the likelihood's template has declared.
        """
        names = {name: _get_column_name(name) + self.suffix for name in self.factor.arrays}
        names |= effect.column_names if effect else {}
        shard_slice, row_index = (
            ("[first:last]", f"[first - 1 + {row}]") if self.threading else ("", f"[{row}]")
        )
        stan_names = {name: f"{name}[{row}]" for name in (*self.vector_names, *locals) if row}
        stan_names |= {
            name: column + (row_index if row else shard_slice) for name, column in names.items()
        }
        stan_names |= {
            likelihood_input.name: likelihood_input.variable
            for likelihood_input in self.factor.inputs
        }
        for imputed in self.factor.imputed_responses:
            (index_name,), subscript = imputed.columns, row_index if row else shard_slice
            subscript = subscript if imputed.has_identity_index else f"[{index_name}{subscript}]"
            stan_names[imputed.dpar] = imputed.coefficient_variable + subscript
        return to_stan(
            node,
            stan_names,
            () if row else {*self.vector_names, *names, *locals, self.stan_row_count},
        )

    @staticmethod
    def collect_columns(effects: list[Effect]) -> list[DataColumn]:
        columns = {
            name: DataColumn(name, _classify_column(values, effect), values, effect.size)
            for effect in effects
            for name, values in effect.columns.items()
        }
        return list(columns.values())

    def get_stan_data(self) -> StanData:
        data: StanData = {f"N{self.suffix}": len(self.factor)}
        if self.threading:
            data |= {
                f"n_shards{self.suffix}": self.shard_count,
                f"shard_bounds{self.suffix}": self.shard_bounds,
            }
        data |= {column.name: column.values for column in self.columns}
        for unique_rows in filter(None, (predictor.unique_rows for predictor in self.predictors)):
            data[f"n_{unique_rows.name}"] = unique_rows.count
            data |= {
                column.name: column.values for column in self.collect_columns(unique_rows.effects)
            }
        return data

    def _build_response_columns(self) -> list[DataColumn]:
        arrays, likelihood = self.factor.arrays, self.factor.likelihood
        thresholds = self.factor.thresholds
        category_count = 1 + sum(len(threshold_input.labels) for threshold_input in thresholds)
        columns_by_shard = [
            likelihood.build_stan_columns(
                {name: array[start:end] for name, array in arrays.items()}, category_count
            )
            for start, end in pairwise(self.shard_bounds)
        ]
        columns = []
        for kind in columns_by_shard[0]:
            arrays_by_shard = [shard[kind] for shard in columns_by_shard]
            is_stacked = kind == "counts" and self.threading
            values = np.stack(arrays_by_shard) if is_stacked else np.concatenate(arrays_by_shard)
            size = thresholds[0].size + 1 if thresholds else Size(constant=values.shape[-1])
            has_size = kind == "counts" or values.ndim == 2
            columns.append(
                DataColumn(
                    _get_column_name(kind) + self.suffix, kind, values, size if has_size else SCALAR
                )
            )
        return columns

    def _split_into_shards(self, column: DataColumn) -> list[DataColumn]:
        """Split a design matrix into a separate matrix for each shard.

        On stanli, slicing one matrix or indexing an array of matrices makes a copy in every
        gradient evaluation, which cancels the speedup from a second thread.
        """
        if not self.threading or column.kind != "matrix":
            return [column]
        return [
            replace(column, name=f"{column.name}_shard{shard}", values=values, shard=shard)
            for shard, values in enumerate(
                np.split(column.values, self.shard_bounds[1:-1]), start=1
            )
        ]


def _get_column_name(name: str) -> str:
    return "Y" if name == "y" else name


def _classify_column(values: Any, effect: Effect) -> str:
    if values.ndim == 2:
        return "matrix"
    return "levels" if values.dtype.kind == "i" and effect.size else "values"

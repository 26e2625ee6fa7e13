"""car(M, gr, type): a conditional autoregressive effect for each location."""

from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg
lazy from scipy.sparse.csgraph import connected_components

from formulastan.arrays import Array, Mask, StanData
from formulastan.design.expressions import evaluate_option
from formulastan.design.grouping import GroupingFactor
from formulastan.design.model_frame import ModelFrame
from formulastan.errors import DataError, FormulaError, error_context, format_names
from formulastan.formula.syntax import Call, Name, Node
from formulastan.intervals import POSITIVE, UNIT
from formulastan.priors import defaults
from formulastan.terms.autocor.fields import INITIAL_SCALE_ESTIMATE, LatentField, RowLatentField
from formulastan.terms.autocor.matrices import check_row_count, check_symmetric, read_square_matrix
from formulastan.terms.autocor.series import parse_columns
from formulastan.terms.autocor.structure import AutocorTerm, add_suffix
from formulastan.terms.effects import Effect
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.outputs import OutputVariable, ParameterClass
from formulastan.terms.sizes import Size
from formulastan.terms.unconstrained_variable import UnconstrainedVariable
from formulastan.terms.variables import StanParameter
from formulastan.validation import validate_choice

_SOFT_MEAN_SD = 0.001  # The prior sd of the mean of an intrinsic field, as in the template.
_TYPES = ["escar", "esicar", "icar", "bym2"]


@dataclass(frozen=True, eq=False)
class CAR(AutocorTerm):
    """A conditional autoregressive field: escar, esicar, icar or bym2."""

    template = "terms/autocor/car.stan.jinja"
    type: str
    locations: GroupingFactor | None
    """The factor `gr`. If it is None, each row is a location."""
    adjacency: Mask

    @classmethod
    def build_all(
        cls, calls: list[tuple[ModelParameter, Call]], model_frame: ModelFrame
    ) -> list[Self]:
        for call_index, (parameter, call) in enumerate(calls):
            if parameter in dict(calls[:call_index]):
                raise FormulaError("A formula can have only one car().", call.span)
        return [cls._build(*pair, model_frame) for pair in calls]

    @classmethod
    def _build(cls, parameter: ModelParameter, call: Call, model_frame: ModelFrame) -> Self:
        arguments = call.bind("M", "gr", "type")
        with error_context(call.span):
            car_type = validate_choice(
                evaluate_option(arguments, "type", "escar"), _TYPES, "type of car()"
            )
        matrix = read_square_matrix(call, name := arguments["M"], model_frame)
        check_symmetric(matrix.to_numpy(), name)
        columns, subset = (
            parse_columns(call, "gr", arguments.get("gr")),
            model_frame.get_subset(parameter.resp),
        )
        locations = GroupingFactor.build(columns, subset) if columns else None
        if locations:
            matrix = _select_locations(matrix, locations, name)
        elif len(subset.frame) < len(model_frame.frame):
            raise FormulaError("With subset(), car() needs gr.", call.span)
        else:
            check_row_count(matrix, name, model_frame.frame)
        adjacency = matrix.to_numpy() != 0
        if adjacency.diagonal().any() or not adjacency.any():
            message = f"{str(name)!r} must join some locations, and none to itself."
            raise DataError(message, name.span, "Its diagonal must be zero.")
        if car_type.startswith("es") and len(isolated := matrix.index[~adjacency.any(axis=1)]):
            message = f"With {car_type}, each location needs a neighbour that is in the data."
            raise DataError(message, name.span, f"These have none: {format_names(isolated)}.")
        return cls(parameter, car_type, locations, adjacency)

    def get_data_columns(self) -> list[Name]:
        return list(self.locations.columns) if self.locations else []

    def get_stan_parameters(self) -> list[StanParameter]:
        scale = self.build_scalar_parameter(
            "sdcar", "scale of the locations' effects", POSITIVE, defaults.SCALE
        )
        if self.type == "escar":
            return [self.build_scalar_parameter("car", "spatial autocorrelation", UNIT), scale]
        if self.type == "bym2":
            return [
                self.build_scalar_parameter(
                    "rhocar", "spatial proportion of variance", UNIT, "beta(1, 1)"
                ),
                scale,
            ]
        return [scale]

    def get_initial_estimates(self) -> dict[str, tuple[Array, Array]]:
        return {f"sdcar{self.suffix}": INITIAL_SCALE_ESTIMATE}

    def get_unconstrained_variables(self) -> list[UnconstrainedVariable]:
        names = ["zcar", "nszcar"] if self.type == "bym2" else ["zcar"]
        return [
            UnconstrainedVariable.from_shape(name + self.suffix, len(self.adjacency))
            for name in names
        ]

    def get_stan_data(self) -> StanData:
        first, second = np.nonzero(np.tril(self.adjacency))
        data: StanData = {"n_locations": len(self.adjacency), "n_edges": len(first)}
        data |= {"edges_from": first + 1, "edges_to": second + 1}
        return add_suffix(self.suffix, **data, **self._constants)

    @cached_property
    def _constants(self) -> StanData:
        degrees = self.adjacency.sum(axis=1).astype(float)
        if self.type == "escar":
            scaled = self.adjacency / np.sqrt(np.outer(degrees, degrees))
            return {"n_adjacent": degrees, "eigen_car": linalg.eigvalsh(scaled)}
        if self.type == "bym2":
            return _describe_components(np.diag(degrees) - self.adjacency)
        return {}

    def get_outputs(self) -> list[OutputVariable]:
        labels = tuple(
            f"{self.model_parameter.format_label('rcar')}[{k}]"
            for k in range(1, len(self.adjacency) + 1)
        )
        return [
            *super().get_outputs(),
            OutputVariable(f"rcar{self.suffix}", labels, ParameterClass.LATENT),
        ]

    def build_effects(self, frame: pd.DataFrame) -> list[Effect]:
        output, suffix = self.get_outputs()[-1], self.suffix
        codes = self.locations.compute_codes(frame) if self.locations else np.arange(len(frame))
        field_type, columns = (
            LatentField if self.locations else RowLatentField,
            {f"J_car{suffix}": codes + 1},
        )
        return [
            field_type(
                self.model_parameter,
                output.variable,
                output.labels,
                Size.from_variables(f"n_locations{suffix}"),
                columns,
            )
        ]


def _select_locations(matrix: pd.DataFrame, locations: GroupingFactor, name: Node) -> pd.DataFrame:
    """Select the rows and columns of `locations`. As in brms, other locations lose their edges."""
    if not matrix.index.is_unique:
        raise DataError(f"The index of {str(name)!r} names a location twice.", name.span)
    indices = matrix.index.get_indexer(pd.Index(locations.levels))
    if (indices < 0).any():
        missing = format_names(np.array(locations.levels)[indices < 0].tolist())
        hint = f"It must be a DataFrame whose index holds the levels of {locations.name!r}."
        raise DataError(f"{str(name)!r} has no row for {missing}.", name.span, hint)
    return matrix.iloc[indices, indices]


def _describe_components(laplacian: Array) -> StanData:
    """Return the membership and the scale of each connected component of the graph.

    Each component sums to zero and is scaled separately, and an isolated location is standard
    normal. See Freni-Sterrantino, Ventrucci and Rue (2018), "A note on intrinsic conditional
    autoregressive models for disconnected graphs".
    """
    component_count, labels = connected_components(laplacian != 0, directed=False)
    membership = np.equal.outer(np.arange(component_count), labels)
    variances = [
        _compute_generalized_variance(laplacian[np.ix_(mask, mask)]) if mask.sum() > 1 else 1.0
        for mask in membership
    ]
    sizes = membership.sum(axis=1)
    return {
        "n_components": component_count,
        "J_component": labels + 1,
        "component_sum": membership / np.sqrt(sizes)[:, None],
        "car_centering": np.where(sizes > 1, 1 / np.sqrt(sizes) - _SOFT_MEAN_SD, 0.0)[labels],
        "car_scale": np.array(variances)[labels],
    }


def _compute_generalized_variance(laplacian: Array) -> float:
    """Return the geometric mean of the marginal variances of an intrinsic field that sums to zero.

    See Sørbye and Rue (2014), "Scaling intrinsic Gaussian Markov random field priors in spatial
    modelling", and Riebler, Sørbye, Simpson and Rue (2016), "An intuitive Bayesian spatial model
    for disease mapping that accounts for scaling".
    """
    basis = linalg.helmert(len(laplacian))  # Orthonormal rows that span the vectors of sum zero.
    cholesky_factor = linalg.cholesky(basis @ laplacian @ basis.T, lower=True)
    whitened = linalg.solve_triangular(cholesky_factor, basis, lower=True)
    return geometric_mean(np.square(whitened).sum(axis=0).tolist())

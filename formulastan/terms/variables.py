"""Descriptions of the Stan variables that a term declares, for the rest of the compiler."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from formulastan.arrays import Array, Indices
from formulastan.families.likelihood import LikelihoodFactor
from formulastan.priors.table import PriorSlot
from formulastan.terms.model_parameter import ModelParameter
from formulastan.terms.sizes import SCALAR, Size


@dataclass(frozen=True)
class StanParameter:
    """A Stan parameter whose priors are in the prior table."""

    name: str
    stan_type: Literal["real", "vector", "ordered", "simplex", "cholesky_factor_corr"]
    slots: tuple[PriorSlot, ...]
    comment: str
    """The comment on its Stan declaration."""
    size: Size = SCALAR
    """Its length, as a Stan expression."""
    dimension: int | None = None
    """The dimension of a simplex or matrix, which has a single slot for all its elements."""
    correlation_variable: str = ""
    """If it is a Cholesky factor, the output variable that holds the correlations."""

    @property
    def length(self) -> int:
        return self.dimension or len(self.slots)


@dataclass(frozen=True, eq=False)
class CovarianceKernel:
    """The covariance of a block's coefficients at a scale of 1, as a function of a parameter."""

    function: str
    """The Stan function of `parameter` and `data_variable`. It returns sds or a Cholesky factor."""
    parameter: StanParameter
    data_variable: str
    sd_function: Callable[[Array], Array] | None = None
    """Its NumPy equivalent, as a function of `parameter`, if it returns sds."""
    cholesky_function: Callable[[Array], Array] | None = None
    """Its NumPy equivalent, as a function of `parameter`, if it returns a Cholesky factor."""

    def compute_cholesky_factor(self, values: Mapping[str, Array]) -> Array:
        """Compute the Cholesky factor of the covariance, from one draw of Stan's variables."""
        if self.sd_function:
            return np.diag(self.sd_function(values[self.parameter.name]))
        assert self.cholesky_function
        return self.cholesky_function(values[self.parameter.name])


@dataclass(frozen=True)
class MixingScales:
    """The elements of a Stan vector that multiply the scales of a block, one for each level."""

    variable: str
    levels: Indices = field(compare=False)
    index_name: str = ""
    """The Stan data that holds `levels`, unless they are all the elements."""

    def __str__(self) -> str:
        return f"{self.variable}[{self.index_name}]" if self.index_name else self.variable


@dataclass(frozen=True)
class RandomEffectBlock:
    """Vectors of zero-mean normal coefficients, with one estimated scale for each vector."""

    name: str
    vectors: tuple[str, ...]
    length: int
    size: Size
    """`length` as a Stan expression."""
    scales: StanParameter
    correlation: StanParameter | None = None
    kernel: CovarianceKernel | None = None
    """Only for a block of one vector, whose term also outputs the standardized vector `z_`."""
    mixing_scales: MixingScales | None = None
    is_stratum: bool = False
    """Whether it has only some of the levels of a grouping factor."""
    requires_non_centered: bool = False
    """Set if the Laplace approximation models its effects inexactly, or its term reads `z_`."""

    @property
    def hyperparameter_names(self) -> list[str]:
        """The Stan variables that its prior depends on."""
        parameters = self.scales, self.correlation, self.kernel and self.kernel.parameter
        names = [parameter.name for parameter in parameters if parameter]
        return [*names, self.mixing_scales.variable] if self.mixing_scales else names


@dataclass(frozen=True)
class LikelihoodInput:
    """A variable that the likelihood reads directly, and not through a linear predictor."""

    name: str
    model_parameter: ModelParameter
    """The input is available wherever this parameter is."""
    variable: str
    labels: tuple[str, ...]
    stan_type: Literal["real", "vector", "matrix"] = "real"
    constant: float | None = None

    @property
    def is_thresholds(self) -> bool:
        return self.name == "thresholds"

    def bind_factor(self, factor: LikelihoodFactor) -> LikelihoodInput | None:
        """Return the input as the likelihood's `factor` reads it, or None if it is unused there."""
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class ThresholdInput(LikelihoodInput):
    """Ordinal thresholds, as the likelihood reads them."""

    size: Size
    """The number of thresholds, as a Stan expression."""
    group_number: int
    """The number of the group, if thresholds differ between groups of rows."""
    parameter_names: tuple[str, ...]
    transform_matrix: Array
    """The thresholds are this matrix times the concatenation of `parameter_names`."""

    def bind_factor(self, factor: LikelihoodFactor) -> LikelihoodInput | None:
        """Return it as "thresholds" if `factor` is for its group. A factor has only one set."""
        return replace(self, name="thresholds") if self.group_number == factor.group_index else None


def select_thresholds(inputs: Iterable[LikelihoodInput]) -> list[ThresholdInput]:
    return [candidate for candidate in inputs if isinstance(candidate, ThresholdInput)]

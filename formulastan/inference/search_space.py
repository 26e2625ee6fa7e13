"""What the choice of initial values needs of a model and its program, as picklable data.

Off the main thread, stanli takes gradients in a child process, which cannot receive a `Model`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from formulastan.arrays import Array, Mask, StanData
from formulastan.compiler.codegen.program import Program
from formulastan.compiler.ir.submodels import build_factors
from formulastan.compiler.reparam.mixtures import estimate_scalars
from formulastan.inference.search_program import build_search_code
from formulastan.model import Model
from formulastan.priors.prior import Prior
from formulastan.terms.outputs import ParameterClass

type Values = dict[str, Any]

_START_COUNT = 24
_REDUCED_START_COUNT = 8
_LARGE_MODEL_ROW_COUNT = 2000
_MAX_DATA_COLUMNS = 4
_STANDARD_NORMAL = Prior("normal", arguments=(0.0, 1.0))


@dataclass(frozen=True, eq=False)
class SearchSpace:
    lengths: dict[str, int]
    """The number of unconstrained coordinates of each variable, in declaration order."""
    user_parameters: list[str]
    """Declared by stanvars, after all others."""
    sds: Array
    """An estimate of each coordinate's sd, excluding those of `user_parameters`."""
    priors: dict[str, tuple[Prior, ...]]
    """Of each element of the scalar and vector parameters."""
    centers: list[Values]
    """The program's initial values without noise. A mixture has several, from random bins."""
    estimates: Values
    """Intercepts and scalars that match the response, unless `has_laplace_approximation`."""
    gap_variables: set[str]
    """The variables whose coordinates are log distances between thresholds."""
    has_laplace_approximation: bool
    has_gp: bool
    has_latent_variables: bool
    may_be_multimodal: bool
    start_count: int
    """The number of optimizations in each round of the search for modes."""
    data_columns: list[Array]
    """The sorted distinct values of the numeric columns that have the most."""
    search_program: tuple[str, StanData] | None
    """The code and data to search with, if the program's gradient is slow at extreme points."""

    @classmethod
    def build(cls, model: Model, program: Program, rng: np.random.Generator) -> Self:
        parameters = [parameter for term in model.terms for parameter in term.get_stan_parameters()]
        lengths = {
            variable.name: len(variable.center) for variable in program.unconstrained_variables
        }
        priors = {
            parameter.name: model.get_priors(parameter)
            for parameter in parameters
            if parameter.stan_type in ("real", "vector")
        }
        # A param() is sampled relative to the center and scale of its prior.
        free = (
            f"z_{output.variable}"
            for output in model.outputs
            if output.parameter_class is ParameterClass.USER
        )
        priors |= {name: (_STANDARD_NORMAL,) * lengths[name] for name in free if name in lengths}
        scalars = {
            parameter.name: priors[parameter.name][0]
            for parameter in parameters
            if parameter.stan_type == "real"
        }
        scalars = {name: prior for name, prior in scalars.items() if name in lengths}
        estimates: Values = {}
        for factor in filter(
            len, [] if program.has_laplace_approximation else build_factors(model)
        ):
            estimates = (
                estimate_scalars(list(factor.model_parameters.values()), factor, scalars)
                | estimates
            )
        is_large = len(model.frame) > _LARGE_MODEL_ROW_COUNT
        is_nonconcave = _has_nonconcave_likelihood(model)
        # Length scales get starts of their own, and need few random ones.
        start_count = _START_COUNT if is_nonconcave and not is_large else _REDUCED_START_COUNT
        has_gp = any(
            effect_block.kernel
            for term in model.terms
            for effect_block in term.get_random_effect_blocks()
        )
        thresholds = {
            parameter.name
            for parameter in parameters
            if parameter.stan_type == "ordered" or parameter.slots[0].key.class_ == "delta"
        }
        search_code = build_search_code(program.code)
        return cls(
            lengths,
            program.user_parameters,
            np.concatenate(
                [np.empty(0), *(variable.sd for variable in program.unconstrained_variables)]
            ),
            priors,
            [
                program.draw_initial_values(rng, 0.0)
                for _ in range(start_count // 2 if program.mixture_initializer else 1)
            ],
            estimates,
            {name for name in lengths if name.partition("_at_")[0] in thresholds},
            program.has_laplace_approximation,
            has_gp,
            any(
                term.get_random_effect_blocks() or term.get_unconstrained_variables()
                for term in model.terms
            ),
            has_gp or is_nonconcave,
            start_count,
            _list_data_columns(model) if is_nonconcave else [],
            (search_code, program.data) if search_code else None,
        )

    def select_coordinates(self, names: set[str], dimension: int) -> Mask:
        """Mark the coordinates of the variables `names`, in a point of length `dimension`."""
        mask = np.zeros(dimension, dtype=bool)
        flags = [name in names for name in self.lengths]
        mask[: len(self.sds)] = np.repeat(flags, list(self.lengths.values()))
        return mask


def _list_data_columns(model: Model) -> list[Array]:
    numeric = model.frame.select_dtypes("number")
    columns = [np.unique(column.dropna().to_numpy(float)) for _, column in numeric.items()]
    varying = [column for column in columns if len(column) > 2]
    return sorted(varying, key=len, reverse=True)[:_MAX_DATA_COLUMNS]


def _has_nonconcave_likelihood(model: Model) -> bool:
    """Test for mixtures, heavy tails, periodicity, non-linear formulas and the user's Stan."""
    families = [submodel.family for submodel in model.submodels]
    dpars = [dpar for family in families for dpar in family.dpars]
    return (
        any(family.components or family.name == "von_mises" for family in families)
        or any(dpar.name == "nu" or dpar.links[0] == "cauchit" for dpar in dpars)
        or any(
            model_parameter.is_nlpar
            for term in model.terms
            for model_parameter in term.model_parameters
        )
        or bool(model.model_frame.stanvars.members)
    )

"""The keyword arguments of `brm`, which its docstring describes, and subsets of them."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Literal, TypedDict

import pandas as pd
from numpy.typing import ArrayLike

from formulastan.compiler.threads import Threading
from formulastan.formula.constructors import FamilyArgument, FormulaLike
from formulastan.priors.specification import Priors
from formulastan.storage import FilePath
from formulastan.storage.save_pars import SavePars
from formulastan.type_aliases import Scalar
from formulastan.user_stan.stanvars import Stanvars

UNSUPPORTED_ARGUMENTS = """
    cov_ranef sparse stan_funs fit save_ranef save_mevars save_all_pars opencl future
    save_model stan_model_args file_compress rename
"""
"""The arguments of brms's `brm` that are rejected by name."""

type Families = FamilyArgument | Sequence[FamilyArgument]
"""One family for all the responses, or one per response."""

type PriorLike = Priors | Sequence[Priors] | pd.DataFrame
"""One or more results of `set_prior`, or a table in the layout of `default_prior`."""

type InitialValues = Mapping[str, ArrayLike]
"""The initial values of one chain, by the names in the `parameters` block of `stancode`."""

type InitLike = str | float | InitialValues | Sequence[InitialValues] | Callable[..., InitialValues]
"""The `init` argument of `brm`."""


class ModelOptions(TypedDict, total=False):
    """The keywords of `brm` that define the model."""

    autocor: FormulaLike | None
    data2: Mapping[str, object] | None
    knots: Mapping[str, ArrayLike] | None
    stanvars: Stanvars | Sequence[Stanvars] | None
    drop_unused_levels: bool
    contrasts: Mapping[str, ArrayLike | pd.DataFrame] | None
    hurdle: Scalar | None


class SamplerOptions(TypedDict, total=False):
    """The keywords of `brm` that configure the compiler and the sampler."""

    chains: int
    iter: int | None
    warmup: int | None
    thin: int
    seed: int | None
    init: InitLike | None
    init_r: float
    control: Mapping[str, Scalar] | None
    algorithm: str
    backend: str
    cores: int | None
    threads: Threading | int | None
    normalize: bool
    reformulate: bool
    save_pars: SavePars | None
    silent: int
    refresh: int | None
    executor: Executor | None


class SbcOptions(ModelOptions, SamplerOptions, total=False):
    """The keywords of `brm` that `sbc` accepts."""


class BrmOptions(SbcOptions, total=False):
    """All the keywords of `brm`."""

    sample_prior: Literal["no", "yes", "only"] | bool
    file: FilePath | None
    file_refit: Literal["on_change", "always", "never"]
    empty: bool


class UpdateOptions(BrmOptions, total=False):
    """The keywords of `Fit.update`."""

    family: Families | None
    prior: PriorLike | None

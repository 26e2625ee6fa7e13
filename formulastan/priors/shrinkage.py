"""The specification of horseshoe and R2D2 priors."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from formulastan.formula.syntax import Call, Literal, Node, unparse
from formulastan.validation import validate_bool, validate_call, validate_number


@dataclass(frozen=True)
class HorseshoePrior:
    """The regularized horseshoe of Piironen and Vehtari (2017)."""

    df: float
    scale_global: float
    df_global: float
    scale_slab: float
    df_slab: float
    par_ratio: float | None
    autoscale: bool
    main: bool


@dataclass(frozen=True)
class R2D2Prior:
    """R2D2 (Zhang, Naughton, Bondell and Reich 2020): a Dirichlet decomposition of R²."""

    mean_R2: float
    prec_R2: float
    cons_D2: tuple[float, ...]
    autoscale: bool
    main: bool


Shrinkage = HorseshoePrior | R2D2Prior


@validate_call()
def horseshoe(
    df: float = 1,
    scale_global: float = 1,
    df_global: float = 1,
    scale_slab: float = 2,
    df_slab: float = 4,
    par_ratio: float | None = None,
    autoscale: bool = True,
    main: bool = False,
) -> str:
    """Create a regularized horseshoe prior.

    Parameters
    ----------
    df : float, default 1
        The degrees of freedom of the Student-t prior of the local scales.
    scale_global, df_global : float, default 1
        The scale and degrees of freedom of the Student-t prior of the global scale.
    scale_slab : float, default 2
        The scale of the slab, which regularizes large coefficients.
    df_slab : float, default 4
        The degrees of freedom of the slab.
    par_ratio : float, optional
        The expected ratio of non-zero to zero coefficients. It overrides `scale_global`.
    autoscale : bool, default True
        Whether the prior is relative to a scalar `sigma`, in the mean and non-linear parameters.
    main : bool, default False
        Whether these arguments apply when several parameter classes share the prior.

    Returns
    -------
    str
        The prior's text, for `set_prior`.

    Examples
    --------
    >>> horseshoe(df=3, par_ratio=0.1)
    'horseshoe(df = 3, par_ratio = 0.1)'
    """
    return _format_prior("horseshoe", locals())


@validate_call()
def R2D2(
    mean_R2: float = 0.5,
    prec_R2: float = 2,
    cons_D2: ArrayLike = 0.5,
    autoscale: bool = True,
    main: bool = False,
) -> str:
    """Create an R2D2 prior, which distributes a prior on R² over the coefficients.

    Parameters
    ----------
    mean_R2 : float, default 0.5
        The mean of the beta prior on R², between 0 and 1.
    prec_R2 : float, default 2
        The precision of the beta prior on R².
    cons_D2 : float or sequence of float, default 0.5
        The Dirichlet concentration, for all coefficients or for each. Lower values are sparser.
    autoscale : bool, default True
        Whether the prior is relative to a scalar `sigma`, in the mean and non-linear parameters.
    main : bool, default False
        Whether these arguments apply when several parameter classes share the prior.

    Returns
    -------
    str
        The prior's text, for `set_prior`.

    Examples
    --------
    >>> R2D2(mean_R2=0.8)
    'R2D2(mean_R2 = 0.8)'
    """
    return _format_prior("R2D2", locals())


SHRINKAGE_PRIORS: dict[str, Any] = {
    "horseshoe": (horseshoe, HorseshoePrior),
    "R2D2": (R2D2, R2D2Prior),
}


def parse_shrinkage(name: str, arguments: list[Any], keywords: dict[str, Any]) -> Shrinkage:
    """Validate a call of the shrinkage prior `name`, and return the prior with its defaults."""
    function, prior_class = SHRINKAGE_PRIORS[name]
    function(*arguments, **keywords)  # Called only to validate the arguments.
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    shrinkage: Shrinkage = prior_class(
        **{key: _validate_argument(key, value) for key, value in bound.arguments.items()}
    )
    return shrinkage


def _format_prior(name: str, values: dict[str, Any]) -> str:
    """Format the call with only the arguments that differ from their defaults."""
    parameters = inspect.signature(SHRINKAGE_PRIORS[name][0]).parameters
    keywords = tuple(
        (key, _to_node(value))
        for key, parameter in parameters.items()
        if (value := _validate_argument(key, values[key]))
        != _validate_argument(key, parameter.default)
    )
    return unparse(Call(name, (), keywords))


def _to_node(value: Any) -> Node:
    if not isinstance(value, tuple):
        return Literal(value)
    return Call("c", tuple(map(Literal, value))) if value[1:] else Literal(value[0])


def _validate_argument(key: str, value: Any) -> Any:
    if key in ("autoscale", "main"):
        return validate_bool(key, value)
    if key == "par_ratio" and value is None:
        return None
    if key == "cons_D2":
        values = np.ravel(value).tolist() or [None]
        return tuple(validate_number(key, element, 0, np.inf) for element in values)
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    return validate_number(key, value, 0, 1 if key == "mean_R2" else np.inf)

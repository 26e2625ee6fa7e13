"""Apply the addition terms that modify a likelihood: `se()`, `rate()`, `trunc()` and `cens()`."""

from dataclasses import replace

from formulastan.errors import FormulaError, UnsupportedError
from formulastan.families.family import Family
from formulastan.families.likelihoods.censoring import Censored, Truncated
from formulastan.families.likelihoods.density import Density
from formulastan.families.likelihoods.univariate import Univariate
from formulastan.formula.syntax import Call, Name, unparse
from formulastan.intervals import REAL

_SE_DISTRIBUTIONS = ("normal", "student_t", "skew_normal")


def apply_standard_errors(family: Family, keeps_sigma: bool) -> Family:
    """Apply `se()`: replace `sigma` by `se`, or add them in quadrature if `keeps_sigma`."""
    if "se" in family.likelihood.dependencies:
        return family

    def modify_density(density: Univariate) -> Univariate:
        if not isinstance(density, Density) or density.call.function not in _SE_DISTRIBUTIONS:
            hint = "It is for the gaussian, student and skew_normal families."
            raise FormulaError(f"The {family.name} family has no se().", hint=hint)
        return density.with_names(sigma="sqrt(square(sigma) + square(se))" if keeps_sigma else "se")

    family = replace(
        family, likelihood=_require_univariate(family, "se").map_density(modify_density)
    )
    if keeps_sigma:
        return family
    reason = "se() replaces sigma. To have both, write se(..., sigma = TRUE)."
    return family.with_dpar("sigma", support=REAL, constant=0, fixed_reason=reason)


def apply_exposure(family: Family, call: Call) -> Family:
    """Apply `rate()`: multiply the distribution's rate parameters by the column `denom`."""

    def modify_density(density: Univariate) -> Univariate:
        if not isinstance(density, Density) or not density.distribution.exposure_parameters:
            hint = "It is for Poisson and negative binomial counts."
            raise FormulaError(f"The {family.name} family has no rate().", hint=hint)
        arguments = (
            f"({unparse(node)}) * denom"
            if name in density.distribution.exposure_parameters
            else unparse(node)
            for name, node in density.arguments.items()
        )
        return replace(density, text=f"{density.call.function}({', '.join(arguments)})")

    family = replace(
        family, likelihood=_require_univariate(family, "rate").map_density(modify_density)
    )
    return family.with_dpar("mu", initial_value="(sum(y) + 0.5) / sum(denom)")


def apply_truncation(family: Family, limits: tuple[str, ...]) -> Family:
    return replace(family, likelihood=Truncated(_require_cdf(family, "trunc"), limits))


def apply_censoring(family: Family, has_intervals: bool) -> Family:
    return replace(family, likelihood=Censored(_require_cdf(family, "cens"), has_intervals))


def _require_univariate(family: Family, term_name: str) -> Univariate:
    if not isinstance(family.likelihood, Univariate):
        raise UnsupportedError(f"{term_name}() is not supported for the {family.name} family.")
    return family.likelihood


def _require_cdf(family: Family, term_name: str) -> Univariate:
    """Return the family's likelihood, or raise if it lacks the CDF that `term_name` needs."""
    likelihood = _require_univariate(family, term_name)
    try:
        (likelihood.base if isinstance(likelihood, Truncated) else likelihood).build_log_tails(
            Name("y")
        )
    except NotImplementedError:
        raise UnsupportedError(
            f"{term_name}() is not supported for the {family.name} family."
        ) from None
    return likelihood

"""A non-centered parameterization in which any prior is approximately standard normal.

Stan samples z, and the parameter is constrain(center + sd * z). As for group-level effects, this
removes the funnel between a parameter and its hyperparameters.
"""

import math

from formulastan.formula.parser import parse
from formulastan.formula.syntax import Literal, Node, substitute
from formulastan.intervals import REAL, Interval
from formulastan.priors.distribution_specs import DistributionSpec

# By (has lower bound, has upper bound): the constrained value of `u` and its log Jacobian.
_CONSTRAINTS = {
    (False, False): ("u", "0 * u"),
    (True, False): ("lower + exp(u)", "u"),
    (False, True): ("upper - exp(u)", "u"),
    (True, True): (
        "lower + (upper - lower) * inv_logit(u)",
        "log(upper - lower) + log_inv_logit(u) + log_inv_logit(-u)",
    ),
}


def build_standardization(spec: DistributionSpec, truncation: Interval) -> dict[str, Node]:
    """Return expressions for the center and sd, and for the value and log Jacobian at `u`.

    The keys are "center", "sd", "value" and "log_jacobian". The first two use `spec`'s parameters.
    """
    bounds = {side: parse(text) for side in ("lower", "upper") if (text := getattr(spec, side))}
    center, sd = spec.center, spec.sd
    if truncation != REAL:
        is_half_bounded = not bounds and not math.isfinite(truncation.upper - truncation.lower)
        center, sd = f"log({sd})" if is_half_bounded else "0", "1"
        bounds |= {
            side: Literal(bound) for side, bound in vars(truncation).items() if math.isfinite(bound)
        }
    value, log_jacobian = _CONSTRAINTS["lower" in bounds, "upper" in bounds]
    if bounds == {"lower": Literal(0)}:
        value = "exp(u)"
    texts = {"center": center, "sd": sd, "value": value, "log_jacobian": log_jacobian}
    return {name: substitute(parse(text), bounds) for name, text in texts.items()}

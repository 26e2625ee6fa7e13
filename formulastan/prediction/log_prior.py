"""The log prior density of each draw, by variable."""

import numpy as np
import pandas as pd

from formulastan.arrays import Array
from formulastan.model import Model
from formulastan.prediction.draws import Draws
from formulastan.priors.distribution_specs import DISTRIBUTION_SPECS
from formulastan.priors.prior import Prior

REMAINDER = "other_priors"


def compute_log_prior(model: Model, draws: Draws) -> pd.DataFrame | None:
    """Return log densities of shape (draw_count, variable_count), whose rows sum to `lprior`.

    A variable with a proper univariate prior of fixed arguments has its own column. The column
    `REMAINDER` holds all other priors, such as LKJ, Dirichlet and shrinkage priors, and constants.
    The result is None if it needs `lprior` and `draws` lack it.
    """
    labels = {output.variable: output.labels for output in model.outputs}
    columns, needs_remainder = {}, any(term.get_unconstrained_variables() for term in model.terms)
    for parameter in (
        parameter for term in model.terms for parameter in term.get_stan_parameters()
    ):
        names = () if parameter.dimension else labels.get(parameter.name, ())
        for index, prior in enumerate(model.get_priors(parameter)):
            if (
                prior.has_numpy_density
                and not prior.hyperparameters
                and names
                and names[index] in draws.values
            ):
                values = draws[[names[index]]][:, 0]
                columns[names[index]] = _compute_log_density(prior, values)
            elif prior.distribution:
                needs_remainder = True
    table = pd.DataFrame(columns, index=range(len(draws)))
    if "lprior" not in draws.values:
        return None if needs_remainder or table.empty else table
    remainder = draws[["lprior"]][:, 0] - table.to_numpy().sum(axis=1)
    # CmdStan writes draws with few digits.
    if needs_remainder or table.empty or not np.allclose(remainder, 0, atol=1e-3):
        table[REMAINDER] = remainder
    return table


def _compute_log_density(prior: Prior, values: Array) -> Array:
    """Return the log density of `prior`, truncated to its bounds and without a Jacobian."""
    with np.errstate(all="ignore"):
        untruncated = (
            DISTRIBUTION_SPECS[prior.distribution].freeze(prior.arguments or ()).logpdf(values)
        )
    is_inside = (prior.bounds.lower <= values) & (values <= prior.bounds.upper)
    return np.asarray(np.where(is_inside, untruncated - prior.log_mass, -np.inf))

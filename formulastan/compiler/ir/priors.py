"""The fragments that compute the log prior."""

from collections.abc import Mapping
from dataclasses import dataclass

from formulastan.arrays import StanData
from formulastan.compiler.ir.fragments import Fragment
from formulastan.formula.syntax import find_names
from formulastan.priors.prior import Prior
from formulastan.terms.variables import StanParameter


class PriorTotal(Fragment):
    """Declares `lprior`, before every statement that adds to it."""

    template = "prior_total.stan.jinja"


@dataclass(frozen=True, eq=False)
class LogPrior(Fragment):
    """The priors of the prior table."""

    template = "priors.stan.jinja"
    priors: Mapping[StanParameter, tuple[Prior, ...]]
    numbers: Mapping[str, float]
    """The values of the names in default priors."""

    def get_stan_data(self) -> StanData:
        pairs = [
            (parameter, prior) for parameter in self.priors for prior in self.priors[parameter]
        ]
        used = find_names(*(node for _, prior in pairs for node in prior.argument_nodes))
        data = {name.text: self.numbers[name.text] for name in used if name.text in self.numbers}
        log_masses = [
            prior.log_mass
            for parameter, prior in pairs
            if prior.log_mass and parameter.stan_type != "ordered"
        ]
        return data | ({"log_prior_mass": sum(log_masses)} if log_masses else {})
